//! What a file's name suggests: that it will differ next time, or that writing to it is a danger.

use std::ffi::OsStr;

use serde::{Deserialize, Serialize};

/// Directories and files that hold keys, trust, programs, or settings that can run them. A leading
/// dot and the extension are left out.
const SENSITIVE: &str = "ssh gnupg pki aws azure kube docker containers password-store keyring \
    keyrings kwalletd netrc authorized_keys known_hosts certs ca-certificates trust credentials \
    secrets keys auth token systemd autostart applications dbus-1 bash-completion environment bin \
    sbin shims hooks plugins extensions site-packages __pycache__ node_modules direnv mise flatpak \
    vim nvim emacs fish zsh bashrc profile env init config settings inbounds";
const SENSITIVE_EXTENSIONS: &str =
    "conf cfg ini toml yaml yml sh bash zsh fish so pth pem key crt gpg kbx desktop service d";

pub(super) fn is_sensitive(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_lowercase();
    let bare = name.trim_start_matches('.');
    let is_listed = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    is_listed(SENSITIVE, bare.split('.').next().unwrap_or(bare))
        || bare.rsplit_once('.').is_some_and(|(_, end)| is_listed(SENSITIVE_EXTENSIONS, end))
        || bare.starts_with("id_")
        || (bare.ends_with("rc") && bare != "src")
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum NameKind {
    Fixed,
    /// It has a date, a counter or a hash in it. What it names may well be meant to last.
    Numbered,
    /// A temporary file, a probe or a lock.
    Temporary,
}

impl NameKind {
    /// `pids` are those of the process that chose the name and of its parent. `is_private` says
    /// that the new entry is for its owner alone, as those of mkstemp(3) and mkdtemp(3) are.
    pub(super) fn of(name: &OsStr, pids: &[u32], is_private: bool) -> Self {
        let name = name.to_string_lossy();
        let mut numbers = name.split(|c: char| !c.is_ascii_digit());
        let words = || name.split(|c: char| !c.is_ascii_alphanumeric());
        let says_so = |word: &str| word.starts_with("tmp") || word == "temp";
        let is_random = |least: usize| words().any(|word| changes_of_class(word) >= least);
        if numbers.clone().any(|number| number.parse().is_ok_and(|number| pids.contains(&number)))
            || (words().any(says_so) && !["tmp", "temp", ".tmp"].contains(&&*name))
            || name.ends_with(".lock")
            || (is_private && is_random(1))
        {
            Self::Temporary
        } else if numbers.any(|number| number.len() >= 4) || is_random(2) {
            Self::Numbered
        } else {
            Self::Fixed
        }
    }
}

/// How often the last six characters go from one of small letters, capitals and digits to another.
fn changes_of_class(word: &str) -> usize {
    let class = |byte: u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let tail = word.as_bytes().last_chunk::<6>().map_or(&[][..], |tail| tail);
    tail.windows(2).filter(|pair| class(pair[0]) != class(pair[1])).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_changes_is_told_from_one_that_stays() {
        for (name, is_private, name_kind) in [
            ("pypoetry", true, NameKind::Fixed),
            ("JetBrains", false, NameKind::Fixed),
            ("python3.14", false, NameKind::Fixed),
            ("templates", false, NameKind::Fixed),
            ("tmp", false, NameKind::Fixed),
            ("backup-20240131.tar", false, NameKind::Numbered),
            ("a3f9c1e7", false, NameKind::Numbered),
            ("master-4711", false, NameKind::Temporary),
            ("_tmp_1_ab", false, NameKind::Temporary),
            ("sedabcDEF", true, NameKind::Temporary),
            (".tool.lock", false, NameKind::Temporary),
        ] {
            assert_eq!(NameKind::of(name.as_ref(), &[4711], is_private), name_kind, "{name}");
        }
    }

    #[test]
    fn keys_and_settings_are_told_from_state() {
        for name in [".ssh", "id_ed25519", "config.json", ".zshrc", ".emacs.d", "ca.PEM", "bin"] {
            assert!(is_sensitive(name.as_ref()), "{name}");
        }
        for name in ["src", "history", "state.db", "logs", "binary"] {
            assert!(!is_sensitive(name.as_ref()), "{name}");
        }
    }
}
