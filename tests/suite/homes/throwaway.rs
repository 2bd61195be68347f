//! `throwaway` on the homes and environments that people have.

use super::THROWAWAY;
use crate::common::*;

#[test]
fn inode_numbers_in_an_overlay_are_exact_as_doubles() {
    each_user(|f| {
        let listed = f.ok(&format!("touch ~/.a ~/.b; {THROWAWAY} -- stat -c %i ~/.a ~/.b"));
        let numbers: Vec<u64> = listed.lines().map(|line| line.parse().unwrap()).collect();
        assert!(
            numbers[0] != numbers[1] && numbers.iter().all(|&number| number < 1 << 53),
            "{listed}"
        );
    });
}

#[test]
fn it_starts_where_a_directory_has_an_acl() {
    if !have_programs(&["setfacl"]) {
        return;
    }
    each_user(|f| {
        f.ok("mkdir -p ~/.local/share; echo old >~/.local/share/old; setfacl -m u:bin:x ~ ~/.local ~/.local/share");
        let before = snapshot(&f.home);
        assert_eq!(
            f.ok(&format!(
                "{THROWAWAY} -- sh -c 'op mkdir ~/.local/share/tool; cat ~/.local/share/old'"
            )),
            "ok\nold"
        );
        assert_eq!(snapshot(&f.home), before);
    });
}

#[test]
fn it_starts_where_the_cache_has_another_group() {
    if !have("root", is_root()) {
        return;
    }
    unprivileged(|f| {
        f.ok("mkdir -m 750 ~/.cache");
        std::os::unix::fs::chown(f.path("$HOME/.cache"), None, Some(2)).unwrap();
        assert_eq!(
            f.ok(&format!("{THROWAWAY} -- sh -c 'op mkdir ~/.cache/tool; stat -c %a ~/.cache'")),
            "ok\n750"
        );
    });
}

#[test]
fn it_is_refused_where_the_hooks_cannot_be_made() {
    unprivileged(|f| {
        f.git_init();
        f.ok("rm -r .git/hooks; chmod a-w .git");
        f.rejects(THROWAWAY, "$R/.git/hooks");
        f.ok(&format!("chmod u+w .git; {THROWAWAY} -- true"));
    });
}

#[test]
fn it_is_refused_where_the_disk_has_no_room_for_the_hooks() {
    as_root(&["full"], |f| {
        f.write(
            "$W/script",
            "mount -t tmpfs -o nr_inodes=60 tmpfs $O; cd $O; git init -q --template= .
            n=0; while touch z$n 2>/dev/null; do n=$((n + 1)); done
            inbounds --here --preset throwaway \"$@\"",
        );
        f.rejects("unshare -m sh -e $W/script", "No space left");
    });
}

