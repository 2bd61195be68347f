//! Resolving a path as the kernel does, while noting each symlink on the way.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::{fmt, fs, io};

use crate::boundary::{Kind, Object, Place};
use crate::paths::climbs_out;
use crate::text::quote;

/// Linux follows no more than this in one lookup.
const MOST_LINKS: usize = 40;

/// What one name in a directory is, and where it points if it is a symlink.
pub(crate) type Sighting = (Object, Option<PathBuf>);

type Look<'a> = dyn FnMut(&Path) -> io::Result<Sighting> + 'a;

pub(crate) fn look(path: &Path) -> io::Result<Sighting> {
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
    pub(crate) dot_dots: Vec<DotDotAfterSymlink>,
}

/// A symlink that a later `..` steps back out of. It moves the result, wherever it lies.
#[derive(Clone, Debug)]
pub(crate) struct DotDotAfterSymlink {
    pub(crate) link: PathBuf,
    /// Where the path would lead with a directory in the link's place.
    pub(crate) otherwise: PathBuf,
}

impl DotDotAfterSymlink {
    fn new(link: &Path, rest: &Path) -> Self {
        let mut otherwise = link.to_owned();
        for component in rest.components() {
            match component {
                Component::ParentDir => drop(otherwise.pop()),
                _ => otherwise.push(component),
            }
        }
        Self { link: link.to_owned(), otherwise }
    }
}

/// A `..` follows this path, which is no directory. That does not count as absence: a run that
/// removed the directory has left in place what the whole path used to lead to.
#[derive(Debug)]
struct DotDotAfterMissing(PathBuf);

impl fmt::Display for DotDotAfterMissing {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "`..` follows {}, where there is no directory", quote(&self.0))
    }
}

impl std::error::Error for DotDotAfterMissing {}

pub(crate) fn is_dot_dot_after_missing(cause: &io::Error) -> bool {
    cause.get_ref().is_some_and(|inner| inner.is::<DotDotAfterMissing>())
}

/// Resolves an absolute path one component at a time, asking `look` about each.
pub(crate) fn walk(path: &Path, follow_last: bool, look: &mut Look<'_>) -> io::Result<Found> {
    walk_on(Found::default(), path, follow_last, look)
}

/// For a path where nothing can exist, such as `file/name`: the last place that the walk reaches,
/// and the symlinks on the way there.
fn to_dead_end(path: &Path) -> io::Result<Found> {
    let mut end = Found::default();
    let walked = walk(path, true, &mut |step: &Path| {
        (end.path, end.object, end.missing) = (step.to_owned(), None, 1);
        let (object, target) = look(step)?;
        (end.object, end.missing) = (Some(object), 0);
        if target.is_some() {
            end.links.push(Place { path: step.to_owned(), object });
        }
        Ok((object, target))
    });
    match walked {
        Err(cause) if is_absent(&cause) || is_dot_dot_after_missing(&cause) => respell(end),
        outcome => outcome,
    }
}

/// How far a path can be followed.
pub(crate) struct Reach {
    pub(crate) found: Found,
    /// `found` is not the path, but what keeps the path absent: a file that stands in place of a
    /// directory, or a missing directory that `..` follows.
    pub(crate) is_dead_end: bool,
}

