//! Each option of a launch, defined once. The parser and `--help` both read this table, and the
//! tests check the completions and the manual against `--help`.

use std::ffi::OsStr;
use std::fmt::Write;

use crate::boundary::{Isolation, Mode};
use crate::policy::{Policy, duration};

const USAGE: &str = "\
Usage: inbounds --root DIR [OPTION...] -- COMMAND [ARG...]
       inbounds --here [OPTION...] -- COMMAND [ARG...]
       inbounds (--root DIR | --here) [OPTION...] --dry-run [--json]
       inbounds (--root DIR | --here) [OPTION...] --query PATH [--json]
       inbounds --check [--mode MODE] [--json]
       inbounds --list-presets [-p NAME] [--policy FILE] [--json]
       inbounds diff | undo | runs | snapshots | export | prune [OPTION...]

Run COMMAND so that it reads what you can read, and writes only in the root.
";

const NOTES: &str = "
A relative path is relative to the root. The deepest rule wins, and order never
matters. The exit status is the command's, or 124 (timed out), 125 (inbounds
failed), 126 (cannot execute) or 127 (not found).

After a run with -p unattended, diff shows what it changed and undo takes that
back. After a run with --snapshot DIR, give them --store DIR. Each subcommand
has its own --help. See inbounds(1), inbounds-undo(1) and inbounds-policy(5).
";

const SANDBOX_ALONE: &str = "
This build is the sandbox alone. It refuses the options for long runs,
--explain, -p unattended and the subcommands.
";

#[rustfmt::skip]
const GROUPS: [(&str, &[Flag]); 4] = [
    ("Rules", &[
        flag("--root", "DIR", "make DIR the root; it must be an absolute path").once(),
        flag("--here", "", "make the working directory the root"),
        flag("--write", "PATH", "make PATH writable too")
            .sets(|policy, path| Ok(policy.write(path))),
        flag("--write-new", "DIR", "make DIR writable too, and create it if it is absent")
            .sets(|policy, path| Ok(policy.write_new(path))),
        flag("--overlay", "DIR", "show DIR as it is; writes there succeed, and are\n\
                                  discarded when the command ends")
            .sets(|policy, path| Ok(policy.overlay(path))),
        flag("--scratch", "DIR", "show DIR empty; writes there are discarded too")
            .sets(|policy, path| Ok(policy.scratch(path))),
        flag("--protect", "PATH", "make PATH read-only; it cannot be removed or renamed")
            .sets(|policy, path| Ok(policy.protect(path))),
        flag("--hide", "PATH", "show PATH empty and read-only")
            .sets(|policy, path| Ok(policy.hide(path))),
        flag("--protect-glob", "PATTERN", "protect each path that matches")
            .sets(|policy, pattern| Ok(policy.protect_glob(pattern))),
        flag("--hide-glob", "PATTERN", "hide each path that matches")
            .sets(|policy, pattern| Ok(policy.hide_glob(pattern))),
        flag("--except-glob", "PATTERN", "leave these matches out of the two options above")
            .sets(|policy, pattern| Ok(policy.except_glob(pattern))),
        flag("--skip-missing", "", "skip the paths in these options that do not exist")
            .sets(|policy, _| Ok(policy.skip_missing(true))),
        flag("--preset", "NAME", "add the rules of a preset").short("-p")
            .sets(|policy, name| Ok(policy.preset(name.to_string_lossy()))),
        flag("--policy", "FILE", "add the rules of a JSON policy"),
    ]),
    ("Enforcement", &[
        flag("--mode", "MODE", "full (the default), landlock, mounts or auto").once()
            .sets(|policy, name| Ok(policy.mode(mode(name)?))),
        flag("--isolate", "WHAT", "cut off network, sockets or signals")
            .sets(|policy, name| Ok(policy.isolate(isolation(name)?))),
        flag("--seccomp", "", "load the built-in system call filter")
            .sets(|policy, _| Ok(policy.seccomp(true))),
        flag("--seccomp-fd", "FD", "load a compiled BPF filter"),
    ]),
    ("Long runs", &[
        flag("--snapshot", "DIR", "save a snapshot of the root in DIR before the run").once()
            .sets(|policy, path| Ok(policy.snapshot(path))),
        flag("--watch", "", "stay with the command, and report what it changed;\n\
                             with a snapshot, save further ones (checkpoints)")
            .sets(|policy, _| Ok(policy.watch(true))),
        flag("--checkpoint-every", "TIME", "the time between checkpoints: 5m by default, or never")
            .once()
            .sets(|policy, time| {
                Ok(policy.checkpoint_every(duration::parse_interval(&time.to_string_lossy())?))
            }),
        flag("--kill-leftovers", "", "when the command ends, end every process it started")
            .sets(|policy, _| Ok(policy.kill_leftovers(true))),
        flag("--timeout", "TIME", "end the command after this long, and exit 124").once()
            .sets(|policy, time| Ok(policy.timeout(duration::parse(&time.to_string_lossy())?))),
    ]),
    ("Questions and reports", &[
        flag("--explain", "", "list refused writes, and the options that allow them"),
        flag("--dry-run", "", "print the plan, and run nothing"),
        flag("--query", "PATH", "say whether the command could write there").once(),
        flag("--check", "", "try each mode on this host with real writes"),
        flag("--list-presets", "", "list the presets; with -p NAME, that one's paths too"),
        flag("--json", "", "print JSON, for --dry-run, --query, --check\nand --list-presets"),
        flag("--status-fd", "FD", "write JSON lines about the launch to this descriptor").once(),
        flag("--version", "", "print the version"),
        flag("--help", "", "print this text").short("-h"),
    ]),
];

