//! The object that lists one directory. It has a line for each entry, sorted by name:
//!
//! `KIND CONTENT MODE OWNER TIME SIZE LINKS ATTRIBUTES NAME`
//!
//! A `-` stands for nothing, and a `?` for what is unknown. Names, link targets and attributes are
//! percent-encoded.

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Display};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use rustix::fs::FileType;

use super::objects::Hash;
use crate::history::directory::{FileStatus, Time};
use crate::text::from_bytes;

const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b',').add(b'=');

/// Extended attributes, as names and values, sorted by name. An ACL is one of them.
pub(crate) type Attributes = Vec<(OsString, Vec<u8>)>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Entry {
    pub(crate) name: OsString,
    pub(crate) content: Content,
    /// With the file's type. It is 0 for what was left out without being looked at.
    pub(crate) mode: u32,
    /// `None` if it is unknown.
    pub(crate) owner: Option<(u32, u32)>,
    /// A directory has neither a time nor a size, since both change with every temporary file in it.
    pub(crate) modified: Time,
    pub(crate) size: u64,
    /// A number that the names of one file share, if it has several.
    pub(crate) links: Option<u64>,
    /// `None` if they are unknown.
    pub(crate) attributes: Option<Attributes>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Content {
    File(Hash),
    /// The hash is that of the list of a large file's blocks.
    Blocks(Hash),
    Symlink(OsString),
    Directory(Hash),
    /// A directory on which something is mounted.
    Mount(Hash),
    /// Dependencies that are too large to save. The hash is of their listing, and names no object.
    Listing(Hash),
    LeftOut(Reason),
}

/// Why an entry is not in a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reason {
    /// The plan keeps the command from changing it.
    Unchangeable,
    Cache,
    /// A socket, FIFO or device, or a mount that is not the checkout's.
    Special,
    Unreadable,
    /// It was removed or renamed after its directory was listed.
    Vanished,
    /// Another process kept changing it. It may be in the snapshot all the same, in a mixed state.
    Changing,
}

impl Reason {
    const WORDS: [(Self, &str); 6] = [
        (Self::Unchangeable, "unchangeable"),
        (Self::Cache, "cache"),
        (Self::Special, "special"),
        (Self::Unreadable, "unreadable"),
        (Self::Vanished, "vanished"),
        (Self::Changing, "changing"),
    ];

    pub(crate) fn word(self) -> &'static str {
        Self::WORDS[self as usize].1
    }

    pub(crate) fn named(word: &str) -> Option<Self> {
        Self::WORDS.iter().find(|(_, known)| *known == word).map(|(reason, _)| *reason)
    }
}

impl Entry {
    pub(in crate::history) fn new(name: &OsStr, content: Content, status: &FileStatus) -> Self {
        let is_file = matches!(content, Content::File(_) | Content::Blocks(_));
        let has_time = is_file || matches!(content, Content::Symlink(_));
        Self {
            owner: Some(status.owner),
            modified: if has_time { status.modified } else { (0, 0) },
            size: if is_file { status.size } else { 0 },
            links: (is_file && status.links > 1).then_some(status.inode),
            attributes: Some(Vec::new()),
            ..Self::bare(name, content, status.mode)
        }
    }

    /// An entry whose owner and attributes are unknown.
    pub(crate) fn bare(name: &OsStr, content: Content, mode: u32) -> Self {
        let (name, modified) = (name.to_owned(), (0, 0));
        Self { name, content, mode, owner: None, modified, size: 0, links: None, attributes: None }
    }

    pub(crate) fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode as _)
    }

    /// The tree of a directory that was saved.
    pub(crate) fn tree(&self) -> Option<&Hash> {
        match &self.content {
            Content::Directory(hash) | Content::Mount(hash) => Some(hash),
            _ => None,
        }
    }

    pub(crate) fn with_tree(&self, hash: Hash) -> Self {
        let is_mount = matches!(self.content, Content::Mount(_));
        let content = if is_mount { Content::Mount(hash) } else { Content::Directory(hash) };
        Self { content, ..self.clone() }
    }

    pub(crate) fn is_file(&self) -> bool {
        matches!(self.content, Content::File(_) | Content::Blocks(_))
    }

    pub(crate) fn is_left_out(&self) -> bool {
        matches!(self.content, Content::LeftOut(_))
    }

    pub(crate) fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split(' ');
        let mut next = || fields.next();
        let bytes = |text: &str| -> Vec<u8> { percent_decode_str(text).collect() };
        let content = match (next()?, next()?) {
            ("file", hash) => Content::File(hash.parse().ok()?),
            ("blocks", hash) => Content::Blocks(hash.parse().ok()?),
            ("symlink", target) => Content::Symlink(from_bytes(&bytes(target))),
            ("directory", hash) => Content::Directory(hash.parse().ok()?),
            ("mount", hash) => Content::Mount(hash.parse().ok()?),
            ("listing", hash) => Content::Listing(hash.parse().ok()?),
            ("left-out", reason) => Content::LeftOut(Reason::named(reason)?),
            _ => return None,
        };
        let mode = u32::from_str_radix(next()?, 8).ok()?;
        let owner = match next()? {
            "?" => None,
            owner => Some(pair(owner, ':')?),
        };
        let (modified, size) = (pair(next()?, '.')?, next()?.parse().ok()?);
        let links = match next()? {
            "-" => None,
            number => Some(number.parse().ok()?),
        };
        let attribute = |text: &str| {
            text.split_once('=').map(|(name, value)| (from_bytes(&bytes(name)), bytes(value)))
        };
        let attributes = match next()? {
            "?" => None,
            "-" => Some(Vec::new()),
            list => Some(list.split(',').map(attribute).collect::<Option<Attributes>>()?),
        };
        let name = bytes(next()?);
        // No name may lead out of its directory.
        if matches!(&name[..], b"" | b"." | b"..") || name.iter().any(|it| b"/\0".contains(it)) {
            return None;
        }
        let name = from_bytes(&name);
        Some(Self { name, content, mode, owner, modified, size, links, attributes })
    }
}

