//! Telling the caller how a long snapshot is going.

use std::fmt::{self, Display};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(1);

/// What a snapshot that is taking long has done so far. It displays as a message for the user.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Progress {
    /// Another launch is saving the same tree.
    Waiting,
    /// The counts cover the comparison with the last snapshot as well as the copy.
    Working { entries: u64, bytes: u64 },
}

impl Display for Progress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waiting => out.write_str("waiting for another launch to finish its snapshot"),
            Self::Working { entries, bytes } => {
                write!(out, "taking a snapshot: {entries} files seen, {} MiB read", bytes >> 20)
            }
        }
    }
}

/// Counts the work, and keeps the reports an interval apart.
pub(super) struct Meter<'a> {
    report: &'a mut dyn FnMut(Progress),
    due: Instant,
    entries: u64,
    bytes: u64,
}

impl<'a> Meter<'a> {
    pub(super) fn new(report: &'a mut dyn FnMut(Progress)) -> Self {
        Self { report, due: Instant::now() + INTERVAL, entries: 0, bytes: 0 }
    }

    pub(super) fn count_entry(&mut self) {
        self.entries += 1;
        // Reading the clock is a system call on some hosts.
        if self.entries.is_multiple_of(64) {
            self.count_bytes(0);
        }
    }

    pub(super) fn count_bytes(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
        self.report_if_due(Progress::Working { entries: self.entries, bytes: self.bytes });
    }

    /// True if it was reported.
    pub(super) fn report_if_due(&mut self, progress: Progress) -> bool {
        let is_due = Instant::now() >= self.due;
        if is_due {
            (self.report)(progress);
            self.due = Instant::now() + INTERVAL;
        }
        is_due
    }
}
