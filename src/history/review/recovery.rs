//! After a large deletion: which snapshot has what was lost, and the command that brings it back.

use std::path::PathBuf;

use super::catalog::{Catalog, SavedTree};
use super::cursor::{Cursor, normalize};
use super::layout::Layout;
use super::{ChangeKind, Diff, History};
use crate::history::snapshot::id::{SnapshotKind, Stored};
use crate::text::quote;

/// With more lost paths than this, the command restores the whole checkout.
const MOST_NAMED: usize = 4;

impl History {
    /// A remedy with its command, if much was deleted after the snapshot `diff.since` and is still
    /// gone. `diff` must cover the whole checkout, not only some paths.
    ///
    /// Where it can, the command names the lost paths, so that later work on other files stays.
    pub(crate) fn recovery(&self, diff: &Diff) -> Option<String> {
        let catalog = Catalog::read(self).ok()?;
        // Whoever has run an undo has dealt with what came before it.
        let is_start = |it: &Stored| it.id == diff.since || it.kind == SnapshotKind::Backup;
        let later = &catalog.snapshots[catalog.snapshots.iter().rposition(is_start)?..];
        let loss_of = |snapshot: &Stored| repository_loss(&catalog.baseline(snapshot).ok()?.trees);

        // The counts of files do not show a repository that was deleted and made anew at once.
        let mut others = later.iter().filter(|it| it.kind != SnapshotKind::Backup);
        let before_new_repository =
            others.rfind(|it| matches!(loss_of(it), Some((_, RepositoryLoss::Replaced))));
        let candidates = [catalog.record.last_before_large_deletion(later), before_new_repository];
        let good = candidates.into_iter().flatten().max_by_key(|it| &it.id)?;

        let repository = loss_of(good).map(|(directory, _)| self.relative(&directory));
        let lost = if good.id == diff.since {
            lost_paths(diff, repository)
        } else {
            lost_paths(&self.diff(Some(&good.id), &[]).ok()?, repository)
        };
        let undo = format!("{} --to {}", self.command("undo"), good.id);
        match lost.len() {
            0 => None,
            1..=MOST_NAMED => Some(format!("to bring it back: {undo} -- {}", self.typed(&lost))),
            _ => Some(format!("to go back to before that: {undo}")),
        }
    }

    /// Paths from the root, as they must be typed in the working directory.
    fn typed(&self, paths: &[PathBuf]) -> String {
        let is_in_root = std::env::current_dir().is_ok_and(|directory| directory == self.root);
        let words = paths.iter().map(|path| match is_in_root {
            true if !path.as_os_str().is_empty() => quote(path).to_string(),
            _ => quote(&normalize(&self.root.join(path))).to_string(),
        });
        words.collect::<Vec<String>>().join(" ")
    }
}

/// The repository if it is lost, and the other deleted paths. A directory stands for all that it held.
fn lost_paths(diff: &Diff, repository: Option<PathBuf>) -> Vec<PathBuf> {
    let mut lost = Vec::from_iter(repository);
    for change in diff.changes.iter().filter(|change| change.kind == ChangeKind::Deleted) {
        if lost.len() > MOST_NAMED {
            break;
        }
        if !lost.iter().any(|above| change.path.starts_with(above)) {
            let whole = diff.whole_directories.iter().find(|it| change.path.starts_with(it));
            lost.push(whole.unwrap_or(&change.path).clone());
        }
    }
    lost
}

enum RepositoryLoss {
    /// It lacks a part without which git does not take it for a repository.
    Destroyed,
    /// It has never heard of the commit that was checked out, as after `rm -rf .git; git init`.
    Replaced,
}

/// The git directory of the saved repository, if another repository has taken its place.
pub(super) fn replaced_repository(trees: &[SavedTree]) -> Option<PathBuf> {
    let (directory, loss) = repository_loss(trees)?;
    matches!(loss, RepositoryLoss::Replaced).then_some(directory)
}

/// The git directory of the saved repository, if the checkout no longer has that repository.
fn repository_loss(trees: &[SavedTree]) -> Option<(PathBuf, RepositoryLoss)> {
    let layout = Layout::find(trees)?;
    let (tree, own) = (&trees[layout.tree], layout.own.as_ref()?);
    let mut live = Cursor::in_checkout(&tree.live, 0).ok()?;
    let directory = normalize(&tree.live.join(&layout.common));
    let parts = [own.join("HEAD"), layout.common.join("objects"), layout.common.join("refs")];
    if parts.iter().any(|part| live.has(part).is_ok_and(|exists| !exists)) {
        return Some((directory, RepositoryLoss::Destroyed));
    }

    // Each line of a reflog starts with the old commit and the new one.
    let reflog = own.join("logs/HEAD");
    let saved_log = tree.cursor().ok()?.read(&reflog).ok()??;
    let commit =
        commits(saved_log.trim_ascii_end().rsplit(|&byte| byte == b'\n').next()?).nth(1)?;
    let live_log = live.read(&reflog).ok()?.unwrap_or_default();
    let mut logged = live_log.split(|&byte| byte == b'\n').flat_map(commits);
    let is_known = logged.any(|it| it == commit)
        || layout.refs(&mut live).ok()?.0.values().any(|it| it == commit);
    if is_known { None } else { Some((directory, RepositoryLoss::Replaced)) }
}

fn commits(reflog_line: &[u8]) -> impl Iterator<Item = &[u8]> {
    reflog_line.split(|&byte| byte == b' ').take(2)
}
