//! The things that only make sense whole, so that an undo takes back all of one or none of it.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;

use super::store::tree::{self, Content, Entry};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Whole {
    Dependencies,
    Database,
    /// The directory of a version control system other than git.
    Repository,
}

/// The lines of `wholes.txt`. A cache has no kind.
static LINES: LazyLock<Vec<(Option<Whole>, &str)>> = LazyLock::new(|| {
    let lines = include_str!("wholes.txt").lines().filter_map(|line| line.split_once(' '));
    let known = lines.filter_map(|(word, name)| match word {
        "dependencies" => Some((Some(Whole::Dependencies), name)),
        "database" => Some((Some(Whole::Database), name)),
        "repository" => Some((Some(Whole::Repository), name)),
        "cache" => Some((None, name)),
        _ => None,
    });
    known.collect()
});

/// The files beside an SQLite database that belong to it. The last holds no data of its own.
pub(super) const SQLITE_SUFFIXES: [&str; 3] = ["-wal", "-journal", "-shm"];

impl Whole {
    /// What a directory is, given its name and whether it holds an entry of some name.
    pub(super) fn of(name: &OsStr, holds: impl Fn(&str) -> bool) -> Option<Self> {
        let fits = |line: &str| line.strip_suffix('/').map_or_else(|| holds(line), |it| name == it);
        let found = LINES.iter().find_map(|(kind, line)| kind.filter(|_| fits(line)));
        // A project can be its own environment, as after `python -m venv .`.
        found.filter(|_| !holds(".git"))
    }

    /// The same for a path in several states, given its entries and its listings there.
    pub(super) fn in_any(
        path: &Path,
        entries: &[Option<&Entry>],
        listings: &[Vec<Entry>],
    ) -> Option<Self> {
        let mut directories =
            entries.iter().zip(listings).filter_map(|(it, listing)| Some(((*it)?, listing)));
        directories.find_map(|(entry, listing)| match entry.content {
            Content::Listing(_) => Some(Self::Dependencies),
            _ => entry
                .tree()
                .and_then(|_| Self::of(path.file_name()?, |it| tree::find(listing, it).is_some())),
        })
    }
}

/// Whether tools rewrite what is at this path inside a whole, without anyone having worked on it.
pub(super) fn is_rewritten_by_tools(path: impl AsRef<Path>) -> bool {
    LINES.iter().any(|(kind, line)| kind.is_none() && path.as_ref().ends_with(line))
}

/// jj has an undo of its own, so its directory only gets back what is missing.
pub(super) fn is_jj(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name == ".jj")
}
