//! Running a prepared command: in place of this process, or beneath the resident processes.

use std::ffi::OsString;

use super::Prepared;
use crate::error::Result;
#[cfg(target_os = "linux")]
use crate::extras::resident;
use crate::status::Status;

/// Becomes the command. For `--kill-leftovers` it stays in front of it instead, passes each
/// message to `say`, and gives the status to exit with. The caller must have one thread.
pub(crate) fn run(
    prepared: Prepared,
    command: &[OsString],
    status: &mut Status,
    say: fn(&str),
) -> Result<u8> {
    let stays = prepared.plan.extras.kill_leftovers;
    let start = |status: &Status| super::start(prepared, command, status, || Ok(()));
    if !stays {
        return start(status).map(|never| match never {});
    }
    #[cfg(target_os = "linux")]
    {
        let (messages, ending) = resident::run(true, None, status, start)?;
        messages.iter().for_each(|message| say(message));
        Ok(ending.pass_to_caller())
    }
    #[cfg(not(target_os = "linux"))]
    {
        let _ = say;
        Err(crate::error::error!(Unenforceable, "--kill-leftovers needs Linux; drop it"))
    }
}
