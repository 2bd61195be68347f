//! The subcommands `diff`, `undo`, `snapshots` and `prune`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::changes::{self, count, some_of};
use super::subcommands::{self, DiffFlags, PruneFlags, SnapshotsFlags, UndoFlags};
use super::{PERSON, print, say};
use crate::error::{Result, Step, error};
use crate::history::review::{
    History, Pruning, SeriesSummary, SnapshotKind, UndoMethod, find_store, summarize_store,
};
use crate::text::{printable, quote, table, with_path};

pub(super) fn run(name: &str, arguments: &[OsString]) -> Result<u8> {
    match name {
        "diff" => subcommands::run(name, arguments, diff),
        "undo" => subcommands::run(name, arguments, undo),
        "snapshots" => subcommands::run(name, arguments, snapshots),
        _ => subcommands::run(name, arguments, prune),
    }
}

fn open(root: Option<&Path>, store: Option<&Path>) -> Result<History> {
    let store = find_store(store)?;
    let mut history =
        root.map_or_else(|| History::nearest(&store), |root| History::open(&store, root))?;
    history.progress = PERSON.progress;
    Ok(history)
}

fn locate(history: &History, typed: &[PathBuf]) -> Result<Vec<PathBuf>> {
    typed.iter().map(|path| history.locate(path)).collect()
}

fn diff(flags: DiffFlags) -> Result<u8> {
    if flags.patch && flags.json {
        return Err(error!(Usage, "give only one of --patch and --json"));
    }
    let history = open(flags.root.as_deref(), flags.store.as_deref())?;
    let diff = history.diff(flags.since.as_deref(), &locate(&history, &flags.paths)?)?;
    diff.warnings.iter().for_each(|warning| say(warning));
    if flags.json {
        changes::write_json(&diff).step("write to standard output")?;
    } else {
        let mut text = format!("Since {}\n{}", changes::origin(&diff), changes::groups(&diff));
        if diff.is_empty() {
            text += "\nNothing has changed.\n";
        }
        text += &changes::path_line("Not compared", &diff.not_compared);
        text += &changes::path_line("Discarded", diff.discarded.as_deref().unwrap_or_default());
        text += &changes::path_line(
            "Displaced by the host",
            diff.displaced.as_deref().unwrap_or_default(),
        );
        if flags.paths.is_empty()
            && let Some(remedy) = history.recovery(&diff)
        {
            text += &format!("\nMuch was deleted; {remedy}\n");
        }
        print(&text)?;
    }
    if flags.patch && !diff.changes.is_empty() {
        print("\n")?;
        history.patches(&diff, &mut print)?;
    }
    Ok(u8::from(!diff.is_empty()))
}

fn undo(flags: UndoFlags) -> Result<u8> {
    let history = open(flags.root.as_deref(), flags.store.as_deref())?;
    let paths = locate(&history, &flags.paths)?;
    let announce = |backup: &str| {
        let mut line = format!("{} --to {backup}", history.command("undo"));
        if !paths.is_empty() {
            line += " --";
            line.extend(flags.paths.iter().map(|path| format!(" {}", quote(path))));
        }
        say(&format!("to reverse this undo, run: {line}"));
    };
    let method = match (flags.dry_run, flags.no_backup) {
        (true, _) => UndoMethod::DryRun,
        (false, true) => UndoMethod::WithoutBackup,
        (false, false) => UndoMethod::WithBackup(&announce),
    };
    let undo = history.undo_by(flags.to.as_deref(), &paths, method)?;
    let diff = &undo.reverted;
    diff.warnings.iter().for_each(|warning| say(warning));
    let origin = changes::origin(diff);
    let mut text = if !undo.is_needed {
        format!("Nothing to undo since {origin}\n")
    } else if flags.dry_run {
        format!("Would take back these changes since {origin}\n{}", changes::groups(diff))
    } else {
        format!("Went back to {origin}\n")
    };
    if undo.is_needed && diff.is_empty() {
        text += "Only git's internal files differed.\n";
    } else if undo.is_needed && !flags.dry_run {
        text += &changes::totals(diff);
    }
    text += &changes::ref_group("Refs left alone", &undo.refs_left_alone);
    print(&(text + &changes::path_line("Left alone", &diff.not_compared))).map(|()| 0)
}

fn snapshots(flags: SnapshotsFlags) -> Result<u8> {
    if flags.all {
        refuse_root(&flags.root, "--all")?;
        let all = summarize_store(&find_store(flags.store.as_deref())?, PERSON.progress)?;
        return print(&if flags.json { store_as_json(&all) } else { store_as_text(&all) })
            .map(|()| 0);
    }
    let history = open(flags.root.as_deref(), flags.store.as_deref())?;
    let mut rows = vec![["ID", "KIND", "PROGRAM", "FILES", "HEAD"].map(String::from).to_vec()];
    let mut entries = Vec::new();
    for it in history.snapshots()? {
        let mut entry = snapshot_as_json(&it.id, it.kind, &it.path, Some(&history.root));
        (entry["program"], entry["files"], entry["commit"]) =
            (json!(it.program), json!(it.files), json!(it.commit));
        entries.push(entry);
        let known = [
            it.program.map(|name| printable(&quote(&name).to_string())),
            it.files.map(|files| files.to_string()),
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

fn store_as_json(all: &[SeriesSummary]) -> String {
    let (mut snapshots, mut sizes) = (Vec::new(), Vec::new());
    for SeriesSummary { path, root, bytes, snapshots: own } in all {
        snapshots.extend(
            own.iter().map(|(id, kind, path)| snapshot_as_json(id, *kind, path, root.as_deref())),
        );
        let entry = with_path(json!({"bytes": bytes, "root": null}), "path", path);
        sizes.push(root.iter().fold(entry, |entry, root| with_path(entry, "root", root)));
    }
    changes::json_line(&json!({"snapshots": snapshots, "series": sizes})) + "\n"
}

fn store_as_text(all: &[SeriesSummary]) -> String {
    let mut rows = vec![["SIZE", "SNAPSHOTS", "NEWEST", "ROOT"].map(String::from).to_vec()];
    for series in all {
        rows.push(vec![
            format!("{:.1} MiB", series.bytes as f64 / f64::from(1 << 20)),
            series.snapshots.len().to_string(),
            series.snapshots.last().map_or("-".to_owned(), |(id, ..)| id.clone()),
            match &series.root {
                Some(root) => quote(root).to_string(),
                None => format!("not recorded in {}", quote(&series.path)),
            },
        ]);
    }
    table(&rows)
}

fn refuse_root(root: &Option<PathBuf>, flag: &str) -> Result<()> {
    root.as_ref()
        .map_or(Ok(()), |_| Err(error!(Usage, "{flag} is for the whole store; drop --root")))
}

fn prune(flags: PruneFlags) -> Result<u8> {
    let (root, store) = (flags.root.as_deref(), flags.store.as_deref());
    let pruning = match (flags.keep, flags.all, flags.orphans) {
        (Some(0), ..) => return Err(error!(Usage, "--keep needs a number of at least 1")),
        (Some(keep), false, false) => Pruning::older(&open(root, store)?, keep)?,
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
        return print("Nothing to remove.\n").map(|()| 0);
    }
    let mut loss = None;
    if flags.orphans {
        let roots = pruning.by_series().filter_map(|(root, _)| root).filter(|root| !root.exists());
        let roots: Vec<String> = roots.map(|root| quote(root).to_string()).collect();
        loss = Some(format!("the snapshots of {}", roots.join(", ")));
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
