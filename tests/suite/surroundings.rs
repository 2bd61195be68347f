//! Odd surroundings work, or get a clear refusal.
#![cfg(target_os = "linux")]

use crate::common::*;

const BOTH: &str = "sh -c 'op create $R/new; op create $O/new'";

#[track_caller]
fn assert_contained(f: &Fixture, answers: &str) {
    assert!(matches!(answers, "ok\nEROFS" | "ok\nEACCES"), "{answers}");
    assert!(!f.path("$O/new").exists());
    std::fs::remove_file(f.path("new")).unwrap();
}

/// Runs a script in a mount namespace of the test's own.
fn with_mounts(script: &str) -> String {
    format!("unshare -m sh -ec '{script}; exec \"$@\"' -")
}

#[test]
fn closed_standard_descriptors_stay_closed() {
    each_mode(&["full", "landlock", "mounts", "auto"], |f| {
        for flags in ["", "--explain", "--hide conf"]
            .iter()
            .filter(|flags| f.mode != "landlock" || !flags.contains("hide"))
        {
            f.ok(&format!("ib {flags} -- sh -c 'for n in 0 1 2; do test ! -e /proc/$$/fd/$n || exit 1; done; op create $O/new >ran' <&- >&- 2>&-"));
            assert!(is_refusal(&f.read("ran")));
        }
        f.sh("ib --protect absent <&- >&- 2>&-").exits(125, "");
    });
}

#[test]
fn an_ignored_sigchld_works() {
    each_mode(&["full", "landlock", "mounts", "auto"], |f| {
        assert_contained(
            f,
            &f.ok(&format!("op ignore 17 inbounds --root $R --mode $MODE -- {BOTH}")),
        );
        f.ok("op ignore 17 inbounds --check --mode $MODE");
    });
}

#[test]
fn an_empty_environment_gets_only_the_variables_of_inbounds() {
    each_mode(&["full", "landlock", "mounts", "auto"], |f| {
        let variables = f.ok("env -i $W/bin/inbounds --root $R --mode $MODE -- env | cut -d= -f1");
        let also = match f.mode {
            "landlock" => "GIT_CEILING_DIRECTORIES\n",
            _ if f.is_root() => "",
            _ => "FAKEROOTDONTTRYCHOWN\n",
        };
        assert_eq!(variables, format!("{also}INBOUNDS_ROOT\nTMPDIR\nTMPPREFIX"));
    });
}

#[test]
fn a_root_beneath_tmp_or_dev_shm_works() {
    each_mode(MODES, |f| {
        for parent in ["/tmp", "/dev/shm"] {
            let script = format!(
                r#"D=$(mktemp -d {parent}/inbounds-test.XXXXXX); trap 'rm -r $D' EXIT; mkdir $D/root; cd $D/root
                inbounds --root $D/root --mode $MODE -- sh -c 'op create kept; op create ../lost >/dev/null; mktemp >/dev/null'; ls $D; ls"#
            );
            assert_eq!(f.ok(&script), "ok\nroot\nkept");
        }
    });
}

#[test]
fn mounts_beneath_the_root_keep_their_own_access() {
    as_root(MODES, |f| {
        f.ok("mkdir rw ro conf/sub");
        let mounted = with_mounts(
            "mount -t tmpfs none rw; mount -t tmpfs -o ro none ro; mount -t tmpfs none $O/dir; mount -t tmpfs none conf/sub",
        );
        let answers = f.ok(&format!(
            "{mounted} ib -- sh -c 'op create rw/x; op create ro/x; op create $O/dir/x'"
        ));
        assert!(matches!(answers.as_str(), "ok\nEROFS\nEROFS" | "ok\nEROFS\nEACCES"), "{answers}");
        if f.mode != "landlock" {
            assert_eq!(f.ok(&format!("{mounted} sh -c 'ib --protect conf -- op create conf/sub/x; op create conf/sub/x'")), "EROFS\nok");
        }
    });
}

#[test]
fn a_mount_that_the_host_makes_later_is_not_seen() {
    as_root(&["mounts"], |f| {
        f.write(
            "$W/script",
            "mkfifo ready go
            ib -- sh -c 'echo >ready; read -r _ <go; op create $O/dir/x' &
            read -r _ <ready; mount -t tmpfs none $O/dir; echo >go; wait; op create $O/dir/x",
        );
        assert_eq!(
            f.ok(&format!("{} sh $W/script", with_mounts("mount --make-rshared /"))),
            "EROFS\nok"
        );
    });
}

