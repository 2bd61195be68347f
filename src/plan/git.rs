//! Git's part in a plan: hooks, which run later and outside the boundary, and the `git` presets.
//! Whatever is read here lies in a checkout, so a confined command may have written it.

use std::fs;
use std::path::{Path, PathBuf};

use super::draft::{Candidate, Draft};
use super::paths::{self, Found, Kind, Object, read_small, same, within};
use super::{Creation, Place};
use crate::error::{Result, describe};
use crate::policy::{Access, IfMissing, Origin, Request, Selection};
use crate::text::{from_bytes, quote};

/// How many entries under `modules` are searched for submodules.
const MOST_ENTRIES: usize = 10_000;

struct Repository {
    /// This work tree's own git directory.
    own: PathBuf,
    /// The one with the objects and hooks. It differs in a linked worktree.
    common: PathBuf,
}

pub(super) fn add_rules(draft: &mut Draft, selection: &Selection<'_>) -> Result<()> {
    let preset = ["git-strict", "git"].into_iter().find(|name| selection.uses_built_in(name));
    let strict = preset == Some("git-strict");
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
            if preset.is_none() || within(&path, &root) {
                return protect(
                    draft,
                    &Repository { own: path.clone(), common: path },
                    &origin,
                    strict,
                );
            }
            None
        }
        Some(object) => {
            let file = Place { path, object };
            let named = named_by(draft, &file.path, &root);
            draft.candidates.push(Candidate::new(file, Access::Protect, &origin));
            match named {
                Some(own) if within(&own, &root) => {
                    return protect(
                        draft,
                        &Repository { common: own.clone(), own },
                        &origin,
                        strict,
                    );
                }
                named => named.and_then(|own| confirmed(draft, own, &root)),
            }
        }
    };

    match (repository, preset) {
        (Some(repository), _) => {
            if preset.is_some() {
                let (path, origin) = (repository.common.clone(), origin.clone());
                draft.add(Request {
                    path,
                    access: Access::Write,
                    if_missing: IfMissing::Error,
                    origin,
                })?;
            }
            protect(draft, &repository, &origin, strict)?;
        }
        (None, Some(name)) if !is_absent => draft.plan.warnings.push(format!(
            "the preset {name} grants nothing, as {} does not lead to a git directory that points \
             back to it; run git worktree repair, or name the directory with --write",
            quote(&dot_git)
        )),
        (None, _) => {}
    }
    Ok(())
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
            Some(Repository { own: dot_git.clone(), common: dot_git })
        }
        Kind::File => named_by(draft, &dot_git, tree).and_then(|own| confirmed(draft, own, tree)),
        _ => None,
    }
}

/// Whether two paths are on one file system and, if asked, have one owner.
fn is_akin(a: &Path, b: &Path, owner: bool) -> bool {
    #[cfg(unix)]
    let facts = |path: &Path| {
        use std::os::unix::fs::MetadataExt;
        fs::metadata(path).ok().map(|data| (data.dev(), owner.then(|| data.uid())))
    };
    #[cfg(not(unix))]
    let facts = |path: &Path| (path.exists(), owner);
    facts(a) == facts(b)
}

/// The directory that a `.git` file names.
fn named_by(draft: &mut Draft, file: &Path, tree: &Path) -> Option<PathBuf> {
    let named = tree.join(gitdir_line(&read_small(file, 8192)?)?);
    Some(draft.resolver.existing(&named, &[Kind::Directory])?.path)
}

