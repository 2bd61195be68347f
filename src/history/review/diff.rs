//! The differences as a person wants to see them: files, refs, and what can run later.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::catalog::{Catalog, SavedTree};
use super::compare::{Comparison, Difference, Scrutiny, Shape};
use super::cursor::Cursor;
use super::refs::{self, RefChange, Refs};
use super::reftable::REFTABLE;
use super::survey::Survey;
use super::{History, runs_later};
use crate::error::{Result, Step};
use crate::history::snapshot::id::Stored;
use crate::host::git::config::LARGEST;
use crate::text::{Word, quote};

/// How a checkout differs from a snapshot, by type, content, mode and link target.
///
/// The names and details come from the checkout. Escape them before you show them on a terminal.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Diff {
    /// The snapshot's ID.
    pub since: String,
    /// One for each file, symlink and empty directory. Git's internal files are not among them.
    pub changes: Vec<FileChange>,
    /// The refs that have moved, appeared or gone.
    pub refs: Vec<RefChange>,
    /// What the snapshot left out, what cannot be read, and other work trees. Relative to the root.
    pub not_compared: Vec<PathBuf>,
    /// After a watched run, the absolute paths where its writes went to an overlay and were lost.
    pub discarded: Option<Vec<PathBuf>>,
    /// After a watched run, the absolute paths whose rules the host displaced.
    pub displaced: Option<Vec<PathBuf>>,
    /// Why the answer may be incomplete, and what the watcher warned of, such as a skipped checkpoint.
    pub warnings: Vec<String>,
    /// The program that started from the snapshot, and when, in milliseconds since 1970.
    pub(crate) program: Option<String>,
    pub(crate) time: u64,
    /// The outermost directories that were added or deleted as a whole, in order.
    pub(crate) whole_directories: Vec<PathBuf>,
    /// Whether `diff` and `undo` take this snapshot when they are given no ID.
    pub(crate) is_default: bool,
}

/// One path that differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileChange {
    /// Relative to the root. It starts with `..` for a file in a git directory outside the root.
    pub path: PathBuf,
    /// What has happened to it since the snapshot.
    pub kind: ChangeKind,
    /// Whether a shell, an editor, an agent, git, a package manager or CI would run it unasked.
    pub runs_later: bool,
    /// More about the change, such as `mode 644 -> 755`. It is often empty.
    pub detail: String,
}

/// What has happened to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    /// The snapshot lacks it.
    Added,
    /// Its type, content, mode or link target differs.
    Modified,
    /// The checkout lacks it.
    Deleted,
}

impl Diff {
    /// Whether nothing differs.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.refs.is_empty()
    }
}

impl History {
    /// Compares the checkout with a snapshot, and changes nothing.
    ///
    /// `since` is an ID, or a prefix that only one has. By default it is the state from which the
    /// latest run started. `paths`, which are relative to the root, limit the answer.
    pub fn diff(&self, since: Option<&str>, paths: &[PathBuf]) -> Result<Diff> {
        let catalog = Catalog::read(self)?;
        let snapshot = catalog.choose(since)?;
        let mut survey = Survey::new(self, catalog.baseline(snapshot)?, paths, Scrutiny::ReadOnly)?;
        survey.retain(|survey, tree, difference| survey.is_named(tree, &difference.path));
        let mut diff = self.describe(&catalog, snapshot, &survey)?;
        if let Some(repository) = &survey.repository
            && survey.is_named(repository.layout.tree, &repository.layout.common)
        {
            diff.refs = repository.marked_changes();
        }
        let runs = catalog.runs_since(snapshot);
        diff.discarded = union(runs.iter().map(|run| &run.discarded));
        diff.displaced = union(runs.iter().map(|run| &run.displaced));
        let warnings = runs.iter().flat_map(|run| &run.warnings);
        diff.warnings.extend(warnings.map(|warning| format!("in the watched run, {warning}")));
        diff.is_default = catalog.choose(None).is_ok_and(|default| default.id == snapshot.id)
            && self.require_one_run(&catalog, snapshot).is_ok();
        Ok(diff)
    }

