//! Ending every descendant of this process, which must be a subreaper: a process whose parent dies
//! then becomes its child, whatever group or session it is in, and so none can get out of sight.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::signals::Signals;
use crate::error::{Error, ErrorKind, Result};

/// From `SIGTERM` to `SIGKILL`.
const GRACE: Duration = Duration::from_secs(2);
/// How long to wait after `SIGKILL` while no process dies.
const PATIENCE: Duration = Duration::from_secs(10);
/// Adopting a process brings no signal, so we look this often.
const PAUSE: Duration = Duration::from_millis(50);
/// How many rounds of `SIGKILL` go by before the dead are reaped.
const ROUNDS: usize = 16;

pub(super) fn require_support() -> Result<()> {
    let list = "/proc/thread-self/children";
    fs::read(list).map(drop).map_err(|cause| {
        Error::os(ErrorKind::Unavailable, &format_args!("read {list}"), cause)
            .and("--kill-leftovers needs a kernel built with CONFIG_PROC_CHILDREN")
    })
}

pub(super) fn has_children() -> bool {
    let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(
        process::waitid(WaitId::All, look | WaitIdOptions::from_bits_retain(ALL_KINDS)),
        Err(Errno::CHILD)
    )
}

/// Children whose death brings some other signal than `SIGCHLD` count too.
const ALL_KINDS: u32 = libc::__WALL as u32;

/// Reaps children that have died, and says whether any child is left.
pub(super) fn reap(mut reaped: impl FnMut(Pid)) -> bool {
    loop {
        match process::wait(WaitOptions::NOHANG | WaitOptions::from_bits_retain(ALL_KINDS)) {
            Ok(Some((pid, _))) => reaped(pid),
            outcome => return !matches!(outcome, Err(Errno::CHILD)),
        }
    }
}

/// Returns when no descendant is left, or with a warning about those that cannot be killed.
pub(super) fn end_all(signals: &Signals) -> Option<String> {
    let mut sweep = Sweep::new(&[Signal::TERM, Signal::CONT], Some(Instant::now() + GRACE));
    while !sweep.is_late() {
        sweep.signal_new_children();
        if !sweep.reap() {
            return None;
        }
        signals.wait(None, Some(PAUSE));
        signals.discard();
    }

    let mut sweep = Sweep::new(&[Signal::KILL], None);
    while sweep.last_death.elapsed() < PATIENCE {
        // The dead count against the limit on processes until they are reaped. Leaving them for a
        // few rounds keeps a fork bomb from filling their places.
        let is_settled = (0..ROUNDS).any(|_| !sweep.signal_new_children());
        if !sweep.reap() {
            return None;
        }
        if is_settled {
            signals.wait(None, Some(PAUSE));
            signals.discard();
        }
    }
    let left = children(Path::new("/proc/self"));
    let left: Vec<String> = left.iter().map(|pid| pid.as_raw_pid().to_string()).collect();
    Some(format!(
        "SIGKILL did not end all that the command started (pid {}); such a process is stuck in \
         the kernel, as on a dead mount, or is another user's",
        left.join(", ")
    ))
}

/// Sends some signals to each descendant, once.
struct Sweep {
    signals: &'static [Signal],
    deadline: Option<Instant>,
    signalled: HashSet<Pid>,
    last_death: Instant,
}

impl Sweep {
    fn new(signals: &'static [Signal], deadline: Option<Instant>) -> Self {
        Self { signals, deadline, signalled: HashSet::new(), last_death: Instant::now() }
    }

    fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    fn reap(&mut self) -> bool {
        reap(|pid| {
            self.signalled.remove(&pid);
            self.last_death = Instant::now();
        })
    }

    /// Signals the children that are new to us and all beneath them, and says whether there were
    /// any. What a process starts after its `SIGTERM`, to clean up, is left alone while it lives.
    fn signal_new_children(&mut self) -> bool {
        let mut new = children(Path::new("/proc/self"));
        let is_final = self.deadline.is_none();
        new.retain(|&pid| self.signalled.insert(pid));
        let mut beneath: Vec<(Pid, Pid)> = Vec::new();
        // The youngest goes first, as it is the likeliest to be forking.
        for &child in new.iter().rev() {
            let list = || children(Path::new(&format!("/proc/{}", child.as_raw_pid())));
            // SIGKILL is a race against forks, so it does not wait for the list to be read.
            let before = (!is_final).then(list);
            // A child's pid stays its own until we reap it.
            for &signal in self.signals {
                let _ = process::kill_process(child, signal);
            }
            beneath.extend(before.unwrap_or_else(list).into_iter().map(|pid| (child, pid)));
        }
        while let Some((parent, pid)) = beneath.pop().filter(|_| !self.is_late()) {
            if let Some(its_children) = self.signal_descendant(parent, pid) {
                // Its parent may reap it unseen, and free its pid for a new process. That one
                // could then miss its SIGTERM, but must not miss its SIGKILL.
                self.signalled.extend((!is_final).then_some(pid));
                beneath.extend(its_children.into_iter().map(|child| (pid, child)));
            }
        }
        !new.is_empty()
    }

    /// Signals a process that was `parent`'s child a moment ago, and gives its children. The pid
    /// may be another process's by now, so the check and the signal use one open directory. If
    /// this misses a process, it is found when it becomes our child.
    fn signal_descendant(&self, parent: Pid, pid: Pid) -> Option<Vec<Pid>> {
        let process = File::open(format!("/proc/{}", pid.as_raw_pid())).ok()?;
        let directory = format!("/proc/self/fd/{}", process.as_raw_fd());
        let directory = Path::new(&directory);
        if parent_of(directory)? != parent {
            return None;
        }
        let its_children = children(directory);
        for &signal in self.signals {
            process::pidfd_send_signal(&process, signal).ok()?;
        }
        Some(its_children)
    }
}

/// The children of each thread of the process that has this directory in `/proc`.
fn children(process: &Path) -> Vec<Pid> {
    let threads = fs::read_dir(process.join("task")).into_iter().flatten().flatten();
    let lists: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    lists.split_ascii_whitespace().filter_map(parse_pid).collect()
}

pub(super) fn parent_of(process: &Path) -> Option<Pid> {
    // "PID (NAME) STATE PARENT ...", where the name can hold any byte.
    let stat = fs::read(process.join("stat")).ok()?;
    let fields = std::str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    parse_pid(fields.split_ascii_whitespace().nth(1)?)
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}
