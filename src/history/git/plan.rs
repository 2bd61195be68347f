//! What an undo does with each part of a repository, and what `diff` says about its refs.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::merge::{Format, GitFile};
use super::program::{Git, split};
use super::ref_choice::{Circumstances, RefChoice};
use super::refs::{RefChange, RefName, Refs, STASH, is_state};
use super::repository::{Repository, has_git_files};
use super::view::{View, format_of, is_object};
use super::{SIDE_EFFECTS, finish};
use crate::error::Result;
use crate::history::choose::{Goal, Three, Treatment, Verdict};
use crate::history::compare::{self, Relation, relation};
use crate::history::state::State;
use crate::history::store::tree::{Entry, Reason};
use crate::text::{from_bytes, printable, quote};

/// Git counts the new commits of this many refs at most.
const MOST_COUNTED: usize = 30;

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
            plan: Self::empty(repository),
            states,
            goal,
            view: View::new(git, repository),
        };
        planner.plan(git, reverses_an_undo).map(|()| planner.plan)
    }

    pub(crate) fn empty(repository: &Repository) -> Self {
        let (treatments, changes, conflicts, left_alone, later) = Default::default();
        let (files_in_conflict, files_left_alone, warnings, is_damaged, steps) = Default::default();
        let repository = repository.clone();
        Self {
            repository,
            treatments,
            changes,
            conflicts,
            left_alone,
            later,
            files_in_conflict,
            files_left_alone,
            warnings,
            is_damaged,
            steps,
        }
    }
}

