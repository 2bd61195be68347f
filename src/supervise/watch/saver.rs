//! Saving the checkout and what was written elsewhere, and keeping count of how that went.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use crate::error::{Error, Result};
use crate::history::{ActiveRun, DiscardedEntry, SavedBefore};

pub(super) struct Saver<'a> {
    run: &'a ActiveRun,
    saved_before: Mutex<SavedBefore>,
    tally: Mutex<Tally>,
}

#[derive(Default)]
pub(super) struct Tally {
    /// The size of what the run has added to the store.
    pub(super) added_bytes: u64,
    /// How many checkpoints were skipped, and why the last of them was.
    skipped: Option<(usize, Error)>,
}

impl<'a> Saver<'a> {
    pub(super) fn new(run: &'a ActiveRun) -> Self {
        let tally = Mutex::new(Tally { added_bytes: run.added_bytes, skipped: None });
        Self { run, saved_before: Mutex::default(), tally }
    }

    /// Says whether the checkpoint was taken.
    pub(super) fn checkpoint(&self, is_end: bool) -> bool {
        self.count(self.run.checkpoint(is_end))
    }

    pub(super) fn repository(&self) {
        self.count(self.run.save_repository());
    }

    /// Gives the work that was too large to keep.
    pub(super) fn discarded(&self, entries: Vec<DiscardedEntry<'_>>) -> Result<Vec<PathBuf>> {
        self.run.save_discarded(
            entries,
            &mut self.saved_before.lock().unwrap_or_else(PoisonError::into_inner),
        )
    }

    fn count(&self, saved: Result<u64>) -> bool {
        let mut tally = self.tally.lock().unwrap_or_else(PoisonError::into_inner);
        match &saved {
            Ok(bytes) => tally.added_bytes += bytes,
            Err(cause) => {
                tally.skipped = Some((tally.skipped.take().map_or(0, |it| it.0) + 1, cause.clone()))
            }
        }
        saved.is_ok()
    }

    pub(super) fn into_tally(self) -> Tally {
        self.tally.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tally {
    /// A warning if a checkpoint was skipped.
    pub(super) fn warning(&self, has_saved_last: bool) -> Option<String> {
        let (count, cause) = self.skipped.as_ref()?;
        Some(match (count, has_saved_last) {
            (1, false) => format!("the last checkpoint was skipped: {cause}"),
            (_, false) => {
                format!("{count} checkpoints were skipped, the last one included: {cause}")
            }
            (1, true) => format!("a checkpoint was skipped during the run: {cause}"),
            (_, true) => format!("{count} checkpoints were skipped during the run: {cause}"),
        })
    }
}
