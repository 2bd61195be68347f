//! Which changes can run later, outside the sandbox, without the user asking.

use std::collections::HashSet;
use std::path::Path;
use std::sync::LazyLock;

use serde_json::Value;

use crate::host::git::config::for_each_setting;

/// Whether any change to the file at this path, outside git's directory, can run later.
pub(super) fn is_listed(path: &Path) -> bool {
    static LINES: LazyLock<HashSet<Vec<u8>>> = LazyLock::new(|| {
        let lines = include_str!("runs_later.txt").lines().filter(|line| !line.starts_with('#'));
        lines.map(|line| line.trim_end_matches('/').to_ascii_lowercase().into()).collect()
    });
    // macOS's file systems ignore case. A symlink can take the place of a listed directory, so
    // directories and files are not told apart.
    let path = path.as_os_str().as_encoded_bytes().to_ascii_lowercase();
    let names: Vec<&[u8]> = path.split(|&byte| byte == b'/').collect();
    let mut pairs = names.windows(2).map(|pair| pair.join(&b'/'));
    names.iter().any(|name| LINES.contains(*name)) || pairs.any(|pair| LINES.contains(&pair))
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

fn unusual_settings(config: &[u8]) -> Vec<String> {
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
    let mut settings = Vec::new();
    for_each_setting(config, |line| {
        let is_ordinary =
            |(section, keys): &(&str, &str)| keys.split(' ').any(|key| line.is(section, key));
        // A URL such as `ext::PROGRAM` names a program.
        if !ORDINARY.iter().any(is_ordinary) || line.value.windows(2).any(|pair| pair == b"::") {
            let parts = [line.section, line.subsection, line.key];
            let key: Vec<&[u8]> = parts.into_iter().filter(|part| !part.is_empty()).collect();
            let setting = [&key.join(&b'.')[..], b" = ", line.value].concat();
            settings.push(String::from_utf8_lossy(&setting).into_owned());
        }
    });
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listed_files_match_at_any_depth_and_their_neighbours_do_not() {
        for path in [".envrc", "a/b/.ENVRC", ".github/workflows/ci.yml", "web/.husky/_/h", ".husky"]
        {
            assert!(is_listed(path.as_ref()), "{path}");
        }
        for path in
            ["envrc", ".envrc.example", ".github/CODEOWNERS", "workflows/ci.yml", "a/config"]
        {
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
