//! Becoming `sandbox-exec`, which applies the profile and runs our binary again. That second
//! stage reports `contained` from inside, and gives a missing command the right status.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::io::{FdFlags, fcntl_setfd};

use super::profile::Profile;
use super::{loader, proof, vet};
use crate::boundary::Spec;
use crate::boundary::canary::own_binary;
use crate::boundary::unix::exec::Exec;
use crate::boundary::unix::sys;
use crate::error::{ErrorKind, Result, Step, error};
use crate::status::Status;

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

/// The first argument of the second stage. Then come the status descriptor, the event, the
/// loader's variables and the command.
pub(crate) const SENTINEL: &str = "--inbounds-inside";

pub(crate) fn rehearse(spec: &Spec) -> Result<()> {
    proof::prove(spec, |profile, canary| {
        let mut command = Command::new(SANDBOX_EXEC);
        command.args(profile.arguments()).arg(own_binary()?).args(canary);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let said = child.stderr.take().map(std::io::read_to_string);
        // The files tell what happened. Where SIGCHLD is ignored, there is no status to get.
        let _ = child.wait();
        said.unwrap_or(Ok(String::new()))
    })
}

/// Seatbelt is applied by `execute`. This only proves that the profile will hold.
pub(crate) fn confine(spec: &Spec) -> Result<()> {
    vet(spec)?;
    rehearse(spec)
}

pub(crate) fn execute(
    spec: &Spec,
    command: &[OsString],
    status: &Status,
    event: &dyn Fn() -> serde_json::Value,
) -> Result<Infallible> {
    let mut number = -1;
    if let Some(file) = &status.0 {
        fcntl_setfd(file, FdFlags::empty()).step("pass the status descriptor on")?;
        number = file.as_raw_fd();
    }
    let mut words: Vec<OsString> = vec![SANDBOX_EXEC.into()];
    let outputs: Vec<_> = [1, 2].into_iter().filter_map(file_written_by).collect();
    words.extend(Profile::with_outputs(spec, &outputs).arguments());
    words.push(own_binary().step("find our own binary")?.into());
    words
        .extend([SENTINEL.to_owned(), number.to_string(), event().to_string()].map(OsString::from));
    let carried: Vec<_> =
        std::env::vars_os().filter(|(name, _)| loader::is_loader_variable(name)).collect();
    // With System Integrity Protection off, they would load code before the profile applies.
    let removals = carried.iter().map(|(name, _)| (name.clone(), None)).collect();
    sys::set_variables(removals).step("remove the loader's variables")?;
    words.extend(loader::pack(&carried, command));
    Exec::new(&words)?.run().map_err(|error| error.with_kind(ErrorKind::Unavailable))
}

/// The regular file that one of our descriptors is open to write. A look-up that fails gives
/// nothing, which only allows the command less.
fn file_written_by(number: RawFd) -> Option<PathBuf> {
    // On macOS, opening /dev/fd/N duplicates the descriptor, and fails unless that can write.
    let file = File::options().write(true).open(format!("/dev/fd/{number}")).ok()?;
    let data = file.metadata().ok()?;
    // A file that has been removed keeps its last path, where another file may be by now.
    if !data.is_file() || data.nlink() == 0 {
        return None;
    }
    let path = rustix::fs::getpath(&file).ok()?;
    Some(OsString::from_vec(path.into_bytes()).into())
}

/// The second stage. It comes back only with the reason why the command did not start.
pub(crate) fn inside(arguments: &[OsString], status: &mut Status) -> Result<Infallible> {
    let misuse = || error!(Usage, "{SENTINEL} is for inbounds's own use");
    let [number, event, rest @ ..] = arguments else { return Err(misuse()) };
    let mut carried: Vec<(OsString, Option<OsString>)> = Vec::new();
    let command =
        loader::unpack(rest, |name, value| carried.push((name.into(), Some(value.into()))));
    let command = command.ok_or_else(misuse)?;
    sys::set_variables(carried).step("restore the loader's variables")?;
    let number =
        number.to_str().and_then(|number| number.parse().ok()).filter(|&number| number >= 0);
    status.0 = number.map(sys::adopt).transpose().step("take over the status descriptor")?;
    status.send(|| serde_json::from_slice(event.as_encoded_bytes()).unwrap_or_default())?;
    Exec::new(command)?.run()
}
