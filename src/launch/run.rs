//! Running a prepared command: in place of this process, or beneath the resident processes.

use std::ffi::OsString;

use super::Prepared;
use super::start::start;
use crate::boundary::{self, Platform, Spec};
use crate::error::{Result, error};
use crate::plan::{LaunchOptions, Plan};
use crate::status::Status;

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
            let run = prepared.run.clone();
            let Err(error) = keep_hidden(&prepared.plan)
                .and_then(|confine| start(prepared, command, status, confine, || Ok(())));
            run.inspect(|run| run.forget());
            Err(error)
        }
        #[cfg(all(target_os = "linux", feature = "complete"))]
        Some(_) => super::resident::stay(prepared, command, status, None, console),
        #[cfg(not(all(target_os = "linux", feature = "complete")))]
        Some(flag) => {
            let _ = console;
            require_linux(Platform::HOST, &prepared.plan.options)?;
            Err(crate::error::Error::not_in_this_build(flag))
        }
    }
}

/// Puts the boundary up, in the command's process.
pub(super) type Confine = Box<dyn FnOnce(&Spec) -> Result<()>>;

/// If the user has hidden something, starts the process that puts hidings back. On macOS a rule
/// stays with its path, and needs no such process.
pub(super) fn keep_hidden(plan: &Plan) -> Result<Confine> {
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
pub(super) fn resident_flag(options: &LaunchOptions) -> Option<&'static str> {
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
        Some(flag) if platform != Platform::Linux => {
            Err(error!(Unenforceable, "{flag} needs Linux; drop it"))
        }
        _ => Ok(()),
    }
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
