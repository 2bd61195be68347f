//! The answers of `--dry-run`, `--query` and `--list-presets`, for people and for programs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use humantime::format_duration;
use serde_json::{Value, json};

use super::arguments::Flags;
use crate::boundary::{Isolation, Rule};
use crate::error::{Error, Result};
use crate::launch::environment;
use crate::launch::event;
use crate::plan::{Plan, Skipped, Unenforced};
use crate::policy::presets::{AvailablePresets, Preset};
use crate::policy::{IfMissing, Naming, OwnPresets, PolicyFile};
use crate::text::{printable, quote, table, with_path};

fn rule(rule: &Rule) -> Value {
    with_path(json!({"access": rule.access, "origin": rule.origin}), "path", &rule.path)
}

pub(super) fn plan(plan: &Plan, json: bool) -> String {
    let mode = if plan.is_contained() { plan.mode().name() } else { "none" };
    let spec = plan.spec();
    let devices = || spec.iter().flat_map(|spec| &spec.devices).map(|device| device.path.as_path());
    let created = || plan.creations.iter().map(|creation| creation.path.as_path());
    #[cfg(unix)]
    let copies = crate::launch::hard_links::pending(plan);
    #[cfg(not(unix))]
    let copies: Vec<std::path::PathBuf> = Vec::new();
    let isolate: &[Isolation] = spec.map_or(&[], |spec| &spec.isolate);
    let seccomp = spec.is_some_and(|spec| spec.seccomp);
    let variables: BTreeMap<OsString, Option<OsString>> = spec
        .filter(|_| plan.is_contained())
        .iter()
        .flat_map(|spec| environment::variables(plan, spec, &environment::temp_for(plan, spec)))
        .collect();
    let time = |time: Option<Duration>| time.map(|time| format_duration(time).to_string());
    let (checkpoint_every, timeout) =
        (time(plan.options.checkpoint_every), time(plan.options.timeout));
    if json {
        let skipped = plan.skipped.iter().map(|Skipped { path, access, origin }| {
            with_path(json!({"access": access, "origin": origin}), "path", path)
        });
        let env = variables.iter().map(|(name, value)| {
            (name.to_string_lossy(), value.as_ref().map(|value| value.to_string_lossy()))
        });
        let object = json!({
            "mode": mode,
            "contained": plan.is_contained(),
            "rules": plan.rules().iter().map(rule).collect::<Value>(),
            "devices": devices().map(Path::to_string_lossy).collect::<Value>(),
            "creates": created().map(Path::to_string_lossy).collect::<Value>(),
            "copies": copies.iter().map(|path| path.to_string_lossy()).collect::<Value>(),
            "isolate": isolate,
            "seccomp": seccomp,
            "env": env.collect::<Value>(),
            "kill_leftovers": plan.options.kill_leftovers,
            "snapshot": null,
            "watch": plan.options.watch,
            "checkpoint_every": checkpoint_every,
            "timeout": timeout,
            "skipped": skipped.collect::<Value>(),
            "unenforced": event::unenforced(plan.unenforced.iter()),
            "warnings": plan.warnings,
        });
        let object =
            plan.snapshots().iter().fold(object, |all, path| with_path(all, "snapshot", path));
        return format!("{}\n", with_path(object, "root", &plan.root));
    }

    let why = match spec {
        _ if plan.is_contained() => "",
        None => " (the project has opted out, so the command runs unconfined)",
        Some(_) => " (this platform cannot contain a command, so it is refused)",
    };
    let mut rows = vec![row("root", &plan.root, ""), vec!["mode".into(), format!("{mode}{why}")]];
    rows.extend(plan.rules().iter().map(|rule| row(rule.access.name(), &rule.path, rule.origin())));
    rows.extend(created_rows(created()));
    rows.extend(copies.iter().map(|path| row("copies", path, "its files are hard links")));
    let own_filters = spec.iter().flat_map(|spec| &spec.filters).map(|_| "--seccomp-fd");
    let filters = seccomp.then_some("built-in").into_iter().chain(own_filters);
    let watch = match checkpoint_every {
        _ if !plan.options.watch => None,
        Some(interval) => Some(format!("on, with a checkpoint every {interval}")),
        None => Some("on, with no checkpoints".to_owned()),
    };
    let lists: [(&str, Vec<String>); 7] = [
        ("devices", devices().map(|path| quote(path).to_string()).collect()),
        ("isolate", isolate.iter().map(|what| what.name().into()).collect()),
        ("seccomp", filters.map(String::from).collect()),
        ("leftovers", plan.options.kill_leftovers.then(|| "killed".into()).into_iter().collect()),
        ("snapshot", plan.snapshots().iter().map(|path| quote(path).to_string()).collect()),
        ("watch", watch.into_iter().collect()),
        ("timeout", timeout.into_iter().collect()),
    ];
    let lists = lists.into_iter().filter(|(_, items)| !items.is_empty());
    rows.extend(lists.map(|(name, items)| vec![name.into(), items.join(" ")]));
    rows.extend(variables.iter().map(|(name, value)| match value {
        Some(value) => vec!["env".into(), format!("{}={}", quote(name), quote(value))],
        None => vec!["unset".into(), quote(name).to_string()],
    }));
    rows.extend(skipped_rows(&plan.skipped));
    rows.extend(plan.unenforced.iter().map(|Unenforced { path, access, origin, reason }| {
        row("unenforced", path, &format!("{} ({origin}): {reason}", access.name()))
    }));
    table(&rows)
}

