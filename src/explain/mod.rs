//! `--explain`: a watcher that sees each write-class call, lets it continue, and says afterwards
//! which were refused. It only observes. The command is confined exactly as it is without it.

mod calls;
mod judge;
mod listener;
mod relay;
mod report;
mod suggest;
mod sys;
mod task;

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{self, Signal};
use serde_json::json;

use self::judge::Judge;
use self::listener::Listener;
pub(crate) use self::relay::Ending;
use self::relay::Relay;
use self::report::Report;
use self::suggest::Suggester;
use crate::backend::linux::launch_observed;
use crate::error::{Result, Step, error};
use crate::event::Status;
use crate::plan::Plan;
use crate::policy::Policy;
use crate::text::with_path;

/// Runs the command as a child, and gives the report's messages and how the command ended.
/// A failure to launch comes back in the child, whose exit status the parent then passes on.
pub(crate) fn run(
    policy: &Policy,
    plan: Plan,
    command: &[OsString],
    status: &mut Status,
) -> Result<(Vec<String>, Ending)> {
    let action = "start the watcher for --explain";
    let watcher = process::getpid();
    // The watcher reads paths through /proc, by the numbers that the kernel gives it.
    if std::fs::read_link("/proc/self").ok() != Some(watcher.as_raw_pid().to_string().into()) {
        return Err(error!(
            Unavailable,
            "--explain needs this PID namespace's /proc; mount it, or drop the flag"
        ));
    }
    let (ours, theirs) = UnixStream::pair().step(action)?;
    let relay = Relay::new().step(action)?;
    // Under Yama only an ancestor may read a process's memory, so orphans must stay ours.
    process::set_child_subreaper(Some(watcher)).step(action)?;

    let Some(child) = sys::fork().step(action)? else {
        drop(ours);
        relay.undo().step(action)?;
        let watches_metadata = plan.mode.has_mounts();
        let observe = move || {
            // Killing inbounds kills the command, as it does without the flag.
            process::set_parent_process_death_signal(Some(Signal::KILL)).step(action)?;
            Listener::install(watches_metadata)?.send(&theirs).step(action)
        };
        return launch_observed(plan, command, status, observe).map(|never| match never {});
    };
    drop(theirs);
    let mut judge = Judge::new(&plan, sys::release_inherited());
    let mut listener = Listener::receive(ours).step(action)?;

    let (mut report, mut suggester) = (Report::default(), Suggester::new(policy, &plan));
    let ending = loop {
        let sources = [Some(relay.as_fd()), listener.as_ref().map(AsFd::as_fd)];
        let mut waiting: Vec<PollFd<'_>> =
            sources.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        match poll(&mut waiting, None) {
            Err(Errno::INTR) => continue,
            polled => polled.step("wait for the command")?,
        };
        let (signals, calls) =
            (waiting[0].revents(), waiting.get(1).map_or(PollFlags::empty(), PollFd::revents));
        if let Some(listener) = listener.as_ref().filter(|_| calls.contains(PollFlags::IN)) {
            for denial in listener.answer(|call| judge.refusals(call)).into_iter().flatten() {
                let event = || json!({"event": "denied", "operation": denial.operation, "program": denial.program});
                // A reader that has gone away must not disturb the command.
                let _ = status.send(|| with_path(event(), "path", &denial.path));
                suggester.add(&denial);
                report.add(denial);
            }
        } else if !calls.is_empty() {
            listener = None;
        }
        if !signals.is_empty()
            && let Some(ending) = relay.pass_on(child).step("wait for the command")?
        {
            break ending;
        }
    };

    // Without a listener, every watched call of a process that is left would fail.
    if let Some(listener) = listener.filter(Listener::has_callers)
        && let Ok(None) = sys::fork()
    {
        status.0 = None;
        drop(relay);
        sys::detach(|| listener.let_all_continue());
    }
    Ok((report.into_message().into_iter().chain(suggester.into_messages()).collect(), ending))
}
