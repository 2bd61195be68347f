//! The command's parent. It delivers the front's signals, tells the front what becomes of the
//! command, and deals with what is left afterwards.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::unistd::{self, getpgid};
use rustix::process::{self, Pid, WaitOptions, WaitStatus};

use super::channel::{Channel, Message};
use super::job::Job;
use super::signals::Signals;
use super::{Ending, Observer, leftovers, sys};
use crate::boundary::linux::sys::is_readable;

/// The death of the job's shell brings us no signal, so while the command is stopped we look this often.
const PAUSE: Duration = Duration::from_millis(500);

/// How long a command whose time is up may still take to start.
const TIME_TO_START: Duration = Duration::from_secs(2);

/// The exit status when the time is up, as timeout(1) has it.
const TIMED_OUT: u8 = 124;

/// Why the keeper no longer follows the command.
enum StopReason {
    Ended(Ending),
    FrontDied,
    TimeIsUp(Duration),
    AskedToEnd,
}

pub(super) struct Keeper {
    front: Pid,
    command: Pid,
    channel: Channel,
    signals: Signals,
    has_stopped_front: bool,
    /// None once the kernel can tell for itself that the job has no shell.
    job: Option<Job>,
}

impl Keeper {
    /// Leaves the job's process group.
    pub(super) fn new(
        front: Pid,
        command: Pid,
        channel: Channel,
        signals: Signals,
    ) -> io::Result<Self> {
        let job = Job::leave()?;
        // `killall -9 inbounds` must not take us along with the front.
        let _ = rustix::thread::set_name(c"ib-keeper");
        channel.send(&Message::Started(command.as_raw_pid()));
        Ok(Self { front, command, channel, signals, has_stopped_front: false, job })
    }

    /// `starting` turns readable when the command's process has become the command, or has failed to.
    pub(super) fn run(
        mut self,
        kill_leftovers: bool,
        timeout: Option<Duration>,
        starting: &UnixStream,
        observer: Option<Box<dyn Observer>>,
    ) {
        let mut warnings = Vec::new();
        let ending = match self.follow_command(timeout) {
            StopReason::Ended(ending) => Some(ending),
            StopReason::FrontDied => None,
            StopReason::AskedToEnd => Some(Ending::Exited(TIMED_OUT)),
            StopReason::TimeIsUp(limit) => {
                // Under a very short limit, the caller must still hear whether the command started.
                is_readable(starting.as_fd(), TIME_TO_START);
                let limit = humantime::format_duration(limit);
                warnings
                    .push(format!("the command was ended, as its time limit of {limit} was up"));
                Some(Ending::Exited(TIMED_OUT))
            }
        };
        self.continue_front();
        if kill_leftovers {
            warnings.extend(leftovers::end_all(&self.signals));
        } else if ending.is_none() {
            // Killing inbounds kills the command, as it does when inbounds becomes the command.
            sys::kill(self.command.as_raw_pid(), libc::SIGKILL);
        }
        // Without its observer, a process that is left would see its watched calls fail.
        let keeper_stays = observer.is_some() && leftovers::reap(|_| ());
        let has_failed = !matches!(ending, Some(Ending::Exited(0)));
        let findings = observer.map(|mut observer| observer.finish(has_failed)).unwrap_or_default();
        if let Some(ending) = ending {
            self.channel.send(&Message::Ended { ending, warnings, findings, keeper_stays });
        }
        if keeper_stays {
            let _ = process::chdir("/");
            while leftovers::reap(|_| ()) {
                self.signals.wait(None, None);
                self.signals.discard();
            }
        }
    }

    fn follow_command(&mut self, timeout: Option<Duration>) -> StopReason {
        let began = Instant::now();
        let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        loop {
            while self.channel.is_ready() {
                match self.channel.receive() {
                    Some(Message::Signal { number, sender, from_terminal }) => {
                        self.deliver(number, sender, from_terminal);
                    }
                    Some(Message::EndNow) => return StopReason::AskedToEnd,
                    Some(_) => {}
                    None => return StopReason::FrontDied,
                }
            }
            let time_left = timeout.map(|limit| limit.saturating_sub(began.elapsed()));
            self.signals.discard();
            // One child a round, so that a stream of dying orphans cannot hide the front's death.
            match process::wait(changes) {
                Ok(Some((pid, status))) if pid == self.command => {
                    self.mirror(status);
                    if let Some(ending) = Ending::of(status) {
                        return StopReason::Ended(ending);
                    }
                    // Only SIGSTOP should stop a job that had no shell by then.
                    if let Some(signal) = status.stopping_signal() {
                        self.release_job(if signal == libc::SIGSTOP {
                            &[]
                        } else {
                            &[libc::SIGCONT]
                        });
                    }
                }
                Ok(Some(_orphan)) => {}
                _ if self.has_stopped_front && self.job.is_some() => {
                    self.release_job(&[libc::SIGHUP, libc::SIGCONT]);
                    let limit = time_left.map_or(PAUSE, |left| left.min(PAUSE));
                    self.signals.wait(Some(self.channel.as_fd()), Some(limit));
                }
                _ => self.signals.wait(Some(self.channel.as_fd()), time_left),
            }
            if let (Some(limit), Some(Duration::ZERO)) = (timeout, time_left) {
                return StopReason::TimeIsUp(limit);
            }
        }
    }

    /// If the job has lost its shell, lets it be orphaned and sends it `signals`.
    fn release_job(&mut self, signals: &[i32]) {
        let front = self.front.as_raw_pid();
        let Some(job) = self.job.take_if(|job| job.has_lost_its_shell(front)) else { return };
        job.orphan();
        for &signal in signals {
            sys::kill(-job.group(), signal);
            if self.command_leads_a_group() {
                sys::kill(-self.command.as_raw_pid(), signal);
            }
        }
    }

    fn command_leads_a_group(&self) -> bool {
        let command = unistd::Pid::from_raw(self.command.as_raw_pid());
        getpgid(Some(command)) == Ok(command)
    }

    /// The command is our child and has not been reaped, so its pid is still its own.
    fn deliver(&self, signal: i32, sender: i32, from_terminal: bool) {
        let command = self.command.as_raw_pid();
        // Had the command been the job's leader, making a group, as timeout(1) does, would have
        // changed nothing. So that group gets what is meant for the job.
        let leads_a_group = self.command_leads_a_group();
        if sender == command {
            // It signalled its own group, and has had its copy.
        } else if leads_a_group && (from_terminal || signal == libc::SIGCONT) {
            sys::kill(-command, signal);
        } else if !from_terminal {
            // A terminal signals the whole job, so the command has had those already.
            sys::kill(command, signal);
        }
    }

    /// Keeps the front stopped for exactly as long as the command is.
    fn mirror(&mut self, status: WaitStatus) {
        match status.stopping_signal() {
            Some(libc::SIGSTOP) => self.signal_front(libc::SIGSTOP),
            // The front has the other stop signals blocked, so it must act on them itself.
            Some(signal) => self.channel.send(&Message::Stopped(signal)),
            None => self.continue_front(),
        }
        self.has_stopped_front = status.stopped();
    }

    fn continue_front(&mut self) {
        if std::mem::take(&mut self.has_stopped_front) {
            self.channel.send(&Message::Continued);
            self.signal_front(libc::SIGCONT);
        }
    }

    /// Once the front has died, its pid can be another process's.
    fn signal_front(&self, signal: i32) {
        if process::getppid() == Some(self.front) {
            sys::kill(self.front.as_raw_pid(), signal);
        }
    }
}
