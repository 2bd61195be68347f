//! What the caller may do to a path, going by its owner and mode.

use std::path::Path;

#[cfg(unix)]
use rustix::{fs, io::Errno};

/// Whether the caller may make entries in a directory. In doubt it may, and the launch finds out.
pub(crate) fn can_write(directory: &Path) -> bool {
    #[cfg(unix)]
    return !matches!(
        fs::access(directory, fs::Access::WRITE_OK),
        Err(Errno::ACCESS | Errno::PERM | Errno::ROFS)
    );
    #[cfg(not(unix))]
    return directory.is_dir();
}

/// Whether the caller is unable to change the mode of `path`. In doubt, it is able to.
#[cfg(unix)]
pub(crate) fn belongs_to_another(path: &Path) -> bool {
    match rustix::process::geteuid().as_raw() {
        0 => false,
        uid => fs::stat(path).is_ok_and(|stat| stat.st_uid != uid),
    }
}

#[cfg(not(unix))]
pub(crate) fn belongs_to_another(_: &Path) -> bool {
    false
}

/// Whether the caller can neither write in a directory nor change its mode.
pub(crate) fn is_closed_for_good(directory: &Path) -> bool {
    !can_write(directory) && belongs_to_another(directory)
}

/// Whether the caller can write in a directory, or could after changing its mode.
pub(crate) fn could_be_made_writable(directory: &Path) -> bool {
    #[cfg(unix)]
    if fs::statvfs(directory).is_ok_and(|all| all.f_flag.contains(fs::StatVfsMountFlags::RDONLY)) {
        return false;
    }
    !is_closed_for_good(directory)
}
