//! What an undo takes back. It is a pure function of three states: before the run, after the run,
//! and now. Nothing here touches the checkout.

mod single;
mod whole;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};
use std::path::{Path, PathBuf};

use super::apply::is_temporary;
use super::compare::{Relation, by_name, relation};
use super::state::State;
use super::store::tree::{self, Content, Entry};
use super::wholes::Whole;
use crate::error::Result;

/// Something before the run, after the run, and now.
pub(super) type Three<T> = [T; 3];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    /// The run did not change it, so it is never touched.
    Untouched,
    AlreadyBack,
    /// The run changed it, and nobody has since.
    GoesBack,
    /// The run changed it, and so did later work.
    Conflict,
}

impl Verdict {
    pub(super) fn by<T>([before, after, now]: Three<T>, is_same: impl Fn(&T, &T) -> bool) -> Self {
        match (is_same(&before, &after), is_same(&before, &now), is_same(&after, &now)) {
            (true, ..) => Self::Untouched,
            (_, true, _) => Self::AlreadyBack,
            (.., true) => Self::GoesBack,
            _ => Self::Conflict,
        }
    }

    pub(super) fn of<T: PartialEq>(values: Three<T>) -> Self {
        Self::by(values, T::eq)
    }

    /// Whether the run's change is still there, or may be.
    pub(super) fn remains(self) -> bool {
        matches!(self, Self::GoesBack | Self::Conflict)
    }
}

/// How the paths at and beneath some path are treated.
#[derive(Clone, PartialEq)]
pub(super) enum Treatment {
    /// Each path gets its `Verdict`.
    Usual,
    /// All of it goes back, or all of it stays.
    Whole,
    /// It goes back whoever changed it.
    Forced,
    /// Only what the run deleted comes back.
    Deleted,
    /// What is missing or damaged comes back, and nothing is removed.
    Objects,
    /// Only the modes go back, since git changes the content.
    Modes,
    Kept,
    Removed,
    /// Git has merged this file. `None` means that none of the run's changes to it is left.
    Merged(Option<Entry>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    /// The state that an undo leads to.
    Undo {
        /// Conflicts go back too.
        force: bool,
        /// An earlier attempt was interrupted, so a missing entry or an odd mode may be its doing.
        resumes: bool,
    },
    /// The state after the run, without the changes that have been taken back since.
    Remaining,
}

/// The state that was chosen, and what stays in it although the run changed it.
pub(super) struct Choice<'a> {
    pub(super) state: State<'a>,
    pub(super) notes: Notes,
}

#[derive(Default)]
pub(super) struct Notes {
    pub(super) conflicts: BTreeSet<PathBuf>,
    /// The files that keep later work and lose the run's.
    pub(super) merged: BTreeSet<PathBuf>,
    /// The dependencies that were too large to save.
    pub(super) too_large: BTreeSet<PathBuf>,
    /// The wholes that go back, or are among the conflicts.
    pub(super) wholes: BTreeMap<PathBuf, Whole>,
}

pub(super) struct Chooser<'a, 's> {
    pub(super) states: Three<&'s State<'a>>,
    pub(super) goal: Goal,
    /// The absolute paths that the user has named. With none, every path counts.
    pub(super) named: &'s [PathBuf],
    pub(super) treatments: &'s BTreeMap<PathBuf, Treatment>,
}

type Entries<'e> = Three<Option<&'e Entry>>;

fn is_same(old: &Option<&Entry>, new: &Option<&Entry>) -> bool {
    relation(*old, *new) == Relation::Same
}

