//! uv and pnpm install a package as hard links to a cache that all projects share. A write through
//! one changes every other project's copy, and no boundary can tell.

use std::fs::{self, FileType, Metadata};
use std::path::{Path, PathBuf};

use super::reaches_host;
use crate::plan::Plan;
use crate::text::quote;

/// The most directory entries that are looked at for one pattern in one environment.
const MOST_ENTRIES: usize = 20_000;

struct Installer {
    /// An entry that shows a directory to be an environment of this kind.
    marker: &'static str,
    /// Where a file that each package has is. `*` stands for the start of a name.
    samples: &'static [&'static str],
    remedy: &'static str,
}

const INSTALLERS: [Installer; 2] = [
    Installer {
        marker: "pyvenv.cfg",
        samples: &["lib/*/site-packages/*.dist-info/METADATA"],
        remedy: "UV_LINK_MODE=copy",
    },
    Installer {
        marker: ".pnpm",
        samples: &[".pnpm/*/node_modules/*/package.json", ".pnpm/*/node_modules/*/*/package.json"],
        remedy: "pnpm install --package-import-method=copy",
    },
];

pub(super) fn warnings(plan: &Plan, named: &[PathBuf]) -> Vec<String> {
    let mut directories: Vec<PathBuf> = entries(plan.root())
        .filter_map(|(path, kind)| kind.is_dir().then_some(path))
        .take(MOST_ENTRIES)
        .collect();
    directories.sort_unstable();

    let warning = |environment: &PathBuf| {
        let has_marker = |it: &&Installer| environment.join(it.marker).symlink_metadata().is_ok();
        let installer = INSTALLERS.iter().find(has_marker)?;
        let is_accepted = |file: &Path| {
            named.iter().any(|path| path.starts_with(environment) && file.starts_with(path))
        };
        let is_hazard = |file: PathBuf| {
            !is_accepted(&file)
                && file.symlink_metadata().is_ok_and(|data| is_hard_linked(&data))
                && reaches_host(plan, &file)
        };
        let mut files = installer.samples.iter().flat_map(|pattern| expand(environment, pattern));
        let (quoted, remedy) = (quote(environment), installer.remedy);
        files.any(is_hazard).then(|| {
            format!(
                "the files in {quoted} are hard links, so an edit there changes other projects \
                 too; remove it and install again with {remedy}, or add --protect {quoted}, or \
                 accept the risk with --write {quoted}"
            )
        })
    };
    directories.iter().filter_map(warning).collect()
}

/// The paths beneath `top` that may match. A `*` matches only real directories.
fn expand(top: &Path, pattern: &str) -> Vec<PathBuf> {
    pattern.split('/').fold(vec![top.to_owned()], |paths, part| match part.strip_prefix('*') {
        None => paths.into_iter().map(|path| path.join(part)).collect(),
        Some(end) => (paths.iter().flat_map(|path| entries(path)).take(MOST_ENTRIES))
            .filter(|(path, _)| path.as_os_str().as_encoded_bytes().ends_with(end.as_bytes()))
            .filter_map(|(path, kind)| kind.is_dir().then_some(path))
            .collect(),
    })
}

fn entries(directory: &Path) -> impl Iterator<Item = (PathBuf, FileType)> {
    let entries = fs::read_dir(directory).into_iter().flatten().map_while(Result::ok);
    entries.filter_map(|entry| Some((entry.path(), entry.file_type().ok()?)))
}

#[cfg(unix)]
fn is_hard_linked(data: &Metadata) -> bool {
    data.is_file() && std::os::unix::fs::MetadataExt::nlink(data) > 1
}

#[cfg(not(unix))]
fn is_hard_linked(_: &Metadata) -> bool {
    false
}
