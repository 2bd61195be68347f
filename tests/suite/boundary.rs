//! With no flags, nothing outside the root changes. These need only `sh`, so that they also run on
//! the other kernels in `tests/vm`.
#![cfg(target_os = "linux")]

use crate::common::*;

/// Each operation uses different names in the directory `D`, which `furnish` makes.
const CHANGES: &[&str] = &[
    "create D/new",
    "openat2 D/new2",
    "overwrite D/a",
    "append D/b",
    "truncate D/c",
    "open-truncate D/d",
    "open-3-truncate D/e",
    "unlink D/f",
    "mkdir D/new3",
    "rmdir D/empty",
    "symlink D/new4",
    "mkfifo D/new5",
    "bind D/new6",
    "rename D/g D/new7",
    "exchange D/h D/i",
    "link D/j D/new8",
    "at D create new9",
    "thread create D/new10",
];
const METADATA: &[&str] = &["chmod D/k", "fchmod D/l", "chown D/m", "utime D/n", "xattr D/o"];

fn furnish(f: &Fixture, directory: &str) {
    f.ok(&format!("mkdir -p {directory}/empty; cd {directory}; for f in a b c d e f g h i j k l m n o; do echo $f$f >$f; done"));
}

/// The operations that the fixture's mode guards, aimed at `directory`.
fn operations(f: &Fixture, directory: &str) -> Vec<String> {
    furnish(f, directory);
    let metadata = if f.mode == "landlock" { &[] } else { METADATA };
    CHANGES.iter().chain(metadata).map(|op| format!("op {}", op.replace('D', directory))).collect()
}

/// Before ABI 3, Landlock does not guard truncation, so a filter refuses it in mode landlock. The
/// filter cannot read the flags of `openat2`, and answers that the call does not exist.
fn errnos(f: &Fixture, operation: &str) -> &'static [&'static str] {
    if f.mode == "landlock" && operation.contains("openat2") && abi() < 3 {
        &["ENOSYS"]
    } else {
        REFUSALS
    }
}

#[test]
fn every_change_outside_is_refused() {
    each_mode(MODES, |f| {
        for op in operations(f, "$O") {
            f.refuses_with(errnos(f, &op), "ib", "$O", &op);
        }
    });
}

