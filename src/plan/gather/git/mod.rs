//! Finding the repositories that the command could write, to protect their hooks, and the root's
//! own, which the `git` presets grant. Whatever is read here lies in a checkout, so a confined
//! command may have written it.

mod configuration;
mod hooks;
mod search;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use self::hooks::Guard;
use super::{Found, Gatherer, look, read_small, unless_absent};
use crate::boundary::{Access, Enforcer, Kind, Obstacle, Spec};
use crate::error::Result;
use crate::host::git::config::{LARGEST as LARGEST_FILE, for_each_setting};
use crate::host::git::layout::{gitdir_line, line};
use crate::paths::{same, within};
use crate::plan::candidate::{Candidate, Claim, Lookup};
use crate::policy::{Computed, IfMissing, Naming, Need, Origin, Request, Selection};
use crate::text::quote;

/// The root's repository, as far as the rest of a plan depends on it.
#[derive(Default)]
pub(in crate::plan) struct Facts {
    /// The top of the work tree that the root is, or lies in.
    pub(in crate::plan) work_tree: Option<PathBuf>,
    /// The git directories with the objects and hooks: the work tree's, and that of `GIT_DIR`.
    pub(in crate::plan) directories: Vec<PathBuf>,
    /// A git directory that a preset would not grant, and the warning for as long as nothing does.
    withheld: Vec<(PathBuf, String)>,
}

impl Facts {
    pub(in crate::plan) fn advice(&self, spec: &Spec) -> Vec<String> {
        let closed = self.withheld.iter().filter(|(path, _)| !spec.access_at(path).is_grant());
        closed.map(|(_, warning)| warning.clone()).collect()
    }
}

/// What the `.git` of a work tree leads to.
enum DotGit {
    Absent,
    /// A file or link that names no git directory, or a failure that has been noted.
    Broken,
    /// A directory in the work tree itself, or one that points back to it. Only this is granted.
    Own(PathBuf),
    /// A git directory that a confined command could have named. Its hooks are protected all the same.
    Unconfirmed(PathBuf),
}

/// Call it once the requests' grants are among the candidates.
pub(in crate::plan) fn gather(
    host: &mut Gatherer,
    selection: &Selection<'_>,
    enforcer: Enforcer,
) -> Result<Facts> {
    let (mut guard, root) = (Guard::new(host, selection), host.root.clone());
    let claim = guard.claim.clone();
    let (tree, dot_git) = match examine(host, &root, &claim) {
        DotGit::Absent => enclosing(host, &claim).unwrap_or((root.clone(), DotGit::Absent)),
        found => (root.clone(), found),
    };
    let in_environment = named_by_variable(host, "GIT_DIR", &claim);

    let mut facts = Facts::default();
    if let Some(origin) = selection.preset_with(Computed::GitDirectory) {
        let mut withhold = |directory: &Path, why: &str| {
            let advice = format!("if it is this checkout's, add --write {}", quote(directory));
            facts.withheld.push((directory.to_owned(), format!("the {origin} {why}; {advice}")));
        };
        let name = root.join(".git");
        match &dot_git {
            DotGit::Own(directory) | DotGit::Unconfirmed(directory) if within(directory, &root) => {
            }
            DotGit::Own(directory) => {
                grant(host, directory, origin, tree != root, enforcer)?;
            }
            DotGit::Unconfirmed(directory) if tree == root => withhold(
                directory,
                &format!(
                    "grants nothing, as the git directory that {} names does not point back",
                    quote(&name)
                ),
            ),
            DotGit::Broken if tree == root => host.warnings.push(format!(
                "the {origin} grants nothing, as {} does not lead to a git directory; if the \
                 repository was moved, run git worktree repair there",
                quote(&name)
            )),
            DotGit::Absent | DotGit::Broken | DotGit::Unconfirmed(_) => {}
        }
        if let Some(directory) = in_environment.as_ref().filter(|path| !within(path, &root)) {
            withhold(directory, "does not grant the git directory that GIT_DIR names");
        }
    }

    if let DotGit::Own(directory) | DotGit::Unconfirmed(directory) = dot_git {
        guard.protect_repository(host, Some(&tree), &directory);
        facts.directories.push(directory);
        facts.work_tree = Some(tree);
    }
    if let Some(directory) = in_environment {
        let tree = find_variable(host, "GIT_WORK_TREE", &claim).map_or(root, |found| found.path);
        guard.protect_repository(host, Some(&tree), &directory);
        facts.directories.push(directory);
    }
    if let Some(directory) = named_by_variable(host, "GIT_COMMON_DIR", &claim) {
        guard.protect_repository(host, None, &directory);
    }
    // A bare repository can be the root, and any git directory can be granted by name.
    let named = host
        .grants()
        .filter(|grant| grant.claim.origin == Origin::Root || grant.claim.origin.is_users());
    let named = named.filter(
        |grant| matches!(grant.lookup, Lookup::Found(object) if object.kind == Kind::Directory),
    );
    for directory in named.map(|grant| grant.path.clone()).collect::<Vec<PathBuf>>() {
        for directory in holder_of_linked(&directory).into_iter().chain([&*directory]) {
            let is_one =
                host.or_fail(is_git_directory(directory), &directory.join("hooks"), &claim);
            if is_one == Some(true) {
                guard.protect_repository(host, None, directory);
            }
        }
    }
    guard.protect_submodules(host);
    Ok(facts)
}

