//! Windows, and any platform without a backend: policies are checked, and commands are refused.
//!
//! That is a decision. Without administrator rights, a restricted token still lets a command
//! delete files outside, and a boundary with that hole would report success while not containing.

use std::convert::Infallible;
use std::ffi::OsString;

use crate::error::{Error, Result, error};
use crate::event::Status;
use crate::plan::Plan;
use crate::policy::Mode;

pub(crate) fn refusal() -> Error {
    match std::env::consts::OS {
        "windows" => error!(
            Unavailable,
            "containment is unavailable on Windows: without administrator rights, nothing stops a \
             command from deleting files outside the root; run inbounds inside WSL 2"
        ),
        other => error!(Unavailable, "containment is unavailable on {other}; use Linux or macOS"),
    }
}

pub(crate) fn vet(_: &Plan) -> Result<()> {
    Err(refusal())
}

pub(crate) fn rehearse(_: &Plan) -> Result<()> {
    Err(refusal())
}

pub(crate) fn fallback() -> Option<Mode> {
    None
}

pub(crate) fn launch(_: Plan, _: &[OsString], _: &Status) -> Result<Infallible> {
    Err(refusal())
}

/// For a project that opted out. There is no `execve`, so we wait and pass the status on.
#[cfg(not(unix))]
pub(crate) fn run_unconfined(command: &[OsString]) -> Result<Infallible> {
    let (program, arguments) =
        command.split_first().ok_or_else(|| error!(Usage, "the command is missing"))?;
    let status = std::process::Command::new(program).args(arguments).status();
    std::process::exit(
        status.map_err(|cause| Error::cannot_run(program, cause))?.code().unwrap_or(125),
    )
}

#[cfg(test)]
mod tests {
    use crate::event::Status;
    use crate::plan::{Platform, resolve};
    use crate::{ErrorKind, Mode, Policy};

    #[test]
    fn containment_is_never_reported_as_available() {
        let policy = Policy::new(std::env::current_dir().unwrap());
        for mode in Mode::ALL {
            let plan = resolve(&policy, Platform::Other, mode).unwrap();
            assert!(!plan.is_contained());
            let launched = super::launch(plan.clone(), &["true".into()], &Status::default());
            for outcome in [super::vet(&plan), super::rehearse(&plan), launched.map(drop)] {
                assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Unavailable);
            }
        }
        assert_eq!(super::fallback(), None);
    }
}
