//! A request together with what the host has at its path: what `gather` gives and `decide` takes.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::boundary::{Access, Creation, Object, Obstacle};
use crate::error::{Error, error};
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

/// Where a claim applies, going by the access that its path would have without it. The order of
/// the variants only breaks ties between claims that are otherwise equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    /// Where the command could change the host's files.
    Granted,
    /// As `Granted`, for a wider claim whose path leads through a symlink that a run could have made.
    GrantedBehindLink,
    /// Where an overlay would take the writes.
    Overlaid,
    /// Where a write would be lost, in an overlay or in scratch space.
    Private,
    /// As `Private`, but not in scratch space that the user asked for.
    PrivateUnlessUserConceals,
    /// Where the host's files would be seen and take writes.
    Writable,
    /// Where the host's files would be seen. Such a claim uncovers nothing.
    Visible,
    /// Anywhere but inside what the user asked to hide or to replace by scratch space.
    UnlessUserConceals,
    Everywhere,
}

impl Scope {
    /// `otherwise` is the claim that would decide the path. With none, the path is read-only.
    pub(super) fn admits(self, otherwise: Option<&Claim>) -> bool {
        let access = otherwise.map_or(Access::Protect, |claim| claim.access);
        let is_private = access.is_writable() && !access.is_grant();
        let user_conceals = access.conceals() && otherwise.is_some_and(|by| by.origin.is_users());
        match self {
            Self::Granted | Self::GrantedBehindLink => access.is_grant(),
            Self::Overlaid => access == Access::Overlay,
            Self::Private => is_private,
            Self::PrivateUnlessUserConceals => is_private && !user_conceals,
            Self::Writable => access.is_writable() && !access.conceals(),
            Self::Visible => !access.conceals(),
            Self::UnlessUserConceals => !user_conceals,
            Self::Everywhere => true,
        }
    }
}

/// What came of looking for a path.
#[derive(Clone, Debug)]
pub(super) enum Lookup {
    Found(Object),
    /// Nothing is there, and the rule may be left out.
    Absent,
    /// Nothing is there, and nothing can be made there while this directory above it stays in place.
    AbsentUntilMoved(PathBuf),
    /// Nothing is there, and the rule needs the launch to make it.
    ToCreate(Creation),
    /// Nothing is there. A placeholder is made if the command could otherwise make the path itself.
    CreateIfWritable(Creation),
    /// What is there cannot take this rule.
    Unsuitable(Obstacle),
    /// The look-up failed, so nobody knows what is there.
    Failed(Obstacle),
    /// It failed at another user's closed directory, where the command will be stopped too.
    ClosedByAnother(Obstacle),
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
    pub(super) fn new(path: PathBuf, claim: Claim, lookup: Lookup) -> Self {
        Self { path, claim, lookup, links: Vec::new() }
    }

    /// Whether it asks to open a path on the host that exists or will, whether or not it wins.
    pub(super) fn is_grant(&self) -> bool {
        self.claim.access.is_grant()
            && matches!(self.lookup, Lookup::Found(_) | Lookup::ToCreate(_))
    }
}

/// "cannot VERB PATH (ORIGIN): WHY", the form of every refusal of a rule and of every warning of one.
pub(crate) fn refusal(access: Access, path: &Path, origin: &Origin, why: impl Display) -> Error {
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
