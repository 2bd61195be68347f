//! `runs`, `diff`, `undo`, `snapshots` and `prune`.
#![cfg(target_os = "linux")]

mod arguments;
mod diff;
mod files;
mod hosts;
mod later_files;
mod later_git;
mod library;
mod manual;
mod planted;
mod property;
mod prune;
mod released;
mod repositories;
mod ruin;
mod runs;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::common::*;
use serde_json::Value;

/// The store that the subcommands use by default.
const STORE: &str = "$HOME/.local/state/inbounds/snapshots";

/// `run SCRIPT [FLAG...]` runs a script in the working directory's checkout, after a snapshot. It
/// is not watched, so it is taken to last until now.
const RUN: &str = r#"#!/bin/sh
script=$1; shift
exec inbounds --here --mode "$MODE" -p git --snapshot ~/.local/state/inbounds/snapshots "$@" -- sh -ec "$script"
"#;

/// `watched SCRIPT [FLAG...]` also takes a snapshot at the end, so what follows is later work.
const WATCHED: &str = r#"#!/bin/sh
exec run "$@" --watch
"#;

/// `commit TEXT [FILE]` commits that text, by default in `src/main`.
const COMMIT: &str = r#"#!/bin/sh -e
echo "$1" >"${2:-src/main}"; git add "${2:-src/main}"; git commit -qm "$1"
"#;

/// `subject [REF]` gives a commit's message.
const SUBJECT: &str = r#"#!/bin/sh
exec git log -1 --format=%s "$@" --
"#;

/// `tag DIRECTORY` makes a cache.
const TAG: &str = r#"#!/bin/sh
mkdir -p "$1"; echo "Signature: 8a477f597d28d172789f06886806bc55" >"$1/CACHEDIR.TAG"
"#;

/// Gives a fixture a repository, and the programs above.
fn prepare(f: &Fixture) {
    // Another process writes them, since a file that one of our forks holds open cannot be run.
    let programs = [
        ("run", RUN),
        ("watched", WATCHED),
        ("commit", COMMIT),
        ("subject", SUBJECT),
        ("tag", TAG),
    ];
    programs.iter().for_each(|(name, script)| f.write(&format!("$W/{name}.sh"), script));
    f.ok("for script in $W/*.sh; do install $script $W/bin/$(basename $script .sh); rm $script; done");
    f.git_init();
}

/// As `each_user`, in a prepared fixture.
fn each_checkout(test: impl Fn(&Fixture)) {
    if have_programs(&["git"]) {
        each_user(|f| {
            prepare(f);
            test(f);
        });
    }
}

/// The same as one user, for what does not depend on who asks.
fn one_checkout(test: impl Fn(&Fixture)) {
    if have_programs(&["git"]) {
        unprivileged(|f| {
            prepare(f);
            test(f);
        });
    }
}

