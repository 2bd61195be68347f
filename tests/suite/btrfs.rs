//! Overlays on btrfs, where files in different subvolumes have the same inode number.
#![cfg(target_os = "linux")]

use crate::common::*;

#[test]
fn files_in_different_subvolumes_do_not_pass_for_one() {
    if !have_programs(&["mkfs.btrfs", "btrfs"]) {
        return;
    }
    as_root(&["full"], |f| {
        f.ok("truncate -s 120M $W/image; mkfs.btrfs -q $W/image");
        let can_mount = f.sh("unshare -m mount -o loop $W/image $O").status.success();
        if !have("btrfs", can_mount && kernel_has_overlays()) {
            return;
        }
        // The snapshots are more than the kernel lists in one answer.
        f.write(
            "$W/script",
            r#"mount -o loop $W/image $O; cd $O; mkdir -p top/way top/many; cd top
            for name in ../elsewhere one way/two way/two/inner; do
                btrfs -q subvolume create $name; echo $name >$name/file
            done
            for n in $(seq 260); do btrfs -q subvolume snapshot one many/$n; done
            chown -R 1:1 .; chown 1:1 $R; files='one/file way/two/file way/two/inner/file many/*/file'
            for user in '' 'setpriv --reuid 1 --regid 1 --clear-groups'; do
                $user ib --overlay $O/top -- sh -ec "stat -c %d:%i $files | sort -u | wc -l
                    cp one/file way/two/inner/file; cat way/two/inner/file"
            done
            stat -c %i $files | sort -u | wc -l; cat way/two/inner/file"#,
        );
        assert_eq!(f.ok("unshare -m sh -e $W/script"), "263\none\n263\none\n1\nway/two/inner");
    });
}
