//! The library and the command line give the same result for the same policy.
#![cfg(target_os = "linux")]

use std::path::Path;
use std::process::{Command, Stdio};

use crate::common::*;
use inbounds::{Isolation, Mode, Plan, Policy};
use serde_json::{Value, json};

/// Flags, and the calls that should mean the same.
type Case = (&'static str, fn(Policy, &Fixture) -> Policy);

const CASES: &[Case] = &[
    ("", |policy, _| policy),
    ("--write $O/dir --protect conf --hide $O/file", |policy, f| {
        policy.hide(f.path("$O/file")).protect("conf").write(f.path("$O/dir"))
    }),
    ("--protect . --write src --write-new $O/made --scratch $O/dir", |policy, f| {
        policy.protect(".").write("src").write_new(f.path("$O/made")).scratch(f.path("$O/dir"))
    }),
    ("--hide-glob */* --except-glob src/* --protect-glob s*", |policy, _| {
        policy.hide_glob("*/*").except_glob("src/*").protect_glob("s*")
    }),
    ("--skip-missing --protect absent --isolate network --seccomp", |policy, _| {
        policy.skip_missing(true).protect("absent").isolate(Isolation::Network).seccomp(true)
    }),
    ("--preset git-strict --kill-leftovers", |policy, _| {
        policy.preset("git-strict").kill_leftovers(true)
    }),
    ("--policy $W/p.json --preset mine", |policy, f| {
        policy.load(f.path("$W/p.json")).unwrap().preset("mine")
    }),
    ("--mode landlock --write $O/file", |policy, f| {
        policy.mode(Mode::Landlock).write(f.path("$O/file"))
    }),
    ("--mode mounts --protect src/main", |policy, _| policy.mode(Mode::Mounts).protect("src/main")),
    ("--mode auto --protect conf", |policy, _| policy.mode(Mode::Auto).protect("conf")),
];

const POLICY: &str = r#"{
    "env": {"CARGO_*": null, "MINE": "set"},
    "presets": {"mine": {"write": ["$O/dir"]}},
    "projects": {"$R": {"protect": ["conf"]}}
}"#;

const PATHS: [&str; 6] =
    ["src/main", "conf/app", ".git/config", ".git/hooks/x", "$O/file", "$O/dir/x"];

/// What a command can write and read, and how it is confined.
const OBSERVE: &str = r#"
    op=$1; shift
    for path; do "$op" append "$path"; "$op" create "$path.new"; rm "$path.new"; head -c 4 "$path"; done 2>&1
    env | grep -v '^_=' | sort
    grep -E '^(NoNewPrivs|Seccomp|CapEff)' /proc/self/status; grep -c : /proc/net/dev
    exit 7"#;

/// The library acts as this process, so the command line gets this user and environment too.
fn with_fixture(test: impl Fn(&Fixture)) {
    each_user(|f| {
        if f.is_root() == is_root() && have_programs(&["git"]) {
            f.git_init();
            f.policy(POLICY);
            test(f);
        }
    });
}

fn command_line(f: &Fixture, flags: &str) -> Command {
    let mut command = Command::new(&tools()[0]);
    command.arg("--root").arg(&f.root).args(f.expand(flags).split_whitespace());
    command.current_dir(&f.root).stdin(Stdio::null());
    command
}

fn answer(f: &Fixture, flags: &str) -> Value {
    let output = command_line(f, flags).arg("--json").output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{flags}: {output:?}"))
}

fn library(f: &Fixture) -> Policy {
    Policy::new(&f.root).helper(&tools()[0])
}

fn each_case(test: impl Fn(&Fixture, &str, Plan)) {
    with_fixture(|f| {
        for (flags, build) in CASES {
            test(f, flags, build(library(f), f).resolve().unwrap());
        }
    });
}

