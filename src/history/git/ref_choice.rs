//! Which of the refs that a run changed go back. It is a pure function of the refs in three states.

use std::collections::BTreeSet;
use std::path::Path;

use super::refs::{RefName, Refs, STASH, StashEntry, Value, is_state};
use crate::history::choose::{Three, Verdict};

/// What an undo needs to know besides the refs themselves.
#[derive(Default)]
pub(super) struct Circumstances {
    pub(super) force: bool,
    pub(super) is_shared: bool,
    /// The branches that the run's work tree had checked out, and those that others have now.
    pub(super) own_branches: BTreeSet<RefName>,
    pub(super) others_branches: BTreeSet<RefName>,
    /// A merge or a rebase has been begun, continued or ended since the run.
    pub(super) has_later_state: bool,
    /// The branch which that merge or rebase is about.
    pub(super) busy_branch: Option<RefName>,
}

/// What an undo does with the refs that the run changed.
#[derive(Default)]
pub(super) struct RefChoice {
    pub(super) target: Refs,
    pub(super) conflicts: BTreeSet<RefName>,
    /// These are not the run's to answer for.
    pub(super) left_alone: BTreeSet<RefName>,
    /// Later work has moved `HEAD` or its branch, so a merge or a rebase stays as it is.
    pub(super) keeps_state: bool,
}

impl Circumstances {
    pub(super) fn choose(&self, all: Three<&Refs>) -> RefChoice {
        let [before, after, now] = all;
        let values = |name: &Path| all.map(|refs| refs.get(name));
        let has_moved_since = |name: &Path| {
            let [before, after, now] = values(name);
            now != after && (now != before || before == after)
        };
        let branches = [before, after].into_iter().filter_map(Refs::branch);
        let keeps_state = !self.force
            && (self.has_later_state
                || branches.map(RefName::as_path).chain([Path::new("HEAD")]).any(has_moved_since));
        let mut choice = RefChoice { target: now.clone(), keeps_state, ..RefChoice::default() };
        choice.choose_stash(all, self.is_shared);

        let changed = before.differing(after);
        let changed = changed.iter().filter(|name| Verdict::of(values(name)).remains());
        for name in changed {
            let is_deleted = after.get(name).is_none();
            let is_head = name == "HEAD" || is_state(name);
            let is_own = is_head
                || (self.own_branches.contains(name) && !self.others_branches.contains(name));
            // Remote-tracking refs say what a remote has. jj has an undo of its own.
            let only_comes_back = name.starts_with("refs/remotes")
                || name.starts_with("refs/jj")
                || (self.is_shared && !is_own);
            let is_held = match name.to_str() {
                Some("HEAD") => {
                    keeps_state
                        || before.branch().is_some_and(|it| self.others_branches.contains(it))
                }
                _ => {
                    (is_head && keeps_state)
                        || (!self.force && self.busy_branch.as_ref() == Some(name))
                }
            };
            if only_comes_back && !(is_deleted && now.get(name).is_none()) {
                choice.left_alone.insert(name.clone());
            } else if is_held || (Verdict::of(values(name)) == Verdict::Conflict && !self.force) {
                choice.conflicts.insert(name.clone());
            } else {
                choice.set(name, before.get(name));
            }
        }
        choice.keep_what_would_break(before, now);
        choice
    }
}

impl RefChoice {
    fn set(&mut self, name: &Path, value: Option<&Value>) {
        match value {
            Some(value) => self.target.values.insert(name.to_owned(), value.clone()),
            None => self.target.values.remove(name),
        };
    }

    fn keep(&mut self, name: &Path, now: &Refs) {
        if self.target.get(name) != now.get(name) {
            self.set(name, now.get(name));
            self.conflicts.insert(name.to_owned());
        }
    }

    /// Git cannot have both `a` and `a/b`, and `HEAD` must not end up on a branch that is gone.
    fn keep_what_would_break(&mut self, before: &Refs, now: &Refs) {
        loop {
            let count = self.conflicts.len();
            for name in self.target.differing(now) {
                let mut from_name = self.target.values.range(name.clone()..).skip(1);
                let is_blocked = from_name.next().is_some_and(|(next, _)| next.starts_with(&name))
                    || name.ancestors().skip(1).any(|above| self.target.get(above).is_some());
                if is_blocked && self.target.get(&name).is_some() && now.get(&name).is_none() {
                    self.keep(&name, now);
                }
            }
            let was_unborn = before.commit().is_none() && before.branch() == self.target.branch();
            if self.target.commit().is_none() && !was_unborn {
                self.keep("HEAD".as_ref(), now);
                if let Some(branch) = now.branch().filter(|it| self.target.get(it).is_none()) {
                    self.keep(branch, now);
                }
            }
            if self.conflicts.len() == count {
                return;
            }
        }
    }

