//! The host's `/proc`, held open so that it serves whatever the rules put at that path.

use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::fs::{self, Mode, OFlags, RawDir};
use rustix::io::Errno;

use super::sys;
use crate::boundary::Layers;
use crate::error::{Result, Step, error};

pub(super) struct Proc {
    directory: OwnedFd,
    /// How many descriptors we have, this one included. Before Linux 6.2 it is given as 0.
    open: usize,
}

impl Proc {
    /// Mode landlock works without `/proc`. The other modes need it to write their id maps.
    pub(super) fn open(layers: Layers) -> Result<Option<Self>> {
        let flags = OFlags::DIRECTORY | OFlags::PATH | OFlags::CLOEXEC;
        let opened = fs::open("/proc", flags, Mode::empty()).and_then(|directory| {
            let open = fs::statat(&directory, "self/fd", fs::AtFlags::empty())?.st_size as usize;
            Ok(Self { directory, open })
        });
        match opened {
            Err(Errno::NOENT) if !layers.has_mounts() => Ok(None),
            Err(Errno::NOENT) => Err(error!(
                Unavailable,
                "cannot set up a user namespace: /proc is not mounted, or is another PID \
                 namespace's; mount it, or use --mode landlock"
            )),
            opened => opened.map(Some).step("open /proc"),
        }
    }

    /// The numbers of our descriptors. Some of our own may be among them.
    pub(super) fn descriptors(&self) -> io::Result<Vec<RawFd>> {
        // Listing makes an inode for each. One poll is far quicker, and the count shows whether
        // it found them all: it misses high numbers, and `O_PATH` descriptors such as this one.
        let polled = sys::low_descriptors();
        if self.open > 0
            && polled.len() + 1 == self.open
            && !polled.contains(&self.directory.as_raw_fd())
        {
            return Ok(polled);
        }
        let names = names(&self.file("self/fd", OFlags::DIRECTORY)?, true, |_| false)?;
        names.iter().map(|name| name.parse().map_err(io::Error::other)).collect()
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
        fs::openat(&self.directory, path, flags | OFlags::CLOEXEC, Mode::empty())
    }
}

impl AsFd for Proc {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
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
