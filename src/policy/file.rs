//! Reading a policy file, or the file of one of the user's own presets.

use std::fmt::{self, Display};
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::Origin;
use super::json::{self, Section, SectionKind};
use crate::error::{Error, ErrorKind, Result, error};
use crate::host::file::{self, LastLink};
use crate::text::quote;

const LARGEST: u64 = 4 << 20;

#[derive(Clone, Debug)]
pub(crate) struct PolicyFile {
    /// Absolute, and otherwise as it was given.
    pub(crate) path: PathBuf,
    /// Of the file that was read, whatever the path has come to name since.
    pub(crate) metadata: Metadata,
    pub(crate) content: Section,
    /// The file is one of the user's own presets. `content` is then a policy with just that preset.
    pub(crate) is_own_preset: bool,
}

impl PolicyFile {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        Self::read(path, File::open(path), SectionKind::Top)
    }

    pub(super) fn load_preset(path: &Path, name: String) -> Result<Self> {
        let opened = file::open(path, LastLink::Follow)
            .and_then(|file| file.ok_or_else(|| io::Error::other("it is not a regular file")));
        let file = Self::read(path, opened, SectionKind::Preset)?;
        let content = Section { presets: vec![(name, file.content)], ..Section::default() };
        Ok(Self { content, ..file })
    }

    fn read(path: &Path, opened: io::Result<File>, kind: SectionKind) -> Result<Self> {
        let (name, is_own_preset, mut bytes) =
            (quote(path), kind == SectionKind::Preset, Vec::new());
        let noun = if is_own_preset { "preset file" } else { "policy" };
        let read = |file: File| {
            (&file).take(LARGEST + 1).read_to_end(&mut bytes)?;
            Ok((std::path::absolute(path)?, file.metadata()?))
        };
        let (path, metadata) = opened.and_then(read).map_err(|cause| {
            Error::os(ErrorKind::Policy, &format_args!("read the {noun} {name}"), cause)
        })?;
        if bytes.len() as u64 > LARGEST {
            return Err(error!(Policy, "the {noun} {name} is over the limit of 4 MiB"));
        }
        let content =
            json::parse(kind, &bytes).map_err(|fault| error!(Policy, "{name}:{fault}"))?;
        Ok(Self { path, metadata, content, is_own_preset })
    }

    pub(super) fn defines(&self, preset: &str) -> bool {
        self.content.presets.iter().any(|(name, _)| name == preset)
    }

    pub(crate) fn origin(&self) -> Origin {
        Origin::File(self.to_string().into())
    }
}

/// For example `policy /etc/ci.json`.
impl Display for PolicyFile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = if self.is_own_preset { "preset file" } else { "policy" };
        write!(out, "{noun} {}", quote(&self.path))
    }
}
