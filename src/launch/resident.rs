//! Running a prepared command beneath the resident processes.

use std::ffi::OsString;

use super::Prepared;
use super::run::{Confine, Console, keep_hidden, resident_flag};
use super::start::start;
use crate::error::Result;
use crate::status::Status;
use crate::supervise::{self, Ending, watch};

/// What `--explain` adds to a run.
pub(crate) struct Explanation {
    pub(crate) observer: Box<dyn supervise::Observer>,
    /// Called in the command's process, once the boundary stands.
    pub(crate) observe: Box<dyn FnOnce() -> Result<()>>,
}

/// As `run`, and always beneath the resident processes.
pub(crate) fn stay(
    prepared: Prepared,
    command: &[OsString],
    status: &mut Status,
    explanation: Option<Explanation>,
    console: Option<Console>,
) -> Result<u8> {
    let run = prepared.run.clone();
    let outcome = supervise(prepared, command, status, explanation, console);
    match (&run, &outcome) {
        (Some(run), Ok(ending)) => run.note_exit(ending.as_status()),
        (Some(run), Err(_)) => run.forget(),
        (None, _) => {}
    }
    outcome.map(Ending::pass_to_caller)
}

fn supervise(
    mut prepared: Prepared,
    command: &[OsString],
    status: &mut Status,
    explanation: Option<Explanation>,
    console: Option<Console>,
) -> Result<Ending> {
    let (observer, observe) = explanation.map(|it| (it.observer, it.observe)).unzip();
    let on_terminal = console.filter(|console| (console.is_terminal)()).map(|console| console.say);
    let (companion, handover) =
        watch::prepare(&prepared.plan, prepared.run.take(), on_terminal)?.unzip();
    let confine: Confine = match handover {
        Some(handover) => Box::new(|spec| handover.confine(spec)),
        None => keep_hidden(&prepared.plan)?,
    };
    let options = &prepared.plan.options;
    let duties = supervise::Duties {
        flag: match resident_flag(options) {
            Some(flag) if observer.is_none() => flag,
            _ => "--explain",
        },
        kill_leftovers: options.kill_leftovers || options.timeout.is_some(),
        timeout: options.timeout,
        observer,
        companion,
    };
    let observe = move || observe.map_or(Ok(()), |observe| observe());
    let (messages, ending) = supervise::run(duties, status, |status| {
        start(prepared, command, status, confine, observe)
    })?;
    if let Some(Console { say, .. }) = console {
        messages.iter().for_each(|message| say(message));
    }
    Ok(ending)
}
