//! What is left out of a snapshot.

use super::*;

#[test]
fn what_the_command_cannot_change_is_listed_and_not_saved() {
    each_user(|f| {
        f.ok("mkdir -p conf/way/open; touch conf/way/open/f conf/way/g secret 'a b'
              mkfifo pipe; op bind socket");
        let (snapshot, warnings) =
            save_with(f, "--protect conf --write conf/way/open --hide secret --protect 'a b'");
        assert_eq!(warnings, "");
        assert_eq!(within(f, &snapshot, "find * ! -type d"), "conf/way/open/f\nsrc/main");
        assert_eq!(
            left_out(f, &snapshot),
            "special pipe;special socket;unchangeable 'a b';unchangeable conf/app;\
             unchangeable conf/way/g;unchangeable secret;"
        );
        assert_eq!(within(f, &save(f), "cat conf/app"), "setting");
    });
}

#[test]
fn what_cannot_be_read_is_warned_of_until_it_can() {
    unprivileged(|f| {
        f.ok("mkdir closed listed; touch closed/f listed/f; chmod 0 src/main closed; chmod 400 listed");
        for _ in 0..2 {
            let (snapshot, warning) = save_with(f, "");
            assert!(
                warning.contains("(and 2 more") && warning.contains("cannot read"),
                "{warning}"
            );
            let list = "unreadable closed;unreadable listed/f;unreadable src/main;";
            assert_eq!(left_out(f, &snapshot), list);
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
        f.ok(&format!("{TAG}; tag vendor/target kept; touch vendor/target/f kept/f"));
        f.git_init();
        f.ok(&format!(
            "{TAG}; git branch target/fix; mkdir untagged; git init -q clone; git init -q --bare bare
             git init -q inner; tag inner/target; git -C inner add .
             git init -q broken; echo junk >broken/.git/index
             tag . target src/target inner/a/target clone bare/refs/target broken/target .git/refs/heads/target
             echo other >untagged/CACHEDIR.TAG; mkfifo conf/CACHEDIR.TAG"
        ));
        assert_eq!(
            left_out(f, &save(f)),
            "cache inner/a/target;cache src/target;cache target;special conf/CACHEDIR.TAG;"
        );
        // The root can lie inside the work tree.
        f.ok("inbounds --root $R/vendor --snapshot $W/part -- true");
        assert_eq!(within(f, "$W/part/*/*Z", "ls target/f"), "target/f");
    });
}

#[test]
fn dependencies_are_saved_even_with_a_tag() {
    unprivileged(|f| {
        f.ok(&format!(
            "{TAG}; tag src/node_modules env conda; mkdir conda/conda-meta; touch env/pyvenv.cfg
             echo module | tee src/node_modules/m env/m conda/m"
        ));
        let snapshot = save(f);
        assert_eq!(left_out(f, &snapshot), "");
        assert_has_the_root(f, &snapshot, "");
    });
}

#[test]
fn dependencies_that_would_add_over_2_gib_are_only_listed() {
    unprivileged(|f| {
        f.ok(
            "mkdir node_modules; echo module >node_modules/m; truncate -s 2049M node_modules/large",
        );
        f.ok(&format!("{SAVE} --watch -- rm node_modules/m src/main"));
        assert_eq!(within(f, &last_saved(f), "ls"), "conf\nsrc");
        let named = format!("inbounds export {} $W/named node_modules", last_saved(f));
        f.sh(&named).exits(125, "the snapshot lacks");
        assert!(f.sh("inbounds diff --store $W/saved").exits(1, "").out.contains("node_modules"));
        let said = f.ok("inbounds undo --store $W/saved 2>&1");
        assert!(said.contains("nstall"), "{said}");
        assert_eq!(f.ok("cat src/main; ls node_modules"), "code\nlarge");

        // The same holds for a directory that was small enough before.
        f.ok("mv node_modules/large $W; echo module >node_modules/m");
        assert_eq!(within(f, &save(f), "cat node_modules/m"), "module");
        f.ok("mv $W/large node_modules");
        assert_eq!(within(f, &save(f), "ls"), "conf\nsrc");
    });
}

#[test]
fn a_planted_tag_leaves_nothing_out_in_silence() {
    each_user(|f| {
        f.git_init();
        f.ok("mkdir notes; echo old >notes/f");
        f.ok(&format!("{SAVE} -- sh -c '{TAG}; tag notes; tag src; git rm -qr --cached src'"));
        f.ok("echo new >notes/f");
        assert_eq!(within(f, &save(f), "cat notes/f src/main"), "new\ncode");

        f.ok(&format!("{SAVE} -- mv notes cache"));
        let (snapshot, warning) = save_with(f, "");
        assert!(warning.contains(&f.expand("leave out $R/cache, which has a CACHEDIR.TAG")));
        // Nobody may have seen that, so it comes again until one of its remedies is followed.
        assert_eq!(save_with(f, ""), (snapshot.clone(), warning.clone()));
        f.ok(warning.split_once("run: ").unwrap().1);
        assert_eq!(save(f), snapshot);
        f.ok(&format!("{TAG}; tag other"));
        assert!(save_with(f, "").1.contains(&f.expand("leave out $R/other, which")));
        f.ok("rm cache/CACHEDIR.TAG other/CACHEDIR.TAG");
        assert_eq!(within(f, &save(f), "cat cache/f"), "new");
    });
}

#[test]
fn no_index_is_read_through_a_symlink() {
    each_user(|f| {
        f.ok(&format!(
            "{TAG}; git init -q $O/other; ln -s $O/other way; tag linked/target through/target named/target
             ln -s $O/other/.git linked/.git; echo 'gitdir: ../way/.git' >through/.git
             echo \"gitdir: $O/other/.git\" >named/.git"
        ));
        // Nothing is tracked there, so a directory is left out only if that was looked up.
        assert_eq!(left_out(f, &save(f)), "cache named/target;");
    });
}

#[test]
fn a_cache_with_a_grant_beneath_it_is_work() {
    each_user(|f| {
        f.ok(&format!("{TAG}; tag target .tox; git init -q target/repo; echo work >target/repo/f"));
        assert_eq!(left_out(f, &save(f)), "cache .tox;cache target;");
        let (snapshot, _) = save_with(f, "--write target/repo --write .tox");
        assert_eq!(left_out(f, &snapshot), "cache .tox;");
        assert_eq!(within(f, &snapshot, "cat target/repo/f"), "work");
    });
}

#[test]
fn what_the_repository_in_git_dir_tracks_is_work() {
    each_user(|f| {
        f.ok(&format!(
            "{TAG}; rm -r .git; tag target src/target; echo work >target/f
             export GIT_DIR=$PWD/.repo GIT_WORK_TREE=$PWD; git init -q; git add target
             unset GIT_WORK_TREE; {SAVE} -- true"
        ));
        assert_eq!(within(f, &last_saved(f), "cat target/f; ls src"), "work\nmain");
    });
}

#[test]
fn mounts_of_the_kernels_files_and_of_the_store_are_not_entered() {
    as_root(&["full"], |f| {
        save(f);
        f.ok(&format!(
            "mkdir proc again data; unshare -m sh -ec 'mount -t proc -o ro proc proc
             mount --bind -o ro $W/saved again; mount -t tmpfs tmpfs data; echo x >data/f; {SAVE} --write proc -- true'"
        ));
        let snapshot = last_saved(f);
        assert_eq!(left_out(f, &snapshot), "special again;special proc;");
        assert_eq!(within(f, &snapshot, "cat data/f"), "x");
    });
}

#[test]
fn a_mount_that_lets_the_command_reach_the_snapshots_is_refused() {
    as_root(&["full"], |f| {
        f.ok("mkdir -p data $O/snaps; ib --snapshot $O/snaps -- true");
        for (mount, shown) in [
            ("$O data", "data/snaps"),
            ("$O/snaps data", "data"),
            ("$O/snaps/objects-0 data", "data"),
            ("$O/snaps/root-* data", "data"),
        ] {
            let launcher = format!(
                "unshare -m sh -ec 'mount --bind {mount}; exec \"$@\"' - ib --snapshot $O/snaps"
            );
            f.rejects(&launcher, &format!("could destroy them; add --hide $R/{shown},"));
            let remove = format!("sh -c 'rm -rf {shown}/*; echo started'");
            assert_eq!(f.ok(&format!("{launcher} --hide {shown} -- {remove}")), "started");
            assert_eq!(within(f, "$(ls $O/snaps/*/*Z | head -n 1)", "cat src/main"), "code");
        }
    });
}

#[test]
fn the_same_holds_for_a_mount_that_looks_like_a_cache() {
    as_root(&["full"], |f| {
        let script = format!(
            "{TAG}; tag $O target; mount --bind $O target; ib --snapshot $O/snaps -- echo started"
        );
        let ran = with_own_mounts(f, &script).exits(125, &f.expand("add --hide $R/target/snaps,"));
        assert_eq!(ran.out, "");
    });
}
