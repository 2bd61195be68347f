//! What git runs later, outside the boundary: hooks, and whatever its configuration names.
//! Each rule here applies only where something else has made the place writable.

use std::path::{Path, PathBuf};

use super::configuration::Configured;
use super::guard::{HooksGuard, HooksPath, creation};
use crate::boundary::{Kind, Obstacle};
use crate::host::Found;
use crate::host::permissions::{can_write, could_be_made_writable};
use crate::host::walk::Reach;
use crate::paths::within;
use crate::plan::candidate::Lookup;
use crate::plan::restrictions::collector::{Collector, Limit, Restriction};
use crate::policy::Need;

pub(super) struct GitPlace<'a> {
    pub(super) path: &'a Path,
    /// The outermost git directory around it, or itself.
    pub(super) common: &'a Path,
    /// The work trees that are known to use it.
    pub(super) trees: Vec<PathBuf>,
    /// It is a linked worktree's, and so lies in `worktrees`.
    pub(super) is_linked: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum IfHooksMissing {
    /// Make the directory. It is surely git's own `hooks`, so `throwaway` may also overlay it.
    CreateGitsOwn,
    /// Make the directory, and never overlay it: it could hold real work, which would be lost.
    Create,
    /// Making it would change which hooks git runs.
    LeaveAbsent,
}

impl HooksGuard {
    /// Reads a git directory's configuration, and protects the hooks that it or `inherited` names.
    pub(super) fn follow_configuration(
        &mut self,
        out: &mut Collector<'_>,
        mut place: GitPlace<'_>,
        inherited: &[HooksPath],
    ) -> Configured {
        let configured = self.read_configuration(out, place.path, place.common);
        place.trees.extend(configured.work_tree.iter().map(|tree| place.path.join(tree)));
        place.trees.dedup();
        // `git-strict` refuses only for what the repository's own configuration names.
        let lenient = self.rule_that_never_refuses();
        let own = configured.hooks.iter().map(|hooks| (hooks, &self.rule));
        let others = inherited.iter().chain(&self.shared_hooks).map(|hooks| (hooks, &lenient));
        for (hooks, rule) in own.chain(others) {
            let mut protect_from = |start: &Path, rule: &Restriction, is_needed: bool| {
                if let Some(reach) = out.reach(&start.join(&hooks.path), rule) {
                    self.protect_hooks_path(out, &place, reach, hooks, is_needed);
                }
            };
            // A relative path starts at the work tree that git runs in, or else at the git directory.
            place.trees.iter().for_each(|tree| protect_from(tree, rule, true));
            if place.trees.is_empty() && (!place.is_linked || hooks.path.is_absolute()) {
                protect_from(place.path, rule, true);
            } else if hooks.path.is_relative() {
                // During a push, a relative path starts at the git directory. That is too rare to
                // create a placeholder for.
                protect_from(place.path, &lenient, false);
            }
        }
        configured
    }

    /// Protects what `core.hooksPath` leads to, if that lies in a git directory. Hooks in
    /// a work tree are source files, and stay writable. Unless `is_needed`, only a directory that
    /// exists gets a rule.
    fn protect_hooks_path(
        &self,
        out: &mut Collector<'_>,
        place: &GitPlace<'_>,
        Reach { found, is_dead_end }: Reach,
        hooks: &HooksPath,
        is_needed: bool,
    ) {
        let is_directory = found.object.is_some_and(|object| object.kind == Kind::Directory);
        if is_needed {
            out.remarks.hooks.insert(found.path.clone(), place.common.to_owned());
        }
        // The nearest git directory or work tree counts, since a linked worktree can lie inside a
        // bare repository.
        let is_tree = |above: &Path| place.trees.iter().any(|tree| tree == above);
        let nearest =
            found.path.ancestors().find(|above| self.done.contains(*above) || is_tree(above));
        let Some(holder) = nearest.filter(|above| self.done.contains(*above)) else { return };
        let has_rule = found.path == holder.join("hooks") && found.links.is_empty();
        let is_whole = found.path == holder || within(place.path, &found.path);
        if has_rule || (!is_needed && (is_whole || !is_directory)) {
            return;
        }
        if is_whole {
            let why = Obstacle::new(
                "core.hooksPath names the whole git directory",
                "give the hooks a directory of their own",
            );
            let rule = self.rule_that_never_refuses();
            out.add(found.path, &rule, Lookup::Unsuitable(why), &found.links);
        } else {
            let if_missing = if hooks.is_optional || is_dead_end {
                IfHooksMissing::LeaveAbsent
            } else {
                IfHooksMissing::Create
            };
            self.protect_hooks(out, found, if_missing);
        }
    }

    /// Protects `hooks` in a directory. `is_certain` says that this is surely a git directory.
    pub(super) fn protect_own_hooks(
        &self,
        out: &mut Collector<'_>,
        directory: &Path,
        is_certain: bool,
    ) {
        if let Some(Reach { found, .. }) = out.reach(&directory.join("hooks"), &self.rule) {
            out.remarks.hooks.insert(found.path.clone(), directory.to_owned());
            let if_missing =
                if is_certain { IfHooksMissing::CreateGitsOwn } else { IfHooksMissing::Create };
            self.protect_hooks(out, found, if_missing);
        }
    }

    fn protect_hooks(&self, out: &mut Collector<'_>, hooks: Found, if_missing: IfHooksMissing) {
        let Found { path, object, links, missing, .. } = hooks;
        let mut rule = self.rule.clone();
        let overlay = self.overlay.as_ref().filter(|_| if_missing == IfHooksMissing::CreateGitsOwn);
        // `throwaway` promises its rules, so it does not start without a directory that the command
        // could make later, after freeing space or changing a mode.
        if overlay.is_some()
            && object.is_none()
            && links.is_empty()
            && path.parent().is_some_and(could_be_made_writable)
        {
            rule.need = Need::Required;
        }
        let unsuitable =
            |cause: &str| Lookup::Unsuitable(Obstacle::new(cause, "create the directory"));
        let lookup = match object {
            Some(object) => Lookup::Found(object),
            None if if_missing == IfHooksMissing::LeaveAbsent => {
                rule = self.rule_that_never_refuses();
                unsuitable("it is absent, and making it would change which hooks git runs")
            }
            None if !links.is_empty() => unsuitable("the hooks symlink dangles"),
            None if !path.ancestors().nth(missing).is_some_and(can_write) => {
                unsuitable("it is absent and cannot be created")
            }
            None => Lookup::ToCreate(creation(&path, None, rule.need)),
        };
        let is_plain_directory = links.is_empty()
            && match &lookup {
                Lookup::Found(object) => object.kind == Kind::Directory,
                other => matches!(other, Lookup::ToCreate(_)),
            };
        if let Some(origin) = overlay
            && is_plain_directory
        {
            (rule.limit, rule.origin) = (Limit::Overlay, origin.clone());
        }
        out.add(path, &rule, lookup, &links);
    }
}
