//! What stays in sight inside scratch space and hidden directories, although no rule names it.

use std::collections::{BTreeSet, HashSet};
use std::env;
use std::path::{Path, PathBuf};

use super::collector::{Collector, Restriction};
use crate::boundary::{Access, Isolation, Kind, Obstacle};
use crate::host::{Found, look};
use crate::paths::same;
use crate::plan::candidate::{Candidate, Lookup, Scope};
use crate::policy::{Need, Origin};

/// Shows the symlinks on the way to each path that a rule shows. Without them the command could not
/// reach `~/.gitconfig` under that name, if it is a symlink in a home that is scratch space.
pub(super) fn add_links(out: &mut Collector<'_>, others: &[Candidate]) {
    let rule = Restriction::protect(&Origin::Default, Need::Incidental, Scope::CONCEALED);
    let shows_its_path = |c: &&Candidate| {
        c.claim.access != Access::Hide && c.claim.scope == Scope::EVERYWHERE && c.will_exist()
    };
    let shown = others.iter().chain(out.grants.iter()).filter(shows_its_path);
    let links: BTreeSet<&PathBuf> = shown.flat_map(|c| &c.links).collect();
    if links.is_empty() {
        return;
    }
    let concealing = others.iter().filter(|c| c.claim.access.conceals());
    let concealed: HashSet<&Path> = concealing.map(|c| c.path.as_path()).collect();
    for link in links {
        if link.ancestors().any(|above| concealed.contains(above))
            && let Some((object, _)) = out.or_fail(look(link), link, &rule)
        {
            out.add(link.clone(), &rule, Lookup::Found(object), &[]);
        }
    }
}

/// Shows the directories of `PATH` and X11's cookie through the scratch space of `throwaway`.
/// Nothing wider is shown, because a directory shows its sockets too.
pub(super) fn add_named_by_environment(
    out: &mut Collector<'_>,
    others: &[Candidate],
    throwaway: &Origin,
    isolate: &[Isolation],
) {
    let is_throwaways_scratch =
        |c: &&Candidate| c.claim.access == Access::Scratch && c.claim.origin == *throwaway;
    let scratch: Vec<&Candidate> = others.iter().filter(is_throwaways_scratch).collect();
    // The other entries of `PATH` are not looked up, as their file systems may be slow.
    let is_spelt_in_scratch = |path: &PathBuf| {
        let mut starts = scratch.iter().flat_map(|c| c.links.iter().chain([&c.path]));
        starts.any(|start| path.starts_with(start))
    };
    let programs = env::var_os("PATH").unwrap_or_default();
    let programs = env::split_paths(&programs).filter(is_spelt_in_scratch);
    let cookie = env::var_os("XAUTHORITY").map(PathBuf::from).filter(|path| path.is_absolute());
    let named =
        programs.map(|path| (path, Kind::Directory)).chain(cookie.map(|path| (path, Kind::File)));

    let rule = Restriction::protect(throwaway, Need::Incidental, Scope::IN_SCRATCH);
    for (spelled, kind) in named {
        if let Ok(Found { path, object: Some(object), links, .. }) =
            out.site.resolver.find(&spelled)
            && object.kind == kind
            && !scratch.iter().any(|c| same(&c.path, &path))
            && !links.iter().any(|link| out.grants.include(&link.path))
        {
            if kind == Kind::Directory
                && isolate.contains(&Isolation::Sockets)
                && !others.iter().any(|c| c.claim.origin.is_users() && same(&c.path, &path))
            {
                let why = Obstacle::new(
                    "it is on PATH, but it stays out of sight while sockets are isolated",
                    "to show it with its sockets, name it with --protect",
                );
                out.add(path, &rule.needing(Need::Wanted), Lookup::Unsuitable(why), &links);
            } else {
                out.add(path, &rule, Lookup::Found(object), &links);
            }
        }
    }
}
