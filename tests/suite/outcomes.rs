//! No restriction is lost in silence: a look-up that fails, a misspelt path and a layer that only
//! claims to work each end in a refusal or a warning.
#![cfg(target_os = "linux")]

use crate::common::*;
use serde_json::json;

/// The command runs after exactly one warning, which holds `words` and is in the event too.
#[track_caller]
fn warns(f: &Fixture, launcher: &str, words: &str) {
    let ran =
        f.sh(&format!("{launcher} --status-fd 5 -- true 5>$W/events")).exits(0, &f.expand(words));
    assert_eq!(f.events()[0]["warnings"], json!([ran.err.strip_prefix("inbounds: ").unwrap()]));
}

#[track_caller]
fn is_quiet(f: &Fixture, launcher: &str) {
    assert_eq!(f.ok(&format!("{launcher} -- echo ran 2>&1")), "ran");
}

#[test]
fn an_ordinary_checkout_draws_no_warning() {
    each_mode(MODES, |f| {
        is_quiet(f, "ib");
        is_quiet(f, "ib --preset git --preset cargo --skip-missing --protect absent");
    });
}

#[test]
fn a_dry_run_lists_a_skipped_rule() {
    each_mode(MODES, |f| {
        let skipped = &f.json("ib --skip-missing --protect absent --dry-run --json")["skipped"];
        assert_eq!(
            skipped,
            &json!([{"path": f.path("absent"), "access": "protect", "origin": "flag"}])
        );
    });
}

#[test]
fn a_skipped_path_with_a_wildcard_or_a_variable_is_warned_of() {
    each_user(|f| {
        warns(f, "ib --skip-missing --protect '*.env'", "use --protect-glob");
        warns(f, "ib --skip-missing --hide '${XDG}/.ssh'", "let the shell expand the variable");
        warns(
            f,
            "mkdir '$X'; ib --skip-missing --hide '$X/.ssh'",
            "let the shell expand the variable",
        );
        warns(f, "ib --skip-missing --hide '~me/.ssh'", "write ~/");
        warns(f, "ib --hide-glob 'key{1..3}'", "{1..9} is not expanded");
        warns(f, "ib --skip-missing --hide '{a,b}'", "use --hide-glob");
    });
}

#[test]
fn skip_missing_is_not_suggested_for_a_wildcard() {
    each_user(|f| {
        assert!(!f.rejects("ib --hide '**/.env'", "use --hide-glob").contains("--skip-missing"));
    });
}

