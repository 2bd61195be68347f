//! Caches that were moved out of the home directory, by a symlink or by `XDG_CACHE_HOME`. Under
//! `throwaway` they take writes as they would in their usual place.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::collector::{Collector, Limit, Restriction};
use super::jj_and_hg::REPOSITORY_NAMES;
use super::mounts::file_system_of;
use crate::boundary::{Access, Kind};
use crate::host::permissions::can_write;
use crate::host::{Found, look};
use crate::paths::within;
use crate::plan::SHARED_MEMORY;
use crate::plan::candidate::{Candidate, Lookup, Scope};
use crate::policy::{Need, Origin};

/// The usual cache, and where large tools keep their downloads outside it.
const IN_HOME: [&str; 5] = [".cache", ".npm", ".cargo", ".gradle", ".m2"];

/// File systems that are known to work beneath an overlay. On another, the mount could fail and
/// stop the launch, so a cache there stays read-only.
const OVERLAYABLE: [&str; 7] = ["ext4", "ext3", "xfs", "btrfs", "f2fs", "tmpfs", "9p"];

/// Lets the moved caches take writes, and gives the resolved paths of those that it overlays. A
/// cache that cannot be looked up stays read-only. `requested` are the rules of flags and presets.
pub(super) fn add(
    out: &mut Collector<'_>,
    requested: &[Candidate],
    throwaway: &Origin,
    home: &Found,
) -> Vec<PathBuf> {
    let rule = |limit: Limit, scope: Scope| Restriction {
        limit,
        origin: throwaway.clone(),
        need: Need::Incidental,
        scope,
    };
    let mut overlaid: Vec<PathBuf> = Vec::new();
    for spelled in possible_caches(&home.path) {
        let Ok(Found { path, object: Some(object), links, .. }) = out.site.resolver.find(&spelled)
        else {
            continue;
        };
        let steps = || links.iter().map(|link| &link.path).chain([&path]);
        let is_protected_by_user = requested.iter().any(|Candidate { path, claim, .. }| {
            claim.access == Access::Protect
                && claim.origin.is_users()
                && steps().any(|step| within(step, path))
        });
        if object.kind != Kind::Directory
            || is_protected_by_user
            || steps().any(|step| out.grants.include(step))
            || within(&home.path, &path)
            || within(&out.site.root, &path)
        {
            continue;
        }
        let is_in_scratch = within(&path, SHARED_MEMORY.as_ref())
            || requested
                .iter()
                .any(|c| c.claim.access == Access::Scratch && within(&path, &c.path));
        if is_in_scratch {
            // A program makes a cache that is absent, but not one behind a dangling symlink.
            if !links.is_empty() {
                out.add(path, &rule(Limit::Scratch, Scope::IN_SCRATCH), Lookup::Found(object), &[]);
            }
            continue;
        }
        let shares_file_system = home.object.is_some_and(|home| home.id.0 == object.id.0);
        if looks_like_a_cache(&path) && (shares_file_system || can_be_overlaid(&path)) {
            let overlay = rule(Limit::Overlay, Scope::READ_ONLY);
            out.add(path.clone(), &overlay, Lookup::Found(object), &[]);
            overlaid.push(path);
        }
    }
    overlaid
}

/// `XDG_CACHE_HOME`, and the symlinks that stand where a cache usually is.
fn possible_caches(home: &Path) -> impl Iterator<Item = PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = named.clone().unwrap_or(home.join(".cache"));
    let entries = fs::read_dir(cache).into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    let usual = IN_HOME.iter().map(|name| home.join(name)).filter(|path| path.is_symlink());
    named.into_iter().chain(usual).chain(links.map(|entry| entry.path()))
}

/// A symlink can also lead to a checkout, where a commit must not vanish, or to a directory that
/// takes no writes on the host.
fn looks_like_a_cache(directory: &Path) -> bool {
    can_write(directory)
        && !["/dev", "/proc", "/sys"].iter().any(|tree| directory.starts_with(tree))
        && REPOSITORY_NAMES.iter().all(|name| look(&directory.join(name)).is_err())
}

fn can_be_overlaid(path: &Path) -> bool {
    file_system_of(path)
        .is_ok_and(|(kind, _)| OVERLAYABLE.iter().any(|name| name.as_bytes() == kind))
}
