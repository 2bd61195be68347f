//! Giving the trees of directories on disk. Only the files whose status has changed are read.
//!
//! An untrusted command wrote the directories, and another may still be changing them. So each entry
//! is reached through its directory's descriptor, and no symlink is followed.
//!
//! | Module | Job |
//! |---|---|
//! | `walk` | One pass over the directories |
//! | `file` | Reading one file |
//! | `selection` | What is left out on purpose |
//! | `cache` | Which files need not be read |

pub(super) mod cache;
mod file;
mod selection;
mod walk;

use std::collections::HashMap;
use std::path::PathBuf;

use rustix::time::{ClockId, clock_gettime};

use self::cache::Cache;
pub(super) use self::file::read_file;
#[cfg(target_os = "linux")]
pub(crate) use self::selection::has_cache_tag;
pub(super) use self::selection::is_usual_cache_name;
use self::walk::Pass;
use super::directory::Time;
use super::progress::Meter;
use super::state::State;
use super::store::objects::{Objects, is_damage};
use super::store::snapshot::Picture;
use super::store::tree::Reason;
use crate::error::Result;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// The command can write every mount that is there, so all are entered.
    Launch,
    /// Nothing in the checkout may change, not even for a moment.
    Look,
    /// The caller's own closed files and directories are opened for the moment.
    Thorough,
    /// The directory is a snapshot in the first format. Nothing is left out, and no tree is stored.
    OldCopy,
}

pub(super) struct Scan<'a> {
    pub(super) objects: &'a Objects,
    pub(super) purpose: Purpose,
    /// The paths where access changes, with true where the command can change the host's files.
    pub(super) rules: &'a [(PathBuf, bool)],
    /// What this has saved goes on being saved, and only its mounts are entered.
    pub(super) previous: Option<&'a State<'a>>,
    pub(super) meter: &'a Meter,
}

impl Scan<'_> {
    /// Gives the state of the directories, and the cache for the next scan.
    ///
    /// A walk misses a file that moves into a directory which it has already listed. So if a
    /// directory changes during the walk, another walk follows, which reads only what is new.
    pub(super) fn run(&self, tops: &[PathBuf], cache: &Cache) -> Result<(Picture, Cache)> {
        const MOST_PASSES: usize = 4;
        let (mut learnt, mut recent, mut number) = (None, HashMap::new(), 0);
        loop {
            number += 1;
            let pass = |cache: &Cache| Pass::new(self, cache, &recent).run(tops);
            let mut found = match pass(learnt.as_ref().unwrap_or(cache)) {
                // The cache named a tree that is damaged. The checkout can give that tree again.
                Err(error) if is_damage(&error) => pass(&Cache::default()),
                found => found,
            }?;
            // One directory that is busy all the time, such as a database's, hides nothing.
            let may_have_missed =
                found.has_lost_a_name || found.busy.len() > usize::from(number > 1);
            let cache = Cache(found.records.into_iter().collect());
            if !may_have_missed || number == MOST_PASSES {
                if may_have_missed {
                    found
                        .picture
                        .left_out
                        .extend(found.busy.into_iter().map(|it| (it, Reason::Changing)));
                }
                return Ok((found.picture, cache));
            }
            (learnt, recent) = (Some(cache), found.recent);
        }
    }
}

/// The time by the clock that files get their times from.
pub(super) fn now() -> Time {
    #[cfg(target_os = "linux")]
    let now = clock_gettime(ClockId::RealtimeCoarse);
    #[cfg(not(target_os = "linux"))]
    let now = clock_gettime(ClockId::Realtime);
    (now.tv_sec, now.tv_nsec as u32)
}
