//! What `undo` does to git's repository, above all where several work trees share it.

use super::*;

/// `commit NAME` makes a commit, and `at [REF]` gives a commit's name.
const GIT: &str = r#"commit() { echo $1 >src/main; git commit -qam $1; }
at() { git log -1 --format=%s "$@"; }"#;

#[track_caller]
fn git(f: &Fixture, script: &str) -> String {
    f.ok(&format!("{GIT}\n{script}"))
}

/// Runs a test with refs in files, and in reftables with each hash function.
fn each_format(test: impl Fn(&Fixture)) {
    each_checkout(&test);
    for hash in ["sha1", "sha256"] {
        one_checkout(|f| {
            if use_git_with_reftables(f) {
                println!("a reftable with {hash}");
                f.ok(&format!(
                    "rm -rf .git; git init -q --ref-format=reftable --object-format={hash}
                    git add .; git commit -qm first"
                ));
                test(f);
            }
        });
    }
}

#[test]
fn a_packed_branch_goes_back_and_lost_commits_return() {
    each_format(|f| {
        git(f, "commit second; git tag -am v1 v1; git gc -q");
        f.ok("run 'git reset -q --hard HEAD~; git tag -d v1; git reflog expire --expire=all --all
            git gc -q --prune=now'");
        let refs = column(&differences(f, "inbounds diff --json")["refs"], "name", |_| true);
        assert_eq!(refs, ["refs/heads/main", "refs/tags/v1"]);
        let script = "inbounds undo >&2; git fsck; at; git describe; git status -s";
        assert_eq!(git(f, script), "second\nv1");
    });
}

#[test]
fn other_work_trees_keep_their_branches_and_files() {
    each_format(|f| {
        f.ok("git worktree add -q $W/b; git worktree add -q .trees/c; echo .trees >>.git/info/exclude");
        f.ok("run 'echo junk >src/main; git commit -qam junk; git checkout -qb side; git config a.b c'");
        git(
            f,
            "(cd $W/b; commit good-b; touch staged; git add staged); cd .trees/c; commit good-c; echo x >notes",
        );
        let details = column(&differences(f, "inbounds diff --json")["refs"], "detail", |_| true);
        let marks: Vec<&str> =
            details.iter().map(|it| it.split_once("; ").unwrap_or_default().1).collect();
        assert_eq!(
            marks,
            ["", "another work tree's", "another work tree's", "", "undo leaves it alone"]
        );
        let undo = f.sh("inbounds undo").exits(0, "");
        for words in ["Refs left alone:\n  b ", "\n  c ", "\n  side ", "Left alone: .trees/c"] {
            assert!(undo.out.contains(words), "{undo:?}");
        }
        let look = "git fsck >&2; git branch --show-current; at main; at b; at c; git status -s
            git config a.b || true; git -C $W/b status -s; git -C .trees/c status -s";
        assert_eq!(git(f, look), "main\nfirst\ngood-b\ngood-c\nA  staged\n?? notes");
        f.ok(way_back(&undo.err));
        assert_eq!(git(f, look), "side\njunk\ngood-b\ngood-c\nc\nA  staged\n?? notes");
    });
}

#[test]
fn a_linked_work_tree_gets_its_branch_and_the_missing_refs_back() {
    each_format(|f| {
        git(
            f,
            "git worktree add -q $W/b; git branch team/spike; git tag -am v1 v1; cd $W/b; commit mine; git gc -q",
        );
        f.ok("cd $W/b; run 'git reset -q --hard HEAD~; git branch -qD team/spike; git tag -d v1
            git reflog expire --expire=all --all; git gc -q --prune=now'");
        git(f, "commit other; cd $W/b; inbounds undo");
        let look = "cd $W/b; git fsck; at; at main; at team/spike; git describe v1; git status -s";
        assert_eq!(git(f, look), "mine\nother\nfirst\nv1");
        // Git goes on from there.
        assert_eq!(git(f, "cd $W/b; commit next; git gc -q; git fsck; at HEAD~"), "mine");
    });
}

#[test]
fn thousands_of_refs_come_back() {
    each_format(|f| {
        let each = "git worktree add -q $W/b; seq -f 'create refs/tags/t%g HEAD' 2000";
        f.ok(&format!("{each} | GIT_TEST_FSYNC=0 git update-ref --stdin; git pack-refs --all"));
        let before = f.ok("git for-each-ref");
        f.ok("run 'seq -f \"delete refs/tags/t%g\" 500 1000 | git update-ref --stdin'");
        assert_eq!(differences(f, "inbounds diff --json")["refs"].as_array().unwrap().len(), 501);
        assert_eq!(f.ok("inbounds undo >&2; git rev-parse t999 >&2; git for-each-ref"), before);
    });
}

#[test]
fn a_ref_that_was_only_packed_is_not_missing() {
    each_format(|f| {
        f.ok("git worktree add -q $W/b; run 'rm src/main'");
        git(f, "cd $W/b; commit good; git gc -q");
        assert_eq!(git(f, "inbounds undo >&2; at b; git -C $W/b status -s"), "good");
    });
}

#[test]
fn a_branch_that_another_work_tree_has_now_stays_where_it_is() {
    each_format(|f| {
        f.ok("git worktree add -q $W/b; run 'git checkout -q --detach'");
        git(f, "cd $W/b; git checkout -q main; commit theirs");
        assert!(f.ok("inbounds undo").contains("Refs left alone:\n  main "));
        assert_eq!(git(f, "at main; git -C $W/b status -s"), "theirs");
    });
}

#[test]
fn a_shared_repository_that_was_destroyed_comes_back() {
    each_format(|f| {
        git(f, "git worktree add -q $W/b; git worktree add -q $W/c; cd $W/b; commit mine");
        f.ok("cd $W/b; run 'rm -rf $R/.git || true'; inbounds undo");
        let look =
            "git fsck; at; at b; git status -s; git -C $W/b status -s; git -C $W/c status -s";
        assert_eq!(git(f, look), "first\nmine");
    });
}

#[test]
fn a_half_done_cherry_pick_is_forgotten() {
    each_format(|f| {
        git(f, "git worktree add -q $W/b; (cd $W/b; commit theirs); commit ours");
        f.ok("run '! git cherry-pick b'; git rev-parse CHERRY_PICK_HEAD; inbounds undo");
        assert_eq!(
            f.ok("git status -s; git rev-parse -q --verify CHERRY_PICK_HEAD || echo none"),
            "none"
        );
    });
}

#[test]
fn a_work_tree_inside_the_root_that_the_run_removed_comes_back() {
    each_format(|f| {
        git(f, "git worktree add -q .trees/c; cd .trees/c; commit theirs; echo x >notes");
        f.ok("run 'rm -rf .trees .git/worktrees || true; git update-ref -d refs/heads/c'; inbounds undo");
        assert_eq!(git(f, "cd .trees/c; at; git status -s"), "theirs\n?? notes");
    });
}

#[test]
fn a_root_that_git_has_removed_is_a_work_tree_again() {
    each_format(|f| {
        git(f, "git worktree add -q $W/b; cd $W/b; commit mine; echo x >notes; run true");
        f.ok("git worktree remove --force $W/b; git branch -qD b; inbounds undo --root $W/b");
        assert_eq!(git(f, "cd $W/b; at; git status -sb"), "mine\n## b\n?? notes");
    });
}

#[test]
fn a_record_that_has_gone_to_another_work_tree_is_left_alone() {
    each_checkout(|f| {
        f.ok("git worktree add -q $W/b; cd $W/b; echo x >notes; run true");
        git(
            f,
            "git worktree remove --force $W/b; git worktree add -qb new $O/b; cd $O/b; commit theirs",
        );
        f.ok("inbounds undo --root $W/b");
        assert_eq!(git(f, "cat $W/b/notes; cd $O/b; at; git status -sb"), "x\ntheirs\n## new");
    });
}

#[test]
fn in_a_linked_work_tree_a_commit_alone_makes_a_new_id() {
    each_checkout(|f| {
        f.ok("git worktree add -q $W/b; cd $W/b; run 'git commit -qm kept --allow-empty'");
        f.ok("cd $W/b; run 'git commit -qm junk --allow-empty'; inbounds undo");
        assert_eq!(git(f, "at b"), "kept");
    });
}

#[test]
fn from_a_subdirectory_it_restores_files_and_says_how_the_branch_has_moved() {
    each_checkout(|f| {
        f.ok("cd src; run 'echo junk >main; git commit -qam junk'; echo mine >../conf/app");
        assert!(f.ok("cd src; inbounds undo").ends_with("Refs left alone:\n  main   1 new commit"));
        assert_eq!(git(f, "at; cat src/main conf/app"), "junk\ncode\nmine");
    });
}

#[test]
fn a_submodule_goes_back_with_its_parent() {
    each_checkout(|f| {
        f.ok("git clone -q . $O/library; git submodule add -q $O/library; git commit -qm library");
        let before = state(&f.root);
        f.ok("run 'cd library; echo junk >src/main; git commit -qam junk'");
        assert_eq!(changed_paths(f, ""), [".git/modules/library", "library/src/main"]);
        f.ok("inbounds undo");
        assert_state(&f.root, &before, "");
    });
}

#[test]
fn gits_lock_files_are_removed_and_never_restored() {
    each_checkout(|f| {
        f.ok("touch .git/index.lock Cargo.lock; run 'rm .git/index.lock Cargo.lock; touch .git/HEAD.lock'");
        assert_eq!(f.ok("inbounds undo >&2; find . -name '*.lock'"), "./Cargo.lock");
    });
}

#[test]
fn a_reftable_that_git_has_locked_is_left_alone() {
    one_checkout(|f| {
        if use_git_with_reftables(f) {
            f.ok("rm -rf .git; git init -q --ref-format=reftable; git add .; git commit -qm first");
            f.ok("git worktree add -q $W/b; run 'git commit -qm junk --allow-empty'");
            f.sh("touch .git/reftable/tables.list.lock; inbounds undo").exits(125, "it is locked");
            assert_eq!(git(f, "at; rm .git/reftable/*.lock; inbounds undo >&2; at"), "junk\nfirst");
        }
    });
}

#[test]
fn a_nested_repository_or_a_submodule_with_a_work_tree_elsewhere_is_left_alone() {
    let submodule =
        "git clone -q . $O/lib; git submodule add -q $O/lib deep/lib; git commit -qm lib";
    for (setup, directory) in
        [("git clone -q . deep/lib", "deep/lib/.git"), (submodule, ".git/modules/deep/lib")]
    {
        one_checkout(|f| {
            f.ok(&format!("{setup}; run 'rm conf/app'; git -C deep/lib worktree add -q $W/b"));
            git(f, "cd $W/b; commit theirs");
            assert!(f.ok("inbounds undo").ends_with(&format!("Left alone: {directory}")));
            assert_eq!(
                git(f, "cat conf/app; cd $W/b; git fsck; at; git status -s"),
                "setting\ntheirs"
            );
            f.ok(&format!("inbounds undo {directory}; ! git -C deep/lib rev-parse -q --verify b"));
        });
    }
}

#[test]
fn shared_files_that_git_cannot_read_any_more_come_back() {
    each_checkout(|f| {
        f.ok("git tag -am v1 v1; git worktree add -q $W/b; git pack-refs --all; run true");
        git(f, "cd $W/b; commit theirs; git pack-refs --all");
        f.ok("sed -i '1i // Copyright' .git/packed-refs $(find .git/worktrees/b -type f)");
        assert_eq!(changed_paths(f, "")[0], ".git");
        assert_eq!(git(f, "inbounds undo >&2; git describe; at; cd $W/b; at"), "v1\nfirst\ntheirs");
    });
}

#[test]
fn diff_shows_that_the_loose_objects_are_gone() {
    one_checkout(|f| {
        f.ok("run 'rm -rf .git/objects/??'");
        assert_eq!(changed_paths(f, ""), [".git"]);
        f.ok("inbounds undo; git fsck; run 'git gc -q'; inbounds diff");
    });
}

#[test]
fn a_dropped_stash_comes_back_unless_there_is_a_new_one() {
    one_checkout(|f| {
        let list = "git stash list --format=%s | cut -d' ' -f3";
        f.ok(
            "for n in a b; do echo $n >src/main; git stash -qm $n; done; git worktree add -q $W/b",
        );
        for damage in ["git stash drop -q stash@{1}", "git stash pop -q", "git stash clear"] {
            f.ok(&format!("run '{damage}'"));
            assert!(f.sh("inbounds diff").exits(1, "").out.contains("stash   dropped "));
            assert_eq!(f.ok(&format!("inbounds undo >&2; git status -s; {list}")), "b\na");
        }
        let dropped = f.ok("git rev-parse --short=7 stash");
        f.ok("run 'git stash drop -q'; cd $W/b; echo c >src/main; git stash -qm c");
        assert!(
            f.ok("inbounds undo").ends_with(&format!("left alone:\n  stash   dropped {dropped}"))
        );
        assert_eq!(f.ok(&format!("git stash store -m 'On main: b' {dropped}; {list}")), "b\nc\na");
    });
}

#[test]
fn a_branch_belongs_to_the_work_tree_that_is_rebasing_it() {
    let finish = "echo good >src/main; git add src; GIT_EDITOR=true git rebase --continue >&2";
    each_format(|f| {
        git(
            f,
            "git worktree add -q $W/b; (cd $W/b; commit theirs); commit ours; git rebase b || true",
        );
        f.ok(&format!("run '{}'; inbounds undo", finish.replace("good", "junk")));
        assert_eq!(git(f, &format!("{finish}; git show main:src/main")), "good");

        f.ok("run 'git checkout -qb side'");
        git(f, "cd $W/b; commit other; git checkout -q main; commit later; git rebase b || true");
        f.ok("inbounds undo");
        assert_eq!(git(f, "at main"), "later");
    });
}

#[test]
fn it_warns_when_two_work_trees_end_up_with_one_branch() {
    one_checkout(|f| {
        f.ok("git worktree add -q $W/b; run 'git checkout -qb side'");
        git(f, "cd $W/b; git checkout -q main; commit theirs");
        let said = f.sh("inbounds undo").exits(0, "another work tree has main checked out").err;
        f.ok(said.split_once("before you commit, run: ").unwrap().1.lines().next().unwrap());
        assert_eq!(git(f, "git status -s; at; at main"), "first\ntheirs");
    });
}

#[test]
fn an_undo_from_the_state_of_a_launch_can_be_reversed() {
    one_checkout(|f| {
        f.ok("git worktree add -q $W/b; run 'git commit -qm kept --allow-empty; git checkout -qb side'; run true");
        let undo = f.sh(&format!("inbounds undo --to {}", listed(f, "id")[0])).exits(0, "");
        assert_eq!(
            git(f, &format!("at main; {} >&2; at main", way_back(&undo.err))),
            "first\nkept"
        );
    });
}

#[test]
fn another_work_trees_configuration_is_listed_as_left_alone() {
    one_checkout(|f| {
        f.ok("git config extensions.worktreeConfig true; git worktree add -q $W/b");
        f.ok("run \"rm src/main; git -C $W/b config --worktree core.pager ./x\"");
        assert!(f.ok("inbounds undo").ends_with("Left alone: .git/worktrees/b/config.worktree"));
    });
}

#[test]
fn a_lock_or_a_rename_of_its_branch_does_not_stop_the_undo() {
    one_checkout(|f| {
        f.ok("git worktree add -q $W/b; run 'touch .git/refs/heads/main.lock'; inbounds undo");
        git(f, "commit next");
        let said = f.ok("run 'git branch -m main main/old'; inbounds undo");
        assert!(said.contains("Refs left alone:\n  main "), "{said}");
    });
}
