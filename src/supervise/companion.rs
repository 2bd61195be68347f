//! A second child of the front, which works beside the command and has the last word after it.
//!
//! It is neither the command's ancestor nor on the way of its signals, so the command goes on
//! whatever happens to it.

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use super::channel::Channel;
use super::signals::Signals;
use super::sys;
use crate::boundary::linux::sys::is_readable;
use crate::boundary::unix::child::Forked;
use crate::error::describe;

/// How long the front waits for the companion before it says what it is waiting for.
const QUIET_WAIT: Duration = Duration::from_secs(2);

/// Gives what to tell the user. It should return soon after the run has ended.
type CompanionWork = dyn FnOnce(&EndOfRun) -> Vec<String>;

pub(crate) struct Companion {
    pub(crate) work: Box<CompanionWork>,
    /// Called in the front if `work` is slow to return.
    pub(crate) if_slow: Box<dyn FnOnce()>,
}

/// Turns readable when the command has ended and its leftovers have been dealt with.
pub(crate) struct EndOfRun(UnixStream);

impl EndOfRun {
    pub(crate) fn wait(&self) {
        while !self.comes_within(Duration::MAX) {}
    }

    /// Waits for the end of the run, for at most `limit`, and says whether it has come.
    pub(crate) fn comes_within(&self, limit: Duration) -> bool {
        is_readable(self.as_fd(), limit)
    }
}

impl AsFd for EndOfRun {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A companion that has not been started. The keeper holds a copy of `announcer`, so if the front
/// is killed, the run ends when the keeper has killed the command.
pub(super) struct PendingCompanion {
    companion: Companion,
    announcer: UnixStream,
    end: EndOfRun,
}

impl PendingCompanion {
    pub(super) fn new(companion: Companion) -> io::Result<Self> {
        let (announcer, end) = UnixStream::pair()?;
        Ok(Self { companion, announcer, end: EndOfRun(end) })
    }

    /// Called in the front. The companion closes its copy of `to_keeper`, or the keeper would not
    /// notice the front's death.
    pub(super) fn start(self, to_keeper: Channel) -> (RunningCompanion, Channel) {
        let Self { companion: Companion { work, if_slow }, announcer, end } = self;
        let (process, (announcer, to_keeper)) =
            Forked::start_without((announcer, to_keeper), || {
                // In a session of its own, it is not stopped or killed along with the job.
                let _ = nix::unistd::setsid();
                sys::close_inherited(None);
                fill_standard_descriptors();
                work(&end)
            });
        (RunningCompanion { process, announcer, if_slow }, to_keeper)
    }
}

/// Keeps a file that is opened later from being taken for a standard stream.
fn fill_standard_descriptors() {
    while let Ok(null) = File::open("/dev/null")
        && null.as_raw_fd() <= libc::STDERR_FILENO
    {
        std::mem::forget(null);
    }
}

pub(super) struct RunningCompanion {
    process: io::Result<Forked<Vec<String>>>,
    announcer: UnixStream,
    if_slow: Box<dyn FnOnce()>,
}

impl RunningCompanion {
    pub(super) fn announce_end(&self) {
        let _ = self.announcer.shutdown(Shutdown::Write);
    }

    /// Waits for what the companion has to say. A signal that asks inbounds to end kills it
    /// instead, but a hang-up does not: the work should outlive a closed terminal.
    pub(super) fn finish(self, signals: &Signals) -> Vec<String> {
        // These were meant for the command.
        signals.discard();
        self.announce_end();
        let process = match self.process {
            Ok(process) => process,
            Err(cause) => {
                return vec![format!(
                    "this run was not watched: cannot start a process for --watch: {}",
                    describe(&cause)
                )];
            }
        };
        let (began, mut if_slow) = (Instant::now(), Some(self.if_slow));
        let messages = loop {
            if is_readable(process.as_fd(), Duration::ZERO) {
                let lost = "the process for --watch died, so checkpoints may be missing";
                break process.answer().unwrap_or_else(|| vec![lost.to_owned()]);
            }
            let is_interrupt =
                |number| [libc::SIGINT, libc::SIGQUIT, libc::SIGTERM].contains(&number);
            if std::iter::from_fn(|| signals.next()).any(|got| is_interrupt(got.ssi_signo as i32)) {
                sys::kill(-process.pid.as_raw_pid(), libc::SIGKILL);
                break vec!["interrupted, so the last checkpoint may be missing".to_owned()];
            }
            let quiet_for = QUIET_WAIT.checked_sub(began.elapsed());
            if quiet_for.is_none()
                && let Some(say_so) = if_slow.take()
            {
                say_so();
            }
            signals.wait(Some(process.as_fd()), quiet_for);
        };
        signals.reap_soon(process.pid);
        messages
    }
}
