//! Copies of a tree, taken before a command starts, so that what it destroys can be had back.
//!
//! This runs unconfined on a tree that an untrusted command wrote and another may still be
//! changing. So it reaches each entry through its directory's descriptor, follows no symlink there,
//! and writes only in the tree's own series. It starts no thread and leaves no descriptor open.
//!
//! | Module | PassInput |
//! |---|---|
//! | `store` | A series on disk: its names, its lock, and the step that finishes a snapshot |
//! | `pass` | One walk over the tree, which compares it with the last snapshot or copies it |
//! | `selection` | What is left out on purpose: what the command cannot change, and caches |
//! | `omissions` | The list of what was left out, and the warnings about it |
//! | `ledger` | Which files are known to equal their copies, so that they need not be read |
//! | `content`, `directory` | The system calls for files and for directories |

#[cfg(unix)]
mod content;
#[cfg(unix)]
mod directory;
#[cfg(unix)]
mod ledger;
#[cfg(unix)]
mod omissions;
#[cfg(unix)]
mod pass;
mod progress;
#[cfg(unix)]
mod selection;
#[cfg(unix)]
mod store;

use std::path::{Path, PathBuf};

pub(crate) use self::progress::Progress;
use crate::error::Result;

/// A finished snapshot.
pub(crate) struct Taken {
    /// The copy of the tree. It is an earlier snapshot if nothing has changed since that one.
    pub(crate) path: PathBuf,
    pub(crate) warnings: Vec<String>,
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

/// Saves `tree`, a resolved path, in its series in `store`, which must exist.
///
/// `rules` are those at or beneath `tree`, with true where the command can change the host's files.
/// `progress` is called about once a second, and not at all in the first.
#[cfg(unix)]
pub(crate) fn take(
    store: &Path,
    tree: &Path,
    rules: &[(&Path, bool)],
    progress: &mut dyn FnMut(Progress),
) -> Result<Taken> {
    let mut meter = progress::Meter::new(progress);
    let rules = selection::Rules::new(tree, rules);
    let series = store::Series::lock(store, series(store, tree), &mut meter)?;
    let previous = series.latest()?;
    let job = pass::PassInput { tree, rules: &rules, series: &series, previous: previous.as_ref() };

    if let Some(previous) = &previous
        && let Some(outcome) = job.compare(&mut meter)
    {
        if outcome.has_learnt {
            series.save_ledger(&previous.name, outcome.ledger);
        }
        return Ok(Taken { path: series.path.join(&previous.name), warnings: outcome.warnings });
    }
    let name = store::next_name(previous.as_ref());
    let made = job.copy(&name, &mut meter).and_then(|made| series.finish(&name).map(|()| made));
    let outcome = made.inspect_err(|_| {
        // If this fails too, the next launch tries again and reports why.
        let _ = series.discard_partial();
    })?;
    series.save_ledger(&name, outcome.ledger);
    Ok(Taken { path: series.path.join(name), warnings: outcome.warnings })
}

#[cfg(not(unix))]
pub(crate) fn take(
    _: &Path,
    _: &Path,
    _: &[(&Path, bool)],
    _: &mut dyn FnMut(Progress),
) -> Result<Taken> {
    Err(crate::error::error!(Unenforceable, "snapshots need Linux or macOS; drop --snapshot"))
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
