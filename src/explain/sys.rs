//! The watcher's unsafe calls. The process has one thread throughout.
#![allow(unsafe_code)]

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::process::{Pid, getpid};
use seccompiler::sock_filter;

use super::task::is_open_for_writing;
use crate::backend::linux::sys::checked;
use crate::backend::unix::sys::set_ignored;
use crate::plan::Object;

/// Gives the child's pid, or `None` in the child.
pub(super) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, the child may do anything that the parent may.
    let forked = unsafe { nix::unistd::fork() }?;
    Ok(match forked {
        nix::unistd::ForkResult::Parent { child } => Pid::from_raw(child.as_raw()),
        nix::unistd::ForkResult::Child => None,
    })
}

/// Loads a filter, and gives its listener.
pub(super) fn listen(program: &[sock_filter]) -> io::Result<OwnedFd> {
    let program =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
    let load = |flags: libc::c_ulong| {
        let (mode, flags) =
            (libc::SECCOMP_SET_MODE_FILTER, flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
        // SAFETY: both `sock_filter` types are the kernel's, and the kernel only reads them.
        checked(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) })
    };
    // From Linux 5.19, a signal cannot interrupt a call that we are looking at.
    let listener = match load(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => load(0)?,
        listener => listener?,
    };
    // SAFETY: the kernel has just made this descriptor for us.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })
}

/// Makes each round trip much quicker. Before Linux 6.6 it fails, and nothing else is lost.
pub(super) fn wake_on_same_cpu(listener: &OwnedFd) {
    const SYNC_WAKE_UP: u64 = 1;
    // SAFETY: this request takes a number, not a pointer.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
}

pub(super) fn next_call(listener: &OwnedFd) -> io::Result<libc::seccomp_notif> {
    // SAFETY: it is plain data, and the kernel wants it zeroed.
    let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this request writes one `seccomp_notif`.
    let result =
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) };
    checked(result.into()).map(|_| call)
}

/// The only answer that the watcher ever gives: the kernel goes on to decide the call itself.
pub(super) fn let_continue(listener: &OwnedFd, id: u64) -> io::Result<()> {
    let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
    let answer = libc::seccomp_notif_resp { id, val: 0, error: 0, flags };
    // SAFETY: this request reads one `seccomp_notif_resp`.
    checked(
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) }
            .into(),
    )
    .map(drop)
}

/// By number, since `nix` has no names for the real-time signals.
pub(super) fn kill(process: Pid, signal: i32) {
    // SAFETY: it takes no pointer.
    unsafe { libc::kill(process.as_raw_pid(), signal) };
}

/// Takes a signal's default action ourselves. After a stop, it returns when we are continued.
pub(super) fn suffer(signal: i32) {
    set_ignored(signal, false);
    kill(getpid(), signal);
    let mut others = *SigSet::all().as_ref();
    // SAFETY: the set is initialised, and stays so with one member fewer.
    let others = unsafe {
        libc::sigdelset(&mut others, signal);
        SigSet::from_sigset_t_unchecked(others)
    };
    let _ = others.thread_swap_mask(SigmaskHow::SIG_SETMASK).and_then(|all| all.thread_set_mask());
}

/// Closes what we inherited, stderr apart, so that a pipe ends when the command closes it. Gives
/// the files among them that were open for writing.
pub(super) fn release_inherited() -> Vec<Object> {
    let links: Vec<fs::DirEntry> =
        fs::read_dir("/proc/self/fd").into_iter().flatten().flatten().collect();
    let mut writable = Vec::new();
    for link in links {
        let Some(number) = link.file_name().to_str().and_then(|name| name.parse::<RawFd>().ok())
        else {
            continue;
        };
        if is_open_for_writing(&link.path()) {
            writable.extend(fs::metadata(link.path()).map(|data| Object::of(&data)));
        }
        // SAFETY: every descriptor that something here owns is close-on-exec, and is left alone.
        unsafe {
            if number != libc::STDERR_FILENO && libc::fcntl(number, libc::F_GETFD) == 0 {
                libc::close(number);
            }
        }
    }
    writable
}

/// Runs `serve` away from the caller's terminal, pipes and directory, and then exits.
pub(super) fn detach(serve: impl FnOnce()) -> ! {
    let _ =
        (rustix::process::setsid(), rustix::process::chdir("/"), SigSet::empty().thread_set_mask());
    // SAFETY: as in `release_inherited`, and nothing is printed from here on.
    unsafe {
        if libc::fcntl(libc::STDERR_FILENO, libc::F_GETFD) == 0 {
            libc::close(libc::STDERR_FILENO);
        }
    }
    serve();
    // SAFETY: `_exit` runs none of the parent's clean-up.
    unsafe { libc::_exit(0) }
}
