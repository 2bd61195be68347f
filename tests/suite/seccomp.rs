//! The built-in filter, and the caller's.
#![cfg(target_os = "linux")]

use crate::common::*;
use libc::*;

macro_rules! calls {
    ($($call:ident)+) => { vec![$((stringify!($call), $call)),+] };
}

/// Each is made with invalid arguments throughout, so that it does nothing where it is allowed.
fn forbidden() -> Vec<(&'static str, c_long)> {
    let mut calls = calls!(
        SYS_mount SYS_umount2 SYS_pivot_root SYS_open_tree SYS_move_mount SYS_mount_setattr SYS_fsopen
        SYS_fsconfig SYS_fsmount SYS_fspick SYS_open_by_handle_at SYS_init_module SYS_finit_module
        SYS_delete_module SYS_kexec_load SYS_kexec_file_load SYS_bpf SYS_perf_event_open SYS_userfaultfd
        SYS_add_key SYS_request_key SYS_keyctl SYS_reboot SYS_swapon SYS_swapoff SYS_acct SYS_quotactl
        SYS_quotactl_fd SYS_syslog SYS_settimeofday SYS_clock_settime SYS_io_uring_setup
        SYS_io_uring_enter SYS_io_uring_register
    );
    calls.push(("SYS_open_tree_attr", 467));
    #[cfg(target_arch = "x86_64")]
    calls.extend(calls!(SYS_iopl SYS_ioperm));
    calls
}

#[test]
fn the_source_and_the_manual_list_the_forbidden_calls() {
    let manual = project_file("man/inbounds.7");
    let source = project_file("src/boundary/linux/seccomp.rs");
    let list = source.split_once("const FORBIDDEN").unwrap().1.split_once("];").unwrap().0;
    let architecture_only = if cfg!(target_arch = "x86_64") { 0 } else { 2 };
    assert_eq!(list.matches("SYS_").count(), forbidden().len() + architecture_only);
    for (name, _) in forbidden() {
        assert!(
            manual.split(|c: char| c.is_whitespace() || c == ',').any(|word| word == &name[4..]),
            "{name}"
        );
    }
}

#[test]
fn the_filter_refuses_each_forbidden_call() {
    each_mode(MODES, |f| {
        let numbers: Vec<c_long> = forbidden().iter().map(|call| call.1).collect();
        let script: String =
            numbers.iter().map(|number| format!("op syscall {number}; ")).collect();
        assert_eq!(
            f.ok(&format!("ib --seccomp -- sh -c '{script}' | sort | uniq -c | xargs")),
            format!("{} EPERM", numbers.len())
        );
    });
    // The control, on a host with no filter of its own.
    each_user(|f| {
        for number in [SYS_keyctl, SYS_mount, SYS_io_uring_enter] {
            assert_ne!(f.ok(&format!("ib -- op syscall {number}")), "EPERM");
        }
    });
}

#[test]
fn terminal_injection_is_refused_however_it_is_spelled() {
    each_user(|f| {
        // The descriptor is -1, so nothing is typed anywhere.
        for request in [TIOCSTI, TIOCLINUX, TIOCSTI | 1 << 32] {
            let call = format!("op syscall {SYS_ioctl} {request}");
            assert_eq!(f.ok(&format!("ib -- {call}; ib --seccomp -- {call}")), "errno 9\nEPERM");
        }
        assert_eq!(
            f.ok(&format!("ib --seccomp -- op syscall {SYS_ioctl} {TIOCGWINSZ}")),
            "errno 9"
        );
    });
}

#[test]
fn with_a_terminal_typing_is_refused_by_default() {
    if !have_programs(&["script"]) {
        return;
    }
    each_mode(MODES, |f| {
        // No call has a valid argument, so nothing is typed anywhere.
        let mut calls = Vec::from(
            [TIOCSTI, TIOCLINUX, TIOCSTI | 1 << 32]
                .map(|it| format!("op syscall {SYS_ioctl} {it}")),
        );
        let mut allowed = vec![format!("op syscall {SYS_ioctl} {TIOCGWINSZ}")];
        if cfg!(target_arch = "x86_64") {
            calls.push(format!("op syscall {} {TIOCSTI}", 0x4000_0000 | 514));
            if f.sh("ulimit -c 0; op i386-getpid").out == "ok" {
                calls.extend([TIOCSTI, TIOCLINUX].map(|it| format!("op ioctl32 $O {it}")));
                allowed.extend(["op i386-getpid".into(), format!("op ioctl32 $O {TIOCGWINSZ}")]);
            }
        }
        let answers = |launcher: &str, calls: &[String]| {
            f.write(
                "$W/script",
                format!("{launcher} sh -c '{}' </dev/null >$W/out 2>&1", calls.join("; ")),
            );
            f.ok("SHELL=/bin/sh script -qec 'sh $W/script' /dev/null; cat $W/out")
        };
        assert_eq!(answers("ib --", &calls), vec!["EPERM"; calls.len()].join("\n"));
        assert!(!answers("", &calls).contains("EPERM"), "the control");
        assert_eq!(answers("ib --", &allowed), answers("", &allowed));
    });
}

