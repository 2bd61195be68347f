//! What an undo does with a repository, and what `diff` says about its refs. This file decides
//! whether the repository goes back whole or part by part.

mod branches;
mod objects;
mod parts;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::finish;
use super::merge::{Format, GitFile};
use super::program::Git;
use super::refs::{RefChange, Refs, STASH};
use super::repository::{Repository, has_git_files};
use super::view::{View, ViewFile, format_of};
use crate::error::Result;
use crate::history::choose::{Goal, Three, Treatment};
use crate::history::compare::{self, Relation, relation};
use crate::history::state::State;
use crate::history::store::tree::{Entry, Reason};
use crate::text::{printable, quote};

#[derive(Default)]
pub(crate) struct RepositoryPlan {
    pub(crate) repository: Repository,
    pub(crate) treatments: BTreeMap<PathBuf, Treatment>,
    /// The run's changes that are still there. For an undo, only those that it takes back.
    pub(crate) changes: Vec<RefChange>,
    pub(crate) conflicts: Vec<RefChange>,
    pub(crate) left_alone: Vec<RefChange>,
    pub(crate) later: Vec<RefChange>,
    pub(crate) files_in_conflict: Vec<PathBuf>,
    pub(crate) files_left_alone: Vec<PathBuf>,
    pub(crate) warnings: Vec<String>,
    /// The run has destroyed files that git needs, and they are still missing.
    pub(crate) is_damaged: bool,
    pub(super) steps: Option<finish::Steps>,
}

struct Planner<'a> {
    plan: RepositoryPlan,
    states: Three<&'a State<'a>>,
    goal: Goal,
    reverses_an_undo: bool,
    view: View<'a>,
}

impl RepositoryPlan {
    /// `reverses_an_undo` says that the first state is the backup of an undo.
    pub(crate) fn new<'a>(
        git: &'a Git,
        repository: &'a Repository,
        states: Three<&'a State<'a>>,
        goal: Goal,
        reverses_an_undo: bool,
    ) -> Result<Self> {
        let mut planner = Planner {
            plan: Self { repository: repository.clone(), ..Self::default() },
            states,
            goal,
            reverses_an_undo,
            view: View::new(git, repository),
        };
        planner.plan(git).map(|()| planner.plan)
    }
}

