//! `undo` on full disks, beside mounts, and with and without Landlock.

use super::*;

/// Runs a script as root, in a mount namespace of its own.
fn with_mounts(script: &str, check: impl Fn(Ran)) {
    as_root(&["full"], |f| {
        prepare(f);
        f.write("$W/script", script);
        check(f.sh("unshare -m sh -e $W/script"));
    });
}

#[test]
fn on_a_full_disk_it_changes_nothing_until_it_may_go_without_a_backup() {
    let script = "mount -t tmpfs -o size=2m tmpfs ~; mkdir ~/p; cd ~/p; seq 50000 >work
        run 'rm work; cat /dev/zero >junk || true'
        inbounds undo || echo $?; ls; find ~/.local -name '.partial*'
        inbounds undo --no-backup >&2; ls; tail -1 work";
    with_mounts(script, |ran| {
        let ran = ran.exits(0, "nothing was changed, and --no-backup");
        assert_eq!(ran.out, "125\njunk\nwork\n50000");
    });
}

#[test]
fn a_disk_that_was_mounted_in_the_checkout_since_is_left_alone() {
    let script = "run 'touch a'; mkdir disk; mount -t tmpfs tmpfs disk; echo mine >disk/f
        inbounds undo | tail -1; cat disk/f; test ! -e a";
    with_mounts(script, |ran| assert_eq!(ran.exits(0, "").out, "Left alone: disk\nmine"));
}

#[test]
fn it_works_without_landlock_and_without_namespaces() {
    each_checkout(|f| {
        for host in [without::landlock(), without::namespaces()] {
            let script = format!("run 'rm src/main'; {host} inbounds undo >&2; cat src/main");
            assert_eq!(f.ok(&script), "code");
        }
    });
}

#[test]
fn the_thread_that_restores_is_confined() {
    if !have_programs(&["strace"]) || !have("Landlock ABI 2", abi() >= 2) {
        return;
    }
    one_checkout(|f| {
        f.ok("run 'rm src/main'; strace -f -y -o $W/calls -e trace=/^landlock_,/^renameat,/^clone inbounds undo");
        let calls = f.read("$W/calls");
        let thread = |line: &str| line.split(' ').next().unwrap().to_owned();
        let restorer = thread(calls.lines().find(|line| line.contains("\"main\"")).unwrap());
        // It inherits the rules of the thread that started it.
        let is_start =
            |line: &&str| line.contains("clone") && line.ends_with(&format!("= {restorer}"));
        let starter = thread(calls.lines().find(is_start).unwrap());
        let own: Vec<&str> = calls.lines().filter(|line| thread(line) == starter).collect();
        let is_rule = |line: &&&str| line.contains("add_rule(") && !line.contains("/dev/null");
        let rules: Vec<&&str> = own.iter().filter(is_rule).collect();
        assert!(rules.len() == 1 && rules[0].contains(&f.expand("<$R>")), "{calls}");
        assert!(
            own.iter().any(|it| it.contains("restrict_self") && it.ends_with("= 0")),
            "{calls}"
        );
    });
}

#[test]
fn long_work_shows_progress_on_a_terminal_only() {
    if !have_programs(&["strace", "script"]) {
        return;
    }
    one_checkout(|f| {
        f.ok("watched 'touch src/main'");
        let slowly = "strace -f -o /dev/null -P $R/src -e inject=getdents64:delay_enter=600000";
        let shown = f.ok(&format!("script -qec '{slowly} inbounds diff' /dev/null"));
        assert!(shown.contains("inbounds: comparing: "), "{shown}");
        assert_eq!(f.sh(&format!("{slowly} inbounds diff")).exits(0, "").err, "");
    });
}

#[test]
fn a_directory_that_another_process_removes_meanwhile_is_made_again() {
    if !have_programs(&["strace"]) {
        return;
    }
    one_checkout(|f| {
        let before = state(&f.root);
        // The undo pauses after it has printed the way back.
        f.ok("run 'rm src/main'; touch $W/said
            strace -o /dev/null -P $W/said -e inject=write:delay_exit=1500000:when=1 inbounds undo 2>$W/said &
            until test -s $W/said; do sleep 0.01; done; rmdir src; wait $!");
        assert_state(&f.root, &before, "");
    });
}

#[test]
fn without_git_the_files_go_back_and_it_says_what_did_not() {
    one_checkout(|f| {
        f.ok("watched 'commit junk'");
        let words = "git is not installed, so its refs, index and settings were neither compared nor restored";
        assert!(f.sh("PATH=$W/bin; inbounds diff").exits(1, words).out.ends_with("M src/main"));
        f.sh("PATH=$W/bin; inbounds runs; inbounds snapshots; inbounds undo").exits(0, words);
        assert_eq!(f.ok("cat src/main; subject"), "code\njunk");
        assert_eq!(f.ok("inbounds undo >&2; git status -s; subject"), "first");
    });
}

#[test]
fn it_refuses_a_repository_that_git_refuses_for_its_owner() {
    as_root(&["full"], |f| {
        prepare(f);
        f.ok("run 'commit junk'; chown -R 7 .git");
        f.sh("inbounds undo").exits(125, "dubious ownership");
        assert_eq!(f.read("src/main"), "junk");
        f.ok("git config --global safe.directory $R; inbounds undo");
        assert_eq!(f.ok("cat src/main; subject"), "code\nfirst");
    });
}

#[test]
fn it_refuses_a_repository_that_is_too_new_for_its_git() {
    one_checkout(|f| {
        f.ok("git config core.repositoryFormatVersion 1; git config extensions.future true");
        f.ok("run 'rm src/main; cp .git/refs/heads/main .git/refs/heads/new'");
        f.sh("inbounds undo").exits(125, "put a newer git on PATH");
        assert!(!f.path("src/main").exists());
    });
}
