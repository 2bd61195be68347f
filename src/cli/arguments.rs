//! The command line. Everything after `--` is the command's, and is never looked at.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use argh::FromArgs;

use crate::boundary::{Isolation, Mode};
use crate::error::{Result, error};
use crate::policy::duration;
use crate::text::{from_bytes, nearest, printable, quote};

/// Run COMMAND so that it reads what you can read, and writes only inside DIR.
#[derive(FromArgs)]
#[argh(
    help_triggers("--help"),
    usage = "--root DIR [OPTION...] -- COMMAND [ARG...]
       inbounds --root DIR [OPTION...] --dry-run [--json]
       inbounds --root DIR [OPTION...] --query PATH [--json]
       inbounds --check [--mode MODE] [--json]
       inbounds --list-presets [--policy FILE] [--json]
       inbounds diff | undo | snapshots | prune [OPTION...]",
    note = "A relative path is relative to the root. The deepest rule wins, and order never
matters. The exit status is the command's, or 125 (our failure), 126 (cannot
execute) or 127 (not found). See inbounds(1) and inbounds-policy(5).
After a run with --snapshot, diff shows what it changed and undo takes that
back. Each subcommand has its own --help; see also inbounds-undo(1)."
)]
pub(crate) struct Flags {
    /// DIR: the writable tree, as an absolute path
    #[argh(option, from_str_fn(path))]
    pub(super) root: Option<PathBuf>,
    /// make the working directory the root
    #[argh(switch)]
    pub(super) here: bool,
    /// PATH: also writable
    #[argh(option, from_str_fn(path))]
    pub(super) write: Vec<PathBuf>,
    /// DIR: also writable, and created if it is absent
    #[argh(option, from_str_fn(path))]
    pub(super) write_new: Vec<PathBuf>,
    /// PATH: read-only, and cannot be removed or renamed
    #[argh(option, from_str_fn(path))]
    pub(super) protect: Vec<PathBuf>,
    /// PATH: appears empty and read-only
    #[argh(option, from_str_fn(path))]
    pub(super) hide: Vec<PathBuf>,
    /// DIR: replaced by a private, empty, writable directory
    #[argh(option, from_str_fn(path))]
    pub(super) scratch: Vec<PathBuf>,
    /// DIR: looks as it is and takes writes, which end with the command
    #[argh(option, from_str_fn(path))]
    pub(super) overlay: Vec<PathBuf>,
    /// PATTERN: protect each path that matches
    #[argh(option, from_str_fn(path))]
    pub(super) protect_glob: Vec<PathBuf>,
    /// PATTERN: hide each path that matches
    #[argh(option, from_str_fn(path))]
    pub(super) hide_glob: Vec<PathBuf>,
    /// PATTERN: leave what matches out of the two options above
    #[argh(option, from_str_fn(path))]
    pub(super) except_glob: Vec<PathBuf>,
    /// skip paths in the options above that do not exist
    #[argh(switch)]
    pub(super) skip_missing: bool,
    /// NAME: add a named set of rules
    #[argh(option, short = 'p')]
    pub(super) preset: Vec<String>,
    /// FILE: add a JSON policy
    #[argh(option, from_str_fn(path))]
    pub(super) policy: Vec<PathBuf>,
    /// WHAT: cut off network, sockets or signals
    #[argh(option, from_str_fn(isolation))]
    pub(super) isolate: Vec<Isolation>,
    /// load the built-in system call filter
    #[argh(switch)]
    pub(super) seccomp: bool,
    /// FD: load a compiled BPF filter
    #[argh(option, from_str_fn(descriptor))]
    pub(super) seccomp_fd: Vec<i32>,
    /// MODE: full (the default), landlock, mounts or auto
    #[argh(option, from_str_fn(mode))]
    pub(super) mode: Option<Mode>,
    /// report refused writes, and the flags that would allow them
    #[argh(switch)]
    pub(super) explain: bool,
    /// when the command ends, end everything that it started
    #[argh(switch)]
    pub(super) kill_leftovers: bool,
    /// DIR: copy the root there before the command starts
    #[argh(option, from_str_fn(path))]
    pub(super) snapshot: Option<PathBuf>,
    /// take checkpoints, keep the rules in place, and report at the end
    #[argh(switch)]
    pub(super) watch: bool,
    /// DURATION: the time between checkpoints (5m by default), or never
    #[argh(option, from_str_fn(duration::parse_interval))]
    pub(super) checkpoint_every: Option<Interval>,
    /// DURATION: end the command after this long, and exit 124
    #[argh(option, from_str_fn(duration::parse))]
    pub(super) timeout: Option<Duration>,
    /// FD: write JSON lines about the launch there
    #[argh(option, from_str_fn(descriptor))]
    pub(super) status_fd: Option<i32>,
    /// print the plan, and run nothing
    #[argh(switch)]
    dry_run: bool,
    /// PATH: say whether the command could write there
    #[argh(option, from_str_fn(path))]
    query: Option<PathBuf>,
    /// prove each mode on this host with real writes
    #[argh(switch)]
    check: bool,
    /// list the presets and their paths
    #[argh(switch)]
    list_presets: bool,
    /// give any of the last four answers as JSON
    #[argh(switch)]
    pub(super) json: bool,
    /// print the version
    #[argh(switch)]
    version: bool,
}

