//! A snapshot's file. After its heading comes one line of JSON, which names the trees. Each further
//! line is a path that was left out: the reason, a tab, and the path as a shell word.
//!
//! A path in the root is stored relative to it, so that it survives a rename of the checkout. In
//! memory every path is absolute.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::sealed;
use super::tree::{Entry, Reason};
use crate::error::{Result, error};
use crate::history::scan::is_usual_cache_name;
use crate::text::{Word, from_bytes, printable, quote};

/// The state of a root and of its git directories, in a snapshot or as a scan has just found it.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Picture {
    /// The top of each directory that was scanned. One that does not exist has no entry.
    pub(crate) trees: BTreeMap<PathBuf, Option<Entry>>,
    pub(crate) left_out: BTreeMap<PathBuf, Reason>,
    /// Each directory that has a `.git`, with the git directory that this is or names.
    pub(crate) work_trees: BTreeMap<PathBuf, PathBuf>,
    pub(crate) summary: Summary,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Summary {
    /// The files and symlinks outside git directories and dependencies.
    pub(crate) files: u64,
    /// The git directories that have objects.
    pub(crate) repositories: u64,
    /// There was only time to save the git directories.
    pub(crate) repository_only: bool,
    /// An early release did not record which snapshot of the git directory goes with this one.
    pub(crate) repository_unknown: bool,
}

#[derive(Serialize, Deserialize)]
struct FirstLine {
    trees: Vec<(Word, Option<String>)>,
    work_trees: Vec<(Word, Word)>,
    #[serde(flatten)]
    summary: Summary,
}

fn relative<'a>(path: &'a Path, root: &Path) -> &'a Path {
    match path.strip_prefix(root) {
        Ok(rest) if rest.as_os_str().is_empty() => Path::new("."),
        Ok(rest) => rest,
        Err(_) => path,
    }
}

fn absolute(path: &Path, root: &Path) -> PathBuf {
    root.join(path).components().collect()
}

impl Picture {
    pub(crate) fn read(file: &Path, root: &Path) -> Result<Self> {
        sealed::read(file, |body| Self::parse(body, root))?
            .ok_or_else(|| error!(Setup, "the snapshot {} is missing", quote(file)))
    }

    pub(crate) fn parse(body: &[u8], root: &Path) -> Option<Self> {
        let (first, rest) = str::from_utf8(body).ok()?.split_once('\n')?;
        let FirstLine { trees, work_trees, summary } = serde_json::from_str(first).ok()?;
        let path = |word: &Word| absolute(word.as_path(), root);
        let mut picture =
            Self { left_out: parse_left_out(rest, root)?, summary, ..Self::default() };
        for (top, line) in &trees {
            let entry =
                line.as_deref().map(|line| Entry::parse(line).ok_or(())).transpose().ok()?;
            picture.trees.insert(path(top), entry);
        }
        picture.work_trees.extend(work_trees.iter().map(|(tree, git)| (path(tree), path(git))));
        Some(picture)
    }

    /// The content of the snapshot's file.
    pub(crate) fn encode(&self, root: &Path) -> Vec<u8> {
        let word = |path: &PathBuf| Word(relative(path, root).into());
        let trees = self.trees.iter();
        let first = FirstLine {
            trees: trees.map(|(top, it)| (word(top), it.as_ref().map(Entry::to_string))).collect(),
            work_trees: self.work_trees.iter().map(|(tree, git)| (word(tree), word(git))).collect(),
            summary: self.summary,
        };
        let mut body = serde_json::to_string(&first).unwrap_or_default() + "\n";
        body.extend(self.left_out.iter().map(|(path, &reason)| line(path, reason, root) + "\n"));
        sealed::seal(body.as_bytes(), '\n')
    }

    /// One warning for each reason that the user may not expect. `file` is this snapshot's file,
    /// and `accepted` is the user's list of the caches that need no warning.
    pub(crate) fn warnings(&self, root: &Path, file: &Path, accepted: &Path) -> Vec<String> {
        let accepted_lines = std::fs::read(accepted).unwrap_or_default();
        let accepted_lines: HashSet<&[u8]> = accepted_lines.split(|&byte| byte == b'\n').collect();
        // A confined command can tag any directory. Any one warning can be lost, so it is repeated
        // until the user answers, unless the name alone says that this is a cache.
        let is_expected = |path: &Path, reason: Reason| {
            reason == Reason::Cache
                && (is_usual_cache_name(path.file_name().unwrap_or_default())
                    || accepted_lines.contains(line(path, reason, root).as_bytes()))
        };
        let warning = |wanted: Reason| {
            let mut found = (self.left_out.iter())
                .filter(|&(path, &reason)| reason == wanted && !is_expected(path, reason));
            let first = printable(&quote(found.next()?.0).to_string());
            let what = match found.count() {
                0 => first,
                others => format!("{first} (and {others} more, see {})", quote(file)),
            };
            Some(match wanted {
                Reason::Cache => format!(
                    "snapshots leave out {what}, which has a CACHEDIR.TAG; if it holds work, \
                     remove that file, and if not, run: grep ^cache {} >>{}",
                    quote(file),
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

fn line(path: &Path, reason: Reason, root: &Path) -> String {
    format!("{}\t{}", reason.word(), quote(relative(path, root)))
}

pub(crate) fn parse_left_out(lines: &str, root: &Path) -> Option<BTreeMap<PathBuf, Reason>> {
    let entry = |line: &str| {
        let (word, path) = line.split_once('\t')?;
        Some((absolute(&unquote(path)?, root), Reason::named(word)?))
    };
    lines.lines().map(entry).collect()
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
    fn odd_paths_are_read_back_and_follow_a_renamed_root() {
        let names: [&[u8]; 8] =
            [b"", b"a/b", b"a b", b"it's", b"\\'\\\\", b"$'x'", b"a\n\t'\\123\xff", "é".as_bytes()];
        let picture = |root: &str| Picture {
            left_out: names.map(|it| (Path::new(root).join(from_bytes(it)), Reason::Cache)).into(),
            trees: [(root.into(), None), ("/outside".into(), None)].into(),
            ..Picture::default()
        };
        let file = picture("/old").encode("/old".as_ref());
        let body = sealed::unseal(&file).unwrap();
        assert!(Picture::parse(body, "/new".as_ref()) == Some(picture("/new")));
        assert!(parse_left_out("cache\t$'\\9'\n", "/".as_ref()).is_none());
    }
}