#[test]
fn a_path_entry_in_the_runtime_directory_is_shown_and_nothing_beside_it() {
    each_user(|f| {
        f.ok("mkdir -p ~/.tool/bin $O/shells $O/own; printf '#!/bin/sh\\necho chosen\\n' >~/.tool/bin/make; chmod +x ~/.tool/bin/make
            ln -s ~/.tool $O/shells/1; touch $O/shells/socket $O/own/program");
        let launcher =
            format!("XDG_RUNTIME_DIR=$O PATH=$O/shells/1/bin:$O/own:$O:$PATH {THROWAWAY}");
        assert_eq!(f.ok(&format!("{launcher} -- make 2>&1")), "chosen");
        assert_eq!(
            f.ok(&format!("cd $O; {launcher} -- sh -c 'cd $O; find * | sort'")),
            "own\nown/program\nshells\nshells/1"
        );
        f.refuses(&launcher, "$O", "op create $O/own/new");
    });
}

#[test]
fn the_users_own_rules_still_cover_a_path_entry() {
    each_user(|f| {
        f.ok("touch $O/dir/program");
        for rule in ["--scratch $O", "--hide $O"] {
            assert_eq!(
                f.ok(&format!(
                    "XDG_RUNTIME_DIR=$O PATH=$O/dir:$PATH {THROWAWAY} {rule} -- ls -A $O"
                )),
                ""
            );
        }
    });
}

#[test]
fn the_x11_cookie_is_shown_read_only() {
    each_user(|f| {
        let launcher = format!("XDG_RUNTIME_DIR=$O XAUTHORITY=$O/file {THROWAWAY}");
        assert_eq!(f.ok(&format!("{launcher} -- sh -c 'ls $O; cat $O/file'")), "file\noriginal");
        f.refuses(&launcher, "$O", "op append $O/file");
    });
}

#[test]
fn a_moved_cache_takes_writes_and_keeps_none() {
    for (setup, variable, cache) in [
        ("ln -s $O/dir ~/.cache", "", "~/.cache"),
        ("ln -s $O/dir ~/.npm", "", "~/.npm"),
        ("mkdir ~/.cache; ln -s $O/dir ~/.cache/models", "", "~/.cache/models"),
        ("true", "XDG_CACHE_HOME=$O/dir", "$O/dir"),
        ("mkdir ~/cache", "XDG_CACHE_HOME=~/cache", "~/cache"),
        ("mkdir -p ~/data/cache; ln -s data/cache ~/.cache", "", "~/.cache"),
    ] {
        each_user(|f| {
            f.ok(&format!("{setup}; echo old >{cache}/old"));
            let script = format!("op mkdir {cache}/tool; cat {cache}/old");
            assert_eq!(
                f.ok(&format!("{variable} {THROWAWAY} -- sh -c '{script}' 2>&1")),
                "ok\nold",
                "{setup}"
            );
            assert_eq!(f.ok(&format!("ls {cache}/")), "old");
        });
    }
}

#[test]
fn a_cache_in_the_root_or_in_a_grant_is_kept() {
    each_user(|f| {
        f.ok(&format!("mkdir cache; XDG_CACHE_HOME=$R/cache {THROWAWAY} -- touch cache/kept; test -e cache/kept"));
        f.ok(&format!("ln -s $O/dir ~/.cache; {THROWAWAY} --write $O -- touch ~/.cache/kept; test -e $O/dir/kept"));
    });
}

#[test]
fn a_cache_link_that_a_run_could_have_made_overlays_nothing() {
    each_user(|f| {
        f.ok("mkdir ~/.cache; ln -s $O/dir ~/.cache/link");
        f.refuses(&format!("{THROWAWAY} --write ~/.cache"), "$O", "op create $O/dir/new");
    });
}

#[test]
fn a_linked_runtime_directory_is_private() {
    each_user(|f| {
        assert_eq!(
            f.ok(&format!(
                "ln -s $O $W/link; XDG_RUNTIME_DIR=$W/link {THROWAWAY} -- stat -c %a $O"
            )),
            "700"
        );
    });
}

#[test]
fn the_users_protection_of_a_cache_holds() {
    for (setup, flags) in [
        ("mkdir ~/.cache", "--protect ~"),
        ("ln -s $O/dir ~/.cache", "--protect $O"),
        ("ln -s $O/dir ~/.cache", "--protect ~"),
    ] {
        each_user(|f| {
            f.ok(setup);
            let launcher = format!("XDG_CACHE_HOME=~/.cache {THROWAWAY} {flags}");
            f.refuses(&launcher, "$HOME/.cache/", "op create ~/.cache/new");
        });
    }
}

#[test]
fn a_cache_that_is_linked_into_scratch_space_is_empty_and_takes_writes() {
    each_user(|f| {
        f.ok("ln -s $O/dir ~/.cache; touch $O/dir/old");
        let script = "mkdir -p ~/.cache/tool; ls ~/.cache/";
        assert_eq!(
            f.ok(&format!("XDG_RUNTIME_DIR=$O {THROWAWAY} -- sh -c '{script}' 2>&1")),
            "tool"
        );
        assert_eq!(f.ok("ls $O/dir"), "old");
    });
}

#[test]
fn a_checkout_that_a_link_in_the_cache_leads_to_stays_read_only() {
    each_user(|f| {
        f.ok("mkdir ~/.cache; git init -q ~/project; ln -s ../project ~/.cache/link");
        f.refuses(THROWAWAY, "$HOME/project", "op create ~/project/new");
    });
}

#[test]
fn a_moved_cache_that_takes_no_writes_on_the_host_takes_none_inside() {
    if !have("root", is_root()) {
        return;
    }
    unprivileged(|f| {
        f.ok("ln -s $O/dir ~/.cache");
        std::os::unix::fs::chown(f.path("$O/dir"), Some(0), Some(0)).unwrap();
        assert_eq!(f.ok(&format!("{THROWAWAY} -- op create ~/.cache/new")), "EROFS");
    });
}

#[test]
fn it_starts_where_a_file_stands_in_place_of_a_tools_directory() {
    each_user(|f| {
        f.ok("touch ~/.m2; ln -s /dev/null ~/.gradle; mkdir ~/.cache; touch ~/.cache/bazel");
        assert_eq!(f.ok(&format!("{THROWAWAY} -- op mkdir ~/.cache/tool 2>&1")), "ok");
    });
}

#[test]
fn the_x11_cookie_is_shown_behind_a_link_in_the_home() {
    each_user(|f| {
        f.ok("ln -s $O/file ~/.Xauthority");
        let launcher = format!("XDG_RUNTIME_DIR=$O XAUTHORITY=~/.Xauthority {THROWAWAY}");
        assert_eq!(f.ok(&format!("{launcher} -- cat ~/.Xauthority")), "original");
    });
}

#[test]
fn where_sockets_are_isolated_no_directory_is_shown_in_scratch_space() {
    each_user(|f| {
        if abi() < 9 {
            f.rejects(&format!("{THROWAWAY} --isolate sockets"), "needs Landlock ABI 9");
            return;
        }
        f.git_init();
        f.ok("git worktree add -q $O/tree; touch $O/dir/socket; mkdir ~/.tool; ln -s ~/.tool $O/link");
        let launcher =
            format!("XDG_RUNTIME_DIR=$O PATH=$O/link:$O/dir:$PATH {THROWAWAY} --isolate sockets");
        let list = "sh -c 'cd $O; find . ! -type d | sort'";
        let ran = f.sh(&format!("{launcher} -- {list}")).exits(0, &f.expand("$O/dir"));
        assert_eq!((ran.out.trim(), ran.err.lines().count()), ("./link\n./tree/.git", 1));
        assert_eq!(f.ok(&format!("{launcher} --protect $O/dir -- ls $O/dir 2>&1")), "socket");
    });
}

#[test]
fn a_move_to_the_trash_fails_and_leaves_the_file() {
    each_user(|f| {
        let trash = "t=$HOME/.local/share/Trash/files; mkdir -p $t && mv src/main $t";
        for setup in ["true", "mkdir -p $HOME/.local/share/Trash/files"] {
            f.sh(&format!("{setup}; ib -p throwaway -- sh -c '{trash}'")).exits(1, "Read-only");
            assert_eq!(f.read("src/main"), "code");
        }
        f.ok(trash);
    });
}

/// cron sets no `XDG_RUNTIME_DIR`, and the sockets of the user's services lie there all the same.
#[test]
fn the_runtime_directories_are_out_of_sight_without_the_variable() {
    as_root(&["full"], |f| {
        let setup = "mount -t tmpfs none /run; mkdir -p /run/user/0; echo x >/run/user/0/bus";
        let read = "op read /run/user/0/bus";
        let script = format!("unshare -m sh -ec '{setup}; {read}; {THROWAWAY} -- {read}'");
        assert_eq!(f.ok(&script), "ok\nENOENT");
    });
}
