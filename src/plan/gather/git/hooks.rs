//! What git runs later, outside the boundary: hooks, and whatever its configuration names.
//! Each rule here applies only where something else has made the place writable.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use super::configuration::{Configured, HooksPath};
use super::files::{for_each_setting, line};
use super::{LARGEST_FILE, named_by_file};
use crate::compat::TEMP_IN_GIT;
use crate::plan::candidate::{Claim, Lookup, Scope};
use crate::plan::gather::{
    Found, Gatherer, Reach, can_write, read_small, unless_absent, while_trying,
};
use crate::plan::paths::{overlap, within};
use crate::plan::{Creation, Kind, Obstacle, Owner};
use crate::policy::{Access, Computed, Need, Origin, Selection};

/// How many directories, submodules, files and configured paths are examined in one launch.
const MOST_STEPS: usize = 10_000;

/// Large parts of a git directory, which hold no other git directory.
const BULK: [&str; 8] = ["objects", "refs", "logs", "lfs", "annex", "rr-cache", "svn", "hooks"];

pub(super) struct Guard {
    /// The protection of hooks, and of the files and links that lead git to them.
    pub(super) claim: Claim,
    pub(super) protects_configuration: bool,
    /// Who asked for hooks to be overlaid instead.
    overlay: Option<Origin>,
    /// The hooks that the user's and the system's configuration name. Only `git-strict` reads those.
    shared_hooks: Vec<HooksPath>,
    /// The git directories that have been protected.
    done: BTreeSet<PathBuf>,
    steps: usize,
}

/// What may be done about a directory of hooks, besides protecting it as it is.
#[derive(Clone, Copy, PartialEq)]
enum Leeway {
    /// It is surely git's own directory of that name. Anything else could hold real work, which an
    /// overlay would swallow.
    CreateOrOverlay,
    Create,
    /// Making it would change which hooks git runs.
    None,
}

impl Guard {
    pub(super) fn new(host: &mut Gatherer, selection: &Selection<'_>) -> Self {
        let strict = selection.preset_with(Computed::GitConfiguration);
        let origin = strict.or(selection.preset_with(Computed::GitDirectory)).cloned();
        let mut guard = Self {
            claim: Claim {
                access: Access::Protect,
                origin: origin.unwrap_or(Origin::Default),
                need: if strict.is_some() { Need::Required } else { Need::Incidental },
                scope: Scope::Granted,
            },
            protects_configuration: strict.is_some(),
            overlay: selection
                .preset_with(Computed::HooksOverlay)
                .filter(|_| strict.is_none())
                .cloned(),
            shared_hooks: Vec::new(),
            done: BTreeSet::new(),
            steps: 0,
        };
        if guard.protects_configuration {
            guard.shared_hooks = guard.read_shared_configuration(host).hooks;
        }
        guard
    }

    /// `claim`, but where it cannot hold there is a warning, and the launch goes on.
    pub(super) fn claim_that_warns(&self) -> Claim {
        Claim { need: Need::Wanted, ..self.claim.clone() }
    }

    /// `claim`, but with a warning in place of a refusal.
    fn claim_that_never_refuses(&self) -> Claim {
        if self.protects_configuration { self.claim_that_warns() } else { self.claim.clone() }
    }

    /// Counts one step of the search. The first one over the limit is noted as a failure.
    pub(super) fn may_examine(&mut self, host: &mut Gatherer, path: &Path) -> bool {
        self.steps += 1;
        if self.steps == MOST_STEPS + 1 {
            let cause = io::Error::other("there are too many entries to search for git's hooks");
            host.fail(path.to_owned(), self.claim.clone(), &cause);
        }
        self.steps <= MOST_STEPS
    }

    /// A file in git's configuration format, or nothing if it is absent or cannot be read.
    pub(super) fn read(&self, host: &mut Gatherer, file: &Path) -> Vec<u8> {
        let content = read_small(file, LARGEST_FILE)
            .map_err(|cause| while_trying("it cannot be read to find git's hooks", cause));
        host.or_fail(content, file, &self.claim_that_warns()).flatten().unwrap_or_default()
    }

