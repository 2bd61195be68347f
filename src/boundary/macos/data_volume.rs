//! The two names of a file on macOS's data volume.
//!
//! `/Users` is a firmlink to `/System/Volumes/Data/Users`, and so are `/private`, `/opt` and others.
//! A firmlink is not a symlink, so resolving a path keeps whichever name it was given. The kernel
//! always gives Seatbelt the short name, so a rule with the long name would match nothing.
//! So the planner resolves each path to its short name, and a rule that is left with the long one
//! is refused.
//!
//! In each function `top` is `/`, except in tests.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::boundary::Object;
use crate::error::{Result, error};
use crate::text::quote;

const DATA_VOLUME: &str = "System/Volumes/Data";

/// The short name of a resolved path that has the long one. A directory that exists only on the
/// data volume has no short name, and Seatbelt knows it by the long one.
fn short_name(top: &Path, path: &Path) -> io::Result<Option<PathBuf>> {
    let Ok(rest) = path.strip_prefix(top.join(DATA_VOLUME)) else { return Ok(None) };
    let Some(first) = rest.iter().next() else { return Ok(None) };
    match fs::symlink_metadata(top.join(first)) {
        Ok(data) if data.is_dir() => Ok(Some(top.join(rest))),
        Ok(_) => Ok(None),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cause),
    }
}

/// The name by which Seatbelt knows a resolved path that exists. `/usr` is on both volumes and is
/// no firmlink, so the short name counts only if it leads to the same object.
pub(crate) fn shorten(top: &Path, path: PathBuf) -> io::Result<PathBuf> {
    let Some(short) = short_name(top, &path)? else { return Ok(path) };
    let object = |path: &Path| fs::symlink_metadata(path).map(|data| Object::of(&data));
    match object(&short) {
        Ok(found) if found == object(&path)? => Ok(short),
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
        _ => Ok(path),
    }
}

/// Refuses a rule's path if Seatbelt knows the files there by another name.
pub(super) fn check(top: &Path, path: &Path) -> Result<()> {
    let remedy = match short_name(top, path) {
        Ok(Some(short)) => format!("write {} instead", quote(&short)),
        Ok(None) if path == top.join(DATA_VOLUME) => {
            "name the directories in it instead, such as /Users".to_owned()
        }
        Ok(None) => return Ok(()),
        Err(cause) => format!("its short name cannot be looked up: {cause}"),
    };
    Err(error!(Unenforceable, "macOS would not apply a rule for {}; {remedy}", quote(path)))
}
