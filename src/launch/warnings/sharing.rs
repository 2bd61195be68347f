//! A user namespace maps only the caller's own user and group. A tool that saves a file by replacing
//! it then cannot give the new one the old one's group or ACL.

use std::path::Path;

use rustix::process::{getegid, geteuid, getgroups};
use rustix::thread::{CapabilitySet, capabilities};

use crate::boundary::Mode;
use crate::plan::Plan;
use crate::text::quote;

/// What the kernel shows for a group that an outer namespace has already failed to map.
const OVERFLOW_GROUP: u32 = 65534;

pub(super) fn warnings(plan: &Plan) -> Vec<String> {
    let root = plan.root();
    let is_writable =
        plan.rules().iter().any(|it| it.access().is_grant() && it.path().starts_with(root));
    if !matches!(plan.mode(), Mode::Full | Mode::Mounts) || !is_writable {
        return Vec::new();
    }
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    if user == 0 && can_map_every_id() {
        return Vec::new();
    }
    let (mut warnings, quoted) = (Vec::new(), quote(root));
    if let Some(shared) = other_group_of_ours(root, group) {
        warnings.push(format!(
            "{quoted} belongs to group {shared}, which the sandbox cannot map, so sed -i can drop \
             a file's group and patch fails; use --mode landlock, or first run: \
             newgrp \"$(stat -c %G {quoted})\""
        ));
    }
    if has_acl_for_others(root, user, group) {
        warnings.push(format!(
            "{quoted} has an ACL for a user or group that the sandbox cannot map, so sed -i can \
             drop a file's ACL and widen its group's rights; use --mode landlock"
        ));
    }
    warnings
}

fn can_map_every_id() -> bool {
    let needed = CapabilitySet::SETUID | CapabilitySet::SETGID;
    capabilities(None).is_ok_and(|sets| sets.effective.contains(needed))
}

/// The root's group, if it is a supplementary one. Any other is lost outside the sandbox too.
fn other_group_of_ours(root: &Path, primary: u32) -> Option<u32> {
    let group = rustix::fs::stat(root).ok()?.st_gid;
    let is_ours = || getgroups().is_ok_and(|ours| ours.iter().any(|it| it.as_raw() == group));
    (group != primary && group != OVERFLOW_GROUP && is_ours()).then_some(group)
}

/// The attribute holds a version, and then for each entry a tag, its rights and an id.
fn has_acl_for_others(root: &Path, user: u32, group: u32) -> bool {
    const NAMED_USER: u16 = 2;
    const NAMED_GROUP: u16 = 8;
    let mut acl = [0; 1024];
    let length = match rustix::fs::getxattr(root, c"system.posix_acl_access", &mut acl) {
        Ok(length) => length,
        // With that many entries, some are for others.
        Err(errno) => return errno == rustix::io::Errno::RANGE,
    };
    let entries = acl.get(4..length).unwrap_or_default().as_chunks::<8>().0;
    entries.iter().any(|&[low, high, _, _, id @ ..]| match u16::from_le_bytes([low, high]) {
        NAMED_USER => u32::from_le_bytes(id) != user,
        NAMED_GROUP => u32::from_le_bytes(id) != group,
        _ => false,
    })
}
