//! Turning a series in the first format into the present one.
//!
//! In the first format a snapshot is a directory of copies, with a list `ID.left-out` beside it. A
//! git directory outside the root has a series of its own. Later releases added `.record` and `.runs`.
//!
//! Each directory is first renamed to `NAME.old`, and removed once the file `NAME` has been checked
//! and is on disk. The series gets its `.checkout` last, so an interrupted migration goes on.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::confine::on_confined_threads;
use super::directory;
use super::progress::{Meter, Progress};
use super::scan::cache::Cache;
use super::scan::{Purpose, Scan};
use super::state::{entries_of, with_entries};
use super::store::id::{SnapshotKind, SnapshotName};
use super::store::log::{Findings, Log, RunRecord};
use super::store::objects::Objects;
use super::store::room::Needed;
use super::store::sealed::{self, Unreadable};
use super::store::series::{Checkout, Series, stable_hash};
use super::store::snapshot::{Picture, parse_left_out};
use super::store::tree::{self, Content, Entry, Reason};
use crate::error::{Result, Step, error};
use crate::host::unless_absent;
use crate::text::{Word, quote};

const OLD: &str = ".old";

/// The content of `.record`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct OldRecord {
    root: Option<Word>,
    notes: BTreeMap<String, OldNote>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OldNote {
    /// The snapshots of the git directories that go with this one.
    git: Vec<OldLink>,
    /// The mode of each entry whose copy has another, by `hash_of_path`.
    modes: BTreeMap<u64, u32>,
}

#[derive(Deserialize)]
struct OldLink {
    directory: Word,
    id: String,
}

/// One element of `.runs`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct OldRun {
    program: String,
    started: u64,
    snapshot: String,
    overlapped: bool,
    discarded: Option<Vec<Word>>,
    displaced: Option<Vec<Word>>,
    warnings: Vec<String>,
}

/// Makes sure that a series is in the present format, and that it knows its checkout.
pub(super) fn bring_up_to_date(
    series: &Series,
    root: Option<&Path>,
    progress: fn(Progress),
) -> Result<()> {
    let present = root.map(Checkout::at);
    let is_current =
        |known: &Checkout| known.has_identity() || present.as_ref().is_none_or(|it| it == known);
    let is_of_first_format = |name: &String| name.ends_with(".left-out") || name == ".record";
    // Version 0.1.0 may still be installed. If it adds to a converted series, it writes `.record`
    // again, and the series then needs converting once more.
    let converted = || -> Result<Option<Checkout>> {
        Ok(series.checkout()?.filter(|_| !series.path.join(".record").exists()))
    };
    match converted()? {
        Some(known) if is_current(&known) => return Ok(()),
        // A mistyped store can hold directories that are no series at all.
        None if root.is_none() && !series.file_names()?.iter().any(is_of_first_format) => {
            return Ok(());
        }
        _ => {}
    }
    let meter = Meter::new("converting snapshots to the new format", progress);
    let _lock = series.lock(".lock", &meter)?;
    match converted()? {
        Some(known) if is_current(&known) => Ok(()),
        Some(_) => series.set_checkout(&present.unwrap_or_default()),
        None => migrate(series, root, &meter, progress).map_err(|error| {
            error.and("the snapshots are being converted to a new format, which needs room for one copy of the checkout, and the next command goes on with that")
        }),
    }
}

fn read_json<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    let bytes = unless_absent(fs::read(path)).step(format_args!("read {}", quote(path)))?;
    bytes.map_or(Ok(T::default()), |it| {
        serde_json::from_slice(&it).map_err(|_| Unreadable::Damaged.at(path))
    })
}

