//! What runs between the library's fork and the helper's `execve`.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{ioctl_tiocsctty, setsid};

/// Makes this command's child the leader of a new session, with `terminal` as its controlling terminal.
pub(super) fn take_terminal(command: &mut Command, terminal: OwnedFd) {
    let lead_session = move || Ok(setsid().and_then(|_| ioctl_tiocsctty(&terminal))?);
    // SAFETY: the closure makes two system calls and allocates nothing, so it may follow a fork.
    unsafe { command.pre_exec(lead_session) };
}
