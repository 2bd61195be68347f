//! Whether a command is contained at all, and how far a policy file is to be trusted.

use std::env;
use std::path::{Path, PathBuf};

use super::draft::{Candidate, Draft};
use super::paths::{self, Found, Object};
use super::{Place, Plan, Platform};
use crate::error::{Result, describe, error};
use crate::policy::{Access, Mode, Origin, PolicyFile, Section, Selection, variables};
use crate::text::{printable, quote};

/// An entry of `projects` that names this root.
pub(super) struct Project<'a> {
    pub(super) file: &'a PolicyFile,
    pub(super) section: &'a Section,
    /// The symlinks that its key passed through.
    links: Vec<Place>,
}

pub(super) fn projects<'a>(draft: &mut Draft, files: &'a [PolicyFile]) -> Result<Vec<Project<'a>>> {
    let mut matching = Vec::new();
    for file in files {
        for (key, section) in &file.content.projects {
            let place = || format!("the project {} in {}", quote(key), quote(&file.path));
            let path = project_path(key, &draft.plan)
                .map_err(|why| error!(Policy, "cannot use {}: {why}", place()))?;
            let Ok(Found { path, links, .. }) = draft.resolver.find(&path) else { continue };
            if !paths::same(&path, &draft.plan.root) {
                continue;
            }
            if let Some(value) = section.contain_writes.as_ref().filter(|value| !value.is_boolean())
            {
                let value = printable(&value.to_string());
                draft.plan.warnings.push(format!(
                    "contain_writes is {value} for {}, so containment stays on; \
                     only the JSON value false turns it off",
                    place()
                ));
            }
            matching.push(Project { file, section, links });
        }
    }
    Ok(matching)
}

fn project_path(key: &str, plan: &Plan) -> std::result::Result<PathBuf, String> {
    let path = variables::expand(key, |name| env::var_os(name))?;
    // Another platform's absolute path is well formed, and matches nothing here.
    let is_foreign = path.has_root() || matches!(key.as_bytes(), [_, b':', ..] | [b'\\', ..]);
    match paths::anchor(&path, &plan.root, plan.home.as_deref()) {
        anchored if path.is_absolute() || path.starts_with("~") => Ok(anchored?),
        _ if is_foreign => Ok(PathBuf::new()),
        _ => Err("a project is named by the absolute path of its root".to_owned()),
    }
}

/// Refuses a preset whose program cannot run contained.
pub(super) fn admit(selection: &Selection<'_>, root: &Path) -> Result<()> {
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

/// Whether a confined command could have written at `path`, in this run or an earlier one.
fn is_exposed(draft: &Draft, path: &Path) -> bool {
    let mut grants = draft.candidates.iter().filter(|c| c.access == Access::Write);
    grants.any(|grant| paths::within(path, &grant.path))
}

/// Keeps a run from rewriting the policy of the next. Call it once every grant is in the draft.
pub(super) fn guard_files(
    draft: &mut Draft,
    files: &[PolicyFile],
    projects: &[Project<'_>],
    selection: &Selection<'_>,
) -> Result<()> {
    for project in projects.iter().filter(|project| project.section.opts_out()) {
        if let Some(link) = project.links.iter().find(|link| is_exposed(draft, &link.path)) {
            let (file, link) = (quote(&project.file.path), quote(&link.path));
            return Err(error!(
                Policy,
                "the opt-out in {file} matches this root through the symlink {link}, which a \
                 confined command could have made; name the project's real path"
            ));
        }
    }
    for file in files {
        let name = quote(&file.path);
        let found = draft.resolver.find(&file.path).map_err(|cause| {
            error!(Policy, "cannot tell where the policy {name} lies: {}", describe(&cause))
        })?;
        // A pipe, or the deleted file behind a here-document, has no place to be rewritten at.
        let place = found.object.map(|object| Place { path: found.path, object });
        if place.as_ref().is_some_and(|place| place.object != Object::of(&file.metadata)) {
            return Err(error!(
                Policy,
                "the policy {name} was replaced after it was read; try again"
            ));
        }
        let mut places: Vec<Place> = found.links.into_iter().chain(place).collect();
        places.retain(|place| is_exposed(draft, &place.path));
        if places.is_empty() {
            continue;
        }
        let refuse = |why: &str| {
            error!(Policy, "the policy {name} lies inside a writable tree, {why}; move it outside")
        };
        if file.content.projects.iter().any(|(_, section)| section.opts_out()) {
            return Err(refuse("so it may not opt a project out"));
        }
        let protectable =
            draft.plan.platform != Platform::Linux || draft.plan.mode != Mode::Landlock;
        let is_contained = !projects.iter().any(|project| project.section.opts_out());
        if !protectable && is_contained && selection.is_loosened_by(file)? {
            return Err(refuse("where mode landlock cannot protect it, so it may grant nothing"));
        }
        let origin = Origin::File(name.to_string().into());
        draft.candidates.extend(places.into_iter().map(|place| Candidate {
            conditional: true,
            required: protectable,
            ..Candidate::new(place, Access::Protect, &origin)
        }));
    }
    Ok(())
}
