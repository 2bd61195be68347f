//! When checkpoints are taken.

use super::{FUNCTIONS, SAVED, during};
use crate::common::*;

const WATCHED: &str = "--watch --snapshot $W/saved";

fn checkpoints(f: &Fixture) -> usize {
    f.ok("find $W/saved -name '*.checkpoint'").lines().count()
}

/// Runs a script with a tmpfs of this size as the store.
fn on_a_small_disk(f: &Fixture, size: &str, script: &str) -> Ran {
    let mount = format!("mount -t tmpfs -o size={size} tmpfs $W/saved");
    f.write("$W/functions", FUNCTIONS);
    f.write("$W/script", format!(". $W/functions; {SAVED}; {mount}\n{script}"));
    f.sh("mkdir $W/saved; unshare -m sh -e $W/script")
}

#[test]
fn the_end_of_a_run_is_saved() {
    each_mode(MODES, |f| {
        during(f, WATCHED, "echo last >src/main; exit 7", "").exits(7, "");
        assert_eq!(checkpoints(f), 1);
        f.ok(&format!("{SAVED}; saved src/main last"));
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
            format!("{SAVED}; await saved $W/main/.git/refs/heads/team/task $(git rev-parse HEAD)");
        during(f, &format!("{WATCHED} --preset git"), inside, &outside).exits(0, "");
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
        // The watcher looks for a commit twice a second.
        during(f, WATCHED, "rm -r .git/logs; sleep 0.8; rm -r .git/objects", "").exits(0, "");
        assert_eq!(checkpoints(f), 1);
    });
}

#[test]
fn an_unchanged_tree_makes_no_checkpoint() {
    each_user(|f| {
        during(f, &format!("{WATCHED} --checkpoint-every 100ms"), "sleep 0.3", "").exits(0, "");
        assert_eq!(checkpoints(f), 0);
    });
}

#[test]
fn never_leaves_only_the_end_of_the_run() {
    each_user(|f| {
        let inside = "touch .git/refs/heads/new; sleep 0.8; echo last >new";
        f.ok("mkdir -p .git/refs/heads");
        during(f, &format!("{WATCHED} --checkpoint-every never"), inside, "").exits(0, "");
        assert_eq!(checkpoints(f), 1);
        f.ok(&format!("{SAVED}; saved new last"));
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
            "ib {WATCHED} -- sh -c 'echo 1 >mark; head -c 3950k /dev/urandom >large'
            saved mark 1 || echo skipped
            rm large; ib {WATCHED} -- sh -c 'echo 2 >mark; head -c 3600k /dev/urandom >large'
            saved mark 2"
        );
        assert_eq!(on_a_small_disk(f, "4m", &script).exits(0, "nearly full").out, "skipped");
    });
}

#[test]
fn on_a_full_disk_old_checkpoints_go_before_a_new_one_is_skipped() {
    as_root(&["full"], |f| {
        let script = format!(
            "ib {WATCHED} --checkpoint-every 100ms -- sh -c '. $W/functions; pause' &
            trap 'touch go' EXIT; await test -s up
            for n in 1 2 3 4 5 6; do
                (head -c 240k /dev/urandom; echo; echo version $n) >$W/data; mv $W/data data
                await saved data \"version $n\"
            done
            touch go; wait $!; saved data 'version 1' || echo gone
            inbounds undo --store $W/saved >&2; ls"
        );
        assert_eq!(on_a_small_disk(f, "1m", &script).exits(0, "").out, "gone\nconf\nsrc");
    });
}

/// A script for the host. It commits while it keeps the watcher from taking a whole checkpoint, then
/// deletes the repository, and ends once that has been saved too.
const COMMIT_AND_DELETE: &str = "exec 9<$(echo $W/saved/*/.lock); flock 9
    echo work >src/main; git commit -qam work; await saved .git/refs/heads/main $(git rev-parse HEAD)
    rm -rf .git/objects; echo deleted >mark; exec 9<&-; await saved mark deleted";

#[test]
fn a_commit_that_cannot_wait_for_a_whole_checkpoint_is_saved_alone() {
    if !have_programs(&["flock"]) {
        return;
    }
    each_user(|f| {
        f.git_init();
        during(f, WATCHED, "pause", &format!("{SAVED}; {COMMIT_AND_DELETE}")).exits(0, "");
        let id = f.ok("inbounds snapshots --store $W/saved | grep 'repository only' | tail -n 1 | cut -d' ' -f1");
        // It stands for the repository alone, so the other files stay as they are.
        let undo = format!(
            "inbounds undo --store $W/saved --to {id} >&2; git fsck >&2; git log -1 --format=%s; cat mark"
        );
        assert_eq!(f.ok(&undo), "work\ndeleted");
        assert_eq!(
            f.ok(&format!("inbounds export --store $W/saved {id} $W/alone; ls -A $W/alone")),
            ".git"
        );
    });
}

#[test]
fn a_full_disk_does_not_cost_the_last_commit_before_a_deletion() {
    as_root(&["full"], |f| {
        f.git_init();
        let script = format!(
            "ib {WATCHED} -- sh -c '. $W/functions; pause; head -c 2M /dev/urandom >large' &
            trap 'touch go' EXIT; await test -s up
            {COMMIT_AND_DELETE}
            touch go; wait $!; inbounds snapshots --store $W/saved | grep -q 'repository only'"
        );
        on_a_small_disk(f, "1m", &script).exits(0, "the last checkpoint was skipped");
    });
}

#[test]
fn ctrl_c_ends_a_last_checkpoint_that_is_kept_waiting() {
    if !have_programs(&["flock"]) {
        return;
    }
    each_user(|f| {
        f.write("$W/inside", format!("{}\npause; touch new; exit 7", FUNCTIONS));
        let outside = "watcher=$(await named ib-watcher); exec 9<$(echo $W/saved/*/.lock); flock 9
            touch go; await test ! -e /proc/$(cat up)
            gone() { kill -INT $launched; ! test -e /proc/$watcher; }; await gone 2>/dev/null";
        let launch = format!("op heed-signals ib {WATCHED} -- sh $W/inside");
        super::alongside(f, &launch, outside).exits(7, "the last checkpoint may be missing");
        assert_eq!(checkpoints(f), 0);
        // The store is none the worse for it.
        during(f, WATCHED, "echo work >newer", "").exits(0, "");
        f.ok(&format!("{SAVED}; saved newer work"));
    });
}

#[test]
fn over_100_checkpoints_are_thinned_and_their_room_is_freed_but_a_runs_end_stays() {
    unprivileged(|f| {
        during(f, WATCHED, "echo end >src/main", "").exits(0, "");
        // These stand for the checkpoints of a long run. Only the second has the line `brief`.
        f.ok("echo brief >src/main; inbounds --here --snapshot $W/other -- true; cp -rn $W/other/objects-* $W/saved
            cd $W/saved/root-*; first=$(echo *Z)
            for n in $(seq 100 220); do cp $first 2199-01-01T00-00-00.${n}Z.checkpoint; done
            cp $W/other/*/*Z 2199-01-01T00-00-00.101Z.checkpoint; grep -rqx brief $W/saved");
        f.ok(&format!("echo code >src/main; ib {WATCHED} -- touch new"));
        assert_eq!(checkpoints(f), 82);
        f.ok("inbounds export $(ls $W/saved/*/*.checkpoint | head -n 1) $W/end; grep -x end $W/end/src/main");
        assert_eq!(f.ok("grep -rx brief $W/saved | wc -l"), "0");
    });
}
