//! Wherever git keeps hooks, and under `git-strict` configuration, a command cannot write them.
#![cfg(target_os = "linux")]

use crate::common::*;

/// Runs a test in a repository, with another at `$O/library` to make submodules of.
fn in_repository(modes: &[&'static str], test: impl Fn(&Fixture)) {
    if have_programs(&["git"]) {
        each_mode(modes, |f| {
            f.git_init();
            f.ok("git clone -q . $O/library");
            test(f);
        });
    }
}

/// Confined by `launcher`, a command cannot create a file in the directory `hooks`.
#[track_caller]
fn guards(f: &Fixture, launcher: &str, hooks: &str) {
    f.refuses(launcher, hooks, &format!("op create \"{hooks}/new\""));
    f.ok(&format!("rm \"{hooks}/new\""));
}

#[test]
fn hooks_are_protected_in_a_submodule_with_its_own_git_directory() {
    in_repository(&["full"], |f| {
        f.ok("for s in 'libs/a b' 'libs/a b/inner'; do git clone -q $O/library \"$s\"; done
            git submodule -q add $O/library 'libs/a b'; git -C 'libs/a b' submodule -q add $O/library inner");
        guards(f, "ib", "libs/a b/.git/hooks");
        guards(f, "ib", "libs/a b/inner/.git/hooks");
        f.refuses("ib --preset git-strict", "libs", "op utime 'libs/a b/.git/config'");
        f.ok("ib -- rm .gitmodules");
        guards(f, "ib", "libs/a b/.git/hooks");
    });
}

#[test]
fn hooks_are_protected_in_a_bare_repository() {
    in_repository(&["full"], |f| {
        f.ok("git clone -q --bare . $O/bare.git");
        let (as_root, granted) = ("inbounds --root $O/bare.git", "ib --write $O/bare.git");
        for launcher in [as_root, granted] {
            guards(f, launcher, "$O/bare.git/hooks");
        }
        f.refuses(&format!("{granted} --preset git-strict"), "$O", "op utime $O/bare.git/config");
        f.ok(&format!("{granted} -- git push -q $O/bare.git main:other; {as_root} -- sh -ec 'cd $O/bare.git; mv HEAD a; mv refs b; mv config c; mkdir .git'"));
        guards(f, as_root, "$O/bare.git/hooks");
    });
}

#[test]
fn hooks_are_protected_in_a_granted_repository_above_the_root() {
    in_repository(&["full"], |f| {
        for grant in ["$R/.git", "$R"] {
            guards(f, &format!("inbounds --root $R/src --write {grant}"), "$R/.git/hooks");
        }
    });
}

#[test]
fn a_project_with_a_directory_named_hooks_is_no_repository() {
    each_user(|f| {
        assert_eq!(f.ok("mkdir hooks objects refs config; ib -- op create hooks/use.js"), "ok");
    });
}

#[test]
fn a_hooks_path_inside_the_git_directory_is_protected() {
    in_repository(&["full"], |f| {
        f.ok("git config core.hooksPath .git/mine/hooks; ib -- true");
        guards(f, "ib", ".git/mine/hooks");
        guards(f, "ib --preset throwaway", ".git/mine/hooks");
        f.ok("git worktree add -q $W/linked");
        for flags in ["$W/linked --preset git", "$O --write $R/.git"] {
            guards(f, &format!("inbounds --root {flags}"), "$R/.git/mine/hooks");
        }
        assert!(!f.path(".git/.git").exists());
    });
}

#[test]
fn a_hooks_path_from_an_included_file_is_protected() {
    in_repository(&["full"], |f| {
        f.ok("git config include.path more; git config -f .git/more core.hooksPath $R/.git/other; mkdir .git/other");
        guards(f, "ib", ".git/other");
    });
}

#[test]
fn a_hooks_path_in_the_work_tree_or_at_dev_null_protects_nothing() {
    in_repository(&["full"], |f| {
        for path in ["conf", "/dev/null", ".git"] {
            let script = "op create conf/x; op open /dev/null; op create .git/x";
            let answers =
                f.ok(&format!("git config core.hooksPath {path}; ib -- sh -c '{script}' 2>&1"));
            assert_eq!(answers, "ok\nok\nok");
        }
    });
}

#[test]
fn hooks_are_protected_in_submodules_whatever_their_names_and_heads() {
    in_repository(&["full"], |f| {
        f.ok("for s in libs/a libs/hooks hooks/lint; do git submodule -q add $O/library $s; done; git commit -qm sub
            git worktree add -q $W/other; git -C $W/other submodule -q update --init");
        guards(f, "ib", ".git/worktrees/other/modules/libs/a/hooks");
        for (flags, name) in [("", "libs/hooks"), ("--preset throwaway", "hooks/lint")] {
            let commit = format!("ib {flags} -- git -C {name} commit -q --allow-empty -m more");
            assert_eq!(f.ok(&format!("{commit}; git -C {name} log -1 --format=%s")), "more");
        }
        f.ok("ib -- sh -ec 'cd .git/modules/libs; mv a/HEAD HEAD'");
        guards(f, "ib", ".git/modules/libs/a/hooks");
    });
}

#[test]
fn hooks_are_protected_where_a_submodules_git_directory_lies_elsewhere() {
    in_repository(&["full"], |f| {
        f.ok("git clone -q --separate-git-dir conf/a.git $O/library a; git submodule -q add $O/library a
            git submodule -q add $O/library b; mv .git/modules/b conf/b.git; ln -s $R/conf/b.git .git/modules/b
            git clone -q $O/library c; printf '[submodule.old]\\npath = c\\n' >>.gitmodules");
        assert_eq!(f.ok("git config -f .gitmodules submodule.old.path"), "c");
        for hooks in ["conf/a.git/hooks", "conf/b.git/hooks", "c/.git/hooks"] {
            guards(f, "ib", hooks);
        }
        f.refuses("ib --preset git-strict", "conf", "op utime conf/a.git/config");
    });
}

#[test]
fn git_dir_may_name_a_file() {
    in_repository(&["full"], |f| {
        f.ok("git init -q --separate-git-dir $R/conf/git $O/tree");
        assert_eq!(f.ok("GIT_DIR=$O/tree/.git git rev-parse --git-dir"), f.expand("$R/conf/git"));
        guards(f, "GIT_DIR=$O/tree/.git ib", "conf/git/hooks");
        f.refuses("GIT_DIR=$O/tree/.git ib --write $O", "$O", "op utime $O/tree/.git");
        guards(f, "GIT_COMMON_DIR=conf/git ib", "conf/git/hooks");
    });
}

#[test]
fn hooks_are_protected_in_a_submodule_of_the_repository_that_git_dir_names() {
    in_repository(&["full"], |f| {
        let with = "GIT_DIR=$O/git GIT_WORK_TREE=$R/src";
        f.ok(&format!("mv .git $O/git; cd src; git clone -q $O/library lib; {with} git submodule -q add $O/library lib"));
        guards(f, &format!("{with} ib"), "src/lib/.git/hooks");
    });
}

#[test]
fn hooks_are_protected_in_a_linked_worktree_inside_the_root() {
    in_repository(&["full"], |f| {
        f.ok("git worktree add -q .trees/a; cd .trees/a; git clone -q $O/library lib; git submodule -q add $O/library lib");
        // Newer versions of git can write this path as a relative one.
        for path in ["$R", "../../.."] {
            f.ok(&format!("echo {path}/.trees/a/.git >.git/worktrees/a/gitdir"));
            guards(f, "ib", ".trees/a/lib/.git/hooks");
            for file in [".trees/a/.git", ".git/worktrees/a/gitdir"] {
                f.refuses("ib --preset git-strict", file, &format!("op append {file}"));
            }
        }
    });
}

#[test]
fn a_worktree_with_its_own_hooks_path_can_be_removed() {
    in_repository(&["full"], |f| {
        f.ok("git worktree add -q linked; git config extensions.worktreeConfig true
            git -C linked config --worktree core.hooksPath .husky/_");
        assert_eq!(f.ok("ib -- git worktree remove linked 2>&1"), "");
    });
}

#[test]
fn strict_protects_the_configuration_in_a_granted_git_directory_of_a_worktree() {
    in_repository(&["full"], |f| {
        let own = "$O/library/.git/worktrees/linked";
        f.ok(&format!("git -C $O/library worktree add -q $W/linked; touch {own}/config.worktree"));
        let launcher = format!("ib --preset git-strict --write {own}");
        f.refuses(&launcher, own, &format!("op utime {own}/config.worktree"));
    });
}

#[test]
fn a_push_starts_a_relative_hooks_path_at_the_git_directory() {
    in_repository(&["full"], |f| {
        f.ok(
            "git clone -q --bare . $O/bare; cd $O/bare; git config core.hooksPath mine; mkdir mine
            printf '#!/bin/sh\\ntouch $O/ran\\n' >mine/pre-receive; chmod +x mine/pre-receive
            git worktree add -q tree; git -C $R push -q $O/bare main:other; test -e $O/ran",
        );
        let launcher = "inbounds --root $O/bare/tree --preset git";
        guards(f, launcher, "$O/bare/mine");
        guards(f, "GIT_DIR=$O/bare inbounds --root $O/bare", "$O/bare/mine");
        // The same path names source files in the work tree, although that lies in the repository.
        assert_eq!(f.ok(&format!("{launcher} -- op mkdir $O/bare/tree/mine")), "ok");
    });
}

#[test]
fn a_submodules_hooks_path_may_lead_into_any_git_directory() {
    in_repository(&["full"], |f| {
        f.ok("git clone -q $O/library a; git clone -q --separate-git-dir conf/b $O/library b; mkdir .git/shared conf/b/mine
            for s in a b; do git submodule -q add $O/library $s; done
            git -C a config core.hooksPath $R/.git/shared; git -C b config core.hooksPath ../conf/b/mine");
        guards(f, "ib", ".git/shared");
        guards(f, "ib", "conf/b/mine");
    });
}

#[test]
fn a_relative_hooks_path_starts_at_each_linked_worktree_too() {
    in_repository(&["full"], |f| {
        f.ok("git clone -q --bare . $W/all/.bare; cd $W/all; echo gitdir: .bare >.git
            git worktree add -q one; git config core.hooksPath ../.bare/mine; mkdir .bare/mine");
        let used = f.ok("cd $W/all/one; realpath $(git rev-parse --git-path hooks)");
        guards(f, "inbounds --root $W/all", &used);
    });
}

#[test]
fn the_git_preset_works_in_a_sparse_submodule() {
    in_repository(&["full", "landlock"], |f| {
        f.ok("git submodule -q add $O/library sub; cd sub; git sparse-checkout set src");
        let commit = "cd sub; inbounds --root $PWD --mode $MODE --preset git -- git commit -q --allow-empty -m more 2>&1";
        assert_eq!(f.ok(&format!("{commit}; git log -1 --format=%s")), "more");
    });
}

#[test]
fn the_enclosing_repository_is_warned_of_where_a_run_could_remove_the_roots_own() {
    in_repository(&["full"], |f| {
        let launcher =
            "cd src; inbounds --root $PWD --preset git --skip-missing --write .git/hooks";
        f.ok(&format!("git init -q src; {launcher} -- rm -rf .git"));
        f.sh(&format!("{launcher} -- true")).exits(0, "grants the enclosing repository");
    });
    in_repository(&["landlock"], |f| {
        let launcher = "cd src; inbounds --root $PWD --mode landlock --preset git --skip-missing --write build";
        f.ok(&format!("git init -q src; {launcher} -- sh -ec 'rm -rf .git; ln -s ../.git build'"));
        f.sh(&format!("{launcher} -- true")).exits(0, "grants the enclosing repository");
    });
}

#[test]
fn the_flag_that_the_git_preset_suggests_works_and_ends_the_warning() {
    in_repository(&["full", "landlock"], |f| {
        f.ok("git init -q --separate-git-dir $O/git $W/separate; mkdir $W/plain");
        let mut places = vec!["cd $W/separate;", "cd $W/plain; export GIT_DIR=../outside/git;"];
        if f.mode == "landlock" {
            places.push("cd src;");
        }
        for place in places {
            let launcher = format!("{place} inbounds --root $PWD --mode $MODE --preset git");
            let warning = f.sh(&format!("{launcher} -- true")).exits(0, "add --write ").err;
            let advised = format!("{launcher} {}", warning.split_once(", add ").unwrap().1);
            assert_eq!(f.ok(&format!("{advised} -- git commit -q --allow-empty -m more 2>&1")), "");
            if f.mode == "full" {
                guards(f, &advised, "$O/git/hooks");
            }
        }
    });
}

#[test]
fn the_git_preset_does_not_grant_a_sibling_work_tree_in_a_bare_repository() {
    in_repository(&["full"], |f| {
        f.ok("git clone -q --bare . $O/p.git; cd $O/p.git; git worktree add -q a; git worktree add -q b");
        let launcher = "inbounds --root $O/p.git/a -p git";
        f.ok(&format!("{launcher} -- git -C $O/p.git/a commit -qm work --allow-empty"));
        f.refuses(launcher, "$O/p.git/b", "op append $O/p.git/b/src/main");
        assert_eq!(f.ok(&format!("{launcher} --write $O/p.git/b -- op create $O/p.git/b/x")), "ok");
    });
}

#[test]
fn a_push_uploads_the_files_of_git_lfs_and_the_hooks_stay_closed() {
    if !have_programs(&["git-lfs"]) {
        return;
    }
    in_repository(&["full", "mounts"], |f| {
        f.write("hook", "#!/bin/sh\ntouch hooked\n");
        f.ok("git lfs install --skip-repo; git init -q --bare $O/far.git
              chmod +x hook; ln -s ../../hook .git/hooks/pre-commit");
        f.ok("ib --write $O/far.git -- sh -ec 'git lfs track a.bin; echo data >a.bin; git add -A
              git commit -qm more; git push -q file://$O/far.git main'");
        assert_eq!(f.ok("find $O/far.git/lfs/objects -type f | wc -l"), "1");
        assert!(f.path("hooked").exists() && !f.path(".git/hooks/pre-push").exists());
        // The next launch gives the host the hook too.
        f.ok("ib -- true; grep -q 'git lfs pre-push' .git/hooks/pre-push");
        f.refuses("ib", ".git/hooks", "op append .git/hooks/pre-push");
        f.ok("rm .git/hooks/pre-push; mv .git/lfs .git/away");
        f.refuses("ib", ".git/hooks", "op create .git/hooks/pre-push");
    });
}

#[test]
fn a_push_uploads_the_files_of_git_lfs_wherever_the_hooks_are() {
    if !have_programs(&["git-lfs"]) {
        return;
    }
    for (layout, flags) in [
        ("mkdir .githooks; rm -r .git/hooks; ln -s ../.githooks .git/hooks", ""),
        ("mkdir ~/hooks; git config core.hooksPath ~/hooks", ""),
        ("git config core.hooksPath .git/own", ""),
        ("mkdir .husky; git config core.hooksPath .husky", "--protect .husky"),
    ] {
        in_repository(&["full"], |f| {
            f.ok(&format!("git lfs install --skip-repo; git init -q --bare $O/far.git; {layout}"));
            f.ok(&format!(
                "ib {flags} --write $O/far.git -- sh -ec 'git lfs track a.bin; echo data >a.bin
                 git add -A; git commit -qm more; git push -q file://$O/far.git main'"
            ));
            assert_eq!(f.ok("find $O/far.git/lfs/objects -type f | wc -l"), "1", "{layout}");
            assert_eq!(f.ok("find $R ~ -name pre-push"), "", "{layout}");
        });
    }
}
