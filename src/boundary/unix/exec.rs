//! The last step: becoming the command.

use std::convert::Infallible;
use std::ffi::{CString, OsString};

use crate::error::{Error, Result, error};

/// A command line, ready for execvp(3). `std::process::Command` would reset `SIGPIPE` and the mask.
pub(crate) struct Exec<'a> {
    program: &'a OsString,
    arguments: Vec<CString>,
}

impl<'a> Exec<'a> {
    pub(crate) fn new(command: &'a [OsString]) -> Result<Self> {
        let program = command.first().ok_or_else(|| error!(Usage, "the command is missing"))?;
        let arguments = command.iter().map(|word| CString::new(word.as_encoded_bytes()));
        let arguments = arguments.collect::<std::result::Result<_, _>>();
        Ok(Self {
            program,
            arguments: arguments.map_err(|_| error!(Usage, "an argument holds a NUL"))?,
        })
    }

    pub(crate) fn run(&self) -> Result<Infallible> {
        let Err(errno) = nix::unistd::execvp(&self.arguments[0], &self.arguments);
        Err(Error::cannot_run(self.program, errno.into()))
    }
}

/// For a project that opted out.
pub(crate) fn run_unconfined(command: &[OsString]) -> Result<Infallible> {
    Exec::new(command)?.run()
}
