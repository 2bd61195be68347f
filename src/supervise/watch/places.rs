//! What the places outside the root are for: tools' state, caches, keys and temporary files.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::paths::{anchor, overlap, within};
use crate::policy::presets::{AvailablePresets, TOOLCHAINS};
use crate::policy::variables::expand;

/// A tool's state is named down to this depth in the home directory, as `.local/share/uv` is.
const TOOL_DEPTH: usize = 3;

/// Directories in the home in which each tool has a directory of its own.
const SHARED_BY_TOOLS: [&str; 5] = [".cache", ".config", ".local", ".local/share", ".local/state"];

/// Where toolchains put downloads, besides the paths that their presets grant.
const MORE_CACHES: [&str; 4] = [
    "${XDG_CACHE_HOME:-~/.cache}",
    "${RUSTUP_HOME:-~/.rustup}",
    "~/.node-gyp",
    "/tmp/node-compile-cache",
];

/// How the names start that programs, and not people, choose in `/tmp`.
const TEMPORARY_NAMES: &str = ". tmp pytest-of- hsperfdata_ claude codex gemini go-build gradle kotlin npm- pip- \
    playwright puppeteer rustc uv- v8-compile-cache yarn- jest_ vite";

pub(super) struct Places {
    pub(super) home: Option<PathBuf>,
    /// Each path that a built-in preset grants, with the preset's name.
    granted: OnceLock<Vec<(&'static str, PathBuf)>>,
}

impl Places {
    pub(super) fn new(home: Option<PathBuf>) -> Self {
        Self { home, granted: OnceLock::new() }
    }

    /// The presets are read only if the command has written something.
    fn granted(&self) -> &[(&'static str, PathBuf)] {
        self.granted.get_or_init(|| {
            let Ok(available) = AvailablePresets::new(&[]) else { return Vec::new() };
            let mut templates: Vec<(&'static str, String)> =
                MORE_CACHES.map(|it| ("", it.to_owned())).to_vec();
            for preset in available.names().filter_map(|name| available.get(name).ok()) {
                let grants = preset.section.entries.iter().filter(|entry| entry.access.is_grant());
                templates.extend(grants.map(|entry| (preset.name, entry.path.clone())));
            }
            let resolve = |template: &str| {
                let path = expand(template, |name| std::env::var_os(name)).ok()?;
                anchor(&path, "/".as_ref(), self.home.as_deref()).ok()
            };
            templates.into_iter().filter_map(|(name, it)| Some((name, resolve(&it)?))).collect()
        })
    }

    pub(super) fn is_cache(&self, path: &Path) -> bool {
        let mut caches =
            self.granted().iter().filter(|(name, _)| name.is_empty() || TOOLCHAINS.contains(name));
        caches.any(|(_, cache)| within(path, cache))
    }

    /// The built-in presets that grant some of these paths.
    pub(super) fn presets_that_keep(&self, paths: &BTreeSet<PathBuf>) -> Vec<&'static str> {
        let fitting = self
            .granted()
            .iter()
            .filter(|(name, it)| !name.is_empty() && paths.iter().any(|path| overlap(path, it)));
        let mut names: Vec<&'static str> = fitting.map(|(name, _)| *name).collect();
        names.dedup();
        names
    }

    /// The name under which a path is listed, if it is where tools keep their state.
    pub(super) fn tool_state_of(&self, path: &Path) -> Option<PathBuf> {
        let home = self.home.as_ref()?;
        let rest = path.strip_prefix(home).ok()?;
        let entry = rest.iter().next()?;
        (entry.as_bytes().starts_with(b".") || entry == "go")
            .then(|| home.iter().chain(rest.iter().take(TOOL_DEPTH)).collect())
    }

    /// The entry that each tool has in the home directory, or in a directory that tools share.
    pub(super) fn tool_directories(&self, state: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
        let is_shared = |parent: &Path| {
            self.home.iter().any(|home| {
                parent == home || SHARED_BY_TOOLS.iter().any(|shared| home.join(shared) == parent)
            })
        };
        let is_entry = |path: &&Path| path.parent().is_some_and(is_shared);
        state
            .iter()
            .filter_map(|path| path.ancestors().find(is_entry))
            .map(Path::to_owned)
            .collect()
    }
}

/// Whether a file among tools' state is likely to be a key, which cannot be made again.
pub(super) fn is_key(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let is_in = |directory: &str| path.parent().is_some_and(|parent| parent.ends_with(directory));
    (is_in(".ssh") && !name.starts_with(b"known_hosts"))
        || is_in("private-keys-v1.d")
        || path.extension().is_some_and(|ending| {
            ["key", "pem", "p12", "keystore", "jks"].iter().any(|it| ending == *it)
        })
}

pub(super) fn is_temporary_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    TEMPORARY_NAMES.split_whitespace().any(|start| name.starts_with(start.as_bytes()))
        || path
            .extension()
            .is_some_and(|ending| ["lock", "pid", "tmp"].iter().any(|it| ending == *it))
}
