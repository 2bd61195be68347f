//! What the report says of the checkout.

use super::{SAVED, during, on_a_terminal};
use crate::common::*;

const WATCHED: &str = "--watch --snapshot $W/saved";

fn with_a_terminal(test: impl Fn(&Fixture)) {
    if have_programs(&["script"]) {
        each_user(|f| {
            f.git_init();
            test(f);
        });
    }
}

/// The command at the end of the report's line that starts with `words`.
fn command_after<'a>(report: &'a str, words: &str) -> &'a str {
    let line = report.lines().find(|line| line.starts_with(&format!("inbounds: {words}")));
    line.unwrap_or_else(|| panic!("{report}")).rsplit(": ").next().unwrap()
}

#[test]
fn it_counts_the_changes_and_names_what_can_run_later() {
    with_a_terminal(|f| {
        let inside = "echo more >>src/main; git commit -qam work; rm conf/app; touch .envrc new";
        let report = on_a_terminal(f, WATCHED, inside, "");
        let expected = [
            "inbounds: files: 2 added, 1 modified, 1 deleted",
            "inbounds: git: main (1 new commit)",
            "inbounds: can run later, outside the sandbox: .envrc",
        ];
        assert_eq!(report.lines().take(3).collect::<Vec<_>>(), expected);
    });
}

#[test]
fn its_commands_work_as_they_are_printed() {
    with_a_terminal(|f| {
        let report = on_a_terminal(f, WATCHED, "echo changed >src/main", "");
        assert!(f.sh(command_after(&report, "to see")).exits(1, "").out.contains("src/main"));
        f.ok(command_after(&report, "to take back"));
        assert_eq!(f.read("src/main"), "code");
    });
}

/// Runs a command that commits, waits for a checkpoint, and then does `harm`. Gives the remedy.
fn remedy_after(f: &Fixture, flags: &str, harm: &str) -> String {
    let inside =
        format!("echo work >src/main; git commit -qam work; echo yes >done; pause; {harm}");
    let outside = format!("{SAVED}; await saved done yes");
    let flags = format!("{WATCHED} --checkpoint-every 200ms {flags}");
    command_after(&on_a_terminal(f, &flags, &inside, &outside), "much was deleted").to_owned()
}

const STATE: &str = "git fsck; git log -1 --format=%s; cat src/main";

#[test]
fn after_a_large_deletion_it_names_the_last_checkpoint_before() {
    with_a_terminal(|f| {
        f.ok("touch 1 2 3 4 5 6");
        let remedy = remedy_after(f, "", "rm -rf .git/objects src [1-6]");
        let diff = || f.sh("inbounds diff --store $W/saved").exits(1, "").out;
        assert!(diff().ends_with(&format!("to go back to before that: {remedy}")), "{}", diff());
        f.ok(&remedy);
        assert_eq!(f.ok(&format!("ls [1-6] | wc -l; {STATE}")), "6\nwork\nwork");
        assert!(!diff().contains("Much was deleted"), "{}", diff());
    });
}

#[test]
fn the_remedy_for_a_few_lost_paths_keeps_later_work() {
    with_a_terminal(|f| {
        let remedy = remedy_after(f, "", "rm -rf .git/objects src; echo later | tee new conf/app");
        assert!(remedy.ends_with(" -- .git src"), "{remedy}");
        f.ok(&remedy);
        assert_eq!(f.ok(&format!("{STATE} new conf/app")), "work\nwork\nlater\nlater");
    });
}

#[test]
fn a_repository_that_was_made_anew_counts_as_deleted() {
    with_a_terminal(|f| {
        let harm = "git init -q fresh; git -C fresh commit -q --allow-empty -m fresh
            for part in objects refs logs index; do rm -rf .git/$part; mv fresh/.git/$part .git; done; rm -rf fresh";
        let inside = format!("echo work >src/main; git commit -qam work; pause; {harm}");
        let outside = format!("{SAVED}; await saved .git/refs/heads/main $(git rev-parse HEAD)");
        f.ok(command_after(&on_a_terminal(f, WATCHED, &inside, &outside), "much was deleted"));
        assert_eq!(f.ok(STATE), "work\nwork");
    });
}

