//! `--dry-run`, `--query`, `--list-presets` and the status events. Programs rely on these shapes.
#![cfg(target_os = "linux")]

use crate::common::*;
use serde_json::json;

#[test]
fn a_dry_run_shows_the_plan_and_does_nothing() {
    each_mode(&["full", "auto"], |f| {
        f.ok("rmdir .git/hooks");
        let before = [&f.root, &f.outside].map(|tree| snapshot(tree));
        let flags = "ib --write-new $O/new --hide conf --write src --isolate network";
        let table = f.ok(&format!("{flags} --dry-run -- touch ran | tr -s ' '"));
        for line in [
            "mode full",
            "write $O/new flag",
            "hide $R/conf flag",
            "creates $O/new",
            "isolate network",
        ] {
            assert!(table.lines().any(|shown| shown == f.expand(line)), "{table}");
        }
        let plan = f.json(&format!("{flags} --dry-run --json"));
        let rule = |access, path, origin| json!({"access": access, "path": f.path(path), "origin": origin});
        let shm = std::fs::canonicalize("/dev/shm").unwrap();
        let rules = [
            rule("scratch", shm.to_str().unwrap(), "default"),
            rule("write", "$O/new", "flag"),
            rule("write", "$R", "root"),
            rule("protect", ".git/hooks", "default"),
            rule("hide", "conf", "flag"),
        ];
        assert_eq!(plan["rules"], json!(rules));
        assert_eq!(
            json!([plan["root"], plan["mode"], plan["contained"], plan["unenforced"]]),
            json!([f.root, "full", true, []])
        );
        assert_eq!([&f.root, &f.outside].map(|tree| snapshot(tree)), before);
    });
}

#[test]
fn a_query_names_the_rule() {
    each_user(|f| {
        f.ok("ln -s $O out; ln -s loop loop");
        for (path, status, answer) in [
            ("a/new", 0, "$R/a/new is writable: granted by write $R (root)"),
            (
                ".git/hooks/x",
                1,
                "$R/.git/hooks/x is not writable: protected by protect $R/.git/hooks (default)",
            ),
            ("out/new", 1, "$O/new is not writable: outside the boundary"),
            ("'~/x'", 1, "$HOME/x is not writable: outside the boundary"),
            ("/dev/null", 0, "/dev/null is writable: a usable device"),
            (
                "loop",
                1,
                "loop is not writable: it cannot be resolved: too many levels of symbolic links",
            ),
        ] {
            assert_eq!(f.sh(&format!("ib --query {path}")).exits(status, "").out, f.expand(answer));
        }
    });
}

#[test]
fn a_query_answers_in_json() {
    each_user(|f| {
        let answer = f.json("ib --query src --json");
        assert_eq!(
            json!([answer["path"], answer["writable"], answer["rule"]["origin"]]),
            json!([f.path("src"), true, "root"])
        );
    });
}

#[test]
fn the_list_of_presets_includes_those_of_a_policy() {
    each_user(|f| {
        f.policy(r#"{"presets": {"mine": {"description": "Mine", "hide": ["~/x"]}, "npm": {"supports_containment": false}}}"#);
        let list = |flags| {
            f.ok(&format!("inbounds --list-presets --policy $W/p.json {flags} | tr -s ' '"))
        };
        assert!(list("").ends_with("\nmine Mine\nnpm (cannot be contained)"));
        assert!(!list("").contains("\n "), "each preset has one line");
        assert_eq!(list("-p mine"), list("").replace("mine Mine", "mine Mine\n hide ~/x"));
        assert!(list("-p uv -p mine").contains("/uv} (created if absent)\n"));
        assert_eq!(list("-p mine --json"), list("--json"));
        f.sh("inbounds --list-presets -p cargoo").exits(125, "the nearest is cargo");
        let listed = f.json("inbounds --list-presets --policy $W/p.json --json");
        let named = |name: &str| {
            listed["presets"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|preset| preset["name"] == name)
                .collect::<Vec<_>>()
        };
        assert_eq!(named("mine")[0]["rules"], json!([{"access": "hide", "path": "~/x"}]));
        assert_eq!(
            (named("npm").len(), &named("npm")[0]["built_in"], &named("uv")[0]["built_in"]),
            (1, &json!(false), &json!(true))
        );
    });
}

#[test]
fn the_status_events_report_the_launch_or_its_failure() {
    each_user(|f| {
        for explain in ["", "--explain"] {
            let launch =
                |rest: &str| f.sh(&format!("ib {explain} --status-fd 5 {rest} 5>$W/events"));
            launch("-- test ! -e /proc/self/fd/5").exits(0, "");
            assert_eq!(
                f.events(),
                [
                    json!({"event": "contained", "root": f.root, "mode": "full", "unenforced": [], "warnings": []})
                ]
            );
            for (rest, status, kinds) in [
                ("--wirte x -- true", 125, "usage"),
                ("--preset none -- true", 125, "policy"),
                ("--protect absent -- true", 125, "path"),
                ("-- no-such-program", 127, "contained command_not_found"),
                ("-- src/main", 126, "contained command_not_executable"),
            ] {
                let (ran, events) = (launch(rest).exits(status, ""), f.events());
                let seen = events
                    .iter()
                    .map(|event| event.get("kind").unwrap_or(&event["event"]).as_str().unwrap());
                assert_eq!(seen.collect::<Vec<_>>().join(" "), kinds);
                assert_eq!(
                    ran.err,
                    format!("inbounds: {}", events.last().unwrap()["message"].as_str().unwrap())
                );
            }
        }
    });
}

#[test]
fn a_read_only_status_descriptor_stops_the_launch() {
    each_user(|f| {
        f.rejects("ib --status-fd 5 5</dev/null", "cannot write to the status descriptor");
    });
}

#[test]
fn a_closed_status_pipe_stops_the_launch() {
    each_user(|f| {
        let (_, nobody_reads) = std::io::pipe().unwrap();
        let script = "exec ib --status-fd 5 -- touch ran 5>&1";
        assert_eq!(
            f.command("sh")
                .args(["-c", script])
                .stdout(nobody_reads)
                .output()
                .unwrap()
                .status
                .code(),
            Some(125)
        );
        assert!(!f.path("ran").exists());
    });
}

#[test]
fn a_dry_run_counts_a_presets_many_absent_paths_and_json_lists_them() {
    each_user(|f| {
        let own = "--skip-missing --hide a --hide b --hide c --hide d";
        let launcher = format!("ib --preset claude {own} --dry-run");
        let (text, plan) = (f.ok(&launcher), f.json(&format!("{launcher} --json")));
        let rows =
            |name: &str| text.lines().filter(|line| line.starts_with(name)).collect::<Vec<_>>();
        let paths = plan["creates"].as_array().unwrap().iter().map(|path| path.as_str().unwrap());
        let inside = paths.filter(|path| path.contains("/.claude/")).count();
        assert!(inside > 20 && rows("creates").len() == 3, "{text}");
        assert!(text.contains(&f.expand(&format!("{inside} paths in $HOME/.claude"))), "{text}");
        let of_preset = plan["skipped"].as_array().unwrap().len() - 4;
        assert!(
            rows("skipped").len() == 5 && text.contains(&format!("{of_preset} absent paths")),
            "{text}"
        );
    });
}
