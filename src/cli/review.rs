//! The subcommands `diff` and `undo`, and the choice among all the subcommands.

use std::ffi::OsString;
use std::path::PathBuf;

use super::changes::{self, path_line};
use super::subcommands::{self, DiffFlags, UndoFlags};
use super::{PERSON, print, say, store};
use crate::error::{Result, Step, error};
use crate::history::{Diff, History, ShowPatches, Undo, UndoMethod, Which, find_store};
use crate::text::{Word, quote};

pub(super) fn run(name: &str, arguments: &[OsString]) -> Result<u8> {
    match name {
        "diff" => subcommands::run(name, arguments, diff),
        "undo" => subcommands::run(name, arguments, undo),
        "runs" => subcommands::run(name, arguments, store::runs),
        "snapshots" => subcommands::run(name, arguments, store::snapshots),
        "export" => subcommands::run(name, arguments, store::export),
        _ => subcommands::run(name, arguments, store::prune),
    }
}

pub(super) fn open(
    root: &Option<PathBuf>,
    store: &Option<PathBuf>,
    which: Which<'_>,
) -> Result<History> {
    let store = find_store(store.as_deref())?;
    match root {
        Some(root) => History::at(&store, root, PERSON.progress),
        None => History::nearest(&store, which, PERSON.progress),
    }
}

pub(super) fn locate(history: &History, typed: &[PathBuf]) -> Result<Vec<PathBuf>> {
    typed.iter().map(|path| history.locate(path)).collect()
}

/// `flag` is the option that names a snapshot.
fn which<'a>(run: Option<u64>, id: &'a Option<String>, flag: &str) -> Result<Which<'a>> {
    match (run, id) {
        (Some(_), Some(_)) => Err(error!(Usage, "give only one of --run and {flag}")),
        (_, Some(id)) => Ok(Which::Snapshot(id)),
        _ => Ok(run.map_or(Which::LatestRun, Which::Run)),
    }
}

fn diff(flags: DiffFlags) -> Result<u8> {
    if flags.patch && flags.json {
        return Err(error!(Usage, "give only one of --patch and --json"));
    }
    let which = which(flags.run, &flags.since, "--since")?;
    let history = open(&flags.root, &flags.store, which)?;
    let (paths, mut printer) = (locate(&history, &flags.paths)?, DiffPrinter(&history));
    let diff = history.compare(which, &paths, flags.patch.then_some(&mut printer))?;
    if flags.json {
        diff.warnings.iter().for_each(|warning| say(warning));
        changes::write_json(&diff).step("write to standard output")?;
    } else if !flags.patch {
        printer.summary(&diff)?;
    }
    if diff.is_empty() && paths.is_empty() && !flags.json {
        print(&why_empty(&history, &diff, "diff")?)?;
    }
    Ok(u8::from(!diff.is_empty()))
}

/// Where a run has changed nothing at all, a line that names the last one that did.
fn why_empty(history: &History, diff: &Diff, subcommand: &str) -> Result<String> {
    let Some(number) = diff.run else { return Ok(String::new()) };
    Ok(match history.last_with_changes(number)? {
        Some(last) if last != number => {
            format!(
                "The last run that changed something was run {last}: {} --run {last}\n",
                history.command(subcommand)
            )
        }
        _ => String::new(),
    })
}

struct DiffPrinter<'a>(&'a History);

impl DiffPrinter<'_> {
    fn summary(&self, diff: &Diff) -> Result<()> {
        diff.warnings.iter().for_each(|warning| say(warning));
        let start = if diff.run.is_some() { "Changes of" } else { "Since" };
        let mut text = format!("{start} {}\n{}", changes::origin(diff), changes::groups(diff));
        if diff.is_empty() {
            text += if diff.run.is_some() {
                "\nNothing to take back.\n"
            } else {
                "\nNothing has changed.\n"
            };
        }
        if let Some(later) = changes::later_work(diff) {
            text += &format!("\nLater work, which undo keeps: {later}\n");
        }
        let paths = |words: &[Word]| {
            words.iter().map(|it| it.as_path().to_owned()).collect::<Vec<PathBuf>>()
        };
        let found = &diff.findings;
        text += &path_line("Not compared", &diff.not_compared);
        text += &path_line("Written outside the root, and discarded", &paths(&found.work));
        if diff.has_discarded_files && !found.work.is_empty() {
            text += &format!(
                "To fetch that: {} --discarded{} DIR\n",
                self.0.command("export"),
                diff.run_flag()
            );
        }
        text += &path_line("Too large to keep", &paths(&found.too_large));
        text += &path_line("Tools' state, discarded", &paths(&found.tool_state));
        text += &path_line("Displaced by the host", &paths(&found.displaced));
        text.extend(diff.recovery.iter().map(|remedy| format!("\nMuch was deleted; {remedy}\n")));
        print(&text)
    }
}

