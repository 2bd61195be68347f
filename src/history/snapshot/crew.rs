//! A few threads that share the directories of one walk.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

/// More threads than this mostly wait for the file system's own locks.
const MOST_THREADS: usize = 4;
/// A waiting job holds descriptors, so only enough wait to keep every thread busy.
const MOST_WAITING: usize = 4;

pub(crate) struct Crew<J> {
    queue: Mutex<JobQueue<J>>,
    changed: Condvar,
    has_failed: AtomicBool,
}

struct JobQueue<J> {
    waiting: Vec<J>,
    /// The jobs that are waiting or being done.
    unfinished: usize,
    sleepers: usize,
}

impl<J: Send> Crew<J> {
    /// Does `first` and every job that it leads to. The first failure ends the work.
    pub(crate) fn run<E: Send>(
        first: J,
        work: impl Fn(J, &Self) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let queue = Mutex::new(JobQueue { waiting: vec![first], unfinished: 1, sleepers: 0 });
        let crew = Self { queue, changed: Condvar::new(), has_failed: AtomicBool::new(false) };
        let failure = Mutex::new(None);
        let serve = || {
            while let Some(job) = crew.next() {
                if let Err(error) = work(job, &crew) {
                    locked(&failure).get_or_insert(error);
                    crew.has_failed.store(true, Ordering::Relaxed);
                }
                crew.finish_one();
            }
        };
        thread::scope(|scope| {
            for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS) {
                // If no thread can be started, this one does all the work.
                let _ = thread::Builder::new().spawn_scoped(scope, serve);
            }
            serve();
        });
        locked(&failure).take().map_or(Ok(()), Err)
    }

    /// Whether a job should be given to the crew, instead of being done by the thread that found it.
    pub(crate) fn has_room(&self) -> bool {
        locked(&self.queue).waiting.len() < MOST_WAITING
    }

    pub(crate) fn give(&self, job: J) {
        let mut queue = locked(&self.queue);
        queue.waiting.push(job);
        queue.unfinished += 1;
        if queue.sleepers > 0 {
            self.changed.notify_one();
        }
    }

    /// Once this is true, a job should end at once.
    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    /// The oldest job comes first, since it is the nearest to the top and likely the largest.
    fn next(&self) -> Option<J> {
        let mut queue = locked(&self.queue);
        while queue.waiting.is_empty() {
            if queue.unfinished == 0 {
                return None;
            }
            queue.sleepers += 1;
            queue = self.changed.wait(queue).unwrap_or_else(PoisonError::into_inner);
            queue.sleepers -= 1;
        }
        Some(queue.waiting.remove(0))
    }

    fn finish_one(&self) {
        let mut queue = locked(&self.queue);
        queue.unfinished -= 1;
        if queue.unfinished == 0 {
            self.changed.notify_all();
        }
    }
}

pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
