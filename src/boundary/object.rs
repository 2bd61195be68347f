//! What is at a path.

use std::fs::Metadata;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::text::lossless;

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

/// A file of any kind that exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Object {
    pub(crate) kind: Kind,
    /// Device and inode numbers. Only Unix gives them, and elsewhere they are zero.
    pub(crate) id: (u64, u64),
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
        return Self { kind, id: (metadata.dev(), metadata.ino()) };
        #[cfg(not(unix))]
        return Self { kind, id: (0, 0) };
    }
}

/// A resolved path, and what was there.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Place {
    #[serde(with = "lossless")]
    pub(crate) path: PathBuf,
    pub(crate) object: Object,
}
