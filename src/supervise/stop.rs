//! How a library's caller asks the front to end the command and all that it started.
//!
//! The front passes every ordinary signal on to the command. So the request is a real-time signal
//! that carries a value of ours. Unlike `SIGTERM`, it is not merged with a signal that is waiting.

use std::io;

use nix::sys::signalfd::siginfo;

use super::sys;

const SIGNAL: i32 = 64;
const VALUE: u32 = u32::from_be_bytes(*b"stop");

/// `front` must be a child that has not been reaped.
pub(crate) fn request_stop(front: i32) -> io::Result<()> {
    sys::queue_signal(front, SIGNAL, VALUE as usize)?;
    // The front is stopped whenever the command is.
    sys::kill(front, libc::SIGCONT);
    Ok(())
}

pub(super) fn is_request(signal: &siginfo) -> bool {
    signal.ssi_signo as i32 == SIGNAL
        && signal.ssi_code == libc::SI_QUEUE
        && signal.ssi_ptr == u64::from(VALUE)
}
