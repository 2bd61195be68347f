//! What a run did, or how the checkout differs from a snapshot.

use std::path::PathBuf;

use super::checkout::{History, Which};
use super::choose::Goal;
use super::confine::on_confined_threads;
use super::describe::{ChangeKind, Description, FileChange};
use super::directory::normalize;
use super::git::{Git, RefChange, RepositoryPlan};
use super::lines;
use super::progress::Meter;
use super::review::{Period, Review, scan_now};
use super::scan::Purpose;
use super::scan::cache::Cache;
use super::state::State;
use super::store::id::SnapshotKind;
use super::store::log::{Findings, RunRecord};
use super::store::objects::Objects;
use crate::error::Result;
use crate::text::{Word, quote};

/// What a run changed, or how the checkout differs from a snapshot.
///
/// The names and details come from the checkout. Escape them before you show them on a terminal.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Diff {
    /// The ID of the snapshot, which for a run is the one from before it.
    pub since: String,
    /// The number of the run, unless a snapshot was named.
    pub run: Option<u64>,
    /// One for each file, symlink and empty directory, except what has been taken back. A directory
    /// of dependencies counts as one. Git's internal files are not among them.
    pub changes: Vec<FileChange>,
    /// The refs that have moved, appeared or gone.
    pub refs: Vec<RefChange>,
    /// What has changed since the end of the run.
    pub later: Vec<FileChange>,
    /// The same for refs.
    pub later_refs: Vec<RefChange>,
    /// What the snapshot left out, what cannot be read, and other work trees. Relative to the root.
    pub not_compared: Vec<PathBuf>,
    /// After a watched run, the absolute paths outside the root where its writes were discarded.
    /// [`History::export_discarded`] fetches them.
    pub discarded: Option<Vec<PathBuf>>,
    /// After a watched run, the absolute paths whose rules the host displaced.
    pub displaced: Option<Vec<PathBuf>>,
    /// Why the answer may be incomplete, and what the watcher warned of, such as a skipped checkpoint.
    pub warnings: Vec<String>,
    /// The program that started from the snapshot, and when, in milliseconds since 1970.
    pub(crate) program: Option<String>,
    pub(crate) time: u64,
    /// The outermost directories that were added or deleted as a whole, in order.
    pub(crate) whole_directories: Vec<PathBuf>,
    /// What the watcher found, of which `discarded` and `displaced` are a part.
    pub(crate) findings: Findings,
    /// Whether the store has the run's discarded files.
    pub(crate) has_discarded_files: bool,
    /// Whether `diff` and `undo` take this run when they are given none.
    is_latest: bool,
    /// The run's changes cannot be told from other work, so `undo` needs to be given a snapshot.
    pub(crate) needs_snapshot: bool,
    /// After a large deletion, how to bring back what was lost.
    pub(crate) recovery: Option<String>,
}

impl Diff {
    /// Whether nothing differs. Later work does not count.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.refs.is_empty()
    }

    /// What a command line needs in order to be about this run: nothing for the latest.
    pub(crate) fn run_flag(&self) -> String {
        self.run.filter(|_| !self.is_latest).map_or(String::new(), |run| format!(" --run {run}"))
    }

    /// The parts that `diff` and `undo` fill in alike.
    pub(super) fn new(
        review: &Review<'_>,
        period: &Period,
        description: Description,
        plans: &[RepositoryPlan],
    ) -> Self {
        let launched = period.run.as_ref().or(period
            .log
            .runs
            .iter()
            .rfind(|it| it.before == period.before.id));
        let mut diff = Self {
            since: period.before.id.clone(),
            run: period.run.as_ref().map(|run| run.number),
            changes: description.changes,
            whole_directories: description.whole_directories,
            not_compared: review.not_compared(),
            warnings: period
                .assumption()
                .into_iter()
                .chain(review.warning_about_repository())
                .collect(),
            program: launched.and_then(|run| run.program.clone()),
            time: launched.map_or(period.before.time(), |run| run.started),
            is_latest: period.run.as_ref().map(|it| it.number)
                == period.log.runs.last().map(|it| it.number),
            needs_snapshot: period.run.as_ref().is_some_and(|run| {
                period.log.has_overlap(run) || (run.watched && run.after.is_none())
            }),
            ..Self::default()
        };
        for plan in plans {
            diff.warnings.extend(plan.warnings.iter().cloned());
            if plan.repository.is_roots {
                diff.refs.extend(plan.changes.iter().cloned());
                diff.later_refs.extend(plan.later.iter().cloned());
            }
            let detail = match plan.is_damaged {
                true => "the repository has lost files that it needs",
                false if !plan.repository.is_roots && !plan.changes.is_empty() => {
                    "refs have changed"
                }
                false => continue,
            };
            let path = review.history.relative(&plan.repository.common);
            diff.changes.retain(|change| change.path != path);
            let place = diff.changes.partition_point(|change| change.path < path);
            diff.changes.insert(
                place,
                FileChange {
                    path,
                    kind: ChangeKind::Modified,
                    runs_later: false,
                    detail: detail.to_owned(),
                },
            );
        }
        diff
    }

    /// Adds what the watchers of these runs found.
    fn add_findings(&mut self, runs: &[RunRecord]) {
        let all: Vec<&Findings> = runs.iter().flat_map(|run| &run.findings).collect();
        let union = |of: fn(&Findings) -> &Vec<Word>| {
            let mut words: Vec<Word> = all.iter().flat_map(|it| of(it).clone()).collect();
            words.sort_unstable_by(|a, b| a.as_path().cmp(b.as_path()));
            words.dedup();
            words
        };
        let (work, tool_state, too_large, displaced) = (
            union(|it| &it.work),
            union(|it| &it.tool_state),
            union(|it| &it.too_large),
            union(|it| &it.displaced),
        );
        if !all.is_empty() {
            let mut discarded: Vec<PathBuf> =
                work.iter().chain(&tool_state).map(|it| it.as_path().into()).collect();
            discarded.sort_unstable();
            self.discarded = Some(discarded);
            self.displaced = Some(displaced.iter().map(|it| it.as_path().into()).collect());
        }
        self.warnings.extend(
            all.iter().flat_map(|it| &it.warnings).map(|it| format!("in the watched run, {it}")),
        );
        self.findings = Findings { work, tool_state, too_large, displaced, warnings: Vec::new() };
    }
}

