//! What `prune` removes, and when it asks.

use super::*;

#[test]
fn it_keeps_the_newest_launches_and_all_that_came_after() {
    each_checkout(|f| {
        f.ok("for n in 1 2 3; do run \"echo $n >src/main\"; echo edit >src/main; inbounds undo; echo $n >src/main; done");
        let ids = listed(f, "id");
        assert_eq!(listed(f, "kind").join(" "), "launch backup launch backup launch backup");
        assert_eq!(f.ok("inbounds prune --keep 2 --dry-run | grep -c '^Would remove /'"), "2");
        assert_eq!(f.ok("inbounds prune --keep 9"), "Nothing to remove.");
        assert_eq!(listed(f, "id"), ids);
        assert_eq!(f.ok("inbounds prune --keep 2"), "Removed 2 snapshots.");
        assert_eq!(listed(f, "id"), ids[2..]);
        assert_eq!(f.ok("inbounds runs | cut -c1 | xargs"), "R 2 3");
        assert_eq!(
            f.ok(&format!("inbounds undo --to {} >&2; cat src/main conf/app", ids[2])),
            "1\nsetting"
        );
    });
}

#[test]
fn without_a_terminal_it_keeps_the_last_copy_of_a_file_unless_told() {
    each_checkout(|f| {
        f.ok("echo key >.env; run 'rm .env'; run 'rm src/main'");
        let refusal = f.expand("the last copy of $R/.env; to go on, add --yes");
        f.sh("inbounds prune --keep 1").exits(125, &refusal);
        assert_eq!(listed(f, "id").len(), 2);
        let copies = format!("grep -rhx key {STORE} | wc -l");
        assert_eq!(f.ok(&format!("{copies}; inbounds prune --keep 1 --yes >&2; {copies}")), "1\n0");
    });
}

#[test]
fn it_asks_about_the_last_copy_of_a_repository_but_not_about_gits_housekeeping() {
    one_checkout(|f| {
        f.ok("run 'git gc -q'; run 'touch a'; inbounds prune --keep 1");
        f.ok("run 'rm -rf .git || true'; run true");
        f.sh("inbounds prune --keep 1").exits(125, &f.expand("the last copy of $R/.git;"));
    });
}

#[test]
fn on_a_terminal_it_takes_an_answer() {
    if !have_programs(&["script"]) {
        return;
    }
    one_checkout(|f| {
        f.ok("run 'rm src/main'; run true");
        for (answer, status, left) in [("", 125, 2), ("n", 125, 2), ("y", 0, 1)] {
            let ran =
                f.sh(&format!("echo {answer} | script -qec 'inbounds prune --keep 1' /dev/null"));
            assert!(ran.exits(status, "").out.contains("src/main. Go on? [y/N]"));
            assert_eq!(listed(f, "id").len(), left);
        }
    });
}

#[test]
fn what_another_work_tree_still_needs_stays() {
    each_checkout(|f| {
        f.ok("git worktree add -q $W/b; git worktree add -q $W/c; cd $W/c; run 'git commit -qm junk --allow-empty'");
        f.ok("cd $W/b; for n in 1 2 3; do run \"git commit -qm $n --allow-empty\"; done");
        assert_eq!(f.ok("cd /; inbounds prune --keep 1 --all"), "Removed 2 snapshots.");
        let undo = "inbounds undo >&2; git log -1 --format=%s";
        assert_eq!(
            f.ok(&format!("cd $W/b; {undo}; inbounds prune --keep 0 --yes >&2; cd $W/c; {undo}")),
            "2\nfirst"
        );
    });
}

#[test]
fn keeping_none_leaves_no_content() {
    each_checkout(|f| {
        f.ok("run 'echo new >src/main' --watch; inbounds undo; inbounds prune --keep 0 --yes");
        assert_eq!(
            f.ok(&format!("cd {STORE}; ls | cut -d- -f1; find -type f -size +0")),
            "objects"
        );
    });
}

#[test]
fn orphans_are_the_series_whose_root_is_gone_and_it_always_asks() {
    each_checkout(|f| {
        f.ok("run true; mkdir $W/gone; cd $W/gone; echo marker >f; run true; rm -r $W/gone");
        f.sh("inbounds prune --orphans").exits(125, &f.expand("the snapshots of $W/gone "));
        f.ok(&format!("inbounds prune --orphans --dry-run --yes; grep -rqx marker {STORE}"));
        assert_eq!(
            f.ok(&format!("inbounds prune --orphans --yes >&2; ls {STORE} | cut -d- -f1; grep -rx marker {STORE} | wc -l")),
            "objects\nroot\n0"
        );
        assert_eq!(listed(f, "id").len(), 1);
    });
}

#[test]
fn it_asks_when_something_else_has_taken_the_place_of_a_file_or_a_repository() {
    let anew = "rm -rf .git || true; git init -q --template=";
    for (damage, lost) in [("rm src/main; mkdir src/main", "src/main"), (anew, ".git")] {
        one_checkout(|f| {
            f.ok(&format!("run '{damage}'; run true"));
            f.sh("inbounds prune --keep 1").exits(125, &f.expand(&format!("copy of $R/{lost};")));
        });
    }
}

#[test]
fn it_keeps_the_snapshot_of_a_run_that_is_going_on() {
    one_checkout(|f| {
        let said = f.ok("run 'touch a; until test -e b; do sleep 0.01; done' &
            until test -e a; do sleep 0.01; done; run true; inbounds prune --keep 1; touch b; wait $!");
        assert_eq!(said, "Nothing to remove.");
        assert_eq!(f.ok("inbounds prune --keep 1"), "Removed 1 snapshot.");
    });
}
