//! Where a plan is made: the root, the home directories, and the resolver that every step shares.

use std::path::{Path, PathBuf};

use super::home::Homes;
use crate::boundary::Kind;
use crate::error::{Result, describe, error};
use crate::host::{Found, Resolver};
use crate::paths;
use crate::text::quote;

pub(super) struct Site {
    pub(super) root: PathBuf,
    /// The walk that led to the root.
    pub(super) way_to_root: Found,
    /// What `~` means.
    pub(super) home: Option<PathBuf>,
    pub(super) homes: Homes,
    pub(super) resolver: Resolver,
}

impl Site {
    /// Refuses a root that is no directory or is too broad.
    pub(super) fn new(root: &Path, warnings: &mut Vec<String>) -> Result<Self> {
        let refuse = |why: &str| error!(Path, "cannot use {} as the root: {why}", quote(root));
        if !root.is_absolute() {
            return Err(refuse(
                "it must be an absolute path, such as \"$PWD\"; for the working directory, use --here",
            ));
        }
        let resolver = Resolver::default();
        let found = resolver.find(root).map_err(|cause| refuse(&describe(&cause)))?;
        let object = match found.object {
            Some(object) if object.kind == Kind::Directory => object,
            Some(_) => return Err(refuse("it is not a directory; name the checkout")),
            None => return Err(refuse("it does not exist; create it first")),
        };
        let homes = Homes::new(&resolver, &found.path, object, warnings)?;
        let home = homes.all().first().map(|&path| path.to_owned());
        Ok(Self { root: found.path.clone(), way_to_root: found, home, homes, resolver })
    }

    /// Whether a resolved path is the home directory or lies above it.
    pub(super) fn holds_home(&self, path: &Path) -> bool {
        let home = self.home.as_ref().and_then(|home| self.resolver.find(home).ok());
        home.is_some_and(|home| paths::within(&home.path, path))
    }

    /// A user's path made absolute, or why it cannot be.
    pub(super) fn anchor(&self, path: &Path) -> std::result::Result<PathBuf, &'static str> {
        if paths::climbs_out(path) && !path.starts_with("~") {
            return Err("it leads outside the root; give an absolute path");
        }
        paths::anchor(path, &self.root, self.home.as_deref())
    }
}