#[test]
fn the_plans_are_the_same() {
    each_case(|f, flags, plan| {
        let shown = answer(f, &format!("{flags} --dry-run"));
        let rules = plan.rules().iter().map(
            |rule| json!({"access": rule.access(), "origin": rule.origin(), "path": rule.path()}),
        );
        assert_eq!(shown["rules"], rules.collect::<Value>(), "{flags}");
        assert_eq!(shown["mode"], json!(plan.mode()), "{flags}");
        let gaps: Vec<&Path> = plan.unenforced().iter().map(|gap| gap.path()).collect();
        let shown_gaps = shown["unenforced"].as_array().unwrap().iter().map(|gap| &gap["path"]);
        assert_eq!(shown_gaps.cloned().collect::<Value>(), json!(gaps), "{flags}");
        assert_eq!(shown["warnings"], json!(plan.warnings()), "{flags}");
    });
}

#[test]
fn the_answers_to_a_query_are_the_same() {
    each_case(|f, flags, plan| {
        for path in PATHS {
            let (shown, verdict) =
                (answer(f, &format!("{flags} --query {path}")), plan.query(f.path(path)));
            assert_eq!(shown["writable"], verdict.is_writable(), "{flags}: {path}");
            assert_eq!(shown["reason"], verdict.to_string(), "{flags}: {path}");
        }
    });
}

#[test]
fn the_commands_see_the_same() {
    each_case(|f, flags, plan| {
        let mut words = vec!["-c".into(), OBSERVE.into(), "sh".into(), tools()[1].clone()];
        words.extend(PATHS.map(|path| f.path(path)));
        // The first launch makes what is absent, so the two that are compared start alike.
        let by_flags = || command_line(f, flags).args(["--", "sh"]).args(&words).output().unwrap();
        by_flags();
        let command = plan.command("sh").args(&words).current_dir(&f.root).stdin(Stdio::null());
        let by_library =
            command.stdout(Stdio::piped()).spawn().unwrap().wait_with_output().unwrap();
        let [ours, theirs] = [by_library, by_flags()].map(|output| {
            (output.status.code(), String::from_utf8_lossy(&output.stdout).into_owned())
        });
        assert!(
            ours.0 == Some(7) && REFUSALS.iter().any(|errno| ours.1.contains(errno)),
            "{ours:?}"
        );
        assert_eq!(ours, theirs, "{flags}");
    });
}

#[test]
fn the_refusals_are_the_same() {
    const REFUSED: &[Case] = &[
        ("--protect absent", |policy, _| policy.protect("absent")),
        ("--write /", |policy, _| policy.write("/")),
        ("--except-glob x", |policy, _| policy.except_glob("x")),
        ("--mode landlock --hide conf", |policy, _| policy.mode(Mode::Landlock).hide("conf")),
    ];
    with_fixture(|f| {
        for (flags, build) in REFUSED {
            let said = command_line(f, flags).args(["--", "true"]).output().unwrap().stderr;
            let refusal = build(library(f), f).resolve().unwrap_err();
            assert_eq!(String::from_utf8_lossy(&said), format!("inbounds: {refusal}\n"));
        }
    });
}

#[test]
fn both_snapshots_save_a_granted_directory_in_a_cache() {
    with_fixture(|f| {
        f.ok("mkdir -p target/mine src/target/other; echo work >target/mine/f; touch src/target/other/f
            echo Signature: 8a477f597d28d172789f06886806bc55 | tee target/CACHEDIR.TAG src/target/CACHEDIR.TAG");
        let flags = "--write target/mine --snapshot $W/flags -- true";
        assert!(command_line(f, flags).status().unwrap().success());
        let policy = library(f).write("target/mine").snapshot(f.path("$W/library"));
        assert!(
            policy.resolve().unwrap().command("true").spawn().unwrap().wait().unwrap().success()
        );

        let saved = |store| {
            f.ok(&format!("inbounds export $W/{store}/*/*Z $O/{store}; cd $O/{store}; find . | sort; cat target/mine/*"))
        };
        let by_library = saved("library");
        assert!(by_library.ends_with("\nwork") && !by_library.contains("other"), "{by_library}");
        assert_eq!(by_library, saved("flags"));
    });
}

#[test]
fn also_without_privileges() {
    if is_root() {
        unprivileged(|f| {
            install(&std::env::current_exe().unwrap(), &f.path("$W/bin/library"));
            let report = f.ok("INBOUNDS_TEST_TOOLS=$W/bin library parity:: --skip also_without");
            assert!(report.contains("the_commands_see_the_same ... ok"), "{report}");
        });
    }
}
