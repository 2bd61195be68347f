//! The watcher's unsafe calls.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use seccompiler::sock_filter;

use crate::boundary::linux::sys::checked;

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
    let result =
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
    checked(result.into()).map(drop)
}