    /// Protects a work tree's repository, and those of its submodules, wherever they keep them.
    pub(super) fn protect_checkout(&mut self, host: &mut Gatherer, tree: &Path, directory: &Path) {
        let mut pending =
            vec![(tree.to_owned(), self.protect_repository(host, Some(tree), directory))];
        let mut seen: BTreeSet<PathBuf> = BTreeSet::new();
        while let Some((tree, mut submodules)) = pending.pop() {
            for_each_setting(&self.read(host, &tree.join(".gitmodules")), |setting| {
                submodules
                    .extend(setting.is("submodule", "path").then(|| setting.path()).flatten());
            });
            let is_plain =
                |path: &PathBuf| path.components().all(|part| matches!(part, Component::Normal(_)));
            for inner in submodules.into_iter().filter(is_plain).map(|path| tree.join(path)) {
                if !seen.insert(inner.clone()) || !self.may_examine(host, &inner) {
                    continue;
                }
                match host.find(&inner.join(".git"), &self.claim) {
                    Some(Found { path, object: Some(object), links, .. })
                        if object.kind == Kind::Directory =>
                    {
                        host.protect_links(&links, &self.claim);
                        let submodules = self.protect_repository(host, Some(&inner), &path);
                        pending.push((inner, submodules));
                    }
                    Some(Found { path, object: Some(_), .. }) => {
                        let claim = self.claim_that_never_refuses();
                        // The usual place has been searched already, if there was a need to.
                        let elsewhere = named_by_file(host, &path, &inner, &claim)
                            .filter(|named| !within(&named.common, &directory.join("modules")));
                        let submodules = elsewhere
                            .map(|named| self.protect_repository(host, None, &named.common));
                        pending.push((inner, submodules.unwrap_or_default()));
                    }
                    _ => {}
                }
            }
        }
    }

    /// Protects a git directory and those inside it, and gives the names of its submodules. `tree`
    /// is a work tree that is known to use it.
    pub(super) fn protect_repository(
        &mut self,
        host: &mut Gatherer,
        tree: Option<&Path>,
        common: &Path,
    ) -> Vec<PathBuf> {
        if !self.done.insert(common.to_owned()) {
            return Vec::new();
        }
        self.protect_own_hooks(host, common, tree.is_some());
        // The main work tree holds the git directory, unless the repository is bare.
        let main_tree = common.parent().filter(|_| common.ends_with(".git"));
        let trees: Vec<&Path> = tree.into_iter().chain(main_tree).collect();
        let submodules = self.follow_configuration(host, common, &trees, common);
        // Even where they cannot be written, their configuration may include a file that can.
        if self.protects_configuration || host.grants().any(|grant| overlap(&grant.path, common)) {
            self.protect_inner_directories(host, common);
        }
        submodules
    }

