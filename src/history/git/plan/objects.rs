//! The objects of a repository: whether any are lost, and how they come back.

use super::Planner;
use crate::error::Result;
use crate::history::choose::{Three, Treatment};
use crate::history::compare;
use crate::history::git::refs::Refs;
use crate::history::git::view::is_object;

impl Planner<'_> {
    /// `indexes` is for the files that list objects, which are wrong unless they are the newest.
    pub(super) fn treat_objects(&mut self, objects: Treatment, indexes: Treatment) -> Result<()> {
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

    /// Says whether the run removed objects that are still gone, and notes whether git misses any.
    pub(super) fn check_objects(&mut self, [before, after, now]: Three<&Refs>) -> Result<bool> {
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
}
