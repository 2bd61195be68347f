//! What the command wrote in overlays and in `/tmp`, which is gone from there when the run ends.
//!
//! An overlay's writes lie in its upper directory. Where an overlay was rebuilt in a tmpfs, they lie
//! in that tmpfs, beside copies of the host's files. Both are compared with the host's tree.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, FileType};

use super::lookup::{self, entries};
use super::places::{Places, is_key, is_temporary_name};
use super::view::CommandView;
use crate::boundary::{Access, Spec};
use crate::history::{DiscardedEntry, has_cache_tag};

/// A new directory stands for all that is in it.
#[derive(Default)]
pub(super) struct Discarded {
    /// Hooks, keys, clones, work trees, and whatever else is not a tool's state.
    pub(super) work: BTreeSet<PathBuf>,
    /// What lies in the home directory's dot-entries, and in `~/go`.
    pub(super) tool_state: BTreeSet<PathBuf>,
    /// All that is worth saving.
    pub(super) entries: Vec<DiscardedEntry<'static>>,
}

pub(super) fn find(spec: &Spec, places: &Places, view: &CommandView) -> Discarded {
    let mut search = Search { spec, places, found: Discarded::default() };
    for (upper, path) in view.overlays() {
        search.walk(upper, &path, Layer::Upper);
    }
    for rule in &spec.rules {
        let layer = match rule.access {
            Access::Overlay => Layer::Copies(view.confined_at),
            Access::Scratch if rule.path == Path::new("/tmp") => Layer::Temporary,
            _ => continue,
        };
        if let Ok(top) = view.open(&rule.path)
            && fs::fstatfs(&top).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC)
        {
            search.walk(top, &rule.path, layer);
        }
    }
    search.found
}

/// A directory that takes the command's writes.
#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Upper,
    /// It began with copies of the host's files, which had been made by this time.
    Copies((i64, u32)),
    /// It began empty, and the host's files there do not matter.
    Temporary,
}

/// What a directory is, for all that is in it.
#[derive(Clone, PartialEq)]
enum Within {
    /// The host has it too, so each entry stands for itself.
    Shared,
    /// A new directory of work, which is named once something is in it.
    Work(PathBuf),
    /// What a program left in `/tmp`. It is saved, and not named.
    Leftover,
    Cache,
}

struct Search<'a> {
    spec: &'a Spec,
    places: &'a Places,
    found: Discarded,
}

