//! What the command inherits. A directory, the working one included, or a file open for reading
//! belongs to the mount that it was opened on, and could be a way to write there.
//!
//! A descriptor that is opened again no longer shares its offset with the caller, who would then
//! read the same input again. So a file is opened again only if its contents are at risk.

use std::env;
use std::io::{self, IoSlice, IsTerminal};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, SeekFrom, Stat};
use rustix::io::{Errno, FdFlags};
use rustix::net::{self, SendAncillaryBuffer, SendAncillaryMessage};

use super::landlock::ABI_WITH_TRUNCATION;
use super::procfs::Proc;
use super::sys;
use crate::boundary::{Kind, Spec};
use crate::error::{Error, ErrorKind, Result, Step, error};
use crate::paths::within;
use crate::text::{from_bytes, quote};

#[derive(Default)]
pub(super) struct Inherited {
    stale: Vec<StaleDescriptor>,
    writable: Vec<BorrowedFd<'static>>,
    directory: PathBuf,
}

/// A descriptor to open again in the new view.
struct StaleDescriptor {
    descriptor: BorrowedFd<'static>,
    path: PathBuf,
    flags: OFlags,
    stat: Stat,
    /// A file that a stand-in or an overlay is about to cover.
    covered: bool,
    /// It holds a lock that belongs to the open file, and would end with it.
    is_locked: bool,
}

impl Inherited {
    /// Looks at what is open, while paths and owners are still the host's.
    pub(super) fn list(proc: Option<&Proc>, spec: &Spec) -> Result<Self> {
        let mut inherited = Self::default();
        // Without /proc there is no /dev/stdout to keep working, and no mounts were asked for.
        let Some(proc) = proc else { return Ok(inherited) };
        for number in proc.descriptors().step("list the inherited descriptors")? {
            let action = format_args!("examine descriptor {number}");
            let Some(descriptor) = sys::inherited(number).step(action)? else { continue };
            let flags = fs::fcntl_getfl(descriptor).step(action)?;
            if [OFlags::WRONLY, OFlags::RDWR].contains(&(flags & OFlags::RWMODE)) {
                inherited.writable.push(descriptor);
                continue;
            }
            let stat = fs::fstat(descriptor).step(action)?;
            let kind = FileType::from_raw_mode(stat.st_mode);
            let is_file = kind != FileType::Directory;
            let is_openable = kind == FileType::RegularFile || flags.contains(OFlags::PATH);
            if !spec.layers().has_mounts() || (is_file && (!is_openable || stat.st_nlink == 0)) {
                continue;
            }
            let link = format!("self/fd/{number}");
            let target = fs::readlinkat(proc, &link, Vec::new()).step(action)?;
            let path = PathBuf::from(from_bytes(target.as_bytes()));
            let covered = is_file && spec.access_at(&path).covers();
            let is_granted = || !covered && spec.judge(&path, Some(Kind::File)).is_writable();
            if is_file && (!path.is_absolute() || is_granted() || landlock_guards(spec, &path)) {
                continue;
            }
            let uid = rustix::process::geteuid();
            let is_guarded_by_permissions = is_file
                && !uid.is_root()
                && stat.st_uid != uid.as_raw()
                && matches!(
                    fs::accessat(proc, &link, fs::Access::WRITE_OK, AtFlags::empty()),
                    Err(Errno::ACCESS | Errno::ROFS | Errno::PERM)
                );
            if is_guarded_by_permissions {
                continue;
            }
            let info = proc.read(&format!("self/fdinfo/{number}")).step(action)?;
            let is_locked =
                info.lines().any(|line| line.starts_with("lock:") && !line.contains("POSIX"));
            inherited.stale.push(StaleDescriptor {
                descriptor,
                path,
                flags,
                stat,
                covered,
                is_locked,
            });
        }
        if spec.layers().has_mounts() {
            inherited.directory = env::current_dir().map_err(|cause| {
                let error = Error::os(ErrorKind::Path, &"find the working directory", cause);
                error.and("change to one that exists")
            })?;
        }
        Ok(inherited)
    }

    /// The files and devices that the caller handed over for writing.
    pub(super) fn writable(&self) -> &[BorrowedFd<'static>] {
        &self.writable
    }

    /// A file that is about to be covered is opened again now, in the bare read-only tree.
    pub(super) fn reopen_covered_files(&self) -> Result<()> {
        self.stale.iter().filter(|stale| stale.covered).try_for_each(|stale| stale.reopen(false))
    }

