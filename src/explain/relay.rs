//! Standing between the caller and the command without showing: signals go down to the command,
//! and its stops and its death come up.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use rustix::process::{self, Pid, Resource, Rlimit, WaitOptions};

use super::sys;
use crate::backend::unix::sys::set_ignored;

pub(crate) enum Ending {
    Exited(u8),
    Killed(i32),
}

impl Ending {
    /// Dies of the command's signal, or gives the status to exit with.
    pub(crate) fn imitate(self) -> u8 {
        match self {
            Self::Exited(status) => status,
            Self::Killed(signal) => {
                // A core file of ours would overwrite the command's.
                let _ = process::setrlimit(
                    Resource::Core,
                    Rlimit { current: Some(0), maximum: Some(0) },
                );
                sys::suffer(signal);
                128 + signal as u8
            }
        }
    }
}

pub(super) struct Relay {
    signals: SignalFd,
    callers_mask: SigSet,
    ignored_children: bool,
}

impl Relay {
    /// From here on, every signal waits to be read.
    pub(super) fn new() -> io::Result<Self> {
        let signals =
            SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        let callers_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        Ok(Self { signals, callers_mask, ignored_children: set_ignored(libc::SIGCHLD, false) })
    }

    /// In the child: gives the command the caller's signal state.
    pub(super) fn undo(self) -> io::Result<()> {
        set_ignored(libc::SIGCHLD, self.ignored_children);
        Ok(self.callers_mask.thread_set_mask()?)
    }

    /// Deals with the signals that are waiting, and says how the command ended if it has.
    pub(super) fn pass_on(&self, command: Pid) -> io::Result<Option<Ending>> {
        while let Some(signal) = self.signals.read_signal()? {
            if is_for_the_command(&signal, command) {
                sys::kill(command, signal.ssi_signo as i32);
            }
        }
        let mut ending = None;
        // Orphans come to us too. Each is reaped, so that none counts as a caller of the listener.
        while let Ok(Some((pid, status))) =
            process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
        {
            if pid == command {
                status.stopping_signal().inspect(|&signal| sys::suffer(signal));
                let exited = status.exit_status().map(|status| Ending::Exited(status as u8));
                ending = exited.or(status.terminating_signal().map(Ending::Killed));
            }
        }
        Ok(ending)
    }
}

/// A terminal signals the whole process group, so the command has had those already.
fn is_for_the_command(signal: &siginfo, command: Pid) -> bool {
    let (us, from_kernel) = (process::getpid(), signal.ssi_code == libc::SI_KERNEL);
    match signal.ssi_signo as i32 {
        libc::SIGCHLD => false,
        // A hang-up goes to the session's leader alone.
        libc::SIGHUP if from_kernel => process::getsid(None) == Ok(us),
        libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH if from_kernel => false,
        libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU if from_kernel => false,
        _ => ![us, command].map(Pid::as_raw_pid).contains(&(signal.ssi_pid as i32)),
    }
}

impl AsFd for Relay {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}
