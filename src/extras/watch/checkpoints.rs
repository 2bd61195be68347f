//! When to take a checkpoint: at an interval, soon after a commit, and at the end.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::lookup;
use crate::error::Error;
use crate::extras::resident::EndOfRun;
use crate::extras::snapshot::Run;
use crate::host::git::layout::git_directory;
use crate::plan::Plan;

/// How often we look for a commit.
const GLANCE: Duration = Duration::from_secs(2);

/// The least time between two checkpoints, whatever interval a library's caller asks for.
const SHORTEST_REST: Duration = Duration::from_millis(100);

/// After a checkpoint we rest this many times as long as it kept a processor busy.
const REST_FACTOR: u32 = 19;

/// In a git directory, a commit changes at least one of these, with or without reflogs.
const COMMIT_SIGNS: [&str; 3] = ["logs/HEAD", "refs/heads", "reftable"];

pub(super) struct Checkpoints {
    interval: Duration,
    commit_signs: Vec<PathBuf>,
    /// The size and time of each sign when the last checkpoint began.
    saved_signs: Vec<SignState>,
    /// How many checkpoints were skipped, and why the last of them was.
    skipped: Option<(usize, Error)>,
}

type SignState = Option<(u64, (i64, u32))>;

impl Checkpoints {
    /// `None` if the plan has no checkpoints. Call it before the command can commit.
    pub(super) fn new(plan: &Plan) -> Option<Self> {
        let (interval, snapshots) = (plan.extras.checkpoint_every?, plan.extras.snapshot.as_ref()?);
        let own = git_directory(&plan.root).and_then(|directory| directory.canonicalize().ok());
        // Where there is no repository yet, the command may make one.
        let own = own.unwrap_or_else(|| plan.root.join(".git"));
        let directories = snapshots.git_directories.iter().map(|word| word.as_path());
        let commit_signs: Vec<PathBuf> = directories
            .chain([own.as_path()])
            .flat_map(|directory| COMMIT_SIGNS.map(|sign| directory.join(sign)))
            .collect();
        let saved_signs = states(&commit_signs);
        Some(Self { interval, commit_signs, saved_signs, skipped: None })
    }

    pub(super) fn take_until(&mut self, end: &EndOfRun, run: &Run) {
        let (mut last, mut pause) = (Instant::now(), GLANCE.min(self.interval));
        while !end.comes_within(pause.max(SHORTEST_REST)) {
            let signs = states(&self.commit_signs);
            let time_left = self.interval.saturating_sub(last.elapsed());
            if signs == self.saved_signs && !time_left.is_zero() {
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
        // Ctrl-C kills this process, so nothing has to ask a checkpoint to stop.
        let Err(cause) = run.checkpoint(&AtomicBool::new(false)) else { return true };
        let earlier = self.skipped.as_ref().map_or(0, |(count, _)| *count);
        self.skipped = Some((earlier + 1, cause));
        false
    }
}

fn states(signs: &[PathBuf]) -> Vec<SignState> {
    let statuses = signs.iter().map(|sign| lookup::on_host(sign));
    statuses
        .map(|status| status.map(|status| (status.stx_size, lookup::modified(&status))))
        .collect()
}

fn processor_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default()
}
