//! Stores that earlier releases wrote. The scripts in `tests/fixtures` show what their runs did.

use super::*;
use crate::snapshot::kill_at_many_points;

const MADE_IN: &str = "/var/tmp/inbounds-fixture";
const FIRST_RELEASE: &[u8] = include_bytes!("../../fixtures/store-0.1.0.tar.gz");
const VERSION_1: &[u8] = include_bytes!("../../fixtures/store-1.tar.gz");
const VERSION_2: &[u8] = include_bytes!("../../fixtures/store-2.tar.gz");

/// The name of a tree's series ends in this FNV-1a hash of its path.
fn hash(path: &str) -> String {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", path.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}

/// Unpacks the checkouts `$W/main` and `$W/linked` and their store, as if they had been made here.
/// `$W/pristine` is a copy of the store.
fn unpack(f: &Fixture, archive: &[u8]) {
    f.write("$W/archive", archive);
    // In version 2, a checksum or a hash covers each file.
    let editable = if archive == VERSION_2 { "" } else { "store" };
    f.ok(&format!(
        "cd $W; tar -xpzf archive --no-same-owner
        grep -rl {MADE_IN} main linked {editable} | xargs sed -i s,{MADE_IN},$W,g
        mkdir -p {STORE}; test ! -e store/objects-0 || mv store/objects-0 {STORE}/objects-$(id -u)"
    ));
    for (name, tree) in [("main", "main"), ("linked", "linked"), ("main.git", "main/.git")] {
        let [old, new] = [MADE_IN, "$W"].map(|top| hash(&f.expand(&format!("{top}/{tree}"))));
        f.ok(&format!(
            "cd $W/store; test ! -e {name}-{old} || mv {name}-{old} {STORE}/{name}-{new}"
        ));
    }
    f.ok(&format!("cp -a {STORE} $W/pristine"));
}

fn with_store(archive: &[u8], test: impl Fn(&Fixture)) {
    each_checkout(|f| {
        unpack(f, archive);
        test(f);
    });
}

/// One field of each element of a list that a subcommand gives for `$W/main`.
fn of_main(f: &Fixture, subcommand: &str, key: &str) -> String {
    let answer = f.json(&format!("inbounds {subcommand} --json --root $W/main"));
    let fields = answer[subcommand].as_array().unwrap().iter().map(|it| it[key].to_string());
    fields.collect::<Vec<String>>().join(" ").replace('"', "")
}

const LOOK: &str = "git log -1 --format=%s; git status -s; git fsck --no-dangling >&2";

#[test]
fn every_old_snapshot_keeps_its_name_its_files_and_its_list_of_what_was_left_out() {
    for (archive, count) in [(FIRST_RELEASE, "7"), (VERSION_1, "10")] {
        with_store(archive, |f| {
            let compared = f.ok(&format!(
                r#"describe() {{ cd $1; find -type d -printf '%p %m\n' -o -printf '%p %y %m %T@ %l\n' \
                    -type f -exec cksum {{}} + | sort; }}
                cd $W/pristine
                for name in $(find * -maxdepth 1 -type d -name '2*'); do
                    inbounds export {STORE}/$name $W/copies/$name
                    test "$(describe $name)" = "$(describe $W/copies/$name)"
                    test "$(sort ${{name%Z*}}Z.left-out)" = "$(tail -n +3 {STORE}/$name | grep -v /var/tmp | sort)"
                    echo $name
                done | wc -l"#
            ));
            assert_eq!(compared, count);
            let old =
                "-type d -o -name '*.left-out' -o -name .record -o -name .runs -o -name .ledger";
            assert_eq!(f.ok(&format!("cd {STORE}; find main* linked* -mindepth 1 {old}")), "");
        });
    }
}

#[test]
fn the_first_releases_latest_run_is_undone_and_what_it_left_out_is_spared() {
    with_store(FIRST_RELEASE, |f| {
        assert_eq!(of_main(f, "runs", "number"), "1 2 3");
        let listing = f.json("inbounds snapshots --json --root $W/main");
        assert_eq!(listing["snapshots"][0]["commit"], f.ok("git -C $W/main rev-parse HEAD"));
        assert_eq!(changed_paths(f, "--root $W/main"), [".envrc", "src/main"]);
        let undo = format!("cd $W/main; inbounds undo >&2; {LOOK}; cat node_modules/m");
        assert_eq!(f.ok(&undo), "good\nmodule");
    });
}

