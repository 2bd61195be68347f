//! After a large deletion: which snapshot has what was lost, and the command that brings it back.

use std::path::PathBuf;

use super::describe::ChangeKind;
use super::directory::normalize;
use super::git::{Refs, View};
use super::review::{Period, Review, state_of};
use super::state::State;
use super::store::id::{SnapshotKind, SnapshotName};
use super::store::room::is_large_deletion;
use super::store::snapshot::{Picture, Summary};
use crate::error::Result;
use crate::text::quote;

/// With more lost paths than this, the command restores the whole checkout.
const MOST_NAMED: usize = 4;

/// The last snapshots of a run are the ones that matter, and each costs a comparison.
const MOST_SEARCHED: usize = 200;

impl Review<'_> {
    /// A remedy with its command, if much was deleted during the period and is still gone.
    ///
    /// Where it can, the command names the lost paths, so that later work on other files stays.
    pub(super) fn recovery(&self, period: &Period) -> Result<Option<String>> {
        let (history, now) = (self.history, &self.states[2]);
        let mut names = period.series.snapshots()?;
        // Whoever has run an undo has dealt with what came before it.
        let start = names
            .iter()
            .rposition(|it| it.id == period.before.id || it.kind == SnapshotKind::Backup);
        names.drain(..start.unwrap_or(0).max(names.len().saturating_sub(MOST_SEARCHED)));
        names.retain(|it| {
            it.kind != SnapshotKind::Backup
                && period.after.as_ref().is_none_or(|after| it.id <= after.id)
        });
        let read = |name: SnapshotName| Ok((period.picture(&name, &history.root)?, name));
        let snapshots =
            names.into_iter().map(read).collect::<Result<Vec<(Picture, SnapshotName)>>>()?;
        let state =
            |index: usize| state_of(snapshots[index].0.clone(), &snapshots[index].1.id, now);

        let whole = snapshots.iter().enumerate().filter(|(_, it)| !it.0.summary.repository_only);
        let (indexes, summaries): (Vec<usize>, Vec<Summary>) =
            whole.map(|(index, it)| (index, it.0.summary)).unzip();
        let before_deletion = before_large_deletion(&summaries).map(|it| indexes[it]);
        // The counts do not show a repository that was deleted and made anew at once.
        let mut with_lost_commits = None;
        for index in (0..snapshots.len()).rev() {
            if let Some(has_lost) = self.has_lost_commits(&state(index)?)? {
                with_lost_commits = has_lost.then_some(index);
                break;
            }
        }
        let Some(good) = before_deletion.max(with_lost_commits) else { return Ok(None) };

        let repository = self.repositories.iter().find(|it| it.is_roots);
        let is_lost = with_lost_commits.is_some()
            || snapshots[good].0.summary.repositories > now.picture.summary.repositories;
        let mut lost =
            Vec::from_iter(repository.filter(|_| is_lost).map(|it| history.relative(&it.common)));
        let found = self.describe([&state(good)?, now])?;
        for change in found.changes.iter().filter(|change| change.kind == ChangeKind::Deleted) {
            if lost.len() <= MOST_NAMED && !lost.iter().any(|above| change.path.starts_with(above))
            {
                let whole = found.whole_directories.iter().find(|it| change.path.starts_with(it));
                lost.push(whole.unwrap_or(&change.path).clone());
            }
        }
        let undo = format!("{} --to {}", history.command("undo"), snapshots[good].1.id);
        let is_in_root = std::env::current_dir().is_ok_and(|directory| directory == history.root);
        let typed = |path: &PathBuf| {
            quote(&if is_in_root { path.clone() } else { normalize(&history.root.join(path)) })
                .to_string()
        };
        Ok(match lost.len() {
            0 => None,
            1..=MOST_NAMED => Some(format!(
                "to bring it back: {undo} -- {}",
                lost.iter().map(typed).collect::<Vec<String>>().join(" ")
            )),
            _ => Some(format!("to go back to before that: {undo}")),
        })
    }

    /// Whether the repository has lost the commit that a state had checked out. `None` if it has
    /// lost none of that state's files of objects.
    fn has_lost_commits(&self, state: &State<'_>) -> Result<Option<bool>> {
        let Some(repository) =
            self.repositories.iter().find(|it| it.is_roots && self.git.is_installed())
        else {
            return Ok(None);
        };
        let mut view = View::new(self.git, repository);
        if view.lost_objects([state, &self.states[2]])?.is_empty() {
            return Ok(None);
        }
        let commit = Refs::commit_in(&mut view, state)?;
        commit.map(|commit| Refs::lacks_any(&view, [&*commit].into_iter())).transpose()
    }
}

/// The last state before the latest large deletion. A deletion that is slow enough to show in
/// several snapshots counts as one.
fn before_large_deletion(all: &[Summary]) -> Option<usize> {
    let is_deletion = |index: &usize| is_large_deletion(&all[*index], &all[index + 1]);
    (0..all.len().saturating_sub(1))
        .rev()
        .skip_while(|it| !is_deletion(it))
        .take_while(is_deletion)
        .last()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_before_a_large_deletion_is_from_before_all_of_the_latest() {
        for (counts, expected) in [
            (&[900, 910, 905][..], None),
            (&[900, 910, 0, 0], Some(1)),
            (&[900, 910, 500, 100, 0], Some(1)),
            (&[900, 100, 120, 0], Some(2)),
        ] {
            let all: Vec<Summary> =
                counts.iter().map(|&files| Summary { files, ..Summary::default() }).collect();
            assert_eq!(before_large_deletion(&all), expected, "{counts:?}");
        }
    }
}
