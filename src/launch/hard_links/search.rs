//! Finding the environments in the root. Only directories are looked at, since every launch does this.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{is_granted, stamp};
use crate::host::permissions::could_be_made_writable;
use crate::plan::Plan;

/// A directory with this name is an environment.
const NAMES: [&str; 1] = ["node_modules"];

/// So is a directory that has one of these entries: Python's, and conda's or pixi's.
const MARKERS: [&str; 2] = ["pyvenv.cfg", "conda-meta"];

/// A directory with one of these words in its name is often an environment, or holds some.
const HINTS: [&str; 5] = ["env", "conda", ".pixi", ".tox", ".nox"];

/// How many levels a launch without a snapshot searches. Below them it goes by `NAMES` and `HINTS`,
/// and so finds `apps/api/.venv` and `apps/api/.pixi/envs/default`.
const LEVELS: usize = 2;

/// Such a launch does not list a directory of more bytes than this, which is about 10,000 entries.
const LARGEST: u64 = 256 << 10;

/// The environments that the command could change, unless their stamps show them to be safe.
pub(super) fn unstamped(plan: &Plan) -> Vec<PathBuf> {
    let (true, Ok(root)) = (plan.is_contained(), plan.root.metadata()) else { return Vec::new() };
    let is_thorough = plan.options.snapshot.is_some();
    // Most file systems give a directory two links, and one more for each subdirectory.
    let counts_subdirectories = root.nlink() > 2;
    let mut found: Vec<PathBuf> = Vec::new();
    // A huge root has to be listed, but only its likely names are looked into.
    let levels = if root.size() <= LARGEST { LEVELS } else { 0 };
    let mut pending = vec![(plan.root.clone(), if is_thorough { usize::MAX } else { levels })];
    while let Some((directory, mut levels)) = pending.pop() {
        if !has_grant(plan, &directory) {
            continue;
        }
        if NAMES.iter().any(|name| directory.ends_with(name)) {
            found.push(directory);
            continue;
        }
        let entries = fs::read_dir(&directory).into_iter().flatten().map_while(Result::ok);
        let mut subdirectories = Vec::new();
        let mut is_environment = false;
        for entry in entries {
            let name = entry.file_name();
            is_environment |= MARKERS.iter().any(|marker| name == *marker);
            // A build cache such as `target` can be huge, and a snapshot leaves it out too.
            if name == "CACHEDIR.TAG" {
                levels = levels.min(LEVELS);
            } else if name != ".git" && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                subdirectories.push((name, entry));
            }
        }
        if is_environment {
            found.push(directory);
            continue;
        }
        for (name, entry) in subdirectories {
            let is_likely = is_likely(&name);
            if (levels > 0 || is_likely)
                && let Ok(data) = entry.metadata()
                && !(counts_subdirectories && data.nlink() == 2)
                && (is_thorough || is_likely || data.size() <= LARGEST)
            {
                // The same goes for another file system.
                let levels = if data.dev() == root.dev() { levels } else { levels.min(LEVELS) };
                pending.push((entry.path(), levels.saturating_sub(1).max(is_likely.into())));
            }
        }
    }
    found.retain(|environment| {
        let is_accepted = plan.named.contains(environment) && is_granted(plan, environment);
        !is_accepted && !stamp::is_current(plan, environment) && could_be_made_writable(environment)
    });
    found.sort();
    found
}

fn is_likely(name: &OsStr) -> bool {
    let name = name.to_str().unwrap_or_default();
    NAMES.contains(&name) || HINTS.iter().any(|hint| name.contains(hint))
}

/// Whether the command can change anything at or beneath `directory`.
fn has_grant(plan: &Plan, directory: &Path) -> bool {
    let inner = || plan.spec().into_iter().flat_map(|spec| spec.rules_within(directory));
    is_granted(plan, directory) || inner().any(|rule| rule.access.is_grant())
}
