//! A series' record of runs. Each line is one event, sealed by itself, so that adding one is cheap
//! and damage to one leaves the others readable.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::sealed::{self, Unreadable};
use crate::error::{Result, Step};
use crate::host::unless_absent;
use crate::text::{Word, quote};

pub(crate) const LOG: &str = ".log";

/// The number in an event is the start of its run, in milliseconds since 1970. No two runs of a
/// series have the same.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Event {
    Launched(RunRecord),
    /// The command could not be started after all.
    NeverStarted(u64),
    Exited {
        run: u64,
        status: u8,
        at: u64,
    },
    /// This snapshot shows the checkout at the run's end.
    Saved {
        run: u64,
        after: String,
    },
    Found {
        run: u64,
        findings: Findings,
    },
    /// An undo has its backup, and is about to change the checkout.
    UndoBegan(UndoAttempt),
    UndoEnded,
    /// The runs that started from this snapshot or from an earlier one have been removed.
    Pruned {
        before: String,
    },
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RunRecord {
    pub(crate) number: u64,
    /// The program's name. Its arguments can hold secrets, so they are not kept.
    pub(crate) program: Option<String>,
    pub(crate) started: u64,
    /// The IDs of the snapshots from before the run and from its end.
    pub(crate) before: String,
    pub(crate) after: Option<String>,
    pub(crate) watched: bool,
    /// The launch's process.
    pub(crate) process: Option<ProcessMark>,
    /// The starts of the earlier runs that were still going on when this one started.
    pub(crate) overlaps: Vec<u64>,
    /// The exit status, and when it came.
    pub(crate) exit: Option<(u8, u64)>,
    pub(crate) findings: Option<Findings>,
}

/// What a watcher found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Findings {
    /// What the command wrote outside the root that looks like work.
    pub(crate) work: Vec<Word>,
    /// One path for each tool that wrote its own state there.
    pub(crate) tool_state: Vec<Word>,
    /// The files among those that were too large to keep.
    pub(crate) too_large: Vec<Word>,
    /// The paths with a rule that were replaced from outside.
    pub(crate) displaced: Vec<Word>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct UndoAttempt {
    /// What was asked for, by which a second attempt is recognized.
    pub(crate) request: String,
    pub(crate) backup: Option<String>,
}

#[derive(Default)]
pub(crate) struct Log {
    /// Oldest first.
    pub(crate) runs: Vec<RunRecord>,
    pub(crate) unfinished_undo: Option<UndoAttempt>,
    /// The highest number that a run may have had, counting each damaged line as a run.
    pub(crate) last_number: u64,
    /// No damaged line comes after the launch of a run with a higher number than this.
    pub(crate) damaged_up_to: Option<u64>,
}

impl Log {
    pub(crate) fn read(series: &Path) -> Result<Self> {
        let path = series.join(LOG);
        let bytes =
            unless_absent(std::fs::read(&path)).step(format_args!("read {}", quote(&path)))?;
        Self::parse(&bytes.unwrap_or_default()).map_err(|why| why.at(&path))
    }

    pub(crate) fn parse(bytes: &[u8]) -> std::result::Result<Self, Unreadable> {
        let mut log = Self::default();
        for line in bytes.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
            match sealed::unseal(line).map(serde_json::from_slice) {
                Ok(Ok(event)) => log.add(event),
                Err(Unreadable::NewerVersion) => return Err(Unreadable::NewerVersion),
                _ => {
                    log.last_number = log.last_number.saturating_add(1);
                    log.damaged_up_to = Some(log.last_number);
                }
            }
        }
        Ok(log)
    }

    fn add(&mut self, event: Event) {
        let mut change = |started: u64, change: &mut dyn FnMut(&mut RunRecord)| {
            self.runs.iter_mut().rfind(|run| run.started == started).map(change);
        };
        match event {
            Event::Launched(run) => {
                (self.last_number, self.unfinished_undo) = (run.number, None);
                self.runs.push(run);
            }
            Event::NeverStarted(started) => {
                if let Some(index) = self.runs.iter().rposition(|run| run.started == started) {
                    let number = self.runs.remove(index).number;
                    if number == self.last_number {
                        self.last_number = number.saturating_sub(1);
                    }
                }
            }
            Event::Exited { run, status, at } => {
                change(run, &mut |it| it.exit = Some((status, at)))
            }
            Event::Saved { run, after } => change(run, &mut |it| it.after = Some(after.clone())),
            Event::Found { run, findings } => {
                change(run, &mut |it| it.findings = Some(findings.clone()));
            }
            Event::UndoBegan(attempt) => self.unfinished_undo = Some(attempt),
            Event::Pruned { before } => self.runs.retain(|run| run.before > before),
            Event::UndoEnded => self.unfinished_undo = None,
        }
    }

    /// Whether another run worked in the checkout while this one did.
    pub(crate) fn has_overlap(&self, run: &RunRecord) -> bool {
        !run.overlaps.is_empty() || self.runs.iter().any(|it| it.overlaps.contains(&run.started))
    }

    /// Replaces the log by one with these runs.
    pub(crate) fn write(series: &Path, runs: Vec<RunRecord>) -> io::Result<()> {
        let lines: Vec<Vec<u8>> = runs.into_iter().map(|run| Event::Launched(run).line()).collect();
        sealed::replace(&series.join(LOG), &lines.concat(), true)
    }

    pub(crate) fn append(series: &Path, event: &Event) -> io::Result<()> {
        event.append_to(&Self::open_to_append(series)?)
    }

    pub(crate) fn open_to_append(series: &Path) -> io::Result<File> {
        let mut options = File::options();
        options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        options.open(series.join(LOG))
    }
}

impl Event {
    /// It starts with a newline, so that it never joins a line that a power cut left unfinished.
    fn line(&self) -> Vec<u8> {
        let body = serde_json::to_vec(self).unwrap_or_default();
        [b"\n", &sealed::seal(&body, ' ')[..]].concat()
    }

    pub(crate) fn append_to(&self, mut log: &File) -> io::Result<()> {
        let line = self.line();
        let written = log.write(&line)?;
        if written == line.len() {
            return Ok(());
        }
        // Half a line would count as damage, which casts doubt on every run before it.
        let end = log.stream_position()?;
        log.set_len(end - written as u64)?;
        Err(io::Error::from_raw_os_error(libc::ENOSPC))
    }
}

impl RunRecord {
    pub(crate) fn is_going_on(&self) -> bool {
        self.exit.is_none() && self.process.is_some_and(|it| ProcessMark::of(it.0) == Some(it))
    }
}

/// A process id and its start time, since the id alone is reused.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProcessMark(u32, u64);

impl ProcessMark {
    /// `None` if the process has ended, and on a host without Linux's `/proc`.
    pub(crate) fn of(pid: u32) -> Option<Self> {
        const START_TIME_AFTER_STATE: usize = 18;
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
        if fields.next()? == "Z" {
            return None;
        }
        Some(Self(pid, fields.nth(START_TIME_AFTER_STATE)?.parse().ok()?))
    }
}
