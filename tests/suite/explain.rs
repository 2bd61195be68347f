//! `--explain`: each refused write is named, nothing else is, and the command cannot tell.
#![cfg(target_os = "linux")]

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use crate::common::*;

/// Runs a script, and gives stderr and each `denied` event as "OPERATION PATH".
fn explain(f: &Fixture, flags: &str, script: &str) -> (String, Vec<String>) {
    f.write("$W/script", format!("exec >/dev/null 2>&1\n{script}\ntrue"));
    let report = f
        .sh(&format!("ib --explain {flags} --status-fd 5 -- sh $W/script 5>$W/events"))
        .exits(0, "")
        .err;
    let events = f.events();
    assert_eq!(events[0]["event"], "contained");
    let describe = |event: &serde_json::Value| {
        format!("{} {}", event["operation"].as_str().unwrap(), event["path"].as_str().unwrap())
    };
    (report, events[1..].iter().map(describe).collect())
}

fn suggestion(report: &str) -> &str {
    report
        .lines()
        .find_map(|line| line.strip_prefix("inbounds: to allow them, add: "))
        .unwrap_or("")
}

#[test]
fn every_kind_of_refused_write_is_named() {
    let changes = [
        ("op create $O/a", "create $O/a"),
        ("op openat2 ../outside/b", "create $O/b"),
        ("op append $O/file", "write $O/file"),
        ("op open-truncate out/file", "write $O/file"),
        ("op truncate link", "truncate $O/file"),
        ("op create dangling", "create $O/absent"),
        ("op create $R/out/i", "create $O/i"),
        ("op mkdir src/../out/j", "mkdir $O/j"),
        ("op mkdir $(printf ./%.0s $(seq 200))out/k", "mkdir $O/k"),
        ("op tmpfile $O", "create $O"),
        ("op at $O mkdir dir/../c/", "mkdir $O/c"),
        ("(cd $O/dir; op thread mkfifo d)", "mknod $O/dir/d"),
        ("sh -c 'sh -c \"op symlink $O/e; :\"; :'", "symlink $O/e"),
        ("op bind out/f", "bind $O/f"),
        ("op unlink $O/file", "remove $O/file"),
        ("op rmdir $O/dir", "remove $O/dir"),
        ("op rename $O/file taken", "rename $O/file"),
        ("op rename src/main $O/g", "rename $O/g"),
        ("op link src/main $O/h", "link $O/h"),
        ("op link $O/file linked", "link $O/file"),
        ("op append /dev/fd/7 7<$O/file", "write $O/file"),
    ];
    let with_mounts = [
        ("op chmod link", "chmod $O/file"),
        ("op fchmod $O/file", "chmod $O/file"),
        ("op chown $O/dir", "chown $O/dir"),
        ("op utime $O/file", "utime $O/file"),
        ("op xattr $O/file", "xattr $O/file"),
        ("op create .git/hooks/x", "create $R/.git/hooks/x"),
        ("op create .git//./hooks/y", "create $R/.git/hooks/y"),
        ("op rename .git moved", "rename $R/.git"),
    ];
    each_mode(MODES, |f| {
        f.ok("ln -s $O out; ln -s $O/file link; ln -s $O/absent dangling; mkfifo $O/pipe");
        let mut cases = changes.to_vec();
        if f.mode == "landlock" && abi() < 3 {
            // This Landlock cannot guard truncation. A seccomp filter refuses these calls in its
            // place, so `--explain` never sees them.
            cases.retain(|(call, _)| !call.contains("truncate") && !call.contains("openat2"));
        }
        cases.extend(with_mounts.iter().filter(|_| f.mode != "landlock"));
        cases.extend((f.mode != "mounts").then_some(("op open $O/pipe", "write $O/pipe")));
        let (script, expected): (Vec<_>, Vec<_>) =
            cases.iter().map(|(call, event)| (*call, f.expand(event))).unzip();
        assert_eq!(explain(f, "", &script.join("\n")).1, expected);
        assert!(f.events()[1..].iter().all(|event| event["program"] == "op"));
    });
}

#[test]
fn a_call_that_would_have_failed_or_worked_anyway_is_not_reported() {
    each_mode(MODES, |f| {
        f.ok("ln -s $O/file link; mkfifo $O/pipe; echo x >$O/locked; mkdir $O/shut; chmod 555 $O/locked $O/shut");
        let mut script = "op mkdir $O/dir; op unlink $O/absent; op rmdir $O; op rmdir $O/file; op unlink $O/dir; op overwrite $O/absent
            op create $O/absent/x; op create $O/dir; op create $O/file/x; op chmod $O/absent; op rename $O/absent $O/x; op symlink $O/file
            op rename $O/file $O/file; op link $O/file $O/pipe; op truncate $O/dir; op bind @name$$; op loopback 0; op read $O/file
            op unlink link; op create new; op chmod new; op rename new src/new; echo x >/dev/null; echo x >$(mktemp); op open /dev/tty
            echo x >>/dev/fd/7; op create /dev/stdout | cat; sh -c 'exec 1>&7; touch -'; cp $O/file .; mv file $TMPDIR".to_owned();
        match f.mode {
            "landlock" => script += "\nop chmod $O/file; op append $O/log",
            "mounts" => {
                script += "\nop open $O/pipe; unshare -Urm sh -c 'mount -t tmpfs none $O; op create $O/inner'"
            }
            _ => script += "\nop overwrite /proc/self/comm; op create /dev/shm/x",
        }
        if !f.is_root() {
            script += "\nop append $O/locked; op create $O/shut/x";
        }
        assert_eq!(explain(f, "7>>$O/log", &script), (String::new(), Vec::new()));
        assert_eq!(f.read("$O/log").lines().next(), Some("x"));
    });
}

