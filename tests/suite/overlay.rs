//! `--overlay`: writes work, and the host never sees them. These need only BusyBox, so that they
//! also run on the other kernels and in the containers of `tests/vm`.
#![cfg(target_os = "linux")]

use crate::common::*;

/// Runs a test in the modes with mounts. On an older kernel it checks the refusal instead.
fn with_overlays(test: impl Fn(&Fixture)) {
    each_mode(&["full", "mounts"], |f| {
        if kernel_has_overlays() {
            return test(f);
        }
        let message = f.rejects("ib --overlay $O", "needs Linux 6.6");
        assert!(message.contains("--scratch"), "{message}");
    });
}

#[test]
fn every_change_works_and_none_is_kept() {
    with_overlays(|f| {
        f.ok("cd $O; mkdir empty full; touch full/x; for f in a b c d e f g; do echo $f >$f; done; chmod 750 .");
        let before = snapshot(&f.outside);
        let changes = "op create new; op append a; op truncate b; op unlink c; op rename d dir/d; op link e dir/e; op chmod f; op utime g
            op rmdir empty; op mkdir empty; op symlink link; op mkfifo pipe; op bind socket";
        let script = format!(
            "cd $O; stat -c \"%a %u\" .; {changes}; rm -r full; mkdir full; ls full; cat a dir/d file"
        );
        assert_eq!(
            f.ok(&format!("ib --overlay $O -- sh -ec '{script}'")),
            format!("750 {}\n{}a\nxd\noriginal", f.ok("id -u"), "ok\n".repeat(13))
        );
        assert_eq!(snapshot(&f.outside), before);
        assert_eq!(f.ok("ib --overlay $O -- cat $O/a"), "a");
        f.refuses("ib --overlay $O", "$HOME", "op create $HOME/new");
    });
}

#[test]
fn deeper_rules_hold_beneath_an_overlay() {
    with_overlays(|f| {
        f.ok(
            "mkdir -p $O/a,b:c/fixed $O/secret $O/temp; echo key >$O/secret/key; echo x >$O/temp/x",
        );
        let flags = "ib --overlay $W/outside --overlay $O/a,b:c --write $O/dir --protect $O/a,b:c/fixed --hide $O/secret --scratch $O/temp";
        let script = "op create $O/dir/kept; op create $O/a,b:c/lost; op read $O/secret/key; op read $O/temp/x; op create $O/temp/y";
        assert_eq!(f.ok(&format!("{flags} -- sh -c '{script}' | xargs")), "ok ok ENOENT ENOENT ok");
        assert_eq!(f.ok("cd $O; ls dir a,b:c temp | xargs"), "a,b:c: fixed dir: kept temp: x");
        f.refuses(flags, "$O", "op create $O/a,b:c/fixed/new");
    });
}

#[test]
fn a_root_beneath_an_overlay_keeps_its_writes() {
    with_overlays(|f| {
        assert_eq!(f.ok("ib --overlay $W -- sh -c 'op create kept; op create ../lost'"), "ok\nok");
        assert!(f.path("kept").exists() && !f.path("$W/lost").exists());
        f.refuses("ib --overlay $W", ".git/hooks", "op create .git/hooks/x");
    });
}

#[test]
fn the_root_itself_can_be_overlaid() {
    with_overlays(|f| {
        let before = snapshot(&f.root);
        assert_eq!(
            f.ok("ib --overlay . -- sh -ec 'rm -r src .git; op create new; ls'"),
            "ok\nconf\nnew"
        );
        assert_eq!(snapshot(&f.root), before);
    });
}

/// After EXDEV, mv would copy the directory into the overlay and delete the real files.
#[test]
fn a_parent_of_a_grant_beneath_an_overlay_cannot_be_moved() {
    with_overlays(|f| {
        f.ok("mkdir -p $O/a/b/kept $O/disk; echo work >$O/a/b/kept/file");
        let script = "cd $O; op rename a x; op rename a/b a/x; mv a y; op rename file a/b/file";
        let launch = format!("ib --overlay $O --write $O/a/b/kept -- sh -c \"{script}\"");
        for host in ["", "mount -t tmpfs none $O/disk;"] {
            let last = if host.is_empty() { "ok" } else { "EXDEV" };
            let answers = f.ok(&format!("unshare -Urm sh -ec '{host} {launch}' | xargs"));
            assert_eq!(answers, format!("EBUSY EBUSY {last}"));
            assert_eq!(f.read("$O/a/b/kept/file"), "work");
        }
    });
}

#[test]
fn inherited_descriptors_do_not_reach_the_hosts_files() {
    with_overlays(|f| {
        f.refuses("ib --overlay $O", "$O", "op append /proc/self/fd/0 <$O/file");
        let before = snapshot(&f.outside);
        let script = "op create here; op create /proc/self/fd/7/there; cat $O/here $O/there";
        assert_eq!(f.ok(&format!("cd $O; ib --overlay $O -- sh -c '{script}' 7<$O")), "ok\nok\nxx");
        assert_eq!(snapshot(&f.outside), before);
    });
}

