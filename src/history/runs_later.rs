//! Which changes can run later, outside the sandbox, without the user asking.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::Value;

use super::directory::normalize;
use crate::host::git::config::for_each_setting;
use crate::paths::anchor;

/// Whether any change to the file at this path, outside git's directory, can run later.
pub(super) fn is_listed(path: &Path) -> bool {
    static LINES: LazyLock<HashSet<Vec<u8>>> = LazyLock::new(|| {
        let lines = include_str!("runs_later.txt").lines().filter(|line| !line.starts_with('#'));
        lines.map(|line| line.trim_end_matches('/').to_ascii_lowercase().into()).collect()
    });
    let has = |name: &[u8]| {
        let mut stems = (1..name.len())
            .filter(|&end| name[end] == b'.')
            .map(|end| [&name[..end], b".*"].concat());
        LINES.contains(name)
            || stems.any(|pattern| is_settings_file(name) && LINES.contains(&pattern))
    };
    // macOS's file systems ignore case. A symlink can take the place of a listed directory, so
    // directories and files are not told apart.
    let bytes = path.as_os_str().as_encoded_bytes().to_ascii_lowercase();
    let names: Vec<&[u8]> = bytes.split(|&byte| byte == b'/').collect();
    let mut pairs = names.windows(2).map(|pair| pair.join(&b'/'));
    names.iter().any(|name| has(name)) || pairs.any(|pair| has(&pair)) || is_run_by_python(path)
}

fn is_settings_file(name: &[u8]) -> bool {
    const ENDINGS: &str = "json jsonc yml yaml toml js cjs mjs ts cts mts";
    let ending = name.rsplit(|&byte| byte == b'.').next();
    ENDINGS.split(' ').any(|it| Some(it.as_bytes()) == ending)
}

/// The keys of `package.json` with a new value that installing or committing would run.
pub(super) fn package_keys(before: &[u8], after: &[u8]) -> Vec<String> {
    const KEYS: [&str; 15] = [
        "/scripts/preinstall",
        "/scripts/install",
        "/scripts/postinstall",
        "/scripts/prepublish",
        "/scripts/preprepare",
        "/scripts/prepare",
        "/scripts/postprepare",
        "/scripts/prepack",
        "/scripts/postpack",
        "/scripts/dependencies",
        "/scripts/pnpm:devPreinstall",
        "/husky",
        "/lint-staged",
        "/simple-git-hooks",
        "/packageManager",
    ];
    let parse = |bytes: &[u8]| -> Value {
        serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes))
            .unwrap_or_default()
    };
    let (before, after) = (parse(before), parse(after));
    let is_new = |key: &&&str| after.pointer(key).is_some_and(|it| Some(it) != before.pointer(key));
    KEYS.iter().filter(is_new).map(|key| key[1..].replace('/', ".")).collect()
}

/// The new lines of git's configuration, as `key = value`, apart from those that everyday commands
/// write. Too many keys can name a program for those to be listed instead.
pub(super) fn git_settings(before: &[u8], after: &[u8]) -> Vec<String> {
    let old: HashSet<String> = unusual_settings(before).into_iter().collect();
    let mut new = unusual_settings(after);
    new.retain(|setting| !old.contains(setting));
    new
}

/// The same for a submodule, to which git gives a `core.worktree`.
pub(super) fn submodule_settings(before: &[u8], after: &[u8]) -> Vec<String> {
    let mut new = git_settings(before, after);
    new.retain(|setting| !setting.starts_with("core.worktree = "));
    new
}

/// Whether a setting is one that everyday commands write, and so names no program.
pub(super) fn is_ordinary_setting(section: &[u8], key: &[u8], value: &[u8]) -> bool {
    const ORDINARY: &[(&str, &str)] = &[
        ("branch", "remote pushRemote merge rebase description vscode-merge-base gh-merge-base"),
        ("core", "repositoryFormatVersion fileMode bare logAllRefUpdates ignoreCase symlinks"),
        ("core", "precomposeUnicode autocrlf sparseCheckout sparseCheckoutCone"),
        ("extensions", "objectFormat refStorage worktreeConfig relativeWorktrees"),
        ("fetch", "prune"),
        ("gc", "auto"),
        ("index", "sparse"),
        ("lfs", "repositoryFormatVersion access"),
        ("pull", "rebase ff"),
        ("push", "default autoSetupRemote"),
        ("remote", "url fetch prune tagOpt promisor partialCloneFilter gh-resolved"),
        ("submodule", "url active"),
        ("user", "name email"),
    ];
    let is = |known: &str, name: &[u8]| name.eq_ignore_ascii_case(known.as_bytes());
    // A URL such as `ext::PROGRAM` names a program.
    ORDINARY.iter().any(|(known, keys)| is(known, section) && keys.split(' ').any(|it| is(it, key)))
        && !value.windows(2).any(|pair| pair == b"::")
}