fn row(name: &str, path: &Path, note: &str) -> Vec<String> {
    vec![name.into(), quote(path).to_string(), note.into()]
}

/// More paths of one group than this are counted, and only `--json` lists them.
const MOST_LISTED: usize = 3;

/// The paths that a launch would create, grouped by their directories.
fn created_rows<'a>(created: impl Iterator<Item = &'a Path>) -> Vec<Vec<String>> {
    let mut groups: BTreeMap<&Path, Vec<&Path>> = BTreeMap::new();
    created.for_each(|path| groups.entry(path.parent().unwrap_or(path)).or_default().push(path));
    let mut rows: Vec<Vec<String>> = Vec::new();
    for (directory, paths) in groups {
        if paths.len() > MOST_LISTED {
            let summary = format!("{} paths in {}", paths.len(), quote(directory));
            rows.push(vec!["creates".into(), summary, "--json lists them".into()]);
        } else {
            rows.extend(paths.iter().map(|path| row("creates", path, "")));
        }
    }
    rows
}

/// The skipped rules, grouped by their origins. Those of flags and policies are always listed.
fn skipped_rows(skipped: &[Skipped]) -> Vec<Vec<String>> {
    let mut groups: BTreeMap<&str, Vec<&Skipped>> = BTreeMap::new();
    skipped.iter().for_each(|rule| groups.entry(&rule.origin).or_default().push(rule));
    let mut rows: Vec<Vec<String>> = Vec::new();
    for (origin, rules) in groups {
        if rules.len() > MOST_LISTED && origin.starts_with("preset ") {
            let summary = format!("{} absent paths", rules.len());
            rows.push(vec!["skipped".into(), summary, format!("{origin}; --json lists them")]);
        } else {
            rows.extend(rules.iter().map(|Skipped { path, access, .. }| {
                row("skipped", path, &format!("{} ({origin})", access.name()))
            }));
        }
    }
    rows
}

