//! A hidden path stays hidden when the host replaces it, and the command notices nothing of that.
#![cfg(target_os = "linux")]

use crate::common::during::{FUNCTIONS, alongside, during};
use crate::common::*;

/// `is_blank PATH` says whether the paused shell reads nothing from a file. `helpers` lists this
/// test's living `ib-rules` processes.
const LOOKS: &str = r#"
is_blank() { test -z "$(cat /proc/$(cat $R/up)/root$1)"; }
helpers() {
    for name in $(grep -slx ib-rules /proc/[0-9]*/comm); do
        if grep -qsaF "$R" ${name%comm}cmdline; then echo $name; fi
    done
}
no_helper() { test -z "$(helpers)"; }
"#;

/// What `inside` prints once the host has run `replace`. It must be the same for each way to launch.
fn after(f: &Fixture, rules: &str, replace: &str, inside: &str) -> String {
    let (inside, outside) = (format!("pause; {inside}"), format!("{LOOKS}\n{replace}"));
    let mut shown = Vec::new();
    for way in
        if cfg!(feature = "complete") { &["", "--watch", "--kill-leftovers"][..] } else { &[""] }
    {
        f.ok("echo setting >conf/app; ln -sf $R/conf/app link; ln -sf $R/conf/app $O/link");
        let ran = during(f, &format!("{way} {rules}"), &inside, &outside).exits(0, "");
        shown.push(ran.out + &ran.err);
    }
    shown.dedup();
    assert_eq!(shown.len(), 1, "{shown:?}");
    shown.remove(0)
}

#[test]
fn a_file_that_is_saved_by_a_rename_is_hidden_again() {
    each_mode(&["full", "mounts"], |f| {
        let save =
            "for _ in 1 2 3; do sed -i s/setting/newer/ conf/app; await mounted $R/conf/app; done";
        assert_eq!(after(f, "--hide conf/app", save, "cat conf/app; op append conf/app"), "EROFS");
        assert_eq!(f.read("conf/app"), "newer");
    });
}

#[test]
fn a_directory_is_hidden_again_when_it_returns_with_its_parents() {
    each_user(|f| {
        f.ok("mkdir -p a/b/c");
        let replace =
            "rm -r a; sleep 0.1; mkdir -p a/b/c; echo key >a/b/c/key; await mounted $R/a/b/c";
        assert_eq!(after(f, "--hide a/b/c", replace, "ls a/b/c; op create a/b/c/new"), "EROFS");
    });
}

#[test]
fn what_replaces_a_symlink_to_a_hidden_file_is_hidden() {
    each_user(|f| {
        for link in ["$R/link", "$O/link"] {
            let save = format!("sed -i s/setting/secret/ {link}; await is_blank {link}");
            assert_eq!(after(f, &format!("--hide {link}"), &save, &format!("cat {link}")), "");
            assert_eq!(f.read(link), "secret");
        }
    });
}

#[test]
fn a_symlink_that_replaces_a_hidden_file_is_hidden() {
    each_user(|f| {
        let replace = "ln -s $R/src/main $O/new; mv $O/new $O/file; await mounted $O/file";
        let ran = during(f, "--hide $O/file", "pause; cat $O/file", replace);
        assert_eq!((ran.exits(0, "").out.as_str(), f.read("$O/file").as_str()), ("", "code"));
    });
}

#[test]
fn a_protected_file_that_is_moved_onto_a_hidden_one_is_hidden() {
    each_user(|f| {
        // The first repair shows that the rules have had their first look.
        let outside = format!(
            "{LOOKS} sed -i s/a/a/ conf/app; await mounted $R/conf/app; sleep 0.2
            mv src/main conf/app; await is_blank $R/conf/app"
        );
        let ran = during(f, "--hide conf/app --protect src/main", "pause; cat conf/app", &outside);
        assert_eq!((ran.exits(0, "").out.as_str(), f.read("conf/app").as_str()), ("", "code"));
    });
}

