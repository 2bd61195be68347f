//! Snapshots beside other processes that use the checkout or the store.

use std::process::Stdio;
use std::time::Duration;
use std::{fs, thread};

use rustix::fs::{FlockOperation, flock};

use super::*;

#[test]
fn parallel_launches_share_one_snapshot() {
    each_user(|f| {
        f.ok("seq 300 | xargs touch
              seq 8 | xargs -P 8 -I N ib --snapshot $W/saved -- true");
        assert_eq!(
            f.ok("ls $W/saved/*/*Z | wc -l; inbounds runs --store $W/saved | cut -c1 | xargs"),
            "1\nR 1 2 3 4 5 6 7 8"
        );
        assert_has_the_root(f, "$W/saved/*/*Z", "");
    });
}

#[test]
fn prune_beside_launches_in_other_checkouts_frees_nothing_that_they_need() {
    unprivileged(|f| {
        // The checkouts pass the same few contents around, so what one needs again, another has just
        // stopped needing.
        f.ok(r#"save() { inbounds --here --snapshot $W/saved --status-fd 5 5>$PWD.events "$@"; }
            launches() {
                mkdir $W/$1; cd $W/$1
                for n in $(seq 10); do
                    seq $(( (n + $1) % 3 + 1 ))0000 >f
                    save --watch -- cp f g
                    save -- true
                    inbounds export $(grep -o "$W/saved/[^\"]*" $PWD.events) $PWD.$n; diff -r . $PWD.$n
                done
            }
            prunes() {
                mkdir $W/$1; cd $W/$1
                until test -e $W/done; do
                    seq 20000 >f; save -- true; inbounds prune --store $W/saved --keep 0
                    inbounds prune --store $W/saved --keep 1 --all --yes 2>$PWD.said || grep 'try again' $PWD.said
                done
            }
            trap 'touch $W/done' EXIT
            prunes 0 >$W/pruned & pruning=$!; launches 1 & first=$!; launches 2 & second=$!
            wait $first; wait $second; touch $W/done; wait $pruning"#);
        assert!(f.read("$W/pruned").matches("Removed").count() > 2);
    });
}

#[test]
fn a_long_wait_shows_on_a_terminal_and_the_lock_does_not_reach_the_command() {
    if !have_programs(&["script", "flock"]) {
        return;
    }
    unprivileged(|f| {
        save(f);
        let lock = fs::File::open(f.ok("ls $W/saved/*/.lock")).unwrap();
        flock(&lock, FlockOperation::LockExclusive).unwrap();
        f.write("$W/screen", "");
        let script = format!("script -qefc '{SAVE} -- touch ran' $W/screen");
        let mut launch =
            f.command("sh").args(["-c", &script]).stdout(Stdio::null()).spawn().unwrap();
        eventually(|| f.read("$W/screen").contains("waiting for another launch"));
        assert!(!f.path("ran").exists());
        flock(&lock, FlockOperation::Unlock).unwrap();
        assert!(launch.wait().unwrap().success() && f.path("ran").exists());

        assert_eq!(f.ok(&format!("{SAVE} -- ls /proc/self/fd")), f.ok("ls /proc/self/fd"));
    });
}

#[test]
fn a_tree_that_keeps_changing_type_leads_nowhere_else() {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    each_user(|f| {
        f.ok("mkdir d; touch d/f f g; ln -s $O d2; ln -s $O/file f2; mkfifo g2");
        let (done, outside) = (AtomicBool::new(false), snapshot(&f.outside));
        let ran = thread::scope(|scope| {
            scope.spawn(|| {
                let began = std::time::Instant::now();
                let goes_on = || !done.load(Relaxed) && began.elapsed() < Duration::from_secs(200);
                for name in ["d", "f", "g"].iter().cycle().take_while(|_| goes_on()) {
                    let (one, other) = (f.path(name), f.path(&format!("{name}2")));
                    renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE).unwrap();
                }
            });
            let ran = f.sh(&format!("for _ in $(seq 20); do {SAVE} -- true; done"));
            done.store(true, Relaxed);
            ran
        });
        ran.exits(0, "");
        assert_eq!(f.ok("grep -rhx -e original -e code $W/saved"), "code");
        assert_eq!(snapshot(&f.outside), outside);
    });
}

/// Launches with a pause after the names in `directory` have been read, and does `change` meanwhile.
fn save_during(f: &Fixture, directory: &str, launch: &str, change: &str) -> Ran {
    let pause = "-e trace=getdents64 -e inject=getdents64:delay_enter=700000:when=2";
    f.write("$W/calls", "");
    thread::scope(|scope| {
        let traced = format!("strace -f -o $W/calls -P {directory} {pause} {launch}");
        let launch = scope.spawn(move || f.sh(&traced));
        eventually(|| f.read("$W/calls").contains("entries"));
        f.ok(change);
        launch.join().unwrap()
    })
}

#[test]
fn a_directory_that_is_renamed_during_the_walk_is_saved() {
    if !have_programs(&["strace"]) {
        return;
    }
    for change in ["mv src/old src/new", "mv src/old src/new; mkdir src/old"] {
        unprivileged(|f| {
            f.ok("mkdir src/old; echo work >src/old/f");
            save_during(f, "$R/src", &format!("{SAVE} -- true"), change).exits(0, "");
            assert_eq!(within(f, &last_saved(f), "find -name f -exec cat {} + | uniq"), "work");
        });
    }
}

#[test]
fn a_file_that_moves_into_a_directory_that_has_been_saved_is_saved() {
    if !have_programs(&["strace"]) {
        return;
    }
    unprivileged(|f| {
        f.ok("mkdir -p slow/inner/deep; echo work >slow/inner/deep/f");
        let launch = format!("{SAVE} -- true");
        save_during(f, "$R/slow/inner", &launch, "mv slow/inner/deep/f f").exits(0, "");
        assert_eq!(within(f, &last_saved(f), "cat f"), "work");
    });
}

#[test]
fn the_rules_are_those_of_the_moment_after_the_snapshot() {
    if !have_programs(&["strace"]) {
        return;
    }
    unprivileged(|f| {
        f.ok("echo old >.env");
        let launch =
            format!("{SAVE} --protect conf/app --hide-glob '.env*' -- cat .env.new conf/app");
        let change = "echo secret >.env.new; sed -i s/setting/saved/ conf/app";
        assert_eq!(save_during(f, "$R/src", &launch, change).exits(0, "").out, "saved");
    });
}
