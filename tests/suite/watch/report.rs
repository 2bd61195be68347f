//! What the report says of the checkout.

use super::{during, on_a_terminal};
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

#[test]
fn after_a_large_deletion_it_names_the_last_checkpoint_before() {
    with_a_terminal(|f| {
        let inside =
            "echo work >src/main; git commit -qam work; touch done; pause; rm -rf .git/objects src";
        let outside = "saved() { test -e $W/saved/*/*.checkpoint/done; }; await saved";
        let report =
            on_a_terminal(f, &format!("{WATCHED} --checkpoint-every 200ms"), inside, outside);
        let undo = command_after(&report, "much was deleted");
        let diff = || f.sh(command_after(&report, "to see")).exits(1, "").out;
        assert!(diff().ends_with(undo), "{}", diff());
        f.ok(undo);
        assert!(!diff().contains("Much was deleted"), "{}", diff());
        assert_eq!(f.ok("git fsck; git log -1 --format=%s; cat src/main"), "work\nwork");
    });
}

#[test]
fn its_commands_name_the_snapshot_if_another_run_has_overlapped() {
    with_a_terminal(|f| {
        let other = format!("ib {WATCHED} -- touch others");
        let report = on_a_terminal(f, WATCHED, "echo changed >src/main; pause", &other);
        assert!(f.sh(command_after(&report, "to see")).exits(1, "").out.contains("src/main"));
        f.ok(command_after(&report, "to take back"));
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
