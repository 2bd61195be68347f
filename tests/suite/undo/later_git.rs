//! Refs, the stash, the index and the configuration go back one by one, and keep later work.

use super::*;

const KEPT: &str = "Kept, since later work changed it too: ";

#[test]
fn the_runs_commit_leaves_the_branch_and_stays_in_the_reflog() {
    each_format(|f| {
        f.ok("watched 'commit junk; git tag run'; git tag mine HEAD~; git branch saved; inbounds undo");
        let look = "git log -g --format=%s main | xargs; git tag; subject saved; git status -s";
        assert_eq!(f.ok(look), "first junk first\nmine\njunk");
    });
}

#[test]
fn a_commit_on_top_keeps_the_branch_and_the_files_go_back_uncommitted() {
    each_format(|f| {
        f.ok("watched 'git checkout -qb side; commit junk'; commit mine conf/app");
        let said = f.sh("inbounds undo").exits(1, "").out;
        assert_eq!(after(&said, KEPT), "HEAD, side");
        assert!(said.contains("go back as uncommitted changes"), "{said}");
        let look = "subject; git status -sb; cat src/main conf/app";
        assert_eq!(f.ok(look), "mine\n## side\nM  src/main\ncode\nmine");
        f.ok("inbounds undo --force");
        assert_eq!(f.ok(look), "first\n## main\nM  conf/app\ncode\nmine");
    });
}

#[test]
fn the_index_goes_back_entry_by_entry() {
    each_format(|f| {
        f.ok("echo old | tee staged both skipped; git add .; git update-index --skip-worktree skipped");
        f.ok("watched 'git rm -qf --sparse staged skipped; echo run | tee both new; git add .'");
        f.ok("echo mine | tee both conf/app; git add both conf; echo unstaged >src/main");
        assert_eq!(after(&f.sh("inbounds undo").exits(1, "").out, KEPT), "both, .git/index");
        let look = "git status -s; git ls-files -t skipped; git show :both :staged";
        let status = "A  both\nM  conf/app\nA  skipped\n M src/main\nA  staged";
        assert_eq!(f.ok(look), format!("{status}\nS skipped\nmine\nold"));
    });
}

#[test]
fn an_entry_that_comes_back_does_not_push_a_later_one_out_of_the_index() {
    for (run, path) in [("git rm -q src/main", "src/main/mine"), ("git rm -qr src", "src")] {
        one_checkout(|f| {
            f.ok(&format!(
                "watched '{run}'; mkdir -p $(dirname {path}); touch {path}; git add {path}"
            ));
            f.sh("inbounds undo").exits(1, "");
            assert_eq!(f.ok("git ls-files src"), path);
        });
    }
}

