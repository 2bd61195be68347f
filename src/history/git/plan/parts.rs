//! What becomes of each file of a repository that is sound in all three states.

use std::path::{Path, PathBuf};

use super::Planner;
use super::branches::is_state_file;
use crate::error::Result;
use crate::history::choose::{Goal, Three, Treatment};
use crate::history::compare::{self, Relation, relation};
use crate::history::git::merge::{Format, GitFile};
use crate::history::git::ref_choice::Circumstances;
use crate::history::git::refs::{Refs, STASH, is_state};
use crate::history::git::repository::Repository;
use crate::history::git::{SIDE_EFFECTS, finish, never_counts, view};
use crate::history::store::tree::Entry;

impl Planner<'_> {
    pub(super) fn plan_parts(
        &mut self,
        refs: Three<&Refs>,
        config: &GitFile<'_>,
        is_touched: bool,
    ) -> Result<()> {
        let Repository { common, is_shared, .. } = self.plan.repository.clone();
        let (circumstances, own) = (self.circumstances(refs)?, self.own_directory()?);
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
        // Git makes this list of the refs anew whenever it packs them.
        self.treat(common.join("info/refs"), Treatment::Modes);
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
        if self.goal != Goal::Remaining
            && (needs_objects || self.plan.is_damaged || shallow[0] != shallow[1])
        {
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

    /// The git directory of the run's work tree, if every state has it. If not, it goes back whole.
    fn own_directory(&mut self) -> Result<Option<PathBuf>> {
        let Repository { own, work_tree, .. } = self.plan.repository.clone();
        let Some(own) = own else { return Ok(None) };
        if self.entries(&own.join("HEAD"))?.iter().all(Option::is_some) {
            return Ok(Some(own));
        }
        self.treat(own.clone(), Treatment::Whole);
        // No snapshot has a copy of a `.git` file that the command could not change.
        if let Some(dot_git) = work_tree.map(|it| it.join(".git"))
            && let [Some(before), None, None] = self.entries(&dot_git)?
            && before.is_left_out()
        {
            let text = [b"gitdir: ", own.as_os_str().as_encoded_bytes(), b"\n"].concat();
            let file = Entry { name: ".git".into(), ..view::file(self.states[0], text) };
            self.treat(dot_git, Treatment::Merged(Some(file)));
        }
        Ok(None)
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
                    || never_counts(name.as_os_str())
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
