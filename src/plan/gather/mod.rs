//! Every read of the host that a plan needs. Each request comes back as a candidate whose path was
//! found, is absent or could not be looked up. No failure here passes for absence.

pub(super) mod devices;
pub(crate) mod git;
mod home;
pub(super) mod mounts;
mod patterns;
pub(super) mod projects;
mod request;
#[cfg(unix)]
pub(crate) mod ssh;
pub(super) mod store;
pub(super) mod throwaway;

use std::io;
use std::path::{Path, PathBuf};

use self::home::Homes;
use super::candidate::{Candidate, Claim, Lookup, Scope};
use crate::boundary::{Access, Kind, Obstacle, Place};
use crate::error::{Result, describe, error};
use crate::host::file::read as read_small;
use crate::host::walk::{self, Retraced};
use crate::host::{Found, Resolver, accounts, is_absent, look, unless_absent};
use crate::paths;
use crate::policy::{Need, Origin};
use crate::text::quote;

/// Looks at the host, and collects the candidates for `decide`.
pub(super) struct Gatherer {
    pub(super) root: PathBuf,
    /// What `~` means.
    pub(super) home: Option<PathBuf>,
    pub(super) homes: Homes,
    pub(super) resolver: Resolver,
    pub(super) candidates: Vec<Candidate>,
    pub(super) warnings: Vec<String>,
    /// How many paths the patterns have matched so far.
    matched: usize,
    /// Links that a `..` follows, and that an earlier run may have made under other grants than these.
    suspect_links: Vec<PathBuf>,
}

/// How far a path can be followed.
struct Reach {
    found: Found,
    /// `found` is not the path but what keeps it absent: a file that stands in place of a directory,
    /// or a missing directory that `..` follows.
    is_dead_end: bool,
}

impl Gatherer {
    /// Starts with the root's own grant.
    pub(super) fn new(root: &Path) -> Result<Self> {
        let refuse = |why: &str| error!(Path, "cannot use {} as the root: {why}", quote(root));
        if !root.is_absolute() {
            return Err(refuse("it must be an absolute path, such as \"$PWD\""));
        }
        let (mut resolver, mut warnings) = (Resolver::default(), Vec::new());
        let Found { path, object, links, retraced, .. } =
            resolver.find(root).map_err(|cause| refuse(&describe(&cause)))?;
        let object = match object {
            Some(object) if object.kind == Kind::Directory => object,
            Some(_) => return Err(refuse("it is not a directory; name the checkout")),
            None => return Err(refuse("it does not exist; create it first")),
        };
        let homes = Homes::new(&mut resolver, &path, object, &mut warnings)?;
        let (origin, need, scope) = (Origin::Root, Need::Required, Scope::Everywhere);
        let claim = Claim { access: Access::Write, origin, need, scope };
        let mut host = Self {
            root: path.clone(),
            home: homes.all().first().map(|&path| path.to_owned()),
            homes,
            resolver,
            candidates: Vec::new(),
            warnings,
            matched: 0,
            suspect_links: Vec::new(),
        };
        host.suspect_retraced_links(retraced);
        host.push(path, claim, Lookup::Found(object), links);
        Ok(host)
    }

    /// Adds a candidate. Unless it is a grant, the symlinks on the way to it are protected too.
    fn push(&mut self, path: PathBuf, claim: Claim, lookup: Lookup, links: Vec<Place>) {
        if !claim.access.is_grant() {
            self.protect_links(&links, &claim);
        }
        let links = links.into_iter().map(|link| link.path).collect();
        self.candidates.push(Candidate { path, claim, lookup, links });
    }

    /// A link that could be replaced would send the command, or the next run, somewhere else.
    fn protect_links(&mut self, links: &[Place], claim: &Claim) {
        let scope = match claim.scope {
            Scope::Visible | Scope::UnlessUserConceals | Scope::Everywhere => Scope::Writable,
            narrower => narrower,
        };
        let need = if claim.need == Need::Required { Need::Required } else { Need::Incidental };
        for Place { path, object } in links {
            let claim =
                Claim { access: Access::Protect, origin: claim.origin.clone(), need, scope };
            self.candidates.push(Candidate::new(path.clone(), claim, Lookup::Found(*object)));
        }
    }

    /// Adds a restriction on an absolute path, unless that is absent.
    fn add_if_present(&mut self, path: &Path, claim: &Claim) {
        match self.find(path, claim) {
            Some(Found { path, object: Some(object), links, .. }) => {
                self.push(path, claim.clone(), Lookup::Found(object), links);
            }
            Some(Found { links, .. }) => self.protect_links(&links, claim),
            None => {}
        }
    }

    /// Resolves an absolute path on which `claim` depends. A failure becomes that claim's candidate.
    fn find(&mut self, path: &Path, claim: &Claim) -> Option<Found> {
        let found = unless_absent(self.resolver.find(path));
        self.or_fail(found, path, claim).flatten()
    }