#[test]
fn the_report_says_why_and_by_which_rule() {
    each_user(|f| {
        let (report, _) = explain(
            f,
            "--hide conf",
            "op create $O/a; op create $O/a; op create .git/hooks/b; op mkdir conf/c; op create ~/.rc",
        );
        let expected = "inbounds: 5 writes were refused:
  in $O, outside the boundary:
    a (create by op, 2 times)
  in $R/.git/hooks, protected by protect $R/.git/hooks (default):
    b (create by op)
  in $R/conf, hidden by hide $R/conf (flag):
    c (mkdir by op)
  in $HOME, outside the boundary:
    .rc (create by op)
inbounds: no option is suggested for $R/conf/c: a rule closes it on purpose";
        assert!(report.starts_with(&f.expand(expected)), "{report}");
    });
}

#[test]
fn a_test_for_write_access_is_reported_only_if_the_command_fails() {
    each_mode(&["full", "mounts"], |f| {
        f.ok("cd $O/dir; touch a b c d e f");
        let report = |script: &str, status: i32| {
            let launch = format!("ib --explain --status-fd 5 -- sh -c '{script}' 5>$W/events");
            f.sh(&launch).exits(status, "").err
        };
        assert!(report("test -w $O/dir", 1).contains("dir (access by sh)"));
        assert_eq!(f.events()[1]["operation"], "access");
        assert_eq!(report("test -w $O/dir; true", 0), "");
        assert_eq!(report("test -r $O/dir -a -w src -a -w /dev/null -a -w $O/absent", 1), "");
        assert_eq!(report("find $O -writable; false", 1), "");
        assert!(report("test -w $O/dir; echo >$O/dir/new", 2).contains("1 write was refused"));
    });
}