#[test]
fn a_mount_beneath_an_overlay_stays_read_only_and_the_rest_is_writable() {
    with_overlays(|f| {
        f.ok("cd $O; mkdir -p way/disk way/beside; echo small >way/small; ln -s small way/link; chmod 640 way/small
            dd if=/dev/zero of=way/large bs=1024 count=1025 2>/dev/null");
        f.write(
            "$W/script",
            "mount -t tmpfs none $O/way/disk; echo data >$O/way/disk/file; cd $O/way
            ib --overlay $O -- sh -c 'cat disk/file link; stat -c %a small; op create disk/new; op append large; op append small
                op create new; op create beside/new; op create ../dir/new; op append ../file; op read large'
            ib --overlay $O --query $O/way/disk/new >/dev/null || echo read-only
            ib --overlay $O --overlay $O/way/disk -- op create disk/new
            ib --overlay $O --write $O/way/disk -- op create disk/kept; ls disk",
        );
        let before = snapshot(&f.outside);
        assert_eq!(
            f.ok("unshare -Urm sh -e $W/script | xargs"),
            "data small 640 EROFS EROFS ok ok ok ok ok ok read-only ok ok file kept"
        );
        assert_eq!(snapshot(&f.outside), before);
    });
}

#[test]
fn an_absent_path_is_restricted_in_the_overlay_and_not_made_on_the_host() {
    with_overlays(|f| {
        f.policy(
            r#"{"overlay": ["$O"], "scratch": [{"path": "$O/a/temp", "if_missing": "create"}],
            "protect": [{"path": "$O/a/rc", "if_missing": "create_file", "content": "set"}, {"path": "$O/b", "if_missing": "create"}],
            "hide": [{"path": "$O/dir/c", "if_missing": "create"}]}"#,
        );
        let (before, script) = (
            snapshot(&f.outside),
            "cd $O; cat a/rc; op append a/rc; op create b/x; op create dir/c/x; op create a/temp/x",
        );
        assert_eq!(
            f.ok(&format!("ib --policy $W/p.json -- sh -c '{script}' | xargs")),
            "setEROFS EROFS EROFS ok"
        );
        assert_eq!(snapshot(&f.outside), before);
    });
}

/// A socket that any user may connect to.
fn listen(f: &Fixture, name: &str) -> std::os::unix::net::UnixListener {
    let listener = std::os::unix::net::UnixListener::bind(f.path(name)).unwrap();
    let open = std::os::unix::fs::PermissionsExt::from_mode(0o777);
    std::fs::set_permissions(f.path(name), open).map(|()| listener).unwrap()
}

#[test]
fn the_agent_socket_and_the_jobserver_show_through() {
    with_overlays(|f| {
        let _listeners = ["$O/agent", "$O/other"].map(|name| listen(f, name));
        let with = "SSH_AUTH_SOCK=$O/agent MAKEFLAGS=--jobserver-auth=fifo:$O/jobs";
        let script = "op connect $O/agent; op connect $O/other; echo token >$O/jobs";
        assert_eq!(
            f.ok(&format!("mkfifo $O/jobs; exec 8<>$O/jobs; {with} ib --overlay $O -- sh -c '{script}'; head -n 1 <&8")),
            "ok\nECONNREFUSED\ntoken"
        );
    });
}

#[test]
fn a_link_that_a_run_left_uncovers_no_socket() {
    with_overlays(|f| {
        let _listener = listen(f, "$O/dir/daemon");
        let connect = "op connect $O/dir/daemon";
        // `throwaway` protects what the home directory's links lead to.
        f.ok("ln -s $R/later ~/notes");
        for (flags, target) in [
            ("--skip-missing --protect later", "$O/dir"),
            ("--skip-missing --protect later", "$O/dir/daemon"),
            ("--protect-glob 'later/*'", "$O/dir"),
            ("--preset throwaway", "$O/dir"),
        ] {
            let launcher = format!("ib --overlay $O {flags}");
            f.ok(&format!("rm -f later; {launcher} -- ln -s {target} later"));
            assert_eq!(f.ok(&format!("{launcher} -- {connect}; {connect}")), "ECONNREFUSED\nok");
        }
    });
}

#[test]
fn mode_landlock_refuses_an_overlay() {
    each_mode(&["landlock"], |f| {
        f.rejects("ib --overlay $O", "mode landlock cannot mount an overlay");
    });
}

#[test]
fn an_overlay_on_an_unsuitable_path_is_refused() {
    with_overlays(|f| {
        f.rejects("ib --overlay /", "too broad");
        f.rejects("ib --overlay /dev", "no device works");
        f.rejects("ib --overlay $O/file", "not a directory");
        f.rejects("ib --overlay /proc/self/fdinfo", "--scratch");
        f.rejects("ln -s src cache; ib --overlay cache", "through the symlink $R/cache");
    });
}

#[test]
fn an_overlay_works_with_proc_hidden() {
    with_overlays(|f| {
        assert_eq!(f.ok("ib --hide /proc --overlay $O -- op create $O/new"), "ok");
    });
}
