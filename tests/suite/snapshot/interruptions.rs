//! Kills, power cuts and full disks.

use super::*;

/// Every snapshot in the store has all its objects.
const ALL_ARE_WHOLE: &str =
    "for snapshot in $(find $W/saved -name '2*Z' -o -name '*.checkpoint'); do
    rm -rf $W/copy; inbounds export $snapshot $W/copy; done";

const RESET: &str = "rm -rf $W/saved; cp -a $W/pristine $W/saved";

#[test]
fn a_launch_that_is_killed_at_any_point_leaves_only_whole_snapshots() {
    if !have_programs(&["strace", "taskset"]) {
        return;
    }
    unprivileged(|f| {
        save(f);
        f.ok("cp -a $W/saved $W/pristine; echo new >src/main; seq 60000 >conf/large");
        let check = format!(
            "{ALL_ARE_WHOLE}; ib --snapshot $W/saved -- true; rm -r $W/copy
            inbounds export $(ls $W/saved/*/*Z | tail -n 1) $W/copy; diff -r -x hooks . $W/copy
            test -z \"$(find $W/saved -name '.partial*')\""
        );
        let kills =
            kill_at_many_points(f, RESET, "inbounds --here --snapshot $W/saved -- true", &check);
        assert!(kills > 12, "{kills}");
    });
}

#[test]
fn a_prune_that_is_killed_at_any_point_leaves_only_whole_snapshots_and_runs() {
    if !have_programs(&["strace", "taskset"]) {
        return;
    }
    unprivileged(|f| {
        f.ok("for n in 1 2 3; do ib --snapshot $W/saved --watch -- sh -c \"echo old$n >src/main\"; echo $n >conf/app; done
            echo new >src/main; ib --snapshot $W/saved -- true; cp -a $W/saved $W/pristine");
        let prune = "inbounds prune --store $W/saved --keep 1 --yes";
        let check = format!(
            "{ALL_ARE_WHOLE}; inbounds runs --store $W/saved; {prune}
            test \"$(grep -rhx -e 'old.' -e new $W/saved)\" = new"
        );
        let kills = kill_at_many_points(f, RESET, prune, &check);
        assert!(kills > 6, "{kills}");
    });
}

#[test]
fn prune_frees_what_a_killed_first_launch_left() {
    each_user(|f| {
        f.ok("seq 40000 >large");
        let ran = f.sh(&format!("ulimit -c 0; ulimit -f 100; exec {SAVE} -- echo started"));
        assert_eq!(ran.exits(125, "was killed by SIGXFSZ").out, "");
        f.ok("test -d $W/saved/*/.partial; inbounds prune --store $W/saved --orphans");
        assert_eq!(f.ok("find $W/saved -type f -size +0"), "");
    });
}

#[test]
fn the_objects_and_then_the_snapshot_reach_the_disk_before_the_command_starts() {
    if !have_programs(&["strace"]) {
        return;
    }
    unprivileged(|f| {
        save(f);
        let steps = |change: &str| {
            f.ok(&format!(
                r"{change}; strace -f -y -o $W/calls -e trace=syncfs,fsync,/^rename,execve {SAVE} -- /bin/true
                sed -nE -e 's/.*(fsync|syncfs)\(.*partial.*/\1-content/p' -e 's/.*rename.*partial.*/name-objects/p' \
                    -e 's/.*(fsync|syncfs)\(.*objects-.*/\1-names/p' -e 's/.*fsync\(.*Z.new.*/fsync-snapshot/p' \
                    -e 's/.*rename.*Z.new.*/name-snapshot/p' -e 's/.*fsync\(.*/fsync-series/p' \
                    -e 's/.*execve\(..bin.true.*/start/p' $W/calls | uniq | xargs"
            ))
        };
        let rest = "fsync-snapshot name-snapshot fsync-series start";
        assert_eq!(
            steps("echo new >src/main"),
            format!("fsync-content name-objects fsync-names {rest}")
        );
        assert_eq!(
            steps("seq 300 | split -l 1"),
            format!("syncfs-content name-objects syncfs-names {rest}")
        );
    });
}

#[test]
fn a_full_disk_stops_the_launch_and_loses_nothing() {
    as_root(&["full"], |f| {
        let script = format!(
            "mount -t tmpfs -o size=256k tmpfs $W/saved; {SAVE} -- true; before=$(find $W/saved | sort)
             seq 200000 >large; {SAVE} -- echo started || echo $?
             test \"$before\" = \"$(find $W/saved | sort)\"
             rm large; cat /dev/zero >$W/saved/fill || true; {SAVE} -- cat src/main"
        );
        // An unchanged tree needs no room.
        let ran = with_own_mounts(f, &script);
        assert_eq!(ran.exits(0, "No space left on device; remove old snapshots").out, "125\ncode");
    });
}

#[test]
fn a_full_disk_does_not_damage_the_record_of_runs_and_prune_makes_room() {
    as_root(&["full"], |f| {
        // The record ends a few bytes before the end of its last block.
        let script = format!(
            "mount -t tmpfs -o size=2m tmpfs $W/saved; seq 100000 >large; {SAVE} -- rm large
             {SAVE} --watch -- touch new; log=$(echo $W/saved/*/.log)
             yes '' | head -c $(($(getconf PAGESIZE) - 20 - $(wc -c <$log))) >>$log
             cat /dev/zero >$W/saved/fill || true; {SAVE} -- true
             inbounds prune --store $W/saved --keep 2 --yes >&2
             inbounds undo --store $W/saved >&2; ls"
        );
        assert_eq!(with_own_mounts(f, &script).exits(0, "cannot record this run").out, "conf\nsrc");
    });
}
