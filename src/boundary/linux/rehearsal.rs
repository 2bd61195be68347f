//! Trying the real pipeline in a throwaway child. On some hosts `unshare` works and only a later
//! step fails, so a shorter probe would give the wrong answer.

use nix::sys::signal::Signal;
use nix::sys::wait::WaitStatus;

use super::sys::in_vfork_child;
use crate::boundary::{Spec, Target};
use crate::error::{Result, Step, error};

/// Whether `spec` can be enforced here. The caller must have one thread.
pub(crate) fn rehearse(spec: &Spec) -> Result<()> {
    let spec = spec.without(|rule| matches!(rule.target, Target::ToCreate(_)));
    let mut outcome = None;
    let ending = in_vfork_child(&mut || outcome = Some(super::confine(&spec)));
    let ending = ending.step("try the sandbox in a child process")?;
    outcome.unwrap_or_else(|| {
        let mode = spec.layers().mode().name();
        Err(match ending {
            // Some seccomp filters kill a process that asks for a namespace.
            WaitStatus::Signaled(_, Signal::SIGSYS, _) => {
                error!(Unavailable, "a seccomp filter killed a trial of mode {mode}; see --check")
            }
            _ => error!(Setup, "a trial of mode {mode} ended without an answer; try again"),
        })
    })
}
