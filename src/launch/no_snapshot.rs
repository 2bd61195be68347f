//! What takes the place of `snapshot` on Windows, and in a build without the feature `complete`.

use std::ffi::OsStr;
use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::policy::Policy;

pub(super) type Progress = std::convert::Infallible;

#[derive(Clone)]
pub(crate) enum Run {}

impl Run {
    pub(super) fn path(&self) -> PathBuf {
        match *self {}
    }

    pub(super) fn forget(&self) {}
}

/// Only a library's caller, which may be a complete build, can get this far with a snapshot.
pub(super) fn take(
    plan: Plan,
    _: &OsStr,
    _: Option<&Policy>,
    _: bool,
    _: fn(Progress),
) -> Result<(Plan, Option<Run>)> {
    match plan.options.snapshot {
        Some(_) => Err(Error::not_in_this_build("--snapshot")),
        None => Ok((plan, None)),
    }
}