/// Makes the fixture's `git` one that has reftables, if the host has such a git.
fn use_git_with_reftables(f: &Fixture) -> bool {
    let found = f.sh("for git in /usr/bin/git /usr/local/bin/git; do
            $git init -q --ref-format=reftable $W/trial && ln -s $git $W/bin/git && exit
        done; exit 1");
    have("git 2.45", found.status.success())
}

/// Gives the fixture a new repository with reftables, if the host has a git for that.
fn use_reftables(f: &Fixture, hash: &str) -> bool {
    let has_them = use_git_with_reftables(f);
    if has_them {
        println!("a reftable with {hash}");
        f.ok(&format!(
            "rm -rf .git; git init -q --ref-format=reftable --object-format={hash}
            git add .; git commit -qm first"
        ));
    }
    has_them
}

/// Runs a test with refs in files as each user, and in reftables with each hash function.
fn each_format(test: impl Fn(&Fixture)) {
    each_checkout(&test);
    for hash in ["sha1", "sha256"] {
        one_checkout(|f| {
            if use_reftables(f, hash) {
                test(f);
            }
        });
    }
}

/// Prints all that git reports about the working directory's repository, but for its reflogs. It
/// fails unless the repository is whole.
const GIT_REPORT: &str = r#"git fsck --no-dangling >&2; git for-each-ref
    git symbolic-ref -q HEAD || git rev-parse HEAD; git stash list --format='%H %gs'
    git ls-files -sv; git config --local -l | sort; git --no-optional-locks status"#;

/// Each entry's type, mode, and content or link target, by its relative path.
type TreeState = BTreeMap<PathBuf, String>;

/// It opens the modes of unreadable entries for the moment.
fn state(top: &Path) -> TreeState {
    fn add(found: &mut TreeState, top: &Path, path: &Path) {
        let data = path.symlink_metadata().unwrap();
        let is_closed = !is_root() && !data.is_symlink() && data.mode() & 0o500 != 0o500;
        if is_closed {
            fs::set_permissions(path, fs::Permissions::from_mode(0o700)).unwrap();
        }
        let mut content = String::new();
        if data.is_dir() {
            fs::read_dir(path).unwrap().for_each(|entry| add(found, top, &entry.unwrap().path()));
        } else if data.is_symlink() {
            content = format!("{:?}", fs::read_link(path).unwrap());
        } else if data.is_file() {
            let hasher = BuildHasherDefault::<DefaultHasher>::default();
            content = format!("{:x}", hasher.hash_one(fs::read(path).unwrap()));
        }
        if is_closed {
            fs::set_permissions(path, data.permissions()).unwrap();
        }
        let name = path.strip_prefix(top).unwrap().to_owned();
        found.insert(name, format!("{:o} {content}", data.mode()));
    }
    let mut found = TreeState::new();
    add(&mut found, top, top);
    found
}

/// The same without git's directories, where an undo leaves objects and reflog entries.
fn work_files(top: &Path) -> TreeState {
    let mut found = state(top);
    found.retain(|path, _| path.iter().all(|name| name != ".git"));
    found
}

#[track_caller]
fn assert_state(top: &Path, expected: &TreeState, context: &str) {
    assert_same(&state(top), expected, context);
}

/// The files of the root, and what git reports there.
#[track_caller]
fn checkout(f: &Fixture) -> TreeState {
    let mut found = work_files(&f.root);
    found.insert("git reports".into(), f.ok(GIT_REPORT));
    found
}

/// Names only the entries that differ.
#[track_caller]
fn assert_same<K: Ord + Debug>(
    found: &BTreeMap<K, String>,
    expected: &BTreeMap<K, String>,
    context: &str,
) {
    let names = found.keys().chain(expected.keys());
    let both = names.map(|name| (name, (expected.get(name), found.get(name))));
    let wrong: BTreeMap<_, _> = both.filter(|(_, (expected, found))| expected != found).collect();
    assert!(wrong.is_empty(), "{context}\nexpected and found: {wrong:#?}");
}

/// The answer of a script that ends in `diff --json`, which must find differences.
#[track_caller]
fn differences(f: &Fixture, script: &str) -> Value {
    serde_json::from_str(&f.sh(script).exits(1, "").out).unwrap()
}

/// One text field of each element of a JSON array, if `is_wanted` picks the element.
fn column(list: &Value, key: &str, is_wanted: impl Fn(&Value) -> bool) -> Vec<String> {
    let wanted = list.as_array().unwrap().iter().filter(|it| is_wanted(it));
    wanted.map(|it| it[key].as_str().unwrap().to_owned()).collect()
}

/// The changed paths, as `diff --json` gives them.
#[track_caller]
fn changed_paths(f: &Fixture, arguments: &str) -> Vec<String> {
    let answer = differences(f, &format!("inbounds diff --json {arguments}"));
    column(&answer["changes"], "path", |_| true)
}

/// One field of each of the root's snapshots, oldest first.
fn listed(f: &Fixture, key: &str) -> Vec<String> {
    column(&f.json("inbounds snapshots --json")["snapshots"], key, |_| true)
}

/// The command that an undo printed on its standard error for reversing it.
#[track_caller]
fn way_back(said: &str) -> &str {
    after(said, "to reverse this undo, run: ")
}

/// The rest of the first line that has these words, such as a command that was suggested.
#[track_caller]
fn after<'a>(text: &'a str, words: &str) -> &'a str {
    text.split_once(words).expect(text).1.lines().next().unwrap()
}
