//! Keeping our own writes where they belong, in case the code that makes them has a fault.

use std::path::Path;

/// Does `work` on a thread that, like those it starts, can write only beneath `trees`.
///
/// Where Landlock cannot serve, `work` runs unconfined: a user who cannot have this second line of
/// defence still needs snapshots and undo.
#[cfg(target_os = "linux")]
pub(crate) fn confined<T: Send>(trees: &[&Path], mut work: impl FnMut() -> T + Send) -> T {
    let done = std::thread::scope(|scope| {
        let attempt = || linux::restrict(trees).map(|_held_open| work());
        let thread = std::thread::Builder::new().spawn_scoped(scope, attempt).ok()?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    done.unwrap_or_else(work)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn confined<T: Send>(_: &[&Path], mut work: impl FnMut() -> T + Send) -> T {
    work()
}

#[cfg(target_os = "linux")]
mod linux {
    use std::os::fd::OwnedFd;
    use std::path::Path;

    use landlock::{
        CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr,
    };
    use rustix::fs::{self, Access, AtFlags, Mode};
    use rustix::io::Errno;

    use crate::boundary::{landlock_abi, linux::landlock::mutating_rights};
    use crate::history::snapshot::directory;

    /// Before this ABI, Landlock refuses every link between directories.
    const FIRST_USABLE_ABI: u32 = 2;

    /// Confines the calling thread. `None` means that this thread is of no use. On 9p a rule lasts
    /// only while its directory is open, so the caller keeps the descriptors.
    pub(super) fn restrict(trees: &[&Path]) -> Option<Vec<OwnedFd>> {
        let abi = landlock_abi();
        if abi < FIRST_USABLE_ABI {
            return None;
        }
        let rights = mutating_rights(abi);
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let mut ruleset = ruleset.handle_access(rights).ok()?.create().ok()?;
        let mut opened = Vec::new();
        for tree in trees {
            let tree = directory::locate(tree).ok()?;
            ruleset = ruleset.add_rule(PathBeneath::new(&tree, rights)).ok()?;
            opened.push(tree);
        }
        ruleset.restrict_self().ok()?;
        if opened.iter().any(is_refused) { None } else { Some(opened) }
    }

    /// On some file systems, such as eCryptfs, Landlock refuses writes in a directory that it was
    /// told to allow. access(2) does not ask Landlock, so the two answers differ there.
    fn is_refused(tree: &OwnedFd) -> bool {
        let name = format!(".inbounds-trial-{}", std::process::id());
        let made = fs::mkdirat(tree, &name, Mode::RWXU);
        let _ = made.and_then(|()| fs::unlinkat(tree, &name, AtFlags::REMOVEDIR));
        made == Err(Errno::ACCESS)
            && fs::accessat(tree, c".", Access::WRITE_OK, AtFlags::empty()).is_ok()
    }
}
