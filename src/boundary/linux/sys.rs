//! The Linux calls that no dependency wraps safely.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use libc::c_long;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

pub(crate) fn checked(result: c_long) -> io::Result<c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

pub(super) enum Change {
    PrivateTree,
    ReadOnlyTree,
    NoDevicesTree,
    ReadOnly,
    Writable,
}

/// mount_setattr(2). With an empty path it acts on the descriptor's own mount.
pub(super) fn change_mount(directory: impl AsFd, path: &CStr, change: Change) -> io::Result<()> {
    let (attr_set, attr_clr, propagation, reach) = match change {
        Change::PrivateTree => (0, 0, libc::MS_PRIVATE, libc::AT_RECURSIVE),
        Change::ReadOnlyTree => (libc::MOUNT_ATTR_RDONLY, 0, 0, libc::AT_RECURSIVE),
        Change::NoDevicesTree => (libc::MOUNT_ATTR_NODEV, 0, 0, libc::AT_RECURSIVE),
        Change::ReadOnly => (libc::MOUNT_ATTR_RDONLY, 0, 0, 0),
        Change::Writable => (0, libc::MOUNT_ATTR_RDONLY, 0, 0),
    };
    let attributes = libc::mount_attr { attr_set, attr_clr, propagation, userns_fd: 0 };
    let (directory, flags) = (directory.as_fd().as_raw_fd(), reach | libc::AT_EMPTY_PATH);
    let (call, size) = (libc::SYS_mount_setattr, size_of_val(&attributes));
    // SAFETY: the path and the attributes outlive the call, which only reads them.
    checked(unsafe { libc::syscall(call, directory, path.as_ptr(), flags, &attributes, size) })?;
    Ok(())
}

/// The kernel's Landlock ABI. The crate keeps its own reading private.
pub(crate) fn landlock_abi() -> io::Result<u32> {
    const VERSION: u32 = 1;
    let nothing = std::ptr::null::<u8>();
    // SAFETY: with this flag the call reads no memory.
    let abi =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, nothing, 0_usize, VERSION) };
    Ok(checked(abi)? as u32)
}

/// Whether seccomp(2) rejects a filter that is not there, as one that only claims to work would not.
pub(super) fn seccomp_checks_its_arguments() -> bool {
    let (call, nothing) = (libc::SYS_seccomp, std::ptr::null::<u8>());
    // SAFETY: the kernel answers EFAULT for the null pointer, and loads nothing.
    unsafe { libc::syscall(call, libc::SECCOMP_SET_MODE_FILTER, 0_usize, nothing) < 0 }
}

/// Likewise for landlock_restrict_self(2), given a ruleset that is not there.
pub(super) fn landlock_checks_its_arguments() -> bool {
    // SAFETY: it takes no pointer, and applies nothing for this descriptor.
    unsafe { libc::syscall(libc::SYS_landlock_restrict_self, -1, 0_u32) < 0 }
}

/// The open descriptors below 256 that can be polled. None, if the call fails.
pub(super) fn low_descriptors() -> Vec<RawFd> {
    let mut all: [libc::pollfd; 256] =
        std::array::from_fn(|fd| libc::pollfd { fd: fd as RawFd, events: 0, revents: 0 });
    // SAFETY: the array outlives the call, which takes any numbers and does not wait.
    let polled = unsafe { libc::poll(all.as_mut_ptr(), all.len() as libc::nfds_t, 0) } >= 0;
    all.iter()
        .filter(|entry| polled && entry.revents & libc::POLLNVAL == 0)
        .map(|entry| entry.fd)
        .collect()
}

/// The descriptor with this number, if the command will inherit it.
pub(super) fn inherited(number: RawFd) -> io::Result<Option<BorrowedFd<'static>>> {
    // SAFETY: `fcntl` accepts any number.
    match checked(unsafe { libc::fcntl(number, libc::F_GETFD) }.into()) {
        // SAFETY: it is open. All that this process owns is close-on-exec, so nothing closes it.
        Ok(0) => Ok(Some(unsafe { BorrowedFd::borrow_raw(number) })),
        Err(cause) if cause.raw_os_error() != Some(libc::EBADF) => Err(cause),
        _ => Ok(None),
    }
}

