//! `--kill-leftovers`, and the two parent processes that it shares with `--explain` and `--watch`.
#![cfg(target_os = "linux")]

use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};

use crate::common::*;

const RESIDENT_FLAGS: [&str; 4] =
    ["--kill-leftovers", "--explain", "--kill-leftovers --explain", "--watch"];

/// `await FILE` waits until the file has content, and gives up in the end, as every loop here does.
/// `linger NAME TRAP` leaves a daemon behind, with that trap for `SIGTERM` and its pid in `NAME`.
const LINGER: &str = r#"await() {
    for _ in $(seq 3000); do test -s $1 && return; sleep 0.02; done; exit 1
}
linger() {
    (setsid sh -c "trap '$2' TERM; echo \$\$ >$1; for _ in \$(seq 2000); do sleep 0.05; done" >/dev/null 2>&1 &)
    await $1
}"#;

fn write_script(f: &Fixture, script: &str) {
    f.ok("rm -f *pid");
    f.write("$W/script", format!("{LINGER}\n{script}"));
}

/// Starts a script as a job of its own, and waits until it has written the file `pid`.
fn start(f: &Fixture, flags: &str, script: &str) -> Child {
    write_script(f, script);
    // Under nohup, or in a shell's background, the tests inherit signals that are ignored.
    let child = f
        .command("op")
        .args(["heed-signals", "sh", "-c", &format!("exec ib {flags} -- sh $W/script")])
        .process_group(0)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    eventually(|| f.sh("test -s pid").status.success());
    child
}

/// The letter for a process's state, unless it is dead.
fn state(pid: &str) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit(") ").next()?.chars().next().filter(|&letter| letter != 'Z')
}

fn is_alive(f: &Fixture, pid_file: &str) -> bool {
    state(&f.read(pid_file)).is_some()
}

#[test]
fn a_daemon_outlives_the_command_only_without_the_flag() {
    each_mode(MODES, |f| {
        write_script(f, "linger pid 'touch warned; exit'; exit 42");
        f.sh("ib -- sh $W/script").exits(42, "");
        assert!(is_alive(f, "pid"));
        f.ok("kill -KILL $(cat pid); rm pid");

        let ran = f.sh("ib --kill-leftovers -- sh $W/script").exits(42, "");
        assert!(!is_alive(f, "pid") && f.path("warned").exists() && ran.err.is_empty(), "{ran:?}");
    });
}

#[test]
fn every_process_gets_one_sigterm_and_then_sigkill() {
    each_user(|f| {
        f.write(
            "$W/nested",
            "trap 'echo $1 >>warned' TERM; if test $1 -gt 0; then sh $0 $(($1 - 1)) & fi
            echo $$ >$1.pid; for _ in $(seq 2000); do sleep 0.05; done",
        );
        write_script(
            f,
            "sh $W/nested 2 & linger stopped.pid 'echo stopped >>warned; exit'; pid=$(cat stopped.pid)
            kill -STOP $pid; (sleep 100 && kill -CONT $pid) >/dev/null 2>&1 &
            await 0.pid; await 1.pid; await 2.pid",
        );
        f.ok("ib --kill-leftovers -- sh $W/script");
        assert_eq!(f.ok("sort warned"), "0\n1\n2\nstopped");
        assert!(!["0.pid", "1.pid", "2.pid", "stopped.pid"].iter().any(|file| is_alive(f, file)));
    });
}

#[test]
fn a_leftover_can_clean_up_under_explain() {
    each_user(|f| {
        write_script(f, "linger pid 'op create tidied; op create $O/new; exit'");
        f.sh("ib --kill-leftovers --explain -- sh $W/script").exits(0, "new (create by op)");
        assert!(f.path("tidied").exists() && !is_alive(f, "pid"));
    });
}

