//! What the front and the keeper tell each other. Each sees the other's death as the end of it.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{SendFlags, send};
use serde::{Deserialize, Serialize};

use super::Ending;
use crate::boundary::linux::sys::is_readable;

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// To the keeper: the front got this signal.
    Signal {
        number: i32,
        sender: i32,
        from_terminal: bool,
    },
    /// To the keeper: end the command and all that it started, as if its time were up.
    EndNow,
    /// To the front, like the rest: the command's pid.
    Started(i32),
    /// The command was stopped by this signal, which is not `SIGSTOP`.
    Stopped(i32),
    /// The last `Stopped` no longer holds.
    Continued,
    Ended {
        ending: Ending,
        warnings: Vec<String>,
        findings: String,
        keeper_stays: bool,
    },
}

/// One JSON value a line. `SIGPIPE` is blocked at both ends.
pub(super) struct Channel(BufReader<UnixStream>);

pub(super) fn pair() -> io::Result<(Channel, Channel)> {
    UnixStream::pair().map(|(a, b)| (Channel(BufReader::new(a)), Channel(BufReader::new(b))))
}

impl Channel {
    /// A failure means that the other end has gone, which `receive` reports.
    pub(super) fn send(&self, message: &Message) {
        let _ = self.0.get_ref().write_all(&line(message));
    }

    /// Drops a short message instead of waiting, so that the two ends never wait for each other.
    pub(super) fn send_if_room(&self, message: &Message) {
        let _ = send(self, &line(message), SendFlags::DONTWAIT);
    }

    /// Whether `receive` would return at once.
    pub(super) fn is_ready(&self) -> bool {
        !self.0.buffer().is_empty() || is_readable(self.as_fd(), Duration::ZERO)
    }

    /// The next message, or `None` if the other end has gone.
    pub(super) fn receive(&mut self) -> Option<Message> {
        let mut line = String::new();
        self.0.read_line(&mut line).ok()?;
        serde_json::from_str(&line).ok()
    }
}

fn line(message: &Message) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(message).unwrap_or_default();
    bytes.push(b'\n');
    bytes
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}
