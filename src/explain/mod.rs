//! `--explain`: a watcher that sees each write-class call, lets it continue, and says afterwards
//! which were refused. It only observes. The command is confined exactly as it is without it.

mod advice;
mod calls;
mod judge;
mod listener;
mod names;
mod questions;
mod report;
mod sample;
mod sys;
mod task;
mod watcher;

use std::ffi::OsString;
use std::os::unix::net::UnixStream;

use self::listener::Listener;
use self::watcher::Watcher;
use crate::error::{Result, Step};
use crate::launch::Prepared;
use crate::launch::resident::{Explanation, stay};
use crate::launch::run::Console;
use crate::policy::Policy;
use crate::status::Status;

/// Runs the command under the watcher, and returns as `launch::run` does.
pub(crate) fn run(
    policy: &Policy,
    prepared: Prepared,
    command: &[OsString],
    status: &mut Status,
    console: Console,
) -> Result<u8> {
    let action = "start the watcher for --explain";
    let (ours, theirs) = UnixStream::pair().step(action)?;
    let watcher = Watcher::new(policy, &prepared.plan, ours);
    let has_mounts = prepared.plan.spec().is_some_and(|spec| spec.layers().has_mounts());
    let observe = move || Listener::install(has_mounts)?.send(&theirs).step(action);
    let explanation = Explanation { observer: Box::new(watcher), observe: Box::new(observe) };
    stay(prepared, command, status, Some(explanation), Some(console))
}
