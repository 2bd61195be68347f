//! From a policy to a plan: requests, then grants, then restrictions, then one `Spec`.

use std::path::{Path, PathBuf};

use super::candidate::{Candidate, Lookup, Scope};
use super::decide::decide;
use super::grants::{Grants, IfRefused, devices};
use super::restrictions::{Inputs, Restrictions, missing_hooks};
use super::site::Site;
use super::{LaunchOptions, Plan, Setting, Snapshots, State, outcome, projects};
use crate::boundary::{Access, Enforcer, Isolation, Kind, Obstacle, Platform, Spec, access_under};
use crate::error::{Result, error};
use crate::host::Resolver;
use crate::host::git::discovery::Repository;
use crate::paths::within;
use crate::policy::{Computed, Origin, Policy, Request, Selection};
use crate::text::{Word, quote};

/// Resolves `policy` for one enforcer, on a kernel with that Landlock ABI (0 for none). It reads
/// the file system and changes nothing.
pub(crate) fn resolve(policy: &Policy, enforcer: Enforcer, abi: u32) -> Result<Plan> {
    // 1. What was asked for this root.
    let mut warnings: Vec<String> = Vec::new();
    let site = Site::new(&policy.root, &mut warnings)?;
    let (root, home, helper) = (site.root.clone(), site.home.clone(), policy.helper.clone());
    let repository = Repository::of(&root, &site.resolver);
    let projects = projects::matching(&site, &repository, &policy.files, &mut warnings)?;
    let sections: Vec<_> = projects.iter().map(|project| (project.file, project.section)).collect();
    let selection = Selection::new(policy, &sections, |name| std::env::var_os(name))?;
    let opt_out = projects.iter().find(|project| project.opts_out);
    let (requests, if_refused): (Vec<Request>, IfRefused) = match opt_out {
        Some(_) => (selection.requests().flatten().collect(), IfRefused::LeaveOut),
        None => {
            projects::admit(&selection, &root)?;
            (selection.requests().collect::<Result<_>>()?, IfRefused::Fail)
        }
    };
    let (to_grant, to_restrict) =
        requests.into_iter().partition(|request| request.access.is_grant());

    // 2. The grants. Nothing after this step can add one.
    let grants = Grants::find(&site, &selection, to_grant, if_refused, &repository, enforcer)?;
    warnings.extend_from_slice(&grants.warnings);
    let inputs = Inputs {
        site: &site,
        grants: &grants,
        selection: &selection,
        projects: &projects,
        repository: &repository,
        enforcer,
    };
    if let Some(project) = opt_out {
        let file = project.file.path.clone();
        warnings.extend(inputs.check_policy_files()?);
        warnings.push(format!("running uncontained: {} opts {} out", quote(&file), quote(&root)));
        let state = State::OptedOut { policy: file, mode: policy.mode };
        // The time limit holds even after an opt-out, because a caller that set one relies on it.
        let timeout = selection.timeout()?;
        let options = LaunchOptions {
            timeout,
            kill_leftovers: timeout.is_some(),
            ..LaunchOptions::default()
        };
        return Ok(Plan { options, warnings, home, helper, ..Plan::new(root, state) });
    }
    let cover_proc = enforcer.platform == Platform::Linux && devices::owns_proc();
    let with_gpu = selection.preset_with(Computed::GpuDevices).is_some();
    let mut devices = devices::find(&site.resolver, enforcer, cover_proc, with_gpu);

    // 3. The restrictions.
    let isolate = isolations(&selection, enforcer, abi, &mut warnings)?;
    let Restrictions { mut candidates, host_mounts, store, remarks } =
        inputs.restrictions(to_restrict, &isolate, cover_proc)?;
    warnings.extend(remarks.warnings);
    warnings.extend(dot_dot_warnings(site.resolver, &grants, &remarks.suspect_links));

    // 4. Which rule wins on each path.
    candidates.extend_from_slice(grants.candidates());
    let outcomes = decide(candidates, enforcer);
    // Landlock cannot cut a grant back further down, so a restriction beneath a device takes all of it.
    for (candidate, _) in outcomes.iter().filter(|(candidate, _)| is_firm_restriction(candidate)) {
        devices.retain(|device| !within(&candidate.path, &device.path));
    }
    let hidings = outcomes.iter().map(|(candidate, _)| candidate);
    let hidings = hidings.filter(|it| it.claim.access == Access::Hide);
    let links_to_hidden: Vec<(PathBuf, PathBuf)> = hidings.flat_map(links_to_itself).collect();
    let sorted = outcome::sort(outcomes)?;
    let outcome::Sorted { rules, mut creations, skipped, unenforced, named, .. } = sorted;
    devices.retain(|device| !access_under(&rules, &device.path).covers());

    // 5. The `Spec`, and what a launch does around it.
    let (hooks, added_scripts) = missing_hooks(&remarks.hooks, &rules, &named, &site.homes.all());
    creations.extend(hooks);
    let spec = Spec {
        root: root.clone(),
        enforcer,
        #[cfg(unix)]
        copies: super::restrictions::ssh::copies(&rules, enforcer, &site.homes.all()),
        #[cfg(not(unix))]
        copies: Vec::new(),
        added_scripts,
        rules,
        devices,
        cover_proc,
        host_mounts,
        isolate,
        seccomp: selection.seccomp(),
        filters: policy.filters.clone(),
    };
    let is_granted = |path: &Path| spec.access_at(path).is_grant();
    warnings.extend(sorted.warnings);
    let advice = grants.advice.into_iter().chain(remarks.advice);
    warnings.extend(advice.filter_map(|advice| advice.into_warning(&spec)));
    let snapshot = store.map(|(store, creation)| {
        creations.extend(creation);
        let outside =
            repository.directories().filter(|path| !within(path, &root) && is_granted(path));
        let mut git_directories: Vec<Word> = outside.map(|path| Word(path.into())).collect();
        git_directories.dedup();
        Snapshots { store, git_directories }
    });
    creations.sort_by(|a, b| (&a.path, &a.content).cmp(&(&b.path, &b.content)));
    creations.dedup();
    let mut options = launch_options(policy, &selection, snapshot, &mut warnings)?;
    for (link, path) in links_to_hidden {
        if spec.access_at(&path) == Access::Hide && !spec.access_at(&link).conceals() {
            options.links_to_hidden.push(Word(link.into()));
        }
    }
    let state = State::Contained(spec);
    Ok(Plan { root, state, creations, unenforced, options, skipped, warnings, named, home, helper })
}

