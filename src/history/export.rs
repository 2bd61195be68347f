//! Writing a snapshot's files, or a run's discarded files, into a directory.

use std::fs;
use std::path::{Path, PathBuf};

use super::apply::{Apply, Destination};
use super::checkout::{History, resolve};
use super::confine::on_confined_threads;
use super::directory::normalize;
use super::migrate;
use super::progress::{Meter, Progress};
use super::state::{State, with_entries};
use super::store::id::SnapshotName;
use super::store::objects::Objects;
use super::store::room::Needed;
use super::store::series::Series;
use super::store::snapshot::Picture;
use super::store::tree::{Content, Entry};
use crate::error::{Result, Step, error};
use crate::host::unless_absent;
use crate::text::{printable, quote};

impl History {
    /// Writes a snapshot's files into a new or empty directory, without set-ID bits.
    ///
    /// `id` may be a prefix that only one ID has. `paths`, which are relative to the root, limit
    /// what is written. A git directory outside the root is written only if it is among them, and
    /// then at its full path beneath `directory`.
    pub fn export(&self, id: &str, directory: impl AsRef<Path>, paths: &[PathBuf]) -> Result<()> {
        let (series, name) = self.snapshot(id)?;
        self.write_out(&series.file_of(&name), &self.root, directory.as_ref(), paths)
    }

    /// Writes what a watched run wrote outside its root into a new or empty directory, at the files'
    /// full paths. Without a number, it is the latest run.
    pub fn export_discarded(&self, run: Option<u64>, directory: impl AsRef<Path>) -> Result<()> {
        let (series, _, run) = self.run(run)?;
        let file = series.discarded_by(run.number);
        if !file.exists() {
            return Err(error!(
                Path,
                "nothing that run {} wrote outside its root was saved; name another run with --run",
                run.number
            ));
        }
        self.write_out(&file, "/".as_ref(), directory.as_ref(), &[])
    }

    fn write_out(
        &self,
        file: &Path,
        root: &Path,
        directory: &Path,
        paths: &[PathBuf],
    ) -> Result<()> {
        let (directory, meter) = (resolve(directory)?, Meter::new("exporting", self.progress));
        let listing = unless_absent(fs::read_dir(&directory))
            .step(format_args!("read {}", quote(&directory)))?;
        if listing.is_some_and(|mut it| it.next().is_some()) {
            return Err(error!(
                Path,
                "{} is not empty; name a new or empty directory",
                quote(&directory)
            ));
        }
        let (picture, mut objects) = (Picture::read(file, root)?, Objects::open(&self.store)?);
        objects.sets_damage_aside = true;
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let state = State::new(&objects, picture, Some(&name));
        let top = on_confined_threads(&[&objects.path], || {
            let top = select(&state, root, paths)?;
            Needed::default()
                .check(&objects, vec![top.clone()], &meter)
                .map_err(|error| state.named_in(error))?;
            Ok(top)
        })?;
        fs::create_dir_all(&directory).step(format_args!("make {}", quote(&directory)))?;
        on_confined_threads(&[&directory], || {
            Apply::new(&state, Destination::Export, &meter).run(&directory, None, &top)
        })
    }
}

/// As `History::export`, for the path of a snapshot's file. `locate` gives the paths to write.
pub(crate) fn export_file(
    file: &Path,
    directory: &Path,
    locate: impl Fn(&History) -> Result<Vec<PathBuf>>,
    progress: fn(Progress),
) -> Result<()> {
    let file = resolve(file)?;
    let name = file.file_name().and_then(|name| SnapshotName::named(name.to_str()?));
    let series = file.parent().map(|path| Series { path: path.to_owned() });
    let Some((name, series)) = name.zip(series).filter(|(_, series)| series.path.is_dir()) else {
        return Err(error!(
            Path,
            "{} is no snapshot; inbounds snapshots --json gives their paths",
            quote(&file)
        ));
    };
    series.exists()?;
    migrate::bring_up_to_date(&series, None, progress)?;
    let root = series
        .checkout()?
        .and_then(|it| it.root)
        .map_or_else(|| series.path.clone(), |it| it.0.into());
    let history = History { store: series.store().to_owned(), root, progress };
    // A checkpoint gets another name when a launch starts from it.
    let name = series.snapshots()?.into_iter().find(|it| it.id == name.id).unwrap_or(name);
    history.write_out(&series.file_of(&name), &history.root, directory, &locate(&history)?)
}

/// The directory that holds the named paths, and the directories above them as they were saved.
fn select(state: &State<'_>, root: &Path, paths: &[PathBuf]) -> Result<Entry> {
    let mut paths: Vec<PathBuf> = paths.iter().map(|path| normalize(&root.join(path))).collect();
    if paths.is_empty() && state.picture.summary.repository_only {
        paths.extend(state.picture.trees.keys().cloned());
    }
    let (objects, mut top) = (state.objects, state.entry(root)?);
    let empty = objects.remember(Vec::new());
    if top.is_some() && (paths.is_empty() || paths.iter().any(|path| path == root)) {
        paths.retain(|path| !path.starts_with(root));
    } else {
        top = top.map(|it| it.with_tree(empty));
    }
    let mut entries = std::collections::BTreeMap::new();
    for path in paths
        .iter()
        .filter(|path| !paths.iter().any(|other| *path != other && path.starts_with(other)))
    {
        let entry = state
            .entry(path)?
            .filter(|it| !matches!(it.content, Content::LeftOut(_) | Content::Listing(_)));
        let entry = entry.ok_or_else(|| {
            error!(Path, "the snapshot lacks {}", printable(&quote(path).to_string()))
        })?;
        let start = if path.starts_with(root) { root } else { Path::new("/") };
        entries.insert(path.strip_prefix(start).unwrap_or(path), entry);
        for above in path.ancestors().skip(1).take_while(|above| *above != start) {
            entries.extend(
                above
                    .strip_prefix(start)
                    .ok()
                    .zip(state.entry(above)?.map(|it| it.with_tree(empty))),
            );
        }
    }
    with_entries(objects, top.as_ref(), &Vec::from_iter(entries), &|bytes| {
        Ok(objects.remember(bytes))
    })
}
