//! What ordinary work needs besides the root: shared memory, a few devices and `/proc`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::Gatherer;
use crate::boundary::{Access, Enforcer, Isolation, Kind, Place, Platform};
use crate::paths::within;
use crate::plan::SHARED_MEMORY;
use crate::plan::candidate::{Candidate, Claim, Lookup, Scope};
use crate::policy::{Need, Origin};
use crate::text::from_bytes;
use std::ffi::OsStr;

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

/// Whether a resolved path is one of the devices that every command may write.
pub(super) fn is_usable_by_default(path: &Path) -> bool {
    LINUX_DEVICES.iter().any(|device| within(path, device.as_ref()))
}

/// Adds the defaults that compete with other rules, and gives the devices that may be written.
pub(in crate::plan) fn gather(
    host: &mut Gatherer,
    enforcer: Enforcer,
    cover_proc: bool,
    gpu: bool,
    isolate: &[Isolation],
) -> Vec<Place> {
    let (names, is_linux): (&[&str], bool) = match enforcer.platform {
        Platform::Linux => (&LINUX_DEVICES, true),
        Platform::MacOs => (&MACOS_DEVICES, false),
        Platform::Other => return Vec::new(),
    };
    let default = |access: Access, scope: Scope| Claim {
        access,
        origin: Origin::Default,
        need: Need::Incidental,
        scope,
    };
    let scratch = default(Access::Scratch, Scope::Everywhere);
    if is_linux
        && let Some(shm) = host.find(SHARED_MEMORY.as_ref(), &scratch)
        && let Some(object) = shm.object.filter(|object| object.kind == Kind::Directory)
        && !within(&shm.path, &host.root)
    {
        host.candidates.push(Candidate::new(shm.path, scratch, Lookup::Found(object)));
    }

    let mut paths: Vec<PathBuf> = names.iter().map(PathBuf::from).collect();
    paths.extend(gpu.then(gpu_devices).into_iter().flatten());
    let has_proc = is_linux && (enforcer.layers.has_mounts() || !cover_proc);
    paths.extend(has_proc.then(|| "/proc".into()));
    let kinds = [Kind::Device, Kind::Directory];
    let mut devices: Vec<Place> =
        paths.iter().filter_map(|path| host.resolver.optional(path, &kinds)).collect();

    // make and ssh are told these paths by the environment, so a private /tmp must not lose them.
    // Inside scratch space a socket counts as writable, which isolating sockets must prevent.
    let mut named = |path: Option<PathBuf>, kind: Kind| {
        host.resolver.optional(&path.filter(|path| path.is_absolute())?, &[kind])
    };
    let jobserver = named(env::var_os("MAKEFLAGS").and_then(|flags| jobserver(&flags)), Kind::Fifo);
    let agent = env::var_os("SSH_AUTH_SOCK").filter(|_| !isolate.contains(&Isolation::Sockets));
    let agent = named(agent.map(PathBuf::from), Kind::Socket);
    for Place { path, object } in jobserver.iter().cloned().chain(agent) {
        let shown = default(Access::Protect, Scope::Private);
        host.candidates.push(Candidate::new(path, shown, Lookup::Found(object)));
    }
    devices.extend(jobserver);
    devices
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
pub(in crate::plan) fn owns_proc() -> bool {
    #[cfg(unix)]
    return match rustix::process::geteuid().as_raw() {
        0 => true,
        uid => rustix::fs::stat("/proc").map_or(true, |proc| proc.st_uid == uid),
    };
    #[cfg(not(unix))]
    return false;
}

/// The FIFO from which GNU make 4.4 and later hands out job slots, as `MAKEFLAGS` names it.
fn jobserver(flags: &OsStr) -> Option<PathBuf> {
    let (mut words, mut word): (Vec<Vec<u8>>, Vec<u8>) = Default::default();
    let mut bytes = flags.as_encoded_bytes().iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => word.extend(bytes.next()),
            b' ' => words.push(std::mem::take(&mut word)),
            _ => word.push(byte),
        }
    }
    words.push(word);
    let path = words.iter().rev().find_map(|word| word.strip_prefix(b"--jobserver-auth=fifo:"))?;
    Some(from_bytes(path).into())
}
