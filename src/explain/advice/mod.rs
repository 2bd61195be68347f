//! The line of flags that would allow the refused writes, and is safe to paste unread.
//!
//! The first choice is a preset, then the narrowest grant that opens only a tool's state, and then
//! an overlay or scratch space. If granting the write and discarding it could both do harm, a
//! message says why nothing is offered. Each flag is resolved before it is offered.

mod demands;
mod places;
mod remedy;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

pub(super) use self::demands::Demands;
use self::places::{Area, Places};
use self::remedy::{Flag, NoRemedy, Remedy};
use super::judge::{Denial, WriteTarget};
use super::names::NameKind;
use crate::boundary::{self, Rule};
use crate::launch::resolve_as;
use crate::plan::Plan;
use crate::policy::Policy;
use crate::policy::presets::Catalogue;
use crate::text::quote;

/// With more grants than this, those in one directory become a grant of it, where that is safe.
const MOST_GRANTS: usize = 8;

/// The messages for the end of the report. The caller must have one thread.
pub(super) fn advise(policy: &Policy, plan: &Plan, denials: &[Denial]) -> Vec<String> {
    if denials.is_empty() {
        return Vec::new();
    }
    let places = Places::new(plan);
    let mut adviser =
        Adviser { policy, plan, places, trials: BTreeMap::new(), withheld: BTreeMap::new() };
    let presets = adviser.presets();
    let remedies: Vec<(&Denial, Remedy)> =
        denials.iter().map(|denial| (denial, adviser.remedy(denial, &presets))).collect();
    let personal = remedies.iter().filter(|(_, remedy)| {
        matches!(remedy.obstacle, NoRemedy::Personal | NoRemedy::GitDirectory)
    });
    let must_last: Vec<&Path> = personal
        .clone()
        .filter(|(_, remedy)| remedy.choices.is_empty())
        .map(|(denial, _)| denial.path.as_path())
        .collect();

    let chosen =
        remedies.iter().filter_map(|(denial, all)| adviser.choose(denial, all, &must_last));
    let chosen: BTreeSet<Flag> = chosen.collect();
    let flags = adviser.confirm(adviser.widen(chosen));
    let throwaway_would_do =
        personal.clone().all(|(_, remedy)| remedy.choices == [Flag::Throwaway])
            && !flags.is_empty()
            && flags != [Flag::Throwaway]
            && adviser.throwaway_allows(denials);

    let mut messages: Vec<String> = adviser.withheld.iter().map(withheld_message).collect();
    if throwaway_would_do {
        messages.push("to let them succeed and discard them, add: --preset throwaway".into());
    }
    if !flags.iter().all(Flag::keeps_writes) {
        let text = "writes under --overlay, --scratch or --preset throwaway succeed, and are \
                    discarded when the command ends";
        messages.push(text.into());
    }
    if !flags.is_empty() {
        let words: Vec<String> = flags.iter().map(Flag::text).collect();
        messages.push(format!("to allow them, add: {}", words.join(" ")));
    }
    messages
}

struct Adviser<'a> {
    policy: &'a Policy,
    plan: &'a Plan,
    places: Places,
    /// The plan with an overlay or scratch space added, if this host can enforce that.
    trials: BTreeMap<Flag, Option<Plan>>,
    withheld: BTreeMap<NoRemedy, Withheld>,
}

/// The first path that met an obstacle.
struct Withheld {
    path: PathBuf,
    by_hand: Option<Flag>,
    others: usize,
}

