//! Collecting restrictions. No failure to look at a path passes for the absence of that path.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use crate::boundary::{Access, Kind, Obstacle, Place};
use crate::error::describe;
use crate::host::permissions::belongs_to_another;
use crate::host::walk::Reach;
use crate::host::{Found, look, unless_absent, walk};
use crate::paths::within;
use crate::plan::Advice;
use crate::plan::candidate::{Candidate, Claim, Lookup, Outcome, Scope, failed_look_up};
use crate::plan::grants::Grants;
use crate::plan::site::Site;
use crate::policy::{Need, Origin};

/// The kinds of rule that cannot let the command change the host's files.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Limit {
    Overlay,
    Scratch,
    Protect,
    Hide,
}

impl Limit {
    pub(super) fn of(access: Access) -> Option<Self> {
        [Self::Overlay, Self::Scratch, Self::Protect, Self::Hide]
            .into_iter()
            .find(|limit| limit.access() == access)
    }

    pub(super) fn access(self) -> Access {
        match self {
            Self::Overlay => Access::Overlay,
            Self::Scratch => Access::Scratch,
            Self::Protect => Access::Protect,
            Self::Hide => Access::Hide,
        }
    }
}

/// A claim that cannot hold write access. A fault in this folder can lose a restriction, but it
/// cannot grant the host's files.
#[derive(Clone)]
pub(super) struct Restriction {
    pub(super) limit: Limit,
    pub(super) origin: Origin,
    pub(super) need: Need,
    pub(super) scope: Scope,
}

impl Restriction {
    pub(super) fn protect(origin: &Origin, need: Need, scope: Scope) -> Self {
        Self { limit: Limit::Protect, origin: origin.clone(), need, scope }
    }

    pub(super) fn needing(&self, need: Need) -> Self {
        Self { need, ..self.clone() }
    }

    /// The outcome where the path could not be looked up. `stops_command` says that the cause is
    /// another user's closed directory, which the command cannot enter either.
    pub(super) fn after_failure(&self, why: Obstacle, stops_command: bool) -> Lookup {
        Lookup::Settled(match self.need {
            _ if stops_command && !self.origin.is_users() => Outcome::Unenforced(why),
            Need::Incidental | Need::Wanted => Outcome::UnenforcedWithWarning(why),
            Need::Required => Outcome::Refused(why),
        })
    }
}

/// What has been collected besides the candidates.
#[derive(Default)]
pub(in crate::plan) struct Remarks {
    pub(in crate::plan) warnings: Vec<String>,
    pub(in crate::plan) advice: Vec<Advice>,
    /// Symlinks that a `..` follows, and that an earlier run may have made under other grants.
    pub(in crate::plan) suspect_links: Vec<PathBuf>,
    /// The resolved directories that git takes hooks from, each with a git directory that does so.
    pub(in crate::plan) hooks: BTreeMap<PathBuf, PathBuf>,
}

/// Takes restrictions in. It gives them out only at the end of a round, so the order of the steps
/// in a round does not matter.
pub(super) struct Collector<'a> {
    pub(super) site: &'a Site,
    pub(super) grants: &'a Grants,
    pub(super) remarks: Remarks,
    candidates: Vec<Candidate>,
}

impl<'a> Collector<'a> {
    pub(super) fn new(site: &'a Site, grants: &'a Grants) -> Self {
        Self { site, grants, remarks: Remarks::default(), candidates: Vec::new() }
    }

    pub(super) fn end_round(&mut self) -> Vec<Candidate> {
        std::mem::take(&mut self.candidates)
    }

    pub(super) fn warn(&mut self, warning: String) {
        self.remarks.warnings.push(warning);
    }

    /// Adds a restriction, and protects the symlinks on the way to its path.
    pub(super) fn add(
        &mut self,
        path: PathBuf,
        rule: &Restriction,
        lookup: Lookup,
        links: &[Place],
    ) {
        self.protect_links(links, rule);
        let Restriction { limit, origin, need, scope } = rule.clone();
        let claim = Claim { access: limit.access(), origin, need, scope };
        self.candidates.push(Candidate::new(path, claim, lookup, links));
    }

    /// A link that could be replaced would send the command, or the next run, somewhere else.
    pub(super) fn protect_links(&mut self, links: &[Place], rule: &Restriction) {
        let scope = if rule.scope.is_wide() { Scope::WRITABLE } else { rule.scope };
        let need = if rule.need == Need::Required { Need::Required } else { Need::Incidental };
        for Place { path, object } in links {
            let protection = Restriction::protect(&rule.origin, need, scope);
            self.add(path.clone(), &protection, Lookup::Found(*object), &[]);
        }
    }

