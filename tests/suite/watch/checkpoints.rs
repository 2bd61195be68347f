//! When checkpoints are taken.

use std::path::PathBuf;

use super::during;
use crate::common::*;

const WATCHED: &str = "--watch --snapshot $W/saved";

/// A shell function: whether some checkpoint has this line in this file.
const SAVED: &str = r#"saved() { grep -qsx "$2" $W/saved/*/*.checkpoint/$1; }"#;

/// The checkpoints of the root, oldest first.
fn checkpoints(f: &Fixture) -> Vec<PathBuf> {
    let names = f.ok("find $W/saved/root-* -maxdepth 1 -name '*.checkpoint' | sort");
    names.lines().map(PathBuf::from).collect()
}

#[test]
fn the_end_of_a_run_is_saved() {
    each_mode(MODES, |f| {
        during(f, WATCHED, "echo last >src/main; exit 7", "").exits(7, "");
        let [checkpoint] = &checkpoints(f)[..] else { panic!("{:?}", checkpoints(f)) };
        assert_eq!(std::fs::read_to_string(checkpoint.join("src/main")).unwrap(), "last\n");
    });
}

#[test]
fn the_end_is_saved_under_explain_and_after_a_time_limit() {
    each_user(|f| {
        during(f, &format!("{WATCHED} --explain"), "echo explained >src/main", "").exits(0, "");
        f.ok(&format!("{SAVED}; saved src/main explained"));
        let inside = "trap 'echo late >src/main; exit' TERM; sleep 100 & wait";
        during(f, &format!("{WATCHED} --timeout 1s"), inside, "").exits(124, "");
        f.ok(&format!("{SAVED}; saved src/main late"));
    });
}

#[test]
fn the_end_is_saved_when_inbounds_is_killed() {
    each_user(|f| {
        let inside = "trap 'echo last >src/main; exit' TERM; pause";
        let outside = format!("{SAVED}; kill -KILL $launched; await saved src/main last");
        during(f, &format!("{WATCHED} --kill-leftovers"), inside, &outside).exits(137, "");
    });
}

#[test]
fn work_is_saved_at_the_interval() {
    each_user(|f| {
        let flags = format!("{WATCHED} --checkpoint-every 100ms");
        let outside = format!("{SAVED}; await saved notes draft");
        during(f, &flags, "echo draft >notes; pause; rm notes", &outside).exits(0, "");
    });
}

#[test]
fn a_commit_is_saved_long_before_the_interval_even_without_a_reflog() {
    unprivileged(|f| {
        f.git_init();
        f.ok("git config core.logAllRefUpdates false; rm -r .git/logs");
        let inside = "echo work >src/main; git commit -qam work; pause; rm -rf .git/objects src";
        let outside = format!("{SAVED}; await saved .git/refs/heads/main $(git rev-parse HEAD)");
        during(f, &format!("{WATCHED} --checkpoint-every 1h"), inside, &outside).exits(0, "");
    });
}

#[test]
fn a_commit_in_a_linked_work_tree_saves_the_shared_git_directory() {
    unprivileged(|f| {
        f.git_init();
        f.ok("mv $R $W/main; mkdir $R; git -C $W/main worktree add -q -b team/task $R");
        let inside = "git commit -q --allow-empty -m work; pause";
        let outside =
            "saved() { grep -qs $(git rev-parse HEAD) $W/saved/main.git-*/*/refs/heads/team/task; }
            await saved";
        during(f, &format!("{WATCHED} --preset git"), inside, outside).exits(0, "");
    });
}

#[test]
fn a_commit_in_another_work_tree_of_the_repository_is_saved() {
    unprivileged(|f| {
        f.git_init();
        f.ok("git worktree add -q -b team/task inner");
        let inside = "git -C inner commit -q --allow-empty -m work; pause";
        let outside =
            format!("{SAVED}; await saved .git/refs/heads/team/task $(git rev-parse team/task)");
        during(f, WATCHED, inside, &outside).exits(0, "");
    });
}

