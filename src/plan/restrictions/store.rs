//! The directory for snapshots, which must lie where no command can reach it.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::collector::{Collector, Limit, Restriction};
use super::mounts;
use crate::boundary::{Access, Creation, Enforcer, Kind};
use crate::error::{Result, describe, error};
use crate::host::Found;
use crate::paths::overlap;
use crate::plan::candidate::{Lookup, Scope};
use crate::policy::{Need, Origin};
use crate::text::quote;

/// Checks the directory, and hides it where the mode can. Gives its resolved path, and how to make
/// it if it is absent.
pub(super) fn add(
    out: &mut Collector<'_>,
    spelled: &Path,
    origin: Origin,
    enforcer: Enforcer,
) -> Result<(PathBuf, Option<Creation>)> {
    let refuse = |why: &dyn Display| {
        error!(Path, "cannot keep snapshots in {} ({origin}): {why}", quote(spelled))
    };
    let unsafe_there =
        |why: &dyn Display| refuse(&format_args!("{why}; name another directory with --snapshot"));
    let absolute = out.site.anchor(spelled).map_err(|why| refuse(&why))?;
    let Found { path, object, links, .. } =
        out.site.resolver.find(&absolute).map_err(|cause| unsafe_there(&describe(&cause)))?;
    if object.is_some_and(|object| object.kind != Kind::Directory) {
        return Err(unsafe_there(&"it is not a directory"));
    }
    if let Some(what) = out.site.homes.opened_by(&path, object) {
        return Err(unsafe_there(&format_args!("it holds {what}")));
    }
    if let Some(grant) = out.grants.iter().find(|grant| overlap(&grant.path, &path)) {
        let grant = quote(&grant.path);
        return Err(unsafe_there(&format_args!(
            "it overlaps {grant}, which the command can write"
        )));
    }
    if let Some(link) = links.iter().find(|link| out.grants.include(&link.path)) {
        let link = quote(&link.path);
        return Err(unsafe_there(&format_args!("the command can rewrite the symlink {link}")));
    }
    if mounts::is_private_to_outer_launch(&path).map_err(|cause| refuse(&describe(&cause)))? {
        return Err(unsafe_there(&"an outer inbounds discards what is written there"));
    }

    let need = Need::Required;
    // Root with HOME kept must not lock the owner of that home out of the store.
    let creation = Creation::like_parent(path.clone(), None, 0o700, false);
    if enforcer.obstacle(Access::Hide, false).is_none() {
        let rule = Restriction { limit: Limit::Hide, origin, need, scope: Scope::VISIBLE };
        let lookup = object.map_or_else(|| Lookup::ToCreate(creation.clone()), Lookup::Found);
        out.add(path.clone(), &rule, lookup, &links);
    }
    Ok((path, object.is_none().then_some(creation)))
}

/// Snapshots have copies of the files that the user hides. So the store of `unattended` is hidden too.
pub(super) fn hide_default(out: &mut Collector<'_>) {
    let (origin, need) = (Origin::Default, Need::Incidental);
    let rule = Restriction { limit: Limit::Hide, origin, need, scope: Scope::VISIBLE };
    let moved = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let usual = out.site.home.as_ref().map(|home| home.join(".local/state"));
    for state in moved.into_iter().chain(usual).filter(|path| path.is_absolute()) {
        out.add_if_present(&state.join("inbounds/snapshots"), &rule);
    }
}