#[test]
fn which_git_directory_goes_with_a_snapshot_of_the_first_release_is_not_guessed() {
    with_store(FIRST_RELEASE, |f| {
        let ran = f.sh(&format!("cd $W/linked; inbounds undo >&2; cat src/main; {LOOK}"));
        assert_eq!(ran.exits(0, "so only the files count").out, "mine\nfirst\n M src/main");
    });
}

#[test]
fn old_series_are_pruned_without_losing_a_last_copy() {
    for archive in [FIRST_RELEASE, VERSION_1] {
        with_store(archive, |f| {
            assert_eq!(f.ok("inbounds prune --orphans"), "Nothing to remove.");
            f.sh("cd $W/main; inbounds prune --keep 1").exits(125, &f.expand("$W/main/.env"));
            f.sh("inbounds prune --keep 1 --all").exits(125, "/.env");
            f.ok("inbounds prune --keep 1 --all --yes");
            assert_eq!(f.ok("cd $W/linked; inbounds undo >&2; cat src/main"), "mine");
        });
    }
}

#[test]
fn version_1_keeps_its_kinds_runs_and_findings_and_new_runs_follow() {
    with_store(VERSION_1, |f| {
        assert_eq!(
            of_main(f, "snapshots", "kind"),
            "launch checkpoint launch backup launch checkpoint"
        );
        assert_eq!(of_main(f, "runs", "program"), "sh sh sh");
        let first = differences(f, "inbounds diff --json --run 1 --root $W/main");
        assert_eq!(first["discarded"][0], f.expand("$HOME/PLAN.md"));
        f.ok("cd $W/main; run 'rm .envrc'; inbounds undo; test -e .envrc");
        assert_eq!(of_main(f, "runs", "number"), "1 2 3 4");
    });
}

#[test]
fn version_1_gives_back_a_set_id_bit_and_a_linked_work_trees_commit() {
    with_store(VERSION_1, |f| {
        let undo =
            "cd $W/main; inbounds undo --run 1 .env tool >&2; cat .env target/app; stat -c %a tool";
        assert_eq!(f.ok(undo), "key\nbuilt\n4755");
        assert_eq!(f.ok(&format!("cd $W/linked; inbounds undo >&2; {LOOK}")), "mine");
    });
}

#[test]
fn what_version_1_did_not_save_is_left_alone() {
    with_store(VERSION_1, |f| {
        let notes = f.path("$W/main/notes");
        rustix::fs::setxattr(&notes, "user.mine", b"x", rustix::fs::XattrFlags::empty()).unwrap();
        f.ok("ln $W/main/notes $W/second-name");
        assert_eq!(changed_paths(f, "--root $W/main"), [".envrc", "src/main"]);
        f.ok("cd $W/main; inbounds undo; test notes -ef $W/second-name");
        assert_eq!(rustix::fs::getxattr(&notes, "user.mine", &mut [0; 9]), Ok(1));
    });
}

/// The store is as a migration without an interruption left it.
const IS_AS_CONVERTED: &str = "diff -r -x .record $W/converted ~/.local/state/inbounds/snapshots";

#[test]
fn a_migration_that_is_killed_at_any_point_goes_on() {
    if !have_programs(&["strace", "taskset"]) {
        return;
    }
    one_checkout(|f| {
        unpack(f, VERSION_1);
        // The linked work tree's series needs that of its git directory.
        let migrate = "inbounds prune --orphans";
        f.ok(&format!(
            "rm -r {STORE}/main-* $W/pristine/main-*; {migrate}; cp -a {STORE} $W/converted"
        ));
        let reset = format!("rm -rf {STORE}; cp -a $W/pristine {STORE}");
        let kills =
            kill_at_many_points(f, &reset, migrate, &format!("{migrate}; {IS_AS_CONVERTED}"));
        assert!(kills > 20, "{kills}");
    });
}

