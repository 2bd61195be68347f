//! What a snapshot leaves out on purpose: what the command cannot change, and caches.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::directory::{self, Names};
use super::{extend_hash, hash};
use crate::host::file::{self, LastLink};
use crate::host::git::{index, layout};

/// The plan's rules at and beneath one directory.
#[derive(Default)]
pub(crate) struct Rules {
    /// What the rule for this very path says, if there is one.
    is_changeable: Option<bool>,
    leads_to_changeable: bool,
    beneath: BTreeMap<Vec<u8>, Rules>,
}

impl Rules {
    pub(crate) fn new(tree: &Path, rules: &[(PathBuf, bool)]) -> Self {
        let mut top = Self::default();
        for &(ref path, is_changeable) in rules {
            let Ok(relative) = path.strip_prefix(tree) else { continue };
            let mut node = &mut top;
            for name in relative {
                node.leads_to_changeable |= is_changeable;
                node = node.beneath.entry(name.as_bytes().to_vec()).or_default();
            }
            node.is_changeable = Some(is_changeable);
        }
        top
    }
}

/// What an entry inherits from the directories above it.
#[derive(Clone, Copy)]
pub(crate) struct Inheritance<'a> {
    rules: Option<&'a Rules>,
    is_changeable: bool,
    /// Nothing in a git directory is a cache: a branch can be named `node_modules/fix`.
    pub(crate) in_git_directory: bool,
    /// The length of the path of the nearest directory that has a `.git`.
    work_tree: Option<usize>,
}

impl<'a> Inheritance<'a> {
    pub(crate) fn of_tree(tree: &Path, rules: &'a Rules) -> Self {
        let has_git = |above: &&Path| above.join(".git").symlink_metadata().is_ok();
        Self {
            rules: Some(rules),
            is_changeable: rules.is_changeable.unwrap_or(true),
            in_git_directory: tree.iter().any(|name| name == ".git"),
            work_tree: tree.ancestors().find(has_git).map(|above| above.as_os_str().len()),
        }
    }

    /// An entry's scope. None if the command can change neither it nor anything beneath it.
    pub(crate) fn of_entry(self, name: &[u8]) -> Option<Self> {
        let rules = self.rules.and_then(|rules| rules.beneath.get(name));
        let is_changeable = rules.and_then(|it| it.is_changeable).unwrap_or(self.is_changeable);
        let in_git_directory = self.in_git_directory || name == b".git";
        (is_changeable || rules.is_some_and(|rules| rules.leads_to_changeable)).then_some(Self {
            rules,
            is_changeable,
            in_git_directory,
            ..self
        })
    }

    /// The scope of a directory, now that its names are known.
    pub(crate) fn with_names(mut self, path: &[u8], names: &Names) -> Self {
        self.in_git_directory |= is_repository(names);
        if names.contains(".git") {
            self.work_tree = Some(path.len());
        }
        self
    }
}

/// Whether a directory with these names is a git directory that has objects and refs of its own.
pub(crate) fn is_repository(names: &Names) -> bool {
    ["HEAD", "objects", "refs"].iter().all(|name| names.contains(name))
}

/// Tells caches from work. Wherever it is in doubt, the directory is work.
pub(crate) struct Caches<'a> {
    tree: &'a Path,
    /// What `read_git_dir` answered, once it has been needed.
    has_read_git_dir: Option<bool>,
    /// The work trees whose index has been read, with true if all of it could be.
    indexes: HashMap<PathBuf, bool>,
    /// Hashes of the paths, in lower case, of the directories that hold a tracked file.
    tracked: HashSet<u64>,
}

impl<'a> Caches<'a> {
    /// This many hashes take about 10 MiB.
    const MOST_TRACKED_DIRECTORIES: usize = 900_000;

    pub(crate) fn new(tree: &'a Path) -> Self {
        Self { tree, has_read_git_dir: None, indexes: HashMap::new(), tracked: HashSet::new() }
    }

