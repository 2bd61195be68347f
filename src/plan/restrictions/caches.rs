//! Caches that were moved out of the home directory, by a symlink or by `XDG_CACHE_HOME`. Under
//! `throwaway` they take writes as they would in their usual place.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::collector::{Collector, Limit, Restriction};
use super::mounts::file_system_of;
use crate::boundary::{Access, Kind};
use crate::host::Found;
use crate::paths::within;
use crate::plan::candidate::{Lookup, Scope};
use crate::policy::{Need, Origin};

/// Where large tools keep their downloads, beside the directories in the cache proper.
const IN_HOME: [&str; 5] = [".cache", ".npm", ".cargo", ".gradle", ".m2"];

/// File systems that are known to work beneath an overlay. On another, the mount could fail and
/// stop the launch, so a cache there stays read-only.
const OVERLAYABLE: [&str; 7] = ["ext4", "ext3", "xfs", "btrfs", "f2fs", "tmpfs", "9p"];

/// Overlays the moved caches, and gives their resolved paths. A cache that cannot be looked up
/// stays read-only.
pub(super) fn add(out: &mut Collector<'_>, throwaway: &Origin, home: &Found) -> Vec<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = named.clone().unwrap_or(home.path.join(".cache"));
    let entries = fs::read_dir(cache).into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    let usual = IN_HOME.iter().map(|name| home.path.join(name)).filter(|path| path.is_symlink());

    let rule = Restriction {
        limit: Limit::Overlay,
        origin: throwaway.clone(),
        need: Need::Incidental,
        scope: Scope(&[Access::Protect]),
    };
    let mut moved: Vec<PathBuf> = Vec::new();
    for spelled in named.into_iter().chain(usual).chain(links.map(|entry| entry.path())) {
        let Ok(Found { path, object: Some(object), links, .. }) = out.site.resolver.find(&spelled)
        else {
            continue;
        };
        let is_beside_home = home.object.is_some_and(|home| home.id.0 == object.id.0);
        let is_granted =
            out.grants.include(&path) || links.iter().any(|link| out.grants.include(&link.path));
        let holds_work = within(&home.path, &path) || within(&out.site.root, &path);
        let is_kernels = ["/dev", "/proc", "/sys"].iter().any(|tree| path.starts_with(tree));
        if object.kind == Kind::Directory
            && !(is_granted || holds_work || is_kernels)
            && (is_beside_home || can_be_overlaid(&path))
        {
            out.add(path.clone(), &rule, Lookup::Found(object), &[]);
            moved.push(path);
        }
    }
    moved
}

fn can_be_overlaid(path: &Path) -> bool {
    file_system_of(path)
        .is_ok_and(|(kind, _)| OVERLAYABLE.iter().any(|name| name.as_bytes() == kind))
}
