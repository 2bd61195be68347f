//! A comparison as text and as JSON. Every name and detail is escaped, since a command chose it.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::history::review::{ChangeKind, Diff, FileChange, RefChange};
use crate::text::{printable, quote, with_path};

/// The snapshot, as in `2025-01-31T23-59-59.123Z (claude, 3 hours ago)`.
pub(super) fn origin(diff: &Diff) -> String {
    let then = UNIX_EPOCH + Duration::from_millis(diff.time);
    let seconds = SystemTime::now().duration_since(then).unwrap_or_default().as_secs() as usize;
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (length, unit) = units.into_iter().find(|(it, _)| seconds >= *it).unwrap_or((1, "second"));
    let program = diff.program.as_ref().map(|name| printable(&quote(name).to_string()) + ", ");
    format!("{} ({}{} ago)", diff.since, program.unwrap_or_default(), count(seconds / length, unit))
}

pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// What can run later, then the refs, then the other files.
pub(super) fn groups(diff: &Diff) -> String {
    let later = diff.changes.iter().filter(|it| it.runs_later).map(row);
    let ordinary: Vec<&FileChange> = diff.changes.iter().filter(|it| !it.runs_later).collect();
    // All that is in a directory that came or went as a whole takes one line.
    let together =
        ordinary.chunk_by(|a, b| holder(diff, a).is_some() && holder(diff, a) == holder(diff, b));
    let files = together.map(|changes| match (changes, holder(diff, changes[0])) {
        ([only], Some(directory)) if only.path == directory => {
            (name(only.kind, &directory.join("")), only.detail.clone())
        }
        ([first, _, ..], Some(directory)) => {
            (name(first.kind, &directory.join("")), count(changes.len(), "file"))
        }
        _ => row(changes[0]),
    });
    group("Can run later, outside the sandbox", later)
        + &ref_group("Git", &diff.refs)
        + &group("Files", files)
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

/// What an undo did, in one line.
pub(super) fn totals(diff: &Diff) -> String {
    let added = diff.changes.iter().filter(|it| it.kind == ChangeKind::Added).count();
    let parts = [
        ("Restored", diff.changes.len() - added, "file"),
        ("Removed", added, "file"),
        ("Reset", diff.refs.len(), "ref"),
    ];
    let parts = parts.into_iter().filter(|&(_, number, _)| number > 0);
    let sentences = parts.map(|(verb, number, noun)| format!("{verb} {}.", count(number, noun)));
    sentences.collect::<Vec<String>>().join(" ") + "\n"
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
    let refs = diff.refs.iter().map(
        |it| json!({"name": it.name, "before": it.before, "after": it.after, "detail": it.detail}),
    );
    let mut rest = json!({"since": diff.since, "refs": refs.collect::<Value>(), "not_compared": strings(&diff.not_compared)});
    for (key, paths) in [("discarded", &diff.discarded), ("displaced", &diff.displaced)] {
        if let Some(paths) = paths {
            rest[key] = strings(paths);
        }
    }
    let mut out = BufWriter::new(io::stdout().lock());
    write!(out, "{{\"changes\":[")?;
    for (index, FileChange { path, kind, runs_later, detail }) in diff.changes.iter().enumerate() {
        let kind = match kind {
            ChangeKind::Added => "added",
            ChangeKind::Modified => "modified",
            ChangeKind::Deleted => "deleted",
        };
        let entry = json!({"change": kind, "runs_later": runs_later, "detail": detail});
        write!(
            out,
            "{}{}",
            if index == 0 { "" } else { "," },
            json_line(&with_path(entry, "path", path))
        )?;
    }
    writeln!(out, "],{}", &json_line(&rest)[1..])?;
    out.flush()
}
