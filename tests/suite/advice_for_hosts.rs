//! What a refusal tells the user of a container or of Ubuntu to do, and the recipe that it points
//! to. `tests/vm/in-containers` follows the same advice with a real runtime and a real AppArmor.
#![cfg(target_os = "linux")]

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::common::*;
use serde_json::{Value, json};

/// A prefix that imitates Ubuntu: mounts are refused, and its AppArmor setting reads 1. The setting
/// is a file of the test's own.
fn on_ubuntu() -> String {
    let setting = "mount -t tmpfs none /proc/sys/kernel; \
                   echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
    format!("unshare -m sh -ec '{setting}; exec \"$@\"' - {}", without::mounts())
}

/// The bytes that an AppArmor pattern stands for, if it has no wildcard or variable.
fn literal(pattern: &str) -> Vec<u8> {
    let plain = |text: &str| {
        assert!(!text.contains(|c: char| !c.is_ascii() || "*?[]{}^,@\\\"#".contains(c)), "{text}");
        text.as_bytes().to_vec()
    };
    let mut pieces = pattern.split("\\x");
    let mut bytes = plain(pieces.next().unwrap());
    for piece in pieces {
        bytes.push(u8::from_str_radix(&piece[..2], 16).unwrap());
        bytes.extend(plain(&piece[2..]));
    }
    bytes
}

#[test]
fn the_suggested_profile_names_the_running_binary_in_every_shell() {
    if !have_programs(&["bash", "zsh", "fish"]) {
        return;
    }
    as_root(&["full"], |f| {
        // Nothing is installed or loaded: this sudo only records what it was given.
        let sudo = "#!/bin/sh\necho \"$@\" >>$W/calls\nif [ $1 = tee ]; then cat >$W/profile; fi\n";
        f.write("$W/bin/sudo", sudo);
        f.ok("chmod +x $W/bin/sudo");
        let directories: [&[u8]; 4] =
            [b".cargo", b"a b'c\"d\\e,#", b"*?[a]{b,c}@{HOME}$(touch ran)", b"\n\x1b\xc3\xa9\xff"];
        let mut names = Vec::new();
        for directory in directories {
            let binary = f.home.join(OsStr::from_bytes(directory)).join("inbounds");
            fs::create_dir(binary.parent().unwrap()).unwrap();
            install(&tools()[0], &binary);
            std::os::unix::fs::symlink(&binary, f.path("$W/link")).unwrap();
            for user in ["", "setpriv --reuid 1 --regid 1 --clear-groups"] {
                let launcher = format!("{} {user} $W/link --root $R", on_ubuntu());
                let message = f.rejects(&launcher, "AppArmor restricts user namespaces");
                assert!(message.contains("or put another program at its path"), "{message}");
                assert_eq!(message.lines().count(), 1);
                f.write("$W/advice", message.split_once("on its host): ").unwrap().1);
                for shell in ["sh", "bash", "zsh", "fish"] {
                    let calls = f.ok(&format!("{shell} $W/advice; cat $W/calls; rm $W/calls"));
                    let profile = f.ok("cat $W/profile; rm $W/profile");
                    let name = profile.split(' ').nth(3).unwrap().to_owned();
                    let file = format!("/etc/apparmor.d/{name}");
                    assert_eq!(calls, format!("tee {file}\napparmor_parser -r {file}"));
                    let pattern = profile.split('"').nth(1).unwrap();
                    assert_eq!(literal(pattern), binary.as_os_str().as_bytes(), "{shell}");
                    names.push(name);
                }
            }
            f.ok("rm $W/link; test ! -e ran");
        }
        names.sort();
        names.dedup();
        assert_eq!(
            names.len(),
            directories.len(),
            "each path must get a profile with its own name"
        );
    });
}

#[test]
fn a_refusal_in_a_container_points_to_the_recipe() {
    each_user(|f| {
        let launcher = format!("{} ib", without::namespaces());
        let message = f.rejects(&launcher, "packaging/containers");
        assert!(!message.contains("unconfined"), "{message}");
        f.ok("mkdir -p $W/share/inbounds/containers");
        f.rejects(&launcher, "as shown in $W/share/inbounds/containers,");
    });
}

#[test]
fn a_missing_cap_setfcap_is_not_blamed_on_the_seccomp_filter() {
    as_root(&["full"], |f| {
        // A filter is in force, as in a container, and it allows all that inbounds needs.
        let filter = without::calls(&[libc::SYS_acct], libc::EPERM);
        for dropped in ["-setfcap", "-all"] {
            let launcher = format!("{filter} setpriv --bounding-set {dropped} --inh-caps -all ib");
            f.rejects(&launcher, "a missing CAP_SETFCAP, which root needs");
        }
        assert_eq!(f.ok(&format!("{filter} ib -- echo ran")), "ran");
    });
}

fn widen(f: &Fixture, input: &str) -> Ran {
    f.write("seccomp.jq", project_file("packaging/containers/seccomp.jq"));
    f.write("input.json", input);
    f.sh("jq -f seccomp.jq input.json")
}

#[test]
fn the_recipe_adds_its_calls_and_changes_nothing_else() {
    if !have_programs(&["jq"]) {
        return;
    }
    let f = Fixture::new(None, "full");
    let (allow, deny) = ("SCMP_ACT_ALLOW", "SCMP_ACT_ERRNO");
    let admin = json!({"caps": ["CAP_SYS_ADMIN"]});
    let profile = json!({"defaultAction": deny, "defaultErrnoRet": 1, "syscalls": [
        {"name": "read", "action": allow},
        {"names": ["bpf", "mount"], "action": allow, "includes": admin},
        {"names": ["clone3"], "action": deny, "errnoRet": 38},
        {"names": ["setns", "quotactl"], "action": deny, "excludes": admin},
    ]});
    let added = "unshare setns clone clone3 mount umount2 open_tree move_mount mount_setattr \
                 fsopen fsconfig fsmount fspick";
    let added: Vec<&str> = added.split(' ').collect();
    let widened = json!({"defaultAction": deny, "defaultErrnoRet": 1, "syscalls": [
        {"names": ["read"], "action": allow},
        {"names": ["bpf"], "action": allow, "includes": admin},
        {"names": ["quotactl"], "action": deny, "excludes": admin},
        {"names": added, "action": allow},
    ]});
    let config = json!({"ociVersion": "1.2.0", "linux": {"seccomp": profile}});
    for input in [&profile, &config, &json!({"info": {"runtimeSpec": config}}), &widened] {
        let output = widen(&f, &input.to_string()).exits(0, "").out;
        assert_eq!(serde_json::from_str::<Value>(&output).unwrap(), widened);
    }
    for input in ["{}", "[]", "null", r#"{"linux": {}}"#, r#"{"defaultAction": "SCMP_ACT_LOG"}"#] {
        assert_eq!(widen(&f, input).exits(5, "holds no seccomp profile").out, "");
    }
    let readme = project_file("packaging/containers/README.md");
    assert!(added.iter().all(|call| readme.contains(&format!("`{call}`"))));
}
