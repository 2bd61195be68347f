//! Whether a command is contained at all, and how far a policy file is to be trusted.

use std::env;
use std::path::{Path, PathBuf};

use super::request::{holds_any, unexpanded};
use super::{Found, Gatherer, unless_absent};
use crate::boundary::{Access, Enforcer, Object, Place};
use crate::error::{Result, describe, error};
use crate::paths;
use crate::plan::candidate::{Claim, Scope};
use crate::policy::{Need, PolicyFile, Section, Selection, variables};
use crate::text::{printable, quote};

/// An entry of `projects` that names this root.
pub(in crate::plan) struct Project<'a> {
    pub(in crate::plan) file: &'a PolicyFile,
    pub(in crate::plan) section: &'a Section,
    /// The symlinks that its key passed through.
    links: Vec<Place>,
}

pub(in crate::plan) fn matching<'a>(
    host: &mut Gatherer,
    files: &'a [PolicyFile],
) -> Result<Vec<Project<'a>>> {
    let mut matching = Vec::new();
    for file in files {
        for (key, section) in &file.content.projects {
            let place = || format!("the project {} in {}", quote(key), quote(&file.path));
            let path = project_path(key, host)
                .map_err(|why| error!(Policy, "cannot use {}: {why}", place()))?;
            let Some(path) = path else { continue };
            let links = match unless_absent(host.resolver.find(&path)) {
                Ok(Some(found)) if paths::same(&found.path, &host.root) => found.links,
                Ok(Some(Found { object: Some(_), .. })) => continue,
                Ok(_) => {
                    if holds_any(&path, b"*?[") || unexpanded(&path).is_some() {
                        host.warnings.push(format!(
                            "{} matches no root, as a key takes no wildcard and only a leading \
                             ${{NAME}}; name each root",
                            place()
                        ));
                    }
                    continue;
                }
                Err(cause) => {
                    host.warnings.push(format!(
                        "cannot tell whether {} is this root, so its rules do not apply: {}; name \
                         the project's real path, or remove it",
                        place(),
                        describe(&cause)
                    ));
                    continue;
                }
            };
            if let Some(value) = section.contain_writes.as_ref().filter(|value| !value.is_boolean())
            {
                let value = printable(&value.to_string());
                host.warnings.push(format!(
                    "contain_writes is {value} for {}, so containment stays on; \
                     only the JSON value false turns it off",
                    place()
                ));
            }
            // Without the link, the next run would not match this project and would lose its rules.
            host.protect_links(&links, &protection(file, Need::Incidental));
            matching.push(Project { file, section, links });
        }
    }
    Ok(matching)
}

fn protection(file: &PolicyFile, need: Need) -> Claim {
    Claim { access: Access::Protect, origin: file.origin(), need, scope: Scope::Granted }
}

/// `None` for another platform's absolute path, which is well formed and matches nothing here.
fn project_path(key: &str, host: &Gatherer) -> std::result::Result<Option<PathBuf>, String> {
    let path = variables::expand(key, |name| env::var_os(name))?;
    let is_foreign = path.has_root() || matches!(key.as_bytes(), [_, b':', ..] | [b'\\', ..]);
    match paths::anchor(&path, &host.root, host.home.as_deref()) {
        anchored if path.is_absolute() || path.starts_with("~") => Ok(Some(anchored?)),
        _ if is_foreign => Ok(None),
        _ => Err("a project is named by the absolute path of its root".to_owned()),
    }
}

/// Refuses a preset whose program cannot run contained.
pub(in crate::plan) fn admit(selection: &Selection<'_>, root: &Path) -> Result<()> {
    let mut presets = selection.presets.iter();
    let Some(preset) = presets.find(|p| p.section.supports_containment == Some(false)) else {
        return Ok(());
    };
    let mut refusal = error!(
        AdmissionRefused,
        "the preset {} says that its program does not support containment; to run it unconfined, \
         set \"contain_writes\": false for {} under \"projects\"",
        quote(preset.name),
        quote(root)
    );
    refusal.preset = Some(preset.name.to_owned());
    Err(refusal)
}

/// Keeps a run from rewriting the policy of the next. Call it once every grant is a candidate.
pub(in crate::plan) fn guard_files(
    host: &mut Gatherer,
    files: &[PolicyFile],
    projects: &[Project<'_>],
    selection: &Selection<'_>,
    enforcer: Enforcer,
) -> Result<()> {
    for Project { file, section, links } in projects {
        let Some(link) = links.iter().find(|link| host.is_exposed(&link.path)) else { continue };
        let matches = format!(
            "in {} matches this root through the symlink {}, which a confined command could have \
             made; name the project's real path",
            quote(&file.path),
            quote(&link.path)
        );
        let takes_writes = section.entries.iter().any(|entry| entry.access.is_writable());
        if section.opts_out() {
            return Err(error!(Policy, "the opt-out {matches}"));
        } else if section.grants() || takes_writes || !section.uses.is_empty() {
            host.warnings.push(format!("a project that allows more {matches}"));
        }
    }
    for file in files {
        let name = quote(&file.path);
        let found = host.resolver.find(&file.path).map_err(|cause| {
            error!(Policy, "cannot tell where the policy {name} lies: {}", describe(&cause))
        })?;
        // A run could have planted such a link under a grant of the policy that the path led to
        // before. That policy's grants are unknown here, so every such link is suspect.
        host.suspect_links.extend(found.retraced.into_iter().map(|retraced| retraced.link));
        // A pipe, or the deleted file behind a here-document, has no place to be rewritten at.
        let place = found.object.map(|object| Place { path: found.path, object });
        if place.as_ref().is_some_and(|place| place.object != Object::of(&file.metadata)) {
            return Err(error!(
                Policy,
                "the policy {name} was replaced after it was read; try again"
            ));
        }
        let mut places: Vec<Place> = found.links.into_iter().chain(place).collect();
        places.retain(|place| host.is_exposed(&place.path));
        if places.is_empty() {
            continue;
        }
        let refuse = |why: &str| {
            error!(Policy, "the policy {name} lies inside a writable tree, {why}; move it outside")
        };
        if file.content.projects.iter().any(|(_, section)| section.opts_out()) {
            return Err(refuse("so it may not opt a project out"));
        }
        let can_protect = enforcer.obstacle(Access::Protect, true).is_none();
        if !can_protect && !projects.iter().any(|project| project.section.opts_out()) {
            if selection.is_loosened_by(file)? {
                return Err(refuse(
                    "where mode landlock cannot protect it, so it may grant nothing",
                ));
            }
            if let Some(preset) = selection.built_in_replaced_by(file) {
                host.warnings.push(format!(
                    "the policy {name} replaces the built-in preset {preset}, and a confined \
                     command could have written it; move it outside, or choose another name"
                ));
            }
        }
        let need = if can_protect { Need::Required } else { Need::Incidental };
        host.protect_links(&places, &protection(file, need));
    }
    Ok(())
}