#[test]
fn the_command_keeps_its_pid_and_inherits_no_child_and_no_descriptor() {
    each_user(|f| {
        let pids = f.ok("ib --hide conf -- sh -c 'echo $$' & wait $!; echo $!");
        assert_eq!(pids.lines().next(), pids.lines().last());
        assert_eq!(f.ok("ib --hide conf -- cat /proc/thread-self/children"), "");
        let list =
            "sh -c 'ls /proc/$$/fd; exec grep -E \"^(Sig(Blk|Ign)|ShdPnd)\" /proc/self/status'";
        assert_eq!(f.ok(&format!("ib --hide conf -- {list}")), f.ok(&format!("ib -- {list}")));
    });
}

#[test]
fn a_containers_first_process_has_no_child_to_wait_for() {
    if have_programs(&["unshare", "perl"]) {
        as_root(&["full"], |f| {
            let launch = "unshare -pf --mount-proc ib --hide conf --";
            assert_eq!(f.ok(&format!("{launch} perl -e 'alarm 20; print \"$$ \", wait'")), "1 -1");
        });
    }
}

#[test]
fn a_leftover_does_not_see_the_file_and_the_helper_ends_with_it() {
    each_user(|f| {
        f.write("$W/inside", format!("{FUNCTIONS}\npause; cat conf/app >seen; echo end >>seen"));
        // The substitution ends only when every process has closed its pipe.
        let launch = "started=$(ib --hide conf/app -- sh -c 'sh $W/inside >/dev/null 3>&- &' 3>&1)";
        let outside = "wait $launched; sleep 0.2; sed -i s/setting/newer/ conf/app
            await mounted $R/conf/app; test -n \"$(helpers)\"
            touch go; await no_helper; exit";
        alongside(f, launch, &format!("{LOOKS} {outside}")).exits(0, "");
        assert_eq!(f.read("seen"), "end");
    });
}

#[test]
fn the_helper_ends_with_a_command_that_is_killed_or_never_starts() {
    each_user(|f| {
        let outside =
            format!("{LOOKS} test -n \"$(helpers)\"; kill -KILL $launched; await no_helper");
        during(f, "--hide conf", "pause", &outside).exits(137, "");
        f.sh("ib --hide conf -- absent").exits(127, "");
        f.sh("cd conf; mkdir in; cd in; ib --hide conf -- true").exits(125, "working directory");
        f.ok(&format!("{FUNCTIONS} {LOOKS} await no_helper"));
    });
}

#[test]
fn a_launch_that_hides_nothing_starts_no_helper() {
    each_user(|f| {
        for rules in ["--protect conf --scratch src", "--hide-glob '*.pem' --skip-missing --hide x"]
        {
            during(f, rules, "pause", &format!("{LOOKS} no_helper")).exits(0, "");
        }
    });
}

#[test]
fn the_launch_is_refused_if_the_helper_cannot_start() {
    unprivileged(|f| {
        let host = without::calls(&[libc::SYS_clone3], libc::EAGAIN);
        f.rejects(&format!("{host} ib --hide conf"), "keeps hidden files hidden");
    });
}

#[test]
fn the_librarys_commands_keep_their_hidings_too() {
    let f = Fixture::new(None, "full");
    if !have("namespaces", f.ok("op mount src") == "ok") {
        return;
    }
    let policy = inbounds::Policy::new(&f.root).mode(inbounds::Mode::Mounts).helper(&tools()[0]);
    let plan = policy.hide("conf/app").resolve().unwrap();
    let shell = plan.command("sh").env("R", &f.root).current_dir(&f.root);
    let script = format!("{FUNCTIONS}\npause; test ! -s conf/app");
    let mut child = shell.args(["-c", &script]).spawn().unwrap();
    f.ok(&format!(
        "{FUNCTIONS} trap 'touch go' EXIT
        await test -s up; sed -i s/setting/newer/ conf/app; await mounted $R/conf/app"
    ));
    assert!(child.wait().unwrap().success());
    assert_eq!(f.read("up"), child.id().to_string());
}
