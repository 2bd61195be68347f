//! Reading one file into objects.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use crate::error::Result;
use crate::history::attributes;
use crate::history::directory::{self, FileStatus};
use crate::history::progress::Meter;
use crate::history::store::content;
use crate::history::store::objects::Objects;
use crate::history::store::tree::Entry;

/// A regular file's entry, and its status if that stayed the same while the file was read. A file
/// that changes meanwhile gets a second try. The inner error is a failure to read the file.
pub(crate) fn read_file(
    objects: &Objects,
    (parent, name): (BorrowedFd<'_>, &OsStr),
    meter: &Meter,
) -> Result<io::Result<(Entry, Option<FileStatus>)>> {
    let (file, mut status) = match directory::open_file(parent, name) {
        Ok(opened) => opened,
        Err(cause) => return Ok(Err(cause)),
    };
    let mut is_second_try = false;
    loop {
        let read = content::save(objects, (&file, status.size), meter)?.and_then(|content| {
            let attributes = Some(attributes::read(file.as_fd())?);
            Ok((Entry { attributes, ..Entry::new(name, content, &status) }, FileStatus::of(&file)?))
        });
        match read {
            Ok((entry, after)) if after == status => return Ok(Ok((entry, Some(status)))),
            Ok((_, after)) if !is_second_try => (status, is_second_try) = (after, true),
            read => return Ok(read.map(|(entry, _)| (entry, None))),
        }
    }
}
