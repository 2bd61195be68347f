//! Signals as something to read, so that none ends or stops a resident process by itself.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, WaitOptions};

use crate::boundary::unix::sys::set_ignored;

/// After a fork, each process reads its own signals from it.
pub(super) struct Signals {
    waiting: SignalFd,
    callers_mask: SigSet,
    caller_ignores_children: bool,
}

impl Signals {
    pub(super) fn block() -> io::Result<Self> {
        let waiting =
            SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        let callers_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        // While SIGCHLD is ignored, the kernel throws a child's status away.
        let caller_ignores_children = set_ignored(libc::SIGCHLD, false);
        Ok(Self { waiting, callers_mask, caller_ignores_children })
    }

    /// Gives the command the caller's signal state.
    pub(super) fn restore(self) -> io::Result<()> {
        set_ignored(libc::SIGCHLD, self.caller_ignores_children);
        Ok(self.callers_mask.thread_set_mask()?)
    }

    pub(super) fn next(&self) -> Option<siginfo> {
        self.waiting.read_signal().ok().flatten()
    }

    pub(super) fn discard(&self) {
        while self.next().is_some() {}
    }

    /// Returns when there is a signal, when `other` can be read, or when the time is up.
    pub(super) fn wait(&self, other: Option<BorrowedFd<'_>>, limit: Option<Duration>) {
        let sources = [Some(self.waiting.as_fd()), other];
        let mut sources: Vec<PollFd<'_>> =
            sources.iter().flatten().map(|source| PollFd::new(source, PollFlags::IN)).collect();
        // Every caller looks for itself at what has happened, so an early return does no harm.
        let _ = poll(&mut sources, limit.and_then(|limit| Timespec::try_from(limit).ok()).as_ref());
    }

    /// Reaps a child that is on its way out. A dead mount can delay its exit for ever, so this
    /// gives up after a second.
    pub(super) fn reap_soon(&self, child: Pid) {
        let deadline = Instant::now() + Duration::from_secs(1);
        while let Some(left) = deadline.checked_duration_since(Instant::now())
            && let Ok(None) = process::waitpid(Some(child), WaitOptions::NOHANG)
        {
            self.wait(None, Some(left));
            self.discard();
        }
    }
}