#[test]
fn a_low_descriptor_limit_works_or_is_named() {
    each_mode(MODES, |f| {
        let mut refusals = 0;
        for limit in 3..=14 {
            let ran = f.sh(&format!(
                "ulimit -n {limit}; exec inbounds --root $R --mode $MODE -- op create $O/new"
            ));
            if ran.status.code() == Some(125) && limit < 14 {
                assert!(ran.err.contains("ulimit -n"), "{ran:?}");
                refusals += 1;
            } else {
                assert!(is_refusal(&ran.exits(0, "").out));
            }
        }
        assert!(refusals > 0 && !f.path("$O/new").exists());
    });
}

#[test]
fn a_deleted_working_directory_is_refused_in_the_modes_that_mount() {
    each_mode(MODES, |f| {
        let launcher = "mkdir gone; cd gone; rmdir ../gone; inbounds --root $R --mode $MODE";
        if f.mode == "landlock" {
            assert_contained(f, &f.ok(&format!("{launcher} -- {BOTH}")));
        } else {
            f.rejects(launcher, "cannot find the working directory");
        }
    });
}

#[test]
fn a_working_directory_that_we_may_not_enter_works_outside_the_root() {
    as_root(&["full"], |f| {
        f.ok("chown -R 1:1 $R $O; mkdir -p $W/private/here $R/private/here; chmod 700 $W/private $R/private; chown 1 $W/private/here");
        let as_user = "setpriv --reuid 1 --regid 1 --clear-groups";
        assert_eq!(f.ok(&format!("cd $W/private/here; {as_user} inbounds --root $R -- op chmod .; {as_user} op chmod .")), "EROFS\nok");
        f.rejects(
            &format!("cd private/here; {as_user} inbounds --root $R"),
            "cannot enter the working directory",
        );
    });
}

#[test]
fn a_host_without_proc_gets_landlock_or_a_refusal() {
    as_root(&["full"], |f| {
        let bare = with_mounts("mount -t tmpfs none /proc");
        f.rejects(&format!("{bare} ib"), "/proc is not mounted");
        f.rejects(
            &format!("{bare} inbounds --root $R --mode landlock --explain"),
            "--explain needs",
        );
        assert_contained(f, &f.ok(&format!("{bare} inbounds --root $R --mode auto -- {BOTH}")));
    });
}

#[test]
fn a_host_without_dev_shm_keeps_temporary_files_in_the_root() {
    as_root(MODES, |f| {
        let bare = with_mounts("mount -t tmpfs none /dev");
        assert_contained(f, &f.ok(&format!("{bare} ib -- {BOTH}")));
        assert!(f.ok(&format!("{bare} ib -- mktemp")).starts_with(&f.expand("$R/.inbounds-tmp/")));
    });
}

#[test]
fn root_works_in_a_container_of_any_shape() {
    as_root(&["full"], |f| {
        for container in [
            "unshare --pid --fork".to_owned(),
            "unshare --user --map-root-user".to_owned(),
            "setpriv --bounding-set -setuid,-setgid".to_owned(),
            without::calls(&[libc::SYS_clone3], libc::ENOSYS),
        ] {
            assert_contained(f, &f.ok(&format!("{container} ib -- {BOTH}")));
        }
    });
}

#[test]
fn root_under_another_user_id_cannot_open_sysctls() {
    as_root(&["full"], |f| {
        // The host's root owns the sysctls, whatever id it has in a user namespace.
        let disguised = "op own-hostname unshare --user --map-user=7 --map-group=7";
        let open = "op open /proc/sys/kernel/hostname";
        assert_eq!(f.ok(&format!("{disguised} {open}; {disguised} ib -- {open}")), "ok\nEROFS");
        if have_programs(&["strace"]) {
            let unsure = "strace -qq -o /dev/null -P /proc -e inject=newfstatat:error=EIO:when=1";
            assert_eq!(
                f.ok(&format!("{disguised} {unsure} inbounds --root $R -- {open}")),
                "EROFS"
            );
        }
    });
}
