//! When to take a checkpoint: at an interval, soon after a commit, and at the end.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::fs;
use rustix::time::{ClockId, clock_gettime};

use super::lookup;
use crate::host::git::layout::git_directory;
use crate::plan::Plan;
use crate::supervise::EndOfRun;

/// How often we look for a commit.
const GLANCE: Duration = Duration::from_millis(500);

/// If a checkpoint after a commit takes longer than this, the repository is saved alone meanwhile.
const PATIENCE: Duration = Duration::from_millis(500);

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
    /// The signs as they were when the repository was last saved.
    saved_signs: BTreeSet<CommitSign>,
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
        Some(Self { interval, git_directories, saved_signs })
    }

    /// Calls `save_all` on a thread of its own whenever a checkpoint is due. It says whether it could
    /// save. A commit that cannot wait for it gets `save_repository`.
    pub(super) fn take_until(
        &mut self,
        end: &EndOfRun,
        save_all: &(dyn Fn() -> bool + Sync),
        save_repository: &dyn Fn(),
    ) {
        let (report, reports) = mpsc::channel::<(bool, Duration)>();
        let checkpoint = || {
            let (began, busy_before) = (Instant::now(), processor_time());
            let has_saved = save_all();
            // Waiting for a disk that others keep busy does not make the tree large.
            let busy = processor_time().saturating_sub(busy_before);
            let _ = report.send((has_saved, busy.saturating_mul(REST_FACTOR).max(began.elapsed())));
        };
        // While a checkpoint is being taken, there is no end of the last one.
        let (mut last, mut rest, mut is_owed) = (Some(Instant::now()), Duration::ZERO, false);
        std::thread::scope(|scope| {
            while !end.comes_within(GLANCE.min(self.interval).max(SHORTEST_REST)) {
                let signs = commit_signs(&self.git_directories);
                // A sign that has gone is no commit. A checkpoint would catch `rm -r` half-way.
                let mut has_unsaved_commit = !signs.is_subset(&self.saved_signs);
                (self.saved_signs, is_owed) = (signs, is_owed || has_unsaved_commit);
                let wanted = if is_owed { rest } else { rest.max(self.interval) };
                let begins = last.is_some_and(|last| last.elapsed() >= wanted)
                    && std::thread::Builder::new().spawn_scoped(scope, checkpoint).is_ok();
                if begins {
                    (last, is_owed) = (None, false);
                }
                if let Ok((has_saved, pause)) =
                    reports.recv_timeout(if begins { PATIENCE } else { Duration::ZERO })
                {
                    (last, rest) = (Some(Instant::now()), pause);
                    has_unsaved_commit &= !(begins && has_saved);
                }
                if has_unsaved_commit {
                    save_repository();
                }
            }
        });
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
