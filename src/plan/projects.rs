//! Which entries of `projects` apply to the root, and whether the command is contained at all.

use std::env;
use std::path::{Path, PathBuf};

use super::site::Site;
use super::spelling::{holds_any, unexpanded};
use crate::boundary::Place;
use crate::error::{Result, describe, error};
use crate::host::git::discovery::{DotGit, Repository, holder_of_linked};
use crate::host::git::layout::git_directory;
use crate::host::{Found, unless_absent};
use crate::paths;
use crate::policy::{PolicyFile, Section, Selection, variables};
use crate::text::{printable, quote};

/// An entry of `projects` that applies to this root.
pub(super) struct Project<'a> {
    pub(super) file: &'a PolicyFile,
    pub(super) section: &'a Section,
    /// The symlinks that its key passed through.
    pub(super) links: Vec<Place>,
    pub(super) opts_out: bool,
}

pub(super) fn matching<'a>(
    site: &Site,
    repository: &Repository,
    files: &'a [PolicyFile],
    warnings: &mut Vec<String>,
) -> Result<Vec<Project<'a>>> {
    let mut matching = Vec::new();
    for file in files {
        for (key, section) in &file.content.projects {
            let project = format!("the project {} in {}", quote(key), quote(&file.path));
            let path = project_path(key, site)
                .map_err(|why| error!(Policy, "cannot use {project}: {why}"))?;
            let Some(path) = path else { continue };
            let found = match unless_absent(site.resolver.find(&path)) {
                Ok(Some(found @ Found { object: Some(_), .. })) => found,
                Ok(_) => {
                    if holds_any(&path, b"*?[{") || unexpanded(&path).is_some() {
                        warnings.push(format!(
                            "{project} matches no root, as a key takes no wildcard and only a \
                             leading ${{NAME}}; name each root"
                        ));
                    }
                    continue;
                }
                Err(cause) => {
                    warnings.push(format!(
                        "cannot tell whether {project} is this root, so its rules do not apply: \
                         {}; name the project's real path, or remove it",
                        describe(&cause)
                    ));
                    continue;
                }
            };
            let is_root = paths::same(&found.path, &site.root);
            if !is_root && !follows_here(site, repository, &found.path, section, &project, warnings)
            {
                continue;
            }
            if let Some(value) = section.contain_writes.as_ref().filter(|value| !value.is_boolean())
            {
                let value = printable(&value.to_string());
                warnings.push(format!(
                    "contain_writes is {value} for {project}, so containment stays on; \
                     only the JSON value false turns it off"
                ));
            }
            let opts_out = is_root && section.opts_out();
            matching.push(Project { file, section, links: found.links, opts_out });
        }
    }
    Ok(matching)
}

/// Whether the project at `path` applies because the root is its counterpart in a linked worktree.
fn follows_here(
    site: &Site,
    repository: &Repository,
    path: &Path,
    section: &Section,
    project: &str,
    warnings: &mut Vec<String>,
) -> bool {
    let Some(common) = repository.dot_git.directory() else { return false };
    // A project may be a subdirectory of its checkout. The root must then be the same subdirectory.
    let Ok(subdirectory) = site.root.strip_prefix(&repository.top) else { return false };
    let Some(checkout) = path.ancestors().find(|top| top.join(subdirectory) == path) else {
        return false;
    };
    let resolved = |tree: &Path| Some(site.resolver.find(&git_directory(tree)?).ok()?.path);
    let is_linked = |tree| resolved(tree).is_some_and(|own| holder_of_linked(&own) == Some(common));
    let is_main = checkout == common || resolved(checkout).as_deref() == Some(common);
    // The project of a linked worktree is usually meant for that worktree alone, so it draws no warning.
    let is_sibling = section.worktrees == Some(true) && is_linked(checkout);
    if !is_linked(&repository.top) || !(is_main || is_sibling) {
        return false;
    }
    match (section.worktrees, &repository.dot_git) {
        (Some(true), DotGit::Own(_)) => return true,
        (Some(true), _) => warnings.push(format!(
            "{project} does not apply, as its repository does not list this root among its \
             worktrees; if the root was moved, run git worktree repair in it"
        )),
        // A preset that it uses may restrict too.
        (None, _) if section.restricts() || !section.uses.is_empty() => warnings.push(format!(
            "the rules of {project} do not apply to this linked worktree of it; set \"worktrees\" \
             there to true to apply them, or to false to end this warning"
        )),
        _ => {}
    }
    false
}

/// `None` for another platform's absolute path, which is well formed and matches nothing here.
fn project_path(key: &str, site: &Site) -> std::result::Result<Option<PathBuf>, String> {
    let path = variables::expand(key, |name| env::var_os(name))?;
    let is_foreign = path.has_root() || matches!(key.as_bytes(), [_, b':', ..] | [b'\\', ..]);
    match paths::anchor(&path, &site.root, site.home.as_deref()) {
        anchored if path.is_absolute() || path.starts_with("~") => Ok(Some(anchored?)),
        _ if is_foreign => Ok(None),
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
