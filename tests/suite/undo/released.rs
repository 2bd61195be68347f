//! Stores that version 0.1.0 wrote, and that version in a store of ours.

use super::*;

/// The name that version 0.1.0 gives a tree's series ends in this FNV-1a hash of its path.
fn hash(path: &str) -> String {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", path.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}

/// Unpacks the checkouts `$W/main` and `$W/linked` and their store, as if they had been made here.
/// `tests/fixtures/store-0.1.0.sh` shows what the runs did.
fn with_released_store(test: impl Fn(&Fixture)) {
    const MADE_IN: &str = "/var/tmp/inbounds-fixture";
    each_checkout(|f| {
        f.write("$W/archive", include_bytes!("../../fixtures/store-0.1.0.tar.gz"));
        f.ok(&format!(
            "cd $W; tar -xpzf archive --no-same-owner; grep -rl {MADE_IN} main linked store | xargs sed -i s,{MADE_IN},$W,
            mkdir -p {STORE}"
        ));
        for (name, tree) in [("main", "main"), ("linked", "linked"), ("main.git", "main/.git")] {
            let [old, new] = [MADE_IN, "$W"].map(|top| hash(&f.expand(&format!("{top}/{tree}"))));
            f.ok(&format!("mv $W/store/{name}-{old} {STORE}/{name}-{new}"));
        }
        test(f);
    });
}

#[test]
fn its_snapshots_are_listed_and_compared() {
    with_released_store(|f| {
        let listing = f.json("inbounds snapshots --json --root $W/main");
        assert_eq!(column(&listing["snapshots"], "kind", |_| true), ["launch"; 3]);
        assert_eq!(listing["snapshots"][0]["commit"], f.ok("git -C $W/main rev-parse HEAD"));
        assert_eq!(f.ok("inbounds snapshots --all | grep -c 'not recorded'"), "3");
        assert_eq!(changed_paths(f, "--root $W/main"), [".envrc", "src/main"]);
    });
}

#[test]
fn its_latest_run_is_undone_and_what_it_left_out_is_spared() {
    with_released_store(|f| {
        let look = "git log -1 --format=%s; git status -s; cat node_modules/m";
        assert_eq!(f.ok(&format!("cd $W/main; inbounds undo >&2; {look}")), "good\nmodule");
    });
}

#[test]
fn a_launch_that_saved_only_the_git_directory_is_found() {
    with_released_store(|f| {
        let look = "git log -1 --format=%s; git status -s; git fsck >&2";
        assert_eq!(f.ok(&format!("cd $W/linked; inbounds undo >&2; {look}")), "mine");
    });
}

#[test]
fn its_series_are_pruned_without_losing_a_last_copy_or_a_needed_repository() {
    with_released_store(|f| {
        assert_eq!(f.ok("inbounds prune --orphans"), "Nothing to remove.");
        f.sh("cd $W/main; inbounds prune --keep 1").exits(125, &f.expand("copy of $W/main/.env;"));
        f.sh("inbounds prune --keep 1 --all").exits(125, "/.env;");
        assert_eq!(f.ok("inbounds prune --keep 1 --all --yes"), "Removed 3 snapshots.");
        assert_eq!(f.ok("cd $W/linked; inbounds undo >&2; git log -1 --format=%s"), "mine");
    });
}

#[test]
fn a_launch_builds_on_its_snapshots() {
    with_released_store(|f| {
        f.ok("cd $W/main; run 'rm .envrc'; inbounds undo; test -e .envrc");
        assert_eq!(
            f.ok(&format!("stat -c %h $(ls -d {STORE}/main-*/*Z | tail -1)/.gitignore")),
            "5"
        );
    });
}

#[test]
fn the_last_name_that_ends_in_z_is_still_the_state_before_the_last_run() {
    one_checkout(|f| {
        let last = format!("cat $(ls -d {STORE}/*/*Z | tail -1)/src/main");
        assert_eq!(f.ok(&format!("run 'echo 1 >src/main' --watch; {last}")), "code");
        assert_eq!(f.ok(&format!("run 'echo 2 >src/main' --watch; {last}")), "1");
        assert_eq!(f.ok(&format!("echo 3 >src/main; inbounds undo >&2; {last}")), "1");
    });
}

#[test]
#[ignore = "needs INBOUNDS_TEST_RELEASE, the path of a binary that was built from commit 786764d"]
fn the_released_binary_and_this_one_take_turns_in_one_store() {
    let release = PathBuf::from(std::env::var_os("INBOUNDS_TEST_RELEASE").unwrap());
    each_checkout(|f| {
        install(&release, &f.path("$W/bin/released"));
        f.ok("! released --help | grep -e --watch; git worktree add -q $W/b");
        let old = format!(
            "old() {{ released --root $PWD --preset git --snapshot {STORE} -- sh -ec \"$1\"; }}"
        );
        for tree in ["$R", "$W/b"] {
            let step = |script: &str| {
                let ran = f.sh(&format!("{old}; cd {tree}; {script}")).exits(0, "");
                assert!(
                    ran.err.lines().all(|line| line.contains("to reverse this undo")),
                    "{ran:?}"
                );
                f.ok(&format!("cd {tree}; cat src/main; git log -1 --format=%s"))
            };
            step(
                "run 'echo 1 >src/main; git commit -qam 1' --watch; echo 2 >src/main; inbounds undo",
            );
            // The store has a launch, a checkpoint, a backup and the records.
            assert_eq!(step("echo 3 >src/main; old 'echo 4 >src/main; git commit -qam 4'"), "4\n4");
            assert_eq!(step("inbounds undo"), "3\nfirst");
            // Only the repository has changed when the released binary starts.
            step("run 'git commit -qam 5'; old 'git commit -qm 6 --allow-empty'");
            assert_eq!(step("inbounds undo"), "3\n5");
            assert_eq!(step("inbounds prune --keep 1; old 'rm src/main'; inbounds undo"), "3\n5");
        }
    });
}
