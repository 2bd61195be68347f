//! What ordinary work opens for writing besides the root: a few devices, `/proc` and make's FIFO.

use std::env;
use std::path::{Path, PathBuf};

use crate::boundary::{Enforcer, Kind, Place, Platform};
use crate::host::{Resolver, pattern};
use crate::paths::within;
use crate::text::from_bytes;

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

/// Mesa, NVIDIA, AMD's compute node, accelerators and WSL.
const GPU_DEVICES: [&str; 5] =
    ["/dev/accel*", "/dev/dri*", "/dev/dxg*", "/dev/kfd*", "/dev/nvidia*"];

/// Whether a resolved path is one of the devices that every command may write.
pub(in crate::plan) fn is_usable_by_default(path: &Path) -> bool {
    LINUX_DEVICES.iter().any(|device| within(path, device.as_ref()))
}

/// The devices that may be written, unless a restriction says otherwise.
pub(in crate::plan) fn find(
    resolver: &Resolver,
    enforcer: Enforcer,
    cover_proc: bool,
    with_gpu: bool,
) -> Vec<Place> {
    let names: &[&str] = match enforcer.platform {
        Platform::Linux => &LINUX_DEVICES,
        Platform::MacOs => &MACOS_DEVICES,
        Platform::Other => return Vec::new(),
    };
    let mut paths: Vec<PathBuf> = names.iter().map(PathBuf::from).collect();
    if with_gpu {
        paths.extend(GPU_DEVICES.iter().flat_map(|text| pattern::glob(text.as_ref(), usize::MAX)));
    }
    if enforcer.platform == Platform::Linux && (enforcer.layers.has_mounts() || !cover_proc) {
        paths.push("/proc".into());
    }
    let kinds = [Kind::Device, Kind::Directory];
    let devices = paths.iter().filter_map(|path| resolver.optional(path, &kinds));
    devices.chain(jobserver(resolver)).collect()
}

/// Whether the caller could write the kernel's settings in `/proc`. That goes by its user id on the
/// host, whatever id it has in a namespace. In doubt it could, which only makes less writable.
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
pub(in crate::plan) fn jobserver(resolver: &Resolver) -> Option<Place> {
    let flags = env::var_os("MAKEFLAGS")?;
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
    let path = PathBuf::from(from_bytes(path));
    if path.is_absolute() { resolver.optional(&path, &[Kind::Fifo]) } else { None }
}
