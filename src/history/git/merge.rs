//! Taking the run's changes out of the index and the configuration, entry by entry.
//!
//! Git edits a private copy, which then replaces the real file as any other file would.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::program::{halves, split};
use super::ref_choice::Circumstances;
use super::view::{self, View};
use crate::error::{Result, Step};
use crate::history::choose::{Three, Treatment, Verdict};
use crate::history::compare::{Relation, relation};
use crate::history::runs_later::is_ordinary_setting;
use crate::history::state::State;
use crate::history::store::tree::Entry;
use crate::text::quote;

/// For each key of a configuration its values, or for each path of an index its stages.
type Entries = BTreeMap<Vec<u8>, Vec<Vec<u8>>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Configuration,
    Index,
}

/// One of git's files in the three states.
pub(super) struct GitFile<'a> {
    format: Format,
    path: &'a Path,
    states: Three<&'a State<'a>>,
    files: Three<Option<Entry>>,
    /// `None` where git cannot read the file. They are all empty if the run did not change it.
    entries: Three<Option<Entries>>,
}

/// What becomes of the file.
pub(super) struct Merge {
    pub(super) treatment: Treatment,
    pub(super) has_conflict: bool,
    /// Some of the run's changes are not its own to take back.
    pub(super) leaves_some_alone: bool,
}

impl<'a> GitFile<'a> {
    pub(super) fn read(
        format: Format,
        path: &'a Path,
        states: Three<&'a State<'a>>,
        view: &mut View<'_>,
    ) -> Result<Self> {
        let [before, after, now] = states.map(|state| state.entry(path));
        let entries = [(); 3].map(|()| Some(Entries::new()));
        let mut file = Self { format, path, states, files: [before?, after?, now?], entries };
        if !file.verdict().remains() {
            return Ok(file);
        }
        for index in 0..3 {
            let content = |index: usize| file.files[index].as_ref().map(|it| &it.content);
            file.entries[index] =
                match (0..index).find(|&earlier| content(earlier) == content(index)) {
                    Some(earlier) => file.entries[earlier].clone(),
                    None => file.list(index, view)?,
                };
        }
        Ok(file)
    }

    fn verdict(&self) -> Verdict {
        Verdict::by(self.files.each_ref().map(Option::as_ref), |a, b| {
            relation(*a, *b) != Relation::Changed
        })
    }

    pub(super) fn is_readable(&self, index: usize) -> bool {
        self.entries[index].is_some()
    }

    /// Puts the file as one state has it in the view, and gives its path there.
    fn show(&self, index: usize, view: &mut View<'_>) -> Result<std::path::PathBuf> {
        let (state, common) = (self.states[index], view.repository.common.clone());
        let name = self.path.strip_prefix(&common).unwrap_or(self.path);
        let mut files = view.ref_files(state)?;
        if self.format == Format::Configuration {
            // The view's own configuration must stay ours.
            files.push(("edited".into(), view::file(state, state.read(self.path)?)));
            return view.show(state, files).map(|()| view.path("edited"));
        }
        let directory = name.parent().unwrap_or(name);
        let mut parts = state.entries_at(&common.join(directory))?;
        parts.retain(|it| it.name == "index" || it.name.as_bytes().starts_with(b"sharedindex."));
        files.extend(parts.into_iter().map(|it| (directory.join(&it.name), it)));
        view.show(state, files).map(|()| view.path(name))
    }

    fn list(&self, index: usize, view: &mut View<'_>) -> Result<Option<Entries>> {
        let (copy, mut entries) = (self.show(index, view)?, Entries::new());
        let call = match self.format {
            Format::Configuration => view.call(["config", "--list", "-z", "--file"]).args([copy]),
            Format::Index => view.call(["ls-files", "--stage", "-v", "-z"]),
        };
        let Some(listing) = call.answer()? else { return Ok(None) };
        for line in split(&listing, 0) {
            let (key, value) = match (self.format, halves(line, b'\n'), halves(line, b'\t')) {
                (Format::Configuration, (key, value), _) => (key, value.unwrap_or(b"true")),
                (Format::Index, _, (stage, path)) => (path.unwrap_or_default(), stage),
            };
            entries.entry(key.to_vec()).or_default().push(value.to_vec());
        }
        Ok(Some(entries))
    }

    /// With `may_edit` false, the treatment only says whether any of the run's changes is left.
    pub(super) fn merge(
        &self,
        circumstances: &Circumstances,
        may_edit: bool,
        view: &mut View<'_>,
    ) -> Result<Merge> {
        let mut merge =
            Merge { treatment: Treatment::Modes, has_conflict: false, leaves_some_alone: false };
        let [Some(before), Some(after), Some(now)] = &self.entries else {
            merge.treatment = Treatment::Whole;
            return Ok(merge);
        };
        let keys: BTreeSet<&Vec<u8>> = before.keys().chain(after.keys()).collect();
        let mut edits: Vec<(&[u8], &[Vec<u8>])> = Vec::new();
        for key in keys {
            let values = [before, after, now].map(|entries| entries.get(key));
            match Verdict::of(values) {
                Verdict::Untouched | Verdict::AlreadyBack => {}
                _ if self.format == Format::Configuration && describes_format(key, before, now) => {
                    merge.leaves_some_alone = true
                }
                _ if self.format == Format::Configuration
                    && !is_runs_own(key, values[1], circumstances) =>
                {
                    merge.leaves_some_alone = true
                }
                Verdict::Conflict if !circumstances.force => merge.has_conflict = true,
                _ if self.format == Format::Index
                    && !circumstances.force
                    && values[0].is_some()
                    && is_in_the_way_of_later_work(key, [before, after, now]) =>
                {
                    merge.has_conflict = true
                }
                _ => edits.push((key, values[0].map_or(&[], Vec::as_slice))),
            }
        }
        let is_only_runs = after == now && !merge.leaves_some_alone;
        merge.treatment = match self.verdict() {
            Verdict::Untouched | Verdict::AlreadyBack => Treatment::Modes,
            _ if is_only_runs && !edits.is_empty() => Treatment::Forced,
            // Only its comments or its mode differ.
            Verdict::GoesBack if is_only_runs && self.format == Format::Configuration => {
                Treatment::Forced
            }
            _ if edits.is_empty() && self.format == Format::Index => Treatment::Modes,
            _ if edits.is_empty() && !merge.has_conflict => Treatment::Merged(None),
            _ if edits.is_empty() || !may_edit => Treatment::Kept,
            _ => Treatment::Merged(Some(self.edited(&edits, view)?)),
        };
        Ok(merge)
    }

