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

/// The folder that a file or an import belongs to. Each extra counts as a folder.
fn folder(names: &[&str]) -> String {
    match names {
        ["extras", extra, ..] => format!("extras/{}", extra.trim_end_matches(".rs")),
        _ => names[0].trim_end_matches(".rs").to_owned(),
    }
}

/// For each folder, the other folders that it imports.
fn imports() -> BTreeMap<String, BTreeSet<String>> {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let mut all: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (path, text) in sources() {
        let (own, text) = (folder(&path.split('/').collect::<Vec<_>>()), code(&text));
        // Only `crate::` may lead out of a folder, or this would miss the import.
        let depth = path.matches('/').count() - usize::from(path.ends_with("mod.rs"));
        let way_out = "super::".repeat(depth + 1 - own.matches('/').count().min(depth));
        assert!(!text.contains(&format!("\nuse {way_out}")) || path == "extras/mod.rs", "{path}");
        assert!(!text.contains("crate::{"), "{path}: give each folder its own `use`");
        for rest in text.split("crate::").skip(1) {
            let first = rest.split(|c| !is_name(c)).next().unwrap();
            let targets: Vec<&str> = match rest.strip_prefix("extras::") {
                Some(list) if list.starts_with('{') => {
                    list[1..].split(';').next().unwrap().split(',').collect()
                }
                Some(one) => vec![one],
                None => vec![""],
            };
            for target in targets {
                let second = target.trim().split(|c| !is_name(c)).next().unwrap();
                all.entry(own.clone()).or_default().insert(folder(&[first, second]));
            }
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
fn the_planner_imports_no_extra() {
    let imports = imports();
    assert!(imports["plan"].contains("host") && imports["launch"].contains("extras/snapshot"));
    for folder in ["policy", "host", "plan"] {
        let is_above =
            |name: &&String| name.starts_with("extras") || *name == "launch" || *name == "cli";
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
fn a_type_name_means_one_thing() {
    let mut places: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (path, text) in sources() {
        for line in code(&text).lines().filter(|line| !line.starts_with(' ')) {
            let mut words = line.split([' ', '<', '(', ';']);
            if words.any(|word| ["struct", "enum", "type", "trait"].contains(&word)) {
                places.entry(words.next().unwrap().to_owned()).or_default().insert(path.clone());
            }
        }
    }
    assert!(places.contains_key("Spec"));
    places.retain(|_, files| files.len() > 1);
    assert!(places.is_empty(), "{places:#?}");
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

/// Each file counts for the row of SECURITY.md that names it most closely, or for none if that is
/// in the column of what is left out.
#[test]
fn the_line_counts_for_auditors_are_true() {
    let page = project_file("SECURITY.md");
    let table = page.lines().skip_while(|line| !line.contains("| Read in `src` |")).skip(2);
    let rows: Vec<Vec<&str>> = table
        .take_while(|line| line.starts_with('|'))
        .map(|line| line.split('|').collect())
        .collect();
    let mut parts: BTreeMap<String, Option<usize>> = BTreeMap::new();
    for (index, row) in rows.iter().enumerate() {
        let names =
            |cell: &str| cell.split('`').skip(1).step_by(2).map(String::from).collect::<Vec<_>>();
        let (plain, nested) = row[2].split_once("in `plan/restrictions`:").unwrap_or((row[2], ""));
        parts.extend(names(plain).into_iter().map(|name| (name, Some(index))));
        parts.extend(
            names(nested).iter().map(|name| (format!("plan/restrictions/{name}"), Some(index))),
        );
        parts.extend(names(row[3]).into_iter().map(|name| (name, None)));
    }
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    assert_eq!(parts.keys().find(|name| !top.join(name).exists()), None);
    let mut counted = vec![0_usize; rows.len()];
    for (path, text) in sources() {
        let nearest = Path::new(&path).ancestors().find_map(|part| parts.get(part.to_str()?));
        if let Some(&Some(index)) = nearest {
            counted[index] += text.lines().count();
        }
    }
    let stated: Vec<usize> =
        rows.iter().map(|row| row[4].trim().replace(',', "").parse().unwrap()).collect();
    let is_close =
        |(stated, counted): (&usize, &usize)| stated.abs_diff(*counted) * 100 <= counted * 3;
    assert!(
        rows.len() == 4 && stated.iter().zip(&counted).all(is_close),
        "{stated:?} should be {counted:?}"
    );
}
