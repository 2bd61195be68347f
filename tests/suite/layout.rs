//! The rules of the source tree, which let an auditor read one folder at a time.
#![cfg(unix)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::common::project_file;

/// Each Rust file's path beneath `src`, and its code without comments or unit tests.
fn sources() -> BTreeMap<String, String> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut found, mut pending) = (BTreeMap::new(), vec![top.clone()]);
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|end| end == "rs") && !path.ends_with("tests.rs") {
            let text = fs::read_to_string(&path).unwrap();
            let name = path.strip_prefix(&top).unwrap().to_str().unwrap().to_owned();
            found.insert(name, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned());
        }
    }
    assert!(found.len() > 50);
    found
}

fn code(text: &str) -> String {
    text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// For each folder, the other folders that it imports.
fn imports() -> BTreeMap<String, BTreeSet<String>> {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let mut all: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (path, text) in sources() {
        let own = path.split('/').next().unwrap().trim_end_matches(".rs").to_owned();
        let text = code(&text);
        // Only `crate::` may lead out of a folder, or this would miss the import.
        let depth = path.matches('/').count() - usize::from(path.ends_with("mod.rs"));
        assert!(!text.contains(&format!("\nuse {}", "super::".repeat(depth + 1))), "{path}");
        assert!(!text.contains("crate::{"), "{path}: give each folder its own `use`");
        for rest in text.split("crate::").skip(1) {
            let folder = rest.split(|c| !is_name(c)).next().unwrap();
            all.entry(own.clone()).or_default().insert(folder.to_owned());
        }
        all.entry(own.clone()).or_default().remove(&own);
    }
    all
}

#[test]
fn the_boundary_imports_no_other_folder() {
    let single_files = ["error", "paths", "status", "text"].map(String::from);
    assert_eq!(imports()["boundary"], BTreeSet::from(single_files));
}

#[test]
fn the_planner_imports_nothing_that_uses_a_plan() {
    let imports = imports();
    assert!(imports["plan"].contains("host") && imports["launch"].contains("history"));
    for folder in ["policy", "host", "plan"] {
        let is_above = |name: &&String| {
            ["history", "supervise", "explain", "launch", "cli"].contains(&name.as_str())
        };
        assert_eq!(imports[folder].iter().find(is_above), None, "in {folder}");
    }
}

#[test]
fn no_folders_import_each_other() {
    let mut left = imports();
    while let Some(leaf) =
        left.iter().find(|(_, used)| used.iter().all(|other| !left.contains_key(other)))
    {
        left.remove(&leaf.0.clone());
    }
    assert!(left.is_empty(), "there is a cycle among {left:#?}");
}

#[test]
fn unsafe_code_is_only_in_sys_modules() {
    let mut files = sources();
    files.retain(|_, text| text.contains("allow(unsafe_code)"));
    assert!(project_file("Cargo.toml").contains("unsafe_code = \"deny\"") && !files.is_empty());
    files.retain(|path, text| !path.ends_with("/sys.rs") && !text.contains("_code)]\nmod sys {"));
    assert!(files.is_empty(), "{:?}", files.keys());
}

#[test]
fn only_the_command_line_prints() {
    let mut files = sources();
    files.retain(|_, text| {
        ["println!", "io::stderr", "io::stdout"].iter().any(|call| code(text).contains(call))
    });
    assert!(
        !files.is_empty() && files.keys().all(|path| path.starts_with("cli/")),
        "{:?}",
        files.keys()
    );
}