    /// A survey's differences in files, without those in refs.
    pub(super) fn describe(
        &self,
        catalog: &Catalog<'_>,
        snapshot: &Stored,
        survey: &Survey,
    ) -> Result<Diff> {
        let run = catalog.runs.iter().rfind(|run| run.snapshot == snapshot.id);
        let mut diff = Diff {
            since: snapshot.id.clone(),
            program: run.map(|run| run.program.clone()),
            time: run.map_or(snapshot.time(), |run| run.started),
            warnings: survey.warnings.clone(),
            ..Diff::default()
        };
        for (index, (tree, comparison)) in survey.trees.iter().zip(&survey.comparisons).enumerate()
        {
            let layout =
                survey.repository.as_ref().map(|it| &it.layout).filter(|it| it.tree == index);
            let prefix = self.relative(&tree.live);
            let describer = Describer::new(tree, comparison, survey.scrutiny, prefix);
            let mut describer = describer.step(format_args!("read {}", quote(&tree.live)))?;
            describer.describe(layout.map(|it| it.common.as_path()), &mut diff);
        }
        if let Some(repository) = &survey.repository
            && repository.layout.lacks_git_file
            && survey.named.is_empty()
        {
            let (path, kind) = (".git".into(), ChangeKind::Deleted);
            diff.changes.push(FileChange { path, kind, runs_later: false, detail: String::new() });
        }
        for (tree, path) in survey.not_compared() {
            if !survey.is_usual_omission(tree, path) {
                diff.not_compared.push(self.relative(&survey.trees[tree].live.join(path)));
            }
        }
        Ok(diff)
    }
}

impl Survey {
    /// Every run protects git's hooks and the files that choose them, so naming those as not
    /// compared would say nothing.
    fn is_usual_omission(&self, tree: usize, path: &Path) -> bool {
        let saved = &self.trees[tree];
        let is_in_git = self.comparisons[tree].git_directory_of(path).is_some();
        let is_hooks = is_in_git && (path.ends_with("hooks") || path.ends_with("commondir"));
        saved.omissions.0.contains_key(path)
            && (path == ".git" || (is_hooks && saved.live.join(path).symlink_metadata().is_ok()))
    }
}

/// All the paths in the lists that exist, or `None` if there is no list.
fn union<'a>(lists: impl Iterator<Item = &'a Option<Vec<Word>>>) -> Option<Vec<PathBuf>> {
    let lists: Vec<&Vec<Word>> = lists.flatten().collect();
    let mut paths: Vec<PathBuf> =
        lists.iter().copied().flatten().map(|it| it.as_path().into()).collect();
    paths.sort_unstable();
    paths.dedup();
    if lists.is_empty() { None } else { Some(paths) }
}

/// Turns the differences of one tree into changes.
struct Describer<'a> {
    comparison: &'a Comparison,
    /// The way from the root to the tree.
    prefix: PathBuf,
    saved: Cursor,
    live: Cursor,
}

impl<'a> Describer<'a> {
    fn new(
        tree: &SavedTree,
        comparison: &'a Comparison,
        scrutiny: Scrutiny,
        prefix: PathBuf,
    ) -> io::Result<Self> {
        let live = Cursor::in_checkout(&tree.live, scrutiny.rights())?;
        Ok(Self { comparison, prefix, saved: tree.cursor()?, live })
    }

    /// `own_repository` is the git directory whose refs the answer lists.
    fn describe(&mut self, own_repository: Option<&Path>, diff: &mut Diff) {
        let mut rest = &self.comparison.differences[..];
        while let Some(difference) = rest.first() {
            let path = &difference.path;
            if let Some(git) = self.comparison.git_directory_of(path) {
                let inside;
                (inside, rest) = rest.split_at(rest.partition_point(|it| it.path.starts_with(git)));
                diff.changes.extend(self.repository(git, inside, own_repository == Some(git)));
                diff.changes.extend(self.submodules(git, inside));
                let listed = inside
                    .iter()
                    .filter_map(|it| self.git_file(git, it, own_repository == Some(git)));
                diff.changes.extend(listed);
                continue;
            }
            rest = &rest[1..];
            let is_whole = (difference.was_directory() && difference.after.is_none())
                || (difference.is_directory() && difference.before.is_none());
            if is_whole {
                let shown = self.shown(path);
                if !diff.whole_directories.last().is_some_and(|above| shown.starts_with(above)) {
                    diff.whole_directories.push(shown);
                }
                let has_entries = rest.first().is_some_and(|next| next.path.starts_with(path))
                    || self.comparison.has_passed_over_part_of(path);
                if has_entries {
                    continue;
                }
            }
            diff.changes.push(self.file(difference));
        }
    }

