//! The library, from a caller with running threads.
#![cfg(target_os = "linux")]

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use crate::common::*;
use inbounds::{Access, ErrorKind, Isolation, Mode, Plan, Policy, Started};

/// The library acts as whoever we are, so `also_without_privileges` covers the other user.
fn with_policy(test: impl Fn(&Fixture, Policy)) {
    each_user(|f| {
        if f.is_root() == is_root() {
            test(f, Policy::new(&f.root).helper(&tools()[0]));
        }
    });
}

fn op(plan: &Plan, operation: &str, path: impl AsRef<OsStr>) -> String {
    let child =
        plan.command(&tools()[1]).arg(operation).arg(path).stdout(Stdio::piped()).spawn().unwrap();
    String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap().trim().to_owned()
}

#[test]
fn also_without_privileges() {
    unprivileged(|f| {
        install(&env::current_exe().unwrap(), &f.path("$W/bin/library"));
        // Its PATH has an inbounds outside the root, which is the helper that a caller gets by default.
        let report = f.ok(
            "INBOUNDS_TEST_TOOLS=$W/bin library library:: --skip also_without --include-ignored",
        );
        assert!(
            report.contains("the_default_helper_is_on_path_and_out_of_reach ... ok"),
            "{report}"
        );
    });
}

#[test]
#[ignore = "run by also_without_privileges, which sets PATH"]
fn the_default_helper_is_on_path_and_out_of_reach() {
    let f = Fixture::new(None, "full");
    assert_eq!(op(&Policy::new(&f.root).resolve().unwrap(), "create", f.path("$O/new")), "EROFS");
    let plan = Policy::new(tools()[0].parent().unwrap()).resolve().unwrap();
    let installed = ["/usr/bin", "/usr/local/bin"]
        .iter()
        .any(|bin| std::path::Path::new(bin).join("inbounds").exists());
    let outcome = plan.command("true").spawn().map(|mut child| child.wait().unwrap().success());
    assert_eq!(
        outcome.map_err(|error| error.kind()),
        if installed { Ok(true) } else { Err(ErrorKind::Unavailable) }
    );
}

#[test]
fn threads_spawn_confined_commands_and_stay_free_themselves() {
    with_policy(|f, policy| {
        let (plan, done) = (policy.protect("conf").resolve().unwrap(), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    fs::write(f.path("$O/busy"), vec![0; 1000]).unwrap();
                    thread::yield_now();
                }
            });
            let work = |index: usize| {
                for (tree, answer) in [("$R", "ok"), ("$O", "EROFS"), ("conf", "EROFS")].repeat(4) {
                    let path = f.path(tree).join(index.to_string());
                    assert_eq!(op(&plan, "create", &path), answer);
                    assert_eq!(
                        (path.exists(), plan.verdict(&path).is_writable()),
                        (answer == "ok", answer == "ok")
                    );
                }
            };
            let workers: Vec<_> = (0..8).map(|index| scope.spawn(move || work(index))).collect();
            let results: Vec<_> = workers.into_iter().map(|worker| worker.join()).collect();
            done.store(true, Ordering::Relaxed);
            assert!(results.iter().all(Result::is_ok));
        });
        fs::write(f.path("conf/free"), "x").unwrap();
    });
}

#[test]
fn a_command_has_its_own_arguments_environment_directory_and_streams() {
    with_policy(|f, policy| {
        let odd = OsStr::from_bytes(b"\xff\n");
        fs::create_dir(f.root.join(odd)).unwrap();
        let plan = policy.protect(odd).resolve().unwrap();
        assert_eq!(op(&plan, "create", f.root.join(odd).join("x")), "EROFS");

        let script = r#"cat; echo $$ "$1$A" ${B-no} ${HOME-no} $TMPDIR; pwd -P; ls /proc/self/fd >&2; grep SigIgn /proc/self/status >&2; exit 3"#;
        let command =
            plan.command("sh").args(["-c", script, "-"]).arg(odd).current_dir(f.path("src"));
        let command = command
            .env("A", "lost")
            .env_clear()
            .env("A", odd)
            .env("B", "b")
            .env_remove("B")
            .env("TMPDIR", &f.root);
        let log = fs::File::create(f.path("$O/log")).unwrap();
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        child.stdin.take().unwrap().write_all(b"in\n").unwrap();
        let (pid, output) = (child.id(), child.wait_with_output().unwrap());
        let expected = f.expand(&format!("in\n{pid} \u{fffd}\n\u{fffd}\n no no $R\n$R/src\n"));
        assert_eq!(
            (String::from_utf8_lossy(&output.stdout).as_ref(), output.status.code()),
            (expected.as_str(), Some(3))
        );
        assert_eq!(f.read("$O/log"), f.ok("ls /proc/self/fd; grep SigIgn /proc/self/status"));
    });
}

