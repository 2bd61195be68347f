//! A private copy of the few files that git needs to read a repository as some state has it. The
//! configuration there is ours, so it names no program. The objects are those of the real repository.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::program::{Call, Git};
use super::repository::Repository;
use crate::error::{Result, Step};
use crate::history::apply::{Apply, Destination};
use crate::history::compare;
use crate::history::progress::Meter;
use crate::history::state::{State, with_entries};
use crate::history::store::tree::{self, Content, Entry};
use crate::host::git::config::for_each_setting;
use crate::text::quote;

/// What holds the refs, in a git directory with the objects and in a work tree's own.
const REF_FILES: [&str; 6] =
    ["HEAD", "packed-refs", "refs", "reftable", "logs/HEAD", "logs/refs/stash"];

/// A file in a view, by its path from the view's top.
pub(crate) type ViewFile = (PathBuf, Entry);

pub(crate) struct View<'a> {
    git: &'a Git,
    pub(crate) repository: Repository,
    /// `None` until there is something to show.
    directory: Option<PathBuf>,
    shown: Option<Entry>,
    /// Where the `HEAD` of the run's work tree is, from the view's top. `None` if there is none.
    pub(super) own: Option<PathBuf>,
    pub(super) has_reftable: bool,
    /// The commit that was last asked for, with the files that git read it from.
    pub(super) last_commit: Option<(Vec<ViewFile>, Option<String>)>,
}

/// The lines of the configuration that say how a repository is stored.
pub(super) fn format_of(state: &State<'_>, common: &Path) -> Result<Vec<String>> {
    const WITHOUT_EFFECT_ON_REFS: [&str; 4] =
        ["worktreeConfig", "partialClone", "relativeWorktrees", "preciousObjects"];
    let mut lines = Vec::new();
    for_each_setting(&state.read(&common.join("config"))?, |line| {
        let is_extension = line.section.eq_ignore_ascii_case(b"extensions")
            && !WITHOUT_EFFECT_ON_REFS.iter().any(|key| line.is("extensions", key));
        let [key, value] = [line.key, line.value].map(|text| {
            text.iter()
                .filter(|it| it.is_ascii_alphanumeric())
                .map(|&it| char::from(it.to_ascii_lowercase()))
                .collect::<String>()
        });
        if is_extension && !["sha1", "files"].contains(&&*value) {
            lines.push(format!("{key} = {value}\n"));
        }
    });
    lines.sort_unstable();
    Ok(lines)
}

impl<'a> View<'a> {
    pub(crate) fn new(git: &'a Git, repository: &Repository) -> Self {
        Self {
            git,
            repository: repository.clone(),
            last_commit: None,
            directory: None,
            shown: None,
            own: None,
            has_reftable: false,
        }
    }

    /// A new view of the same repository.
    pub(super) fn another(&self) -> Self {
        Self::new(self.git, &self.repository)
    }

    /// The files from which git reads the refs of every work tree. Two states with equal files have
    /// equal refs.
    pub(super) fn ref_files(&self, state: &State<'_>) -> Result<Vec<ViewFile>> {
        let common = &self.repository.common;
        let mut names: Vec<PathBuf> =
            REF_FILES.iter().chain(&["shallow"]).map(PathBuf::from).collect();
        let mut files = Vec::new();
        for record in state.entries_at(&common.join("worktrees"))? {
            let record = Path::new("worktrees").join(record.name);
            names.extend(REF_FILES.iter().chain(&["gitdir"]).map(|name| record.join(name)));
            files.push((record.join("commondir"), file(state, b"../..\n".to_vec())));
        }
        for name in names {
            files.extend(state.entry(&common.join(&name))?.map(|entry| (name, entry)));
        }
        let mut is_bare = false;
        for_each_setting(&state.read(&common.join("config"))?, |line| {
            is_bare |= line.is("core", "bare") && line.value == b"true";
        });
        let extensions = format_of(state, common)?.concat();
        let config = format!(
            "[core]\nrepositoryformatversion = 1\nbare = {is_bare}\n[extensions]\n{extensions}"
        );
        files.push(("config".into(), file(state, config.into_bytes())));
        files.push(("objects/.keep".into(), file(state, Vec::new())));
        Ok(files)
    }

