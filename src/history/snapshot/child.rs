//! The process that takes a launch's snapshot. The launch itself must keep to one thread, and
//! nothing that goes wrong in a child can change the plan that the launch goes on to enforce.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Result;

/// Does `work` in a copy of this process, which must have one thread, and gives its answer.
#[cfg(target_os = "linux")]
pub(super) fn in_child<T: Serialize + DeserializeOwned>(
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    use std::io::{self, Read, Write};

    use rustix::process::{self, Signal, WaitOptions};

    use super::sys;
    use crate::error::{Step, error};

    let action = "start the process that takes the snapshot";
    let (mut from_child, mut to_parent) = io::pipe().step(action)?;
    let parent = process::getpid();
    let Some(child) = sys::fork().step(action)? else {
        let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
        if process::getppid() == Some(parent) {
            let _ = to_parent.write_all(&serde_json::to_vec(&work()).unwrap_or_default());
        }
        sys::exit()
    };
    drop(to_parent);
    let mut answer = Vec::new();
    from_child.read_to_end(&mut answer).step(action)?;
    // Where SIGCHLD is ignored there is no status to get, and the answer has to do.
    let status = rustix::io::retry_on_intr(|| process::waitpid(Some(child), WaitOptions::empty()));
    serde_json::from_slice(&answer).unwrap_or_else(|_| {
        let signal = status.ok().flatten().and_then(|(_, status)| status.terminating_signal());
        let how = match signal.map(nix::sys::signal::Signal::try_from) {
            Some(Ok(signal)) => format!("was killed by {signal}"),
            _ => "ended without an answer".to_owned(),
        };
        Err(error!(Setup, "the process that takes the snapshot {how}; check ulimit, and try again"))
    })
}

/// On other systems the launch executes another program before anything is enforced.
#[cfg(not(target_os = "linux"))]
pub(super) fn in_child<T: Serialize + DeserializeOwned>(
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    work()
}
