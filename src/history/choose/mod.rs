//! What an undo takes back. It is a pure function of three states: before the run, after the run,
//! and now. Nothing here touches the checkout.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::apply::is_temporary;
use super::compare::{Relation, by_name, has_same_content, relation};
use super::lines;
use super::state::State;
use super::store::tree::{self, Content, Entry};
use super::wholes::{SQLITE_SUFFIXES, Whole, is_rewritten_by_tools};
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
    /// The wholes that go back.
    pub(super) wholes: BTreeSet<PathBuf>,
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
        if self.goal != Goal::Remaining {
            state.id.clone_from(&before.id);
        }
        Ok(Choice { state, notes })
    }

    /// What there is wherever nothing goes back.
    fn staying<T>(&self, [_, after, now]: Three<T>) -> T {
        if self.goal == Goal::Remaining { after } else { now }
    }

    fn is_forced(&self) -> bool {
        matches!(self.goal, Goal::Undo { force: true, .. })
    }

    fn entry(
        &self,
        path: &mut PathBuf,
        mut entries: Entries<'_>,
        (above, is_named): (&Treatment, bool),
        notes: &mut Notes,
    ) -> Result<Option<Entry>> {
        let is_undo = self.goal != Goal::Remaining;
        let mut treatment = self.treatments.get(path).unwrap_or(above);
        let is_named = is_named || self.named.contains(path);
        let stays = self.staying(entries).cloned();
        if is_undo && entries[0].is_none() && path.file_name().is_some_and(is_temporary) {
            return Ok(None);
        }
        let has_special_beneath = self
            .treatments
            .range::<PathBuf, _>(&*path..)
            .next()
            .is_some_and(|it| it.0.starts_with(&*path));
        let is_untouched = entries[0] == entries[1]
            && !matches!(treatment, Treatment::Objects | Treatment::Forced);
        match treatment {
            _ if !is_named && !self.named.iter().any(|it| it.starts_with(&*path)) => {
                return Ok(stays);
            }
            _ if is_untouched && !has_special_beneath => return Ok(stays),
            Treatment::Kept => return Ok(stays),
            Treatment::Removed => return Ok(None),
            Treatment::Merged(None) if !is_undo => return Ok(entries[0].cloned()),
            Treatment::Merged(Some(merged)) if is_undo => return Ok(Some(merged.clone())),
            Treatment::Merged(_) => return Ok(stays),
            _ => {}
        }
        let [before, after, now] = entries;
        let is_known = |old, new| relation(old, new) != Relation::Unknown;
        let is_known_now = after == now || (is_known(before, now) && is_known(after, now));
        if !(is_known(before, after) && is_known_now) {
            return Ok(stays);
        }

        let listings = self.listings(entries)?;
        let is_top = self.states[0].picture.trees.contains_key(path);
        let whole = if is_top { None } else { Whole::in_any(path, &entries, &listings) };
        if is_undo
            && is_named
            && (*treatment == Treatment::Whole
                || (*treatment == Treatment::Usual && whole.is_some()))
        {
            treatment = match self.verdict_of_whole(entries, &listings)? {
                _ if path.ends_with(".jj") && before.is_some() => &Treatment::Deleted,
                Verdict::Untouched | Verdict::AlreadyBack => return Ok(stays),
                Verdict::Conflict if !self.is_forced() => {
                    notes.conflicts.insert(path.clone());
                    return Ok(stays);
                }
                _ => &Treatment::Forced,
            };
            notes.wholes.extend(whole.map(|_| path.clone()));
        }
        if entries.iter().flatten().any(|it| matches!(it.content, Content::Listing(_))) {
            if Verdict::by(entries, is_same) == Verdict::AlreadyBack && !is_undo {
                return Ok(before.cloned());
            }
            notes.too_large.insert(path.clone());
            return Ok(stays);
        }
        if *treatment == Treatment::Forced && is_undo {
            entries[1] = now;
        }

        let own =
            if is_named { self.own_entry(path, entries, treatment, notes)? } else { stays.clone() };
        if entries.iter().flatten().all(|it| it.tree().is_none()) {
            return Ok(own);
        }
        if now.is_some_and(|it| it.is_left_out() && it.kind().is_dir()) && is_undo {
            return Ok(own);
        }
        let children = self.children(path, &listings, (treatment, is_named), notes)?;
        let directory = |entry: Option<&Entry>| entry.filter(|it| it.tree().is_some()).cloned();
        let directory = match directory(own.as_ref()) {
            // Later work keeps a directory that the run made, but nothing of the run's is left in it.
            Some(_)
                if !is_undo
                    && before.is_none()
                    && children.is_empty()
                    && !listings[1].is_empty() =>
            {
                None
            }
            Some(own) => Some(own),
            None if children.is_empty() => return Ok(own),
            None => {
                // Something must be in a directory here, so nothing else can have the name.
                let needed = directory(stays.as_ref()).or(directory(before)).or(directory(after));
                if own.is_some() && (needed == stays || !self.is_forced()) {
                    notes.conflicts.insert(path.clone());
                    if needed != stays {
                        return Ok(stays);
                    }
                }
                needed
            }
        };
        Ok(directory
            .map(|it| it.with_tree(self.states[0].objects.remember(tree::encode(&children)))))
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
        let has_databases = *treatment == Treatment::Usual && self.goal != Goal::Remaining;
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

    /// What becomes of a file, a symlink, or a directory apart from its entries.
    fn own_entry(
        &self,
        path: &Path,
        entries: Entries<'_>,
        treatment: &Treatment,
        notes: &mut Notes,
    ) -> Result<Option<Entry>> {
        let [before, after, now] = entries;
        let (back, stays) = (before.cloned(), self.staying(entries).cloned());
        let verdict = if after == now {
            Verdict::by([before, now, now], |a, b| relation(*a, *b) != Relation::Changed)
        } else {
            Verdict::by(entries, is_same)
        };
        let Goal::Undo { force, resumes } = self.goal else {
            let is_back = verdict == Verdict::AlreadyBack
                || (verdict == Verdict::Conflict
                    && self.merge(path, entries)?.as_ref() == now
                    && now.is_some());
            return Ok(if is_back { back } else { stays });
        };
        let is_about_modes = before.zip(after).is_some_and(|(old, new)| has_same_content(old, new));
        let is_lock = before.or(after).is_some_and(Entry::is_file)
            && path.extension().is_some_and(|it| it == "lock");
        let may_go_back = match treatment {
            // A lock that came back would stop git, with no process there to remove it.
            _ if is_lock && self.is_in_git_directory(path) => before.is_none(),
            Treatment::Objects if before.is_some() && !is_same(&before, &now) => return Ok(back),
            Treatment::Deleted => is_about_modes || after.is_none(),
            Treatment::Objects | Treatment::Modes => is_about_modes,
            _ => true,
        };
        let is_half_done = resumes && now.is_none_or(|it| it.tree().is_some());
        Ok(match verdict {
            _ if !may_go_back => stays,
            Verdict::Untouched | Verdict::AlreadyBack => stays,
            Verdict::GoesBack => back,
            Verdict::Conflict if !matches!(treatment, Treatment::Usual) => stays,
            Verdict::Conflict => match self.merge(path, entries)? {
                Some(merged) => {
                    notes.merged.insert(path.to_owned());
                    Some(merged)
                }
                None if force || is_half_done => back,
                None => {
                    notes.conflicts.insert(path.to_owned());
                    stays
                }
            },
        })
    }

    fn is_in_git_directory(&self, path: &Path) -> bool {
        path.iter().any(|name| name == ".git")
            || path.ancestors().any(|above| self.treatments.contains_key(&above.join("objects")))
    }

    /// The file with the later work and without the run's, if the two changed different things.
    fn merge(&self, path: &Path, entries: Entries<'_>) -> Result<Option<Entry>> {
        fn pick<T: PartialEq>([before, after, now]: Three<T>) -> Option<T> {
            match Verdict::of([&before, &after, &now]) {
                Verdict::Conflict => None,
                Verdict::GoesBack => Some(before),
                _ => Some(now),
            }
        }
        let [Some(before), Some(after), Some(now)] = entries else { return Ok(None) };
        let all = [before, after, now];
        let attributes = pick(all.map(|it| it.attributes.as_ref().or(now.attributes.as_ref())));
        let owner = pick(all.map(|it| it.owner.or(now.owner)));
        let [old, run, new] =
            [0, 1, 2].map(|it| self.states[it].content(path, all[it], lines::LARGEST));
        let (Some(mode), Some(owner), Some(attributes), Some(old), Some(run), Some(new)) =
            (pick(all.map(|it| it.mode)), owner, attributes, old?, run?, new?)
        else {
            return Ok(None);
        };
        let Some(text) =
            pick([&old, &run, &new]).cloned().or_else(|| lines::take_back([&old, &run, &new]))
        else {
            return Ok(None);
        };
        let mut merged = Entry { mode, owner, attributes: attributes.cloned(), ..now.clone() };
        if text != new || merged != *now {
            (merged.size, merged.links) = (text.len() as u64, None);
            merged.content = Content::File(self.states[0].objects.remember(text));
        }
        Ok(Some(merged))
    }

    /// One verdict for a directory and all that is in it. What is as before the run is no later
    /// work, so an undo that was interrupted can go on.
    fn verdict_of_whole(
        &self,
        entries: Entries<'_>,
        listings: &Three<Vec<Entry>>,
    ) -> Result<Verdict> {
        let mut tally = Tally::default();
        self.tally(entries, listings, &mut tally)?;
        Ok(tally.verdict())
    }

    fn tally(
        &self,
        entries: Entries<'_>,
        listings: &Three<Vec<Entry>>,
        tally: &mut Tally,
    ) -> Result<()> {
        tally.add(entries);
        let is_git_directory = listings
            .iter()
            .any(|it| ["HEAD", "config"].iter().all(|name| tree::find(it, name).is_some()));
        for (name, entries @ [before, after, now]) in by_name(listings) {
            let is_noise = is_rewritten_by_tools(name)
                || is_temporary(name)
                || (is_git_directory && super::git::never_counts(name));
            if !is_noise && (before != after || after != now) {
                self.tally(entries, &self.listings(entries)?, tally)?;
            }
        }
        Ok(())
    }

    /// The treatment of each SQLite database in a directory and of the files that belong to it.
    fn databases<'e>(
        &self,
        path: &Path,
        listings: &'e Three<Vec<Entry>>,
        is_named: bool,
        notes: &mut Notes,
    ) -> BTreeMap<&'e OsStr, Treatment> {
        let database_of =
            |name: &'e OsStr| SQLITE_SUFFIXES.iter().find_map(|it| name.to_str()?.strip_suffix(it));
        let find = |name: &str| {
            listings.each_ref().map(|listing| tree::find(listing, name).filter(|it| it.is_file()))
        };
        let bases: BTreeSet<&str> =
            listings.iter().flatten().filter_map(|it| database_of(&it.name)).collect();
        let mut treatments = BTreeMap::new();
        for base in bases.into_iter().filter(|base| find(base) != [None; 3]) {
            let [database, log, journal, memory] =
                ["", SQLITE_SUFFIXES[0], SQLITE_SUFFIXES[1], SQLITE_SUFFIXES[2]]
                    .map(|it| find(&format!("{base}{it}")));
            let mut tally = Tally::default();
            tally.add(database);
            // Even reading a database leaves an empty log beside it.
            [log, journal]
                .into_iter()
                .for_each(|it| tally.add(it.map(|it| it.filter(|it| it.size > 0))));
            let treatment = match tally.verdict() {
                _ if !is_named && !self.named.contains(&path.join(base)) => continue,
                Verdict::Untouched | Verdict::AlreadyBack if find(base)[2].is_some() => {
                    Treatment::Kept
                }
                Verdict::Conflict if !self.is_forced() => {
                    notes.conflicts.insert(path.join(base));
                    Treatment::Kept
                }
                _ => Treatment::Forced,
            };
            let parts = [database, log, journal, memory].into_iter().flatten().flatten();
            treatments.extend(parts.map(|it| (it.name.as_os_str(), treatment.clone())));
        }
        treatments
    }
}

/// The verdicts of the parts of a whole, added up.
#[derive(Default)]
struct Tally {
    is_touched: bool,
    remains: bool,
    has_later_work: bool,
}

impl Tally {
    fn add(&mut self, [before, after, now]: Entries<'_>) {
        let differ = |old, new| relation(old, new) == Relation::Changed;
        self.is_touched |= differ(before, after);
        self.remains |= differ(before, after) && differ(before, now);
        self.has_later_work |= differ(after, now) && differ(before, now);
    }

    fn verdict(&self) -> Verdict {
        match self {
            Self { is_touched: false, .. } => Verdict::Untouched,
            Self { remains: false, .. } => Verdict::AlreadyBack,
            Self { has_later_work: false, .. } => Verdict::GoesBack,
            _ => Verdict::Conflict,
        }
    }
}

#[cfg(test)]
mod tests;