#[test]
fn a_project_with_a_wildcard_in_its_path_is_warned_of() {
    each_user(|f| {
        for key in ["$W/*", "$W/{root,other}"] {
            f.policy(&format!(r#"{{"projects": {{"{key}": {{"protect": ["conf"]}}}}}}"#));
            warns(f, "ib --policy $W/p.json", "matches no root");
        }
    });
}

#[test]
fn a_wildcard_that_is_to_be_created_is_warned_of() {
    each_user(|f| {
        let policy = |path: &str| {
            f.policy(&format!(
                r#"{{"hide": [{{"path": "{path}", "if_missing": "create_file"}}]}}"#
            ));
            "ib --policy $W/p.json"
        };
        for path in ["*.env", "*.env", "?.env", "?.env", "~/.ssh/id_*"] {
            warns(f, policy(path), "so the rule is skipped; for a pattern");
        }
        assert!(!f.path("*.env").exists());
        // Brackets are common in real names.
        warns(f, policy("[id].js"), "so the rule guards no existing path");
        is_quiet(f, policy("[id].js"));
        is_quiet(f, &format!("mkdir 'a*'; {}", policy("a*/key")));
        assert!(f.path("a*/key").exists());
    });
}

#[test]
fn an_absent_path_in_another_users_movable_directory_is_warned_of() {
    as_root(&["full"], |f| {
        f.ok("chown -R 1:1 $W; mkdir .vscode");
        f.policy(
            r#"{"protect": [{"path": "$R/.vscode/tasks.json", "if_missing": "create_file"}]}"#,
        );
        let launcher = "setpriv --reuid 1 --regid 1 --clear-groups inbounds --policy $W/p.json";
        warns(f, &format!("{launcher} --root $R"), "could move $R/.vscode aside");
        for flags in ["$R --protect .vscode", "$R/.vscode", "$O"] {
            is_quiet(f, &format!("{launcher} --root {flags}"));
        }
        assert_eq!(f.ok(&format!("{launcher} --root $R -- op rename .vscode old")), "ok");
    });
}

#[test]
fn a_users_preset_closes_a_device_or_fifo_or_warns() {
    each_mode(MODES, |f| {
        let launcher = "ib --policy $W/p.json --preset mine";
        f.ok("mkfifo $O/fifo");
        for path in ["/dev/zero", "$O/fifo"] {
            f.policy(&format!(r#"{{"presets": {{"mine": {{"protect": ["{path}"]}}}}}}"#));
            assert_eq!(f.ok(&format!("op open {path}")), "ok");
            if f.mode == "mounts" {
                warns(f, launcher, "does not stop writes to a FIFO or device");
            } else {
                assert_eq!(f.ok(&format!("{launcher} -- op open {path} 2>&1")), "EACCES");
            }
        }
    });
}

#[test]
fn a_project_that_cannot_be_looked_up_is_warned_of() {
    unprivileged(|f| {
        f.policy(r#"{"projects": {"$O/dir/link": {"protect": ["conf"]}}}"#);
        f.ok("ln -s $R $O/dir/link");
        f.refuses("ib --policy $W/p.json", "conf", "op create conf/new");
        f.refuses_with(
            KEPT_IN_PLACE,
            "ib --policy $W/p.json --write $O",
            "$O",
            "op unlink $O/dir/link",
        );
        warns(f, "chmod 0 $O/dir; ib --policy $W/p.json", "cannot tell whether the project");
    });
}

#[test]
fn another_projects_grants_do_not_come_through_a_planted_link_in_silence() {
    each_user(|f| {
        f.policy(r#"{"projects": {"$R/other": {"write": ["$O"]}}}"#);
        f.refuses("ib --policy $W/p.json", "$O", "op create $O/new");
        warns(f, "ib -- ln -s . other; ib --policy $W/p.json", "through the symlink $R/other");
    });
}

#[test]
fn a_directory_that_a_run_made_unreadable_is_read_only_in_the_next_run() {
    unprivileged(|f| {
        f.ok("mkdir -p ~/.claude .git/modules/a/hooks; echo {} >~/.claude/settings.json; touch .git/modules/a/HEAD; echo key >conf/a.pem");
        for (flags, closed) in [
            ("--preset claude", "$HOME/.claude"),
            ("", ".git"),
            ("", ".git/modules"),
            ("--hide-glob '**/*.pem'", "conf"),
        ] {
            f.ok(&format!("ib {flags} -- chmod 0 {closed}"));
            let ran =
                f.sh(&format!("ib {flags} -- op chmod {closed}")).exits(0, "Permission denied");
            assert_eq!(ran.out, "EROFS");
            assert_eq!(f.ok(&format!("op chmod {closed}")), "ok");
        }
    });
}

#[test]
fn skip_missing_does_not_skip_a_path_in_an_unreadable_directory() {
    unprivileged(|f| {
        f.rejects("chmod 0 conf; ib --skip-missing --protect conf/app", "Permission denied");
    });
}

#[test]
fn another_users_closed_directory_draws_no_warning_for_a_presets_rule() {
    as_root(&["full"], |f| {
        f.ok("chown -R 1:1 $W; mkdir -m 700 $O/closed");
        let launcher = "GRADLE_USER_HOME=$O/closed/gradle setpriv --reuid 1 --regid 1 --clear-groups ib --preset throwaway";
        is_quiet(f, launcher);
        let listed = &f.json(&format!("{launcher} --dry-run --json"))["unenforced"];
        assert!(listed.to_string().contains("closed/gradle"), "{listed}");
    });
}

#[test]
fn a_link_into_a_closed_directory_leaves_the_links_own_directory_writable() {
    as_root(&["full"], |f| {
        f.ok("rmdir .git/hooks; ln -s $O/closed/hooks .git/hooks; chown -R 1:1 $W; mkdir -m 700 $O/closed ; mkdir ~/.gradle");
        let launcher = "setpriv --reuid 1 --regid 1 --clear-groups ib --preset throwaway";
        assert_eq!(
            f.ok(&format!("{launcher} -- sh -c 'op create .git/x; op unlink .git/hooks' 2>&1")),
            "ok\nEBUSY"
        );
    });
}

#[test]
fn a_file_in_place_of_the_temporary_directory_is_warned_of() {
    each_mode(&["landlock"], |f| {
        f.ok("ib -- sh -ec 'rm -r $TMPDIR; touch $TMPDIR'");
        warns(f, "ib", "remove $R/.inbounds-tmp");
        is_quiet(f, "rm .inbounds-tmp; ib");
    });
}

#[test]
fn a_link_that_a_run_left_uncovers_no_file_and_redirected_scratch_is_warned_of() {
    each_user(|f| {
        let flags = "ib --write $O/dir --protect $O/dir/config --hide $O/file --scratch cache --skip-missing";
        f.ok(&format!("{flags} -- sh -ec 'ln -s $O/file $O/dir/config; ln -s src cache'"));
        assert_eq!(f.ok(&format!("{flags} -- op read $O/file; op read $O/file")), "ENOENT\nok");
        warns(
            f,
            flags,
            "$R/src is scratch space (flag): it is reached through the symlink $R/cache",
        );
    });
}

#[test]
fn a_rule_on_a_link_to_dev_null_leaves_dev_null_usable() {
    each_user(|f| {
        for flags in ["--hide history", "--protect history", "--hide-glob 'h*'"] {
            f.ok("ln -s /dev/null history");
            assert_eq!(
                f.ok(&format!("ib {flags} -- sh -c 'test -c /dev/null && op open /dev/null'")),
                "ok"
            );
            f.refuses_with(KEPT_IN_PLACE, &format!("ib {flags}"), "history", "op unlink history");
        }
        f.ok("ln -s /dev/null $O/history");
        assert_eq!(f.ok("ib --protect $O/history -- op open /dev/null"), "ok");
        let in_memory =
            "d=$(mktemp -d -p /dev/shm); trap 'rm -r $d' EXIT; ln -s /dev/null $d/history";
        let launcher = "inbounds --root $d --hide history";
        assert_eq!(f.ok(&format!("{in_memory}; {launcher} -- op open /dev/null")), "ok");
    });
}

#[test]
fn the_home_of_an_account_that_only_a_directory_service_knows_cannot_be_granted() {
    as_root(&["full"], |f| {
        f.ok("chown -R 54321 $R $O");
        let account = f.with_directory_service(
            "test \"$*\" = 'passwd 54321' && echo dev:x:54321:54321::$O/dir:/bin/sh",
        );
        for home in ["", "env -u HOME", "op ignore 17"] {
            f.rejects(
                &format!("{account} {home} inbounds --root $R --write $O"),
                "the home directory, $O/dir",
            );
            f.rejects(
                &format!("{account} {home} inbounds --root $O"),
                "the account's home directory",
            );
        }
        is_quiet(f, &format!("{} ib --write $O", f.with_directory_service("exit 2")));
        warns(f, &format!("{} ib --write $O", f.with_directory_service("exit 1")), "getent failed");
    });
}

#[test]
fn root_cannot_open_sysctls_through_a_mount_inside_the_root() {
    as_root(MODES, |f| {
        // The host name is the test's own, and is only opened.
        let host = "mkdir -p 'a b'; op own-hostname unshare -m sh -c 'mount -t proc none \"a b\" && exec \"$@\"' -";
        let open = "op open 'a b/sys/kernel/hostname'";
        assert_eq!(f.ok(&format!("{host} {open}")), "ok");
        if f.mode == "landlock" {
            warns(f, &format!("{host} ib"), "cannot protect '$R/a b'");
        } else {
            assert_eq!(f.ok(&format!("{host} ib -- {open}")), "EROFS");
        }
    });
}

/// A prefix under which this system call reports success and does nothing.
fn stub(call: libc::c_long) -> String {
    without::calls(&[call], 0)
}

#[test]
fn a_landlock_that_only_claims_to_work_stops_the_launch() {
    if !have_programs(&["strace"]) {
        return;
    }
    each_mode(&["full", "landlock"], |f| {
        // Only the first call is replaced, so nothing but a real trial can tell.
        let first = "strace -o /dev/null -e inject=landlock_restrict_self:retval=0:when=1";
        f.rejects(&format!("{first} inbounds --root $R --mode $MODE"), "refuses nothing");
        f.rejects(
            &format!("{} ib --write /proc", stub(libc::SYS_landlock_restrict_self)),
            "refuses nothing",
        );
        // The outer sandbox's refusals must not pass for the inner one's.
        let nested = format!(
            "ib -- {} inbounds --root $R/src --mode landlock",
            stub(libc::SYS_landlock_restrict_self)
        );
        f.rejects(&nested, "refuses nothing");
    });
}

#[test]
fn a_seccomp_filter_that_only_claims_to_load_stops_the_launch() {
    each_mode(&["full", "landlock"], |f| {
        f.rejects(&format!("{} ib --seccomp", stub(libc::SYS_seccomp)), "only claims to load");
    });
}

#[test]
fn a_no_new_privs_that_only_claims_to_be_set_stops_the_launch() {
    if !have_programs(&["strace"]) {
        return;
    }
    each_mode(&["full", "landlock"], |f| {
        f.rejects(
            "strace -o /dev/null -e inject=prctl:retval=0 inbounds --root $R --mode $MODE",
            "no_new_privs",
        );
    });
}

#[test]
fn capabilities_that_only_claim_to_be_dropped_stop_the_launch() {
    as_root(&["landlock"], |f| {
        f.rejects(&format!("{} ib", stub(libc::SYS_capset)), "capabilities did not go");
    });
}

#[test]
fn auto_chooses_a_weaker_mode_only_when_the_host_forbids_a_call() {
    if !have_programs(&["strace"]) {
        return;
    }
    each_mode(&["auto"], |f| {
        let with = |fault: &str| {
            format!("strace -f -o /dev/null -e inject={fault} inbounds --root $R --mode auto")
        };
        for (fault, words) in [
            ("move_mount:error=ENOSPC", "fs.mount-max"),
            ("fsopen:error=EINVAL", "Invalid argument"),
            ("fsopen:signal=KILL", "ended without an answer"),
            ("landlock_create_ruleset:error=EIO", "cannot use Landlock"),
        ] {
            f.rejects(&with(fault), words);
        }
        for fault in ["fsopen:error=EPERM", "fsopen:signal=SYS"] {
            warns(
                f,
                &format!("ulimit -c 0; {}", with(fault)),
                "attributes of what is not writable",
            );
        }
    });
}

/// The kernel's answer about its ABI is replaced. No ruleset can be made then, so the modes with
/// Landlock are only planned.
#[test]
fn on_landlock_abi_1_auto_takes_mode_mounts_and_the_others_warn() {
    if !have_programs(&["strace"]) {
        return;
    }
    each_user(|f| {
        let old =
            "strace -f -o /dev/null -e inject=landlock_create_ruleset:retval=1 inbounds --root $R";
        warns(
            f,
            &format!("{old} --mode auto"),
            "using mode mounts, as this kernel's Landlock (ABI 1)",
        );
        f.refuses(&format!("{old} --mode auto"), "$O", "op create $O/new");
        is_quiet(f, &format!("{old} --mode mounts"));
        for mode in ["full", "landlock"] {
            f.sh(&format!("{old} --mode {mode} --dry-run")).exits(0, "no rename or link crosses");
        }
    });
}

#[test]
fn dot_dot_after_a_symlink_that_a_run_made_is_warned_of() {
    each_mode(&["full", "landlock"], |f| {
        f.ok("mkdir -p x/y; echo {} >p.json; echo {} >x/p.json; touch x/key key");
        f.policy(r#"{"projects": {"$R/scripts/..": {"seccomp": true}}}"#);
        let mut cases = vec![
            ("inbounds --mode $MODE --root $R/scripts/..", "$R/scripts", "$O/dir"),
            ("ib --write $O/dir/v1/..", "$O/dir/v1", "$R/src"),
            ("ib --policy $R/scripts/../p.json", "$R/scripts", "x/y"),
            ("ib --policy $W/p.json", "$R/scripts", "x/y"),
        ];
        if f.mode == "full" {
            cases.push(("ib --hide scripts/../key", "$R/scripts", "x/y"));
        }
        for (launcher, directory, target) in cases {
            is_quiet(f, &format!("mkdir {directory}; {launcher}"));
            f.ok(&format!("{launcher} -- sh -ec 'rmdir {directory}; ln -s {target} {directory}'"));
            warns(f, launcher, &format!("follows the symlink {directory}"));
            f.ok(&format!("rm {directory}"));
        }
    });
}

#[test]
fn dot_dot_after_a_harmless_symlink_draws_no_warning() {
    each_mode(&["full", "landlock"], |f| {
        // Here `..` stays beneath the link, so the link does not change where the path leads.
        is_quiet(f, "ln -s $R $W/link; inbounds --mode $MODE --root $W/link/src/..");
        // No run with these flags could have made this link.
        is_quiet(f, "inbounds --mode $MODE --root $W/link --write $W/link/../outside");
    });
}

#[test]
fn dot_dot_in_a_policys_path_is_checked_against_its_own_grants() {
    each_mode(&["full", "landlock"], |f| {
        let launcher = "ib --policy $O/dir/../../p.json";
        f.policy(r#"{"write": ["$O"]}"#);
        f.ok(&format!("{launcher} -- sh -ec 'cd $O; rmdir dir; mkdir -p a/b/c; ln -s a/b/c dir; echo {{}} >a/p.json'"));
        warns(f, launcher, "follows the symlink $O/dir");
    });
}

#[test]
fn dot_dot_after_a_directory_that_a_run_removed_is_warned_of() {
    each_user(|f| {
        f.policy(r#"{"projects": {"$R/scripts/..": {"protect": ["conf"]}}}"#);
        f.ok("ln -s scripts/../conf link");
        for flags in [
            "--skip-missing --protect scripts/../conf",
            "--skip-missing --protect link",
            "--protect-glob 'scripts/../c*'",
            "--protect-glob scripts/../conf",
            "--policy $W/p.json",
        ] {
            f.refuses(&format!("mkdir scripts; ib {flags}"), "conf", "op append conf/app");
            for change in ["rmdir scripts", "touch scripts"] {
                f.ok(&format!("ib {flags} -- {change}"));
                warns(f, &format!("ib {flags}"), "follows $R/scripts, where there is no directory");
            }
            f.ok("rm scripts");
        }
        is_quiet(f, "ib --skip-missing --write $O/absent/../dir");
    });
}