/// What one of git's variables names. As for git, a relative path starts at the working directory.
fn find_variable(host: &mut Gatherer, name: &str, claim: &Claim) -> Option<Found> {
    let spelled = PathBuf::from(env::var_os(name).filter(|path| !path.is_empty())?);
    let absolute =
        host.or_fail(unless_absent(std::path::absolute(&spelled)), &spelled, claim)??;
    host.find(&absolute, claim)
}

/// The git directory with the hooks for a variable that names a git directory or a `.git` file. That
/// file, and the symlinks on the way, are protected.
fn named_by_variable(host: &mut Gatherer, name: &str, claim: &Claim) -> Option<PathBuf> {
    let Found { path, object, links, .. } = find_variable(host, name, claim)?;
    let object = object?;
    let common = if object.kind == Kind::Directory {
        common_directory(host, &path, claim)?
    } else {
        let named = named_by_file(host, &path, path.parent()?, claim)?;
        host.push(path, claim.clone(), Lookup::Found(object), Vec::new());
        named.common
    };
    host.protect_links(&links, claim);
    Some(common)
}

/// Grants a git directory outside the root. `is_enclosing` says that the root has no `.git` itself.
fn grant(
    host: &mut Gatherer,
    directory: &Path,
    origin: &Origin,
    is_enclosing: bool,
    enforcer: Enforcer,
) -> Result<()> {
    // Only the protection of its hooks keeps a .git in place, and a rule of the user's can lift that.
    let dot_git = host.root.join(".git");
    let lifts = |c: &Candidate| c.claim.access.is_grant() && within(&c.path, &dot_git);
    let can_keep_dot_git =
        enforcer.obstacle(Access::Protect, true).is_none() && !host.candidates.iter().any(lifts);
    // A grant through a symlink that a run could have made is not the user's word for it.
    let is_named = host.grants().any(|grant| {
        within(directory, &grant.path) && !grant.links.iter().any(|link| host.is_exposed(link))
    });
    if is_enclosing && !can_keep_dot_git && !is_named {
        let directory = quote(directory);
        host.warnings.push(format!(
            "the {origin} grants the enclosing repository, {directory}, and here an \
             earlier run could have removed the root's own .git; if that is the right one, add \
             --write {directory}"
        ));
    }
    host.add(Request {
        path: directory.to_owned(),
        naming: Naming::Literal(IfMissing::Error),
        access: Access::Write,
        origin: origin.clone(),
        need: Need::Required,
    })
}

/// Looks at the `.git` of a work tree, and protects it if it is a file or a link.
fn examine(host: &mut Gatherer, tree: &Path, claim: &Claim) -> DotGit {
    let name = tree.join(".git");
    let Some(Found { path, object, links, .. }) = host.find(&name, claim) else {
        return DotGit::Broken;
    };
    host.protect_links(&links, claim);
    match object {
        None if links.is_empty() => DotGit::Absent,
        None => {
            let why = Obstacle::new("it is a dangling symlink", "remove it");
            host.push(name, claim.clone(), Lookup::Unsuitable(why), Vec::new());
            DotGit::Broken
        }
        Some(object) if object.kind == Kind::Directory && links.is_empty() => DotGit::Own(path),
        Some(object) if object.kind == Kind::Directory => DotGit::Unconfirmed(path),
        Some(object) => {
            let named = follow_file(host, &path, tree, claim);
            host.push(path, claim.clone(), Lookup::Found(object), Vec::new());
            named.unwrap_or(DotGit::Broken)
        }
    }
}

