//! The choice for one entry, without regard to what is beneath it or beside it.

use std::path::Path;

use super::{Chooser, Entries, Goal, Notes, Three, Treatment, Verdict, is_same};
use crate::error::Result;
use crate::history::compare::{Relation, has_same_content, relation};
use crate::history::lines;
use crate::history::store::tree::{Content, Entry};

impl Chooser<'_, '_> {
    /// What becomes of a file, a symlink, or a directory apart from its entries.
    pub(super) fn own_entry(
        &self,
        path: &Path,
        entries: Entries<'_>,
        treatment: &Treatment,
        notes: &mut Notes,
    ) -> Result<Option<Entry>> {
        let [before, after, now] = entries;
        let (mut back, stays) = (before.cloned(), self.staying(entries).cloned());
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
        // Git moves the refs after the files are back, and for that it must be able to write.
        if let Some(back) = back.as_mut().filter(|it| it.mode & 0o200 == 0)
            && (back.tree().is_some() || path.iter().any(|it| it == "logs"))
            && *treatment != Treatment::Objects
            && self.is_in_git_directory(path)
        {
            back.mode |= 0o200;
        }
        let is_about_modes = before.zip(after).is_some_and(|(old, new)| has_same_content(old, new));
        let is_lock = before.or(after).is_some_and(Entry::is_file)
            && path.extension().is_some_and(|it| it == "lock");
        let may_go_back = match treatment {
            // A lock that came back would stop git, with no process there to remove it.
            _ if is_lock && self.is_in_git_directory(path) => before.is_none(),
            Treatment::Objects if now.is_none() => return Ok(back),
            Treatment::Objects => before.is_some(),
            Treatment::Deleted => is_about_modes || after.is_none(),
            Treatment::Modes => is_about_modes,
            _ => true,
        };
        let is_half_done = resumes && now.is_none_or(|it| it.tree().is_some());
        Ok(match verdict {
            _ if !may_go_back => self.with_old_mode(path, [back.as_ref(), after, now])?.or(stays),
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

    /// One of git's entries that stays, without a mode of the run's that could keep git from writing.
    fn with_old_mode(&self, path: &Path, entries: Entries<'_>) -> Result<Option<Entry>> {
        let [before, Some(after), Some(now)] = entries else { return Ok(None) };
        let mode = match before.filter(|it| it.kind() == now.kind()) {
            Some(before) => before.mode,
            None if now.tree().is_some() => now.mode | 0o700,
            None => now.mode,
        };
        if after.mode != now.mode || mode == now.mode {
            return Ok(None);
        }
        let mut entry = Entry { mode, ..now.clone() };
        // Without a backup, the store may lack the present content.
        if let Some(bytes) = self.states[2].content(path, now, lines::LARGEST)? {
            entry.content = Content::File(self.states[2].objects.remember(bytes));
        }
        Ok(Some(entry))
    }

    /// A root can lie inside its git directory, so what is above the tree's top does not count.
    fn is_in_git_directory(&self, path: &Path) -> bool {
        let top = self.states[0].picture.trees.keys().rfind(|top| path.starts_with(top));
        path.ancestors().take_while(|above| top.is_some_and(|top| above.starts_with(top))).any(
            |above| above.ends_with(".git") || self.treatments.contains_key(&above.join("objects")),
        )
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
}
