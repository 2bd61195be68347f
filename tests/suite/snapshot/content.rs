//! What a snapshot holds, and what that costs.

use super::*;

#[test]
fn a_file_comes_back_with_cat_as_the_manual_says() {
    each_user(|f| {
        f.ok("seq 60000 >long");
        let snapshot = save(f);
        let shape = "cd $W/saved; ls -d root-*/* | sed -E 's/-[0-9a-f]{16}/-HASH/; s/[0-9]/0/g'";
        assert_eq!(f.ok(shape), "root-HASH/0000-00-00T00-00-00.000Z");
        assert_eq!(f.ok("stat -c %a $W/saved/*"), "700\n700");
        let by_hand = format!(
            r#"object() {{ cat $W/saved/objects-$(id -u)/$(echo $1 | sed 's,..,&/,'); }}
            entry() {{ object $1 | grep "^$2 .* $3\$" | cut -d' ' -f2; }}
            head -n 1 {snapshot} | cut -d' ' -f1,2; tail -n +3 {snapshot}
            top=$(grep -Eo 'directory [0-9a-f]+' {snapshot} | cut -d' ' -f2)
            object $(entry $(entry $top directory src) file main)
            object $(entry $top blocks long) | while read _ hash; do object $hash; done | cmp - long"#
        );
        assert_eq!(f.ok(&by_hand), "inbounds 2\nunchangeable\t.git/hooks\ncode");
    });
}

#[test]
fn a_snapshot_sorts_after_one_from_a_clock_that_was_ahead() {
    unprivileged(|f| {
        let snapshot = save(f);
        let series = snapshot.rsplit_once('/').unwrap().0;
        f.ok(&format!("mv {snapshot} {series}/2199-12-31T23-59-59.999Z; echo new >src/main"));
        assert_eq!(save(f), format!("{series}/2200-01-01T00-00-00.000Z"));
    });
}

