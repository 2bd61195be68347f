//! The walk that finds each entry of a tree that differs from its snapshot, by type, content, mode
//! or link target. Several threads share its directories.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{self, FileType};

use super::catalog::SavedTree;
use super::cursor::unless_missing;
use crate::error::{Result, Step};
use crate::history::snapshot::content::{self, Copier};
use crate::history::snapshot::crew::{Crew, locked};
use crate::history::snapshot::directory::{
    self, Facts, Names, OpenedDirectory, OptionalDescent, WidenedMode, as_path,
};
use crate::history::snapshot::ledger::{Digest, Ledger, PathHash};
use crate::history::snapshot::omissions::Reason;
use crate::history::snapshot::progress::Meter;
use crate::history::snapshot::selection::{
    Caches, Inheritance, Rules, is_kernel_interface, is_repository,
};
use crate::paths;
use crate::plan::TEMP_IN_GIT;
use crate::text::{printable, quote};

/// How closely a walk looks at the checkout.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scrutiny {
    /// It takes two files of one size to be equal.
    Names,
    /// It changes nothing, and so cannot compare what cannot be read.
    ReadOnly,
    /// It makes the caller's own entries readable for the moment.
    WidenModes,
}

impl Scrutiny {
    pub(super) fn rights(self) -> u32 {
        if self == Self::WidenModes { OpenedDirectory::TO_READ } else { 0 }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Shape {
    pub(super) kind: FileType,
    pub(super) mode: u32,
}

/// One entry that differs. Each entry beneath an added or deleted directory has its own.
pub(super) struct Difference {
    /// Relative to the tree, and so empty for the tree itself.
    pub(super) path: PathBuf,
    /// In the snapshot.
    pub(super) before: Option<Shape>,
    pub(super) after: Option<Shape>,
    pub(super) is_mode_only: bool,
}

impl Difference {
    pub(super) fn was_directory(&self) -> bool {
        self.before.is_some_and(|shape| shape.kind == FileType::Directory)
    }

    pub(super) fn is_directory(&self) -> bool {
        self.after.is_some_and(|shape| shape.kind == FileType::Directory)
    }
}

/// What a walk has found. Each list has a directory just before what lies beneath it.
#[derive(Default)]
pub(super) struct Comparison {
    pub(super) differences: Vec<Difference>,
    pub(super) not_compared: Vec<PathBuf>,
    /// The git directories in the tree or in the snapshot, apart from those inside another.
    pub(super) git_directories: Vec<PathBuf>,
    /// The directories that have a `.git` that is a file: submodules and linked work trees.
    pub(super) linked: Vec<PathBuf>,
}

impl Comparison {
    pub(super) fn of(tree: &SavedTree, scrutiny: Scrutiny, meter: &Meter) -> Result<Self> {
        // The ledger is the newest snapshot's, but an older one shares its unchanged files.
        let ledger = tree.series.snapshots()?.last().and_then(|last| tree.series.ledger(last));
        let (rules, caches) = (Rules::default(), Mutex::new(Caches::new(&tree.live)));
        let walk = Comparer { tree, scrutiny, meter, ledger, caches, found: Mutex::default() };
        let path = tree.live.as_os_str().as_bytes().to_vec();
        let top = walk.open_top(&path, Inheritance::of_tree(&tree.live, &rules));
        let top = top.step(format_args!("compare {} with its snapshot", quote(&tree.live)))?;
        Crew::run((path, top), |(mut path, top), crew| {
            let walked = walk.walk(&mut path, top, crew);
            let path = || printable(&quote(as_path(&path)).to_string());
            walked.or_else(|cause| {
                Err(cause).step(format_args!("compare {} with its snapshot", path()))
            })
        })?;

        let mut found = std::mem::take(&mut *locked(&walk.found));
        let omitted = tree.omissions.0.iter();
        let omitted =
            omitted.filter(|(_, reason)| !matches!(reason, Reason::Vanished | Reason::Changing));
        found.not_compared.extend(omitted.map(|(path, _)| path.clone()));
        found.differences.sort_unstable_by(|a, b| paths::order(&a.path, &b.path));
        for list in [&mut found.not_compared, &mut found.git_directories, &mut found.linked] {
            list.sort_unstable();
            list.dedup();
        }
        Ok(found)
    }

    /// Whether something beneath a directory was not compared.
    pub(super) fn has_passed_over_part_of(&self, directory: &Path) -> bool {
        let after = self.not_compared.partition_point(|it| it.as_path() <= directory);
        self.not_compared.get(after).is_some_and(|next| next.starts_with(directory))
    }

    /// The git directory that a path is or lies in.
    pub(super) fn git_directory_of(&self, path: &Path) -> Option<&Path> {
        let after = self.git_directories.partition_point(|it| it.as_path() <= path);
        let nearest = self.git_directories[..after].last()?;
        path.starts_with(nearest).then_some(nearest)
    }
}

/// What the threads of a walk share.
struct Comparer<'a> {
    tree: &'a SavedTree,
    scrutiny: Scrutiny,
    meter: &'a Meter,
    ledger: Option<Ledger>,
    caches: Mutex<Caches<'a>>,
    found: Mutex<Comparison>,
}

/// A directory that has been opened in the tree, in the snapshot, or in both.
struct DirectoryPair<'a> {
    live: Option<OwnedFd>,
    saved: Option<OwnedFd>,
    frame: Frame<'a>,
}

