//! What each platform and mode can enforce.

use serde::{Deserialize, Serialize};

use super::{Access, Isolation, Mode};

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

/// A mode other than `auto`: the choice has been made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Layers {
    Full,
    Landlock,
    Mounts,
}

impl Layers {
    pub(crate) fn of(mode: Mode) -> Option<Self> {
        match mode {
            Mode::Full => Some(Self::Full),
            Mode::Landlock => Some(Self::Landlock),
            Mode::Mounts => Some(Self::Mounts),
            Mode::Auto => None,
        }
    }

    pub(crate) fn mode(self) -> Mode {
        match self {
            Self::Full => Mode::Full,
            Self::Landlock => Mode::Landlock,
            Self::Mounts => Mode::Mounts,
        }
    }

    pub(crate) fn has_mounts(self) -> bool {
        match self {
            Self::Full | Self::Mounts => true,
            Self::Landlock => false,
        }
    }

    pub(crate) fn has_landlock(self) -> bool {
        match self {
            Self::Full | Self::Landlock => true,
            Self::Mounts => false,
        }
    }
}

/// A platform with its layers. What those can and cannot enforce is said here and nowhere else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Enforcer {
    pub(crate) platform: Platform,
    pub(crate) layers: Layers,
}

/// Why something cannot be enforced, and what to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Obstacle {
    pub(crate) cause: String,
    pub(crate) remedy: &'static str,
}

impl Obstacle {
    pub(crate) fn new(cause: impl Into<String>, remedy: &'static str) -> Self {
        Self { cause: cause.into(), remedy }
    }
}

impl Enforcer {
    /// What keeps a rule from holding. `in_writable` says that a rule above it takes writes.
    pub(crate) fn obstacle(self, access: Access, in_writable: bool) -> Option<Obstacle> {
        let full = "use --mode full";
        let (cause, remedy) = match (self.platform, access) {
            (_, Access::Write) | (Platform::Other, _) => return None,
            (Platform::MacOs, Access::Protect | Access::Hide) => return None,
            (Platform::MacOs, Access::Scratch | Access::Overlay) => {
                ("macOS has no private mounts", "grant the directory instead")
            }
            (Platform::Linux, _) if self.layers.has_mounts() => return None,
            (Platform::Linux, Access::Protect) if !in_writable => return None,
            (Platform::Linux, Access::Protect) => {
                ("mode landlock cannot protect a path inside a writable tree", full)
            }
            (Platform::Linux, Access::Hide | Access::Scratch) => {
                ("mode landlock cannot replace a path", full)
            }
            (Platform::Linux, Access::Overlay) => (
                "mode landlock cannot mount an overlay",
                "use --mode full (--scratch needs it too), or grant what the tool needs",
            ),
        };
        Some(Obstacle::new(cause, remedy))
    }

    /// Whether a FIFO or device on a read-only mount still takes writes. Landlock closes it,
    /// except beneath a rule that takes writes, as its grants cannot be cut back further down.
    pub(crate) fn leaves_streams_open(self, in_writable: bool) -> bool {
        self.platform == Platform::Linux && (in_writable || !self.layers.has_landlock())
    }

    /// What keeps an isolation from holding, on a kernel with this Landlock ABI (0 for none).
    pub(crate) fn obstacle_to(self, what: Isolation, abi: u32) -> Option<Obstacle> {
        let (name, mode) = (what.name(), self.layers.mode().name());
        let (in_mode, needed, release) = match what {
            Isolation::Network => (self.layers.has_mounts(), 0, ""),
            Isolation::Signals => (self.layers.has_landlock(), 6, "6.12"),
            Isolation::Sockets => (self.layers.has_landlock(), 9, "7.1"),
        };
        match self.platform {
            Platform::MacOs if what != Isolation::Network => Some(Obstacle::new(
                format!("macOS cannot enforce --isolate {name}"),
                "drop it, or use Linux",
            )),
            Platform::Linux if !in_mode => Some(Obstacle::new(
                format!("mode {mode} cannot isolate {name}"),
                "use --mode full, or drop the isolation",
            )),
            Platform::Linux if abi < needed => Some(Obstacle::new(
                format!(
                    "isolating {name} needs Landlock ABI {needed} (Linux {release}), and this \
                     kernel has ABI {abi}"
                ),
                "use a newer kernel, or drop the isolation",
            )),
            Platform::Linux | Platform::MacOs | Platform::Other => None,
        }
    }
}
