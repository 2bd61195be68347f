//! The memory file systems that stand in for hidden and scratch paths.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, UnmountFlags};

use super::place::{Base, clone, put};
use crate::error::{Result, Step};
use crate::plan::{Kind, Rule};
use crate::text::quote;

const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

fn tmpfs() -> rustix::io::Result<OwnedFd> {
    let context = mount::fsopen(c"tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_create(&context)?;
    let inert = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, inert)
}

/// Empty and writable by anyone, as `/tmp` is.
pub(super) fn scratch(path: &Path) -> Result<OwnedFd> {
    tmpfs().step(format_args!("make a tmpfs mount for {}", quote(path)))
}

/// Makes the path of a deeper rule inside a stand-in.
pub(super) fn mount_point(stand_in: &Base<'_>, rule: &Rule) -> Result<OwnedFd> {
    let rest = Path::new(stand_in.rest(&rule.path));
    let make = || -> rustix::io::Result<OwnedFd> {
        let mut current = fs::openat(&stand_in.descriptor, ".", HANDLE, Mode::empty())?;
        let mut names = rest.iter().peekable();
        while let Some(name) = names.next() {
            let made = if names.peek().is_some() || rule.object.kind == Kind::Directory {
                directory(&current, name.as_ref())
            } else {
                fs::mknodat(&current, name, fs::FileType::RegularFile, Mode::empty(), 0)
            };
            if made != Err(Errno::EXIST) {
                made?;
            }
            current = fs::openat(&current, name, HANDLE, Mode::empty())?;
        }
        Ok(current)
    };
    make().step(format_args!("make a mount point for {}", quote(&rule.path)))
}

/// A directory that anyone can enter, whatever the caller's umask.
fn directory(parent: &OwnedFd, name: &Path) -> rustix::io::Result<()> {
    let mode = Mode::from_bits_truncate(0o755);
    fs::mkdirat(parent, name, mode)?;
    fs::chmodat(parent, name, mode, fs::AtFlags::empty())
}

/// One tmpfs that holds every hidden path's empty stand-in, and ssh's copies.
#[derive(Default)]
pub(super) struct Store {
    mount: Option<OwnedFd>,
    entries: usize,
}

impl Store {
    pub(super) fn directory(&mut self) -> Result<OwnedFd> {
        self.add(|store, name| Ok(directory(store, name)?))
    }

    pub(super) fn file(&mut self, content: &[u8]) -> Result<OwnedFd> {
        self.add(|store, name| {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
            let file = fs::openat(store, name, flags, Mode::empty())?;
            fs::fchmod(&file, Mode::from_bits_truncate(0o644))?;
            File::from(file).write_all(content)
        })
    }

    /// Makes an entry, and gives a detached mount of it.
    fn add(&mut self, make: impl Fn(&OwnedFd, &Path) -> std::io::Result<()>) -> Result<OwnedFd> {
        let (action, top) = ("make the mount that stands in for hidden paths", Path::new("/"));
        // Before Linux 6.15 only an attached mount can be copied. On top of / it is in nobody's
        // way, since a lookup starts beneath it.
        let store = match &mut self.mount {
            Some(store) => store,
            none => {
                let store = tmpfs().step(action)?;
                put(&store, fs::open(top, HANDLE, Mode::empty()).step(action)?, top)?;
                none.insert(store)
            }
        };
        self.entries += 1;
        let name = self.entries.to_string();
        make(store, name.as_ref()).step(action)?;
        clone(fs::openat(&*store, name, HANDLE, Mode::empty()).step(action)?, top)
    }

    pub(super) fn detach(self) -> Result<()> {
        let unmount = |_| mount::unmount("/", UnmountFlags::DETACH).step("unmount the stand-ins");
        self.mount.map_or(Ok(()), unmount)
    }
}
