//! The three states that `diff` and `undo` work on: before a run, after it, and now.
//!
//! Going back to a snapshot is the case in which the run lasts until now.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::checkout::{History, Which};
use super::choose::{Choice, Chooser, Goal, Three, Treatment};
use super::directory::normalize;
use super::git::{Git, Repository, RepositoryPlan};
use super::progress::Meter;
use super::scan::cache::Cache;
use super::scan::{Purpose, Scan};
use super::state::{State, with_entries};
use super::store::id::{SnapshotKind, SnapshotName};
use super::store::log::{Log, RunRecord};
use super::store::objects::Objects;
use super::store::series::Series;
use super::store::snapshot::Picture;
use super::store::tree::Reason;
use super::take::last_whole;
use crate::error::{Result, error};
use crate::text::{printable, quote};

/// The stretch of time that a subcommand is about.
pub(super) struct Period {
    pub(super) series: Series,
    pub(super) log: Log,
    /// `None` if a snapshot was named.
    pub(super) run: Option<RunRecord>,
    pub(super) before: SnapshotName,
    /// `None` if it lasts until now.
    pub(super) after: Option<SnapshotName>,
}

impl History {
    pub(super) fn period(&self, which: Which<'_>) -> Result<Period> {
        let number = match which {
            Which::Snapshot(prefix) => {
                let (series, before) = self.snapshot(prefix)?;
                return Ok(Period {
                    log: Log::read(&series.path)?,
                    series,
                    run: None,
                    before,
                    after: None,
                });
            }
            Which::Run(number) => Some(number),
            Which::LatestRun => None,
        };
        let (series, log, run) = self.run(number)?;
        let (before, after) = ends_of(&run, &log, &series.snapshots()?, &series)?;
        Ok(Period { series, log, run: Some(run), before, after })
    }
}

/// The snapshots from before a run and from its end. A run that was not watched is taken to last
/// until the next launch.
pub(super) fn ends_of(
    run: &RunRecord,
    log: &Log,
    names: &[SnapshotName],
    series: &Series,
) -> Result<(SnapshotName, Option<SnapshotName>)> {
    let named = |id: &String| {
        let found =
            names.binary_search_by(|name| name.id.cmp(id)).ok().map(|index| names[index].clone());
        found.ok_or_else(|| {
            error!(
                Setup,
                "the snapshot {} of run {} is missing from {}",
                printable(id),
                run.number,
                quote(&series.path)
            )
        })
    };
    let next = log.runs.get(log.runs.partition_point(|it| it.number <= run.number));
    let after = run.after.as_ref().or(next.map(|next| &next.before));
    Ok((named(&run.before)?, after.map(named).transpose()?))
}

impl Period {
    pub(super) fn picture(&self, name: &SnapshotName, root: &Path) -> Result<Picture> {
        Picture::read(&self.series.file_of(name), root)
    }

    /// The snapshot from before, or if that has only the repository, the last whole one before it.
    /// It says which directories to scan, and what to leave out.
    pub(super) fn model(&self, root: &Path) -> Result<Picture> {
        let before = self.picture(&self.before, root)?;
        if !before.summary.repository_only {
            return Ok(before);
        }
        let whole =
            last_whole(&self.series, root, Some(&self.before.id))?.map(|(_, picture)| picture);
        whole.ok_or_else(|| {
            error!(
                Setup,
                "{} has only the repository, and no earlier snapshot is left; use inbounds export",
                self.before.id
            )
        })
    }

    /// Says where the end of the run had to be assumed.
    pub(super) fn assumption(&self) -> Option<String> {
        let run = self.run.as_ref().filter(|run| run.after.is_none())?;
        let why = match run.watched {
            true if self.is_going_on() => "is still going on",
            true => "has no snapshot from its end",
            false => "was not watched",
        };
        let end = if self.after.is_some() { "the next launch" } else { "now" };
        Some(format!(
            "run {} {why}, so all that changed until {end} counts as its work",
            run.number
        ))
    }

    pub(super) fn is_going_on(&self) -> bool {
        self.run.as_ref().is_some_and(|run| {
            run.watched && run.after.is_none() && (self.after.is_none() || run.is_going_on())
        }) && self.series.is_watched()
    }
}

