//! The policy key `env`, and the variables that inbounds sets itself.
#![cfg(target_os = "linux")]

use crate::common::*;
use serde_json::json;

const WITH: &str = "ib --policy $W/p.json";

/// Writes a policy that sets the same variables as two of its presets. Gives the caller's variables.
fn conflicting_settings(f: &Fixture) -> &'static str {
    f.policy(
            r#"{"use": ["p", "q"], "env": {"A": "policy", "GONE": null, "T": "${TMPDIR}/x"}, "presets": {
            "p": {"env": {"A": "p", "B": "${B:-} -x", "C": "${NOPE:-${EMPTY:-$d}/e}${EMPTY}"}}, "q": {"env": {"A": "q", "B": "b -x"}}}}"#,
        );
    "A=caller B=b EMPTY= GONE=1"
}

#[test]
fn a_policy_beats_a_preset_which_beats_the_caller() {
    each_mode(MODES, |f| {
        let caller = conflicting_settings(f);
        let show = r#"sh -c 'echo "$A|$B|$C|${GONE-unset}|$INBOUNDS_ROOT|${T#"$TMPDIR"}"'"#;
        assert_eq!(
            f.ok(&format!("{caller} {WITH} -- {show}")),
            f.expand("policy|b -x|$d/e|unset|$R|/x")
        );
    });
}

#[test]
fn two_presets_that_disagree_on_a_variable_are_refused() {
    each_mode(MODES, |f| {
        conflicting_settings(f);
        f.rejects(
            &format!("B=other EMPTY= {WITH}"),
            "B is set in two ways, by preset p and by preset q",
        );
    });
}

#[test]
fn the_command_gets_exactly_the_variables_that_a_dry_run_shows() {
    each_mode(MODES, |f| {
        let caller = conflicting_settings(f);
        let shown = f.json(&format!("{caller} {WITH} --dry-run --json"))["env"].clone();
        let mut expected: std::collections::BTreeMap<String, String> = f
            .ok(&format!("{caller} sh -c env"))
            .lines()
            .map(|line| line.split_once('=').unwrap())
            .map(|(a, b)| (a.into(), b.into()))
            .collect();
        for (name, value) in shown.as_object().unwrap() {
            match value.as_str() {
                Some(value) => expected.insert(name.clone(), value.into()),
                None => expected.remove(name),
            };
        }
        let expected: Vec<String> =
            expected.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let mut found: Vec<String> =
            f.ok(&format!("{caller} {WITH} -- env")).lines().map(String::from).collect();
        found.sort_by_key(|line| line.split_once('=').unwrap().0.to_owned());
        assert_eq!((found, &shown["GONE"]), (expected, &json!(null)));
    });
}

#[test]
fn a_variable_changes_the_command_and_never_the_plan() {
    each_user(|f| {
        f.policy(
            r#"{"use": ["npm"], "env": {"npm_config_cache": "$O", "HOME": "$O", "TMPDIR": "$O"}}"#,
        );
        f.refuses(WITH, "$O", "op create $O/new");
        assert!(f.ok(&format!("{WITH} -- mktemp")).starts_with("/dev/shm/"));
    });
}

#[test]
fn a_writable_policy_may_not_set_variables_or_create_files() {
    each_mode(&["landlock"], |f| {
        for policy in [
            r#"{"env": {"PATH": "."}}"#,
            r#"{"snapshot": "$O/dir"}"#,
            r#"{"protect": [{"path": "~/.profile", "if_missing": "create_file"}]}"#,
            r#"{"use": ["a"], "presets": {"a": {"env": {"A": null}}}}"#,
            r#"{"use": ["throwaway"], "presets": {"throwaway": {}}}"#,
        ] {
            f.write("p.json", f.expand(policy));
            f.rejects("ib --policy p.json", "it may grant nothing");
        }
    });
}
