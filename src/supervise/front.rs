//! The process that the caller started. It stands in for the command: signals go down to the
//! keeper, and the command's stops and its death come up.

use std::os::fd::{AsFd, OwnedFd};

use nix::sys::signalfd::siginfo;
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal, WaitOptions, WaitStatus};
use serde::{Deserialize, Serialize};

use super::channel::{Channel, Message};
use super::companion::RunningCompanion;
use super::signals::Signals;
use super::{Observer, leftovers, stop, sys};
use crate::boundary::unix::sys::set_ignored;
use crate::error::{Result, Step};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Ending {
    Exited(u8),
    Killed(i32),
}

impl Ending {
    pub(super) fn of(status: WaitStatus) -> Option<Self> {
        let exited = status.exit_status().map(|status| Self::Exited(status as u8));
        exited.or(status.terminating_signal().map(Self::Killed))
    }

    /// The status as a shell gives it.
    pub(crate) fn as_status(self) -> u8 {
        match self {
            Self::Exited(status) => status,
            Self::Killed(signal) => 128 + signal as u8,
        }
    }

    /// Dies of the command's signal, or gives the status to exit with.
    pub(crate) fn pass_to_caller(self) -> u8 {
        if let Self::Killed(signal) = self {
            // A core file of ours would overwrite the command's.
            let none = Rlimit { current: Some(0), maximum: Some(0) };
            let _ = process::setrlimit(Resource::Core, none);
            raise_blocked(signal);
            sys::deliver(signal);
        }
        self.as_status()
    }
}

pub(super) struct Front {
    pub(super) keeper: Pid,
    pub(super) channel: Channel,
    pub(super) signals: Signals,
    pub(super) kill_leftovers: bool,
    /// Whether we adopt the command's processes if the keeper dies.
    pub(super) is_backup: bool,
    pub(super) companion: Option<RunningCompanion>,
}

impl Front {
    pub(super) fn run(
        mut self,
        observer: Option<Box<dyn Observer>>,
    ) -> Result<(Vec<String>, Ending)> {
        let (mut messages, ending) = self.follow_keeper(observer)?;
        if let Some(companion) = self.companion {
            messages.extend(companion.finish(&self.signals));
        }
        Ok((messages, ending))
    }

    fn follow_keeper(
        &mut self,
        observer: Option<Box<dyn Observer>>,
    ) -> Result<(Vec<String>, Ending)> {
        let (mut has_started, mut command) = (false, None::<OwnedFd>);
        loop {
            while let Some(signal) = self.signals.next() {
                self.pass_down(&signal);
            }
            if !self.channel.is_ready() {
                self.signals.wait(Some(self.channel.as_fd()), None);
                continue;
            }
            match self.channel.receive() {
                Some(Message::Started(pid)) => {
                    let open = |pid: Pid| process::pidfd_open(pid, PidfdFlags::empty()).ok();
                    (has_started, command) = (true, Pid::from_raw(pid).and_then(open));
                }
                Some(Message::Stopped(signal)) => self.stop(signal),
                Some(Message::Ended { ending, warnings, findings, keeper_stays }) => {
                    if !keeper_stays {
                        self.signals.reap_soon(self.keeper);
                    }
                    let report = observer.iter().flat_map(|observer| observer.describe(&findings));
                    return Ok((warnings.into_iter().chain(report).collect(), ending));
                }
                Some(Message::Continued | Message::Signal { .. } | Message::EndNow) => {}
                None => return self.survive_keeper(has_started, command),
            }
        }
    }

    fn pass_down(&self, signal: &siginfo) {
        let (us, number, sender) =
            (process::getpid(), signal.ssi_signo as i32, signal.ssi_pid as i32);
        if number == libc::SIGCHLD {
            // If that was news of the keeper being stopped, nothing else would continue it.
            let _ = process::kill_process(self.keeper, Signal::CONT);
        } else if self.kill_leftovers && stop::is_request(signal) {
            self.channel.send(&Message::EndNow);
        } else if sender != us.as_raw_pid() && sender != self.keeper.as_raw_pid() {
            let from_terminal = signal.ssi_code == libc::SI_KERNEL
                && match number {
                    libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH => true,
                    libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => true,
                    // A hang-up goes to the session's leader alone, and later to the whole job.
                    libc::SIGHUP => nix::unistd::getsid(None) != Ok(nix::unistd::getpid()),
                    _ => false,
                };
            self.channel.send_if_room(&Message::Signal { number, sender, from_terminal });
        }
    }

    /// Stops as the command did, unless that is old news. The keeper sends `Continued` and then
    /// `SIGCONT`, so we either see the message here, or the signal comes late enough to undo ours.
    fn stop(&self, signal: i32) {
        raise_blocked(signal);
        if !self.channel.is_ready() {
            sys::deliver(signal);
        }
    }

    /// The keeper was killed, or has reported a failure to set up. The command must not go on.
    fn survive_keeper(
        &self,
        has_started: bool,
        command: Option<OwnedFd>,
    ) -> Result<(Vec<String>, Ending)> {
        // Its parent-death signal does the same, but is cleared when a process changes its user.
        if let Some(command) = command {
            let _ = process::pidfd_send_signal(command, Signal::KILL);
        }
        let wait = || process::waitpid(Some(self.keeper), WaitOptions::empty());
        let status = rustix::io::retry_on_intr(wait).step("wait for the command's parent")?;
        let ending = status.and_then(|(_, status)| Ending::of(status));
        let warning = if self.is_backup {
            // The companion is our child too, so it has only until the leftovers are killed.
            self.companion.iter().for_each(RunningCompanion::announce_end);
            leftovers::end_all(&self.signals)
        } else {
            let text = "the command's parent process was killed, so what the command started may \
                        still be running; look for it with ps";
            (self.kill_leftovers && has_started).then(|| text.to_owned())
        };
        Ok((warning.into_iter().collect(), ending.unwrap_or(Ending::Killed(libc::SIGKILL))))
    }
}

/// Makes a signal wait for `sys::deliver`, with its default action.
fn raise_blocked(signal: i32) {
    set_ignored(signal, false);
    sys::kill(process::getpid().as_raw_pid(), signal);
}
