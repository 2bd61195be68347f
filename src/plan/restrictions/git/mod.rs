//! Protecting the hooks of every repository that the command could write, and under `git-strict`
//! their configuration. Git runs both later, outside the boundary. A confined command may have
//! written whatever is read here.

mod configuration;
mod hooks;
mod search;

use std::path::PathBuf;

use self::hooks::HooksGuard;
use super::collector::{Collector, Restriction};
use crate::boundary::{Kind, Obstacle};
use crate::host::git::discovery::{Repository, Trail, holder_of_linked, is_git_directory};
use crate::plan::candidate::Lookup;
use crate::policy::{Origin, Selection};

/// A work tree that a git directory has a record of.
pub(super) struct RegisteredTree {
    /// As the record spells it. Nothing has been looked up there.
    pub(super) path: PathBuf,
    /// The git directory that its `.git` must be or name.
    pub(super) git_directory: PathBuf,
}

/// Also gives the work trees of the repositories that it has searched.
pub(super) fn add(
    out: &mut Collector<'_>,
    selection: &Selection<'_>,
    repository: &Repository,
) -> Vec<RegisteredTree> {
    let mut guard = HooksGuard::new(out, selection);
    protect_trail(out, &repository.trail, &guard.rule);
    if let Some(directory) = repository.dot_git.directory() {
        guard.protect_repository(out, Some(&repository.top), directory);
    }
    if let Some((directory, tree)) = &repository.in_environment {
        guard.protect_repository(out, Some(tree), directory);
    }
    if let Some(directory) = &repository.common_in_environment {
        guard.protect_repository(out, None, directory);
    }
    // A bare repository can be the root, and any git directory can be granted by name.
    for grant in out.grants.iter() {
        let is_named = grant.claim.origin == Origin::Root || grant.claim.origin.is_users();
        if !is_named
            || !matches!(grant.lookup, Lookup::Found(object) if object.kind == Kind::Directory)
        {
            continue;
        }
        for directory in holder_of_linked(&grant.path).into_iter().chain([&*grant.path]) {
            let hooks = directory.join("hooks");
            if out.or_fail(is_git_directory(directory), &hooks, &guard.rule) == Some(true) {
                guard.protect_repository(out, None, directory);
            }
        }
    }
    guard.protect_submodules(out);
    guard.registered
}

/// Protects the files and symlinks that lead git to a git directory.
fn protect_trail(out: &mut Collector<'_>, trail: &Trail, rule: &Restriction) {
    out.protect_links(&trail.pointers, rule);
    for path in &trail.dangling {
        let why = Obstacle::new("it is a dangling symlink", "remove it");
        out.add(path.clone(), rule, Lookup::Unsuitable(why), &[]);
    }
    for (path, cause) in &trail.failures {
        out.fail(path, rule, cause);
    }
}
