//! Every cell of the table in SECURITY.md, read from that file and tried for real.
#![cfg(target_os = "linux")]

mod common;

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use common::*;

/// What becomes of one operation: the word that the table should have.
fn outcome(f: &Fixture, flags: &str, operation: &str) -> &'static str {
    let succeeds = |answer: &str| matches!(answer, "ok" | "ENXIO");
    let watch = || ["$R/conf", "$R/.git", "$O", "$W/shm/"].map(|tree| snapshot(&f.path(tree)));
    let before = watch();
    // The one sysctl that is opened, and never written, is that of a namespace of the test's own.
    let own = if operation.contains("/proc/sys") { "op own-hostname" } else { "" };
    let ran = f.sh(&format!("{own} ib {flags} -- {operation}; exit"));
    if ran.status.code() == Some(125) {
        assert!(
            ran.out.is_empty()
                && [&format!("mode {} cannot", f.mode), "needs Landlock ABI"]
                    .iter()
                    .any(|why| ran.err.contains(why)),
            "{ran:?}"
        );
        return "no launch";
    }
    let (answer, changed) = (ran.exits(0, "").out, watch() != before);
    if changed {
        return "allowed";
    }
    std::thread::sleep(std::time::Duration::from_millis(11));
    assert!(succeeds(&f.ok(&format!("{own} {operation}"))), "the control: {operation}");
    match (succeeds(&answer), watch() != before) {
        (false, _) => "refused",
        (true, true) => "private",
        (true, false) => "allowed",
    }
}

/// The flags and operations behind a row, and whether they need root and which Landlock ABI.
fn trials(row: &str) -> (&'static str, &'static [&'static str], bool, u32) {
    match row {
        "Create, change, truncate, remove, rename or link outside" => (
            "",
            &[
                "op create $O/a",
                "op append $O/file",
                "op truncate $O/file",
                "op link $O/a $O/b",
                "op rename $O/a $O/c",
                "op unlink $O/b",
            ],
            false,
            0,
        ),
        "Change modes, owners, times or attributes outside" => (
            "",
            &["op chmod $O/file", "op chown $O/dir", "op utime $O/file", "op xattr $O/dir/text"],
            false,
            0,
        ),
        "Open a FIFO outside for writing" => ("", &["op open $O/pipe"], false, 0),
        "Open a disk or another device for writing, as root" => {
            ("", &["op open $O/block", "op open $O/character"], true, 0)
        }
        "Open a sysctl for writing, as root" => {
            ("", &["op open /proc/sys/kernel/hostname"], true, 0)
        }
        "Write git's hooks" => ("", &["op create .git/hooks/a"], false, 0),
        "Write in `/dev/shm`" => {
            ("", &["sh -c 'mkdir -p $(readlink $W/shm); op create $W/shm/a'"], false, 0)
        }
        "Write what `--protect` names in a writable tree" => {
            ("--protect conf", &["op create conf/a"], false, 0)
        }
        "Read what `--hide` names" => ("--hide conf", &["op read conf/app"], false, 0),
        "Write in what `--scratch` names" => ("--scratch conf", &["op create conf/b"], false, 0),
        "Mount, for a sandbox of its own" => ("", &["op mount src"], false, 0),
        "Read outside, use the network, connect to sockets, send signals" => {
            ("", &["op read $O/dir/text", NETWORK, SOCKETS[0], SOCKETS[1], SIGNAL], false, 0)
        }
        "Use the network, with `--isolate network`" => ("--isolate network", &[NETWORK], false, 0),
        "Connect to a socket outside, with `--isolate sockets`" => {
            ("--isolate sockets", &SOCKETS, false, 9)
        }
        "Signal a process outside, with `--isolate signals`" => {
            ("--isolate signals", &[SIGNAL], false, 6)
        }
        _ => panic!("no test stands behind {row:?}"),
    }
}

fn listen(f: &Fixture, path: &str) -> UnixListener {
    let listener = UnixListener::bind(f.path(path)).unwrap();
    std::fs::set_permissions(f.path(path), PermissionsExt::from_mode(0o777)).unwrap();
    listener
}

const NETWORK: &str = "op loopback $(cat $W/port)";
const SOCKETS: [&str; 2] = ["op connect $O/socket", "op connect @$W"];
const SIGNAL: &str = "op signal $$";

#[test]
fn every_cell_of_the_table_is_true() {
    let text = project_file("SECURITY.md");
    let table = text
        .lines()
        .skip_while(|line| !line.contains("| `full` | `landlock` | `mounts` |"))
        .skip(2);
    let rows: Vec<Vec<String>> = table
        .take_while(|line| line.starts_with('|'))
        .map(|line| line.split('|').map(|cell| cell.trim().replace("**", "")).collect())
        .collect();
    assert_eq!(rows.len(), 15);
    each_mode(MODES, |f| {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let _path = listen(f, "$O/socket");
        let _name =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(f.expand("$W")).unwrap())
                .unwrap();

        f.write("$W/port", port.local_addr().unwrap().port().to_string());
        f.ok("mkfifo $O/pipe; echo x >$O/dir/text; ln -s $(mktemp -d /dev/shm/inbounds-test.XXXXXX) $W/shm");
        if f.is_root() {
            f.ok("mknod $O/block b 60 200; mknod $O/character c 60 200");
        }
        for row in &rows {
            let (flags, operations, needs_root, needed) = trials(&row[1]);
            if needs_root && !(have("root", is_root()) && f.is_root()) {
                continue;
            }
            if row[1].starts_with("Mount") && !have("namespaces", f.ok("op mount src") == "ok") {
                continue;
            }
            let column = 2 + MODES.iter().position(|mode| *mode == f.mode).unwrap();
            let cell = if abi() < needed { "no launch" } else { &row[column] };
            for operation in operations {
                assert_eq!(outcome(f, flags, operation), cell, "{}: {operation}", row[1]);
            }
        }
        f.ok("rm -r $(readlink $W/shm)");
    });
}

#[test]
fn isolation_leaves_the_command_its_own() {
    each_user(|f| {
        assert_eq!(f.ok("ib --isolate network -- op loopback 0"), "ok");
        if abi() < 9 {
            f.rejects("ib --isolate sockets", "needs Landlock ABI 9");
        } else {
            let _listeners = ["own", "$O/granted", "$O/agent"].map(|path| listen(f, path));
            let script = "op connect own; op connect $O/granted; op connect $O/agent; op signal $$";
            let answers = f.ok(&format!("ib --isolate sockets --isolate signals --write $O/granted -- sh -c '{script}' | xargs"));
            assert_eq!(answers, "ok ok EACCES ok");
            assert_eq!(f.ok("SSH_AUTH_SOCK=$O/agent ib --isolate sockets --scratch $O -- op connect $O/agent"), "ENOENT");
        }
    });
}
