//! A comparison as text and as JSON. Every name and detail is escaped, since a command chose it.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::history::{ChangeKind, Diff, FileChange, RefChange, Undo};
use crate::text::{printable, quote, with_path};

/// The run or the snapshot, as in `run 3 (claude, 3 hours ago)`.
pub(super) fn origin(diff: &Diff) -> String {
    let name = diff.run.map_or(diff.since.clone(), |number| format!("run {number}"));
    let program = diff.program.as_ref().map(|name| printable(&quote(name).to_string()) + ", ");
    format!(
        "{name} ({}{})",
        program.unwrap_or_default(),
        age(UNIX_EPOCH + Duration::from_millis(diff.time))
    )
}

pub(super) fn age(then: SystemTime) -> String {
    let seconds = SystemTime::now().duration_since(then).unwrap_or_default().as_secs() as usize;
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (length, unit) = units.into_iter().find(|(it, _)| seconds >= *it).unwrap_or((1, "second"));
    count(seconds / length, unit) + " ago"
}

pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// What can run later, then the refs, then the other files.
pub(super) fn groups(diff: &Diff) -> String {
    let later = diff.changes.iter().filter(|it| it.runs_later).map(row);
    let files = lines(diff, |it| !it.runs_later)
        .map(|(change, path, detail)| (name(change.kind, &path), detail));
    group("Can run later, outside the sandbox", later)
        + &ref_group("Git", &diff.refs)
        + &group("Files", files)
}

/// The changes that `is_wanted` picks, each with the path and the detail to show. All that is in a
/// directory that came or went as a whole takes one line.
fn lines(
    diff: &Diff,
    is_wanted: fn(&&FileChange) -> bool,
) -> impl Iterator<Item = (&FileChange, PathBuf, String)> + Clone {
    let together = diff
        .changes
        .chunk_by(|a, b| holder(diff, a).is_some() && holder(diff, a) == holder(diff, b));
    together.filter_map(move |changes| {
        let mut wanted = changes.iter().filter(is_wanted);
        let (first, more) = (wanted.next()?, wanted.count());
        Some(match holder(diff, first) {
            Some(directory) if more > 0 => (first, directory.join(""), count(more + 1, "file")),
            Some(directory) if first.path == directory => {
                (first, directory.join(""), printable(&first.detail))
            }
            _ => (first, first.path.clone(), printable(&first.detail)),
        })
    })
}

/// The directory that was added or deleted together with this file.
fn holder<'a>(diff: &'a Diff, change: &FileChange) -> Option<&'a Path> {
    let mut directories = diff.whole_directories.iter();
    let after = diff.whole_directories.partition_point(|it| *it <= change.path);
    directories
        .nth(after.checked_sub(1)?)
        .map(PathBuf::as_path)
        .filter(|it| change.path.starts_with(it))
}

fn row(change: &FileChange) -> (String, String) {
    (name(change.kind, &change.path), printable(&change.detail))
}

fn name(kind: ChangeKind, path: &Path) -> String {
    let letter = match kind {
        ChangeKind::Added => 'A',
        ChangeKind::Modified => 'M',
        ChangeKind::Deleted => 'D',
    };
    format!("{letter} {}", quote(path))
}

pub(super) fn ref_group(title: &str, refs: &[RefChange]) -> String {
    let rows = refs.iter().map(|it| (quote(it.short_name()).to_string(), printable(&it.detail)));
    group(title, rows)
}

/// A heading and two columns, or nothing if there are no rows.
fn group(title: &str, rows: impl Iterator<Item = (String, String)> + Clone) -> String {
    let widths =
        rows.clone().filter(|(_, detail)| !detail.is_empty()).map(|(name, _)| name.chars().count());
    let width = widths.max().unwrap_or(0).min(50);
    let mut text = String::new();
    for (name, detail) in rows {
        if text.is_empty() {
            text = format!("\n{title}:\n");
        }
        text += &if detail.is_empty() {
            format!("  {name}\n")
        } else {
            format!("  {name:width$}   {detail}\n")
        };
    }
    text
}

