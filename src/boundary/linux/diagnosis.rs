//! Why a layer is unavailable on this host, and what the user can do. Nothing here enforces anything:
//! it runs only in a process that has failed and is about to exit.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use landlock::{AccessFs, Ruleset, RulesetAttr};
use nix::sched::{CloneFlags, unshare};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
use rustix::thread::{CapabilitySet, capabilities};

use super::sys;
use crate::boundary::{Enforcer, Isolation, Layers, Rule, Spec};
use crate::error::{Error, ErrorKind};
use crate::text::quote;

const MOST_LANDLOCK_LAYERS: usize = 16;
/// What follows the name of an AppArmor profile that is in force.
const ENFORCED: &str = " (enforce)";

/// Adds the cause to a failure of a namespace or mount step, where the host is the cause.
#[cold]
pub(super) fn namespaces(error: Error, spec: &Spec) -> Error {
    let Some(errno) = error.errno.filter(|_| error.kind() == ErrorKind::Setup) else {
        return error;
    };
    let refused = matches!(errno, libc::EPERM | libc::EACCES | libc::EROFS);
    let is_root = rustix::process::geteuid().is_root();
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let is_filtered = status.lines().any(|line| line == "Seccomp:\t2");
    let profile = apparmor_profile();
    let other = match sys::landlock_abi() {
        Ok(_) if spec.isolate.contains(&Isolation::Network) => {
            ", or drop --isolate network and use --mode landlock, which cannot isolate it"
        }
        Ok(_) if has_rule_that_needs_mounts(spec) => {
            ", or drop the rules that need mounts and use --mode landlock, which enforces less"
        }
        Ok(_) => ", or use --mode landlock, which needs no namespaces and enforces less",
        Err(_) => ". There is no Landlock either, and so no other mode",
    };
    // A command to paste goes last, so that no other text has to be cut off it.
    let mut command = String::new();
    let cause: &str = match errno {
        libc::ENOSPC | libc::EUSERS => {
            "a limit on namespaces or mounts is reached, or is 0. Raise the sysctl \
             user.max_user_namespaces, user.max_mnt_namespaces or fs.mount-max"
        }
        _ if refused && is_inside_landlock() => {
            "this is already inside inbounds or another Landlock sandbox, which forbids mounts. \
             Start the outer one with --mode mounts"
        }
        _ if refused && !is_root && sysctl("unprivileged_userns_clone") == "0" => {
            "this host gives only root user namespaces. Set the sysctl \
             kernel.unprivileged_userns_clone to 1"
        }
        _ if refused && is_chrooted() => {
            "this is a chroot, where the kernel gives no user namespaces. Enter it with pivot_root"
        }
        _ if refused && apparmor_restricts(profile.as_deref()) => {
            command = env::current_exe().map(|binary| profile_advice(&binary)).unwrap_or_default();
            "AppArmor restricts user namespaces here. Give this binary an AppArmor profile, or set \
             the sysctl kernel.apparmor_restrict_unprivileged_userns to 0"
        }
        libc::EACCES if profile.as_deref().is_some_and(|name| name.ends_with(ENFORCED)) => {
            let name = profile.as_deref().unwrap_or_default().trim_end_matches(ENFORCED);
            &format!(
                "the AppArmor profile {} forbids namespaces or mounts here. For a container, use \
                 the profile in {}",
                quote(name),
                container_recipes()
            )
        }
        libc::EPERM if may_unshare() && cannot_map_ids(is_root) => {
            "a missing CAP_SETFCAP, which root needs for this, or a security module forbids it. As \
             root, keep that capability or run as another user"
        }
        _ if (refused || errno == libc::ENOSYS) && is_filtered => &format!(
            "a seccomp filter, as containers have, forbids namespaces or mounts here. Allow the \
             calls as shown in {}",
            container_recipes()
        ),
        _ if refused => {
            "a chroot, a security module or a missing CAP_SETFCAP forbids it. The kernel's log may \
             say which to lift"
        }
        libc::ENOSYS | libc::EINVAL => {
            "the kernel is too old, or lacks user namespaces. Use Linux 5.13 or later with \
             CONFIG_USER_NS"
        }
        _ => return error,
    };
    error.with_kind(ErrorKind::Unavailable).and(format_args!("{cause}{other}{command}"))
}

/// Whether somebody asked for a rule that mode landlock cannot enforce.
fn has_rule_that_needs_mounts(spec: &Spec) -> bool {
    let landlock = Enforcer { layers: Layers::Landlock, ..spec.enforcer };
    let in_writable = |rule: &Rule| spec.rules_above(&rule.path).any(|it| it.access.is_grant());
    let mut asked = spec.rules.iter().filter(|rule| !rule.is_default());
    asked.any(|rule| landlock.obstacle(rule.access, in_writable(rule)).is_some())
}

