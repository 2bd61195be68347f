//! Finding the git directory of a work tree, as git does. A confined command may have written
//! whatever leads there, so this also says whether the git directory confirms the link.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use super::config::{LARGEST, for_each_setting};
use super::layout::{line, named_by};
use crate::boundary::{Kind, Place};
use crate::host::{Found, Resolver, file, look, unless_absent};
use crate::paths::{same, within};

/// What the `.git` of a work tree leads to. A path is that of the git directory with the objects
/// and hooks, which linked worktrees share.
#[derive(Clone)]
pub(crate) enum DotGit {
    Absent,
    /// A file or symlink that names no git directory, or a failure that is in the `Trail`.
    Broken,
    /// A directory in the work tree itself, or one that points back to the work tree.
    Own(PathBuf),
    /// A git directory that does not point back, so a confined command could have named it.
    Unconfirmed(PathBuf),
}

impl DotGit {
    pub(crate) fn directory(&self) -> Option<&Path> {
        match self {
            Self::Own(directory) | Self::Unconfirmed(directory) => Some(directory),
            Self::Absent | Self::Broken => None,
        }
    }
}

/// What a search passed on its way.
#[derive(Default)]
pub(crate) struct Trail {
    /// The symlinks and `.git` files that lead git on.
    pub(crate) pointers: Vec<Place>,
    /// Each `.git` that is a symlink to nothing.
    pub(crate) dangling: Vec<PathBuf>,
    pub(crate) failures: Vec<(PathBuf, io::Error)>,
}

/// The repositories that git would use in a root.
pub(crate) struct Repository {
    /// The top of the work tree that the root is or lies in. With no work tree, it is the root.
    pub(crate) top: PathBuf,
    pub(crate) dot_git: DotGit,
    /// The git directory that `GIT_DIR` names, and its work tree.
    pub(crate) in_environment: Option<(PathBuf, PathBuf)>,
    /// The git directory that `GIT_COMMON_DIR` names.
    pub(crate) common_in_environment: Option<PathBuf>,
    pub(crate) trail: Trail,
}

impl Repository {
    pub(crate) fn of(root: &Path, resolver: &Resolver) -> Self {
        let mut finder = Finder::new(resolver);
        let (top, dot_git) = match finder.examine(root) {
            DotGit::Absent => finder.enclosing(root).unwrap_or((root.to_owned(), DotGit::Absent)),
            found => (root.to_owned(), found),
        };
        let in_environment = finder.named_by_variable("GIT_DIR").map(|directory| {
            let tree = finder.find_variable("GIT_WORK_TREE");
            (directory, tree.map_or(root.to_owned(), |found| found.path))
        });
        let common_in_environment = finder.named_by_variable("GIT_COMMON_DIR");
        Self { top, dot_git, in_environment, common_in_environment, trail: finder.trail }
    }

    /// The git directories with the objects and hooks: the work tree's, and that of `GIT_DIR`.
    pub(crate) fn directories(&self) -> impl Iterator<Item = &Path> {
        let in_environment = self.in_environment.iter().map(|(directory, _)| directory.as_path());
        self.dot_git.directory().into_iter().chain(in_environment)
    }
}

/// The git directory that a `.git` file names, and the one that holds its objects and hooks. They
/// differ for a linked worktree.
pub(crate) struct OwnAndCommon {
    pub(crate) own: PathBuf,
    pub(crate) common: PathBuf,
}

pub(crate) struct Finder<'a> {
    resolver: &'a Resolver,
    pub(crate) trail: Trail,
}

impl<'a> Finder<'a> {
    pub(crate) fn new(resolver: &'a Resolver) -> Self {
        Self { resolver, trail: Trail::default() }
    }

    fn or_note<T>(&mut self, outcome: io::Result<T>, path: &Path) -> Option<T> {
        outcome.map_err(|cause| self.trail.failures.push((path.to_owned(), cause))).ok()
    }

    fn find(&mut self, path: &Path) -> Option<Found> {
        self.or_note(unless_absent(self.resolver.find(path)), path).flatten()
    }

    /// Looks at the `.git` of a work tree.
    pub(crate) fn examine(&mut self, tree: &Path) -> DotGit {
        let name = tree.join(".git");
        let Some(Found { path, object, links, .. }) = self.find(&name) else {
            return DotGit::Broken;
        };
        let is_linked = !links.is_empty();
        self.trail.pointers.extend(links);
        match object {
            None if is_linked => {
                self.trail.dangling.push(name);
                DotGit::Broken
            }
            None => DotGit::Absent,
            Some(object) if object.kind != Kind::Directory => {
                let named = self.named_by_file(&path, tree);
                self.trail.pointers.push(Place { path, object });
                match named {
                    Some(named) if self.points_back(&named, tree) => DotGit::Own(named.common),
                    Some(named) => DotGit::Unconfirmed(named.common),
                    None => DotGit::Broken,
                }
            }
            Some(_) if is_linked => DotGit::Unconfirmed(path),
            Some(_) => DotGit::Own(path),
        }
    }

