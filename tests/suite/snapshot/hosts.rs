//! Snapshots on other file systems, and with or without Landlock.

use super::*;

/// Gives the output of a script that runs in a new file system, which `mount` puts at `$O`.
fn on_file_system(f: &Fixture, kind: &str, mount: &str, script: &str) -> Option<String> {
    f.ok(&format!("truncate -s 320M $W/image; mkfs.{kind} $W/image"));
    let ran = with_own_mounts(
        f,
        &format!(
            "device=$(losetup --find --show $W/image) || exit 77; trap 'losetup -d $device' EXIT
            rm -r $O/*; {mount} $device $O >&2 || exit 77; trap 'cd /; umount $O; losetup -d $device' EXIT
            mkdir $O/root; cd $O/root; {script}"
        ),
    );
    have(kind, ran.status.code() != Some(77)).then(|| ran.exits(0, "").out)
}

#[test]
fn content_is_cloned_where_the_file_system_can() {
    let script = "used() { sync -f .; df -k --output=used . | tail -n 1; }
        head -c 8M /dev/urandom >data; cp data $W/data; before=$(used)
        inbounds --here --snapshot $O/saved -- sh -c 'echo changed | dd of=data conv=notrunc 2>/dev/null'
        echo $(($(used) - before)); inbounds export $O/saved/*/*Z $W/copy; cmp $W/data $W/copy/data";
    for kind in ["btrfs", "xfs"] {
        if have_programs(&[&format!("mkfs.{kind}")]) {
            as_root(&["full"], |f| {
                if let Some(added) = on_file_system(f, kind, "mount", script) {
                    assert!(added.parse::<i64>().unwrap() < 2048, "{added} KiB on {kind}");
                }
            });
        }
    }
}

#[test]
fn a_rename_that_changes_only_the_case_is_taken_back() {
    if !have_programs(&["mkfs.exfat", "mount.exfat-fuse"]) {
        return;
    }
    let script = "mkdir Docs; echo text | tee Readme.md Docs/page >/dev/null; test -e README.MD
        inbounds --here --snapshot $W/saved --watch -- sh -ec '
            mv Readme.md x; mv x README.md; mv Docs x; mv x docs'
        echo *; inbounds undo --store $W/saved >&2; echo *; cat Readme.md Docs/page";
    as_root(&["full"], |f| {
        if let Some(said) = on_file_system(f, "exfat", "mount.exfat-fuse", script) {
            assert_eq!(said, "README.md docs\nDocs Readme.md\ntext\ntext");
        }
    });
}

#[test]
fn the_objects_are_written_by_confined_threads_of_another_process() {
    if !have_programs(&["strace"]) || !have("Landlock ABI 2", abi() >= 2) {
        return;
    }
    unprivileged(|f| {
        let calls = "-e trace=execve,landlock_restrict_self,/^clone,fsync";
        f.ok(&format!("strace -f -y -o $W/calls {calls} {SAVE} -- true"));
        let calls = f.read("$W/calls");
        let line = |words: &str| calls.lines().find(|line| line.contains(words)).unwrap();
        let caller = |words: &str| line(words).split(' ').next().unwrap();
        let (confined, writer) = (caller("landlock_restrict_self"), caller("/.partial/"));
        let start = calls.lines().find(|line| line.ends_with(&format!("= {writer}")));
        assert!(writer == confined || start.unwrap().starts_with(confined), "{calls}");
        assert_ne!(confined, caller("execve"));
    });
}

#[test]
fn a_host_without_landlock_still_gets_snapshots() {
    each_mode(&["mounts"], |f| {
        let refusal = without::calls(&[libc::SYS_landlock_create_ruleset], libc::ENOSYS);
        f.ok(&format!("{refusal} {SAVE} -- rm src/main"));
        assert_eq!(within(f, &last_saved(f), "cat src/main"), "code");
    });
}