fn unusual_settings(config: &[u8]) -> Vec<String> {
    let mut settings = Vec::new();
    for_each_setting(config, |line| {
        if !is_ordinary_setting(line.section, line.key, line.value) {
            let parts = [line.section, line.subsection, line.key];
            let key: Vec<&[u8]> = parts.into_iter().filter(|part| !part.is_empty()).collect();
            let setting = [&key.join(&b'.')[..], b" = ", line.value].concat();
            settings.push(String::from_utf8_lossy(&setting).into_owned());
        }
    });
    settings
}

/// The files that a configuration at `path` includes.
pub(super) fn included_by(path: &Path, config: &[u8]) -> Vec<PathBuf> {
    let mut included = Vec::new();
    for_each_setting(config, |line| {
        if let Some(named) =
            line.path().filter(|_| line.is("include", "path") || line.is("includeIf", "path"))
        {
            let home = std::env::var_os("HOME").map(PathBuf::from);
            included.extend(
                anchor(&named, path.parent().unwrap_or(path), home.as_deref())
                    .map(|it| normalize(&it)),
            );
        }
    });
    included
}

/// The new lines of a stopped rebase that `git rebase --continue` would run.
pub(super) fn rebase_commands(before: &[u8], after: &[u8]) -> Vec<String> {
    new_lines([before, after], |line| matches!(line.split_whitespace().next(), Some("exec" | "x")))
}

/// The new lines of a pixi manifest that say what runs when its environment is activated.
pub(super) fn pixi_activation(before: &[u8], after: &[u8]) -> Vec<String> {
    let mut is_inside = false;
    new_lines([before, after], |line| {
        if line.starts_with('[') {
            is_inside = line.contains("activation");
            return false;
        }
        !line.is_empty() && (is_inside || line.starts_with("activation"))
    })
}

/// The lines that `is_wanted` picks in the second text, and not in the first.
fn new_lines(texts: [&[u8]; 2], mut is_wanted: impl FnMut(&str) -> bool) -> Vec<String> {
    let [before, mut after] = texts.map(|text| {
        // No table of the first text goes on in the second.
        is_wanted("[]");
        let lines = String::from_utf8_lossy(text);
        lines
            .lines()
            .map(str::trim)
            .filter(|it| is_wanted(it))
            .map(str::to_owned)
            .collect::<Vec<String>>()
    });
    after.retain(|line| !before.contains(line));
    after
}

/// Whether Python runs a file at its start. Elsewhere, `.pth` is the ending of PyTorch's models.
pub(super) fn is_run_by_python(path: &Path) -> bool {
    let is_listed = |it: &str| path.ends_with(it);
    path.parent().is_some_and(|it| it.ends_with("site-packages"))
        && (path.extension().is_some_and(|it| it == "pth")
            || ["sitecustomize.py", "usercustomize.py"].into_iter().any(is_listed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listed_files_match_at_any_depth_and_their_neighbours_do_not() {
        for path in [
            ".envrc",
            "a/b/.ENVRC",
            ".github/workflows/ci.yml",
            "web/.husky/_/h",
            ".husky",
            "mise.ci.toml",
            "lint-staged.config.mjs",
            "v/site-packages/a.pth",
        ] {
            assert!(is_listed(path.as_ref()), "{path}");
        }
        for path in [
            "envrc",
            ".envrc.example",
            ".github/CODEOWNERS",
            "workflows/ci.yml",
            "a/config",
            "mise.md",
            "model.pth",
        ] {
            assert!(!is_listed(path.as_ref()), "{path}");
        }
    }

    #[test]
    fn only_new_and_unusual_settings_count() {
        let before = b"[core]\npager = less\n";
        let after = b"[core]\npager = less\nfsmonitor = ./w\n[branch \"a\"]\nremote = origin\n\
            [remote \"x\"]\nurl = ext::sh\n[remote \"y\"]\nurl = https://example.org/y\n";
        assert_eq!(git_settings(before, after), ["core.fsmonitor = ./w", "remote.x.url = ext::sh"]);
    }
}