/// Scans the checkout. It leaves out what the command could not change, as the model did.
pub(super) fn scan_now<'a>(
    model: &State<'a>,
    cache: &Cache,
    purpose: Purpose,
    meter: &Meter,
) -> Result<(State<'a>, Cache)> {
    let left_out = model.picture.left_out.iter().filter(|(_, why)| **why == Reason::Unchangeable);
    let rules: Vec<(PathBuf, bool)> = left_out.map(|(path, _)| (path.clone(), false)).collect();
    let tops: Vec<PathBuf> = model.picture.trees.keys().cloned().collect();
    let scan =
        Scan { objects: model.objects, purpose, rules: &rules, previous: Some(model), meter };
    scan.run(&tops, cache).map(|(picture, cache)| (State::new(model.objects, picture, None), cache))
}

/// A snapshot as a state. One that has only the repository gets its other files from `now`.
pub(super) fn state_of<'a>(mut picture: Picture, id: &str, now: &State<'a>) -> Result<State<'a>> {
    let (objects, is_partial): (&Objects, bool) = (now.objects, picture.summary.repository_only);
    if is_partial {
        let saved = std::mem::replace(&mut picture.trees, now.picture.trees.clone());
        for (path, entry) in saved {
            let mut tops = picture.trees.iter_mut().rev();
            let Some((rest, top)) =
                tops.find_map(|(top, it)| Some((path.strip_prefix(top).ok()?, it)))
            else {
                continue;
            };
            *top = match entry {
                Some(entry) if !rest.as_os_str().is_empty() => {
                    Some(with_entries(objects, top.as_ref(), &[(rest, entry)], &|it| {
                        Ok(objects.remember(it))
                    })?)
                }
                entry => entry,
            };
        }
    }
    let mut state = State::new(objects, picture, Some(id));
    state.is_live = is_partial;
    Ok(state)
}

pub(super) struct Review<'a> {
    pub(super) history: &'a History,
    pub(super) git: &'a Git,
    pub(super) states: Three<State<'a>>,
    /// The absolute paths that the user has named.
    pub(super) named: Vec<PathBuf>,
    pub(super) repositories: Vec<Repository>,
    /// The other work trees in the root, which are other people's work.
    pub(super) others: Vec<PathBuf>,
    reverses_an_undo: bool,
}

/// What was chosen for the files, and for each repository.
pub(super) struct Decision<'a> {
    pub(super) choice: Choice<'a>,
    pub(super) plans: Vec<RepositoryPlan>,
}

impl<'a> Review<'a> {
    /// `paths` are relative to the root.
    pub(super) fn new(
        history: &'a History,
        git: &'a Git,
        period: &Period,
        now: State<'a>,
        paths: &[PathBuf],
    ) -> Result<Self> {
        let root = &history.root;
        let state = |name: &SnapshotName| state_of(period.picture(name, root)?, &name.id, &now);
        let before = state(&period.before)?;
        let mut after = period.after.as_ref().map_or_else(|| Ok(now.clone()), state)?;
        // The next launch may not have saved a git directory that this one did.
        for (top, entry) in &before.picture.trees {
            after.picture.trees.entry(top.clone()).or_insert_with(|| entry.clone());
        }
        let states = [before, after, now];
        let named: Vec<PathBuf> = paths.iter().map(|path| normalize(&root.join(path))).collect();
        named.iter().try_for_each(|path| require_known(&states, path, root))?;
        let repositories = Repository::all(&states.each_ref(), root)?;
        let mut others: Vec<PathBuf> =
            repositories.iter().flat_map(|it| it.inner_work_trees.clone()).collect();
        others.retain(|work_tree| !named.iter().any(|path| path.starts_with(work_tree)));
        let reverses_an_undo = period.before.kind == SnapshotKind::Backup && period.run.is_none();
        Ok(Self { history, git, states, named, repositories, others, reverses_an_undo })
    }

    pub(super) fn decide(&self, goal: Goal) -> Result<Decision<'a>> {
        let (states, mut plans) = (self.states.each_ref(), Vec::new());
        let mut treatments: BTreeMap<PathBuf, Treatment> = BTreeMap::new();
        for repository in &self.repositories {
            let common = &repository.common;
            if self.others.iter().any(|it| common.starts_with(it)) {
                continue;
            }
            if repository.is_among(&self.named) {
                let mut plan =
                    RepositoryPlan::new(self.git, repository, states, goal, self.reverses_an_undo)?;
                treatments.append(&mut plan.treatments);
                plans.push(plan);
            } else if !self.named.iter().any(|path| path.starts_with(common)) {
                treatments.insert(common.clone(), Treatment::Kept);
            }
        }
        for work_tree in &self.others {
            let treatment = if self.has_lost_its_git_file(work_tree) {
                Treatment::Deleted
            } else {
                Treatment::Kept
            };
            treatments.insert(work_tree.clone(), treatment);
        }
        // A work tree's `.git` stands for its repository, wherever that is.
        let mut named = self.named.clone();
        named.extend(
            plans.iter().filter(|_| !self.named.is_empty()).map(|it| it.repository.common.clone()),
        );

