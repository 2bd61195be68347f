//! Which branches are whose, and whether later work is in the middle of a merge or a rebase.

use std::ffi::OsStr;
use std::path::Path;

use super::Planner;
use crate::error::Result;
use crate::history::choose::{Goal, Three};
use crate::history::git::SIDE_EFFECTS;
use crate::history::git::finish::MESSAGE;
use crate::history::git::program::split;
use crate::history::git::ref_choice::Circumstances;
use crate::history::git::refs::{RefName, Refs, is_state, text};
use crate::history::state::State;
use crate::text::from_bytes;

/// Whether an entry of a work tree's git directory belongs to a merge, a rebase or a bisection.
pub(super) fn is_state_file(name: &OsStr) -> bool {
    let is_capital = |byte: &u8| byte.is_ascii_uppercase() || *byte == b'_';
    ["rebase-merge", "rebase-apply", "sequencer"].iter().any(|it| name == *it)
        || (name.as_encoded_bytes().iter().all(is_capital)
            && name != "HEAD"
            && !SIDE_EFFECTS.iter().any(|it| name == *it))
}

/// The branch that is being rebased in the work tree with this git directory.
fn rebased(state: &State<'_>, directory: &Path) -> Result<Option<RefName>> {
    let [merged, applied] = ["rebase-merge", "rebase-apply"]
        .map(|it| state.read(&directory.join(it).join("head-name")));
    let name = [merged?, applied?].into_iter().find(|it| !it.is_empty());
    Ok(name.map(|it| from_bytes(it.trim_ascii_end()).into()))
}

impl Planner<'_> {
    pub(super) fn circumstances(&mut self, refs: Three<&Refs>) -> Result<Circumstances> {
        let (repository, [before, after, now]) = (self.plan.repository.clone(), self.states);
        let mut found = Circumstances {
            force: matches!(self.goal, Goal::Undo { force: true, .. }),
            is_shared: repository.is_shared,
            own_branches: refs[..2].iter().filter_map(|it| it.branch().cloned()).collect(),
            ..Circumstances::default()
        };
        if repository.is_shared && !refs[0].differing(refs[1]).is_empty() {
            found.others_branches.extend(self.branches_of_others(refs[2])?);
            if let Some(own) = &repository.own {
                found.own_branches.extend(rebased(before, own)?);
                found.own_branches.extend(rebased(after, own)?);
                found.own_branches.extend(self.visited_branches()?);
            }
            if self.reverses_an_undo {
                found.own_branches.extend(self.undone_branches(refs)?);
            }
            // Later questions are about the present state.
            self.view.show(now, self.view.ref_files(now)?)?;
        }
        if let Some(own) = &repository.own
            && self.has_later_state(own, refs)?
        {
            found.has_later_state = true;
            found.busy_branch = rebased(now, own)?.or(refs[2].branch().cloned());
        }
        Ok(found)
    }

    /// The branches that the other work trees have checked out now, or are rebasing.
    fn branches_of_others(&self, now: &Refs) -> Result<Vec<RefName>> {
        let listing =
            self.view.call(["worktree", "list", "--porcelain"]).answer()?.unwrap_or_default();
        let branches = split(&listing, b'\n').filter_map(|line| line.strip_prefix(b"branch "));
        let mut in_use: Vec<RefName> = branches.map(|it| from_bytes(it).into()).collect();
        if let Some(index) = in_use.iter().position(|it| Some(it) == now.branch()) {
            in_use.remove(index);
        }
        let (common, own) = (&self.plan.repository.common, self.plan.repository.own.as_ref());
        let names = self.names(&common.join("worktrees"))?;
        let records = names.iter().map(|it| common.join("worktrees").join(it));
        for other in records.chain([common.clone()]).filter(|it| Some(it) != own) {
            in_use.extend(rebased(self.states[2], &other)?);
        }
        Ok(in_use)
    }

    /// Git leaves `AUTO_MERGE` behind when a merge is over, so that is no sign of one.
    fn has_later_state(&self, own: &Path, [before, after, now]: Three<&Refs>) -> Result<bool> {
        for name in self.names(own)? {
            let path = own.join(&name);
            if is_state_file(name.as_os_str())
                && name != *"AUTO_MERGE"
                && self.differs([1, 2], &path)?
                && self.differs([0, 2], &path)?
            {
                return Ok(true);
            }
        }
        let is_later =
            |it: &RefName| is_state(it) && it != "AUTO_MERGE" && before.get(it) != now.get(it);
        Ok(after.differing(now).iter().any(is_later))
    }

    /// The branches that the run checked out on its way, going by the reflog of its `HEAD`.
    fn visited_branches(&mut self) -> Result<Vec<RefName>> {
        let mut log = |state: &State<'_>| {
            self.view.show(state, self.view.ref_files(state)?)?;
            self.view.call(["log", "-g", "--format=-%gs", "HEAD", "--"]).answer()
        };
        let [earlier, all] =
            [log(self.states[0])?, log(self.states[1])?].map(Option::unwrap_or_default);
        let new = split(&all, b'\n').rev().skip(split(&earlier, b'\n').count());
        let moves = new.filter(|it| it.starts_with(b"-checkout: moving from "));
        let names = moves.filter_map(|it| split(it, b' ').next_back());
        Ok(names.map(|it| Path::new("refs/heads").join(from_bytes(it))).collect())
    }

    /// The branches that an undo was the last to move. Reversing that undo must move them too.
    fn undone_branches(&mut self, [before, _, now]: Three<&Refs>) -> Result<Vec<RefName>> {
        let (state, logs) = (self.states[2], self.plan.repository.common.join("logs"));
        let mut files = self.view.ref_files(state)?;
        files.extend(state.entry(&logs)?.map(|it| ("logs".into(), it)));
        self.view.show(state, files)?;
        let mut undone = Vec::new();
        for name in before.differing(now).into_iter().filter(|it| it.starts_with("refs/heads")) {
            let last = self
                .view
                .call(["log", "-g", "-1", "--format=%gs"])
                .args([&*name, "--".as_ref()])
                .answer()?;
            if last.is_some_and(|it| text(&it) == MESSAGE) {
                undone.push(name);
            }
        }
        Ok(undone)
    }
}
