//! A look-up that fails is never taken for "not there".
//!
//! Each call that the planner makes to look at the host fails in turn. The plan must then be as
//! strict as without the fault, or there must be a refusal, or a warning that names what is lost.
#![cfg(target_os = "linux")]

use std::collections::BTreeMap;
use std::path::Path;

use crate::common::*;
use serde_json::Value;

/// For strace: every call that takes a path, and those that read or describe what is open.
const LOOK_UPS: &str = "%file,%fstat,%fstatfs,getdents64,read,pread64";

fn rules(plan: &Value) -> impl Iterator<Item = (&Path, &str)> {
    let rules = plan["rules"].as_array().unwrap().iter();
    rules.map(|rule| (Path::new(rule["path"].as_str().unwrap()), rule["access"].as_str().unwrap()))
}

/// A path with no rule above it is read-only, as a protected one is.
fn access_at<'a>(plan: &'a Value, path: &Path) -> &'a str {
    let above = rules(plan).filter(|(place, _)| path.starts_with(place));
    above.max_by_key(|(place, _)| place.iter().count()).map_or("protect", |(_, access)| access)
}

/// A file, a symlink or a pattern, and the paths or settings that only it leads to.
type Source<'a> = (&'a str, &'a str);

/// Whether a warning names what was lost, or a directory that holds it. Naming the whole checkout or
/// home directory does not count. The planner cannot name what an unreadable source would have led
/// it to, so naming the source counts.
fn is_named(f: &Fixture, plan: &Value, sources: &[Source<'_>], lost: &Path) -> bool {
    let warnings = plan["warnings"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let words = warnings.flat_map(|it| it.split([' ', '\'', ',', ';', ':', '(', ')']));
    words.filter(|word| !word.is_empty()).any(|word| {
        let is_broad = [&f.root, &f.outside, &f.home].iter().any(|top| top.starts_with(word));
        let leads_to_it = |(source, found): &Source<'_>| {
            f.expand(source) == word && found.split(' ').any(|it| lost.starts_with(f.expand(it)))
        };
        lost == word || (lost.starts_with(word) && !is_broad) || sources.iter().any(leads_to_it)
    })
}

/// Each way in which the plan `faulty` is less safe than the plan `sound`: the command can change
/// or see more, or one of its writes would be discarded. What a warning names is left out.
fn loosenings(
    sound: &Value,
    faulty: &Value,
    errno: &str,
    is_named: impl Fn(&Path) -> bool,
) -> Vec<String> {
    // `EACCES` from another user's directory would stop the command as well, so the manual says
    // that a built-in rule there is only listed as unenforced. Root owns the parents of these paths.
    let is_excused = |path: &Path| {
        let mut listed = faulty["unenforced"].as_array().unwrap().iter();
        errno == "EACCES"
            && ["/tmp", "/dev/shm", "/run/user"].map(Path::new).contains(&path)
            && listed.any(|rule| rule["path"].as_str() == path.to_str())
    };
    let mut found = Vec::new();
    for (path, _) in rules(sound).chain(rules(faulty)).filter(|(path, _)| !is_excused(path)) {
        let (was, is) = (access_at(sound, path), access_at(faulty, path));
        let is_stricter = match (was, is) {
            (_, "hide") | ("write" | "overlay", "protect") => true,
            // What is absent has nothing to show.
            ("hide" | "scratch", "protect") => !path.exists(),
            _ => false,
        };
        if was != is && !is_stricter && !is_named(path) {
            found.push(format!("{path:?} went from {was} to {is}"));
        }
    }
    for key in ["mode", "contained", "isolate", "seccomp", "kill_leftovers", "snapshot"] {
        if sound[key] != faulty[key] && !is_named(key.as_ref()) {
            found.push(format!("{key} went from {} to {}", sound[key], faulty[key]));
        }
    }
    found.sort();
    found.dedup();
    found
}

/// Fails each look-up in turn. The plan without a fault has to hold the `wanted` accesses.
fn survives_each_fault(f: &Fixture, flags: &str, wanted: &[(&str, &str)], sources: &[Source<'_>]) {
    let plan_with = |options: &str| {
        f.sh(&format!(
            "exec strace -qq -o $W/trace {options} inbounds --root $R --mode $MODE {flags} --dry-run --json"
        ))
    };
    let ran = plan_with(&format!("-e trace={LOOK_UPS}")).exits(0, "");
    let sound: Value = serde_json::from_str(&ran.out).unwrap();
    assert_eq!(ran.err, "", "a warning without a fault could excuse a fault");
    for (path, access) in wanted {
        assert_eq!(access_at(&sound, &f.path(path)), *access, "{path} in {sound}");
    }

    let (trace, mut counts) = (f.read("$W/trace"), BTreeMap::<&str, usize>::new());
    let (mut reported, mut problems, mut is_loading) = (0, Vec::new(), true);
    for line in trace.lines() {
        let call = line.split('(').next().unwrap();
        let nth = *counts.entry(call).and_modify(|count| *count += 1).or_insert(1);
        // Until the first path of the test's own, the calls are those that load the program.
        is_loading &= call == "execve" || !line.contains(f.work.to_str().unwrap());
        if is_loading {
            continue;
        }
        for errno in ["EIO", "EACCES"] {
            let ran =
                plan_with(&format!("-e trace={call} -e inject={call}:error={errno}:when={nth}"));
            assert!(f.read("$W/trace").contains("(INJECTED)"), "{line}\n{ran:?}");
            if ran.status.code() == Some(125) {
                assert!(ran.err.starts_with("inbounds: "), "{errno} in {line}\n{ran:?}");
                reported += 1;
                continue;
            }
            assert!(ran.status.success(), "{errno} in {line}\n{ran:?}");
            let faulty: Value = serde_json::from_str(&ran.out).unwrap();
            let lost = loosenings(&sound, &faulty, errno, |it| is_named(f, &faulty, sources, it));
            if ran.err.starts_with("inbounds: ") {
                assert!(faulty["warnings"][0].is_string(), "{errno} in {line}\n{ran:?}");
                reported += 1;
            }
            if !lost.is_empty() {
                let (lost, said) = (lost.join("; "), ran.err);
                problems.push(format!("{errno} in call {nth} of {line}\n    {lost}\n    {said}"));
            }
        }
    }
    println!("{} look-ups; {reported} faults drew a refusal or a warning", trace.lines().count());
    assert!(problems.is_empty(), "loosened in silence:\n{}", problems.join("\n"));
    assert!(reported >= 2 * wanted.len(), "{trace}");
}

/// Runs a test as one user, since a fault that strace injects is the same for all.
fn with_strace_and_git(test: impl Fn(&Fixture)) {
    if have_programs(&["strace", "git"]) {
        unprivileged(test);
    }
}

#[test]
fn a_projects_rules_survive() {
    with_strace_and_git(|f| {
        f.ok("mkdir keys; ln -s $R keys/project");
        f.write(
            "p.json",
            f.expand(
                r#"{"projects": {
                "$R/keys/project": {"protect": [{"path": "conf", "if_missing": "skip"}], "seccomp": true},
                "$R": {"hide": [{"path": "src/main", "if_missing": "skip"}]},
                "$O": {"write": ["$O/dir"]}}}"#,
            ),
        );
        let wanted = [
            ("conf", "protect"),
            ("keys/project", "protect"),
            ("p.json", "protect"),
            ("src/main", "hide"),
            ("$O/dir", "protect"),
        ];
        survives_each_fault(
            f,
            "--policy $R/p.json",
            &wanted,
            &[("$R/keys/project", "$R/conf seccomp")],
        );
    });
}