#[test]
fn every_change_outside_is_refused_to_a_grandchild() {
    each_mode(MODES, |f| {
        for op in operations(f, "$O") {
            f.refuses_with(
                errnos(f, &op),
                "ib",
                "$O",
                &format!(r#"sh -c 'sh -c "{op}; true"; true'"#),
            );
        }
    });
}

#[test]
#[should_panic(expected = "ENOENT, and not one of")]
fn a_misspelt_path_does_not_pass_for_a_refusal() {
    Fixture::new(None, "full").refuses("env", "$O", "op create $O/misspelt/new");
}

#[test]
fn every_change_inside_works() {
    each_mode(MODES, |f| {
        for (directory, wrap) in
            [("child", "OP"), ("grandchild", r#"sh -c 'sh -c "OP; true"; true'"#)]
        {
            for op in operations(f, directory) {
                let before = snapshot(&f.path(directory));
                let answer = f.ok(&format!("sleep 0.011; ib -- {}", wrap.replace("OP", &op)));
                // Old Landlock cannot tell where a truncation by name lands, so none is allowed.
                if f.mode == "landlock"
                    && abi() < 3
                    && (op.contains("truncate") || op.contains("openat2"))
                {
                    assert_eq!(answer, if op.contains("openat2") { "ENOSYS" } else { "EACCES" });
                } else {
                    assert_eq!(answer, "ok", "{op}");
                    assert_ne!(snapshot(&f.path(directory)), before, "{op}");
                }
            }
        }
        assert_eq!(
            f.ok("ib -- sh -c 'echo new >src/main; op rename src/main conf/main'; cat conf/main"),
            "ok\nnew"
        );
    });
}

#[test]
fn no_link_or_rename_crosses_the_boundary() {
    each_mode(MODES, |f| {
        // The root is a mount of its own, and nothing is linked or renamed from one mount to another.
        let errnos: &[&str] = if f.mode == "landlock" { &["EXDEV", "EACCES"] } else { &["EXDEV"] };
        f.refuses_with(errnos, "ib", "$O", "op link $O/file linked");
        f.refuses_with(errnos, "ib", "$O", "op exchange src/main $O/file");
        f.refuses_with(errnos, "ib", "$O", "op rename $O/file taken");
        f.refuses_with(errnos, "ib", "$O", "op rename src/main $O/given");
    });
}

#[test]
fn a_symlink_out_of_the_root_grants_nothing() {
    each_mode(MODES, |f| {
        f.ok("ln -s $O out");
        f.refuses("ib", "$O", "op create out/new");
    });
}

#[test]
fn a_directory_whose_name_starts_with_the_roots_is_outside() {
    each_mode(MODES, |f| {
        f.ok("mkdir $R-2");
        f.refuses("ib", "$R-2", "op create $R-2/new");
    });
}

#[test]
fn the_home_directory_is_outside() {
    each_mode(MODES, |f| {
        f.refuses("ib", "$HOME", "op create $HOME/.profile");
    });
}

#[test]
fn a_working_directory_outside_the_root_is_not_granted() {
    each_mode(MODES, |f| {
        f.refuses("cd $O; ib", "$O", "sh -c 'cd $O; op create here'");
    });
}

#[test]
fn an_unnamed_file_cannot_be_made_outside() {
    each_mode(MODES, |f| {
        assert_eq!(f.ok("op tmpfile $O"), "ok");
        assert!(is_refusal(&f.ok("ib -- op tmpfile $O")));
    });
}

#[test]
fn the_hosts_shared_memory_is_untouched() {
    each_mode(MODES, |f| {
        let directory = f.ok("mktemp -d /dev/shm/inbounds-test.XXXXXX");
        // With mounts, the command has an empty /dev/shm of its own.
        let errno = if f.mode == "landlock" { "EACCES" } else { "ENOENT" };
        f.refuses_with(&[errno], "ib", &directory, &format!("op create {directory}/new"));
        std::fs::remove_dir_all(directory).unwrap();
    });
}

#[test]
fn an_outside_fifo_cannot_be_opened_for_writing() {
    each_mode(&["full", "landlock"], |f| {
        assert_eq!(f.ok("mkfifo $O/pipe; ib -- op open $O/pipe; op open $O/pipe"), "EACCES\nok");
    });
}

#[test]
fn a_protected_directory_refuses_every_change() {
    each_mode(&["full", "mounts"], |f| {
        operations(f, ".git/hooks").iter().for_each(|op| f.refuses("ib", ".git/hooks", op));
    });
}

#[test]
fn a_protected_directory_and_its_parent_cannot_be_moved() {
    each_mode(&["full", "mounts"], |f| {
        f.refuses_with(KEPT_IN_PLACE, "ib", ".git", "op rename .git/hooks .git/old");
        f.ok("mv .git/old .git/hooks");
        f.refuses_with(KEPT_IN_PLACE, "ib", ".git", "op rename .git old");
    });
}

#[test]
fn hidden_and_scratch_paths_keep_the_hosts_files() {
    each_mode(&["full", "mounts"], |f| {
        let flags = "ib --hide conf/app --hide $O --write $O/dir --scratch src";
        let script = "cat conf/app; ls $O src; op create src/new; op create $O/dir/new; op create $O/new; op overwrite conf/app";
        assert_eq!(
            f.ok(&format!("{flags} -- sh -c '{script}'")),
            f.expand("$O:\ndir\n\nsrc:\nok\nok\nEROFS\nEROFS")
        );
        assert_eq!(f.ok("cat conf/app; ls src; ls $O/dir"), "setting\nmain\nnew");
    });
}

#[test]
fn an_inherited_working_directory_obeys_the_rules() {
    each_mode(&["full", "mounts"], |f| {
        f.ok("echo hook >.git/hooks/pre-push");
        f.refuses(
            "cd .git/hooks; ib",
            ".git/hooks",
            "sh -c 'test -e pre-push || cd .git/hooks; op create a'",
        );
    });
}

#[test]
fn an_inherited_directory_descriptor_obeys_the_rules() {
    each_mode(&["full", "mounts"], |f| {
        f.refuses("ib", ".git/hooks", "op create /proc/self/fd/7/.git/hooks/b 7<$R");
        f.refuses("ib", "$O", "op create /proc/self/fd/7/../outside/new 7<$R");
    });
}

#[test]
fn an_inherited_file_descriptor_obeys_the_rules() {
    each_mode(&["full", "mounts"], |f| {
        f.ok("echo hook >.git/hooks/pre-push");
        f.refuses("ib", ".git/hooks", "op append /proc/self/fd/0 <.git/hooks/pre-push");
        f.refuses("ib", "$O", "op append /proc/self/fd/0 <$O/file");
        f.refuses("ib", "$O", "op truncate /proc/self/fd/0 <$O/file");
        f.refuses("ib --scratch $O", "$O", "op append /proc/self/fd/0 <$O/file");
        f.refuses("ib --hide conf", "conf", "op append /proc/self/fd/0 <conf/app");
        f.refuses("ib --scratch conf", "conf", "op utime /proc/self/fd/0 <conf/app");
    });
}

#[test]
fn root_cannot_undo_the_mounts() {
    as_root(&["full", "mounts"], |f| {
        let undo = "sh -c 'op unlock .git/hooks; op unlock /; op unmount .git/hooks; op create .git/hooks/x; op create $O/x'";
        let answers = f.ok(&format!("ib -- {undo}"));
        assert!(
            answers.starts_with("EPERM\nEPERM\n") && answers.ends_with("EROFS\nEROFS"),
            "{answers}"
        );
        assert!(!f.path(".git/hooks/x").exists() && !f.path("$O/x").exists());
        // The control: the same call clears the flag of a mount that is not locked.
        let unlocked = "mount --bind .git/hooks .git/hooks; mount -o remount,bind,ro .git/hooks; op create .git/hooks/x; op unlock .git/hooks; op create .git/hooks/x";
        assert_eq!(f.ok(&format!("unshare -Urm sh -ec '{unlocked}'")), "EROFS\nok\nok");
    });
}

#[test]
fn root_reaches_no_sysctl() {
    as_root(MODES, |f| {
        // The host name is the test's own, and is only opened.
        let sysctl = "op open /proc/sys/kernel/hostname";
        assert_eq!(f.ok(&format!("op own-hostname {sysctl}")), "ok");
        assert!(is_refusal(&f.ok(&format!("op own-hostname ib -- {sysctl}"))));
    });
}

#[test]
fn root_reaches_no_disk() {
    as_root(MODES, |f| {
        // No driver answers to the node.
        assert_eq!(f.ok("mknod $O/disk b 60 200; op open $O/disk"), "ENXIO");
        assert_eq!(
            f.ok("ib -- op open $O/disk"),
            if f.mode == "mounts" { "ENXIO" } else { "EACCES" }
        );
        f.sh("ib -- mknod disk b 60 200").exits(1, "not permitted");
        assert!(!f.path("disk").exists());
    });
}

#[test]
fn root_can_work_in_another_users_checkout() {
    as_root(MODES, |f| {
        f.ok("rmdir .git/hooks; chown -R 1000:1000 $R; chmod -R go= $R; ib -- sh -ec 'echo y >src/main; touch new; chown 1234:1234 new'");
        assert_eq!(f.ok("cat src/main; stat -c %u:%g new"), "y\n1234:1234");
        // What inbounds creates there belongs to the checkout's owner, who can then remove it.
        let made = if f.mode == "landlock" { ".inbounds-tmp" } else { ".git/hooks" };
        assert_eq!(f.ok(&format!("stat -c %u {made}")), "1000");
    });
}

#[test]
fn no_new_privs_is_set() {
    each_mode(MODES, |f| {
        assert_eq!(f.ok("ib -- grep NoNewPrivs /proc/self/status"), "NoNewPrivs:\t1")
    });
}

#[test]
fn the_boundary_holds_with_seccomp_and_with_explain() {
    each_mode(MODES, |f| {
        f.refuses("ib --seccomp", "$O", "op create $O/a");
        if cfg!(feature = "complete") {
            f.refuses("ib --explain", "$O", "op create $O/b");
            f.sh("ib --explain -- op rename $O/a $O/c").exits(0, "a (rename by op)");
        }
    });
}

#[test]
fn without_a_terminal_only_seccomp_refuses_typing() {
    each_mode(MODES, |f| {
        // A container's own filter allows this call. Its descriptor is -1, so it types nothing.
        let typing = format!("op syscall {} {}", libc::SYS_ioctl, libc::TIOCSTI);
        assert_ne!(f.ok(&format!("ib -- {typing}")), "EPERM");
        assert_eq!(f.ok(&format!("ib --seccomp -- {typing}")), "EPERM");
    });
}

#[test]
fn what_this_kernel_lacks_is_refused() {
    let f = Fixture::new(None, "auto");
    if forbids_namespaces() {
        f.refuses("ib", "$O", "op create $O/new");
        f.sh("inbounds --check").exits(1, "");
        f.ok("inbounds --check --mode landlock");
        return;
    }
    if !have("namespaces", f.ok("op mount src") == "ok") {
        return;
    }
    for (flags, needed, words) in [
        ("--mode full", 1, "--mode mounts"),
        ("--mode landlock", 1, "cannot use Landlock"),
        ("--isolate signals", 6, "needs Landlock ABI 6"),
        ("--isolate sockets", 9, "needs Landlock ABI 9"),
    ] {
        let launcher = format!("inbounds --root $R {flags}");
        if abi() < needed {
            f.rejects(&launcher, words);
        } else {
            assert_eq!(f.ok(&format!("{launcher} -- echo ran")), "ran");
        }
    }
    f.refuses("ib", "$O", "op create $O/new");
    f.sh("inbounds --check").exits(i32::from(abi() == 0), "");
    f.ok("inbounds --check --mode mounts");
    f.sh("inbounds --check --mode landlock").exits(i32::from(abi() == 0), "");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_runs_and_cannot_truncate_outside() {
    each_mode(MODES, |f| {
        if !have("32-bit calls", f.sh("ulimit -c 0; op i386-getpid").out == "ok") {
            return;
        }
        let writing = libc::O_WRONLY | libc::O_TRUNC;
        assert_eq!(f.ok(&format!("ib -- op path32 5 src/main {writing}; cat src/main")), "ok");
        // open, openat, truncate and truncate64
        for (call, flags) in [(5, libc::O_TRUNC), (295, libc::O_TRUNC | 3), (92, 0), (193, 0)] {
            f.ok("echo original >$O/file");
            f.refuses("ib", "$O", &format!("op path32 {call} $O/file {flags}"));
        }
    });
}
