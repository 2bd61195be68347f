//! The host's mounts, where they lie beneath an overlay or would put the kernel's settings in a grant.

use std::io;
use std::path::{Path, PathBuf};

use super::collector::{Collector, Restriction};
use crate::boundary::mount_table::{self, OWN_TABLE};
use crate::boundary::{Access, Enforcer, OUR_SOURCE, Platform};
use crate::error::{Result, Step};
use crate::paths::{order, same, within};
use crate::plan::candidate::{Candidate, Scope};
use crate::policy::{Need, Origin};

/// File systems whose files are the kernel's settings, which root can write without a capability.
const SETTINGS: [&str; 12] = [
    "proc",
    "sysfs",
    "cgroup",
    "cgroup2",
    "debugfs",
    "tracefs",
    "securityfs",
    "selinuxfs",
    "configfs",
    "binfmt_misc",
    "efivarfs",
    "pstore",
];

/// Protects each mount beneath an overlay, and each mount of the kernel's settings in a grant. Gives
/// the mount points beneath overlays.
pub(super) fn add(
    out: &mut Collector<'_>,
    others: &[Candidate],
    enforcer: Enforcer,
    owns_settings: bool,
) -> Result<Vec<PathBuf>> {
    let overlays = others.iter().filter(|c| c.claim.access == Access::Overlay);
    let overlays: Vec<PathBuf> = overlays.map(|overlay| overlay.path.clone()).collect();
    if enforcer.platform != Platform::Linux || (overlays.is_empty() && !owns_settings) {
        return Ok(Vec::new());
    }
    let protection = |need: Need, scope: Scope| Restriction::protect(&Origin::Default, need, scope);
    let table = mount_table::read().step(format_args!("read {OWN_TABLE}"))?;
    let mut beneath_overlays: Vec<PathBuf> = Vec::new();
    for mount in mount_table::parse(&table) {
        let has_settings =
            owns_settings && SETTINGS.iter().any(|name| name.as_bytes() == mount.file_system);
        if !has_settings && overlays.is_empty() {
            continue;
        }
        let path = mount.path();
        // In its usual place, such a mount is writable only if the user granted it on purpose.
        let is_in_usual_place = ["/proc", "/sys"].iter().any(|usual| within(&path, usual.as_ref()));
        if has_settings && !is_in_usual_place && out.grants.include(&path) {
            out.add_if_present(&path, &protection(Need::Wanted, Scope::GRANTED));
        }
        if overlays.iter().any(|overlay| within(&path, overlay) && !same(&path, overlay)) {
            // A mount that cannot be looked up gets no rule. The boundary keeps it read-only too.
            if out.site.resolver.find(&path).is_ok() {
                out.add_if_present(&path, &protection(Need::Incidental, Scope::OVERLAID));
            }
            beneath_overlays.push(path);
        }
    }
    beneath_overlays.sort_by(|a, b| order(a, b));
    beneath_overlays.dedup();
    Ok(beneath_overlays)
}

/// Whether a resolved path lies in an overlay or scratch space of an outer inbounds.
pub(super) fn is_private_to_outer_launch(path: &Path) -> io::Result<bool> {
    Ok(file_system_of(path)?.1 == OUR_SOURCE.as_bytes())
}

/// The type and the source of the mount that holds a resolved path. Both are empty if none is listed.
pub(super) fn file_system_of(path: &Path) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let table = mount_table::read()?;
    let holders = mount_table::parse(&table).map(|mount| (mount.path(), mount));
    let holders = holders.filter(|(point, _)| within(path, point));
    // Of two mounts on one path the later covers the earlier, and `max_by_key` gives the later.
    let deepest = holders.max_by_key(|(point, _)| point.as_os_str().len());
    Ok(deepest
        .map(|(_, mount)| (mount.file_system.into(), mount.source.into()))
        .unwrap_or_default())
}