    pub(super) fn reopen(&self, spec: &Spec) -> Result<()> {
        for stale in self.stale.iter().filter(|stale| !stale.covered) {
            stale.reopen(spec.access_at(&stale.path).covers())?;
        }
        match env::set_current_dir(&self.directory) {
            // One that we may not enter moved into the new namespace with us, and is read-only
            // there. That is the right view of it unless a rule has covered it.
            Err(cause)
                if cause.raw_os_error() == Some(libc::EACCES)
                    && spec.rule_for(&self.directory).is_none() =>
            {
                Ok(())
            }
            entered => entered.map_err(|cause| {
                let action = format_args!("enter the working directory {}", quote(&self.directory));
                let why = spec.rule_for(&self.directory).filter(|rule| rule.access.conceals());
                let why = why.map_or(String::new(), |rule| format!("it is {rule}, so "));
                Error::os(ErrorKind::Path, &action, cause)
                    .and(format_args!("{why}start from the root"))
            }),
        }
    }
}

/// Whether Landlock keeps the command from changing a file's contents, even on the host's mounts.
fn landlock_guards(spec: &Spec, path: &Path) -> bool {
    spec.layers().has_landlock()
        && sys::landlock_abi().is_ok_and(|abi| abi >= ABI_WITH_TRUNCATION)
        && !spec.rules_above(path).any(|rule| rule.access.is_grant())
        && !spec.devices.iter().any(|device| within(path, &device.path))
}

impl StaleDescriptor {
    fn reopen(&self, replaced: bool) -> Result<()> {
        let (number, path) = (self.descriptor.as_raw_fd(), quote(&self.path));
        let action = format_args!("reopen descriptor {number} ({path}) inside the boundary");
        let remedy = format_args!("close it with {number}<&-, or pass the data through a pipe");
        let kept =
            OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::NOATIME | OFlags::DIRECT;
        // Should a FIFO have taken its place, opening it must not block.
        let flags = self.flags & kept | OFlags::NONBLOCK | OFlags::NOCTTY;
        let opened = fs::open(&self.path, flags | OFlags::CLOEXEC, Mode::empty());
        let opened = opened.step(action).map_err(|error| error.and(remedy))?;
        let stat = fs::fstat(&opened).step(action)?;
        if !replaced && (stat.st_dev, stat.st_ino) != (self.stat.st_dev, self.stat.st_ino) {
            return Err(error!(
                Setup,
                "cannot {action}: the path names another file now; {remedy}"
            ));
        }
        if !self.flags.contains(OFlags::PATH) {
            fs::fcntl_setfl(&opened, self.flags).step(action)?;
            match fs::tell(self.descriptor) {
                Ok(0) | Err(Errno::SPIPE) => {}
                offset => {
                    offset.and_then(|at| fs::seek(&opened, SeekFrom::Start(at))).step(action)?;
                }
            }
        }
        if self.is_locked {
            keep_alive(self.descriptor).step(format_args!("keep the lock on {path}"))?;
        }
        sys::replace(self.descriptor, &opened).step(action)
    }
}

/// Whether the command will have a controlling terminal, or a terminal as a standard stream.
pub(super) fn has_terminal() -> bool {
    let flags = OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut streams = (0..=2).filter_map(|number| sys::inherited(number).ok()?);
    streams.any(|stream| stream.is_terminal())
        || fs::open("/dev/tty", flags, Mode::empty()).err() != Some(Errno::NXIO)
}

/// Keeps an open file, and so its lock, for as long as the command runs. It waits unread on a
/// socket that the command inherits, where no path leads to it.
fn keep_alive(descriptor: BorrowedFd<'_>) -> io::Result<()> {
    let (sender, holder) = UnixStream::pair()?;
    send_descriptor(&sender, descriptor)?;
    Ok(hand_over(holder.into())?)
}

/// Has the kernel close a descriptor in its own time. Closing an inotify descriptor takes about
/// 10 ms. So it is sent to a socket that only holds itself, which the kernel then collects.
pub(super) fn close_in_background(descriptor: OwnedFd) -> io::Result<()> {
    let (sender, holder) = UnixStream::pair()?;
    send_descriptor(&sender, descriptor.as_fd())?;
    drop(descriptor);
    send_descriptor(&sender, holder.as_fd())
}

pub(crate) fn send_descriptor(sender: &UnixStream, descriptor: BorrowedFd<'_>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, descriptors) = (SendAncillaryBuffer::new(&mut space), [descriptor]);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    net::sendmsg(sender, &[IoSlice::new(&[0])], &mut control, net::SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Leaves a descriptor open in the command, if possible under a number that scripts do not use.
pub(super) fn hand_over(descriptor: OwnedFd) -> rustix::io::Result<()> {
    let descriptor = rustix::io::fcntl_dupfd_cloexec(&descriptor, 50).unwrap_or(descriptor);
    rustix::io::fcntl_setfd(&descriptor, FdFlags::empty())?;
    std::mem::forget(descriptor);
    Ok(())
}
