//! The command line. Everything after `--` is the command's, and is never looked at.

use std::ffi::{OsStr, OsString};

use crate::boundary::{Isolation, Mode};
use crate::error::{Error, Result, error};
use crate::policy::{Policy, duration};
use crate::text::{from_bytes, nearest, printable, quote};

/// The parser learns from this text which options there are, and which of them take a value.
const HELP: &str = "\
Usage: inbounds --root DIR [OPTION...] -- COMMAND [ARG...]
       inbounds --here [OPTION...] -- COMMAND [ARG...]
       inbounds (--root DIR | --here) [OPTION...] --dry-run [--json]
       inbounds (--root DIR | --here) [OPTION...] --query PATH [--json]
       inbounds --check [--mode MODE] [--json]
       inbounds --list-presets [--policy FILE] [--json]
       inbounds diff | undo | snapshots | prune [OPTION...]

Run COMMAND so that it reads what you can read, and writes only in the root.

Rules:
  --root DIR               make DIR the root; it must be an absolute path
  --here                   make the working directory the root
  --write PATH             make PATH writable too
  --write-new DIR          make DIR writable too, and create it if it is absent
  --overlay DIR            show DIR as it is; writes there succeed, and are
                           discarded when the command ends
  --scratch DIR            show DIR empty; writes there are discarded too
  --protect PATH           make PATH read-only; it cannot be removed or renamed
  --hide PATH              show PATH empty and read-only
  --protect-glob PATTERN   protect each path that matches
  --hide-glob PATTERN      hide each path that matches
  --except-glob PATTERN    leave these matches out of the two options above
  --skip-missing           skip the paths in these options that do not exist
  -p, --preset NAME        add the rules of a preset
  --policy FILE            add the rules of a JSON policy

Enforcement:
  --mode MODE              full (the default), landlock, mounts or auto
  --isolate WHAT           cut off network, sockets or signals
  --seccomp                load the built-in system call filter
  --seccomp-fd FD          load a compiled BPF filter

Long runs:
  --snapshot DIR           save a copy of the root in DIR before the run
  --watch                  stay with the command, and report what it changed;
                           with a snapshot, save further copies (checkpoints)
  --checkpoint-every TIME  the time between checkpoints: 5m by default, or never
  --kill-leftovers         when the command ends, end every process it started
  --timeout TIME           end the command after this long, and exit 124

Questions and reports:
  --explain                list refused writes, and the options that allow them
  --dry-run                print the plan, and run nothing
  --query PATH             say whether the command could write there
  --check                  try each mode on this host with real writes
  --list-presets           list the presets and their paths
  --json                   print JSON, for --dry-run, --query, --check
                           and --list-presets
  --status-fd FD           write JSON lines about the launch to this descriptor
  --version                print the version
  --help                   print this text

A relative path is relative to the root. The deepest rule wins, and order never
matters. The exit status is the command's, or 124 (timed out), 125 (inbounds
failed), 126 (cannot execute) or 127 (not found).

After a run with -p unattended, diff shows what it changed and undo takes that
back. After a run with --snapshot DIR, give them --store DIR. Each subcommand
has its own --help. See inbounds(1), inbounds-undo(1) and inbounds-policy(5).
";

/// The options whose value can be given only once.
const SINGLE: [&str; 7] =
    ["--root", "--mode", "--snapshot", "--checkpoint-every", "--timeout", "--status-fd", "--query"];

/// Each option's name, and whether it takes a value.
fn options() -> impl Iterator<Item = (&'static str, bool)> {
    HELP.lines().filter(|line| line.starts_with("  -")).filter_map(|line| {
        let (usage, _description) = line[line.find("--")?..].split_once("  ")?;
        Some(usage.split_once(' ').map_or((usage, false), |(name, _value)| (name, true)))
    })
}