#[test]
fn processes_that_keep_forking_are_ended() {
    if !have_programs(&["perl"]) {
        return;
    }
    unprivileged(|f| {
        // Each of these replaces itself over and over, for a minute at most. All hold the lock.
        f.write(
            "$W/hop",
            "$SIG{TERM} = 'IGNORE'; $end = time + 60; fork; fork; open F, '>pid'; print F $$; close F;
            while (time < $end) { exit if fork; setpgrp }",
        );
        write_script(f, "exec 7>lock; flock 7; nice perl $W/hop; await pid");
        let ran = f.sh(
            "ib --kill-leftovers -- sh $W/script >/dev/null 2>$W/err; flock -n lock cat $W/err",
        );
        assert_eq!(ran.exits(0, "").out, "");
    });
}

#[test]
fn killing_inbounds_its_job_or_the_commands_parent_ends_everything() {
    each_mode(&["full", "landlock"], |f| {
        for target in ["FRONT", "-FRONT", "$(cat parent.pid)"] {
            let script =
                "linger daemon.pid exit; echo $PPID >parent.pid; echo $$ >pid; exec sleep 100";
            let mut child = start(f, "--kill-leftovers", script);
            f.ok(&format!("kill -s KILL -- {}", target.replace("FRONT", &child.id().to_string())));
            assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
            eventually(|| {
                !["daemon.pid", "parent.pid", "pid"].iter().any(|file| is_alive(f, file))
            });
        }
    });
}

#[test]
fn a_command_that_changed_its_user_dies_with_either_parent() {
    as_root(MODES, |f| {
        for (flags, target) in
            RESIDENT_FLAGS.iter().flat_map(|flags| [(flags, true), (flags, false)])
        {
            let script = "exec setpriv --reuid 1 sh -c 'echo $PPID >&7; echo $$ >&8; exec sleep 200' 7>parent.pid 8>pid";
            let mut child = start(f, flags, script);
            let target = if target { child.id().to_string() } else { f.read("parent.pid") };
            f.ok(&format!("kill -KILL {target}"));
            assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
            eventually(|| !is_alive(f, "pid"));
        }
    });
}

#[test]
fn children_from_before_the_launch_and_their_orphans_are_left_alone() {
    each_user(|f| {
        // The command outlasts the subshell's wait, which could never end once the files are gone.
        write_script(f, "echo >started; await orphaned");
        f.write(
            "$W/caller",
            format!(
                "{LINGER}
                sleep 100 & echo $! >child.pid
                (await started; linger orphan.pid exit; echo >orphaned) &
                exec ib --kill-leftovers -- sh $W/script"
            ),
        );
        f.ok("sh $W/caller >/dev/null 2>&1");
        assert!(is_alive(f, "child.pid") && is_alive(f, "orphan.pid"));
        f.ok("kill $(cat child.pid orphan.pid)");
    });
}

#[test]
fn inbounds_is_stopped_for_as_long_as_the_command_is() {
    unprivileged(|f| {
        for (flags, signal) in
            RESIDENT_FLAGS.iter().flat_map(|flags| [(flags, "STOP"), (flags, "TSTP")])
        {
            let script =
                format!("echo $$ >pid; for _ in 1 2 3; do kill -{signal} $$; echo >>pid2; done");
            f.write("pid2", "");
            let mut child = start(f, flags, &script);
            let (front, command) = (child.id().to_string(), f.read("pid"));
            let steps = [("CONT", &command), ("CONT", &front), ("KILL", &command)];
            for (round, (next, target)) in steps.into_iter().enumerate() {
                eventually(|| f.path("pid2").metadata().unwrap().len() == round as u64);
                eventually(|| state(&command) == Some('T') && state(&front) == Some('T'));
                f.ok(&format!("kill -{next} {target}"));
            }
            eventually(|| state(&front).is_none());
            assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
        }
    });
}

#[test]
fn quick_stops_and_continues_leave_nothing_stopped() {
    unprivileged(|f| {
        let script =
            "timeout --foreground 100 sh -c 'while kill -CONT $0 2>/dev/null; do :; done' $$ &
            for _ in $(seq 200); do kill -TSTP $$; kill -STOP $$; done; echo $$ >pid; exit 7";
        let mut child = start(f, "--kill-leftovers", script);
        eventually(|| state(&child.id().to_string()).is_none());
        assert_eq!(child.wait().unwrap().code(), Some(7));
    });
}

