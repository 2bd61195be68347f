//! The memory file systems that stand in for hidden and scratch paths, and take the writes of overlays.

use std::ffi::CStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, UnmountFlags};

use super::place::{Base, clone, put};
use crate::boundary::{Kind, OUR_SOURCE, Rule};
use crate::error::{Result, Step};
use crate::text::quote;

pub(super) const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A detached mount of a new file system, with no devices or set-user-ID programs.
pub(super) fn new_mount(
    kind: &CStr,
    configure: impl FnOnce(&OwnedFd) -> rustix::io::Result<()>,
) -> rustix::io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    // By this an inner inbounds can tell that what it writes here will not last.
    mount::fsconfig_set_string(&context, c"source", OUR_SOURCE)?;
    configure(&context)?;
    mount::fsconfig_create(&context)?;
    let inert = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, inert)
}

fn tmpfs() -> rustix::io::Result<OwnedFd> {
    new_mount(c"tmpfs", |_| Ok(()))
}

/// Empty and writable by anyone, as `/tmp` is.
pub(super) fn scratch(path: &Path) -> Result<OwnedFd> {
    tmpfs().step(format_args!("make a tmpfs mount for {}", quote(path)))
}

/// Opens the path of a deeper rule inside a stand-in or an overlay, making it unless it is there.
pub(super) fn mount_point(stand_in: &Base<'_>, rule: &Rule) -> Result<OwnedFd> {
    let rest = Path::new(stand_in.rest(&rule.path));
    let make = || -> rustix::io::Result<OwnedFd> {
        let mut current = fs::openat(&stand_in.descriptor, ".", HANDLE, Mode::empty())?;
        let mut names = rest.iter().peekable();
        while let Some(name) = names.next() {
            let made = if names.peek().is_some() || rule.target.kind() == Kind::Directory {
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

/// One tmpfs that holds every hidden path's empty stand-in, ssh's copies and the overlays' writes.
#[derive(Default)]
pub(super) struct StandIns {
    mount: Option<OwnedFd>,
    entries: usize,
}

const MAKE_ENTRY: &str = "make the mount that stands in for hidden and overlaid paths";

impl StandIns {
    /// A detached mount of a new, empty directory.
    pub(super) fn directory(&mut self) -> Result<OwnedFd> {
        let (store, name) = self.next_entry()?;
        directory(store, name.as_ref()).step(MAKE_ENTRY)?;
        clone(fs::openat(store, name, HANDLE, Mode::empty()).step(MAKE_ENTRY)?, "/".as_ref())
    }

    /// A detached mount of a new file.
    pub(super) fn file(&mut self, content: &[u8]) -> Result<OwnedFd> {
        let (store, name) = self.next_entry()?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
        let mut file = File::from(fs::openat(store, name, flags, Mode::empty()).step(MAKE_ENTRY)?);
        fs::fchmod(&file, Mode::from_bits_truncate(0o644)).step(MAKE_ENTRY)?;
        file.write_all(content).step(MAKE_ENTRY)?;
        clone(file, "/".as_ref())
    }

    /// A new, empty directory for an overlay's own use, open for reading.
    pub(super) fn layer(&mut self) -> Result<OwnedFd> {
        let (store, name) = self.next_entry()?;
        fs::mkdirat(store, &name, Mode::RWXU).step(MAKE_ENTRY)?;
        fs::openat(store, name, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).step(MAKE_ENTRY)
    }

    /// As `layer`, for the writes in the overlay at `path`. Beside the directory `NAME` it makes the
    /// symlink `NAME.path`, whose text is that path, so that a watcher can find what was written.
    pub(super) fn upper_layer(&mut self, path: &Path) -> Result<OwnedFd> {
        let layer = self.layer()?;
        fs::symlinkat(path, &layer, format!("../{}.path", self.entries)).step(MAKE_ENTRY)?;
        Ok(layer)
    }

    /// The tmpfs, and a name that is not yet used in it.
    fn next_entry(&mut self) -> Result<(&OwnedFd, String)> {
        // Before Linux 6.15 only an attached mount can be copied. On top of / it is in nobody's
        // way, since a lookup starts beneath it.
        let store = match &mut self.mount {
            Some(store) => store,
            none => {
                let (store, top) = (tmpfs().step(MAKE_ENTRY)?, Path::new("/"));
                put(&store, fs::open(top, HANDLE, Mode::empty()).step(MAKE_ENTRY)?, top)?;
                none.insert(store)
            }
        };
        self.entries += 1;
        Ok((store, self.entries.to_string()))
    }

    /// Gives the tmpfs, if one was needed. No path leads to it any more.
    pub(super) fn detach(self) -> Result<Option<OwnedFd>> {
        if self.mount.is_some() {
            mount::unmount("/", UnmountFlags::DETACH).step("unmount the stand-ins")?;
        }
        Ok(self.mount)
    }
}
