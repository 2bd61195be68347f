//! uv, pnpm, bun, conda and pixi install a package as hard links to a cache that all projects share.
//! A write through such a link changes every other project, and no boundary can tell. So before the
//! command starts, each environment that it could change gets copies of its own.

mod copy;
mod search;
mod stamp;

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, Result};
use crate::host::permissions::{belongs_to_another, can_write};
use crate::host::unless_absent;
use crate::plan::Plan;
use crate::text::quote;

/// A device and an inode number.
type FileId = (u64, u64);

/// Gives the environments their own copies, and returns a line that says so. `say` shows progress.
pub(super) fn replace(plan: &Plan, say: fn(&str)) -> Result<Option<String>> {
    let (mut changed, mut count) = (Vec::new(), 0);
    let mut linked_within_root = None;
    for environment in search::unstamped(plan) {
        let mut work = || -> io::Result<usize> {
            let top = copy::lock(&environment)?;
            let contents = Contents::of(&environment)?;
            let (files, is_complete) = to_copy(plan, &contents, &mut linked_within_root);
            copy::replace_all(&top, &environment, &files, &contents.leftovers, say)?;
            // Without a stamp, the next launch is only slower.
            let _ = stamp::write(&top, &contents, (!is_complete).then_some(plan));
            Ok(files.len())
        };
        let copied = unless_absent(work()).map_err(|cause| refusal(&environment, cause))?;
        match copied {
            Some(0) => {}
            Some(copied) => {
                count += copied;
                changed.push(quote(&environment).to_string());
            }
            None if !environment.exists() => {}
            None => return Err(refusal(&environment, copy::changed_meanwhile())),
        }
    }
    let environments = changed.join(", ");
    Ok((count > 0).then(|| {
        format!(
            "replaced the hard links in {environments} with copies ({count} in all), so that an \
             edit there cannot change a cache or another project"
        )
    }))
}

/// The environments in which a launch would replace hard links. This changes nothing.
pub(crate) fn pending(plan: &Plan) -> Vec<PathBuf> {
    let (mut environments, mut linked_within_root) = (search::unstamped(plan), None);
    environments.retain(|environment| {
        let files = |contents| to_copy(plan, &contents, &mut linked_within_root).0.len();
        !matches!(Contents::of(environment).map(files), Ok(0))
    });
    environments
}

fn refusal(environment: &Path, cause: io::Error) -> Error {
    let name = quote(environment);
    let first = match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space, or ".into(),
        io::ErrorKind::PermissionDenied => format!("run chmod -R u+rwX {name}, or "),
        _ => String::new(),
    };
    let action = format_args!("replace the hard links in {name} with copies");
    Error::os(ErrorKind::Path, &action, cause).and(format_args!(
        "{first}add --protect {name}, or add --write {name} to let an edit there change other \
         projects too"
    ))
}

/// The files through which the command could change something outside the root. The flag is false
/// if this launch's root or rules spare a file that another launch would have to copy.
fn to_copy<'a>(
    plan: &Plan,
    contents: &'a Contents,
    linked_within_root: &mut Option<HashSet<FileId>>,
) -> (Vec<&'a (PathBuf, Metadata)>, bool) {
    let mut files: Vec<&(PathBuf, Metadata)> = contents.linked.iter().collect();
    let linked_within = with_every_name(files.iter().copied());
    files.retain(|(_, data)| !linked_within.contains(&id(data)));
    let count = files.len();
    // pnpm and bun link a dependency on a local directory to its source, so that edits show at once.
    if !files.is_empty() {
        let harmless = linked_within_root.get_or_insert_with(|| {
            let all = Contents::of(&plan.root).map_or(Vec::new(), |contents| contents.linked);
            with_every_name(all.iter().filter(|(path, _)| is_granted(plan, path)))
        });
        files.retain(|(_, data)| !harmless.contains(&id(data)));
    }
    let named: Vec<&PathBuf> =
        plan.named.iter().filter(|it| it.starts_with(&contents.top)).collect();
    files.retain(|(path, _)| {
        is_granted(plan, path)
            && !named.iter().any(|named| path.starts_with(named))
            && (!belongs_to_another(path) || can_write(path))
    });
    let is_complete = files.len() == count;
    (files, is_complete)
}

/// The files whose names are all among these.
fn with_every_name<'a>(names: impl Iterator<Item = &'a (PathBuf, Metadata)>) -> HashSet<FileId> {
    let mut counts: HashMap<FileId, (u64, u64)> = HashMap::new();
    for (_, data) in names {
        let (seen, links) = counts.entry(id(data)).or_default();
        // Another launch may be replacing links, so the highest count is the safe one.
        (*seen, *links) = (*seen + 1, data.nlink().max(*links));
    }
    counts.into_iter().filter(|(_, (seen, links))| seen == links).map(|(id, _)| id).collect()
}

fn id(data: &Metadata) -> FileId {
    (data.dev(), data.ino())
}

fn is_granted(plan: &Plan, path: &Path) -> bool {
    plan.rule_for(path).is_some_and(|rule| rule.access.is_grant())
}

/// What a walk of a whole directory found. It follows no symlink, and leaves out `.git`.
#[derive(Default)]
struct Contents {
    top: PathBuf,
    directories: Vec<(PathBuf, Metadata)>,
    /// The regular files that have several names. Those of one directory are next to each other.
    linked: Vec<(PathBuf, Metadata)>,
    /// The unfinished copies of a launch that was killed.
    leftovers: Vec<PathBuf>,
    entries: usize,
}

impl Contents {
    fn of(top: &Path) -> io::Result<Self> {
        let mut contents = Self { top: top.to_owned(), ..Self::default() };
        let mut pending = vec![(top.to_owned(), top.symlink_metadata()?)];
        while let Some((directory, data)) = pending.pop() {
            match unless_absent(contents.add(&directory, &mut pending)) {
                // The command cannot enter that directory either.
                Err(cause)
                    if cause.kind() == io::ErrorKind::PermissionDenied
                        && belongs_to_another(&directory) => {}
                listed => drop(listed?),
            }
            contents.directories.push((directory, data));
        }
        Ok(contents)
    }

    fn add(&mut self, directory: &Path, pending: &mut Vec<(PathBuf, Metadata)>) -> io::Result<()> {
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let name = entry.file_name();
            let Some(data) = unless_absent(entry.metadata())? else { continue };
            self.entries += 1;
            if data.is_dir() && name != ".git" && name != stamp::NAME {
                pending.push((entry.path(), data));
            } else if name.as_encoded_bytes().starts_with(copy::UNFINISHED.as_bytes()) {
                self.leftovers.push(entry.path());
            } else if data.is_file() && data.nlink() > 1 {
                self.linked.push((entry.path(), data));
            }
        }
        Ok(())
    }
}
