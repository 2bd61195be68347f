//! Scratch space is open to all, as `/tmp` is. Programs such as ssh and gpg distrust a home or an
//! `XDG_RUNTIME_DIR` like that, so these two get a private mode.

use std::fs::{self, Permissions};
use std::path::PathBuf;

use crate::boundary::{Access, Rule, Spec};
use crate::plan::Plan;

/// Looks at the host's directories, so the boundary must not stand yet. Call the result inside the
/// boundary, to set the modes. If that fails, the programs that mind will say so.
pub(crate) fn private_modes(plan: &Plan, spec: &Spec) -> impl FnOnce() {
    let is_asked_for = |rule: &Rule| rule.access == Access::Scratch && !rule.is_default();
    let has_scratch = spec.rules.iter().any(is_asked_for);
    let runtime = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    let mut modes: Vec<(PathBuf, Permissions)> = Vec::new();
    // The home directory keeps the rights that the host gives to others.
    for (spelled, kept_bits) in [(plan.home.clone(), 0o077), (runtime, 0)] {
        if has_scratch
            && let Some(path) = spelled.and_then(|path| fs::canonicalize(path).ok())
            && path.as_os_str() != "/tmp"
            && spec.rule_for(&path).is_some_and(|rule| is_asked_for(rule) && rule.path == path)
            && let Ok(data) = fs::metadata(&path)
        {
            modes.push((path, for_owner(data.permissions(), kept_bits)));
        }
    }
    || modes.into_iter().for_each(|(path, mode)| drop(fs::set_permissions(path, mode)))
}

#[cfg(unix)]
fn for_owner(host: Permissions, kept_bits: u32) -> Permissions {
    use std::os::unix::fs::PermissionsExt;
    Permissions::from_mode(0o700 | host.mode() & kept_bits)
}

#[cfg(not(unix))]
fn for_owner(host: Permissions, _: u32) -> Permissions {
    host
}