#[test]
fn a_terminal_that_cannot_be_guarded_is_refused() {
    let setting = std::fs::read_to_string("/proc/sys/dev/tty/legacy_tiocsti");
    if have_programs(&["script"]) {
        each_user(|f| {
            let host = without::calls(&[SYS_seccomp], EPERM);
            let ran =
                f.sh(&format!("SHELL=/bin/sh script -qec '{host} ib -- echo started' /dev/null"));
            match setting.as_deref() {
                Ok("0\n") => assert_eq!(ran.exits(0, "").out, "started"),
                _ => assert!(ran.exits(125, "").out.contains("legacy_tiocsti")),
            }
        });
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_x32_and_i386_abis_do_not_bypass_the_filter() {
    each_user(|f| {
        let x32 = format!("op syscall {}", 0x4000_0000 | SYS_keyctl);
        assert_ne!(f.ok(&format!("ib -- {x32}")), "EPERM");
        assert_eq!(f.ok(&format!("ib --seccomp -- {x32}")), "EPERM");
        // Some kernels have no 32-bit calls at all.
        if f.sh("ulimit -c 0; op i386-getpid").out == "ok" {
            assert_eq!(f.ok("ib -- op i386-getpid"), "ok");
            if cfg!(feature = "complete") {
                assert_eq!(f.ok("ib --explain -- op i386-getpid"), "ok");
            }
            f.sh("ulimit -c 0; ib --seccomp -- op i386-getpid; true").exits(128 + SIGSYS, "");
        }
    });
}

#[test]
fn ordinary_programs_run_under_the_filter() {
    if !have_programs(&["git", "python3", "node"]) {
        return;
    }
    each_user(|f| {
        f.git_init();
        f.write("m.c", "int main(void) { return 0; }");
        let work = r#"cc m.c -o m; ./m; git add .; git commit -qm m
            python3 -c "import asyncio; print(asyncio.run(asyncio.to_thread(int)))"
            node -e "fs.promises.writeFile(\"n\", \"1\").then(() => console.log(child_process.execSync(\"cat n\") + \"\"))""#;
        assert_eq!(f.ok(&format!("ib --seccomp -- sh -ec '{work}'")), "0\n1");
    });
}

/// A filter in bubblewrap's format, under which one call fails.
fn filter(call: c_long, errno: i32) -> Vec<u8> {
    let program = [
        (0x20_u16, 0, 0),
        (0x15, 1, call as u32),
        (6, 0, SECCOMP_RET_ERRNO | errno as u32),
        (6, 0, SECCOMP_RET_ALLOW),
    ];
    program
        .iter()
        .flat_map(|&(code, jf, k)| [&code.to_ne_bytes()[..], &[0, jf], &k.to_ne_bytes()].concat())
        .collect()
}

#[test]
fn the_callers_filters_are_loaded_and_not_inherited() {
    each_mode(MODES, |f| {
        f.write("$W/a", filter(SYS_mkdirat, EBUSY));
        f.write("$W/b", filter(SYS_unlinkat, ENXIO));
        let script = "op mkdir new; op unlink src/main; op create made; test ! -e /proc/self/fd/5";
        assert_eq!(f.ok(&format!("cat $W/b | ib --seccomp-fd 5 --seccomp --seccomp-fd 6 --seccomp-fd 5 -- sh -c '{script}' 5<$W/a 6<&0")), "EBUSY\nENXIO\nok");
        assert_eq!(f.ok("op mkdir new; op unlink src/main"), "ok\nok");
    });
}

#[test]
fn a_bad_filter_is_refused() {
    each_user(|f| {
        for (source, words) in [
            ("echo odd |", "8 bytes each"),
            (": |", "8 bytes each"),
            ("yes |", "4,096"),
            ("echo garbage |", "valid classic BPF"),
        ] {
            f.rejects(&format!("{source} ib --seccomp-fd 0"), words);
        }
        f.rejects("ib --seccomp-fd 5 --status-fd 5 5<>$W/events", "a descriptor each");
    });
}
