//! The presets `throwaway` and `unattended`: tools may write their state, and no real work is lost.
#![cfg(target_os = "linux")]

use crate::common::*;

const THROWAWAY: &str = "ib --preset throwaway";

#[test]
fn the_usual_places_take_writes_and_keep_none() {
    each_user(|f| {
        f.ok("mkdir ~/go ~/.config; echo x >~/.rc; ln -s .config ~/bin");
        let watched = || ["$HOME", "$O", ".git"].map(|tree| snapshot(&f.path(tree)));
        let before = watched();
        let script = "op mkdir ~/new; op create ~/go/x; op create ~/bin/x; op append ~/.rc; op create $O/dir/x; op create .git/hooks/x
            op create /tmp/inbounds-test-$$ && echo /tmp/inbounds-test-$$ >name";
        assert_eq!(
            f.ok(&format!("XDG_RUNTIME_DIR=$O/dir {THROWAWAY} -- sh -c '{script}' 2>&1")),
            ["ok"; 7].join("\n")
        );
        assert_eq!(watched(), before);
        assert!(!f.path(&f.read("name")).exists());
    });
}

#[test]
fn other_places_stay_read_only() {
    each_user(|f| {
        f.refuses(THROWAWAY, "$O", "op create $O/new");
    });
}

#[test]
fn git_strict_keeps_the_hooks_read_only() {
    each_user(|f| {
        f.refuses(
            "ib --preset throwaway --preset git-strict",
            ".git/hooks",
            "op create .git/hooks/x",
        );
    });
}

#[test]
fn mode_landlock_refuses_throwaway() {
    each_user(|f| {
        f.rejects("inbounds --root $R --mode landlock --preset throwaway", "mode landlock cannot");
    });
}

#[test]
fn the_users_own_files_stay_read_only() {
    each_user(|f| {
        f.ok("mkdir -p ~/src/project ~/top ~/go/src ~/.sync; echo x >~/notes; ln -s .sync ~/papers; ln -s . ~/self");
        let launcher = "inbounds --root ~/src/project --preset throwaway";
        for change in
            ["create ~/src/new", "append ~/notes", "create ~/go/src/new", "create ~/papers/new"]
        {
            f.refuses(launcher, "$HOME", &format!("op {change}"));
        }
        f.refuses_with(KEPT_IN_PLACE, launcher, "$HOME", "op rename ~/notes ~/.notes");
    });
}

#[test]
fn a_root_and_a_grant_in_the_home_directory_keep_their_writes() {
    each_user(|f| {
        f.ok("mkdir -p ~/src/project ~/top");
        for root in ["$HOME/src/project", "$HOME/top"] {
            f.ok(&format!("inbounds --root {root} --preset throwaway --preset npm -- touch {root}/kept ~/.npm/kept"));
            assert!(f.path(root).join("kept").exists() && f.path("$HOME/.npm/kept").exists());
        }
    });
}

#[test]
fn a_hidden_home_directory_stays_hidden() {
    each_user(|f| {
        f.ok("mkdir ~/src; echo x >~/src/new");
        for cover in ["--hide", "--scratch"] {
            assert_eq!(f.ok(&format!("{THROWAWAY} {cover} ~ -- op read ~/src/new")), "ENOENT");
        }
        let above = "HOME=$O/dir ib --preset throwaway --hide $O -- op read $O/dir/key";
        assert_eq!(f.ok(&format!("echo x >$O/dir/key; {above}")), "ENOENT");
    });
}

#[test]
fn the_runtime_directory_is_private_to_the_user() {
    each_user(|f| {
        assert_eq!(f.ok(&format!("XDG_RUNTIME_DIR=$O {THROWAWAY} -- stat -c %a $O")), "700");
    });
}

#[test]
fn a_runtime_directory_that_is_the_root_is_refused() {
    each_user(|f| {
        f.rejects(&format!("XDG_RUNTIME_DIR=$R {THROWAWAY}"), "it is the root");
    });
}

#[test]
fn a_commit_is_refused_or_kept_and_never_discarded() {
    if !have_programs(&["git"]) {
        return;
    }
    each_user(|f| {
        f.git_init();
        f.ok("git clone -q . ~/.repository; git -C ~/.repository worktree add -q $W/linked");
        for root in ["$W/linked", "$HOME/.repository/src"] {
            let launcher = format!("cd {root}; inbounds --root {root} --preset throwaway");
            let commit = format!("git commit -q --allow-empty -m {root}");
            f.sh(&format!("{launcher} -- {commit}")).exits(128, "Read-only");
            let elsewhere =
                format!("export GIT_DIR=$R/.git; {launcher} -- env -u GIT_DIR {commit}");
            f.sh(&elsewhere).exits(128, "Read-only");
            assert_eq!(
                f.ok(&format!("{launcher} --preset git -- {commit}; git log -1 --format=%s")),
                f.expand(root)
            );
        }
    });
}

#[test]
fn source_files_that_the_hooks_link_leads_to_get_no_overlay() {
    each_user(|f| {
        f.ok("rm -r .git/hooks; ln -s ../conf .git/hooks");
        f.refuses(THROWAWAY, "conf", "op append conf/app");
    });
}

#[test]
fn git_finds_its_repository_from_an_overlay_inside_the_work_tree() {
    if have_programs(&["git"]) {
        each_user(|f| {
            f.git_init();
            assert_eq!(f.ok("ib --overlay src -- git -C src log --format=%s"), "first");
        });
    }
}

#[test]
fn a_device_in_the_home_directory_cannot_be_opened() {
    as_root(&["full"], |f| {
        // No driver answers to the node.
        f.ok("mkdir ~/own; mknod ~/own/disk b 60 200");
        assert_eq!(
            f.ok(&format!("op open ~/own/disk; {THROWAWAY} -- op open ~/own/disk")),
            "ENXIO\nEACCES"
        );
    });
}

