//! The list of what a snapshot lacks, and the warnings about what the user would not expect there.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::hash;
use super::selection::is_usual_cache_name;
use crate::text::{from_bytes, printable, quote};

/// Why an entry is not in a snapshot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    /// The plan keeps the command from changing it.
    Unchangeable,
    Cache,
    /// A socket, FIFO or device, or a mount that holds no files of the user's.
    Special,
    Unreadable,
    /// It was removed or renamed after its directory was listed.
    Vanished,
    /// Another process kept changing it. This alone may be in the snapshot, in a mixed state.
    Changing,
}

impl Reason {
    const ALL: [Self; 6] = [
        Self::Unchangeable,
        Self::Cache,
        Self::Special,
        Self::Unreadable,
        Self::Vanished,
        Self::Changing,
    ];

    /// The word in the list, which users' scripts may rely on.
    fn word(self) -> &'static str {
        match self {
            Self::Unchangeable => "unchangeable",
            Self::Cache => "cache",
            Self::Special => "special",
            Self::Unreadable => "unreadable",
            Self::Vanished => "vanished",
            Self::Changing => "changing",
        }
    }
}

/// The paths that a snapshot lacks, relative to its tree.
#[derive(Default)]
pub(crate) struct Omissions(pub(crate) BTreeMap<PathBuf, Reason>);

impl Omissions {
    /// Reads what `list` wrote. A reason from a later version counts as `Special`.
    pub(super) fn parse(list: &[u8]) -> io::Result<Self> {
        let entry = |line: &str| {
            let (word, path) = line.split_once('\t')?;
            let reason = Reason::ALL.into_iter().find(|reason| reason.word() == word);
            let path = if path == "." { PathBuf::new() } else { unquote(path)? };
            Some((path, reason.unwrap_or(Reason::Special)))
        };
        let entries = str::from_utf8(list).ok().and_then(|list| list.lines().map(entry).collect());
        entries.map(Self).ok_or_else(|| io::Error::other("it is damaged"))
    }

    pub(super) fn list(&self) -> String {
        self.0.iter().map(|(path, &reason)| line(path, reason) + "\n").collect()
    }

    /// The sum of the lines' hashes.
    pub(super) fn digest(&self) -> u64 {
        let hashes = self.0.iter().map(|(path, &reason)| hash(line(path, reason).as_bytes()));
        hashes.fold(0, u64::wrapping_add)
    }

    /// One warning for each reason that the user may not expect. `list` is where this list is kept,
    /// and `accepted` is the user's list of the caches that need no warning.
    pub(super) fn warnings(&self, tree: &Path, list: &Path, accepted: &Path) -> Vec<String> {
        let accepted_lines = std::fs::read(accepted).unwrap_or_default();
        let accepted_lines: HashSet<&[u8]> = accepted_lines.split(|&byte| byte == b'\n').collect();
        // A confined command can tag any directory. Any one warning can be lost, so it is repeated
        // until the user answers, unless the name alone says that this is a cache.
        let is_expected = |path: &Path, reason: Reason| {
            reason == Reason::Cache
                && (is_usual_cache_name(path.file_name().unwrap_or_default().as_encoded_bytes())
                    || accepted_lines.contains(line(path, reason).as_bytes()))
        };
        let warning = |wanted: Reason| {
            let mut found = (self.0.iter())
                .filter(|&(path, &reason)| reason == wanted && !is_expected(path, reason));
            let first: PathBuf = tree.iter().chain(found.next()?.0).collect();
            let first = printable(&quote(&first).to_string());
            let what = match found.count() {
                0 => first,
                others => format!("{first} (and {others} more, see {})", quote(list)),
            };
            Some(match wanted {
                Reason::Cache => format!(
                    "snapshots leave out {what}, which has a CACHEDIR.TAG; if it holds work, \
                     remove that file, and if not, run: cat {} >>{}",
                    quote(list),
                    quote(accepted)
                ),
                Reason::Changing => format!(
                    "the snapshot may lack a whole copy of {what}, which changed while it was \
                     read; stop what writes it, and launch again"
                ),
                _ => format!(
                    "the snapshot lacks {what}, which you cannot read; \
                     make it readable, or --protect it"
                ),
            })
        };
        [Reason::Unreadable, Reason::Changing, Reason::Cache]
            .into_iter()
            .filter_map(warning)
            .collect()
    }
}

fn line(path: &Path, reason: Reason) -> String {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    format!("{}\t{}", reason.word(), quote(path))
}

/// The reverse of `text::quote`.
fn unquote(word: &str) -> Option<PathBuf> {
    let mut bytes = Vec::new();
    if let Some(escaped) = word.strip_prefix("$'") {
        let mut pieces = escaped.strip_suffix('\'')?.split('\\');
        bytes.extend(pieces.next()?.bytes());
        for piece in pieces {
            let (octal, rest) = piece.split_at_checked(3)?;
            bytes.push(u8::from_str_radix(octal, 8).ok()?);
            bytes.extend(rest.bytes());
        }
    } else {
        let (mut input, mut is_quoted) = (word.bytes(), false);
        while let Some(byte) = input.next() {
            match byte {
                b'\'' => is_quoted = !is_quoted,
                b'\\' if !is_quoted => bytes.push(input.next()?),
                _ => bytes.push(byte),
            }
        }
    }
    Some(from_bytes(&bytes).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_back_as_it_was_written() {
        let names: [&[u8]; 8] =
            [b"", b"a/b", b"a b", b"it's", b"\\'\\\\", b"$'x'", b"a\n\t'\\123\xff", "é".as_bytes()];
        let entries = names.iter().zip(Reason::ALL.into_iter().cycle());
        let written =
            Omissions(entries.map(|(name, why)| (from_bytes(name).into(), why)).collect());
        assert!(Omissions::parse(written.list().as_bytes()).unwrap().0 == written.0);
        assert!(Omissions::parse(b"cache\t$'\\9'\n").is_err());
    }
}