fn launch_options(
    policy: &Policy,
    selection: &Selection<'_>,
    snapshot: Option<Snapshots>,
    warnings: &mut Vec<String>,
) -> Result<LaunchOptions> {
    let (watch, timeout) = (selection.watch(), selection.timeout()?);
    let kill_leftovers = selection.kill_leftovers() || timeout.is_some();
    let mut options =
        LaunchOptions { kill_leftovers, snapshot, watch, timeout, ..LaunchOptions::default() };
    let interval = selection.checkpoint_every()?;
    if watch && options.snapshot.is_some() {
        options.checkpoint_every = interval;
    } else if policy.settings.checkpoint_every.flatten().is_some() {
        return Err(error!(
            Usage,
            "--checkpoint-every needs --watch and --snapshot; add both, or --preset unattended"
        ));
    }
    for (name, pieces) in selection.variables()? {
        let pieces = pieces.map(|pieces| pieces.into_iter().map(Word).collect());
        let prefix = name.strip_suffix('*').filter(|_| pieces.is_none());
        if prefix.unwrap_or(name).contains(['*', '?']) {
            warnings.push(format!(
                "{} in \"env\" is not a pattern, so it removes no variable; only a final * with \
                 the value null is one, as in \"AWS_*\": null",
                quote(name)
            ));
        }
        match prefix {
            Some(prefix) => options.removed_prefixes.push(prefix.to_owned()),
            None => options.variables.push(Setting { name: Word(name.into()), pieces }),
        }
    }
    Ok(options)
}

/// A run can put a symlink in place of a directory that `..` leaves, and so send a path elsewhere.
/// This takes the resolver, so no path can be looked up after it.
fn dot_dot_warnings(resolver: Resolver, grants: &Grants, suspects: &[PathBuf]) -> Vec<String> {
    let mut found = resolver.into_dot_dots();
    found.retain(|link, _| {
        grants.include(link) || grants.suspect_links.contains(link) || suspects.contains(link)
    });
    let warning = |(link, path): (&PathBuf, &PathBuf)| {
        format!(
            "{} may not lead where you mean, as `..` follows the symlink {}, which a confined \
             command may have made; name the resolved path",
            quote(path),
            quote(link)
        )
    };
    found.iter().map(warning).collect()
}

/// The symlinks that lead to a candidate's path, and not to a directory above it, each with that path.
fn links_to_itself(Candidate { path, links, .. }: &Candidate) -> Vec<(PathBuf, PathBuf)> {
    let own = links.iter().filter(|link| link.canonicalize().is_ok_and(|end| end == *path));
    own.map(|link| (link.clone(), path.clone())).collect()
}

/// Whether it keeps the command from writing at an existing path, whatever the other rules say.
fn is_firm_restriction(Candidate { path, claim, lookup, .. }: &Candidate) -> bool {
    let Lookup::Found(object) = lookup else { return false };
    // The protection in a user's preset applies wherever there would be writes, as on a device.
    let is_users_preset = matches!(claim.origin, Origin::Preset(_))
        && claim.scope == Scope::WRITABLE
        && (object.kind.is_stream()
            || (object.kind == Kind::Directory && path.starts_with("/dev")));
    !claim.access.is_writable()
        && ([Scope::EVERYWHERE, Scope::VISIBLE].contains(&claim.scope) || is_users_preset)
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
