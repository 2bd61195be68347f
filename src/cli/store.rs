//! The subcommands `runs`, `snapshots`, `export` and `prune`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::changes::{self, count, some_of};
use super::review::{locate, open};
use super::subcommands::{ExportFlags, PruneFlags, RunsFlags, SnapshotsFlags};
use super::{PERSON, print, say};
use crate::error::{Result, Step, error};
use crate::history::{
    History, Pruning, Run, SeriesSummary, SnapshotKind, Which, export_file, find_store,
    summarize_store,
};
use crate::text::{printable, quote, table, with_path};

pub(super) fn runs(flags: RunsFlags) -> Result<u8> {
    let runs = open(&flags.root, &flags.store, Which::LatestRun)?.runs()?;
    let as_json = |run: &Run| {
        json!({
            "number": run.number,
            "program": run.program,
            "started": humantime::format_rfc3339_millis(run.started).to_string(),
            "seconds": run.length.map(|length| length.as_secs_f64()),
            "status": run.status,
            "before": run.before,
            "after": run.after,
            "files": run.files,
            "commits": run.commits,
        })
    };
    let as_row = |run: &Run| {
        let mut parts = vec![
            (run.files, "file"),
            if run.commits > 0 { (run.commits, "commit") } else { (run.refs, "ref") },
        ];
        parts.retain(|(number, _)| *number > 0);
        let parts: Vec<String> =
            parts.iter().map(|&(number, noun)| count(number as usize, noun)).collect();
        let cells = [
            Some(run.number.to_string()),
            Some(changes::age(run.started)),
            run.length.map(|it| {
                humantime::format_duration(Duration::from_secs(it.as_secs())).to_string()
            }),
            run.program.as_ref().map(|name| printable(&quote(name).to_string())),
            run.status.map(|status| status.to_string()),
            Some(if parts.is_empty() { "nothing".to_owned() } else { parts.join(", ") }),
        ];
        cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned())).to_vec()
    };
    let heading =
        ["RUN", "STARTED", "TOOK", "PROGRAM", "STATUS", "CHANGED"].map(String::from).to_vec();
    let text = match flags.json {
        true => {
            changes::json_line(&json!({"runs": runs.iter().map(as_json).collect::<Value>()})) + "\n"
        }
        false => table(
            &[heading].into_iter().chain(runs.iter().map(as_row)).collect::<Vec<Vec<String>>>(),
        ),
    };
    print(&text).map(|()| 0)
}

pub(super) fn export(flags: ExportFlags) -> Result<u8> {
    // Outside the checkout, a relative path can only mean one in the snapshot.
    let paths = |history: &History, typed: &[PathBuf]| match std::env::current_dir() {
        Ok(directory) if directory.starts_with(&history.root) => locate(history, typed),
        _ => Ok(typed.to_vec()),
    };
    match (flags.discarded, &flags.words[..]) {
        (true, [directory]) => open(&flags.root, &flags.store, Which::LatestRun)?
            .export_discarded(flags.run, directory),
        (false, [snapshot, directory, typed @ ..]) if flags.run.is_none() => {
            let id = snapshot.to_string_lossy();
            if id.contains('/') {
                export_file(snapshot, directory, |history| paths(history, typed), PERSON.progress)
            } else {
                let history = open(&flags.root, &flags.store, Which::Snapshot(&id))?;
                history.export(&id, directory, &paths(&history, typed)?)
            }
        }
        _ => Err(error!(Usage, "give either SNAPSHOT DIR [PATH...], or --discarded [--run N] DIR")),
    }
    .map(|()| 0)
}

pub(super) fn snapshots(flags: SnapshotsFlags) -> Result<u8> {
    if flags.all {
        refuse_root(&flags.root, "--all")?;
        follow_rename(&flags.store);
        let (all, bytes) = summarize_store(&find_store(flags.store.as_deref())?, PERSON.progress)?;
        return print(&if flags.json {
            store_as_json(&all, bytes)
        } else {
            store_as_text(&all, bytes)
        })
        .map(|()| 0);
    }
    let history = open(&flags.root, &flags.store, Which::LatestRun)?;
    let mut rows = vec![["ID", "KIND", "PROGRAM", "FILES", "HEAD"].map(String::from).to_vec()];
    let mut entries = Vec::new();
    for it in history.snapshots()? {
        let mut entry = snapshot_as_json(&it.id, it.kind, &it.path, Some(&history.root));
        (entry["program"], entry["files"], entry["commit"]) =
            (json!(it.program), json!(it.files), json!(it.commit));
        entries.push(entry);
        let known = [
            it.program.map(|name| printable(&quote(&name).to_string())),
            Some(it.files.map_or("repository only".to_owned(), |files| files.to_string())),
            it.commit.map(|commit| printable(&commit.chars().take(7).collect::<String>())),
        ];
        let known = known.map(|cell| cell.unwrap_or_else(|| "-".to_owned()));
        rows.push([it.id, it.kind.name().to_owned()].into_iter().chain(known).collect());
    }
    let text = if flags.json {
        changes::json_line(&json!({"snapshots": entries})) + "\n"
    } else {
        table(&rows)
    };
    print(&text).map(|()| 0)
}

