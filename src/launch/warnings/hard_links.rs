//! uv and pnpm install a package as hard links to a cache that all projects share. A write through
//! one changes every other project's copy, and no boundary can tell.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use crate::host::pattern::{Dialect, Pattern};
use crate::plan::Plan;
use crate::text::quote;

/// The most directories in the root, and the most packages in one of them, that are looked at.
const MOST_ENTRIES: usize = 20_000;

struct Installer {
    /// An entry that shows a directory to be an environment of this kind.
    marker: &'static str,
    /// Patterns for the packages' directories.
    packages: &'static [&'static str],
    /// A file that each package has.
    sample: &'static str,
    remedy: &'static str,
}

const INSTALLERS: [Installer; 2] = [
    Installer {
        marker: "pyvenv.cfg",
        packages: &["lib/*/site-packages/*.dist-info/"],
        sample: "METADATA",
        remedy: "UV_LINK_MODE=copy",
    },
    Installer {
        marker: ".pnpm",
        packages: &[".pnpm/*/node_modules/*/", ".pnpm/*/node_modules/@*/*/"],
        sample: "package.json",
        remedy: "pnpm install --package-import-method=copy",
    },
];

pub(super) fn warnings(plan: &Plan) -> Vec<String> {
    let entries = fs::read_dir(plan.root()).into_iter().flatten().map_while(Result::ok);
    let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let mut directories: Vec<PathBuf> =
        directories.take(MOST_ENTRIES).map(|it| it.path()).collect();
    directories.sort_unstable();

    let warning = |environment: &PathBuf| {
        let has_marker = |it: &&Installer| environment.join(it.marker).symlink_metadata().is_ok();
        let installer = INSTALLERS.iter().find(has_marker)?;
        let is_accepted = |file: &Path| {
            plan.named.iter().any(|path| path.starts_with(environment) && file.starts_with(path))
        };
        let is_hazard = |file: PathBuf| {
            !is_accepted(&file)
                && file.symlink_metadata().is_ok_and(|data| is_hard_linked(&data))
                && plan.verdict(&file).is_granted()
        };
        let packages = installer.packages.iter().flat_map(|text| matches_in(environment, text));
        let mut files = packages.map(|package| package.join(installer.sample));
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

fn matches_in(environment: &Path, text: &str) -> Vec<PathBuf> {
    let Ok(pattern) = Pattern::parse(text.as_ref(), Dialect::Bash) else { return Vec::new() };
    pattern.search(&environment.join(&pattern.base), MOST_ENTRIES).paths
}

#[cfg(unix)]
fn is_hard_linked(data: &Metadata) -> bool {
    data.is_file() && std::os::unix::fs::MetadataExt::nlink(data) > 1
}

#[cfg(not(unix))]
fn is_hard_linked(_: &Metadata) -> bool {
    false
}
