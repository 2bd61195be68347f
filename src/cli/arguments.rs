//! The command line. Everything after `--` is the command's, and is never looked at.

use std::ffi::{OsStr, OsString};

use super::options::{self, Flag};
use crate::error::{Error, Result, error};
use crate::policy::Policy;
use crate::text::{from_bytes, nearest, printable, quote};

/// An option and its value. A switch's value is empty.
type Given = (&'static Flag, OsString);

pub(crate) struct Flags {
    given: Vec<Given>,
    /// It still lacks its root, and what has to be read: the policy files and the filters.
    pub(super) policy: Policy,
    pub(super) seccomp_fds: Vec<i32>,
    pub(super) status_fd: Option<i32>,
}

impl Flags {
    pub(super) fn values(&self, name: &str) -> impl Iterator<Item = &OsString> {
        debug_assert!(options::all().any(|flag| flag.name == name), "{name} is not an option");
        self.given.iter().filter(move |(flag, _)| flag.name == name).map(|(_, value)| value)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.values(name).next().is_some()
    }

    fn new(given: Vec<Given>) -> Result<Self> {
        let (mut policy, mut seccomp_fds, mut status_fd) = (Policy::new(""), Vec::new(), None);
        for (index, (Flag { name, may_repeat, setter, .. }, value)) in given.iter().enumerate() {
            let bad = |why: String| usage(&format!("{name}: {why}"));
            if !may_repeat && given[..index].iter().any(|(earlier, _)| earlier.name == *name) {
                return Err(usage(&format!("give {name} only once")));
            }
            match (*name, setter) {
                (_, Some(set)) => policy = set(policy, value).map_err(bad)?,
                ("--seccomp-fd", _) => seccomp_fds.push(descriptor(value).map_err(bad)?),
                ("--status-fd", _) => status_fd = Some(descriptor(value).map_err(bad)?),
                _ => {}
            }
        }
        Ok(Self { given, policy, seccomp_fds, status_fd })
    }
}

pub(crate) enum Action<'a> {
    Run(&'a [OsString]),
    DryRun,
    Query(OsString),
    Check,
    ListPresets,
    /// `--help` or `--version`.
    Print(String),
}

pub(crate) fn parse(arguments: &[OsString]) -> Result<(Action<'_>, Flags)> {
    let separator = arguments.iter().position(|word| word == "--");
    let command = separator.map(|at| &arguments[at + 1..]);
    let flags = Flags::new(read_options(arguments).collect::<Result<_>>()?)?;
    let questions = ["--dry-run", "--query", "--check", "--list-presets"];
    let asked: Vec<&str> = questions.into_iter().filter(|name| flags.has(name)).collect();
    let action = match (&asked[..], command) {
        _ if flags.has("--help") => Action::Print(options::help()),
        _ if flags.has("--version") => {
            Action::Print(format!("inbounds {}\n", env!("CARGO_PKG_VERSION")))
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
    let allowed: &[&str] = match action {
        Action::Check => &["--check", "--mode", "--json"],
        Action::ListPresets => &["--list-presets", "--preset", "--policy", "--json"],
        _ => return Ok((action, flags)),
    };
    match flags.given.iter().find(|(flag, _)| !allowed.contains(&flag.name)) {
        Some((flag, _)) => Err(usage(&format!("{} does not take {}", allowed[0], flag.name))),
        None => Ok((action, flags)),
    }
}

/// The status descriptor, looked for on its own so that a usage error can be reported there too.
pub(crate) fn status_fd(arguments: &[OsString]) -> Option<i32> {
    let mut given = read_options(arguments).flatten();
    descriptor(&given.find(|(flag, _)| flag.name == "--status-fd")?.1).ok()
}

/// Each option before `--`, whether it is written `--name value` or `--name=value`.
fn read_options(arguments: &[OsString]) -> impl Iterator<Item = Result<Given>> {
    let ours = arguments.split(|word| word == "--").next().unwrap_or_default();
    let mut words = ours.iter().map(|word| word.as_encoded_bytes());
    std::iter::from_fn(move || {
        let word = words.next()?;
        let mut halves = word.splitn(2, |&byte| byte == b'=');
        let (name, joined) = (halves.next()?, halves.next());
        let is_it = |known: &str| known.as_bytes() == name;
        Some(match options::all().find(|flag| is_it(flag.name) || flag.short.is_some_and(is_it)) {
            Some(flag) if flag.value.is_empty() => match joined {
                None => Ok((flag, OsString::new())),
                Some(_) => Err(usage(&format!("{} takes no value", flag.name))),
            },
            Some(flag) => match joined.or_else(|| words.next()) {
                Some(value) => Ok((flag, from_bytes(value))),
                None => Err(usage(&format!("{} needs a value", flag.name))),
            },
            None if word.starts_with(b"-") => {
                let (name, known) = (from_bytes(name), options::all().map(|flag| flag.name));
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
