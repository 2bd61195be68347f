//! From a repository to the others that belong to it: those of its submodules and linked worktrees.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use super::guard::{HooksGuard, HooksPath, RegisteredTree};
use super::hooks::GitPlace;
use crate::boundary::{Kind, Obstacle};
use crate::host::git::config::for_each_setting;
use crate::host::git::discovery::{Finder, Trail};
use crate::host::git::layout::line;
use crate::host::{Found, unless_absent};
use crate::paths::overlap;
use crate::plan::TEMP_IN_GIT;
use crate::plan::candidate::Lookup;
use crate::plan::restrictions::collector::{Collector, Restriction, while_trying};

/// Large parts of a git directory, which hold no other git directory.
const BULK: [&str; 8] = ["objects", "refs", "logs", "lfs", "annex", "rr-cache", "svn", "hooks"];

impl HooksGuard {
    /// Protects a git directory and those inside it. `tree` is a work tree that is known to use it,
    /// and is left for `protect_submodules`.
    pub(super) fn protect_repository(
        &mut self,
        out: &mut Collector<'_>,
        tree: Option<&Path>,
        common: &Path,
    ) {
        let mut submodules: Vec<PathBuf> = Vec::new();
        if self.done.insert(common.to_owned()) {
            self.protect_own_hooks(out, common, tree.is_some());
            // The main work tree holds the git directory, unless the repository is bare.
            let main_tree = common.parent().filter(|_| common.ends_with(".git"));
            if let Some(path) = main_tree {
                self.registered.push(RegisteredTree {
                    path: path.to_owned(),
                    git_directory: common.to_owned(),
                });
            }
            let trees = tree.into_iter().chain(main_tree).map(Path::to_owned).collect();
            let place = GitPlace { path: common, common, trees, is_linked: false };
            let mut configured = self.follow_configuration(out, place, &[]);
            submodules = configured.submodules;
            // From a linked worktree, only a path with `..` can lead into the git directory.
            configured.hooks.retain(|hooks| hooks.path.iter().any(|part| part == ".."));
            // The inner git directories matter even where they are read-only: their configuration may
            // include a writable file, and `throwaway` needs to know their work trees.
            if self.protects_configuration
                || self.overlay.is_some()
                || out.grants.iter().any(|by| overlap(&by.path, common))
            {
                self.protect_inner_directories(out, common, &configured.hooks);
            }
        }
        self.trees.extend(tree.map(|tree| (tree.to_owned(), submodules)));
    }

    /// Protects the repositories of the submodules in every work tree that has come up, wherever
    /// they keep them.
    pub(super) fn protect_submodules(&mut self, out: &mut Collector<'_>) {
        let mut seen: BTreeSet<PathBuf> = BTreeSet::new();
        while let Some((tree, mut submodules)) = self.trees.pop() {
            for_each_setting(&self.read(out, &tree.join(".gitmodules")), |setting| {
                if setting.is("submodule", "path") {
                    submodules.extend(setting.path());
                }
            });
            let is_plain =
                |path: &PathBuf| path.components().all(|part| matches!(part, Component::Normal(_)));
            for inner in submodules.into_iter().filter(is_plain).map(|path| tree.join(path)) {
                if seen.insert(inner.clone()) && self.may_examine(out, &inner) {
                    self.protect_submodule(out, inner);
                }
            }
        }
    }

    fn protect_submodule(&mut self, out: &mut Collector<'_>, tree: PathBuf) {
        let Some(Found { path, object: Some(object), links, .. }) =
            out.find(&tree.join(".git"), &self.rule)
        else {
            return;
        };
        // A git directory under `modules` was searched along with the repository that holds it.
        let is_in_usual_place = |directory: &Path| {
            let holders = directory.ancestors().filter(|holder| holder.ends_with("modules"));
            holders.filter_map(Path::parent).any(|outer| self.done.contains(outer))
        };
        let directory = if object.kind == Kind::Directory {
            out.protect_links(&links, &self.rule);
            Some(path)
        } else {
            let mut finder = Finder::new(&out.site.resolver);
            let named = finder.named_by_file(&path, &tree);
            protect_trail(out, &finder.trail, &self.rule_that_never_refuses());
            named.map(|named| named.common).filter(|common| !is_in_usual_place(common))
        };
        match directory {
            Some(directory) => self.protect_repository(out, Some(&tree), &directory),
            None => self.trees.push((tree, Vec::new())),
        }
    }

