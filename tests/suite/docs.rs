//! The manual and the README agree with what the binary does.
#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use crate::common::*;
use serde_json::Value;

fn words(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).collect()
}

fn inbounds(arguments: &[&str]) -> String {
    String::from_utf8(Command::new(&tools()[0]).args(arguments).output().unwrap().stdout).unwrap()
}

#[test]
fn help_the_parser_and_the_manual_name_the_same_flags() {
    let help = inbounds(&["--help"]);
    let flags: BTreeSet<_> = help
        .lines()
        .filter(|line| line.starts_with("  -"))
        .flat_map(words)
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
    let pages =
        ["inbounds.1", "inbounds.7", "inbounds-policy.5", "inbounds-presets.7"].map(page).concat();
    let mentioned = pages.lines().filter_map(|line| line.strip_prefix(".Fl -")?.split(' ').next());
    assert_eq!(
        mentioned.filter(|flag| !flag.is_empty() && !flags.contains(flag)).collect::<BTreeSet<_>>(),
        ["continue", "skip-trust"].into(),
        "the agents' own"
    );
}

#[test]
fn the_policy_manual_has_every_key() {
    let manual = project_file("man/inbounds-policy.5");
    let schema: Value =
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
}

/// The text between each `start` and the `end` that follows it.
fn blocks<'a>(text: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    text.split(start).skip(1).map(|rest| rest.split_once(end).unwrap().0).collect()
}

/// A page of the manual, without roff's escapes.
fn page(name: &str) -> String {
    project_file(&format!("man/{name}")).replace("\\e", "\\").replace("\\&", "")
}

#[test]
fn the_presets_page_has_each_preset() {
    let manual = page("inbounds-presets.7");
    let headings =
        manual.lines().filter_map(|it| it.strip_prefix(".Ss ").or(it.strip_prefix(".It Cm ")));
    let listed = inbounds(&["--list-presets", "--json"]);
    let listed: Value = serde_json::from_str(&listed).unwrap();
    let built_in = listed["presets"].as_array().unwrap().iter().filter(|it| it["built_in"] == true);
    assert_eq!(
        headings.flat_map(|names| names.split(" , ")).collect::<BTreeSet<_>>(),
        built_in.map(|preset| preset["name"].as_str().unwrap()).collect()
    );
}

#[test]
fn the_example_policies_load() {
    let manual = page("inbounds-policy.5");
    let policies = blocks(&manual, ".Bd -literal -offset 2n\n{", "\n.Ed");
    assert_eq!(policies.len(), 2);
    each_user(|f| {
        for policy in &policies {
            f.write("$W/p.json", format!("{{{policy}"));
            f.refuses("ib --policy $W/p.json", "$O", "op append $O/file");
        }
    });
}

#[test]
fn the_man_pages_are_clean() {
    if have_programs(&["mandoc"]) {
        let pages = Path::new(env!("CARGO_MANIFEST_DIR")).join("man");
        let output = Command::new("mandoc")
            .arg("-Tlint")
            .args(pages.read_dir().unwrap().map(|entry| entry.unwrap().file_name()))
            .current_dir(&pages)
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

/// Stands for each tool that an example runs, and writes on both sides of the boundary. As
/// `cargo run` it stands for the binary.
const TOOL: &str = r#"#!/bin/sh
if [ "$1" = run ]; then shift 4; exec inbounds "$@"; fi
mkdir -p build; touch build/in && echo landed; touch ../out 2>/dev/null || echo refused
"#;

/// `.ci/run` also runs the README's first two examples with the real cargo.
#[test]
fn the_shell_examples_run() {
    if !have_programs(&["git"]) {
        return;
    }
    let (readme, manual) = (project_file("README.md"), page("inbounds.1"));
    let mut examples = blocks(&readme, "```sh\n", "```");
    assert_eq!(examples.remove(1), "cargo test\n");
    examples.extend(blocks(&manual, ".Bd -literal -offset 2n\n", ".Ed"));
    assert_eq!(examples.len(), 12);
    each_user(|f| {
        f.git_init();
        f.write("$W/tool", TOOL);
        f.ok("for tool in cargo claude npm make; do install $W/tool $W/bin/$tool; done
            mkdir -p ~/.ssh ~/.local/bin; touch ~/.local/bin/claude; git worktree add -q $W/linked; mkdir $W/linked/target $W/linked/build");
        for example in &examples {
            let output = f.ok(&format!("cd $W/linked; {example}"));
            let ending = match example {
                _ if example.contains("git commit") => "] Try",
                _ => "landed\nrefused",
            };
            assert!(output.ends_with(ending), "{example}{output}");
        }
        assert!(!f.path("$W/out").exists());
    });
}

/// Stands for the agent of the README's day.
const AGENT: &str = "#!/bin/sh
sed -i s/old/new/ app.py; git commit -qam 'Greet the world'
rm dev.db; echo 'export DEBUG=1' >.envrc";

/// On a terminal, each command prints what the README shows beneath it, except for the times.
#[test]
fn the_readmes_transcript_is_real() {
    if !have_programs(&["git", "script"]) || !have("overlays", kernel_has_overlays()) {
        return;
    }
    let transcript = blocks(&project_file("README.md"), "```console", "```").concat();
    let steps: Vec<&str> = transcript.split("\n$ ").skip(1).collect();
    assert_eq!(steps.len(), 4);
    let without_times = |text: &str| -> Vec<String> {
        let start =
            |line: &str| line.split(" 20").next()?.split("(claude, ").next().map(String::from);
        text.trim().lines().filter_map(start).collect()
    };
    each_user(|f| {
        f.ok("(echo old; seq 5) >app.py; echo dev.db >.gitignore; echo rows >dev.db");
        f.git_init();
        f.write("$W/bin/claude", AGENT);
        f.ok("chmod +x $W/bin/claude; mkdir ~/src; cp -a $R ~/src/site");
        for step in &steps {
            let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
            f.write("$W/step", command);
            let printed = f.sh("cd ~/src/site; script -qc 'sh $W/step' /dev/null").out;
            // A slow machine says that it is still saving.
            let mut printed = without_times(&printed);
            printed.retain(|line| !line.contains("Ctrl-C"));
            assert_eq!(printed, without_times(shown), "{command}");
        }
        f.ok("cd ~/src/site; test -e dev.db -a ! -e .envrc; grep old app.py; grep own app.py");
    });
}
