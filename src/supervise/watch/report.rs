//! What a person is told when the command has ended. Each subject gets one line at most.

use std::path::{Path, PathBuf};

use super::discarded::Discarded;
use super::displaced::{Displaced, Fate};
use super::places::Places;
use crate::history::{ActiveRun, ChangeKind, Diff, History};
use crate::text::{printable, quote};

/// A line names this many things, and counts the rest.
const MOST_NAMED: usize = 4;

/// The report says so when a run has added more than this to the store.
const MUCH_ROOM: u64 = 1 << 30;

pub(super) struct Report<'a> {
    pub(super) root: &'a Path,
    pub(super) places: &'a Places,
    /// `None` without a snapshot, and the report then says nothing of the checkout.
    pub(super) run: Option<&'a ActiveRun>,
    pub(super) discarded: Discarded,
    /// `None` if nothing of what was discarded could be saved.
    pub(super) too_large: Option<Vec<PathBuf>>,
    pub(super) displaced: Vec<Displaced>,
    pub(super) added_bytes: u64,
}

impl Report<'_> {
    pub(super) fn lines(&self) -> Vec<String> {
        let compared = self
            .run
            .map(|run| run.history().diff_run(run.number, &[]).map(|diff| (run.history(), diff)));
        let mut lines = match &compared {
            Some(Ok((_, diff))) => changes(diff),
            // A command that never started is no run.
            Some(Err(_)) if self.run.is_some_and(ActiveRun::is_forgotten) => Vec::new(),
            Some(Err(error)) => vec![format!("cannot tell what has changed: {error}")],
            None => Vec::new(),
        };
        lines.extend(self.work(|_| true));
        lines.extend(self.paths("too large to keep", self.too_large.iter().flatten()));
        lines.extend(self.tool_state());
        for (fate, heading) in [
            (Fate::PutBack, "replaced from outside, and restricted again"),
            (Fate::Removed, "removed from outside"),
            (Fate::GrantLost, "replaced from outside, so later writes there were refused or lost"),
        ] {
            let displaced = self.displaced.iter().filter(|rule| rule.fate == fate);
            lines.extend(self.paths(heading, displaced.map(|rule| &rule.path)));
        }
        if let Some(Ok((history, diff))) = &compared {
            if self.added_bytes > MUCH_ROOM {
                let (size, command) =
                    (self.added_bytes as f64 / MUCH_ROOM as f64, history.command("prune"));
                lines.push(format!("this run's snapshots added {size:.1} GiB; to free older ones: {command} --keep 1"));
            }
            lines.extend(commands(history, diff));
        }
        lines
    }

    /// Without a terminal, only work in the home directory is worth a line. A job that wrote its
    /// result there would otherwise seem to have succeeded.
    pub(super) fn lines_for_a_script(&self) -> Vec<String> {
        let home = self.places.home.as_ref();
        Vec::from_iter(self.work(|path| {
            home.is_some_and(|home| path.starts_with(home)) && !path.starts_with(self.root)
        }))
    }

    fn work(&self, is_wanted: impl Fn(&&PathBuf) -> bool) -> Option<String> {
        let line = self.paths(
            "written outside the root, and discarded",
            self.discarded.work.iter().filter(is_wanted),
        )?;
        Some(match self.run.filter(|_| self.too_large.is_some()) {
            Some(run) => format!(
                "{line}; to fetch it: {} --discarded --run {} DIR",
                run.history().command("export"),
                run.number
            ),
            None => line,
        })
    }

    fn tool_state(&self) -> Option<String> {
        let state = &self.discarded.tool_state;
        let line =
            self.paths("tools' state, discarded", self.places.tool_directories(state).iter())?;
        let flags: Vec<String> =
            self.places.presets_that_keep(state).iter().map(|name| format!("-p {name}")).collect();
        Some(if flags.is_empty() {
            line
        } else {
            format!("{line}; {} would keep such state", flags.join(" "))
        })
    }

    fn paths<'p>(&self, heading: &str, paths: impl Iterator<Item = &'p PathBuf>) -> Option<String> {
        list(heading, paths.map(|path| self.name(path)).collect())
    }

    /// A path from the root or from the home directory, where it lies in either.
    fn name(&self, path: &Path) -> String {
        let beneath =
            |top: &Path| path.strip_prefix(top).ok().filter(|rest| rest.iter().next().is_some());
        match (beneath(self.root), self.places.home.as_deref().and_then(beneath)) {
            (Some(rest), _) => quote(rest).to_string(),
            (None, Some(rest)) => format!("~/{}", quote(rest)),
            (None, None) => quote(path).to_string(),
        }
    }
}

fn changes(diff: &Diff) -> Vec<String> {
    let counts = [ChangeKind::Added, ChangeKind::Modified, ChangeKind::Deleted]
        .into_iter()
        .filter_map(|kind| {
            let count = diff.changes.iter().filter(|change| change.kind == kind).count();
            (count > 0).then(|| format!("{count} {}", kind.word()))
        });
    let refs = diff
        .refs
        .iter()
        .map(|it| format!("{} ({})", quote(it.short_name()), printable(&it.detail)));
    let later = diff
        .changes
        .iter()
        .filter(|change| change.runs_later)
        .map(|change| quote(&change.path).to_string());
    let lines = [
        list("files", counts.collect()),
        list("git", refs.collect()),
        list("can run later, outside the sandbox", later.collect()),
    ];
    lines.into_iter().flatten().collect()
}

fn commands(history: &History, diff: &Diff) -> Vec<String> {
    let mut lines =
        Vec::from_iter(diff.recovery.iter().map(|it| format!("much was deleted; {it}")));
    if !diff.is_empty() {
        lines.push(format!("to see the changes: {}{}", history.command("diff"), diff.run_flag()));
        let undo = history.command("undo");
        lines.push(match diff.needs_snapshot {
            true => format!("to go back to before the run: {undo} --to {}", diff.since),
            false => format!("to take back the run: {undo}{}", diff.run_flag()),
        });
    }
    lines
}

fn list(heading: &str, items: Vec<String>) -> Option<String> {
    match items.split_at_checked(MOST_NAMED) {
        _ if items.is_empty() => None,
        Some((named, rest)) if rest.len() > 1 => {
            Some(format!("{heading}: {} and {} more", named.join(", "), rest.len()))
        }
        _ => Some(format!("{heading}: {}", items.join(", "))),
    }
}
