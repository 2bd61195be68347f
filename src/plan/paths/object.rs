//! What is at a path.

use std::fs::{self, Metadata};
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Directory,
    File,
    Symlink,
    Device,
    Fifo,
    Socket,
}

impl Kind {
    /// Whether a write goes to a driver or a reader, which a read-only mount does not stop.
    pub(crate) fn is_stream(self) -> bool {
        matches!(self, Self::Device | Self::Fifo)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Object {
    pub(crate) kind: Kind,
    /// Device and inode numbers. What a launch has yet to create has none.
    pub(crate) id: Option<(u64, u64)>,
}

impl Object {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        use std::os::unix::fs::{FileTypeExt, MetadataExt};
        let kind = match metadata.file_type() {
            kind if kind.is_dir() => Kind::Directory,
            kind if kind.is_file() => Kind::File,
            kind if kind.is_symlink() => Kind::Symlink,
            #[cfg(unix)]
            kind if kind.is_fifo() => Kind::Fifo,
            #[cfg(unix)]
            kind if kind.is_socket() => Kind::Socket,
            _ => Kind::Device,
        };
        #[cfg(unix)]
        return Self { kind, id: Some((metadata.dev(), metadata.ino())) };
        #[cfg(not(unix))]
        return Self { kind, id: None };
    }
}

/// A small regular file's content. It never blocks on a FIFO that stands in for one.
pub(crate) fn read_small(path: &Path, largest: u64) -> Option<Vec<u8>> {
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(
        &mut options,
        libc::O_NONBLOCK | libc::O_NOCTTY,
    );
    let file = options.read(true).open(path).ok()?;
    let size = file.metadata().ok().filter(Metadata::is_file)?.len();
    let mut bytes = Vec::with_capacity(usize::try_from(size).ok().filter(|_| size <= largest)? + 1);
    io::Read::read_to_end(&mut io::Read::take(file, size), &mut bytes).ok()?;
    Some(bytes)
}
