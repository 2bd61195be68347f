//! Failing calls, racing paths and killed launches never give a command less containment.
#![cfg(target_os = "linux")]

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, thread};

use crate::common::*;
use rustix::fs::{CWD, RenameFlags, renameat_with};

/// Calls whose failure the C library handles, or that cannot fail.
const INFALLIBLE: &[&str] = &[
    "execve",
    "brk",
    "arch_prctl",
    "set_tid_address",
    "set_robust_list",
    "rseq",
    "mprotect",
    "mmap",
    "munmap",
    "mremap",
    "getrandom",
    "geteuid",
    "getegid",
    "getuid",
    "getgid",
    "getpid",
    "close",
];

/// Makes each system call of a launch fail in turn. The launch must then be refused, or the command
/// must be confined exactly as it is without the fault.
fn fail_each_set_up_call(mode: &'static str) {
    if !have_programs(&["strace"]) {
        return;
    }
    each_mode(&[mode], |f| {
        f.ok("mkfifo $O/pipe; mkdir -p a/b/c; touch a/b/c/input");
        f.policy(r#"{"seccomp": true}"#);
        let mut flags = "--policy $W/p.json --write-new $O/made".to_owned();
        let mut probes = format!(
            "op create $O/made/x; op create $O/new; op syscall {}; grep NoNewPrivs /proc/self/status",
            libc::SYS_keyctl
        );
        if f.mode != "landlock" {
            flags += " --protect a/b/c --hide conf/app --scratch src --isolate network";
            probes += "; op rename a/b a/x; op create a/b/c/x; op read conf/app; op read src/main; op chmod /dev/stdin; op create /dev/fd/7/c/x
                op unlock a/b/c; op loopback 0; op loopback $0; op open /proc/sys/kernel/hostname";
        }
        if f.mode != "mounts" {
            probes += "; op open $O/pipe";
        }
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let own = if f.is_root() { "op own-hostname" } else { "" };
        let launch = |strace: &str| {
            let command = format!(
                "sh -c '{probes}' {} <a/b/c/input 7<a/b",
                server.local_addr().unwrap().port()
            );
            f.sh(&format!("rm -rf $O/made .inbounds-tmp; {own} strace -qq -b execve -o $W/trace {strace} inbounds --root $R --mode $MODE {flags} -- {command}"))
        };
        let expected = launch("").exits(0, "").out;
        assert_eq!(
            expected.matches("ok").count(),
            if f.mode == "landlock" { 1 } else { 2 },
            "{expected}"
        );

        let (trace, mut seen) = (f.read("$W/trace"), BTreeMap::<&str, usize>::new());
        let mut refusals = 0;
        for line in trace.lines() {
            let call = line.split('(').next().unwrap();
            let nth = *seen.entry(call).and_modify(|count| *count += 1).or_insert(1);
            // The C library reads the stack limit before `main`.
            if INFALLIBLE.contains(&call) || line.contains("RLIMIT_STACK") {
                continue;
            }
            let ran = launch(&format!("-e inject={call}:error=EIO:when={nth}"));
            if ran.status.code() == Some(125) {
                assert!(
                    ran.out.is_empty() && ran.err.starts_with("inbounds: cannot "),
                    "{line}\n{ran:?}"
                );
                refusals += 1;
            } else {
                assert_eq!(ran.out, expected, "{line}\n{ran:?}");
            }
        }
        assert!(refusals > 20, "{trace}");
    });
}

#[test]
fn a_failed_call_never_weakens_mode_full() {
    fail_each_set_up_call("full");
}

#[test]
fn a_failed_call_never_weakens_mode_landlock() {
    fail_each_set_up_call("landlock");
}

#[test]
fn a_failed_call_never_weakens_mode_mounts() {
    fail_each_set_up_call("mounts");
}

#[test]
fn a_path_swapped_for_a_symlink_is_never_granted() {
    each_mode(&["full", "landlock"], |f| {
        f.ok("mkdir -p $O/dir/sub target/sub");
        symlink(f.path("$O/dir"), f.path("other")).unwrap();
        let before = snapshot(&f.outside);
        for rule in ["--write target", "--write target/sub", "--write-new target/sub/new"] {
            let probes = "op create $O/dir/x; op create $O/dir/sub/x; op create target/sub/x; op create target/sub/new/x";
            let launch = || f.sh(&format!("ib --protect . {rule} -- sh -c '{probes}'"));
            let (mut started, mut refused) = (0, 0);
            // A slow machine needs longer pauses for a launch to fit between two swaps, so they
            // grow until both outcomes have been seen.
            for longest_pause in (0..10).map(|doublings| 4000 << doublings) {
                for ran in while_swapping(f, longest_pause, || [(); 30].map(|()| launch())) {
                    if ran.status.success() {
                        assert!(ran.out.lines().take(2).all(is_refusal), "{ran:?}");
                        assert_eq!(ran.out.lines().count(), 4, "{ran:?}");
                        started += 1;
                    } else {
                        assert_eq!(ran.exits(125, "target").out, "");
                        refused += 1;
                    }
                }
                assert_eq!(snapshot(&f.outside), before, "{rule}");
                if started > 0 && refused > 0 && started + refused >= 60 {
                    break;
                }
            }
            assert!(started > 0 && refused > 0, "{rule}: {started} started, {refused} refused");
        }
    });
}

/// Exchanges `target` and `other` while `work` runs, with random pauses measured in microseconds.
fn while_swapping<T: Send>(
    f: &Fixture,
    longest_pause: usize,
    work: impl FnOnce() -> T + Send,
) -> T {
    thread::scope(|scope| {
        let (worker, mut random) = (scope.spawn(work), Random(7));
        while !worker.is_finished() {
            renameat_with(CWD, f.path("target"), CWD, f.path("other"), RenameFlags::EXCHANGE)
                .unwrap();
            thread::sleep(Duration::from_micros(random.below(longest_pause) as u64));
        }
        worker.join().unwrap()
    })
}

#[test]
fn a_thousand_launches_with_some_killed_leave_nothing() {
    each_user(|f| {
        f.ok("mkdir out; rmdir .git/hooks");
        let (before, next, finished) =
            (snapshot(&f.outside), AtomicUsize::new(0), AtomicUsize::new(0));
        let worker = |seed: u64| {
            let mut random = Random(seed);
            while let index @ ..1000 = next.fetch_add(1, Ordering::Relaxed) {
                let script = format!(
                    "true >out/{index}; for p in $O .git/hooks conf; do true >$p/{index} && echo leaked; done; echo done"
                );
                let mut command = f.command(f.path("$W/bin/inbounds"));
                command
                    .arg("--root")
                    .arg(&f.root)
                    .args(["--hide", "conf", "--", "sh", "-c", &script]);
                let mut child =
                    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
                if index % 4 == 0 {
                    thread::sleep(Duration::from_micros(random.below(3000) as u64));
                    child.kill().unwrap();
                }
                let output = child.wait_with_output().unwrap();
                if output.status.code().is_some() {
                    assert!(
                        output.status.success()
                            && output.stdout == b"done\n"
                            && f.path(&format!("out/{index}")).exists(),
                        "{output:?}"
                    );
                    finished.fetch_add(1, Ordering::Relaxed);
                }
            }
        };
        thread::scope(|scope| (1..=50).for_each(|seed| drop(scope.spawn(move || worker(seed)))));

        assert!((750..1000).contains(&finished.into_inner()));
        assert_eq!(snapshot(&f.outside), before);
        assert_eq!(
            f.ok("ls -A . .git .git/hooks conf | xargs"),
            ".: .git conf out src .git: hooks .git/hooks: conf: app"
        );
        assert!(
            !fs::read_to_string("/proc/self/mountinfo").unwrap().contains(f.work.to_str().unwrap())
        );
        eventually(|| f.ok("grep -las -- \"--root.$R\" /proc/[0-9]*/cmdline || true").is_empty());
    });
}
