//! `--snapshot`: what is saved, and what is not.
#![cfg(target_os = "linux")]

use std::process::Stdio;
use std::time::Duration;
use std::{fs, thread};

use crate::common::*;
use rustix::fs::{FlockOperation, flock};

const SAVE: &str = "ib --snapshot $W/saved --status-fd 5 5>$W/events";
const TAG: &str =
    r#"tag() { echo "Signature: 8a477f597d28d172789f06886806bc55" >"$1/CACHEDIR.TAG"; }"#;

/// Launches, and returns the path of the root's copy and the warnings.
#[track_caller]
fn save_with(f: &Fixture, flags: &str) -> (String, String) {
    let ran = f.sh(&format!("{SAVE} {flags} -- true")).exits(0, "");
    (f.events()[0]["snapshot"].as_str().unwrap().to_owned(), ran.err)
}

#[track_caller]
fn save(f: &Fixture) -> String {
    let (copy, warnings) = save_with(f, "");
    assert_eq!(warnings, "");
    copy
}

fn left_out(f: &Fixture, copy: &str) -> String {
    f.ok(&format!("grep -v .git/hooks {copy}.left-out | sort | tr '\\t\\n' ' ;'"))
}

/// Every entry's type, mode, owner, time and target, and every file's content.
fn describe(f: &Fixture, tree: &str) -> String {
    f.ok(&format!(
        "cd {tree}; find . -path ./.git/hooks -prune -o -printf '%p %y %m %U:%G %T@ %l\\n' \
         -type f -exec cksum {{}} + | sort"
    ))
}

/// Waits until the files are old enough for their times to be believed.
fn let_times_settle() {
    thread::sleep(Duration::from_millis(3100));
}

#[test]
fn the_layout_on_disk_never_changes() {
    each_user(|f| {
        let copy = save(f);
        let shape = f.ok("cd $W/saved; ls -d */* | sed -E 's/-[0-9a-f]{16}/-HASH/; s/[0-9]/0/g'");
        let name = "root-HASH/0000-00-00T00-00-00.000Z";
        assert_eq!(shape, format!("{name}\n{name}.left-out"));
        assert_eq!(f.read(&format!("{copy}.left-out")), "unchangeable\t.git/hooks");
        assert_eq!(f.ok("stat -c %a $W/saved/*"), "700");

        // A snapshot from a clock that was ahead is still built on, and still not the newest.
        let series = copy.rsplit_once('/').unwrap().0;
        f.ok(&format!("mv {copy} {series}/2199-12-31T23-59-59.999Z; echo new >src/main"));
        assert_eq!(save(f), format!("{series}/2200-01-01T00-00-00.000Z"));
        assert_eq!(f.ok("stat -c %h $W/saved/*/2200*Z/conf/app"), "2");
    });
}

