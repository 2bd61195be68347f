//! Mounting a restriction again, after the host has replaced its path and the kernel has dropped it.

use std::os::fd::OwnedFd;
use std::path::Path;

use nix::sched::{CloneFlags, setns};
use rustix::fs::{self, Mode, ResolveFlags};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use crate::boundary::linux::place;
use crate::boundary::linux::stand_ins::{self, HANDLE, StandIns};
use crate::boundary::linux::sys::{Change, change_mount, parent_namespace};
use crate::boundary::{Access, Kind};
use crate::error::{Result, Step, error};
use crate::text::quote;

/// The namespaces of a confined command.
pub(crate) struct CommandNamespaces {
    pub(super) user: OwnedFd,
    pub(super) mount: OwnedFd,
}

impl CommandNamespaces {
    /// Moves this process, which must have one thread, among the command's mounts for good. It
    /// joins the launch's first user namespace, which owns the overlays too.
    pub(crate) fn join(&self) -> Result<Joined> {
        // Our descriptors lead to the host's files, so the command must not trace us.
        set_dumpable_behavior(DumpableBehavior::NotDumpable).step("forbid tracing")?;
        let action = "enter the command's namespaces";
        setns(parent_namespace(&self.user).step(action)?, CloneFlags::CLONE_NEWUSER)
            .and_then(|()| setns(&self.mount, CloneFlags::CLONE_NEWNS))
            .step(action)?;
        Ok(Joined(()))
    }
}

/// This process sees the command's mounts, and may add to them.
pub(crate) struct Joined(());

impl Joined {
    /// Restricts what is now at `path`. It only ever takes access
    /// away: what was an overlay becomes read-only, and so would a grant.
    pub(super) fn restrict(&self, path: &Path, access: Access) -> Result<()> {
        let target = fs::openat2(fs::CWD, path, HANDLE, Mode::empty(), ResolveFlags::NO_SYMLINKS)
            .step(format_args!("open {}", quote(path)))?;
        let mut store = StandIns::default();
        let kind = place::identify(&target, path)?.kind;
        let is_directory = kind == Kind::Directory;
        let mount = match access {
            Access::Scratch if is_directory => {
                return place::put(&stand_ins::scratch(path)?, target, path);
            }
            Access::Hide if is_directory => store.directory(),
            Access::Hide | Access::Scratch => store.file(b""),
            // A read-only symlink would still lead to a writable file.
            _ if kind == Kind::Symlink => Err(error!(Path, "it is now a symlink")),
            Access::Protect | Access::Overlay | Access::Write => place::clone(&target, path),
        };
        let outcome = mount.and_then(|mount| {
            change_mount(&mount, c"", Change::ReadOnlyTree)
                .step(format_args!("make the mount at {} read-only", quote(path)))?;
            place::put(&mount, target, path)
        });
        store.detach().and(outcome)
    }
}