/// Landlock comes after the mounts, so in mode `full` they are known to work.
#[cold]
pub(super) fn landlock(cause: io::Error, mode: Layers) -> Error {
    let why = match cause.raw_os_error() {
        Some(libc::EOPNOTSUPP) => "the kernel booted without it. Add landlock to its lsm= argument",
        Some(libc::ENOSYS) => {
            "the kernel is older than 5.13 or was built without it, or a seccomp filter hides it. \
             Use one with CONFIG_SECURITY_LANDLOCK"
        }
        _ => "a seccomp filter forbids it. Allow the three landlock calls",
    };
    let caveat = if mode.has_mounts() { "" } else { " if user namespaces work here" };
    Error::os(ErrorKind::Unavailable, &"use Landlock", cause)
        .and(format_args!("{why}, or use --mode mounts{caveat}, which enforces less"))
}

fn sysctl(name: &str) -> String {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default().trim().to_owned()
}

/// Where the recipes for containers are: beside an installed binary, or else in the source.
fn container_recipes() -> String {
    let beside =
        |binary: PathBuf| Some(binary.parent()?.parent()?.join("share/inbounds/containers"));
    match env::current_exe().ok().and_then(beside).filter(|directory| directory.is_dir()) {
        Some(directory) => quote(&directory).to_string(),
        None => "packaging/containers of the source (/usr/share/inbounds/containers in a package)"
            .to_owned(),
    }
}

/// A container's default filter refuses even an `unshare` that asks for nothing.
fn may_unshare() -> bool {
    unshare(CloneFlags::empty()).is_ok()
}

/// True in a new user namespace whose map was refused, and for a root that may not map itself.
fn cannot_map_ids(is_root: bool) -> bool {
    fs::read("/proc/self/uid_map").is_ok_and(|map| map.is_empty())
        || is_root
            && capabilities(None).is_ok_and(|own| !own.effective.contains(CapabilitySet::SETFCAP))
}

/// This process's AppArmor profile with its mode, as in `docker-default (enforce)`, if it has one.
fn apparmor_profile() -> Option<String> {
    let label = fs::read_to_string("/proc/self/attr/apparmor/current").ok()?;
    Some(label.trim_end().to_owned()).filter(|label| label != "unconfined")
}

/// Ubuntu restricts every process that has neither a profile nor the host's `CAP_SYS_ADMIN`, and so
/// root in a container too. It moves one that creates a user namespace to `unprivileged_userns`.
fn apparmor_restricts(profile: Option<&str>) -> bool {
    match profile {
        Some(name) => name.contains("unprivileged_userns"),
        // A container sees its host's setting, but its filter may be what refuses first.
        None => sysctl("apparmor_restrict_unprivileged_userns") == "1" && may_unshare(),
    }
}

/// What a profile for `binary` costs, and the shell command that installs and loads one. A file
/// that is there already, which may be a package's or an administrator's, is only loaded.
fn profile_advice(binary: &Path) -> String {
    let (name, pattern) = profile_name_and_pattern(binary);
    let file = format!("/etc/apparmor.d/{name}");
    let profile =
        format!("abi <abi/4.0>, profile {name} \"{pattern}\" flags=(unconfined) {{ userns, }}");
    format!(
        ". With a profile, whoever can run this binary, or put another program at its path, can \
         create user namespaces. To add one, run this (for a container, on its host): \
         test -e {file} || printf '%s\\n' {} | sudo tee {file} && sudo apparmor_parser -r {file}",
        quote(&profile)
    )
}

fn profile_name_and_pattern(binary: &Path) -> (String, String) {
    // Where two profiles match a path, neither applies. So these paths get the name and the
    // pattern of packaging/apparmor/inbounds, which a package may load later.
    if ["/usr/bin/inbounds", "/usr/local/bin/inbounds"].map(Path::new).contains(&binary) {
        return ("inbounds".to_owned(), "/usr/{,local/}bin/inbounds".to_owned());
    }
    // Any other path gets a name of its own, so that one user's profile does not replace another's.
    let mut hasher = DefaultHasher::new();
    binary.hash(&mut hasher);
    // In a pattern, a byte that is given by number is never a wildcard or part of a variable.
    let escape = |&byte: &u8| {
        if byte.is_ascii_alphanumeric() || b"/.-_ ".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("\\x{byte:02x}")
        }
    };
    let pattern = binary.as_os_str().as_encoded_bytes().iter().map(escape).collect();
    (format!("inbounds-{:08x}", hasher.finish() as u32), pattern)
}

/// The kernel has no call to ask, but it limits the layers: count how many more will go on.
fn is_inside_landlock() -> bool {
    let add_layer =
        || Ruleset::default().handle_access(AccessFs::MakeBlock)?.create()?.restrict_self();
    sys::landlock_abi().is_ok() && (0..MOST_LANDLOCK_LAYERS).any(|_| add_layer().is_err())
}

/// Sees a chroot into a plain directory. One into a mount point looks like any other root.
fn is_chrooted() -> bool {
    statx(CWD, "/", AtFlags::empty(), StatxFlags::empty()).is_ok_and(|root| {
        (root.stx_attributes_mask - root.stx_attributes).contains(StatxAttributes::MOUNT_ROOT)
    })
}
