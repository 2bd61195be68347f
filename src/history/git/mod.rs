//! Repositories. A git directory is saved as files, but its refs, stash, index and configuration
//! are read and changed through git, which owns their formats.
//!
//! | Module | Job |
//! |---|---|
//! | `program` | Starting git so that nothing planted can run |
//! | `view` | A private copy of the few files that git needs to read a snapshot |
//! | `repository` | Which repositories there are, and which work tree is the run's |
//! | `refs` | A repository's refs and stash |
//! | `ref_choice` | Which of those go back |
//! | `merge` | The index and the configuration, entry by entry |
//! | `plan` | What an undo does with each part of a repository |
//! | `finish` | The steps that git takes in the real repository, once the files are back |

mod finish;
mod merge;
mod plan;
mod program;
mod ref_choice;
mod refs;
mod repository;
mod view;

use std::ffi::OsStr;

pub(super) use self::finish::ignored_among;
pub(super) use self::plan::RepositoryPlan;
pub(super) use self::program::Git;
pub use self::refs::RefChange;
pub(super) use self::refs::Refs;
pub(super) use self::repository::Repository;
pub(super) use self::view::View;

/// Git rewrites these as a side effect of everyday commands.
const SIDE_EFFECTS: [&str; 3] = ["ORIG_HEAD", "FETCH_HEAD", "COMMIT_EDITMSG"];

/// Whether a change to this entry of a git directory is no sign of work. Even `git status` rewrites
/// the index, and whatever is staged shows as a new object too.
pub(super) fn never_counts(name: &OsStr) -> bool {
    name == "index" || SIDE_EFFECTS.iter().any(|it| name == *it)
}
