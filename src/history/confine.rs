//! The threads that do the work. Where Landlock can serve, it keeps their writes where they belong,
//! in case our code has a fault.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Result, Step};

/// This is only reserved. A walk uses a little of it for each level of directories.
const STACK_SIZE: usize = 256 << 20;

const MOST_THREADS: usize = 8;

/// Does `work` on a pool of threads that can write only beneath `trees`.
pub(super) fn on_confined_threads<T: Send>(
    trees: &[&Path],
    mut work: impl FnMut() -> Result<T> + Send,
) -> Result<T> {
    let count = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    confined(trees, || {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(count).stack_size(STACK_SIZE);
        pool.build_scoped(|thread| thread.run(), |pool| pool.install(&mut work))
            .map_err(std::io::Error::other)
            .step("start the threads that work on snapshots")?
    })
}

/// Does `work` on a thread that, like the threads and processes that it starts, can write only
/// beneath `trees`.
///
/// Where Landlock cannot serve, `work` runs unconfined: a user who cannot have this second line of
/// defence still needs snapshots and undo.
#[cfg(target_os = "linux")]
pub(super) fn confined<T: Send>(trees: &[&Path], mut work: impl FnMut() -> T + Send) -> T {
    let done = std::thread::scope(|scope| {
        let attempt = || linux::restrict(trees).map(|_held_open| work());
        let thread = std::thread::Builder::new().spawn_scoped(scope, attempt).ok()?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    done.unwrap_or_else(work)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn confined<T: Send>(_: &[&Path], mut work: impl FnMut() -> T + Send) -> T {
    work()
}

/// A thread that panics ends the process, so a poisoned lock needs no care.
pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(target_os = "linux")]
mod linux {
    use std::os::fd::OwnedFd;
    use std::path::Path;

    use landlock::{
        AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
        RulesetCreatedAttr,
    };
    use rustix::fs::{self, Access, AtFlags, Mode, OFlags};
    use rustix::io::Errno;

    use crate::boundary::{landlock_abi, linux::landlock::mutating_rights};
    use crate::history::directory::Directory;

    /// Before this ABI, Landlock refuses every link between directories.
    const FIRST_USABLE_ABI: u32 = 2;

    /// Confines the calling thread. `None` means that this thread is of no use. On 9p a rule lasts
    /// only while its directory is open, so the caller keeps the descriptors.
    pub(super) fn restrict(trees: &[&Path]) -> Option<Vec<OwnedFd>> {
        let abi = landlock_abi();
        if abi < FIRST_USABLE_ABI {
            return None;
        }
        // Truncation is left unrestricted. To restrict it, Landlock would climb to `/` for every
        // file that is opened for reading. Opening a file for writing is still restricted, so this
        // leaves open only truncate(2) and `O_TRUNC` on a file that is opened for reading.
        let rights = mutating_rights(abi) & !AccessFs::Truncate;
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        // Git opens this for writing when it starts.
        let null = PathBeneath::new(PathFd::new("/dev/null").ok()?, AccessFs::WriteFile);
        let mut ruleset = ruleset.handle_access(rights).ok()?.create().ok()?.add_rule(null).ok()?;
        let mut opened = Vec::new();
        for tree in trees {
            let (parent, name) = Directory::holding(tree).ok()?;
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let tree = fs::openat(parent, name, flags, Mode::empty()).ok()?;
            ruleset = ruleset.add_rule(PathBeneath::new(&tree, rights)).ok()?;
            opened.push(tree);
        }
        ruleset.restrict_self().ok()?;
        if opened.iter().any(is_refused) { None } else { Some(opened) }
    }

    /// On some file systems, such as eCryptfs, Landlock refuses writes in a directory that it was
    /// told to allow. access(2) does not ask Landlock, so the two answers differ there.
    fn is_refused(tree: &OwnedFd) -> bool {
        // A file without a name leaves no trace, but not every file system can make one.
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let mut made = fs::openat(tree, c".", flags, Mode::empty()).map(drop);
        if made == Err(Errno::OPNOTSUPP) {
            let name = crate::history::apply::temporary_name();
            made = fs::mkdirat(tree, &name, Mode::RWXU);
            let _ = made.and_then(|()| fs::unlinkat(tree, &name, AtFlags::REMOVEDIR));
        }
        made == Err(Errno::ACCESS)
            && fs::accessat(tree, c".", Access::WRITE_OK, AtFlags::empty()).is_ok()
    }
}
