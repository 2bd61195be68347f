//! A request together with what the host has at its path, and the outcome that `decide` gives it.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use crate::boundary::Access::{self, Hide, Overlay, Protect, Scratch, Write};
use crate::boundary::{Creation, Object, Obstacle, Place, Target};
use crate::error::{Error, describe, error};
use crate::policy::{Need, Origin};
use crate::text::quote;

/// What is asked for at a path, by whom, and how firmly.
#[derive(Clone, Debug)]
pub(super) struct Claim {
    pub(super) access: Access,
    pub(super) origin: Origin,
    pub(super) need: Need,
    pub(super) scope: Scope,
}

impl Claim {
    /// `otherwise` is the claim that would decide the path. With none, the path is read-only.
    pub(super) fn applies_over(&self, otherwise: Option<&Self>) -> bool {
        // Inside the user's --hide or --scratch, a built-in preset's grants apply, and its other
        // rules do not.
        let yields_to_user = matches!(self.origin, Origin::BuiltIn(_))
            && !self.access.is_grant()
            && otherwise.is_some_and(|other| other.access.conceals() && other.origin.is_users());
        !yields_to_user && self.scope.0.contains(&otherwise.map_or(Protect, |other| other.access))
    }
}

/// A claim applies only where its path would otherwise have one of these accesses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Scope(pub(super) &'static [Access]);

impl Scope {
    pub(super) const EVERYWHERE: Self = Self(&[Write, Overlay, Scratch, Protect, Hide]);
    /// Where the host's files would be seen. Such a claim uncovers nothing.
    pub(super) const VISIBLE: Self = Self(&[Write, Overlay, Protect]);
    /// Where the host's files would be seen and take writes.
    pub(super) const WRITABLE: Self = Self(&[Write, Overlay]);
    /// Where the command could change the host's files.
    pub(super) const GRANTED: Self = Self(&[Write]);
    /// Where a write would succeed and be lost.
    pub(super) const DISCARDED: Self = Self(&[Overlay, Scratch]);
    /// Where the host's files would be out of sight.
    pub(super) const CONCEALED: Self = Self(&[Scratch, Hide]);
    pub(super) const OVERLAID: Self = Self(&[Overlay]);
    pub(super) const IN_SCRATCH: Self = Self(&[Scratch]);
    pub(super) const READ_ONLY: Self = Self(&[Protect]);

    /// Whether it is `WRITABLE` or wider, as the scope of every rule that the user wrote is.
    pub(super) fn is_wide(self) -> bool {
        self.0.contains(&Write) && self.0.contains(&Overlay)
    }
}

/// What came of looking for a path.
#[derive(Clone, Debug)]
pub(super) enum Lookup {
    Found(Object),
    /// Nothing is there, and the rule needs the launch to make it.
    ToCreate(Creation),
    /// Nothing is there, and the rule is needed only if the command could make the path itself.
    Placeholder(Placeholder),
    /// What is there cannot take this rule.
    Unsuitable(Obstacle),
    /// The other rules cannot change the outcome: the path is absent, or the look-up failed.
    Settled(Outcome),
}

#[derive(Clone, Debug)]
pub(super) enum Placeholder {
    Possible(Creation),
    /// It would lie in another user's directory. The command could move this directory, at or
    /// above that one, aside and make the path in a new one.
    ImpossibleBeneath(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// It is a rule.
    Enforced(Target),
    /// It is a rule, through a symlink that a confined command could have made.
    Redirected(Target, Obstacle),
    /// Another rule covers it or overrides it.
    Redundant,
    /// Its path is absent.
    Skipped,
    /// Its path is absent, and the command could make it there.
    SkippedWithWarning(Obstacle),
    Unenforced(Obstacle),
    UnenforcedWithWarning(Obstacle),
    /// Its path cannot be used.
    Refused(Obstacle),
    /// The mode cannot enforce it.
    Unenforceable(Obstacle),
}

#[derive(Clone, Debug)]
pub(super) struct Candidate {
    /// Resolved, unless the look-up failed.
    pub(super) path: PathBuf,
    pub(super) claim: Claim,
    pub(super) lookup: Lookup,
    /// The symlinks on the way to it.
    pub(super) links: Vec<PathBuf>,
}

impl Candidate {
    pub(super) fn new(path: PathBuf, claim: Claim, lookup: Lookup, links: &[Place]) -> Self {
        Self { path, claim, lookup, links: links.iter().map(|link| link.path.clone()).collect() }
    }

    /// Whether its path exists, or will once the launch has made it.
    pub(super) fn will_exist(&self) -> bool {
        matches!(self.lookup, Lookup::Found(_) | Lookup::ToCreate(_))
    }

    /// Whether it asks to open a path on the host, whether or not it wins.
    pub(super) fn is_grant(&self) -> bool {
        self.claim.access.is_grant() && self.will_exist()
    }
}

/// A failed look-up as the obstacle to a rule.
pub(super) fn failed_look_up(cause: &io::Error) -> Obstacle {
    let remedy = match cause.kind() {
        io::ErrorKind::PermissionDenied => "check who may read it and enter its parents",
        _ => "check the path",
    };
    Obstacle::new(describe(cause), remedy)
}

/// "cannot VERB PATH (ORIGIN): WHY", the form of every refusal of a rule and of every warning of one.
pub(super) fn refusal(access: Access, path: &Path, origin: &Origin, why: impl Display) -> Error {
    let verb = match access {
        Access::Write => "allow writes to",
        Access::Scratch => "make scratch space of",
        Access::Overlay | Access::Protect | Access::Hide => access.name(),
    };
    let origin = match origin {
        Origin::Flag | Origin::Root => String::new(),
        other => format!(" ({other})"),
    };
    error!(Path, "cannot {verb} {}{origin}: {why}", quote(path))
}
