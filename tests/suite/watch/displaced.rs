//! Rules whose paths the host replaces during a run.

use super::{during, on_a_terminal, with_overlays};
use crate::common::*;

const WITH_MOUNTS: &[&str] = &["full", "mounts"];

/// With `--watch`, `inside` prints `kept` after the host has run `replace`. Without the flag the
/// rule is lost, and it prints `lost`.
fn is_put_back(f: &Fixture, rule: &str, replace: &str, inside: &str, [kept, lost]: [&str; 2]) {
    let (path, inside) = (rule.rsplit(' ').next().unwrap(), format!("pause; {inside}"));
    let outside = format!("{replace}; await mounted {path}");
    let watched = during(f, &format!("--watch {rule}"), &inside, &outside).exits(0, "");
    assert_eq!((watched.out.as_str(), watched.err.as_str()), (kept, ""));
    assert_eq!(during(f, rule, &inside, replace).exits(0, "").out, lost, "the control");
}

#[test]
fn a_protected_file_that_an_editor_moves_aside_is_protected_again() {
    each_mode(WITH_MOUNTS, |f| {
        let save = "mv conf/app conf/app~; echo newer >conf/app";
        is_put_back(
            f,
            "--protect $R/conf/app",
            save,
            "cat conf/app; op append conf/app",
            ["newer\nEROFS", "newer\nok"],
        );
    });
}

#[test]
fn a_hidden_file_in_a_protected_directory_returns_with_it() {
    each_user(|f| {
        let replace = "cp -r conf new; rm -r conf; mv new conf; await mounted $R/conf/app";
        let inside = "pause; cat conf/app; op create conf/other";
        let ran = during(f, "--watch --protect conf --hide conf/app", inside, replace);
        assert_eq!(ran.exits(0, "").out, "EROFS");
    });
}

#[test]
fn a_rule_is_put_back_each_time() {
    each_user(|f| {
        let saves =
            "for _ in $(seq 20); do sed -i s/a/a/ conf/app; await mounted $R/conf/app; done";
        let ran = during(f, "--watch --protect conf/app", "pause; op append conf/app", saves);
        assert_eq!(ran.exits(0, "").out, "EROFS");
    });
}

#[test]
fn scratch_space_in_the_root_is_private_again() {
    each_user(|f| {
        let inside = "ls conf; op create conf/new";
        let replace = "rm -r conf; mkdir conf; touch conf/hosts";
        is_put_back(f, "--scratch $R/conf", replace, inside, ["ok", "hosts\nok"]);
    });
}

#[test]
fn overlaid_hooks_that_are_replaced_turn_read_only() {
    with_overlays(&["full"], |f| {
        let replace = "rm -r .git/hooks; mkdir .git/hooks";
        is_put_back(
            f,
            "--overlay $R/.git/hooks",
            replace,
            "op create .git/hooks/pre-commit",
            ["EROFS", "ok"],
        );
    });
}

#[test]
fn rules_are_put_back_under_explain() {
    each_user(|f| {
        let outside = "sed -i s/a/b/ conf/app; await mounted $R/conf/app";
        let ran =
            during(f, "--watch --explain --protect conf/app", "pause; op append conf/app", outside);
        assert_eq!(ran.exits(0, "conf/app").out, "EROFS");
    });
}

#[test]
fn rules_are_put_back_without_inotify() {
    each_user(|f| {
        f.write("$W/inside", format!("{}\npause; op append conf/app", super::FUNCTIONS));
        let host = without::calls(&[libc::SYS_inotify_init1], libc::EMFILE);
        let launch = format!("{host} ib --watch --protect conf/app -- sh $W/inside");
        let ran = super::alongside(f, &launch, "sed -i s/a/b/ conf/app; await mounted $R/conf/app");
        assert_eq!(ran.exits(0, "").out, "EROFS");
    });
}

#[test]
fn a_symlink_above_a_rule_is_not_followed_and_draws_a_warning() {
    each_user(|f| {
        let outside = "rm -r conf; echo other >src/app; ln -s src conf";
        let ran = during(f, "--watch --hide conf/app", "pause; cat src/app", outside);
        assert_eq!(
            ran.exits(0, "conf/app was replaced from outside, and its rule did not hold").out,
            "other"
        );
    });
}

#[test]
fn the_report_names_each_displaced_rule_and_its_fate() {
    if !have_programs(&["script"]) {
        return;
    }
    each_user(|f| {
        let outside = "sed -i s/a/b/ conf/app $O/file; rm -r src; await mounted $R/conf/app";
        let flags = "--watch --hide conf/app --protect src --write $O/file --write $O/dir";
        let expected = "inbounds: replaced from outside, and restricted again: conf/app\n\
            inbounds: removed from outside: src\n\
            inbounds: replaced from outside, so later writes there were refused or lost: $O/file";
        assert_eq!(on_a_terminal(f, flags, "pause", outside), f.expand(expected));
    });
}

#[test]
fn a_displaced_grant_is_reported_in_mode_landlock_too() {
    if !have_programs(&["script"]) {
        return;
    }
    each_mode(&["landlock"], |f| {
        let shown = on_a_terminal(
            f,
            "--watch --write $O/file",
            "pause; op append $O/file",
            "sed -i s/a/b/ $O/file",
        );
        assert!(
            shown.starts_with("EACCES\n") && shown.ends_with(&f.expand("lost: $O/file")),
            "{shown}"
        );
    });
}

#[test]
fn a_protected_file_that_became_a_symlink_draws_a_warning() {
    each_user(|f| {
        let ran = during(f, "--watch --protect conf/app", "pause", "ln -sf ../src/main conf/app");
        ran.exits(0, "its rule did not hold after that: it is now a symlink");
    });
}

#[test]
fn scratch_space_outside_stays_empty_and_takes_no_writes() {
    each_user(|f| {
        let outside = "rm -r $O/dir; mkdir $O/dir; touch $O/dir/hosts; await mounted $O/dir";
        let inside = "pause; ls $O/dir; op create $O/dir/new";
        assert_eq!(
            during(f, "--watch --scratch $O/dir", inside, outside).exits(0, "").out,
            "EACCES"
        );
    });
}

#[test]
fn a_path_that_was_moved_away_and_back_is_not_reported() {
    if !have_programs(&["script"]) {
        return;
    }
    each_user(|f| {
        let outside = "mv conf aside; sleep 0.3; mv aside conf";
        let inside = "pause; op append conf/app";
        assert_eq!(on_a_terminal(f, "--watch --protect conf/app", inside, outside), "EROFS");
    });
}

#[test]
fn without_inotify_a_rule_that_is_lost_just_before_the_end_is_reported() {
    each_user(|f| {
        f.write("$W/inside", format!("{}\npause", super::FUNCTIONS));
        let host = without::calls(&[libc::SYS_inotify_init1], libc::EMFILE);
        let launch = format!("{host} ib --watch --protect conf/app -- sh $W/inside");
        let ran = super::alongside(f, &launch, "sleep 0.1; ln -sf ../src/main conf/app");
        ran.exits(0, "its rule did not hold");
    });
}
