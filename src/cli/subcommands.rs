//! The arguments of the subcommands.

use std::ffi::OsString;
use std::path::PathBuf;

use argh::FromArgs;

use crate::error::{Result, error};
use crate::text::{from_bytes, printable};

/// Show what a run changed.
#[derive(FromArgs)]
#[argh(
    help_triggers("-h", "--help"),
    usage = "[--run N | --since ID] [--patch | --json] [--root DIR] [--store DIR] [PATH...]",
    note = "The exit status is 0 if nothing differs, 1 if something does, and 125 for a failure.
See inbounds-undo(1)."
)]
pub(super) struct DiffFlags {
    /// the number of the run (default: the latest)
    #[argh(option)]
    pub(super) run: Option<u64>,
    /// ID: compare this snapshot with the checkout instead
    #[argh(option)]
    pub(super) since: Option<String>,
    /// add the changed lines of text files
    #[argh(switch)]
    pub(super) patch: bool,
    /// give the answer as JSON
    #[argh(switch)]
    pub(super) json: bool,
    /// DIR: the checkout (default: that of the latest run here)
    #[argh(option, from_str_fn(path))]
    pub(super) root: Option<PathBuf>,
    /// DIR: what the launch gave to --snapshot (default: as in -p unattended)
    #[argh(option, from_str_fn(path))]
    pub(super) store: Option<PathBuf>,
    /// only these files and directories
    #[argh(positional, arg_name = "PATH", from_str_fn(path))]
    pub(super) paths: Vec<PathBuf>,
}

/// Take back a run, and keep what has been done since.
#[derive(FromArgs)]
#[argh(
    help_triggers("-h", "--help"),
    usage = "[--run N | --to ID] [--force] [--dry-run] [--no-backup] [--root DIR] [--store DIR] [PATH...]",
    note = "It first takes a backup, and prints the command that reverses it. The exit status is 1
if later work keeps some of the run's changes in place. See inbounds-undo(1)."
)]
pub(super) struct UndoFlags {
    /// the number of the run (default: the latest)
    #[argh(option)]
    pub(super) run: Option<u64>,
    /// ID: make the checkout equal to this snapshot instead, without later work
    #[argh(option)]
    pub(super) to: Option<String>,
    /// also take back the paths that later work has changed too
    #[argh(switch)]
    pub(super) force: bool,
    /// print what would be taken back, and change nothing
    #[argh(switch)]
    pub(super) dry_run: bool,
    /// take no backup, so that there is no way back
    #[argh(switch)]
    pub(super) no_backup: bool,
    /// DIR: the checkout (default: that of the latest run here)
    #[argh(option, from_str_fn(path))]
    pub(super) root: Option<PathBuf>,
    /// DIR: what the launch gave to --snapshot (default: as in -p unattended)
    #[argh(option, from_str_fn(path))]
    pub(super) store: Option<PathBuf>,
    /// only these files and directories
    #[argh(positional, arg_name = "PATH", from_str_fn(path))]
    pub(super) paths: Vec<PathBuf>,
}

/// List the checkout's runs, oldest first.
#[derive(FromArgs)]
#[argh(
    help_triggers("-h", "--help"),
    usage = "[--json] [--root DIR] [--store DIR]",
    note = "See inbounds-undo(1)."
)]
pub(super) struct RunsFlags {
    /// give the answer as JSON
    #[argh(switch)]
    pub(super) json: bool,
    /// DIR: the checkout (default: that of the latest run here)
    #[argh(option, from_str_fn(path))]
    pub(super) root: Option<PathBuf>,
    /// DIR: what the launch gave to --snapshot (default: as in -p unattended)
    #[argh(option, from_str_fn(path))]
    pub(super) store: Option<PathBuf>,
}

/// Write a snapshot's files into a new or empty directory.
#[derive(FromArgs)]
#[argh(
    help_triggers("-h", "--help"),
    usage = "(SNAPSHOT DIR [PATH...] | --discarded [--run N] DIR) [--root DIR] [--store DIR]",
    note = "SNAPSHOT is an ID, or the path of a snapshot's file. See inbounds-undo(1)."
)]
pub(super) struct ExportFlags {
    /// write what a run wrote outside its root instead
    #[argh(switch)]
    pub(super) discarded: bool,
    /// the number of that run (default: the latest)
    #[argh(option)]
    pub(super) run: Option<u64>,
    /// DIR: the checkout (default: that of the latest run here)
    #[argh(option, from_str_fn(path))]
    pub(super) root: Option<PathBuf>,
    /// DIR: what the launch gave to --snapshot (default: as in -p unattended)
    #[argh(option, from_str_fn(path))]
    pub(super) store: Option<PathBuf>,
    /// the snapshot, the directory, and the paths to write (default: all)
    #[argh(positional, arg_name = "ARGUMENT", from_str_fn(path))]
    pub(super) words: Vec<PathBuf>,
}