impl Adviser<'_> {
    fn resolve(&self, policy: &Policy) -> Option<Plan> {
        resolve_as(policy, self.plan.spec()?.layers()).ok().filter(Plan::is_contained)
    }

    /// The plan with each tool's preset added. Those for any tool, such as `throwaway`, are left out.
    fn presets(&self) -> Vec<(String, Plan)> {
        let reach =
            |plan: &Plan| (plan.verdict("~").is_writable(), plan.options.snapshot.is_some());
        let catalogue = Catalogue::new(&self.policy.files);
        let names = catalogue.iter().flat_map(Catalogue::names);
        let with =
            |name: &str| self.resolve(&self.policy.clone().preset(name).load_own_presets().ok()?);
        let plans = names.filter_map(|name| Some((name.to_owned(), with(name)?)));
        plans.filter(|(_, plan)| reach(plan) == reach(self.plan)).collect()
    }

    fn remedy(&self, denial: &Denial, presets: &[(String, Plan)]) -> Remedy {
        let mut remedy = remedy::find(denial, self.plan, &self.places);
        let target = remedy::target(denial, &self.places);
        // Several presets would make ~/.cache. Only the program's name tells which is meant.
        let may_lead_to_a_preset =
            matches!(denial.need, WriteTarget::Directory { .. } | WriteTarget::Question(_));
        let is_tools_own = !target.exists() && self.places.of(target) != Area::Shared;
        let fits = |(name, plan): &&(String, Plan)| {
            let is_new_grant = |rule: &Rule| {
                rule.access().is_grant()
                    && rule.path().starts_with(target)
                    && !self.plan.judge(rule.path(), None).is_writable()
            };
            self.allows(plan, denial)
                || (may_lead_to_a_preset
                    && (is_tools_own
                        || (*name == denial.program && denial.naming == NameKind::Fixed))
                    && plan.rules().iter().any(is_new_grant))
        };
        if remedy::closing_rule(denial, self.plan).is_none()
            && let Some((name, _)) =
                presets.iter().filter(fits).min_by_key(|(name, _)| *name != denial.program)
        {
            (remedy.choices, remedy.obstacle) = (vec![Flag::Preset(name.clone())], NoRemedy::Rule);
        }
        remedy
    }

    fn allows(&self, plan: &Plan, denial: &Denial) -> bool {
        let is_writable = |path: &Path| plan.judge(path, None).is_writable();
        let path = denial.path.as_path();
        match denial.need {
            WriteTarget::Impossible => false,
            WriteTarget::Itself(kind) | WriteTarget::Question(kind) => {
                plan.judge(path, Some(kind)).is_writable()
            }
            // A rule's own path cannot be replaced, but it can be made at the launch.
            WriteTarget::Parent => {
                is_writable(path) && (plan.rule_within(path).is_none() || !path.exists())
            }
            WriteTarget::Directory { .. } => is_writable(remedy::target(denial, &self.places)),
        }
    }

    fn try_on_this_host(&mut self, flag: &Flag) -> Option<&Plan> {
        if !self.trials.contains_key(flag) {
            let plan = self.resolve(&flag.added_to(self.policy));
            let works =
                |plan: &Plan| plan.spec().is_some_and(|spec| boundary::rehearse(spec).is_ok());
            self.trials.insert(flag.clone(), plan.filter(works));
        }
        self.trials.get(flag)?.as_ref()
    }

    fn throwaway_allows(&mut self, denials: &[Denial]) -> bool {
        let mut possible = denials.iter().filter(|denial| denial.need != WriteTarget::Impossible);
        let plan = self.try_on_this_host(&Flag::Throwaway).cloned();
        plan.is_some_and(|plan| possible.all(|denial| self.allows(&plan, denial)))
    }

    /// The first choice that works here, and that would lose no write to a path in `must_last`.
    fn choose(&mut self, denial: &Denial, remedy: &Remedy, must_last: &[&Path]) -> Option<Flag> {
        let mut obstacle = remedy.obstacle;
        for flag in &remedy.choices {
            if flag.keeps_writes() {
                return Some(flag.clone());
            }
            let Some(plan) = self.try_on_this_host(flag) else { continue };
            let is_writable = |path: &Path| plan.judge(path, None).is_writable();
            if must_last.iter().any(|path| is_writable(path)) {
                obstacle = NoRemedy::WouldSwallow;
            } else if is_writable(&denial.path) {
                return Some(flag.clone());
            }
        }
        self.withhold(obstacle, &denial.path, remedy.by_hand.clone());
        None
    }

    fn withhold(&mut self, obstacle: NoRemedy, path: &Path, by_hand: Option<Flag>) {
        let first = self.withheld.entry(obstacle).and_modify(|first| first.others += 1);
        first.or_insert_with(|| Withheld { path: path.to_owned(), by_hand, others: 0 });
    }

    /// Shortens the line, deepest grants first. What cannot be merged safely stays as it is.
    fn widen(&self, flags: BTreeSet<Flag>) -> BTreeSet<Flag> {
        let (mut grants, mut flags): (BTreeSet<Flag>, BTreeSet<Flag>) =
            flags.into_iter().partition(|flag| flag.keeps_writes() && flag.path().is_some());
        let depth_of = |path: &Path| path.iter().count();
        let deepest = grants.iter().filter_map(Flag::path).map(depth_of).max().unwrap_or(0);
        // A directory at the top of the file system belongs to no one program.
        for depth in (3..deepest).rev() {
            if grants.len() <= MOST_GRANTS {
                break;
            }
            let mut groups: BTreeMap<PathBuf, Vec<Flag>> = BTreeMap::new();
            for grant in std::mem::take(&mut grants) {
                let holder = grant.path().into_iter().flatten().take(depth).collect();
                groups.entry(holder).or_default().push(grant);
            }
            for (holder, members) in groups {
                if members.len() > 1 && self.places.is_safe_to_grant(&holder) {
                    grants.insert(Flag::grant(&holder));
                } else {
                    grants.extend(members);
                }
            }
        }
        flags.append(&mut grants);
        flags
    }

    /// Resolves the line flag by flag. A flag is left out if an earlier one already opens its path.
    fn confirm(&mut self, flags: BTreeSet<Flag>) -> Vec<Flag> {
        let (mut policy, mut plan, mut line) = (self.policy.clone(), self.plan.clone(), Vec::new());
        let mut flags = Vec::from_iter(flags);
        flags.sort_by_key(|flag| (!flag.keeps_writes(), flag.path().map(Path::to_owned)));
        for flag in flags {
            let opens = |plan: &Plan| flag.path().map(|path| plan.verdict(path).is_writable());
            if opens(&plan) == Some(true) {
                continue;
            }
            let longer = flag.added_to(&policy);
            match self.resolve(&longer).filter(|plan| opens(plan) != Some(false)) {
                Some(resolved) => {
                    (policy, plan) = (longer, resolved);
                    line.push(flag);
                }
                None => {
                    self.withhold(NoRemedy::OffLimits, flag.path().unwrap_or(plan.root()), None)
                }
            }
        }
        line
    }
}

fn withheld_message((obstacle, first): (&NoRemedy, &Withheld)) -> String {
    let others =
        if first.others > 0 { format!(" and {} more", first.others) } else { String::new() };
    let what_to_do = match (&first.by_hand, obstacle) {
        (_, NoRemedy::Rule | NoRemedy::HeldByGrant | NoRemedy::Impossible) => String::new(),
        (Some(flag), _) => format!("; to let the command really change it, add {}", flag.text()),
        (None, _) => "; point the program, or HOME, into the root".to_owned(),
    };
    format!("no safe option allows {}{others}: {}{what_to_do}", quote(&first.path), obstacle.why())
}
