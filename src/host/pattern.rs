//! Shell patterns, and the paths that they match.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use super::wildcard::Wildcard;
use super::{is_absent, unless_absent};
use crate::text::from_bytes;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    /// As bash with `globstar` and `dotglob`, but it enters no symlinked directory.
    Bash,
    /// As glob(3): `**` is `*`, no wildcard matches a leading dot, and symlinks are followed.
    Glob,
}

enum Piece {
    /// `**`: any number of directories, or none.
    AnyDepth,
    Name(Wildcard),
}

pub(crate) struct Pattern {
    /// The leading components, which hold no wildcard and are a path like any other.
    pub(crate) base: PathBuf,
    /// It ends in a slash.
    pub(crate) wants_directory: bool,
    parts: Vec<Piece>,
    dialect: Dialect,
}

#[derive(Default)]
pub(crate) struct Matches {
    pub(crate) paths: Vec<PathBuf>,
    /// The directories that could not be read.
    pub(crate) failures: Vec<(PathBuf, io::Error)>,
}

/// The indices of the parts that the next name could match. One past the last part means that the
/// whole pattern has matched.
type NextParts = Vec<usize>;

impl Pattern {
    pub(crate) fn parse(text: &Path, dialect: Dialect) -> Result<Self, &'static str> {
        let (mut base, mut parts) = (PathBuf::new(), Vec::new());
        for component in text.components() {
            let name = component.as_os_str();
            match as_literal(name) {
                Some(literal) if parts.is_empty() => base.push(literal),
                _ if component == Component::ParentDir => {
                    return Err("`..` cannot follow a wildcard");
                }
                _ if name == "**" && dialect == Dialect::Bash => parts.push(Piece::AnyDepth),
                _ if !cfg!(unix) => return Err("this platform has no patterns"),
                _ if name.as_encoded_bytes().contains(&0) => return Err("it holds a NUL"),
                _ => parts.push(Piece::Name(Wildcard::new(name))),
            }
        }
        let wants_directory = text.as_os_str().as_encoded_bytes().ends_with(b"/");
        Ok(Self { base, wants_directory, parts, dialect })
    }

    pub(crate) fn has_wildcard(&self) -> bool {
        !self.parts.is_empty()
    }

    /// Whether the part after the base matches `rest`, a relative path that may be empty.
    pub(crate) fn matches(&self, rest: &Path, is_directory: bool) -> bool {
        let (mut next, count) = (self.first_parts(), rest.iter().count());
        for (index, name) in rest.iter().enumerate() {
            next = self.advance(&next, name, is_directory || index + 1 < count);
        }
        self.is_complete(&next, is_directory)
    }

    /// The matches beneath `directory`, which stands for the base. The search stops once it has
    /// more than `most`.
    pub(crate) fn search(&self, directory: &Path, most: usize) -> Matches {
        let mut matches = Matches::default();
        let mut pending = vec![(directory.to_owned(), self.first_parts())];
        while matches.paths.len() <= most
            && let Some((directory, parts)) = pending.pop()
        {
            let mut read = || -> io::Result<()> {
                for entry in fs::read_dir(&directory)? {
                    let entry = entry?;
                    let is_directory = unless_absent(entry.file_type())?.is_some_and(|kind| {
                        kind.is_dir() || (kind.is_symlink() && self.dialect == Dialect::Glob)
                    });
                    let next = self.advance(&parts, &entry.file_name(), is_directory);
                    if self.is_complete(&next, is_directory) {
                        matches.paths.push(entry.path());
                    }
                    if is_directory && next.iter().any(|&index| index < self.parts.len()) {
                        pending.push((entry.path(), next));
                    }
                }
                Ok(())
            };
            match read() {
                Err(cause) if !is_absent(&cause) => matches.failures.push((directory, cause)),
                _ => {}
            }
        }
        matches
    }

    fn is_complete(&self, next: &NextParts, is_directory: bool) -> bool {
        next.contains(&self.parts.len()) && (is_directory || !self.wants_directory)
    }

    fn first_parts(&self) -> NextParts {
        let mut first = NextParts::new();
        self.expect(0, &mut first);
        first
    }

    /// Adds a part's index to `next`. As `**` can match nothing, the part after it is added too.
    fn expect(&self, mut index: usize, next: &mut NextParts) {
        while !next.contains(&index) {
            next.push(index);
            if !matches!(self.parts.get(index), Some(Piece::AnyDepth)) {
                return;
            }
            index += 1;
        }
    }

    /// The parts that could match after `name`, given those that could match `name`.
    fn advance(&self, parts: &NextParts, name: &OsStr, is_directory: bool) -> NextParts {
        let skips_dot_files = self.dialect == Dialect::Glob;
        let mut next = NextParts::new();
        for &index in parts {
            let is_last = index + 1 == self.parts.len();
            match self.parts.get(index) {
                Some(_) if !is_directory && !is_last => {}
                Some(Piece::AnyDepth) => self.expect(index, &mut next),
                Some(Piece::Name(wildcard)) if wildcard.matches(name, skips_dot_files) => {
                    self.expect(index + 1, &mut next);
                }
                Some(Piece::Name(_)) | None => {}
            }
        }
        next
    }
}

/// The paths that glob(3) would give, sorted. The search stops soon after `most` matches, and
/// ignores failures. glob(3) itself would bring in the name service, which a static binary cannot have.
pub(crate) fn glob(text: &Path, most: usize) -> Vec<PathBuf> {
    let mut paths = match Pattern::parse(text, Dialect::Glob) {
        Ok(pattern) if pattern.has_wildcard() => pattern.search(&pattern.base, most).paths,
        Ok(pattern) => vec![pattern.base],
        Err(_) => Vec::new(),
    };
    paths.sort();
    paths
}

/// A component without its backslashes, unless it holds a wildcard.
fn as_literal(name: &OsStr) -> Option<PathBuf> {
    let (mut bytes, mut literal) = (name.as_encoded_bytes().iter(), Vec::new());
    while let Some(&byte) = bytes.next() {
        match byte {
            b'*' | b'?' | b'[' => return None,
            b'\\' if cfg!(unix) => literal.push(*bytes.next().unwrap_or(&byte)),
            _ => literal.push(byte),
        }
    }
    Some(from_bytes(&literal).into())
}
