//! The option that would allow one refused write safely, or the reason why there is none.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::places::{Area, AreaMap, holds_only_state, is_temporary};
use super::suggestion::Suggestion;
use crate::boundary::{self, Kind, Rule};
use crate::explain::judge::{Denial, WriteTarget};
use crate::explain::names::{NameKind, is_sensitive};
use crate::launch::resolve_as;
use crate::plan::Plan;
use crate::policy::Policy;
use crate::policy::presets::AvailablePresets;

/// An overlay that needs more `--protect` options than this is not suggested.
const MOST_PROTECTED: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum WhyNone {
    /// The write is somebody's work, so it must not be discarded either.
    Work(&'static str),
    /// A grant would do, for someone who accepts this risk.
    Risk(&'static str),
    /// No grant of this path would help. The text says what would.
    Closed(&'static str),
}

const OWN_FILES: WhyNone = WhyNone::Work("it is among your own files, or in another checkout");
const GIT: WhyNone = WhyNone::Work("it is in a git directory, which holds commits and hooks");
pub(super) const TOO_BROAD: WhyNone = WhyNone::Risk("a grant would be too broad or unsafe");
const NO_OVERLAY: WhyNone = WhyNone::Risk(
    "a grant could open keys, settings or other programs' files, and this mode or host cannot \
     give that directory an overlay",
);
const ON_PURPOSE: WhyNone =
    WhyNone::Closed("a rule closes it on purpose; to allow it, remove that rule or its preset");
const HELD: WhyNone = WhyNone::Closed(
    "a granted path can be rewritten, but not removed or replaced; grant its directory instead",
);
const IMPOSSIBLE: WhyNone = WhyNone::Closed(
    "hard links between trees and changes to devices never work; copy the file instead",
);

pub(super) struct Adviser<'a> {
    pub(super) policy: &'a Policy,
    pub(super) plan: &'a Plan,
    pub(super) places: AreaMap,
    /// The plan with each tool's preset added.
    presets: Vec<(&'a str, Plan)>,
    /// The plan with an overlay or scratch space added, if this host can enforce that.
    trials: BTreeMap<Suggestion, Option<Plan>>,
    searched: BTreeMap<PathBuf, bool>,
}

impl<'a> Adviser<'a> {
    pub(super) fn new(policy: &'a Policy, plan: &'a Plan) -> Self {
        // A preset for any tool, such as `throwaway`, opens the home or takes a snapshot.
        let reach = |it: &Plan| (it.verdict("~").is_writable(), it.options.snapshot.is_some());
        let with = |name: &'a str| {
            let (_, longer) = resolve_with(&Suggestion::Preset(name.into()), policy, plan)?;
            (reach(&longer) == reach(plan)).then_some((name, longer))
        };
        let available = AvailablePresets::new(&policy.files);
        let presets = available.iter().flat_map(AvailablePresets::names).filter_map(with).collect();
        let (trials, searched) = Default::default();
        Self { policy, plan, places: AreaMap::new(plan), presets, trials, searched }
    }

    /// The first of these that fits: a preset, scratch space for a new file in `/tmp`, a grant that
    /// opens only a tool's state, and an overlay.
    pub(super) fn remedy(&mut self, denial: &Denial) -> Result<Suggestion, WhyNone> {
        let (path, target) = (denial.path.as_path(), self.target(denial));
        if denial.need == WriteTarget::Impossible {
            return Err(IMPOSSIBLE);
        } else if let Some(rule) = self.closing_rule(denial) {
            // Hooks are protected because they would run later. Those in an overlay never run.
            let is_hooks = rule.origin() == "default" && rule.path().is_dir();
            if is_hooks && target.starts_with(rule.path()) {
                return self.overlay(rule.path(), Vec::new(), path).ok_or(NO_OVERLAY);
            }
            return Err(if rule.access().is_grant() { HELD } else { ON_PURPOSE });
        } else if let Some(name) = self.preset_for(denial) {
            return Ok(Suggestion::Preset(name.into()));
        } else if let Some(parent) = path.parent().filter(|it| is_temporary(it) && !path.exists())
            && self.would_take(&Suggestion::Scratch(parent.into()), path)
        {
            return Ok(Suggestion::Scratch(parent.into()));
        }
        match self.places.of(if target.exists() { path } else { target }) {
            Area::OffLimits => Err(TOO_BROAD),
            _ if self.places.of(target) == Area::OffLimits => Err(TOO_BROAD),
            Area::GitDirectory => Err(GIT),
            Area::Cache | Area::Tool | Area::Elsewhere if self.is_safe_to_grant(target) => {
                Ok(Suggestion::Grant(target.into()))
            }
            Area::Personal | Area::Elsewhere if !is_temporary(target) => {
                self.among_own_files(denial, target).ok_or(OWN_FILES)
            }
            _ if matches!(denial.need, WriteTarget::Itself(Kind::Fifo | Kind::Device)) => {
                Err(NO_OVERLAY)
            }
            _ => {
                let nearest = target.ancestors().find(|it| it.is_dir()).unwrap_or(target);
                let area = self.places.of(nearest);
                let is_usual = nearest == self.places.home || is_temporary(nearest);
                let holds_root = !is_usual && self.plan.root().starts_with(nearest);
                if holds_root || area == Area::Personal {
                    return Err(TOO_BROAD);
                }
                self.overlay(nearest, Vec::new(), path).ok_or(NO_OVERLAY)
            }
        }
    }

    /// What has to be writable: the refused path, the directory that holds it, or one to be made.
    pub(super) fn target<'d>(&self, denial: &'d Denial) -> &'d Path {
        let is_fixed = |path: &&Path| {
            NameKind::of(path.file_name().unwrap_or_default(), &[], false) == NameKind::Fixed
        };
        match &denial.need {
            WriteTarget::Directory { aim } if denial.name_kind == NameKind::Fixed => {
                // On the way through ~/.local/share, the first directory that is the program's own.
                let way = aim.ancestors().take_while(|step| step.starts_with(&denial.path));
                let own = way.filter(|step| self.places.of(step) != Area::Shared).last();
                own.filter(is_fixed).unwrap_or(&denial.path)
            }
            WriteTarget::Parent | WriteTarget::Directory { .. } => {
                denial.path.parent().unwrap_or(&denial.path)
            }
            _ => &denial.path,
        }
    }

    /// The rule that was set to refuse this write. Those of `throwaway` only restore the default.
    fn closing_rule(&self, denial: &Denial) -> Option<&'a Rule> {
        let is_pinned = denial.need == WriteTarget::Parent
            && self.plan.judge(self.target(denial), None).is_writable();
        let rule = self.plan.rule_for(&denial.path).filter(|rule| !rule.access().is_writable());
        let rule = if is_pinned { rule.or(self.plan.rule_within(&denial.path)) } else { rule };
        rule.filter(|rule| rule.origin() != "preset throwaway")
    }

    /// A preset that allows the write, or that grants a path in the directory that was wanted.
    fn preset_for(&self, denial: &Denial) -> Option<&'a str> {
        let (path, target) = (&denial.path, self.target(denial));
        let is_tools_own = !target.exists() && self.places.of(target) != Area::Shared;
        let is_new_grant = |rule: &Rule| {
            rule.access().is_grant()
                && rule.path().starts_with(target)
                && !self.plan.judge(rule.path(), None).is_writable()
        };
        let fits = |(name, plan): &&(&str, Plan)| {
            // Several presets would make ~/.cache. Only the program's name tells which is meant.
            let is_meant =
                is_tools_own || (*name == denial.program && denial.name_kind == NameKind::Fixed);
            let opens = |path: &Path, kind| plan.judge(path, kind).is_writable();
            match denial.need {
                WriteTarget::Directory { .. } | WriteTarget::Question(_) => {
                    opens(target, None) || (is_meant && plan.rules().iter().any(is_new_grant))
                }
                WriteTarget::Itself(kind) => opens(path, Some(kind)),
                // A rule's own path cannot be replaced, but it can be made at the launch.
                _ => opens(path, None) && (plan.rule_within(path).is_none() || !path.exists()),
            }
        };
        Some(self.presets.iter().filter(fits).min_by_key(|(name, _)| *name != denial.program)?.0)
    }

    /// Whether a grant would open only a tool's state or output.
    pub(super) fn is_safe_to_grant(&mut self, path: &Path) -> bool {
        // A preset that grants only parts of a directory leaves the rest closed on purpose.
        let by_preset = |rule: &Rule| rule.origin().starts_with("preset ");
        if self.plan.root().starts_with(path) || self.plan.rule_within(path).is_some_and(by_preset)
        {
            return false;
        }
        *self.searched.entry(path.into()).or_insert_with(|| match self.places.of(path) {
            Area::Tool | Area::Elsewhere => holds_only_state(path),
            area => area == Area::Cache,
        })
    }

    /// Here only a new directory is safe to grant. Only a temporary file in the home directory or
    /// beside the checkout is safe to lose.
    fn among_own_files(&mut self, denial: &Denial, target: &Path) -> Option<Suggestion> {
        let (path, root) = (&denial.path, self.plan.root());
        if self.places.is_in_a_checkout(target) {
            return None;
        } else if !target.exists() {
            return (!is_sensitive(target.file_name()?)).then(|| Suggestion::Grant(target.into()));
        } else if denial.name_kind != NameKind::Temporary || path.exists() {
            return None;
        } else if target == self.places.home {
            return self.overlay(target, Vec::new(), path);
        }
        let entries = fs::read_dir(target).ok()?.flatten().map(|entry| entry.path());
        let mut kept: Vec<PathBuf> = entries.filter(|it| !it.is_symlink() && it != root).collect();
        kept.sort();
        if !root.starts_with(target) || kept.len() > MOST_PROTECTED {
            return None;
        }
        self.overlay(target, kept, path)
    }

    /// An overlay on `directory`, if it works here and takes a write to `path`.
    fn overlay(&mut self, directory: &Path, kept: Vec<PathBuf>, path: &Path) -> Option<Suggestion> {
        let flag = match directory {
            _ if directory == self.places.home => Suggestion::Throwaway,
            _ if self.places.holds_home(directory) => return None,
            _ => Suggestion::Overlay(directory.into(), kept),
        };
        self.would_take(&flag, path).then_some(flag)
    }

    /// Whether this host can enforce an option, and the option makes `path` writable.
    pub(super) fn would_take(&mut self, flag: &Suggestion, path: &Path) -> bool {
        let trial = self.trials.entry(flag.clone()).or_insert_with(|| {
            let (_, plan) = resolve_with(flag, self.policy, self.plan)?;
            boundary::rehearse(plan.spec()?).is_ok().then_some(plan)
        });
        trial.as_ref().is_some_and(|plan| plan.judge(path, None).is_writable())
    }
}

/// The policy with one more option, and its plan in the mode of `plan`.
pub(super) fn resolve_with(
    flag: &Suggestion,
    policy: &Policy,
    plan: &Plan,
) -> Option<(Policy, Plan)> {
    let policy = flag.added_to(policy)?;
    let plan = resolve_as(&policy, plan.spec()?.layers()).ok()?;
    plan.is_contained().then_some((policy, plan))
}