        let choose = |treatments: &BTreeMap<PathBuf, Treatment>| {
            Chooser { states, goal, named: &named, treatments }.choose()
        };
        let mut choice = choose(&treatments)?;
        // A new submodule's files and its git directory stay or go together.
        let pairs = self
            .repositories
            .iter()
            .filter_map(|it| Some([it.work_tree.clone()?, it.common.clone()]));
        let is_whole = |pair: &[PathBuf; 2]| {
            pair.iter().all(|it| treatments.get(it) == Some(&Treatment::Whole))
        };
        let held: Vec<PathBuf> = pairs
            .filter(is_whole)
            .filter(|pair| pair.iter().any(|it| choice.notes.conflicts.contains(it)))
            .flatten()
            .collect();
        if held.iter().any(|path| !choice.notes.conflicts.iter().any(|it| path.starts_with(it))) {
            let conflicts = choice.notes.conflicts;
            treatments.extend(held.into_iter().map(|path| (path, Treatment::Kept)));
            choice = choose(&treatments)?;
            choice.notes.conflicts.extend(conflicts);
        }
        for plan in &mut plans {
            if choice.notes.conflicts.iter().any(|it| plan.repository.common.starts_with(it)) {
                plan.keep_whole();
            }
        }
        Ok(Decision { choice, plans })
    }

    /// Another work tree that has lost its `.git` was being deleted, so its missing files count.
    pub(super) fn has_lost_its_git_file(&self, work_tree: &Path) -> bool {
        self.states.each_ref().map(|it| it.picture.work_trees.contains_key(work_tree))
            == [true, false, false]
    }

    /// What was left out of one of the states and what belongs to others, among the named paths.
    pub(super) fn not_compared(&self) -> Vec<PathBuf> {
        let [before, after, now] = &self.states;
        let others = self.others.iter().filter(|it| !self.has_lost_its_git_file(it));
        // The next launch, which ends a run that was not watched, may have protected more.
        let protected = after.picture.left_out.iter().filter(|it| *it.1 == Reason::Unchangeable);
        let left_out = before.picture.left_out.iter().chain(protected).chain(&now.picture.left_out);
        let left_out = left_out.filter(|(_, why)| **why != Reason::Changing).map(|(path, _)| path);
        // Every run protects git's hooks and the files that choose them, so naming those says nothing.
        let is_usual = |path: &PathBuf| {
            let is_in_git = path.iter().any(|it| it == ".git")
                || self.repositories.iter().any(|it| path.starts_with(&it.common));
            before.picture.left_out.contains_key(path)
                && (path.ends_with(".git")
                    || (is_in_git
                        && (path.ends_with("hooks") || path.ends_with("commondir"))
                        && path.symlink_metadata().is_ok()))
        };
        let is_inside_other = |path: &PathBuf| others.clone().any(|it| path.starts_with(it));
        let mut paths: Vec<&PathBuf> = left_out
            .filter(|it| !is_usual(it) && !is_inside_other(it))
            .chain(others.clone())
            .collect();
        paths.retain(|path| {
            self.named.is_empty() || self.named.iter().any(|it| crate::paths::overlap(it, path))
        });
        paths.sort_unstable();
        paths.dedup();
        paths.into_iter().map(|path| self.history.relative(path)).collect()
    }

    /// Says so if the snapshot's repository is not known.
    pub(super) fn warning_about_repository(&self) -> Option<String> {
        let [before, _, now] = &self.states;
        let git =
            now.picture.work_trees.get(&self.history.root).filter(|git| !before.covers(git))?;
        before.picture.summary.repository_unknown.then(|| {
            format!("an early inbounds did not record which snapshot of {} goes with this one, so only the files count", quote(git))
        })
    }
}

fn require_known(states: &Three<State<'_>>, path: &Path, root: &Path) -> Result<()> {
    let shown = printable(&quote(path).to_string());
    if !states[0].covers(path) {
        return Err(error!(Path, "{shown} is outside the root, {}", quote(root)));
    }
    if states[0].entry(path)?.or(states[1].entry(path)?).is_none()
        && path.symlink_metadata().is_err()
    {
        let error = error!(Path, "{shown} is neither in the checkout nor in the snapshot");
        return Err(match path.file_name().and_then(|it| it.to_str()?.parse::<u64>().ok()) {
            Some(number) => error.and(format_args!("to name a run, give --run {number}")),
            None => error,
        });
    }
    Ok(())
}
