//! Protecting the hooks of every repository that the command could write, and under `git-strict`
//! their configuration. Git runs both later, outside the boundary. A confined command may have
//! written whatever is read here.

mod configuration;
mod guard;
mod hooks;
mod lfs;
mod search;

use self::guard::HooksGuard;
pub(super) use self::guard::RegisteredTree;
pub(in crate::plan) use self::lfs::missing_hooks;
use self::search::protect_trail;
use super::collector::Collector;
use crate::boundary::Kind;
use crate::host::git::discovery::{Repository, holder_of_linked, is_git_directory};
use crate::plan::candidate::Lookup;
use crate::policy::{Origin, Selection};

/// Also gives the work trees of the repositories that it has searched.
pub(super) fn add(
    out: &mut Collector<'_>,
    selection: &Selection<'_>,
    repository: &Repository,
) -> Vec<RegisteredTree> {
    let mut guard = HooksGuard::new(selection);
    if guard.protects_configuration {
        guard.shared_hooks = guard.read_shared_configuration(out).hooks;
    }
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
