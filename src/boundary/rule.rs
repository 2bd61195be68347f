//! One rule of a boundary, and what must be at its path.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Access, Kind, Object};
use crate::text::{lossless, quote};

/// One rule of a plan. It holds for its path and beneath it, down to the next rule.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[serde(with = "lossless")]
    pub(crate) path: PathBuf,
    pub(crate) access: Access,
    pub(crate) origin: String,
    pub(crate) target: Target,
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

    /// Whether a launch has it without being asked.
    pub(crate) fn is_default(&self) -> bool {
        self.origin == "default"
    }
}

impl Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match self.access {
            Access::Write => "granted",
            Access::Overlay => "overlaid",
            Access::Scratch => "private",
            Access::Protect => "protected",
            Access::Hide => "hidden",
        };
        write!(out, "{state} by {} {} ({})", self.access.name(), quote(&self.path), self.origin)
    }
}

/// What the boundary must find at a rule's path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Target {
    /// This very object.
    Existing(Object),
    /// Anything of this kind, as the launch makes it after the plan was resolved.
    ToCreate(Kind),
    /// Nothing on the host. It is made in the overlay above: a file with this text, or a directory.
    InOverlay(Option<String>),
}

impl Target {
    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::Existing(Object { kind, .. }) | Self::ToCreate(kind) => *kind,
            Self::InOverlay(Some(_)) => Kind::File,
            Self::InOverlay(None) => Kind::Directory,
        }
    }
}