/// `None` stands for `never`.
type Interval = Option<Duration>;

const SWITCHES: [&str; 12] = [
    "--here",
    "--watch",
    "--kill-leftovers",
    "--skip-missing",
    "--seccomp",
    "--explain",
    "--dry-run",
    "--check",
    "--list-presets",
    "--json",
    "--version",
    "--help",
];
const OPTIONS: [&str; 20] = [
    "--root",
    "--write",
    "--write-new",
    "--protect",
    "--hide",
    "--scratch",
    "--overlay",
    "--protect-glob",
    "--hide-glob",
    "--except-glob",
    "--snapshot",
    "--checkpoint-every",
    "--timeout",
    "--preset",
    "--policy",
    "--isolate",
    "--seccomp-fd",
    "--mode",
    "--status-fd",
    "--query",
];

pub(crate) enum Action<'a> {
    Run(&'a [OsString]),
    DryRun,
    Query(PathBuf),
    Check,
    ListPresets,
}

pub(crate) enum Parsed<'a> {
    /// `--help` or `--version`.
    Text(String),
    Act(Action<'a>, Box<Flags>),
}

pub(crate) fn parse(arguments: &[OsString]) -> Result<Parsed<'_>> {
    let split = arguments.iter().position(|word| word == "--");
    let (ours, command) =
        split.map_or((arguments, None), |at| (&arguments[..at], Some(&arguments[at + 1..])));
    let pairs = pairs(ours).collect::<Result<Vec<Pair>>>()?;
    let words = pairs.iter().flat_map(|(flag, value)| [Some(*flag), value.as_deref()]).flatten();
    let flags = match Flags::from_args(&["inbounds"], &words.collect::<Vec<&str>>()) {
        Ok(flags) if flags.version => {
            return Ok(Parsed::Text(format!("inbounds {}\n", env!("CARGO_PKG_VERSION"))));
        }
        Ok(flags) => flags,
        Err(exit) if exit.status.is_ok() => return Ok(Parsed::Text(exit.output)),
        Err(exit) => {
            return Err(error!(
                Usage,
                "{}; see --help",
                printable(exit.output.trim_end_matches(['.', '\n']))
            ));
        }
    };

    let inspections = [
        flags.dry_run.then_some(Action::DryRun),
        flags.query.clone().map(Action::Query),
        flags.check.then_some(Action::Check),
        flags.list_presets.then_some(Action::ListPresets),
    ];
    let mut inspections = inspections.into_iter().flatten();
    let action = match (inspections.next(), inspections.next(), command) {
        (_, Some(_), _) => Err("give only one of --dry-run, --query, --check and --list-presets"),
        (Some(Action::Check | Action::ListPresets), _, Some(_)) => {
            Err("--check and --list-presets run no command")
        }
        (Some(action), _, _) => Ok(action),
        (None, _, None | Some([])) => Err("the command is missing: inbounds --root DIR -- COMMAND"),
        (None, _, _) if flags.json => Err(
            "--json is for --dry-run, --query, --check and --list-presets; a launch reports on --status-fd",
        ),
        (None, _, Some(command)) => Ok(Action::Run(command)),
    };
    let action = action.map_err(|why| error!(Usage, "{why}; see --help"))?;
    let allowed = match action {
        Action::Check => ["--check", "--mode", "--json"],
        Action::ListPresets => ["--list-presets", "--policy", "--json"],
        _ => return Ok(Parsed::Act(action, flags.into())),
    };
    match pairs.iter().find(|(flag, _)| !allowed.contains(flag)) {
        Some((flag, _)) => Err(error!(Usage, "{} does not take {flag}; see --help", allowed[0])),
        None => Ok(Parsed::Act(action, flags.into())),
    }
}

