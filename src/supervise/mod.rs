//! Running the command as a descendant, for `--kill-leftovers`, `--timeout`, `--watch` and
//! `--explain`. Two or three processes stay with it, and none of them is confined:
//!
//! - The front is the process that the caller started. It passes signals down, and repeats the
//!   command's stops and its death, so that the caller sees what it would see of the command.
//! - The keeper is the front's child and the command's parent. It adopts every orphan, and is in a
//!   process group of its own, so it still runs when the job is stopped or killed as a whole.
//! - The companion is another child of the front. It does the work of `--watch`.

mod channel;
mod companion;
mod front;
mod job;
mod keeper;
mod leftovers;
mod signals;
mod stop;
mod sys;
pub(crate) mod watch;

use std::convert::Infallible;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::process::{self, Signal};

use self::companion::PendingCompanion;
pub(crate) use self::companion::{Companion, EndOfRun};
pub(crate) use self::front::Ending;
use self::front::Front;
use self::keeper::Keeper;
use self::signals::Signals;
pub(crate) use self::stop::request_stop;
use crate::boundary::unix::sys::{exit, fork};
use crate::error::{Result, Step, error};
use crate::status::Status;

/// Work that goes on in the keeper for as long as any process that the command started is alive.
pub(crate) trait Observer {
    /// Called before the command is launched. The work belongs on threads, so this returns at once.
    fn start(&mut self, status: Status) -> Result<()>;

    /// Called when the command has ended. Closes the status descriptor, and gives the findings.
    fn finish(&mut self, has_failed: bool) -> String;

    /// Turns the findings into what to tell the user. This is called in the front, on a copy that
    /// was never started, so there is one thread and it may fork.
    fn describe(&self, findings: &str) -> Vec<String>;
}

/// What the resident processes do besides following the command.
pub(crate) struct Duties {
    /// The flag to name in a refusal.
    pub(crate) flag: &'static str,
    pub(crate) kill_leftovers: bool,
    /// This needs `kill_leftovers`.
    pub(crate) timeout: Option<Duration>,
    pub(crate) observer: Option<Box<dyn Observer>>,
    pub(crate) companion: Option<Companion>,
}

/// Calls `launch`, which confines its process and becomes the command, in a grandchild. Gives what
/// to tell the user, and how the command ended. The caller must have one thread.
///
/// An `Err` can come back in any of the three processes. Report it and exit with its status, which
/// the front then passes on. Only an observer keeps `status` open once the command has started.
pub(crate) fn run(
    duties: Duties,
    status: &mut Status,
    launch: impl FnOnce(&Status) -> Result<Infallible>,
) -> Result<(Vec<String>, Ending)> {
    let Duties { flag, kill_leftovers, timeout, observer, companion } = duties;
    let action = format_args!("start the parent process for {flag}");
    // Descriptors and processes are looked up in /proc, by the numbers that the kernel gives us.
    if std::fs::read_link("/proc/self").ok() != Some(std::process::id().to_string().into()) {
        return Err(error!(
            Unavailable,
            "{flag} needs this PID namespace's /proc; mount it, or do without {flag}"
        ));
    }
    if kill_leftovers {
        leftovers::require_support()?;
    }
    let (to_keeper, to_front) = channel::pair().step(action)?;
    let companion = companion.map(PendingCompanion::new).transpose().step(action)?;
    let signals = Signals::block().step(action)?;
    let front = process::getpid();
    // Should the keeper be killed, the front takes over. It cannot if it had children before it
    // was inbounds: their orphans would look like the command's.
    let is_backup = kill_leftovers && !leftovers::has_children();
    if is_backup {
        process::set_child_subreaper(Some(front)).step(action)?;
    }

    if let Some(keeper) = fork().step(action)? {
        drop((to_front, launch, status.0.take()));
        // Standard error stays, for the messages.
        sys::close_inherited(Some(libc::STDERR_FILENO));
        let (companion, channel) = match companion {
            Some(pending) => {
                let (running, channel) = pending.start(to_keeper);
                (Some(running), channel)
            }
            None => (None, to_keeper),
        };
        return Front { keeper, channel, signals, kill_leftovers, is_backup, companion }
            .run(observer);
    }

    drop(to_keeper);
    process::set_child_subreaper(Some(process::getpid())).step(action)?;
    let (mut go, mut wait_for_go) = UnixStream::pair().step(action)?;
    let Some(command) = fork().step(action)? else {
        drop((to_front, observer, companion, go));
        process::set_parent_process_death_signal(Some(Signal::KILL)).step(action)?;
        // Nothing may start while one signal to the job's group could still kill the keeper.
        if wait_for_go.read_exact(&mut [0]).is_err() {
            exit();
        }
        // `wait_for_go` stays open until `execve`, which tells the keeper that the command started.
        signals.restore().step(action)?;
        return launch(status).map(|never| match never {});
    };

    drop((wait_for_go, launch));
    let keeper = Keeper::new(front, command, to_front, signals).step(action)?;
    let mut observer = observer;
    if let Some(observer) = &mut observer {
        let copy = status.0.as_ref().map(std::fs::File::try_clone).transpose().step(action)?;
        observer.start(Status(copy))?;
    }
    status.0 = None;
    sys::close_inherited(None);
    // This fails only if the command's process has been killed, which the keeper will see.
    let _ = go.write_all(&[0]);
    keeper.run(kill_leftovers, timeout, &go, observer);
    exit()
}
