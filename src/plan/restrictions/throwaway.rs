//! What stays read-only beneath the overlay of the `throwaway` preset.
//!
//! An overlay must not turn a refusal into a loss: a commit or a moved file that lands in one looks
//! done and is gone. So the home directory takes writes only where tools keep their state, which
//! is in dot-entries, in new entries and in `~/go`.

use std::fs;
use std::path::Path;

use super::caches;
use super::collector::{Collector, Restriction};
use crate::boundary::Kind;
use crate::host::git::discovery::Repository;
use crate::host::{look, unless_absent};
use crate::paths::within;
use crate::plan::candidate::{Candidate, Lookup, Scope};
use crate::policy::{Need, Origin};

pub(super) fn add(
    out: &mut Collector<'_>,
    requested: &[Candidate],
    origin: &Origin,
    repository: &Repository,
) {
    let protection = |need: Need, scope: Scope| Restriction::protect(origin, need, scope);
    let required = protection(Need::Required, Scope::OVERLAID);
    let home = out.site.home.clone().and_then(|home| out.find(&home, &required));
    // Protecting what holds the home directory would take the overlay itself away.
    let holds_home = |path: &Path| home.as_ref().is_some_and(|home| within(&home.path, path));
    let has_work_tree = repository.dot_git.directory().is_some() && !holds_home(&repository.top);
    for path in repository.directories().chain(has_work_tree.then_some(repository.top.as_path())) {
        out.add_if_present(path, &protection(Need::Required, Scope::DISCARDED));
    }
    let Some(home) = &home else { return };
    let (caches, home) = (caches::add(out, requested, origin, home), &home.path);
    // Before modules, Go had people keep their checkouts here.
    out.add_if_present(&home.join("go/src"), &required);

    let entries = unless_absent(fs::read_dir(home).and_then(Iterator::collect));
    let entries: Vec<fs::DirEntry> =
        out.or_fail(entries, home, &required).flatten().unwrap_or_default();
    for (name, path) in entries.iter().map(|entry| (entry.file_name(), entry.path())) {
        if name.as_encoded_bytes().starts_with(b".") || name == "go" || caches.contains(&path) {
            continue;
        }
        // What cannot be looked up is typically a dead mount, which takes no writes either.
        let wanted = protection(Need::Wanted, Scope::OVERLAID);
        let Some((object, _)) = out.or_fail(unless_absent(look(&path)), &path, &wanted).flatten()
        else {
            continue;
        };
        // ~/bin often leads to where tools install programs. Any other link leads to a person's files.
        // A further link that a run could have made must not show the host's sockets.
        if object.kind == Kind::Symlink
            && name != "bin"
            && let Some(target) = out.find(&path, &wanted)
            && !holds_home(&target.path)
            && !caches.contains(&target.path)
            && !target.links.iter().any(|link| link.path != path && out.grants.include(&link.path))
        {
            out.add_if_present(&path, &required);
        }
        out.add(path, &required, Lookup::Found(object), &[]);
    }
}
