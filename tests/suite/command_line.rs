//! Arguments, messages and exit statuses.
#![cfg(target_os = "linux")]

use crate::common::*;

#[test]
fn a_launch_prints_nothing_and_passes_the_status_on() {
    each_mode(MODES, |f| {
        let ran = f.sh("ib -- sh -c 'exit 42'").exits(42, "");
        assert_eq!((ran.out.as_str(), ran.err.as_str()), ("", ""));
    });
}

#[test]
fn the_command_is_found_as_execvp_finds_it() {
    each_user(|f| {
        f.sh("ib -- no-such-program").exits(127, "cannot run no-such-program");
        f.sh("ib -- ''").exits(127, "cannot run ''");
        f.sh("ib -- src/main").exits(126, "cannot run src/main: Permission denied");
        assert_eq!(
            f.ok("echo 'echo no shebang' >help; chmod +x help; PATH=$PATH:. ib -- help"),
            "no shebang"
        );
    });
}

#[test]
fn usage_errors_name_their_cause() {
    each_user(|f| {
        for (flags, words) in [
            ("--wirte x", "unknown option --wirte; the nearest is --write"),
            ("--unset-env x", "unknown option --unset-env; see --help"),
            ("--env x", "unknown option --env; see --help"),
            ("-p nothing-like-it", "unknown preset nothing-like-it; --list-presets"),
            ("--timeout 3", r#"--timeout: "3" is not a length of time"#),
            ("--mode full --mode auto", "give --mode only once"),
            ("--write", "--write needs a value"),
            ("--seccomp=yes", "takes no value"),
            ("help", "put -- before the command"),
            ("--root $O", "--root"),
            ("--isolate disk", "network, sockets or signals"),
            ("--status-fd x", "number"),
            ("--status-fd 9", "--status-fd 9 is not open"),
            ("--status-fd 1", "--status-fd 3 with 3>&1"),
            ("--seccomp-fd 9", "--seccomp-fd 9 is not open"),
            ("--json", "--json is for"),
            ("--dry-run --query x", "only one of"),
            ("--check", "run no command"),
        ] {
            f.rejects(&format!("ib {flags}"), words);
        }
        f.sh("ib --").exits(125, "the command is missing");
        f.sh("inbounds").exits(125, "the command is missing");
        f.sh("ib --check").exits(125, "--check does not take --root");
    });
}

#[test]
fn help_and_version_go_to_standard_output() {
    each_user(|f| {
        assert!(f.ok("inbounds --help").starts_with("Usage: inbounds --root DIR"));
        assert_eq!(f.ok("inbounds --version"), format!("inbounds {}", env!("CARGO_PKG_VERSION")));
    });
}

#[test]
fn a_failure_to_print_is_an_error() {
    each_user(|f| {
        f.sh("inbounds --version >/dev/full").exits(125, "cannot write to standard output");
    });
}

/// Makes a directory `$D` with spaces, control characters and invalid UTF-8 in its name.
const ODD_DIRECTORY: &str = r#"D="$W/$(printf 'a b\n"\377=\033[2J')"; mkdir -p "$D/--help";"#;

#[test]
fn a_path_may_hold_any_byte() {
    each_user(|f| {
        assert_eq!(f.ok(&format!(r#"{ODD_DIRECTORY} inbounds --root="$D" --protect --help -- sh -c 'op create "$0/f"; op create "$0/--help/f"' "$D""#)), "ok\nEROFS");
    });
}

#[test]
fn the_commands_arguments_pass_unchanged() {
    each_user(|f| {
        assert_eq!(
            f.ok(r#"ib -- printf '%s|' "$(printf '\377')" '' -- --help | od -An -c | tr -d ' '"#),
            "377||--|--help|"
        );
    });
}

#[test]
fn a_message_escapes_the_control_characters_in_a_path() {
    each_user(|f| {
        let message = f.rejects(
            &format!(r#"{ODD_DIRECTORY} ib --protect "$D/absent""#),
            r#"a b\012"\377=\033[2J/absent'"#,
        );
        assert!(!message.contains(char::is_control));
    });
}

#[test]
fn json_has_the_bytes_of_a_root_that_is_not_utf_8() {
    each_user(|f| {
        let plan = f.json(&format!(r#"{ODD_DIRECTORY} inbounds --root "$D" --dry-run --json"#));
        assert!(plan["root_bytes"].as_array().unwrap().contains(&255.into()));
    });
}

#[test]
fn a_closed_pipe_on_standard_error_does_not_change_the_status() {
    each_user(|f| {
        let (_, writer) = std::io::pipe().unwrap();
        assert_eq!(f.command("inbounds").stderr(writer).status().unwrap().code(), Some(125));
    });
}
