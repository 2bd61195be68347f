//! The vocabulary that flags, policy files and plans share.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// What a rule does to a path, from the most lenient to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Access {
    /// Writable.
    Write,
    /// Replaced by a private, empty, writable directory.
    Scratch,
    /// Read-only.
    Protect,
    /// Empty and read-only.
    Hide,
}

impl Access {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Scratch => "scratch",
            Self::Protect => "protect",
            Self::Hide => "hide",
        }
    }

    pub(crate) fn is_writable(self) -> bool {
        matches!(self, Self::Write | Self::Scratch)
    }

    /// Whether the command sees something else in place of the host's files.
    pub(crate) fn covers(self) -> bool {
        matches!(self, Self::Hide | Self::Scratch)
    }
}

/// The layers that enforce a plan on Linux. SECURITY.md has what each guarantees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// Read-only mounts and Landlock.
    Full,
    /// Landlock alone, for hosts that forbid user namespaces.
    Landlock,
    /// Read-only mounts alone, for commands that start a sandbox of their own.
    Mounts,
    /// `Full` where it works, and otherwise the single layer that does.
    Auto,
}

impl Mode {
    pub(crate) const ALL: [Self; 4] = [Self::Full, Self::Landlock, Self::Mounts, Self::Auto];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Landlock => "landlock",
            Self::Mounts => "mounts",
            Self::Auto => "auto",
        }
    }

    pub(crate) fn has_mounts(self) -> bool {
        self != Self::Landlock
    }

    pub(crate) fn has_landlock(self) -> bool {
        self != Self::Mounts
    }
}

/// Something other than files that a command can be cut off from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Isolation {
    /// Every network but a loopback of its own.
    Network,
    /// UNIX sockets made outside, except at writable paths.
    Sockets,
    /// Signals to processes outside.
    Signals,
}

impl Isolation {
    pub(crate) const ALL: [Self; 3] = [Self::Network, Self::Sockets, Self::Signals];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Network => "network",
            Self::Sockets => "sockets",
            Self::Signals => "signals",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum IfMissing {
    Error,
    Skip,
    Create,
    CreateFile(String),
}

/// Who asked for a rule.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    Root,
    Default,
    BuiltIn(&'static str),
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
        matches!(self, Self::Preset(_) | Self::File(_) | Self::Flag)
    }
}

impl Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => out.write_str("root"),
            Self::Default => out.write_str("default"),
            Self::BuiltIn(name) => write!(out, "preset {name}"),
            Self::Preset(name) => write!(out, "preset {name}"),
            Self::File(name) => write!(out, "policy {name}"),
            Self::Flag => out.write_str("flag"),
        }
    }
}

/// One rule as it was asked for.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) path: PathBuf,
    pub(crate) access: Access,
    pub(crate) if_missing: IfMissing,
    pub(crate) origin: Origin,
}
