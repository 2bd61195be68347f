//! When a command is contained, refused or run uncontained, and how far a policy in the checkout is trusted.
#![cfg(target_os = "linux")]

use crate::common::*;
use serde_json::json;

const WITH: &str = "ib --policy $W/p.json";

#[test]
fn contain_writes_and_supports_containment_decide_how_the_command_runs() {
    let settings = ["", "true", "false", r#""false""#, r#""flase""#, "0", "null", "[]", "{}"];
    let member = |key: &str, value: &str| {
        if value.is_empty() { String::new() } else { format!(r#""{key}": {value}"#) }
    };
    each_user(|f| {
        for (contain, supports) in
            settings.iter().flat_map(|&a| ["", "true", "false"].map(|b| (a, b)))
        {
            let (project, preset) =
                (member("contain_writes", contain), member("supports_containment", supports));
            f.policy(&format!(
                r#"{{"projects": {{"$R": {{{project}}}}}, "presets": {{"agent": {{{preset}}}}}}}"#
            ));
            let ran = f.sh(&format!(
                "rm -f $O/new; {WITH} --preset agent --status-fd 5 -- op create $O/new 5>$W/events"
            ));
            let events = f.events();
            assert_eq!(f.path("$O/new").exists(), contain == "false");
            if contain == "false" {
                assert_eq!(ran.exits(0, "running uncontained").out, "ok");
                assert_eq!(
                    events,
                    [
                        json!({"event": "uncontained", "root": f.root, "policy": f.path("$W/p.json")})
                    ]
                );
            } else if supports == "false" {
                assert_eq!(ran.exits(125, "does not support containment").out, "");
                assert_eq!(events[0], json!({"event": "admission_refused", "preset": "agent"}));
                assert_eq!((events.len(), &events[1]["kind"]), (2, &json!("admission_refused")));
            } else {
                assert_eq!(
                    ran.err.contains("containment stays on"),
                    !matches!(contain, "" | "true")
                );
                assert_eq!((ran.out.as_str(), &events[0]["event"]), ("EROFS", &json!("contained")));
            }
        }
    });
}

#[test]
fn an_opt_out_for_another_directory_does_not_apply() {
    each_user(|f| {
        f.policy(r#"{"projects": {"$W": {"contain_writes": false}, "$R/src": {"contain_writes": false}, "/absent": {"contain_writes": false}}}"#);
        f.refuses(WITH, "$O", "op create $O/a");
    });
}

#[test]
fn an_opt_out_removes_every_restriction() {
    each_user(|f| {
        f.ok("ln -s $R $W/link");
        f.policy(r#"{"seccomp": true, "hide": ["absent"], "projects": {"$R": {"contain_writes": true}, "$W/link/": {"contain_writes": false}}}"#);
        let status = "grep -E 'NoNewPrivs|Seccomp' /proc/self/status";
        assert_eq!(
            f.ok(&format!("{WITH} --explain --isolate signals --write-new $O/made -- {status}")),
            f.ok(status)
        );
        assert!(!f.path("$O/made").exists());
        let plan = f.json(&format!("{WITH} --dry-run --json"));
        assert_eq!(
            (&plan["contained"], &plan["mode"], &plan["rules"]),
            (&json!(false), &json!("none"), &json!([]))
        );
        f.ok(&format!("{WITH} --query $O/file"));
    });
}

#[test]
fn a_preset_that_uses_a_preset_without_containment_is_refused() {
    each_user(|f| {
        f.policy(r#"{"projects": {"$R": {"use": ["new"]}}, "presets": {"new": {"use": ["old"]}, "old": {"supports_containment": false}}}"#);
        f.rejects(WITH, "the preset old says");
    });
}

#[test]
fn a_policy_in_a_writable_tree_is_protected() {
    each_user(|f| {
        f.write("conf/p.json", f.expand(r#"{"write": ["$O/dir"]}"#));
        f.ok("cp conf/p.json $O/dir; cp conf/p.json $W; ln -s $W/p.json link");
        assert_eq!(f.ok("ib --policy conf/p.json -- op create $O/dir/new"), "ok");
        f.refuses("ib --policy /dev/stdin <conf/p.json", "conf", "op chmod conf/p.json");
        f.refuses("ib --policy conf/p.json --write conf/p.json", "conf", "op utime conf/p.json");
        f.refuses_with(KEPT_IN_PLACE, "ib --policy conf/p.json", "conf", "op rename conf moved");
        f.refuses_with(KEPT_IN_PLACE, "ib --policy $O/dir/p.json", "$O", "op unlink $O/dir/p.json");
        f.refuses_with(KEPT_IN_PLACE, "ib --policy link", "link", "op unlink link");
    });
}

#[test]
fn an_opt_out_in_a_writable_policy_is_refused() {
    each_mode(&["full", "landlock"], |f| {
        f.policy(r#"{"projects": {"$R": {"contain_writes": false}}}"#);
        f.ok("cp $W/p.json .; cp p.json $O/dir; ln -s $W/p.json link");
        for flags in [
            "--policy p.json",
            "--policy p.json --protect .",
            "--policy link",
            "--policy $O/dir/p.json --write $O",
        ] {
            f.rejects(&format!("ib {flags}"), "may not opt a project out");
        }
    });
}

#[test]
fn an_opt_out_through_a_writable_symlink_is_refused() {
    each_mode(&["full", "landlock"], |f| {
        f.ok("ln -s $R vendor");
        f.policy(r#"{"projects": {"$R/vendor": {"contain_writes": false}}}"#);
        f.rejects(WITH, "through the symlink $R/vendor");
    });
}

#[test]
fn in_mode_landlock_a_policy_in_the_checkout_may_not_grant() {
    each_mode(&["landlock"], |f| {
        for (policy, flags) in [
            (r#"{"write": ["$O"]}"#, ""),
            (r#"{"use": ["cargo"]}"#, ""),
            (r#"{"projects": {"$R": {"write": ["$O"]}}}"#, ""),
            (r#"{"presets": {"a": {"use": ["b"]}, "b": {"write": ["$O"]}}}"#, "--preset a"),
            (r#"{"presets": {"git-strict": {}}}"#, "--preset git-strict"),
        ] {
            f.write("p.json", f.expand(policy));
            f.rejects(&format!("ib --policy p.json {flags}"), "it may grant nothing");
        }
    });
}

#[test]
fn in_mode_landlock_a_policy_in_the_checkout_may_restrict() {
    each_mode(&["landlock"], |f| {
        f.write("p.json", r#"{"seccomp": true}"#);
        assert_eq!(f.ok("ib --policy p.json --preset cargo --status-fd 5 -- grep Seccomp: /proc/self/status 5>$W/events"), "Seccomp:\t2");
        assert!(f.events()[0]["unenforced"].to_string().contains("p.json"));
    });
}
