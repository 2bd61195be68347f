//! A build without the feature `complete` refuses, by name, what it lacks.
#![cfg(unix)]

use crate::common::*;

const REFUSAL: &str = "is not in this build of inbounds";

#[test]
fn options_are_refused() {
    let f = Fixture::new(None, "auto");
    let options = [
        "--snapshot $W/saved",
        "--watch",
        "--checkpoint-every never",
        "--kill-leftovers",
        "--timeout 9s",
        "--explain",
    ];
    for option in options {
        let words = format!("{} {REFUSAL}", option.split(' ').next().unwrap());
        f.rejects(&format!("ib {option}"), &words);
        f.rejects(&format!("ib --dry-run {option}"), &words);
    }
    assert!(!f.path("$W/saved").exists());
    assert!(f.ok("inbounds --help").contains("This build is the sandbox alone"));
}

#[test]
fn policy_keys_and_presets_are_refused() {
    let f = Fixture::new(None, "auto");
    for (key, value) in [
        ("snapshot", r#""$W/saved""#),
        ("watch", "true"),
        ("checkpoint_every", r#""1m""#),
        ("kill_leftovers", "true"),
        ("timeout", r#""9s""#),
    ] {
        f.policy(&format!(r#"{{"{key}": {value}}}"#));
        f.rejects("ib --policy $W/p.json", &format!(r#""{key}" (policy $W/p.json) {REFUSAL}"#));
    }
    f.rejects("ib -p unattended", &format!("(preset unattended) {REFUSAL}"));
}

#[test]
fn subcommands_are_refused() {
    let f = Fixture::new(None, "auto");
    for name in ["diff", "undo", "runs", "snapshots", "export", "prune"] {
        f.sh(&format!("inbounds {name}")).exits(125, &format!("{name} {REFUSAL}"));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn as_a_helper_it_refuses_what_a_complete_library_asks_for() {
    let f = Fixture::new(None, "full");
    let plain = serde_json::to_value(inbounds::Policy::new(&f.root).resolve().unwrap()).unwrap();
    let snapshot = serde_json::json!({"store": f.path("$W/saved"), "git_directories": []});
    for (key, value) in [("snapshot", snapshot), ("watch", true.into())] {
        let mut plan = plain.clone();
        plan["options"][key] = value;
        let request = serde_json::json!({"plan": plan, "command": ["echo", "started"],
            "clear_environment": false, "environment": [], "reads_warnings": false});
        f.write("$W/channel", request.to_string());
        let version = env!("CARGO_PKG_VERSION");
        let ran = f.sh(&format!("inbounds --inbounds-helper 5 {version} 5<>$W/channel"));
        assert_eq!(ran.exits(125, "").out, "");
        assert!(f.read("$W/channel").contains(&format!("--{key} {REFUSAL}")));
    }
}