#[test]
fn isolating_sockets_covers_those_in_the_home_directory() {
    as_root(&["full"], |f| {
        f.ok("mkdir ~/own");
        if have("Landlock ABI 9", abi() >= 9) && have_programs(&["python3"]) {
            let _host = std::os::unix::net::UnixListener::bind(f.path("$HOME/own/live")).unwrap();
            f.write("$W/own.py", "import os, socket\np = os.path.expanduser('~/.s')\ns = socket.create_server(p, family=1)\nprint(socket.socket(1).connect_ex(p))");
            let script = "sh -c 'op connect ~/own/live; python3 $W/own.py'";
            assert_eq!(
                f.ok(&format!(
                    "{THROWAWAY} -- {script}; {THROWAWAY} --isolate sockets -- {script}"
                )),
                "ok\n0\nEACCES\n0"
            );
        }
    });
}

#[test]
fn unattended_is_throwaway_with_no_leftovers_and_a_hidden_snapshot() {
    each_user(|f| {
        // `unattended` uses the built-in `throwaway`, even if a policy defines that name.
        f.policy(r#"{"presets": {"throwaway": {"write": ["$O"]}}}"#);
        let launcher = "ib --policy $W/p.json --preset unattended";
        let script = "setsid sleep 600 >/dev/null 2>&1 & echo $! >pid; rm -r src; op create ~/.lost; ls ~/.local/state/inbounds/snapshots; op signal $0";
        assert_eq!(
            f.ok(&format!("{launcher} --status-fd 5 -- sh -c '{script}' $$ 5>$W/events 2>&1")),
            "ok\nEPERM"
        );
        let saved = f.events()[0]["snapshot"].as_str().unwrap().to_owned();
        assert!(saved.starts_with(&f.expand("$HOME/.local/state/inbounds/snapshots/root-")));
        assert_eq!(f.ok(&format!("inbounds export {saved} $W/copy; cat $W/copy/src/main")), "code");
        assert!(
            !f.path("$HOME/.lost").exists()
                && !f.path(&format!("/proc/{}", f.read("pid"))).exists()
        );
        f.refuses(launcher, "$O", "op create $O/new");
    });
}

#[test]
fn unattended_warns_that_mode_mounts_does_not_isolate_signals() {
    each_user(|f| {
        f.sh("inbounds --root $R --mode mounts --preset unattended -- true")
            .exits(0, "does not isolate signals");
    });
}

#[test]
fn the_roots_git_directory_is_saved_whoever_grants_it() {
    if have_programs(&["git"]) {
        each_user(|f| {
            f.ok("git init -q --separate-git-dir $O/git $W/separate; echo history >$O/git/objects/mine");
            f.ok("inbounds --root $W/separate --preset unattended --write $O/git -- rm -r $O/git/objects");
            assert_eq!(
                f.ok("inbounds export ~/.local/state/inbounds/snapshots/*/*Z $W/copy $O/git; cat $W/copy$O/git/objects/mine"),
                "history"
            );
        });
    }
}

#[test]
fn a_snapshot_directory_that_the_command_could_change_is_refused() {
    each_mode(&["full", "landlock"], |f| {
        f.ok("ln -s $O/dir link");
        let before = snapshot(&f.outside);
        for (flags, words) in [
            ("--snapshot saved", "it overlaps $R"),
            ("--snapshot $O/dir/saved --write $O/dir", "it overlaps $O/dir"),
            ("--snapshot $O --write-new $O/made", "it overlaps $O/made"),
            ("--snapshot ~", "it holds the home directory"),
            ("--snapshot link/saved", "the symlink $R/link"),
            ("--snapshot $O/file", "not a directory"),
        ] {
            f.rejects(&format!("ib {flags}"), words);
        }
        assert_eq!(snapshot(&f.outside), before);
    });
}

#[test]
fn a_snapshot_directory_that_an_outer_inbounds_discards_is_refused() {
    each_user(|f| {
        for outer in ["--overlay $O", "--scratch $O"] {
            let inner = "inbounds --root $R --mode landlock --snapshot $O/saved";
            f.rejects(&format!("ib {outer} -- {inner}"), "an outer inbounds discards");
        }
    });
}

#[test]
fn the_snapshot_flag_beats_a_policy_which_beats_a_preset() {
    each_user(|f| {
        f.policy(r#"{"snapshot": "$O/policy", "presets": {"a": {"snapshot": "$O/a"}, "b": {"snapshot": "$O/b"}}}"#);
        for (flags, store) in
            [("--preset a --preset b", "$O/policy/"), ("--snapshot $O/flag", "$O/flag/")]
        {
            let plan = f.json(&format!("ib --policy $W/p.json {flags} --dry-run --json"));
            assert!(plan["snapshot"].as_str().unwrap().starts_with(&f.expand(store)), "{plan}");
        }
        assert_eq!(f.ok("ls $O | xargs"), "dir file");
    });
}

#[test]
fn two_presets_that_disagree_on_the_snapshot_directory_are_refused() {
    each_user(|f| {
        f.policy(r#"{"use": ["a", "unattended"], "presets": {"a": {"snapshot": "$O/a"}}}"#);
        f.rejects("ib --policy $W/p.json", "the snapshot directory is set in two ways");
        assert_eq!(f.ok("ls $O | xargs"), "dir file");
    });
}

#[test]
fn a_new_snapshot_directory_is_private_to_the_user() {
    each_user(|f| {
        assert_eq!(f.ok("ib --snapshot $O/new -- true; stat -c %a $O/new"), "700");
    });
}