    /// What the run dropped comes back in its old place. What it stashed goes, unless the stash is
    /// shared, where the entry may be someone else's.
    fn choose_stash(&mut self, [before, after, now]: Three<&Refs>, is_shared: bool) {
        let is_runs =
            |entry: &StashEntry| after.stash.contains(entry) && !before.stash.contains(entry);
        let old =
            before.stash.iter().filter(|it| now.stash.contains(it) || !after.stash.contains(it));
        let new =
            now.stash.iter().filter(|it| !before.stash.contains(it) && (is_shared || !is_runs(it)));
        if before.stash != after.stash {
            self.target.stash = old.chain(new).cloned().collect();
            // Git cannot put a commit on top of itself.
            self.target.stash.dedup();
        }
        if self.target.stash.iter().any(is_runs) {
            self.left_alone.insert(STASH.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `main=1 HEAD=@main` gives a branch and a symbolic `HEAD`.
    fn refs(list: &str) -> Refs {
        let full = |name: &str| {
            RefName::from(if name == "HEAD" || name.starts_with("refs/") {
                name.to_owned()
            } else {
                format!("refs/heads/{name}")
            })
        };
        let value = |text: &str| {
            text.strip_prefix('@')
                .map_or(Value::Object(text.to_owned()), |it| Value::Symbolic(full(it)))
        };
        let values = list
            .split(' ')
            .filter_map(|it| it.split_once('='))
            .map(|(name, it)| (full(name), value(it)));
        Refs { values: values.collect(), stash: Vec::new() }
    }

    #[test]
    fn refs_go_back_one_by_one_and_head_is_never_left_without_its_branch() {
        for (before, after, now, target, conflicts) in [
            ("HEAD=@m m=1", "HEAD=@m m=2", "HEAD=@m m=2 x=2", "HEAD=@m m=1 x=2", 0),
            ("HEAD=@m m=1", "HEAD=@m m=2", "HEAD=@m m=3", "HEAD=@m m=3", 1),
            ("HEAD=@m m=1", "HEAD=@s m=1 s=2", "HEAD=@s m=1 s=2", "HEAD=@m m=1", 0),
            ("HEAD=@m m=1", "HEAD=@s m=1 s=1", "HEAD=@s m=1 s=2", "HEAD=@s m=1 s=2", 2),
            ("HEAD=@m m=1", "HEAD=@m m=1 s=2", "HEAD=@s m=1 s=2", "HEAD=@s m=1 s=2", 1),
            ("HEAD=@m m=1", "HEAD=@m/o m/o=1", "HEAD=@m/o m/o=1", "HEAD=@m m=1", 0),
            ("HEAD=@m m=1", "HEAD=@s s=1", "HEAD=@s s=1 m/o=1", "HEAD=@s s=1 m/o=1", 3),
            ("HEAD=@m", "HEAD=@m m=1", "HEAD=@m m=1", "HEAD=@m", 0),
            (
                "refs/remotes/a=1 refs/remotes/b=1",
                "refs/remotes/a=2",
                "refs/remotes/a=2",
                "refs/remotes/a=2 refs/remotes/b=1",
                0,
            ),
        ] {
            let choice = Circumstances::default().choose([before, after, now].map(refs).each_ref());
            assert_eq!(choice.target.values, refs(target).values, "{before}; {after}; {now}");
            assert_eq!(choice.conflicts.len(), conflicts, "{before}; {after}; {now}");
        }
    }

    #[test]
    fn in_a_shared_repository_only_own_and_deleted_refs_go_back() {
        let own_branches = refs("own=1 taken=1").values.into_keys().collect();
        let others_branches = refs("taken=1").values.into_keys().collect();
        let shared =
            Circumstances { is_shared: true, own_branches, others_branches, ..Default::default() };
        let (before, after) =
            (refs("own=1 taken=1 other=1 gone=1"), refs("own=2 taken=2 other=2 new=2"));
        let choice = shared.choose([&before, &after, &after]);
        assert_eq!(choice.target.values, refs("own=1 taken=2 other=2 new=2 gone=1").values);
        assert_eq!(choice.left_alone.len(), 3);
    }
}
