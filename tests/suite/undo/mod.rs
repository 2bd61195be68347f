//! `diff`, `undo`, `snapshots` and `prune`.
#![cfg(target_os = "linux")]

mod arguments;
mod diff;
mod files;
mod hosts;
mod library;
mod manual;
mod property;
mod prune;
mod released;
mod repositories;

use std::collections::BTreeMap;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::common::*;
use serde_json::Value;

/// The store that the subcommands use by default.
const STORE: &str = "$HOME/.local/state/inbounds/snapshots";

/// `run SCRIPT [FLAG...]` runs a script in the working directory's checkout, after a snapshot.
const RUN: &str = r#"#!/bin/sh
script=$1; shift
exec inbounds --here --mode "$MODE" -p git --snapshot ~/.local/state/inbounds/snapshots "$@" -- sh -ec "$script"
"#;

/// `tag DIRECTORY` makes a cache.
const TAG: &str = r#"#!/bin/sh
mkdir -p "$1"; echo "Signature: 8a477f597d28d172789f06886806bc55" >"$1/CACHEDIR.TAG"
"#;

/// Gives a fixture a repository, and the programs `run` and `tag`.
fn prepare(f: &Fixture) {
    // Another process writes them, since a file that one of our forks holds open cannot be run.
    for (name, script) in [("run", RUN), ("tag", TAG)] {
        f.write("$W/script", script);
        f.ok(&format!("install $W/script $W/bin/{name}"));
    }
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

/// Names only the entries that differ.
#[track_caller]
fn assert_state(top: &Path, expected: &TreeState, context: &str) {
    let found = state(top);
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
    let command = said.split_once("to reverse this undo, run: ").expect(said).1;
    command.lines().next().unwrap()
}
