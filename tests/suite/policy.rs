//! Policy files: what they mean, how they fail, and the schema that describes them.
#![cfg(target_os = "linux")]

use std::collections::BTreeSet;

use crate::common::*;
use serde_json::{Value, json};

const WITH: &str = "ib --policy $W/p.json";

fn rules(f: &Fixture, launcher: &str) -> Vec<String> {
    let plan = f.json(&format!("{launcher} --dry-run --json"));
    let describe = |rule: &Value| {
        format!("{} {}", rule["access"].as_str().unwrap(), rule["path"].as_str().unwrap())
    };
    plan["rules"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|rule| rule["origin"] != "default")
        .map(describe)
        .collect()
}

/// A released format opens, whole, in every later release. Never edit these files.
#[test]
fn version_1_keeps_its_meaning_however_it_is_saved() {
    let text = project_file("tests/fixtures/v1/every-key.json");
    let crlf = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(order).collect::<Vec<u8>>()
    };
    let savings = [
        text.clone().into(),
        crlf.clone().into(),
        utf16(&crlf, u16::to_le_bytes),
        utf16(&crlf, u16::to_be_bytes),
    ];
    each_user(|f| {
        let expected = [
            "write $HOME/.agent",
            "write $HOME/.cache/tool",
            "write $HOME/.tool.json",
            "write $O/dir",
            "hide $O/file",
            "write $R",
            "protect $R/.git",
            "protect $R/conf",
            "write $R/conf/app",
            "scratch $R/src",
        ];
        for bytes in &savings {
            f.write("$W/p.json", bytes);
            assert_eq!(rules(f, WITH), expected.map(|rule| f.expand(rule)));
        }
        let plan = f.json(&format!("{WITH} --dry-run --json"));
        assert_eq!((&plan["isolate"], &plan["seccomp"]), (&json!(["network"]), &json!(true)));
        assert_eq!(f.ok("ls -A $HOME"), "", "only a launch creates anything");

        assert_eq!(f.ok(&format!("umask 0; {WITH} -- sh -c 'cat ~/.tool.json $O/file; op create ~/.agent/x; op overwrite conf/app'")), "{}\nok\nok");
        assert_eq!(f.ok("cd $HOME; stat -c %a .cache .cache/tool .tool.json"), "700\n700\n600");
        assert_eq!(f.ok(&format!("echo mine >~/.tool.json; {WITH} -- cat ~/.tool.json")), "mine");
        f.refuses(WITH, "conf", "op create conf/new");
    });
}

#[test]
fn an_empty_version_1_policy_adds_nothing() {
    each_user(|f| {
        f.write("$W/p.json", project_file("tests/fixtures/v1/empty.json"));
        assert_eq!(rules(f, WITH), [f.expand("write $R")]);
    });
}

/// The keys that the second release added. Never edit this file either.
#[test]
fn the_added_keys_keep_their_meaning() {
    each_user(|f| {
        f.write("$W/p.json", project_file("tests/fixtures/v1/added-keys.json"));
        let expected = [
            "hide $HOME/saved",
            "overlay $O",
            "write $R",
            "protect $R/.envrc",
            "protect $R/.vscode",
            "scratch $R/cache",
            "protect $R/conf",
            "hide $R/src/main",
        ];
        assert_eq!(rules(f, WITH), expected.map(|rule| f.expand(rule)));
        assert_eq!(f.json(&format!("{WITH} --dry-run --json"))["kill_leftovers"], true);
        let script = "echo $MINE ${GONE-unset} $HERE; cat .envrc";
        assert_eq!(
            f.ok(&format!("GONE=1 TMPDIR=$R {WITH} -- sh -c '{script}'; inbounds snapshots --store ~/saved | grep -c Z")),
            f.expand("one two unset $R\n# none\n1")
        );
    });
}

#[test]
fn variables_nest_and_an_empty_one_is_unset() {
    each_user(|f| {
        f.write(
            "$W/p.json",
            r#"{"write": [{"path": "${A:-${B:-~/b}/a}/x", "if_missing": "create"}]}"#,
        );
        for (given, path) in [
            ("", "$HOME/b/a/x"),
            ("A= B=$O", "$O/a/x"),
            ("A=$O B=/", "$O/x"),
            ("A='~/${B}'", "$HOME/${B}/x"),
        ] {
            assert_eq!(rules(f, &format!("{given} {WITH}"))[0], f.expand(&format!("write {path}")));
        }
    });
}

