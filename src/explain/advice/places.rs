//! What kind of place a path is, and so what granting it would open. These are guesses from names
//! and layout. They decide only what is suggested, and lean towards suggesting less.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::explain::names::is_sensitive;
use crate::plan::Plan;

/// Directories where each program makes a subdirectory: the usual path, the variable that moves it,
/// and the kind of place that lies beneath.
const SHARED: [(&str, &str, Area); 6] = [
    ("~/.cache", "XDG_CACHE_HOME", Area::Cache),
    ("~/.config", "XDG_CONFIG_HOME", Area::Settings),
    ("~/.local", "", Area::Tool),
    ("~/.local/share", "XDG_DATA_HOME", Area::Tool),
    ("~/.local/state", "XDG_STATE_HOME", Area::Tool),
    ("", "XDG_RUNTIME_DIR", Area::Tool),
];
const TEMPORARY: &str = "/tmp /var/tmp";
const KERNEL: &str = "/dev /proc /sys";
const SYSTEM: &str = "/bin /boot /etc /lib /lib32 /lib64 /nix /opt /run /sbin /snap /usr \
    /var/lib /var/spool";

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
    /// The home directory, `/tmp`, `~/.cache` and their like.
    Shared,
    Cache,
    /// A tool's own directory, which may hold settings too.
    Tool,
    Elsewhere,
}

pub(super) struct Places {
    pub(super) root: PathBuf,
    pub(super) home: Option<PathBuf>,
    shared: Vec<(PathBuf, Area)>,
    /// The directories on `PATH`.
    programs: Vec<PathBuf>,
    searched: RefCell<BTreeMap<PathBuf, bool>>,
}

impl Places {
    pub(super) fn new(plan: &Plan) -> Self {
        let resolve = |path: PathBuf| {
            let path = Some(path).filter(|path| path.is_absolute() || path.starts_with("~"))?;
            Some(plan.verdict(path).path().to_owned()).filter(|path| path.is_absolute())
        };
        let shared = SHARED.iter().flat_map(|&(default, variable, place)| {
            let paths = [Some(default.into()), env::var_os(variable).map(PathBuf::from)];
            paths.into_iter().flatten().filter_map(resolve).map(move |path| (path, place))
        });
        let home = resolve("~".into());
        let path = env::var_os("PATH").unwrap_or_default();
        Self {
            root: plan.root().to_owned(),
            // A variable that names the home directory or /tmp does not make all of it a cache.
            shared: shared
                .filter(|(path, _)| !is_temporary(path))
                .filter(|(path, _)| !home.as_ref().is_some_and(|home| home.starts_with(path)))
                .collect(),
            home,
            programs: env::split_paths(&path).filter_map(resolve).collect(),
            searched: RefCell::default(),
        }
    }

    pub(super) fn of(&self, path: &Path) -> Area {
        let (base, place) = self.region(path);
        let holds_programs = self.programs.iter().any(|directory| directory.starts_with(path));
        let names = || path.strip_prefix(base).unwrap_or(path).iter();
        let is_only_last_sensitive =
            || names().position(is_sensitive).is_some_and(|index| index + 1 == names().count());
        match place {
            Area::OffLimits | Area::Shared => place,

            // Tools keep clones of their own in caches.
            Area::Cache if !holds_programs => place,
            _ if path.ancestors().any(is_git_directory) => Area::GitDirectory,
            Area::Tool if self.is_in_a_checkout(path) => Area::Settings,
            Area::Elsewhere if self.is_in_a_checkout(path) => Area::Personal,
            Area::Personal => place,
            // Outside the home, a script or a YAML file may well be somebody's work.
            Area::Elsewhere if !path.is_dir() && is_only_last_sensitive() => Area::Personal,
            _ if holds_programs || names().any(is_sensitive) => Area::Settings,
            _ => place,
        }
    }

