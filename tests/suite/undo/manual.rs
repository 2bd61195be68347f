//! inbounds-undo(1) agrees with the binary.

use std::collections::BTreeSet;

use super::*;

const SUBCOMMANDS: [&str; 6] = ["runs", "diff", "undo", "snapshots", "export", "prune"];

fn page() -> String {
    project_file("man/inbounds-undo.1")
}

#[test]
fn the_synopsis_has_the_flags_that_help_has() {
    let names = |text: &str, marker: &str| -> BTreeSet<String> {
        let name = |rest: &str| rest.split_whitespace().next().unwrap().to_owned();
        text.split(marker).skip(1).map(name).collect()
    };
    let page = page();
    let synopsis = page.split_once(".Sh SYNOPSIS").unwrap().1.split_once("\n.Sh ").unwrap().0;
    one_checkout(|f| {
        for name in SUBCOMMANDS {
            assert!(f.ok("inbounds --help").contains(&format!(" {name} ")), "{name}");
            let mut forms =
                synopsis.split(".Nm inbounds Cm ").filter(|form| form.starts_with(name));
            let mut documented = names(&forms.by_ref().collect::<String>(), "Fl -");
            // The description has these two, since every subcommand takes them.
            documented.extend(["root", "store"].map(String::from));
            assert_eq!(documented, names(&f.ok(&format!("inbounds {name} --help")), "\n  --"));
        }
    });
}

/// Stands for the agent, and does what the page's example of `diff` shows.
const CLAUDE: &str = r#"#!/bin/sh
for n in 1 2 3; do git commit -qm $n --allow-empty; done; git branch -qD spike
git config core.fsmonitor ./watch.sh; touch .envrc; rm dev.db; chmod 755 run.sh; echo edit >src/main.rs
mkdir dist; touch $(seq -f dist/%g 212)
"#;

/// Each command prints what the page shows beneath it, but for the digits of a hash or a time.
#[test]
fn the_examples_print_what_the_page_shows() {
    let page = page();
    let blocks =
        page.split(".Bd -literal -offset 2n").skip(1).map(|it| it.split_once("\n.Ed").unwrap().0);
    let steps: Vec<&str> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
    assert_eq!(steps.len(), 6);
    let masked = |text: &str| {
        let text = ["hours", "minutes", "seconds"]
            .iter()
            .fold(text.to_owned(), |text, unit| text.replace(unit, "second"));

        let is_commit =
            |word: &str| word.len() == 7 && word.bytes().all(|it| it.is_ascii_hexdigit());
        let mask = |word: &str| match word {
            _ if is_commit(word) => "COMMIT".to_owned(),
            _ if word.ends_with('Z')
                || (word.ends_with('s') && word.starts_with(char::is_numeric)) =>
            {
                word.replace(char::is_numeric, "")
            }
            _ => word.to_owned(),
        };
        let line = |line: &str| {
            let mut words: Vec<String> = line.split(' ').map(mask).collect();
            if let Some(unit) = words.iter().position(|word| word == "second") {
                words[unit - 1].retain(|c| !c.is_numeric());
            }
            // The width of a column depends on those times.
            if line.starts_with(|it: char| it == 'R' || it.is_numeric()) {
                words.retain(|word| !word.is_empty());
            }
            words.join(" ")
        };
        text.lines().map(line).collect::<Vec<String>>()
    };
    if !have("overlays", kernel_has_overlays()) {
        return;
    }
    each_checkout(|f| {
        f.write("$W/script", CLAUDE);
        f.ok("install $W/script $W/bin/claude; touch dev.db run.sh src/main.rs
            chmod 644 run.sh; git branch spike");
        for step in &steps {
            let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
            let printed = f.sh(&format!("exec 2>&1; {command}")).out;
            assert_eq!(masked(&printed), masked(shown), "{command}\n{printed}");
        }
    });
}
