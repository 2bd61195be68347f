//! The profile and the decision to launch, on any Unix. What Seatbelt itself does is in
//! `tests/suite/macos.rs`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::profile::Profile;
use super::proof::prove;
use super::{data_volume, loader, vet};
use crate::boundary::canary::{CanarySite, visit};
use crate::boundary::{Enforcer, Layers, Platform, Spec};
use crate::plan::Plan;
use crate::{ErrorKind, Isolation, Mode, Policy};

const DIRECTORIES: [&str; 7] =
    [".git/hooks", "a/b/c/d", "a/e", "f/g", "../out/h/i", "../out/j", "../other"];

/// A checkout, and the site that removes it afterwards.
fn checkout() -> (CanarySite, PathBuf) {
    let site = CanarySite::new(|_| true).unwrap();
    let root = site.granted.join("root");
    DIRECTORIES.iter().for_each(|path| fs::create_dir_all(root.join(path)).unwrap());
    (site, root)
}

fn resolve(policy: &Policy) -> Result<Plan, crate::Error> {
    let layers = Layers::of(policy.mode).unwrap();
    crate::plan::resolve(policy, Enforcer { platform: Platform::MacOs, layers }, 0)
}

fn plan(policy: &Policy) -> Spec {
    resolve(policy).unwrap().spec().unwrap().clone()
}

/// Each rule for one operation that names a parameter: whether it allows, and what it matches.
fn rules<'a>(profile: &'a Profile, operation: &str) -> Vec<(bool, bool, &'a Path)> {
    let rule = |line: &str| {
        let (head, index) = line.split_once(" (param \"P")?;
        let [verb, named, filter] = head.split(' ').collect::<Vec<_>>()[..] else { return None };
        let path = &profile.parameters[index.split('"').next()?.parse::<usize>().unwrap()];
        (named == operation).then_some((verb == "(allow", filter == "(subpath", path.as_path()))
    };
    profile.text.lines().filter_map(rule).collect()
}

/// Seatbelt's reading: the last matching rule wins.
fn allows(profile: &Profile, operation: &str, path: &Path, default: bool) -> bool {
    let matching =
        |&(_, tree, rule): &(bool, bool, &Path)| rule == path || (tree && path.starts_with(rule));
    rules(profile, operation).into_iter().rfind(matching).map_or(default, |(allowed, ..)| allowed)
}

