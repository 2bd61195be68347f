//! `History`, as an orchestrator uses it.

use super::*;
use inbounds::{ChangeKind, ErrorKind, History, Policy, SnapshotKind};

/// The library acts as whoever we are.
fn with_turns(test: impl Fn(&Fixture, &dyn Fn(&str))) {
    each_checkout(|f| {
        if f.is_root() == is_root() {
            let policy = Policy::new(&f.root).helper(&tools()[0]).snapshot(f.path("$W/store"));
            let plan = policy.resolve().unwrap();
            test(f, &|script| {
                let command = plan
                    .command("sh")
                    .args(["-ec", script])
                    .env("HOME", &f.home)
                    .current_dir(&f.root);
                assert!(command.spawn().unwrap().wait().unwrap().success());
            });
        }
    });
}

#[test]
fn it_tells_what_one_turn_changed() {
    with_turns(|f, turn| {
        turn("touch earlier");
        turn("rm src/main; touch .envrc; git commit -qm work --allow-empty");
        let history = History::open(f.path("$W/store"), &f.root).unwrap();
        let diff = history.diff(None, &[]).unwrap();
        let changes =
            diff.changes.iter().map(|it| (it.path.to_str().unwrap(), it.kind, it.runs_later));
        let expected =
            [(".envrc", ChangeKind::Added, true), ("src/main", ChangeKind::Deleted, false)];
        assert_eq!(changes.collect::<Vec<_>>(), expected);
        assert_eq!(diff.refs[0].after, Some(f.ok("git rev-parse main")));

        let first = &history.snapshots().unwrap()[0];
        assert_eq!((first.kind, first.program.as_deref()), (SnapshotKind::Launch, Some("sh")));
        let diff = history.diff(Some(&first.id), &["earlier".into()]).unwrap();
        assert_eq!((diff.changes.len(), diff.refs.len()), (1, 0));
    });
}

#[test]
fn it_takes_a_turn_back_and_leaves_the_caller_unconfined() {
    with_turns(|f, turn| {
        let before = checkout(f);
        turn("echo junk >src/main; git commit -qam junk");
        let (history, after) = (History::open(f.path("$W/store"), &f.root).unwrap(), checkout(f));
        let undo = history.undo(None, &[]).unwrap();
        assert_eq!((undo.reverted.changes.len(), undo.reverted.refs.len()), (1, 1));
        assert_same(&checkout(f), &before, "undone");
        fs::write(f.path("$O/free"), "").unwrap();
        assert_eq!(history.undo(None, &[]).unwrap().backup, None);
        history.undo(Some(&undo.backup.unwrap()), &[]).unwrap();
        assert_same(&checkout(f), &after, "reversed");
    });
}

#[test]
fn it_lists_the_turns_and_takes_back_an_earlier_one() {
    with_turns(|f, turn| {
        turn("touch one; echo 1 >both");
        turn("touch two; echo 2 >both; git commit -qm work --allow-empty");
        let history = History::open(f.path("$W/store"), &f.root).unwrap();
        let runs = history.runs().unwrap();
        let rows: Vec<_> = runs.iter().map(|it| (it.number, it.files, it.commits)).collect();
        assert_eq!(rows, [(1, 2, 0), (2, 2, 1)]);
        let diff = history.diff_run(1, &[]).unwrap();
        assert_eq!((diff.run, &diff.since), (Some(1), &runs[0].before));
        assert_eq!((diff.changes.len(), diff.later.len(), diff.later_refs.len()), (2, 2, 1));

        let undo = history.undo_run(1, &[], false).unwrap();
        assert!(undo.has_conflicts() && undo.conflicts == [Path::new("both")], "{undo:?}");
        assert_eq!(f.ok("ls | xargs"), "both conf src two");
        assert!(!history.undo_run(1, &[], true).unwrap().has_conflicts());
        assert_eq!(f.ok("ls | xargs; git log -1 --format=%s"), "conf src two\nwork");

        history.export(&runs[1].before, f.path("$O/saved"), &["both".into()]).unwrap();
        assert_eq!(f.ok("cd $O/saved; ls -A; cat both"), "both\n1");
        assert_eq!(history.undo_run(3, &[], false).unwrap_err().kind(), ErrorKind::Usage);
    });
}

#[test]
fn its_failures_have_a_kind() {
    with_turns(|f, turn| {
        let open = || History::open(f.path("$W/store"), &f.root);
        assert_eq!(open().unwrap_err().kind(), ErrorKind::Path);
        turn("true");
        assert_eq!(open().unwrap().undo(Some("1999"), &[]).unwrap_err().kind(), ErrorKind::Usage);
        let outside = open().unwrap().undo(None, &["../outside".into()]);
        assert_eq!(outside.unwrap_err().kind(), ErrorKind::Path);
    });
}
