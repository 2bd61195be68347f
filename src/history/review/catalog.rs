//! From an ID to the saved trees that it stands for.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::History;
use super::cursor::Cursor;
use super::history::no_snapshots;
use super::layout::{common_directory, own_git_directory};
use crate::error::{Result, error};
use crate::history::snapshot::id::{SnapshotKind, Stored};
use crate::history::snapshot::omissions::Omissions;
use crate::history::snapshot::record::{GitSnapshot, RunEntry, SeriesRecord};
use crate::history::snapshot::retention::possible_partners;
use crate::history::snapshot::series;
use crate::history::snapshot::store::Series;
use crate::text::{printable, quote};

/// A root's series as it was at one moment.
pub(super) struct Catalog<'a> {
    history: &'a History,
    pub(super) series: Series,
    pub(super) snapshots: Vec<Stored>,
    pub(super) record: SeriesRecord,
    pub(super) runs: Vec<RunEntry>,
}

/// All that one ID stands for.
pub(super) struct Baseline {
    /// The root, and then its git directories that lie outside it.
    pub(super) trees: Vec<SavedTree>,
    pub(super) warnings: Vec<String>,
}

/// One tree's snapshot.
pub(super) struct SavedTree {
    /// The tree that it is a copy of.
    pub(super) live: PathBuf,
    pub(super) series: Series,
    pub(super) snapshot: Stored,
    pub(super) top: OwnedFd,
    pub(super) omissions: Omissions,
    /// The modes that the copies do not show. Version 0.1.0 did not record them.
    pub(super) modes: Option<BTreeMap<u64, u32>>,
}

impl SavedTree {
    pub(super) fn open(
        series: Series,
        snapshot: &Stored,
        live: &Path,
        record: &SeriesRecord,
    ) -> Result<Self> {
        Ok(Self {
            live: live.to_owned(),
            top: series.top(snapshot)?,
            omissions: series.omissions(snapshot)?,
            modes: record.notes.get(&snapshot.id).map(|note| note.modes.clone()),
            snapshot: snapshot.clone(),
            series,
        })
    }

    pub(super) fn cursor(&self) -> io::Result<Cursor> {
        self.top.try_clone().map(Cursor::in_snapshot)
    }
}

impl<'a> Catalog<'a> {
    pub(super) fn read(history: &'a History) -> Result<Self> {
        let series = open_series(history, &history.root)?;
        let (snapshots, record, runs) = (series.snapshots()?, series.record()?, series.runs()?);
        Ok(Self { history, series, snapshots, record, runs })
    }

    /// The snapshot whose ID starts with `prefix`, or else the one that the latest run started from.
    pub(super) fn choose(&self, prefix: Option<&str>) -> Result<&Stored> {
        let refuse = |why: String| {
            let list = self.history.command("snapshots");
            error!(Usage, "{why}; to see the snapshots, run: {list}")
        };
        let Some(prefix) = prefix else {
            let launch = self.snapshots.iter().rfind(|it| it.kind == SnapshotKind::Launch);
            return launch.ok_or_else(|| refuse("there is no snapshot from a launch".to_owned()));
        };
        if prefix.is_empty() {
            return Err(refuse("the ID is empty".to_owned()));
        }
        let mut matches = self.snapshots.iter().filter(|it| it.name().starts_with(prefix));
        let prefix = printable(&quote(prefix).to_string());
        match (matches.next(), matches.count()) {
            (Some(snapshot), 0) => Ok(snapshot),
            (Some(_), more) => Err(refuse(format!("{} IDs start with {prefix}", more + 1))),
            (None, _) => Err(refuse(format!("no snapshot has an ID that starts with {prefix}"))),
        }
    }

    /// The watcher of a run that was killed takes its last checkpoint after the launch has ended.
    /// The wait has a limit, since a run in another PID namespace also looks as if it had ended.
    pub(super) fn await_last_checkpoint(&self) -> Result<()> {
        let end = Instant::now() + Duration::from_secs(30);
        while !self.runs.iter().any(RunEntry::is_going_on)
            && self.series.is_watched()?
            && Instant::now() < end
        {
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// The run that a snapshot belongs to, if it is on record, and all later runs.
    pub(super) fn runs_since(&self, snapshot: &Stored) -> &[RunEntry] {
        let first = match snapshot.kind {
            SnapshotKind::Checkpoint => {
                self.runs.iter().rposition(|run| run.snapshot < snapshot.id)
            }
            _ => self.runs.iter().position(|run| run.snapshot >= snapshot.id),
        };
        &self.runs[first.unwrap_or(self.runs.len())..]
    }

    pub(super) fn baseline(&self, snapshot: &Stored) -> Result<Baseline> {
        let root = &self.history.root;
        let own_series = open_series(self.history, root)?;
        let mut trees = vec![SavedTree::open(own_series, snapshot, root, &self.record)?];
        let mut warnings = Vec::new();
        let links = match self.record.notes.get(&snapshot.id) {
            Some(note) => note.git.clone(),
            None => self.guess_link(&trees[0])?.into_iter().collect(),
        };
        for GitSnapshot { directory, id } in links {
            let series = Series::open(series(&self.history.store, &directory))?;
            let snapshots = series.as_ref().map(Series::snapshots).transpose()?.unwrap_or_default();
            let later = series.as_ref().map(|git| self.unrecorded_launch(snapshot, git, &id));
            let id = later.transpose()?.flatten().unwrap_or(id);
            match series.zip(snapshots.iter().find(|it| it.id == id)) {
                Some((series, snapshot)) => {
                    let record = series.record()?;
                    trees.push(SavedTree::open(series, snapshot, &directory, &record)?);
                }
                None => warnings.push(format!(
                    "the snapshot {id} of {} has been removed, so that directory is left out",
                    quote(&directory)
                )),
            }
        }
        Ok(Baseline { trees, warnings })
    }

    /// The snapshot of the git directory that goes with one of a root that version 0.1.0 took.
    fn guess_link(&self, root: &SavedTree) -> Result<Option<GitSnapshot>> {
        let Some(own) = own_git_directory(root) else { return Ok(None) };
        let directory = common_directory(&own).to_owned();
        if directory.starts_with(&root.live) {
            return Ok(None);
        }
        let Some(git) = Series::open(series(&self.history.store, &directory))? else {
            return Ok(None);
        };
        let partners = possible_partners(&git.snapshots()?, &self.snapshots, &root.snapshot);
        Ok(partners.first().map(|it| GitSnapshot { directory, id: it.id.clone() }))
    }

    /// Where only the git directory had changed, version 0.1.0 saved that alone, and recorded
    /// nothing. This is the ID of the last such snapshot after `linked`, if `root` is the latest
    /// launch's snapshot and no other work tree can have made it.
    fn unrecorded_launch(
        &self,
        root: &Stored,
        git: &Series,
        linked: &str,
    ) -> Result<Option<String>> {
        if !self.choose(None).is_ok_and(|latest| latest == root) {
            return Ok(None);
        }
        let notes = git.record()?.notes;
        let is_ours = |later: &Stored| {
            let records = std::fs::read_dir(git.path.join(later.name()).join("worktrees"));
            later.kind == SnapshotKind::Launch
                && later.id.as_str() > linked
                && !notes.contains_key(&later.id)
                && records.map_or(0, Iterator::count) <= 1
        };
        Ok(git.snapshots()?.into_iter().rfind(is_ours).map(|later| later.id))
    }
}

fn open_series(history: &History, tree: &Path) -> Result<Series> {
    Series::open(series(&history.store, tree))?.ok_or_else(|| no_snapshots(&history.store, tree))
}
