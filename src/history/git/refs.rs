//! A repository's refs and stash, as git reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::program::{halves, split};
use super::view::{View, ViewFile};
use crate::error::{Result, error};
use crate::history::state::State;
use crate::text::{from_bytes, quote};

pub(super) const STASH: &str = "refs/stash";

/// A ref that has another value than before.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RefChange {
    /// The full name, such as `refs/heads/main`, or `HEAD`.
    pub name: String,
    /// An object's name, or for a symbolic ref the name of another ref.
    pub before: Option<String>,
    /// The same for the later state.
    pub after: Option<String>,
    /// The change in words, such as `3 new commits`.
    pub detail: String,
}

impl RefChange {
    /// The name as git shows it, such as `main` or `tags/v1`.
    pub(crate) fn short_name(&self) -> &str {
        short(&self.name)
    }
}

fn short(name: &str) -> &str {
    name.strip_prefix("refs/heads/").or(name.strip_prefix("refs/")).unwrap_or(name)
}

/// A ref's name can be any bytes, and is made of components as a path is.
pub(super) type RefName = PathBuf;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Object(String),
    Symbolic(RefName),
}

#[derive(Clone)]
pub(super) struct StashEntry {
    pub(super) commit: String,
    pub(super) message: Vec<u8>,
}

/// An entry that has been given another message is still the same entry.
impl PartialEq for StashEntry {
    fn eq(&self, other: &Self) -> bool {
        self.commit == other.commit
    }
}

/// A repository's refs, with the `HEAD` of the run's work tree.
#[derive(Clone, Default)]
pub(crate) struct Refs {
    pub(super) values: BTreeMap<RefName, Value>,
    /// Oldest first.
    pub(super) stash: Vec<StashEntry>,
}

pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.trim_ascii_end()).into_owned()
}

impl Refs {
    /// The refs in these files of a state, or `None` if the repository is broken there.
    pub(super) fn read(
        view: &mut View<'_>,
        state: &State<'_>,
        files: Vec<ViewFile>,
    ) -> Result<Option<Self>> {
        view.show(state, files)?;
        let mut call =
            view.call(["for-each-ref", "--format=%(HEAD)%(objectname) %(refname) %(symref)"]);
        if view.has_reftable {
            call = call.args(["--include-root-refs"]);
        }
        let listing = match call.attempt()? {
            Ok(listing) => listing,
            Err(said) if said.contains("extension") => {
                let path = quote(&view.repository.common);
                return Err(error!(
                    Setup,
                    "this git cannot read {path}: {said}; put a newer git on PATH"
                ));
            }
            Err(_) => return Ok(None),
        };
        let (mut refs, mut head) = (Self::default(), None);
        for line in split(&listing, b'\n') {
            let [object, name, target] =
                line[1..].split(|&byte| byte == b' ').collect::<Vec<&[u8]>>()[..]
            else {
                continue;
            };
            let name = RefName::from(from_bytes(name));
            // Git marks a detached `HEAD` too, where it lists that.
            if line[0] == b'*' && name != *"HEAD" {
                head = Some(Value::Symbolic(name.clone()));
            }
            let value = if target.is_empty() {
                Value::Object(text(object))
            } else {
                Value::Symbolic(from_bytes(target).into())
            };
            refs.values.insert(name, value);
        }
        if refs.values.remove(Path::new(STASH)).is_some() {
            let log = view
                .call(["log", "-g", "-z", "--format=%H %gs", STASH, "--"])
                .answer()?
                .unwrap_or_default();
            let entries = split(&log, 0).rev().map(|entry| halves(entry, b' '));
            refs.stash = entries
                .map(|(commit, message)| StashEntry {
                    commit: text(commit),
                    message: message.unwrap_or_default().to_vec(),
                })
                .collect();
        }
        refs.values.retain(|name, _| name != "ORIG_HEAD" && name != "HEAD");
        if view.own.is_none() {
            refs.values.retain(|name, _| !is_state(name));
            return Ok(Some(refs));
        }
        if head.is_none() {
            let branch = view.call(["symbolic-ref", "-q", "HEAD"]).answer()?;
            head = match branch {
                Some(branch) => Some(Value::Symbolic(from_bytes(branch.trim_ascii_end()).into())),
                None => view
                    .call(["rev-parse", "-q", "--verify", "HEAD"])
                    .answer()?
                    .map(|it| Value::Object(text(&it))),
            };
        }
        Ok(head.map(|head| {
            refs.values.insert("HEAD".into(), head);
            refs
        }))
    }

    /// The refs that a state has, or `None` if the repository is broken there.
    pub(crate) fn of(view: &mut View<'_>, state: &State<'_>) -> Result<Option<Self>> {
        let files = view.ref_files(state)?;
        Self::read(view, state, files)
    }

    /// The commit at `HEAD` in a state.
    pub(crate) fn commit_in(view: &mut View<'_>, state: &State<'_>) -> Result<Option<String>> {
        let files = view.ref_files(state)?;
        if view.last_commit.as_ref().is_none_or(|(last, _)| *last != files) {
            view.show(state, files.clone())?;
            let commit = view.call(["rev-parse", "-q", "--verify", "HEAD"]).answer()?;
            view.last_commit =
                Some((files, commit.filter(|_| view.own.is_some()).map(|it| text(&it))));
        }
        Ok(view.last_commit.as_ref().and_then(|(_, commit)| commit.clone()))
    }

