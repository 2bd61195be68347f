//! The public terms of a boundary: the kinds of rule, the modes and the isolations.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

/// What a rule does to a path. They are ordered from the most lenient to the strictest: write,
/// overlay, scratch, protect, hide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// Looks as it is and takes writes, which end with the command.
    Overlay,
}

impl Access {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Overlay => "overlay",
            Self::Scratch => "scratch",
            Self::Protect => "protect",
            Self::Hide => "hide",
        }
    }

    /// Whether a write succeeds there, whether or not the host sees it.
    pub(crate) fn is_writable(self) -> bool {
        match self {
            Self::Write | Self::Overlay | Self::Scratch => true,
            Self::Protect | Self::Hide => false,
        }
    }

    /// Whether the command can change the host's files there.
    pub(crate) fn is_grant(self) -> bool {
        match self {
            Self::Write => true,
            Self::Overlay | Self::Scratch | Self::Protect | Self::Hide => false,
        }
    }

    /// Whether the command meets another file system there, in place of the host's.
    pub(crate) fn covers(self) -> bool {
        match self {
            Self::Overlay | Self::Scratch | Self::Hide => true,
            Self::Write | Self::Protect => false,
        }
    }

    /// Whether the host's files there are out of the command's sight.
    pub(crate) fn conceals(self) -> bool {
        match self {
            Self::Scratch | Self::Hide => true,
            Self::Write | Self::Overlay | Self::Protect => false,
        }
    }

    fn strictness(self) -> u8 {
        match self {
            Self::Write => 0,
            Self::Overlay => 1,
            Self::Scratch => 2,
            Self::Protect => 3,
            Self::Hide => 4,
        }
    }
}

impl Ord for Access {
    fn cmp(&self, other: &Self) -> Ordering {
        self.strictness().cmp(&other.strictness())
    }
}

impl PartialOrd for Access {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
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