#[test]
fn a_migration_that_runs_out_of_room_loses_nothing_and_goes_on() {
    as_root(&["full"], |f| {
        unpack(f, VERSION_1);
        f.write(
            "$W/script",
            format!(
                "inbounds snapshots --all >&2; cp -a {STORE} $W/converted
                mount -t tmpfs tmpfs {STORE}; cp -a $W/pristine/. {STORE}
                for room in 0 8 40 80 120 160; do
                    mount -o remount,size=$(($(df -k --output=used {STORE} | tail -n 1) + room))k {STORE}
                    inbounds snapshots --all 2>&1 | grep -c 'No space left.*the next command goes on' || true
                done
                mount -o remount,size=20m {STORE}; inbounds snapshots --all >&2; {IS_AS_CONVERTED}"
            ),
        );
        let failures = f.ok("unshare -m sh -e $W/script");
        assert!(failures.starts_with("1\n1\n1\n1"), "{failures}");
    });
}

#[test]
fn an_old_snapshot_without_its_list_is_not_taken_for_whole() {
    with_store(VERSION_1, |f| {
        f.ok(&format!("rm $(ls {STORE}/main-*/*.left-out | head -n 1)"));
        let ran =
            f.sh("inbounds undo --root $W/main").exits(125, "what the snapshot lacks is unknown");
        // Other checkouts are not held up meanwhile.
        assert_eq!(
            f.ok("run 'touch new'; run true; inbounds prune --keep 1"),
            "Removed 1 snapshot."
        );
        f.ok(&format!("cat {STORE}/main-*/*.old/.env; mv {STORE}/main-*/*.old $W/rescued"));
        assert!(ran.err.contains(".old out of the store"), "{ran:?}");
        assert_eq!(of_main(f, "runs", "program"), "sh sh");
        assert_eq!(f.ok("cd $W/main; inbounds undo >&2; git log -1 --format=%s"), "first");
    });
}

#[test]
fn version_2_opens_whole() {
    with_store(VERSION_2, |f| {
        let first = f.ok(&format!("ls {STORE}/main-*/*Z | head -n 1"));
        let look =
            "cat .env; readlink link; yes | head -c 300000 | cmp - large; git log --format=%s";
        assert_eq!(
            f.ok(&format!("inbounds export {first} $W/a; cd $W/a; {look}")),
            "key\nsrc\nfirst"
        );
        let linked = format!(
            "inbounds export $(ls {STORE}/linked-*/*Z | tail -n 1) $W/b {MADE_IN}/main/.git
            git --git-dir $W/b{MADE_IN}/main/.git log --format=%s linked"
        );
        assert_eq!(f.ok(&linked), "mine\nfirst");

        // The unpacked checkout is another directory, so it gets the runs only without this record.
        f.sh("inbounds undo --root $W/main").exits(125, "another directory");
        f.ok(&format!("rm {STORE}/main-*/.checkout"));
        assert_eq!(
            of_main(f, "snapshots", "kind"),
            "launch checkpoint launch backup launch checkpoint"
        );
        assert_eq!(of_main(f, "runs", "status"), "0 null 0");
        let fetch =
            format!("inbounds export --discarded --run 1 $W/c; cat $W/c{MADE_IN}/home/PLAN.md");
        assert_eq!(f.ok(&format!("cd $W/main; {fetch}")), "plan");
        assert_eq!(
            f.ok("cd $W/main; inbounds undo >&2; cat src/main notes; git log --format=%s"),
            "code\nmine\nfirst"
        );
    });
}

#[test]
fn a_run_that_the_earlier_release_adds_to_a_converted_series_counts() {
    with_store(VERSION_1, |f| {
        assert_eq!(of_main(f, "runs", "number"), "1 2 3");
        f.ok(&format!(
            "cd $W/pristine/main-*; series={STORE}/${{PWD##*/}}; first=$(ls -d *Z | head -1)
            later=$(date -u +%Y-%m-%dT%H-%M-%S.000Z -d '1 year')
            cp -a $first $series/$later; cp $first.left-out $series/$later.left-out
            cp .record $series"
        ));
        assert_eq!(of_main(f, "runs", "number"), "1 2 3 4");
        f.ok("cd $W/main; inbounds snapshots; inbounds prune --keep 1 --yes");
        assert_eq!(of_main(f, "runs", "number"), "4");
    });
}
