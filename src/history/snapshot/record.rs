//! What a series records besides its snapshots. Version 0.1.0 recorded none of it, and a later
//! version may record more, so every field may be absent and unknown ones are ignored.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::id::Stored;
use crate::text::{Word, lossless};

/// The content of `.record`. It reaches the disk before the snapshot that it describes.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SeriesRecord {
    /// The tree that the series saves.
    pub(crate) root: Option<Word>,
    /// By the snapshot's ID.
    pub(crate) notes: BTreeMap<String, SnapshotNote>,
}

impl SeriesRecord {
    /// Whether so much was deleted between two snapshots that it may have been a mistake.
    pub(super) fn is_large_deletion(&self, before: &Stored, after: &Stored) -> bool {
        let notes = self.notes.get(&before.id).zip(self.notes.get(&after.id));
        notes.is_some_and(|(before, after)| {
            let lost = before.files.saturating_sub(after.files);
            after.repositories < before.repositories || lost >= (before.files / 4).clamp(5, 1000)
        })
    }

    /// The snapshot before the latest large deletion among these. A deletion that is slow enough to
    /// show in several snapshots counts as one.
    pub(crate) fn last_before_large_deletion<'a>(&self, all: &'a [Stored]) -> Option<&'a Stored> {
        let is_deletion = |pair: &&[Stored]| self.is_large_deletion(&pair[0], &pair[1]);
        let from_latest = all.windows(2).rev().skip_while(|pair| !is_deletion(pair));
        from_latest.take_while(is_deletion).last().map(|pair| &pair[0])
    }
}

/// What is known about one snapshot.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SnapshotNote {
    /// The files and symlinks outside git directories.
    pub(crate) files: u64,
    /// The git directories with objects, both in the tree and in `git`.
    pub(crate) repositories: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) git: Vec<GitSnapshot>,
    /// The mode of each entry whose copy has another, by the hash of its path. A copy is always
    /// readable, and never set-id.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) modes: BTreeMap<u64, u32>,
}

/// The snapshot of a git directory outside the root that goes with a snapshot of the root.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct GitSnapshot {
    #[serde(with = "lossless")]
    pub(crate) directory: PathBuf,
    /// In the git directory's own series.
    pub(crate) id: String,
}

/// One element of `.runs`, which is oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RunEntry {
    /// The program's name. Its arguments can hold secrets, so they are not kept.
    pub(crate) program: String,
    /// Milliseconds since 1970. No two runs of a series have the same.
    pub(crate) started: u64,
    /// The ID of the snapshot that it started from.
    pub(crate) snapshot: String,
    /// The launch's process, until a later launch has seen that it is gone.
    pub(crate) process: Option<ProcessMark>,
    /// An earlier run was still going on when this one started.
    pub(crate) overlapped: bool,
    /// What a watcher found. Both are `None` for a run that was not watched to its end.
    pub(crate) discarded: Option<Vec<Word>>,
    pub(crate) displaced: Option<Vec<Word>>,
    /// The watcher's warnings, such as that a checkpoint was skipped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) warnings: Vec<String>,
}

impl RunEntry {
    pub(crate) fn is_going_on(&self) -> bool {
        self.process.is_some_and(ProcessMark::is_alive)
    }
}

/// A process id and its start time, since the id alone is reused.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProcessMark(u32, u64);

impl ProcessMark {
    /// `None` if the process has ended, and on a host without Linux's `/proc`.
    pub(super) fn of(pid: u32) -> Option<Self> {
        const START_TIME_AFTER_STATE: usize = 18;
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
        if fields.next()? == "Z" {
            return None;
        }
        Some(Self(pid, fields.nth(START_TIME_AFTER_STATE)?.parse().ok()?))
    }

    pub(super) fn is_alive(self) -> bool {
        Self::of(self.0) == Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::super::id::{SnapshotKind, id_at};
    use super::*;

    #[test]
    fn the_state_before_a_large_deletion_is_from_before_all_of_the_latest() {
        for (counts, expected) in [
            (&[900, 910, 905][..], None),
            (&[900, 910, 0, 0], Some(1)),
            (&[900, 910, 500, 100, 0], Some(1)),
            (&[900, 100, 120, 0], Some(2)),
        ] {
            let (mut record, mut all) = (SeriesRecord::default(), Vec::new());
            for (time, &files) in (0..).zip(counts) {
                record.notes.insert(id_at(time), SnapshotNote { files, ..SnapshotNote::default() });
                all.push(Stored { id: id_at(time), kind: SnapshotKind::Checkpoint });
            }
            let found = record.last_before_large_deletion(&all).map(|it| it.id.clone());
            assert_eq!(found, expected.map(id_at), "{counts:?}");
        }
    }
}
