//! With no flags, ordinary work behaves as it does unconfined.
#![cfg(target_os = "linux")]

use std::os::unix::process::ExitStatusExt;

use crate::common::*;

/// The script gives the same output confined as it does unconfined.
#[track_caller]
fn is_unchanged(f: &Fixture, surroundings: &str, command: &str) {
    for flags in if cfg!(feature = "complete") { &["", "--explain"][..] } else { &[""] } {
        let confined =
            f.ok(&format!("{surroundings} inbounds --root $R --mode $MODE {flags} -- {command}"));
        assert_eq!(confined, f.ok(&format!("{surroundings} {command}")), "{flags}");
    }
}

#[test]
fn the_user_directory_and_limits_are_the_callers() {
    each_mode(MODES, |f| {
        is_unchanged(
            f,
            "cd src; umask 027; ulimit -Sn 100;",
            "sh -c 'id -u; id -g; pwd -P; umask; ulimit -a; ls /proc/self/fd'",
        );
    });
}

#[test]
fn ignored_and_blocked_signals_are_the_callers() {
    each_mode(MODES, |f| {
        let signals = "grep -E 'Sig(Ign|Blk|Pnd)|ShdPnd' /proc/self/status";
        is_unchanged(f, "", signals);
        is_unchanged(f, "op ignore 13 op ignore 17 op block 10", signals);
        is_unchanged(f, "op block 17", signals);
        assert_eq!(f.ok(&format!("ib --status-fd 5 -- {signals} 5>/dev/null")), f.ok(signals));
    });
}

#[test]
fn the_command_is_the_same_process_and_has_no_children() {
    each_mode(&["full", "landlock", "mounts", "auto"], |f| {
        let pids = f.ok("echo $$; exec ib -- sh -c 'echo $$'");
        assert_eq!(pids.lines().next(), pids.lines().nth(1));
        let children = "read -r _ </dev/null || for s in /proc/[0-9]*/stat; do read -r _ _ _ p _ <$s && [ $p = $$ ] && echo $s; done 2>/dev/null; true";
        assert_eq!(f.ok(&format!("ib -- sh -c '{children}'")), "");
        assert_eq!(f.sh("exec ib -- sh -c 'kill $$'").status.signal(), Some(libc::SIGTERM));
    });
}

#[test]
fn the_callers_descriptors_reach_the_command() {
    each_mode(MODES, |f| {
        assert_eq!(f.ok("echo a | ib -- sh -ec 'cat /dev/stdin >>/dev/stdout; echo b >&3' >>$O/log 3>>$O/log; cat $O/log"), "a\nb");
        assert_eq!(f.ok("seq 3 >$O/lines; { read -r _; ib -- cat; } <$O/lines"), "2\n3");
        assert_eq!(f.ok("{ rm $O/lines; ib -- cat; } <$O/lines"), "1\n2\n3");
        assert_eq!(
            f.ok("ib -- ls /proc/self/fd/7/ 7<$O/dir; ib -- op create /proc/self/fd/7/new 7<src"),
            "ok"
        );
        is_unchanged(f, "exec 7<$O/file 8<$O;", "grep -h flags /proc/self/fdinfo/7");
    });
}

#[test]
fn input_that_the_command_has_read_is_not_read_again() {
    each_mode(&["full", "landlock"], |f| {
        if f.mode == "full" && !have("Landlock ABI 3", abi() >= 3) {
            return;
        }
        f.ok("seq 3 | tee $O/lines >lines; printf 'ib -- sh -c \"read -r _\"\nfalse\n' >$O/script");
        for file in ["$O/lines", "lines"] {
            let script = format!("{{ read -r _; ib -- sh -c 'read -r x; echo $x'; cat; }} <{file}");
            assert_eq!(f.ok(&script), "2\n3");
        }
        f.ok("bash -e <$O/script");
    });
}

#[test]
fn an_open_file_is_readable_although_its_path_is_hidden() {
    each_user(|f| {
        assert_eq!(
            f.ok("ib --hide conf -- cat <conf/app; ib --scratch $O -- cat <$O/file"),
            "setting\noriginal"
        )
    });
}

#[test]
fn a_file_that_only_the_caller_could_open_reaches_the_command() {
    as_root(&["mounts"], |f| {
        let user = Fixture::new(Some(UNPRIVILEGED), "mounts");
        f.ok("chmod 600 $O/file");
        let secret = std::fs::File::open(f.path("$O/file")).unwrap();
        assert_eq!(
            user.command("ib").args(["--", "cat"]).stdin(secret).output().unwrap().stdout,
            b"original\n"
        );
        // If inbounds cannot find out whether the command may change the file, it must refuse.
        if have_programs(&["strace"]) {
            let unsure = "strace -o /dev/null -e inject=faccessat:error=EIO inbounds --root $R --mode mounts -- cat";
            let secret = std::fs::File::open(f.path("$O/file")).unwrap();
            let output = user.command("sh").args(["-c", unsure]).stdin(secret).output().unwrap();
            assert_eq!((output.status.code(), output.stdout), (Some(125), Vec::new()));
        }
    });
}

