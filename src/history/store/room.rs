//! Thinning checkpoints, and freeing the objects that nothing needs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::content;
use super::id::{SnapshotKind, SnapshotName};
use super::log::Log;
use super::objects::{Hash, Objects};
use super::sealed;
use super::series::Series;
use super::snapshot::{Picture, Summary};
use super::tree::{Content, Entry};
use crate::error::{Result, Step};
use crate::history::progress::Meter;
use crate::history::state::entries_of;
use crate::text::quote;

/// With more checkpoints than this, some are removed. Freeing their room takes a while, so a fifth
/// of them go at once.
const MOST_CHECKPOINTS: usize = 100;

/// The objects that some snapshots name. Half of each hash is enough to tell them apart.
#[derive(Default)]
pub(crate) struct Needed {
    objects: HashSet<u128>,
    /// A file can have the same content as a tree or a list of blocks, so these are noted apart.
    followed: HashSet<u128>,
    /// The room that the objects take, if that is being counted.
    pub(crate) bytes: Option<u64>,
}

fn half(hash: &Hash) -> u128 {
    u128::from_le_bytes(hash.as_bytes().as_chunks().0[0])
}

impl Needed {
    /// What the snapshots in a whole store need, apart from the files that `is_going` picks.
    pub(crate) fn by_store(
        objects: &Objects,
        is_going: impl Fn(&PathBuf) -> bool,
        meter: &Meter,
    ) -> Result<Self> {
        let mut needed = Self::default();
        for series in Series::all(objects.path.parent().unwrap_or(&objects.path))? {
            // In the first format, a snapshot is a directory of copies and needs no object.
            for file in series.files_with_trees()?.iter().filter(|it| !is_going(it) && !it.is_dir())
            {
                needed.add_snapshot(objects, file, meter)?;
            }
        }
        Ok(needed)
    }

    /// Reads what these entries need, apart from what has been added before, and so finds any damage.
    pub(crate) fn check(
        &mut self,
        objects: &Objects,
        entries: Vec<Entry>,
        meter: &Meter,
    ) -> Result<()> {
        let mut pieces = Vec::new();
        self.add(objects, entries, meter, |hash| pieces.push(hash))?;
        pieces
            .par_iter()
            .try_for_each(|hash| objects.read(hash).map(|it| meter.count_bytes(it.len())))
    }

    pub(crate) fn counting() -> Self {
        Self { bytes: Some(0), ..Self::default() }
    }

    pub(crate) fn add_snapshot(
        &mut self,
        objects: &Objects,
        file: &Path,
        meter: &Meter,
    ) -> Result<()> {
        // Another process may have removed it since its series was listed.
        let picture = sealed::read(file, |body| Picture::parse(body, "/".as_ref()))?;
        let picture = picture.unwrap_or_default();
        self.add(objects, picture.trees.into_values().flatten().collect(), meter, drop).map_err(
            |error| {
                error.and(format_args!(
                    "{} needs it; to go on without, remove that file",
                    quote(file)
                ))
            },
        )
    }

    /// Adds what these entries need, and shows each new piece of a file to `visit`.
    fn add(
        &mut self,
        objects: &Objects,
        mut pending: Vec<Entry>,
        meter: &Meter,
        mut visit: impl FnMut(Hash),
    ) -> Result<()> {
        while let Some(entry) = pending.pop() {
            meter.count_entry();
            if let Content::Directory(hash) | Content::Mount(hash) | Content::Blocks(hash) =
                &entry.content
            {
                if !self.followed.insert(half(hash)) {
                    continue;
                }
                self.insert(objects, hash);
            }
            pending.extend(entries_of(objects, Some(&entry))?);
            for (_, hash) in content::pieces(objects, &entry.content)? {
                if self.insert(objects, &hash) {
                    visit(hash);
                }
            }
        }
        Ok(())
    }

    fn insert(&mut self, objects: &Objects, hash: &Hash) -> bool {
        let is_new = self.objects.insert(half(hash));
        if is_new && let Some(bytes) = &mut self.bytes {
            *bytes += objects.size_on_disk(hash);
        }
        is_new
    }

    pub(crate) fn has(&self, content: &Content) -> bool {
        matches!(content, Content::File(hash) | Content::Blocks(hash) if self.objects.contains(&half(hash)))
    }
}

/// Removes every object that no snapshot needs. A process that is taking or reading a snapshot
/// keeps this from starting. Without `may_wait`, nothing is freed then.
pub(crate) fn free(store: &Path, may_wait: bool, meter: &Meter) -> Result<()> {
    let objects = Objects::open(store)?;
    if !objects.lock_alone(may_wait)? {
        return Ok(());
    }
    let needed = Needed::by_store(&objects, |_| false, meter)?;
    objects.retain(|hash| needed.objects.contains(&half(hash)))
}

