//! The `inbounds` command: arguments in, and the only printing in the crate.

pub(crate) mod arguments;
#[cfg(all(unix, feature = "complete"))]
mod changes;
mod flags;
mod inspect;
mod options;
#[cfg(all(unix, feature = "complete"))]
mod review;
#[cfg(all(unix, feature = "complete"))]
mod store;
#[cfg(all(unix, feature = "complete"))]
mod subcommands;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Write};

use self::arguments::Action;
use self::flags::{adopt, policy};
use crate::boundary;
use crate::error::{Error, Result, Step, error};
use crate::launch::check;
use crate::launch::helper;
use crate::launch::run::Console;
use crate::launch::{self, Audience, Prepared};
use crate::plan::Plan;
use crate::policy::Policy;
use crate::status::Status;

/// The binary's `main`: takes the arguments after the program's name, and gives the exit status.
pub fn main(arguments: Vec<OsString>) -> u8 {
    let mut status = Status::default();
    let outcome = match helper::serve(&arguments, &mut status) {
        Some(served) => served.map(|()| 0),
        None => run(&arguments, &mut status),
    };
    outcome.unwrap_or_else(|error| {
        say(&error.to_string());
        status.refuse(&error);
        error.exit_status()
    })
}

fn run(arguments: &[OsString], status: &mut Status) -> Result<u8> {
    // A command to confine always follows `--`, so these names cannot clash with one.
    if let Some(name @ ("diff" | "undo" | "runs" | "snapshots" | "export" | "prune")) =
        arguments.first().and_then(|word| word.to_str())
    {
        #[cfg(not(feature = "complete"))]
        return Err(Error::not_in_this_build(format_args!("the subcommand {name}")));
        #[cfg(all(unix, feature = "complete"))]
        return review::run(name, &arguments[1..]);
        #[cfg(all(not(unix), feature = "complete"))]
        return Err(error!(Unenforceable, "inbounds {name} needs Linux or macOS, as snapshots do"));
    }
    let number = arguments::status_fd(arguments);
    let adopted = number.map(status_file).transpose().map(|file| status.0 = file);
    let (action, flags) = arguments::parse(arguments)?;
    if !matches!(action, Action::Print(_)) {
        adopted?;
        if flags.has("--explain") && !cfg!(feature = "complete") {
            return Err(Error::not_in_this_build("--explain"));
        }
    }

    let json = flags.has("--json");
    let resolve = || -> Result<(Policy, Plan)> {
        let policy = policy(&flags)?;
        let rehearse = |plan: &Plan| plan.spec().map_or(Ok(()), boundary::rehearse);
        let plan = launch::resolve(&policy, rehearse)?;
        plan.warnings.iter().for_each(|warning| say(warning));
        Ok((policy, plan))
    };
    let (text, is_yes) = match action {
        Action::Run(command) => {
            let (policy, plan) = resolve()?;
            let prepare = |plan| launch::prepare(plan, &command[0], Some(PERSON), Some(&policy));
            if flags.has("--explain") && plan.is_contained() {
                return explained(&policy, || prepare(plan), command, status);
            }
            return launch::run(prepare(plan)?, command, status, Some(CONSOLE));
        }
        Action::Print(text) => (text, true),
        Action::DryRun => (inspect::plan(&resolve()?.1, json), true),
        Action::Query(path) => inspect::query(&resolve()?.1, path.as_ref(), json),
        Action::Check => check::report(flags.policy.mode, json)?,
        Action::ListPresets => (inspect::presets(&flags)?, true),
    };
    print(&text).map(|()| u8::from(!is_yes))
}

fn status_file(number: i32) -> Result<File> {
    if number <= 2 {
        return Err(error!(
            Usage,
            "the command would lose descriptor {number}; use --status-fd 3 with 3>&{number}"
        ));
    }
    survive_closed_pipes();
    adopt(number, "--status-fd")
}

#[cfg(all(target_os = "linux", feature = "complete"))]
fn explained(
    policy: &Policy,
    prepare: impl FnOnce() -> Result<Prepared>,
    command: &[OsString],
    status: &mut Status,
) -> Result<u8> {
    crate::explain::run(policy, prepare()?, command, status, CONSOLE)
}

#[cfg(not(all(target_os = "linux", feature = "complete")))]
fn explained(
    _: &Policy,
    _: impl FnOnce() -> Result<Prepared>,
    _: &[OsString],
    _: &mut Status,
) -> Result<u8> {
    Err(error!(Unenforceable, "--explain needs Linux; drop it, and ask about a path with --query"))
}

const CONSOLE: Console = Console { say, is_terminal: || io::stderr().is_terminal() };

const PERSON: Audience = Audience {
    warn: say,
    progress: |progress| {
        if io::stderr().is_terminal() {
            say(&progress.to_string());
        }
    },
};

fn survive_closed_pipes() {
    #[cfg(unix)]
    boundary::unix::sys::survive_closed_pipes();
}

/// One message on stderr, in one write. If that fails there is nowhere left to say so.
fn say(message: &str) {
    survive_closed_pipes();
    let _ = io::stderr().write_all(format!("inbounds: {message}\n").as_bytes());
}

fn print(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush()).step("write to standard output")
}
