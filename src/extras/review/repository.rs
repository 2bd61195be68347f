//! The root's repository, and the part of it that belongs to this work tree where others share it.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use super::catalog::SavedTree;
use super::compare::{Comparison, Difference};
use super::cursor::{Cursor, normalize};
use super::refs::{PRIVATE_REFS, RefChange, Refs, read_head, ref_name};
use super::reftable::{REFTABLE, RefUpdates, Reftable};
use crate::extras::snapshot::id::SnapshotKind;
use crate::host::git::config::for_each_setting;
use crate::host::git::layout::gitdir_line;
use crate::text::from_bytes;

/// Where the root's repository is.
pub(super) struct Layout {
    /// The index of the saved tree that holds it. The paths are relative to that tree.
    pub(super) tree: usize,
    /// The git directory with the objects and the refs.
    pub(super) common: PathBuf,
    /// The git directory with this work tree's `HEAD`. None if the root is only part of a work tree.
    pub(super) own: Option<PathBuf>,
    /// The root is a linked work tree that has lost its `.git` file, and the snapshot has no copy.
    pub(super) lacks_git_file: bool,
}

/// The absolute path that a directory's `.git` file names. `path` is relative to `tree`.
fn named_by(cursor: &mut Cursor, tree: &Path, path: &Path) -> Option<PathBuf> {
    let content = cursor.read_up_to(&path.join(".git"), 8192).ok()??;
    Some(normalize(&tree.join(path).join(gitdir_line(&content)?)))
}

/// The absolute path of the git directory that has the root's `HEAD`, as the snapshot knows it.
pub(super) fn own_git_directory(root: &SavedTree) -> Option<PathBuf> {
    let (mut saved, top, dot_git) = (root.cursor().ok()?, Path::new(""), Path::new(".git"));
    // A `.git` file that the command could not change is not in the snapshot.
    if root.omissions.0.contains_key(dot_git) {
        return named_by(&mut Cursor::in_checkout(&root.live, 0).ok()?, &root.live, top);
    }
    if saved.directory(dot_git).is_ok() {
        return Some(root.live.join(dot_git));
    }
    let is_bare =
        ["HEAD", "objects", "refs"].iter().all(|it| saved.has(it.as_ref()).unwrap_or(false));
    if is_bare { Some(root.live.clone()) } else { named_by(&mut saved, &root.live, top) }
}

/// The git directory with the objects and the refs, for one with a work tree's `HEAD`.
pub(super) fn common_directory(own: &Path) -> &Path {
    own.parent()
        .filter(|parent| parent.ends_with("worktrees"))
        .and_then(Path::parent)
        .unwrap_or(own)
}

/// The `.git` file of the work tree that a record in `worktrees` belongs to.
fn recorded_git_file(cursor: &mut Cursor, tree: &Path, record: &Path) -> Option<PathBuf> {
    let content = cursor.read_up_to(&record.join("gitdir"), 8192).ok()??;
    Some(normalize(&tree.join(record).join(from_bytes(content.trim_ascii_end()))))
}

impl Layout {
    /// The root's repository is in its own `.git`.
    pub(super) fn in_root() -> Self {
        Self::with_own(0, ".git".as_ref())
    }

    fn with_own(tree: usize, own: &Path) -> Self {
        let (common, own) = (common_directory(own).to_owned(), Some(own.to_owned()));
        Self { tree, common, own, lacks_git_file: false }
    }

    pub(super) fn find(trees: &[SavedTree]) -> Option<Self> {
        let (own, git_file) = (own_git_directory(&trees[0]), trees[0].live.join(".git"));
        let holder = trees.iter().enumerate().find_map(|(index, tree)| {
            let layout = match &own {
                Some(own) => Self::with_own(index, own.strip_prefix(&tree.live).ok()?),
                None => Self::of_removed_work_tree(index, tree, &git_file)?,
            };
            (index == 0 || layout.is_still_ours(tree, &git_file)).then_some(layout)
        });
        let without_own = || Self { own: None, ..Self::with_own(1, "".as_ref()) };
        holder.or_else(|| (trees.len() > 1).then(without_own))
    }

    /// After `git worktree remove`, only the saved records tell which work tree the root was.
    fn of_removed_work_tree(index: usize, tree: &SavedTree, git_file: &Path) -> Option<Self> {
        let mut saved = tree.cursor().ok()?;
        let mut records = saved.entries("worktrees".as_ref()).ok()?.into_iter();
        let own = records.find(|it| {
            recorded_git_file(&mut saved, &tree.live, it).is_some_and(|it| it == git_file)
        })?;
        let lacks_git_file = git_file.symlink_metadata().is_err();
        lacks_git_file.then(|| Self { lacks_git_file, ..Self::with_own(index, &own) })
    }

    /// False if the work tree's record is newer than the snapshot, or has gone to another work tree.
    fn is_still_ours(&self, tree: &SavedTree, git_file: &Path) -> bool {
        let Some(own) = &self.own else { return false };
        let is_saved = tree.cursor().and_then(|mut saved| saved.has(own)).unwrap_or(false);
        let live = Cursor::in_checkout(&tree.live, 0).ok();
        let owner = live.and_then(|mut live| recorded_git_file(&mut live, &tree.live, own));
        let owner = owner.and_then(|path| path.canonicalize().ok());
        is_saved && owner.is_none_or(|owner| owner == git_file)
    }

