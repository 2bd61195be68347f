//! The caller's home directories, which neither the root nor a grant may hold: the one in the
//! environment, and the account's.

use std::path::{Path, PathBuf};
use std::{env, io};

use crate::boundary::Object;
use crate::error::{Result, describe, error};
use crate::host::{Found, Resolver, accounts, is_absent};
use crate::paths::{same, within};
use crate::text::quote;

struct Home {
    spelled: PathBuf,
    found: Found,
    /// The user moved it into the root, so it is as writable as the rest of the root.
    is_moved_inside: bool,
}

impl Home {
    /// Comparing device and inode numbers also catches a second mount of the same directory.
    fn is(&self, path: &Path, object: Option<Object>) -> bool {
        same(&self.found.path, path)
            || (cfg!(unix) && object.is_some() && self.found.object == object)
    }

    fn is_held_by(&self, path: &Path, object: Option<Object>) -> bool {
        self.is(path, object)
            || within(&self.found.path, path)
            || self.found.links.iter().any(|link| within(&link.path, path))
    }
}

pub(super) struct Homes {
    named: Option<Home>,
    account: Option<Home>,
}

impl Homes {
    /// Refuses a root that is too broad.
    pub(super) fn new(
        resolver: &Resolver,
        root: &Path,
        object: Object,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let mut warn = |cause: &io::Error| {
            warnings.push(format!(
                "cannot look up the home directory: {}; a grant that holds it goes unnoticed, so \
                 check the grants with --dry-run",
                describe(cause)
            ));
        };
        let account = accounts::home_of_caller().inspect_err(&mut warn).ok().flatten();
        let mut resolve = |spelled: Option<PathBuf>| {
            let spelled = spelled.filter(|path| path.is_absolute())?;
            let found = resolver.find(&spelled).unwrap_or_else(|cause| {
                // A home that is missing, or closed to its own user, holds nothing to protect.
                if !is_absent(&cause) && cause.kind() != io::ErrorKind::PermissionDenied {
                    warn(&cause);
                }
                Found { path: spelled.clone(), ..Found::default() }
            });
            Some(Home { is_moved_inside: within(&found.path, root), spelled, found })
        };
        let (named, account) = (resolve(from_environment()), resolve(account));
        let why = if root.parent().is_none() {
            "it is the whole file system".to_owned()
        } else if named.as_ref().is_some_and(|home| home.is(root, Some(object))) {
            "it is the home directory".to_owned()
        } else if let Some(home) =
            account.as_ref().filter(|home| home.is_held_by(root, Some(object)))
        {
            format!("it holds the account's home directory, {}", quote(&home.found.path))
        } else {
            return Ok(Self { named, account });
        };
        Err(error!(Path, "the root {} is too broad: {why}; name the checkout itself", quote(root)))
    }

    /// The home directories as they are spelt. The one that `HOME` names comes first.
    pub(super) fn all(&self) -> Vec<&Path> {
        let mut all: Vec<&Path> =
            self.named.iter().chain(&self.account).map(|home| home.spelled.as_path()).collect();
        all.dedup();
        all
    }

    /// As `all`, without one that the user moved into the root.
    pub(super) fn outside_root(&self) -> impl Iterator<Item = &Path> {
        self.unmoved().map(|home| home.spelled.as_path())
    }

    fn unmoved(&self) -> impl Iterator<Item = &Home> {
        self.named.iter().chain(&self.account).filter(|home| !home.is_moved_inside)
    }

    /// If a grant of this resolved path would be too broad, says what it would open.
    pub(super) fn opened_by(&self, path: &Path, object: Option<Object>) -> Option<String> {
        if path.parent().is_none() {
            return Some("the whole file system".to_owned());
        }
        let home = self.unmoved().find(|home| home.is_held_by(path, object))?;
        Some(format!("the home directory, {}", quote(&home.found.path)))
    }
}

fn from_environment() -> Option<PathBuf> {
    env::var_os(if cfg!(windows) { "USERPROFILE" } else { "HOME" }).map(PathBuf::from)
}