#[test]
fn signals_go_down_and_a_death_comes_up() {
    each_user(|f| {
        for signal in [libc::SIGTERM, libc::SIGHUP, libc::SIGUSR1, 40] {
            let script = format!(
                "trap 'trap - {signal}; echo caught; kill -{signal} $$' {signal}; echo $$ >pid; sleep 100 & wait"
            );
            let child = start(f, "--kill-leftovers", &script);
            f.ok(&format!("kill -{signal} {}", child.id()));
            let output = child.wait_with_output().unwrap();
            assert_eq!(
                (output.status.signal(), &output.stdout[..]),
                (Some(signal), &b"caught\n"[..])
            );
        }
    });
}

#[test]
fn a_pipe_ends_when_the_command_closes_it() {
    each_user(|f| {
        // Without --explain, no event follows the launch, so the status descriptor ends too.
        for flags in ["--kill-leftovers --status-fd 5 5>&1", "--explain"] {
            let mut child = start(f, flags, "echo $$ >pid; exec sleep 200 >&-");
            let mut events = String::new();
            child.stdout.take().unwrap().read_to_string(&mut events).unwrap();
            assert!(is_alive(f, "pid") && events.contains("contained") == flags.contains("status"));
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    });
}

#[test]
fn the_command_inherits_what_it_would_without_the_flag() {
    each_mode(MODES, |f| {
        let look =
            "sh -c 'ls /proc/$$/fd >&7; exec grep -E \"Sig(Ign|Blk)\" /proc/self/status >&7'";
        for surroundings in ["", "op ignore 17 op block 15", "<&- >&- 2>&-"] {
            let seen = |launcher: &str| f.ok(&format!("7>&1 {surroundings} {launcher} {look}"));
            assert_eq!(seen("inbounds --root $R --mode $MODE --kill-leftovers --"), seen(""));
        }
        write_script(f, "linger pid exit; exit 42");
        f.sh("op ignore 17 inbounds --root $R --mode $MODE --kill-leftovers -- sh $W/script <&- >&- 2>&-").exits(42, "");
        assert!(!is_alive(f, "pid"));
    });
}

#[test]
fn a_failure_to_launch_is_reported_once() {
    each_user(|f| {
        let ran = f
            .sh("ib --kill-leftovers --status-fd 5 -- absent 5>$W/events")
            .exits(127, "cannot run");
        assert_eq!(ran.err.lines().count(), 1);
        assert_eq!(f.events().iter().filter(|event| event["event"] == "error").count(), 1);
        for (flags, limit) in
            RESIDENT_FLAGS.iter().flat_map(|flags| (4..20).map(move |n| (flags, n)))
        {
            let ran = f.sh(&format!(
                "ulimit -n {limit}; exec inbounds --root $R {flags} -- op create $O/new"
            ));
            let is_refused = ran.status.code() == Some(125) && ran.err.contains("ulimit -n");
            assert!(
                if is_refused { limit < 19 && ran.out.is_empty() } else { ran.out == "EROFS" },
                "{ran:?}"
            );
        }
    });
}

#[test]
fn it_works_on_a_restricted_host_or_is_refused() {
    each_mode(&["landlock"], |f| {
        let no_pidfds =
            without::calls(&[libc::SYS_pidfd_open, libc::SYS_pidfd_send_signal], libc::EPERM);
        for host in [without::namespaces(), no_pidfds] {
            write_script(f, "linger pid exit");
            f.ok(&format!("{host} ib --kill-leftovers -- sh $W/script"));
            assert!(!is_alive(f, "pid"));
        }
    });
    as_root(&["full"], |f| {
        write_script(f, "linger pid exit");
        f.ok("ib --hide /proc --isolate network --kill-leftovers -- sh $W/script");
        assert!(!is_alive(f, "pid"));
        let bare = "unshare -m sh -ec 'mount -t tmpfs none /proc; exec \"$@\"' -";
        for host in [bare, "unshare --pid --fork"] {
            let launcher = format!("{host} inbounds --root $R --mode landlock --kill-leftovers");
            f.rejects(&launcher, "--kill-leftovers needs this PID namespace's /proc");
        }
    });
}