impl<'a> Chooser<'a, '_> {
    pub(super) fn choose(&self) -> Result<Choice<'a>> {
        let [before, after, now] = self.states;
        let mut state = self.staying([before, after, now]).clone();
        let mut notes = Notes::default();
        for top in before.picture.trees.keys() {
            let [Some(before), Some(after), Some(now)] =
                self.states.map(|it| it.picture.trees.get(top))
            else {
                continue;
            };
            let is_named = self.named.is_empty() || self.named.iter().any(|it| top == it);
            let entries = [before, after, now].map(Option::as_ref);
            let chosen =
                self.entry(&mut top.clone(), entries, (&Treatment::Usual, is_named), &mut notes)?;
            state.picture.trees.insert(top.clone(), chosen);
        }
        if self.is_undo() {
            state.id.clone_from(&before.id);
        }
        Ok(Choice { state, notes })
    }

    /// What there is wherever nothing goes back.
    fn staying<T>(&self, [_, after, now]: Three<T>) -> T {
        if self.is_undo() { now } else { after }
    }

    fn is_undo(&self) -> bool {
        self.goal != Goal::Remaining
    }

    fn is_forced(&self) -> bool {
        matches!(self.goal, Goal::Undo { force: true, .. })
    }

    /// What is to be at a path. `above` is the treatment of its directory.
    fn entry(
        &self,
        path: &mut PathBuf,
        mut entries: Entries<'_>,
        (above, is_named): (&Treatment, bool),
        notes: &mut Notes,
    ) -> Result<Option<Entry>> {
        let mut treatment = self.treatments.get(path).unwrap_or(above);
        let is_named = is_named || self.named.contains(path);
        if let Some(chosen) = self.at_a_glance(path, entries, treatment, is_named) {
            return Ok(chosen.cloned());
        }
        let ([before, _, now], stays) = (entries, self.staying(entries).cloned());
        let listings = self.listings(entries)?;
        if self.is_undo() && is_named {
            treatment = self.treat_whole(path, entries, &listings, treatment, notes)?;
            if *treatment == Treatment::Kept {
                return Ok(stays);
            }
        }
        if entries.iter().flatten().any(|it| matches!(it.content, Content::Listing(_))) {
            if Verdict::by(entries, is_same) == Verdict::AlreadyBack && !self.is_undo() {
                return Ok(before.cloned());
            }
            notes.too_large.insert(path.clone());
            return Ok(stays);
        }
        if *treatment == Treatment::Forced && self.is_undo() {
            entries[1] = now;
        }

        let own = if is_named { self.own_entry(path, entries, treatment, notes)? } else { stays };
        let is_closed = now.is_some_and(|it| it.is_left_out() && it.kind().is_dir());
        if entries.iter().flatten().all(|it| it.tree().is_none()) || (is_closed && self.is_undo()) {
            return Ok(own);
        }
        let children = self.children(path, &listings, (treatment, is_named), notes)?;
        // Later work keeps a directory that the run made, but nothing of the run's is left in it.
        if !self.is_undo() && before.is_none() && children.is_empty() && !listings[1].is_empty() {
            return Ok(None);
        }
        Ok(self.with_children(path, entries, own, &children, notes))
    }

    /// What is to be at a path, if that can be told without looking beneath it.
    fn at_a_glance<'e>(
        &self,
        path: &Path,
        entries @ [before, after, now]: Entries<'e>,
        treatment: &'e Treatment,
        is_named: bool,
    ) -> Option<Option<&'e Entry>> {
        if self.is_undo() && before.is_none() && path.file_name().is_some_and(is_temporary) {
            return Some(None);
        }
        let mut from_here = self.treatments.range::<Path, _>((Included(path), Unbounded));
        let is_untouched = before == after
            && !matches!(treatment, Treatment::Objects | Treatment::Forced)
            && !from_here.next().is_some_and(|(next, _)| next.starts_with(path));
        let is_known = |old, new| relation(old, new) != Relation::Unknown;
        let is_known_now = after == now || (is_known(before, now) && is_known(after, now));
        let stays = Some(self.staying(entries));
        match treatment {
            _ if !is_named && !self.named.iter().any(|it| it.starts_with(path)) => stays,
            _ if is_untouched => stays,
            Treatment::Removed => Some(None),
            Treatment::Merged(None) if !self.is_undo() => Some(before),
            Treatment::Merged(Some(merged)) if self.is_undo() => Some(Some(merged)),
            Treatment::Merged(_) | Treatment::Kept => stays,
            _ if is_known(before, after) && is_known_now => None,
            _ => stays,
        }
    }

    /// Puts what was chosen for a path together with what was chosen beneath it.
    fn with_children(
        &self,
        path: &Path,
        entries @ [before, after, _]: Entries<'_>,
        own: Option<Entry>,
        children: &[Entry],
        notes: &mut Notes,
    ) -> Option<Entry> {
        let is_directory = |entry: &&Entry| entry.tree().is_some();
        let (stays, mut directory) = (self.staying(entries), own.as_ref().filter(is_directory));
        if directory.is_none() {
            if children.is_empty() {
                return own;
            }
            // The children need a directory here, so nothing else can have the name.
            directory = [stays, before, after].into_iter().flatten().find(is_directory);
            if own.is_some() && (directory == stays || !self.is_forced()) {
                notes.conflicts.insert(path.to_owned());
                if directory != stays {
                    return stays.cloned();
                }
            }
        }
        Some(directory?.with_tree(self.states[0].objects.remember(tree::encode(children))))
    }

    fn listings(&self, entries: Entries<'_>) -> Result<Three<Vec<Entry>>> {
        let [before, after, now] =
            [0, 1, 2].map(|index| self.states[index].entries(entries[index]));
        Ok([before?, after?, now?])
    }

    fn children(
        &self,
        path: &mut PathBuf,
        listings: &Three<Vec<Entry>>,
        (treatment, is_named): (&Treatment, bool),
        notes: &mut Notes,
    ) -> Result<Vec<Entry>> {
        let has_databases = *treatment == Treatment::Usual && self.is_undo();
        let databases = if has_databases {
            self.databases(path, listings, is_named, notes)
        } else {
            BTreeMap::new()
        };
        let mut children = Vec::new();
        for (name, entries) in by_name(listings) {
            let inherited = databases.get(name).map_or((treatment, is_named), |own| (own, true));
            path.push(name);
            children.extend(self.entry(path, entries, inherited, notes)?);
            path.pop();
        }
        Ok(children)
    }
}

#[cfg(test)]
mod tests;
