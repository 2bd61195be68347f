//! A plan in the making: each request is looked up and checked alone, and becomes a candidate.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::breadth::Breadth;
use super::paths::{self, Found, Kind, Object, Resolver};
use super::{Creation, Place, Plan, Unenforced};
use crate::error::{Error, Result, describe, error};
use crate::policy::{Access, IfMissing, Origin, Request};
use crate::text::quote;

/// A rule that may yet lose to another, or turn out to change nothing.
#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) path: PathBuf,
    pub(super) access: Access,
    pub(super) origin: Origin,
    pub(super) object: Object,
    /// A protection that applies only where the path would be writable, so it uncovers nothing.
    pub(super) conditional: bool,
    /// If it cannot be enforced the launch is refused. Any other is listed as unenforced.
    pub(super) required: bool,
    /// The symlinks that a grant passed through.
    pub(super) links: Vec<Place>,
}

impl Candidate {
    pub(super) fn new(place: Place, access: Access, origin: &Origin) -> Self {
        Self {
            path: place.path,
            access,
            origin: origin.clone(),
            object: place.object,
            conditional: access == Access::Protect && origin.rank() < Origin::Flag.rank(),
            required: origin.is_users()
                || access == Access::Hide
                || *origin == Origin::BuiltIn("git-strict"),
            links: Vec::new(),
        }
    }

    pub(super) fn unenforced(&self, reason: impl Display) -> Unenforced {
        let (origin, reason) = (self.origin.to_string(), reason.to_string());
        Unenforced { path: self.path.clone(), access: self.access, origin, reason }
    }
}

/// "cannot VERB PATH (ORIGIN): WHY", the form of every refusal of a rule.
pub(super) fn refusal(access: Access, path: &Path, origin: &Origin, why: impl Display) -> Error {
    let verb = match access {
        Access::Write => "allow writes to",
        Access::Scratch => "make scratch space of",
        other => other.name(),
    };
    let origin = match origin {
        Origin::Flag | Origin::Root => String::new(),
        other => format!(" ({other})"),
    };
    error!(Path, "cannot {verb} {}{origin}: {why}", quote(path))
}

pub(super) struct Draft {
    pub(super) plan: Plan,
    pub(super) resolver: Resolver,
    pub(super) breadth: Breadth,
    pub(super) candidates: Vec<Candidate>,
    /// Defaults that could not be looked up. They matter only inside a writable tree.
    pub(super) doubts: Vec<Unenforced>,
    /// Absent hooks directories. Likewise.
    pub(super) hooks_to_create: Vec<Creation>,
}

impl Draft {
    pub(super) fn add(&mut self, request: Request) -> Result<()> {
        let Request { path, access, if_missing, origin } = request;
        let refuse = |why: &dyn Display| refusal(access, &path, &origin, why);
        if paths::climbs_out(&path) {
            return Err(refuse(&"it leads outside the root; give an absolute path"));
        }
        let absolute = paths::anchor(&path, &self.plan.root, self.plan.home.as_deref());
        let absolute = absolute.map_err(|why| refuse(&why))?;
        let mut found = match self.resolver.find(&absolute) {
            Ok(found) => found,
            // Leaving out a grant is always safe. A restriction is left out only if it is absent.
            Err(cause) if if_missing == IfMissing::Skip => {
                if access == Access::Write || paths::is_absent(&cause) {
                    return Ok(());
                }
                return self.doubt(absolute, access, &origin, &describe(&cause));
            }
            Err(cause) => {
                return Err(refuse(&format_args!("{}; check the path", describe(&cause))));
            }
        };
        // The checkout decides where its links lead, so a link must not uncover what is hidden.
        let strays = access == Access::Protect
            && found.links.iter().any(|link| paths::within(&link.path, &self.plan.root));
        if access != Access::Write {
            self.protect_links(std::mem::take(&mut found.links), &origin);
        }
        let object = match (found.object, if_missing) {
            (Some(object), IfMissing::Create) if object.kind != Kind::Directory => {
                return Err(refuse(&"it exists and is not a directory; grant it as a file"));
            }
            (Some(object), _) => object,
            (None, IfMissing::Skip) => return Ok(()),
            (None, IfMissing::Error) => return Err(refuse(&absent(&found, access, &origin))),
            (None, IfMissing::Create) => self.create(&found.path, None),
            (None, IfMissing::CreateFile(text)) => self.create(&found.path, Some(text)),
        };
        if let Some(why) = self.objection(access, &found.path, object) {
            return Err(refuse(&why));
        }
        let mut candidate = Candidate::new(Place { path: found.path, object }, access, &origin);
        candidate.conditional |= strays;
        candidate.links = found.links;
        self.candidates.push(candidate);
        Ok(())
    }

    /// A link that could be replaced would send the command, or the next run, somewhere else.
    pub(super) fn protect_links(&mut self, links: Vec<Place>, origin: &Origin) {
        let protect = |link: Place| Candidate::new(link, Access::Protect, origin);
        let conditional = |candidate: Candidate| Candidate { conditional: true, ..candidate };
        self.candidates.extend(links.into_iter().map(protect).map(conditional));
    }

    /// Notes a restriction that cannot be applied, or refuses it if it is the user's.
    pub(super) fn doubt(
        &mut self,
        path: PathBuf,
        access: Access,
        origin: &Origin,
        why: &str,
    ) -> Result<()> {
        let object = Object { kind: Kind::File, id: None };
        let candidate = Candidate::new(Place { path, object }, access, origin);
        if candidate.required {
            return Err(refusal(access, &candidate.path, origin, format!("{why}; check the path")));
        }
        self.doubts.push(candidate.unenforced(why));
        Ok(())
    }

    fn create(&mut self, path: &Path, content: Option<String>) -> Object {
        let (kind, mode) =
            if content.is_some() { (Kind::File, 0o600) } else { (Kind::Directory, 0o700) };
        self.plan.creations.push(Creation { path: path.into(), content, mode, incidental: false });
        Object { kind, id: None }
    }

    fn objection(&self, access: Access, path: &Path, object: Object) -> Option<String> {
        match access {
            Access::Write => self.breadth.objection(path, object).map(|what| {
                format!("that is too broad, as it would open {what}; name the directory it needs")
            }),
            Access::Scratch if object.kind != Kind::Directory => {
                Some("it is not a directory; name the directory that holds it".to_owned())
            }
            Access::Scratch | Access::Hide if path.parent().is_none() => {
                Some("that is too broad, as nothing could run; name a directory".to_owned())
            }
            _ => None,
        }
    }
}

fn absent(found: &Found, access: Access, origin: &Origin) -> String {
    let remedy = match (origin, access) {
        (Origin::Flag, Access::Write) => "use --write-new to create it, or add --skip-missing",
        (Origin::Flag, _) => "create it first, or add --skip-missing",
        _ => "create it first, or set \"if_missing\"",
    };
    format!("{} does not exist; {remedy}", quote(&found.path))
}
