//! The choice for the things that go back whole or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::Path;

use super::{Chooser, Entries, Notes, Three, Treatment, Verdict};
use crate::error::Result;
use crate::history::apply::is_temporary;
use crate::history::compare::{Relation, by_name, relation};
use crate::history::git::never_counts;
use crate::history::store::tree::{self, Entry};
use crate::history::wholes::{SQLITE_SUFFIXES, Whole, is_jj, is_rewritten_by_tools};

impl Chooser<'_, '_> {
    /// The treatment of all that is in a whole. Any other path keeps the treatment that it has.
    pub(super) fn treat_whole<'t>(
        &self,
        path: &Path,
        entries: Entries<'_>,
        listings: &Three<Vec<Entry>>,
        treatment: &'t Treatment,
        notes: &mut Notes,
    ) -> Result<&'t Treatment> {
        let is_top = self.states[0].picture.trees.contains_key(path);
        let whole = if is_top { None } else { Whole::in_any(path, &entries, listings) };
        if *treatment != Treatment::Whole && (*treatment != Treatment::Usual || whole.is_none()) {
            return Ok(treatment);
        }
        let mut tally = Tally { skips_caches: whole.is_some(), ..Tally::default() };
        self.tally(path, entries, listings, &mut tally)?;
        if let Some(whole) = whole.filter(|_| tally.verdict().remains()) {
            notes.wholes.insert(path.to_owned(), whole);
        }
        Ok(match tally.verdict() {
            Verdict::Untouched | Verdict::AlreadyBack => &Treatment::Kept,
            _ if is_jj(path) && entries[0].is_some() => &Treatment::Deleted,
            Verdict::Conflict if !self.is_forced() => {
                notes.conflicts.insert(path.to_owned());
                &Treatment::Kept
            }
            _ => &Treatment::Forced,
        })
    }

    fn tally(
        &self,
        path: &Path,
        entries: Entries<'_>,
        listings: &Three<Vec<Entry>>,
        tally: &mut Tally,
    ) -> Result<()> {
        tally.add(entries);
        let is_git_directory = listings
            .iter()
            .any(|it| ["HEAD", "config"].iter().all(|name| tree::find(it, name).is_some()));
        for (name, entries @ [before, after, now]) in by_name(listings) {
            if before == after && after == now {
                continue;
            }
            let path = path.join(name);
            let is_noise = (tally.skips_caches && is_rewritten_by_tools(&path))
                || is_temporary(name)
                || (is_git_directory && never_counts(name));
            if !is_noise {
                self.tally(&path, entries, &self.listings(entries)?, tally)?;
            }
        }
        Ok(())
    }

    /// The treatment of each SQLite database in a directory and of the files that belong to it.
    pub(super) fn databases<'e>(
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
        for base in bases {
            let database = find(base);
            if database == [None; 3] || !(is_named || self.named.contains(&path.join(base))) {
                continue;
            }
            let [log, journal, memory] = SQLITE_SUFFIXES.map(|it| find(&format!("{base}{it}")));
            let mut tally = Tally::default();
            tally.add(database);
            // Even reading a database leaves an empty log beside it.
            for part in [log, journal] {
                tally.add(part.map(|it| it.filter(|it| it.size > 0)));
            }
            // The run's log may be gone only because its rows have moved into the database.
            tally.remains |= tally.has_later_work && database[2].is_some();
            let treatment = match tally.verdict() {
                Verdict::Conflict if !self.is_forced() => {
                    notes.conflicts.insert(path.join(base));
                    Treatment::Kept
                }
                Verdict::Conflict | Verdict::GoesBack => Treatment::Forced,
                // The run's database is gone, and what it has left beside it goes too.
                _ if database[0].or(database[2]).is_none() => Treatment::Forced,
                _ => Treatment::Kept,
            };
            let parts = [database, log, journal, memory].into_iter().flatten().flatten();
            treatments.extend(parts.map(|it| (it.name.as_os_str(), treatment.clone())));
        }
        treatments
    }
}

/// The verdicts of the parts of a whole, added up. What is as before the run is no later work, so an
/// undo that was interrupted can go on.
#[derive(Default)]
struct Tally {
    skips_caches: bool,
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
