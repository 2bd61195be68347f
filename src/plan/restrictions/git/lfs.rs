//! Git LFS uploads its files from a `pre-push` hook, which it installs when it first runs in a
//! repository. If it cannot, it says nothing, and a push succeeds without the files.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use crate::boundary::{Access, AddedScript, Creation, Kind, Rule, access_under};
use crate::host::git::config::{LARGEST, for_each_setting};
use crate::host::{file, look, unless_absent};

/// Git LFS knows this hook as its own, and replaces it with a longer one.
const HOOK: &str = "#!/bin/sh\ngit lfs pre-push \"$@\"\n";

/// The same hook, for a repository that may never use Git LFS.
const HOOK_IF_USED: &str = r#"#!/bin/sh
# inbounds shows this hook to a confined command, because Git LFS cannot install its own there.
test -d "$(git rev-parse --git-common-dir)/lfs/objects" || git config lfs.storage >/dev/null || exit 0
exec git lfs pre-push "$@"
"#;

/// Supplies a `pre-push` hook for each repository that lacks one, and whose hooks the command
/// cannot change. The hook is made on the host if the repository has files of Git LFS and its hooks
/// lie in its git directory. Otherwise only the command sees the hook.
///
/// `all_hooks` maps each hooks directory to its git directory.
pub(in crate::plan) fn missing_hooks(
    all_hooks: &BTreeMap<PathBuf, PathBuf>,
    rules: &[Rule],
    named_by_user: &[PathBuf],
    homes: &[&Path],
) -> (Vec<Creation>, Vec<AddedScript>) {
    let (mut creations, mut scripts) = (Vec::new(), Vec::new());
    let mut is_set_up: Option<bool> = None;
    for (hooks, git) in all_hooks {
        let (path, access) = (hooks.join("pre-push"), access_under(rules, hooks));
        let will_be_made =
            |rule: &Rule| rule.path == *hooks && rule.target.kind() == Kind::Directory;
        if !matches!(access, Access::Protect | Access::Overlay)
            || !*is_set_up.get_or_insert_with(|| user_has_lfs(homes))
            || !(hooks.is_dir() || rules.iter().any(will_be_made))
            || !access_under(rules, git).is_grant()
            || git.starts_with(hooks)
            || !git.join("HEAD").is_file()
            || !matches!(unless_absent(look(&path)), Ok(None))
        {
            continue;
        }
        let mut objects = git.join("lfs/objects").read_dir().into_iter().flatten();
        if objects.next().is_some() && hooks.starts_with(git) && !named_by_user.contains(hooks) {
            creations.push(Creation::like_parent(path, Some(HOOK.to_owned()), 0o755, true));
        } else if access == Access::Protect {
            // In an overlay, Git LFS can install the hook itself.
            scripts.push(AddedScript { path, text: HOOK_IF_USED.to_owned() });
        }
    }
    (creations, scripts)
}

/// Whether the user's or the system's configuration has the filter of Git LFS. Included files are
/// not read. So if the configuration includes one, an installed `git-lfs` counts as the filter.
fn user_has_lfs(homes: &[&Path]) -> bool {
    let (mut has_filter, mut has_include) = (false, false);
    for path in super::configuration::shared_files(homes.iter().copied(), |_| true) {
        let text = file::read(&path, LARGEST).ok().flatten().unwrap_or_default();
        for_each_setting(&text, |setting| {
            has_filter |= setting.is("filter", "clean") && setting.subsection == b"lfs";
            has_include |= setting.is("include", "path") || setting.is("includeif", "path");
        });
        if has_filter {
            return true;
        }
    }
    let programs = env::var_os("PATH").unwrap_or_default();
    has_include && env::split_paths(&programs).any(|it| it.join("git-lfs").exists())
}