    /// Makes the view hold these files of a state. Only those that differ from the last are written.
    pub(super) fn show(&mut self, state: &State<'_>, mut files: Vec<ViewFile>) -> Result<()> {
        let has = |path: &Path| files.iter().any(|(name, _)| name == path);
        let own = self
            .repository
            .own
            .as_ref()
            .and_then(|it| it.strip_prefix(&self.repository.common).ok());
        self.own = own.filter(|it| has(&it.join("HEAD"))).map(Path::to_owned);
        self.has_reftable = has("reftable".as_ref());
        if state.is_live {
            self.read_from_checkout(state, &mut files)?;
        }
        // The sort is stable, so a file that was read from the checkout comes after its original.
        files.sort_by(|a, b| a.0.cmp(&b.0));
        let mut files: Vec<(&Path, Entry)> =
            files.iter().rev().map(|(path, it)| (path.as_path(), it.clone())).collect();
        files.dedup_by_key(|(path, _)| *path);
        files.reverse();
        let wanted =
            with_entries(state.objects, None, &files, &|bytes| Ok(state.objects.remember(bytes)));
        let wanted = wanted.map_err(|error| state.named_in(error))?;
        let directory = match &self.directory {
            Some(directory) => directory,
            None => {
                let path = self.git.new_path()?;
                std::fs::create_dir(&path).step(format_args!("make {}", quote(&path)))?;
                self.directory.insert(path)
            }
        };
        let meter = Meter::silent();
        Apply::new(state, Destination::Private, &meter).run(
            directory,
            self.shown.take().as_ref(),
            &wanted,
        )?;
        self.shown = Some(wanted);
        Ok(())
    }

    /// Adds the content of those files that only the checkout has.
    fn read_from_checkout(&self, state: &State<'_>, files: &mut Vec<ViewFile>) -> Result<()> {
        let common = &self.repository.common;
        for (name, entry) in files.clone() {
            compare::walk(
                [state, state],
                &mut common.join(name),
                [None, Some(&entry)],
                &mut |path, _, entry| {
                    if let Some(
                        entry @ Entry {
                            content: Content::File(hash) | Content::Blocks(hash), ..
                        },
                    ) = entry
                        && !state.objects.contains(hash)
                    {
                        let bytes = state.content(path, entry, u64::MAX)?.unwrap_or_default();
                        let name = path.strip_prefix(common).unwrap_or(path).to_owned();
                        files
                            .push((name, Entry { modified: entry.modified, ..file(state, bytes) }));
                    }
                    Ok(true)
                },
            )?;
        }
        Ok(())
    }

    /// The path in the view of a file that has this path from the git directory with the objects.
    pub(super) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.clone().unwrap_or_default().join(name)
    }

    /// A call of git that reads the view.
    pub(super) fn call(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Call<'a> {
        let mut call = self.git.call_in(&self.path(""));
        let variables = [
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_REF_PARANOIA", "1"),
        ];
        call.command
            .envs(variables)
            .env("GIT_DIR", self.path(self.own.clone().unwrap_or_default()));
        let real = self.repository.common.join("objects");
        if rustix::fs::access(&real, rustix::fs::Access::EXEC_OK).is_ok() && real.is_dir() {
            call.command
                .env("GIT_OBJECT_DIRECTORY", real)
                .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", self.path("objects"));
        }
        call.args(arguments)
    }

    /// The objects that a state has and the real repository has lost, as files for a view.
    pub(crate) fn lost_objects(&self, states: [&State<'_>; 2]) -> Result<Vec<ViewFile>> {
        let (common, mut lost) = (&self.repository.common, Vec::new());
        compare::walk_from(states, &common.join("objects"), &mut |path, old, new| {
            if let Some(old) = old.filter(|old| {
                old.is_file() && is_object(path) && new.is_none_or(|it| it.content != old.content)
            }) {
                lost.push((path.strip_prefix(common).unwrap_or(path).to_owned(), old.clone()));
            }
            Ok(old.is_some())
        })?;
        Ok(lost)
    }
}

/// Whether a file in a directory of objects is a loose object or a pack, and no index over them.
pub(super) fn is_object(path: &Path) -> bool {
    let [parent, name] = [path.parent().and_then(Path::file_name), path.file_name()]
        .map(|it| it.unwrap_or_default().as_encoded_bytes());
    (parent.len() == 2 && !name.starts_with(b"tmp"))
        || (parent == b"pack" && name.starts_with(b"pack-"))
}

/// An entry for content that is only in memory.
pub(super) fn file(state: &State<'_>, bytes: Vec<u8>) -> Entry {
    let size = bytes.len() as u64;
    Entry {
        size,
        ..tree::Entry::bare("new".as_ref(), Content::File(state.objects.remember(bytes)), 0o100644)
    }
}
