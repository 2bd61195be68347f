//! Which files are known to be as a snapshot has them, so that they need not be read again.
//!
//! A size and a modification time prove nothing, since a program can put both back. The change time
//! cannot be set, so it is part of what is noted here. The cache only saves work: a scan without it
//! reads every file, and gives the same trees.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use crate::history::directory::Time;
use crate::history::store::objects::{Hash, Objects};
use crate::history::store::sealed;
use crate::history::store::series::Series;

const CACHE: &str = ".cache";

/// What is known about each directory, by the fingerprint of its path.
#[derive(Default, PartialEq)]
pub(crate) struct Cache(pub(super) BTreeMap<u64, Known>);

/// A directory's tree, and the sorted fingerprints of the entries that the tree was made from. A
/// file that may have changed unseen has none.
pub(super) type Known = (Hash, Box<[u64]>);

/// If another release computes these differently, nothing matches and every file is read.
pub(super) fn fingerprint(value: impl std::hash::Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

/// Whether any later change to a file would give it another change time. A file can change twice
/// within one tick of its file system's clock. The longest tick is two seconds, and a file system
/// that has fractions of a second ticks far more often.
pub(crate) fn has_settled(changed: Time, now: Time) -> bool {
    let milliseconds =
        |(seconds, nanos): Time| i128::from(seconds) * 1000 + i128::from(nanos / 1_000_000);
    milliseconds(now) - milliseconds(changed) > if changed.1 == 0 { 2000 } else { 50 }
}

impl Cache {
    /// The cache, and the ID of its snapshot. It is empty unless that snapshot still keeps the
    /// cache's objects from being freed.
    pub(crate) fn load(series: &Series, objects: &Objects) -> (Self, Option<String>) {
        let load = || {
            let (id, generation, cache) =
                sealed::read(&series.path.join(CACHE), Self::parse).ok()??;
            let is_kept = series.has_snapshot(&id) && generation == objects.generation();
            is_kept.then_some((cache, Some(id)))
        };
        load().unwrap_or_default()
    }

    pub(crate) fn parse(body: &[u8]) -> Option<(String, String, Self)> {
        let mut parts = body.splitn(3, |&byte| byte == b'\n');
        let mut line = || String::from_utf8(parts.next()?.to_vec()).ok();
        let (id, generation) = (line()?, line()?);
        let (mut words, mut records) = (parts.next()?.as_chunks::<8>().0, Vec::new());
        while let Some(([key, count, hash @ ..], rest)) = words.split_first_chunk::<6>() {
            let entries;
            (entries, words) =
                rest.split_at_checked(u64::from_le_bytes(*count).try_into().ok()?)?;
            let entries = entries.iter().copied().map(u64::from_le_bytes).collect();
            records.push((
                u64::from_le_bytes(*key),
                (Hash::from_slice(hash.as_flattened()).ok()?, entries),
            ));
        }
        Some((id, generation, Self(records.into_iter().collect())))
    }

    /// A cache that cannot be saved costs the next scan time, and nothing else.
    pub(crate) fn save(&self, series: &Series, id: &str, generation: &str) {
        let mut body = format!("{id}\n{generation}\n").into_bytes();
        for (key, (hash, entries)) in &self.0 {
            body.extend([*key, entries.len() as u64].map(u64::to_le_bytes).as_flattened());
            body.extend(hash.as_bytes());
            entries.iter().for_each(|entry| body.extend_from_slice(&entry.to_le_bytes()));
        }
        // Replacing a file by a rename would make ext4 write it out at once.
        let _ = std::fs::remove_file(series.path.join(CACHE));
        let _ = sealed::replace(&series.path.join(CACHE), &sealed::seal(&body, '\n'), false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Recent kernels give each change a time of its own, so no test of real files shows this.
    #[test]
    fn a_file_that_may_change_again_within_the_tick_has_not_settled() {
        let now = (100, 500_000_000);
        for (changed, expected) in [
            ((160, 1), false),
            ((100, 490_000_000), false),
            ((100, 400_000_000), true),
            ((99, 0), false),
            ((98, 0), true),
        ] {
            assert_eq!(has_settled(changed, now), expected, "{changed:?}");
        }
    }
}
