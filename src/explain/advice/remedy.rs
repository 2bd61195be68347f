//! What would allow one refused write safely, best first, and what to say if nothing does.

use std::fs;
use std::path::{Path, PathBuf};

use super::places::{Area, Places, is_temporary};
use crate::boundary::{Kind, Rule};
use crate::explain::judge::{Denial, WriteTarget};
use crate::explain::names::{NameKind, is_sensitive};
use crate::plan::Plan;
use crate::policy::Policy;
use crate::text::quote;

/// Overlays the home directory but not a person's own files, which `--overlay ~` would swallow.
const THROWAWAY: &str = "throwaway";

/// An overlay that needs more `--protect` flags than this is not offered.
const MOST_PROTECTED: usize = 32;

/// Ordered as the advice lists them. `Throwaway` and the later ones discard writes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Flag {
    Preset(String),
    Write(PathBuf),
    WriteNew(PathBuf),
    Throwaway,
    /// With the entries that must stay read-only, so that no change to them is lost.
    Overlay(PathBuf, Vec<PathBuf>),
    Scratch(PathBuf),
}

impl Flag {
    pub(super) fn keeps_writes(&self) -> bool {
        *self < Self::Throwaway
    }

    pub(super) fn path(&self) -> Option<&Path> {
        match self {
            Self::Preset(_) | Self::Throwaway => None,
            Self::Write(path) | Self::WriteNew(path) => Some(path),
            Self::Overlay(path, _) | Self::Scratch(path) => Some(path),
        }
    }

    pub(super) fn grant(path: &Path) -> Self {
        if path.exists() { Self::Write(path.into()) } else { Self::WriteNew(path.into()) }
    }

    pub(super) fn added_to(&self, policy: &Policy) -> Policy {
        let policy = policy.clone();
        match self {
            Self::Preset(name) => with_preset(policy, name),
            Self::Write(path) => policy.write(path),
            Self::WriteNew(path) => policy.write_new(path),
            Self::Throwaway => with_preset(policy, THROWAWAY),
            Self::Overlay(path, kept) => kept.iter().fold(policy.overlay(path), Policy::protect),
            Self::Scratch(path) => policy.scratch(path),
        }
    }

    /// As it is typed in a shell.
    pub(super) fn text(&self) -> String {
        match self {
            Self::Preset(name) => format!("--preset {}", quote(name)),
            Self::Write(path) => format!("--write {}", quote(path)),
            Self::WriteNew(path) => format!("--write-new {}", quote(path)),
            Self::Throwaway => format!("--preset {THROWAWAY}"),
            Self::Overlay(path, kept) => {
                let kept = kept.iter().map(|path| format!(" --protect {}", quote(path)));
                format!("--overlay {}{}", quote(path), kept.collect::<String>())
            }
            Self::Scratch(path) => format!("--scratch {}", quote(path)),
        }
    }
}

/// Why no flag is offered.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NoRemedy {
    Personal,
    GitDirectory,
    /// A grant is unsafe, and an overlay cannot be had.
    NoOverlay,
    /// A grant is unsafe, and an overlay would also take a write to a person's own files.
    WouldSwallow,
    OffLimits,
    Rule,
    /// A granted path is a mount point, so it cannot be removed or replaced.
    HeldByGrant,
    Impossible,
}

impl NoRemedy {
    pub(super) fn why(self) -> &'static str {
        match self {
            Self::Personal => {
                "a grant would open your own files or another checkout, and under an overlay a \
                 change to them would look saved and be lost"
            }
            Self::GitDirectory => {
                "a grant would open a git directory, and under an overlay a commit would look \
                 saved and be lost"
            }
            Self::NoOverlay => {
                "a grant could open keys, settings that run code or other programs' files, and \
                 this mode or host cannot give that directory an overlay"
            }
            Self::WouldSwallow => {
                "a grant could open keys, settings that run code or other programs' files, and an \
                 overlay would also lose a write to your own files"
            }
            Self::OffLimits => "a grant would be too broad or unsafe",
            Self::Rule => {
                "a rule closes it on purpose; to allow it, remove that rule or its preset"
            }
            Self::HeldByGrant => {
                "a granted path can be rewritten, but neither it nor its parents can be removed or \
                 replaced; grant the directory that holds it instead"
            }
            Self::Impossible => {
                "hard links between trees and changes to devices never work; copy the file instead"
            }
        }
    }
}

pub(super) struct Remedy {
    pub(super) choices: Vec<Flag>,
    /// What to say if there is no choice, or none can be had.
    pub(super) obstacle: NoRemedy,
    /// The grant that would do, for someone who has read why it is not offered.
    pub(super) by_hand: Option<Flag>,
}

/// What has to be writable: the refused path, the directory that holds it, or one to be made.
pub(super) fn target<'a>(denial: &'a Denial, places: &Places) -> &'a Path {
    let parent = denial.path.parent().unwrap_or(&denial.path);
    match &denial.need {
        WriteTarget::Itself(_) | WriteTarget::Question(_) | WriteTarget::Impossible => &denial.path,
        WriteTarget::Directory { aim } if denial.naming == NameKind::Fixed => {
            // On the way through ~/.local/share, the first directory that is the program's own.
            let way = aim.ancestors().take_while(|step| step.starts_with(&denial.path));
            let own = way.filter(|step| places.of(step) != Area::Shared).last();
            let is_fixed = |step: &&Path| {
                NameKind::of(step.file_name().unwrap_or_default(), &[], false) == NameKind::Fixed
            };
            own.filter(is_fixed).unwrap_or(&denial.path)
        }
        WriteTarget::Parent | WriteTarget::Directory { .. } => parent,
    }
}

