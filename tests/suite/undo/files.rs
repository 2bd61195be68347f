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
        let before = checkout(f);
        f.ok("run 'git commit -qam junk; git clean -qfd -e .inbounds-tmp; rm local.db; git checkout -qb side
            chmod +x conf/app; echo x >.envrc; mkdir -p new/deep; touch new/deep/f'");
        let after = checkout(f);
        let undo = f.sh("inbounds undo").exits(0, "");
        let lines: Vec<&str> = undo.out.lines().skip(1).map(str::trim).collect();
        let refs = ["reset     HEAD (git)", "reset     main (git)", "removed   side (git)"];
        assert_eq!(lines[..5], [&refs[..], &["removed   .envrc", "restored  .gitignore"]].concat());
        assert_same(&checkout(f), &before, "undone");
        assert!(f.ok("inbounds diff >&2; inbounds undo").starts_with("Nothing to undo"));
        f.ok(way_back(&undo.err));
        assert_same(&checkout(f), &after, "reversed");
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
        f.ok(&format!("inbounds export {STORE}/*/*.backup $O/saved; chmod u+x $O/saved; chmod -R u+rwx $O/saved"));
        assert_eq!(f.read("$O/saved/src/main/part"), "part");
    });
}

#[test]
fn a_missing_root_comes_back_and_its_hooks_are_listed() {
    each_checkout(|f| {
        f.ok("run true");
        let mut before = state(&f.root);
        before.retain(|path, _| !path.starts_with(".git/hooks"));
        let refusal =
            f.sh("cd /; rm -rf $R; inbounds undo --root $R").exits(125, "has been removed").err;
        let undo = f.command("sh").args(["-c", after(&refusal, "run: ")]).current_dir("/").output();
        assert!(undo.as_ref().unwrap().stdout.ends_with(b"Left alone: .git/hooks\n"), "{undo:?}");
        assert_state(&f.root, &before, "");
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
        f.ok("tag target; echo secret >.env; echo hook >.git/hooks/mine");
        f.ok("run 'rm src/main; echo new >target/f; tag web/target; touch web/a; mkfifo pipe' --hide .env");
        let said = f.ok("inbounds undo");
        assert!(said.ends_with("Left alone: .env, pipe, target, web/target"), "{said}");
        let kept = f.ok("test ! -e web/a; cat .env target/f .git/hooks/mine src/main; ls web");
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
    if !have_programs(&["strace"]) {
        return;
    }
    one_checkout(|f| {
        // Each read is slow enough for the writer to get in between.
        f.ok("trap 'touch $O/stop' EXIT; (until test -e $O/stop; do echo line >>src/main; done) &
            strace -f -o /dev/null -P $R/src/main -e inject=read,pread64:delay_exit=200000 run true
            touch $O/stop; wait; rm src/main");
        f.sh("inbounds undo").exits(0, "src/main changed while it was saved");
        assert!(f.read("src/main").starts_with("code"));
    });
}

#[test]
fn without_the_list_of_what_was_left_out_it_removes_nothing() {
    one_checkout(|f| {
        f.ok("echo secret >.env; run 'touch new' --hide .env");
        let path = &listed(f, "path")[0];
        f.ok(&format!("grep -q '\\.env' {path}; sed -i '/\\.env/d' {path}"));
        f.sh("inbounds undo").exits(125, "damaged");
        assert_eq!(f.ok("cat .env new"), "secret");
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
fn it_goes_back_and_forth_to_any_snapshot() {
    one_checkout(|f| {
        f.ok("run 'echo 1 >src/main'; run 'echo 2 >src/main'; inbounds undo");
        assert_eq!(f.read("src/main"), "1");
        let ids = listed(f, "id");
        assert_eq!(
            f.ok(&format!("inbounds undo --to {} >&2; cat src/main", &ids[0][..23])),
            "code"
        );
        assert_eq!(f.ok(&format!("inbounds undo --to {} >&2; cat src/main", ids[1])), "1");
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
        f.sh("inbounds undo").exits(125, "overlapped another, so undo cannot tell their changes");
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
        f.ok("tag target; run 'rm -r target src'");
        f.sh("inbounds undo").exits(0, "target is gone, and the snapshot has no copy");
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

#[test]
fn an_ignored_file_gets_its_saved_time_unless_a_build_cache_is_beside_it() {
    each_checkout(|f| {
        f.ok("echo '*.o' >.gitignore; mkdir c rust; tag rust/target
            touch -d 2001-01-01 c/a.o c/a.c rust/a.o 'c/:b.o'; run 'rm c/* rust/a.o'; inbounds undo");
        assert_eq!(f.ok("find c rust -type f ! -newermt 2002-01-01 | sort"), "c/:b.o\nc/a.o");
        assert_eq!(f.ok("cat c/a.c rust/a.o"), "");
    });
}

#[test]
fn attributes_and_hard_links_come_back() {
    if !have_programs(&["python3"]) {
        return;
    }
    each_checkout(|f| {
        let python = |call: &str| f.ok(&format!("python3 -c 'import os; print(os.{call})'"));
        python(r#"setxattr("src/main", "user.note", b"kept")"#);
        f.ok("ln src/main twin; ln src/main third; run 'rm src/main twin'; inbounds undo");
        assert_eq!(f.ok("stat -c %h src/main twin third | xargs"), "3 3 3");
        f.ok("run 'rm src/main twin third'; inbounds undo");
        assert_eq!(f.ok("stat -c %h src/main twin third | xargs"), "3 3 3");
        assert_eq!(python(r#"getxattr("twin", "user.note")"#), "b'kept'");
    });
}

#[test]
fn it_names_what_it_changed_in_a_dozen_lines_at_most() {
    one_checkout(|f| {
        let said = f.ok("run 'touch $(seq 100 129)'; inbounds undo");
        assert_eq!(said.lines().count(), 1 + 12, "{said}");
        assert!(said.ends_with("  removed   110\n  and 19 more"), "{said}");
    });
}

#[test]
fn dependencies_that_were_too_large_to_save_must_be_installed_again() {
    one_checkout(|f| {
        f.ok("mkdir node_modules; truncate -s 3G node_modules/large; watched 'touch node_modules/new new'");
        assert_eq!(changed_paths(f, ""), ["new", "node_modules"]);
        f.sh("inbounds undo").exits(0, "node_modules was too large to save");
        assert_eq!(f.ok("test ! -e new; ls node_modules | xargs"), "large new");
    });
}