fn pair<A: std::str::FromStr, B: std::str::FromStr>(text: &str, between: char) -> Option<(A, B)> {
    let (first, second) = text.split_once(between)?;
    first.parse().ok().zip(second.parse().ok())
}

impl Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn escaped(text: &OsStr) -> impl Display {
            percent_encode(text.as_encoded_bytes(), ESCAPED)
        }
        match &self.content {
            Content::File(hash) => write!(out, "file {hash}"),
            Content::Blocks(hash) => write!(out, "blocks {hash}"),
            Content::Symlink(target) => write!(out, "symlink {}", escaped(target)),
            Content::Directory(hash) => write!(out, "directory {hash}"),
            Content::Mount(hash) => write!(out, "mount {hash}"),
            Content::Listing(hash) => write!(out, "listing {hash}"),
            Content::LeftOut(reason) => write!(out, "left-out {}", reason.word()),
        }?;
        match self.owner {
            Some((user, group)) => write!(out, " {:o} {user}:{group}", self.mode),
            None => write!(out, " {:o} ?", self.mode),
        }?;
        write!(out, " {}.{:09} {} ", self.modified.0, self.modified.1, self.size)?;
        match self.links {
            Some(number) => write!(out, "{number}"),
            None => out.write_str("-"),
        }?;
        match self.attributes.as_deref() {
            None => out.write_str(" ?")?,
            Some([]) => out.write_str(" -")?,
            Some(all) => {
                for (index, (name, value)) in all.iter().enumerate() {
                    let (before, name) = (if index == 0 { ' ' } else { ',' }, escaped(name));
                    write!(out, "{before}{name}={}", percent_encode(value, ESCAPED))?;
                }
            }
        }
        write!(out, " {}", escaped(&self.name))
    }
}

/// The entries must be sorted by name.
pub(crate) fn encode(entries: &[Entry]) -> Vec<u8> {
    use std::fmt::Write;
    let mut text = String::new();
    for entry in entries {
        let _ = writeln!(text, "{entry}");
    }
    text.into_bytes()
}

pub(crate) fn parse(bytes: &[u8]) -> Option<Vec<Entry>> {
    let entries: Vec<Entry> =
        str::from_utf8(bytes).ok()?.lines().map(Entry::parse).collect::<Option<_>>()?;
    entries.is_sorted_by(|a, b| a.name < b.name).then_some(entries)
}

/// The entry with this name, in a sorted list.
pub(crate) fn find(entries: &[Entry], name: impl AsRef<OsStr>) -> Option<&Entry> {
    let found = entries.binary_search_by(|entry| entry.name.as_os_str().cmp(name.as_ref()));
    found.ok().map(|index| &entries[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_never_changes_and_odd_bytes_survive_it() {
        let hash = blake3::hash(b"");
        let lines = format!(
            "file {hash} 100644 1:2 -5.000000007 0 9 user.a=%00%2C,user.b= %0A%20%25%FF\n\
             symlink ../a%20b 120777 ? 1.000000000 0 - ? link\n\
             left-out cache 40755 0:0 0.000000000 0 - - target\n"
        );
        let entries = parse(lines.as_bytes()).unwrap();
        assert_eq!(entries[0].name.as_encoded_bytes(), b"\n %\xff");
        assert_eq!(entries[0].attributes.as_ref().unwrap()[0].1, b"\0,");
        assert_eq!(encode(&entries), lines.as_bytes());
    }

    #[test]
    fn a_name_that_leads_elsewhere_or_comes_twice_is_refused() {
        for names in [&[".."][..], &["a%2Fb"], &[""], &["a", "a"], &["b", "a"]] {
            let lines = names.iter().map(|it| format!("left-out cache 0 ? 0.0 0 - ? {it}\n"));
            assert_eq!(parse(lines.collect::<String>().as_bytes()), None, "{names:?}");
        }
    }
}
