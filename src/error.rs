//! The crate's one error type.

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::io;

use serde::{Deserialize, Serialize};

use crate::text::quote;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why a command was not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The arguments are wrong.
    Usage,
    /// A policy file or a preset is unreadable, malformed, unknown or over a limit.
    Policy,
    /// A path is missing, too broad, unsafe to use, or changed after it was resolved.
    Path,
    /// A preset says that its program cannot run contained, and the project has not opted out.
    AdmissionRefused,
    /// The mode or the kernel cannot enforce something that was asked for.
    Unenforceable,
    /// This host or platform cannot contain a command in the mode asked for.
    Unavailable,
    /// Another step of the set-up failed.
    Setup,
    /// The command does not exist.
    CommandNotFound,
    /// The command exists and cannot be executed.
    CommandNotExecutable,
}

/// A refusal. Its text says what failed, on which path, why, and what to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    #[serde(skip)]
    pub(crate) errno: Option<i32>,
    /// The preset behind an `AdmissionRefused`.
    #[serde(skip)]
    pub(crate) preset: Option<String>,
}

impl Error {
    /// The class of the failure, for a program to act on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Self { kind, message, errno: None, preset: None }
    }

    /// "cannot ACTION: CAUSE", with the remedy where the cause is a resource that ran out.
    #[cold]
    pub(crate) fn os(kind: ErrorKind, action: &dyn Display, cause: io::Error) -> Self {
        let message = format!("cannot {action}: {}{}", describe(&cause), shortage(&cause));
        Self { errno: cause.raw_os_error(), ..Self::new(kind, message) }
    }

    pub(crate) fn cannot_run(program: &OsStr, cause: io::Error) -> Self {
        let (kind, remedy) = match cause.kind() {
            io::ErrorKind::NotFound => {
                (ErrorKind::CommandNotFound, "check its name, PATH and any #! line")
            }
            _ => {
                (ErrorKind::CommandNotExecutable, "check that it is a program that you may execute")
            }
        };
        Self::os(kind, &format_args!("run {}", quote(program)), cause).and(remedy)
    }

    /// The refusal of a build without the feature `complete`.
    pub(crate) fn not_in_this_build(what: impl Display) -> Self {
        let message = format!(
            "{what} is not in this build of inbounds, which is the sandbox alone; do without it, \
             or use a build with the Cargo feature complete"
        );
        Self::new(ErrorKind::Unenforceable, message)
    }

    /// The same failure, with a further sentence or clause.
    pub(crate) fn and(mut self, more: impl Display) -> Self {
        self.message = format!("{}; {more}", self.message);
        self
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// The statuses of env(1).
    pub(crate) fn exit_status(&self) -> u8 {
        match self.kind {
            ErrorKind::CommandNotFound => 127,
            ErrorKind::CommandNotExecutable => 126,
            _ => 125,
        }
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// The system's own words for an error, without Rust's "(os error N)".
pub(crate) fn describe(cause: &io::Error) -> String {
    let text = cause.to_string();
    text.split(" (os error").next().unwrap_or_default().to_owned()
}

fn shortage(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        #[cfg(unix)]
        Some(libc::EMFILE) => "; raise the descriptor limit (ulimit -n)",
        #[cfg(unix)]
        Some(libc::EAGAIN) => "; raise the process limit (ulimit -u)",
        #[cfg(unix)]
        Some(libc::ENOMEM | libc::ENFILE) => "; the host is short of resources, so try again later",
        _ => "",
    }
}

/// Names the set-up step that a system call belongs to.
pub(crate) trait Step<T> {
    fn step(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for std::result::Result<T, E> {
    fn step(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::os(ErrorKind::Setup, &action, cause.into()))
    }
}

/// An `Error` of the named kind, with a formatted message.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}
pub(crate) use error;
