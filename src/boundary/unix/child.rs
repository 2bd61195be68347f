//! Work that is done in a process of its own. If it is slow or crashes, its parent is unharmed.

use std::io::{self, BufRead, BufReader, Write};
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use nix::sys::signal::Signal;
use rustix::process::{self, Pid, WaitOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::sys;
use crate::error::{Result, Step, error};

/// Does `work` in a copy of this process, which must have one thread, and gives its answer. The
/// work may start threads or confine itself. On Linux, the child dies with this process.
pub(crate) fn in_child<T: Serialize + DeserializeOwned>(
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let parent = process::getpid();
    let child = Forked::start(|| {
        #[cfg(target_os = "linux")]
        let _ = process::set_parent_process_death_signal(Some(process::Signal::KILL));
        if process::getppid() != Some(parent) {
            sys::exit();
        }
        work()
    });
    child.step("start a process")?.finish()
}

/// A child process that sends one answer and exits.
pub(crate) struct Forked<T> {
    pub(crate) pid: Pid,
    answer: UnixStream,
    kind: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Forked<T> {
    /// Calls `work` in a copy of this process, which must have one thread.
    pub(crate) fn start(work: impl FnOnce() -> T) -> io::Result<Self> {
        Self::start_without((), work).0
    }

    /// As `start`. The child drops `parents_own` first, and the parent gets it back.
    pub(crate) fn start_without<O>(
        parents_own: O,
        work: impl FnOnce() -> T,
    ) -> (io::Result<Self>, O) {
        let mut theirs = match UnixStream::pair().and_then(|pair| Ok((pair, sys::fork()?))) {
            Ok(((_, theirs), None)) => theirs,
            Ok(((answer, _), Some(pid))) => {
                return (Ok(Self { pid, answer, kind: PhantomData }), parents_own);
            }
            Err(cause) => return (Err(cause), parents_own),
        };
        drop(parents_own);
        let mut line = serde_json::to_vec(&work()).unwrap_or_default();
        line.push(b'\n');
        let _ = theirs.write_all(&line);
        sys::exit()
    }

    /// Waits for the answer. `None` means that the child died without giving one.
    pub(crate) fn answer(&self) -> Option<T> {
        let mut line = String::new();
        BufReader::new(&self.answer).read_line(&mut line).ok()?;
        serde_json::from_str(&line).ok()
    }

    /// Waits for the child to exit, and gives the signal that killed it. Where `SIGCHLD` is
    /// ignored, the kernel does not say which that was.
    pub(crate) fn reap(self) -> Option<Signal> {
        let wait = || process::waitpid(Some(self.pid), WaitOptions::empty());
        let (_, status) = rustix::io::retry_on_intr(wait).ok()??;
        status.terminating_signal()?.try_into().ok()
    }
}

impl<T: Serialize + DeserializeOwned> Forked<Result<T>> {
    /// Waits for the answer and for the child's exit.
    pub(crate) fn finish(self) -> Result<T> {
        let (answer, signal) = (self.answer(), self.reap());
        answer.unwrap_or_else(|| {
            let how = match signal {
                Some(signal) => format!("was killed by {signal}"),
                None => "ended without an answer".to_owned(),
            };
            Err(error!(Setup, "a child process of inbounds {how}; check ulimit, and try again"))
        })
    }
}

/// It turns readable when `answer` has something to read.
impl<T> AsFd for Forked<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.answer.as_fd()
    }
}