    /// The work tree that the root is a subdirectory of. As for git, the search stays on one file
    /// system, and a repository that belongs to someone else is not the root's own.
    fn enclosing(&mut self, root: &Path) -> Option<(PathBuf, DotGit)> {
        let (device, owner) = self.or_note(device_and_owner(root), &root.join(".git"))?;
        for tree in root.ancestors().skip(1) {
            let name = tree.join(".git");
            if self.or_note(device_and_owner(tree), &name)?.0 != device {
                break;
            }
            let is_ours = || device_and_owner(&name).is_ok_and(|found| found == (device, owner));
            let found = match self.examine(tree) {
                DotGit::Absent => continue,
                DotGit::Own(directory) if !is_ours() || !directory.join("HEAD").is_file() => {
                    DotGit::Unconfirmed(directory)
                }
                other => other,
            };
            return Some((tree.to_owned(), found));
        }
        None
    }

    /// What one of git's variables names. As for git, a relative path starts at the working directory.
    fn find_variable(&mut self, name: &str) -> Option<Found> {
        let spelled = PathBuf::from(env::var_os(name).filter(|path| !path.is_empty())?);
        let absolute = self.or_note(unless_absent(std::path::absolute(&spelled)), &spelled)??;
        self.find(&absolute)
    }

    /// The common git directory, for a variable that names a git directory or a `.git` file.
    fn named_by_variable(&mut self, name: &str) -> Option<PathBuf> {
        let Found { path, object, links, .. } = self.find_variable(name)?;
        let object = object?;
        let common = if object.kind == Kind::Directory {
            self.common_directory(&path)?
        } else {
            let named = self.named_by_file(&path, path.parent()?)?;
            self.trail.pointers.push(Place { path, object });
            named.common
        };
        self.trail.pointers.extend(links);
        Some(common)
    }

    /// Follows the `.git` file of a work tree.
    pub(crate) fn named_by_file(&mut self, file: &Path, tree: &Path) -> Option<OwnAndCommon> {
        let named = self.or_note(named_by(file, tree), file)??;
        let Found { path: own, links, .. } = self.find(&named)?;
        let common = self.common_directory(&own)?;
        self.trail.pointers.extend(links);
        Some(OwnAndCommon { own, common })
    }

    /// Whether a git directory names `tree` as its work tree. A failure counts as no.
    fn points_back(&self, OwnAndCommon { own, common }: &OwnAndCommon, tree: &Path) -> bool {
        let read = |name: &str| file::read(&own.join(name), LARGEST).ok().flatten();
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
        let Some(Ok(found)) = named_back.map(|path| self.resolver.find(&own.join(path))) else {
            return false;
        };
        // A confined command chooses where a symlink in the work tree points.
        let has_link_in_tree = found.links.iter().any(|link| within(&link.path, tree));
        same(&found.path, &expected) && !has_link_in_tree && common.join("HEAD").is_file()
    }

    /// The git directory with the hooks for `own`. That is `own`, unless it is a linked worktree's.
    /// The answer comes from the path, since a confined run can rewrite the file `commondir`.
    fn common_directory(&mut self, own: &Path) -> Option<PathBuf> {
        for directory in holder_of_linked(own).into_iter().chain([own]) {
            let is_repository =
                || Ok(has_entry(directory, "HEAD")? || is_git_directory(directory)?);
            if self.or_note(is_repository(), &directory.join("hooks"))? {
                return Some(directory.to_owned());
            }
        }
        None
    }
}

fn device_and_owner(path: &Path) -> io::Result<(u64, u32)> {
    #[cfg(unix)]
    use std::os::unix::fs::MetadataExt;
    #[cfg(unix)]
    return fs::metadata(path).map(|data| (data.dev(), data.uid()));
    #[cfg(not(unix))]
    return fs::metadata(path).map(|_| (0, 0));
}

/// If `own` is `DIRECTORY/worktrees/NAME`, as a linked worktree's git directory is: `DIRECTORY`.
pub(crate) fn holder_of_linked(own: &Path) -> Option<&Path> {
    own.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()
}

fn has_entry(directory: &Path, name: &str) -> io::Result<bool> {
    Ok(unless_absent(look(&directory.join(name)))?.is_some())
}

/// Whether a directory looks like a git directory. If it has hooks, it still counts after a run has
/// moved other parts away, since the next run could move those back.
pub(crate) fn is_git_directory(directory: &Path) -> io::Result<bool> {
    let has = |name: &str| has_entry(directory, name);
    if !has("hooks")? {
        return Ok(has("HEAD")? && has("objects")? && has("refs")?);
    }
    // `hooks/update.sample` is in the protected directory, so a run cannot remove it.
    if (has("HEAD")? && (has("objects")? || has("refs")?)) || has("hooks/update.sample")? {
        return Ok(true);
    }
    let mut has_format = false;
    let config = file::read(&directory.join("config"), LARGEST)?.unwrap_or_default();
    for_each_setting(&config, |setting| {
        has_format |= setting.is("core", "repositoryformatversion")
    });
    Ok(has_format)
}
