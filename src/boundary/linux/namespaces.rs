//! User, mount and network namespaces, in which the caller keeps its own ids.

use std::io;
use std::os::fd::AsRawFd;

use nix::sched::{CloneFlags, setns, unshare};
use rustix::process::{getegid, geteuid};
use rustix::thread::{CapabilitySet, capabilities};

use super::procfs::Proc;
use super::sys::{self, Child};
use crate::error::{Result, Step};

pub(super) struct IdMaps {
    uid: String,
    gid: String,
    /// Every id is mapped, which only a process outside the namespace may arrange.
    complete: bool,
}

impl IdMaps {
    /// Root keeps every id, so that it still owns a checkout that belongs to another user.
    pub(super) fn of_caller(proc: &Proc) -> Result<Self> {
        let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
        let needed = CapabilitySet::SETUID | CapabilitySet::SETGID;
        if uid != 0 || !capabilities(None).step("read our capabilities")?.effective.contains(needed)
        {
            let only = |id: u32| format!("{id} {id} 1");
            return Ok(Self { uid: only(uid), gid: only(gid), complete: false });
        }
        // In a container we have only some ids. Each range that we have maps to itself.
        let identity = |file: &str| -> Result<String> {
            let map = proc.read(file).step("read our id maps")?;
            let fields: Vec<&str> = map.split_ascii_whitespace().collect();
            let ranges = fields.as_chunks::<3>().0.iter();
            Ok(ranges.map(|[first, _, count]| format!("{first} {first} {count}\n")).collect())
        };
        Ok(Self { uid: identity("self/uid_map")?, gid: identity("self/gid_map")?, complete: true })
    }

    fn write(&self, proc: &Proc, process: &str) -> io::Result<()> {
        proc.write(&format!("{process}/uid_map"), &self.uid)?;
        proc.write(&format!("{process}/gid_map"), &self.gid)
    }
}

/// Moves this process into a new user namespace, and a mount namespace that belongs to it. Root
/// gets back a child that is exiting, and must reap it later.
pub(super) fn enter(proc: &Proc, ids: &IdMaps, nested: bool) -> Result<Option<Child>> {
    let which = if nested { "the nested user namespace" } else { "a user namespace" };
    let (create, map) = (format_args!("create {which}"), format_args!("map our ids in {which}"));
    if ids.complete {
        // The child only holds the namespace open while we write its maps and join it.
        let child = Child::in_new_user_namespace().step(create)?;
        ids.write(proc, &pid_in(proc, &child).step(map)?).step(map)?;
        setns(child.pidfd(), CloneFlags::CLONE_NEWUSER).step(format_args!("enter {which}"))?;
        unshare(CloneFlags::CLONE_NEWNS).step("create a mount namespace")?;
        return child.dismiss().step(format_args!("enter {which}")).map(|()| Some(child));
    }
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS).step(create)?;
    // The kernel wants this before an unprivileged group map. A nested namespace inherits it.
    if !nested {
        proc.write("self/setgroups", "deny").step(map)?;
    }
    ids.write(proc, "self").step(map).map(|()| None)
}

/// The child's number in `/proc`, which differs from its pid if `/proc` is an outer namespace's.
fn pid_in(proc: &Proc, child: &Child) -> io::Result<String> {
    let info = proc.read(&format!("self/fdinfo/{}", child.pidfd().as_raw_fd()))?;
    let pid = info.lines().find_map(|line| line.strip_prefix("Pid:"));
    Ok(pid.ok_or(io::ErrorKind::NotFound)?.trim().to_owned())
}

pub(super) fn isolate_network() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNET)
        .step("create a network namespace")
        .map_err(|error| error.and("check the sysctl user.max_net_namespaces"))?;
    sys::raise_loopback().step("bring the loopback interface up")
}