    /// The present file, with these entries as they were before the run.
    fn edited(&self, edits: &[(&[u8], &[Vec<u8>])], view: &mut View<'_>) -> Result<Entry> {
        let copy = self.show(2, view)?;
        let action = format_args!("take the run's changes out of {}", quote(self.path));
        if self.format == Format::Configuration {
            let edit = |how: &str, key: &[u8]| {
                view.call(["config", how, "--file"]).args([
                    copy.as_os_str(),
                    "--".as_ref(),
                    OsStr::from_bytes(key),
                ])
            };
            for (key, values) in edits {
                // It fails if the key is not there.
                edit("--unset-all", key).answer()?;
                values.iter().try_for_each(|it| {
                    edit("--add", key).args([OsStr::from_bytes(it)]).output(action).map(drop)
                })?;
            }
        } else {
            let is_sha256 = view::format_of(self.states[2], &view.repository.common)?
                .concat()
                .contains("sha256");
            let removal = format!("0 {}\t", "0".repeat(if is_sha256 { 64 } else { 40 }));
            let (mut input, mut skipped) = (Vec::new(), Vec::new());
            input.extend(
                edits.iter().flat_map(|(path, _)| [removal.as_bytes(), path, b"\0"].concat()),
            );
            for (path, stage) in
                edits.iter().flat_map(|(path, stages)| stages.iter().map(move |it| (path, it)))
            {
                let (flag, stage) = halves(stage, b' ');
                input.extend([stage.unwrap_or_default(), b"\t", path, b"\0"].concat());
                if flag.eq_ignore_ascii_case(b"S") {
                    skipped.extend([path, &b"\0"[..]].concat());
                }
            }
            let update = |how: &[&str]| {
                view.call(["-c", "core.bare=false", "update-index", "--no-split-index", "-z"])
                    .args(how)
            };
            update(&["--index-info"]).input(input).output(action)?;
            if !skipped.is_empty() {
                update(&["--skip-worktree", "--stdin"]).input(skipped).output(action)?;
            }
        }
        let edited = view::file(self.states[2], std::fs::read(&copy).step(action)?);
        // The index keeps its time, by which git knows which files it has to read again.
        let model = self.files[2]
            .as_ref()
            .or(self.files[0].as_ref())
            .filter(|it| it.is_file())
            .unwrap_or(&edited);
        let name = self.path.file_name().unwrap_or_default().to_owned();
        Ok(Entry {
            name,
            content: edited.content.clone(),
            size: edited.size,
            links: None,
            ..model.clone()
        })
    }
}

/// An index cannot have both `a` and `a/b`, and git drops the one to add the other.
fn is_in_the_way_of_later_work(path: &[u8], [before, after, now]: Three<&Entries>) -> bool {
    let directory = [path, b"/"].concat();
    let beneath = now.range(directory.clone()..).map(|(it, _)| it.as_slice());
    let above = (0..path.len()).filter(|&end| path[end] == b'/').map(|end| &path[..end]);
    let mut rivals = beneath.take_while(|it| it.starts_with(&directory)).chain(above);
    rivals.any(|it| {
        now.get(it).is_some_and(|now| Some(now) != after.get(it) && Some(now) != before.get(it))
    })
}

/// A key's section, subsection and last name.
fn parts(key: &[u8]) -> [&[u8]; 3] {
    let (section, rest) = halves(key, b'.');
    let mut names = rest.unwrap_or_default().rsplitn(2, |&byte| byte == b'.');
    let last = names.next().unwrap_or_default();
    [section, names.next().unwrap_or_default(), last]
}

/// Whether a key says how the repository is stored, or where the objects that it lacks can be had.
fn describes_format(key: &[u8], before: &Entries, now: &Entries) -> bool {
    match parts(key) {
        [b"extensions", ..] | [b"core", _, b"repositoryformatversion"] => true,
        [b"remote", _, b"promisor" | b"partialclonefilter"] => now.contains_key(key),
        [b"remote", remote, b"url" | b"fetch"] => {
            !before.contains_key(key)
                && now.contains_key(&[b"remote.", remote, b".promisor"].concat())
        }
        _ => false,
    }
}

/// In a shared repository, the run answers for the keys that were deleted, that can run a program,
/// or that are about one of its own branches.
fn is_runs_own(key: &[u8], after: Option<&Vec<Vec<u8>>>, circumstances: &Circumstances) -> bool {
    let [section, subsection, name] = parts(key);
    let branch = Path::new("refs/heads").join(OsStr::from_bytes(subsection));
    !circumstances.is_shared
        || after.is_none_or(|values| {
            values.iter().any(|value| !is_ordinary_setting(section, name, value))
        })
        || (section == b"branch"
            && circumstances.own_branches.contains(&branch)
            && !circumstances.others_branches.contains(&branch))
}