    /// As `find`, for a path that the command must not be able to bring into being either.
    fn reach(&mut self, path: &Path, claim: &Claim) -> Option<Reach> {
        let reach = match self.resolver.find(path) {
            Err(cause) if is_absent(&cause) || walk::has_no_way_back(&cause) => {
                walk::to_dead_end(path).map(|found| Reach { found, is_dead_end: true })
            }
            outcome => outcome.map(|found| Reach { found, is_dead_end: false }),
        };
        self.or_fail(reach, path, claim)
    }

    /// The result of reading `path`. A failure becomes the candidate of `claim`, which needed it.
    fn or_fail<T>(&mut self, outcome: io::Result<T>, path: &Path, claim: &Claim) -> Option<T> {
        outcome.map_err(|cause| self.fail(path.to_owned(), claim.clone(), &cause)).ok()
    }

    /// Adds the candidate of a claim whose path could not be looked up or read.
    fn fail(&mut self, path: PathBuf, claim: Claim, cause: &io::Error) {
        let is_denied = cause.kind() == io::ErrorKind::PermissionDenied;
        let remedy = match is_denied {
            true => "check who may read it and enter its parents",
            false => "check the path",
        };
        let obstacle = Obstacle::new(describe(cause), remedy);

        // Walk there again, to learn the links on the way and the last object that can be reached.
        let (mut links, mut reached): (Vec<Place>, Vec<Place>) = Default::default();
        let mut stopped_in: Option<PathBuf> = None;
        let walked = walk::walk(&path, true, &mut |step: &Path| {
            let entry =
                look(step).inspect_err(|_| stopped_in = step.parent().map(Path::to_owned))?;
            let list = if entry.0.kind == Kind::Symlink { &mut links } else { &mut reached };
            list.push(Place { path: step.to_owned(), object: entry.0 });
            Ok(entry)
        });
        let closed = walked.ok().map(|found| found.path).or(stopped_in).filter(|_| is_denied);
        let closed = reached.into_iter().rfind(|place| Some(&place.path) == closed.as_ref());
        let lookup = match closed.as_ref().is_some_and(|place| belongs_to_another(&place.path)) {
            true => Lookup::ClosedByAnother(obstacle),
            false => Lookup::Failed(obstacle),
        };
        // With no rule in force, the command could open the closed directory with chmod, or
        // replace a link, and then reach the path. So those are protected in its stead.
        if !claim.access.is_grant() {
            links.extend(closed.filter(|place| !paths::within(&self.root, &place.path)));
            let stand_in = Claim { need: Need::Incidental, scope: Scope::Granted, ..claim.clone() };
            self.protect_links(&links, &stand_in);
        }
        self.candidates.push(Candidate::new(path, claim, lookup));
    }

    /// Notes each link that a grant's path steps back out of, if a directory in the link's place
    /// would lie inside the grant. A run could have made that link, and so moved the grant away.
    fn suspect_retraced_links(&mut self, retraced: Vec<Retraced>) {
        for Retraced { link, otherwise } in retraced {
            let granted = self.resolver.find(&otherwise).map_or(otherwise, |found| found.path);
            self.suspect_links.extend(paths::within(&link, &granted).then_some(link));
        }
    }

    /// A run can put a symlink in place of a directory that `..` leaves, and so send the path
    /// elsewhere. Call it once every path has been looked up.
    pub(super) fn warn_of_retraced_links(&mut self) {
        for (link, path) in std::mem::take(&mut self.resolver.retraced) {
            if self.is_exposed(&link) || self.suspect_links.contains(&link) {
                self.warnings.push(format!(
                    "{} may not lead where you mean, as `..` follows the symlink {}, which a \
                     confined command may have made; name the resolved path",
                    quote(&path),
                    quote(&link)
                ));
            }
        }
    }

    fn grants(&self) -> impl Iterator<Item = &Candidate> {
        self.candidates.iter().filter(|candidate| candidate.is_grant())
    }

    /// Whether a confined command could have written at `path`, in this run or an earlier one.
    fn is_exposed(&self, path: &Path) -> bool {
        self.grants().any(|grant| paths::within(path, &grant.path))
    }
}

/// The same failure, saying what was being done.
fn while_trying(to: impl std::fmt::Display, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("{to}: {}", describe(&cause)))
}

/// Whether the caller may make entries in a directory. In doubt it may, and the launch finds out.
fn can_write(directory: &Path) -> bool {
    #[cfg(unix)]
    use rustix::io::Errno;
    #[cfg(unix)]
    return !matches!(
        rustix::fs::access(directory, rustix::fs::Access::WRITE_OK),
        Err(Errno::ACCESS | Errno::PERM | Errno::ROFS)
    );
    #[cfg(not(unix))]
    return directory.is_dir();
}

/// Whether the command could not change the mode of what is at `path`. In doubt, it could.
#[cfg(unix)]
fn belongs_to_another(path: &Path) -> bool {
    match rustix::process::geteuid().as_raw() {
        0 => false,
        uid => rustix::fs::stat(path).is_ok_and(|stat| stat.st_uid != uid),
    }
}

#[cfg(not(unix))]
fn belongs_to_another(_: &Path) -> bool {
    false
}