    /// The commit that was at `HEAD` when the trees were saved.
    pub(super) fn saved_commit(trees: &[SavedTree]) -> Option<String> {
        let layout = Self::find(trees)?;
        layout.refs(&mut trees[layout.tree].cursor().ok()?).ok()?.commit()
    }

    pub(super) fn refs(&self, cursor: &mut Cursor) -> io::Result<Refs> {
        Refs::read(cursor, &self.common, self.own.as_deref())
    }
}

/// The repository in the snapshot and now.
pub(super) struct RepositoryState {
    pub(super) layout: Layout,
    before: Refs,
    pub(super) after: Refs,
    /// Every ref that differs, by its name.
    pub(super) changes: Vec<(PathBuf, RefChange)>,
    /// It has several work trees, now or in the snapshot.
    is_shared: bool,
    /// The other work trees inside the root, each with true if it has lost its `.git`.
    pub(super) inner_work_trees: Vec<(PathBuf, bool)>,
    /// The branches that go back to their old values although the repository is shared.
    own_branches: Vec<PathBuf>,
    /// The branches that other work trees have checked out.
    others_branches: Vec<PathBuf>,
    /// The git directories that have lost their `HEAD`, and so all that they held.
    lost: HashSet<PathBuf>,
    /// What gives the main work tree its old state, where that is in a reftable that all share.
    private_updates: RefUpdates,
}

impl RepositoryState {
    /// `root` is the comparison of the first tree.
    pub(super) fn read(
        layout: Layout,
        trees: &[SavedTree],
        root: &Comparison,
        rights: u32,
    ) -> io::Result<Self> {
        let tree = &trees[layout.tree];
        let (mut saved, mut live) = (tree.cursor()?, Cursor::in_checkout(&tree.live, rights)?);
        let (before, after) = (layout.refs(&mut saved)?, layout.refs(&mut live)?);
        let mut changes = Vec::new();
        for name in before.differing(&after) {
            let log = match name.to_str() {
                Some("HEAD") => None,
                _ => live.read(&layout.common.join("logs").join(name)).unwrap_or_default(),
            };
            changes.push((
                name.to_owned(),
                RefChange::new(name, &before, &after, &log.unwrap_or_default()),
            ));
        }

        let records = layout.common.join("worktrees");
        let mut others = [saved.entries(&records)?, live.entries(&records)?].concat();
        let has_records = !others.is_empty();
        others.push(layout.common.clone());
        let mut own_branches = Vec::from_iter(before.branch());
        // An undo left that branch checked out, so reversing the undo must move it too.
        if trees[0].snapshot.kind == SnapshotKind::Backup {
            own_branches.extend(after.branch());
        }
        let (mut lost, mut others_branches) = (HashSet::new(), Vec::new());
        for other in others.into_iter().filter(|other| Some(other) != layout.own.as_ref()) {
            let branch = read_head(&mut live, &other)?.as_deref().and_then(ref_name);
            if !live.has(&other.join("HEAD"))? {
                lost.insert(other);
            } else if other != layout.common || !is_bare(&mut live, &other) {
                others_branches.extend(branch);
            }
        }
        own_branches.retain(|own| !others_branches.contains(own));
        let mut private_updates = RefUpdates::new();
        if Reftable::read(&mut saved, &layout.common)?.is_some() {
            if Reftable::read(&mut live, &layout.common)?.is_none() {
                lost.insert(layout.common.join(REFTABLE));
            } else if layout.own.as_ref() == Some(&layout.common) {
                let old = Refs::read_private(&mut saved, &layout.common)?;
                let new = Refs::read_private(&mut live, &layout.common)?;
                let names = old.differing(&new).into_iter();
                private_updates.extend(names.map(|name| (name.into(), old.0.get(name).cloned())));
            }
        }
        drop(live);

        let inner_work_trees = inner_work_trees(&trees[0], root, &tree.live.join(records), rights)?;
        let is_shared = has_records || !inner_work_trees.is_empty();
        Ok(Self {
            layout,
            before,
            changes,
            is_shared,
            inner_work_trees,
            own_branches,
            others_branches,
            lost,
            after,
            private_updates,
        })
    }

    /// Every ref that differs. The detail says so if an undo would leave the ref as it is.
    pub(super) fn marked_changes(&self) -> Vec<RefChange> {
        let mark = |(name, change): &(PathBuf, RefChange)| {
            let mark = if self.restores_ref(name) {
                ""
            } else if self.layout.own.is_some() && self.others_branches.contains(name) {
                "; another work tree's"
            } else {
                "; undo leaves it alone"
            };
            RefChange { detail: format!("{}{mark}", change.detail), ..change.clone() }
        };
        self.changes.iter().map(mark).collect()
    }