/// Adds an option's value to a policy, or says what is wrong with the value.
type Setter = fn(Policy, &OsStr) -> Result<Policy, String>;

pub(super) struct Flag {
    pub(super) name: &'static str,
    pub(super) short: Option<&'static str>,
    /// What `--help` calls its value. It is empty for a switch.
    pub(super) value: &'static str,
    help: &'static str,
    pub(super) may_repeat: bool,
    /// An option without a setter is looked up by its name, where it is needed.
    pub(super) setter: Option<Setter>,
}

const fn flag(name: &'static str, value: &'static str, help: &'static str) -> Flag {
    Flag { name, short: None, value, help, may_repeat: true, setter: None }
}

impl Flag {
    const fn short(self, short: &'static str) -> Self {
        Self { short: Some(short), ..self }
    }

    const fn once(self) -> Self {
        Self { may_repeat: false, ..self }
    }

    const fn sets(self, setter: Setter) -> Self {
        Self { setter: Some(setter), ..self }
    }
}

pub(super) fn all() -> impl Iterator<Item = &'static Flag> {
    GROUPS.into_iter().flat_map(|(_, flags)| flags)
}

pub(super) fn help() -> String {
    let mut text = USAGE.to_owned();
    for (title, flags) in GROUPS {
        let _ = writeln!(text, "\n{title}:");
        for Flag { name, short, value, help, .. } in flags {
            let short = short.map(|short| format!("{short}, ")).unwrap_or_default();
            let mut usage = format!("{short}{name} {value}");
            for line in help.lines() {
                let _ = writeln!(text, "  {:24} {line}", std::mem::take(&mut usage));
            }
        }
    }
    text + NOTES + if cfg!(feature = "complete") { "" } else { SANDBOX_ALONE }
}

fn mode(value: &OsStr) -> Result<Mode, String> {
    let found = Mode::ALL.into_iter().find(|mode| mode.name() == value);
    found.ok_or_else(|| format!("{value:?} is unknown; give full, landlock, mounts or auto"))
}

fn isolation(value: &OsStr) -> Result<Isolation, String> {
    let found = Isolation::ALL.into_iter().find(|what| what.name() == value);
    found.ok_or_else(|| format!("{value:?} is unknown; give network, sockets or signals"))
}
