//! Restricted hosts: the refusal names the cause and the remedies, and `auto` says what it chose.
#![cfg(target_os = "linux")]

use crate::common::*;
use serde_json::json;

#[test]
fn a_failed_layer_stops_the_launch_and_a_working_mode_is_suggested() {
    each_user(|f| {
        for (host, step, cause, mode) in [
            (
                without::namespaces(),
                "cannot create a user namespace",
                "a seccomp filter",
                "landlock",
            ),
            (without::mounts(), "cannot make the mounts private", "a seccomp filter", "landlock"),
            (without::landlock(), "cannot use Landlock", "older than 5.13", "mounts"),
            (
                without::calls(&[libc::SYS_landlock_create_ruleset], libc::EOPNOTSUPP),
                "cannot use Landlock",
                "lsm=",
                "mounts",
            ),
            ("ib --".to_owned(), "cannot mount over", "already inside inbounds", "landlock"),
            (
                "inbounds --root $R --mode landlock --".to_owned(),
                "cannot ",
                "already inside inbounds",
                "landlock",
            ),
        ] {
            // If the filter allows the old `clone`, root can create the namespace and is refused
            // only when it enters it.
            let message = f
                .rejects(&format!("{host} ib"), cause)
                .replace("cannot enter a", "cannot create a");
            assert!(
                message.contains(step) && message.contains(&format!("or use --mode {mode}")),
                "{message}"
            );
            assert_eq!(
                f.ok(&format!("{host} inbounds --root $R --mode {mode} -- op create new")),
                "ok"
            );
        }
    });
}

#[test]
fn a_call_that_reports_success_and_does_nothing_is_noticed() {
    each_user(|f| {
        f.rejects(
            &format!("{} ib", without::calls(&[libc::SYS_mount_setattr], 0)),
            "did not turn read-only",
        );
    });
}

#[test]
fn a_namespace_limit_is_named() {
    unprivileged(|f| {
        // The limit is that of a user namespace of the test's own.
        let host =
            "unshare -Ur sh -c 'echo 0 >/proc/sys/user/max_user_namespaces && exec \"$@\"' -";
        f.rejects(&format!("{host} ib"), "user.max_user_namespaces");
        f.refuses(&format!("{host} inbounds --root $R --mode auto"), "$O", "op create $O/new");
    });
}

#[test]
fn a_chroot_is_named() {
    as_root(&["full"], |f| {
        let host = "unshare -m sh -ec 'mkdir $O/proc $O/work; mount --bind /proc $O/proc; cp $W/bin/inbounds $O; exec \"$@\"' - chroot $O";
        if have("a static binary", !f.sh("ldd $W/bin/inbounds").out.contains("libc")) {
            f.rejects(&format!("{host} /inbounds --root /work"), "this is a chroot");
        }
    });
}

/// The settings are files of the test's own, mounted over the real ones, and a filter refuses what
/// the restriction would. A chroot into a mount point is a cause that the diagnosis cannot see.
#[test]
fn the_distributions_restrictions_are_named() {
    as_root(&["full"], |f| {
        let apparmor = "apparmor_restrict_unprivileged_userns";
        for (setting, value, restriction, words) in [
            (apparmor, 1, without::mounts(), "AppArmor restricts user namespaces"),
            (apparmor, 1, without::namespaces(), "a seccomp filter"),
            (
                "unprivileged_userns_clone",
                0,
                without::namespaces(),
                "kernel.unprivileged_userns_clone",
            ),
            (apparmor, 0, "chroot $O/dir".to_owned(), "a chroot, a security module"),
        ] {
            let host = format!(
                "mount -t tmpfs none /proc/sys/kernel; echo {value} >/proc/sys/kernel/{setting}; mount --rbind / $O/dir"
            );
            let as_user = "setpriv --reuid 1 --regid 1 --clear-groups";
            f.rejects(
                &format!("unshare -m sh -ec '{host}; exec \"$@\"' - {restriction} {as_user} ib"),
                words,
            );
        }
    });
}

#[test]
fn a_kernel_that_is_too_old_is_named() {
    if !have_programs(&["strace"]) {
        return;
    }
    each_user(|f| {
        let old =
            "strace -o /dev/null -e inject=mount_setattr,landlock_create_ruleset:error=ENOSYS";
        let message = f.rejects(&format!("{old} ib"), "the kernel is too old");
        assert!(message.contains("no other mode"), "{message}");
    });
}

#[test]
fn auto_says_what_it_chose() {
    each_mode(&["auto"], |f| {
        for (index, (host, mode, gap)) in [
            (without::namespaces(), "landlock", "protect $R/.git/hooks"),
            (without::mounts(), "landlock", "modes, owners, times"),
            (without::landlock(), "mounts", "FIFOs and devices"),
        ]
        .iter()
        .enumerate()
        {
            let ran = f
                .sh(&format!("{host} ib --status-fd 5 -- id -u 5>$W/events"))
                .exits(0, &f.expand(gap));
            assert!(
                ran.err.starts_with(&format!("inbounds: using mode {mode}"))
                    && ran.err.lines().count() == 1
            );
            assert_eq!((ran.out, &f.events()[0]["mode"]), (f.ok("id -u"), &json!(mode)));
            f.refuses(&format!("{host} ib"), "$O", &format!("op create $O/{index}"));
        }
    });
}

#[test]
fn auto_chooses_mode_full_in_silence_where_the_host_allows_it() {
    each_mode(&["auto"], |f| {
        assert_eq!(
            f.ok("ib --write-new $O/made --status-fd 5 -- op create $O/made/x 2>&1 5>$W/events"),
            "ok"
        );
        assert_eq!(f.events()[0]["mode"], "full");
    });
}