impl Planner<'_> {
    fn treat(&mut self, path: PathBuf, treatment: Treatment) {
        self.plan.treatments.insert(path, treatment);
    }

    fn entries(&self, path: &Path) -> Result<Three<Option<Entry>>> {
        let [before, after, now] = self.states.map(|state| state.entry(path));
        Ok([before?, after?, now?])
    }

    /// The names in a directory, in any of the states.
    fn names(&self, directory: &Path) -> Result<BTreeSet<PathBuf>> {
        let listings =
            self.states.iter().map(|it| it.entries_at(directory)).collect::<Result<Vec<_>>>()?;
        Ok(listings.into_iter().flatten().map(|entry| entry.name.into()).collect())
    }

    /// Whether anything at or beneath a path differs between two of the states.
    fn differs(&self, [old, new]: [usize; 2], path: &Path) -> Result<bool> {
        let mut differs = false;
        compare::walk_from([self.states[old], self.states[new]], path, &mut |_, old, new| {
            differs |= relation(old, new) == Relation::Changed;
            Ok(!differs)
        })?;
        Ok(differs)
    }

    fn warn(&mut self, what: &str) {
        self.plan.warnings.push(format!(
            "{} {what}",
            printable(&quote(&self.plan.repository.common).to_string())
        ));
    }

    fn plan(&mut self, git: &Git) -> Result<()> {
        let Repository { common, is_shared, is_roots, .. } = self.plan.repository.clone();
        let is_touched = self.differs([0, 1], &common)?;
        let has_later_work = is_roots && self.differs([1, 2], &common)?;
        if !is_touched && !has_later_work {
            return Ok(());
        }
        let [was_sound, is_sound_after, is_sound] =
            self.states.map(|it| has_git_files(it, &common));
        let mut sound = [was_sound?, is_sound_after?, is_sound?];
        // `diff` cannot open a directory that the run has closed, as an undo can.
        let is_closed = |(path, why): (&PathBuf, &Reason)| {
            *why == Reason::Unreadable
                && path.starts_with(&common)
                && path.iter().count() <= common.iter().count() + 1
        };
        if self.states[2].picture.left_out.iter().any(is_closed) && !sound[2] {
            return Ok(());
        }
        if sound == [true; 3] && !git.is_installed() {
            self.treat(common.clone(), Treatment::Kept);
            if is_touched {
                self.warn("has changed, but git is not installed, so its refs, index and settings were neither compared nor restored");
            }
            return Ok(());
        }
        let has_new_format = sound[0]
            && sound[1]
            && format_of(self.states[0], &common)? != format_of(self.states[1], &common)?;
        if has_new_format && is_shared && self.states[1].entry(&common.join("config"))?.is_some() {
            self.treat(common, Treatment::Kept);
            self.warn(
                "now has another format, and other work trees share it, so undo leaves it alone",
            );
            return Ok(());
        }

        let config_path = common.join("config");
        if sound == [true; 3] && !has_new_format {
            let config =
                GitFile::read(Format::Configuration, &config_path, self.states, &mut self.view)?;
            let refs = self.read_refs()?;
            sound = [0, 1, 2].map(|index| refs[index].is_some() && config.is_readable(index));
            if let ([Some(before), Some(after), Some(now)], [true, true, true]) = (&refs, sound) {
                return self.plan_parts([before, after, now], &config, is_touched);
            }
        }
        if is_touched {
            self.plan.is_damaged =
                sound == [true, false, false] && self.states[1].entry(&common)?.is_some();
            self.plan_whole(sound[0], git)?;
        }
        Ok(())
    }

    /// The refs in each state. Git is not asked where the files are the same as in another state.
    fn read_refs(&mut self) -> Result<Three<Option<Refs>>> {
        let [before, after, now] = self.states.map(|state| self.view.ref_files(state));
        let mut files = [before?, after?, now?];
        let mut refs: Three<Option<Refs>> = Default::default();
        let common = &self.plan.repository.common;
        if files[0] == files[1]
            && files[1] == files[2]
            && !self.differs([0, 1], &common.join("objects"))?
            && !self.differs([0, 1], &common.join("config"))?
        {
            return Ok([(); 3].map(|()| Some(Refs::default())));
        }
        for index in 0..3 {
            refs[index] = match (0..index).find(|&earlier| files[earlier] == files[index]) {
                Some(earlier) => refs[earlier].clone(),
                None if files[index] == files[2] => {
                    Refs::read(&mut self.view, self.states[index], files[index].clone())?
                }
                None => self.read_earlier_refs(self.states[index], &files[index])?,
            };
        }
        // Later questions are about the present state.
        self.view.show(self.states[2], std::mem::take(&mut files[2]))?;
        Ok(refs)
    }

    /// Git shows an entry of the stash only if it finds the commit, which may have been pruned since.
    fn read_earlier_refs(&mut self, state: &State<'_>, files: &[ViewFile]) -> Result<Option<Refs>> {
        let refs = Refs::read(&mut self.view, state, files.to_vec())?;
        if files.iter().any(|(path, _)| path == "logs/refs/stash" || path == "reftable")
            && self.view.call(["rev-parse", "-q", "--verify", STASH]).answer()?.is_some()
            && let lost = self.view.lost_objects([state, self.states[2]])?
            && !lost.is_empty()
        {
            return Refs::read(&mut self.view, state, [files, &lost].concat());
        }
        Ok(refs)
    }

    /// A repository that is new, gone or broken goes back whole, as files.
    fn plan_whole(&mut self, was_sound: bool, git: &Git) -> Result<()> {
        let Repository { common, work_tree, is_roots, .. } = self.plan.repository.clone();
        self.treat(common.clone(), Treatment::Whole);
        if let Some(work_tree) = work_tree.filter(|_| !is_roots)
            && self.states[0].entry(&work_tree)?.is_none()
        {
            self.treat(work_tree, Treatment::Whole);
        }
        if was_sound {
            self.treat_objects(Treatment::Objects, Treatment::Forced)?;
            if git.is_installed() && self.goal != Goal::Remaining {
                let target = Refs::of(&mut self.view, self.states[0])?;
                self.plan.steps =
                    target.map(|target| finish::Steps::checking(target, self.plan.is_damaged));
            }
        }
        Ok(())
    }
}