    /// The refs that an undo of the whole checkout writes one by one.
    pub(super) fn ref_updates(&self) -> RefUpdates {
        if !self.is_shared {
            return RefUpdates::new();
        }
        let names = self.changes.iter().map(|(name, _)| name);
        let names = names.filter(|&name| name != "HEAD" && self.restores_ref(name));
        let updates = names.map(|name| (name.clone(), self.before.0.get(name).cloned()));
        updates.chain(self.private_updates.clone()).collect()
    }

    /// Whether an undo of the whole checkout gives this ref its old value.
    pub(super) fn restores_ref(&self, name: &Path) -> bool {
        if self.layout.own.is_none() {
            return false;
        }
        if !self.is_shared {
            return true;
        }
        if !self.before.0.contains_key(name) {
            return false;
        }
        // Git cannot have both `a` and `a/b`.
        let mut from_name = self.after.0.range(name.to_owned()..);
        let is_free = from_name.next().is_none_or(|(next, _)| !next.starts_with(name))
            && name.ancestors().all(|above| !self.after.0.contains_key(above));
        is_free
            || (self.after.0.contains_key(name)
                && (name == "HEAD" || self.own_branches.iter().any(|it| it == name)))
    }

    /// Whether an undo of the whole checkout takes back this difference in the git directory.
    /// In a shared repository refs are written one by one, so their files do not count.
    pub(super) fn restores(&self, difference: &Difference) -> bool {
        let (Some(own), common) = (&self.layout.own, &self.layout.common) else { return false };
        let Ok(path) = difference.path.strip_prefix(common) else { return true };
        if !self.is_shared
            || difference.is_mode_only
            || (own != common && difference.path.starts_with(own))
        {
            return true;
        }
        let is_missing = difference.after.is_none();
        let is_lost = |directory: &Path| is_missing && self.lost.contains(&common.join(directory));
        let names: Vec<&str> = path.iter().map(|name| name.to_str().unwrap_or("?")).collect();
        match names[..] {
            []
            | ["objects" | "refs" | "logs" | "worktrees" | "info"]
            | ["refs", "heads" | "tags"] => difference.was_directory(),
            // A repository that the run made has no old state to go back to.
            _ if self.before.0.is_empty() && difference.before.is_none() => false,
            ["config" | "commondir" | "hooks", ..] | ["info", "attributes" | "exclude"] => true,
            // An index of the packs, or of the commits, is wrong unless it is the newest.
            ["objects", "info", name, ..] => is_missing && name == "alternates",
            ["objects", "pack", name, ..] if name.starts_with("multi-pack-index") => false,
            // An object's name fixes its content, so a changed object is a damaged one.
            ["objects", ..] => difference.before.is_some(),
            ["worktrees", _, ..] => is_lost(&path.iter().take(2).collect::<PathBuf>()),
            [REFTABLE, ..] => {
                difference.before.is_some() && self.lost.contains(&common.join(REFTABLE))
            }
            _ if is_work_tree_state(&names) => own == common || is_lost("".as_ref()),
            ["shallow" | "gc.log" | "gc.pid"] => is_missing && self.after.0.is_empty(),
            ["refs", ..] => false,
            ["logs", ..] => {
                let name: PathBuf = path.iter().skip(1).collect();
                is_missing || (difference.before.is_some() && self.own_branches.contains(&name))
            }
            _ => is_missing,
        }
    }
}

/// Whether this path in the common git directory belongs to the main work tree alone.
fn is_work_tree_state(names: &[&str]) -> bool {
    match names {
        ["rebase-merge" | "rebase-apply" | "sequencer" | "modules", ..] => true,
        ["logs", "HEAD"] | ["info", "sparse-checkout"] => true,
        ["refs", directory, ..] => PRIVATE_REFS.contains(directory),
        // The others are such as HEAD, MERGE_MSG and BISECT_LOG.
        [name] => {
            let name = name.strip_suffix(".lock").unwrap_or(name);
            ["index", "config.worktree"].contains(&name)
                || name.starts_with("sharedindex.")
                || name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
        }
        _ => false,
    }
}

/// A bare repository has a `HEAD`, but has no branch checked out.
fn is_bare(cursor: &mut Cursor, common: &Path) -> bool {
    let config = cursor.read(&common.join("config")).unwrap_or_default().unwrap_or_default();
    let mut is_bare = false;
    for_each_setting(&config, |line| {
        is_bare |= line.is("core", "bare") && line.value == b"true";
    });
    is_bare
}

/// The work trees inside the root whose records are in `records`, an absolute path.
fn inner_work_trees(
    root: &SavedTree,
    comparison: &Comparison,
    records: &Path,
    rights: u32,
) -> io::Result<Vec<(PathBuf, bool)>> {
    let (mut saved, mut live) = (root.cursor()?, Cursor::in_checkout(&root.live, rights)?);
    let mut found = Vec::new();
    for path in comparison.linked.iter().filter(|path| path.parent().is_some()) {
        let is_recorded = |cursor: &mut Cursor| {
            named_by(cursor, &root.live, path).is_some_and(|own| own.parent() == Some(records))
        };
        if is_recorded(&mut live) || is_recorded(&mut saved) {
            found.push((path.clone(), !live.has(&path.join(".git"))?));
        }
    }
    Ok(found)
}
