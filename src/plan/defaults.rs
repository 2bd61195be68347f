//! What ordinary work needs besides the root: shared memory, a few devices and `/proc`.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use super::draft::{Candidate, Draft};
use super::paths::{Kind, Resolver, within};
use super::{Place, Platform, Rule};
use crate::policy::{Access, Isolation, Origin};
use crate::text::from_bytes;

pub(super) const SHARED_MEMORY: &str = "/dev/shm";

/// Never all of `/dev`: root could write a disk.
const LINUX_DEVICES: [&str; 8] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
];
const MACOS_DEVICES: [&str; 8] = [
    "/dev/null",
    "/dev/zero",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/dtracehelper",
    "/dev/fd",
];

/// Names in `/dev` that start with these: Mesa, NVIDIA, AMD's compute node, accelerators and WSL.
const GPU_DEVICES: [&str; 5] = ["dri", "nvidia", "kfd", "accel", "dxg"];

/// The defaults that compete with other rules.
pub(super) fn add_rules(draft: &mut Draft) {
    if draft.plan.platform == Platform::Linux
        && let Some(shm) = draft.resolver.existing(SHARED_MEMORY.as_ref(), &[Kind::Directory])
        && !within(&shm.path, &draft.plan.root)
    {
        draft.candidates.push(Candidate::new(shm, Access::Scratch, &Origin::Default));
    }
}

/// The defaults that depend on the merged rules.
pub(super) fn finish(draft: &mut Draft, gpu: bool) {
    let Draft { plan, resolver, candidates, doubts, hooks_to_create, .. } = draft;
    doubts.retain(|doubt| plan.rule_for(&doubt.path).is_some_and(|r| r.access == Access::Write));
    plan.unenforced.append(doubts);
    hooks_to_create.retain(|hooks| plan.rule_within(&hooks.path).is_some());
    plan.creations.append(hooks_to_create);
    plan.creations.sort_by(|a, b| (&a.path, &a.content).cmp(&(&b.path, &b.content)));

    let names: &[&str] = match plan.platform {
        Platform::Linux => &LINUX_DEVICES,
        Platform::MacOs => &MACOS_DEVICES,
        Platform::Other => return,
    };
    let mut paths: Vec<PathBuf> = names.iter().map(PathBuf::from).collect();
    if gpu {
        paths.extend(gpu_devices());
    }
    if plan.platform == Platform::Linux {
        plan.cover_proc = owns_proc();
        paths.extend((plan.mode.has_mounts() || !plan.cover_proc).then(|| "/proc".into()));
    }
    let kinds = [Kind::Device, Kind::Directory];
    let mut devices: Vec<Place> =
        paths.iter().filter_map(|p| resolver.existing(p, &kinds)).collect();

    // make and ssh are told these paths by the environment, so a scratch /tmp must not lose them.
    // Inside scratch space a socket counts as writable, which isolating sockets must prevent.
    let jobserver = jobserver(resolver);
    let agent = env::var_os("SSH_AUTH_SOCK")
        .filter(|path| Path::new(path).is_absolute() && !plan.isolate.contains(&Isolation::Sockets))
        .and_then(|path| resolver.existing(path.as_ref(), &[Kind::Socket]));
    for Place { path, object } in jobserver.iter().cloned().chain(agent) {
        if plan.rule_for(&path).is_some_and(|rule| rule.access == Access::Scratch) {
            let index = plan.rules.partition_point(|r| super::paths::order(&r.path, &path).is_lt());
            let origin = Origin::Default.to_string();
            plan.rules.insert(index, Rule { path, access: Access::Protect, origin, object });
        }
    }
    devices.extend(jobserver);

    // A grant cannot be cut back further down, so a restriction beneath a device takes all of it.
    let restrictions = || candidates.iter().filter(|c| !c.access.is_writable() && !c.conditional);
    devices.retain(|device| {
        !plan.covers(&device.path) && !restrictions().any(|rule| within(&rule.path, &device.path))
    });
    plan.devices = devices;

    #[cfg(target_os = "linux")]
    if plan.platform == Platform::Linux && plan.mode.has_mounts() {
        plan.copies = super::ssh::copies(plan, resolver);
    }
}

fn gpu_devices() -> Vec<PathBuf> {
    let entries = fs::read_dir("/dev").into_iter().flatten().flatten();
    let is_gpu = |name: &str| GPU_DEVICES.iter().any(|prefix| name.starts_with(prefix));
    let matching = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_gpu));
    let mut paths: Vec<PathBuf> = matching.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Whether the caller passes for root where the kernel's settings are concerned, which goes by the
/// user id that it has on the host. In doubt it does, which only makes less writable.
fn owns_proc() -> bool {
    #[cfg(unix)]
    return match rustix::process::geteuid().as_raw() {
        0 => true,
        uid => rustix::fs::stat("/proc").map_or(true, |proc| proc.st_uid == uid),
    };
    #[cfg(not(unix))]
    return false;
}

/// The FIFO from which GNU make 4.4 and later hands out job slots.
fn jobserver(resolver: &mut Resolver) -> Option<Place> {
    let flags = env::var_os("MAKEFLAGS")?;
    let mut words = flags.as_encoded_bytes().rsplit(|&byte| byte == b' ');
    let path = words.find_map(|word| word.strip_prefix(b"--jobserver-auth=fifo:"))?;
    let path = Some(PathBuf::from(from_bytes(path))).filter(|path| path.is_absolute())?;
    resolver.existing(&path, &[Kind::Fifo])
}
