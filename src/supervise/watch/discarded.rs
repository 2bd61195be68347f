//! What the command wrote in overlays, which is gone when the run ends.
//!
//! An overlay's writes lie in its upper directory. Where an overlay was rebuilt in a tmpfs, they lie
//! in that tmpfs, beside copies of the host's files. Both are compared with the host's tree.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, FileType};
use serde::{Deserialize, Serialize};

use super::lookup::{self, entries};
use super::view::CommandView;
use crate::boundary::{Access, Spec};
use crate::text::{Word, from_bytes};

/// A tool's state is named down to this depth in the home directory, as `.local/share/uv` is.
const TOOL_DEPTH: usize = 3;

/// Directories in the home in which each tool has a directory of its own.
const SHARED_BY_TOOLS: [&str; 5] = [".cache", ".config", ".local", ".local/share", ".local/state"];

/// A new directory stands for all that is in it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Discarded {
    /// Hooks, work trees, and whatever else is not a tool's state.
    pub(super) work: Vec<Word>,
    /// What lies in the home directory's dot-entries, and in `~/go`.
    pub(super) tool_state: Vec<Word>,
}

impl Discarded {
    /// The work, and one path for each tool, so that a tool's logs cannot crowd the work out.
    pub(super) fn paths(&self, home: Option<&Path>) -> Vec<PathBuf> {
        let work = self.work.iter().map(|word| word.as_path().to_owned());
        work.chain(home.into_iter().flat_map(|home| self.tool_directories(home))).collect()
    }

    /// The entry that each tool has in the home directory, or in a directory that tools share.
    pub(super) fn tool_directories(&self, home: &Path) -> BTreeSet<PathBuf> {
        let is_shared = |parent: &Path| {
            parent == home || SHARED_BY_TOOLS.iter().any(|shared| home.join(shared) == parent)
        };
        let is_entry = |path: &&Path| path.parent().is_some_and(is_shared);
        let entries = self.tool_state.iter().map(|path| path.as_path().ancestors().find(is_entry));
        entries.flatten().map(Path::to_owned).collect()
    }
}

pub(super) fn find(spec: &Spec, home: Option<&Path>, view: &CommandView) -> Discarded {
    let mut search =
        OverlaySearch { spec, home, work: BTreeSet::new(), tool_state: BTreeSet::new() };
    for (upper, path) in view.stand_ins.iter().flat_map(upper_directories) {
        search.walk(&upper, &path, None);
    }
    for rule in spec.rules.iter().filter(|rule| rule.access == Access::Overlay) {
        if let Ok(top) = view.open(&rule.path)
            && fs::fstatfs(&top).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC)
        {
            search.walk(&top, &rule.path, Some(view.confined_at));
        }
    }
    let words =
        |paths: BTreeSet<PathBuf>| paths.into_iter().map(|path| Word(path.into())).collect();
    Discarded { work: words(search.work), tool_state: words(search.tool_state) }
}

/// Each upper directory, with the path of its overlay. The symlink `NAME.path` gives that path.
fn upper_directories(stand_ins: &OwnedFd) -> Vec<(OwnedFd, PathBuf)> {
    let layer = |name: OsString| {
        let upper = lookup::open(stand_ins, name.to_str()?.strip_suffix(".path")?.as_ref()).ok()?;
        let path = fs::readlinkat(stand_ins, &name, Vec::new()).ok()?;
        Some((upper, from_bytes(path.as_bytes()).into()))
    };
    entries(stand_ins, ".".as_ref()).into_iter().filter_map(|(name, _)| layer(name)).collect()
}

struct OverlaySearch<'a> {
    spec: &'a Spec,
    home: Option<&'a Path>,
    work: BTreeSet<PathBuf>,
    tool_state: BTreeSet<PathBuf>,
}

