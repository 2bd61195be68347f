//! What `undo` does to files.

use super::*;

#[test]
fn it_brings_back_the_exact_tree_and_can_be_reversed() {
    each_mode(MODES, |f| {
        prepare(f);
        f.ok(
            "echo unsaved >>src/main; echo '*.db' >.gitignore; echo rows >local.db; ln -s src link
            mkdir empty; echo x >tool; chmod 4755 tool; run true",
        );
        let before = state(&f.root);
        f.ok("run 'git commit -qam junk; git clean -qfd -e .inbounds-tmp; rm local.db; git checkout -qb side
            chmod +x conf/app; echo x >.envrc; mkdir -p new/deep; touch new/deep/f'");
        let after = state(&f.root);
        let undo = f.sh("inbounds undo").exits(0, "");
        assert!(undo.out.ends_with("Restored 6 files. Removed 2 files. Reset 3 refs."), "{undo:?}");
        assert_state(&f.root, &before, "undone");
        assert!(f.ok("inbounds diff >&2; inbounds undo").starts_with("Nothing to undo"));
        f.ok(way_back(&undo.err));
        assert_state(&f.root, &after, "reversed");
    });
}

#[test]
fn it_copes_with_changed_types_and_closed_modes() {
    each_checkout(|f| {
        f.ok("mkdir fixed; echo x >fixed/f; echo x >pipe; chmod 555 fixed");
        let (before, outside) = (state(&f.root), snapshot(&f.outside));
        f.ok(
            "run 'rm -r src/main conf pipe; mkdir src/main; echo part >src/main/part; ln -s $O conf
            mkfifo pipe; echo edit >fixed/f; chmod 0 src/main/part src/main src .git .'",
        );
        // The fixture starts each script in the root.
        let undo =
            f.command("inbounds").args(["undo", "--root"]).arg(&f.root).current_dir("/").output();
        assert!(undo.as_ref().unwrap().status.success(), "{undo:?}");
        assert_state(&f.root, &before, "");
        assert_eq!(snapshot(&f.outside), outside);
        assert_eq!(f.ok(&format!("cat {STORE}/*/*.backup/src/main/part")), "part");
    });
}

#[test]
fn a_missing_root_comes_back_and_its_hooks_are_listed() {
    each_checkout(|f| {
        f.ok("run true");
        let mut before = state(&f.root);
        before.retain(|path, _| !path.starts_with(".git/hooks"));
        assert!(f.ok("rm -rf $R; inbounds undo").ends_with("Left alone: .git/hooks"));
        assert_state(&f.root, &before, "");
    });
}

#[test]
fn a_leftover_write_ahead_log_does_not_delete_the_rows_again() {
    if !have_programs(&["python3"]) {
        return;
    }
    one_checkout(|f| {
        // Leaving without closing the database keeps its log, as a killed server would.
        f.write(
            "$W/sql",
            "import os, sqlite3, sys\ndb = sqlite3.connect('dev.db', isolation_level=None)\n\
             for line in sys.argv[2:]: rows = db.execute(line).fetchall()\nprint(rows, flush=True)\n\
             os._exit(0) if sys.argv[1] == 'killed' else db.close()",
        );
        f.ok("python3 $W/sql whole 'pragma journal_mode=wal' 'create table t(n)' 'insert into t values (7)'");
        f.ok(r#"run 'python3 $W/sql killed "delete from t"'; test -s dev.db-wal; inbounds undo"#);
        assert_eq!(f.ok("python3 $W/sql whole 'select n from t'"), "[(7,)]");
    });
}

#[test]
fn make_rebuilds_from_a_restored_file_and_other_files_are_not_touched() {
    if !have_programs(&["make"]) {
        return;
    }
    one_checkout(|f| {
        f.write("Makefile", "target/out: src/main\n\tcp src/main target/out\n");
        let untouched = snapshot(&f.path("conf"));
        f.ok(
            "tag target; run 'echo broken >src/main; make -s'; sleep 0.05; inbounds undo; make -s",
        );
        assert_eq!(f.read("target/out"), "code");
        assert_eq!(snapshot(&f.path("conf")), untouched);
    });
}

#[test]
fn a_restored_file_shares_nothing_with_the_old_one_or_with_the_snapshot() {
    each_checkout(|f| {
        f.ok(
            "run 'echo new >src/main; chmod 600 conf/app'; ln src/main conf/app $O; inbounds undo",
        );
        assert_eq!(
            f.ok("cat $O/main; stat -c %a $O/app; stat -c %h src/main conf/app"),
            "new\n600\n1\n1"
        );
    });
}

#[test]
fn what_was_not_saved_is_left_alone_and_listed() {
    each_checkout(|f| {
        f.ok("mkdir node_modules; echo secret >.env; echo hook >.git/hooks/mine");
        f.ok("run 'rm src/main; echo new >node_modules/f; tag web/target; touch web/a; mkfifo pipe' --hide .env");
        let said = f.ok("inbounds undo");
        assert!(said.ends_with("Left alone: .env, node_modules, pipe, web/target"), "{said}");
        let kept =
            f.ok("test ! -e web/a; cat .env node_modules/f .git/hooks/mine src/main; ls web");
        assert_eq!(kept, "secret\nnew\nhook\ncode\ntarget");
        assert!(f.ok("inbounds diff >&2; inbounds undo").starts_with("Nothing to undo"));
    });
}

#[test]
fn a_cache_in_a_files_place_is_kept_and_the_undo_says_that_it_failed() {
    each_checkout(|f| {
        f.ok("run 'rm src/main conf/app; tag src/main; echo work >src/main/f'");
        f.sh("inbounds undo")
            .exits(125, "src/main: something that the backup lacks is in its place");
        assert_eq!(f.ok("cat src/main/f conf/app"), "work\nsetting");
        assert_eq!(f.ok("mv src/main $O; inbounds undo >&2; cat src/main"), "code");
    });
}

#[test]
fn a_file_that_was_saved_while_it_changed_is_restored_with_a_warning() {
    one_checkout(|f| {
        f.ok(&format!(
            "run 'rm src/main'; printf 'changing\\tsrc/main\\n' | tee -a {STORE}/*/*.left-out"
        ));
        f.sh("inbounds undo").exits(0, "src/main changed while it was saved");
        assert_eq!(f.read("src/main"), "code");
    });
}

#[test]
fn without_the_list_of_what_was_left_out_it_removes_nothing() {
    one_checkout(|f| {
        f.ok(&format!("echo secret >.env; run true --hide .env; rm {STORE}/*/*.left-out"));
        f.sh("inbounds undo").exits(125, "which lists what the snapshot lacks");
        assert_eq!(f.read(".env"), "secret");
    });
}

#[test]
fn named_paths_alone_go_back_and_so_does_the_reversal() {
    each_checkout(|f| {
        f.ok("mkdir -p a/b; echo 1 >'a/b/o n e'; echo 2 >a/b/two");
        f.ok("run 'rm -r a; echo edit >src/main; touch src/new; git commit -qam edit'");
        let undo = f.sh("cd src; inbounds undo '../a/b/o n e' new");
        assert_eq!(
            f.ok("ls a/b src | xargs; git log -1 --format=%s"),
            "a/b: o n e src: main\nedit"
        );
        f.ok(&format!("echo later >conf/app; cd src; {}", way_back(&undo.err)));
        assert_eq!(f.ok("test ! -e 'a/b/o n e'; cat src/new conf/app"), "later");
        assert_eq!(f.ok("inbounds undo . >&2; cat src/main; git log -1 --format=%s"), "code\nedit");
    });
}

#[test]
fn a_dry_run_changes_neither_the_checkout_nor_the_store() {
    each_checkout(|f| {
        f.ok("run 'rm src/main; chmod 0 conf'");
        let state_of_all = || f.ok("find $R $HOME -printf '%p %m %C@\n' 2>&1 || true");
        let before = state_of_all();
        assert!(f.ok("inbounds undo --dry-run").contains("\n  D src/main"));
        assert_eq!(state_of_all(), before);
    });
}

#[test]
fn it_goes_back_to_any_snapshot_and_by_default_to_the_latest_launch() {
    one_checkout(|f| {
        f.ok("run 'echo 1 >src/main'; run 'echo 2 >src/main'; inbounds undo");
        assert_eq!(f.read("src/main"), "1");
        let ids = listed(f, "id");
        assert_eq!(
            f.ok(&format!("inbounds undo --to {} >&2; cat src/main", &ids[0][..23])),
            "code"
        );
        assert_eq!(f.ok("inbounds undo >&2; cat src/main"), "1");
    });
}

#[test]
fn an_up_to_date_checkpoint_becomes_the_backup() {
    one_checkout(|f| {
        f.ok("run 'rm src/main' --watch");
        let ids = listed(f, "id");
        assert!(way_back(&f.sh("inbounds undo").err).ends_with(&ids[1]));
        assert_eq!(
            (listed(f, "id"), listed(f, "kind")),
            (ids, vec!["launch".into(), "backup".into()])
        );
    });
}

/// Starts a run that lasts until `$O/stop` exists.
fn in_background(flags: &str) -> String {
    format!(
        "trap 'touch $O/stop' EXIT
        run 'rm src/main; until test -e $O/stop; do sleep 0.01; done' {flags} >/dev/null 2>&1 &
        while test -e src/main && kill -0 $!; do sleep 0.01; done"
    )
}

#[test]
fn during_a_watched_run_it_needs_paths() {
    one_checkout(|f| {
        let script =
            "inbounds undo || echo $?; test ! -e src/main; inbounds undo src >&2; cat src/main";
        let ran = f.sh(&format!("{}; {script}; touch $O/stop; wait", in_background("--watch")));
        assert_eq!(ran.exits(0, "a watched run is going on").out, "125\ncode");
    });
}

#[test]
fn after_overlapping_runs_it_asks_for_an_id() {
    one_checkout(|f| {
        f.ok(&format!("{}; run 'rm conf/app'; touch $O/stop; wait", in_background("")));
        f.sh("inbounds undo").exits(125, "overlapped another, so choose a snapshot with --to");
        assert!(!f.path("conf/app").exists());
        f.ok(&format!("inbounds undo --to {}; cat src/main conf/app", listed(f, "id")[0]));
    });
}

#[test]
fn any_depth_is_restored_and_removed_with_few_descriptors() {
    each_checkout(|f| {
        let nest = "for n in $(seq 60); do mkdir $long; cd -P $long; done; echo x >f";
        f.write("$W/nest", format!("long=$(printf n%.0s $(seq 100)); mkdir $1; cd $1; {nest}"));
        f.ok("bash $W/nest old; run 'rm -r old; bash $W/nest new'; ulimit -n 100; inbounds undo");
        assert_eq!(f.ok("test ! -e new; find old -name f -printf '%d %s'"), "61 2");
    });
}

#[test]
fn root_gives_restored_files_their_owners() {
    as_root(&["full"], |f| {
        prepare(f);
        f.ok(
            "ln -s main src/link; chown -hR 7:8 src; chmod 777 src; run 'rm -r src'; inbounds undo",
        );
        assert_eq!(f.ok("stat -c %u:%g src src/main src/link | xargs"), "7:8 7:8 7:8");
    });
}

#[test]
fn it_says_so_when_a_path_that_was_left_out_is_gone() {
    one_checkout(|f| {
        f.ok("mkdir node_modules; touch node_modules/m; run 'mv node_modules moved'");
        f.sh("inbounds undo").exits(0, "node_modules is gone, and the snapshot has no copy");
    });
}

#[test]
fn it_refuses_while_a_watched_run_is_going_on_in_a_directory_above_or_beneath() {
    one_checkout(|f| {
        for (watched, undone) in [("src", "."), (".", "src")] {
            let ran = f.sh(&format!(
                "(cd {undone}; run true)
                (cd {watched}; run \"touch $R/src/live; until test -e $W/done; do sleep 0.01; done\" --watch) &
                until test -e src/live; do sleep 0.01; done
                (cd {undone}; inbounds undo) || echo $?; touch $W/done; wait $!; rm src/live $W/done"
            ));
            assert_eq!(ran.exits(0, "a watched run is going on in").out.trim(), "125");
        }
    });
}

#[test]
fn it_waits_for_the_last_checkpoint_of_a_run_that_was_killed() {
    one_checkout(|f| {
        f.ok("run 'touch junk; exec sleep 60' --watch --kill-leftovers &
            until test -e junk; do sleep 0.01; done; kill -9 $!; wait $! || true
            inbounds undo; test ! -e junk");
    });
}
