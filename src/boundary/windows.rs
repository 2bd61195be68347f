//! Windows, and any platform without a backend: policies are checked, and commands are refused.
//!
//! That is a decision. Without administrator rights, a restricted token still lets a command
//! delete files outside, and a boundary with that hole would report success while not containing.

use std::convert::Infallible;
use std::ffi::OsString;

use crate::boundary::Spec;
use crate::error::{Error, Result, error};
use crate::status::Status;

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

pub(crate) fn vet(_: &Spec) -> Result<()> {
    Err(refusal())
}

pub(crate) use {vet as confine, vet as rehearse};

pub(crate) fn execute(
    _: &Spec,
    _: &[OsString],
    _: &Status,
    _: &dyn Fn() -> serde_json::Value,
) -> Result<Infallible> {
    Err(refusal())
}

/// Only a contained command needs a path made, so nothing is left behind for one that is refused.
#[cfg(not(unix))]
pub(crate) fn create(_: &crate::boundary::Creation) -> Result<Option<Error>> {
    Err(refusal())
}

/// Only a contained command is given variables, and `confine` has refused that.
#[cfg(not(unix))]
pub(crate) fn set_variables(_: Vec<(OsString, Option<OsString>)>) -> std::io::Result<()> {
    Ok(())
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
    use crate::boundary::{Enforcer, Layers, Platform};
    use crate::plan::resolve;
    use crate::status::Status;
    use crate::{ErrorKind, Policy};

    #[test]
    fn containment_is_never_reported_as_available() {
        let policy = Policy::new(std::env::current_dir().unwrap());
        for layers in [Layers::Full, Layers::Landlock, Layers::Mounts] {
            let plan = resolve(&policy, Enforcer { platform: Platform::Other, layers }, 0).unwrap();
            assert!(!plan.is_contained());
            let spec = plan.spec().unwrap();
            let executed =
                super::execute(spec, &["true".into()], &Status::default(), &Default::default);
            for outcome in
                [super::vet(spec), super::rehearse(spec), super::confine(spec), executed.map(drop)]
            {
                assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Unavailable);
            }
        }
    }
}