/// Makes an inherited number refer to another open file.
pub(super) fn replace(old: BorrowedFd<'_>, new: &OwnedFd) -> io::Result<()> {
    // SAFETY: the number stays open throughout, and nothing in this process reads from it.
    checked(unsafe { libc::dup2(new.as_raw_fd(), old.as_raw_fd()) }.into()).map(drop)
}

/// Closes every other descriptor. It is for a forked process that never returns to the code which
/// owns them.
pub(super) fn close_all_but(kept: &[RawFd]) -> io::Result<()> {
    let names: Vec<_> = std::fs::read_dir("/proc/self/fd")?
        .map(|link| Ok(link?.file_name()))
        .collect::<io::Result<_>>()?;
    for number in names.iter().filter_map(|name| name.to_str()?.parse().ok()) {
        if !kept.contains(&number) {
            // SAFETY: its owner never runs again in this process.
            unsafe { libc::close(number) };
        }
    }
    Ok(())
}

/// Waits for at most `limit` until a read would return at once, and says whether it would.
pub(crate) fn is_readable(source: BorrowedFd<'_>, limit: Duration) -> bool {
    let mut waiting = [PollFd::new(&source, PollFlags::IN)];
    poll(&mut waiting, Timespec::try_from(limit).ok().as_ref()) == Ok(1)
}

/// The user namespace in which this one was made.
pub(super) fn parent_namespace(user: &OwnedFd) -> io::Result<OwnedFd> {
    const NS_GET_PARENT: u32 = 0xb702;
    // SAFETY: this request takes no argument.
    let parent = checked(unsafe { libc::ioctl(user.as_raw_fd(), NS_GET_PARENT as _) }.into())?;
    // SAFETY: the kernel has just made this descriptor for us.
    Ok(unsafe { OwnedFd::from_raw_fd(parent as RawFd) })
}

/// The ioctls `BTRFS_IOC_GET_SUBVOL_ROOTREF` and `BTRFS_IOC_INO_LOOKUP_USER`.
#[repr(u32)]
pub(super) enum BtrfsQuery {
    ListChildren = 0xd000_943d,
    FindPath = 0xd000_943e,
}

pub(super) fn ask_btrfs(
    directory: &OwnedFd,
    query: BtrfsQuery,
    data: &mut [u8; 4096],
) -> io::Result<()> {
    // SAFETY: both requests read and write 4,096 bytes, which hold no pointer.
    let result = unsafe { libc::ioctl(directory.as_raw_fd(), query as _, data.as_mut_ptr()) };
    checked(result.into()).map(drop)
}

pub(super) fn raise_loopback() -> io::Result<()> {
    let socket = socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    // SAFETY: `ifreq` is plain data, for which all zeroes are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: this request takes a pointer to an `ifreq`, which outlives the call.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) };
    checked(result.into()).map(drop)
}

/// Calls `body` in a child that shares our memory, and waits for its end. That spares the copying
/// and the page faults of a fork. Its descriptors, namespaces and limits are its own, so `body` must
/// leave no descriptor in our memory, and must drop none of ours. This process must have one thread.
// The child's stack starts a page beneath this frame, so the frame must stay small.
#[inline(never)]
pub(super) fn in_vfork_child(mut body: &mut dyn FnMut()) -> io::Result<WaitStatus> {
    extern "C" fn run(body: *mut libc::c_void) -> libc::c_int {
        // SAFETY: it points to the argument below, and the parent is suspended.
        unsafe { (*body.cast::<&mut dyn FnMut()>())() };
        0
    }
    let body = (&raw mut body).cast::<libc::c_void>();
    let stack = body.map_addr(|in_our_frame| (in_our_frame - 4096) & !15);
    // SAFETY: as with vfork(2), the child runs on the unused part of our stack, and we are suspended
    // until it has ended. So only one of us ever uses the memory.
    let pid = unsafe { libc::clone(run, stack, libc::CLONE_VM | libc::CLONE_VFORK, body) };
    checked(pid.into())?;
    Ok(waitid(Id::Pid(Pid::from_raw(pid)), WaitPidFlag::WEXITED | WaitPidFlag::__WALL)?)
}

