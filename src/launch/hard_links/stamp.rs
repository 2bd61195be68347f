//! A stamp says that an environment had no hard link to the outside, so that a launch need not look
//! at every file again. It lists the directories that an install changes, with their times.

use std::fs::{File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, Mode, mkdirat, unlinkat};

use super::{Contents, copy};
use crate::host::file::{self, LastLink};
use crate::plan::Plan;

/// A directory at the top of the environment. It holds `LIST`, and a `.gitignore` for itself.
pub(super) const NAME: &str = ".inbounds-stamp";
const LIST: &str = "directories";

/// An install adds or replaces an entry in a directory with one of these names, or in a scope such
/// as `node_modules/@types`.
const INSTALLED_INTO: [&str; 5] = ["site-packages", "conda-meta", "node_modules", ".pnpm", ".bun"];

/// These have an entry for each version of a package, so nothing deeper needs to be listed.
const BY_VERSION: [&str; 2] = [".pnpm", ".bun"];

/// An environment with fewer entries is quick to walk, and gets no stamp.
const FEWEST_ENTRIES: usize = 50;

/// If a directory changed this recently, an install may still be going on.
const RECENT: Duration = Duration::from_millis(250);

pub(super) fn is_current(plan: &Plan, environment: &Path) -> bool {
    let check = || {
        let list = file::open(&environment.join(NAME).join(LIST), LastLink::Refuse).ok()??;
        // `cp -al` changes no directory here, but it links the stamp along with the other files.
        let (links, mut text) = (list.metadata().ok()?.nlink(), String::new());
        list.take(1 << 20).read_to_string(&mut text).ok()?;
        let mut lines = text.strip_suffix("end\n")?.lines();
        let is_unchanged = |line: &str| match line.split_once(' ') {
            Some((then, path)) => {
                environment.join(path).symlink_metadata().is_ok_and(|now| state(&now) == then)
            }
            None => line == digest_of_rules(plan),
        };
        Some(links == 1 && lines.all(is_unchanged))
    };
    check() == Some(true)
}

fn state(directory: &Metadata) -> String {
    format!("{}:{}.{}", directory.ino(), directory.mtime(), directory.mtime_nsec())
}

/// What decides which links a launch can leave as they are.
fn digest_of_rules(plan: &Plan) -> String {
    let mut digest = DefaultHasher::new();
    (&plan.root, &plan.named, rustix::process::geteuid().as_raw()).hash(&mut digest);
    for rule in plan.spec().into_iter().flat_map(|spec| spec.rules_within(&plan.root)) {
        (&rule.path, rule.access.name()).hash(&mut digest);
    }
    digest.finish().to_string()
}

/// Records the directories as the walk saw them, so an install since then leaves the stamp stale.
/// If links are left that another launch would replace, the stamp is `only_for` this one's rules.
pub(super) fn write(top: &File, contents: &Contents, only_for: Option<&Plan>) -> io::Result<()> {
    let recently = SystemTime::now() - RECENT..SystemTime::now() + RECENT;
    let is_recent = |data: &Metadata| data.modified().is_ok_and(|time| recently.contains(&time));
    if contents.entries < FEWEST_ENTRIES || contents.directories.iter().any(|it| is_recent(&it.1)) {
        return Ok(());
    }
    let mut text = only_for.map_or(String::new(), |plan| digest_of_rules(plan) + "\n");
    // Bun can add a `node_modules` to any package. npm makes no links, and its packages are many.
    let lists_packages = !contents.top.join(".package-lock.json").exists();
    for (path, data) in &contents.directories {
        let holder = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        let is_package = lists_packages && (holder == "node_modules" || holder.starts_with('@'));
        let path = path.strip_prefix(&contents.top).unwrap_or(path).to_string_lossy();
        let (parents, name) = path.rsplit_once('/').unwrap_or(("", &path));
        let is_installed_into = name.starts_with('@') || INSTALLED_INTO.contains(&name);
        if (name.is_empty() || is_installed_into || is_package)
            && !parents.split('/').any(|parent| BY_VERSION.contains(&parent))
        {
            text += &format!("{} {path}\n", state(data));
        }
    }
    let owner = top.metadata()?;
    // It fails if the directory exists, and opening it then shows whether it can be used.
    let _ = copy::keeping_time(top, || Ok(mkdirat(top, NAME, Mode::from_raw_mode(0o755))?));
    let directory = copy::open_directory(top, NAME.as_ref())?;
    // Root must leave nothing in a user's checkout that the user cannot remove.
    let _ = std::os::unix::fs::fchown(&directory, Some(owner.uid()), Some(owner.gid()));
    for (name, content) in [(".gitignore", "*\n".to_owned()), (LIST, text + "end\n")] {
        let _ = unlinkat(&directory, name, AtFlags::empty());
        let mut file = copy::create(&directory, name, 0o644)?;
        let _ = std::os::unix::fs::fchown(&file, Some(owner.uid()), Some(owner.gid()));
        file.write_all(content.as_bytes())?;
    }
    Ok(())
}
