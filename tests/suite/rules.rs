//! The kinds of rule, their precedence, and the defaults.
#![cfg(target_os = "linux")]

use crate::common::*;
use serde_json::json;

#[test]
fn with_no_flags_only_the_root_is_writable() {
    each_mode(MODES, |f| {
        let plan = f.json("ib --dry-run --json");
        let writable: Vec<_> = plan["rules"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|rule| rule["access"] == "write")
            .collect();
        assert_eq!(writable, [&json!({"path": f.root, "access": "write", "origin": "root"})]);
        let usable =
            ["null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "pts/ptmx"]
                .map(|name| format!("/dev/{name}"));
        let mut devices = plan["devices"].as_array().unwrap().iter();
        assert!(
            devices.all(|device| device == "/proc" || usable.iter().any(|name| device == name)),
            "{plan}"
        );
    });
}

#[test]
fn a_grant_opens_its_path_and_no_more() {
    each_mode(MODES, |f| {
        f.ok("mkdir $HOME/state; mkfifo $O/pipe");
        let flags = "ib --write $O/dir --write=$O/file --write $O/pipe --write '~/state' --write /dev/null --write-new $O/a/b";
        let script = "op create $O/dir/x; op overwrite $O/file; op open $O/pipe; op create ~/state/x; op open /dev/null; op create $O/a/b/x";
        assert_eq!(f.ok(&format!("{flags} -- sh -c '{script}'")), ["ok"; 6].join("\n"));
        assert_eq!(f.ok("cat $O/dir/x $HOME/state/x $O/a/b/x $O/file"), "xxxxriginal");
        f.refuses(flags, "$O", "op create $O/a/x");
        f.refuses(flags, "$O", "op unlink $O/file");
    });
}

#[test]
fn a_grant_that_changes_nothing_causes_no_exdev() {
    each_user(|f| {
        assert_eq!(f.ok("ib --write src --write-new target --protect conf/app -- sh -c 'op rename src/main target/m; op link target/m conf/m; op rename conf/m .git/m'"), "ok\nok\nok");
    });
}

#[test]
fn a_bad_root_is_refused() {
    each_user(|f| {
        f.rejects("inbounds", "--root is required");
        for (root, words) in [
            (".", "absolute"),
            ("''", "absolute"),
            ("$W/absent", "does not exist"),
            ("$O/file", "not a directory"),
            ("/", "too broad"),
            ("$HOME", "too broad"),
            ("$HOME/../home/", "too broad"),
        ] {
            f.rejects(&format!("inbounds --root {root}"), words);
        }
    });
}

#[test]
fn a_root_that_holds_the_accounts_home_is_refused() {
    as_root(&["full"], |f| {
        f.ok("mkdir -p users/me; echo \"root:x:0:0::$R/users/me:/bin/sh\" >$W/passwd");
        let as_account = "unshare -m sh -c 'mount --bind $W/passwd /etc/passwd && exec \"$@\"' -";
        f.rejects(&format!("{as_account} ib"), "the account's home directory, $R/users/me");
        f.rejects(&format!("{as_account} inbounds --root $O --write $R/users"), "too broad");
    });
}

#[test]
fn a_home_moved_into_the_root_is_fine() {
    each_user(|f| {
        assert_eq!(f.ok("mkdir .home; HOME=$R/.home ib --write '~' --preset codex -- op create .home/.codex/x"), "ok")
    });
}

#[test]
fn a_grant_that_holds_the_home_is_refused() {
    each_user(|f| {
        f.ok("ln -s $HOME $O/innocent; mkdir $W/links; ln -s $HOME $W/links/home");
        for path in ["/", "$HOME", "'~'", "$W", "$O/innocent", "$HOME/../home/."] {
            f.rejects(&format!("ib --write {path}"), "too broad");
        }
        f.rejects("HOME=$W/links/home ib --write $W/links", "too broad");
    });
}

#[test]
fn hiding_the_whole_file_system_is_refused() {
    each_user(|f| {
        f.rejects("ib --hide /", "too broad");
        f.rejects("ib --scratch /", "too broad");
    });
}

#[test]
fn a_grant_through_a_symlink_that_a_run_made_is_refused() {
    each_user(|f| {
        f.ok("ib --write $O/dir -- sh -ec 'ln -s $O build; ln -s .git/hooks hooks; ln -s src code; ln -s $R-2 $O/dir/next; ln -s $O/absent dangling'; mkdir $R-2");
        for (flags, link) in [
            ("--write build", "$R/build"),
            ("--write $R/build/dir", "$R/build"),
            ("--write-new build/new", "$R/build"),
            ("--write-new dangling", "$R/dangling"),
            ("--protect . --write build", "$R/build"),
            ("--write hooks", "$R/hooks"),
            ("--protect . --write hooks", "$R/hooks"),
            ("--protect . --write code", "$R/code"),
            ("--write $O/dir --write $O/dir/next", "$O/dir/next"),
        ] {
            f.rejects(&format!("ib {flags}"), &format!("through the symlink {link},"));
        }
        f.rejects("inbounds --root $O/dir/next --write $O/dir", "through the symlink");
        assert_eq!(f.ok("ls $O"), "dir\nfile");
    });
}

#[test]
fn a_grant_through_a_symlink_is_accepted_where_it_adds_nothing() {
    each_user(|f| {
        f.ok("ln -s $O build; ln -s src code");
        assert_eq!(f.ok("ib --write code -- op create src/new; ib --write $O --write build -- op create build/new"), "ok\nok");
    });
}

#[test]
fn a_bad_path_is_refused_and_nothing_is_made() {
    each_user(|f| {
        f.ok("ln -s loop loop");
        let before = [&f.root, &f.outside].map(|tree| snapshot(tree));
        for (flags, words) in [
            ("--write ../outside", "outside the root"),
            ("--protect src/../../outside", "outside the root"),
            ("--write $O/absent", "$O/absent does not exist"),
            ("--protect absent", "$R/absent does not exist"),
            ("--hide absent", "--skip-missing"),
            ("--scratch src/main", "not a directory"),
            ("--write-new src/main", "not a directory"),
            ("--protect src/main/x", "not a directory"),
            ("--skip-missing --protect loop", "symbolic links"),
            ("--skip-missing --protect ''", "empty"),
        ] {
            f.rejects(&format!("ib --write-new $O/made {flags}"), words);
        }
        f.ok("ib --skip-missing --write $O/absent --protect absent --hide absent --scratch src/main/x -- test ! -e absent");
        assert_eq!([&f.root, &f.outside].map(|tree| snapshot(tree)), before);
    });
}

#[test]
fn a_protected_file_cannot_be_replaced() {
    each_user(|f| {
        f.refuses_with(
            KEPT_IN_PLACE,
            "ib --protect conf/app",
            "conf",
            "op rename src/main conf/app",
        );
    });
}

#[test]
fn a_relative_rule_starts_at_the_root() {
    each_user(|f| {
        f.refuses("cd src; ib --protect conf", "conf", "op create $R/conf/new");
    });
}

#[test]
fn a_rule_through_a_symlink_protects_the_link_and_its_target() {
    each_user(|f| {
        f.ok("mkdir -p a/b; ln -s conf link; ln -s a via");
        f.refuses("ib --protect link", "conf", "op overwrite conf/app");
        f.refuses_with(KEPT_IN_PLACE, "ib --protect link", "link", "op unlink link");
        f.refuses_with(KEPT_IN_PLACE, "ib --protect via/b", "via", "op unlink via");
    });
}

#[test]
fn the_parents_of_a_restricted_path_cannot_be_moved() {
    each_user(|f| {
        f.ok("mkdir -p a/b/c a/d/e");
        for (from, to) in [("a/b", "a/x"), ("a/d", "a/x"), ("a", "x")] {
            f.refuses_with(
                KEPT_IN_PLACE,
                "ib --protect a/b/c --hide a/d/e",
                from,
                &format!("op rename {from} {to}"),
            );
            f.ok(&format!("mv {to} {from}"));
        }
    });
}

#[test]
fn a_fifo_that_protection_would_leave_open_is_refused() {
    each_user(|f| {
        f.ok("mkfifo pipe");
        f.rejects("ib --protect pipe", "use --hide");
        assert_eq!(f.ok("ib --hide pipe -- op open pipe; op open pipe"), "EROFS\nok");
    });
}

#[test]
fn a_rule_beats_a_usable_device() {
    each_user(|f| {
        assert_eq!(f.ok("ib -- op overwrite /proc/self/comm; ib --protect /proc -- op overwrite /proc/self/comm"), "ok\nEROFS");
        assert_eq!(f.ok("ib --hide /proc -- ls /proc"), "");
    });
}

#[test]
fn the_deepest_rule_wins() {
    each_user(|f| {
        f.ok("mkdir -p target/keep/out");
        let flags = "ib --write target/keep/out --protect target/keep --write target --protect .";
        assert_eq!(
            f.ok(&format!("{flags} -- sh -c 'op create target/a; op create target/keep/out/b'")),
            "ok\nok"
        );
        f.refuses(flags, "src", "op create src/new");
        f.refuses(flags, "target/keep", "op create target/keep/new");
    });
}

#[test]
fn of_two_flags_for_one_path_the_stricter_wins() {
    each_user(|f| {
        f.refuses("ib --protect conf --write conf", "conf", "op create conf/a");
        f.refuses("ib --write conf --scratch conf --protect conf", "conf", "op create conf/b");
        assert_eq!(f.ok("ib --protect conf --hide conf -- ls conf; ib --write conf --scratch conf -- ls conf"), "");
    });
}

#[test]
fn a_flag_beats_a_default_and_a_preset() {
    each_user(|f| {
        assert_eq!(f.ok("ib --write .git/hooks -- op create .git/hooks/x"), "ok");
        f.policy(r#"{"presets": {"mine": {"hide": ["src"], "write": [".git/hooks"]}}}"#);
        assert_eq!(f.ok("ib --policy $W/p.json --preset mine --write src -- sh -c 'op append src/main; op create .git/hooks/y'"), "ok\nok");
    });
}

#[test]
fn the_users_deeper_rules_show_through_a_hidden_directory() {
    each_user(|f| {
        f.ok("mkdir -p $HOME/code/app/.git/hooks $HOME/.codex; echo secret >$HOME/.netrc; echo x >$HOME/.gitconfig");
        let listing = f.ok("cd $HOME/code/app; umask 777; inbounds --root $PWD --hide '~' --protect '~/.gitconfig' -- sh -c 'ls -A ~; cat ~/.gitconfig; op create new; op mkdir ~/x'");
        assert_eq!(listing, ".gitconfig\ncode\nx\nok\nEROFS");
    });
}

#[test]
fn built_in_protections_do_not_show_through_a_hidden_directory() {
    each_user(|f| {
        f.ok("mkdir ~/.codex; echo x >~/.codex/config.toml");
        assert_eq!(f.ok("ib --hide .git --preset codex --hide '~/.codex' -- find .git $HOME/.codex -mindepth 1"), "");
    });
}

#[test]
fn protecting_a_symlink_does_not_uncover_its_hidden_target() {
    each_user(|f| {
        f.ok("echo secret >~/.netrc");
        assert_eq!(
            f.ok("ln -s $HOME/.netrc link; ib --hide '~' --protect link -- op read link"),
            "ENOENT"
        );
        assert_eq!(
            f.ok("ln -s $R $W/alias; ib --hide '~' --protect $W/alias/link -- op read link"),
            "ENOENT"
        );
        assert_eq!(
            f.ok("ln -s conf/app inner; ib --hide conf --protect inner -- op read inner"),
            "ENOENT"
        );
    });
}

#[test]
fn a_hidden_working_directory_is_refused() {
    each_user(|f| {
        f.rejects("cd src; ib --hide $R", "it is hidden by hide $R");
    });
}

#[test]
fn scratch_space_is_private_and_can_run_programs() {
    each_user(|f| {
        assert_eq!(
            f.ok("ib --scratch $O -- sh -ec 'ls $O; cp $W/bin/op $O; $O/op create $O/new'; ls $O"),
            "ok\ndir\nfile"
        );
    });
}

#[test]
fn a_root_beneath_scratch_space_keeps_its_writes() {
    each_user(|f| {
        assert_eq!(f.ok("ib --scratch $W -- /bin/sh -ec 'echo x >kept; echo x >$W/lost; /bin/ls $W'; cat kept; test ! -e $W/lost"), "lost\nroot\nx");
    });
}

#[test]
fn the_agent_socket_and_the_jobserver_survive_scratch_space() {
    each_user(|f| {
        f.ok("op bind $O/agent; mkfifo $O/jobs $O/other");
        let with = "SSH_AUTH_SOCK=$O/agent MAKEFLAGS=\"-j2 --jobserver-auth=fifo:$O/jobs\"";
        assert_eq!(
            f.ok(&format!("{with} ib -- sh -c 'op open $O/jobs; op open $O/other'")),
            "ok\nEACCES"
        );
        assert_eq!(
            f.ok(&format!(
                "{with} ib --scratch $O -- sh -c 'ls $O; op open $O/jobs; op connect $O/agent'"
            )),
            "agent\njobs\nok\nECONNREFUSED"
        );
        assert_eq!(f.ok(&format!("{with} ib --hide $O -- ls $O")), "");
    });
}

#[test]
fn the_agent_socket_does_not_show_through_a_hidden_match() {
    each_user(|f| {
        let agent = "SSH_AUTH_SOCK=$O/dir/agent ib --scratch $O";
        let connect = "-- op connect $O/dir/agent";
        assert_eq!(f.ok(&format!("op bind $O/dir/agent; {agent} {connect}")), "ok\nECONNREFUSED");
        assert_eq!(f.ok(&format!("{agent} --hide-glob \"$O/d*\" {connect}")), "ENOENT");
    });
}

#[test]
fn hooks_that_are_absent_or_in_nested_submodules_are_protected() {
    each_user(|f| {
        f.ok("rmdir .git/hooks; m=.git/modules/libs/a; mkdir -p $m/hooks $m/modules/b; touch $m/HEAD $m/modules/b/HEAD");
        f.ok("ib -- true");
        for hooks in
            [".git/hooks", ".git/modules/libs/a/hooks", ".git/modules/libs/a/modules/b/hooks"]
        {
            f.refuses("ib", hooks, &format!("op create {hooks}/pre-commit"));
        }
    });
}

#[test]
fn a_symlink_in_place_of_the_hooks_is_protected_with_its_target() {
    each_user(|f| {
        f.ok("rm -r .git/hooks; ln -s ../conf .git/hooks");
        f.refuses("ib", "conf", "op create .git/hooks/pre-commit");
        f.refuses_with(KEPT_IN_PLACE, "ib", ".git", "op unlink .git/hooks");
    });
}

#[test]
fn a_git_file_is_protected() {
    each_user(|f| {
        f.ok("rm -r .git; echo 'gitdir: /nowhere' >.git");
        f.refuses("ib", ".git", "op overwrite .git");
    });
}

#[test]
fn a_default_that_cannot_be_applied_is_listed() {
    unprivileged(|f| {
        for (setup, reason) in [
            ("rmdir .git/hooks; chmod 555 .git", "cannot be created"),
            ("chmod 755 .git; ln -s ../absent .git/hooks", "dangles"),
        ] {
            assert_eq!(
                f.ok(&format!("{setup}; ib --status-fd 5 -- echo ran 5>$W/events 2>&1")),
                "ran"
            );
            let unenforced = &f.events()[0]["unenforced"];
            assert!(unenforced[0]["reason"].as_str().unwrap().contains(reason), "{unenforced}");
            assert_eq!(&f.json("ib --dry-run --json")["unenforced"], unenforced);
        }
        assert!(!f.path("absent").exists());
    });
}

#[test]
fn many_rules_work_under_a_low_descriptor_limit() {
    each_user(|f| {
        f.ok("mkdir many; cd many; seq -f %g/sub 2000 | xargs mkdir -p; cd $O; seq 300 | xargs mkdir");
        f.refuses_with(
            KEPT_IN_PLACE,
            "ulimit -n 64; ib $(seq -f '--protect many/%g/sub' 2000)",
            "many/1999",
            "op rename many/1999 many/x",
        );
        assert_eq!(f.ok("ulimit -Sn 64; ib $(seq -f \"--write $O/%g\" 300) -- sh -c 'op create $O/300/x; ulimit -n'"), "ok\n64");
    });
}

#[test]
fn ten_thousand_rules_are_the_limit() {
    each_user(|f| {
        f.ok("ib --skip-missing $(seq -f '--hide %g' 10000) -- true");
        f.rejects("ib --skip-missing $(seq -f '--hide %g' 10001)", "limit of 10,000");
    });
}