    pub(super) fn get(&self, name: impl AsRef<Path>) -> Option<&Value> {
        self.values.get(name.as_ref())
    }

    /// The branch that is checked out. It may have no commit yet.
    pub(super) fn branch(&self) -> Option<&RefName> {
        match self.get("HEAD")? {
            Value::Symbolic(branch) => Some(branch),
            Value::Object(_) => None,
        }
    }

    pub(super) fn object(&self, name: impl AsRef<Path>) -> Option<&str> {
        match self.get(name)? {
            Value::Object(object) => Some(object),
            Value::Symbolic(_) => None,
        }
    }

    pub(super) fn commit(&self) -> Option<&str> {
        self.object(self.branch().map_or(Path::new("HEAD"), |branch| branch))
    }

    /// The objects that the refs and the stash name.
    pub(crate) fn objects(&self) -> impl Iterator<Item = &str> {
        let stashed = self.stash.iter().map(|it| it.commit.as_str());
        self.values.keys().filter_map(|name| self.object(name)).chain(stashed)
    }

    /// The commits of the branches, and of `HEAD`.
    pub(super) fn tips(&self) -> impl Iterator<Item = &str> {
        let local = self.values.keys().filter(|it| it.starts_with("refs/heads") || *it == "HEAD");
        local.filter_map(|name| self.object(name))
    }

    /// How many refs differ between two states, and how many commits the branches have gained.
    pub(crate) fn count_changes(
        view: &mut View<'_>,
        [old, new]: [&State<'_>; 2],
    ) -> Result<(u64, u64)> {
        if view.ref_files(old)? == view.ref_files(new)? {
            return Ok((0, 0));
        }
        let (old, new) =
            (Self::of(view, old)?.unwrap_or_default(), Self::of(view, new)?.unwrap_or_default());
        let known = old.objects().map(|it| format!("^{it}\n"));
        let input: String = new.tips().map(|it| format!("{it}\n")).chain(known).collect();
        let count = view
            .call(["rev-list", "--count", "--ignore-missing", "--stdin"])
            .input(input)
            .answer()?;
        Ok((
            old.differing(&new).len() as u64,
            count.and_then(|it| text(&it).parse().ok()).unwrap_or(0),
        ))
    }

    /// Whether the real repository lacks one of these objects. The view must show some state.
    pub(crate) fn lacks_any<'o>(
        view: &View<'_>,
        objects: impl Iterator<Item = &'o str>,
    ) -> Result<bool> {
        let input: String = objects.map(|it| format!("{it}\n")).collect();
        let answer = view.call(["cat-file", "--batch-check"]).input(input).answer()?;
        Ok(answer.is_none_or(|it| split(&it, b'\n').any(|line| line.ends_with(b" missing"))))
    }

    /// The names whose values differ. The stash is among them if its entries do.
    pub(super) fn differing(&self, other: &Self) -> BTreeSet<RefName> {
        let names = self.values.keys().chain(other.values.keys());
        let mut names: BTreeSet<RefName> =
            names.filter(|it| self.get(it) != other.get(it)).cloned().collect();
        if self.stash != other.stash {
            names.insert(STASH.into());
        }
        names
    }

    /// How one ref has changed from these refs to `later`. With a view, git counts the new commits.
    pub(super) fn change(
        &self,
        later: &Self,
        name: &Path,
        view: Option<&View<'_>>,
    ) -> Result<RefChange> {
        let [before, after] = [self, later].map(|refs| match refs.get(name) {
            Some(Value::Object(object)) => Some(object.clone()),
            Some(Value::Symbolic(target)) => Some(target.to_string_lossy().into_owned()),
            None => refs.stash.last().filter(|_| name == STASH).map(|it| it.commit.clone()),
        });
        let brief = |value: &str| {
            if value.starts_with("refs/") {
                short(value).to_owned()
            } else {
                value.chars().take(7).collect()
            }
        };
        let mut count = None;
        if let (Some(view), Some(old), Some(new)) = (view, self.object(name), later.object(name)) {
            let counts = view
                .call(["rev-list", "--count", "--left-right", &format!("{old}...{new}"), "--"])
                .answer()?;
            count = counts.and_then(|it| text(&it).strip_prefix("0\t")?.parse::<u64>().ok());
        }
        let dropped = self.stash.iter().filter(|it| name == STASH && !later.stash.contains(it));
        let dropped: Vec<String> = dropped.map(|it| brief(&it.commit)).collect();
        let detail = match (&before, &after, count) {
            _ if !dropped.is_empty() => format!("dropped {}", dropped.join(", ")),
            (.., Some(1)) => "1 new commit".to_owned(),
            (.., Some(count @ 2..)) => format!("{count} new commits"),
            (Some(before), Some(after), _) => {
                format!("now {}, was {}", brief(after), brief(before))
            }
            (Some(before), None, _) => format!("deleted, was {}", brief(before)),
            (None, after, _) => format!("new, at {}", brief(after.as_deref().unwrap_or_default())),
        };
        Ok(RefChange { name: name.to_string_lossy().into_owned(), before, after, detail })
    }
}

/// Whether a ref belongs to a merge, a rebase or a bisection that is going on in one work tree.
pub(super) fn is_state(name: &Path) -> bool {
    let is_private = ["refs/bisect", "refs/rewritten"].iter().any(|it| name.starts_with(it));
    is_private || (!name.starts_with("refs") && name != "HEAD")
}