impl OverlaySearch<'_> {
    /// Searches `layer`, which the command saw at `path`. If it began with copies of the host's
    /// files, `filled_at` is the time by which those had been made.
    fn walk(&mut self, layer: &OwnedFd, path: &Path, filled_at: Option<(i64, u32)>) {
        let mut pending = vec![(PathBuf::from("."), path.to_owned())];
        while let Some((directory, path)) = pending.pop() {
            for (name, kind) in entries(layer, &directory) {
                let (inner, path) = (directory.join(&name), path.join(&name));
                let rule_within = self.spec.rules_within(&path).first();
                if rule_within.is_some_and(|rule| rule.path == path) {
                    // The launch made it, as a mount point.
                    continue;
                }
                let is_written = || differs(layer, &inner, &path, filled_at);
                match (kind, self.tool_state_of(&path)) {
                    (FileType::Directory, tool) => {
                        let is_new = rule_within.is_none() && is_new_directory(&path);
                        // A new ~/.cache does not say which tool wrote in it, so the search goes on.
                        if is_new && (tool.is_none() || is_linked_work_tree(layer, &inner)) {
                            self.work.insert(path);
                        } else {
                            pending.push((inner, path));
                        }
                    }
                    (_, Some(tool)) if !self.tool_state.contains(&tool) && is_written() => {
                        self.tool_state.insert(tool);
                    }
                    (_, None) if is_written() => {
                        self.work.insert(path);
                    }
                    _ => {}
                }
            }
        }
    }

    /// The name under which a path is listed, if it is where tools keep their state.
    fn tool_state_of(&self, path: &Path) -> Option<PathBuf> {
        let home = self.home?;
        let rest = path.strip_prefix(home).ok()?;
        let entry = rest.iter().next()?;
        let is_tools = entry.as_bytes().starts_with(b".") || entry == "go";
        // A checkout can lie in a dot-entry, and its hooks are no tool's state.
        if !is_tools || self.spec.rules_above(path).any(|rule| rule.access.is_grant()) {
            return None;
        }
        Some(home.iter().chain(rest.iter().take(TOOL_DEPTH)).collect())
    }
}

fn is_new_directory(path: &Path) -> bool {
    lookup::on_host(path).is_none_or(|host| lookup::file_type(&host) != FileType::Directory)
}

/// Tools keep clones in their caches, and uv an empty `.git` file, but no linked work trees.
fn is_linked_work_tree(layer: &OwnedFd, directory: &Path) -> bool {
    lookup::status(layer, &directory.join(OsStr::new(".git")))
        .is_ok_and(|git| lookup::file_type(&git) == FileType::RegularFile && git.stx_size > 0)
}

/// Whether the command wrote a file or a symlink. Opening a file for writing copies it up unchanged.
fn differs(layer: &OwnedFd, inner: &Path, path: &Path, filled_at: Option<(i64, u32)>) -> bool {
    let Ok(own) = lookup::status(layer, inner) else { return false };
    // An untouched copy also differs if the host has changed its own file since. File times lag
    // behind the clock, so it takes a second test: only a copy was modified before it was born.
    let is_copy = lookup::modified(&own) < (own.stx_btime.tv_sec, own.stx_btime.tv_nsec);
    let changed_at = (own.stx_ctime.tv_sec, own.stx_ctime.tv_nsec);
    if filled_at.is_some_and(|time| changed_at <= time && is_copy) {
        return false;
    }
    let content = |status: &fs::Statx| (status.stx_size, lookup::modified(status));
    match lookup::file_type(&own) {
        FileType::RegularFile => {
            lookup::on_host(path).is_none_or(|host| content(&host) != content(&own))
        }
        FileType::Symlink => link_text(layer, inner) != link_text(fs::CWD, path),
        // A removal leaves a device in the upper directory, and is no lost work.
        _ => false,
    }
}

fn link_text(from: impl AsFd, path: &Path) -> Option<std::ffi::CString> {
    fs::readlinkat(lookup::open(from, path).ok()?, c"", Vec::new()).ok()
}
