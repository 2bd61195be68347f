//! Other work trees, other version control systems, and git's monitor.

use super::THROWAWAY;
use crate::common::*;

#[test]
fn git_does_not_prune_a_work_tree_that_a_rule_covers() {
    each_user(|f| {
        f.git_init();
        f.ok("git worktree add -q $O/dir/tree; echo staged >$O/dir/tree/new; git -C $O/dir/tree add new");
        for rule in [
            "--scratch $O",
            "--hide $O",
            "--hide $O/dir/tree",
            "--scratch $O/dir/tree",
            "--hide-glob \"$O/dir/**\"",
            "--preset throwaway",
        ] {
            f.ok(&format!("XDG_RUNTIME_DIR=$O ib {rule} -- git worktree prune"));
            assert_eq!(f.ok("git -C $O/dir/tree status -s"), "A  new", "{rule}");
        }
        // The control: git does prune what it cannot see.
        f.ok("mv $O/dir $O/away; git worktree prune; test ! -e .git/worktrees/tree");
    });
}

#[test]
fn only_the_dot_git_of_a_hidden_work_tree_is_shown() {
    each_user(|f| {
        f.git_init();
        f.ok("git worktree add -q $O/dir/tree");
        assert_eq!(f.ok("ib --hide $O -- find $O -type f"), f.expand("$O/dir/tree/.git"));
    });
}

#[test]
fn a_record_that_no_work_tree_confirms_shows_nothing() {
    each_user(|f| {
        f.git_init();
        f.ok("git worktree add -q $W/tree; echo secret >$O/.git; echo $O/.git >.git/worktrees/tree/gitdir");
        assert_eq!(f.ok("ib --hide $O -- ls -A $O"), "");
    });
}

#[test]
fn throwaway_keeps_a_work_tree_in_a_dot_directory_read_only() {
    each_user(|f| {
        f.git_init();
        f.ok("git worktree add -q ~/.trees/b");
        f.refuses(THROWAWAY, "$HOME/.trees", "op append ~/.trees/b/src/main");
    });
}

#[test]
fn from_a_linked_work_tree_throwaway_keeps_the_others_read_only() {
    each_user(|f| {
        f.git_init();
        f.ok("git clone -q . ~/.main; cd ~/.main; git worktree add -q $W/mine; git worktree add -q -b other ~/.other");
        for presets in ["--preset throwaway", "--preset throwaway --preset git"] {
            for tree in [".main", ".other"] {
                let launcher = format!("inbounds --root $W/mine {presets}");
                f.refuses(
                    &launcher,
                    &format!("$HOME/{tree}/src"),
                    &format!("op append ~/{tree}/src/main"),
                );
            }
        }
    });
}

#[test]
fn a_commit_to_a_shared_mercurial_repository_is_refused_until_it_is_granted() {
    if !have_programs(&["hg"]) {
        return;
    }
    unprivileged(|f| {
        f.ok("hg init ~/.repository; hg --config extensions.share= share -q ~/.repository $W/second; echo work >$W/second/file");
        let commit = |grant: &str| {
            f.sh(&format!("cd $W/second; inbounds --here --preset throwaway {grant} -- hg commit -qAu me -m precious"))
        };
        let refused = commit("");
        assert!(!refused.status.success(), "{refused:?}");
        assert!(
            refused.err.contains(&f.expand("add --write $HOME/.repository/.hg")),
            "{refused:?}"
        );
        assert_eq!(commit("--write ~/.repository/.hg").exits(0, "").err, "");
        assert_eq!(f.ok("hg -R ~/.repository log -T '{desc}'"), "precious");
    });
}

/// The files by which a second workspace of jj finds its repository and the objects.
const JJ_WORKSPACE: &str =
    "mkdir -p .jj/working_copy ~/.first/.jj/repo/op_store ~/.first/.jj/repo/store ~/.first/.git
    touch ~/.first/.git/HEAD; printf ../../../.git >~/.first/.jj/repo/store/git_target
    printf ../../home/.first/.jj/repo >.jj/repo";

#[test]
fn throwaway_keeps_the_repository_of_a_jj_workspace_read_only() {
    each_user(|f| {
        f.ok(JJ_WORKSPACE);
        let warnings = f.sh(&format!("{THROWAWAY} -- true")).err;
        for directory in ["$HOME/.first/.jj/repo", "$HOME/.first/.git"] {
            assert!(
                warnings.contains(&f.expand(&format!("add --write {directory}"))),
                "{warnings}"
            );
            f.refuses(THROWAWAY, directory, &format!("op create {directory}/new"));
        }
        assert_eq!(f.sh(&format!("{THROWAWAY} --write ~/.first -- true")).exits(0, "").err, "");
    });
}

#[test]
fn a_pointer_to_what_is_no_repository_shows_nothing() {
    each_user(|f| {
        f.ok("mkdir .hg; printf $O/dir >.hg/sharedpath; touch $O/dir/socket");
        assert_eq!(f.ok(&format!("XDG_RUNTIME_DIR=$O {THROWAWAY} -- ls -A $O 2>&1")), "");
    });
}

#[test]
fn git_starts_no_monitor_beside_a_covered_directory() {
    each_user(|f| {
        f.git_init();
        f.ok("mkdir build; printf '#!/bin/sh\\necho ran >>$R/.git/monitor; exit 1\\n' >$W/monitor; chmod +x $W/monitor
            git config core.fsmonitor $W/monitor");
        for rule in ["--hide build", "--scratch build", "--overlay build"] {
            let script = "git status -s; git config mine.kept";
            let settings = r#"GIT_CONFIG_PARAMETERS="'mine.kept=yes'""#;
            assert_eq!(f.ok(&format!("{settings} ib {rule} -- sh -c '{script}'")), "yes");
            assert!(!f.path(".git/monitor").exists(), "{rule}");
        }
        f.ok(&format!("{THROWAWAY} -- git status -s; test -e .git/monitor"));
    });
}

#[test]
fn git_starts_no_monitor_in_another_work_tree_that_is_covered() {
    each_user(|f| {
        f.git_init();
        f.ok("git worktree add -q $O/dir/tree; git config core.fsmonitor true");
        assert_eq!(f.ok("ib --scratch $O -- git -C $O/dir/tree config core.fsmonitor"), "");
        assert_eq!(f.ok("ib -- git -C $O/dir/tree config core.fsmonitor"), "true");
    });
}

#[test]
fn git_does_not_prune_a_work_tree_after_the_repository_was_moved() {
    each_user(|f| {
        f.git_init();
        f.ok("git clone -q . $W/old; git -C $W/old worktree add -q $O/dir/tree; mv $W/old $W/new
            cd $W/new; inbounds --here --scratch $O -- git worktree prune
            git worktree repair; git -C $O/dir/tree status");
    });
}

#[test]
fn the_grant_for_mercurial_is_named_where_a_wider_rule_keeps_it_read_only() {
    each_user(|f| {
        for top in ["$HOME/.repository", "$HOME/src/repository"] {
            f.ok(&format!("mkdir -p {top}/.hg {top}/part; touch {top}/.hg/requires"));
            let launcher = format!("inbounds --root {top}/part --preset throwaway");
            f.sh(&format!("{launcher} -- true"))
                .exits(0, &f.expand(&format!("add --write {top}/.hg")));
            assert_eq!(f.ok(&format!("{launcher} --write {top}/.hg -- true 2>&1")), "");
        }
    });
}