    /// Protects the git directories of submodules and linked worktrees. A submodule's name can hold
    /// slashes, so any directory here can be one or lead to one. An earlier run may have moved a
    /// HEAD away or planted one, so the search goes on beneath what looks like one too.
    fn protect_inner_directories(&mut self, host: &mut Gatherer, common: &Path) {
        let mut pending = vec![common.join("modules"), common.join("worktrees")];
        while let Some(directory) = pending.pop() {
            let listed = unless_absent(list(&directory))
                .map_err(|cause| while_trying("it cannot be searched for git's hooks", cause));
            let Some(entries) = host.or_fail(listed, &directory, &self.claim).flatten() else {
                continue;
            };
            if !self.may_examine(host, &directory) {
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
                self.protect_own_hooks(host, &directory, has_file("HEAD") && has("objects"));
                self.done.insert(directory.clone());
            }
            if is_repository || is_worktree {
                self.follow_configuration(host, &directory, &[], common);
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

    /// Protects the hooks that a git directory's configuration puts inside `common`, and gives the
    /// names of its submodules. Hooks that it puts in a work tree are source files, and stay writable.
    fn follow_configuration(
        &mut self,
        host: &mut Gatherer,
        directory: &Path,
        trees: &[&Path],
        common: &Path,
    ) -> Vec<PathBuf> {
        let Configured { mut hooks, work_tree, submodules } =
            self.read_configuration(host, directory, common);
        hooks.extend(self.shared_hooks.iter().cloned());
        // A relative path starts at the work tree that git runs in, or else at the git directory.
        let mut starts: Vec<PathBuf> = trees.iter().map(PathBuf::from).collect();
        starts.extend(work_tree.map(|path| directory.join(path)));
        starts.extend(starts.is_empty().then(|| directory.to_owned()));
        let climbs = |hooks: &HooksPath| hooks.path.iter().any(|part| part == "..");
        if hooks.iter().any(climbs) {
            starts.extend(self.linked_trees(host, directory));
        }
        starts.dedup();
        for (HooksPath { path, is_optional }, start) in
            hooks.iter().flat_map(|hooks| starts.iter().map(move |start| (hooks, start)))
        {
            let reach = host.reach(&start.join(path), &self.claim_that_never_refuses());
            let Some(Reach { found, is_dead_end }) =
                reach.filter(|reach| within(&reach.found.path, common))
            else {
                continue;
            };
            if within(directory, &found.path) {
                let why = Obstacle::new(
                    "core.hooksPath names the whole git directory",
                    "give the hooks a directory of their own",
                );
                let claim = self.claim_that_never_refuses();
                host.push(found.path, claim, Lookup::Unsuitable(why), found.links);
            } else {
                let leeway =
                    if *is_optional || is_dead_end { Leeway::None } else { Leeway::Create };
                self.protect_hooks(host, found, leeway);
            }
        }
        submodules
    }

    /// The linked worktrees that use a git directory, as its `gitdir` files name them.
    fn linked_trees(&self, host: &mut Gatherer, directory: &Path) -> Vec<PathBuf> {
        let holder = directory.join("worktrees");
        let listed = host.or_fail(unless_absent(list(&holder)), &holder, &self.claim_that_warns());
        let inner = listed.flatten().into_iter().flatten().map(|(name, _)| holder.join(name));
        let tree_of = |own: PathBuf| {
            let dot_git = own.join(line(&self.read(host, &own.join("gitdir")))?);
            dot_git.parent().map(Path::to_owned)
        };
        inner.chain([directory.to_owned()]).filter_map(tree_of).collect()
    }

    /// Protects `hooks` in a directory. `is_certain` says that this is surely a git directory.
    fn protect_own_hooks(&self, host: &mut Gatherer, directory: &Path, is_certain: bool) {
        if let Some(Reach { found, .. }) = host.reach(&directory.join("hooks"), &self.claim) {
            let leeway = if is_certain { Leeway::CreateOrOverlay } else { Leeway::Create };
            self.protect_hooks(host, found, leeway);
        }
    }

    fn protect_hooks(&self, host: &mut Gatherer, hooks: Found, leeway: Leeway) {
        let Found { path, object, links, missing, .. } = hooks;
        let mut claim = self.claim.clone();
        let unsuitable =
            |cause: &str| Lookup::Unsuitable(Obstacle::new(cause, "create the directory"));
        let lookup = match object {
            Some(object) => Lookup::Found(object),
            None if leeway == Leeway::None => {
                claim = self.claim_that_never_refuses();
                unsuitable("it is absent, and making it would change which hooks git runs")
            }
            None if !links.is_empty() => unsuitable("the hooks symlink dangles"),
            None if !path.ancestors().nth(missing).is_some_and(can_write) => {
                unsuitable("it is absent and cannot be created")
            }
            None => Lookup::ToCreate(creation(&path, None, claim.need)),
        };
        let is_plain_directory = links.is_empty()
            && match &lookup {
                Lookup::Found(object) => object.kind == Kind::Directory,
                other => matches!(other, Lookup::ToCreate(_)),
            };
        if let Some(origin) = &self.overlay
            && leeway == Leeway::CreateOrOverlay
            && is_plain_directory
        {
            (claim.access, claim.origin) = (Access::Overlay, origin.clone());
        }
        host.push(path, claim, lookup, links);
    }
}

pub(super) fn creation(path: &Path, content: Option<String>, need: Need) -> Creation {
    let mode = if content.is_some() { 0o644 } else { 0o755 };
    Creation { path: path.to_owned(), content, mode, owner: Owner::OfParent, need }
}

fn list(directory: &Path) -> io::Result<Vec<(OsString, fs::FileType)>> {
    let describe = |entry: fs::DirEntry| Ok((entry.file_name(), entry.file_type()?));
    fs::read_dir(directory)?.map(|entry| entry.and_then(describe)).collect()
}

/// Whether a directory holds files, and is not a submodule's git directory itself. The caller goes
/// on to list one that cannot be read, and notes the failure then.
fn holds_hooks(directory: &Path) -> bool {
    list(directory).is_ok_and(|entries| {
        entries.iter().any(|(_, kind)| !kind.is_dir())
            && entries.iter().all(|(name, _)| name != "HEAD")
    })
}