#[test]
fn a_copy_has_the_modes_times_links_and_odd_names_of_its_original() {
    each_mode(MODES, |f| {
        f.ok(r#"mkdir -p empty shared fixed/inner; : >nothing; seq 100000 >long; echo x >fixed/inner/f
                echo x >"$(printf 'a\nb\377 *')"; echo x >./-rf; echo x >"$(printf 'n%.0s' $(seq 255))"
                ln -s $O/dir out; ln -s nowhere dangling; ln -s . loop
                touch -d '1960-02-03 04:05:06.789' long; touch -hd 2001-01-01 out fixed
                chmod 3775 shared; chmod 400 nothing; chmod 555 fixed/inner fixed; chmod 751 long"#);
        if f.is_root() {
            f.ok("chown -h 7:8 out long shared; echo x >closed; chmod 0 closed");
        }
        let expected = describe(f, "$R");
        let copy = save(f);
        assert_eq!(describe(f, &copy), expected);
        assert_eq!(f.ok(&format!("find {copy} -type f -links +1")), "");
    });
}

#[test]
fn a_copy_is_never_set_id() {
    each_user(|f| {
        f.ok("chmod 6755 src/main");
        let copy = save(f);
        assert_eq!(f.ok(&format!("stat -c %a {copy}/src/main")), "755");
        assert_eq!(save(f), copy);
    });
}

#[test]
fn holes_are_neither_filled_nor_read() {
    each_user(|f| {
        f.ok("echo start >disk; truncate -s 500G disk; echo middle >>disk; truncate -s 1T disk");
        let copy = save(f);
        let check = "test $(stat -c %b $0) -lt 1000; stat -c %s $0; head -c 6 $0
                     dd if=$0 bs=1M skip=512000 count=1 status=none | head -c 7";
        assert_eq!(f.ok(&format!("sh -ec '{check}' {copy}/disk")), "1099511627776\nstart\nmiddle");
        // A new change time makes the next launch compare the two by content.
        f.ok("chmod u+r disk");
        assert_eq!(save(f), copy);
        f.ok("touch -r disk $W/time; echo x | dd of=disk bs=1M seek=9 conv=notrunc; touch -r $W/time disk");
        assert_ne!(save(f), copy);
    });
}

#[test]
fn every_kind_of_change_makes_a_snapshot_and_nothing_else_does() {
    each_user(|f| {
        f.ok("ln -s a link; mkdir empty; echo x >kept");
        let first = save(f);
        let mut last = first.clone();
        for change in [
            "echo more >>src/main",
            "touch -d 2001-01-01 src/main",
            "chmod 600 src/main",
            "chmod 700 src",
            "chmod 750 .",
            "ln -sf b link",
            "rm link",
            "rmdir empty",
            "mv conf/app conf/other",
            "rm conf/other",
            "rmdir conf; echo x >conf",
            "rm conf; ln -s src conf",
            "rm conf; mkdir conf",
        ] {
            f.ok(change);
            let copy = save(f);
            assert!(copy > last, "{change}");
            assert_eq!(describe(f, &copy), describe(f, "$R"), "{change}");
            f.ok(&format!("test {copy}/kept -ef {first}/kept; touch src/lock; rm src/lock"));
            assert_eq!(save(f), copy, "{change}");
            last = copy;
        }
        assert_eq!(f.read(&format!("{first}/src/main")), "code");
    });
}

#[test]
fn a_change_with_size_and_time_put_back_is_seen() {
    each_user(|f| {
        f.ok("mkdir a b; echo 1 >a/f; echo 2 >b/f; touch -d 2001-01-01 a/f b/f");
        let_times_settle();
        save(f);
        // These files themselves keep even their change times.
        f.ok("mv a c; mv b a; mv c b");
        assert_eq!(f.ok(&format!("cd {}; cat a/f b/f", save(f))), "2\n1");
        for digit in 3..6 {
            f.ok(&format!("echo {digit} >a/f; touch -d 2001-01-01 a/f"));
            assert_eq!(f.read(&format!("{}/a/f", save(f))), digit.to_string());
        }
    });
}

#[test]
fn unchanged_files_are_not_opened() {
    if !have_programs(&["strace"]) {
        return;
    }
    unprivileged(|f| {
        let opens = || {
            f.ok(&format!("strace -f -o $W/calls -e trace=openat {SAVE} -- true"));
            f.read("$W/calls").contains("\"main\"")
        };
        assert!(opens());
        let_times_settle();
        save(f);
        assert!(!opens());
        f.ok("echo x >new");
        assert!(!opens());
    });
}

#[test]
fn damage_to_the_last_snapshot_is_not_carried_on() {
    unprivileged(|f| {
        let_times_settle();
        for damage in [
            "rm src/main",
            "sed -i s/code/edit/ src/main",
            "echo edit >src/main; touch $R/new",
            "rm -r conf; ln -s $R/conf conf",
            "rm $PWD.left-out",
            "echo junk >../.ledger",
            "truncate -s 60 ../.ledger",
            "ln -f src/main $R/src/main",
        ] {
            let damaged = save(f);
            f.ok(&format!("cd {damaged}; {damage}"));
            let copy = save(f);
            assert_ne!(copy, damaged, "{damage}");
            assert_eq!(describe(f, &copy), describe(f, "$R"), "{damage}");
            f.ok(&format!("! test {copy}/src/main -ef src/main -o {copy}/conf/app -ef conf/app"));
        }
    });
}

#[test]
fn a_copy_that_cannot_be_linked_again_is_copied() {
    each_user(|f| {
        let first = save(f);
        let refusal = without::calls(&[libc::SYS_linkat], libc::EMLINK);
        f.ok(&format!("echo new >src/main; {refusal} {SAVE} -- true"));
        let second = save(f);
        assert_eq!(describe(f, &second), describe(f, "$R"));
        f.ok(&format!("! test {first}/conf/app -ef {second}/conf/app"));
    });
}

#[test]
fn what_the_command_cannot_change_is_listed_and_not_saved() {
    each_user(|f| {
        f.ok("mkdir -p conf/way/open; touch conf/way/open/f conf/way/g secret 'a b'
              mkfifo pipe; op bind socket");
        let (copy, warnings) =
            save_with(f, "--protect conf --write conf/way/open --hide secret --protect 'a b'");
        assert_eq!(warnings, "");
        assert_eq!(f.ok(&format!("cd {copy}; find * ! -type d")), "conf/way/open/f\nsrc/main");
        assert_eq!(
            left_out(f, &copy),
            "special pipe;special socket;unchangeable 'a b';unchangeable conf/app;\
             unchangeable conf/way/g;unchangeable secret;"
        );
        assert_eq!(f.read(&format!("{}/conf/app", save(f))), "setting");
    });
}

#[test]
fn what_cannot_be_read_is_warned_of_until_it_can() {
    unprivileged(|f| {
        f.ok("mkdir closed listed; touch closed/f listed/f; chmod 0 src/main closed; chmod 400 listed");
        for _ in 0..2 {
            let (copy, warning) = save_with(f, "");
            assert!(
                warning.contains("(and 2 more") && warning.contains("cannot read"),
                "{warning}"
            );
            let list = "unreadable closed;unreadable listed/f;unreadable src/main;";
            assert_eq!(left_out(f, &copy), list);
        }
        assert_eq!(save_with(f, "--protect closed --protect listed --protect src/main").1, "");
        f.ok("chmod u+rwx closed listed src/main");
        assert_eq!(left_out(f, &save(f)), "");

        f.rejects(&format!("chmod 300 .; {SAVE}"), "Permission denied; make it readable");
    });
}

#[test]
fn caches_are_left_out_unless_they_may_hold_work() {
    each_user(|f| {
        f.ok("mkdir -p vendor/node_modules/m kept; touch vendor/node_modules/m/f kept/f");
        f.git_init();
        f.ok(&format!(
            "{TAG}; git branch node_modules/fix; mkdir -p node_modules src/node_modules target untagged
             git init -q inner; mkdir -p inner/node_modules inner/a/node_modules; touch inner/node_modules/f
             git -C inner add .; git init -q clone; git init -q --bare bare; mkdir bare/refs/node_modules
             git init -q broken; echo junk >broken/.git/index; mkdir broken/node_modules
             for directory in . target kept clone .git/refs; do tag $directory; done
             echo other >untagged/CACHEDIR.TAG; mkfifo conf/CACHEDIR.TAG"
        ));
        assert_eq!(
            left_out(f, &save(f)),
            "cache inner/a/node_modules;cache node_modules;cache src/node_modules;cache target;\
             special conf/CACHEDIR.TAG;"
        );
        // The root can lie inside the work tree.
        f.ok("inbounds --root $R/vendor --snapshot $W/part -- true; test -e $W/part/*/*Z/node_modules/m/f");
    });
}

#[test]
fn a_planted_tag_leaves_nothing_out_in_silence() {
    each_user(|f| {
        f.git_init();
        f.ok("mkdir notes; echo old >notes/f");
        f.ok(&format!("{SAVE} -- sh -c '{TAG}; tag notes; tag src; git rm -qr --cached src'"));
        f.ok("echo new >notes/f");
        assert_eq!(f.ok(&format!("cd {}; cat notes/f src/main", save(f))), "new\ncode");

        f.ok(&format!("{SAVE} -- mv notes cache"));
        let (copy, warning) = save_with(f, "");
        assert!(warning.contains(&f.expand("leave out $R/cache, which has a CACHEDIR.TAG")));
        // Nobody may have seen that, so it comes again until one of its remedies is followed.
        assert_eq!(save_with(f, ""), (copy.clone(), warning.clone()));
        f.ok(warning.split_once("run: ").unwrap().1);
        assert_eq!(save(f), copy);
        f.ok(&format!("{TAG}; mkdir other; tag other"));
        assert!(save_with(f, "").1.contains(&f.expand("leave out $R/other, which")));
        f.ok("rm cache/CACHEDIR.TAG other/CACHEDIR.TAG");
        assert_eq!(f.read(&format!("{}/cache/f", save(f))), "new");
    });
}

#[test]
fn a_linked_worktrees_repository_has_a_series_of_its_own() {
    each_user(|f| {
        f.git_init();
        f.ok("git branch node_modules/fix; git worktree add -q $W/other
              inbounds --root $W/other --preset git --snapshot $W/saved -- true
              test -e $W/saved/other-*/*Z/src/main
              git --git-dir $W/saved/root.git-*/*Z log node_modules/fix");
    });
}

#[test]
fn any_depth_is_saved_with_few_descriptors() {
    each_user(|f| {
        f.ok("p=$(printf 'directory/%.0s' $(seq 300)); mkdir -p $p; echo deep >${p}f
              for _ in $(seq 9); do mv directory old; mkdir -p $p; mv old ${p}directory; done");
        let launch = format!("ulimit -n 80; ulimit -s 512; {SAVE} -- true");
        f.ok(&format!("{launch}; {launch}; echo new >src/main; {launch}"));
        let found = "find $W/saved -name f -printf '%d %n ' -execdir cat {} \\;";
        assert_eq!(f.ok(found), "3003 2 deep\n3003 2 deep");
        // What a killed launch leaves can be as deep.
        f.ok(&format!("cd $W/saved/*; mv $(ls -d *Z | head -n 1) .partial; cd $R; {launch}"));
        assert_eq!(f.ok(found), "3003 1 deep");
        f.ok("rm -rf directory $W/saved");
    });
}

#[test]
fn a_killed_launch_leaves_nothing_that_looks_finished() {
    each_user(|f| {
        f.ok("for n in 1 2 3 4 5 6; do mkdir -p d$n/e; echo x >d$n/e/f; chmod 555 d$n/e d$n; done");
        let first = save(f);
        let before = describe(f, &first);
        f.ok("seq 200000 >large");
        let ran = f.sh(&format!("ulimit -c 0; ulimit -f 100; exec {SAVE} -- echo started"));
        assert_eq!(ran.exits(125, "was killed by SIGXFSZ").out, "");
        assert_eq!(f.ok("test -d $W/saved/*/.partial; ls -d $W/saved/*/*Z"), first);

        assert_eq!(describe(f, &save(f)), describe(f, "$R"));
        assert_eq!(describe(f, &first), before);
        assert_eq!(f.ok("find $W/saved -name '.partial*'"), "");
    });
}

#[test]
fn a_full_disk_stops_the_launch_and_loses_nothing() {
    as_root(&["full"], |f| {
        f.write(
            "$W/script",
            format!(
                "mount -t tmpfs -o size=256k tmpfs $W/saved; {SAVE} -- true; before=$(find $W/saved)
                 seq 200000 >large; {SAVE} -- echo started || echo $?
                 test \"$before\" = \"$(find $W/saved)\"
                 rm large; cat /dev/zero >$W/saved/fill || true; {SAVE} -- cat src/main"
            ),
        );
        let ran = f.sh("mkdir $W/saved; unshare -m sh -e $W/script");
        // An unchanged tree needs no room.
        assert_eq!(ran.exits(0, "No space left on device; remove old snapshots").out, "125\ncode");
    });
}

#[test]
fn mounts_of_the_kernels_files_and_of_the_series_are_not_entered() {
    as_root(&["full"], |f| {
        save(f);
        f.ok(&format!(
            "mkdir proc again data; unshare -m sh -ec 'mount -t proc -o ro proc proc
             mount --bind -o ro $W/saved/* again; mount -t tmpfs tmpfs data; echo x >data/f; {SAVE} --write proc -- true'"
        ));
        let copy = f.events()[0]["snapshot"].as_str().unwrap().to_owned();
        assert_eq!(left_out(f, &copy), "special again;special proc;");
        assert_eq!(f.read(&format!("{copy}/data/f")), "x");
    });
}

#[test]
fn a_series_that_someone_else_prepared_is_refused() {
    as_root(&["full"], |f| {
        save(f);
        f.ok("chown 1 $W/saved/*");
        f.rejects(SAVE, "belongs to another user");
        f.ok("series=$(echo $W/saved/*); rm -r $series; ln -s $O/dir $series");
        f.rejects(SAVE, "cannot write a snapshot in");
        assert_eq!(f.ok("ls -A $O/dir"), "");
    });
}

#[test]
fn parallel_launches_share_one_snapshot() {
    each_user(|f| {
        f.ok("seq 300 | xargs touch
              seq 8 | xargs -P 8 -I N ib --snapshot $W/saved -- true");
        assert_eq!(describe(f, &f.ok("ls -d $W/saved/*/*Z")), describe(f, "$R"));
    });
}

#[test]
fn a_long_wait_shows_on_a_terminal_and_the_lock_does_not_reach_the_command() {
    if !have_programs(&["script", "flock"]) {
        return;
    }
    unprivileged(|f| {
        save(f);
        let lock = fs::File::open(f.ok("ls $W/saved/*/.lock")).unwrap();
        flock(&lock, FlockOperation::LockExclusive).unwrap();
        f.write("$W/screen", "");
        let script = format!("script -qefc '{SAVE} -- touch ran' $W/screen");
        let mut launch =
            f.command("sh").args(["-c", &script]).stdout(Stdio::null()).spawn().unwrap();
        eventually(|| f.read("$W/screen").contains("waiting for another launch"));
        assert!(!f.path("ran").exists());
        flock(&lock, FlockOperation::Unlock).unwrap();
        assert!(launch.wait().unwrap().success() && f.path("ran").exists());

        assert_eq!(f.ok(&format!("{SAVE} -- ls /proc/self/fd")), f.ok("ls /proc/self/fd"));
    });
}

#[test]
fn a_tree_that_keeps_changing_type_leads_nowhere_else() {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    each_user(|f| {
        f.ok("mkdir d; touch d/f f g; ln -s $O d2; ln -s $O/file f2; mkfifo g2");
        let (done, outside) = (AtomicBool::new(false), snapshot(&f.outside));
        let ran = thread::scope(|scope| {
            scope.spawn(|| {
                let began = std::time::Instant::now();
                let goes_on = || !done.load(Relaxed) && began.elapsed() < Duration::from_secs(200);
                for name in ["d", "f", "g"].iter().cycle().take_while(|_| goes_on()) {
                    let (one, other) = (f.path(name), f.path(&format!("{name}2")));
                    renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE).unwrap();
                }
            });
            let ran = f.sh(&format!("for _ in $(seq 20); do {SAVE} -- true; done"));
            done.store(true, Relaxed);
            ran
        });
        ran.exits(0, "");
        assert_eq!(f.ok("grep -rlx original $W/saved || true"), "");
        assert_eq!(snapshot(&f.outside), outside);
    });
}

#[test]
fn the_data_and_then_the_name_reach_the_disk_before_the_command_starts() {
    if !have_programs(&["strace"]) {
        return;
    }
    unprivileged(|f| {
        f.ok(&format!("strace -f -y -o $W/calls -e trace=syncfs,fsync,/^rename {SAVE} -- true"));
        let calls = f.ok("grep -F \"<$W/saved/root-\" $W/calls | grep -v -e ledger -e runs | grep -Eo '(syncfs|fsync|rename)'");
        assert_eq!(calls, "syncfs\nrename\nrename\nrename\nfsync");
    });
}

#[test]
fn a_mount_that_lets_the_command_reach_the_snapshots_is_refused() {
    as_root(&["full"], |f| {
        f.ok("mkdir -p data node_modules $O/snaps; ib --snapshot $O/snaps -- true");
        for (mount, shown) in [
            ("$O data", "data/snaps"),
            ("$O/snaps data", "data"),
            ("$O/snaps/* data", "data"),
            ("$O node_modules", "node_modules/snaps"),
        ] {
            let launcher = format!(
                "unshare -m sh -ec 'mount --bind {mount}; exec \"$@\"' - ib --snapshot $O/snaps"
            );
            f.rejects(&launcher, &format!("could destroy them; add --hide $R/{shown},"));
            let remove = format!("sh -c 'rm -rf {shown}/*; echo started'");
            assert_eq!(f.ok(&format!("{launcher} --hide {shown} -- {remove}")), "started");
            f.ok("cat $O/snaps/*/*Z/src/main");
        }
    });
}

#[test]
fn a_directory_that_is_renamed_during_the_walk_is_saved() {
    if !have_programs(&["strace"]) {
        return;
    }
    for change in ["mv src/old src/new", "mv src/old src/new; mkdir src/old"] {
        unprivileged(|f| {
            f.ok("mkdir src/old; echo work >src/old/f");
            save_during(f, "$R/src", &format!("{SAVE} -- true"), change).exits(0, "");
            assert_eq!(f.ok("find $W/saved -name f -exec cat {} + | uniq"), "work");
        });
    }
}

#[test]
fn no_index_is_read_through_a_symlink() {
    each_user(|f| {
        f.ok("git init -q $O/other; ln -s $O/other way
              mkdir -p linked/node_modules through/node_modules named/node_modules
              ln -s $O/other/.git linked/.git; echo 'gitdir: ../way/.git' >through/.git
              echo \"gitdir: $O/other/.git\" >named/.git");
        // Nothing is tracked there, so a directory is left out only if that was looked up.
        assert_eq!(left_out(f, &save(f)), "cache named/node_modules;");
    });
}

#[test]
fn a_cache_with_a_grant_beneath_it_is_work() {
    each_user(|f| {
        f.ok(&format!("{TAG}; mkdir -p target node_modules; tag target; git init -q target/repo; echo work >target/repo/f"));
        assert_eq!(left_out(f, &save(f)), "cache node_modules;cache target;");
        let (copy, _) = save_with(f, "--write target/repo --write node_modules");
        assert_eq!(left_out(f, &copy), "cache node_modules;");
        assert_eq!(f.read(&format!("{copy}/target/repo/f")), "work");
    });
}

#[test]
fn what_the_repository_in_git_dir_tracks_is_work() {
    each_user(|f| {
        f.ok(&format!(
            "rm -r .git; mkdir node_modules src/node_modules; echo work >node_modules/f
             export GIT_DIR=$PWD/.repo GIT_WORK_TREE=$PWD; git init -q; git add node_modules
             unset GIT_WORK_TREE; {SAVE} -- true"
        ));
        assert_eq!(
            f.ok("cat $W/saved/*/*Z/node_modules/f; grep ^cache $W/saved/*/*.left-out"),
            "work\ncache\tsrc/node_modules"
        );
    });
}

#[test]
fn the_names_of_one_file_share_one_copy() {
    each_user(|f| {
        f.ok("seq 50000 >one; ln one src/two; ln one conf/three");
        let first = save(f);
        assert_eq!(f.ok(&format!("cd {first}; stat -c %h one src/two conf/three")), "3\n3\n3");
        f.ok("ln one four");
        let second = save(f);
        assert_eq!(f.ok(&format!("find {second} -samefile {second}/one | wc -l")), "4");
        f.ok(&format!("! test one -ef {second}/one; cmp one {second}/four"));
    });
}

#[test]
fn the_names_of_a_small_file_share_one_copy_from_one_snapshot_to_the_next() {
    unprivileged(|f| {
        f.ok("ln src/main conf/two");
        save(f);
        f.ok("ln src/main $O/three; touch new");
        let second = save(f);
        assert_eq!(f.ok(&format!("stat -c %h {second}/src/main {second}/conf/two")), "4\n4");
    });
}

#[test]
fn a_disguised_edit_is_seen_among_more_files_than_a_first_look_reads() {
    unprivileged(|f| {
        f.ok("mkdir many; cd many; seq 2100 | split -l 1 -a 3");
        let first = save(f);
        f.ok("chmod -R u+r .");
        assert_eq!(save(f), first);
        // A walk takes a directory's entries in the order in which they are listed.
        f.ok("cd many; last=$(ls -U | tail -1); touch -r $last $W/time
            printf x | dd of=$last conv=notrunc; touch -r $W/time $last");
        f.ok(&format!("diff -r many {}/many", save(f)));
    });
}

/// Launches with a pause after the names in `directory` have been read, and does `change` meanwhile.
fn save_during(f: &Fixture, directory: &str, launch: &str, change: &str) -> Ran {
    let pause = "-e trace=getdents64 -e inject=getdents64:delay_enter=1500000:when=2";
    f.write("$W/calls", "");
    thread::scope(|scope| {
        let traced = format!("strace -f -o $W/calls -P {directory} {pause} {launch}");
        let launch = scope.spawn(move || f.sh(&traced));
        eventually(|| f.read("$W/calls").contains("entries"));
        f.ok(change);
        launch.join().unwrap()
    })
}

#[test]
fn a_file_that_moves_into_a_directory_that_has_been_saved_is_saved() {
    if !have_programs(&["strace"]) {
        return;
    }
    unprivileged(|f| {
        f.ok("mkdir -p slow/inner/deep; echo work >slow/inner/deep/f");
        let launch = format!("{SAVE} -- true");
        save_during(f, "$R/slow/inner", &launch, "mv slow/inner/deep/f f").exits(0, "");
        assert_eq!(f.ok("cat $W/saved/*/*Z/f"), "work");
    });
}

#[test]
fn the_rules_are_those_of_the_moment_after_the_snapshot() {
    if !have_programs(&["strace"]) {
        return;
    }
    unprivileged(|f| {
        f.ok("echo old >.env");
        let launch =
            format!("{SAVE} --protect conf/app --hide-glob '.env*' -- cat .env.new conf/app");
        let change = "echo secret >.env.new; sed -i s/setting/saved/ conf/app";
        assert_eq!(save_during(f, "$R/src", &launch, change).exits(0, "").out, "saved");
    });
}

#[test]
fn the_copy_is_made_by_a_confined_thread_of_another_process() {
    if !have_programs(&["strace"]) || !have("Landlock ABI 2", abi() >= 2) {
        return;
    }
    unprivileged(|f| {
        let calls = "-e trace=execve,landlock_restrict_self,syncfs";
        f.ok(&format!("strace -f -o $W/calls {calls} {SAVE} -- true"));
        let calls = f.read("$W/calls");
        let caller = |call: &str| {
            calls.lines().find(|line| line.contains(call)).unwrap().split(' ').next().unwrap()
        };
        assert_eq!(caller("syncfs"), caller("landlock_restrict_self"));
        assert_ne!(caller("syncfs"), caller("execve"));
    });
}

#[test]
fn a_host_without_landlock_still_gets_snapshots() {
    each_mode(&["mounts"], |f| {
        let refusal = without::calls(&[libc::SYS_landlock_create_ruleset], libc::ENOSYS);
        f.ok(&format!("{refusal} {SAVE} -- rm src/main"));
        assert_eq!(f.ok("cat $W/saved/*/*Z/src/main"), "code");
    });
}