#[test]
fn git_still_sees_an_edit_from_the_second_in_which_the_index_was_written() {
    one_checkout(|f| {
        f.ok("git config core.trustctime false; touch -d 2001-01-01 src/main; git status
            echo edit >src/main; touch -d 2001-01-01 src/main .git/index");
        for later in ["true", "touch -d 2001-01-01 .git/index"] {
            f.ok(&format!("watched 'touch new; git add new'; {later}; inbounds undo"));
            assert_eq!(f.ok("git --no-optional-locks status -s"), " M src/main");
        }
    });
}

#[test]
fn the_configuration_goes_back_key_by_key() {
    each_checkout(|f| {
        f.ok("git config a.gone 'x y'; git config --add a.gone z; git config a.both old");
        f.ok("watched 'git config --unset-all a.gone; git config a.both run; git config core.pager ./x'");
        f.ok("git config a.both mine; git config a.new mine");
        assert_eq!(after(&f.sh("inbounds undo").exits(1, "").out, KEPT), ".git/config");
        let look = "git config -l | grep -e '^a\\.' -e pager | sort | xargs";
        assert_eq!(f.ok(look), "a.both=mine a.gone=x y a.gone=z a.new=mine");
        f.ok("inbounds undo --force");
        assert_eq!(f.ok(look), "a.both=old a.gone=x y a.gone=z a.new=mine");
    });
}

#[test]
fn in_a_shared_repository_only_deleted_keys_and_those_that_run_a_program_go_back() {
    one_checkout(|f| {
        f.ok("git worktree add -q $W/b; git config user.name Ada");
        f.ok("watched 'git config --unset user.name; git config core.pager ./x
            git config branch.main.remote run; git config branch.b.remote theirs'");
        assert!(f.ok("inbounds undo").ends_with("Left alone: .git/config"));
        let look = "git config --local -l | grep -e ^branch -e ^user -e pager | sort | xargs";
        assert_eq!(f.ok(look), "branch.b.remote=theirs user.name=Ada");
    });
}

const STASHES: &str = "git stash list --format=%gs | cut -d' ' -f3 | xargs";

#[test]
fn a_dropped_stash_comes_back_in_its_place_and_a_later_one_stays() {
    each_format(|f| {
        f.ok("for n in a b; do echo $n >src/main; git stash -qm $n; done");
        for damage in ["git stash drop -q stash@{1}", "git stash pop -q", "git stash clear"] {
            f.ok(&format!("watched '{damage}'"));
            assert!(f.sh("inbounds diff").exits(1, "").out.contains("stash   dropped "));
            assert_eq!(f.ok(&format!("inbounds undo >&2; git status -s; {STASHES}")), "b a");
        }
        f.ok("watched 'git stash drop -q stash@{1}; echo run >src/main; git stash -qm run'");
        f.ok("echo mine >src/main; git stash -qm mine; git gc -q --prune=now; inbounds undo");
        let look = format!("git fsck >&2; {STASHES}; git stash pop -q stash@{{2}}; cat src/main");
        assert_eq!(f.ok(&look), "mine b a\na");
    });
}

#[test]
fn a_stash_that_was_dropped_and_pruned_since_stays_gone() {
    each_format(|f| {
        f.ok("echo a >src/main; git stash -qm a; watched 'git tag run'");
        f.ok("git stash clear; git gc -q --prune=now; inbounds undo");
        assert_eq!(f.ok("git tag; git stash list"), "");
    });
}

#[test]
fn a_stash_with_a_new_message_costs_no_other_its_place() {
    each_format(|f| {
        f.ok("for n in a b; do echo $n >src/main; git stash -qm $n; done");
        f.ok("watched 'b=$(git rev-parse stash); git stash drop -q; git stash store -m \"On main: c\" $b; touch new'");
        assert_eq!(f.ok(&format!("inbounds undo >&2; {STASHES}")), "c a");
    });
}

#[test]
fn a_new_entry_of_a_shared_stash_may_be_someone_elses() {
    one_checkout(|f| {
        f.ok("git worktree add -q $W/b; echo a >src/main; git stash -qm a");
        f.ok("watched 'git stash drop -q; echo b >src/main; git stash -qm b'");
        let said = f.ok("inbounds undo");
        assert!(after(&said, "Refs left alone:\n").starts_with("  stash   now "), "{said}");
        assert_eq!(f.ok(STASHES), "b a");
    });
}

#[test]
fn a_rebase_that_was_begun_since_can_be_finished() {
    each_format(|f| {
        f.ok("git checkout -qb base; commit theirs; git checkout -q main; commit ours");
        f.ok("watched 'commit junk conf/app'; git rebase base || true");
        assert_eq!(after(&f.sh("inbounds undo").exits(1, "").out, KEPT), "main");
        f.ok("echo both >src/main; git add src; GIT_EDITOR=true git rebase --continue");
        assert_eq!(f.ok("git log --format=%s main | xargs"), "junk ours theirs first");
    });
}

#[test]
fn gits_housekeeping_is_no_later_work() {
    each_format(|f| {
        f.ok("git gc -q");
        let before = checkout(f);
        f.ok("watched 'commit junk; git gc -q'; git branch b; git gc -q; git branch -qD b; git status; inbounds undo");
        assert_same(&checkout(f), &before, "");
    });
}

#[test]
fn a_later_change_to_where_the_objects_are_borrowed_from_stays() {
    one_checkout(|f| {
        f.ok("git clone -q --bare . $O/old; git clone -qs $O/old $W/clone; cd $W/clone; watched 'commit junk'
            mv $O/old $O/new; echo $O/new/objects >.git/objects/info/alternates; inbounds undo");
        assert_eq!(f.ok("cd $W/clone; git fsck >&2; subject"), "first");
    });
}