#[test]
fn a_commit_in_a_submodule_is_saved() {
    unprivileged(|f| {
        f.git_init();
        f.ok("git clone -q . $O/part; git submodule add -q $O/part part");
        let inside = "git -C part commit -q --allow-empty -m work; pause";
        let outside = format!(
            "{SAVED}; await saved .git/modules/part/refs/heads/main $(git -C part rev-parse HEAD)"
        );
        during(f, WATCHED, inside, &outside).exits(0, "");
    });
}

#[test]
fn a_commit_in_a_submodule_of_a_subdirectory_is_saved() {
    unprivileged(|f| {
        f.git_init();
        f.ok("git clone -q . $O/part; git submodule add -q $O/part src/part");
        let inside = "git -C src/part commit -q --allow-empty -m work; pause";
        let branch = ".git/modules/src/part/refs/heads/main";
        let outside = format!("{SAVED}; await saved {branch} $(git -C src/part rev-parse HEAD)");
        during(f, WATCHED, inside, &outside).exits(0, "");
    });
}

#[test]
fn a_repository_that_is_being_deleted_is_not_taken_for_a_commit() {
    unprivileged(|f| {
        f.git_init();
        // The watcher looks for a commit every two seconds.
        during(f, WATCHED, "rm -r .git/logs; sleep 2.5; rm -r .git/objects", "").exits(0, "");
        let [last] = &checkpoints(f)[..] else { panic!("{:?}", checkpoints(f)) };
        assert!(!last.join(".git/objects").exists());
    });
}

#[test]
fn an_unchanged_tree_makes_no_checkpoint() {
    each_user(|f| {
        during(f, &format!("{WATCHED} --checkpoint-every 100ms"), "sleep 0.3", "").exits(0, "");
        assert_eq!(checkpoints(f), [] as [PathBuf; 0]);
    });
}

#[test]
fn never_turns_off_the_last_checkpoint_too() {
    each_user(|f| {
        during(f, &format!("{WATCHED} --checkpoint-every never"), "touch new", "").exits(0, "");
        assert!(f.path("new").exists() && checkpoints(f).is_empty());
    });
}

#[test]
fn a_checkpoint_that_fails_is_reported_and_the_command_keeps_its_status() {
    each_user(|f| {
        let outside = "mv $W/saved $W/moved; touch $W/saved";
        let ran = during(f, WATCHED, "pause; echo on; exit 7", outside);
        assert_eq!(ran.exits(7, "the last checkpoint was skipped: ").out, "on");
    });
}

#[test]
fn a_checkpoint_that_would_leave_the_disk_nearly_full_is_skipped() {
    as_root(&["full"], |f| {
        // The larger file would fit, in the last twentieth of the disk.
        let script = format!(
            "mount -t tmpfs -o size=10m tmpfs $W/saved
            ib {WATCHED} -- sh -c 'yes | head -c 9900k >large'; ls $W/saved/*/*/large || echo none
            rm large; ib {WATCHED} -- sh -c 'yes | head -c 9000k >large'; ls $W/saved/*/*/large"
        );
        f.write("$W/script", script);
        let ran = f.sh("mkdir $W/saved; unshare -m sh -e $W/script").exits(0, "nearly full");
        assert!(ran.out.starts_with("none\n") && ran.out.ends_with(".checkpoint/large"), "{ran:?}");
    });
}

#[test]
fn ctrl_c_ends_a_last_checkpoint_that_is_kept_waiting() {
    if !have_programs(&["flock"]) {
        return;
    }
    each_user(|f| {
        f.write("$W/inside", format!("{}\npause; touch new; exit 7", super::FUNCTIONS));
        let outside = "watcher=$(await named ib-watcher); exec 9<$(echo $W/saved/*/.lock); flock 9
            touch go; await test ! -e /proc/$(cat up)
            gone() { kill -INT $launched; ! test -e /proc/$watcher; }; await gone 2>/dev/null";
        let launch = format!("op heed-signals ib {WATCHED} -- sh $W/inside");
        super::alongside(f, &launch, outside).exits(7, "the last checkpoint may be missing");
        assert!(checkpoints(f).is_empty());
        // The store is none the worse for it.
        during(f, WATCHED, "touch newer", "").exits(0, "");
        assert!(checkpoints(f)[0].join("newer").exists());
    });
}
