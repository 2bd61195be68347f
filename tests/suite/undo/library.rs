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
        let before = state(&f.root);
        turn("echo junk >src/main; git commit -qam junk");
        let (history, after) =
            (History::open(f.path("$W/store"), &f.root).unwrap(), state(&f.root));
        let undo = history.undo(None, &[]).unwrap();
        assert_eq!((undo.reverted.changes.len(), undo.reverted.refs.len()), (1, 1));
        assert_state(&f.root, &before, "undone");
        fs::write(f.path("$O/free"), "").unwrap();
        assert_eq!(history.undo(None, &[]).unwrap().backup, None);
        history.undo(Some(&undo.backup.unwrap()), &[]).unwrap();
        assert_state(&f.root, &after, "reversed");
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
