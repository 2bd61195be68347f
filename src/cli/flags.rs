//! From the flags to a policy.

use std::fs::File;
use std::io::Read;

use super::arguments::Flags;
use crate::boundary::Mode;
use crate::error::{Result, Step, error};
use crate::policy::{OwnPresets, Policy};

pub(super) fn policy(flags: Flags) -> Result<Policy> {
    let root = match (flags.root, flags.here) {
        (Some(root), false) => root,
        (None, true) => std::env::current_dir().step("find the working directory for --here")?,
        (Some(_), true) => return Err(error!(Usage, "give either --root or --here, not both")),
        (None, false) => {
            return Err(error!(Usage, "--root is required, as in --root \"$PWD\"; or use --here"));
        }
    };
    let mut policy = Policy::new(root)
        .skip_missing(flags.skip_missing)
        .seccomp(flags.seccomp)
        .kill_leftovers(flags.kill_leftovers)
        .watch(flags.watch)
        .mode(flags.mode.unwrap_or(Mode::Full));
    policy = flags.write.into_iter().fold(policy, Policy::write);
    policy = flags.write_new.into_iter().fold(policy, Policy::write_new);
    policy = flags.protect.into_iter().fold(policy, Policy::protect);
    policy = flags.hide.into_iter().fold(policy, Policy::hide);
    policy = flags.scratch.into_iter().fold(policy, Policy::scratch);
    policy = flags.overlay.into_iter().fold(policy, Policy::overlay);
    policy = flags.protect_glob.into_iter().fold(policy, Policy::protect_glob);
    policy = flags.hide_glob.into_iter().fold(policy, Policy::hide_glob);
    policy = flags.snapshot.into_iter().fold(policy, Policy::snapshot);
    policy = flags.except_glob.into_iter().fold(policy, Policy::except_glob);
    policy = flags.checkpoint_every.into_iter().fold(policy, Policy::checkpoint_every);
    policy = flags.timeout.into_iter().fold(policy, Policy::timeout);
    policy = flags.preset.into_iter().fold(policy, Policy::preset);
    policy = flags.isolate.into_iter().fold(policy, Policy::isolate);

    // The kernel lets the filter loaded last win a tie, so the numbers fix the order.
    let mut numbers = flags.seccomp_fd;
    numbers.sort_unstable();
    numbers.dedup();
    for number in numbers {
        if flags.status_fd == Some(number) {
            return Err(error!(Usage, "--seccomp-fd and --status-fd need a descriptor each"));
        }
        let (mut program, action) = (Vec::new(), format_args!("read --seccomp-fd {number}"));
        adopt(number, "--seccomp-fd")?.take(1 << 16).read_to_end(&mut program).step(action)?;
        policy = policy.seccomp_filter(program);
    }
    // Without HOME, finding the directory asks for the account, which a plain launch need not do.
    if !policy.presets.is_empty() || !flags.policy.is_empty() || flags.explain {
        policy.own_presets = OwnPresets::of_caller();
    }
    flags.policy.iter().try_fold(policy, Policy::load)?.load_own_presets()
}

#[cfg(unix)]
pub(super) fn adopt(number: i32, flag: &str) -> Result<File> {
    crate::boundary::unix::sys::adopt(number).map_err(|_| {
        error!(
            Usage,
            "{flag} {number} is not open; redirect it, as in {number}>FILE or {number}<FILE"
        )
    })
}

#[cfg(not(unix))]
pub(super) fn adopt(_: i32, flag: &str) -> Result<File> {
    Err(error!(
        Usage,
        "{flag} needs numbered descriptors, which this platform lacks; use --dry-run --json"
    ))
}
