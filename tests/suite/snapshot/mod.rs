//! `--snapshot`, `export` and the store.
#![cfg(target_os = "linux")]

mod content;
mod damage;
mod hosts;
mod identity;
mod interruptions;
mod property;
mod races;
mod selection;

use crate::common::*;

const SAVE: &str = "ib --snapshot $W/saved --status-fd 5 5>$W/events";
const TAG: &str = r#"tag() { for it; do mkdir -p "$it"
    echo "Signature: 8a477f597d28d172789f06886806bc55" >"$it/CACHEDIR.TAG"; done; }"#;

/// Launches, and gives the snapshot's path and the warnings.
#[track_caller]
fn save_with(f: &Fixture, flags: &str) -> (String, String) {
    let ran = f.sh(&format!("{SAVE} {flags} -- true")).exits(0, "");
    (last_saved(f), ran.err)
}

#[track_caller]
fn save(f: &Fixture) -> String {
    let (snapshot, warnings) = save_with(f, "");
    assert_eq!(warnings, "");
    snapshot
}

fn last_saved(f: &Fixture) -> String {
    f.events()[0]["snapshot"].as_str().unwrap().to_owned()
}

/// Gives a new directory with a snapshot's files.
#[track_caller]
fn export(f: &Fixture, snapshot: &str) -> String {
    f.ok(&format!("copy=$(mktemp -d -p $W); inbounds export {snapshot} $copy; echo $copy"))
}

/// The output of a script that runs among a snapshot's files.
#[track_caller]
fn within(f: &Fixture, snapshot: &str, script: &str) -> String {
    f.ok(&format!("cd {}; {script}", export(f, snapshot)))
}

/// The snapshot has every entry of the root, with its type, mode, owner, time and content.
#[track_caller]
fn assert_has_the_root(f: &Fixture, snapshot: &str, context: &str) {
    let describe = r"find . -path ./.git/hooks -prune -o -name .inbounds-tmp -prune -o -type d -printf '%p %m %U:%G\n' \
        -o -printf '%p %y %m %U:%G %T@ %l\n' -type f -exec cksum {} + | sort";
    assert_eq!(within(f, snapshot, describe), f.ok(describe), "{context}");
}

fn left_out(f: &Fixture, snapshot: &str) -> String {
    f.ok(&format!("tail -n +3 {snapshot} | grep -v .git/hooks | sort | tr '\\t\\n' ' ;'"))
}

/// The size of all the objects in the store.
fn stored_bytes(f: &Fixture) -> usize {
    f.ok("cat $W/saved/objects-*/??/* | wc -c").parse().unwrap()
}

/// Waits until the files are old enough for their times to be believed.
fn let_times_settle() {
    std::thread::sleep(std::time::Duration::from_millis(70));
}

/// Runs a script in a mount namespace of its own.
fn with_own_mounts(f: &Fixture, script: &str) -> Ran {
    f.write("$W/script", script);
    f.sh("mkdir -p $W/saved; unshare -m sh -e $W/script")
}

/// Runs `command` again and again, each time after `prepare`, and kills it at another of the system
/// calls that change the store. `check` must succeed after each kill. Gives the number of kills.
pub fn kill_at_many_points(f: &Fixture, prepare: &str, command: &str, check: &str) -> usize {
    let (mut random, mut kills) = (Random(0x5eed), 0);
    for call in ["/^mkdir", "write", "fsync", "/^rename", "/^unlink"] {
        let mut number = 1;
        loop {
            // strace counts each thread's calls, and with one processor there is one worker.
            let calls = f.ok(&format!(
                "{prepare}
                processor=$(grep Cpus_allowed_list /proc/self/status | grep -Eo '[0-9]+$')
                taskset -c $processor strace -f -o $W/calls -e trace={call} \
                    -e inject={call}:signal=KILL:when={number} {command} >/dev/null || true
                cat $W/calls"
            ));
            if !calls.contains("killed by SIGKILL") {
                break;
            }
            f.ok(&format!("# after a kill at {call} number {number}\n{check}"));
            kills += 1;
            number += 1 + random.below(number);
        }
    }
    kills
}
