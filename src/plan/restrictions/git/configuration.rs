//! Following git's configuration through every file that it includes, whatever the condition: for
//! the hooks that it names and, under `git-strict`, to protect those files.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use super::guard::{HooksGuard, HooksPath, creation};
use crate::boundary::Obstacle;
use crate::error::describe;
use crate::host::git::config::for_each_setting;
use crate::host::{Found, accounts};
use crate::paths::within;
use crate::plan::candidate::Lookup;
use crate::plan::restrictions::collector::Collector;
use crate::text::{from_bytes, quote};

/// What a configuration names.
#[derive(Default)]
pub(super) struct Configured {
    pub(super) hooks: Vec<HooksPath>,
    pub(super) work_tree: Option<PathBuf>,
    /// The names of submodules, which are their paths unless someone chose otherwise.
    pub(super) submodules: Vec<PathBuf>,
}

impl HooksGuard {
    /// The user's and the system's files count for every repository, and may link to a file in the
    /// checkout or include one. A file that the caller's variables move into the root
    /// stays writable.
    pub(super) fn read_shared_configuration(&mut self, out: &mut Collector<'_>) -> Configured {
        let files =
            shared_files(out.site.homes.outside_root(), |file| !within(file, &out.site.root));
        files.iter().for_each(|file| out.add_if_present(file, &self.rule_that_warns()));
        self.read_with_includes(out, files, None)
    }

    /// Reads the configuration of a git directory, which is `common` or lies in it.
    pub(super) fn read_configuration(
        &mut self,
        out: &mut Collector<'_>,
        directory: &Path,
        common: &Path,
    ) -> Configured {
        if self.protects_configuration {
            for name in ["config", "config.worktree", "commondir"] {
                out.add_if_present(&directory.join(name), &self.rule);
            }
        }
        let mut files = vec![directory.join("config")];
        // A linked worktree has no `config` of its own to say whether this file counts.
        if directory != common {
            files.push(directory.join("config.worktree"));
        }
        self.read_with_includes(out, files, Some((directory, common)))
    }

    /// `repository` is the git directory that the files belong to, and the outermost one around it.
    fn read_with_includes(
        &mut self,
        out: &mut Collector<'_>,
        mut pending: Vec<PathBuf>,
        repository: Option<(&Path, &Path)>,
    ) -> Configured {
        let (mut configured, mut seen) = (Configured::default(), BTreeSet::new());
        let (directory, common) = repository.unzip();
        while let Some(file) = pending.pop() {
            if !seen.insert(file.clone()) || !self.may_examine(out, &file) {
                continue;
            }
            for_each_setting(&self.read(out, &file), |setting| {
                if setting.is("core", "hookspath") {
                    let optional = setting.value.strip_prefix(b":(optional)");
                    let paths = self.expand(out, &file, optional.unwrap_or(setting.value));
                    let hooks = |path: PathBuf| HooksPath { path, is_optional: optional.is_some() };
                    configured.hooks.extend(paths.into_iter().map(hooks));
                } else if setting.is("core", "worktree") {
                    configured.work_tree = setting.path();
                } else if setting.is("submodule", "url") {
                    configured.submodules.push(from_bytes(setting.subsection).into());
                } else if setting.is("extensions", "worktreeconfig") {
                    pending.extend(directory.map(|directory| directory.join("config.worktree")));
                } else if setting.is("include", "path") || setting.is("includeif", "path") {
                    for path in self.expand(out, &file, setting.value) {
                        let included = file.with_file_name(path);
                        if self.protects_configuration {
                            self.protect_included(out, &included, common);
                        }
                        pending.push(included);
                    }
                }
            });
        }
        configured
    }

    /// The paths that git could take a value in `file` for. Where that is unknown, there is a warning.
    fn expand(&mut self, out: &mut Collector<'_>, file: &Path, value: &[u8]) -> Vec<PathBuf> {
        if value.is_empty() || !self.may_examine(out, file) {
            return Vec::new();
        }
        expansions(value, &out.site.homes.all()).unwrap_or_else(|cause| {
            let cause = format!("{} names it, and {cause}", quote(file));
            let (rule, why) =
                (self.rule_that_warns(), Obstacle::new(cause, "write the absolute path there"));
            out.add(from_bytes(value).into(), &rule, rule.after_failure(why, false), &[]);
            Vec::new()
        })
    }

    /// git passes over an included file that is absent, so a command could plant it.
    fn protect_included(&self, out: &mut Collector<'_>, file: &Path, common: Option<&Path>) {
        let rule = self.rule_that_warns();
        let Some(reach) = out.reach(file, &rule) else { return };
        let Found { path, object, links, .. } = reach.found;
        let lookup = match object {
            Some(object) => Lookup::Found(object),
            None if common.is_some_and(|common| within(&path, common)) => {
                Lookup::ToCreate(creation(&path, Some(String::new()), rule.need))
            }
            None => Lookup::Unsuitable(Obstacle::new(
                "git's configuration includes it, and it is absent",
                "create it, empty",
            )),
        };
        out.add(path, &rule, lookup, &links);
    }
}

/// The user's and the system's files. One that a variable names counts only if `accepts` says so.
pub(super) fn shared_files<'a>(
    homes: impl IntoIterator<Item = &'a Path>,
    accepts: impl Fn(&PathBuf) -> bool,
) -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> = vec!["/etc/gitconfig".into()];
    for home in homes {
        files.extend([".gitconfig", ".config/git/config"].map(|name| home.join(name)));
    }
    let moved = env::var_os("XDG_CONFIG_HOME").map(|path| Path::new(&path).join("git/config"));
    let named = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"].into_iter().filter_map(env::var_os);
    files.extend(named.map(PathBuf::from).chain(moved).filter(accepts));
    files.retain(|file| file.is_absolute());
    files
}

/// Expands the start of a path as git does. `~` stands for each of the caller's `homes`, since the
/// git that runs later need not have this `HOME`. The error says why the result is unknown.
fn expansions(value: &[u8], homes: &[&Path]) -> Result<Vec<PathBuf>, String> {
    if let Some(rest) = value.strip_prefix(b"%(prefix)/") {
        return match PathBuf::from(from_bytes(rest)) {
            path if path.is_absolute() => Ok(vec![path]),
            _ => Err("its place depends on where git is installed".to_owned()),
        };
    }
    let Some(rest) = value.strip_prefix(b"~") else { return Ok(vec![from_bytes(value).into()]) };
    let (name, rest) = rest.split_at(rest.iter().take_while(|&&byte| byte != b'/').count());
    let beneath = |home: &Path| {
        let mut path = home.as_os_str().to_owned();
        path.push(from_bytes(rest));
        PathBuf::from(path)
    };
    match (name, homes) {
        ([], []) => Err("there is no home directory".to_owned()),
        ([], _) => Ok(homes.iter().copied().map(beneath).collect()),
        // Without such an account there is no file, and the command cannot make one.
        _ => match accounts::home_of(name) {
            Ok(home) => Ok(home.as_deref().map(beneath).into_iter().collect()),
            Err(cause) => Err(format!("that account cannot be looked up: {}", describe(&cause))),
        },
    }
}