#[test]
fn a_snapshot_has_the_modes_times_links_and_odd_names_in_every_mode() {
    each_mode(MODES, |f| {
        f.ok(r#"mkdir -p empty shared fixed/inner; : >nothing; seq 100000 >long; echo x >fixed/inner/f
                echo x >"$(printf 'a\nb\377 *')"; echo x >./-rf; echo x >"$(printf 'n%.0s' $(seq 255))"
                ln -s $O/dir out; ln -s nowhere dangling; ln -s . loop
                touch -d '1960-02-03 04:05:06.789' long; touch -hd 2001-01-01 out fixed
                chmod 3775 shared; chmod 400 nothing; chmod 555 fixed/inner fixed; chmod 751 long"#);
        if f.is_root() {
            f.ok("chown -h 7:8 out long shared; echo x >closed; chmod 0 closed");
        }
        assert_has_the_root(f, &save(f), "");
    });
}

#[test]
fn neither_the_store_nor_an_export_has_a_set_id_file() {
    each_user(|f| {
        f.ok("chmod 6755 src/main");
        assert_eq!(within(f, &save(f), "stat -c %a src/main; find $W/saved -perm /6000"), "755");
    });
}

#[test]
fn holes_are_neither_filled_nor_read() {
    each_user(|f| {
        f.ok("echo start >disk; truncate -s 500G disk; echo middle >>disk; truncate -s 1T disk");
        let snapshot = save(f);
        assert!(stored_bytes(f) < 200_000);
        let check = "test $(stat -c %b disk) -lt 1000; stat -c %s disk; head -c 6 disk
                     dd if=disk bs=1M skip=512000 count=1 status=none | head -c 7";
        assert_eq!(within(f, &snapshot, check), "1099511627776\nstart\nmiddle");
        // A new change time makes the next launch read the file.
        f.ok("chmod u+r disk");
        assert_eq!(save(f), snapshot);
        f.ok("touch -r disk $W/time; echo x | dd of=disk bs=1M seek=9 conv=notrunc; touch -r $W/time disk");
        assert_ne!(save(f), snapshot);
    });
}

#[test]
fn a_changed_large_file_costs_its_changed_block_and_a_second_checkout_its_trees() {
    unprivileged(|f| {
        f.ok("head -c 2M /dev/urandom >data; cp data $W/original");
        let (first, at_first) = (save(f), stored_bytes(f));
        assert!(at_first > 2 << 20);
        f.ok("echo changed | dd of=data bs=1k seek=1000 conv=notrunc");
        let (second, then) = (save(f), stored_bytes(f));
        assert!(then - at_first < 80 << 10, "{at_first} {then}");
        within(f, &first, "cmp data $W/original");
        within(f, &second, "cmp data $R/data");
        f.ok("cp -r $R $W/other; inbounds --root $W/other --snapshot $W/saved -- true");
        assert!(stored_bytes(f) - then < 4 << 10);
    });
}

#[test]
fn every_kind_of_change_makes_a_snapshot_and_nothing_else_does() {
    each_user(|f| {
        f.ok("ln -s a link; mkdir empty");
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
            let snapshot = save(f);
            assert!(snapshot > last, "{change}");
            assert_has_the_root(f, &snapshot, change);
            f.ok("touch src/lock; rm src/lock");
            assert_eq!(save(f), snapshot, "{change}");
            last = snapshot;
        }
        assert_eq!(within(f, &first, "cat src/main"), "code");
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
        assert_eq!(within(f, &save(f), "cat a/f b/f"), "2\n1");
        for digit in 3..6 {
            f.ok(&format!("echo {digit} >a/f; touch -d 2001-01-01 a/f"));
            assert_eq!(within(f, &save(f), "cat a/f"), digit.to_string());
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
fn any_depth_is_saved_with_few_descriptors() {
    each_user(|f| {
        f.ok("p=$(printf 'directory/%.0s' $(seq 300)); mkdir -p $p; echo deep >${p}f
              for _ in $(seq 2); do mv directory old; mkdir -p $p; mv old ${p}directory; done");
        let found = f.ok(&format!(
            "(ulimit -n 80; ulimit -s 512; {SAVE} -- true; echo new >src/main; {SAVE} -- true
              inbounds prune --store $W/saved --keep 1 >&2; inbounds export $W/saved/root-*/*Z $W/copy)
            find $W/copy -name f -printf '%d ' -execdir cat {{}} \\; ; rm -rf directory $W/copy"
        ));
        assert_eq!(found, "901 deep");
    });
}

#[test]
fn a_linked_work_trees_repository_is_exported_when_it_is_named() {
    each_user(|f| {
        f.git_init();
        f.ok("git branch target/fix; git worktree add -q $W/other; cd $W/other
              inbounds --here --preset git --snapshot $W/saved -- true; snapshot=$(echo $W/saved/*/*Z)
              inbounds export $snapshot $W/files; test -e $W/files/src/main -a ! -e $W/files$R
              inbounds export $snapshot $W/git $R/.git; test ! -e $W/git/src
              inbounds export $snapshot $W/both . $R/.git; test -e $W/both/src/main
              for copy in git both; do git --git-dir $W/$copy$R/.git log target/fix; done");
    });
}

#[test]
fn export_takes_an_id_and_paths_and_overwrites_nothing() {
    each_user(|f| {
        f.ok("chmod 750 src; touch src/other");
        let id = save(f).rsplit_once('/').unwrap().1.to_owned();
        let export = format!("inbounds export --store $W/saved {id}");
        let listed =
            f.ok(&format!("cd src; {export} $W/part main; cd $W/part; stat -c '%n %a' *; ls src"));
        assert_eq!(listed, "src 750\nmain");
        let outside = snapshot(&f.outside);
        f.sh(&format!("{export} $O")).exits(125, "is not empty");
        f.sh(&format!("{export} $O/file")).exits(125, "File exists");
        for path in ["absent", ".git/hooks", "../outside"] {
            f.sh(&format!("{export} $O/new {path}")).exits(125, "the snapshot lacks");
        }
        f.sh("inbounds export $O/file $O/new").exits(125, "is no snapshot");
        assert_eq!(snapshot(&f.outside), outside);
    });
}