    pub(crate) fn is_cache(
        &mut self,
        path: &[u8],
        (directory, names): (BorrowedFd<'_>, &Names),
        scope: Inheritance<'_>,
    ) -> bool {
        let is_marked = path.ends_with(b"/node_modules")
            || (names.contains("CACHEDIR.TAG") && has_valid_tag(directory));
        let is_in_repository = scope.in_git_directory || scope.work_tree == Some(path.len());
        let holds_a_grant = scope.rules.is_some_and(|rules| rules.leads_to_changeable);
        is_marked
            && scope.is_changeable
            && !is_in_repository
            && !holds_a_grant
            && !self.may_be_tracked(scope.work_tree.map(|length| &path[..length]), path)
    }

    fn may_be_tracked(&mut self, work_tree: Option<&[u8]>, directory: &[u8]) -> bool {
        let tracked = &mut self.tracked;
        let mut is_known =
            *self.has_read_git_dir.get_or_insert_with(|| Self::read_git_dir(tracked, self.tree));
        if let Some(path) = work_tree.map(|path| Path::new(OsStr::from_bytes(path))) {
            is_known &= *self.indexes.entry(path.to_owned()).or_insert_with(|| {
                open_git_directory(path).is_some_and(|git| Self::read(tracked, git.as_fd(), path))
            });
        }
        !is_known || tracked.contains(&hash(&directory.to_ascii_lowercase()))
    }

    /// Reads the index of the repository that `GIT_DIR` names. False if there is one and that fails.
    fn read_git_dir(tracked: &mut HashSet<u64>, tree: &Path) -> bool {
        let named = env::var_os("GIT_DIR").and_then(|path| std::path::absolute(path).ok());
        let Some(named) = named else { return true };
        // The user's spelling, such as $PWD/.repo, may lead through a symlink above the directory.
        let resolved = match named.parent().zip(named.file_name()) {
            Some((parent, name)) => parent.canonicalize().map(|parent| parent.join(name)),
            None => named.canonicalize(),
        };
        // Where the work tree is depends on where git will be run, so both likely places count.
        let work_tree = PathBuf::from(env::var_os("GIT_WORK_TREE").unwrap_or_else(|| ".".into()));
        let work_tree = work_tree.canonicalize().ok().filter(|path| path != tree);
        match resolved.and_then(|path| directory::open_resolved(&path)) {
            Ok(git) => (work_tree.as_deref().into_iter().chain([tree]))
                .all(|top| Self::read(tracked, git.as_fd(), top)),
            Err(cause) => cause.kind() == io::ErrorKind::NotFound,
        }
    }

    /// Adds the directories of a git directory's index to `tracked`. True if all could be added.
    fn read(tracked: &mut HashSet<u64>, git: BorrowedFd<'_>, work_tree: &Path) -> bool {
        let work_tree = work_tree.as_os_str().as_bytes();
        let start = hash(&work_tree.strip_suffix(b"/").unwrap_or(work_tree).to_ascii_lowercase());
        let mut note = |entry: index::TrackedPath<'_>| {
            let mut hash = extend_hash(start, b'/');
            for &byte in entry.path.iter().chain(entry.is_directory.then_some(&b'/')) {
                if byte == b'/' && tracked.len() < Self::MOST_TRACKED_DIRECTORIES {
                    tracked.insert(hash);
                }
                hash = extend_hash(hash, byte.to_ascii_lowercase());
            }
        };
        index::each_through(&|name| open_file(git, name), &mut note).is_ok()
            && tracked.len() < Self::MOST_TRACKED_DIRECTORIES
    }
}

/// The git directory that a work tree's `.git` is or names, unless a symlink is on the way.
fn open_git_directory(work_tree: &Path) -> Option<OwnedFd> {
    directory::open_resolved(&layout::git_directory(work_tree)?).ok()
}

fn open_file(directory: BorrowedFd<'_>, name: &str) -> io::Result<File> {
    let opened = file::open_at(directory, name.as_ref(), LastLink::Refuse)?;
    opened.ok_or(io::ErrorKind::InvalidData.into())
}

/// The Cache Directory Tagging Specification asks for a regular file that starts with these bytes.
fn has_valid_tag(directory: BorrowedFd<'_>) -> bool {
    const SIGNATURE: &[u8; 43] = b"Signature: 8a477f597d28d172789f06886806bc55";
    let mut start = [0; SIGNATURE.len()];
    open_file(directory, "CACHEDIR.TAG").is_ok_and(|mut tag| tag.read_exact(&mut start).is_ok())
        && start == *SIGNATURE
}

/// Whether build tools commonly give a cache this name, so that nobody keeps work under it.
pub(crate) fn is_usual_cache_name(name: &[u8]) -> bool {
    const NAMES: [&str; 8] =
        ["node_modules", "target", "venv", ".venv", ".tox", ".nox", ".gradle", ".pixi"];
    NAMES.iter().any(|usual| usual.as_bytes() == name)
        || (name.starts_with(b".") && name.ends_with(b"cache"))
}

/// Whether a directory is a mount of `/proc` or `/sys`, as in a chroot that a checkout holds.
#[cfg(target_os = "linux")]
pub(crate) fn is_kernel_interface(directory: BorrowedFd<'_>) -> bool {
    let types = [libc::PROC_SUPER_MAGIC, libc::SYSFS_MAGIC];
    rustix::fs::fstatfs(directory).is_ok_and(|found| types.contains(&(found.f_type as _)))
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn is_kernel_interface(_: BorrowedFd<'_>) -> bool {
    false
}
