//! The store on disk. What users have stored outlives releases, so its names and formats are
//! permanent. inbounds-undo(1) describes them under FILES.
//!
//! | Module | Job |
//! |---|---|
//! | `objects` | Pieces of content, each kept once under its hash |
//! | `content` | A file as objects: whole, or in blocks |
//! | `tree` | The object that lists one directory |
//! | `id`, `snapshot` | A snapshot's name, and its file |
//! | `series` | One checkout's directory in the store, and how it is found |
//! | `log` | A series' record of runs |
//! | `sealed` | The heading that gives a record its version and its checksum |
//! | `room` | Thinning checkpoints, and freeing the objects that nothing needs |

pub(super) mod content;
pub(super) mod id;
pub(super) mod log;
pub(super) mod objects;
pub(super) mod room;
pub(super) mod sealed;
pub(super) mod series;
pub(super) mod snapshot;
pub(super) mod tree;

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::io::Errno;

use crate::error::{Error, ErrorKind};
use crate::text::quote;

/// Opens a file to lock, and creates it if it is absent.
fn open_lock(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options.open(path)
}

pub(super) fn cannot_write(path: &Path, cause: io::Error) -> Error {
    let remedy = match Errno::from_io_error(&cause) {
        Some(Errno::NOSPC | Errno::DQUOT) => {
            "remove old snapshots with inbounds prune, or make room"
        }
        _ => "keep snapshots in another directory",
    };
    let action = format_args!("write a snapshot in {}", quote(path));
    Error::os(ErrorKind::Setup, &action, cause).and(remedy)
}

pub(super) fn is_out_of_room(error: &Error) -> bool {
    matches!(error.errno, Some(libc::ENOSPC | libc::EDQUOT))
}