/// A short-lived child. It sends no `SIGCHLD`, so the caller's handling of that signal neither
/// sees it nor reaps it, and it ends when its channel closes, even if we are killed.
pub(super) struct Child {
    pidfd: OwnedFd,
    channel: UnixStream,
}

impl Child {
    /// Runs `body` in a copy of this process, which must have one thread.
    pub(super) fn spawn(body: impl FnOnce(File)) -> io::Result<Self> {
        let (channel, theirs) = UnixStream::pair()?;
        let mut pidfd: RawFd = -1;
        let mut call = clone3::Clone3::default();
        call.flag_pidfd(&mut pidfd);
        let arguments = call.as_clone_args();
        // SAFETY: no memory is shared, so this is a fork, and with one thread no lock is held.
        let pid = match checked(unsafe { clone3::clone3_system_call(&arguments) }) {
            // Container filters cannot read clone3's flags, so they turn it off.
            Err(cause) if cause.raw_os_error() == Some(libc::ENOSYS) => {
                let (flags, pidfd) = (arguments.flags, arguments.pidfd);
                // SAFETY: as above. The third argument is where the pidfd goes.
                checked(unsafe {
                    libc::syscall(libc::SYS_clone, flags, 0_usize, pidfd, 0_usize, 0_usize)
                })?
            }
            pid => pid?,
        };
        if pid == 0 {
            drop(channel);
            body(OwnedFd::from(theirs).into());
            // SAFETY: `_exit` runs none of the parent's clean-up.
            unsafe { libc::_exit(0) }
        }
        // SAFETY: the kernel has just made this descriptor for us.
        Ok(Self { pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) }, channel })
    }

    /// A child that only waits, in a new user namespace. It shares our memory, since a fork would
    /// cost a copy of the page tables and then a fault for each page that we write. The `clone3`
    /// crate cannot give a child a stack to start on, so this uses the C library's clone(2).
    pub(super) fn in_new_user_namespace() -> io::Result<Self> {
        extern "C" fn wait_for_parent(ends: *mut libc::c_void) -> libc::c_int {
            // SAFETY: `ends` is never changed or freed, and names the child's own copies of two open
            // descriptors. rustix makes the calls itself, so they do not touch the parent's `errno`.
            unsafe {
                let [parents, own] = *ends.cast::<[RawFd; 2]>();
                rustix::io::close(parents);
                let _ = rustix::io::read(BorrowedFd::borrow_raw(own), &mut [0]);
            }
            0
        }
        let (channel, theirs) = UnixStream::pair()?;
        // Neither is ever freed, so both outlast the child whatever fails.
        let ends = Box::into_raw(Box::new([channel.as_raw_fd(), theirs.as_raw_fd()]));
        let stack = Box::leak(Box::<[u128]>::new_uninit_slice(2048)).as_mut_ptr_range().end;
        let (flags, mut pidfd) = (libc::CLONE_VM | libc::CLONE_NEWUSER | libc::CLONE_PIDFD, -1);
        // SAFETY: the child runs only the function above, on that stack, and then exits.
        let pid = unsafe {
            libc::clone(wait_for_parent, stack.cast(), flags, ends.cast(), &raw mut pidfd)
        };
        checked(pid.into())?;
        // SAFETY: the kernel has just made this descriptor for us.
        Ok(Self { pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) }, channel })
    }

    pub(super) fn pidfd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }

    pub(super) fn channel(&self) -> &UnixStream {
        &self.channel
    }

    /// Lets it end, without waiting for that.
    pub(super) fn dismiss(&self) -> io::Result<()> {
        self.channel.shutdown(std::net::Shutdown::Both)
    }

    /// Lets it end, and reaps it.
    pub(super) fn finish(&self) -> io::Result<WaitStatus> {
        self.dismiss()?;
        Ok(waitid(Id::PIDFd(self.pidfd.as_fd()), WaitPidFlag::WEXITED | WaitPidFlag::__WALL)?)
    }
}

impl Drop for Child {
    /// The command must inherit no child.
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
