//! Git's refs, read from their files. A ref has the same value whether it is loose or packed.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Component, Path, PathBuf};

use super::cursor::Cursor;
use super::reftable::{RefValue, Reftable};
use crate::text::from_bytes;

/// The directories in `refs` that belong to one work tree, and not to the repository.
pub(super) const PRIVATE_REFS: [&str; 3] = ["bisect", "rewritten", "worktree"];

pub(super) const STASH: &str = "refs/stash";

/// A ref that has another value than in the snapshot.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RefChange {
    /// The full name, such as `refs/heads/main`, or `HEAD`.
    pub name: String,
    /// In the snapshot: an object's name, or for a symbolic ref the name of another ref.
    pub before: Option<String>,
    /// In the checkout, likewise.
    pub after: Option<String>,
    /// The change in words, such as `3 new commits`.
    pub detail: String,
}

/// A repository's refs, with the `HEAD` of one work tree.
#[derive(Default, PartialEq)]
pub(super) struct Refs(pub(super) BTreeMap<PathBuf, RefValue>);

impl Refs {
    /// `common` is the git directory with the refs, and `own` the one with the work tree's `HEAD`.
    pub(super) fn read(cursor: &mut Cursor, common: &Path, own: Option<&Path>) -> io::Result<Self> {
        let mut refs = match Reftable::read(cursor, common)? {
            Some(stack) => Self(stack.refs),
            None => Self::read_files(cursor, common)?,
        };
        refs.0.retain(|name, _| is_shared(name));
        if let Some(own) = own {
            refs.0.extend(read_head(cursor, own)?.map(|head| ("HEAD".into(), head)));
        }
        Ok(refs)
    }

    /// The refs in a reftable that belong to one work tree, such as `HEAD` and `CHERRY_PICK_HEAD`.
    pub(super) fn read_private(cursor: &mut Cursor, own: &Path) -> io::Result<Self> {
        let mut refs = Reftable::read(cursor, own)?.unwrap_or_default().refs;
        refs.retain(|name, _| !is_shared(name));
        Ok(Self(refs))
    }

    fn read_files(cursor: &mut Cursor, common: &Path) -> io::Result<Self> {
        let mut refs = BTreeMap::new();
        let packed = cursor.read(&common.join("packed-refs"))?.unwrap_or_default();
        for line in packed.split(|&byte| byte == b'\n') {
            let mut words = line.splitn(2, |&byte| byte == b' ');
            let value = words.next().and_then(parse);
            refs.extend(words.next().and_then(ref_name).zip(value));
        }
        let mut pending = cursor.entries(&common.join("refs"))?;

        while let Some(path) = pending.pop() {
            let Some(content) = cursor.read(&path)? else {
                pending.extend(cursor.entries(&path)?);
                continue;
            };
            let name = path.strip_prefix(common).unwrap_or(&path).as_os_str().as_encoded_bytes();
            // A loose ref overrides the packed one even if it is damaged.
            match (ref_name(name), parse(&content)) {
                (Some(name), Some(value)) => drop(refs.insert(name, value)),
                (Some(name), None) => drop(refs.remove(&name)),
                (None, _) => {}
            }
        }
        Ok(Self(refs))
    }

    /// The branch that `HEAD` names.
    pub(super) fn branch(&self) -> Option<PathBuf> {
        ref_name(self.0.get(Path::new("HEAD"))?)
    }

    /// The commit at `HEAD`.
    pub(super) fn commit(&self) -> Option<String> {
        self.0.get(&self.branch().unwrap_or("HEAD".into())).map(|value| text(value))
    }

    /// The names of the refs whose values differ.
    pub(super) fn differing<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a Path> {
        let names = self.0.keys().chain(other.0.keys());
        names.filter(|&name| self.0.get(name) != other.0.get(name)).map(PathBuf::as_path).collect()
    }
}

/// Whether a ref belongs to the repository, and not to one work tree.
fn is_shared(name: &Path) -> bool {
    let rest = name.strip_prefix("refs");
    rest.is_ok_and(|rest| !PRIVATE_REFS.iter().any(|private| rest.starts_with(private)))
}

fn read_head(cursor: &mut Cursor, git_directory: &Path) -> io::Result<Option<RefValue>> {
    // Beside a reftable, the file names no ref.
    match cursor.read(&git_directory.join("HEAD"))?.as_deref().and_then(parse) {
        None => Ok(Refs::read_private(cursor, git_directory)?.0.remove(Path::new("HEAD"))),
        head => Ok(head),
    }
}

/// The branch that a work tree has checked out, or that it returns to after a rebase.
pub(super) fn branches_in_use(cursor: &mut Cursor, own: &Path) -> io::Result<Vec<PathBuf>> {
    let mut names = Vec::from_iter(read_head(cursor, own)?);
    for file in ["rebase-merge/head-name", "rebase-apply/head-name"] {
        names.extend(cursor.read(&own.join(file))?);
    }
    Ok(names.iter().filter_map(|name| ref_name(name.trim_ascii_end())).collect())
}

pub(super) fn is_head_damaged(cursor: &mut Cursor, own: &Path) -> io::Result<bool> {
    let content = cursor.read(&own.join("HEAD"))?;
    Ok(content.is_some_and(|it| !it.starts_with(b"ref: refs/") && parse(&it).is_none()))
}

