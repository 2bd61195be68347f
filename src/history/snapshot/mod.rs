//! Copies of a tree, taken before and while a command runs, so that what it destroys can be had back.
//!
//! An untrusted command wrote the tree, and another may still be changing it. So each entry is
//! reached through its directory's descriptor, and no symlink is followed. Where Landlock can
//! serve, it confines the work to the store.
//!
//! | Module | Job |
//! |---|---|
//! | `run` | What a launch and a watcher ask of the store |
//! | `take` | Saving a root together with its git directories |
//! | `confine`, `crew` | The threads that do the work |
//! | `id`, `store`, `record` | A series on disk: its names, its lock, and what it records |
//! | `retention` | Which snapshots are thinned, and which of a git directory's are still needed |
//! | `pass` | One walk over the tree, which compares it with the last snapshot or copies it |
//! | `listing` | The order of one directory's entries, which keeps a repository whole |
//! | `selection` | What is left out on purpose: what the command cannot change, and caches |
//! | `omissions` | The list of what was left out, and the warnings about it |
//! | `ledger` | Which files are known to equal their copies, so that they need not be read |
//! | `content`, `directory` | The system calls for files and for directories |

#[cfg(unix)]
pub(super) mod confine;
#[cfg(unix)]
pub(super) mod content;
#[cfg(unix)]
pub(super) mod crew;
#[cfg(unix)]
pub(super) mod directory;
#[cfg(unix)]
pub(super) mod id;
#[cfg(unix)]
pub(super) mod ledger;
#[cfg(unix)]
mod listing;
#[cfg(unix)]
pub(super) mod omissions;
#[cfg(unix)]
mod pass;
pub(super) mod progress;
#[cfg(unix)]
pub(super) mod record;
#[cfg(unix)]
pub(super) mod retention;
#[cfg(unix)]
mod run;
#[cfg(unix)]
pub(super) mod selection;
#[cfg(unix)]
pub(super) mod store;
#[cfg(unix)]
pub(super) mod take;

use std::path::{Path, PathBuf};

pub(crate) use self::progress::Progress;
#[cfg(unix)]
pub(crate) use self::run::launch;

/// What one ID stands for, and where it is kept. All paths are resolved.
#[derive(Clone)]
pub(crate) struct Subject {
    /// It must exist.
    pub(crate) store: PathBuf,
    pub(crate) root: PathBuf,
    /// The root's git directories that lie outside it. Each has a series of its own.
    pub(crate) git_directories: Vec<PathBuf>,
    /// The rules at or beneath those trees, with true where the command can change the host's files.
    pub(crate) rules: Vec<(PathBuf, bool)>,
}

/// One launch, as the store knows it.
#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) store: PathBuf,
    pub(crate) root: PathBuf,
    /// The ID of the snapshot that the command starts from.
    pub(crate) id: String,
    /// When it started, which names it among the series' runs.
    started: u64,
    subject: Subject,
}

impl Run {
    /// The copy of the root that the command starts from.
    pub(crate) fn path(&self) -> PathBuf {
        series(&self.store, &self.root).join(&self.id)
    }

    /// Makes later checkpoints follow these rules.
    pub(crate) fn set_rules(&mut self, rules: Vec<(PathBuf, bool)>) {
        self.subject.rules = rules;
    }
}

#[cfg(not(unix))]
pub(crate) fn launch(
    _: Subject,
    _: &std::ffi::OsStr,
    _: fn(Progress),
) -> crate::error::Result<(Run, Vec<String>)> {
    Err(crate::error::error!(Unenforceable, "snapshots need Linux or macOS; drop --snapshot"))
}

/// The directory in `store` that holds the snapshots of `tree`, a resolved path.
///
/// Snapshots outlive releases, so the result for a given tree must never change.
pub(crate) fn series(store: &Path, tree: &Path) -> PathBuf {
    const LONGEST_NAME: usize = 64;
    let last = |path: &Path| path.file_name().unwrap_or_default().as_encoded_bytes().to_vec();
    let name = match tree.parent() {
        Some(parent) if tree.ends_with(".git") => [last(parent), last(tree)].concat(),
        _ => last(tree),
    };
    // The name needs no quoting, is not hidden from `ls`, and cannot be taken for an option.
    let plain = |(index, &byte): (usize, &u8)| {
        let is_plain = byte.is_ascii_alphanumeric() || (index > 0 && b".-".contains(&byte));
        if is_plain { char::from(byte) } else { '_' }
    };
    let name: String = name.iter().take(LONGEST_NAME).enumerate().map(plain).collect();
    store.join(format!("{name}-{:016x}", hash(tree.as_os_str().as_encoded_bytes())))
}

/// 64-bit FNV-1a. The standard library's hash may change from one release to the next.
fn hash(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| extend_hash(hash, byte))
}

fn extend_hash(hash: u64, byte: u8) -> u64 {
    (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn the_name_of_a_series_never_changes() {
        let long = format!("/{}", "n".repeat(255));
        for (tree, name) in [
            ("/home/ada/engine", "engine-e220555d9882a051"),
            ("/home/ada/engine/.git", "engine.git-d9dce7893d1ea8e4"),
            ("/srv/.a b\né-1.0", "_a_b___-1.0-ee4fffc5fdfad023"),
            (&long, &format!("{}-22ef3f261555d164", "n".repeat(64))),
        ] {
            assert_eq!(series(Path::new("/s"), Path::new(tree)), Path::new("/s").join(name));
        }
    }
}
