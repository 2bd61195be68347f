//! Running a prepared command: in place of this process, or beneath the resident processes.

use std::ffi::OsString;

use super::Prepared;
use super::start::start;
use crate::boundary::{self, Platform, Spec};
use crate::error::{Error, Result, error};
use crate::plan::{LaunchOptions, Plan};
use crate::status::Status;
#[cfg(target_os = "linux")]
use crate::supervise::{self, watch};

/// Where a person reads the messages at the end of a run. A library's caller has none.
#[derive(Clone, Copy)]
pub(crate) struct Console {
    pub(crate) say: fn(&str),
    pub(crate) is_terminal: fn() -> bool,
}

/// Becomes the command. If the plan needs the resident processes, it stays in front of the command
/// instead, and gives the status to exit with. The caller must have one thread.
pub(crate) fn run(
    prepared: Prepared,
    command: &[OsString],
    status: &mut Status,
    console: Option<Console>,
) -> Result<u8> {
    match resident_flag(&prepared.plan.options) {
        None => {
            let confine = keep_hidden(&prepared.plan)?;
            start(prepared, command, status, confine, || Ok(())).map(|never| match never {})
        }
        #[cfg(target_os = "linux")]
        Some(_) => stay(prepared, command, status, None, console),
        #[cfg(not(target_os = "linux"))]
        Some(flag) => {
            let _ = console;
            Err(needs_linux(flag))
        }
    }
}

/// Puts the boundary up, in the command's process.
type Confine = Box<dyn FnOnce(&Spec) -> Result<()>>;

/// If the user has hidden something, starts the process that puts hidings back. On macOS a rule
/// stays with its path, and needs no such process.
fn keep_hidden(plan: &Plan) -> Result<Confine> {
    #[cfg(target_os = "linux")]
    if let Some(spec) = plan.spec()
        && plan.named.iter().any(|path| spec.access_at(path) == boundary::Access::Hide)
    {
        let links = &plan.options.links_to_hidden;
        let handover = boundary::linux::repair::background::keep_hidden(spec, links)?;
        return Ok(Box::new(|spec| handover.confine(spec)));
    }
    let _ = plan;
    Ok(Box::new(boundary::confine))
}

/// A flag that makes inbounds stay with the command, if the plan has one.
fn resident_flag(options: &LaunchOptions) -> Option<&'static str> {
    match options {
        LaunchOptions { timeout: Some(_), .. } => Some("--timeout"),
        LaunchOptions { kill_leftovers: true, .. } => Some("--kill-leftovers"),
        LaunchOptions { watch: true, .. } => Some("--watch"),
        LaunchOptions { .. } => None,
    }
}

/// Refuses what only Linux has the resident processes for.
pub(super) fn require_linux(platform: Platform, options: &LaunchOptions) -> Result<()> {
    match resident_flag(options) {
        Some(flag) if platform != Platform::Linux => Err(needs_linux(flag)),
        _ => Ok(()),
    }
}

fn needs_linux(flag: &str) -> Error {
    error!(Unenforceable, "{flag} needs Linux; drop it")
}

/// What `--explain` adds to a run.
#[cfg(target_os = "linux")]
pub(crate) struct Explanation {
    pub(crate) observer: Box<dyn supervise::Observer>,
    /// Called in the command's process, once the boundary stands.
    pub(crate) observe: Box<dyn FnOnce() -> Result<()>>,
}

/// As `run`, and always beneath the resident processes.
#[cfg(target_os = "linux")]
pub(crate) fn stay(
    mut prepared: Prepared,
    command: &[OsString],
    status: &mut Status,
    explanation: Option<Explanation>,
    console: Option<Console>,
) -> Result<u8> {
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
    Ok(ending.pass_to_caller())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn macos_refuses_each_flag_that_needs_the_resident_processes() {
        let timeout = Some(std::time::Duration::from_secs(1));
        for (flag, options) in [
            ("--watch", LaunchOptions { watch: true, ..LaunchOptions::default() }),
            (
                "--kill-leftovers",
                LaunchOptions { kill_leftovers: true, ..LaunchOptions::default() },
            ),
            (
                "--timeout",
                LaunchOptions { timeout, kill_leftovers: true, ..LaunchOptions::default() },
            ),
        ] {
            let refusal = require_linux(Platform::MacOs, &options).unwrap_err().to_string();
            assert_eq!(refusal, format!("{flag} needs Linux; drop it"));
            require_linux(Platform::Linux, &options).unwrap();
        }
        require_linux(Platform::MacOs, &LaunchOptions::default()).unwrap();
    }
}
