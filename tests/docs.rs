//! The manual, the README and the layout say what is so.
#![cfg(target_os = "linux")]

mod common;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::*;

fn words(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).collect()
}

fn inbounds(arguments: &[&str]) -> String {
    String::from_utf8(Command::new(&tools()[0]).args(arguments).output().unwrap().stdout).unwrap()
}

#[test]
fn help_the_parser_and_the_manual_name_the_same_flags() {
    let help = inbounds(&["--help"]);
    let flags: BTreeSet<_> = words(&help)
        .into_iter()
        .filter_map(|word| word.strip_prefix("--"))
        .filter(|flag| !flag.is_empty())
        .collect();
    let manual = project_file("man/inbounds.1");
    let options = manual.split_once(".Sh OPTIONS").unwrap().1.split_once("\n.Sh ").unwrap().0;
    let items = options.lines().filter(|line| line.starts_with(".It Fl")).flat_map(words);
    assert_eq!(items.filter_map(|word| word.strip_prefix('-')).collect::<BTreeSet<_>>(), flags);
    for flag in &flags {
        let output = Command::new(&tools()[0]).arg(format!("--{flag}=x")).output().unwrap();
        assert!(!String::from_utf8_lossy(&output.stderr).contains("unknown option"), "{flag}");
    }
    let policy = project_file("man/inbounds-policy.5");
    let mentioned = policy.lines().filter_map(|line| line.strip_prefix(".Fl -")?.split(' ').next());
    assert_eq!(
        mentioned.filter(|flag| !flags.contains(flag)).collect::<BTreeSet<_>>(),
        ["no-daemon"].into(),
        "codex's own"
    );
}

#[test]
fn the_policy_manual_has_every_key_and_every_presets_paths() {
    let manual = project_file("man/inbounds-policy.5");
    let schema: serde_json::Value =
        serde_json::from_str(&project_file("packaging/policy.schema.json")).unwrap();
    let objects = schema["definitions"].as_object().unwrap().values().chain([&schema]);
    for key in
        objects.flat_map(|object| object["properties"].as_object()).flat_map(|keys| keys.keys())
    {
        assert!(
            manual
                .lines()
                .any(|line| line.starts_with(".It Cm") && line.split(' ').any(|word| word == key)),
            "{key}"
        );
    }
    let listed: serde_json::Value =
        serde_json::from_str(&inbounds(&["--list-presets", "--json"])).unwrap();
    for preset in listed["presets"].as_array().unwrap() {
        let is_its_own = |section: &&str| {
            words(section.lines().next().unwrap()).contains(preset["name"].as_str().unwrap())
        };
        let section = manual.split("\n.Ss ").skip(1).find(is_its_own).unwrap();
        let table = section
            .split_once(".Bd -literal\n")
            .map_or("", |(_, rest)| rest.split_once(".Ed").unwrap().0);
        let documented: Vec<_> =
            table.lines().map(|line| line.split_whitespace().nth(1).unwrap()).collect();
        assert_eq!(
            documented,
            preset["rules"]
                .as_array()
                .unwrap()
                .iter()
                .map(|rule| rule["path"].as_str().unwrap())
                .collect::<Vec<_>>()
        );
    }
}

#[test]
fn the_man_pages_are_clean() {
    if have_programs(&["mandoc"]) {
        let pages = Path::new(env!("CARGO_MANIFEST_DIR")).join("man");
        let output = Command::new("mandoc")
            .args(["-Tlint", "inbounds.1", "inbounds-policy.5"])
            .current_dir(pages)
            .output()
            .unwrap();
        // Whether this host has the other projects' pages is no fault of ours.
        let is_ours = |line: &&str| {
            !line.contains("referenced manual not found") || line.contains("Xr inbounds")
        };
        assert_eq!(
            String::from_utf8_lossy(&output.stdout).lines().filter(is_ours).collect::<Vec<_>>(),
            [""; 0]
        );
        assert!(output.status.code() <= Some(1), "{output:?}");
    }
}

/// `cargo run` stands for the binary, and each other tool for a program that writes on both sides.
/// `.ci/run` runs the first two examples with the real cargo.
#[test]
fn the_shell_examples_run() {
    if !have_programs(&["git"]) {
        return;
    }
    let (readme, manual) = (
        project_file("README.md"),
        project_file("man/inbounds.1").replace("\\e", "\\").replace("\\&", ""),
    );
    let blocks = |text: &str, start: &str, end: &str| -> Vec<String> {
        text.split(start).skip(1).map(|rest| rest.split_once(end).unwrap().0.to_owned()).collect()
    };
    let mut examples = blocks(&readme, "```sh\n", "```");
    assert_eq!(examples.remove(1), "cargo test\n");
    examples.extend(blocks(&manual, ".Bd -literal -offset indent\n", ".Ed"));
    assert_eq!(examples.len(), 8);
    each_user(|f| {
        f.git_init();
        f.write("$W/tool", "#!/bin/sh\nif [ \"$1\" = run ]; then shift 4; exec inbounds \"$@\"; fi\ntouch build/in && echo landed; touch ../out || echo refused\n");
        f.ok("git worktree add -q $W/linked; for tool in cargo codex npm make; do install $W/tool $W/bin/$tool; done; mkdir ~/.ssh; cd $W/linked; mkdir target build .github");
        for example in &examples {
            let output = f.ok(&format!("cd $W/linked; {example}"));
            assert!(
                output == "landed\nrefused"
                    || (example.contains("git commit") && output.ends_with("Try it")),
                "{example}{output}"
            );
        }
        assert!(!f.path("$W/out").exists());
    });
}

fn sources(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn imports_point_one_way_and_unsafe_stays_in_sys() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let above_backend = ["explain", "cli", "launch", "spawn", "helper"];
    for path in
        sources(&source).iter().filter(|path| path.extension().is_some_and(|end| end == "rs"))
    {
        let text = std::fs::read_to_string(path).unwrap();
        let text: String =
            text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        let layer = path.strip_prefix(&source).unwrap().iter().next().unwrap().to_str().unwrap();
        let forbidden = match layer {
            "policy" => [&above_backend[..], &["plan", "backend"]].concat(),
            "plan" => [&above_backend[..], &["backend"]].concat(),
            "backend" | "canary" | "event.rs" => above_backend.to_vec(),
            "launch.rs" | "spawn.rs" | "helper.rs" => vec!["explain", "cli"],
            "explain" => vec!["cli"],
            _ => vec![],
        };
        let imports: BTreeSet<_> = text
            .split("crate::")
            .skip(1)
            .flat_map(|rest| match rest.strip_prefix('{') {
                Some(list) => words(list.split_once('}').unwrap().0),
                None => words(rest.split([':', ';']).next().unwrap()),
            })
            .collect();
        assert!(
            forbidden.iter().all(|module| !imports.contains(module)),
            "{path:?} imports {imports:?}"
        );
        assert!(
            !text.contains("allow(unsafe_code)")
                || path.ends_with("sys.rs")
                || path.ends_with("main.rs"),
            "{path:?}"
        );
        assert!(
            layer == "cli"
                || !["println!", "io::stderr", "io::stdout"].iter().any(|call| text.contains(call)),
            "{path:?}"
        );
    }
}