impl ShowPatches for DiffPrinter<'_> {
    fn start(&mut self, diff: &Diff) -> Result<()> {
        self.summary(diff)?;
        print(if diff.changes.is_empty() { "" } else { "\n" })
    }

    fn patch(&mut self, text: &str) -> Result<()> {
        print(text)
    }
}

fn undo(flags: UndoFlags) -> Result<u8> {
    let which = which(flags.run, &flags.to, "--to")?;
    let history = open(&flags.root, &flags.store, which)?;
    let paths = locate(&history, &flags.paths)?;
    let typed: String = flags.paths.iter().map(|path| format!(" {}", quote(path))).collect();
    let with_paths = |options: String| {
        format!(
            "{}{options}{}{typed}",
            history.command("undo"),
            if typed.is_empty() { "" } else { " --" }
        )
    };
    let announce = |backup: &str| {
        say(&format!("to reverse this undo, run: {}", with_paths(format!(" --to {backup}"))))
    };
    let method = match (flags.dry_run, flags.no_backup) {
        (true, _) => UndoMethod::DryRun,
        (false, true) => UndoMethod::WithoutBackup,
        (false, false) => UndoMethod::WithBackup(&announce),
    };
    let undo = history.undo_by(which, &paths, flags.force, method)?;
    let diff = &undo.reverted;
    diff.warnings.iter().for_each(|warning| say(warning));
    let mut text = what_went_back(&undo, flags.dry_run, paths.is_empty());
    if !undo.is_needed && !undo.has_conflicts() && paths.is_empty() {
        text += &why_empty(&history, diff, "undo")?;
    }
    text += &what_was_kept(&undo);
    if !undo.conflicts.is_empty() && diff.run.is_some() {
        let command = format!("{}{} --patch", history.command("diff"), diff.run_flag());
        text += &format!("To see the run's lines, and take them out by hand: {command}\n");
    }
    if undo.has_conflicts() && !flags.force {
        let command = with_paths(format!("{} --force", diff.run_flag()));
        text +=
            &format!("To take back all that was kept, and lose the later work in it: {command}\n");
    }
    if let Some(later) =
        changes::later_work(diff).filter(|_| paths.is_empty() && diff.run.is_some())
    {
        text += &format!(
            "\nLater work stays: {later}\nTo drop that too: {}\n",
            with_paths(format!(" --to {}", diff.since))
        );
    }
    text += &changes::ref_group("Refs left alone", &undo.refs_left_alone);
    print(&(text + &path_line("Left alone", &diff.not_compared)))?;
    Ok(u8::from(undo.has_conflicts()))
}

fn what_went_back(undo: &Undo, is_dry_run: bool, is_whole: bool) -> String {
    let (diff, origin) = (&undo.reverted, changes::origin(&undo.reverted));
    let heading = match (diff.run, is_whole && !undo.has_conflicts()) {
        (Some(_), _) if !undo.is_needed && undo.has_conflicts() => {
            return format!("Took back nothing of {origin}\n");
        }
        (Some(_), _) if !undo.is_needed => return format!("Nothing to undo in {origin}\n"),
        (None, _) if !undo.is_needed => return format!("Nothing to undo since {origin}\n"),
        (Some(_), _) if is_dry_run => "Would take back these changes of",
        (None, _) if is_dry_run => "Would take back these changes since",
        (Some(_), true) => "Took back",
        (Some(_), false) => "Took back part of",
        (None, true) => "Went back to",
        (None, false) => "Restored these paths from",
    };
    let list = match is_dry_run {
        _ if diff.is_empty() => "Only git's internal files differed.\n".to_owned(),
        true => changes::groups(diff),
        false => changes::taken_back(undo),
    };
    format!("{heading} {origin}\n{list}")
}

fn what_was_kept(undo: &Undo) -> String {
    let refs = &undo.refs_in_conflict;
    let mut kept = undo.conflicts.clone();
    kept.extend(refs.iter().map(|it| it.short_name().into()));
    let mut text = path_line("Kept, since later work changed it too", &kept);
    if refs.iter().any(|it| it.name.starts_with("refs/heads/")) && !undo.reverted.changes.is_empty()
    {
        text += "A kept branch still has the run's commits, so their files go back as uncommitted changes.\n";
        text += "To record that, read git status and then run: git commit -a\n";
    }
    text
}
