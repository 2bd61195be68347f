//! A stamp says that an environment had no hard link to the outside, so that a launch need not look
//! at every file again. It lists the directories that an install changes, with their times.

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, Mode, mkdirat, unlinkat};

use super::{Contents, copy};
use crate::host::file::{self, LastLink};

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

pub(super) fn is_current(environment: &Path) -> bool {
    let check = || {
        let list = file::open(&environment.join(NAME).join(LIST), LastLink::Refuse).ok()??;
        // `cp -al` changes no directory here, but it links the stamp along with the other files.
        let (links, mut text) = (list.metadata().ok()?.nlink(), String::new());
        list.take(1 << 20).read_to_string(&mut text).ok()?;
        let mut lines = text.strip_suffix("end\n")?.lines();
        let is_unchanged = |line: &str| {
            line.split_once(' ').is_some_and(|(then, path)| {
                environment.join(path).symlink_metadata().is_ok_and(|now| state(&now) == then)
            })
        };
        Some(links == 1 && lines.all(is_unchanged))
    };
    check() == Some(true)
}

fn state(directory: &Metadata) -> String {
    format!("{}:{}.{}", directory.ino(), directory.mtime(), directory.mtime_nsec())
}

/// Records the directories as the walk saw them, so an install since then leaves the stamp stale.
pub(super) fn write(top: &File, environment: &Path, contents: &Contents) -> io::Result<()> {
    let recently = SystemTime::now() - RECENT..SystemTime::now() + RECENT;
    let is_recent = |data: &Metadata| data.modified().is_ok_and(|time| recently.contains(&time));
    if contents.entries < FEWEST_ENTRIES || contents.directories.iter().any(|it| is_recent(&it.1)) {
        return Ok(());
    }
    let mut text = String::new();
    for (path, data) in &contents.directories {
        let path = path.strip_prefix(environment).unwrap_or(path).to_string_lossy();
        let (parents, name) = path.rsplit_once('/').unwrap_or(("", &path));
        if (name.is_empty() || name.starts_with('@') || INSTALLED_INTO.contains(&name))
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
