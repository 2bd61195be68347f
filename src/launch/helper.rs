//! The far end of a spawn: a fresh process with one thread, which takes a plan and carries it out.

use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};

use crate::boundary::canary;
#[cfg(target_os = "macos")]
use crate::boundary::macos::launch as macos;
#[cfg(unix)]
use crate::error::error;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::status::Status;
use crate::text::Word;

/// The first argument of a helper. The second is the descriptor of its channel, and the third is
/// the version of the library that started it.
#[cfg(unix)]
pub(crate) const SENTINEL: &str = "--inbounds-helper";

/// What a caller sends before it closes its side of the channel. Events come back.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HelperRequest {
    pub(crate) plan: Plan,
    /// Empty to ask only whether the plan can be enforced here.
    pub(crate) command: Vec<Word>,
    /// The command's environment comes this way so that `LD_PRELOAD` and its like cannot act on
    /// the helper, which is not yet confined.
    pub(crate) clear_environment: bool,
    pub(crate) environment: Vec<(Word, Option<Word>)>,
    /// The caller reads the warnings in the event, so what draws one need not stop the launch.
    pub(crate) reads_warnings: bool,
}

static CAN_SERVE: AtomicBool = AtomicBool::new(false);

/// Lets this binary be its own helper, so that `inbounds` need not be installed.
///
/// Call it first in `main`, before any thread starts. In a helper it never returns, and otherwise
/// it returns at once. A helper that finds another thread running, as under `#[tokio::main]`,
/// refuses, and the spawn fails with [`ErrorKind::Usage`](crate::ErrorKind::Usage).
pub fn init() {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    // Rust's start-up has ignored this signal, and a command must not inherit that.
    #[cfg(unix)]
    if is_ours(&arguments) {
        crate::boundary::unix::sys::set_ignored(libc::SIGPIPE, false);
    }
    let mut status = Status::default();
    if let Some(outcome) = serve(&arguments, &mut status) {
        let refuse = |error: Error| {
            status.refuse(&error);
            error.exit_status()
        };
        std::process::exit(outcome.map_or_else(refuse, |()| 0).into());
    }
}

/// Whether this binary answers to the sentinels.
#[cfg(unix)]
pub(crate) fn can_serve() -> bool {
    CAN_SERVE.load(Ordering::Relaxed)
}

fn is_ours(arguments: &[OsString]) -> bool {
    arguments.first().is_some_and(|word| word.as_encoded_bytes().starts_with(b"--inbounds-"))
}

/// Handles our own re-executions, and leaves any other arguments alone.
pub(crate) fn serve(arguments: &[OsString], status: &mut Status) -> Option<Result<()>> {
    CAN_SERVE.store(true, Ordering::Relaxed);
    let (first, rest) = arguments.split_first().filter(|_| is_ours(arguments))?;
    #[cfg(unix)]
    {
        use rustix::process::{getegid, geteuid, getgid, getuid};
        if getuid() != geteuid() || getgid() != getegid() {
            return Some(Err(error!(Usage, "a set-user-ID program cannot be a helper")));
        }
    }
    match (first.to_str()?, status) {
        (canary::SENTINEL, _) => Some(canary::run(rest)),
        #[cfg(unix)]
        (SENTINEL, status) => Some(unix::serve_request(rest, status)),
        #[cfg(target_os = "macos")]
        (macos::SENTINEL, status) => Some(macos::inside(rest, status).map(|never| match never {})),
        _ => None,
    }
}

#[cfg(unix)]
mod unix {
    use std::ffi::{OsStr, OsString};
    use std::io::Read;

    use super::HelperRequest;
    use crate::boundary::{self, unix::sys};
    use crate::error::{Result, Step, error};
    use crate::launch::{self, event};
    use crate::status::Status;
    use crate::text::quote;

    pub(super) fn serve_request(arguments: &[OsString], status: &mut Status) -> Result<()> {
        let number = arguments.first().and_then(|number| number.to_str()?.parse().ok());
        let channel = sys::adopt(number.unwrap_or(-1)).step("take over the helper's channel")?;
        let mut bytes = Vec::new();
        status.0.insert(channel).read_to_end(&mut bytes).step("read the plan")?;
        // The caller gets every refusal as an `Err`, so the command's stderr stays clean.
        let code = carry_out(arguments.get(1), &bytes, status).unwrap_or_else(|error| {
            status.refuse(&error);
            error.exit_status()
        });
        std::process::exit(code.into())
    }

    fn carry_out(version: Option<&OsString>, bytes: &[u8], status: &mut Status) -> Result<u8> {
        let ours = env!("CARGO_PKG_VERSION");
        if version.is_none_or(|version| version != ours) {
            return Err(error!(
                Setup,
                "the helper is inbounds {ours}, and the program was built with another version; \
                 use the same version for both, or call inbounds::init() first in main"
            ));
        }
        // From here on the environment is changed and the process is forked and confined, and
        // none of that is sound beside another thread.
        if sys::has_other_threads() {
            return Err(error!(
                Usage,
                "inbounds::init() was called with another thread running; call it first in a plain \
                 main, before any runtime starts, or name an installed inbounds with Policy::helper"
            ));
        }
        let request: HelperRequest = serde_json::from_slice(bytes)
            .map_err(|cause| error!(Setup, "the helper cannot read the plan: {cause}"))?;
        if request.command.is_empty() {
            request.plan.spec().map(boundary::rehearse).transpose()?;
            return status.send(|| event::starting(&request.plan, None, None)).map(|()| 0);
        }

        let is_name = |name: &OsStr| !name.is_empty() && !name.as_encoded_bytes().contains(&b'=');
        let from_policy = request.plan.options.variables.iter().map(|setting| &setting.name);
        let mut names = request.environment.iter().map(|(name, _)| name).chain(from_policy);
        if let Some(name) = names.find(|name| !is_name(&name.0)) {
            return Err(error!(Usage, "{} is not the name of a variable", quote(&name.0)));
        }
        let mut changes: Vec<(OsString, Option<OsString>)> = Vec::new();
        if request.clear_environment {
            changes.extend(std::env::vars_os().map(|(name, _)| (name, None)));
        }
        let given = request.environment.into_iter();
        changes.extend(given.map(|(name, value)| (name.0, value.map(|value| value.0))));
        sys::set_variables(changes).step("set the command's variables")?;
        let command: Vec<OsString> = request.command.into_iter().map(|word| word.0).collect();
        let audience = request.reads_warnings.then_some(launch::Audience::SILENT);
        let prepared = launch::prepare(request.plan, &command[0], audience, None)?;
        launch::run(prepared, &command, status, None)
    }
}