/// Whether an entry of a work tree's git directory belongs to a merge, a rebase or a bisection.
fn is_state_file(name: &OsStr) -> bool {
    let is_capital = |byte: &u8| byte.is_ascii_uppercase() || *byte == b'_';
    ["rebase-merge", "rebase-apply", "sequencer"].iter().any(|it| name == *it)
        || (name.as_encoded_bytes().iter().all(is_capital)
            && name != "HEAD"
            && !SIDE_EFFECTS.iter().any(|it| name == *it))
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

    fn plan(&mut self, git: &Git, reverses_an_undo: bool) -> Result<()> {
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
                return self.plan_parts(
                    [before, after, now],
                    &config,
                    is_touched,
                    reverses_an_undo,
                );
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
        if files[0] == files[1]
            && files[1] == files[2]
            && !self.differs([0, 1], &self.plan.repository.common.join("objects"))?
        {
            return Ok([(); 3].map(|()| Some(Refs::default())));
        }
        // Git shows a stash only if it finds the commit, which the run may have pruned.
        let may_have_stash =
            |(path, _): &(PathBuf, Entry)| path == "logs/refs/stash" || path == "reftable";
        let mut is_needed = files[0].iter().any(may_have_stash) && files[0] != files[2];
        for index in 0..3 {
            refs[index] = match (0..index).find(|&earlier| files[earlier] == files[index]) {
                Some(earlier) => refs[earlier].clone(),
                None => Refs::read(&mut self.view, self.states[index], files[index].clone())?,
            };
            if std::mem::take(&mut is_needed)
                && self.view.call(["rev-parse", "-q", "--verify", STASH]).answer()?.is_some()
            {
                let lost = self.view.lost_objects([self.states[0], self.states[2]])?;
                if !lost.is_empty() {
                    refs[0] = Refs::read(
                        &mut self.view,
                        self.states[0],
                        [files[0].clone(), lost].concat(),
                    )?;
                }
            }
        }
        // Later questions are about the present state.
        self.view.show(self.states[2], std::mem::take(&mut files[2]))?;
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

    /// `indexes` is for the files that list objects, which are wrong unless they are the newest.
    fn treat_objects(&mut self, objects: Treatment, indexes: Treatment) -> Result<()> {
        let common = self.plan.repository.common.clone();
        for name in ["objects", "lfs", "annex"] {
            self.treat(common.join(name), objects.clone());
        }
        self.treat(
            common.join("objects/info/alternates"),
            if objects == Treatment::Objects { objects } else { Treatment::Usual },
        );
        for directory in ["objects/info", "objects/pack"].map(|it| common.join(it)) {
            for name in self.names(&directory)? {
                let is_index = |start: &&str| {
                    name.as_os_str().as_encoded_bytes().starts_with(start.as_bytes())
                };
                if ["commit-graph", "multi-pack-index", "packs"].iter().any(is_index) {
                    self.treat(directory.join(name), indexes.clone());
                }
            }
        }
        Ok(())
    }

    fn plan_parts(
        &mut self,
        refs: Three<&Refs>,
        config: &GitFile<'_>,
        is_touched: bool,
        reverses_an_undo: bool,
    ) -> Result<()> {
        let Repository { common, is_shared, .. } = self.plan.repository.clone();
        let (is_undo, force) =
            (self.goal != Goal::Remaining, matches!(self.goal, Goal::Undo { force: true, .. }));
        let mut circumstances = Circumstances { force, is_shared, ..Circumstances::default() };
        let own = self.own_directory(&mut circumstances, refs, reverses_an_undo)?;
        let mut refs = refs.map(Refs::clone);
        for refs in refs.iter_mut().filter(|_| own.is_none()) {
            refs.values.retain(|name, _| name != "HEAD" && !is_state(name));
        }
        let refs = refs.each_ref();
        let choice = circumstances.choose(refs);
        self.describe(refs, &choice)?;
        if !is_touched {
            return Ok(());
        }
        let has_lost_objects = self.check_objects(refs)?;

        self.treat(common.clone(), if is_shared { Treatment::Deleted } else { Treatment::Usual });
        for name in ["hooks", "commondir", "info/attributes", "info/exclude"] {
            self.treat(common.join(name), Treatment::Usual);
        }
        self.treat_other_work_trees(own.as_deref())?;
        for directory in [&common].into_iter().chain(&own) {
            for name in ["HEAD", "packed-refs", "refs", "reftable", "logs", "shallow"] {
                self.treat(directory.join(name), Treatment::Modes);
            }
            self.put_back_reflogs(directory, Some(directory) == own.as_ref())?;
        }
        self.merge(config, &common.join("config"), &circumstances)?;
        if let Some(own) = &own {
            self.treat_own_files(own, &circumstances, choice.keeps_state)?;
        }

        let moves_refs = !choice.target.differing(refs[2]).is_empty();
        let restores_index = own
            .as_ref()
            .and_then(|it| self.plan.treatments.get(&it.join("index")))
            .is_some_and(|it| *it != Treatment::Modes);
        let needs_objects = has_lost_objects || moves_refs || restores_index;
        let objects = if needs_objects { Treatment::Objects } else { Treatment::Deleted };
        self.treat_objects(
            objects,
            if self.plan.is_damaged { Treatment::Removed } else { Treatment::Modes },
        )?;
        let shallow = [
            self.states[0].read(&common.join("shallow"))?,
            self.states[2].read(&common.join("shallow"))?,
        ];
        if is_undo && (needs_objects || self.plan.is_damaged || shallow[0] != shallow[1]) {
            let is_damaged = self.plan.is_damaged;
            self.plan.steps = Some(finish::Steps {
                now: refs[2].clone(),
                target: choice.target,
                shallow: Some(shallow),
                is_damaged,
            });
        }
        Ok(())
    }

    /// The git directory of the run's work tree, if every state has it. It notes which branches are whose.
    fn own_directory(
        &mut self,
        circumstances: &mut Circumstances,
        refs: Three<&Refs>,
        reverses_an_undo: bool,
    ) -> Result<Option<PathBuf>> {
        let Repository { common, own, work_tree, is_shared, .. } = self.plan.repository.clone();
        let rebased = |state: &State<'_>, directory: &Path| -> Result<Vec<RefName>> {
            let files = ["rebase-merge", "rebase-apply"]
                .map(|it| state.read(&directory.join(it).join("head-name")));
            files.into_iter().map(|it| Ok(from_bytes(it?.trim_ascii_end()).into())).collect()
        };
        if is_shared && !refs[0].differing(refs[1]).is_empty() {
            let listing =
                self.view.call(["worktree", "list", "--porcelain"]).answer()?.unwrap_or_default();
            let branches = split(&listing, b'\n').filter_map(|line| line.strip_prefix(b"branch "));
            let mut in_use: Vec<RefName> = branches.map(|it| from_bytes(it).into()).collect();
            if let Some(index) = in_use.iter().position(|it| Some(it) == refs[2].branch()) {
                in_use.remove(index);
            }
            let records = self
                .names(&common.join("worktrees"))?
                .into_iter()
                .map(|it| common.join("worktrees").join(it));
            for other in records.chain([common.clone()]).filter(|it| Some(it) != own.as_ref()) {
                in_use.extend(rebased(self.states[2], &other)?);
            }
            circumstances.others_branches.extend(in_use);
            if let Some(own) = &own {
                circumstances.own_branches.extend(
                    [rebased(self.states[0], own)?, rebased(self.states[1], own)?].concat(),
                );
                circumstances.own_branches.extend(self.visited_branches(reverses_an_undo)?);
            }
        }
        circumstances.own_branches.extend(refs[..2].iter().filter_map(|it| it.branch().cloned()));

        let Some(own) = own else { return Ok(None) };
        if self.entries(&own.join("HEAD"))?.iter().any(Option::is_none) {
            self.treat(own.clone(), Treatment::Whole);
            // No snapshot has a copy of a `.git` file that the command could not change.
            if let Some(dot_git) = work_tree.map(|it| it.join(".git"))
                && let [
                    Some(Entry {
                        content: crate::history::store::tree::Content::LeftOut(_), ..
                    }),
                    None,
                    None,
                ] = self.entries(&dot_git)?
            {
                let text = [b"gitdir: ", own.as_os_str().as_encoded_bytes(), b"\n"].concat();
                let file = Entry { name: ".git".into(), ..super::view::file(self.states[0], text) };
                self.treat(dot_git, Treatment::Merged(Some(file)));
            }
            return Ok(None);
        }
        for name in self
            .names(&own)?
            .iter()
            .filter(|it| is_state_file(it.as_os_str()) && *it != "AUTO_MERGE")
        {
            circumstances.has_later_state |=
                self.differs([1, 2], &own.join(name))? && self.differs([0, 2], &own.join(name))?;
        }
        let later = refs[1].differing(refs[2]);
        circumstances.has_later_state |= later
            .iter()
            .any(|it| is_state(it) && it != "AUTO_MERGE" && refs[0].get(it) != refs[2].get(it));
        Ok(Some(own))
    }

    /// The branches that the run checked out on its way, going by the reflog of its `HEAD`.
    fn visited_branches(&mut self, includes_earlier: bool) -> Result<Vec<RefName>> {
        let mut logs = Vec::new();
        for state in [self.states[0], self.states[1], self.states[2]] {
            let files = self.view.ref_files(state)?;
            self.view.show(state, files)?;
            if logs.len() < 2 {
                logs.push(
                    self.view
                        .call(["log", "-g", "--format=-%gs", "HEAD", "--"])
                        .answer()?
                        .unwrap_or_default(),
                );
            }
        }
        // An undo moved the branches that an earlier run had visited, so reversing it must too.
        let earlier = if includes_earlier { 0 } else { split(&logs[0], b'\n').count() };
        let moves = split(&logs[1], b'\n')
            .rev()
            .skip(earlier)
            .filter(|it| it.starts_with(b"-checkout: moving from "));
        Ok(moves
            .filter_map(|it| split(it, b' ').next_back())
            .map(|it| Path::new("refs/heads").join(from_bytes(it)))
            .collect())
    }

    /// Puts the changes to the refs into words.
    fn describe(&mut self, [before, after, now]: Three<&Refs>, choice: &RefChoice) -> Result<()> {
        let is_shown = |name: &&RefName| !is_state(name) && !name.starts_with("refs/jj");
        let moved = choice.target.differing(now);
        for (index, name) in before.differing(after).iter().filter(is_shown).enumerate() {
            let mut change =
                before.change(after, name, (index < MOST_COUNTED).then_some(&self.view))?;
            let is_left_alone = choice.left_alone.contains(name);
            if self.goal == Goal::Remaining && is_left_alone {
                change.detail += "; undo leaves it alone";
            }
            if is_left_alone {
                self.plan.left_alone.push(change.clone());
            } else if choice.conflicts.contains(name) {
                self.plan.conflicts.push(change.clone());
            }
            if moved.contains(name)
                || (self.goal == Goal::Remaining
                    && (is_left_alone || choice.conflicts.contains(name)))
            {
                self.warn_of_protected_paths([before, after], name)?;
                self.plan.changes.push(change);
            }
        }
        let is_later = |name: &&RefName| match *name == STASH {
            true => {
                now.stash.iter().any(|it| !after.stash.contains(it) && !before.stash.contains(it))
            }
            false => now.get(name) != before.get(name),
        };
        for (index, name) in
            after.differing(now).iter().filter(is_shown).filter(is_later).enumerate()
        {
            // Later work may have started from the state that an undo left.
            let is_on_top = Verdict::of([before, after, now].map(|it| it.get(name)))
                == Verdict::Untouched
                || choice.conflicts.contains(name);
            let view = (index < MOST_COUNTED && is_on_top).then_some(&self.view);
            self.plan.later.push(after.change(now, name, view)?);
        }
        Ok(())
    }

    /// Git can commit a stale copy of a file that it could not replace.
    fn warn_of_protected_paths(&mut self, [before, after]: [&Refs; 2], name: &Path) -> Result<()> {
        let Some(work_tree) = &self.plan.repository.work_tree else { return Ok(()) };
        let left_out =
            self.states[0].picture.left_out.iter().filter(|(_, why)| **why == Reason::Unchangeable);
        let inside = left_out.filter_map(|(path, _)| path.strip_prefix(work_tree).ok());
        let protected: Vec<&Path> = inside.filter(|it| !it.starts_with(".git")).collect();
        let is_local = name.starts_with("refs/heads") || name == "HEAD";
        let commits = before.object(name).or(before.commit()).zip(after.object(name));
        let Some((old, new)) =
            commits.filter(|_| is_local && !protected.is_empty() && self.goal == Goal::Remaining)
        else {
            return Ok(());
        };
        let changed = self
            .view
            .call(["diff-tree", "-r", "-z", "--name-only", old, new])
            .answer()?
            .unwrap_or_default();
        let mut changed = split(&changed, 0).map(|it| PathBuf::from(from_bytes(it)));
        if let Some(path) = changed.find(|it| protected.iter().any(|above| it.starts_with(above))) {
            self.plan.warnings.push(printable(&format!(
                "the run's commits on {} change {}, which was protected or hidden; git may have committed a stale or empty copy, so check them",
                quote(name.strip_prefix("refs/heads").unwrap_or(name)),
                quote(&path)
            )));
        }
        Ok(())
    }

    /// Says whether the run removed objects that are still gone, and notes whether git misses any.
    fn check_objects(&mut self, [before, after, now]: Three<&Refs>) -> Result<bool> {
        let (mut has_lost, mut has_new_pack) = (false, false);
        let objects = self.plan.repository.common.join("objects");
        compare::walk_from([self.states[0], self.states[1]], &objects, &mut |path, old, new| {
            has_new_pack |= old.is_none() && path.extension().is_some_and(|it| it == "pack");
            if let Some(old) = old.filter(|old| {
                !has_lost && is_object(path) && new.is_none_or(|it| it.content != old.content)
            }) {
                has_lost = self.states[2].entry(path)?.is_none_or(|it| it.content != old.content);
            }
            Ok(old.is_some())
        })?;
        let check = self.view.call([
            "rev-list",
            "--objects",
            "--quiet",
            "--missing=allow-promisor",
            "--stdin",
        ]);
        // Git removes a pack or a loose object that is in use only after it has written a pack.
        let input: String = if has_lost && !has_new_pack {
            now.objects().map(|it| format!("{it}\n")).collect()
        } else {
            let is_new = |commit: &&str| {
                after.tips().any(|it| it == *commit) && before.tips().all(|it| it != *commit)
            };
            let new: String = now.tips().filter(is_new).map(|it| format!("{it}\n")).collect();
            let known = before.commit().filter(|_| !new.is_empty() && !has_lost);
            new + &known.map_or(String::new(), |it| format!("^{it}\n"))
        };
        let is_settled = has_new_pack && has_lost;
        self.plan.is_damaged =
            !input.is_empty() && !is_settled && check.input(input).answer()?.is_none();
        Ok(has_lost)
    }

    /// Another work tree's state comes back only if it was deleted.
    fn treat_other_work_trees(&mut self, own: Option<&Path>) -> Result<()> {
        let common = self.plan.repository.common.clone();
        for record in self
            .names(&common.join("worktrees"))?
            .iter()
            .map(|it| common.join("worktrees").join(it))
        {
            if Some(&record) == self.plan.repository.own.as_ref() {
                self.plan.treatments.entry(record).or_insert(Treatment::Usual);
                continue;
            }
            let is_deleted = matches!(self.entries(&record.join("HEAD"))?, [Some(_), None, None]);
            if self.differs([0, 1], &record.join("config.worktree"))? && !is_deleted {
                self.plan.files_left_alone.push(record.join("config.worktree"));
            }
            self.treat(record, if is_deleted { Treatment::Deleted } else { Treatment::Kept });
        }
        if own != Some(&common) {
            let is_mains = |name: &&PathBuf| {
                is_state_file(name.as_os_str())
                    || super::never_counts(name.as_os_str())
                    || *name == "index.lock"
            };
            for name in self.names(&common)?.iter().filter(is_mains) {
                self.treat(common.join(name), Treatment::Kept);
            }
        }
        Ok(())
    }

    /// Git cannot write old entries of a reflog, so a reflog that the run cut comes back as a file.
    fn put_back_reflogs(&mut self, directory: &Path, is_own: bool) -> Result<()> {
        let ([before, after, now], is_shared, mut cut) =
            (self.states, self.plan.repository.is_shared, Vec::new());
        compare::walk_from([before, after], &directory.join("logs"), &mut |path, old, new| {
            let may_come_back =
                !is_shared || new.is_none() || (is_own && path.ends_with("logs/HEAD"));
            if old.is_some_and(Entry::is_file)
                && may_come_back
                && !path.ends_with(STASH)
                && new.is_none_or(Entry::is_file)
                && relation(new, now.entry(path)?.as_ref()) == Relation::Same
                && !after.read(path)?.starts_with(&before.read(path)?)
            {
                cut.push((path.to_owned(), Treatment::Forced));
            }
            // A file cannot come back where the run has made a directory, as for a branch `a/b`.
            Ok(old.is_some() && new.is_none_or(|it| it.tree().is_some()))
        })?;
        self.plan.treatments.extend(cut);
        Ok(())
    }

    fn treat_own_files(
        &mut self,
        own: &Path,
        circumstances: &Circumstances,
        keeps_state: bool,
    ) -> Result<()> {
        for name in self.names(own)? {
            let treatment = match name.to_str().unwrap_or_default() {
                name if SIDE_EFFECTS.contains(&name) => Treatment::Modes,
                name if is_state_file(name.as_ref()) && keeps_state => Treatment::Kept,
                name if is_state_file(name.as_ref())
                    && self.differs([0, 1], &own.join(name))? =>
                {
                    Treatment::Forced
                }
                name if name.starts_with("sharedindex.") => Treatment::Objects,
                "modules" => Treatment::Usual,
                _ => continue,
            };
            self.treat(own.join(name), treatment);
        }
        self.treat(own.join("info/sparse-checkout"), Treatment::Usual);
        let alone = Circumstances { force: circumstances.force, ..Circumstances::default() };
        for (name, format) in [("config.worktree", Format::Configuration), ("index", Format::Index)]
        {
            if format == Format::Configuration || self.goal != Goal::Remaining {
                let path = own.join(name);
                let file = GitFile::read(format, &path, self.states, &mut self.view)?;
                self.merge(&file, &path, &alone)?;
            }
        }
        Ok(())
    }

    fn merge(
        &mut self,
        file: &GitFile<'_>,
        path: &Path,
        circumstances: &Circumstances,
    ) -> Result<()> {
        // Git's edit would stay in a view that is used again.
        let mut view = self.view.another();
        let merge = file.merge(circumstances, self.goal != Goal::Remaining, &mut view)?;
        // Where a branch stays for its later commits, their entries in the index are no further news.
        if merge.has_conflict && (self.plan.conflicts.is_empty() || !path.ends_with("index")) {
            self.plan.files_in_conflict.push(path.to_owned());
        }
        if merge.leaves_some_alone {
            self.plan.files_left_alone.push(path.to_owned());
        }
        self.treat(path.to_owned(), merge.treatment);
        Ok(())
    }
}
