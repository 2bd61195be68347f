//! btrfs's ioctls in mode landlock, patterns, and variables.

use crate::common::*;

/// The ioctls that create, snapshot and delete a subvolume, in both of their versions.
const SUBVOLUMES: [&str; 6] =
    ["0x50009401", "0x5000940e", "0x5000940f", "0x50009417", "0x50009418", "0x5000943f"];

/// These carry no arguments, so that they change nothing on btrfs either.
#[test]
fn mode_landlock_refuses_the_ioctls_for_subvolumes() {
    each_mode(&["landlock"], |f| {
        for request in SUBVOLUMES {
            assert_eq!(f.ok(&format!("ib -- op ioctl $O {request}")), "EACCES");
            assert_ne!(f.ok(&format!("op ioctl $O {request}")), "EACCES");
        }
        // FICLONE has btrfs's type too, and `cp` needs it.
        assert_eq!(
            f.ok("ib -- op ioctl src/main 0x40049409"),
            f.ok("op ioctl src/main 0x40049409")
        );
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_runs_and_is_refused_the_same_ioctls() {
    each_mode(&["landlock"], |f| {
        if !have("32-bit calls", f.sh("op ioctl32 $O 0").status.success()) {
            return;
        }
        assert_eq!(f.ok("ib -- op ioctl32 $O 0x9499"), f.ok("op ioctl32 $O 0x9499"));
        assert_eq!(f.ok(&format!("ib -- op ioctl32 $O {}", SUBVOLUMES[1])), "EACCES");
        assert_ne!(f.ok(&format!("op ioctl32 $O {}", SUBVOLUMES[1])), "EACCES");
    });
}

#[test]
fn an_extended_pattern_draws_a_warning() {
    each_user(|f| {
        for start in ["!", "@", "+", "*", "?"] {
            f.sh(&format!("touch .env.local; ib --hide-glob '.env.{start}(local)' -- true"))
                .exits(0, "--except-glob");
        }
    });
}

#[test]
fn a_trailing_slash_matches_only_directories() {
    each_user(|f| {
        assert_eq!(
            f.ok("ib --hide-glob 'src/main/' --hide-glob 'con*/' -- sh -c 'cat src/main; ls conf'"),
            "code"
        );
    });
}

#[test]
fn git_works_in_an_overlay_that_is_only_called_hooks() {
    each_user(|f| {
        f.git_init();
        assert_eq!(f.ok("mkdir src/hooks; ib --overlay src/hooks -- git -C src/hooks rev-parse --show-prefix"), "src/hooks/");
    });
}

#[test]
fn a_policy_can_change_many_variables() {
    each_user(|f| {
        let removed: String =
            (0..50_000).map(|number| format!(r#""GONE{number}": null,"#)).collect();
        let set: String = (0..5_000).map(|number| format!(r#""V{number}": "{number}","#)).collect();
        f.policy(&format!(r#"{{"version": 1, "env": {{{removed} {set} "OLD": "new"}}}}"#));
        let all = f.ok("GONE7=x OLD=old KEPT=yes ib --policy $W/p.json -- env");
        let named =
            |start: &str| all.lines().filter(|line| line.starts_with(start)).collect::<Vec<_>>();
        assert_eq!((named("V").len(), named("GONE").len()), (5_000, 0));
        assert_eq!([named("OLD="), named("KEPT=")], [["OLD=new"], ["KEPT=yes"]]);
    });
}

#[test]
fn an_extended_pattern_in_an_exception_draws_a_warning() {
    each_user(|f| {
        f.sh("ib --protect-glob '*' --except-glob '@(src|conf)' -- true")
            .exits(0, "give each exception");
    });
}

#[test]
fn no_placeholder_is_named_after_an_extended_pattern() {
    each_user(|f| {
        f.policy(
            r#"{"version": 1, "hide": [{"path": ".env.!(example)", "if_missing": "create"}]}"#,
        );
        f.sh("ib --policy $W/p.json -- true").exits(0, "is skipped");
        assert!(!f.path(".env.!(example)").exists());
    });
}

#[test]
fn a_trailing_slash_matches_no_fifo() {
    each_user(|f| {
        assert_eq!(f.ok("mkfifo pipe; ib --hide-glob pipe/ -- stat -c %F pipe"), "fifo");
    });
}
