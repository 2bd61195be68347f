//! The differences between two states, as a person wants to see them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::checkout::History;
use super::compare::{self, Relation, has_same_owner, relation};
use super::git::Repository;
use super::review::Review;
use super::runs_later;
use super::state::State;
use super::store::tree::{Content, Entry};
use super::wholes::{Whole, is_rewritten_by_tools};
use crate::error::Result;
use crate::host::git::config::LARGEST;

/// One path that differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileChange {
    /// Relative to the root. It starts with `..` for a file in a git directory outside the root.
    pub path: PathBuf,
    /// What has happened to it.
    pub kind: ChangeKind,
    /// Whether a shell, an editor, an agent, git, a package manager or CI would run it unasked.
    pub runs_later: bool,
    /// More about the change, such as `mode 644 -> 755`. It is often empty.
    pub detail: String,
}

/// What has happened to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    /// The earlier state lacks it.
    Added,
    /// Its type, content, mode, owner, attributes or link target differ.
    Modified,
    /// The later state lacks it.
    Deleted,
}

impl ChangeKind {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Modified => "modified",
            Self::Deleted => "deleted",
        }
    }
}

#[derive(Default)]
pub(super) struct Description {
    /// One for each file, symlink and empty directory, in order. A directory of dependencies counts
    /// as one, and most of git's own files do not count.
    pub(super) changes: Vec<FileChange>,
    /// The outermost directories that were added or deleted as a whole, in order.
    pub(super) whole_directories: Vec<PathBuf>,
}

/// Finds what is new in a file that can run later.
type Examine = fn(&[u8], &[u8]) -> Vec<String>;

type Pair<'e> = [Option<&'e Entry>; 2];

pub(super) struct Describer<'a> {
    history: &'a History,
    states: [&'a State<'a>; 2],
    repositories: &'a [Repository],
    named: &'a [PathBuf],
    skipped: Vec<&'a PathBuf>,
    /// The files that a repository's configuration includes.
    included: BTreeSet<PathBuf>,
    found: Description,
}

impl Review<'_> {
    pub(super) fn describe(&self, states: [&State<'_>; 2]) -> Result<Description> {
        let mut describer = Describer::new(self.history, states, &self.repositories);
        describer.named = &self.named;
        describer.skipped =
            self.others.iter().filter(|it| !self.has_lost_its_git_file(it)).collect();
        describer.run()
    }
}

impl<'a> Describer<'a> {
    pub(super) fn new(
        history: &'a History,
        states: [&'a State<'a>; 2],
        repositories: &'a [Repository],
    ) -> Self {
        let (skipped, included, found) = Default::default();
        Self { history, states, repositories, named: &[], skipped, included, found }
    }

    pub(super) fn run(mut self) -> Result<Description> {
        if self.states[0].picture.trees == self.states[1].picture.trees {
            return Ok(self.found);
        }
        let own = self
            .repositories
            .iter()
            .filter_map(|it| Some(it.own.as_ref()?.join("config.worktree")));
        let mut pending: Vec<PathBuf> =
            self.repositories.iter().map(|it| it.common.join("config")).chain(own).collect();
        while let Some(path) = pending.pop() {
            let included =
                runs_later::included_by(&path, &self.states[1].read(&path).unwrap_or_default());
            pending.extend(included.into_iter().filter(|it| self.included.insert(it.clone())));
        }
        compare::walk_all(self.states, &mut |path, old, new| self.visit(path, [old, new]))?;
        Ok(self.found)
    }

