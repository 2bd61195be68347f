//! The host's `/proc`, held open so that it serves whatever the rules put at that path.

use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, Mode, OFlags, RawDir};
use rustix::io::Errno;

use crate::error::{Result, Step, error};
use crate::policy;

pub(super) struct Proc(OwnedFd);

impl Proc {
    /// Landlock alone can do without it. Id maps cannot.
    pub(super) fn open(mode: policy::Mode) -> Result<Option<Self>> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let opened = fs::open("/proc", flags, Mode::empty()).and_then(|proc| {
            fs::accessat(&proc, "self/fd", fs::Access::EXISTS, fs::AtFlags::empty()).map(|()| proc)
        });
        match opened {
            Err(Errno::NOENT) if !mode.has_mounts() => Ok(None),
            Err(Errno::NOENT) => Err(error!(
                Unavailable,
                "cannot set up a user namespace: /proc is not mounted, or is another PID \
                 namespace's; mount it, or use --mode landlock"
            )),
            opened => opened.map(|proc| Some(Self(proc))).step("open /proc"),
        }
    }

    pub(super) fn read(&self, path: &str) -> io::Result<String> {
        let mut text = String::with_capacity(512);
        File::from(self.file(path, OFlags::RDONLY)?).take(1 << 20).read_to_string(&mut text)?;
        Ok(text)
    }

    /// The kernel takes an id map only in a single write.
    pub(super) fn write(&self, path: &str, text: &str) -> io::Result<()> {
        match rustix::io::write(self.file(path, OFlags::WRONLY)?, text.as_bytes())? {
            written if written == text.len() => Ok(()),
            _ => Err(io::ErrorKind::WriteZero.into()),
        }
    }

    pub(super) fn file(&self, path: &str, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        fs::openat(&self.0, path, flags | OFlags::CLOEXEC, Mode::empty())
    }
}

impl AsFd for Proc {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The names in a directory of `/proc`, symlinks included or not, up to the first that `stop` takes.
pub(super) fn names(
    directory: &OwnedFd,
    symlinks: bool,
    stop: impl Fn(&str) -> bool,
) -> rustix::io::Result<Vec<String>> {
    let mut buffer = [MaybeUninit::uninit(); 2048];
    let (mut entries, mut names) = (RawDir::new(directory, &mut buffer), Vec::new());
    while let Some(entry) = entries.next().transpose()? {
        let name = entry.file_name().to_str().map_err(|_| Errno::ILSEQ)?;
        if stop(name) {
            break;
        }
        if !matches!(name, "." | "..") && (symlinks || entry.file_type() != fs::FileType::Symlink) {
            names.push(name.to_owned());
        }
    }
    Ok(names)
}
