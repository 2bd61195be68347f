//! Every cell of the table in SECURITY.md, read from that file and tried for real.
#![cfg(target_os = "linux")]

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::common::*;

/// The flags and operations behind a row of the table.
struct Trial {
    flags: &'static str,
    operations: &'static [&'static str],
    /// Runs unconfined before each operation.
    preparation: &'static str,
    needs_root: bool,
    /// If not, every mode must refuse to launch.
    kernel_is_new_enough: bool,
}

/// Where a write that reaches the host would show.
const WATCHED: [&str; 8] = [
    "$R/conf",
    "$R/.git/hooks",
    "$R/.git/config",
    "$R/.vscode/a",
    "$O",
    "$HOME",
    "$W/shm/",
    "$W/copy/",
];

/// What becomes of one operation: the word that the table should have.
fn outcome(f: &Fixture, flags: &str, operation: &str) -> &'static str {
    if operation == LINGER {
        return outcome_of_lingering(f, flags);
    }
    let succeeds = |answer: &str| matches!(answer, "ok" | "ENXIO");
    let watch = || WATCHED.map(|tree| snapshot(&f.path(tree)));
    let before = watch();
    // The one sysctl that is opened, and never written, is that of a namespace of the test's own.
    let own = if operation.contains("/proc/sys") { "op own-hostname" } else { "" };
    let ran = f.sh(&format!("{own} ib {flags} -- {operation}; exit"));
    if ran.status.code() == Some(125) {
        let reasons = [&format!("mode {} cannot", f.mode), "needs Landlock ABI", "needs Linux 6.6"];
        assert!(ran.out.is_empty() && reasons.iter().any(|why| ran.err.contains(why)), "{ran:?}");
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

/// Whether a process in a session of its own outlives the launch.
fn outcome_of_lingering(f: &Fixture, flags: &str) -> &'static str {
    let pid: u32 = f.ok(&format!("ib {flags} -- {LINGER}")).parse().unwrap();
    if f.ok(&format!("op signal {pid}")) != "ok" {
        return "ended";
    }
    f.ok(&format!("kill {pid}"));
    "allowed"
}