#[test]
fn tmpdir_is_always_writable() {
    each_mode(MODES, |f| {
        let own = f.expand(if f.mode == "landlock" { "$R/.inbounds-tmp" } else { "/dev/shm" });
        let show = "sh -ec 'echo x >$(mktemp); echo $TMPDIR $TMPPREFIX'";
        for given in ["", "TMPDIR=$O", "TMPDIR="] {
            assert_eq!(f.ok(&format!("{given} ib -- {show}")), format!("{own} {own}/zsh"));
        }
        assert_eq!(
            f.ok(&format!("TMPDIR=$R/src TMPPREFIX=$R/z ib -- {show}")),
            f.expand("$R/src $R/z")
        );
    });
}

#[test]
fn tmpdir_is_left_alone_where_it_is_scratch_space() {
    each_user(|f| {
        assert_eq!(
            f.ok("ib --scratch /tmp -- sh -ec 'mktemp >/dev/null; echo ${TMPDIR-unset}'"),
            "unset"
        );
        assert_eq!(f.ok("TMPDIR=$O/dir ib --scratch $O -- sh -ec 'mktemp >/dev/null; echo $TMPDIR'; ls $O/dir"), f.expand("$O/dir"));
    });
}

#[test]
fn a_link_in_place_of_the_temporary_directory_is_not_followed() {
    each_mode(&["landlock"], |f| {
        f.ok("ln -s $O/dir .inbounds-tmp; ib --status-fd 5 -- true 5>$W/events");
        assert_eq!(f.ok("ls -A $O/dir"), "");
        assert!(f.events()[0]["unenforced"].to_string().contains(".inbounds-tmp"));
    });
}

#[test]
fn git_commits_rebases_and_pushes_and_its_status_stays_clean() {
    if !have_programs(&["git"]) {
        return;
    }
    each_mode(MODES, |f| {
        f.git_init();
        f.ok("git clone -q --bare . .git/origin.git");
        let work = "git switch -qc b; echo y >src/main; git commit -qam second; git switch -q main; git commit -q --allow-empty -m third
            git rebase -q main b; git gc -q; git remote add origin .git/origin.git; git push -qu origin b; touch $(mktemp)";
        assert_eq!(f.ok(&format!("ib -- sh -ec '{work}' 2>&1")), "");
        assert_eq!(
            f.ok("git log --format=%s; git rev-parse --abbrev-ref @{u}; git status --porcelain"),
            "second\nthird\nfirst\norigin/b"
        );
    });
}

#[test]
fn a_parallel_build_works() {
    if !have_programs(&["make"]) {
        return;
    }
    each_mode(MODES, |f| {
        f.write("Makefile", "m: a.o b.o\n\tcc -o m a.o b.o\n");
        f.write("a.c", "int b(void); int main(void) { return b(); }");
        f.write("b.c", "int b(void) { return 7; }");
        f.sh("ib -- sh -ec 'make -j4; ./m'").exits(7, "");
    });
}

#[test]
fn pythons_multiprocessing_works() {
    if !have_programs(&["python3"]) {
        return;
    }
    each_user(|f| {
        assert_eq!(f.ok("ib -- python3 -c 'import multiprocessing as m; print(sum(m.Pool(2).map(abs, [-1, -2])))'"), "3");
    });
}

#[test]
fn terminals_work() {
    if !have_programs(&["script"]) {
        return;
    }
    each_user(|f| {
        assert_eq!(f.ok("ib -- script -qec 'test -t 0 && echo terminal' /dev/null"), "terminal");
        assert_eq!(
            f.ok("script -qec \"ib -- sh -ec 'echo a >/dev/stderr; echo b >/dev/tty'\" /dev/null"),
            "a\r\nb"
        );
    });
}

#[test]
fn the_network_works() {
    each_user(|f| {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        assert_eq!(
            f.ok(&format!("ib -- op loopback {}", server.local_addr().unwrap().port())),
            "ok"
        );
    });
}

#[test]
fn ssh_accepts_the_systems_configuration() {
    if !have_programs(&["ssh", "setpriv"]) {
        return;
    }
    as_root(&["full", "mounts"], |f| {
        f.ok(r#"mkdir -p $W/ssh/drop-ins; cd $W/ssh; echo 'Include /etc/ssh/drop-ins/*.conf' >ssh_config
            printf 'ServerAliveInterval 17\n  include = "linked file"\n' >drop-ins/site.conf
            echo 'Port 1717' >$O/real; ln -s $O/real 'linked file'; chown -R 1:1 $R $HOME"#);
        let inside = |command: &str| {
            f.sh(&format!("unshare -m sh -ec 'mount --bind $W/ssh /etc/ssh; setpriv --reuid 1 --regid 1 --clear-groups ib -- {command}'"))
        };
        let settings = inside("ssh -TG localhost").exits(0, "").out;
        assert!(settings.contains("serveraliveinterval 17") && settings.contains("port 1717"));
        assert_eq!(inside("op overwrite /etc/ssh/drop-ins/site.conf").out, "EROFS");
        // What ssh rejects outside, it still rejects.
        f.ok("chmod 666 $O/real");
        inside("ssh -TG localhost").exits(255, "Bad owner or permissions");
    });
}
