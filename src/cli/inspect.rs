//! The answers of `--dry-run`, `--query` and `--list-presets`, for people and for programs.

use std::path::Path;

use serde_json::{Value, json};

use super::table;
use crate::error::Result;
use crate::event;
use crate::plan::{Plan, Rule};
use crate::policy::PolicyFile;
use crate::policy::presets::{Catalogue, Preset};
use crate::text::{printable, quote, with_path};

fn rule(rule: &Rule) -> Value {
    with_path(json!({"access": rule.access, "origin": rule.origin}), "path", &rule.path)
}

pub(super) fn plan(plan: &Plan, json: bool) -> String {
    let mode = if plan.is_contained() { plan.mode.name() } else { "none" };
    let devices = || plan.devices.iter().map(|device| device.path.as_path());
    let created = || plan.creations.iter().map(|creation| creation.path.as_path());
    if json {
        let object = json!({
            "mode": mode,
            "contained": plan.is_contained(),
            "rules": plan.rules.iter().map(rule).collect::<Value>(),
            "devices": devices().map(Path::to_string_lossy).collect::<Value>(),
            "creates": created().map(Path::to_string_lossy).collect::<Value>(),
            "isolate": plan.isolate,
            "seccomp": plan.seccomp,
            "unenforced": event::unenforced(plan),
        });
        return format!("{}\n", with_path(object, "root", &plan.root));
    }

    let row = |name: &str, path: &Path, note: &str| {
        vec![name.into(), quote(path).to_string(), note.into()]
    };
    let why = match &plan.opt_out {
        _ if plan.is_contained() => "",
        Some(_) => " (the project has opted out, so the command runs unconfined)",
        None => " (this platform cannot contain a command, so it is refused)",
    };
    let mut rows = vec![row("root", &plan.root, ""), vec!["mode".into(), format!("{mode}{why}")]];
    rows.extend(plan.rules.iter().map(|rule| row(rule.access.name(), &rule.path, &rule.origin)));
    rows.extend(created().map(|path| row("creates", path, "")));
    let filters = plan
        .seccomp
        .then_some("built-in")
        .into_iter()
        .chain(plan.filters.iter().map(|_| "--seccomp-fd"));
    let lists: [(&str, Vec<String>); 3] = [
        ("devices", devices().map(|path| quote(path).to_string()).collect()),
        ("isolate", plan.isolate.iter().map(|what| what.name().into()).collect()),
        ("seccomp", filters.map(String::from).collect()),
    ];
    let lists = lists.into_iter().filter(|(_, items)| !items.is_empty());
    rows.extend(lists.map(|(name, items)| vec![name.into(), items.join(" ")]));
    rows.extend(plan.unenforced.iter().map(|gap| {
        row(
            "unenforced",
            &gap.path,
            &format!("{} ({}): {}", gap.access.name(), gap.origin, gap.reason),
        )
    }));
    table(&rows)
}

pub(super) fn query(plan: &Plan, path: &Path, json: bool) -> (String, bool) {
    let verdict = plan.verdict(path);
    let writable = verdict.is_writable();
    let text = if json {
        let object = json!({"writable": writable, "rule": verdict.rule().map(rule), "reason": verdict.to_string()});
        with_path(object, "path", verdict.path()).to_string()
    } else {
        format!(
            "{} is {}writable: {verdict}",
            quote(verdict.path()),
            if writable { "" } else { "not " }
        )
    };
    (text + "\n", writable)
}

pub(super) fn presets(files: &[PolicyFile], json: bool) -> Result<String> {
    let catalogue = Catalogue::new(files)?;
    let presets =
        catalogue.names().map(|name| catalogue.get(name)).collect::<Result<Vec<Preset<'_>>>>()?;
    if json {
        let describe = |Preset { name, section, file, .. }: &Preset<'_>| {
            let rules = section
                .entries
                .iter()
                .map(|entry| json!({"access": entry.access, "path": entry.path}));
            json!({
                "name": name,
                "description": section.description,
                "built_in": file.is_none(),
                "supports_containment": section.supports_containment.unwrap_or(true),
                "use": section.uses,
                "rules": rules.collect::<Value>(),
            })
        };
        return Ok(format!(
            "{}\n",
            json!({"presets": presets.iter().map(describe).collect::<Value>()})
        ));
    }
    let mut rows: Vec<Vec<String>> = Vec::new();
    for Preset { name, section, .. } in &presets {
        let caveat =
            if section.supports_containment == Some(false) { " (cannot be contained)" } else { "" };
        rows.push(vec![quote(name).to_string(), printable(&section.description) + caveat]);
        let uses = section.uses.iter().map(|name| ("use", name));
        let details =
            uses.chain(section.entries.iter().map(|entry| (entry.access.name(), &entry.path)));
        rows.extend(
            details
                .map(|(key, value)| vec![String::new(), format!("  {key:7} {}", printable(value))]),
        );
    }
    Ok(table(&rows))
}