#[test]
fn a_presets_rules_survive() {
    with_strace_and_git(|f| {
        f.ok("mkdir -p ~/.codex/app-server-control; echo x >~/.codex/config.toml; ln -s ../file $O/dir/rc");
        f.policy(
            r#"{"presets": {"mine": {"use": ["codex"], "write": [{"path": "$O", "if_missing": "skip"}],
            "protect": [{"path": "$O/dir/rc", "if_missing": "skip"}], "scratch": [{"path": "src", "if_missing": "skip"}]}}}"#,
        );
        let wanted = [
            ("$HOME/.codex/config.toml", "protect"),
            ("$HOME/.codex/app-server-control", "hide"),
            ("$O/dir/rc", "protect"),
            ("$O/file", "protect"),
            ("src", "scratch"),
        ];
        survives_each_fault(f, "--policy $W/p.json --preset mine", &wanted, &[]);
    });
}

#[test]
fn patterns_and_skippable_rules_survive() {
    with_strace_and_git(|f| {
        f.ok("mkdir -p src/a; echo key >src/a/.env; ln -s $O/file src/linked.env");
        let flags =
            "--hide-glob 'src/**/*.env' --protect-glob '*/app' --skip-missing --hide $O/dir";
        let wanted = [
            ("src/a/.env", "hide"),
            ("src/linked.env", "protect"),
            ("$O/file", "hide"),
            ("conf/app", "protect"),
            ("$O/dir", "hide"),
        ];
        let sources =
            [("$R/src", "$O/file"), ("$R/src/linked.env", "$O/file"), ("*/app", "$R/conf/app")];
        survives_each_fault(f, flags, &wanted, &sources);
    });
}

