//! The names of snapshots. An ID is a time, and a file's name is the ID and the kind's suffix.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Why a snapshot was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SnapshotKind {
    /// A command started from it.
    Launch,
    /// A watcher took it, during a run or at its end.
    Checkpoint,
    /// An undo took it, before it changed anything.
    Backup,
}

impl SnapshotKind {
    pub(crate) const ALL: [Self; 3] = [Self::Checkpoint, Self::Backup, Self::Launch];

    /// The word that `inbounds snapshots` shows.
    pub fn name(self) -> &'static str {
        match self {
            Self::Launch => "launch",
            Self::Checkpoint => "checkpoint",
            Self::Backup => "backup",
        }
    }

    fn suffix(self) -> &'static str {
        match self {
            Self::Launch => "",
            Self::Checkpoint => ".checkpoint",
            Self::Backup => ".backup",
        }
    }
}

/// The name of a snapshot in a series.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SnapshotName {
    pub(crate) id: String,
    pub(crate) kind: SnapshotKind,
}

impl SnapshotName {
    /// The present time as an ID. It sorts after the last one even if the clock has been set back.
    pub(crate) fn after(last: Option<&Self>, kind: SnapshotKind) -> Self {
        Self { id: id_at(last.map_or(now(), |last| now().max(last.time() + 1))), kind }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        let (id, kind) = SnapshotKind::ALL
            .iter()
            .find_map(|kind| Some((name.strip_suffix(kind.suffix())?, kind)))?;
        time_of(id).map(|_| Self { id: id.to_owned(), kind: *kind })
    }

    /// The name of its file.
    pub(crate) fn file_name(&self) -> String {
        format!("{}{}", self.id, self.kind.suffix())
    }

    /// Milliseconds since 1970.
    pub(crate) fn time(&self) -> u64 {
        time_of(&self.id).unwrap_or_default()
    }
}

/// Milliseconds since 1970.
pub(crate) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

/// Milliseconds since 1970 as an ID, in UTC. It has no colon, which rsync and scp would misread.
pub(crate) fn id_at(time: u64) -> String {
    let time = UNIX_EPOCH + Duration::from_millis(time.min(LAST_TIME));
    humantime::format_rfc3339_millis(time).to_string().replace(':', "-")
}

/// The last millisecond of the year 9999, after which IDs would not sort as times do.
const LAST_TIME: u64 = 253_402_300_799_999;

/// The time that `id_at` turns into this ID.
fn time_of(id: &str) -> Option<u64> {
    let (day, clock) = id.split_once('T')?;
    let time = humantime::parse_rfc3339(&format!("{day}T{}", clock.replace('-', ":"))).ok()?;
    let time = time.duration_since(UNIX_EPOCH).ok()?.as_millis() as u64;
    (id_at(time) == id).then_some(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_times_in_utc() {
        for (time, id) in [
            (0, "1970-01-01T00-00-00.000Z"),
            (951_868_799_999, "2000-02-29T23-59-59.999Z"),
            (1_767_225_599_007, "2025-12-31T23-59-59.007Z"),
            (4_107_542_400_000, "2100-03-01T00-00-00.000Z"),
        ] {
            assert_eq!((id_at(time).as_str(), time_of(id)), (id, Some(time)));
        }
        for name in ["", "Z", "2025-02-30T00-00-00.000Z", "2025-01-01T00-00-00.000Z.left-out"] {
            assert_eq!(SnapshotName::named(name), None);
        }
    }
}