    /// Adds a restriction on an absolute path, unless that is absent.
    pub(super) fn add_if_present(&mut self, path: &Path, rule: &Restriction) {
        match self.find(path, rule) {
            Some(Found { path, object: Some(object), links, .. }) => {
                self.add(path, rule, Lookup::Found(object), &links);
            }
            Some(Found { links, .. }) => self.protect_links(&links, rule),
            None => {}
        }
    }

    /// Resolves an absolute path that `rule` depends on. A failure is that rule's outcome.
    pub(super) fn find(&mut self, path: &Path, rule: &Restriction) -> Option<Found> {
        self.or_fail(unless_absent(self.site.resolver.find(path)), path, rule).flatten()
    }

    /// As `find`, for a path that the command must not be able to create either.
    pub(super) fn reach(&mut self, path: &Path, rule: &Restriction) -> Option<Reach> {
        self.or_fail(self.site.resolver.reach(path), path, rule)
    }

    /// The result of reading `path`. A failure is the outcome of `rule`, which needed that result.
    pub(super) fn or_fail<T>(
        &mut self,
        read: io::Result<T>,
        path: &Path,
        rule: &Restriction,
    ) -> Option<T> {
        read.map_err(|cause| self.fail(path, rule, &cause)).ok()
    }

    /// Adds a restriction whose path could not be looked up or read.
    pub(super) fn fail(&mut self, path: &Path, rule: &Restriction, cause: &io::Error) {
        // Walk there again, to learn the links on the way and the last object that can be reached.
        let (mut links, mut reached): (Vec<Place>, Vec<Place>) = Default::default();
        let mut stopped_in: Option<PathBuf> = None;
        let walked = walk(path, true, &mut |step: &Path| {
            let entry =
                look(step).inspect_err(|_| stopped_in = step.parent().map(Path::to_owned))?;
            let list = if entry.0.kind == Kind::Symlink { &mut links } else { &mut reached };
            list.push(Place { path: step.to_owned(), object: entry.0 });
            Ok(entry)
        });
        let last = walked.ok().map(|found| found.path).or(stopped_in);
        let closed = match cause.kind() {
            io::ErrorKind::PermissionDenied => {
                reached.into_iter().rfind(|place| Some(&place.path) == last.as_ref())
            }
            _ => None,
        };
        let stops_command = closed.as_ref().is_some_and(|place| belongs_to_another(&place.path));
        // With no rule in force, the command could open the closed directory with chmod, or
        // replace a link, and then reach the path. So those are protected instead.
        links.extend(closed.filter(|place| !within(&self.site.root, &place.path)));
        let protection = Restriction::protect(&rule.origin, Need::Incidental, Scope::GRANTED);
        self.protect_links(&links, &protection);
        let lookup = rule.after_failure(failed_look_up(cause), stops_command);
        self.add(path.to_owned(), rule, lookup, &[]);
    }
}

/// The same failure, saying what was being done.
pub(super) fn while_trying(to: impl std::fmt::Display, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("{to}: {}", describe(&cause)))
}

#[cfg(test)]
mod tests {
    use super::{Lookup, Need, Obstacle, Origin, Outcome, Restriction, Scope};

    #[test]
    fn a_failed_look_up_is_never_taken_for_absence() {
        let (why, preset) = (Obstacle::new("it failed", "try again"), Origin::BuiltIn("p".into()));
        let (refused, listed) = (Outcome::Refused(why.clone()), Outcome::Unenforced(why.clone()));
        let warned = Outcome::UnenforcedWithWarning(why.clone());
        for (origin, need, plain, closed_by_another) in [
            (&Origin::Flag, Need::Required, &refused, &refused),
            (&preset, Need::Incidental, &warned, &listed),
            (&preset, Need::Required, &refused, &listed),
        ] {
            for (stops_command, expected) in [(false, plain), (true, closed_by_another)] {
                let rule = Restriction::protect(origin, need, Scope::EVERYWHERE);
                let found = rule.after_failure(why.clone(), stops_command);
                assert!(
                    matches!(&found, Lookup::Settled(outcome) if outcome == expected),
                    "{found:?}"
                );
            }
        }
    }
}
