//! What `undo` does to git's repository, above all where several work trees share it.

use super::*;

#[test]
fn a_packed_branch_goes_back_and_lost_commits_return() {
    each_format(|f| {
        f.ok("commit second; git tag -am v1 v1; git gc -q");
        f.ok("run 'git reset -q --hard HEAD~; git tag -d v1; git reflog expire --expire=all --all
            git gc -q --prune=now'");
        let refs = column(&differences(f, "inbounds diff --json")["refs"], "name", |_| true);
        assert_eq!(refs, ["refs/heads/main", "refs/tags/v1"]);
        let script = "inbounds undo >&2; git fsck; subject; git describe; git status -s";
        assert_eq!(f.ok(script), "second\nv1");
    });
}

#[test]
fn other_work_trees_keep_their_branches_and_files() {
    each_format(|f| {
        f.ok("git worktree add -q $W/b; git worktree add -q .trees/c; echo .trees >>.git/info/exclude");
        f.ok("run 'echo junk >src/main; git commit -qam junk; git checkout -qb side; git config a.b c'");
        f.ok("(cd $W/b; commit good-b; touch staged; git add staged); cd .trees/c; commit good-c; echo x >notes",
        );
        let details = column(&differences(f, "inbounds diff --json")["refs"], "detail", |_| true);
        let marks: Vec<&str> =
            details.iter().map(|it| it.split_once("; ").unwrap_or_default().1).collect();
        assert_eq!(marks, ["", "undo leaves it alone", "undo leaves it alone", "", ""]);
        let undo = f.sh("inbounds undo").exits(0, "");
        for words in
            ["Refs left alone:\n  b ", "\n  c ", "removed   side (git)", "Left alone: .trees/c"]
        {
            assert!(undo.out.contains(words), "{undo:?}");
        }
        let look = "git fsck >&2; git branch --show-current; subject main; subject b; subject c; git status -s
            git config a.b || true; git -C $W/b status -s; git -C .trees/c status -s";
        assert_eq!(f.ok(look), "main\nfirst\ngood-b\ngood-c\nA  staged\n?? notes");
        f.ok(way_back(&undo.err));
        assert_eq!(f.ok(look), "side\njunk\ngood-b\ngood-c\nc\nA  staged\n?? notes");
    });
}

#[test]
fn a_linked_work_tree_gets_its_branch_and_the_missing_refs_back() {
    each_format(|f| {
        f.ok("git worktree add -q $W/b; git branch team/spike; git tag -am v1 v1; cd $W/b; commit mine; git gc -q",
        );
        f.ok("cd $W/b; run 'git reset -q --hard HEAD~; git branch -qD team/spike; git tag -d v1
            git reflog expire --expire=all --all; git gc -q --prune=now'");
        f.ok("commit other; cd $W/b; inbounds undo");
        let look = "cd $W/b; git fsck; subject; subject main; subject team/spike; git describe v1; git status -s";
        assert_eq!(f.ok(look), "mine\nother\nfirst\nv1");
        // Git goes on from there.
        assert_eq!(f.ok("cd $W/b; commit next; git gc -q; git fsck; subject HEAD~"), "mine");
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
        f.ok("cd $W/b; commit good; git gc -q");
        assert_eq!(f.ok("inbounds undo >&2; subject b; git -C $W/b status -s"), "good");
    });
}

#[test]
fn a_branch_that_another_work_tree_has_now_stays_with_it() {
    each_format(|f| {
        f.ok("git worktree add -q $W/b; watched 'commit junk; git checkout -qb side'");
        f.ok("cd $W/b; git checkout -q main");
        let said = f.sh("inbounds undo --force").exits(1, "").out;
        assert!(said.contains("too: HEAD, side\n") && said.contains("alone:\n  main "), "{said}");
        let look = "git branch --show-current; subject main; git -C $W/b status -s";
        assert_eq!(f.ok(look), "side\njunk");
    });
}

#[test]
fn a_shared_repository_that_was_destroyed_comes_back() {
    each_format(|f| {
        f.ok("git worktree add -q $W/b; git worktree add -q $W/c; cd $W/b; commit mine");
        f.ok("cd $W/b; run 'rm -rf $R/.git || true'; inbounds undo");
        let look = "git fsck; subject; subject b; git status -s; git -C $W/b status -s; git -C $W/c status -s";
        assert_eq!(f.ok(look), "first\nmine");
    });
}

#[test]
fn a_half_done_cherry_pick_is_forgotten() {
    each_format(|f| {
        f.ok("git worktree add -q $W/b; (cd $W/b; commit theirs); commit ours");
        f.ok("run 'git cherry-pick b || true'; git rev-parse CHERRY_PICK_HEAD; inbounds undo");
        assert_eq!(
            f.ok("git status -s; git rev-parse -q --verify CHERRY_PICK_HEAD || echo none"),
            "none"
        );
    });
}

#[test]
fn a_work_tree_inside_the_root_that_the_run_removed_comes_back() {
    each_format(|f| {
        f.ok("git worktree add -q .trees/c; cd .trees/c; commit theirs; echo x >notes");
        f.ok("run 'rm -rf .trees .git/worktrees || true; git update-ref -d refs/heads/c'; inbounds undo");
        assert_eq!(f.ok("cd .trees/c; subject; git status -s"), "theirs\n?? notes");
    });
}

#[test]
fn a_root_that_git_has_removed_is_a_work_tree_again() {
    each_format(|f| {
        f.ok("git worktree add -q $W/b; cd $W/b; commit mine; echo x >notes; run true");
        let script =
            "git worktree remove --force $W/b; git branch -qD b; inbounds undo --root $W/b";
        f.ok(after(&f.sh(script).exits(125, "has been removed").err, "run: "));
        assert_eq!(f.ok("cd $W/b; subject; git status -sb"), "mine\n## b\n?? notes");
    });
}

#[test]
fn a_record_that_has_gone_to_another_work_tree_is_left_alone() {
    each_checkout(|f| {
        f.ok("git worktree add -q $W/b; cd $W/b; echo x >notes; run true");
        f.ok("git worktree remove --force $W/b; git worktree add -qb new $O/b; cd $O/b; commit theirs",
        );
        f.ok(after(&f.sh("inbounds undo --root $W/b").exits(125, "has been removed").err, "run: "));
        assert_eq!(f.ok("cat $W/b/notes; cd $O/b; subject; git status -sb"), "x\ntheirs\n## new");
    });
}

#[test]
fn in_a_linked_work_tree_a_commit_alone_makes_a_new_id() {
    each_checkout(|f| {
        f.ok("git worktree add -q $W/b; cd $W/b; run 'git commit -qm kept --allow-empty'");
        f.ok("cd $W/b; run 'git commit -qm junk --allow-empty'; inbounds undo");
        assert_eq!(f.ok("subject b"), "kept");
    });
}

#[test]
fn from_a_subdirectory_it_restores_files_and_says_how_the_branch_has_moved() {
    each_checkout(|f| {
        f.ok("cd src; run 'echo junk >main; git commit -qam junk'; echo mine >../conf/app");
        assert!(f.ok("cd src; inbounds undo").ends_with("Refs left alone:\n  main   1 new commit"));
        assert_eq!(f.ok("subject; cat src/main conf/app"), "junk\ncode\nmine");
    });
}

#[test]
fn a_submodule_goes_back_with_its_parent() {
    each_checkout(|f| {
        f.ok("git clone -q . $O/library; git submodule add -q $O/library; git commit -qm library");
        let before = checkout(f);
        f.ok("run 'cd library; echo junk >src/main; git commit -qam junk'");
        assert_eq!(changed_paths(f, ""), [".git/modules/library", "library/src/main"]);
        f.ok("inbounds undo");
        assert_same(&checkout(f), &before, "");
        assert_eq!(f.ok("cd library; git fsck >&2; git status -s; subject"), "first");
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
fn a_lock_that_git_has_taken_since_the_run_is_respected() {
    each_format(|f| {
        f.ok("watched 'git commit -qm junk --allow-empty'");
        let lock = f.ok("test -d .git/reftable && echo .git/reftable/tables.list.lock || echo .git/refs/heads/main.lock");
        f.sh(&format!("touch {lock}; inbounds undo")).exits(125, "undo can be run again");
        assert_eq!(f.ok(&format!("subject; rm {lock}; inbounds undo >&2; subject")), "junk\nfirst");
    });
}

#[test]
fn a_nested_repository_or_a_submodule_keeps_the_branch_of_a_work_tree_elsewhere() {
    let submodule =
        "git clone -q . $O/lib; git submodule add -q $O/lib deep/lib; git commit -qm lib";
    for (setup, directory) in
        [("git clone -q . deep/lib", "deep/lib/.git"), (submodule, ".git/modules/deep/lib")]
    {
        one_checkout(|f| {
            f.ok(&format!("{setup}; run 'rm conf/app'; git -C deep/lib worktree add -q $W/b"));
            f.ok("cd $W/b; commit theirs");
            assert!(f.ok("inbounds undo").ends_with(&format!("Left alone: {directory}")));
            assert_eq!(
                f.ok("cat conf/app; cd $W/b; git fsck; subject; git status -s"),
                "setting\ntheirs"
            );
        });
    }
}

#[test]
fn shared_files_that_git_cannot_read_any_more_come_back() {
    each_checkout(|f| {
        f.ok("git tag -am v1 v1; git worktree add -q $W/b; cd $W/b; commit theirs; git pack-refs --all");
        f.ok("watched 'sed -i \"1i // Copyright\" .git/packed-refs'");
        assert_eq!(changed_paths(f, "")[0], ".git");
        let look = "inbounds undo >&2; git describe; subject; cd $W/b; subject";
        assert_eq!(f.ok(look), "v1\nfirst\ntheirs");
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
fn a_branch_belongs_to_the_work_tree_that_is_rebasing_it() {
    let finish = "echo good >src/main; git add src; GIT_EDITOR=true git rebase --continue >&2";
    each_format(|f| {
        f.ok(
            "git worktree add -q $W/b; (cd $W/b; commit theirs); commit ours; git rebase b || true",
        );
        f.ok(&format!("run '{}'; inbounds undo", finish.replace("good", "junk")));
        assert_eq!(f.ok(&format!("{finish}; git show main:src/main")), "good");

        f.ok("run 'git checkout -qb side'");
        f.ok("cd $W/b; commit other; git checkout -q main; commit later; git rebase b || true");
        f.sh("inbounds undo").exits(1, "");
        assert_eq!(f.ok("subject main; git branch --show-current"), "later\nside");
    });
}

#[test]
fn an_undo_from_the_state_of_a_launch_can_be_reversed() {
    one_checkout(|f| {
        f.ok("git worktree add -q $W/b; run 'git commit -qm kept --allow-empty; git checkout -qb side'; run true");
        let undo = f.sh(&format!("inbounds undo --to {}", listed(f, "id")[0])).exits(0, "");
        assert_eq!(
            f.ok(&format!("subject main; {} >&2; subject main", way_back(&undo.err))),
            "first\nkept"
        );
    });
}

#[test]
fn the_way_back_moves_a_branch_that_is_no_longer_checked_out() {
    each_format(|f| {
        f.ok("git worktree add -q $W/b; watched 'commit junk'; git checkout -q --detach");
        let undo = f.sh("git reflog expire --expire=all HEAD; inbounds undo").exits(0, "");
        let look = format!("subject main; {} >&2; subject main", way_back(&undo.err));
        assert_eq!(f.ok(&look), "first\njunk");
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
        f.ok("commit next");
        let said = f.ok("run 'git branch -m main main/old'; inbounds undo");
        assert_eq!(f.ok("git branch --format='%(HEAD)%(refname:short)'"), " b\n*main", "{said}");
    });
}

#[test]
fn a_work_tree_inside_a_bare_repository_is_no_part_of_it() {
    one_checkout(|f| {
        f.ok("git clone -q --bare . $W/all/.git; cd $W/all/.git; git worktree add -q main; cd main
            echo 1 >Cargo.lock; watched 'rm Cargo.lock; commit junk'; inbounds undo");
        assert_eq!(f.ok("cd $W/all/.git/main; cat Cargo.lock src/main; subject"), "1\ncode\nfirst");
    });
}

#[test]
fn a_shallow_clone_lists_exactly_the_commits_whose_parents_are_missing() {
    one_checkout(|f| {
        f.ok("commit 2; commit 3; git clone -q --depth 1 file://$R $W/clone");
        let look = "cd $W/clone; git fsck >&2; git rev-list --count HEAD; git rev-parse --is-shallow-repository";
        for (script, expected) in [
            ("git fetch -q --deepen 1; commit junk", "2\ntrue"),
            ("git fetch -q --unshallow; commit junk", "3\nfalse"),
            (
                "git fetch -q --depth 1; git reflog expire --expire=all --all; git gc -q --prune=now",
                "3\nfalse",
            ),
        ] {
            f.ok(&format!("cd $W/clone; watched '{script}'; inbounds undo"));
            assert_eq!(f.ok(look), expected, "{script}");
        }
    });
}

#[test]
fn a_partial_clone_keeps_its_promisor_and_fetches_nothing() {
    one_checkout(|f| {
        f.ok("git config uploadpack.allowFilter true; git clone -q file://$R $W/clone; commit big");
        f.ok("cd $W/clone; watched 'git fetch -q --filter=blob:none; git reset -q --soft origin/main'");
        let look = "git rev-list --objects --missing=print origin/main | grep -c '^?'";
        let script = format!(
            "cd $W/clone; inbounds undo >&2; git fsck >&2; {look}; git gc -q; subject; git show origin/main:src/main"
        );
        assert_eq!(f.ok(&script), "1\nfirst\nbig");
    });
}

#[test]
fn a_changed_format_goes_back_whole_unless_other_work_trees_share_it() {
    for is_shared in [false, true] {
        one_checkout(|f| {
            if !use_git_with_reftables(f)
                || !have("git 2.46", f.sh("git refs -h").status.code() == Some(129))
            {
                return;
            }
            let before = checkout(f);
            f.ok("watched 'rm -r .git/logs; git refs migrate --ref-format=reftable; commit junk'");
            assert_eq!(f.ok("git rev-parse --show-ref-format"), "reftable");
            if is_shared {
                f.sh("git worktree add -q $W/b; inbounds undo").exits(0, "now has another format");
                assert_eq!(f.ok("git fsck >&2; cat src/main; cd $W/b; subject"), "code\njunk");
            } else {
                f.ok("inbounds undo");
                assert_same(&checkout(f), &before, "");
                assert_eq!(f.ok("git rev-parse --show-ref-format"), "files");
            }
        });
    }
}

#[test]
fn remote_tracking_refs_only_come_back_if_they_were_deleted() {
    each_format(|f| {
        f.ok("git branch old; git clone -q . $W/clone; commit new; git branch -qD old");
        let said = f.ok("cd $W/clone; watched 'git fetch -q --prune'; inbounds undo");
        assert!(said.contains("Refs left alone:\n  remotes/origin/main "), "{said}");
        assert_eq!(f.ok("cd $W/clone; subject origin/main; subject origin/old"), "new\nfirst");
    });
}

#[test]
fn a_repository_that_the_run_made_read_only_can_be_written_again() {
    one_checkout(|f| {
        let run = "run 'commit junk; chmod -R a-w .git/logs .git/objects .git/refs'";
        f.ok(&format!("{run}; inbounds undo --no-backup"));
        assert_eq!(f.ok("find .git -type d ! -writable; commit next; subject HEAD~"), "first");
        f.ok(way_back(&f.sh(&format!("{run}; inbounds undo")).exits(0, "").err));
        assert_eq!(f.ok("subject"), "junk");
    });
}
