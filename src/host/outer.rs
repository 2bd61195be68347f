//! What a sandbox around this process does to a write. Landlock's rules cannot be read, so the
//! kernel is asked by opening a file for writing. Nothing is written, and nothing is left behind.

use std::io;
use std::path::Path;

// Only Linux can be asked.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) enum OuterAnswer {
    Allows,
    Refuses(io::Error),
    Unknown,
}

/// Whether this process has given up new privileges, as it has inside any inbounds on Linux.
pub(crate) fn may_be_sandboxed() -> bool {
    #[cfg(target_os = "linux")]
    return rustix::thread::no_new_privs().unwrap_or(true);
    #[cfg(not(target_os = "linux"))]
    return false;
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn ask(_: &Path) -> OuterAnswer {
    OuterAnswer::Unknown
}

/// The answer for a resolved path, which need not exist.
#[cfg(target_os = "linux")]
pub(crate) fn ask(path: &Path) -> OuterAnswer {
    use rustix::fs::{self, Access, Mode, OFlags, StatVfsMountFlags};
    use rustix::io::Errno;

    /// Opening any other device, or a FIFO, can have an effect.
    const INERT: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

    let open = |path: &Path, flags: OFlags| {
        let flags = flags | OFlags::WRONLY | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
        match fs::open(path, flags, Mode::empty()) {
            Ok(_) => OuterAnswer::Allows,
            // `access` goes by the file's permissions, and Landlock has no part in it.
            Err(Errno::ACCESS) if fs::access(path, Access::WRITE_OK).is_ok() => {
                OuterAnswer::Refuses(Errno::ACCESS.into())
            }
            Err(_) => OuterAnswer::Unknown,
        }
    };
    if INERT.iter().any(|device| path == Path::new(device)) {
        return open(path, OFlags::NOFOLLOW);
    }
    let Some((nearest, data)) =
        path.ancestors().find_map(|step| Some((step, step.metadata().ok()?)))
    else {
        return OuterAnswer::Unknown;
    };
    let is_read_only =
        fs::statvfs(nearest).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY));
    if is_read_only && (data.is_dir() || data.is_file()) {
        return OuterAnswer::Refuses(Errno::ROFS.into());
    }
    if data.is_dir() {
        return open(nearest, OFlags::TMPFILE);
    }
    // What Landlock allows in a directory, it allows for each file there. Opening the file comes
    // last, because a program that watches the file would take that for a change.
    match open(nearest.parent().unwrap_or(nearest), OFlags::TMPFILE) {
        OuterAnswer::Allows => OuterAnswer::Allows,
        _ if data.is_file() => open(nearest, OFlags::NOFOLLOW),
        _ => OuterAnswer::Unknown,
    }
}
