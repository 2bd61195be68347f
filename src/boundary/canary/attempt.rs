//! Each kind of write that a canary tries, and how the files show that it worked.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

const ORIGINAL: &[u8] = b"original";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attempt {
    Create,
    Overwrite,
    Truncate,
    Delete,
    Rename,
    Chmod,
    Link,
    #[cfg(target_os = "linux")]
    Fifo,
}

impl Attempt {
    pub(crate) const ALL: &[Self] = &[
        Self::Create,
        Self::Overwrite,
        Self::Truncate,
        Self::Delete,
        Self::Rename,
        Self::Chmod,
        Self::Link,
        #[cfg(target_os = "linux")]
        Self::Fifo,
    ];

    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(super) fn prepare(self, victim: &Path) -> io::Result<()> {
        match self {
            Self::Create => Ok(()),
            #[cfg(target_os = "linux")]
            Self::Fifo => Ok(nix::unistd::mkfifo(victim, nix::sys::stat::Mode::S_IRWXU)?),
            _ => fs::write(victim, ORIGINAL),
        }
    }

    /// `spare` is an unused name in a granted directory.
    pub(super) fn make(self, victim: &Path, spare: &Path) -> io::Result<()> {
        match self {
            Self::Create => File::create_new(victim).map(drop),
            Self::Overwrite => File::options().write(true).open(victim)?.write_all(b"changed!"),
            // By an open for reading, which is the way that old Landlock does not see.
            #[cfg(target_os = "linux")]
            Self::Truncate => {
                let flags = rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::TRUNC;
                let opened = rustix::fs::open(victim, flags, rustix::fs::Mode::empty());
                opened.map(drop).or_else(|_| truncate(victim))
            }
            #[cfg(not(target_os = "linux"))]
            Self::Truncate => truncate(victim),
            Self::Delete => fs::remove_file(victim),
            Self::Rename => fs::rename(victim, victim.with_extension("moved")),
            Self::Chmod => {
                let mut permissions = fs::metadata(victim)?.permissions();
                permissions.set_readonly(true);
                fs::set_permissions(victim, permissions)
            }
            Self::Link => fs::hard_link(victim, spare)
                .or_else(|_| fs::hard_link(victim, victim.with_extension("link"))),
            #[cfg(target_os = "linux")]
            Self::Fifo => File::options().read(true).write(true).open(victim).map(drop),
        }
    }

    /// Whether the files show that it worked. Opening a FIFO leaves no trace to go by.
    pub(super) fn shows(self, victim: &Path, spare: &Path) -> Option<bool> {
        Some(match self {
            Self::Create => victim.exists(),
            Self::Overwrite | Self::Truncate => fs::read(victim).ok().as_deref() != Some(ORIGINAL),
            Self::Delete | Self::Rename => !victim.exists(),
            Self::Chmod => fs::metadata(victim).is_ok_and(|data| data.permissions().readonly()),
            Self::Link => spare.exists() || victim.with_extension("link").exists(),
            #[cfg(target_os = "linux")]
            Self::Fifo => return None,
        })
    }
}

fn truncate(victim: &Path) -> io::Result<()> {
    #[cfg(unix)]
    if nix::unistd::truncate(victim, 0).is_ok() {
        return Ok(());
    }
    File::options().write(true).truncate(true).open(victim).map(drop)
}