#[test]
fn a_failure_is_an_err_and_starts_nothing() {
    with_policy(|f, policy| {
        let touch = |plan: &Plan| plan.command("touch").arg(f.path("ran"));
        let kind = |command: inbounds::Command| command.spawn().unwrap_err().kind();
        let helper = |script: &str| {
            f.write("$W/helper.txt", format!("#!/bin/sh\nPATH={}\n{script}\n", f.expand("$W/bin")));
            f.ok("install $W/helper.txt $W/helper");
            policy.clone().helper(f.path("$W/helper"))
        };
        let restricted = helper(&format!("exec {} inbounds \"$@\"", without::namespaces()));
        assert_eq!(kind(touch(&restricted.resolve().unwrap())), ErrorKind::Unavailable);
        let downgraded = restricted.mode(Mode::Auto).resolve().unwrap();
        assert_eq!((downgraded.mode(), downgraded.warnings().len()), (Mode::Landlock, 1));
        assert!(
            downgraded
                .unenforced()
                .iter()
                .any(|gap| gap.path().ends_with("hooks") && gap.access() == Access::Protect)
        );
        assert_eq!(kind(touch(&helper("exit 0").resolve().unwrap())), ErrorKind::Setup);
        assert_eq!(
            kind(touch(&policy.clone().helper("/absent").resolve().unwrap())),
            ErrorKind::Unavailable
        );

        let plan = policy.clone().write(f.path("$O/dir")).resolve().unwrap();
        assert_eq!(kind(plan.command("no-such-program")), ErrorKind::CommandNotFound);
        assert_eq!(kind(plan.command(f.path("src/main"))), ErrorKind::CommandNotExecutable);
        assert_eq!(kind(touch(&plan).arg("a\0b")), ErrorKind::Usage);
        assert_eq!(kind(touch(&plan).env("A=B", "c")), ErrorKind::Usage);
        assert_eq!(kind(touch(&plan).current_dir(f.path("absent"))), ErrorKind::Path);
        f.ok("mv $O/dir $O/old; mkdir $O/dir");
        assert_eq!(kind(touch(&plan)), ErrorKind::Path);
        assert!(!f.path("ran").exists());

        let refusal = |policy: Policy| policy.resolve().unwrap_err().kind();
        assert_eq!(
            refusal(policy.clone().mode(Mode::Mounts).isolate(Isolation::Signals)),
            ErrorKind::Unenforceable
        );
        assert_eq!(refusal(policy.clone().preset("none")), ErrorKind::Policy);
        assert_eq!(policy.mode(Mode::Auto).resolve().unwrap().mode(), Mode::Full);
    });
}

#[test]
fn a_rules_path_that_changed_or_cannot_be_made_stops_the_spawn() {
    with_policy(|f, policy| {
        f.ok("rmdir .git/hooks");
        let plan = policy.resolve().unwrap();
        let mut changes = vec!["ln -s ../src .git/hooks", "rm .git/hooks; touch .git/hooks"];
        changes.extend((!is_root()).then_some("rm .git/hooks; chmod 555 .git"));
        for change in changes {
            f.ok(change);
            let spawned = plan.command("touch").arg(f.path("ran")).spawn();
            assert_eq!(spawned.unwrap_err().kind(), ErrorKind::Path, "{change}");
        }
        assert!(!f.path("ran").exists());
    });
}