/// An option's name, and its value. A switch's value is empty.
type Given = (&'static str, OsString);

pub(crate) struct Flags {
    given: Vec<Given>,
    /// It still lacks its root, and what has to be read: the policy files and the filters.
    pub(super) policy: Policy,
    pub(super) seccomp_fds: Vec<i32>,
    pub(super) status_fd: Option<i32>,
}

impl Flags {
    pub(super) fn values(&self, name: &str) -> impl Iterator<Item = &OsString> {
        self.given.iter().filter(move |(given, _)| *given == name).map(|(_, value)| value)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.values(name).next().is_some()
    }

    fn new(given: Vec<Given>) -> Result<Self> {
        let (mut policy, mut seccomp_fds, mut status_fd) = (Policy::new(""), Vec::new(), None);
        for (name, value) in &given {
            let text = &value.to_string_lossy();
            let bad = |why: String| usage(&format!("{name}: {why}"));
            match *name {
                "--write" => policy = policy.write(value),
                "--write-new" => policy = policy.write_new(value),
                "--overlay" => policy = policy.overlay(value),
                "--scratch" => policy = policy.scratch(value),
                "--protect" => policy = policy.protect(value),
                "--hide" => policy = policy.hide(value),
                "--protect-glob" => policy = policy.protect_glob(value),
                "--hide-glob" => policy = policy.hide_glob(value),
                "--except-glob" => policy = policy.except_glob(value),
                "--skip-missing" => policy = policy.skip_missing(true),
                "--preset" => policy = policy.preset(text.clone()),
                "--mode" => policy = policy.mode(mode(text).map_err(bad)?),
                "--isolate" => policy = policy.isolate(isolation(text).map_err(bad)?),
                "--seccomp" => policy = policy.seccomp(true),
                "--seccomp-fd" => seccomp_fds.push(descriptor(value).map_err(bad)?),
                "--snapshot" => policy = policy.snapshot(value),
                "--watch" => policy = policy.watch(true),
                "--checkpoint-every" => {
                    policy = policy.checkpoint_every(duration::parse_interval(text).map_err(bad)?);
                }
                "--kill-leftovers" => policy = policy.kill_leftovers(true),
                "--timeout" => policy = policy.timeout(duration::parse(text).map_err(bad)?),
                "--status-fd" => status_fd = Some(descriptor(value).map_err(bad)?),
                _ => {}
            }
        }
        let flags = Self { given, policy, seccomp_fds, status_fd };
        match SINGLE.iter().find(|name| flags.values(name).count() > 1) {
            Some(name) => Err(usage(&format!("give {name} only once"))),
            None => Ok(flags),
        }
    }
}

pub(crate) enum Action<'a> {
    Run(&'a [OsString]),
    DryRun,
    Query(OsString),
    Check,
    ListPresets,
    /// `--help` or `--version`.
    Print(&'static str),
}

pub(crate) fn parse(arguments: &[OsString]) -> Result<(Action<'_>, Flags)> {
    let separator = arguments.iter().position(|word| word == "--");
    let command = separator.map(|at| &arguments[at + 1..]);
    let flags = Flags::new(read_options(arguments).collect::<Result<_>>()?)?;
    let questions = ["--dry-run", "--query", "--check", "--list-presets"];
    let asked: Vec<&str> = questions.into_iter().filter(|name| flags.has(name)).collect();
    let action = match (&asked[..], command) {
        _ if flags.has("--help") => Action::Print(HELP),
        _ if flags.has("--version") => {
            Action::Print(concat!("inbounds ", env!("CARGO_PKG_VERSION"), "\n"))
        }
        (["--check" | "--list-presets"], Some(_)) => {
            return Err(usage("--check and --list-presets run no command"));
        }
        (["--check"], _) => Action::Check,
        (["--list-presets"], _) => Action::ListPresets,
        (["--dry-run"], _) => Action::DryRun,
        (["--query"], _) => {
            Action::Query(flags.values("--query").next().cloned().unwrap_or_default())
        }
        ([_, ..], _) => {
            return Err(usage("give only one of --dry-run, --query, --check and --list-presets"));
        }
        ([], None | Some([])) => {
            return Err(usage("the command is missing: inbounds --root DIR -- COMMAND"));
        }
        ([], _) if flags.has("--json") => {
            return Err(usage(
                "--json is for --dry-run, --query, --check and --list-presets; a launch reports on \
                 --status-fd",
            ));
        }
        ([], Some(command)) => Action::Run(command),
    };
    let allowed = match action {
        Action::Check => ["--check", "--mode", "--json"],
        Action::ListPresets => ["--list-presets", "--policy", "--json"],
        _ => return Ok((action, flags)),
    };
    match flags.given.iter().find(|(name, _)| !allowed.contains(name)) {
        Some((name, _)) => Err(usage(&format!("{} does not take {name}", allowed[0]))),
        None => Ok((action, flags)),
    }
}

/// The status descriptor, looked for on its own so that a usage error can be reported there too.
pub(crate) fn status_fd(arguments: &[OsString]) -> Option<i32> {
    let (_, value) = read_options(arguments).flatten().find(|(name, _)| *name == "--status-fd")?;
    descriptor(&value).ok()
}

/// Each option before `--`, whether it is written `--name value` or `--name=value`.
fn read_options(arguments: &[OsString]) -> impl Iterator<Item = Result<Given>> {
    let ours = arguments.split(|word| word == "--").next().unwrap_or_default();
    let mut words = ours.iter().map(|word| word.as_encoded_bytes());
    std::iter::from_fn(move || {
        let word = words.next()?;
        let mut halves = word.splitn(2, |&byte| byte == b'=');
        let (name, joined) = (halves.next()?, halves.next());
        let name = if name == b"-p" { b"--preset" } else { name };
        Some(match options().find(|(known, _)| known.as_bytes() == name) {
            Some((name, true)) => match joined.or_else(|| words.next()) {
                Some(value) => Ok((name, from_bytes(value))),
                None => Err(usage(&format!("{name} needs a value"))),
            },
            Some((name, false)) if joined.is_none() => Ok((name, OsString::new())),
            Some((name, false)) => Err(usage(&format!("{name} takes no value"))),
            None if word == b"-h" => Ok(("--help", OsString::new())),
            None if word.starts_with(b"-") => {
                let (name, known) = (from_bytes(name), options().map(|(known, _)| known));
                let unknown = format!("unknown option {}", quote(&name));
                Err(match nearest(&name.to_string_lossy(), known) {
                    Some(near) => error!(Usage, "{unknown}; the nearest is {near}"),
                    None => usage(&unknown),
                })
            }
            None => {
                let word = from_bytes(word);
                Err(error!(Usage, "unexpected {}; put -- before the command", quote(&word)))
            }
        })
    })
}

fn usage(why: &str) -> Error {
    error!(Usage, "{}; see --help", printable(why))
}

fn descriptor(value: &OsStr) -> std::result::Result<i32, String> {
    let number = value.to_str().and_then(|text| text.parse().ok());
    number
        .filter(|&number| number >= 0)
        .ok_or_else(|| format!("{value:?} is not a descriptor's number"))
}

fn mode(value: &str) -> std::result::Result<Mode, String> {
    let found = Mode::ALL.into_iter().find(|mode| mode.name() == value);
    found.ok_or_else(|| format!("{value:?} is unknown; give full, landlock, mounts or auto"))
}

fn isolation(value: &str) -> std::result::Result<Isolation, String> {
    let found = Isolation::ALL.into_iter().find(|what| what.name() == value);
    found.ok_or_else(|| format!("{value:?} is unknown; give network, sockets or signals"))
}