/// A snapshot, as thinning sees it.
struct Candidate {
    name: SnapshotName,
    may_go: bool,
    /// Much was deleted after it.
    is_precious: bool,
}

/// Removes checkpoints if there are too many, and says whether it did. When `needs_room`, half of
/// them go, however few there are. The caller has locked the series.
pub(crate) fn thin(series: &Series, needs_room: bool) -> Result<bool> {
    let names = series.snapshots()?;
    let log = Log::read(&series.path)?;
    let ends: HashSet<&String> = log.runs.iter().flat_map(|run| &run.after).collect();
    let may_go =
        |name: &SnapshotName| name.kind == SnapshotKind::Checkpoint && !ends.contains(&name.id);
    if names.iter().filter(|it| may_go(it)).count() <= MOST_CHECKPOINTS && !needs_room {
        return Ok(false);
    }
    let mut all: Vec<Candidate> = Vec::new();
    let mut last_whole: Option<(usize, Summary)> = None;
    for name in names {
        let summary = Picture::read(&series.file_of(&name), "/".as_ref()).map(|it| it.summary);
        if let Ok(summary) = summary
            && !summary.repository_only
            && let Some((index, before)) = last_whole.replace((all.len(), summary))
        {
            // The snapshots in between have only the repository, and so the last commits.
            let is_precious = is_large_deletion(&before, &summary);
            all[index..].iter_mut().for_each(|it| it.is_precious = is_precious);
        }
        all.push(Candidate { may_go: may_go(&name), name, is_precious: false });
    }
    if let Some((newest, _)) = last_whole {
        all[newest].may_go = false;
    }
    for candidate in all.iter_mut().filter(|it| it.is_precious) {
        candidate.may_go &= !needs_room;
    }
    let removable = all.iter().filter(|it| it.may_go).count();
    let surplus = match needs_room {
        true => removable.div_ceil(2),
        false if removable > MOST_CHECKPOINTS => removable - MOST_CHECKPOINTS * 4 / 5,
        false => 0,
    };
    let mut has_removed = false;
    for _ in 0..surplus {
        let Some(index) = least_useful(&all) else { break };
        let file = series.file_of(&all.remove(index).name);
        std::fs::remove_file(&file).step(format_args!("remove {}", quote(&file)))?;
        has_removed = true;
    }
    Ok(has_removed)
}

/// The checkpoint that leaves the smallest gap for its age. So recent checkpoints lie close together
/// and old ones far apart. The newest snapshot always stays.
fn least_useful(all: &[Candidate]) -> Option<usize> {
    let times: Vec<u64> = all.iter().map(|it| it.name.time()).collect();
    let newest = times.len().checked_sub(1)?;
    (0..newest).filter(|&index| all[index].may_go).min_by_key(|&index| {
        let gap = times[index + 1] - times[index.saturating_sub(1)];
        let age = times[newest] - times[index];
        (all[index].is_precious, (u128::from(gap) << 32) / u128::from(age.max(1)))
    })
}

/// Whether so much was deleted between two snapshots that it may have been a mistake.
pub(crate) fn is_large_deletion(before: &Summary, after: &Summary) -> bool {
    let lost = before.files.saturating_sub(after.files);
    after.repositories < before.repositories || lost >= (before.files / 4).clamp(5, 1000)
}

#[cfg(test)]
mod tests {
    use super::super::id::id_at;
    use super::*;

    #[test]
    fn thinning_keeps_a_spread_and_the_state_before_a_large_deletion() {
        const MINUTE: u64 = 60_000;
        let mut kept = Vec::new();
        for minute in 0..=600 {
            let name = SnapshotName { id: id_at(minute * MINUTE), kind: SnapshotKind::Checkpoint };
            kept.push(Candidate { name, may_go: minute > 0, is_precious: minute == 37 });
            if kept.len() > MOST_CHECKPOINTS {
                kept.remove(least_useful(&kept).unwrap());
            }
        }
        let minutes: Vec<u64> = kept.iter().map(|it| it.name.time() / MINUTE).collect();
        assert!(minutes.starts_with(&[0]) && minutes.ends_with(&[596, 597, 598, 599, 600]));
        assert!(minutes.contains(&37), "{minutes:?}");
        assert!(minutes.windows(2).all(|pair| pair[1] - pair[0] <= 45), "{minutes:?}");
    }
}