#[test]
fn policy_files_add_up_and_may_be_pipes() {
    each_user(|f| {
        f.policy(r#"{"use": ["a"], "presets": {"b": {"use": ["a"], "protect": ["src"]}, "cargo": {"hide": ["conf"]}}}"#);
        let second = r#"echo '{"presets": {"a": {"use": ["b", "cargo"]}}}' |"#;
        for order in
            ["--policy /dev/stdin --policy $W/p.json", "--policy $W/p.json --policy /dev/stdin"]
        {
            assert_eq!(
                rules(f, &format!("{second} ib {order}")),
                ["write $R", "hide $R/conf", "protect $R/src"].map(|rule| f.expand(rule))
            );
        }
    });
}

#[test]
fn a_preset_that_two_files_define_is_refused() {
    each_user(|f| {
        f.policy(r#"{"presets": {"b": {"protect": ["src"]}}}"#);
        f.rejects(
            &format!(r#"echo '{{"presets": {{"b": {{}}}}}}' | {WITH} --policy /dev/stdin"#),
            "b is defined twice",
        );
    });
}

#[test]
fn a_bad_policy_is_refused_with_its_place_and_cause() {
    let cases: &[(&[u8], &str)] = &[
        (
            b"{\n  \"protekt\": []}",
            r#"p.json:2:11: unknown key "protekt"; the nearest is "protect""#,
        ),
        (
            "{\"use\": [\"é\"], \"HIDE\": []}".as_bytes(),
            r#"p.json:1:21: unknown key "HIDE"; the nearest is "hide""#,
        ),
        (br#"{"presets": {"a": {"writes": []}}}"#, r#"the nearest is "write""#),
        (br#"{"write": [{"path": "a", "ifmissing": "skip"}]}"#, r#"the nearest is "if_missing""#),
        (br#"{"write": [{"path": "a", "if_missing": "skipp"}]}"#, r#"the nearest is "skip""#),
        (br#"{"isolate": ["disk"]}"#, "give one of network, sockets, signals"),
        (br#"{"isolate": ["net"]}"#, r#"the nearest is "network""#),
        (br#"{"contain_writes": false}"#, r#"it belongs to an entry of "projects""#),
        (br#"{"write-new": ["out"]}"#, r#""if_missing": "create""#),
        (br#"{"root": "/srv"}"#, "give --root on the command line"),
        (br#"{"hide": [], "hide": []}"#, r#""hide" is repeated"#),
        (br#"{"projects": {"/a": {}, "/a": {}}}"#, r#""/a" is repeated"#),
        (
            br#"{"projects": {"/a": {"contain_writes": true, "contain_writes": false}}}"#,
            "is repeated",
        ),
        (br#"{"projects": {"here": {}}}"#, "absolute path of its root"),
        (br#"{"presets": {"a": {"supports_containment": "no"}}}"#, "expected a boolean"),
        (br#"{"hide": "conf"}"#, "expected a list"),
        (br#"{"hide": [["conf"]]}"#, "expected a path"),
        (br#"{"hide": null}"#, "expected a list"),
        (br#"{"hide": [{}]}"#, r#""path" is missing"#),
        (br#"{"overlay": [{"path": "a", "if_missing": "create"}]}"#, "a directory that exists"),
        (br#"{"scratch": [{"path": "a", "if_missing": "create_file"}]}"#, r#"use "create""#),
        (br#"{"scratch": [{"glob": "a*"}]}"#, r#"only "protect" and "hide" take a "glob""#),
        (br#"{"hide": [{"glob": "a*", "if_missing": "skip"}]}"#, "no other key"),
        (br#"{"hide": [{"path": "a", "need": "incidental"}]}"#, r#"unknown key "need""#),
        (br#"{"presets": {"a": {"computed": []}}}"#, r#"unknown key "computed""#),
        (br#"{"env": {"A=B": "c"}}"#, "not the name of a variable"),
        (br#"{"env": {"A": 1}}"#, "expected a string"),
        (br#"{"env": {"A": "${B:-${C"}}"#, "closing brace"),
        (br#"{"env": {"A": "${NOPE}"}}"#, "NOPE is not set"),
        (br#"{"env": {"INBOUNDS_ROOT": "/"}}"#, "sets INBOUNDS_ROOT itself"),
        (br#"{"snapshot": "$HOME/x"}"#, "write a variable as ${NAME}"),
        (br#"{"write": [{"path": "a", "content": ""}]}"#, "create_file"),
        (br#"{"future": 1, "version": 2}"#, "unknown version 2"),
        (b"[]", "p.json:1:2: invalid type: sequence, expected an object"),
        (b"{\0}\0", "p.json:1:2: the file is not UTF-8; save it as UTF-8"),
        (b"\0{\0}", "p.json:1:1: the file is not UTF-8; save it as UTF-8"),
        (b"\xff\xfe{\0}", "p.json:1:2: the file is not UTF-8; save it as UTF-8"),
        (b" \n", "the file is empty"),
        (br#"{"hide": ["#, "ends early"),
        (b"{}\n{}", "p.json:2:1: trailing characters"),
        (b"{\n// why\n}", "p.json:2:1: JSON allows no comments"),
        (br#"{"hide": [] /* why */}"#, "no comments"),
        (b"# why\n{}", "no comments"),
        (b"```json\n{}\n```", "Markdown fence"),
        (br#"{"hide": ["conf",]}"#, "trailing comma"),
        (br#"{"hide": [],}"#, "trailing comma"),
        ("{“hide”: []}".as_bytes(), "straight double quotes"),
        ("{\u{a0}}".as_bytes(), "invisible character"),
        (br#"{"hide": ["C:\Users"]}"#, "backslash"),
        (b"{\"hide\": [\"caf\xe9\"]}", "p.json:1:15: the file is not UTF-8"),
        (br#"{"hide": ["${NOPE}/x"]}"#, "NOPE is not set"),
        (br#"{"hide": ["${A"]}"#, "closing brace"),
        (br#"{"hide": ["$PWD/x"]}"#, "write a variable as ${NAME}"),
        (br#"{"hide": ["~/${USER}"]}"#, "can only start a path"),
        (br#"{"hide": ["~me/x"]}"#, "only ~/ is expanded"),
        (br#"{"hide": ["a\u0000"]}"#, "NUL"),
        (br#"{"\u001b[2J": 1}"#, r"\u{1b}[2J"),
        (br#"{"use": ["codx"]}"#, "unknown preset codx; the nearest is codex"),
        (br#"{"hide": ["absent"]}"#, r#"set "if_missing""#),
    ];
    unprivileged(|f| {
        for (bytes, words) in cases {
            f.write("$W/p.json", bytes);
            f.rejects(&format!("{WITH} --write-new $O/made"), words);
        }
        assert!(!f.path("$O/made").exists());
    });
}

#[test]
fn a_policy_that_cannot_be_read_is_refused() {
    unprivileged(|f| {
        f.rejects("ib --policy $W/absent", "cannot read the policy $W/absent");
        f.rejects("ib --policy $W", "Is a directory");
    });
}

#[test]
fn a_policy_beyond_the_limits_is_refused() {
    unprivileged(|f| {
        f.rejects("ib --policy /dev/zero", "limit of 4 MiB");
        f.policy(&json!({"hide": vec!["conf"; 10_001]}).to_string());
        f.rejects(WITH, "limit of 10,000");
        f.policy(&format!(
            r#"{{"projects": {{"/a": {{"contain_writes": {}"#,
            "[".repeat(1_000_000)
        ));
        f.rejects(WITH, "recursion limit");
    });
}

/// The string literals in the parser's source that could be keys or values of the format.
fn parser_words() -> BTreeSet<String> {
    let files = ["src/policy/json.rs", "src/policy/rule.rs", "src/boundary/terms.rs"];
    let source = files.map(project_file).concat();
    let is_word = |word: &&str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_lowercase() || "_$".contains(c))
    };
    source.split('"').filter(is_word).map(String::from).collect()
}

#[test]
fn the_schema_and_the_parser_know_the_same_words() {
    let schema: Value =
        serde_json::from_str(&project_file("packaging/policy.schema.json")).unwrap();
    let definitions = &schema["definitions"];
    let mut entry_or_pattern = definitions["entry"].clone();
    for (key, value) in definitions["pattern"]["properties"].as_object().unwrap() {
        entry_or_pattern["properties"][key] = value.clone();
    }
    let mut words = parser_words();
    words.extend(
        definitions
            .as_object()
            .unwrap()
            .values()
            .chain([&schema])
            .flat_map(|object| object["properties"].as_object())
            .flat_map(|keys| keys.keys().cloned()),
    );
    unprivileged(|f| {
        let complaint = |template: &str, word: &str| {
            f.write("$W/p.json", template.replace("WORD", word));
            f.sh("inbounds --list-presets --policy $W/p.json").err
        };
        for (object, template) in [
            (&schema, r#"{"WORD": 0}"#),
            (&definitions["preset"], r#"{"presets": {"a": {"WORD": 0}}}"#),
            (&definitions["project"], r#"{"projects": {"/a": {"WORD": 0}}}"#),
            (&entry_or_pattern, r#"{"hide": [{"WORD": 0}]}"#),
        ] {
            let known =
                words.iter().filter(|word| !complaint(template, word).contains("unknown key"));
            assert_eq!(
                known.collect::<Vec<_>>(),
                object["properties"].as_object().unwrap().keys().collect::<Vec<_>>()
            );
        }
        for (choice, template) in [
            (&definitions["isolate"]["items"], r#"{"isolate": ["WORD"]}"#),
            (
                &definitions["entry"]["properties"]["if_missing"],
                r#"{"write": [{"path": "a", "if_missing": "WORD"}]}"#,
            ),
            (
                &definitions["entry"]["properties"]["if_missing"],
                r#"{"hide": [{"path": "a", "if_missing": "WORD"}]}"#,
            ),
            (
                &definitions["scratch_entry"]["properties"]["if_missing"],
                r#"{"scratch": [{"path": "a", "if_missing": "WORD"}]}"#,
            ),
            (
                &definitions["overlay_entry"]["properties"]["if_missing"],
                r#"{"overlay": [{"path": "a", "if_missing": "WORD"}]}"#,
            ),
        ] {
            let listed: BTreeSet<_> = choice["enum"]
                .as_array()
                .unwrap()
                .iter()
                .map(|word| word.as_str().unwrap())
                .collect();
            assert_eq!(
                listed,
                words
                    .iter()
                    .map(String::as_str)
                    .filter(|word| complaint(template, word).is_empty())
                    .collect()
            );
        }
    });
}