pub(super) fn query(plan: &Plan, path: &Path, json: bool) -> (String, bool) {
    let verdict = plan.query(path);
    let writable = verdict.is_writable();
    let text = if json {
        let mut object = json!({"writable": writable, "rule": verdict.rule().map(rule), "reason": verdict.to_string()});
        if !verdict.is_known() {
            object["unknown"] = true.into();
        }
        with_path(object, "path", verdict.path()).to_string()
    } else {
        let is = match writable {
            true => "is",
            false if verdict.is_known() => "is not",
            false => "may not be",
        };
        format!("{} {is} writable: {verdict}", quote(verdict.path()))
    };
    (text + "\n", writable)
}

pub(super) fn presets(flags: &Flags) -> Result<String> {
    let files = flags.values("--policy").map(|path| PolicyFile::load(path.as_ref()));
    let files = &files.collect::<Result<Vec<PolicyFile>>>()?;
    // One broken file does not keep the other presets from being listed.
    let warn = |error: Error| super::say(&error.to_string());
    let mut own = OwnPresets::of_caller();
    for name in own.names().map_err(warn).unwrap_or_default() {
        own.load(&[name], files).unwrap_or_else(warn);
    }
    let available = AvailablePresets::new(files)?.with_own(&own);
    let presets =
        available.names().map(|name| available.get(name)).collect::<Result<Vec<Preset<'_>>>>()?;
    let named = flags.values("--preset").map(|name| available.get(&name.to_string_lossy()));
    let named = named.collect::<Result<Vec<Preset<'_>>>>()?;
    if flags.has("--json") {
        let describe = |Preset { name, section, file, .. }: &Preset<'_>| {
            let rules = section.entries.iter().map(|entry| {
                let mut rule = json!({"access": entry.access, "path": entry.path});
                if let Naming::Pattern { except } = &entry.naming {
                    rule["glob"] = true.into();
                    if !except.is_empty() {
                        rule["except"] = json!(except);
                    }
                }
                rule
            });
            let object = json!({
                "name": name,
                "description": section.description,
                "built_in": file.is_none(),
                "supports_containment": section.supports_containment.unwrap_or(true),
                "use": section.uses,
                "rules": rules.collect::<Value>(),
                "env": section.env.iter().cloned().collect::<Value>(),
            });
            match file {
                Some(file) if file.is_own_preset => with_path(object, "file", &file.path),
                _ => object,
            }
        };
        let all: Value = presets.iter().map(describe).collect();
        return Ok(format!("{}\n", json!({"presets": all})));
    }
    let mut rows: Vec<Vec<String>> = Vec::new();
    for preset @ Preset { name, section, .. } in &presets {
        let caveat =
            if section.supports_containment == Some(false) { " (cannot be contained)" } else { "" };
        rows.push(vec![quote(name).to_string(), printable(&section.description) + caveat]);
        if named.iter().any(|other| other.name == *name) {
            let row = |(key, value)| vec![String::new(), format!("  {key:7} {value}")];
            rows.extend(contents(preset).into_iter().map(row));
        }
    }
    Ok(table(&rows))
}

/// A preset's file, the presets that it uses, its rules and its variables.
fn contents(Preset { section, file, .. }: &Preset<'_>) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    if let Some(file) = file.filter(|file| file.is_own_preset) {
        lines.push(("file", quote(&file.path).to_string()));
    }
    lines.extend(section.uses.iter().map(|name| ("use", printable(name))));
    for entry in &section.entries {
        let note = match &entry.naming {
            Naming::Literal(IfMissing::Error) => "",
            Naming::Literal(IfMissing::Skip) => " (skipped if absent)",
            Naming::Literal(_) => " (created if absent)",
            Naming::Pattern { .. } => " (a pattern)",
        };
        lines.push((entry.access.name(), printable(&entry.path) + note));
        if let Naming::Pattern { except } = &entry.naming {
            lines.extend(except.iter().map(|path| ("except", printable(&path.to_string_lossy()))));
        }
    }
    lines.extend(section.env.iter().map(|(name, value)| match value {
        Some(value) => ("env", printable(&format!("{name}={value}"))),
        None => ("unset", printable(name)),
    }));
    lines
}