#[test]
fn throwaways_read_only_parts_survive() {
    with_strace_and_git(|f| {
        f.git_init();
        f.ok("mkdir -p ~/notes ~/go/src ~/.cache ~/.letters; ln -s .letters ~/letters; git clone -q . ~/.main; cd $W; rm -rf $R; git -C ~/.main worktree add -q $R");
        let wanted = [
            ("$HOME/.cache", "overlay"),
            ("$HOME/notes", "protect"),
            ("$HOME/.letters", "protect"),
            ("$HOME/go/src", "protect"),
            ("$HOME/.main/.git/objects", "protect"),
            ("/tmp", "scratch"),
        ];
        let sources = [
            ("$HOME/letters", "$HOME/.letters"),
            ("$R/.git", "$HOME/.main"),
            ("$HOME/.main/.git/worktrees/root", "$HOME/.main"),
            ("$HOME/.main/.git/hooks", "$HOME/.main"),
        ];
        survives_each_fault(f, "--preset throwaway", &wanted, &sources);
    });
}

#[test]
fn the_hooks_and_configuration_of_submodules_survive() {
    with_strace_and_git(|f| {
        f.git_init();
        f.ok("git clone -q . $O/lib; git submodule -q add $O/lib deps/absorbed
            git clone -q $O/lib embedded; git submodule -q add $O/lib embedded
            mkdir .git/mine; git config include.path extra; git config -f .git/extra core.hooksPath .git/mine
            git config --global include.path ../root/conf/git; git config -f conf/git include.path app/absent");
        let wanted = [
            ".git/hooks",
            ".git/mine",
            ".git/config",
            ".git/extra",
            "conf/git",
            "conf/app",
            ".git/modules/deps/absorbed/hooks",
            ".git/modules/deps/absorbed/config",
            "embedded/.git/hooks",
            "embedded/.git/config",
        ];
        let sources = [
            ("$HOME/.gitconfig", "$R/conf/git $R/conf/app"),
            ("$HOME/../root/conf/git", "$R/conf/git $R/conf/app"),
            ("$HOME/../root/conf/app/absent", "$R/conf/app"),
            ("$R/.git/config", "$R/.git/extra $R/.git/mine"),
            ("$R/.git/extra", "$R/.git/mine"),
        ];
        survives_each_fault(
            f,
            "--preset git-strict",
            &wanted.map(|path| (path, "protect")),
            &sources,
        );
    });
}

/// Without `git-strict`, hooks are protected by default rules. A fault then gives a warning, where
/// `git-strict` would refuse the launch.
#[test]
fn the_hooks_of_a_granted_repository_survive() {
    with_strace_and_git(|f| {
        f.git_init();
        f.ok("git clone -q . $O/main; cd $W; rm -rf $R; git -C $O/main worktree add -q $R
            git -C $R submodule -q add $O/main lib; git init -q $W");
        let wanted = [
            ("$O/main/.git", "write"),
            ("$O/main/.git/hooks", "protect"),
            ("$O/main/.git/worktrees/root/modules/lib/hooks", "protect"),
            (".git", "protect"),
            ("$W/.git", "protect"),
        ];
        survives_each_fault(f, "--preset git", &wanted, &[]);
    });
}
