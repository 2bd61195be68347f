//! From a policy to a plan, step by step.

use std::ffi::OsString;

use super::candidate::{Candidate, Lookup, Scope};
use super::decide::decide;
use super::gather::{Gatherer, devices, git, mounts, projects, store, throwaway};
use super::{Extras, Plan, Setting, Snapshots, State, outcome};
use crate::boundary::{Enforcer, Isolation, Kind, Obstacle, Platform, Spec};
use crate::error::{Result, error};
use crate::paths::within;
use crate::policy::{Computed, Origin, Policy, Selection};
use crate::text::{Word, quote};

/// Resolves `policy` for one enforcer, on a kernel with that Landlock ABI (0 for none). It reads
/// the file system and changes nothing.
pub(crate) fn resolve(policy: &Policy, enforcer: Enforcer, abi: u32) -> Result<Plan> {
    let mut gatherer = Gatherer::new(&policy.root)?;
    let projects = projects::matching(&mut gatherer, &policy.files)?;
    let sections: Vec<_> = projects.iter().map(|project| (project.file, project.section)).collect();
    let selection = Selection::new(policy, &sections, |name| std::env::var_os(name))?;
    let opt_out = projects.iter().find(|project| project.section.opts_out());
    if opt_out.is_none() {
        projects::admit(&selection, &gatherer.root)?;
    }
    for request in selection.requests() {
        // After an opt-out no rule applies, and the grants only show where the policy may not lie.
        match request {
            Ok(request) if opt_out.is_none() => gatherer.add(request)?,
            Err(error) if opt_out.is_none() => return Err(error),
            Ok(request) if request.access.is_grant() => {
                // One that cannot be granted has opened nothing.
                let _ = gatherer.add(request);
            }
            _ => {}
        }
    }
    let repository = git::gather(&mut gatherer, &selection, enforcer)?;
    projects::guard_files(&mut gatherer, &policy.files, &projects, &selection, enforcer)?;
    let (home, helper) = (gatherer.home.clone(), policy.helper.clone());
    if let Some(project) = opt_out {
        let (Gatherer { root, mut warnings, .. }, file) = (gatherer, project.file.path.clone());
        warnings.push(format!("running uncontained: {} opts {} out", quote(&file), quote(&root)));
        let state = State::OptedOut { policy: file, mode: policy.mode };
        return Ok(Plan { warnings, home, helper, ..Plan::new(root, state) });
    }

    let isolate = isolations(&selection, enforcer, abi, &mut gatherer.warnings)?;
    let cover_proc = enforcer.platform == Platform::Linux && devices::owns_proc();
    let gpu = selection.preset_with(Computed::GpuDevices).is_some();
    let mut devices = devices::gather(&mut gatherer, enforcer, cover_proc, gpu, &isolate);
    if let Some(origin) = selection.preset_with(Computed::OwnFilesReadOnly) {
        throwaway::gather(&mut gatherer, origin, &repository);
    }
    let host_mounts = mounts::gather(&mut gatherer, enforcer, cover_proc)?;
    let store = selection.snapshot()?;
    let store =
        store.map(|(path, by)| store::gather(&mut gatherer, &path, by, enforcer)).transpose()?;
    gatherer.warn_of_retraced_links();

    let Gatherer { root, mut resolver, homes, candidates, mut warnings, .. } = gatherer;
    let outcomes = decide(candidates, enforcer);
    // Landlock cannot cut a grant back further down, so a restriction beneath a device takes all of it.
    for (candidate, _) in outcomes.iter().filter(|(candidate, _)| is_firm_restriction(candidate)) {
        devices.retain(|device| !within(&candidate.path, &device.path));
    }
    let mut sorted = outcome::sort(outcomes)?;
    let mut spec = Spec {
        root: root.clone(),
        enforcer,
        rules: sorted.rules,
        devices: Vec::new(),
        cover_proc,
        copies: Vec::new(),
        host_mounts,
        isolate,
        seccomp: selection.seccomp(),
        filters: policy.filters.clone(),
    };
    devices.retain(|device| !spec.access_at(&device.path).covers());
    spec.devices = devices;
    #[cfg(unix)]
    let copies = super::gather::ssh::copies(&spec, &homes.all(), &mut resolver);
    #[cfg(unix)]
    {
        spec.copies = copies;
    }

    sorted.creations.extend(store.iter().flat_map(|store| store.creation.clone()));
    sorted.creations.sort_by(|a, b| (&a.path, &a.content).cmp(&(&b.path, &b.content)));
    sorted.creations.dedup();
    warnings.append(&mut sorted.warnings);
    warnings.extend(repository.advice(&spec));

    let mut git_directories = repository.directories;
    git_directories.retain(|path| !within(path, &root) && spec.access_at(path).is_grant());
    git_directories.dedup();
    let setting = |(name, pieces): (&str, Option<Vec<OsString>>)| Setting {
        name: Word(name.into()),
        pieces: pieces.map(|pieces| pieces.into_iter().map(Word).collect()),
    };
    let (watch, timeout) = (selection.watch(), selection.timeout()?);
    let mut checkpoint_every = selection.checkpoint_every()?;
    if !watch || store.is_none() {
        if policy.checkpoint_every.flatten().is_some() {
            return Err(error!(
                Usage,
                "--checkpoint-every needs --watch and --snapshot; add both, or --preset unattended"
            ));
        }
        checkpoint_every = None;
    }
    let extras = Extras {
        watch,
        checkpoint_every,
        timeout,
        variables: selection.variables()?.into_iter().map(setting).collect(),
        kill_leftovers: selection.kill_leftovers() || timeout.is_some(),
        snapshot: store.map(|store| Snapshots {
            store: store.path,
            git_directories: git_directories.into_iter().map(|path| Word(path.into())).collect(),
        }),
    };
    let outcome::Sorted { creations, skipped, unenforced, named, .. } = sorted;
    let state = State::Contained(spec);
    Ok(Plan { root, state, creations, unenforced, extras, skipped, warnings, named, home, helper })
}

/// Whether it keeps the command from writing at an existing path, whatever the other rules say.
fn is_firm_restriction(Candidate { path, claim, lookup, .. }: &Candidate) -> bool {
    let Lookup::Found(object) = lookup else { return false };
    // The protection in a user's preset applies wherever there would be writes, as on a device.
    let is_users_preset =
        matches!((&claim.origin, claim.scope), (Origin::Preset(_), Scope::Writable))
            && (object.kind.is_stream()
                || (object.kind == Kind::Directory && path.starts_with("/dev")));
    !claim.access.is_writable()
        && (matches!(claim.scope, Scope::Everywhere | Scope::Visible) || is_users_preset)
}

/// The isolations that will hold. The user's own is refused if it cannot, and a built-in preset's warns.
fn isolations(
    selection: &Selection<'_>,
    enforcer: Enforcer,
    abi: u32,
    warnings: &mut Vec<String>,
) -> Result<Vec<Isolation>> {
    let mut holding: Vec<Isolation> = Vec::new();
    for (what, origin) in selection.isolate() {
        match enforcer.obstacle_to(what, abi) {
            None => holding.push(what),
            Some(Obstacle { cause, remedy }) if origin.is_users() => {
                return Err(error!(Unenforceable, "{cause}; {remedy}"));
            }
            Some(Obstacle { cause, .. }) => warnings.push(format!(
                "the {origin} does not isolate {} here: {cause}; use mode full on a recent Linux",
                what.name()
            )),
        }
    }
    Ok(holding)
}
