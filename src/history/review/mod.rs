//! Comparing a checkout with its snapshots, and making it equal to one of them.
//!
//! A confined command wrote the checkout. So nothing here runs a program, not even git, and each
//! entry is reached through its directory's descriptor, past no symlink.
//!
//! | Module | Job |
//! |---|---|
//! | `history` | Finding a checkout's series, and listing it |
//! | `catalog` | From an ID to the saved trees that it stands for |
//! | `compare` | The walk that finds each entry that differs |
//! | `survey` | The differences in a root and in its git directories, for the paths that were named |
//! | `diff`, `patch`, `runs_later` | Those differences as a person wants to see them |
//! | `refs`, `reftable` | Git's refs, in both of its formats |
//! | `layout` | Where the root's repository is |
//! | `repository` | Which part of a shared repository is this work tree's |
//! | `choice` | Which differences an undo takes back |
//! | `undo` | The course of an undo |
//! | `restore`, `rewind` | The steps that change files, and those that move single refs |
//! | `recovery` | After a large deletion, the command that brings back what was lost |
//! | `prune` | Removing snapshots, and what that would lose |
//! | `cursor` | Reaching an entry by its path |

mod catalog;
mod choice;
mod compare;
mod cursor;
mod diff;
mod history;
mod layout;
mod patch;
mod prune;
mod recovery;
mod refs;
mod reftable;
mod repository;
mod restore;
mod rewind;
mod runs_later;
mod survey;
mod undo;

pub use self::diff::{ChangeKind, Diff, FileChange};
pub use self::history::{History, Snapshot};
pub(crate) use self::history::{SeriesSummary, find_store, summarize_store};
pub(crate) use self::prune::Pruning;
pub use self::refs::RefChange;
pub use self::undo::Undo;
pub(crate) use self::undo::UndoMethod;
pub use super::snapshot::id::SnapshotKind;