#[test]
fn an_odd_file_name_is_escaped_for_the_terminal_and_for_the_shell() {
    if !have_programs(&["bash", "zsh"]) {
        return;
    }
    each_user(|f| {
        for name in [
            r"a b'; touch $W/pwned; '$(touch $W/pwned)`x`!*\\",
            r"\033]0;x\007\n\047\\\377\302\233$(touch pwned)1",
        ] {
            f.write("$W/name", name.replace('/', "|"));
            let script = r#"op create "$O/$(printf "$(cat $W/name)")/$(printf '\033[2J')""#;
            f.ok(r#"mkdir "$O/$(printf "$(cat $W/name)")""#);
            let (report, _) = explain(f, "", script);
            assert!(!report.contains(|c: char| c.is_control() && c != '\n'), "{report:?}");
            f.write(
                "$W/pasted",
                format!("ib {} -- sh -c '{}'", suggestion(&report), script.replace('\'', "\"")),
            );
            assert_eq!(
                f.ok("bash $W/pasted; zsh $W/pasted; sh $W/pasted >/dev/null 2>&1 || true; ls"),
                "ok\nok\nconf\nsrc"
            );
        }
    });
}

#[test]
fn the_report_stays_short_and_the_watcher_small_after_100_000_refusals() {
    unprivileged(|f| {
        f.ok("cd $O/dir; seq 0 99 | xargs mkdir");
        let peak = "grep VmHWM /proc/$PPID/status | tr -dc 0-9; echo";
        let ran = f.sh(&format!("ib --explain -- sh -c 'op flood 1000 $O/dir/%d/%d >&2; {peak}; op flood 99000 $O/dir/%d/x%d >&2; {peak}'"));
        let ran = ran.exits(0, "100000 writes were refused");
        let peaks: Vec<u64> = ran.out.lines().map(|kib| kib.parse().unwrap()).collect();
        assert!(ran.err.lines().count() < 50 && peaks[1] < peaks[0] + 512, "{ran:?}");
        assert_eq!(suggestion(&ran.err), f.expand("--write $O/dir"));
    });
}

#[test]
fn the_commands_status_or_signal_is_passed_on_after_the_report() {
    each_mode(MODES, |f| {
        f.sh("ib --explain -- sh -c 'op create $O/a; exit 42'").exits(42, "1 write was refused");
        for signal in [libc::SIGTERM, libc::SIGKILL, libc::SIGSEGV, libc::SIGPIPE, 40] {
            let ran = f.sh(&format!(
                "ulimit -c 0; exec ib --explain -- sh -c 'op create $O/a; kill -{signal} $$'"
            ));
            assert!(
                ran.status.signal() == Some(signal) && ran.err.contains("1 write was refused"),
                "{ran:?}"
            );
        }
    });
}

#[test]
fn a_signal_to_inbounds_reaches_the_command_and_the_report_appears() {
    each_mode(MODES, |f| {
        let stuck = "trap 'exit 9' TERM; op create $O/a; touch ready; while :; do sleep 0.05; done";
        let child = f
            .command("ib")
            .args(["--explain", "--", "sh", "-c", stuck])
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        eventually(|| f.path("ready").exists());
        f.ok(&format!("kill {}", child.id()));
        let output = child.wait_with_output().unwrap();
        assert!(
            output.status.code() == Some(9)
                && String::from_utf8_lossy(&output.stderr).contains("to allow them")
        );
    });
}

/// Waits for the file `go`, then tries a write on each side, and reports on descriptor 7.
const SURVIVOR: &str =
    "(until test -e go; do sleep 0.02; done; op create late; op create $O/new) >&7 2>&7 &";

#[test]
fn a_background_child_keeps_working_and_holds_nothing_up() {
    each_mode(MODES, |f| {
        // This returns only once our pipes are closed, which is while the child still waits.
        f.ok(&format!("ib --explain --status-fd 5 -- sh -c '{SURVIVOR}' 5>&1 7>$W/answers"));
        f.write("go", "");
        eventually(|| f.read("$W/answers").lines().count() == 2);
        assert!(
            f.read("$W/answers").strip_prefix("ok\n").is_some_and(is_refusal)
                && !f.path("$O/new").exists()
        );
        let responders = "grep -las -- \"--root.$R\" /proc/[0-9]*/cmdline || true";
        eventually(|| f.ok(responders).is_empty());
    });
}

#[test]
fn the_boundary_holds_when_the_watcher_is_killed() {
    each_mode(MODES, |f| {
        let ran = f.sh(&format!("exec ib --explain -- sh -c '{SURVIVOR} kill -9 $PPID; while :; do :; done' 7>$W/answers"));
        assert_eq!(ran.status.signal(), Some(libc::SIGKILL));
        f.write("go", "");
        eventually(|| f.read("$W/answers").lines().count() == 2);
        assert_eq!(f.read("$W/answers"), "ENOSYS\nENOSYS");
        assert!(!f.path("$O/new").exists());
        assert_eq!(f.ok("op create $O/new"), "ok");
    });
}

#[test]
fn killing_inbounds_kills_the_command_and_its_children_keep_working() {
    each_mode(MODES, |f| {
        let command = format!("{SURVIVOR} echo $$ >pid; exec sleep 100");
        let mut child = f
            .command("sh")
            .args(["-c", &format!("exec ib --explain -- sh -c '{command}' 7>$W/answers")])
            .spawn()
            .unwrap();
        eventually(|| f.sh("test -s pid").status.success());
        child.kill().and_then(|()| child.wait()).unwrap();
        eventually(|| !f.path(&format!("/proc/{}", f.read("pid"))).exists());
        f.write("go", "");
        eventually(|| f.read("$W/answers").lines().count() == 2);
        assert!(
            f.read("$W/answers").strip_prefix("ok\n").is_some_and(is_refusal)
                && !f.path("$O/new").exists()
        );
    });
}

#[test]
fn a_child_on_a_dead_mount_holds_up_no_other() {
    if !have("/dev/fuse", std::path::Path::new("/dev/fuse").exists()) {
        return;
    }
    as_root(MODES, |f| {
        // Nothing ever answers on descriptor 9, so each look-up beneath the mount waits for ever.
        f.write(
            "$W/script",
            "mkdir $W/dead; exec 9<>/dev/fuse
            mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0,allow_other none $W/dead
            timeout -s KILL 60 ib --explain --kill-leftovers -- sh -c '
                op create $W/dead/a & op create $W/dead/b &
                sleep 1; op create new; op create $O/new >&2' 9<&-",
        );
        assert_eq!(f.sh("unshare -m sh -e $W/script").exits(0, "1 write was refused").out, "ok");
    });
}

#[test]
fn without_a_listener_the_launch_is_refused() {
    each_mode(&["mounts"], |f| {
        f.rejects(
            "ib --explain -- inbounds --root $R --mode landlock --explain",
            "already holds the only one",
        );
        f.rejects(
            &format!("{} ib --explain", without::calls(&[libc::SYS_seccomp], libc::EPERM)),
            "seccomp listener",
        );
    });
}

#[test]
fn explain_works_where_auto_chooses_mode_landlock() {
    each_mode(&["mounts"], |f| {
        f.sh(&format!(
            "{} inbounds --root $R --mode auto --explain -- op create $O/a",
            without::namespaces()
        ))
        .exits(0, "a (create by op)");
    });
}
