//! What kind of place a path is, and so what granting it would open. These are guesses from names
//! and layout. They decide only what is suggested, and lean towards suggesting less.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::explain::names::is_sensitive;
use crate::plan::Plan;

/// What lies beneath these directories. The deepest one decides, and of equal ones the last.
const KNOWN: [(Area, &str); 7] = [
    (Area::Cache, "~/.cache $XDG_CACHE_HOME"),
    (Area::Tool, "~/.local ~/.local/share ~/.local/state"),
    (Area::Tool, "$XDG_DATA_HOME $XDG_STATE_HOME $XDG_RUNTIME_DIR"),
    (Area::Settings, "~/.config $XDG_CONFIG_HOME /var/lib /var/spool"),
    (Area::Settings, "/bin /boot /etc /lib /lib32 /lib64 /nix /opt /run /sbin /snap /usr"),
    (Area::Elsewhere, "/tmp /var/tmp"),
    (Area::Personal, "/home /root ~"),
];

/// A tree with more entries than this is not searched to the end, and so counts as unsafe.
const MOST_SEARCHED: usize = 5000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Area {
    /// Devices, the kernel's settings, and what holds the home directory.
    OffLimits,
    GitDirectory,
    /// A person's own files: the home directory's visible entries, and other checkouts.
    Personal,
    /// Keys, trust, programs, or settings that can run them.
    Settings,
    /// The home directory itself, `/tmp`, `~/.cache` and their like.
    Shared,
    Cache,
    /// A tool's own directory, which may hold settings too.
    Tool,
    Elsewhere,
}

pub(super) struct AreaMap {
    pub(super) home: PathBuf,
    known: Vec<(PathBuf, Area)>,
    /// The directories on `PATH`.
    programs: Vec<PathBuf>,
}

impl AreaMap {
    pub(super) fn new(plan: &Plan) -> Self {
        let resolve = |path: PathBuf| {
            (path.is_absolute() || path.starts_with("~")).then(|| plan.verdict(path).path().into())
        };
        let home: PathBuf = plan.verdict("~").path().into();
        // The names above the checkout say nothing about what lies beside it.
        let above = plan.root().ancestors().skip(1).filter(|path| !path.starts_with(&home));
        let mut known: Vec<_> = above.map(|path| (path.into(), Area::Elsewhere)).collect();
        for (area, list) in KNOWN {
            let expand = |word: &str| word.strip_prefix('$').map_or(Some(word.into()), env::var_os);
            let paths = list.split(' ').filter_map(|word| resolve(expand(word)?.into()));
            known.extend(paths.map(|path| (path, area)));
        }
        known.extend(["/dev", "/proc", "/sys"].map(|path| (path.into(), Area::OffLimits)));
        let path = env::var_os("PATH").unwrap_or_default();
        Self { home, known, programs: env::split_paths(&path).filter_map(resolve).collect() }
    }

    pub(super) fn of(&self, path: &Path) -> Area {
        let above = self.known.iter().filter(|(base, _)| path.starts_with(base));
        let Some((base, area)) = above.max_by_key(|(base, _)| base.as_os_str().len()) else {
            return Area::OffLimits;
        };
        let names = path.strip_prefix(base).unwrap_or(path);
        let is_dotted = names.as_os_str().as_encoded_bytes().starts_with(b".");
        let area = if *base == self.home && is_dotted { Area::Tool } else { *area };
        let holds_programs = self.programs.iter().any(|directory| directory.starts_with(path));
        let looks_sensitive = holds_programs || names.iter().any(is_sensitive);
        match area {
            _ if path == self.home || is_temporary(path) => Area::Shared,
            _ if area == Area::OffLimits || self.holds_home(path) => Area::OffLimits,
            Area::Cache | Area::Tool | Area::Settings if path == base => Area::Shared,
            // Shells and desktops run files that lie loose in the home directory and in ~/.cache.
            Area::Cache | Area::Tool if path.parent() == Some(base) && path.is_file() => {
                Area::Settings
            }
            // Tools keep clones of their own in caches.
            Area::Cache if !holds_programs => area,
            _ if path.ancestors().any(is_git_directory) => Area::GitDirectory,
            Area::Personal => area,
            _ if !looks_sensitive && !self.is_in_a_checkout(path) => area,
            // Outside the home, a script or a YAML file may well be somebody's work.
            Area::Elsewhere => Area::Personal,
            _ => Area::Settings,
        }
    }

    pub(super) fn holds_home(&self, path: &Path) -> bool {
        path.parent().is_none() || self.home.starts_with(path)
    }

    /// A home directory that is kept in git does not make all that it holds a checkout.
    pub(super) fn is_in_a_checkout(&self, path: &Path) -> bool {
        let mut holders = path.ancestors().take_while(|holder| !self.holds_home(holder));
        holders.any(|holder| holder.join(".git").exists())
    }
}

pub(super) fn is_temporary(path: &Path) -> bool {
    path == "/tmp" || path == "/var/tmp"
}

fn is_git_directory(path: &Path) -> bool {
    path.ends_with(".git") || (path.join("HEAD").is_file() && path.join("objects").is_dir())
}

/// Whether a tree has no repository, no program and no sensitive name. Symlinks are not followed.
pub(super) fn holds_only_state(tree: &Path) -> bool {
    let mut pending = vec![tree.to_owned()];
    for _ in 0..MOST_SEARCHED {
        let Some(path) = pending.pop() else { return true };
        let Ok(data) = fs::symlink_metadata(&path) else { continue };
        let is_program = data.is_file() && data.permissions().mode() & 0o111 != 0;
        if is_program || path.file_name().is_some_and(is_sensitive) || is_git_directory(&path) {
            return false;
        } else if data.is_dir() {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            pending.extend(entries.take(MOST_SEARCHED).map(|entry| entry.path()));
        }
    }
    false
}