fn snapshot_as_json(id: &str, kind: SnapshotKind, path: &Path, root: Option<&Path>) -> Value {
    let entry = with_path(json!({"id": id, "kind": kind.name(), "root": null}), "path", path);
    root.into_iter().fold(entry, |entry, root| with_path(entry, "root", root))
}

fn store_as_json(all: &[SeriesSummary], bytes: u64) -> String {
    let (mut snapshots, mut sizes) = (Vec::new(), Vec::new());
    for SeriesSummary { path, root, bytes, snapshots: own } in all {
        snapshots.extend(
            own.iter().map(|(id, kind, path)| snapshot_as_json(id, *kind, path, root.as_deref())),
        );
        let entry = with_path(json!({"bytes": bytes, "root": null}), "path", path);
        sizes.push(root.iter().fold(entry, |entry, root| with_path(entry, "root", root)));
    }
    changes::json_line(&json!({"snapshots": snapshots, "series": sizes, "bytes": bytes})) + "\n"
}

fn store_as_text(all: &[SeriesSummary], bytes: u64) -> String {
    let mut rows = vec![["SIZE", "SNAPSHOTS", "NEWEST", "ROOT"].map(String::from).to_vec()];
    for series in all {
        rows.push(vec![
            size(series.bytes),
            series.snapshots.len().to_string(),
            series.snapshots.last().map_or("-".to_owned(), |(id, ..)| id.clone()),
            match &series.root {
                Some(root) => quote(root).to_string(),
                None => format!("not recorded in {}", quote(&series.path)),
            },
        ]);
    }
    table(&rows) + &format!("{} in all; checkouts share what they have in common.\n", size(bytes))
}

fn size(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

/// If the checkout in the working directory has been renamed, looking for it makes its series follow.
fn follow_rename(store: &Option<PathBuf>) {
    let _ = open(&None, store, Which::LatestRun);
}

fn refuse_root(root: &Option<PathBuf>, flag: &str) -> Result<()> {
    root.as_ref()
        .map_or(Ok(()), |_| Err(error!(Usage, "{flag} is for the whole store; drop --root")))
}

pub(super) fn prune(flags: PruneFlags) -> Result<u8> {
    let store = flags.store.as_deref();
    follow_rename(&flags.store);
    let pruning = match (flags.keep, flags.all, flags.orphans) {
        (Some(keep), false, false) => {
            Pruning::older(&open(&flags.root, &flags.store, Which::LatestRun)?, keep)?
        }
        (Some(keep), true, false) => {
            refuse_root(&flags.root, "--all")?;
            Pruning::older_everywhere(&find_store(store)?, keep, PERSON.progress)?
        }
        (None, false, true) => {
            refuse_root(&flags.root, "--orphans")?;
            Pruning::orphans(&find_store(store)?, PERSON.progress)?
        }
        _ => {
            return Err(error!(Usage, "give either --keep N, with or without --all, or --orphans"));
        }
    };
    let paths: Vec<PathBuf> = pruning.by_series().flat_map(|(_, paths)| paths).collect();
    if paths.is_empty() {
        if !flags.dry_run {
            pruning.carry_out()?;
        }
        return print("Nothing to remove.\n").map(|()| 0);
    }
    let mut loss = None;
    if flags.orphans {
        let roots = pruning.by_series().filter_map(|(root, _)| root);
        let roots: Vec<String> = roots.map(|root| quote(root).to_string()).collect();
        loss = Some(format!(
            "the snapshots of {} (if a checkout was only renamed, run inbounds runs in it first, and its snapshots follow it)",
            roots.join(", ")
        ));
    } else if flags.dry_run || !flags.yes {
        let last_copies = pruning.last_copies()?;
        if !last_copies.is_empty() {
            loss = Some(format!("the last copy of {}", some_of(&last_copies)));
        }
    }
    if flags.dry_run {
        let lines = paths.iter().map(|path| quote(path).to_string()).chain(loss);
        return print(&lines.map(|it| format!("Would remove {it}\n")).collect::<String>())
            .map(|()| 0);
    }
    if let Some(loss) = loss
        && !flags.yes
    {
        ask(&loss)?;
    }
    pruning.carry_out()?;
    print(&format!("Removed {}.\n", count(paths.len(), "snapshot"))).map(|()| 0)
}

fn ask(loss: &str) -> Result<()> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Err(error!(Usage, "this would remove {loss}; to go on, add --yes"));
    }
    say(&format!("this removes {loss}. Go on? [y/N]"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).step("read the answer")?;
    match answer.trim().to_ascii_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(error!(Usage, "nothing was removed")),
    }
}
