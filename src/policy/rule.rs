//! One rule as it was asked for, by a flag, a policy file or a preset.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;

use crate::boundary::Access;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum IfMissing {
    Error,
    Skip,
    Create,
    CreateFile(String),
}

/// Who asked for a rule. Those with a name hold their whole label, such as `preset cargo`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    Root,
    Default,
    BuiltIn(Arc<str>),
    Preset(Arc<str>),
    File(Arc<str>),
    Flag,
}

impl Origin {
    /// On one path, the higher rank wins.
    pub(crate) fn rank(&self) -> u8 {
        match self {
            Self::Root | Self::Default => 0,
            Self::BuiltIn(_) | Self::Preset(_) => 1,
            Self::File(_) | Self::Flag => 2,
        }
    }

    /// Whether the user wrote the rule, in a flag, a policy or a preset of their own.
    pub(crate) fn is_users(&self) -> bool {
        match self {
            Self::Preset(_) | Self::File(_) | Self::Flag => true,
            Self::Root | Self::Default | Self::BuiltIn(_) => false,
        }
    }
}

impl Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Root => "root",
            Self::Default => "default",
            Self::Flag => "flag",
            Self::BuiltIn(label) | Self::Preset(label) | Self::File(label) => label,
        })
    }
}

/// What becomes of a launch when a rule cannot hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Need {
    /// It goes on, and the rule is listed as unenforced.
    Incidental,
    /// As `Incidental`, with a warning.
    Wanted,
    /// It is refused.
    Required,
}

/// A part of a built-in preset that depends on the host, and so is code instead of data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Computed {
    /// Grant the repository's git directory.
    GitDirectory,
    /// Protect git's configuration as well as its hooks.
    GitConfiguration,
    /// Overlay git's hooks instead of protecting them.
    HooksOverlay,
    /// Keep a person's own files and the repository read-only beneath an overlay.
    OwnFilesReadOnly,
    /// Allow the graphics and compute devices.
    GpuDevices,
}

/// What a request's path stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Naming {
    Literal(IfMissing),
    /// A pattern, without the matches of these other patterns.
    Pattern {
        except: Vec<PathBuf>,
    },
}

/// One rule as it was asked for.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) path: PathBuf,
    pub(crate) naming: Naming,
    pub(crate) access: Access,
    pub(crate) origin: Origin,
    pub(crate) need: Need,
    /// The need is only `Incidental` while the directory is absent or empty. This is for a daemon's
    /// directory, which an earlier launch may have made as a placeholder.
    pub(crate) optional_while_empty: bool,
}
