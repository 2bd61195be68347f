//! The root's repository, and the part of it that belongs to this work tree where others share it.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use super::catalog::SavedTree;
use super::compare::{Comparison, Difference};
use super::cursor::Cursor;
use super::layout::{Layout, named_by};
use super::refs::{self, PRIVATE_REFS, RefChange, Refs, STASH};
use super::reftable::{REFTABLE, RefUpdates, Reftable};
use crate::history::snapshot::id::SnapshotKind;
use crate::host::git::config::for_each_setting;
use crate::text::{printable, quote};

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
    /// The git directories whose `HEAD` git cannot read, and `packed-refs` if git cannot read that.
    damaged: HashSet<PathBuf>,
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
        let mut own_branches = match &layout.own {
            Some(own) => refs::branches_in_use(&mut saved, own)?,
            None => Vec::new(),
        };
        // An undo left that branch checked out, so reversing the undo must move it too.
        if trees[0].snapshot.kind == SnapshotKind::Backup {
            own_branches.extend(after.branch());
        }
        let (mut lost, mut damaged) = (HashSet::new(), HashSet::new());
        let mut others_branches = Vec::new();
        for other in others.into_iter().filter(|other| Some(other) != layout.own.as_ref()) {
            if !live.has(&other.join("HEAD"))? {
                lost.insert(other);
            } else if refs::is_head_damaged(&mut live, &other)? {
                damaged.insert(other);
            } else if other != layout.common || !is_bare(&mut live, &other) {
                others_branches.extend(refs::branches_in_use(&mut live, &other)?);
            }
        }
        if refs::is_packed_damaged(&mut live, &layout.common)? {
            damaged.insert(layout.common.join("packed-refs"));
        }
        own_branches.retain(|own| !others_branches.contains(own));

        let old_stash = refs::stash_entries(&mut saved, &layout.common)?;
        let new_stash = refs::stash_entries(&mut live, &layout.common)?;
        if let Some(change) = RefChange::of_stash(&before, &after, &old_stash, &new_stash) {
            changes.retain(|(name, _)| name != STASH);
            changes.push((STASH.into(), change));
            // All work trees share the stash, so it goes back only if that loses no new entry.
            if new_stash.iter().all(|entry| old_stash.contains(entry)) {
                own_branches.push(STASH.into());
            }
        }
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
            damaged,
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
        // The saved `packed-refs` would lose or rewind the refs that were packed since.
        let is_replaced = self.damaged.contains(&self.layout.common.join("packed-refs"));
        let kept = self.after.0.iter().filter(|&(name, _)| is_replaced && name != "HEAD");
        let kept = kept.map(|(name, value)| (name.clone(), Some(value.clone())));
        let names = self.changes.iter().map(|(name, _)| name);
        let names = names.filter(|&name| name != "HEAD" && self.restores_ref(name));
        let updates = names.map(|name| (name.clone(), self.before.0.get(name).cloned()));
        kept.chain(updates).chain(self.private_updates.clone()).collect()
    }

    /// A warning if an undo checks out a branch here that another work tree has now.
    pub(super) fn shared_branch_warning(&self) -> Option<String> {
        let branch = self.before.branch().filter(|it| self.others_branches.contains(it))?;
        let commit =
            self.before.commit().filter(|_| self.after.branch().as_ref() != Some(&branch))?;
        Some(format!(
            "another work tree has {} checked out too, and a commit here could revert its work; \
             before you commit, run: git switch --detach {commit}",
            printable(&quote(branch.strip_prefix("refs/heads").unwrap_or(&branch)).to_string())
        ))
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
        let is_lost = |part: &Path| {
            (is_missing && self.lost.contains(&common.join(part)))
                || (difference.before.is_some() && self.damaged.contains(&common.join(part)))
        };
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
            ["worktrees", _, "commondir"] if difference.before.is_some() && !is_missing => true,
            ["worktrees", _, ..] => is_lost(&path.iter().take(2).collect::<PathBuf>()),
            [REFTABLE, ..] => {
                difference.before.is_some() && self.lost.contains(&common.join(REFTABLE))
            }
            _ if is_work_tree_state(&names) => own == common || is_lost("".as_ref()),
            ["shallow" | "gc.log" | "gc.pid"] => is_missing && self.after.0.is_empty(),
            ["refs", ..] => {
                self.own_branches.iter().any(|it| it.with_added_extension("lock") == path)
            }
            ["logs", ..] => {
                let name: PathBuf = path.iter().skip(1).collect();
                let is_own = self.own_branches.contains(&name) && self.after.0.contains_key(&name);
                is_missing || (difference.before.is_some() && is_own)
            }
            _ => is_missing || is_lost(path),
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
