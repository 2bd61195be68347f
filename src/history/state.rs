//! A checkout at one moment, as trees that can be looked into.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::confine::locked;
use super::directory;
use super::store::content;
use super::store::objects::{Hash, Objects};
use super::store::snapshot::Picture;
use super::store::tree::{self, Content, Entry};
use crate::error::{Error, Result, Step};
use crate::text::quote;

#[derive(Clone)]
pub(super) struct State<'a> {
    pub(super) objects: &'a Objects,
    pub(super) picture: Picture,
    /// The ID of the snapshot, to name if an object is damaged.
    pub(super) id: Option<String>,
    /// It comes from a scan of the checkout, so some of its files may be only there.
    pub(super) is_live: bool,
    /// The trees that `entry` has passed through lately.
    recent: Arc<Mutex<HashMap<Hash, Arc<Vec<Entry>>>>>,
}

impl<'a> State<'a> {
    pub(super) fn new(objects: &'a Objects, picture: Picture, id: Option<&str>) -> Self {
        Self {
            objects,
            picture,
            id: id.map(str::to_owned),
            is_live: id.is_none(),
            recent: Arc::default(),
        }
    }

    /// Adds the snapshot's name to a failure to read from it.
    pub(super) fn named_in(&self, error: Error) -> Error {
        match &self.id {
            Some(id) => error.and(format_args!("the snapshot {id} needs it")),
            None => error,
        }
    }

    /// The entries of a directory. Anything else has none.
    pub(super) fn entries(&self, directory: Option<&Entry>) -> Result<Vec<Entry>> {
        entries_of(self.objects, directory).map_err(|error| self.named_in(error))
    }

    pub(super) fn entries_at(&self, path: &Path) -> Result<Vec<Entry>> {
        self.entries(self.entry(path)?.as_ref())
    }

    /// Whether an absolute path lies in one of the trees.
    pub(super) fn covers(&self, path: &Path) -> bool {
        self.picture.trees.keys().any(|top| path.starts_with(top))
    }

    /// The entry at an absolute path.
    pub(super) fn entry(&self, path: &Path) -> Result<Option<Entry>> {
        const MOST_RECENT: usize = 64;
        // A root can lie inside its git directory, so the deepest top counts.
        let mut tops = self.picture.trees.iter().rev();
        let found = tops.find_map(|(top, entry)| Some((path.strip_prefix(top).ok()?, entry)));
        let Some((rest, top)) = found else { return Ok(None) };
        let mut entry = top.clone();
        for name in rest {
            let Some(&hash) = entry.as_ref().and_then(Entry::tree) else { return Ok(None) };
            let mut recent = locked(&self.recent);
            if !recent.contains_key(&hash) {
                if recent.len() == MOST_RECENT {
                    recent.clear();
                }
                recent.insert(hash, Arc::new(self.entries(entry.as_ref())?));
            }
            entry = tree::find(&recent[&hash], name).cloned();
        }
        Ok(entry)
    }

    /// The content of the entry at `path`. `None` unless it is a file of at most `largest` bytes.
    pub(super) fn content(
        &self,
        path: &Path,
        entry: &Entry,
        largest: u64,
    ) -> Result<Option<Vec<u8>>> {
        let (Content::File(hash) | Content::Blocks(hash)) = &entry.content else { return Ok(None) };
        if entry.size > largest {
            return Ok(None);
        }
        if self.is_live && !self.objects.contains(hash) {
            let mut bytes = Vec::new();
            let read = directory::open_file_at(path)
                .and_then(|it| it.take(largest).read_to_end(&mut bytes));
            return read.step(format_args!("read {}", quote(path))).map(|_| Some(bytes));
        }
        let bytes = content::read(self.objects, &entry.content, entry.size);
        bytes.map(Some).map_err(|error| self.named_in(error))
    }

    /// The content of a small file, such as one of git's settings. It is empty if there is none.
    pub(super) fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let Some(entry) = self.entry(path)? else { return Ok(Vec::new()) };
        Ok(self.content(path, &entry, crate::host::git::config::LARGEST)?.unwrap_or_default())
    }
}

pub(super) fn entries_of(objects: &Objects, directory: Option<&Entry>) -> Result<Vec<Entry>> {
    let Some(hash) = directory.and_then(Entry::tree) else { return Ok(Vec::new()) };
    tree::parse(&objects.read(hash)?).ok_or_else(|| objects.damaged(hash, "is not a tree"))
}

/// A directory with more entries, given by their sorted paths from it. Each takes the place of what
/// was there. Directories on the way that are missing are made up, and are private.
pub(super) fn with_entries(
    objects: &Objects,
    directory: Option<&Entry>,
    added: &[(&Path, Entry)],
    store: &dyn Fn(Vec<u8>) -> Result<Hash>,
) -> Result<Entry> {
    let mut entries: std::collections::BTreeMap<_, _> =
        entries_of(objects, directory)?.into_iter().map(|it| (it.name.clone(), it)).collect();
    for group in added.chunk_by(|a, b| a.0.iter().next() == b.0.iter().next()) {
        let Some(name) = group[0].0.iter().next() else { continue };
        let rest =
            group.iter().filter_map(|(path, it)| Some((path.strip_prefix(name).ok()?, it.clone())));
        let mut rest: Vec<(&Path, Entry)> = rest.collect();
        let mut entry = entries.remove(name);
        if rest[0].0.as_os_str().is_empty() {
            entry = Some(rest.remove(0).1);
        }
        if !rest.is_empty() {
            entry = Some(with_entries(objects, entry.as_ref(), &rest, store)?);
        }
        entries.extend(entry.map(|it| (name.to_owned(), Entry { name: name.to_owned(), ..it })));
    }
    let hash = store(tree::encode(&entries.into_values().collect::<Vec<Entry>>()))?;
    Ok(match directory.filter(|it| it.tree().is_some()) {
        Some(directory) => directory.with_tree(hash),
        None => Entry::bare(OsStr::new("top"), Content::Directory(hash), 0o40700),
    })
}
