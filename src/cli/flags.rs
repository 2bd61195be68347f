//! From the flags to a policy.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;

use super::arguments::Flags;
use crate::error::{Result, Step, error};
use crate::policy::{OwnPresets, Policy};

pub(super) fn policy(flags: &Flags) -> Result<Policy> {
    let root = match (flags.values("--root").next(), flags.has("--here")) {
        (Some(root), false) => root.into(),
        (None, true) => std::env::current_dir().step("find the working directory for --here")?,
        (Some(_), true) => return Err(error!(Usage, "give either --root or --here, not both")),
        (None, false) => {
            return Err(error!(Usage, "--root is required, as in --root \"$PWD\"; or use --here"));
        }
    };
    let mut policy = Policy { root, ..flags.policy.clone() };

    // Where two filters disagree, the order of loading can decide. They load by descriptor number,
    // so that the order of the options does not matter.
    for &number in BTreeSet::from_iter(&flags.seccomp_fds) {
        if flags.status_fd == Some(number) {
            return Err(error!(Usage, "--seccomp-fd and --status-fd need a descriptor each"));
        }
        let (mut program, action) = (Vec::new(), format_args!("read --seccomp-fd {number}"));
        adopt(number, "--seccomp-fd")?.take(1 << 16).read_to_end(&mut program).step(action)?;
        policy = policy.seccomp_filter(program);
    }
    // Without HOME, finding the user's presets needs a look-up of the account. A plain launch skips it.
    if flags.has("--preset") || flags.has("--policy") || flags.has("--explain") {
        policy.own_presets = OwnPresets::of_caller();
    }
    flags.values("--policy").try_fold(policy, Policy::load)?.load_own_presets()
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
