//! The resident processes' unsafe calls.
#![allow(unsafe_code)]

use std::os::fd::RawFd;
use std::{fs, io};

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::boundary::linux::sys::checked;

/// kill(2) by numbers, since neither `nix` nor `rustix` has names for the real-time signals.
pub(super) fn kill(target: i32, signal: i32) {
    // SAFETY: it takes no pointer.
    unsafe { libc::kill(target, signal) };
}

/// sigqueue(3): a signal that carries a value.
pub(super) fn queue_signal(target: i32, signal: i32, value: usize) -> io::Result<()> {
    let value = libc::sigval { sival_ptr: std::ptr::without_provenance_mut(value) };
    // SAFETY: the value is copied, and never followed as a pointer.
    checked(unsafe { libc::sigqueue(target, signal, value) }.into()).map(drop)
}

/// Unblocks a waiting signal for a moment. After a stop, it returns when we are continued.
pub(super) fn deliver(signal: i32) {
    let mut others = *SigSet::all().as_ref();
    // SAFETY: the set is initialised, and stays so with one member fewer.
    let others = unsafe {
        libc::sigdelset(&mut others, signal);
        SigSet::from_sigset_t_unchecked(others)
    };
    let _ = others.thread_swap_mask(SigmaskHow::SIG_SETMASK).and_then(|all| all.thread_set_mask());
}

/// Closes what we inherited, so that a pipe ends when the command closes it.
pub(super) fn close_inherited(except: Option<RawFd>) {
    let links = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let numbers = links.filter_map(|link| link.file_name().to_str()?.parse::<RawFd>().ok());
    for number in numbers.filter(|&number| Some(number) != except) {
        // SAFETY: every descriptor that something here owns is close-on-exec, and is left alone.
        unsafe {
            if libc::fcntl(number, libc::F_GETFD) == 0 {
                libc::close(number);
            }
        }
    }
}
