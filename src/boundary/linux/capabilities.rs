//! What root keeps where there is no user namespace to make its capabilities local.

use rustix::thread::{CapabilitySet as Set, CapabilitySets, capabilities, set_capabilities};

use crate::error::{Result, Step, error};

/// What a CI job uses: other users' files in the checkout, changing user, signals and ports.
/// Every other one goes, future ones included. With `MKNOD`, say, root could make a node for a
/// disk inside the root, and with `SYS_MODULE` or `SYS_RAWIO` it would not need one.
const KEPT: Set = Set::CHOWN
    .union(Set::DAC_OVERRIDE)
    .union(Set::FOWNER)
    .union(Set::FSETID)
    .union(Set::SETFCAP)
    .union(Set::SETUID)
    .union(Set::SETGID)
    .union(Set::SETPCAP)
    .union(Set::KILL)
    .union(Set::SYS_CHROOT)
    .union(Set::NET_BIND_SERVICE)
    .union(Set::NET_RAW)
    .union(Set::AUDIT_WRITE);

/// Under `no_new_privs`, `execve` gives no capability beyond the permitted set, so this lasts.
pub(super) fn reduce() -> Result<()> {
    let held = capabilities(None).step("read our capabilities")?;
    let kept = CapabilitySets {
        effective: held.effective & KEPT,
        permitted: held.permitted & KEPT,
        inheritable: held.inheritable & KEPT,
    };
    if kept == held {
        return Ok(());
    }
    set_capabilities(None, kept).step("give up capabilities")?;
    match capabilities(None).step("read our capabilities")? == kept {
        true => Ok(()),
        false => {
            Err(error!(Setup, "our capabilities did not go on this host; run as another user"))
        }
    }
}
