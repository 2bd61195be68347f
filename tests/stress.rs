//! Failing calls, racing paths and killed launches never give a command less containment.
#![cfg(target_os = "linux")]

mod common;

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, thread};

use common::*;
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

#[test]
fn each_set_up_call_fails_in_turn() {
    if !have_programs(&["strace"]) {
        return;
    }
    each_mode(MODES, |f| {
        f.ok("mkfifo $O/pipe; mkdir -p a/b/c");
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
            let command =
                format!("sh -c '{probes}' {} <$O/file 7<a/b", server.local_addr().unwrap().port());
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
fn a_path_swapped_for_a_symlink_is_never_granted() {
    each_mode(&["full", "landlock"], |f| {
        f.ok("mkdir -p $O/dir/sub target/sub");
        symlink(f.path("$O/dir"), f.path("other")).unwrap();
        let (before, done) = (snapshot(&f.outside), AtomicBool::new(false));
        let statuses = thread::scope(|scope| {
            scope.spawn(|| {
                let mut random = Random(7);
                while !done.load(Ordering::Relaxed) {
                    renameat_with(
                        CWD,
                        f.path("target"),
                        CWD,
                        f.path("other"),
                        RenameFlags::EXCHANGE,
                    )
                    .unwrap();
                    thread::sleep(Duration::from_micros(random.below(4000) as u64));
                }
            });
            let script = "for rule in '--write target' '--write target/sub' '--write-new target/sub/new'; do for n in $(seq 60); do
                ib --protect . $rule -- sh -c 'op create $O/dir/x; op create $O/dir/sub/x; op create target/sub/x' >/dev/null && echo 0 || echo $?
                done; done | sort -u | xargs";
            let ran = f.sh(script);
            done.store(true, Ordering::Relaxed);
            ran.out
        });
        assert!(matches!(statuses.as_str(), "0 125" | "125"), "{statuses}");
        assert_eq!(snapshot(&f.outside), before);
    });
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
