//! Snapshots of a checkout, and the commands that show what a run did and take it back.
//!
//! Three operations do the work. `scan` gives the trees of a directory, `compare` gives the
//! differences of two trees, and `apply` makes a directory equal to a tree. This folder knows
//! nothing of plans.
//!
//! | Module | Job |
//! |---|---|
//! | `store` | What is on disk: objects, trees, snapshots and the record of runs |
//! | `scan`, `compare`, `apply` | The three operations |
//! | `state` | A checkout at one moment, as trees that can be looked into |
//! | `choose`, `wholes`, `lines` | What an undo takes back |
//! | `git` | The same for refs, the index and the configuration, through git |
//! | `take`, `discarded` | What a launch and its watcher save |
//! | `migrate` | Turning a series in the first format into the present one |
//! | `checkout` | Finding a checkout's series, its snapshots and its runs |
//! | `review` | The three states that `diff` and `undo` work on |
//! | `describe`, `runs_later`, `recovery` | Differences as a person wants to see them |
//! | `diff`, `undo`, `restore`, `outcome`, `listing`, `export`, `prune` | The subcommands |
//! | `directory`, `attributes`, `confine`, `progress` | The system calls and the threads |

mod apply;
mod attributes;
mod checkout;
mod choose;
mod compare;
mod confine;
mod describe;
mod diff;
mod directory;
mod discarded;
mod export;
mod git;
mod lines;
mod listing;
mod migrate;
mod outcome;
mod progress;
mod prune;
mod recovery;
mod restore;
mod review;
mod runs_later;
mod scan;
mod state;
mod store;
mod take;
mod undo;
mod wholes;

pub use self::checkout::History;
pub(crate) use self::checkout::{Which, find_store};
pub use self::describe::{ChangeKind, FileChange};
pub use self::diff::Diff;
pub(crate) use self::diff::ShowPatches;
#[cfg(target_os = "linux")]
pub(crate) use self::discarded::{DiscardedEntry, SavedBefore};
pub(crate) use self::export::export_file;
pub use self::git::RefChange;
pub use self::listing::{Run, Snapshot};
pub(crate) use self::listing::{SeriesSummary, summarize_store};
pub use self::outcome::Undo;
pub(crate) use self::progress::Progress;
pub(crate) use self::prune::Pruning;
#[cfg(target_os = "linux")]
pub(crate) use self::scan::has_cache_tag;
pub use self::store::id::SnapshotKind;
#[cfg(target_os = "linux")]
pub(crate) use self::store::log::Findings;
pub(crate) use self::store::series::Series;
pub(crate) use self::take::{ActiveRun, Subject, launch};
pub(crate) use self::undo::UndoMethod;

/// For the fuzzer: every reader of the store's formats. What is read must be written back the same.
#[cfg(fuzzing)]
pub(crate) fn read_every_format(bytes: &[u8]) {
    use self::store::{content, log::Log, sealed, snapshot::Picture, tree};
    if let Some(entries) = tree::parse(bytes) {
        assert_eq!(tree::parse(&tree::encode(&entries)), Some(entries));
    }
    let root = std::path::Path::new("/root");
    if let Some(picture) = Picture::parse(bytes, root) {
        assert!(
            sealed::unseal(&picture.encode(root))
                .is_ok_and(|it| Picture::parse(it, root).is_some())
        );
    }
    let _ = (content::parse_blocks(bytes), scan::cache::Cache::parse(bytes), sealed::unseal(bytes));
    let sealed_lines = bytes.split(|&byte| byte == b'\n').map(|line| sealed::seal(line, ' '));
    let _ = Log::parse(&sealed_lines.collect::<Vec<Vec<u8>>>().join(&b'\n'));
}
