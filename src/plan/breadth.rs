//! Roots and grants so broad that the boundary would mean nothing.

use std::path::{Path, PathBuf};

use super::paths::{Found, Object, Resolver, same, within};
use super::{Place, home};
use crate::error::{Result, error};
use crate::text::quote;

/// A home directory, by its target and by each symlink on the way there.
struct Home(Found);

impl Home {
    fn new(resolver: &mut Resolver, path: PathBuf) -> Self {
        Self(resolver.find(&path).unwrap_or_else(|_| Found { path, ..Found::default() }))
    }

    /// The numbers also catch a second mount of the same directory.
    fn is(&self, path: &Path, object: Object) -> bool {
        same(&self.0.path, path) || (object.id.is_some() && self.0.object == Some(object))
    }

    fn is_held_by(&self, path: &Path, object: Object) -> bool {
        self.is(path, object)
            || within(&self.0.path, path)
            || self.0.links.iter().any(|link| within(&link.path, path))
    }
}

/// The directories that no grant may hold.
#[derive(Default)]
pub(super) struct Breadth {
    homes: Vec<Home>,
}

impl Breadth {
    /// Refuses a root that is too broad.
    pub(super) fn new(resolver: &mut Resolver, root: &Place) -> Result<Self> {
        let (path, object) = (root.path.as_path(), root.object);
        let named = home::from_environment().map(|home| Home::new(resolver, home));
        let moved_inside = named.as_ref().is_some_and(|home| within(&home.0.path, path));
        let account = home::of_account(moved_inside).map(|home| Home::new(resolver, home));
        let why = if path.parent().is_none() {
            "it is the whole file system".to_owned()
        } else if named.as_ref().is_some_and(|home| home.is(path, object)) {
            "it is the home directory".to_owned()
        } else if let Some(home) = account.as_ref().filter(|home| home.is_held_by(path, object)) {
            format!("it holds the account's home directory, {}", quote(&home.0.path))
        } else {
            let named = named.filter(|_| !moved_inside);
            return Ok(Self { homes: named.into_iter().chain(account).collect() });
        };
        Err(error!(Path, "the root {} is too broad: {why}; name the checkout itself", quote(path)))
    }

    /// Why a grant is too broad, if it is.
    pub(super) fn objection(&self, path: &Path, object: Object) -> Option<String> {
        if path.parent().is_none() {
            return Some("the whole file system".to_owned());
        }
        let home = self.homes.iter().find(|home| home.is_held_by(path, object))?;
        Some(format!("the home directory, {}", quote(&home.0.path)))
    }
}