/// The work tree that the root is a subdirectory of. As for git, the search stays on one file
/// system, and a repository that belongs to someone else is not the root's own.
fn enclosing(host: &mut Gatherer, claim: &Claim) -> Option<(PathBuf, DotGit)> {
    let root = host.root.clone();
    let (device, owner) = host.or_fail(device_and_owner(&root), &root.join(".git"), claim)?;
    for tree in root.ancestors().skip(1) {
        let name = tree.join(".git");
        if host.or_fail(device_and_owner(tree), &name, claim)?.0 != device {
            break;
        }
        let found = match examine(host, tree, claim) {
            DotGit::Absent => continue,
            DotGit::Own(directory) => {
                let is_ours = device_and_owner(&name).is_ok_and(|found| found == (device, owner));
                let is_whole = directory.join("HEAD").is_file();
                if is_ours && is_whole {
                    DotGit::Own(directory)
                } else {
                    DotGit::Unconfirmed(directory)
                }
            }
            other => other,
        };
        return Some((tree.to_owned(), found));
    }
    None
}

fn device_and_owner(path: &Path) -> io::Result<(u64, u32)> {
    #[cfg(unix)]
    use std::os::unix::fs::MetadataExt;
    #[cfg(unix)]
    return fs::metadata(path).map(|data| (data.dev(), data.uid()));
    #[cfg(not(unix))]
    return fs::metadata(path).map(|_| (0, 0));
}

/// The git directory that a `.git` file names, and the one that holds its hooks.
struct Named {
    own: PathBuf,
    common: PathBuf,
}

/// Reads the `.git` file of a work tree, and protects the symlinks that its path passes through.
fn named_by_file(host: &mut Gatherer, file: &Path, tree: &Path, claim: &Claim) -> Option<Named> {
    let content = host.or_fail(read_small(file, 8192), file, claim)??;
    let Found { path: own, links, .. } = host.find(&tree.join(gitdir_line(&content)?), claim)?;
    let common = common_directory(host, &own, claim)?;
    host.protect_links(&links, claim);
    Some(Named { own, common })
}

/// The repository that the `.git` file of a work tree names, and whether that points back.
fn follow_file(host: &mut Gatherer, file: &Path, tree: &Path, claim: &Claim) -> Option<DotGit> {
    let Named { own, common } = named_by_file(host, file, tree, claim)?;

    // A failure from here on only withholds the grant, and that draws a warning.
    let read = |name: &str| read_small(&own.join(name), LARGEST_FILE).ok().flatten();
    let (mut named_back, mut expected) = (None, tree.to_owned());
    if common == own {
        // `git sparse-checkout` moves the setting to the second file.
        for config in ["config", "config.worktree"].into_iter().filter_map(read) {
            for_each_setting(&config, |setting| {
                if setting.is("core", "worktree") {
                    named_back = setting.path();
                }
            });
        }
    } else {
        named_back = read("gitdir").and_then(|bytes| line(&bytes));
        expected.push(".git");
    }
    // Through a link in the work tree, a confined command would choose where it points.
    let found = named_back.and_then(|path| host.resolver.find(&own.join(path)).ok());
    let points_back = found.is_some_and(|found| {
        same(&found.path, &expected) && !found.links.iter().any(|link| within(&link.path, tree))
    });
    let is_own = points_back && common.join("HEAD").is_file();
    Some(if is_own { DotGit::Own(common) } else { DotGit::Unconfirmed(common) })
}

/// The git directory that holds the hooks for `own`, which is that or a linked worktree's in it.
/// It comes from the path, since a confined run can rewrite `commondir`.
fn common_directory(host: &mut Gatherer, own: &Path, claim: &Claim) -> Option<PathBuf> {
    for directory in holder_of_linked(own).into_iter().chain([own]) {
        let is_one = || Ok(has_entry(directory, "HEAD")? || is_git_directory(directory)?);
        if host.or_fail(is_one(), &directory.join("hooks"), claim)? {
            return Some(directory.to_owned());
        }
    }
    None
}

/// The git directory that would hold `own`, if that lies where a linked worktree's does.
fn holder_of_linked(own: &Path) -> Option<&Path> {
    own.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()
}

fn has_entry(directory: &Path, name: &str) -> io::Result<bool> {
    Ok(unless_absent(look(&directory.join(name)))?.is_some())
}

/// Whether a directory that nothing names as a git directory looks like one. One with hooks still
/// counts after a run has moved parts of it away, since the next run could move them back.
fn is_git_directory(directory: &Path) -> io::Result<bool> {
    let has = |name: &str| has_entry(directory, name);
    if !has("hooks")? {
        return Ok(has("HEAD")? && has("objects")? && has("refs")?);
    }
    // The sample is among what the protection keeps in place.
    if (has("HEAD")? && (has("objects")? || has("refs")?)) || has("hooks/update.sample")? {
        return Ok(true);
    }
    let mut has_format = false;
    let config = read_small(&directory.join("config"), LARGEST_FILE)?.unwrap_or_default();
    for_each_setting(&config, |setting| {
        has_format |= setting.is("core", "repositoryformatversion")
    });
    Ok(has_format)
}