/// The rule that was set to refuse this write. Those of `throwaway` only restore the default.
pub(super) fn closing_rule<'a>(denial: &Denial, plan: &'a Plan) -> Option<&'a Rule> {
    let is_pinned = || {
        denial.need == WriteTarget::Parent
            && denial.path.parent().is_some_and(|parent| plan.verdict(parent).is_writable())
    };
    let rule = plan.rule_for(&denial.path).filter(|rule| !rule.access().is_writable());
    rule.or_else(|| plan.rule_within(&denial.path).filter(|_| is_pinned()))
        .filter(|rule| rule.origin().strip_prefix("preset ") != Some(THROWAWAY))
}

pub(super) fn find(denial: &Denial, plan: &Plan, places: &Places) -> Remedy {
    let none = |obstacle: NoRemedy| Remedy { choices: Vec::new(), obstacle, by_hand: None };
    if denial.need == WriteTarget::Impossible {
        return none(NoRemedy::Impossible);
    }
    let target = target(denial, places);
    if let Some(rule) = closing_rule(denial, plan) {
        // Hooks are protected because they would run later. Those written to an overlay never run.
        let (path, is_hook) = (rule.path(), rule.origin() == "default" && rule.path().is_dir());
        if rule.access().is_grant() {
            return none(NoRemedy::HeldByGrant);
        } else if !is_hook || !target.starts_with(path) {
            return none(NoRemedy::Rule);
        }
        let choices = vec![Flag::Overlay(path.to_owned(), Vec::new())];
        return Remedy { choices, obstacle: NoRemedy::NoOverlay, by_hand: Some(Flag::grant(path)) };
    }

    let is_new = !target.exists();
    let subject = if is_new { target } else { denial.path.as_path() };
    let is_in_temporary = denial.path.parent().is_some_and(is_temporary);
    let is_safe = || places.is_safe_to_grant(target) && !is_partly_granted(target, plan);
    let (mut choices, mut obstacle) = (Vec::new(), NoRemedy::NoOverlay);
    if is_in_temporary && !denial.path.exists() {
        choices.extend(denial.path.parent().map(|parent| Flag::Scratch(parent.into())));
    }
    match places.of(subject) {
        Area::OffLimits => obstacle = NoRemedy::OffLimits,
        _ if places.of(target) == Area::OffLimits => obstacle = NoRemedy::OffLimits,
        Area::GitDirectory => obstacle = NoRemedy::GitDirectory,
        Area::Cache | Area::Tool | Area::Elsewhere if is_safe() => {
            choices.push(Flag::grant(target));
        }
        Area::Personal | Area::Elsewhere if !is_temporary(target) => {
            choices.extend(among_personal_files(denial, target, places));
            obstacle = NoRemedy::Personal;
        }
        place => {
            let is_stream = matches!(denial.need, WriteTarget::Itself(kind) if kind != Kind::File && kind != Kind::Directory);
            choices.extend(overlay(target, places).filter(|_| !is_stream));
            // The guess creates an absent ~/.cache, so the next run names the directory it wants.
            let guess = (place == Area::Shared && is_new).then(|| own_directory(denial, target));
            choices.extend(guess.filter(|path| places.is_safe_to_grant(path)).map(Flag::WriteNew));
        }
    }
    let can_be_granted = !places.holds_home(target) && !target.starts_with("/proc");
    Remedy { choices, obstacle, by_hand: can_be_granted.then(|| Flag::grant(target)) }
}

/// A preset that grants only parts of a directory leaves the rest closed on purpose.
fn is_partly_granted(directory: &Path, plan: &Plan) -> bool {
    plan.rule_within(directory).is_some_and(|rule| rule.origin().starts_with("preset "))
}

/// Here only a new directory is safe to grant, and only a temporary file is safe to lose.
fn among_personal_files(denial: &Denial, target: &Path, places: &Places) -> Option<Flag> {
    if !target.exists() {
        let is_plain = !target.file_name().is_some_and(is_sensitive);
        return (is_plain && !places.is_in_a_checkout(target)).then(|| Flag::grant(target));
    }
    if denial.naming != NameKind::Temporary || denial.path.exists() {
        return None;
    }
    if places.home.as_deref() == Some(target) {
        return Some(Flag::Throwaway);
    }
    let entries = fs::read_dir(target).ok().filter(|_| places.is_for_checkouts(target))?.flatten();
    let others = entries.map(|entry| entry.path()).filter(|path| !path.is_symlink());
    let mut kept: Vec<PathBuf> = others.filter(|path| *path != places.root).collect();
    kept.sort();
    (kept.len() <= MOST_PROTECTED).then(|| Flag::Overlay(target.into(), kept))
}

/// An overlay on the nearest directory that exists.
fn overlay(target: &Path, places: &Places) -> Option<Flag> {
    let directory = target.ancestors().find(|directory| directory.is_dir())?;
    if places.home.as_deref() == Some(directory) {
        return Some(Flag::Throwaway);
    }
    let is_personal = places.of(directory) == Area::Personal || places.root.starts_with(directory);
    (!places.holds_home(directory) && (!is_personal || is_temporary(directory)))
        .then(|| Flag::Overlay(directory.into(), Vec::new()))
}

/// The directory that a program would have in a shared one, going by its name.
fn own_directory(denial: &Denial, shared: &Path) -> PathBuf {
    let name = denial.program.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    if shared.ends_with(".local") { shared.join("share").join(name) } else { shared.join(name) }
}

/// As the command line would add it. If the user's own file of that name is broken, nothing is
/// added, and so the preset is never advised.
fn with_preset(policy: Policy, name: &str) -> Policy {
    policy.clone().preset(name).load_own_presets().unwrap_or(policy)
}