#[test]
fn auto_is_refused_where_no_mode_works() {
    each_mode(&["auto"], |f| {
        f.rejects(
            &format!("{} {} ib", without::namespaces(), without::landlock()),
            "no other mode",
        );
    });
}

#[test]
fn auto_never_drops_what_was_asked_for() {
    each_mode(&["auto"], |f| {
        f.policy(r#"{"presets": {"mine": {"protect": ["conf"]}}}"#);
        for flags in [
            "--protect conf",
            "--hide $O",
            "--scratch $O",
            "--isolate network",
            "--policy $W/p.json --preset mine",
        ] {
            f.rejects(&format!("{} ib {flags}", without::namespaces()), "mode landlock cannot");
        }
        f.rejects(
            &format!("{} ib --isolate signals", without::landlock()),
            "isolating signals needs",
        );
    });
}

#[test]
fn auto_does_not_fall_back_when_the_host_is_short_of_memory() {
    each_mode(&["auto"], |f| {
        f.rejects(
            &format!("{} ib", without::calls(&[libc::SYS_fsopen], libc::ENOMEM)),
            "short of resources",
        );
    });
}

#[test]
fn landlock_alone_enforces_a_read_only_checkout() {
    each_mode(&["landlock"], |f| {
        let launcher = "ib --protect . --write-new target";
        assert!(
            f.ok(&format!("{launcher} -- mktemp"))
                .starts_with(&f.expand("$R/target/.inbounds-tmp/"))
        );
        f.refuses(launcher, "src", "op create src/new");
    });
}

#[test]
fn an_inner_inbounds_can_only_narrow() {
    each_mode(MODES, |f| {
        let inner = "ib -- inbounds --root $R/src --write $O --mode auto";
        assert_eq!(f.ok(&format!("{inner} -- op create src/new")), "ok");
        f.refuses(inner, "conf", "op create conf/new");
        f.refuses(inner, "$O", "op create $O/new");
    });
}

#[test]
fn bubblewrap_starts_in_mode_mounts() {
    if !have_programs(&["bwrap"]) {
        return;
    }
    each_mode(&["mounts"], |f| {
        let proc = if f.is_root() { "" } else { "--unshare-pid --proc /proc" };
        let inner = format!("ib --hide conf/app -- bwrap --bind / / {proc}");
        assert_eq!(f.ok(&format!("{inner} -- op create new")), "ok");
        f.refuses(&inner, "$O", "op create $O/new");
    });
}

/// Runs `--check` behind the prefix `host`, and makes sure that it leaves no temporary file.
#[track_caller]
fn check(f: &Fixture, host: &str, flags: &str) -> Ran {
    let ran = f.sh(&format!("TMPDIR=$O/dir {host} inbounds --check {flags}"));
    assert_eq!(f.ok("ls -A $O/dir"), "");
    ran
}

#[test]
fn check_reports_what_each_mode_refuses() {
    each_user(|f| {
        let report: serde_json::Value =
            serde_json::from_str(&check(f, "", "--json").exits(0, "").out).unwrap();
        assert_eq!((&report["holds"], &report["landlock_abi"]), (&json!(true), &json!(abi())));
        let row = |name: &str| {
            MODES
                .iter()
                .map(|mode| report["modes"][mode]["canaries"][name].as_str().unwrap())
                .collect::<Vec<_>>()
                .join(" ")
        };
        for name in ["create", "overwrite", "truncate", "delete", "rename", "link"] {
            assert_eq!(row(name), "refused refused refused");
        }
        assert_eq!(
            [row("chmod"), row("fifo"), row("hide")],
            ["refused allowed refused", "refused refused allowed", "yes no yes"]
        );
    });
}

#[test]
fn check_names_the_mode_that_works_on_a_restricted_host() {
    each_user(|f| {
        let text = check(f, &without::namespaces(), "").exits(1, "").out;
        assert!(
            text.contains("Landlock ABI")
                && text.contains("unavailable  holds")
                && text.contains("--mode landlock"),
            "{text}"
        );
        check(f, &without::namespaces(), "--mode landlock").exits(0, "");
        assert!(text.ends_with("inbounds does not work here in mode full."), "{text}");
        let text = check(f, &without::namespaces(), "--mode auto").exits(0, "").out;
        assert!(text.ends_with("inbounds works here in mode landlock."), "{text}");
        check(f, &without::landlock(), "--mode landlock").exits(1, "");
    });
}

#[test]
fn check_notices_a_kernel_that_only_claims_to_apply_landlock() {
    each_user(|f| {
        let text =
            check(f, &without::calls(&[libc::SYS_landlock_restrict_self], 0), "--mode landlock")
                .exits(1, "")
                .out;
        assert!(
            text.contains("landlock: Landlock reported success and refuses nothing")
                && text.contains("full: Landlock reported success"),
            "{text}"
        );
    });
}

#[test]
fn a_nested_launch_that_needs_mounts_is_not_sent_from_one_mode_to_the_other() {
    each_user(|f| {
        for (flags, remedy) in [
            ("--isolate network", "drop --isolate network and use --mode landlock"),
            ("--protect conf", "drop the rules that need mounts and use --mode landlock"),
        ] {
            for mode in ["full", "auto"] {
                let inner = format!("inbounds --here --mode {mode} {flags}");
                let message = f.rejects(&format!("ib -- {inner}"), remedy);
                assert!(!message.contains("use --mode full"), "{message}");
                assert!(message.contains("Start the outer one with --mode mounts"), "{message}");
                f.ok(&format!("inbounds --here --mode mounts -- {inner} -- true"));
            }
        }
    });
}
