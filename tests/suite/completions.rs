//! The completions name the flags that `--help` does, and work in the real shells.
#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

const INBOUNDS: &str = env!("CARGO_BIN_EXE_inbounds");
const BASH_COMPLETION: &str = "/usr/share/bash-completion/bash_completion";

/// The one snapshot in the store of each `Home`.
const ID: &str = "2026-01-02T03-04-05.678Z";

/// What is typed before Tab, and the last word after it. `probe-tool` is a command of these tests,
/// whose own completion offers `frobnicate`.
const CASES: &[(&str, &str)] = &[
    ("inbounds -p openc", "opencode"),
    ("inbounds --checkpoint-every ne", "never"),
    ("inbounds --except-glob probe-f", "probe-file"),
    ("inbounds --here und", "und"),
    ("inbounds diff probe-f", "probe-file"),
    ("inbounds undo -- probe-f", "probe-file"),
    ("inbounds prune probe-f", "probe-f"),
    ("inbounds diff --her", "--her"),
    ("inbounds diff --no-b", "--no-b"),
    ("inbounds undo --root checkout --store store --to 20", ID),
    ("inbounds diff --root=checkout --store=store --since 20", ID),
    ("inbounds --dry", "--dry-run"),
    ("inbounds --mode la", "landlock"),
    ("inbounds --mode=mo", "--mode=mounts"),
    ("inbounds --isolate ne", "network"),
    ("inbounds --preset openc", "opencode"),
    ("inbounds --preset wri", "wri"),
    ("inbounds --protect probe-f", "probe-file"),
    ("inbounds --hide-glob probe-f", "probe-file"),
    ("inbounds --protect-g", "--protect-glob"),
    ("inbounds --overl", "--overlay"),
    ("inbounds --snap", "--snapshot"),
    ("inbounds --kill-leftovers --dry", "--dry-run"),
    ("inbounds --root /a -- probe-t", "probe-tool"),
    ("inbounds --root=/a -- probe-tool fro", "frobnicate"),
    ("inbounds --root /a -- probe-tool --dry", "--dry"),
    ("inbounds --root /a -- inbounds --root /b -- probe-tool fro", "frobnicate"),
];

fn completion(shell: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("packaging/completions/inbounds.{shell}"))
}

/// The names that follow `marker` in `text`.
fn flags(text: &str, marker: &str) -> BTreeSet<String> {
    let name =
        |rest: &str| rest.chars().take_while(|&c| c.is_ascii_lowercase() || c == '-').collect();
    text.split(marker).skip(1).map(name).filter(|name: &String| !name.is_empty()).collect()
}

/// The long flags that `--help` lists for these words.
fn flags_in_help(subcommand: &[&str]) -> BTreeSet<String> {
    let help = Command::new(INBOUNDS).args(subcommand).arg("--help").output().unwrap().stdout;
    let help = String::from_utf8(help).unwrap().replace("  -p, ", "  ").replace("  -h, ", "  ");
    let found = flags(&help, "\n  --");
    assert!(found.contains("root"), "no flags were found in {help}");
    found
}

#[test]
fn completions_name_exactly_the_flags_in_help() {
    let expected = flags_in_help(&[]);
    let read = |shell| fs::read_to_string(completion(shell)).unwrap();
    let (bash, zsh) = (read("bash"), read("zsh"));
    let offered = bash.split('\'').find(|quoted| quoted.starts_with("--root --here")).unwrap();
    assert_eq!(flags(offered, "--"), expected, "bash");
    let zsh = zsh.split_once("\n_arguments").unwrap().1;
    assert_eq!(flags(&zsh.replace(['*', ')'], "'"), "'--"), expected, "zsh");
    assert_eq!(flags(&read("fish"), "$flag -l "), expected, "fish");
}

/// `CASES`, and each subcommand in `--help` and each of its flags with the last letter missing.
fn cases() -> Vec<(String, String)> {
    let mut cases: Vec<_> = CASES.iter().map(|&(line, word)| (line.into(), word.into())).collect();
    let help = Command::new(INBOUNDS).arg("--help").output().unwrap().stdout;
    let help = String::from_utf8(help).unwrap();
    let usage = help.lines().find(|line| line.contains(" | undo | ")).unwrap();
    for name in usage.split_whitespace().skip(1).step_by(2) {
        cases.push((format!("inbounds {}", &name[..name.len() - 1]), name.into()));
        for flag in flags_in_help(&[name]) {
            cases.push((
                format!("inbounds {name} --{}", &flag[..flag.len() - 1]),
                format!("--{flag}"),
            ));
        }
    }
    cases
}

/// A home directory for one shell, with `inbounds` and `probe-tool` on its `PATH`.
struct Home(PathBuf);

