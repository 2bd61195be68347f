//! Which checkpoints are thinned, and which snapshots of a git directory are still needed.

use std::collections::HashSet;

use super::id::{SnapshotKind, Stored};
use super::record::SeriesRecord;
use super::series;
use super::store::Series;
use super::take::LockedSubject;
use crate::error::Result;

const MOST_CHECKPOINTS: usize = 100;

/// Removes the root's surplus checkpoints, and the git directories' checkpoints that go with them.
pub(super) fn thin(locked: &LockedSubject<'_>) -> Result<()> {
    let (mut snapshots, record) = (locked.root.snapshots()?, locked.root.record()?);
    let count = snapshots.len();
    while let Some(index) = least_useful(&snapshots, &record) {
        locked.root.remove(&snapshots.remove(index))?;
    }
    if snapshots.len() < count {
        for (_, git) in &locked.git {
            // The newest is needed, since the checkpoint that has just been taken names it.
            let (mut unneeded, needed) = (git.snapshots()?, needed(git, &|_, _| false)?);
            unneeded.retain(|it| it.kind == SnapshotKind::Checkpoint && !needed.contains(&it.id));
            unneeded.iter().try_for_each(|snapshot| git.remove(snapshot))?;
        }
    }
    Ok(())
}

/// The checkpoint to remove, if there are too many. It is the one that leaves the smallest gap for
/// its age, so recent checkpoints lie close together and old ones far apart.
fn least_useful(snapshots: &[Stored], record: &SeriesRecord) -> Option<usize> {
    let is_checkpoint = |index: &usize| snapshots[*index].kind == SnapshotKind::Checkpoint;
    if (0..snapshots.len()).filter(is_checkpoint).count() <= MOST_CHECKPOINTS {
        return None;
    }
    let times: Vec<u64> = snapshots.iter().map(Stored::time).collect();
    let newest = times.len() - 1;
    (0..newest).filter(is_checkpoint).min_by_key(|&index| {
        let gap = times[index + 1] - times[index.saturating_sub(1)];
        let age = times[newest] - times[index];
        let is_precious = record.is_large_deletion(&snapshots[index], &snapshots[index + 1]);
        (is_precious, (u128::from(gap) << 32) / u128::from(age.max(1)))
    })
}

/// The IDs in a git directory's series that the snapshots of any work tree need, apart from the
/// snapshots that `is_going` picks.
pub(crate) fn needed(
    git: &Series,
    is_going: &dyn Fn(&Series, &Stored) -> bool,
) -> Result<HashSet<String>> {
    let (snapshots, mut needed) = (git.snapshots()?, HashSet::new());
    for other in Series::all(git.store())?.filter(|other| other.path != git.path) {
        let record = other.record()?;
        for snapshot in other.snapshots()?.iter().filter(|it| !is_going(&other, it)) {
            if let Some(note) = record.notes.get(&snapshot.id) {
                let links =
                    note.git.iter().filter(|it| series(git.store(), &it.directory) == git.path);
                needed.extend(links.map(|link| link.id.clone()));
            } else if !other.path.join(snapshot.name()).join(".git").is_dir() {
                // Nothing records which repository this belongs to, so it may be this one.
                let possible = possible_partners(&snapshots, &other.snapshots()?, snapshot);
                needed.extend(possible.iter().map(|it| it.id.clone()));
            }
        }
    }
    Ok(needed)
}

/// The snapshots of a git directory that may go with one of a root that version 0.1.0 took.
///
/// That version saved the git directory just before the root, and recorded no link. The first is
/// from the launch that made the root's snapshot. The others are from later launches, which either
/// found the root unchanged or were in another work tree.
pub(crate) fn possible_partners(git: &[Stored], roots: &[Stored], root: &Stored) -> Vec<Stored> {
    let next = roots.iter().find(|it| it.id > root.id);
    let mut launches: Vec<Stored> = git.to_vec();
    launches
        .retain(|it| it.kind == SnapshotKind::Launch && next.is_none_or(|next| it.id < next.id));
    let first = launches.iter().rposition(|it| it.id <= root.id);
    first.map_or(Vec::new(), |first| launches.split_off(first))
}

#[cfg(test)]
mod tests {
    use super::super::id::id_at;
    use super::super::record::SnapshotNote;
    use super::*;

    #[test]
    fn thinning_keeps_a_spread_and_the_state_before_a_large_deletion() {
        const MINUTE: u64 = 60_000;
        let mut record = SeriesRecord::default();
        let mut kept = vec![Stored { id: id_at(0), kind: SnapshotKind::Launch }];
        for minute in 1..=600 {
            let (id, files) = (id_at(minute * MINUTE), if minute <= 37 { 900 } else { 200 });
            record.notes.insert(id.clone(), SnapshotNote { files, ..SnapshotNote::default() });
            kept.push(Stored { id, kind: SnapshotKind::Checkpoint });
            if let Some(index) = least_useful(&kept, &record) {
                kept.remove(index);
            }
        }
        let minutes: Vec<u64> = kept.iter().map(|it| it.time() / MINUTE).collect();
        assert_eq!(minutes.len(), 1 + MOST_CHECKPOINTS);
        assert!(minutes.starts_with(&[0]) && minutes.ends_with(&[596, 597, 598, 599, 600]));
        assert!(minutes.contains(&37), "{minutes:?}");
        assert!(minutes.windows(2).all(|pair| pair[1] - pair[0] <= 45), "{minutes:?}");
    }
}
