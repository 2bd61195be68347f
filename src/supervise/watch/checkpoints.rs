//! When to take a checkpoint: at an interval, soon after a commit, and at the end.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs;
use rustix::time::{ClockId, clock_gettime};

use super::lookup;
use crate::error::Error;
use crate::history::snapshot::Run;
use crate::host::git::layout::git_directory;
use crate::plan::Plan;
use crate::supervise::EndOfRun;

/// How often we look for a commit.
const GLANCE: Duration = Duration::from_secs(2);

/// The least time between two checkpoints, whatever interval a library's caller asks for.
const SHORTEST_REST: Duration = Duration::from_millis(100);

/// After a checkpoint we rest this many times as long as it kept a processor busy.
const REST_FACTOR: u32 = 19;

const REFLOG: &str = "logs/HEAD";

/// In a git directory, a commit changes at least one of these, with or without reflogs.
const COMMIT_SIGNS: [&str; 3] = [REFLOG, "refs/heads", "reftable"];

/// In a git directory, these hold the git directories of other work trees and of submodules.
const INNER_GIT_DIRECTORIES: [&str; 2] = ["worktrees", "modules"];

pub(super) struct Checkpoints {
    interval: Duration,
    git_directories: BTreeSet<PathBuf>,
    /// The signs as they were when the last checkpoint began.
    saved_signs: BTreeSet<CommitSign>,
    /// How many checkpoints were skipped, and why the last of them was.
    skipped: Option<(usize, Error)>,
}

/// A path that a commit changes, with its size and the time of its last change.
type CommitSign = (PathBuf, u64, (i64, u32));

impl Checkpoints {
    /// `None` if the plan has no checkpoints. Call it before the command can commit.
    pub(super) fn new(plan: &Plan) -> Option<Self> {
        let (interval, snapshots) =
            (plan.options.checkpoint_every?, plan.options.snapshot.as_ref()?);
        let own = git_directory(&plan.root).and_then(|directory| directory.canonicalize().ok());
        // Where there is no repository yet, the command may make one.
        let own = own.unwrap_or_else(|| plan.root.join(".git"));
        let outside = snapshots.git_directories.iter().map(|word| word.as_path().to_owned());
        let git_directories = outside.chain([own]).collect();
        let saved_signs = commit_signs(&git_directories);
        Some(Self { interval, git_directories, saved_signs, skipped: None })
    }

    pub(super) fn take_until(&mut self, end: &EndOfRun, run: &Run) {
        let (mut last, mut pause) = (Instant::now(), GLANCE.min(self.interval));
        while !end.comes_within(pause.max(SHORTEST_REST)) {
            let signs = commit_signs(&self.git_directories);
            let time_left = self.interval.saturating_sub(last.elapsed());
            // A sign that has gone is no commit. A checkpoint would catch `rm -r` half-way.
            if signs.is_subset(&self.saved_signs) && !time_left.is_zero() {
                pause = GLANCE.min(time_left);
                continue;
            }
            let (began, busy_before) = (Instant::now(), processor_time());
            self.saved_signs = signs;
            self.take(run);
            last = Instant::now();
            // Waiting for a disk that others keep busy does not make the tree large.
            let busy = processor_time().saturating_sub(busy_before);
            pause = busy.saturating_mul(REST_FACTOR).max(last - began);
        }
    }

    /// Gives a warning if this or an earlier checkpoint was skipped.
    pub(super) fn take_last(mut self, run: &Run) -> Option<String> {
        let has_saved = self.take(run);
        let (count, cause) = self.skipped?;
        Some(match (count, has_saved) {
            (1, false) => format!("the last checkpoint was skipped: {cause}"),
            (_, false) => {
                format!("{count} checkpoints were skipped, the last one included: {cause}")
            }
            (1, true) => format!("a checkpoint was skipped during the run: {cause}"),
            (_, true) => format!("{count} checkpoints were skipped during the run: {cause}"),
        })
    }

    fn take(&mut self, run: &Run) -> bool {
        let Err(cause) = run.checkpoint() else { return true };
        let earlier = self.skipped.as_ref().map_or(0, |(count, _)| *count);
        self.skipped = Some((earlier + 1, cause));
        false
    }
}

fn commit_signs(git_directories: &BTreeSet<PathBuf>) -> BTreeSet<CommitSign> {
    let mut paths = Vec::new();
    for directory in git_directories {
        paths.extend(COMMIT_SIGNS.map(|sign| directory.join(sign)));
        let mut parents = INNER_GIT_DIRECTORIES.map(|name| directory.join(name)).to_vec();
        while let Some(parent) = parents.pop() {
            let Ok(opened) = lookup::open(fs::CWD, &parent) else { continue };
            for (name, _) in lookup::entries(&opened, Path::new(".")) {
                let inner = parent.join(name);
                if lookup::on_host(&inner.join("HEAD")).is_some() {
                    paths.push(inner.join(REFLOG));
                    parents.extend(INNER_GIT_DIRECTORIES.map(|name| inner.join(name)));
                } else {
                    // A submodule's name may have slashes.
                    parents.push(inner);
                }
            }
        }
    }
    let sign = |path: PathBuf| {
        let status = lookup::on_host(&path)?;
        Some((path, status.stx_size, lookup::modified(&status)))
    };
    paths.into_iter().filter_map(sign).collect()
}

fn processor_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default()
}