/// List the checkout's snapshots, oldest first.
#[derive(FromArgs)]
#[argh(
    help_triggers("-h", "--help"),
    usage = "[--all] [--json] [--root DIR] [--store DIR]",
    note = "See inbounds-undo(1)."
)]
pub(super) struct SnapshotsFlags {
    /// list every checkout in the store, with the room that it takes
    #[argh(switch)]
    pub(super) all: bool,
    /// give the answer as JSON
    #[argh(switch)]
    pub(super) json: bool,
    /// DIR: the checkout (default: that of the latest run here)
    #[argh(option, from_str_fn(path))]
    pub(super) root: Option<PathBuf>,
    /// DIR: what the launch gave to --snapshot (default: as in -p unattended)
    #[argh(option, from_str_fn(path))]
    pub(super) store: Option<PathBuf>,
}

/// Remove old snapshots.
#[derive(FromArgs)]
#[argh(
    help_triggers("-h", "--help"),
    usage = "(--keep N [--all] | --orphans) [--dry-run] [--yes] [--root DIR] [--store DIR]",
    note = "It asks before it removes the last copy of a file or a commit. See inbounds-undo(1)."
)]
pub(super) struct PruneFlags {
    /// keep only the newest N launch snapshots and all that came after them
    #[argh(option)]
    pub(super) keep: Option<usize>,
    /// do that for every checkout in the store
    #[argh(switch)]
    pub(super) all: bool,
    /// remove the snapshots of checkouts that are gone
    #[argh(switch)]
    pub(super) orphans: bool,
    /// print what would be removed, and remove nothing
    #[argh(switch)]
    pub(super) dry_run: bool,
    /// do not ask
    #[argh(switch)]
    pub(super) yes: bool,
    /// DIR: the checkout (default: that of the latest run here)
    #[argh(option, from_str_fn(path))]
    pub(super) root: Option<PathBuf>,
    /// DIR: what the launch gave to --snapshot (default: as in -p unattended)
    #[argh(option, from_str_fn(path))]
    pub(super) store: Option<PathBuf>,
}

/// Parses the words after a subcommand's name, and calls `act` unless they ask for help.
pub(super) fn run<F: FromArgs>(
    name: &str,
    arguments: &[OsString],
    act: fn(F) -> Result<u8>,
) -> Result<u8> {
    // `argh` knows neither `--flag=value` nor arguments that are not UTF-8.
    let (mut words, mut are_flags_over) = (Vec::new(), false);
    for word in arguments.iter().map(|word| word.as_encoded_bytes()) {
        are_flags_over |= word == b"--";
        if word.starts_with(b"--") && !are_flags_over {
            let halves: Vec<&[u8]> = word.splitn(2, |&byte| byte == b'=').collect();
            let takes_value =
                [&b"--since"[..], b"--to", b"--root", b"--store", b"--keep", b"--run"]
                    .contains(&halves[0]);
            if takes_value {
                words.extend(halves.into_iter().map(stand_in));
                continue;
            }
        }
        words.push(stand_in(word));
    }
    match F::from_args(
        &["inbounds", name],
        &words.iter().map(String::as_str).collect::<Vec<&str>>(),
    ) {
        Ok(flags) => act(flags),
        Err(exit) if exit.status.is_ok() => super::print(&exit.output).map(|()| 0),
        Err(exit) => {
            let why = printable(exit.output.trim_end_matches(['.', '\n']));
            Err(error!(Usage, "{why}; see inbounds {name} --help"))
        }
    }
}

/// No argument holds a NUL, so a leading NUL marks a value whose bytes each became a character.
fn stand_in(value: &[u8]) -> String {
    match std::str::from_utf8(value) {
        Ok(text) => text.to_owned(),
        Err(_) => [0].iter().chain(value).copied().map(char::from).collect(),
    }
}

fn path(value: &str) -> std::result::Result<PathBuf, String> {
    Ok(match value.strip_prefix('\0') {
        Some(bytes) => from_bytes(&bytes.chars().map(|c| c as u8).collect::<Vec<u8>>()).into(),
        None => value.into(),
    })
}