fn migrate(
    series: &Series,
    root: Option<&Path>,
    meter: &Meter,
    progress: fn(Progress),
) -> Result<()> {
    let record: OldRecord = read_json(&series.path.join(".record"))?;
    let root = root.or(record.root.as_ref().map(Word::as_path));
    let mut copies = series.file_names()?;
    copies.retain(|name| series.path.join(name).is_dir());
    let copies = copies
        .iter()
        .filter_map(|name| SnapshotName::named(name.strip_suffix(OLD).unwrap_or(name)));
    let copies: Vec<SnapshotName> = copies.collect();
    if !copies.is_empty() {
        if series.is_watched() {
            return Err(error!(
                Usage,
                "an earlier inbounds is still watching a run with {}; end that run",
                quote(&series.path)
            ));
        }
        let links = record.notes.values().flat_map(|note| &note.git);
        for directory in links.map(|link| link.directory.as_path()).collect::<BTreeSet<&Path>>() {
            let git = Series::named_for(series.store(), directory);
            if git.path != series.path && git.exists()? {
                bring_up_to_date(&git, Some(directory), progress)?;
            }
        }
        let objects = Objects::open(series.store())?;
        on_confined_threads(&[&series.path, &objects.path], || {
            // What the first format left half-done there can hold read-only directories.
            series.writing(directory::remove_all(&series.path.join(".partial")))?;
            let objects = Objects::receiving(series.store(), series.path.join(".partial"), false)?;
            let (cache, checked) = Default::default();
            let mut migration = Migration { series, objects: &objects, meter, cache, checked };
            copies.iter().try_for_each(|name| migration.convert(name, record.notes.get(&name.id)))
        })?;
    }
    // This comes after the snapshots, since the user may have taken some away after a failure.
    let (mut snapshots, log) = (series.snapshots()?, Log::read(&series.path)?);
    snapshots.retain(|it| {
        series.path.join(format!("{}.left-out", it.id)).exists()
            && log.runs.iter().all(|run| run.before != it.id)
    });
    let added = runs(series, &snapshots)?.into_iter().zip(log.last_number + 1..);
    let added: Vec<RunRecord> = added.map(|(run, number)| RunRecord { number, ..run }).collect();
    if !added.is_empty() {
        series.writing(Log::write(&series.path, [log.runs, added].concat()))?;
    }
    for name in series.file_names()? {
        if [".runs", ".ledger", ".partial"].contains(&&*name)
            || name.ends_with(".left-out")
            || name.starts_with(".partial.")
        {
            series.writing(directory::remove_all(&series.path.join(name)))?;
        }
    }
    series.set_checkout(&root.map(Checkout::at).unwrap_or_default())?;
    // Until now, only this said where the checkout is.
    series.writing(directory::remove_all(&series.path.join(".record")))
}

/// A launch's snapshot that no run is recorded for stands for a run of an unknown program. The first
/// format did not record a run's end, so each run counts as one that was not watched.
fn runs(series: &Series, snapshots: &[SnapshotName]) -> Result<Vec<RunRecord>> {
    let old: Vec<OldRun> = read_json(&series.path.join(".runs"))?;
    let mut runs: Vec<RunRecord> = Vec::new();
    for name in snapshots.iter().filter(|it| it.kind == SnapshotKind::Launch) {
        let unknown =
            RunRecord { started: name.time(), before: name.id.clone(), ..RunRecord::default() };
        let count = runs.len();
        for run in old.iter().filter(|it| it.snapshot == name.id) {
            let findings = run.discarded.clone().map(|work| Findings {
                work,
                displaced: run.displaced.clone().unwrap_or_default(),
                warnings: run.warnings.clone(),
                ..Findings::default()
            });
            let overlaps = if run.overlapped {
                vec![runs.last().map_or(0, |it| it.started)]
            } else {
                Vec::new()
            };
            runs.push(RunRecord {
                program: Some(run.program.clone()),
                started: run.started,
                overlaps,
                findings,
                ..unknown.clone()
            });
        }
        if runs.len() == count {
            runs.push(unknown);
        }
    }
    Ok(runs)
}

struct Migration<'a> {
    series: &'a Series,
    objects: &'a Objects,
    meter: &'a Meter,
    /// The copies of unchanged files are hard links, so each is read once.
    cache: Cache,
    checked: Needed,
}