/// Believes a `.git` file only if the directory that it names points back to the work tree.
fn confirmed(draft: &mut Draft, own: PathBuf, tree: &Path) -> Option<Repository> {
    let mut leads_to = |named: Option<PathBuf>, wanted: &Path| {
        let found = named.and_then(|path| draft.resolver.find(&own.join(path)).ok());
        // Through a link in the work tree, a confined command would choose where it points.
        found.is_some_and(|found| {
            same(&found.path, wanted) && !found.links.iter().any(|link| within(&link.path, tree))
        })
    };
    let read = |name: &str| read_small(&own.join(name), 1 << 20);
    // The common directory comes from the path, since a confined run can rewrite `commondir`.
    let worktrees = own.parent().filter(|parent| parent.ends_with("worktrees"));
    let common = match worktrees.and_then(Path::parent) {
        Some(common) if leads_to(read("gitdir").and_then(|b| line(&b)), &tree.join(".git")) => {
            common
        }
        _ if leads_to(read("config").and_then(|bytes| core_worktree(&bytes)), tree) => &own,
        _ => return None,
    };
    is_git_directory(common).then(|| Repository { common: common.to_owned(), own: own.clone() })
}

fn is_git_directory(path: &Path) -> bool {
    path.join("HEAD").is_file()
}

/// Protects the hooks of a repository and of its submodules, and if `strict` their configuration.
fn protect(
    draft: &mut Draft,
    repository: &Repository,
    origin: &Origin,
    strict: bool,
) -> Result<()> {
    let Repository { own, common } = repository;
    let mut directories = vec![common.clone()];
    let mut pending = vec![common.join("modules")];
    pending.extend((own != common).then(|| own.join("modules")));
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
        for entry in entries {
            if budget == 0 {
                pending.clear();
                let why = "it holds too many entries to search for hooks";
                draft.doubt(common.join("modules"), Access::Protect, origin, why)?;
                break;
            }
            budget -= 1;
            // A submodule's name can hold slashes, and it can have submodules of its own.
            match entry.path() {
                _ if !entry.file_type().is_ok_and(|kind| kind.is_dir()) => {}
                path if is_git_directory(&path) => {
                    pending.push(path.join("modules"));
                    directories.push(path);
                }
                path => pending.push(path),
            }
        }
    }
    for directory in &directories {
        protect_hooks(draft, directory.join("hooks"), origin)?;
    }
    directories.extend((own != common).then(|| own.clone()));
    for directory in directories.iter().filter(|_| strict) {
        for name in ["config", "config.worktree", "commondir"] {
            let (path, origin) = (directory.join(name), origin.clone());
            draft.add(Request {
                path,
                access: Access::Protect,
                if_missing: IfMissing::Skip,
                origin,
            })?;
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
            draft.plan.creations.push(creation);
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

/// The path in a file that holds one line.
fn line(bytes: &[u8]) -> Option<PathBuf> {
    let end = bytes.iter().rposition(|byte| !b"\r\n".contains(byte))?;
    Some(from_bytes(&bytes[..=end]).into())
}

/// The path in a `.git` file.
pub(crate) fn gitdir_line(bytes: &[u8]) -> Option<PathBuf> {
    line(bytes.strip_prefix(b"gitdir: ")?)
}

/// The last `core.worktree` in a git configuration file, with its quotes and escapes undone.
pub(crate) fn core_worktree(config: &[u8]) -> Option<PathBuf> {
    let (mut in_core, mut found) = (false, None);
    for line in config.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
        if line.starts_with(b"[") {
            in_core = line.get(..6).is_some_and(|header| header.eq_ignore_ascii_case(b"[core]"));
        } else if let Some((key, rest)) = line.split_at_checked(8).filter(|_| in_core)
            && key.eq_ignore_ascii_case(b"worktree")
            && let Some(value) = rest.trim_ascii_start().strip_prefix(b"=")
        {
            found = Some(value.trim_ascii_start());
        }
    }
    let (mut bytes, mut quoted, mut kept) = (found?.iter(), false, 0);
    let mut value: Vec<u8> = Vec::new();
    while let Some(&byte) = bytes.next() {
        match byte {
            b'"' => quoted = !quoted,
            b'#' | b';' if !quoted => break,
            b'\\' => value.push(match *bytes.next()? {
                b'n' => b'\n',
                b't' => b'\t',
                other => other,
            }),
            _ => value.push(byte),
        }
        if quoted || !byte.is_ascii_whitespace() {
            kept = value.len();
        }
    }
    (kept > 0).then(|| from_bytes(&value[..kept]).into())
}
