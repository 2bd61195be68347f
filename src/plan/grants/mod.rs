//! Everything that can make a path on the host writable: the root, the requests to write, the git
//! directory of the `git` preset, and the devices.

pub(super) mod devices;
mod git;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::candidate::{Candidate, Claim, Lookup, Outcome, Scope, failed_look_up, refusal};
use super::site::Site;
use super::{Advice, spelling};
use crate::boundary::{Access, Creation, Enforcer, Kind};
use crate::error::{Result, describe};
use crate::host::git::discovery::Repository;
use crate::host::walk::{DotDotAfterSymlink, is_dot_dot_after_missing};
use crate::host::{Found, is_absent};
use crate::paths::within;
use crate::policy::{Computed, IfMissing, Naming, Need, Origin, Request, Selection};

/// The complete list of grants. Only this folder can add to it.
pub(super) struct Grants {
    candidates: Vec<Candidate>,
    /// Symlinks that a grant's path steps back out of with `..`. With a directory in the link's
    /// place the grant would hold the link, so a run may have made the link and moved the grant.
    pub(super) suspect_links: Vec<PathBuf>,
    pub(super) advice: Vec<Advice>,
    pub(super) warnings: Vec<String>,
}

/// What to do about a grant that cannot be given.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IfRefused {
    Fail,
    /// For a project that opted out. Its grants only show where a policy file may not lie.
    LeaveOut,
}

impl Grants {
    pub(super) fn find(
        site: &Site,
        selection: &Selection<'_>,
        requests: Vec<Request>,
        if_refused: IfRefused,
        repository: &Repository,
        enforcer: Enforcer,
    ) -> Result<Self> {
        let (candidates, suspect_links, advice, warnings) = Default::default();
        let mut grants = Self { candidates, suspect_links, advice, warnings };
        let root = site.way_to_root.clone();
        if let Some(object) = root.object {
            grants.push(site, root, Origin::Root, Need::Required, Lookup::Found(object));
        }
        for Request { path, naming, origin, need, .. } in requests {
            // No grant is a pattern: the policy format and the flags have no way to say so.
            let Naming::Literal(if_missing) = naming else { continue };
            match grants.add(site, &path, if_missing, origin, need) {
                Err(refusal) if if_refused == IfRefused::Fail => return Err(refusal),
                _ => {}
            }
        }
        if let Some(origin) = selection.preset_with(Computed::GitDirectory) {
            grants.add_git_directory(site, repository, origin, enforcer)?;
        }
        Ok(grants)
    }

    /// The grants whose paths exist or will be made, whether or not a restriction overrides them.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Candidate> {
        self.candidates.iter().filter(|candidate| candidate.will_exist())
    }

    /// Whether a confined command could have written at a resolved path, in this run or an earlier one.
    pub(super) fn include(&self, path: &Path) -> bool {
        self.iter().any(|grant| within(path, &grant.path))
    }

    pub(super) fn candidates(&self) -> &[Candidate] {
        &self.candidates
    }

    fn add(
        &mut self,
        site: &Site,
        spelled: &Path,
        if_missing: IfMissing,
        origin: Origin,
        need: Need,
    ) -> Result<()> {
        let refuse = |why: &dyn Display| refusal(Access::Write, spelled, &origin, why);
        let absolute = site.anchor(spelled).map_err(|why| refuse(&why))?;
        let found = match site.resolver.find(&absolute) {
            Ok(found) => found,
            Err(cause) if if_missing == IfMissing::Skip => {
                // A grant that is left out only allows less, so even a failure draws no warning.
                let outcome = match is_absent(&cause) || is_dot_dot_after_missing(&cause) {
                    true => Outcome::Skipped,
                    false => Outcome::Unenforced(failed_look_up(&cause)),
                };
                let found = Found { path: absolute, ..Found::default() };
                self.push(site, found, origin, need, Lookup::Settled(outcome));
                return Ok(());
            }
            Err(cause) => {
                return Err(refuse(&format_args!("{}; check the path", describe(&cause))));
            }
        };
        let Found { path, object, .. } = &found;
        let lookup = match (*object, if_missing) {
            (Some(object), IfMissing::Create) if object.kind != Kind::Directory => {
                return Err(refuse(&"it exists and is not a directory; grant it as a file"));
            }
            (Some(object), _) => Lookup::Found(object),
            (None, IfMissing::Error) => {
                return Err(refuse(&spelling::absent(spelled, path, Access::Write, &origin)));
            }
            (None, IfMissing::Skip) => Lookup::Settled(Outcome::Skipped),
            (None, IfMissing::Create) => Lookup::ToCreate(Creation::private(path.clone(), None)),
            (None, IfMissing::CreateFile(text)) => {
                Lookup::ToCreate(Creation::private(path.clone(), Some(text)))
            }
        };
        if !matches!(lookup, Lookup::Settled(_))
            && let Some(what) = site.homes.opened_by(path, *object)
        {
            return Err(refuse(&format_args!(
                "that is too broad, as it would open {what}; name the directory it needs"
            )));
        }
        self.push(site, found, origin, need, lookup);
        Ok(())
    }

    fn push(&mut self, site: &Site, found: Found, origin: Origin, need: Need, lookup: Lookup) {
        for DotDotAfterSymlink { link, otherwise } in found.dot_dots {
            let granted = site.resolver.find(&otherwise).map_or(otherwise, |found| found.path);
            if within(&link, &granted) {
                self.suspect_links.push(link);
            }
        }
        let claim = Claim { access: Access::Write, origin, need, scope: Scope::EVERYWHERE };
        self.candidates.push(Candidate::new(found.path, claim, lookup, &found.links));
    }
}
