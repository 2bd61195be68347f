//! Windows checks the same policy, and refuses to run a contained command.
#![cfg(windows)]

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use inbounds::{ErrorKind, Policy};
use serde_json::{Value, json};

struct Checkout(PathBuf);

impl Checkout {
    fn new(name: &str) -> Self {
        let work = env::temp_dir().join(format!("inbounds-test-{}-{name}", std::process::id()));
        for directory in [r"Root\Conf\Open", r"Root\.git\hooks", "Outside"] {
            fs::create_dir_all(work.join(directory)).unwrap();
        }
        Self(work)
    }

    /// The status, stdout and stderr. `INBOUNDS_TEST_TOOLS` is for a cross-compiled test.
    fn run(&self, arguments: &[&str]) -> (i32, String, String) {
        let binary = env::var_os("INBOUNDS_TEST_TOOLS")
            .map(|tools| PathBuf::from(tools).join("inbounds.exe"));
        let mut command = Command::new(binary.unwrap_or(env!("CARGO_BIN_EXE_inbounds").into()));
        if !matches!(arguments[0], "--check" | "--list-presets") {
            command.arg("--root").arg(self.0.join("ROOT"));
        }
        let output = command.args(arguments).current_dir(&self.0).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

#[test]
fn containment_is_never_reported_as_available() {
    let checkout = Checkout::new("refusal");
    for mode in ["full", "landlock", "mounts", "auto"] {
        let (status, _, message) =
            checkout.run(&["--mode", mode, "--", "cmd", "/c", "mkdir", "ran"]);
        assert!(status == 125 && message.contains("WSL 2"), "{message}");
        let (status, report, _) = checkout.run(&["--check", "--mode", mode, "--json"]);
        assert_eq!(
            (status, &serde_json::from_str::<Value>(&report).unwrap()["holds"]),
            (1, &json!(false))
        );
        assert!(report.contains("WSL 2") && !report.contains(r#""available":true"#));
    }
    let plan = Policy::new(checkout.0.join("Root")).resolve().unwrap();
    assert!(!plan.is_contained());
    assert_eq!(plan.command("cmd").spawn().unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(!checkout.0.join("ran").exists());
}

#[test]
fn paths_have_drive_letters_and_backslashes_and_ignore_case() {
    let checkout = Checkout::new("paths");
    let outside = checkout.0.join("outside").to_str().unwrap().to_lowercase();
    let policy = json!({"protect": ["CONF"], "write": [r"conf\open", {"path": format!("{outside}/New"), "if_missing": "create"}]});
    fs::write(checkout.0.join("p.json"), policy.to_string()).unwrap();
    for (path, status) in [
        ("x", 0),
        (r"Conf\x", 1),
        ("cOnF/OPEN/x", 0),
        (r".GIT\Hooks\x", 1),
        (r"..\Outside\x", 1),
        (&format!(r"{}\NEW\x", outside.to_uppercase()), 0),
        (&format!(r"\\?\{outside}\new\x"), 0),
    ] {
        let answer = checkout.run(&["--policy", "p.json", "--query", path]);
        assert_eq!(answer.0, status, "{path}: {answer:?}");
    }
    let plan: Value =
        serde_json::from_str(&checkout.run(&["--policy", "p.json", "--dry-run", "--json"]).1)
            .unwrap();
    assert_eq!((&plan["contained"], plan["rules"].as_array().unwrap().len()), (&json!(false), 5));
    for (path, words) in
        [(&outside[..3], "too broad"), ("C:x", "drive letter"), (r"..\Outside", "outside the root")]
    {
        assert!(checkout.run(&["--write", path, "--dry-run"]).2.contains(words), "{path}");
    }
    assert!(checkout.run(&["--list-presets"]).1.contains("codex"));
}

#[test]
fn a_project_that_opted_out_runs() {
    let checkout = Checkout::new("opt-out");
    let root = checkout.0.join("root").to_str().unwrap().to_uppercase();
    fs::write(
        checkout.0.join("p.json"),
        json!({"projects": {root: {"contain_writes": false}}}).to_string(),
    )
    .unwrap();
    let (status, _, message) =
        checkout.run(&["--policy", "p.json", "--", "cmd", "/c", "exit", "7"]);
    assert!(status == 7 && message.contains("running uncontained"), "{message}");
}
