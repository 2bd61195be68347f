//! Resolving a path as the kernel does, while noting each symlink on the way.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Place;

/// Linux follows no more than this in one lookup.
const MOST_LINKS: usize = 40;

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

/// What one name in a directory is, and where it points if it is a symlink.
pub(crate) type Entry = (Object, Option<PathBuf>);

pub(crate) fn look(path: &Path) -> io::Result<Entry> {
    let object = Object::of(&fs::symlink_metadata(path)?);
    let target = (object.kind == Kind::Symlink).then(|| fs::read_link(path));
    Ok((object, target.transpose()?))
}

/// Where a path leads.
#[derive(Clone, Debug, Default)]
pub(crate) struct Found {
    pub(crate) path: PathBuf,
    /// What is there, unless the path is missing.
    pub(crate) object: Option<Object>,
    /// How many of the last components do not exist.
    pub(crate) missing: usize,
    pub(crate) links: Vec<Place>,
}

/// Resolves an absolute path one component at a time, asking `look` about each.
pub(crate) fn walk(
    path: &Path,
    follow_last: bool,
    mut look: impl FnMut(&Path) -> io::Result<Entry>,
) -> io::Result<Found> {
    let (mut found, mut rest) = (Found::default(), Cow::Borrowed(path));
    found.path.reserve(path.as_os_str().len());
    'restart: loop {
        let mut components = rest.components();
        while let Some(component) = components.next() {
            if found.object.take().is_some_and(|object| object.kind != Kind::Directory) {
                return Err(io::ErrorKind::NotADirectory.into());
            }
            match component {
                Component::CurDir => {}
                Component::ParentDir if found.missing > 0 => {
                    return Err(io::ErrorKind::NotFound.into());
                }
                Component::ParentDir => drop(found.path.pop()),
                _ => found.path.push(component),
            }
            if !matches!(component, Component::Normal(_)) {
                continue;
            }
            if found.missing > 0 {
                found.missing += 1;
                continue;
            }
            match look(&found.path) {
                Ok((object, Some(target)))
                    if follow_last || components.clone().next().is_some() =>
                {
                    if found.links.len() == MOST_LINKS {
                        return Err(io::Error::other("too many levels of symbolic links"));
                    }
                    found.links.push(Place { path: found.path.clone(), object });
                    found.path.pop();
                    rest = target.join(components.as_path()).into();
                    continue 'restart;
                }
                Ok((object, _)) => found.object = Some(object),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => found.missing = 1,
                Err(cause) => return Err(cause),
            }
        }
        if found.missing == 0 && found.object.is_none() {
            found.object = Some(look(&found.path)?.0);
        }
        return respell(found);
    }
}

/// Where names ignore case, gives the part that exists its spelling on disk.
fn respell(mut found: Found) -> io::Result<Found> {
    let on_disk = |path: &Path, keep: usize| -> io::Result<PathBuf> {
        let existing = path.ancestors().nth(keep).unwrap_or(path);
        let mut spelled = without_verbatim_prefix(fs::canonicalize(existing)?);
        spelled.extend(path.components().skip(existing.components().count()));
        Ok(spelled)
    };
    if cfg!(any(windows, target_os = "macos")) {
        let is_link = found.object.is_some_and(|object| object.kind == Kind::Symlink);
        found.path = on_disk(&found.path, found.missing + usize::from(is_link))?;
        for link in &mut found.links {
            link.path = on_disk(&link.path, 1)?;
        }
    }
    Ok(found)
}

fn without_verbatim_prefix(path: PathBuf) -> PathBuf {
    match path.to_str().and_then(|text| text.strip_prefix(r"\\?\")) {
        Some(plain) => plain.strip_prefix("UNC").map_or(plain.into(), |s| format!(r"\{s}").into()),
        None => path,
    }
}

/// Resolves the host's paths, and looks at each directory once however many rules share it.
#[derive(Default)]
pub(crate) struct Resolver {
    directories: BTreeMap<OsString, Object>,
}

impl Resolver {
    pub(crate) fn find(&mut self, path: &Path) -> io::Result<Found> {
        walk(path, true, |step| {
            if let Some(&object) = self.directories.get(step.as_os_str()) {
                return Ok((object, None));
            }
            let entry = look(step)?;
            if entry.0.kind == Kind::Directory {
                self.directories.insert(step.into(), entry.0);
            }
            Ok(entry)
        })
    }

    /// The place that a path leads to, if something of that kind is there.
    pub(crate) fn existing(&mut self, path: &Path, kinds: &[Kind]) -> Option<Place> {
        let Found { path, object, .. } = self.find(path).ok()?;
        object.filter(|object| kinds.contains(&object.kind)).map(|object| Place { path, object })
    }
}

/// Whether an error only says that nothing is there.
pub(crate) fn is_absent(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// A resolved path, as it is compared.
fn key(path: &Path) -> Cow<'_, [u8]> {
    if cfg!(windows) {
        return path.to_string_lossy().to_uppercase().replace('\\', "/").into_bytes().into();
    }
    path.as_os_str().as_encoded_bytes().into()
}

/// Orders resolved paths so that everything beneath a path comes right after it.
pub(crate) fn order(a: &Path, b: &Path) -> Ordering {
    let (a, b) = (key(a), key(b));
    match a.iter().zip(b.iter()).find(|(x, y)| x != y) {
        Some((&x, &y)) => (x != b'/', x).cmp(&(y != b'/', y)),
        None => a.len().cmp(&b.len()),
    }
}

pub(crate) fn same(a: &Path, b: &Path) -> bool {
    key(a) == key(b)
}

/// Whether the resolved `path` is `tree` or lies beneath it.
pub(crate) fn within(path: &Path, tree: &Path) -> bool {
    let (path, tree) = (key(path), key(tree));
    let rest = path.strip_prefix(&*tree);
    rest.is_some_and(|rest| matches!(rest, [] | [b'/', ..]) || tree.ends_with(b"/"))
}

/// Makes a user's path absolute: `~` is the home directory, and the rest is relative to the root.
pub(crate) fn anchor(
    path: &Path,
    root: &Path,
    home: Option<&Path>,
) -> Result<PathBuf, &'static str> {
    match path.strip_prefix("~") {
        _ if path.as_os_str().is_empty() => Err("the path is empty; is a variable unset?"),
        Ok(rest) => Ok(home.ok_or("there is no home directory; set HOME")?.join(rest)),
        Err(_) if path.is_absolute() => Ok(path.to_owned()),
        Err(_)
            if path.has_root()
                || matches!(path.components().next(), Some(Component::Prefix(_))) =>
        {
            Err("it needs both a drive letter and a leading backslash, or neither")
        }
        Err(_) => Ok(root.join(path)),
    }
}

/// Whether a relative path climbs out of the directory that it starts from.
pub(crate) fn climbs_out(path: &Path) -> bool {
    let depth = path.components().try_fold(0_usize, |depth, component| match component {
        Component::ParentDir => depth.checked_sub(1),
        Component::Normal(_) => Some(depth + 1),
        _ => Some(depth),
    });
    path.is_relative() && !path.starts_with("~") && depth.is_none()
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
    io::Read::read_to_end(&mut io::Read::take(file, largest), &mut bytes).ok()?;
    Some(bytes)
}