    /// Protects the git directories of submodules and linked worktrees. A submodule's name can hold
    /// slashes, so its git directory can lie at any depth. An earlier run may have planted a HEAD,
    /// so the search also goes on beneath what looks like a git directory.
    /// `inherited` are the hooks that linked worktrees get from the configuration of `common`.
    fn protect_inner_directories(
        &mut self,
        out: &mut Collector<'_>,
        common: &Path,
        inherited: &[HooksPath],
    ) {
        let mut pending = vec![common.join("modules"), common.join("worktrees")];
        while let Some(directory) = pending.pop() {
            let listed = unless_absent(list(&directory))
                .map_err(|cause| while_trying("it cannot be searched for git's hooks", cause));
            let Some(entries) = out.or_fail(listed, &directory, &self.rule).flatten() else {
                continue;
            };
            if !self.may_examine(out, &directory) {
                break;
            }
            let has = |wanted: &str| entries.iter().any(|(name, _)| name == wanted);
            let has_file =
                |wanted: &str| entries.iter().any(|(name, kind)| name == wanted && !kind.is_dir());
            // A linked worktree uses the hooks of the git directory that holds it.
            let is_worktree =
                directory.parent().is_some_and(|parent| parent.ends_with("worktrees"))
                    && (has_file("commondir") || has_file("gitdir"));
            // A directory that is only a part of a submodule's name, as "hooks" can be, holds no file.
            let has_hooks = has("hooks")
                && (entries.iter().any(|(_, kind)| !kind.is_dir())
                    || holds_hooks(&directory.join("hooks")));
            let is_repository = has_hooks || (has_file("HEAD") && !is_worktree);
            if is_repository {
                self.protect_own_hooks(out, &directory, has_file("HEAD") && has("objects"));
                self.done.insert(directory.clone());
            }
            if is_repository || is_worktree {
                let tree = is_worktree.then(|| self.follow_to_linked_tree(out, &directory));
                let trees = tree.flatten().into_iter().collect();
                let place = GitPlace { path: &directory, common, trees, is_linked: is_worktree };
                self.follow_configuration(out, place, if is_worktree { inherited } else { &[] });
            }
            let has_bulk = is_worktree || (is_repository && has("objects"));
            let is_passed_over = |name: &OsString| {
                let is_temp = name.as_encoded_bytes().starts_with(TEMP_IN_GIT.as_bytes());
                let is_bulk = is_temp || BULK.iter().any(|part| name == part);
                (has_bulk && is_bulk) || (has_hooks && name == "hooks")
            };
            let inner =
                entries.iter().filter(|(name, kind)| kind.is_dir() && !is_passed_over(name));
            pending.extend(inner.map(|(name, _)| directory.join(name)));
        }
    }

    /// The work tree that a linked worktree's git directory names. If the command can write there,
    /// it is left for `protect_submodules`, and `git-strict` protects the two files that tie them.
    fn follow_to_linked_tree(&mut self, out: &mut Collector<'_>, own: &Path) -> Option<PathBuf> {
        let (rule, back) = (self.rule_that_never_refuses(), own.join("gitdir"));
        let mut dot_git = line(&self.read(out, &back))?;
        // An absolute path is resolved already. Do not look at it: its file system may not answer.
        if dot_git.is_relative() {
            dot_git = out.reach(&own.join(dot_git), &rule)?.found.path;
        }
        let tree = dot_git.parent().filter(|_| dot_git.ends_with(".git"))?;
        if tree != out.site.root && out.grants.include(tree) {
            self.trees.push((tree.to_owned(), Vec::new()));
            if self.protects_configuration {
                out.add_if_present(&dot_git, &rule);
                out.add_if_present(&back, &rule);
            }
        }
        self.registered
            .push(RegisteredTree { path: tree.to_owned(), git_directory: own.to_owned() });
        Some(tree.to_owned())
    }
}

/// Protects the files and symlinks that lead git to a git directory.
pub(super) fn protect_trail(out: &mut Collector<'_>, trail: &Trail, rule: &Restriction) {
    out.protect_links(&trail.pointers, rule);
    for path in &trail.dangling {
        let why = Obstacle::new("it is a dangling symlink", "remove it");
        out.add(path.clone(), rule, Lookup::Unsuitable(why), &[]);
    }
    for (path, cause) in &trail.failures {
        out.fail(path, rule, cause);
    }
}

fn list(directory: &Path) -> io::Result<Vec<(OsString, fs::FileType)>> {
    let describe = |entry: fs::DirEntry| Ok((entry.file_name(), entry.file_type()?));
    fs::read_dir(directory)?.map(|entry| entry.and_then(describe)).collect()
}

/// Whether a directory holds files, and is not a submodule's git directory itself. If the directory
/// cannot be read, the caller lists it next and notes the failure then.
fn holds_hooks(directory: &Path) -> bool {
    list(directory).is_ok_and(|entries| {
        entries.iter().any(|(_, kind)| !kind.is_dir())
            && entries.iter().all(|(name, _)| name != "HEAD")
    })
}
