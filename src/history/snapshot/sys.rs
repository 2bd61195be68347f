//! The unsafe calls that start and end the process that takes a snapshot.
#![allow(unsafe_code)]

use std::io;

use rustix::process::Pid;

/// Gives the child's pid, or `None` in the child. The process must have one thread.
pub(super) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: a launch has one thread, so no lock is held in the child.
    Ok(match unsafe { nix::unistd::fork() }? {
        nix::unistd::ForkResult::Parent { child } => Pid::from_raw(child.as_raw()),
        nix::unistd::ForkResult::Child => None,
    })
}

/// Ends a forked process without the clean-up that is its parent's to do.
pub(super) fn exit() -> ! {
    // SAFETY: it runs no code of ours.
    unsafe { libc::_exit(0) }
}