    fn visit(&mut self, path: &Path, entries @ [old, new]: Pair<'_>) -> Result<bool> {
        let repository =
            self.repositories.iter().rfind(|it| is_in_git_directory(it, path, self.history));
        let is_named = self.named.is_empty()
            || match repository {
                Some(it) => {
                    it.is_among(self.named)
                        || self
                            .named
                            .iter()
                            .any(|named| path.starts_with(named) && named.starts_with(&it.common))
                }
                None => self.named.iter().any(|named| path.starts_with(named)),
            };
        if self.skipped.iter().any(|it| *it == path) {
            return Ok(false);
        }
        if !is_named {
            let commons =
                self.repositories.iter().filter(|it| it.is_among(self.named)).map(|it| &it.common);
            return Ok(self.named.iter().chain(commons).any(|it| it.starts_with(path)));
        }
        if let Some(repository) = repository {
            return self.git_file(repository, path, entries);
        }
        let is_changed = relation(old, new) == Relation::Changed;
        if !entries.iter().flatten().any(|it| it.kind().is_dir()) {
            if is_changed {
                let change = self.file(path, entries)?;
                self.found.changes.push(change);
            }
            return Ok(false);
        }
        let listings = [self.states[0].entries(old)?, self.states[1].entries(new)?];
        let whole = Whole::in_any(path, &entries, &listings)
            .filter(|it| *it != Whole::Database && path != self.history.root);
        if whole.is_some() && entries.iter().flatten().all(|it| it.kind().is_dir()) {
            return self.one_line(path, entries).map(|()| false);
        }
        if old.is_none() || new.is_none() {
            let last = self.found.whole_directories.last().map(|it| self.history.root.join(it));
            if !last.is_some_and(|above| path.starts_with(above)) {
                self.found.whole_directories.push(self.history.relative(path));
            }
            if listings.iter().any(|it| !it.is_empty()) {
                return Ok(true);
            }
        }
        if is_changed {
            let change = self.file(path, entries)?;
            self.found.changes.push(change);
        }
        Ok(true)
    }

    /// One change for a directory of dependencies, or for another version control system's directory.
    fn one_line(&mut self, top: &Path, entries: Pair<'_>) -> Result<()> {
        let (mut count, mut is_changed, mut run_later) = (0_u64, false, Vec::new());
        compare::walk(self.states, &mut top.to_owned(), entries, &mut |path, old, new| {
            if is_rewritten_by_tools(path) {
                return Ok(false);
            }
            if relation(old, new) == Relation::Changed {
                is_changed = true;
                count += u64::from(![old, new].iter().flatten().all(|it| it.kind().is_dir()));
                if new.is_some()
                    && (runs_later::is_run_by_python(path) || path.ends_with(".hg/hgrc"))
                {
                    run_later
                        .push(FileChange { runs_later: true, ..self.change(path, [old, new]) });
                }
            }
            Ok(true)
        })?;
        if is_changed {
            let mut change = self.change(top, entries);
            match count {
                _ if entries.iter().flatten().any(|it| it.tree().is_none()) => {
                    change.detail = "too large to save".to_owned()
                }
                0 => {}
                1 => change.detail = "1 file".to_owned(),
                _ => change.detail = format!("{count} files"),
            }
            self.found.changes.extend([change].into_iter().chain(run_later));
        }
        Ok(())
    }

    fn file(&self, path: &Path, entries @ [old, new]: Pair<'_>) -> Result<FileChange> {
        let mut change = self.change(path, entries);
        if new.is_none_or(|it| it.kind().is_dir()) {
            return Ok(change);
        }
        // A `.git` file or symlink chooses the configuration and the hooks.
        change.runs_later =
            runs_later::is_listed(&change.path) || (path.ends_with(".git") && old.is_some());
        let examine: Examine = match path.file_name().and_then(|name| name.to_str()) {
            _ if self.included.contains(path) => runs_later::git_settings,
            Some("package.json") => runs_later::package_keys,
            Some("pixi.toml" | "pyproject.toml") => runs_later::pixi_activation,
            _ => return Ok(change),
        };
        self.examine(&mut change, path, entries, examine).map(|()| change)
    }

