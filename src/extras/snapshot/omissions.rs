//! The list of what a snapshot lacks, and the warnings about what the user would not expect there.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::hash;
use super::selection::is_usual_cache_name;
use crate::text::{printable, quote};

/// Why an entry is not in a snapshot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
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

/// The entries that share a reason, and so a warning.
struct ReasonGroup {
    reason: Reason,
    first: String,
    others: u64,
}

pub(super) struct Omissions {
    /// The new snapshot's list. A pass that only compares has none.
    list: Option<BufWriter<File>>,
    /// The sum of the lines' hashes.
    pub(super) digest: u64,
    /// The user's list of the omissions that need no warning, in the same form.
    accepted: PathBuf,
    /// Hashes of the lines of that list, once they are needed.
    accepted_lines: Option<HashSet<u64>>,
    groups: Vec<ReasonGroup>,
}

impl Omissions {
    pub(super) fn new(list: Option<File>, accepted: PathBuf) -> Self {
        let list = list.map(BufWriter::new);
        Self { list, digest: 0, accepted, accepted_lines: None, groups: Vec::new() }
    }

    pub(super) fn add(&mut self, reason: Reason, tree: &Path, path: &Path) -> io::Result<()> {
        let relative =
            if path == tree { Path::new(".") } else { path.strip_prefix(tree).unwrap_or(path) };
        let line = format!("{}\t{}", reason.word(), quote(relative));
        self.digest = self.digest.wrapping_add(hash(line.as_bytes()));
        let is_unexpected = match reason {
            Reason::Unreadable | Reason::Changing => true,
            // A confined command can tag any directory. Any one warning can be lost, so it is
            // repeated until the user answers, unless the name alone says that this is a cache.
            Reason::Cache => {
                !is_usual_cache_name(path.file_name().unwrap_or_default().as_encoded_bytes())
                    && !self.is_accepted(&line)
            }
            Reason::Unchangeable | Reason::Special | Reason::Vanished => false,
        };
        if is_unexpected {
            match self.groups.iter_mut().find(|group| group.reason == reason) {
                Some(group) => group.others += 1,
                None => {
                    let first = printable(&quote(path).to_string());
                    self.groups.push(ReasonGroup { reason, first, others: 0 });
                }
            }
        }
        self.list.as_mut().map_or(Ok(()), |list| writeln!(list, "{line}"))
    }

    /// Completes the list, which will be at `path`, and returns the warnings.
    pub(super) fn finish(self, path: &Path) -> io::Result<Vec<String>> {
        self.list.map_or(Ok(()), |mut list| list.flush())?;
        let warning = |ReasonGroup { reason, first, others }: ReasonGroup| {
            let what = match others {
                0 => first,
                _ => format!("{first} (and {others} more, see {})", quote(path)),
            };
            match reason {
                Reason::Cache => format!(
                    "snapshots leave out {what}, which has a CACHEDIR.TAG; if it holds work, \
                     remove that file, and if not, run: cat {} >>{}",
                    quote(path),
                    quote(&self.accepted)
                ),
                Reason::Changing => format!(
                    "the snapshot may lack a whole copy of {what}, which changed while it was \
                     read; stop what writes it, and launch again"
                ),
                _ => format!(
                    "the snapshot lacks {what}, which you cannot read; \
                     make it readable, or --protect it"
                ),
            }
        };
        Ok(self.groups.into_iter().map(warning).collect())
    }

    fn is_accepted(&mut self, line: &str) -> bool {
        let lines = self.accepted_lines.get_or_insert_with(|| {
            let file = File::open(&self.accepted).ok();
            let lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
            lines.map_while(Result::ok).map(|line| hash(&line)).collect()
        });
        lines.contains(&hash(line.as_bytes()))
    }
}