impl Home {
    /// `None` skips the test, where the shell or what drives it is missing.
    fn new(shell: &str, needs: &str) -> Option<Self> {
        let probe = format!("command -v {shell} && {needs}");
        if !Command::new("sh").args(["-c", &probe]).output().unwrap().status.success() {
            assert!(env::var_os("CI").is_none(), "CI must not skip, and `{probe}` failed");
            // Not `eprintln!`, whose output the test harness hides.
            let _ = writeln!(std::io::stderr(), "SKIPPED {shell} completion: `{probe}` failed");
            return None;
        }
        let home = env::temp_dir().join(format!("inbounds-{shell}-{}", std::process::id()));
        fs::create_dir_all(home.join("bin")).unwrap();
        symlink(INBOUNDS, home.join("bin/inbounds")).unwrap();
        symlink("/bin/sh", home.join("bin/probe-tool")).unwrap();
        fs::write(home.join("probe-file"), "").unwrap();
        // A launch in any mode that this host has makes a series, whose snapshot then gets a known ID.
        let script = format!(
            "mkdir checkout; bin/inbounds --root $PWD/checkout --mode auto --snapshot $PWD/store -- true
            cd store/checkout-*; mv *Z {ID}"
        );
        let made = Command::new("sh").args(["-ec", &script]).current_dir(&home).output().unwrap();
        assert!(made.status.success(), "{made:?}");
        Some(Self(home))
    }

    /// Copies the shell's completion to where the shell loads it from on demand.
    fn install(&self, shell: &str, path: &str) {
        let path = self.0.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::copy(completion(shell), path).unwrap();
    }

    /// Feeds `input` to the shell, which must write each case's last word as a line of `results`.
    fn check(&self, command: &[&str], input: &str) {
        let path = format!("{}/bin:{}", self.0.display(), env::var("PATH").unwrap());
        let mut child = Command::new("timeout")
            .arg("120")
            .args(command)
            .current_dir(&self.0)
            .env_clear()
            .envs([("HOME", self.0.to_str().unwrap()), ("PATH", &path), ("TERM", "vt100")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
        let screen =
            String::from_utf8_lossy(&child.wait_with_output().unwrap().stdout).into_owned();
        let results = fs::read_to_string(self.0.join("results")).unwrap_or_default();
        let lines = cases().into_iter().map(|(line, _)| line);
        let found: Vec<_> = lines.zip(results.lines().map(String::from)).collect();
        assert_eq!(found, cases(), "the terminal showed:\n{screen}");
    }

    /// Types each case and Tab on a terminal, then Ctrl-A to make the line a function's arguments.
    fn check_by_typing(&self, shell: &str, setup: &str) {
        let record = r#"record() { printf '%s\n' "${@: -1}" >>results; }"#;
        let typed =
            cases().iter().map(|(line, _)| format!("{line}\t\x01record \n")).collect::<String>();
        self.check(
            &["script", "-qc", shell, "/dev/null"],
            &format!("{setup}\n{record}\n{typed}exit\n"),
        );
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

#[test]
fn bash_completes_flags_values_presets_and_the_command() {
    let needs = format!("command -v script && test -f {BASH_COMPLETION}");
    let Some(home) = Home::new("bash", &needs) else { return };
    home.install("bash", ".local/share/bash-completion/completions/inbounds");
    let setup = format!(". {BASH_COMPLETION}; complete -W frobnicate probe-tool");
    home.check_by_typing("bash --norc", &setup);
}

#[test]
fn zsh_completes_flags_values_presets_and_the_command() {
    let Some(home) = Home::new("zsh", "command -v script") else { return };
    home.install("zsh", "functions/_inbounds");
    let setup = "bindkey -e; fpath=(~/functions $fpath); autoload compinit; compinit -uD
                 _probe() { compadd frobnicate }; compdef _probe probe-tool";
    home.check_by_typing("zsh -f", setup);
}

#[test]
fn fish_completes_flags_values_presets_and_the_command() {
    let Some(home) = Home::new("fish", "true") else { return };
    home.install("fish", ".config/fish/completions/inbounds.fish");
    // `complete -C` lists what Tab would offer, fuzzy matches too. Without a match the word stays.
    let setup = r"complete -c probe-tool -fa frobnicate
        function record
            set -l typed (string split -rm1 -f2 ' ' $argv)
            set -l words (complete -C $argv | string split -f1 \t | string match -- $typed'*') $typed
            printf '%s\n' $words[1] >>results
        end";
    let calls = cases().iter().map(|(line, _)| format!("record '{line}'\n")).collect::<String>();
    home.check(&["fish"], &format!("{setup}\n{calls}"));
}
