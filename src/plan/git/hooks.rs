//! What git runs later, outside the boundary: hooks, and whatever its configuration names.

use std::fs;
use std::path::{Path, PathBuf};

use super::is_git_directory;
use crate::error::{Result, describe};
use crate::plan::draft::{Candidate, Draft};
use crate::plan::paths::{self, Found};
use crate::plan::{Creation, Kind, Object, Place};
use crate::policy::{Access, IfMissing, Origin, Request};

/// How many entries are searched for submodules and worktrees.
const MOST_ENTRIES: usize = 10_000;

/// Protects the hooks of a repository and of its submodules, and for `git-strict` their
/// configuration. These rules apply only where something else has made the place writable.
pub(super) fn protect(draft: &mut Draft, common: &Path, origin: &Origin) -> Result<()> {
    let mut found = vec![common.to_owned()];
    let mut pending = vec![common.join("modules")];
    pending.extend((*origin != Origin::Default).then(|| common.join("worktrees")));
    let mut budget = MOST_ENTRIES;
    while let Some(parent) = pending.pop() {
        let entries = fs::read_dir(&parent).and_then(|all| all.take(budget + 1).collect());
        let entries: Vec<fs::DirEntry> = match entries {
            Err(cause) if !paths::is_absent(&cause) => {
                draft.doubt(parent, Access::Protect, origin, &describe(&cause))?;
                continue;
            }
            entries => entries.unwrap_or_default(),
        };
        let Some(left) = budget.checked_sub(entries.len()) else {
            let why = "it holds too many entries to search for hooks";
            draft.doubt(parent, Access::Protect, origin, why)?;
            break;
        };
        budget = left;
        // A submodule's name can hold slashes, and it can have submodules of its own.
        for entry in
            entries.iter().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        {
            let path = entry.path();
            if is_git_directory(&path) {
                pending.push(path.join("modules"));
                found.push(path);
            } else {
                pending.push(path);
            }
        }
    }
    for directory in found {
        // A linked worktree uses the common directory's hooks.
        if directory.parent() != Some(&common.join("worktrees")) {
            protect_hooks(draft, directory.join("hooks"), origin)?;
        }
        if *origin == Origin::BuiltIn("git-strict") {
            for name in ["config", "config.worktree", "commondir"] {
                let (path, origin, if_missing) =
                    (directory.join(name), origin.clone(), IfMissing::Skip);
                draft.add(Request { path, access: Access::Protect, if_missing, origin })?;
            }
        }
    }
    Ok(())
}

fn protect_hooks(draft: &mut Draft, hooks: PathBuf, origin: &Origin) -> Result<()> {
    let Found { path, object, links, .. } = match draft.resolver.find(&hooks) {
        Ok(found) => found,
        Err(cause) => return draft.doubt(hooks, Access::Protect, origin, &describe(&cause)),
    };
    let is_link = !links.is_empty();
    draft.protect_links(links, origin);
    let object = match object {
        Some(object) => object,
        None if is_link => {
            return draft.doubt(path, Access::Protect, origin, "the hooks symlink dangles");
        }
        None if !can_create(&path) => {
            return draft.doubt(
                path,
                Access::Protect,
                origin,
                "it is absent and cannot be created",
            );
        }
        None => {
            let incidental = *origin != Origin::BuiltIn("git-strict");
            let creation = Creation { path: path.clone(), content: None, mode: 0o755, incidental };
            draft.hooks_to_create.push(creation);
            Object { kind: Kind::Directory, id: None }
        }
    };
    draft.candidates.push(Candidate::new(Place { path, object }, Access::Protect, origin));
    Ok(())
}

fn can_create(path: &Path) -> bool {
    #[cfg(unix)]
    return rustix::fs::access(path.parent().unwrap_or(path), rustix::fs::Access::WRITE_OK).is_ok();
    #[cfg(not(unix))]
    return path.parent().is_some_and(Path::is_dir);
}