impl Search<'_> {
    /// Searches `top`, which the command saw at `path`.
    fn walk(&mut self, top: OwnedFd, path: &Path, layer: Layer) {
        let top = Arc::new(top);
        let within = if self.places.is_cache(path) { Within::Cache } else { Within::Shared };
        let mut pending = vec![(PathBuf::from("."), path.to_owned(), within)];
        while let Some((directory, path, within)) = pending.pop() {
            for (name, kind) in entries(&top, &directory) {
                let (inner, path) = (directory.join(&name), path.join(&name));
                let rule_within = self.spec.rules_within(&path).first();
                if rule_within.is_some_and(|rule| rule.path == path) {
                    // The launch made it, as a mount point.
                    continue;
                }
                let mut within = match within {
                    Within::Shared if self.places.is_cache(&path) => Within::Cache,
                    Within::Shared if layer == Layer::Temporary && is_temporary_name(&path) => {
                        Within::Leftover
                    }
                    _ => within.clone(),
                };
                let mut size = 0;
                if kind == FileType::Directory {
                    let is_new = rule_within.is_none()
                        && (layer == Layer::Temporary || is_new_directory(&path));
                    if is_new {
                        within = self.kind_of_new_directory((&top, &inner), &path, within, layer);
                    }
                    pending.push((inner, path.clone(), within.clone()));
                    if !is_new || within == Within::Cache {
                        continue;
                    }
                } else {
                    let Some(written) = self.note_file((&top, &inner), &path, &mut within, layer)
                    else {
                        continue;
                    };
                    size = written;
                }
                let (top, parent) = (Arc::clone(&top), directory.clone());
                let open_parent = Box::new(move || Ok(lookup::open(&top, &parent)?));
                let is_work = matches!(within, Within::Work(_));
                self.found.entries.push(DiscardedEntry { path, size, is_work, open_parent });
            }
        }
    }

    fn kind_of_new_directory(
        &mut self,
        (top, inner): (&OwnedFd, &Path),
        path: &Path,
        above: Within,
        layer: Layer,
    ) -> Within {
        let git = lookup::status(top, &inner.join(".git")).ok();
        // Tools keep clones in their caches, and uv an empty `.git` file, but no linked work trees.
        let is_checkout = git.is_some_and(|git| match lookup::file_type(&git) {
            FileType::Directory => above == Within::Shared,
            _ => git.stx_size > 0,
        });
        match above {
            _ if above != Within::Cache && lookup::open(top, inner).is_ok_and(has_cache_tag) => {
                Within::Cache
            }
            Within::Work(_) => above,
            // A new ~/.config does not say which tool wrote in it, so the search goes on.
            _ if is_checkout || (above == Within::Shared && self.tool_state_of(path).is_none()) => {
                if layer != Layer::Temporary {
                    self.found.work.insert(path.to_owned());
                }
                Within::Work(path.to_owned())
            }
            _ => above,
        }
    }

    /// Names a file or a symlink if the command wrote it, and gives its size if it is to be saved.
    fn note_file(
        &mut self,
        (top, inner): (&OwnedFd, &Path),
        path: &Path,
        within: &mut Within,
        layer: Layer,
    ) -> Option<u64> {
        let tool = self.tool_state_of(path);
        if *within == Within::Cache
            && tool.as_ref().is_none_or(|it| self.found.tool_state.contains(it))
        {
            return None;
        }
        let own = lookup::status(top, inner)
            .ok()
            .filter(|own| differs((top, inner, own), path, layer))?;
        match (&*within, tool) {
            (Within::Shared, None) => *within = Within::Work(path.to_owned()),
            (Within::Shared, Some(_)) if is_key(path) => *within = Within::Work(path.to_owned()),
            (Within::Shared | Within::Cache, Some(tool)) => {
                self.found.tool_state.extend([tool]);
            }
            _ => {}
        }
        // An empty file in `/tmp` is a lock or a marker.
        if let Within::Work(name) = within
            && (own.stx_size > 0 || layer != Layer::Temporary)
        {
            self.found.work.insert(name.clone());
        }
        (*within != Within::Cache).then_some(own.stx_size)
    }

    fn tool_state_of(&self, path: &Path) -> Option<PathBuf> {
        // A checkout can lie in a dot-entry, and its hooks are no tool's state.
        self.places
            .tool_state_of(path)
            .filter(|_| !self.spec.rules_above(path).any(|rule| rule.access.is_grant()))
    }
}

fn is_new_directory(path: &Path) -> bool {
    lookup::on_host(path).is_none_or(|host| lookup::file_type(&host) != FileType::Directory)
}

/// Whether the command wrote a file or a symlink. Opening a file for writing copies it up unchanged.
fn differs((top, inner, own): (&OwnedFd, &Path, &fs::Statx), path: &Path, layer: Layer) -> bool {
    // An untouched copy also differs if the host has changed its own file since. File times lag
    // behind the clock, so it takes a second test: only a copy was modified before it was born.
    let is_copy = lookup::modified(own) < (own.stx_btime.tv_sec, own.stx_btime.tv_nsec);
    let changed_at = (own.stx_ctime.tv_sec, own.stx_ctime.tv_nsec);
    if matches!(layer, Layer::Copies(filled_at) if changed_at <= filled_at && is_copy) {
        return false;
    }
    let content = |status: &fs::Statx| (status.stx_size, lookup::modified(status));
    match lookup::file_type(own) {
        FileType::RegularFile => {
            lookup::on_host(path).is_none_or(|host| content(&host) != content(own))
        }
        FileType::Symlink => link_text(top, inner) != link_text(fs::CWD, path),
        // A removal leaves a device in the upper directory, and is no lost work.
        _ => false,
    }
}

fn link_text(from: impl AsFd, path: &Path) -> Option<std::ffi::CString> {
    fs::readlinkat(lookup::open(from, path).ok()?, c"", Vec::new()).ok()
}
