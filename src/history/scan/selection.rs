//! What a scan leaves out on purpose: what the command cannot change, and caches.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::cache::fingerprint;
use crate::history::directory::{self, open_file_at};
use crate::host::file::{self, LastLink};
use crate::host::git::{index, layout};

/// The plan's rules at and beneath one directory.
#[derive(Default)]
pub(super) struct Rules {
    /// What the rule for this very path says, if there is one.
    pub(super) is_changeable: Option<bool>,
    pub(super) leads_to_changeable: bool,
    /// It is scanned as a tree of its own, as a root inside its git directory is.
    pub(super) is_top: bool,
    pub(super) beneath: BTreeMap<OsString, Rules>,
}

impl Rules {
    pub(super) fn new(top: &Path, rules: &[(PathBuf, bool)], tops: &[PathBuf]) -> Self {
        let mut all = Self::default();
        for &(ref path, is_changeable) in rules {
            let Ok(relative) = path.strip_prefix(top) else { continue };
            let mut node = &mut all;
            for name in relative {
                node.leads_to_changeable |= is_changeable;
                node = node.beneath.entry(name.to_owned()).or_default();
            }
            node.is_changeable = Some(is_changeable);
        }
        for relative in tops.iter().filter_map(|other| other.strip_prefix(top).ok()) {
            let names = relative.iter().map(OsStr::to_owned);
            names.fold(&mut all, |node, name| node.beneath.entry(name).or_default()).is_top = true;
        }
        all
    }
}

/// Tells whether git tracks something in a directory. Wherever it is in doubt, it says yes.
#[derive(Default)]
pub(super) struct Tracked {
    /// For each git directory and work tree that has been read, whether all of the index could be.
    indexes: HashMap<(Option<PathBuf>, PathBuf), bool>,
    /// Fingerprints of the paths, in lower case, of the directories that hold a tracked file.
    directories: HashSet<u64>,
}

impl Tracked {
    /// This many fingerprints take about 10 MiB.
    const MOST_DIRECTORIES: usize = 900_000;

    /// `top` is the tree that is being scanned, and `work_tree` the nearest directory with a `.git`.
    pub(super) fn may_hold(&mut self, path: &Path, top: &Path, work_tree: Option<&Path>) -> bool {
        let mut is_known = work_tree.is_none_or(|it| self.read(layout::git_directory(it), it));
        if let Some(named) = env::var_os("GIT_DIR").and_then(|it| std::path::absolute(it).ok()) {
            // The user's spelling, such as $PWD/.repo, may lead through a symlink above it.
            let git = named.parent().and_then(|it| it.canonicalize().ok()).zip(named.file_name());
            let git = git.map(|(parent, name)| parent.join(name));
            // Where the work tree is depends on where git will be run, so both likely places count.
            let named = PathBuf::from(env::var_os("GIT_WORK_TREE").unwrap_or_else(|| ".".into()));
            for work_tree in named.canonicalize().iter().map(PathBuf::as_path).chain([top]) {
                is_known &= self.read(git.clone(), work_tree);
            }
        }
        let path = path.as_os_str().as_encoded_bytes().to_ascii_lowercase();
        !is_known || self.directories.contains(&fingerprint(&path[..]))
    }

    /// Adds the directories in a git directory's index. True if all could be added.
    fn read(&mut self, git: Option<PathBuf>, work_tree: &Path) -> bool {
        let directories = &mut self.directories;
        *self.indexes.entry((git.clone(), work_tree.to_owned())).or_insert_with(|| {
            let start = work_tree.join("").into_os_string().into_encoded_bytes();
            let mut note = |entry: index::TrackedPath<'_>| {
                let end: &[u8] = if entry.is_directory { b"/" } else { b"" };
                let mut path = [&start, entry.path, end].concat().to_ascii_lowercase();
                while let Some(slash) = path.iter().rposition(|&byte| byte == b'/') {
                    path.truncate(slash);
                    if directories.len() == Self::MOST_DIRECTORIES
                        || !directories.insert(fingerprint(&path[..]))
                    {
                        break;
                    }
                }
            };
            git.is_some_and(|git| {
                let git = directory::normalize(&git);
                index::each_through(&|name| open_file_at(&git.join(name)), &mut note).is_ok()
            }) && directories.len() < Self::MOST_DIRECTORIES
        })
    }
}

/// The Cache Directory Tagging Specification asks for a regular file that starts with these bytes.
pub(crate) fn has_cache_tag(directory: impl AsFd) -> bool {
    const SIGNATURE: &[u8; 43] = b"Signature: 8a477f597d28d172789f06886806bc55";
    let mut start = [0; SIGNATURE.len()];
    let tag = file::open_at(directory, "CACHEDIR.TAG".as_ref(), LastLink::Refuse);
    tag.and_then(|it| it.ok_or(io::ErrorKind::NotFound)?.read_exact(&mut start)).is_ok()
        && start == *SIGNATURE
}

/// Whether build tools commonly give a cache this name, so that nobody keeps work under it.
pub(crate) fn is_usual_cache_name(name: &OsStr) -> bool {
    let bytes = name.as_encoded_bytes();
    ["target", ".tox", ".nox", ".gradle"].iter().any(|usual| name == *usual)
        || (bytes.starts_with(b".") && bytes.ends_with(b"cache"))
}

/// Whether a directory is a mount of `/proc` or `/sys`, as in a chroot that a checkout holds.
#[cfg(target_os = "linux")]
pub(super) fn is_kernel_interface(directory: impl AsFd) -> bool {
    let types = [libc::PROC_SUPER_MAGIC, libc::SYSFS_MAGIC];
    rustix::fs::fstatfs(directory).is_ok_and(|found| types.contains(&(found.f_type as _)))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_kernel_interface(_: impl AsFd) -> bool {
    false
}
