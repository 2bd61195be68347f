//! `--query` inside another inbounds, whose boundary the inner one cannot loosen.
#![cfg(target_os = "linux")]

use crate::common::*;

const INNER: &str = "inbounds --root $R --mode landlock --write $O";

#[test]
fn the_answer_agrees_with_the_kernel() {
    each_mode(MODES, |f| {
        f.ok("echo x >$O/granted; touch $O/dir/locked; chmod 444 $O/dir/locked");
        let outer = "ib --write $O/dir --write $O/granted";
        for (path, operation, is_writable) in [
            ("src/main", "append", true),
            ("new", "create", true),
            ("$O/dir/new", "create", true),
            ("$O/granted", "append", true),
            ("/dev/null", "append", true),
            ("$O/dir/locked", "unlink", true),
            ("$O/file", "append", false),
            ("$O/new", "create", false),
        ] {
            let asked = f.sh(&format!("{outer} -- {INNER} --query {path}"));
            let answer = if is_writable {
                " is writable"
            } else {
                "not writable: an outer boundary refuses"
            };
            assert!(asked.exits(i32::from(!is_writable), "").out.contains(answer), "{path}");
            let done = f.ok(&format!("{outer} -- op {operation} {path}"));
            assert!(if is_writable { done == "ok" } else { is_refusal(&done) }, "{path}: {done}");
            f.ok(&format!("{INNER} --query {path}"));
        }
    });
}

#[test]
fn a_path_that_the_outer_one_protects_is_not_writable() {
    each_mode(&["full", "mounts"], |f| {
        for path in ["conf", "conf/app", "conf/new/deep"] {
            let asked = f.sh(&format!("ib --protect conf -- {INNER} --query {path}")).exits(1, "");
            assert!(asked.out.ends_with("refuses it: Read-only file system"), "{asked:?}");
        }
    });
}

#[test]
fn an_inner_opt_out_does_not_open_the_outer_boundary() {
    each_user(|f| {
        f.policy(r#"{"projects": {"$R": {"contain_writes": false}}}"#);
        let query = "inbounds --root $R --policy $W/p.json --query $O/file";
        f.ok(query);
        f.sh(&format!("ib -- {query}")).exits(1, "");
    });
}

#[test]
fn the_outer_boundary_is_found_without_its_variable() {
    each_mode(MODES, |f| {
        f.sh(&format!("ib -- env -u INBOUNDS_ROOT {INNER} --query $O/file")).exits(1, "");
    });
}

#[test]
fn asking_changes_nothing() {
    each_mode(MODES, |f| {
        // The first launch makes the temporary directory.
        f.ok("ib -- true");
        let before = [snapshot(&f.root), snapshot(&f.outside)];
        std::thread::sleep(std::time::Duration::from_millis(11));
        f.ok(&format!("for path in . src/main new $O/file; do ib --write $O/file -- {INNER} --query $path; done"));
        assert_eq!([snapshot(&f.root), snapshot(&f.outside)], before);
    });
}

#[test]
fn what_cannot_be_asked_without_effect_is_unknown() {
    each_mode(MODES, |f| {
        let query = format!("ib -- {INNER} --query $O/fifo");
        let said = f.sh(&format!("mkfifo $O/fifo; {query}")).exits(1, "").out;
        assert!(said.contains("may not be writable") && said.contains("cannot know"), "{said}");
        let answer = f.json(&format!("{query} --json || true"));
        assert_eq!((&answer["writable"], &answer["unknown"]), (&false.into(), &true.into()));
    });
}
