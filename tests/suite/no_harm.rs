//! What inbounds itself makes, sets or reopens does no damage.
#![cfg(target_os = "linux")]

use crate::common::*;

/// A second user of a checkout that the group 100 shares.
fn member(uid: u32) -> String {
    format!("setpriv --reuid {uid} --regid {uid} --groups 100")
}

#[test]
fn git_neither_removes_the_temporary_directory_nor_finds_the_checkout_from_it() {
    if !have_programs(&["git"]) {
        return;
    }
    each_mode(&["landlock"], |f| {
        f.git_init();
        f.ok("git worktree add -q $W/linked");
        for (root, flags, survives) in
            [("$R", "", true), ("$W/linked", "--preset git", true), ("$W/linked", "", false)]
        {
            let launcher = format!(
                "cd {root}; echo unsaved >src/main; inbounds --root $PWD --mode landlock {flags} --"
            );
            if survives {
                let made = f
                    .ok(&format!("{launcher} sh -ec 'file=$(mktemp); git clean -qffdx; ls $file'"));
                assert!(
                    made.starts_with(&f.expand("$R/.git/")) && made.contains("/inbounds-tmp/"),
                    "{made}"
                );
            }
            let script = "cd $(mktemp -d); git config --global -l >/dev/null; ! git reset -q --hard && ! env -i git reset -q --hard && git init -q && git status -s";
            assert_eq!(
                f.ok(&format!("{launcher} sh -ec '{script}'; cat src/main; git status -s")),
                "unsaved\n M src/main"
            );
        }
    });
}

#[test]
fn each_user_of_a_shared_checkout_gets_a_temporary_directory() {
    as_root(&["landlock"], |f| {
        f.ok("chown -R 1:100 $R; chmod -R g+ws $R");
        for (uid, name) in [(2, ".inbounds-tmp-2/"), (1, ".inbounds-tmp/"), (2, ".inbounds-tmp-2/")]
        {
            let made = f.ok(&format!("{} ib -- mktemp", member(uid)));
            assert!(made.starts_with(&f.expand(&format!("$R/{name}"))), "{made}");
        }
    });
}

#[test]
fn a_new_directory_keeps_the_group_that_it_inherits() {
    as_root(MODES, |f| {
        f.ok("chown -R 1:100 $R; chmod g+s $R");
        f.ok(&format!("umask 177; {} ib --write-new build/out -- touch build/out/file", member(1)));
        assert_eq!(
            f.ok("stat -c '%a %g' build build/out build/out/file | xargs"),
            "2700 100 2700 100 600 100"
        );
    });
}

#[test]
fn a_full_disk_or_a_kill_leaves_no_half_made_file() {
    if !have_programs(&["strace"]) {
        return;
    }
    each_user(|f| {
        f.policy(
            r#"{"write": [{"path": "~/.state", "if_missing": "create_file", "content": "whole"}]}"#,
        );
        let launch = |faults: &str| {
            f.sh(&format!(
                "strace -o /dev/null {faults} inbounds --root $R --policy $W/p.json -- true"
            ))
        };
        launch("-e inject=write:error=ENOSPC:when=1").exits(125, "No space left");
        assert!(!launch("-e inject=write:signal=KILL:when=1").status.success());
        // Where an unnamed file cannot be linked, a named draft is used.
        launch("-e inject=linkat:error=ENOENT:when=1 -e inject=write:error=ENOSPC:when=2")
            .exits(125, "No space left");
        assert_eq!(f.ok("ls -A $HOME"), "");
        launch("-e inject=linkat:error=EPERM").exits(0, "");
        assert_eq!(f.ok("ls -A $HOME; cat ~/.state"), ".state\nwhole");
    });
}

#[test]
fn a_lock_that_the_caller_handed_over_stays_held_until_the_end() {
    if !have_programs(&["flock"]) {
        return;
    }
    each_mode(MODES, |f| {
        for locked in ["$O/file", "$R"] {
            let test = format!("flock -n {locked} echo free || echo held");
            assert_eq!(
                f.ok(&format!("flock -F {locked} ib -- sh -c '{test}'; {test}")),
                "held\nfree"
            );
        }
        f.refuses("flock -F $O/file ib", "$O", "sh -c 'op append /proc/self/fd/3 3<$O/file'");
    });
}

#[test]
fn fakeroot_can_pretend_to_change_an_owner() {
    if have_programs(&["fakeroot"]) {
        each_mode(MODES, |f| {
            assert_eq!(
                f.ok("ib -- fakeroot sh -ec 'chown 7:8 src/main; stat -c %u:%g src/main'"),
                "7:8"
            );
        });
    }
}

#[test]
fn makes_jobserver_can_lie_in_a_directory_with_a_space() {
    each_mode(&["full", "landlock"], |f| {
        let flags = r#"MAKEFLAGS="-j3 --jobserver-auth=fifo:$O/a\\ b/jobs -- A=1""#;
        let open = "ib -- op open \"$O/a b/jobs\"";
        assert_eq!(
            f.ok(&format!("mkdir \"$O/a b\"; mkfifo \"$O/a b/jobs\"; {open}; {flags} {open}")),
            "EACCES\nok"
        );
    });
}

/// This host's ssh does not read `/usr/etc`, so the test looks at what it would check: the owner.
#[test]
fn ssh_sees_the_user_as_owner_of_its_files_on_opensuse_and_in_the_accounts_home() {
    as_root(&["full"], |f| {
        f.ok("mkdir -p $W/usr/etc/ssh $O/dir/.ssh; echo \"Include $O/*.conf\" >$W/usr/etc/ssh/ssh_config; touch $O/a.conf $O/dir/.ssh/config
            echo \"me:x:1:1::$O/dir:/bin/sh\" >$W/passwd; chown -R 1:1 $R $HOME");
        let host = "mount -t overlay -o lowerdir=$W/usr:/usr none /usr; mount -t tmpfs none /etc; cp $W/passwd /etc";
        let owners = format!(
            "unshare -m sh -ec '{host}; exec \"$@\"' - {} ib -- stat -c %u $O/a.conf $O/dir/.ssh/config $O/file",
            member(1)
        );
        assert_eq!(f.ok(&owners), "1\n1\n65534");
    });
}

/// Opening a FIFO to read lets its waiting writer go on.
#[test]
fn a_dry_run_does_not_open_a_fifo_behind_a_planted_gitmodules() {
    if !have_programs(&["git"]) {
        return;
    }
    each_user(|f| {
        use rustix::fs::inotify;
        f.git_init();
        f.ok("mkfifo $O/fifo; ib -- ln -s $O/fifo .gitmodules");
        let opens = inotify::init(inotify::CreateFlags::NONBLOCK).unwrap();
        inotify::add_watch(&opens, f.path("$O/fifo"), inotify::WatchFlags::OPEN).unwrap();
        let was_opened = || rustix::io::read(&opens, &mut [0; 256]).is_ok();
        f.ok("for preset in '' '-p git' '-p git-strict'; do timeout 60 ib $preset --dry-run; done");
        assert!(!was_opened());
        f.ok(": <>.gitmodules");
        assert!(was_opened(), "the control");
    });
}
