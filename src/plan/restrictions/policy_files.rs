//! Keeping a run from rewriting the policy of the next run.

use super::Inputs;
use super::collector::{Collector, Restriction};
use crate::boundary::{Access, Object, Place};
use crate::error::{Result, describe, error};
use crate::plan::candidate::Scope;
use crate::plan::projects::Project;
use crate::policy::{Need, PolicyFile};
use crate::text::quote;

fn protection(file: &PolicyFile, need: Need) -> Restriction {
    Restriction::protect(&file.origin(), need, Scope::GRANTED)
}

pub(super) fn guard(out: &mut Collector<'_>, inputs: &Inputs<'_>) -> Result<()> {
    let Inputs { projects, selection, enforcer, .. } = *inputs;
    for Project { file, section, links, opts_out } in projects {
        // Without the link, the next run would not match this project and would lose its rules.
        out.protect_links(links, &protection(file, Need::Incidental));
        let Some(link) = links.iter().find(|link| out.grants.include(&link.path)) else { continue };
        let matches = format!(
            "in {} matches this root through the symlink {}, which a confined command could have \
             made; name the project's real path",
            quote(&file.path),
            quote(&link.path)
        );
        let takes_writes = section.entries.iter().any(|entry| entry.access.is_writable());
        if *opts_out {
            return Err(error!(Policy, "the opt-out {matches}"));
        } else if section.grants() || takes_writes || !section.uses.is_empty() {
            out.warn(format!("a project that allows more {matches}"));
        }
    }
    for file in selection.files() {
        let name = quote(&file.path);
        let found = out.site.resolver.find(&file.path).map_err(|cause| {
            error!(Policy, "cannot tell where the {file} lies: {}", describe(&cause))
        })?;
        // In `link/../policy.json`, a run may have made the link under the grants of another policy,
        // which the path led to before. Those grants are unknown here, so the link is suspect.
        out.remarks.suspect_links.extend(found.dot_dots.into_iter().map(|dot_dot| dot_dot.link));
        // A pipe, or the deleted file behind a here-document, has no path at which a run could
        // rewrite it.
        let place = found.object.map(|object| Place { path: found.path, object });
        if place.as_ref().is_some_and(|place| place.object != Object::of(&file.metadata)) {
            return Err(error!(Policy, "the {file} was replaced after it was read; try again"));
        }
        let mut places: Vec<Place> = found.links.into_iter().chain(place).collect();
        places.retain(|place| out.grants.include(&place.path));
        if places.is_empty() {
            continue;
        }
        let refuse = |why: &str| {
            error!(Policy, "the {file} lies inside a writable tree, {why}; move it outside")
        };
        if file.content.projects.iter().any(|(_, section)| section.opts_out()) {
            return Err(refuse("so it may not opt a project out"));
        }
        let can_protect = enforcer.obstacle(Access::Protect, true).is_none();
        let is_exposed = !can_protect && !projects.iter().any(|project| project.opts_out);
        if is_exposed && selection.is_loosened_by(file)? {
            let refusal = refuse("where mode landlock cannot protect it, so it may grant nothing");
            return Err(match file.is_own_preset {
                true => refusal.and("XDG_CONFIG_HOME says where your presets are"),
                false => refusal.and(format_args!(
                    "or, if you trust it as it is now, pass it through a pipe: --policy <(cat {name})"
                )),
            });
        }
        // The name of a built-in preset works without a file, so an earlier run may have added one.
        if file.is_own_preset
            && let Some(preset) = selection.built_in_replaced_by(file)
        {
            out.warn(format!(
                "the {file} replaces the built-in preset {preset}, and a confined command could \
                 have written it; move it outside, or choose another name"
            ));
        }
        let need = if can_protect { Need::Required } else { Need::Incidental };
        out.protect_links(&places, &protection(file, need));
    }
    Ok(())
}