    /// The place that a path's position alone suggests, and the directory that decided it.
    fn region<'a>(&self, path: &'a Path) -> (&'a Path, Area) {
        let is_in_home = self.home.as_ref().is_some_and(|home| path.starts_with(home));
        for base in path.ancestors() {
            let is_home = self.home.as_deref() == Some(base);
            let shared = self.shared.iter().find(|(shared, _)| shared == base);
            let place = match shared {
                _ if base == path && (is_home || shared.is_some() || is_temporary(base)) => {
                    Area::Shared
                }
                _ if base == path && self.holds_home(path) => Area::OffLimits,
                Some(&(_, place)) => place,
                None if is_home => {
                    let entry = path.strip_prefix(base).ok().and_then(|rest| rest.iter().next());
                    match entry.unwrap_or_default().as_encoded_bytes() {
                        [b'.', ..] => Area::Tool,
                        b"go" if !path.starts_with(base.join("go/src")) => Area::Tool,
                        _ => Area::Personal,
                    }
                }
                None if is_listed(KERNEL, base) => Area::OffLimits,
                None if is_listed(SYSTEM, base) => Area::Settings,
                None if is_listed("/home /root", base) => Area::Personal,
                // The names above the checkout say nothing about what lies beside it.
                None if !is_in_home && self.root.starts_with(base) => Area::Elsewhere,
                None if is_temporary(base) => Area::Elsewhere,
                None => continue,
            };
            return (base, place);
        }
        (path, Area::OffLimits)
    }

    pub(super) fn holds_home(&self, path: &Path) -> bool {
        path.parent().is_none() || self.home.as_ref().is_some_and(|home| home.starts_with(path))
    }

    /// A home directory that is kept in git does not make all that it holds a checkout.
    pub(super) fn is_in_a_checkout(&self, path: &Path) -> bool {
        let mut holders = path.ancestors().take_while(|holder| !self.holds_home(holder));
        holders.any(|holder| holder.join(".git").exists())
    }

    /// Whether a directory is where checkouts are kept, as `~/src` is.
    pub(super) fn is_for_checkouts(&self, directory: &Path) -> bool {
        let mut entries = fs::read_dir(directory).into_iter().flatten().flatten();
        !self.is_in_a_checkout(directory)
            && (self.root.starts_with(directory)
                || entries.any(|entry| entry.path().join(".git").exists()))
    }

    /// Whether `--write` or `--write-new` for a path would open only state or output.
    pub(super) fn is_safe_to_grant(&self, path: &Path) -> bool {
        let parent = path.parent().unwrap_or(path);
        // Shells and desktops run files that lie loose in the home directory and in ~/.cache.
        let is_loose =
            || path.is_file() && self.region(parent).1 == Area::Shared && !is_temporary(parent);
        match self.of(path) {
            _ if self.root.starts_with(path) || is_loose() => false,
            Area::Cache => true,
            Area::Tool | Area::Elsewhere => {
                let mut searched = self.searched.borrow_mut();
                *searched.entry(path.to_owned()).or_insert_with(|| holds_only_state(path))
            }
            _ => false,
        }
    }
}

pub(super) fn is_temporary(path: &Path) -> bool {
    is_listed(TEMPORARY, path)
}

fn is_listed(list: &str, path: &Path) -> bool {
    list.split(' ').any(|listed| path == Path::new(listed))
}

fn is_git_directory(path: &Path) -> bool {
    path.ends_with(".git") || (path.join("HEAD").is_file() && path.join("objects").is_dir())
}

/// Whether a tree has no repository, no program and no sensitive name. Symlinks are not followed.
fn holds_only_state(tree: &Path) -> bool {
    let (mut pending, mut count) = (vec![tree.to_owned()], 0);
    while let Some(path) = pending.pop() {
        let Ok(data) = fs::symlink_metadata(&path) else { continue };
        let is_program = data.is_file() && data.permissions().mode() & 0o111 != 0;
        if is_program || path.file_name().is_some_and(is_sensitive) || path.ends_with(".git") {
            return false;
        }
        if data.is_dir() {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            let before = pending.len();
            pending.extend(entries.take(MOST_SEARCHED + 1).map(|entry| entry.path()));
            count += pending.len() - before;
            if count > MOST_SEARCHED || is_git_directory(&path) {
                return false;
            }
        }
    }
    true
}
