//! The root's repository, and the part of it that belongs to this work tree where others share it.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use super::catalog::SavedTree;
use super::compare::{Comparison, Difference};
use super::cursor::{Cursor, normalize};
use super::refs::{PRIVATE_REFS, RefChange, Refs, read_head, ref_name};
use crate::extras::snapshot::id::SnapshotKind;
use crate::host::git::layout::gitdir_line;

/// Where the root's repository is.
pub(super) struct Layout {
    /// The index of the saved tree that holds it. The paths are relative to that tree.
    pub(super) tree: usize,
    /// The git directory with the objects and the refs.
    pub(super) common: PathBuf,
    /// The git directory with this work tree's `HEAD`. None if the root is only part of a work tree.
    pub(super) own: Option<PathBuf>,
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

impl Layout {
    pub(super) fn find(trees: &[SavedTree]) -> Option<Self> {
        let own = own_git_directory(&trees[0]);
        let holder = trees.iter().enumerate().find_map(|(tree, saved)| {
            let own = own.as_ref()?.strip_prefix(&saved.live).ok()?;
            Some(Self { tree, common: common_directory(own).to_owned(), own: Some(own.to_owned()) })
        });
        holder.or_else(|| trees.get(1).map(|_| Self { tree: 1, common: PathBuf::new(), own: None }))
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
pub(super) struct Repository {
    pub(super) layout: Layout,
    pub(super) before: Refs,
    /// Every ref that differs, by its name.
    pub(super) changes: Vec<(PathBuf, RefChange)>,
    /// It has several work trees, now or in the snapshot.
    pub(super) is_shared: bool,
    /// The other work trees inside the root, each with true if it has lost its `.git`.
    pub(super) inner_work_trees: Vec<(PathBuf, bool)>,
    /// The branches that go back to their old values although the repository is shared.
    own_branches: Vec<PathBuf>,
    /// The git directories that have lost their `HEAD`, and so all that they held.
    lost: HashSet<PathBuf>,
    after: Refs,
}

impl Repository {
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
        let mut lost = HashSet::new();
        for other in others.into_iter().filter(|other| Some(other) != layout.own.as_ref()) {
            let branch = read_head(&mut live, &other)?.as_deref().and_then(ref_name);
            if !live.has(&other.join("HEAD"))? {
                lost.insert(other);
            } else if other != layout.common || !is_bare(&mut live, &other) {
                own_branches.retain(|own| Some(own) != branch.as_ref());
            }
        }
        if !live.has(&layout.common.join("reftable/tables.list"))? {
            lost.insert(layout.common.join("reftable"));
        }
        drop(live);

        let inner_work_trees = inner_work_trees(&trees[0], root, &tree.live.join(records), rights)?;
        let is_shared = has_records || !inner_work_trees.is_empty();
        Ok(Self { layout, before, changes, is_shared, inner_work_trees, own_branches, lost, after })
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
            ["reftable", ..] => is_lost("reftable".as_ref()),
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
    crate::host::git::config::for_each_setting(&config, |line| {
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
