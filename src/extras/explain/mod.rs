//! `--explain`: a watcher that sees each write-class call, lets it continue, and says afterwards
//! which were refused. It only observes. The command is confined exactly as it is without it.

mod advice;
mod calls;
mod judge;
mod listener;
mod names;
mod questions;
mod report;
mod sys;
mod task;
mod watcher;

use std::ffi::OsString;
use std::os::unix::net::UnixStream;

use self::listener::Listener;
use self::watcher::Watcher;
use crate::error::{Result, Step};
use crate::extras::resident::{self, Ending};
use crate::launch::{self, Prepared};
use crate::policy::Policy;
use crate::status::Status;

/// Runs the command under the watcher, and returns as `resident::run` does.
pub(crate) fn run(
    policy: &Policy,
    prepared: Prepared,
    command: &[OsString],
    status: &mut Status,
) -> Result<(Vec<String>, Ending)> {
    let action = "start the watcher for --explain";
    let (ours, theirs) = UnixStream::pair().step(action)?;
    let watcher = Watcher::new(policy, &prepared.plan, ours);
    let kill_leftovers = prepared.plan.extras.kill_leftovers;
    let has_mounts = prepared.plan.spec().is_some_and(|spec| spec.layers().has_mounts());
    let observe = move || Listener::install(has_mounts)?.send(&theirs).step(action);
    resident::run(kill_leftovers, Some(Box::new(watcher)), status, |status| {
        launch::start(prepared, command, status, observe)
    })
}