/// What an undo did, in a dozen lines at most.
pub(super) fn taken_back(undo: &Undo) -> String {
    const MOST_LINES: usize = 12;
    let diff = &undo.reverted;
    let refs = diff.refs.iter().map(|it| {
        let verb = match (&it.before, &it.after) {
            (None, _) => "removed",
            (_, None) => "restored",
            _ => "reset",
        };
        format!("  {verb:8}  {} (git)\n", quote(it.short_name()))
    });
    let files = lines(diff, |_| true).map(|(change, path, _)| match change.kind {
        ChangeKind::Added => format!("  removed   {}\n", quote(&path)),
        _ if undo.merged.contains(&path) => {
            format!("  merged    {} (later changes stay)\n", quote(&path))
        }
        _ => format!("  restored  {}\n", quote(&path)),
    });
    let mut all = refs.chain(files);
    let shown: String = all.by_ref().take(MOST_LINES - 1).collect();
    match (all.next(), all.count()) {
        (Some(_), more @ 1..) => format!("{shown}  and {} more\n", more + 1),
        (last, _) => shown + &last.unwrap_or_default(),
    }
}

/// The later work in one line, if there is any.
pub(super) fn later_work(diff: &Diff) -> Option<String> {
    const MOST_NAMED: usize = 3;
    let mut parts: Vec<String> = match diff.later.len() {
        0..=MOST_NAMED => diff.later.iter().map(|it| quote(&it.path).to_string()).collect(),
        number => vec![count(number, "file")],
    };
    match diff.later_refs.len() {
        0..=MOST_NAMED => parts.extend(
            diff.later_refs
                .iter()
                .map(|it| format!("{} ({})", quote(it.short_name()), printable(&it.detail))),
        ),
        number => parts.push(count(number, "ref")),
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// A label and its paths, or nothing if there are none.
pub(super) fn path_line(label: &str, paths: &[PathBuf]) -> String {
    if paths.is_empty() { String::new() } else { format!("\n{label}: {}\n", some_of(paths)) }
}

pub(super) fn some_of(paths: &[PathBuf]) -> String {
    const MOST_NAMED: usize = 20;
    let mut names: Vec<String> =
        paths.iter().take(MOST_NAMED).map(|it| quote(it).to_string()).collect();
    if paths.len() > MOST_NAMED {
        names.push(format!("and {} more", paths.len() - MOST_NAMED));
    }
    names.join(", ")
}

/// JSON in ASCII alone. JSON's own escapes leave some characters that act on a terminal.
pub(super) fn json_line(value: &Value) -> String {
    let mut line = String::new();
    for character in value.to_string().chars() {
        if character <= '~' {
            line.push(character);
        } else {
            line.extend(
                character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")),
            );
        }
    }
    line
}

/// There can be millions of changes, so they are written one at a time.
pub(super) fn write_json(diff: &Diff) -> io::Result<()> {
    let strings =
        |paths: &[PathBuf]| -> Value { paths.iter().map(|it| it.to_string_lossy()).collect() };
    let refs = |refs: &[RefChange]| -> Value {
        refs.iter().map(|it| json!({"name": it.name, "before": it.before, "after": it.after, "detail": it.detail})).collect()
    };
    let mut rest = json!({
        "since": diff.since,
        "run": diff.run,
        "refs": refs(&diff.refs),
        "later_refs": refs(&diff.later_refs),
        "not_compared": strings(&diff.not_compared),
    });
    for (key, paths) in [("discarded", &diff.discarded), ("displaced", &diff.displaced)] {
        if let Some(paths) = paths {
            rest[key] = strings(paths);
        }
    }
    let mut out = BufWriter::new(io::stdout().lock());
    for (start, changes) in [("{\"changes\":[", &diff.changes), ("],\"later\":[", &diff.later)] {
        write!(out, "{start}")?;
        for (index, FileChange { path, kind, runs_later, detail }) in changes.iter().enumerate() {
            let entry = json!({"change": kind.word(), "runs_later": runs_later, "detail": detail});
            write!(
                out,
                "{}{}",
                if index == 0 { "" } else { "," },
                json_line(&with_path(entry, "path", path))
            )?;
        }
    }
    writeln!(out, "],{}", &json_line(&rest)[1..])?;
    out.flush()
}