/// Git refuses the whole of `packed-refs` for one bad line.
pub(super) fn is_packed_damaged(cursor: &mut Cursor, common: &Path) -> io::Result<bool> {
    let packed = cursor.read(&common.join("packed-refs"))?.unwrap_or_default();
    let is_sound = |(index, line): (usize, &[u8])| {
        let first = line.split(|&byte| byte == b' ').next().unwrap_or_default();
        (index == 0 && line.starts_with(b"# pack-refs with:"))
            || (line.ends_with(b"\n") && parse(first.strip_prefix(b"^").unwrap_or(first)).is_some())
    };
    Ok(!packed.split_inclusive(|&byte| byte == b'\n').enumerate().all(is_sound))
}

/// The commits in the stash, which git keeps as the log of one ref. A reftable's logs are not read.
pub(super) fn stash_entries(cursor: &mut Cursor, common: &Path) -> io::Result<Vec<String>> {
    let log = cursor.read(&common.join("logs").join(STASH))?.unwrap_or_default();
    let commit = |line: &[u8]| line.split(|&byte| byte == b' ').nth(1).and_then(parse);
    Ok(log.split(|&byte| byte == b'\n').filter_map(commit).map(|it| text(&it)).collect())
}

/// The value in a loose ref's file.
fn parse(content: &[u8]) -> Option<RefValue> {
    let content = content.trim_ascii();
    if let Some(name) = content.strip_prefix(b"ref:") {
        return ref_name(name.trim_ascii()).map(|_| name.trim_ascii().to_vec());
    }
    let is_hash = matches!(content.len(), 40 | 64) && content.iter().all(u8::is_ascii_hexdigit);
    is_hash.then(|| content.to_vec())
}

/// The content of a loose ref's file.
pub(super) fn file_content(value: &[u8]) -> Vec<u8> {
    [if value.starts_with(b"refs/") { b"ref: " } else { &b""[..] }, value, b"\n"].concat()
}

/// A name that git could give a ref. As a path, it stays beneath `refs`.
pub(super) fn ref_name(bytes: &[u8]) -> Option<PathBuf> {
    let name = PathBuf::from(from_bytes(bytes));
    let is_plain = |part: Component<'_>| {
        let part = part.as_os_str().as_encoded_bytes();
        !part.starts_with(b".") && !part.ends_with(b".lock")
    };
    (bytes.starts_with(b"refs/") && name.components().all(is_plain)).then_some(name)
}

fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value).into_owned()
}

impl RefChange {
    /// The name as git shows it, such as `main` or `tags/v1`.
    pub(crate) fn short_name(&self) -> &str {
        let name = &self.name;
        name.strip_prefix("refs/heads/").or(name.strip_prefix("refs/")).unwrap_or(name)
    }

    /// The change to the stash, if it has lost entries. Its ref stays the same unless the newest went.
    pub(super) fn of_stash(
        before: &Refs,
        after: &Refs,
        old: &[String],
        new: &[String],
    ) -> Option<Self> {
        let dropped = old.iter().filter(|entry| !new.contains(entry));
        let dropped: Vec<&str> = dropped.filter_map(|entry| entry.get(..7)).collect();
        let detail = format!("dropped {}", dropped.join(", "));
        (!dropped.is_empty())
            .then(|| Self { detail, ..Self::new(STASH.as_ref(), before, after, &[]) })
    }

    /// `log` is the ref's reflog as it is now.
    pub(super) fn new(name: &Path, before: &Refs, after: &Refs, log: &[u8]) -> Self {
        let value = |refs: &Refs| refs.0.get(name).map(|value| text(value));
        let (before, after) = (value(before), value(after));
        let short = |value: &str| match value.strip_prefix("refs/") {
            Some(name) => name.strip_prefix("heads/").unwrap_or(name).to_owned(),
            None => value.chars().take(7).collect(),
        };
        let detail = match (&before, &after) {
            (Some(before), Some(after)) => match count_commits(&text(log), before, after) {
                Some(1) => "1 new commit".to_owned(),
                Some(count) => format!("{count} new commits"),
                None => format!("now {}, was {}", short(after), short(before)),
            },
            (Some(before), None) => format!("deleted, was {}", short(before)),
            (None, after) => format!("new, at {}", short(after.as_deref().unwrap_or_default())),
        };
        Self { name: name.to_string_lossy().into_owned(), before, after, detail }
    }
}

/// How many commits lead from `before` to `after`, if the reflog shows that nothing else happened.
fn count_commits<'a>(log: &'a str, before: &str, mut after: &'a str) -> Option<usize> {
    for (count, line) in (1..).zip(log.lines().rev()) {
        let (values, message) = line.split_once('\t')?;
        let mut values = values.split(' ');
        let (old, new) = (values.next()?, values.next()?);
        let adds_one =
            ["commit:", "cherry-pick:", "revert:"].iter().any(|it| message.starts_with(it));
        if new != after || !adds_one {
            return None;
        }
        if old == before {
            return Some(count);
        }
        after = old;
    }
    None
}