/// A directory that a thread is in or beneath.
struct Frame<'a> {
    /// The names on either side that are still to be compared.
    names: Vec<CString>,
    scope: Inheritance<'a>,
    path_length: usize,
    path_hash: PathHash,
    device: Option<u64>,
    _widened: Option<WidenedMode>,
}

/// One name, with what it is in the tree and in the snapshot.
struct EntryPair<'a> {
    /// Absolute. It may be too long for a system call.
    path: &'a [u8],
    name: &'a CStr,
    path_hash: PathHash,
    live: Option<(BorrowedFd<'a>, Facts)>,
    saved: Option<(BorrowedFd<'a>, Facts)>,
}

impl<'a> Comparer<'a> {
    fn open_top<'s>(&self, path: &[u8], scope: Inheritance<'s>) -> io::Result<DirectoryPair<'s>> {
        let live = match OpenedDirectory::top(&self.tree.live, self.scrutiny.rights()) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
            opened => Some(opened?),
        };
        let saved = directory::open(&self.tree.top, c".")?;
        let facts = (Some(Facts::of(&saved)?), live.as_ref().map(|live| live.facts));
        self.note(path, PathHash::default(), facts, true);
        let live = live.map(|live| Names::read(&live.descriptor).map(|names| (live, names)));
        self.begin((path, PathHash::default(), scope), false, live.transpose()?, Some(saved))
    }

    fn begin<'s>(
        &self,
        (path, path_hash, mut scope): (&[u8], PathHash, Inheritance<'s>),
        is_in_git_directory: bool,
        live: Option<(OpenedDirectory, Names)>,
        saved: Option<OwnedFd>,
    ) -> io::Result<DirectoryPair<'s>> {
        let saved_names = saved.as_ref().map(Names::read).transpose()?.unwrap_or_default();
        let (live, live_names) =
            live.map_or((None, Names::default()), |(it, names)| (Some(it), names));
        // Files that make an old directory look like a repository must not hide its other changes.
        let is_git = path.ends_with(b"/.git")
            || is_repository(&saved_names)
            || (is_repository(&live_names) && saved_names.peek().is_none());
        if is_git && !is_in_git_directory {
            locked(&self.found).git_directories.push(self.relative(path).to_owned());
        }
        scope = scope.with_names(path, &live_names);
        scope.in_git_directory = is_git || is_in_git_directory;
        let mut names = live_names.sorted();
        names.extend(saved_names.sorted());
        names.sort();
        names.dedup();
        let names = names.into_iter().map(CString::from).collect();
        let device = live.as_ref().map(|live| live.facts.device);
        let (live, widened) = live.map(|live| (live.descriptor, live.widened)).unzip();
        let path_length = path.len();
        let frame =
            Frame { names, scope, path_length, path_hash, device, _widened: widened.flatten() };
        Ok(DirectoryPair { live, saved, frame })
    }

    /// A loop with a stack of its own, so that no depth overflows the real one.
    fn walk<'s>(
        &self,
        path: &mut Vec<u8>,
        top: DirectoryPair<'s>,
        crew: &Crew<(Vec<u8>, DirectoryPair<'s>)>,
    ) -> io::Result<()> {
        let (mut live, mut saved) =
            (OptionalDescent::new(top.live), OptionalDescent::new(top.saved));
        let (mut frames, mut copier) = (vec![top.frame], Copier::new());
        while let Some(frame) = frames.last_mut() {
            path.truncate(frame.path_length);
            let Some(name) = frame.names.pop().filter(|_| !crew.has_failed()) else {
                live.leave()?;
                saved.leave()?;
                frames.pop();
                continue;
            };
            path.push(b'/');
            path.extend_from_slice(name.to_bytes());
            self.meter.count_entry();
            let (path_hash, name) = (frame.path_hash.join(name.to_bytes()), &*name);
            let Some(in_tree) = self.unless_denied(path, look(live.here(), name))? else {
                continue;
            };
            let entry = EntryPair {
                path,
                name,
                path_hash,
                live: in_tree,
                saved: look(saved.here(), name)?,
            };
            match self.visit(&entry, frame, &mut copier)? {
                Some(pair) if crew.has_room() => crew.give((path.clone(), pair)),
                Some(pair) => {
                    live.enter(pair.live)?;
                    saved.enter(pair.saved)?;
                    frames.push(pair.frame);
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Compares one entry, and opens it if it is a directory on either side.
    fn visit<'s>(
        &self,
        entry: &EntryPair<'_>,
        above: &Frame<'s>,
        copier: &mut Copier,
    ) -> io::Result<Option<DirectoryPair<'s>>> {
        let EntryPair { path, name, path_hash, live, saved } = *entry;
        let facts = (saved.map(|(_, facts)| facts), live.map(|(_, facts)| facts));
        let (was, is) = (facts.0.map(|it| it.kind), facts.1.map(|it| it.kind));
        let is_directory = Some(FileType::Directory);
        // A launch may make the command's temporary directory in the checkout.
        let dot: &[u8] = if above.scope.in_git_directory { b"" } else { b"." };
        let is_temporary = |name: &[u8]| name.starts_with(TEMP_IN_GIT.as_bytes());
        if is.or(was) == is_directory && name.to_bytes().strip_prefix(dot).is_some_and(is_temporary)
        {
            return Ok(None);
        }
        let is_special = !matches!(
            is,
            None | Some(FileType::Directory | FileType::RegularFile | FileType::Symlink)
        );
        if was.is_none() && (is_special || self.tree.omissions.0.contains_key(self.relative(path)))
        {
            self.pass_over(path);
            return Ok(None);
        }
        if name == c".git" && [was, is].contains(&Some(FileType::RegularFile)) {
            locked(&self.found).linked.extend(self.relative(path).parent().map(Path::to_owned));
        }
        if was != is_directory && is != is_directory {
            let is_equal = self.unless_denied(path, self.is_equal(entry, copier))?;
            self.note(path, path_hash, facts, is_equal.unwrap_or(true));
            return Ok(None);
        }

        let scope = above.scope.of_entry(name.to_bytes()).unwrap_or(above.scope);
        let mut opened = None;
        if let Some((parent, seen)) = live.filter(|(_, seen)| seen.kind == FileType::Directory) {
            let open = OpenedDirectory::at(parent, name, &seen, self.scrutiny.rights())
                .and_then(|it| Names::read(&it.descriptor).map(|names| (it, names)));
            let Some(found) = self.unless_denied(path, unless_missing(open))? else {
                self.note(path, path_hash, facts, true);
                return Ok(None);
            };
            if found.as_ref().is_some_and(|it| self.is_foreign(it, path, scope, above, was != is)) {
                self.pass_over(path);
                if was.is_some() && was != is {
                    self.note(path, path_hash, facts, false);
                }
                return Ok(None);
            }
            opened = found;
        }
        self.note(path, path_hash, facts, true);
        let saved = saved.filter(|(_, facts)| facts.kind == FileType::Directory);
        let saved = saved.map(|(parent, _)| directory::open(parent, name)).transpose()?;
        self.begin((path, path_hash, scope), above.scope.in_git_directory, opened, saved).map(Some)
    }

    /// Whether a directory holds no work of the checkout's: it is the store, a mount of the kernel's
    /// files, or a cache or a mount that has appeared since the snapshot.
    fn is_foreign(
        &self,
        (opened, names): &(OpenedDirectory, Names),
        path: &[u8],
        scope: Inheritance<'_>,
        above: &Frame<'_>,
        is_new: bool,
    ) -> bool {
        let directory = opened.descriptor.as_fd();
        let is_mount = Some(opened.facts.device) != above.device;
        self.tree.series.identities.contains(&opened.facts.identity())
            || (is_mount && (is_new || is_kernel_interface(directory)))
            || (is_new
                && locked(&self.caches).is_cache(
                    path,
                    (directory, names),
                    scope.with_names(path, names),
                ))
    }

    /// Whether two files have the same content, or two symlinks the same target.
    fn is_equal(&self, entry: &EntryPair<'_>, copier: &mut Copier) -> io::Result<bool> {
        let (Some((in_tree, live)), Some((in_snapshot, saved))) = (entry.live, entry.saved) else {
            return Ok(false);
        };
        if (live.kind, live.size) != (saved.kind, saved.size) {
            return Ok(false);
        }
        if live.kind == FileType::Symlink {
            let target = |parent: BorrowedFd<'_>| fs::readlinkat(parent, entry.name, Vec::new());
            return Ok(target(in_tree).ok() == Some(target(in_snapshot)?));
        }
        let known = self.ledger.as_ref().and_then(|it| it.copy_of(entry.path_hash, &live));
        if known == Some(Digest::of(&saved)) || self.scrutiny == Scrutiny::Names {
            return Ok(true);
        }
        let opened = unless_missing(match self.scrutiny {
            Scrutiny::WidenModes => content::open_own(in_tree, entry.name, &live),
            _ => content::open(in_tree, entry.name),
        })?;
        let Some((file, now)) = opened else { return Ok(false) };
        let (copy, _) = content::open(in_snapshot, entry.name)?;
        Ok(now.size == saved.size && copier.are_equal([&file, &copy], saved.size, self.meter))
    }

    /// Notes a difference, unless the entry has its old type and mode and `has_same_content`.
    fn note(
        &self,
        path: &[u8],
        path_hash: PathHash,
        (saved, live): (Option<Facts>, Option<Facts>),
        has_same_content: bool,
    ) {
        let noted = self.tree.modes.as_ref().and_then(|modes| modes.get(&path_hash.0));
        let before =
            saved.map(|it| Shape { kind: it.kind, mode: noted.copied().unwrap_or(it.mode) });
        let mut after = live.map(|it| Shape { kind: it.kind, mode: it.mode });
        if let (Some(before), Some(after), Some(live)) = (before, &mut after, live)
            && before.kind == after.kind
            && before.mode != after.mode
        {
            // Where the original's mode is not on record, only the copy's can be compared.
            let is_exact = self.tree.modes.is_some() && live.is_ours();
            if live.kind == FileType::Symlink
                || (!is_exact && Copier::new().mode_for(&live) == before.mode)
            {
                after.mode = before.mode;
            }
        }
        let is_mode_only = has_same_content && before.map(|it| it.kind) == after.map(|it| it.kind);
        if before != after || (before.is_some() && !is_mode_only) {
            let path = self.relative(path).to_owned();
            locked(&self.found).differences.push(Difference { path, before, after, is_mode_only });
        }
    }

    /// What cannot be read is not compared.
    fn unless_denied<T>(&self, path: &[u8], outcome: io::Result<T>) -> io::Result<Option<T>> {
        if outcome.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied) {
            self.pass_over(path);
            return Ok(None);
        }
        outcome.map(Some)
    }

    fn pass_over(&self, path: &[u8]) {
        locked(&self.found).not_compared.push(self.relative(path).to_owned());
    }

    fn relative<'p>(&self, path: &'p [u8]) -> &'p Path {
        as_path(path.get(self.tree.live.as_os_str().len() + 1..).unwrap_or_default())
    }
}

/// An entry of a directory that may itself be missing.
fn look<'a>(
    parent: Option<BorrowedFd<'a>>,
    name: &CStr,
) -> io::Result<Option<(BorrowedFd<'a>, Facts)>> {
    let Some(parent) = parent else { return Ok(None) };
    Ok(unless_missing(Facts::at(parent, name))?.map(|facts| (parent, facts)))
}
