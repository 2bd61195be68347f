//! Trying the real pipeline in a throwaway child. On some hosts `unshare` works and only a later
//! step fails, so nothing less is an answer.

use std::fs::File;
use std::io::{Read, Write};

use super::sys::Child;
use crate::error::{Result, Step, error};
use crate::plan::Plan;

/// Whether `plan` can be enforced here. The caller must have one thread.
pub(crate) fn rehearse(plan: &Plan) -> Result<()> {
    let action = "try the sandbox in a child process";
    let child = Child::spawn(false, |mut parent: File| {
        let outcome: Result<()> = super::confine(&plan.rehearsal());
        let _ = parent.write_all(&serde_json::to_vec(&outcome).unwrap_or_default());
    });
    let mut answer = Vec::new();
    child.step(action)?.channel().read_to_end(&mut answer).step(action)?;
    // Some seccomp filters kill a process that asks for a namespace.
    serde_json::from_slice(&answer).unwrap_or_else(|_| {
        Err(error!(Unavailable, "a trial of mode {} was killed; see --check", plan.mode.name()))
    })
}
