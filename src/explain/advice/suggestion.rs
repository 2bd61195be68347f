//! An option that the advice can suggest.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use crate::policy::Policy;
use crate::text::quote;

/// Ordered as the advice lists them. `Throwaway` and the later ones discard writes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Suggestion {
    Preset(String),
    Grant(PathBuf),
    /// It overlays the home directory but not a person's own files, as `--overlay ~` would.
    Throwaway,
    /// With the entries that must stay read-only, so that no change to them is lost.
    Overlay(PathBuf, Vec<PathBuf>),
    Scratch(PathBuf),
}

impl Suggestion {
    pub(super) fn discards_writes(&self) -> bool {
        *self >= Self::Throwaway
    }

    pub(super) fn path(&self) -> Option<&Path> {
        match self {
            Self::Preset(_) | Self::Throwaway => None,
            Self::Grant(path) | Self::Overlay(path, _) | Self::Scratch(path) => Some(path),
        }
    }

    /// As the command line would add it. This fails for a preset of the user's that is broken.
    pub(super) fn added_to(&self, policy: &Policy) -> Option<Policy> {
        let policy = policy.clone();
        Some(match self {
            Self::Preset(name) => policy.preset(name).load_own_presets().ok()?,
            Self::Grant(path) if path.exists() => policy.write(path),
            Self::Grant(path) => policy.write_new(path),
            Self::Throwaway => policy.preset("throwaway").load_own_presets().ok()?,
            Self::Overlay(path, kept) => kept.iter().fold(policy.overlay(path), Policy::protect),
            Self::Scratch(path) => policy.scratch(path),
        })
    }
}

/// As it is typed in a shell.
impl Display for Suggestion {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Preset(name) => write!(out, "--preset {}", quote(name)),
            Self::Grant(path) if path.exists() => write!(out, "--write {}", quote(path)),
            Self::Grant(path) => write!(out, "--write-new {}", quote(path)),
            Self::Throwaway => write!(out, "--preset throwaway"),
            Self::Overlay(path, kept) => {
                write!(out, "--overlay {}", quote(path))?;
                kept.iter().try_for_each(|path| write!(out, " --protect {}", quote(path)))
            }
            Self::Scratch(path) => write!(out, "--scratch {}", quote(path)),
        }
    }
}
