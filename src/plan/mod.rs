//! What will be enforced: a policy, checked against the file system and reduced to plain data.
//! Every decision is made here. A backend only carries it out.

mod admission;
mod breadth;
mod defaults;
mod draft;
pub(crate) mod git;
mod home;
mod merge;
pub(crate) mod paths;
mod resolve;
#[cfg(target_os = "linux")]
pub(crate) mod ssh;
#[cfg(target_os = "linux")]
mod sys;
pub(crate) mod temp;
mod verdict;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(crate) use paths::{Kind, Object};
pub(crate) use resolve::resolve;
pub use verdict::Verdict;

use crate::policy::{Access, Isolation, Mode};
use crate::text::lossless;

/// A checked policy: absolute paths, no symlinks, and no rule that changes nothing.
///
/// A plan describes the files that were there when it was resolved. If one of its paths has been
/// replaced since, spawning fails, and the policy must be resolved again.
///
/// Its serialized form is how a plan reaches the helper. The fields are not for other readers.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    #[serde(with = "lossless")]
    pub(crate) root: PathBuf,
    pub(crate) platform: Platform,
    pub(crate) mode: Mode,
    pub(crate) opt_out: Option<OptOut>,
    /// In the order of `paths::order`, which puts everything beneath a path right after it.
    pub(crate) rules: Vec<Rule>,
    /// Can be opened for writing, though nothing there can be created or removed.
    pub(crate) devices: Vec<Place>,
    /// The caller could write the kernel's settings, so only the processes' part of `/proc` is usable.
    pub(crate) cover_proc: bool,
    pub(crate) copies: Vec<OwnCopy>,
    pub(crate) creations: Vec<Creation>,
    pub(crate) unenforced: Vec<Unenforced>,
    pub(crate) isolate: Vec<Isolation>,
    pub(crate) seccomp: bool,
    pub(crate) filters: Vec<Vec<u8>>,
    #[serde(skip)]
    pub(crate) warnings: Vec<String>,
    #[serde(skip)]
    pub(crate) home: Option<PathBuf>,
    #[serde(skip)]
    pub(crate) helper: Option<PathBuf>,
}

impl Plan {
    /// The root, resolved.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The mode that will enforce the plan. Never [`Mode::Auto`], unless the project opted out.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// False where the project opted out, and on a platform that cannot contain a command.
    pub fn is_contained(&self) -> bool {
        self.opt_out.is_none() && self.platform != Platform::Other
    }

    /// The rules, each one before those beneath it.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// The defaults, and the built-in presets' incidental protections, that will not hold.
    pub fn unenforced(&self) -> &[Unenforced] {
        &self.unenforced
    }

    /// What the `inbounds` binary would print before it started the command.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The deepest rule at or above a resolved path.
    pub(crate) fn rule_for(&self, path: &Path) -> Option<&Rule> {
        self.rules_above(path).next()
    }

    /// The rules at or above a resolved path, deepest first.
    pub(crate) fn rules_above(&self, path: &Path) -> impl Iterator<Item = &Rule> {
        path.ancestors().filter_map(|ancestor| {
            let found = self.rules.binary_search_by(|rule| paths::order(&rule.path, ancestor));
            found.ok().map(|index| &self.rules[index])
        })
    }

    /// A rule at or beneath a resolved path.
    pub(crate) fn rule_within(&self, path: &Path) -> Option<&Rule> {
        let index = self.rules.partition_point(|rule| paths::order(&rule.path, path).is_lt());
        self.rules.get(index).filter(|rule| paths::within(&rule.path, path))
    }

    /// Whether the command finds something else in place of what the host has at a resolved path.
    pub(crate) fn covers(&self, path: &Path) -> bool {
        self.rule_for(path).is_some_and(|rule| rule.access.covers())
    }

    /// The plan without what a launch would have to create, for a trial that leaves no trace.
    pub(crate) fn rehearsal(&self) -> Self {
        let mut plan = self.clone();
        plan.creations.clear();
        plan.rules.retain(|rule| rule.object.id.is_some());
        plan
    }
}

/// The kind of enforcement that a plan is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Platform {
    Linux,
    MacOs,
    /// Policies are checked there, and contained commands are refused.
    Other,
}

impl Platform {
    pub(crate) const HOST: Self = if cfg!(target_os = "linux") {
        Self::Linux
    } else if cfg!(target_os = "macos") {
        Self::MacOs
    } else {
        Self::Other
    };
}

/// One rule of a plan. It holds for its path and beneath it, down to the next rule.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[serde(with = "lossless")]
    pub(crate) path: PathBuf,
    pub(crate) access: Access,
    pub(crate) origin: String,
    pub(crate) object: Object,
}

impl Rule {
    /// The path, resolved.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What the rule does there.
    pub fn access(&self) -> Access {
        self.access
    }

    /// Who asked for it: `root`, `default`, `flag`, `preset NAME` or `policy FILE`.
    pub fn origin(&self) -> &str {
        &self.origin
    }
}

/// A rule that nobody asked for by name, and that will not hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Unenforced {
    #[serde(with = "lossless")]
    pub(crate) path: PathBuf,
    pub(crate) access: Access,
    pub(crate) origin: String,
    pub(crate) reason: String,
}

impl Unenforced {
    /// The path that the rule is for.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What the rule would have done.
    pub fn access(&self) -> Access {
        self.access
    }

    /// Why it cannot, in words.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OptOut {
    #[serde(with = "lossless")]
    pub(crate) policy: PathBuf,
}

/// A resolved path, and what was there.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Place {
    #[serde(with = "lossless")]
    pub(crate) path: PathBuf,
    pub(crate) object: Object,
}

/// A file that the command sees as a read-only copy of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OwnCopy {
    pub(crate) place: Place,
    pub(crate) content: Vec<u8>,
}

/// Something that a real launch makes first, along with its missing parents.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Creation {
    #[serde(with = "lossless")]
    pub(crate) path: PathBuf,
    /// A file's content. Without it, a directory is made.
    pub(crate) content: Option<String>,
    pub(crate) mode: u16,
    /// Nobody asked for it: it goes to its parent's owner, and failing to make it stops nothing.
    pub(crate) incidental: bool,
}