    /// Notes a change in a git directory, if it is one of the few that are not internal.
    fn git_file(
        &mut self,
        repository: &Repository,
        path: &Path,
        entries @ [old, new]: Pair<'_>,
    ) -> Result<bool> {
        let inner = path.strip_prefix(&repository.common).unwrap_or(path);
        let names: Vec<&str> = inner.iter().map(|name| name.to_str().unwrap_or("?")).collect();
        let goes_on =
            !matches!(names[..], ["objects" | "refs" | "logs"] | ["worktrees", _, "refs" | "logs"]);
        if relation(old, new) != Relation::Changed {
            return Ok(goes_on);
        }
        let mut change = self.change(path, entries);
        let is_there = new.is_some_and(|it| !it.kind().is_dir());
        let is_submodule = path.iter().any(|name| name == "modules");
        let examine: Option<Examine> = match names[..] {
            _ if !is_there => None,
            _ if self.included.contains(path) => Some(runs_later::git_settings),
            [.., "config"] if is_submodule => Some(runs_later::submodule_settings),
            [.., "config" | "config.worktree"] => Some(runs_later::git_settings),
            [.., "rebase-merge", "git-rebase-todo"] => Some(runs_later::rebase_commands),
            _ => None,
        };
        examine.map(|it| self.examine(&mut change, path, entries, it)).transpose()?;
        match names[..] {
            [] if old.is_none() || new.is_none() => change.detail = "a git repository".to_owned(),
            [.., "commondir"] if is_there => {
                change.runs_later = names.len() == 1 || self.states[1].read(path)? != b"../..\n"
            }
            [.., "hooks", name] if name.ends_with(".sample") => return Ok(false),
            [.., "hooks"] | [.., "hooks", _] | [.., "info", "attributes"] => {
                change.runs_later = is_there
            }
            _ => {}
        }
        let is_setting = matches!(names[..], ["config"] | ["hooks", _] | ["info", "attributes"]);
        let is_own_setting = repository.is_roots && is_setting && old.is_some();
        if change.runs_later || is_own_setting || names.is_empty() {
            self.found.changes.push(change);
        }
        Ok(goes_on && new.is_some())
    }

    /// A file that cannot be read may hold anything.
    fn examine(
        &self,
        change: &mut FileChange,
        path: &Path,
        [old, new]: Pair<'_>,
        find: Examine,
    ) -> Result<()> {
        let before = old.map(|it| self.states[0].content(path, it, LARGEST)).transpose()?.flatten();
        let after = new.map(|it| self.states[1].content(path, it, LARGEST)).transpose()?.flatten();
        match after.map(|after| find(&before.unwrap_or_default(), &after)) {
            Some(found) if found.is_empty() => {}
            Some(found) => (change.runs_later, change.detail) = (true, found.join(", ")),
            None => change.runs_later = true,
        }
        Ok(())
    }

    fn change(&self, path: &Path, [old, new]: Pair<'_>) -> FileChange {
        let word = |entry: &Entry| match entry.kind() {
            kind if kind.is_dir() => "directory",
            kind if kind.is_file() => "file",
            kind if kind.is_symlink() => "symlink",
            _ => "special file",
        };
        let kind = match (old, new) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        };
        let mut detail = match old.zip(new) {
            Some((old, new)) if old.kind() != new.kind() => {
                format!("was a {}, now a {}", word(old), word(new))
            }
            Some((old, new)) if old.mode != new.mode => {
                format!("mode {:03o} -> {:03o}", old.mode & 0o7777, new.mode & 0o7777)
            }
            Some((old, new)) if !has_same_owner(old, new) => "another owner or group".to_owned(),
            Some((old, new)) if !compare::has_same_attributes(old, new) => {
                "other attributes or ACL".to_owned()
            }
            _ => String::new(),
        };
        if let Some(Entry { content: Content::Symlink(target), .. }) = new {
            let start = if detail.is_empty() { "a symlink" } else { &detail };
            detail = format!("{start} to {}", target.to_string_lossy());
        }
        FileChange { path: self.history.relative(path), kind, runs_later: false, detail }
    }
}

/// A root can lie inside its git directory, and its files are no part of that.
pub(super) fn is_in_git_directory(repository: &Repository, path: &Path, history: &History) -> bool {
    let (common, root) = (&repository.common, &history.root);
    crate::paths::within(path, common)
        && !(root != common && root.starts_with(common) && path.starts_with(root))
}