/// Is given a `Diff`, and then the patch for each of its files.
pub(crate) trait ShowPatches: Send {
    fn start(&mut self, diff: &Diff) -> Result<()>;
    fn patch(&mut self, text: &str) -> Result<()>;
}

impl History {
    /// Tells what the latest run changed, and changes nothing. With `since`, which is an ID or a
    /// prefix that only one has, it compares that snapshot with the checkout instead.
    ///
    /// `paths`, which are relative to the root, limit the answer.
    pub fn diff(&self, since: Option<&str>, paths: &[PathBuf]) -> Result<Diff> {
        self.compare(since.map_or(Which::LatestRun, Which::Snapshot), paths, None)
    }

    /// As [`diff`](Self::diff), for the run with this number.
    pub fn diff_run(&self, number: u64, paths: &[PathBuf]) -> Result<Diff> {
        self.compare(Which::Run(number), paths, None)
    }

    pub(crate) fn compare(
        &self,
        which: Which<'_>,
        paths: &[PathBuf],
        mut patches: Option<&mut dyn ShowPatches>,
    ) -> Result<Diff> {
        let period = self.period(which)?;
        let (objects, meter) =
            (Objects::open(&self.store)?, Meter::new("comparing", self.progress));
        let model = State::new(&objects, period.model(&self.root)?, Some(&period.before.id));
        let git = Git::new(model.picture.trees.keys());
        on_confined_threads(git.private().as_slice(), || {
            let (now, _) =
                scan_now(&model, &Cache::load(&period.series, &objects).0, Purpose::Look, &meter)?;
            let review = Review::new(self, &git, &period, now, paths)?;
            let decision = review.decide(Goal::Remaining)?;
            let ([before, _, now], remaining) = (&review.states, &decision.choice.state);
            let mut diff =
                Diff::new(&review, &period, review.describe([before, remaining])?, &decision.plans);
            if period.after.is_some() {
                diff.later = review.describe([remaining, now])?.changes;
            }
            diff.add_findings(period.runs());
            if period.run.as_ref().is_some_and(|run| period.log.has_overlap(run)) {
                diff.warnings.push("another run worked in the checkout at the same time, so these changes include its work".to_owned());
            }
            diff.has_discarded_files =
                diff.run.is_some_and(|run| period.series.discarded_by(run).exists());
            if paths.is_empty() {
                diff.recovery = review.recovery(&period).unwrap_or_default();
            }
            if let Some(show) = &mut patches {
                show.start(&diff)?;
                diff.changes
                    .iter()
                    .try_for_each(|change| show.patch(&self.patch(change, [before, remaining])?))?;
            }
            Ok(diff)
        })
    }

    fn patch(&self, change: &FileChange, states: [&State<'_>; 2]) -> Result<String> {
        let path = normalize(&self.root.join(&change.path));
        let mut contents = [None, None];
        for (state, content) in states.iter().zip(&mut contents) {
            let Some(entry) = state.entry(&path)?.filter(|it| it.is_file()) else { continue };
            *content = state.content(&path, &entry, lines::LARGEST)?;
            if content.is_none() {
                return Ok(format!("Not shown: {}: it is too large\n", quote(&change.path)));
            }
        }
        let [old, new] = &contents;
        Ok(if old == new {
            String::new()
        } else {
            lines::patch(&change.path, old.as_deref(), new.as_deref())
        })
    }
}

impl Period {
    /// The run, or else the run that the snapshot belongs to and all later ones.
    fn runs(&self) -> &[RunRecord] {
        let runs = &self.log.runs;
        let first = match self.before.kind {
            _ if self.run.is_some() => return self.run.as_slice(),
            SnapshotKind::Checkpoint => runs.iter().rposition(|run| run.before < self.before.id),
            _ => runs.iter().position(|run| run.before >= self.before.id),
        };
        &runs[first.unwrap_or(runs.len())..]
    }
}