    fn file(&mut self, difference: &Difference) -> FileChange {
        let (mut change, path) = (self.change(difference), &difference.path);
        if difference.after.is_none() || difference.is_directory() {
            return change;
        }
        // A `.git` file or symlink chooses the configuration and the hooks.
        change.runs_later =
            runs_later::is_listed(path) || (path.ends_with(".git") && difference.before.is_some());
        if path.ends_with("package.json") {
            self.examine(&mut change, path, runs_later::package_keys);
        }
        change
    }

    /// The change to a file in a git directory, if it is one of the few that are not internal.
    fn git_file(
        &mut self,
        git: &Path,
        difference: &Difference,
        is_own: bool,
    ) -> Option<FileChange> {
        let path = difference.path.strip_prefix(git).ok()?;
        let names: Vec<&str> = path.iter().map(|name| name.to_str().unwrap_or("?")).collect();
        if names.iter().any(|name| ["refs", "objects"].contains(name)) {
            return None;
        }
        let mut change = self.change(difference);
        let is_there = difference.after.is_some() && !difference.is_directory();
        match names[..] {
            ["modules", .., "config"] if is_there => {
                self.examine(&mut change, &difference.path, runs_later::submodule_settings);
            }
            [.., "config" | "config.worktree"] if is_there => {
                self.examine(&mut change, &difference.path, runs_later::git_settings);
            }
            [.., "commondir"] if is_there => {
                let content = self.live.read_up_to(&difference.path, 8192).unwrap_or_default();
                change.runs_later = names.len() == 1 || content.as_deref() != Some(b"../..\n");
            }
            [.., "hooks", name] if name.ends_with(".sample") => return None,
            [.., "hooks"] | [.., "hooks", _] | [.., "info", "attributes"] => {
                change.runs_later = is_there
            }
            _ => {}
        }
        let is_own_setting =
            is_own && matches!(names[..], ["config"] | ["hooks", _] | ["info", "attributes"]);
        (change.runs_later || (is_own_setting && difference.before.is_some())).then_some(change)
    }

    /// One change that stands for all the internal files of a git directory, if the user needs one.
    fn repository(
        &mut self,
        git: &Path,
        inside: &[Difference],
        is_own: bool,
    ) -> Option<FileChange> {
        if let Some(top) = inside.first().filter(|it| it.path == git) {
            let mut change = self.file(top);
            if top.before.is_none() || top.after.is_none() {
                change.detail = "a git repository".to_owned();
            }
            return Some(change);
        }
        let is_gone = |it: &&Difference| {
            it.before.is_some() && it.after.map(|it| it.kind) != it.before.map(|it| it.kind)
        };
        let is_pack = |it: &&Difference| it.path.extension().is_some_and(|end| end == "pack");
        let is_essential = |it: &Difference| {
            ["HEAD", "objects", "refs"].iter().any(|name| it.path == git.join(name))
        };
        // Git removes a pack only after it has written another.
        let mut packs = inside.iter().filter(is_pack).peekable();
        let has_lost_packs = packs.peek().is_some() && packs.all(|it| is_gone(&it));
        // It removes a loose commit that is in use only after it has packed it.
        let commit = Refs::read(&mut self.live, git, Some(git)).ok().and_then(|it| it.commit());
        let loose = commit.as_deref().and_then(|it| it.split_at_checked(2));
        let loose = loose.map(|(start, rest)| git.join("objects").join(start).join(rest));
        let has_lost_commit = !inside.iter().any(|it| is_pack(&it))
            && inside.iter().filter(is_gone).any(|it| Some(&it.path) == loose.as_ref());
        let is_unreadable = refs::is_packed_damaged(&mut self.live, git).unwrap_or(false)
            && inside.iter().any(|it| it.path.ends_with("packed-refs"));
        if has_lost_packs
            || has_lost_commit
            || is_unreadable
            || inside.iter().filter(is_gone).any(is_essential)
        {
            return Some(
                self.repository_change(git, "the repository has lost files that it needs"),
            );
        }
        if is_own { None } else { self.moved_refs(git) }
    }

