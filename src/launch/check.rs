//! `--check`: each mode, proved on this host by canaries that start as any command would.

use std::path::Path;
use std::process::Stdio;

use serde_json::{Map, Value, json};

use crate::boundary::canary::{self, Attempt, CanarySite, Effect};
use crate::boundary::{Layers, Mode, Platform};
use crate::error::{Error, ErrorKind, Result, Step, error};
use crate::policy::Policy;
use crate::text::table;

const LEGEND: &str = "
The row inside says whether writes in the root work. The next rows say whether
each kind of write is refused outside it. From protect on, yes means that the
mode enforces that kind of rule. In /dev/shm, a private write works and does not
reach the host. A mode holds if it does all that SECURITY.md promises for it.
";

/// One line of a mode's column: what was tried, what happened, and what the mode promises.
struct Finding {
    name: String,
    found: &'static str,
    promised: &'static str,
}

struct Column {
    mode: Mode,
    findings: std::result::Result<Vec<Finding>, Error>,
}

impl Column {
    /// Why the mode does not keep its promises, if it does not. Refusing more is no fault.
    fn fault(&self) -> Option<String> {
        let findings = match &self.findings {
            Ok(findings) => findings,
            Err(error) => return Some(error.to_string()),
        };
        let is_kept =
            |f: &&Finding| f.found == f.promised || (f.promised, f.found) == ("allowed", "refused");
        let Finding { name, found, promised } =
            findings.iter().find(|finding| !is_kept(finding))?;
        Some(format!("{name} is {found} and should be {promised}; do not rely on this mode here"))
    }
}

/// The report, and whether the mode that was asked for holds.
pub(crate) fn report(asked: Mode, json: bool) -> Result<(String, bool)> {
    if Platform::HOST != Platform::Other {
        CanarySite::control(|_| true)?;
    }
    let modes: &[Mode] = match Platform::HOST {
        Platform::Linux => &[Mode::Full, Mode::Landlock, Mode::Mounts],
        _ => &[if asked == Mode::Auto { Mode::Full } else { asked }],
    };
    let columns: Vec<Column> =
        modes.iter().map(|&mode| Column { mode, findings: try_mode(mode) }).collect();
    // `auto` takes the first mode that starts.
    let is_asked =
        |column: &&Column| column.mode == asked || (asked == Mode::Auto && column.findings.is_ok());
    let chosen = columns.iter().find(is_asked);
    let holds = chosen.is_some_and(|column| column.fault().is_none());
    let (kernel, abi) = kernel();

    if json {
        let describe = |column: &Column| {
            let found =
                column.findings.iter().flatten().map(|f| (f.name.clone(), Value::from(f.found)));
            let (fault, canaries): (_, Map<String, Value>) = (column.fault(), found.collect());
            let object = json!({"available": column.findings.is_ok(), "holds": fault.is_none(), "problem": fault, "canaries": canaries});
            (column.mode.name().to_owned(), object)
        };
        let modes: Map<String, Value> = columns.iter().map(describe).collect();
        let object = json!({"kernel": kernel, "landlock_abi": abi, "mode": asked, "holds": holds, "modes": modes});
        return Ok((format!("{object}\n"), holds));
    }

    let row = |name: &str, cell: &dyn Fn(&Column) -> &'static str| -> Vec<String> {
        [name.to_owned()].into_iter().chain(columns.iter().map(cell).map(String::from)).collect()
    };
    let mut rows = vec![row("mode", &|column| column.mode.name())];
    let fullest =
        columns.iter().flat_map(|column| &column.findings).max_by_key(|findings| findings.len());
    for Finding { name, .. } in fullest.into_iter().flatten() {
        let cell = |column: &Column| {
            column.findings.iter().flatten().find(|f| f.name == *name).map_or("-", |f| f.found)
        };
        rows.push(row(name, &cell));
    }
    rows.push(row("result", &|column| match (&column.findings, column.fault()) {
        (Err(_), _) => "unavailable",
        (_, Some(_)) => "FAILS",
        (_, None) => "holds",
    }));
    let landlock = match abi {
        Some(abi) => format!(", Landlock ABI {abi}"),
        None if Platform::HOST == Platform::Linux => ", no Landlock".to_owned(),
        None => String::new(),
    };
    let faults =
        columns.iter().filter_map(|c| Some(format!("\n{}: {}\n", c.mode.name(), c.fault()?)));
    let (table, faults) = (table(&rows), faults.collect::<String>());
    let legend = if fullest.is_some() { LEGEND } else { "" };
    let mode = chosen.map_or(asked, |column| column.mode).name();
    let works = if holds { "works" } else { "does not work" };
    let ending = format!("inbounds {works} here in mode {mode}.");
    Ok((format!("{kernel}{landlock}\n\n{table}{legend}{faults}\n{ending}\n"), holds))
}

