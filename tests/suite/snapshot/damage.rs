//! A store that has been damaged, or that a newer release has written.

use super::*;

#[test]
fn any_one_damaged_or_missing_file_gives_an_error_or_the_right_result() {
    unprivileged(|f| {
        f.ok("rm -r .git; yes | head -c 300000 >large; cp -a . $W/before
            ib --snapshot $W/saved --watch -- sh -c 'rm -r src large; echo new >new'
            cp -a . $W/after; cp -a $W/saved $W/pristine");
        let (mut random, mut refusals) = (Random(0xda3a6e), 0);
        let files = f.ok("find $W/saved -type f -size +0 | sort");
        for (file, is_removed) in files.lines().flat_map(|it| [(it, false), (it, true)]) {
            f.ok("rm -rf ./* $W/saved $W/copy; cp -a $W/after/. .; cp -a $W/pristine $W/saved");
            let snapshot = f.ok("ls $W/saved/*/*Z");
            let mut bytes = std::fs::read(file).unwrap();
            let at = random.below(bytes.len());
            match random.below(3) {
                _ if is_removed => std::fs::remove_file(file).unwrap(),
                0 => f.write(file, &bytes[..at]),
                _ => {
                    bytes[at] ^= 1 << random.below(8);
                    f.write(file, bytes);
                }
            }
            for (command, if_done, if_refused) in [
                ("inbounds undo --store $W/saved", "diff -r . $W/before", "diff -r . $W/after"),
                (
                    &format!("inbounds export {snapshot} $W/copy"),
                    "diff -r $W/copy $W/before",
                    "test ! -e $W/copy",
                ),
            ] {
                let (ran, context) = (f.sh(command), format!("# {file}, removed: {is_removed}"));
                if ran.status.success() {
                    f.ok(&format!("{if_done} {context}"));
                } else {
                    ran.exits(125, "inbounds: ");
                    f.ok(&format!("{if_refused} {context}"));
                    refusals += 1;
                }
            }
        }
        assert!(refusals > 20, "{refusals}");
    });
}

#[test]
fn damage_that_has_been_found_is_not_carried_on() {
    for damage in ["rm $object", "echo edit >$object", "truncate -s 2 $object"] {
        unprivileged(|f| {
            let_times_settle();
            let snapshot = save(f);
            f.ok(&format!("object=$(grep -rlx code $W/saved); {damage}"));
            let id = snapshot.rsplit_once('/').unwrap().1;
            let ran = f.sh(&format!("inbounds export {snapshot} $W/copy"));
            ran.exits(125, "the store is damaged").exits(125, id);
            assert_has_the_root(f, &save(f), damage);
        });
    }
}

#[test]
fn a_launch_goes_on_after_damage_to_what_it_would_build_on() {
    for damage in [
        "truncate -s 60 */.cache",
        "truncate -s 60 */2*Z",
        "rm */2*Z",
        "rm -r objects-*",
        "rm $(grep -rl ' main$')",
    ] {
        unprivileged(|f| {
            let_times_settle();
            save(f);
            f.ok(&format!("touch src/new; cd $W/saved; {damage}"));
            assert_has_the_root(f, &save(f), damage);
        });
    }
}

#[test]
fn prune_frees_nothing_while_it_cannot_tell_what_a_snapshot_needs() {
    unprivileged(|f| {
        let snapshot = save(f);
        f.ok(&format!("cp {snapshot} $W/whole; echo >>{snapshot}"));
        f.sh("inbounds prune --store $W/saved --orphans")
            .exits(125, &format!("{snapshot} is damaged"));
        f.ok(&format!("cp $W/whole {snapshot}"));
        assert_has_the_root(f, &snapshot, "");
    });
}

#[test]
fn a_newer_version_is_refused() {
    unprivileged(|f| {
        let snapshot = save(f);
        f.ok("sed -i 's/^inbounds 2 /inbounds 3 /' $W/saved/*/2*Z $W/saved/*/.log $W/saved/*/.checkout");
        let before = crate::common::snapshot(&f.path("$W/saved"));
        let words = "was written by a newer inbounds";
        f.rejects(SAVE, words);
        for command in ["undo", "diff", "runs", "snapshots --all", "prune --keep 0 --all --yes"] {
            f.sh(&format!("inbounds {command} --store $W/saved")).exits(125, words);
        }
        f.sh(&format!("inbounds export {snapshot} $W/copy")).exits(125, words);
        assert_eq!(crate::common::snapshot(&f.path("$W/saved")), before);
    });
}
