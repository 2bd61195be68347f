//! The record of runs, and which of them `diff` and `undo` are about.

use super::*;
use serde_json::json;

fn runs(f: &Fixture) -> Vec<Value> {
    f.json("inbounds runs --json")["runs"].as_array().unwrap().clone()
}

#[test]
fn the_list_has_each_runs_status_and_what_it_changed() {
    one_checkout(|f| {
        f.ok("watched 'commit 1; commit 2 new; exit 3' || true; touch mine; watched true; run 'git tag v1'");
        let table = f.ok("inbounds runs | sed -E 's/[0-9]+ seconds? ago|[0-9]+s /T /g; s/ +/ /g'");
        let rows = "1 T T sh 3 2 files, 2 commits\n2 T T sh 0 nothing\n3 T - sh - 1 ref";
        assert_eq!(table, format!("RUN STARTED TOOK PROGRAM STATUS CHANGED\n{rows}"));
        let (runs, ids) = (runs(f), listed(f, "id"));
        let fields = |run: &Value| {
            json!(["number", "program", "status", "files", "commits"].map(|key| &run[key]))
        };
        assert_eq!(fields(&runs[0]), json!([1, "sh", 3, 2, 2]));
        assert_eq!(fields(&runs[2]), json!([3, "sh", null, 0, 0]));
        assert_eq!((&runs[0]["before"], &runs[2]["after"]), (&json!(ids[0]), &Value::Null));
        f.ok(&format!("inbounds export {} $O/end; test ! -e $O/end/mine", runs[0]["after"]));
        assert_eq!(f.read("$O/end/new"), "2");
    });
}

#[test]
fn one_run_of_three_goes_back_and_then_counts_no_more() {
    each_checkout(|f| {
        f.ok("for n in 1 2 3; do watched \"touch run$n\"; touch mine$n; done");
        assert_eq!(changed_paths(f, "--run 2"), ["run2"]);
        let said = f.ok("inbounds undo --run=2");
        assert_eq!(f.ok("echo run* mine*"), "run1 run3 mine1 mine2 mine3");
        assert!(f.ok("inbounds diff --run 2").contains("Nothing to take back"));
        assert!(f.ok("inbounds undo --run 2").starts_with("Nothing to undo in run 2"));
        assert_eq!(after(&said, "Later work stays: "), "mine2, mine3, run3");
        f.ok(after(&said, "To drop that too: "));
        assert_eq!(f.ok("echo run* mine*"), "run1 mine1");
    });
}

#[test]
fn a_second_undo_goes_no_further_and_keeps_what_came_after_the_first() {
    for launcher in ["run", "watched"] {
        one_checkout(|f| {
            f.ok(&format!(
                "{launcher} 'touch a'; {launcher} 'touch b'; inbounds undo; touch c; inbounds undo"
            ));
            assert_eq!(f.ok("echo ?"), "a c");
        });
    }
}

#[test]
fn a_run_that_was_not_watched_lasts_until_the_next_launch() {
    one_checkout(|f| {
        f.ok("run 'touch a'; touch b; run 'touch c'");
        f.sh("inbounds undo --run 1")
            .exits(0, "not watched, so all that changed until the next launch");
        assert_eq!(f.ok("echo ?"), "c");
    });
}

#[test]
fn what_the_next_launch_did_not_save_is_listed() {
    one_checkout(|f| {
        f.ok("run 'echo junk | tee src/main conf/app'; run true --protect conf");
        assert!(f.ok("inbounds undo --run 1").ends_with("Left alone: conf"));
        assert_eq!(f.ok("cat src/main conf/app"), "code\njunk");
    });
}

#[test]
fn a_run_that_changed_nothing_points_to_the_last_one_that_did() {
    one_checkout(|f| {
        f.ok("watched 'rm src/main'; watched true; watched true");
        assert_eq!(after(&f.ok("inbounds diff"), "was run 1: "), "inbounds diff --run 1");
        f.ok(after(&f.ok("inbounds undo; test ! -e src/main"), "was run 1: "));
        assert_eq!(f.read("src/main"), "code");
    });
}

#[test]
fn a_command_that_never_started_is_no_run() {
    each_checkout(|f| {
        f.ok("watched 'rm src/main'");
        for flags in ["", "--watch"] {
            f.sh(&format!("ib --snapshot {STORE} {flags} -- no-such-program")).exits(127, "");
            f.sh(&format!("ib --snapshot {STORE} {flags} -- conf/app")).exits(126, "");
        }
        assert_eq!(f.ok("inbounds undo >&2; cat src/main; run true"), "code");
        assert_eq!(runs(f).iter().map(|it| &it["number"]).collect::<Vec<_>>(), [1, 2]);
    });
}

#[test]
fn the_latest_run_that_holds_the_working_directory_counts() {
    one_checkout(|f| {
        f.ok("(cd src; watched 'touch inner'); watched 'touch src/outer'; cd src; inbounds undo");
        assert_eq!(f.ok("ls src | xargs"), "inner main");
        f.ok("watched 'touch src/outer'; cd src; watched 'touch latest'; inbounds undo");
        assert_eq!(f.ok("ls src | xargs"), "inner main outer");
    });
}

#[test]
fn another_directory_at_the_same_path_does_not_inherit_the_runs() {
    one_checkout(|f| {
        if !have("birth times", f.ok("stat -c %W .") != "0") {
            return;
        }
        f.ok("watched 'rm src/main'");
        let id = &listed(f, "id")[0];
        f.ok("cd /; mv $R $W/old; mkdir $R; touch $R/mine");
        f.sh("inbounds undo").exits(125, "were in another directory at that path");
        assert_eq!(f.ok(&format!("inbounds undo --to {id} src >&2; cat mine src/main")), "code");
    });
}

#[test]
fn a_watched_run_without_a_snapshot_from_its_end_needs_an_id() {
    one_checkout(|f| {
        // After a power cut, the record has nothing but the launch.
        f.ok(&format!("watched 'rm src/main'; sed -i '/launched/!d' {STORE}/*/.log; touch mine"));
        f.sh("inbounds diff").exits(1, "has no snapshot from its end");
        let said = f.sh("inbounds undo").exits(125, "cannot tell its changes from later work").err;
        // A later run that is going on changes nothing about that.
        let script = "trap 'touch $O/stop' EXIT
            watched 'touch up; until test -e $O/stop; do sleep 0.01; done' &
            until test -e up; do sleep 0.01; done
            inbounds undo --run 1 mine || echo $?; touch $O/stop; wait; ls mine";
        assert_eq!(f.ok(script), "125\nmine");
        assert_eq!(f.ok(&format!("{} >&2; cat src/main", after(&said, "run: "))), "code");
    });
}

#[test]
fn after_an_interruption_the_way_back_leads_to_before_the_first_attempt() {
    if !have_programs(&["strace"]) {
        return;
    }
    each_checkout(|f| {
        let before = checkout(f);
        f.ok("watched 'commit junk; commit junk conf/app; touch new'");
        let junk = checkout(f);
        let first =
            f.sh("strace -f -o /dev/null -P $R/src -e inject=/^renameat:signal=KILL inbounds undo");
        assert_eq!(f.ok("test ! -e new; cat src/main; subject"), "junk\njunk", "{first:?}");
        let second = f.sh("inbounds undo").exits(0, "");
        assert_same(&checkout(f), &before, "undone");
        assert_eq!(way_back(&second.err), way_back(&first.err));
        f.ok(way_back(&second.err));
        assert_same(&checkout(f), &junk, "reversed");
    });
}
