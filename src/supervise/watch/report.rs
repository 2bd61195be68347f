//! What a person is told when the command has ended. Each subject gets one line at most.

use std::path::Path;

use super::WatchFindings;
use super::displaced::Fate;
use crate::error::Result;
use crate::history::review::{ChangeKind, Diff, History};
use crate::history::snapshot::Run;
use crate::paths::{anchor, overlap};
use crate::policy::presets::Catalogue;
use crate::policy::variables::expand;
use crate::text::{Word, printable, quote};

/// A line names this many things, and counts the rest.
const MOST_NAMED: usize = 4;

/// `run` is `None` without a snapshot, and the report then says nothing of the checkout.
pub(super) fn lines(
    root: &Path,
    home: Option<&Path>,
    run: Option<&Run>,
    findings: &WatchFindings,
) -> Vec<String> {
    let mut report = ClosingReport { root, home, lines: Vec::new() };
    let compared = run.map(compare).transpose().unwrap_or_else(|error| {
        report.lines.push(format!("cannot tell what has changed: {error}"));
        None
    });
    if let Some((_, diff)) = &compared {
        report.add_changes(diff);
    }
    report.add_discarded(findings);
    report.add_displaced(findings);
    if let Some((history, diff)) = &compared {
        report.add_commands(history, diff);
    }
    report.lines
}

fn compare(run: &Run) -> Result<(History, Diff)> {
    let history = History::open(&run.store, &run.root)?;
    let diff = history.diff(Some(&run.id), &[])?;
    Ok((history, diff))
}

struct ClosingReport<'a> {
    root: &'a Path,
    home: Option<&'a Path>,
    lines: Vec<String>,
}

impl ClosingReport<'_> {
    fn add_changes(&mut self, diff: &Diff) {
        let kinds = [
            (ChangeKind::Added, "added"),
            (ChangeKind::Modified, "modified"),
            (ChangeKind::Deleted, "deleted"),
        ];
        let counts = kinds.into_iter().filter_map(|(kind, word)| {
            let count = diff.changes.iter().filter(|change| change.kind == kind).count();
            (count > 0).then(|| format!("{count} {word}"))
        });
        self.add_list("files", counts.collect());

        let refs = diff.refs.iter();
        let refs = refs.map(|it| format!("{} ({})", quote(it.short_name()), printable(&it.detail)));
        self.add_list("git", refs.collect());

        let later = diff.changes.iter().filter(|change| change.runs_later);
        let later = later.map(|change| quote(&change.path).to_string());
        self.add_list("can run later, outside the sandbox", later.collect());
    }

    fn add_commands(&mut self, history: &History, diff: &Diff) {
        // Where another run has overlapped this one, the commands must name this one's snapshot.
        let command = |name: &str, flag: &str| match diff.is_default {
            true => history.command(name),
            false => format!("{} {flag} {}", history.command(name), diff.since),
        };
        self.lines.extend(history.recovery(diff).map(|it| format!("much was deleted; {it}")));
        if !diff.is_empty() {
            self.lines.push(format!("to see the changes: {}", command("diff", "--since")));
            self.lines.push(format!("to take back the whole run: {}", command("undo", "--to")));
        }
    }

    fn add_discarded(&mut self, findings: &WatchFindings) {
        let work = findings.discarded.work.iter().map(|path| self.name(path.as_path()));
        self.add_list("written in an overlay, and now discarded", work.collect());

        let (Some(home), state) = (self.home, &findings.discarded.tool_state) else { return };
        let owners = findings.discarded.tool_directories(home);
        let names: Vec<String> = owners.iter().map(|path| self.name(path)).collect();
        if names.is_empty() {
            return;
        }
        let mut line = format!("tools' state, discarded: {}", list(&names));
        let flags: Vec<String> =
            presets_that_keep(state, home).iter().map(|name| format!("-p {name}")).collect();
        if !flags.is_empty() {
            line += &format!("; {} would keep such state", flags.join(" "));
        }
        self.lines.push(line);
    }

    fn add_displaced(&mut self, findings: &WatchFindings) {
        for (fate, heading) in [
            (Fate::PutBack, "replaced from outside, and restricted again"),
            (Fate::Removed, "removed from outside"),
            (Fate::GrantLost, "replaced from outside, so later writes there were refused or lost"),
        ] {
            let displaced = findings.displaced.iter().filter(|rule| rule.fate == fate);
            self.add_list(heading, displaced.map(|rule| self.name(&rule.path)).collect());
        }
    }

    fn add_list(&mut self, heading: &str, items: Vec<String>) {
        if !items.is_empty() {
            self.lines.push(format!("{heading}: {}", list(&items)));
        }
    }

    /// A path from the root or from the home directory, where it lies in either.
    fn name(&self, path: &Path) -> String {
        let beneath =
            |top: &Path| path.strip_prefix(top).ok().filter(|rest| rest.iter().next().is_some());
        match (beneath(self.root), self.home.and_then(beneath)) {
            (Some(rest), _) => quote(rest).to_string(),
            (None, Some(rest)) => format!("~/{}", quote(rest)),
            (None, None) => quote(path).to_string(),
        }
    }
}

fn list(items: &[String]) -> String {
    match items.split_at_checked(MOST_NAMED) {
        Some((named, rest)) if rest.len() > 1 => {
            format!("{} and {} more", named.join(", "), rest.len())
        }
        _ => items.join(", "),
    }
}

/// The built-in presets that grant some of these paths.
fn presets_that_keep(paths: &[Word], home: &Path) -> Vec<&'static str> {
    let Ok(catalogue) = Catalogue::new(&[]) else { return Vec::new() };
    let keeps = |template: &str| {
        let granted = expand(template, |name| std::env::var_os(name)).ok();
        let granted = granted.and_then(|granted| anchor(&granted, home, Some(home)).ok());
        granted.is_some_and(|granted| paths.iter().any(|path| overlap(path.as_path(), &granted)))
    };
    let presets = catalogue.names().filter_map(|name| catalogue.get(name).ok());
    let fitting = presets.filter(|preset| {
        preset.section.entries.iter().any(|entry| entry.access.is_grant() && keeps(&entry.path))
    });
    fitting.map(|preset| preset.name).collect()
}