/// The status descriptor, looked for on its own so that a usage error can be reported there too.
pub(crate) fn status_fd(arguments: &[OsString]) -> Option<i32> {
    let ours = arguments.split(|word| word == "--").next()?;
    let (_, value) = pairs(ours).flatten().find(|(flag, _)| *flag == "--status-fd")?;
    descriptor(&value?).ok()
}

type Pair = (&'static str, Option<String>);

/// Each flag with its value, in a form that `argh` can take: it knows neither `--flag=value` nor
/// arguments that are not UTF-8.
fn pairs(arguments: &[OsString]) -> impl Iterator<Item = Result<Pair>> {
    let mut words = arguments.iter().map(|word| word.as_encoded_bytes());
    std::iter::from_fn(move || {
        let word = words.next()?;
        let mut halves = word.splitn(2, |&byte| byte == b'=');
        let (name, joined) = (halves.next()?, halves.next());
        let name = if name == b"-p" { b"--preset" } else { name };
        let find =
            |known: &[&'static str]| known.iter().copied().find(|flag| flag.as_bytes() == name);
        Some(match (find(&OPTIONS), find(&SWITCHES)) {
            (Some(flag), _) => match joined.or_else(|| words.next()) {
                Some(value) => Ok((flag, Some(stand_in(value)))),
                None => Err(error!(Usage, "{flag} needs a value; see --help")),
            },
            (_, Some(flag)) if joined.is_none() => Ok((flag, None)),
            (_, Some(flag)) => Err(error!(Usage, "{flag} takes no value; see --help")),
            _ if word == b"-h" => Ok(("--help", None)),
            _ if word.starts_with(b"-") => {
                let near =
                    nearest(&String::from_utf8_lossy(name), OPTIONS.into_iter().chain(SWITCHES));
                let name = from_bytes(name);
                Err(error!(
                    Usage,
                    "unknown option {}; the nearest is {}",
                    quote(&name),
                    near.unwrap_or("--help")
                ))
            }
            _ => Err(error!(
                Usage,
                "unexpected {}; put -- before the command",
                quote(&from_bytes(word))
            )),
        })
    })
}

/// No argument holds a NUL, so one marks a value whose bytes each became a character.
pub(super) fn stand_in(value: &[u8]) -> String {
    match std::str::from_utf8(value) {
        Ok(text) => text.to_owned(),
        Err(_) => [0].iter().chain(value).copied().map(char::from).collect(),
    }
}

pub(super) fn path(value: &str) -> std::result::Result<PathBuf, String> {
    Ok(match value.strip_prefix('\0') {
        Some(bytes) => from_bytes(&bytes.chars().map(|c| c as u8).collect::<Vec<u8>>()).into(),
        None => OsStr::new(value).into(),
    })
}

fn descriptor(value: &str) -> std::result::Result<i32, String> {
    value
        .parse()
        .ok()
        .filter(|&number| number >= 0)
        .ok_or_else(|| "give a descriptor's number".to_owned())
}

fn mode(value: &str) -> std::result::Result<Mode, String> {
    let found = Mode::ALL.into_iter().find(|mode| mode.name() == value);
    found.ok_or_else(|| "give full, landlock, mounts or auto".to_owned())
}

fn isolation(value: &str) -> std::result::Result<Isolation, String> {
    let found = Isolation::ALL.into_iter().find(|what| what.name() == value);
    found.ok_or_else(|| "give network, sockets or signals".to_owned())
}
