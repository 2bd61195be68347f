//! Finding the root's repository, for the default protection of hooks and for the `git` presets.
//! Whatever is read here lies in a checkout, so a confined command may have written it.

pub(crate) mod files;
mod hooks;

use std::path::{Path, PathBuf};

use self::files::{core_worktree, gitdir_line, line};
use super::Place;
use super::draft::{Candidate, Draft};
use super::paths::{self, Found, Kind, read_small, same, within};
use crate::error::{Result, describe};
use crate::policy::{Access, IfMissing, Origin, Request, Selection};
use crate::text::quote;

struct Repository {
    /// The git directory with the objects and hooks. A linked worktree's own lies inside it.
    common: PathBuf,
    /// Whether it is known to be this work tree's. Any is protected, and only such a one granted.
    confirmed: bool,
}

pub(super) fn add_rules(draft: &mut Draft, selection: &Selection<'_>) -> Result<()> {
    let preset = ["git-strict", "git"].into_iter().find(|name| selection.uses_built_in(name));
    let origin = preset.map_or(Origin::Default, Origin::BuiltIn);
    let root = draft.plan.root.clone();

    let dot_git = root.join(".git");
    let Found { path, object, links, .. } = match draft.resolver.find(&dot_git) {
        Ok(found) => found,
        Err(cause) => return draft.doubt(dot_git, Access::Protect, &origin, &describe(&cause)),
    };
    let is_absent = object.is_none() && links.is_empty();
    draft.protect_links(links, &origin);
    let repository = match object {
        None if is_absent => preset.and_then(|_| enclosing(draft)),
        None => return draft.doubt(dot_git, Access::Protect, &origin, "it is a dangling symlink"),
        Some(object) if object.kind == Kind::Directory => {
            Some(Repository { common: path, confirmed: false })
        }
        Some(object) => {
            let named = named_by(draft, &path, &root);
            draft.candidates.push(Candidate::new(Place { path, object }, Access::Protect, &origin));
            named
        }
    };

    match (preset, &repository) {
        (None, _) => {}
        (_, None) if is_absent => {}
        (_, Some(Repository { common, .. })) if within(common, &root) => {}
        (_, Some(Repository { common, confirmed: true })) => {
            let (path, origin, if_missing) = (common.clone(), origin.clone(), IfMissing::Error);
            draft.add(Request { path, access: Access::Write, if_missing, origin })?;
        }
        (Some(name), _) => draft.plan.warnings.push(format!(
            "the preset {name} grants nothing, as {} does not lead to a git directory that points \
             back to it; name the directory with --write, or repair a moved worktree",
            quote(&dot_git)
        )),
    }
    repository.map_or(Ok(()), |repository| hooks::protect(draft, &repository.common, &origin))
}

/// The repository that the root is a subdirectory of. As for git, the search stays on one file
/// system, and a repository that belongs to someone else is not ours.
fn enclosing(draft: &mut Draft) -> Option<Repository> {
    let root = draft.plan.root.clone();
    let mut trees = root.ancestors().skip(1).take_while(|tree| is_akin(tree, &root, false));
    let (tree, (object, _)) = trees.find_map(|t| Some((t, paths::look(&t.join(".git")).ok()?)))?;
    let dot_git = Some(tree.join(".git")).filter(|path| is_akin(path, &root, true))?;
    match object.kind {
        Kind::Directory if is_git_directory(&dot_git) => {
            Some(Repository { common: dot_git, confirmed: true })
        }
        Kind::File => named_by(draft, &dot_git, tree),
        _ => None,
    }
}

/// Whether two paths are on one file system and, if asked, have one owner.
fn is_akin(a: &Path, b: &Path, owner: bool) -> bool {
    #[cfg(unix)]
    let facts = |path: &Path| {
        use std::os::unix::fs::MetadataExt;
        std::fs::metadata(path).ok().map(|data| (data.dev(), owner.then(|| data.uid())))
    };
    #[cfg(not(unix))]
    let facts = |path: &Path| (path.exists(), owner);
    facts(a) == facts(b)
}

/// The repository that the `.git` file of a work tree names. It must point back to be believed.
fn named_by(draft: &mut Draft, file: &Path, tree: &Path) -> Option<Repository> {
    let named = tree.join(gitdir_line(&read_small(file, 8192)?)?);
    let own = draft.resolver.existing(&named, &[Kind::Directory])?.path;
    let read = |name: &str| read_small(&own.join(name), 1 << 20);
    // The common directory comes from the path, since a confined run can rewrite `commondir`.
    let worktrees = own.parent().filter(|parent| parent.ends_with("worktrees"));
    let (common, back, wanted) = match worktrees
        .and_then(Path::parent)
        .filter(|path| is_git_directory(path))
    {
        Some(common) => (common, read("gitdir").and_then(|bytes| line(&bytes)), tree.join(".git")),
        None => (&*own, read("config").and_then(|bytes| core_worktree(&bytes)), tree.to_owned()),
    };
    // Through a link in the work tree, a confined command would choose where it points.
    let found = back.and_then(|path| draft.resolver.find(&own.join(path)).ok());
    let confirmed = found.is_some_and(|found| {
        same(&found.path, &wanted) && !found.links.iter().any(|link| within(&link.path, tree))
    });
    is_git_directory(common).then(|| Repository { common: common.to_owned(), confirmed })
}

fn is_git_directory(path: &Path) -> bool {
    path.join("HEAD").is_file()
}