    /// One change for each submodule's repository in a git directory whose refs have moved.
    fn submodules(&mut self, git: &Path, inside: &[Difference]) -> Vec<FileChange> {
        let holds_refs = |path: &&Path| {
            ["HEAD", "refs", "packed-refs", REFTABLE].iter().any(|it| path.ends_with(it))
        };
        let holder = |difference: &Difference| {
            let path = difference.path.strip_prefix(git).ok()?;
            let holder = path.ancestors().filter(holds_refs).last()?.parent()?;
            holder.iter().any(|name| name == "modules").then(|| git.join(holder))
        };
        let holders: BTreeSet<PathBuf> = inside.iter().filter_map(holder).collect();
        holders.iter().filter_map(|holder| self.moved_refs(holder)).collect()
    }

    fn moved_refs(&mut self, git: &Path) -> Option<FileChange> {
        let refs = |cursor: &mut Cursor| Refs::read(cursor, git, Some(git)).ok();
        let have_moved = refs(&mut self.saved) != refs(&mut self.live);
        have_moved.then(|| self.repository_change(git, "refs have changed"))
    }

    fn repository_change(&self, git: &Path, detail: &str) -> FileChange {
        let (path, detail) = (self.shown(git), detail.to_owned());
        FileChange { path, kind: ChangeKind::Modified, runs_later: false, detail }
    }

    /// Asks `find` what is new in a file that can run later. A file that cannot be read may hold anything.
    fn examine(
        &mut self,
        change: &mut FileChange,
        path: &Path,
        find: fn(&[u8], &[u8]) -> Vec<String>,
    ) {
        let before = self.saved.read_up_to(path, LARGEST).unwrap_or_default().unwrap_or_default();
        match self.live.read_up_to(path, LARGEST).unwrap_or_default().map(|it| find(&before, &it)) {
            Some(found) if found.is_empty() => {}
            Some(found) => (change.runs_later, change.detail) = (true, found.join(", ")),
            None => change.runs_later = true,
        }
    }

    fn change(&mut self, difference: &Difference) -> FileChange {
        let word = |shape: Shape| match shape.kind {
            FileType::Directory => "directory",
            FileType::RegularFile => "file",
            FileType::Symlink => "symlink",
            _ => "special file",
        };
        let (kind, mut detail) = match (difference.before, difference.after) {
            (Some(old), Some(new)) if old.kind != new.kind => {
                (ChangeKind::Modified, format!("was a {}, now a {}", word(old), word(new)))
            }
            (Some(old), Some(new)) if old.mode != new.mode => {
                (ChangeKind::Modified, format!("mode {:03o} -> {:03o}", old.mode, new.mode))
            }
            (Some(_), Some(_)) => (ChangeKind::Modified, String::new()),
            (None, _) => (ChangeKind::Added, String::new()),
            (_, None) => (ChangeKind::Deleted, String::new()),
        };
        if difference.after.is_some_and(|shape| shape.kind == FileType::Symlink)
            && let Ok(target) = self.live.read_link(&difference.path)
        {
            let start = if detail.is_empty() { "a symlink" } else { &detail };
            detail = format!("{start} to {}", target.to_string_lossy());
        }
        FileChange { path: self.shown(&difference.path), kind, runs_later: false, detail }
    }

    fn shown(&self, path: &Path) -> PathBuf {
        let mut path: PathBuf = self.prefix.iter().chain(path).collect();
        // There can be one for each file in the tree.
        path.shrink_to_fit();
        if path.as_os_str().is_empty() { ".".into() } else { path }
    }
}