impl Migration<'_> {
    fn convert(&mut self, name: &SnapshotName, note: Option<&OldNote>) -> Result<()> {
        let (series, file) = (self.series, self.series.file_of(name));
        let old = series.path.join(name.file_name() + OLD);
        if file.is_dir() {
            series.writing(fs::rename(&file, &old))?;
        }
        if !file.exists() {
            let picture = self.picture(&old, name, note)?;
            self.objects.publish()?;
            self.checked.check(
                self.objects,
                picture.trees.values().flatten().cloned().collect(),
                self.meter,
            )?;
            series.writing(sealed::replace(&file, &picture.encode(&old), true))?;
        }
        series.writing(fs::File::open(&series.path).and_then(directory::flush))?;
        series.writing(directory::remove_all(&old))
    }

    /// The copy stands in for the root here, so that the paths in it are stored as relative ones.
    fn picture(
        &mut self,
        copy: &Path,
        name: &SnapshotName,
        note: Option<&OldNote>,
    ) -> Result<Picture> {
        let list = self.series.path.join(format!("{}.left-out", name.id));
        let left_out = fs::read_to_string(&list).ok().and_then(|it| parse_left_out(&it, copy)).ok_or_else(|| {
            let (list, copy) = (quote(&list), quote(copy));
            error!(Setup, "{list} is missing or damaged, so what the snapshot lacks is unknown; move {copy} out of the store")
        })?;
        let (objects, meter) = (self.objects, self.meter);
        let scan = Scan { objects, purpose: Purpose::OldCopy, rules: &[], previous: None, meter };
        let mut picture;
        (picture, self.cache) = scan.run(&[copy.to_owned()], &self.cache)?;
        if let Some((path, _)) = picture.left_out.iter().find(|(_, why)| **why != Reason::Changing)
        {
            return Err(error!(Setup, "cannot read {}; make it readable", quote(path)));
        }
        let top = picture.trees.remove(copy).flatten();
        let lacking = left_out.iter().filter(|(path, _)| path.symlink_metadata().is_err());
        let lacking: Vec<(&Path, Entry)> = lacking
            .filter_map(|(path, &why)| {
                Some((
                    path.strip_prefix(copy).ok()?,
                    Entry::bare("name".as_ref(), Content::LeftOut(why), 0),
                ))
            })
            .collect();
        let top =
            with_entries(objects, top.as_ref(), &lacking, &|bytes| Ok(objects.remember(bytes)))?;
        picture.trees.insert(copy.to_owned(), Some(self.corrected(top, 0, note)?));
        picture.left_out = left_out;

        for OldLink { directory, id } in note.iter().flat_map(|note| &note.git) {
            let (directory, git) =
                (directory.as_path(), Series::named_for(self.series.store(), directory.as_path()));
            let names = if git.exists()? { git.snapshots()? } else { Vec::new() };
            let Some(name) = names.iter().find(|it| it.id == *id) else {
                picture.summary.repository_unknown = true;
                continue;
            };
            let other = Picture::read(&git.file_of(name), directory)?;
            picture.summary.repositories += other.summary.repositories;
            picture.trees.extend(other.trees);
            picture.left_out.extend(other.left_out);
        }
        // A relative `.git` file in the copy leads elsewhere than it did in the checkout.
        picture
            .work_trees
            .retain(|_, git| git.starts_with(copy) || !git.starts_with(self.series.store()));
        picture.summary.repository_unknown |= note.is_none() && !copy.join(".git").is_dir();
        Ok(picture)
    }

    /// Stores a directory's trees, with what the first format did not save marked as unknown.
    fn corrected(&self, entry: Entry, path_hash: u64, note: Option<&OldNote>) -> Result<Entry> {
        let mode = note
            .and_then(|it| it.modes.get(&path_hash))
            .map_or(entry.mode, |it| entry.mode & !0o7777 | it);
        let owner = entry.owner.filter(|_| rustix::process::geteuid().is_root());
        let entry = Entry { mode, owner, links: None, attributes: None, ..entry };
        if entry.tree().is_none() {
            return Ok(entry);
        }
        let inner = entries_of(self.objects, Some(&entry))?.into_iter().map(|it| {
            let path_hash = hash_of_path(path_hash, &it);
            self.corrected(it, path_hash, note)
        });
        let bytes = tree::encode(&inner.collect::<Result<Vec<Entry>>>()?);
        Ok(entry.with_tree(self.objects.add_tree(bytes)?))
    }
}

/// How the first format named a path in its list of modes. The top is 0.
fn hash_of_path(above: u64, entry: &Entry) -> u64 {
    (above.rotate_left(29) ^ stable_hash(entry.name.as_encoded_bytes()))
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
