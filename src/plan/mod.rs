//! What will be enforced: a policy, checked against the file system and reduced to plain data.
//!
//! A request becomes one of the `grants` or one of the `restrictions`, which are found in that
//! order. `decide` gives each an outcome, and the result is a `Spec`, which the boundary only
//! carries out. `resolve` takes those steps.

mod candidate;
mod decide;
mod grants;
mod home;
mod outcome;
mod projects;
mod resolve;
pub(crate) mod restrictions;
mod site;
mod spelling;
mod verdict;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::resolve::resolve;
pub use self::verdict::Verdict;
use crate::boundary::{Access, Creation, Mode, Platform, Rule, Spec};
use crate::text::{Word, lossless};

pub(crate) const SHARED_MEMORY: &str = "/dev/shm";

/// How the name of our temporary directory starts inside a git directory, where `git clean` spares it.
pub(crate) const TEMP_IN_GIT: &str = "inbounds-tmp";

/// A checked policy: absolute paths, no symlinks, and no rule that changes nothing.
///
/// A plan describes the files that were there when it was resolved. If one of its rules' paths has
/// been replaced since, spawning fails, and the policy must be resolved again. A symlink that is
/// not itself a rule is not looked at again: the rule stays on what it led to.
///
/// Its serialized form is how a plan reaches the helper, and only the same version of inbounds
/// reads it. A malformed one is refused, but trust it no more than a policy: it can grant a
/// directory or opt out.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    #[serde(with = "lossless")]
    pub(crate) root: PathBuf,
    pub(crate) state: State,
    /// What a launch makes on the host before it confines the command.
    pub(crate) creations: Vec<Creation>,
    pub(crate) unenforced: Vec<Unenforced>,
    pub(crate) options: LaunchOptions,
    /// The paths of the user's own rules, redundant ones included.
    #[serde(with = "lossless::list")]
    pub(crate) named: Vec<PathBuf>,
    #[serde(with = "lossless::optional")]
    pub(crate) home: Option<PathBuf>,
    // The rest is for the caller, and does not reach the helper.
    #[serde(skip)]
    pub(crate) skipped: Vec<Skipped>,
    #[serde(skip)]
    pub(crate) warnings: Vec<String>,
    #[serde(skip)]
    pub(crate) helper: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum State {
    Contained(#[serde(deserialize_with = "Spec::deserialize_checked")] Spec),
    /// `policy` is the file that says so, and `mode` the one that was asked for.
    OptedOut {
        #[serde(with = "lossless")]
        policy: PathBuf,
        mode: Mode,
    },
}

/// What a launch does besides confining the command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LaunchOptions {
    pub(crate) variables: Vec<Setting>,
    /// An inherited variable is removed if its name starts with one of these.
    pub(crate) removed_prefixes: Vec<String>,
    pub(crate) kill_leftovers: bool,
    pub(crate) snapshot: Option<Snapshots>,
    pub(crate) watch: bool,
    /// The symlinks through which hidden paths were named. What replaces one is hidden.
    pub(crate) links_to_hidden: Vec<Word>,
    /// The time between checkpoints. `None` where there are none, as without `watch` or `snapshot`.
    pub(crate) checkpoint_every: Option<Duration>,
    /// With a time limit, `kill_leftovers` is set too.
    pub(crate) timeout: Option<Duration>,
}

/// A variable that the policy sets for the command, or removes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Setting {
    pub(crate) name: Word,
    /// Its value, cut wherever the command's `TMPDIR` goes, which only the launch knows.
    pub(crate) pieces: Option<Vec<Word>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Snapshots {
    #[serde(with = "lossless")]
    pub(crate) store: PathBuf,
    /// The root's git directories that are granted outside it. Each gets snapshots of its own.
    pub(crate) git_directories: Vec<Word>,
}

impl Plan {
    fn new(root: PathBuf, state: State) -> Self {
        Self {
            root,
            state,
            creations: Vec::new(),
            unenforced: Vec::new(),
            options: LaunchOptions::default(),
            skipped: Vec::new(),
            warnings: Vec::new(),
            named: Vec::new(),
            home: None,
            helper: None,
        }
    }

    /// The root, resolved.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The mode that will enforce the plan. Never [`Mode::Auto`], unless the project opted out.
    pub fn mode(&self) -> Mode {
        match &self.state {
            State::Contained(spec) => spec.layers().mode(),
            State::OptedOut { mode, .. } => *mode,
        }
    }

    /// False where the project opted out, and on a platform that cannot contain a command.
    pub fn is_contained(&self) -> bool {
        self.spec().is_some_and(|spec| spec.enforcer.platform != Platform::Other)
    }

    /// The rules, each one before those beneath it.
    pub fn rules(&self) -> &[Rule] {
        self.spec().map_or(&[], |spec| &spec.rules)
    }

    /// The defaults, and the built-in presets' incidental rules, that will not hold.
    pub fn unenforced(&self) -> &[Unenforced] {
        &self.unenforced
    }

    /// What the `inbounds` binary would print before it started the command.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// What the backend gets, unless the project opted out.
    pub(crate) fn spec(&self) -> Option<&Spec> {
        match &self.state {
            State::Contained(spec) => Some(spec),
            State::OptedOut { .. } => None,
        }
    }

    /// The deepest rule at or above a resolved path.
    pub(crate) fn rule_for(&self, path: &Path) -> Option<&Rule> {
        self.spec()?.rule_for(path)
    }

    /// A rule at or beneath a resolved path.
    pub(crate) fn rule_within(&self, path: &Path) -> Option<&Rule> {
        self.spec()?.rules_within(path).first()
    }

    /// A new plan without the rules that `is_dropped` picks, and those rules.
    pub(crate) fn without(self, is_dropped: impl Fn(&Rule) -> bool) -> (Self, Vec<Rule>) {
        let Some(spec) = self.spec() else { return (self, Vec::new()) };
        let dropped = spec.rules.iter().filter(|rule| is_dropped(rule)).cloned().collect();
        (Self { state: State::Contained(spec.without(is_dropped)), ..self }, dropped)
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

/// A warning that depends on which rules win.
enum Advice {
    UnlessGranted {
        path: PathBuf,
        warning: String,
    },
    /// For a path that is read-only through a rule with the origin `by`.
    IfProtected {
        path: PathBuf,
        by: String,
        warning: String,
    },
}

impl Advice {
    fn into_warning(self, spec: &Spec) -> Option<String> {
        match self {
            Self::UnlessGranted { path, warning } => {
                (!spec.access_at(&path).is_grant()).then_some(warning)
            }
            Self::IfProtected { path, by, warning } => spec
                .rule_for(&path)
                .is_some_and(|rule| rule.access == Access::Protect && rule.origin == by)
                .then_some(warning),
        }
    }
}

/// A request whose path is absent, and that was allowed to be left out.
#[derive(Clone, Debug)]
pub(crate) struct Skipped {
    pub(crate) path: PathBuf,
    pub(crate) access: Access,
    pub(crate) origin: String,
}