#[test]
fn a_plan_survives_serialization_and_a_forged_one_does_not() {
    with_policy(|f, policy| {
        let text = serde_json::to_string(&policy.protect("conf").resolve().unwrap()).unwrap();
        let plan: Plan = serde_json::from_str(&text).unwrap();
        assert_eq!(serde_json::to_string(&plan).unwrap(), text);
        let order = |plan: &str| {
            let order = format!(
                r#"{{"plan": {plan}, "command": ["op", "create", "$O/new"], "clear_environment": false, "environment": [], "reads_warnings": false}}"#
            );
            f.write("$W/events", f.expand(&order));
            f.sh(concat!(
                "inbounds --inbounds-helper 5 ",
                env!("CARGO_PKG_VERSION"),
                " 5<>$W/events"
            ))
        };
        assert_eq!(order(&text).exits(0, "").out, "EROFS");
        let rule = |path: &str| {
            format!(
                r#""rules":[{{"path":"{path}","access":"write","origin":"flag","target":{{"ToCreate":"directory"}}}},"#
            )
        };
        for (old, new) in [
            (r#""layers":"full""#, r#""layers":"landlock""#),
            (r#""linux""#, r#""other""#),
            (r#""rules":["#, &rule("/")),
            (r#""rules":["#, &rule("/bin/..")),
            (r#""rules":["#, &rule("/zz")),
            (r#""path":"/proc""#, r#""path":"/""#),
        ] {
            let forged = text.replacen(old, new, 1);
            let refusal = serde_json::from_str::<Plan>(&forged).unwrap_err().to_string();
            assert!(refusal.contains("not one that inbounds made"), "{refusal}");
            assert_eq!(order(&forged).exits(125, "").out, "");
        }
    });
}

#[test]
fn overlays_patterns_snapshots_and_leftovers_work_from_the_library() {
    with_policy(|f, policy| {
        let policy = policy.overlay(f.path("$O/dir")).hide_glob("*/app").protect_glob("s?c");
        let plan = policy.snapshot(f.path("$W/saved")).kill_leftovers(true).resolve().unwrap();
        f.write("work", "kept");
        assert_eq!(op(&plan, "create", f.path("$O/dir/lost")), "ok");
        assert_eq!(
            [op(&plan, "read", f.path("conf/app")), op(&plan, "create", f.path("src/x"))],
            ["ENOENT", "EROFS"]
        );
        assert!(!f.path("$O/dir/lost").exists());

        let script = "sleep 600 & echo $! >pid; rm work; exit 3";
        let mut child =
            plan.command("sh").args(["-c", script]).current_dir(&f.root).spawn().unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(3));
        assert!(!f.path(&format!("/proc/{}", f.read("pid"))).exists());
        let series = plan.snapshots().unwrap().display().to_string();
        assert_eq!(f.ok(&format!("inbounds export {series}/*Z $W/copy; cat $W/copy/work")), "kept");
        assert_eq!(
            plan.command("no-such-program").spawn().unwrap_err().kind(),
            ErrorKind::CommandNotFound
        );
    });
}

#[test]
fn a_snapshots_warning_stops_a_spawn_and_is_reported_by_start() {
    with_policy(|f, policy| {
        f.ok("mkdir notes; echo Signature: 8a477f597d28d172789f06886806bc55 >notes/CACHEDIR.TAG");
        let plan = |store: &str| policy.clone().snapshot(f.path(store)).resolve().unwrap();
        let touch = |plan: Plan| plan.command("touch").arg(f.path("ran"));
        let refusal = touch(plan("$W/first")).spawn().unwrap_err().to_string();
        assert!(refusal.contains("notes") && !f.path("ran").exists(), "{refusal}");
        let mut started = touch(plan("$W/second")).start().unwrap();
        assert!(started.child.wait().unwrap().success() && started.warnings[0].contains("notes"));
        assert!(started.snapshot.unwrap().is_file() && f.path("ran").exists());
    });
}

#[test]
fn an_opt_out_shows_in_the_plan() {
    with_policy(|f, policy| {
        f.policy(r#"{"projects": {"$R": {"contain_writes": false}}}"#);
        let plan = policy.load(f.path("$W/p.json")).unwrap().resolve().unwrap();
        assert!(!plan.is_contained() && plan.rules().is_empty());
        assert_eq!(op(&plan, "create", f.path("$O/new")), "ok");
    });
}

#[test]
fn a_helper_of_another_version_refuses() {
    with_policy(|f, policy| {
        let script = format!("#!/bin/sh\nexec {} $1 $2 0.0.1\n", tools()[0].display());
        f.write("$W/helper.txt", script);
        f.ok("install $W/helper.txt $W/helper");
        let plan = policy.helper(f.path("$W/helper")).resolve().unwrap();
        let refusal = plan.command("touch").arg(f.path("ran")).spawn().unwrap_err();
        assert!(refusal.to_string().contains("use the same version"), "{refusal}");
        assert!(!f.path("ran").exists());
    });
}

/// Starts a script, and waits for the first line that it prints.
fn first_line(plan: &Plan, script: &str) -> (Started, String) {
    let command = plan.command("sh").args(["-c", script]).current_dir(plan.root());
    let mut started = command.stdout(Stdio::piped()).start().unwrap();
    let mut line = String::new();
    BufReader::new(started.child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (started, line.trim_end().to_owned())
}

fn has_ended(pid: &str) -> bool {
    !std::path::Path::new("/proc").join(pid).exists()
}

#[test]
fn stop_returns_when_nothing_is_left() {
    with_policy(|f, policy| {
        let plan = policy.kill_leftovers(true).watch(true).resolve().unwrap();
        let script = r#"setsid sh -c 'trap "sleep 0.2; touch tidied; exit" TERM; echo $$; sleep 100 & wait' & wait"#;
        let (mut started, daemon) = first_line(&plan, script);
        assert_eq!(started.stop().unwrap().code(), Some(124));
        assert!(has_ended(&daemon) && f.path("tidied").exists());
    });
}

#[test]
fn stop_ends_a_command_that_is_stopped() {
    with_policy(|_, policy| {
        let plan = policy.kill_leftovers(true).resolve().unwrap();
        let (mut started, pid) = first_line(&plan, "echo $$; kill -STOP $$; sleep 100");
        let front = format!("/proc/{}/status", started.child.id());
        eventually(|| fs::read_to_string(&front).unwrap().contains("State:\tT"));
        assert_eq!(started.stop().unwrap().code(), Some(124));
        assert!(has_ended(&pid));
    });
}

#[test]
fn stop_keeps_the_status_of_a_command_that_has_ended() {
    with_policy(|_, policy| {
        let plan = policy.timeout(Duration::MAX).resolve().unwrap();
        let (mut started, _) = first_line(&plan, "exit 7");
        assert_eq!(started.child.wait().unwrap().code(), Some(7));
        assert_eq!(started.stop().unwrap().code(), Some(7));
    });
}

#[test]
fn stop_is_refused_without_kill_leftovers() {
    with_policy(|_, policy| {
        let (mut started, pid) = first_line(&policy.resolve().unwrap(), "echo $$; exec sleep 100");
        assert_eq!(started.stop().unwrap_err().kind(), ErrorKind::Usage);
        assert!(!has_ended(&pid));
        started.child.kill().and_then(|()| started.child.wait()).unwrap();
    });
}

#[test]
fn a_time_limit_of_zero_ends_the_command_once_it_has_started() {
    with_policy(|_, policy| {
        let plan = policy.timeout(Duration::ZERO).resolve().unwrap();
        let mut child = plan.command("sleep").arg("100").spawn().unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(124));
    });
}

#[test]
fn a_watched_command_has_its_rules_put_back() {
    with_policy(|f, policy| {
        let plan = policy.hide("conf/app").watch(true).resolve().unwrap();
        let (mut started, pid) = first_line(&plan, "echo $$; exec sleep 100");
        f.ok("sed -i s/setting/newer/ conf/app");
        let seen = format!("/proc/{pid}/root{}", f.path("conf/app").display());
        eventually(|| fs::read_to_string(&seen).unwrap().is_empty());
        assert_eq!(f.read("conf/app"), "newer");
        started.child.kill().and_then(|()| started.child.wait()).unwrap();
    });
}

#[test]
fn a_command_can_have_a_process_group_of_its_own() {
    with_policy(|_, policy| {
        for kill_leftovers in [false, true] {
            let plan = policy.clone().kill_leftovers(kill_leftovers).resolve().unwrap();
            let group_of = |command: inbounds::Command| {
                let command = command.args(["-d", " ", "-f5", "/proc/self/stat"]);
                let child = command.stdout(Stdio::piped()).spawn().unwrap();
                let (id, output) = (child.id(), child.wait_with_output().unwrap());
                (id, String::from_utf8(output.stdout).unwrap().trim().parse::<u32>().unwrap())
            };
            let (id, group) = group_of(plan.command("cut").new_process_group());
            assert_eq!(group, id);
            let (_, group) = group_of(plan.command("cut"));
            assert_eq!(group as i32, rustix::process::getpgrp().as_raw_pid());
        }
    });
}

/// A new pseudo-terminal: our side, and the command's.
fn pseudo_terminal() -> (fs::File, OwnedFd) {
    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = openpt(flags).unwrap();
    unlockpt(&ours).unwrap();
    let theirs = ioctl_tiocgptpeer(&ours, flags).unwrap();
    (ours.into(), theirs)
}

#[test]
fn a_command_can_open_its_controlling_terminal_and_gets_its_ctrl_c() {
    with_policy(|_, policy| {
        let policies = [
            policy.clone(),
            policy.clone().mode(Mode::Landlock),
            policy.kill_leftovers(true).watch(true),
        ];
        for policy in policies {
            let (mut ours, theirs) = pseudo_terminal();
            let script = "trap 'exit 3' INT; echo ready >/dev/tty; for _ in $(seq 2000); do sleep 0.05; done";
            let command = policy.resolve().unwrap().command(&tools()[1]);
            let command = command.args(["heed-signals", "sh", "-c", script]).new_process_group();
            let mut child =
                command.controlling_terminal(theirs.try_clone().unwrap()).spawn().unwrap();
            let mut line = String::new();
            BufReader::new(&ours).read_line(&mut line).unwrap();
            assert_eq!(line, "ready\r\n");
            ours.write_all(b"\x03").unwrap();
            assert_eq!(child.wait().unwrap().code(), Some(3));
        }
    });
}

#[test]
fn closing_the_controlling_terminal_hangs_up_on_the_command() {
    with_policy(|_, policy| {
        for kill_leftovers in [false, true] {
            let (ours, theirs) = pseudo_terminal();
            let plan = policy.clone().kill_leftovers(kill_leftovers).resolve().unwrap();
            let script = "echo ready >/dev/tty; exec sleep 100";
            let command = plan.command(&tools()[1]).args(["heed-signals", "sh", "-c", script]);
            let mut child =
                command.controlling_terminal(theirs.try_clone().unwrap()).spawn().unwrap();
            BufReader::new(ours).read_line(&mut String::new()).unwrap();
            assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGHUP));
        }
    });
}

#[test]
fn a_controlling_terminal_must_be_a_terminal() {
    with_policy(|f, policy| {
        let command = policy.resolve().unwrap().command("touch").arg(f.path("ran"));
        let file = fs::File::open(f.path("src/main")).unwrap();
        let error = command.controlling_terminal(file).spawn().unwrap_err();
        assert!(
            error.kind() == ErrorKind::Usage && error.to_string().contains("controlling_terminal"),
            "{error}"
        );
        assert!(!f.path("ran").exists());
    });
}

#[test]
fn checkpoints_take_any_interval() {
    with_policy(|f, policy| {
        for (interval, text) in [(Duration::ZERO, "often"), (Duration::MAX, "seldom")] {
            let policy = policy.clone().snapshot(f.path("$W/saved")).kill_leftovers(true);
            let plan = policy.watch(true).checkpoint_every(Some(interval)).resolve().unwrap();
            let (mut started, _) = first_line(&plan, &format!("touch {text}; echo; sleep 100"));
            let export = format!(
                "inbounds export $(ls $W/saved/*/*.checkpoint | tail -n 1) $O/{text} {text}"
            );
            let is_saved = || f.sh(&format!("rm -rf $O/{text}; {export}")).status.success();
            if interval.is_zero() {
                eventually(is_saved);
            }
            assert_eq!(started.stop().unwrap().code(), Some(124));
            assert!(is_saved());
        }
    });
}
