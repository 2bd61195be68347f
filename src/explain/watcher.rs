//! The threads that answer the listener. They run in the command's parent, which adopts orphans:
//! under Yama, only an ancestor may read a process's memory.

use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{fs, io, thread};

use serde_json::json;

use super::advice::advise;
use super::judge::{self, Denial, WriteTarget};
use super::listener::Listener;
use super::questions::Questions;
use super::report::Report;
use super::sample::Sample;
use super::task::is_open_for_writing;
use crate::boundary::Object;
use crate::error::{Result, Step};
use crate::plan::Plan;
use crate::policy::Policy;
use crate::status::Status;
use crate::supervise::Observer;
use crate::text::with_path;

/// A thread that spends this long on one call is taken to be stuck, as on a dead mount.
const STUCK: Duration = Duration::from_millis(250);

pub(super) struct Watcher {
    policy: Policy,
    plan: Plan,
    /// The files that the command inherits for writing.
    handed_over: Vec<Object>,
    /// Where the listener comes from.
    command: UnixStream,
    listener: OnceLock<Option<Listener>>,
    /// `None` after the report, when calls are let through unread.
    refusals: Mutex<Option<Refusals>>,
}

#[derive(Default)]
struct Refusals {
    status: Status,
    report: Report,
    sample: Sample,
    questions: Questions,
}

/// The report, and what advice needs. They go from the command's parent to the process that prints.
type ReportAndSample = (Option<String>, Vec<Denial>);

/// What the supervising thread knows of an answering thread.
#[derive(Default)]
struct ThreadState {
    /// Goes up when a call is taken and when it is answered, so it is odd in between.
    steps: AtomicU64,
    is_replaced: AtomicBool,
}

impl Observer for Arc<Watcher> {
    fn start(&mut self, status: Status) -> Result<()> {
        let (shared, action) = (Arc::clone(self), "start a thread for --explain");
        *shared.refusals() = Some(Refusals { status, ..Refusals::default() });
        let first = shared.start_answering().step(action)?;
        thread::Builder::new().spawn(move || shared.supervise(first)).map(drop).step(action)
    }

    fn finish(&mut self, has_failed: bool) -> String {
        let mut refusals = self.refusals().take().unwrap_or_default();
        if has_failed {
            let questions = std::mem::take(&mut refusals.questions);
            questions.into_denials().for_each(|denial| refusals.record(denial));
        }
        let summary: ReportAndSample =
            (refusals.report.into_message(), refusals.sample.into_list());
        serde_json::to_string(&summary).unwrap_or_default()
    }

    fn describe(&self, refusals: &str) -> Vec<String> {
        let (report, sample): ReportAndSample = serde_json::from_str(refusals).unwrap_or_default();
        report.into_iter().chain(advise(&self.policy, &self.plan, &sample)).collect()
    }
}

impl Watcher {
    pub(super) fn new(policy: &Policy, plan: &Plan, command: UnixStream) -> Arc<Self> {
        let links = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let writable = links.map(|link| link.path()).filter(|link| is_open_for_writing(link));
        Arc::new(Self {
            policy: policy.clone(),
            plan: plan.clone(),
            handed_over: writable.flat_map(fs::metadata).map(|data| Object::of(&data)).collect(),
            command,
            listener: OnceLock::new(),
            refusals: Mutex::new(None),
        })
    }

    fn refusals(&self) -> MutexGuard<'_, Option<Refusals>> {
        self.refusals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start_answering(self: &Arc<Self>) -> io::Result<Arc<ThreadState>> {
        let progress = Arc::new(ThreadState::default());
        let (shared, its_progress) = (Arc::clone(self), Arc::clone(&progress));
        thread::Builder::new().spawn(move || shared.answer(&its_progress))?;
        Ok(progress)
    }

    /// Replaces a thread that is stuck, so that it holds up only the process that it is looking at.
    fn supervise(self: Arc<Self>, mut current: Arc<ThreadState>) {
        loop {
            let before = current.steps.load(Relaxed);
            thread::sleep(STUCK);
            if before % 2 == 1
                && current.steps.load(Relaxed) == before
                && let Ok(next) = self.start_answering()
            {
                std::mem::replace(&mut current, next).is_replaced.store(true, Relaxed);
            }
        }
    }

    fn answer(&self, progress: &ThreadState) {
        let receive = || Listener::receive(&self.command).ok().flatten();
        let Some(listener) = self.listener.get_or_init(receive) else { return };
        let Some(spec) = self.plan.spec() else { return };
        let mut memory = judge::KeptBetweenCalls::default();
        while !progress.is_replaced.load(Relaxed)
            && let Some(call) = listener.next_call()
        {
            progress.steps.fetch_add(1, Relaxed);
            let is_reported = self.refusals().is_some();
            let denials =
                is_reported.then(|| judge::denials(&call, spec, &self.handed_over, &mut memory));
            // The lock comes first, or the command could end and be reported on without these.
            let mut refusals = self.refusals();
            if listener.let_continue(&call)
                && let Some(refusals) = refusals.as_mut()
            {
                denials.into_iter().flatten().for_each(|denial| refusals.add(denial));
            }
            progress.steps.fetch_add(1, Relaxed);
        }
    }
}

impl Refusals {
    fn add(&mut self, denial: Denial) {
        if matches!(denial.need, WriteTarget::Question(_)) {
            return self.questions.add(denial);
        }
        self.questions.forget_those_before(&denial);
        self.record(denial);
    }

    fn record(&mut self, denial: Denial) {
        let Denial { operation, program, path, .. } = &denial;
        let event = || json!({"event": "denied", "operation": operation, "program": program});
        // A reader that has gone away must not disturb the command.
        let _ = self.status.send(|| with_path(event(), "path", path));
        self.sample.add(&denial);
        self.report.add(denial);
    }
}