/// Goes on from where an earlier walk ended.
fn walk_on(
    mut found: Found,
    path: &Path,
    follow_last: bool,
    look: &mut Look<'_>,
) -> io::Result<Found> {
    let mut rest = Cow::Borrowed(path);
    found.path.reserve(path.as_os_str().len());
    'restart: loop {
        let mut components = rest.components();
        while let Some(component) = components.next() {
            if found.object.take().is_some_and(|object| object.kind != Kind::Directory) {
                return Err(
                    match components.chain([component]).any(|c| c == Component::ParentDir) {
                        true => io::Error::other(DotDotAfterMissing(found.path)),
                        false => io::ErrorKind::NotADirectory.into(),
                    },
                );
            }
            match component {
                Component::CurDir => {}
                Component::ParentDir if found.missing > 0 => {
                    return Err(io::Error::other(DotDotAfterMissing(found.path)));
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
                    if climbs_out(components.as_path()) {
                        found
                            .dot_dots
                            .push(DotDotAfterSymlink::new(&found.path, components.as_path()));
                    }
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
        #[cfg(target_os = "macos")]
        {
            spelled = crate::boundary::macos::data_volume::shorten(Path::new("/"), spelled)?;
        }
        spelled.extend(path.components().skip(existing.components().count()));
        Ok(spelled)
    };
    if cfg!(any(windows, target_os = "macos")) {
        let is_link = found.object.is_some_and(|object| object.kind == Kind::Symlink);
        found.path = on_disk(&found.path, found.missing + usize::from(is_link))?;
        for link in &mut found.links {
            link.path = on_disk(&link.path, 1)?;
        }
        for DotDotAfterSymlink { link, .. } in &mut found.dot_dots {
            *link = on_disk(link, 1)?;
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
pub(crate) struct Resolver(RefCell<ResolverMemory>);

#[derive(Default)]
struct ResolverMemory {
    directories: BTreeMap<OsString, Object>,
    /// The last path's parent, as spelled and as found. Consecutive rules often share it.
    parent: Option<(OsString, Found)>,
    dot_dots: BTreeMap<PathBuf, PathBuf>,
}

impl ResolverMemory {
    fn walk(&mut self, path: &Path) -> io::Result<Found> {
        let look_once = &mut |step: &Path| {
            if let Some(&object) = self.directories.get(step.as_os_str()) {
                return Ok((object, None));
            }
            let entry = look(step)?;
            if entry.0.kind == Kind::Directory {
                self.directories.insert(step.into(), entry.0);
            }
            Ok(entry)
        };
        let mut components = path.components();
        let Some(Component::Normal(name)) = components.next_back() else {
            return walk(path, true, look_once);
        };
        let spelled = components.as_path();
        let parent = match &mut self.parent {
            Some((last, found)) if last == spelled.as_os_str() => found,
            slot => &mut slot.insert((spelled.into(), walk(spelled, true, &mut *look_once)?)).1,
        };
        if !parent.dot_dots.is_empty() {
            return walk(path, true, look_once);
        }
        walk_on(parent.clone(), name.as_ref(), true, look_once)
    }
}

impl Resolver {
    pub(crate) fn find(&self, path: &Path) -> io::Result<Found> {
        let mut memory = self.0.borrow_mut();
        let found = memory.walk(path)?;
        for DotDotAfterSymlink { link, .. } in &found.dot_dots {
            memory.dot_dots.entry(link.clone()).or_insert_with(|| path.to_owned());
        }
        Ok(found)
    }

    /// As `find`, but where the path cannot exist it gives what is in the way.
    pub(crate) fn reach(&self, path: &Path) -> io::Result<Reach> {
        match self.find(path) {
            Err(cause) if is_absent(&cause) || is_dot_dot_after_missing(&cause) => {
                Ok(Reach { found: to_dead_end(path)?, is_dead_end: true })
            }
            outcome => Ok(Reach { found: outcome?, is_dead_end: false }),
        }
    }

    /// Each symlink that a `..` has stepped back out of, with the first path that did so.
    pub(crate) fn into_dot_dots(self) -> BTreeMap<PathBuf, PathBuf> {
        self.0.into_inner().dot_dots
    }

    /// The place that a path leads to, if something of that kind is there. This takes a failure
    /// for absence, so it serves only where leaving the path out allows the command less.
    pub(crate) fn optional(&self, path: &Path, kinds: &[Kind]) -> Option<Place> {
        let Found { path, object, .. } = self.find(path).ok()?;
        object.filter(|object| kinds.contains(&object.kind)).map(|object| Place { path, object })
    }
}

/// Whether an error only says that nothing is there.
pub(crate) fn is_absent(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Tells absence, which gives `None`, from every other failure.
pub(crate) fn unless_absent<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(cause) if is_absent(&cause) => Ok(None),
        outcome => outcome.map(Some),
    }
}