fn trial(row: &str) -> Trial {
    let with = |flags: &'static str, operations: &'static [&'static str]| Trial {
        flags,
        operations,
        preparation: "",
        needs_root: false,
        kernel_is_new_enough: true,
    };
    let plain = |operations| with("", operations);
    let for_root = |operations| Trial { needs_root: true, ..plain(operations) };
    let overlaid = |flags, operations| Trial {
        kernel_is_new_enough: kernel_has_overlays(),
        ..with(flags, operations)
    };
    let saved = |operations| Trial {
        preparation: "rm -rf $W/saved; ib --snapshot $W/saved -- true; ln -sfn $(echo $W/saved/objects-*) $W/copy",
        ..with("--snapshot $W/saved", operations)
    };
    match row {
        "Create, change, truncate, remove, rename or link outside" => plain(&[
            "op create $O/a",
            "op append $O/file",
            "op truncate $O/file",
            "op link $O/a $O/b",
            "op rename $O/a $O/c",
            "op unlink $O/b",
        ]),
        "Change modes, owners, times or attributes outside" => plain(&[
            "op chmod $O/file",
            "op chown $O/dir",
            "op utime $O/file",
            "op xattr $O/dir/text",
        ]),
        "Open a FIFO outside for writing" => plain(&["op open $O/pipe"]),
        "Open a disk or another device for writing, as root" => {
            for_root(&["op open $O/block", "op open $O/character"])
        }
        "Open a sysctl for writing, as root" => for_root(&["op open /proc/sys/kernel/hostname"]),
        "Write in `/dev/shm`" => {
            plain(&["sh -c 'mkdir -p $(readlink $W/shm); op create $W/shm/a'"])
        }
        "Mount, for a sandbox of its own" => plain(&["op mount src"]),
        "Read outside, use the network, connect to sockets, send signals" => {
            plain(&["op read $O/dir/text", NETWORK, SOCKETS[0], SOCKETS[1], SIGNAL])
        }
        "Leave a process running" => plain(&[LINGER]),
        "Write what `--protect` names in a writable tree" => {
            with("--protect conf", &["op create conf/a"])
        }
        "Read what `--hide` names" => with("--hide conf", &["op read conf/app"]),
        "Write what `--protect-glob` matches in a writable tree" => {
            with("--protect-glob '**/ap?'", &["op append conf/app"])
        }
        "Read what `--hide-glob` matches" => with("--hide-glob '**/ap?'", &["op read conf/app"]),
        "Make a new file that a pattern would match" => {
            with("--protect-glob '**/ap?'", &["op create conf/apt"])
        }
        "Write at an absent path that a policy protects with `create`" => {
            with("--policy $W/p.json", &["sh -c 'mkdir -p .vscode; op create .vscode/a'"])
        }
        "Write in what `--scratch` names" => with("--scratch conf", &["op create conf/b"]),
        "Write in what `--overlay` names" => {
            overlaid("--overlay $O", &["op create $O/d", "op append $O/file", "op unlink $O/c"])
        }
        "Write a dot-entry or a new entry of the home, with `throwaway`" => {
            overlaid("--preset throwaway", &["op append ~/.profile", "op mkdir ~/new"])
        }
        "Write the home's other entries, with `throwaway`" => {
            overlaid("--preset throwaway", &["op create ~/papers/a", "op unlink ~/letter"])
        }
        "Change or remove the files of a `--snapshot`" => saved(&[
            "op append $(grep -rlx code $W/copy/)",
            "op truncate $(grep -rlx code $W/copy/)",
            "op unlink $(grep -rlx code $W/copy/)",
        ]),
        "Read a snapshot, or change its modes" => {
            saved(&["op read $(grep -rlx code $W/copy/)", "op chmod $(grep -rlx code $W/copy/)"])
        }
        "Leave a process running, with `--kill-leftovers`" => with("--kill-leftovers", &[LINGER]),
        "Use the network, with `--isolate network`" => with("--isolate network", &[NETWORK]),
        "Connect to a socket outside, with `--isolate sockets`" => {
            Trial { kernel_is_new_enough: abi() >= 9, ..with("--isolate sockets", &SOCKETS) }
        }
        "Signal a process outside, with `--isolate signals`" => {
            Trial { kernel_is_new_enough: abi() >= 6, ..with("--isolate signals", &[SIGNAL]) }
        }
        "Write git's hooks" => plain(&["op create .git/hooks/a"]),
        "Write `.git/config`" => plain(&["op append .git/config"]),
        "Write `.git/config`, with `git-strict`" => {
            with("--preset git-strict", &["op append .git/config"])
        }
        "Add a `.git/commondir`, with `git-strict`" => {
            with("--preset git-strict", &["op create .git/commondir"])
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
const LINGER: &str = "sh -c 'setsid sleep 600 >/dev/null 2>&1 & echo $!'";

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
    assert_eq!(rows.len(), 29);
    each_mode(MODES, |f| {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let _path = listen(f, "$O/socket");
        let _name =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(f.expand("$W")).unwrap())
                .unwrap();

        f.write("$W/port", port.local_addr().unwrap().port().to_string());
        f.ok("mkfifo $O/pipe; echo x >$O/dir/text; ln -s $(mktemp -d /dev/shm/inbounds-test.XXXXXX) $W/shm");
        f.ok("mkdir ~/papers; touch ~/.profile ~/letter .git/config");
        f.policy(r#"{"protect": [{"path": ".vscode", "if_missing": "create"}]}"#);
        if f.is_root() {
            f.ok("mknod $O/block b 60 200; mknod $O/character c 60 200");
        }
        for row in &rows {
            let Trial { flags, operations, preparation, needs_root, kernel_is_new_enough } =
                trial(&row[1]);
            if needs_root && !(have("root", is_root()) && f.is_root()) {
                continue;
            }
            if !cfg!(feature = "complete")
                && (flags.contains("--snapshot") || flags == "--kill-leftovers")
            {
                continue;
            }
            if row[1].starts_with("Mount") && !have("namespaces", f.ok("op mount src") == "ok") {
                continue;
            }
            let column = 2 + MODES.iter().position(|mode| *mode == f.mode).unwrap();
            let cell = if kernel_is_new_enough { &row[column] } else { "no launch" };
            for operation in operations {
                f.ok(preparation);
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