#[test]
fn rewriting_history_is_no_deletion() {
    with_a_terminal(|f| {
        for inside in
            ["git commit -q --amend -m other", "git reflog expire --expire=all --all; git gc -q"]
        {
            let report = on_a_terminal(f, WATCHED, &format!("{inside}; date +%N >new"), "");
            assert!(report.ends_with(&f.expand("inbounds undo --store $W/saved")), "{report}");
        }
    });
}

#[test]
fn the_remedy_brings_back_the_commits_of_every_work_tree() {
    with_a_terminal(|f| {
        f.ok("mv $R $W/main; cd $W/main; git worktree add -q $R; git worktree add -q -b team/other $W/other
            cd $W/other; git commit -q --allow-empty -m others; echo draft >notes");
        f.ok(&remedy_after(f, "--preset git", "rm -rf $W/main/.git 2>/dev/null; echo later >new"));
        assert_eq!(f.ok(&format!("{STATE} new")), "work\nwork\nlater");
        assert_eq!(f.ok("cd $W/other; git log -1 --format=%s; git status -s"), "others\n?? notes");
    });
}

#[test]
fn the_remedy_works_from_another_directory() {
    with_a_terminal(|f| {
        f.ok("mkdir 'a b'; cd 'a b'; touch 1 2 3 4 5 6");
        f.write("$W/launch", format!("cd src; exec ib {WATCHED} -- rm -rf '../a b'"));
        let report = f.ok("SHELL=/bin/sh script -qec 'sh $W/launch' /dev/null").replace('\r', "");
        f.ok(&format!("cd src; {}", command_after(&report, "much was deleted")));
        assert!(f.path("a b/6").exists());
    });
}

#[test]
fn its_commands_name_the_snapshot_if_another_run_has_overlapped() {
    with_a_terminal(|f| {
        let other = format!("ib {WATCHED} -- touch others");
        let report = on_a_terminal(f, WATCHED, "echo changed >src/main; pause", &other);
        assert!(f.sh(command_after(&report, "to see")).exits(1, "").out.contains("src/main"));
        f.ok(command_after(&report, "to go back to before the run"));
        assert_eq!(f.read("src/main"), "code");
    });
}

#[test]
fn it_stays_short_however_much_happened() {
    with_a_terminal(|f| {
        let inside = "for n in $(seq 30); do mkdir d$n; touch d$n/.envrc; git branch b$n; done";
        let report = on_a_terminal(f, WATCHED, inside, "");
        assert_eq!(report.lines().count(), 5, "{report}");
        assert_eq!(report.matches(" and 26 more\n").count(), 2, "{report}");
    });
}

#[test]
fn there_is_none_if_nothing_changed() {
    with_a_terminal(|f| {
        assert_eq!(on_a_terminal(f, WATCHED, "touch src/main; echo ran", ""), "ran")
    });
}

#[test]
fn there_is_none_without_a_terminal_and_diff_has_the_findings() {
    each_user(|f| {
        let outside = "sed -i s/a/b/ conf/app; await mounted $R/conf/app";
        let flags = format!("{WATCHED} --protect conf/app");
        assert_eq!(during(f, &flags, "touch .envrc; pause", outside).exits(0, "").err, "");
        let diff = f.json("inbounds diff --store $W/saved --json || test $? = 1");
        assert_eq!(diff["displaced"], serde_json::json!([f.path("conf/app")]));
    });
}

#[test]
fn diff_repeats_the_watchers_warnings() {
    each_user(|f| {
        let flags = format!("{WATCHED} --protect conf/app");
        during(f, &flags, "pause", "ln -sf ../src/main conf/app").exits(0, "did not hold");
        f.sh("inbounds diff --store $W/saved").exits(1, "conf/app was replaced from outside");
    });
}
