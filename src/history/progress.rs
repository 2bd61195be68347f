//! Telling the caller how long work is going.

use std::fmt::{self, Display};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(1);

/// What long work has done so far. It displays as a message for the user.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Progress {
    /// Another process is using the same series.
    Waiting,
    /// The counts cover every walk over the tree, so one file can count twice.
    Working { activity: &'static str, entries: u64, bytes: u64 },
}

impl Display for Progress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waiting => out.write_str("waiting for another launch to finish its snapshot"),
            Self::Working { activity, entries, bytes } => {
                write!(out, "{activity}: {entries} files seen, {} MiB read", bytes >> 20)
            }
        }
    }
}

/// Counts the work of several threads, and keeps the reports an interval apart.
pub(crate) struct Meter {
    activity: &'static str,
    report: fn(Progress),
    due: Mutex<Instant>,
    entries: AtomicU64,
    bytes: AtomicU64,
}

impl Meter {
    pub(crate) fn new(activity: &'static str, report: fn(Progress)) -> Self {
        let (due, entries, bytes) = (Mutex::new(Instant::now() + INTERVAL), 0.into(), 0.into());
        Self { activity, report, due, entries, bytes }
    }

    pub(crate) fn silent() -> Self {
        Self::new("", |_| ())
    }

    pub(crate) fn count_entry(&self) {
        // Reading the clock is a system call on some hosts.
        if self.entries.fetch_add(1, Relaxed).is_multiple_of(64) {
            self.count_bytes(0);
        }
    }

    pub(crate) fn count_bytes(&self, bytes: usize) {
        let bytes = self.bytes.fetch_add(bytes as u64, Relaxed);
        let entries = self.entries.load(Relaxed);
        self.report_if_due(Progress::Working { activity: self.activity, entries, bytes });
    }

    /// True if it was reported.
    pub(crate) fn report_if_due(&self, progress: Progress) -> bool {
        let Ok(mut due) = self.due.try_lock() else { return false };
        let is_due = Instant::now() >= *due;
        if is_due {
            (self.report)(progress);
            *due = Instant::now() + INTERVAL;
        }
        is_due
    }
}
