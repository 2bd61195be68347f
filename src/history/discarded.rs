//! Saving what a run wrote outside its root, in overlays and in `/tmp`.
//!
//! Each checkpoint replaces the run's one file of these, which is in a snapshot's format and has one
//! tree, for `/`.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use rustix::fs::FileType;

use super::directory::FileStatus;
use super::progress::Meter;
use super::scan::read_file;
use super::state::with_entries;
use super::store::objects::Objects;
use super::store::sealed;
use super::store::snapshot::Picture;
use super::store::tree::{Content, Entry};
use super::take::ActiveRun;
use crate::error::Result;
use crate::text::from_bytes;

/// The most that is kept for one run.
const MOST_BYTES: u64 = 256 << 20;

/// A file, a symlink or a directory that the command wrote.
pub(crate) struct DiscardedEntry<'a> {
    /// Where the command saw it.
    pub(crate) path: PathBuf,
    pub(crate) size: u64,
    /// It looks like work, and not like a tool's state.
    pub(crate) is_work: bool,
    /// Opens the directory that really holds it.
    pub(crate) open_parent: Box<dyn Fn() -> io::Result<OwnedFd> + Send + Sync + 'a>,
}

/// What the last checkpoint saved, so that unchanged files need not be read again.
#[derive(Default)]
pub(crate) struct SavedBefore {
    entries: HashMap<PathBuf, (Option<FileStatus>, Entry)>,
    /// What has been added to the store since the versions that were replaced were last freed.
    added_bytes: u64,
}

impl ActiveRun {
    /// Saves these entries, as far as the limit allows: work before tools' state, and the smallest
    /// first. Gives the paths of the work that did not fit.
    pub(crate) fn save_discarded(
        &self,
        mut entries: Vec<DiscardedEntry<'_>>,
        before: &mut SavedBefore,
    ) -> Result<Vec<PathBuf>> {
        entries.sort_by_key(|entry| (!entry.is_work, entry.size));
        let (mut room, mut too_large) = (MOST_BYTES, Vec::new());
        entries.retain(|entry| {
            let fits = room.checked_sub(entry.size).map(|left| room = left).is_some();
            if !fits && entry.is_work {
                too_large.push(entry.path.clone());
            }
            fits
        });
        if !entries.is_empty() || !before.entries.is_empty() {
            let added = self.making_room("", |taking| {
                let objects = &taking.objects;
                let read = |it: &DiscardedEntry<'_>| {
                    Ok(read(objects, it, before)?.map(|read| (it.path.clone(), read)))
                };
                let found = entries.par_iter().map(read).collect::<Result<Vec<Option<_>>>>()?;
                let found: HashMap<PathBuf, (Option<FileStatus>, Entry)> =
                    found.into_iter().flatten().collect();
                if found != before.entries {
                    let relative = found.iter().filter_map(|(path, (_, it))| {
                        Some((path.strip_prefix("/").ok()?, it.clone()))
                    });
                    let mut sorted: Vec<(&Path, Entry)> = relative.collect();
                    sorted.sort_unstable_by_key(|(path, _)| *path);
                    let top =
                        with_entries(objects, None, &sorted, &|bytes| objects.add_tree(bytes))?;
                    let picture =
                        Picture { trees: [("/".into(), Some(top))].into(), ..Picture::default() };
                    objects.publish()?;
                    let file = self.series.discarded_by(self.number);
                    self.series.writing(sealed::replace(
                        &file,
                        &picture.encode("/".as_ref()),
                        true,
                    ))?;
                    before.entries = found;
                }
                Ok(())
            })?;
            before.added_bytes += added;
        }
        if before.added_bytes > MOST_BYTES {
            before.added_bytes = 0;
            let _ = self.free_room(false);
        }
        Ok(too_large)
    }
}

/// An entry, with its status if that vouches for it. `None` if it is gone or cannot be read.
fn read(
    objects: &Objects,
    entry: &DiscardedEntry<'_>,
    before: &SavedBefore,
) -> Result<Option<(Option<FileStatus>, Entry)>> {
    let name = entry.path.file_name().unwrap_or_default();
    let Ok((status, parent)) =
        (entry.open_parent)().and_then(|it| Ok((FileStatus::at(&it, name)?, it)))
    else {
        return Ok(None);
    };
    let content = match status.kind() {
        FileType::RegularFile => {
            if let Some(known) = before.entries.get(&entry.path).filter(|it| it.0 == Some(status)) {
                return Ok(Some(known.clone()));
            }
            let now = super::scan::now();
            let read = read_file(objects, (parent.as_fd(), name), &Meter::silent())?.ok();
            let settled = |it: &FileStatus| super::scan::cache::has_settled(it.changed, now);
            // An overlay's own attributes mean nothing elsewhere.
            return Ok(
                read.map(|(it, status)| (status.filter(settled), Entry { attributes: None, ..it }))
            );
        }
        FileType::Directory => Content::Directory(objects.add_tree(Vec::new())?),
        _ => match rustix::fs::readlinkat(&parent, name, Vec::new()) {
            Ok(target) => Content::Symlink(from_bytes(target.as_bytes())),
            Err(_) => return Ok(None),
        },
    };
    Ok(Some((None, Entry::new(name, content, &status))))
}