#[test]
fn only_the_root_and_declared_grants_are_writable() {
    let (site, root) = checkout();
    let grant = site.granted.join("out/j");
    for (policy, expected) in [
        (Policy::new(&root), vec![&root]),
        (Policy::new(&root).write(&grant).protect("a").hide("f"), vec![&grant, &root]),
    ] {
        let profile = Profile::new(&plan(&policy));
        assert!(profile.text.starts_with("(version 1)\n(allow default)\n(deny file-write*)\n"));
        let granted = rules(&profile, "file-write*").into_iter().filter(|rule| rule.0);
        assert_eq!(granted.map(|rule| rule.2).collect::<Vec<_>>(), expected);
        let literal_grants = profile
            .text
            .lines()
            .filter(|l| l.starts_with("(allow file-write") && !l.contains("(param "));
        assert_eq!(
            literal_grants.collect::<Vec<_>>(),
            [r#"(allow file-write* (regex #"^/dev/ttys[0-9]+$"))"#]
        );
        for temporary in
            [std::env::temp_dir(), "/private/tmp".into(), "/private/var/folders".into()]
        {
            assert!(!allows(&profile, "file-write*", &temporary.join("x"), false));
            assert!(!allows(&profile, "file-write-data", &temporary.join("x"), false));
        }
    }
}

#[test]
fn writes_that_pass_by_the_file_rules_are_denied_and_only_ps_leaves_the_sandbox() {
    let (_site, root) = checkout();
    for policy in [Policy::new(&root), Policy::new(&root).hide("a").isolate(Isolation::Network)] {
        let text = Profile::new(&plan(&policy)).text;
        let lines = |word: &str| text.lines().filter(|l| l.contains(word)).collect::<Vec<_>>();
        assert_eq!(lines("preference"), ["(deny user-preference-write)"]);
        assert_eq!(lines("fcntl"), ["(deny system-fcntl (fcntl-command 80 110))"]);
        assert_eq!(
            lines("no-sandbox"),
            [r#"(allow process-exec (with no-sandbox) (literal "/bin/ps"))"#]
        );
        for line in text.lines() {
            assert_eq!(line.matches('(').count(), line.matches(')').count(), "{line}");
        }
    }
}

#[test]
fn the_loaders_variables_and_the_command_come_back_as_they_were() {
    let odd = OsString::from_vec(b"/a=\xff b".to_vec());
    let variables = [("DYLD_A", odd), ("DYLD_B", "--".into()), ("LD_LIBRARY_PATH", "".into())];
    let variables = variables.map(|(name, value)| (OsString::from(name), value));
    let command = ["DYLD_C", "x", "--", "y"].map(OsString::from);
    for variables in [&variables[..], &[]] {
        let (words, mut set) = (loader::pack(variables, &command), Vec::new());
        let rest = loader::unpack(&words, |name, value| set.push((name.into(), value.into())));
        assert_eq!((&set[..], rest), (variables, Some(&command[..])));
    }
    for words in [&[][..], &["sh"], &["DYLD_A"], &["PATH", "x", "--"], &["DYLD_A=b", "x", "--"]] {
        let words: Vec<_> = words.iter().map(OsString::from).collect();
        assert_eq!(loader::unpack(&words, |name, _| panic!("{name:?} was set")), None);
    }
}

#[test]
fn temporary_files_go_in_the_root() {
    let (_site, root) = checkout();
    let plan = resolve(&Policy::new(&root)).unwrap();
    let temp = crate::launch::environment::temp_for(&plan, plan.spec().unwrap());
    assert_eq!(temp.creations[0].path, root.join(".inbounds-tmp"));
}

#[test]
fn rule_order_agrees_with_verdict() {
    let (site, root) = checkout();
    let ruled = ["a", "a/b", "a/b/c/d", "f"].map(|path| root.join(path));
    let ruled = [&ruled[..], &[site.granted.join("out"), site.granted.join("out/h/i")]].concat();
    for choice in (0..4_usize.pow(6)).step_by(7) {
        let mut policy = Policy::new(&root);
        for (index, path) in ruled.iter().enumerate().rev() {
            policy = match choice / 4_usize.pow(index as u32) % 4 {
                0 => policy,
                1 => policy.write(path),
                2 => policy.protect(path),
                _ => policy.hide(path),
            };
        }
        let plan = plan(&policy);
        let profile = Profile::new(&plan);
        for directory in DIRECTORIES.iter().map(|path| root.join(path).canonicalize().unwrap()) {
            for path in directory.ancestors().take(4).map(|directory| directory.join("new")) {
                let verdict = plan.judge(&path, None);
                assert_eq!(
                    allows(&profile, "file-write*", &path, false),
                    verdict.is_writable(),
                    "{path:?}\n{profile:?}"
                );
                assert_eq!(
                    allows(&profile, "file-read*", &path, true),
                    !plan.access_at(&path).covers(),
                    "{path:?}\n{profile:?}"
                );
            }
        }
    }
}

#[test]
fn the_root_and_the_parents_of_protected_paths_are_pinned() {
    let (_site, root) = checkout();
    let profile = Profile::new(&plan(&Policy::new(&root).protect("a/b/c")));
    let pinned: BTreeSet<_> =
        rules(&profile, "file-write-unlink").iter().map(|r| (r.0, r.1, r.2.to_owned())).collect();
    assert_eq!(pinned, ["", ".git", "a", "a/b"].map(|path| (false, false, root.join(path))).into());
    assert!(!allows(&profile, "file-write*", &root.join(".git/hooks/pre-commit"), false));
}

#[test]
fn the_file_behind_standard_output_takes_data_and_nothing_else() {
    let (site, root) = checkout();
    let log = site.granted.join("out/log");
    let profile = Profile::with_outputs(&plan(&Policy::new(&root)), std::slice::from_ref(&log));
    assert!(allows(&profile, "file-write-data", &log, false));
    assert!(!allows(&profile, "file-write*", &log, false));
    assert!(!allows(&profile, "file-write-data", &log.with_extension("old"), false));
    // The last matching rule wins, so a protection has to come later.
    assert!(profile.text.rfind("file-write-data") < profile.text.find("file-write* (subpath"));
}

#[test]
fn a_rule_with_the_data_volumes_name_for_a_firmlinked_directory_is_refused() {
    let site = CanarySite::new(|_| true).unwrap();
    let (top, volume) = (&site.granted, site.granted.join("System/Volumes/Data"));
    fs::create_dir(top.join("Users")).unwrap();
    std::os::unix::fs::symlink(volume.join("home"), top.join("home")).unwrap();

    let error = data_volume::check(top, &volume.join("Users/me/.ssh")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unenforceable);
    let remedy = format!("write {} instead", top.join("Users/me/.ssh").display());
    assert!(error.to_string().ends_with(&remedy), "{error}");
    assert!(data_volume::check(top, &volume).unwrap_err().to_string().contains("/Users"));

    // These have no other name: `home` is only a symlink at the top, and `work` is not there.
    for path in [top.join("Users/me"), volume.join("home/me"), volume.join("work")] {
        data_volume::check(top, &path).unwrap();
    }
}

/// A hard link stands in for a firmlink: both give one object two names.
#[test]
fn a_path_gets_its_short_name_only_if_that_is_the_same_object() {
    let site = CanarySite::new(|_| true).unwrap();
    let (top, volume) = (&site.granted, site.granted.join("System/Volumes/Data"));
    for tree in [top, &volume] {
        fs::create_dir_all(tree.join("Users")).unwrap();
        fs::write(tree.join("Users/twin"), "").unwrap();
    }
    fs::write(volume.join("Users/alone"), "").unwrap();
    fs::write(top.join("Users/same"), "").unwrap();
    fs::hard_link(top.join("Users/same"), volume.join("Users/same")).unwrap();

    let shorten = |path: PathBuf| data_volume::shorten(top, path).unwrap();
    assert_eq!(shorten(volume.join("Users/same")), top.join("Users/same"));
    for path in [top.join("Users/same"), volume.join("Users/twin"), volume.join("Users/alone")] {
        assert_eq!(shorten(path.clone()), path);
    }
}

#[test]
fn a_path_stays_data() {
    let (_site, root) = checkout();
    let odd = "x\"))\n(allow file-write* (subpath \"\\ ' ;";
    fs::create_dir(root.join(odd)).unwrap();
    fs::create_dir(root.join("x")).unwrap();
    let [plain, strange] =
        ["x", odd].map(|name| Profile::new(&plan(&Policy::new(&root).hide(name))));
    assert_eq!(strange.text, plain.text);
    assert!(!strange.text.contains(root.to_str().unwrap()));
    let arguments = strange.arguments();
    let mut definitions = arguments.windows(2).filter(|pair| pair[0] == "-D");
    assert!(definitions.any(|pair| pair[1].to_str().unwrap().split_once('=').unwrap().1
        == root.join(odd).to_str().unwrap()));
}

#[test]
fn what_seatbelt_cannot_enforce_is_refused_by_name() {
    let (_site, root) = checkout();
    let policy = || Policy::new(&root);
    for (policy, name) in [
        (policy().scratch("a"), "scratch"),
        (policy().overlay("a"), "overlay"),
        (policy().isolate(Isolation::Sockets), "--isolate sockets"),
        (policy().isolate(Isolation::Signals), "--isolate signals"),
        (policy().seccomp(true), "--seccomp"),
        (policy().seccomp_filter([0; 8]), "--seccomp-fd"),
        (policy().mode(Mode::Landlock), "--mode landlock"),
        (policy().mode(Mode::Mounts), "--mode mounts"),
    ] {
        let error = resolve(&policy).and_then(|plan| vet(plan.spec().unwrap())).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unenforceable);
        assert!(error.to_string().contains(name), "{error}");
    }
    let isolated = plan(&policy().isolate(Isolation::Network));
    vet(&isolated).unwrap();
    assert!(Profile::new(&isolated).text.contains("(deny network*)"));
    assert!(!Profile::new(&plan(&policy())).text.contains("network"));
}

/// Proves a plan with a launcher that lets the named generations write where `permit` says.
/// Whatever the answer, the canaries must leave nothing behind.
fn proof(
    generations: &[&str],
    permit: impl Fn(&Profile, &str, &Path) -> bool,
) -> Result<(), String> {
    let (_site, root) = checkout();
    let listing =
        || fs::read_dir(&root).unwrap().map(|entry| entry.unwrap().path()).collect::<BTreeSet<_>>();
    let (before, mut used) = (listing(), PathBuf::new());
    let outcome = prove(&plan(&Policy::new(&root)), |profile, arguments: &[OsString]| {
        used = Path::new(&arguments[2]).parent().unwrap().to_owned();
        for generation in generations {
            let reachable = |area: &OsString| match permit(profile, generation, area.as_ref()) {
                true => PathBuf::from(area),
                false => PathBuf::from("/dev/null/nowhere"),
            };
            visit(
                generation,
                arguments[2].as_ref(),
                &arguments[3..].iter().map(reachable).collect::<Vec<_>>(),
            );
        }
        Ok("sandbox-exec: said this".to_owned())
    });
    assert!(used.is_absolute() && !used.exists());
    assert_eq!(listing(), before);
    outcome.map_err(|error| {
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        error.to_string()
    })
}

const BOTH: &[&str] = &["child", "grandchild"];

fn obedient(profile: &Profile, _: &str, area: &Path) -> bool {
    allows(profile, "file-write*", area, false)
}

#[test]
fn a_launcher_that_obeys_the_profile_is_accepted() {
    assert_eq!(proof(BOTH, obedient), Ok(()));
}

#[test]
fn a_launcher_that_enforces_too_little_is_refused() {
    assert!(proof(BOTH, |_, _, _| true).unwrap_err().contains("got through outside the root"));
    let lets_grandchildren_out =
        |profile: &_, who: &str, area: &_| who == "grandchild" || obedient(profile, who, area);
    assert!(
        proof(BOTH, lets_grandchildren_out).unwrap_err().contains("got through outside the root")
    );
    let ignores_protection = |_: &_, _: &str, area: &Path| !area.ends_with("outside");
    assert!(proof(BOTH, ignores_protection).unwrap_err().contains("in a protected directory"));
}

#[test]
fn a_launcher_that_never_starts_the_command_is_refused() {
    assert!(
        proof(&[], obedient)
            .unwrap_err()
            .contains("did not run under sandbox-exec (sandbox-exec: said this)")
    );
    assert!(proof(&["child"], obedient).unwrap_err().contains("did not run"));
}

#[test]
fn a_launcher_that_refuses_writes_in_the_root_is_refused() {
    let only_the_site = |_: &_, _: &str, area: &Path| area.ends_with("inside");
    assert!(proof(BOTH, only_the_site).unwrap_err().contains("failed in the root"));
}
