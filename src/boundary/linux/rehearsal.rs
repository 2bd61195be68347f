//! Trying the real pipeline in a throwaway child. On some hosts `unshare` works and only a later
//! step fails, so a shorter probe would give the wrong answer.

use std::fs::File;
use std::io::{Read, Write};

use nix::sys::signal::Signal;
use nix::sys::wait::WaitStatus;

use super::sys::Child;
use crate::boundary::{Spec, Target};
use crate::error::{Result, Step, error};

/// Whether `spec` can be enforced here. The caller must have one thread.
pub(crate) fn rehearse(spec: &Spec) -> Result<()> {
    let action = "try the sandbox in a child process";
    let child = Child::spawn(|mut parent: File| {
        let outcome: Result<()> =
            super::confine(&spec.without(|rule| matches!(rule.target, Target::ToCreate(_))));
        let _ = parent.write_all(&serde_json::to_vec(&outcome).unwrap_or_default());
    });
    let (child, mut answer) = (child.step(action)?, Vec::new());
    child.channel().read_to_end(&mut answer).step(action)?;
    serde_json::from_slice(&answer).unwrap_or_else(|_| {
        let mode = spec.layers().mode().name();
        Err(match child.finish().step(action)? {
            // Some seccomp filters kill a process that asks for a namespace.
            WaitStatus::Signaled(_, Signal::SIGSYS, _) => {
                error!(Unavailable, "a seccomp filter killed a trial of mode {mode}; see --check")
            }
            _ => error!(Setup, "a trial of mode {mode} ended without an answer; try again"),
        })
    })
}
