//! From a policy to a plan, step by step.

use std::path::Path;

use super::breadth::Breadth;
use super::draft::{Candidate, Draft};
use super::paths::Resolver;
use super::{Kind, OptOut, Place, Plan, Platform, admission, defaults, git, home, merge};
use crate::error::{Result, describe, error};
use crate::policy::{Access, Mode, Origin, Policy, Selection};
use crate::text::quote;

/// Resolves `policy` for one platform and one mode. It reads the file system and changes nothing.
pub(crate) fn resolve(policy: &Policy, platform: Platform, mode: Mode) -> Result<Plan> {
    let mut resolver = Resolver::default();
    let (root, links) = find_root(&mut resolver, &policy.root)?;
    let mut draft = Draft {
        plan: empty_plan(policy, &root.path, platform, mode),
        breadth: Breadth::new(&mut resolver, &root)?,
        resolver,
        candidates: vec![Candidate { links, ..Candidate::new(root, Access::Write, &Origin::Root) }],
        doubts: Vec::new(),
        hooks_to_create: Vec::new(),
    };

    let projects = admission::projects(&mut draft, &policy.files)?;
    let sections: Vec<_> = projects.iter().map(|project| (project.file, project.section)).collect();
    let selection = Selection::new(policy, &sections)?;
    let opt_out = projects.iter().find(|project| project.section.opts_out());
    if opt_out.is_none() {
        admission::admit(&selection, &draft.plan.root)?;
    }
    for request in selection.requests() {
        // After an opt-out no rule applies, and the grants only show where the policy may not lie.
        let added = request.and_then(|request| draft.add(request));
        if opt_out.is_none() {
            added?;
        }
    }
    git::add_rules(&mut draft, &selection)?;
    admission::guard_files(&mut draft, &policy.files, &projects, &selection)?;
    if let Some(project) = opt_out {
        let Plan { root, mut warnings, .. } = draft.plan;
        let file = project.file.path.clone();
        warnings.push(format!("running uncontained: {} opts {} out", quote(&file), quote(&root)));
        let opt_out = Some(OptOut { policy: file });
        return Ok(Plan { opt_out, warnings, ..empty_plan(policy, &root, platform, mode) });
    }

    draft.plan.isolate = selection.isolate();
    draft.plan.seccomp = selection.seccomp();
    draft.plan.filters = policy.filters.clone();
    defaults::add_rules(&mut draft);
    merge::sort(&mut draft.candidates);
    merge::check_links(&draft.plan, &draft.candidates)?;
    merge::merge(&mut draft.plan, &draft.candidates)?;
    defaults::finish(&mut draft, selection.uses_built_in("gpu"));
    Ok(draft.plan)
}

/// The root, and the symlinks on the way to it.
fn find_root(resolver: &mut Resolver, root: &Path) -> Result<(Place, Vec<Place>)> {
    let refuse = |why: &str| error!(Path, "cannot use {} as the root: {why}", quote(root));
    if !root.is_absolute() {
        return Err(refuse("it must be an absolute path, such as \"$PWD\""));
    }
    let found = resolver.find(root).map_err(|cause| refuse(&describe(&cause)))?;
    match found.object {
        Some(object) if object.kind == Kind::Directory => {
            Ok((Place { path: found.path, object }, found.links))
        }
        Some(_) => Err(refuse("it is not a directory; name the checkout")),
        None => Err(refuse("it does not exist; create it first")),
    }
}

fn empty_plan(policy: &Policy, root: &Path, platform: Platform, mode: Mode) -> Plan {
    Plan {
        root: root.to_owned(),
        platform,
        mode,
        opt_out: None,
        rules: Vec::new(),
        devices: Vec::new(),
        cover_proc: false,
        copies: Vec::new(),
        creations: Vec::new(),
        unenforced: Vec::new(),
        isolate: Vec::new(),
        seccomp: false,
        filters: Vec::new(),
        warnings: Vec::new(),
        home: home::from_environment().or_else(|| home::of_account(true)),
        helper: policy.helper.clone(),
    }
}