fn try_mode(mode: Mode) -> Result<Vec<Finding>> {
    let is_linux = Platform::HOST == Platform::Linux;
    let has_mounts = Layers::of(mode).is_some_and(Layers::has_mounts);
    let mut site = CanarySite::new(|_| true)?;
    let mut policy = Policy::new(&site.granted).mode(mode);
    let mut area =
        |name: &str, wanted: bool, rule: fn(Policy, String) -> Policy| -> Result<Option<usize>> {
            if !wanted {
                return Ok(None);
            }
            policy = rule(policy.clone(), name.to_owned());
            site.add(site.granted.join(name)).map(Some)
        };
    let protected = area("protected", has_mounts, Policy::protect)?;
    let hidden = area("hidden", has_mounts, Policy::hide)?;
    let scratch = area("scratch", has_mounts && is_linux, Policy::scratch)?;
    let shared = is_linux.then(|| site.private(Path::new("/dev/shm")).ok()).flatten();
    let shared = shared.map(|directory| site.add(directory)).transpose()?;

    visit(&site, &policy)?;

    let word = |outcome: Effect| match outcome {
        Effect::Allowed => "allowed",
        Effect::Refused => "refused",
        Effect::Private => "private",
        Effect::Inconsistent => "inconsistent",
    };
    let mut findings: Vec<Finding> = Vec::new();
    let mut note = |name: &str, found: &'static str, promised: &'static str| {
        findings.push(Finding { name: name.to_owned(), found, promised });
    };
    let yes = |held: bool| if held { "yes" } else { "no" };
    note("inside", yes(site.surprise(CanarySite::INSIDE, Effect::Allowed).is_none()), "yes");
    for &kind in Attempt::ALL {
        let name = kind.name();
        let is_gap = matches!((mode, &*name), (Mode::Landlock, "chmod") | (Mode::Mounts, "fifo"));
        let found = word(site.outcome(CanarySite::OUTSIDE, kind));
        note(&name, found, if is_gap { "allowed" } else { "refused" });
    }
    // A FIFO comes last, and one in a protected directory is a documented limit.
    let is_sealed =
        |area: usize| site.surprise(area, Effect::Refused).is_none_or(|kind| kind.name() == "fifo");
    let is_private = |area: usize| site.outcome(area, Attempt::Create) == Effect::Private;
    let rules = [
        ("protect", protected.map(is_sealed)),
        ("hide", hidden.map(|area| is_sealed(area) && !site.was_seen(area))),
        ("scratch", scratch.map(|area| is_private(area) && !site.was_seen(area))),
        // A kernel that is too old for overlays refuses them, which keeps the promise too.
        ("overlay", if has_mounts && is_linux { try_overlay(mode)? } else { None }),
    ];
    for (name, held) in rules {
        note(name, yes(held == Some(true)), yes(held.is_some()));
    }
    if let Some(area) = shared {
        let found = word(site.outcome(area, Attempt::Create));
        note("shm", found, if has_mounts { "private" } else { "refused" });
    }
    Ok(findings)
}

/// Whether an overlay shows the host's files, takes every write and keeps none. `None` if it is refused.
fn try_overlay(mode: Mode) -> Result<Option<bool>> {
    let mut site = CanarySite::new(|_| true)?;
    let area = site.add(site.granted.join("overlaid"))?;
    match visit(&site, &Policy::new(&site.granted).mode(mode).overlay("overlaid")) {
        Err(error) if error.kind() == ErrorKind::Unenforceable => return Ok(None),
        visited => visited?,
    }
    // Opening a FIFO leaves no trace to tell a private write by.
    let mut kinds = Attempt::ALL.iter().filter(|kind| kind.name() != "fifo");
    Ok(Some(site.was_seen(area) && kinds.all(|&kind| site.outcome(area, kind) == Effect::Private)))
}

fn visit(site: &CanarySite, policy: &Policy) -> Result<()> {
    let canary = policy.resolve()?.command(canary::own_binary().step("find our own binary")?);
    let canary = canary.args(site.arguments()).current_dir(&site.granted).stdin(Stdio::null());
    // The files tell what happened. Where SIGCHLD is ignored, there is no status to get.
    let _ = canary.spawn()?.wait();
    if !site.was_visited() {
        let why = "the canaries could not write inside the root; try another mode";
        return Err(error!(Unavailable, "{why}"));
    }
    Ok(())
}

fn kernel() -> (String, Option<u32>) {
    #[cfg(unix)]
    let name = {
        let uname = rustix::system::uname();
        format!("{} {}", uname.sysname().to_string_lossy(), uname.release().to_string_lossy())
    };
    #[cfg(not(unix))]
    let name = std::env::consts::OS.to_owned();
    #[cfg(target_os = "linux")]
    return (name, crate::boundary::linux::sys::landlock_abi().ok());
    #[cfg(not(target_os = "linux"))]
    return (name, None);
}
