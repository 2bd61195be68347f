//! A path that a launch makes.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Kind;
use crate::text::lossless;

/// A file or directory to make, along with its missing parents.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Creation {
    #[serde(with = "lossless")]
    pub(crate) path: PathBuf,
    /// A file's content. Without it, a directory is made.
    pub(crate) content: Option<String>,
    pub(crate) mode: u16,
    /// The launch goes on if the path cannot be made.
    pub(crate) is_optional: bool,
    pub(crate) is_owned_like_parent: bool,
}

impl Creation {
    /// A private path that belongs to the caller. The launch is refused if it cannot be made.
    pub(crate) fn private(path: PathBuf, content: Option<String>) -> Self {
        let mode = if content.is_some() { 0o600 } else { 0o700 };
        Self { path, content, mode, is_optional: false, is_owned_like_parent: false }
    }

    /// A path that root gives to the owner of its parent directory, so that root leaves nothing in
    /// a user's checkout that the user cannot remove.
    pub(crate) fn like_parent(
        path: PathBuf,
        content: Option<String>,
        mode: u16,
        is_optional: bool,
    ) -> Self {
        Self { path, content, mode, is_optional, is_owned_like_parent: true }
    }

    pub(crate) fn kind(&self) -> Kind {
        if self.content.is_some() { Kind::File } else { Kind::Directory }
    }
}
