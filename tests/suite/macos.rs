//! What Seatbelt really does with our profile. These run only on a Mac.
#![cfg(target_os = "macos")]

use crate::common::*;

const CHANGES: [&str; 13] = [
    "create D/new",
    "overwrite D/a",
    "append D/b",
    "truncate D/c",
    "open-truncate D/d",
    "unlink D/e",
    "mkdir D/new2",
    "symlink D/new3",
    "mkfifo D/new4",
    "rename D/f D/new5",
    "link D/g D/new6",
    "chmod D/h",
    "utime D/i",
];

fn operations(f: &Fixture, directory: &str) -> Vec<String> {
    f.ok(&format!("cd {directory}; for f in a b c d e f g h i; do echo $f$f >$f; done"));
    CHANGES.iter().map(|op| format!("op {}", op.replace('D', directory))).collect()
}

#[test]
fn every_change_is_refused_outside_and_works_inside() {
    each_user(|f| {
        operations(f, "$O").iter().for_each(|op| f.refuses("ib", "$O", op));
        operations(f, "$HOME")
            .iter()
            .for_each(|op| f.refuses("ib", "$HOME", &format!("sh -c '{op}; true'")));
        operations(f, "src")
            .iter()
            .for_each(|op| assert_eq!(f.ok(&format!("ib -- {op}")), "ok", "{op}"));
        f.refuses("ib", "$O", "op link $O/file linked");
    });
}

#[test]
fn protected_paths_and_their_parents_stay() {
    each_user(|f| {
        operations(f, ".git/hooks").iter().for_each(|op| f.refuses("ib", ".git/hooks", op));
        f.refuses("ib --protect . --write src", "conf", "op create conf/new");
        assert_eq!(f.ok("ib --protect . --write src -- op create src/new"), "ok");
        f.refuses("ib --protect conf/app", "conf", "op rename conf moved");
        f.refuses("ib", ".git", "op rename .git old");
    });
}

#[test]
fn a_hidden_path_cannot_be_read_and_a_deeper_grant_can() {
    each_user(|f| {
        let script = "op read $O/file; op create $O/dir/new; op read $O/dir/new";
        assert_eq!(
            f.ok(&format!("ib --hide $O --write $O/dir -- sh -c '{script}'; op read $O/file")),
            "ENOENT\nok\nok\nok"
        );
    });
}

#[test]
fn the_network_can_be_cut_off() {
    each_user(|f| {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let connect = format!("op loopback {}", server.local_addr().unwrap().port());
        assert_eq!(
            f.ok(&format!("ib -- {connect}; ib --isolate network -- {connect}")),
            "ok\nEPERM"
        );
    });
}

#[test]
fn ordinary_work_goes_on() {
    each_user(|f| {
        f.git_init();
        f.ok("ib -- sh -ec 'echo x >$TMPDIR/x; echo x >/dev/null; echo y >src/main; git commit -qam second'");
        assert_eq!(f.ok("git status --porcelain; ls -A .git/inbounds-tmp | grep -cx x"), "1");
        assert!(
            f.ok("ib -- script -q /dev/null sh -c 'echo terminal >/dev/tty'").contains("terminal")
        );
    });
}

#[test]
fn dev_stdout_works_when_it_leads_to_a_file_outside() {
    each_user(|f| {
        let script = "echo x >/dev/stdout; op unlink $O/log >&2";
        assert_eq!(f.ok(&format!("ib -- sh -c '{script}' 2>&1 >$O/log; cat $O/log")), "EPERM\nx");
    });
}

#[test]
fn a_here_document_works_in_the_root_and_elsewhere_with_the_manuals_grant() {
    each_user(|f| {
        f.write("$W/script", "cat <<END\nhere\nEND\n");
        assert_eq!(f.ok("ib -- /bin/sh $W/script"), "here");
        assert_eq!(f.ok("cd $O; HOME=/var/empty ib --write /var/tmp -- /bin/sh $W/script"), "here");
    });
}

#[test]
fn a_rule_spelt_through_the_data_volume_holds() {
    each_user(|f| {
        for rule in ["--protect", "--hide"] {
            let ran = f.sh(&format!("ib {rule} /System/Volumes/Data$R/conf -- op append conf/app"));
            assert!(is_refusal(&ran.out), "{ran:?}");
            assert_eq!(f.read("conf/app"), "setting");
        }
        assert_eq!(f.ok("op append /System/Volumes/Data$R/conf/app"), "ok");
    });
}

#[test]
fn a_keychain_can_be_read_with_the_manuals_grant_or_claudes_preset() {
    each_user(|f| {
        let keychain = "$O/test.keychain-db";
        f.ok(&format!("security create-keychain -p test {keychain}"));
        f.ok(&format!("security add-generic-password -a test -s test -w token {keychain}"));
        for launcher in [
            "ib --write-new $(getconf DARWIN_USER_CACHE_DIR)mds",
            "TMPDIR=$(getconf DARWIN_USER_TEMP_DIR) ib --preset claude",
        ] {
            let find = format!("security find-generic-password -s test -w {keychain}");
            assert_eq!(f.ok(&format!("{launcher} -- {find}")), "token");
        }
        f.ok(&format!("security delete-keychain {keychain}"));
    });
}

#[test]
fn an_odd_path_stays_data() {
    each_user(|f| {
        let odd = r#"D="$W/$(printf 'a") (allow default) ;\nb')"; mkdir -p "$D";"#;
        assert_eq!(f.ok(&format!(r#"{odd} inbounds --root "$D" -- op create "$D/new""#)), "ok");
        f.refuses(&format!(r#"{odd} inbounds --root "$D""#), "$O", "op create $O/new");
    });
}

#[test]
fn statuses_and_events_are_those_of_linux_and_the_canaries_leave_nothing() {
    each_user(|f| {
        f.sh("TMPDIR=$O/dir ib --status-fd 5 -- sh -c 'exit 42' 5>$W/events").exits(42, "");
        assert_eq!(f.events()[0]["event"], "contained");
        assert_eq!(f.ok("ls -A $O/dir; ls -A | xargs"), ".git .inbounds-tmp conf src");
        f.sh("ib -- no-such-program").exits(127, "no-such-program");
        f.ok("inbounds --check");
        for option in ["--scratch src", "--seccomp", "--explain", "--isolate signals"] {
            f.rejects(
                &format!("ib {option}"),
                option.trim_start_matches('-').split(' ').next().unwrap(),
            );
        }
    });
}

/// `probe fcntl COMMAND FILE` says whether Seatbelt let the call through. `probe getenv NAME`
/// prints a variable, which Apple's own programs would not be given.
const PROBE: &str = r#"
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int main(int count, char **words) {
  if (count == 3 && !strcmp(words[1], "getenv")) return puts(getenv(words[2]) ?: "unset") < 0;
  int file = count == 4 ? open(words[3], O_RDONLY) : -1;
  if (file < 0) return 1;
  return puts(fcntl(file, atoi(words[2]), file) < 0 && errno == EPERM ? "refused" : "let through") < 0;
}
"#;

fn build_probe(f: &Fixture) {
    f.write("$W/probe.c", PROBE);
    f.ok("cc $W/probe.c -o $W/bin/probe");
}

#[test]
fn the_two_fcntl_commands_that_write_are_refused() {
    each_user(|f| {
        build_probe(f);
        let before = snapshot(&f.outside);
        for (command, confined) in
            [(80, "refused"), (110, "refused"), (libc::F_GETFL, "let through")]
        {
            assert_eq!(f.ok(&format!("ib -- probe fcntl {command} $O/file")), confined);
        }
        assert_eq!(snapshot(&f.outside), before);
        assert_eq!(
            f.ok("probe fcntl 80 $O/file; probe fcntl 110 $O/file"),
            "let through\nlet through"
        );
    });
}

/// The domain is a path, so that the test leaves the account's real preferences alone.
#[test]
fn the_preferences_daemon_does_not_write_for_the_command() {
    each_user(|f| {
        let write = "defaults write $O/settings key -string changed";
        f.ok("defaults write $O/settings key -string original");
        assert_eq!(f.ok(&format!("ib -- sh -c 'echo started; {write} || true'")), "started");
        assert_eq!(f.ok("defaults read $O/settings key"), "original");
        assert_eq!(f.ok(&format!("{write}; defaults read $O/settings key")), "changed");
    });
}

#[test]
fn ps_runs_and_its_caller_stays_confined() {
    each_user(|f| {
        let output = f.ok("ib -- sh -c 'echo $$; ps -o pid= -p $$; op create $O/new'");
        let [shell, listed, write] = output.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{output}");
        };
        assert_eq!((listed, write), (shell, "EPERM"));
    });
}

#[test]
fn the_dynamic_loaders_variables_reach_the_command() {
    each_user(|f| {
        build_probe(f);
        // `ib` is a script, and its shell would drop them.
        let launcher = "inbounds --root $R -- probe getenv";
        for name in ["DYLD_LIBRARY_PATH", "DYLD_FALLBACK_FRAMEWORK_PATH", "LD_LIBRARY_PATH"] {
            let output = f.ok(&format!("{name}='/a b=c' {launcher} {name}; {launcher} {name}"));
            assert_eq!(output, "/a b=c\nunset");
        }
    });
}

#[test]
fn go_builds_in_a_fresh_home() {
    if !have_programs(&["go"]) {
        return;
    }
    each_user(|f| {
        f.write("main.go", "package main\nfunc main() { println(\"built\") }\n");
        f.sh("ib -- go run main.go").exits(1, "go-build");
        f.sh("ib --preset go -- go run main.go").exits(0, "built");
    });
}

#[test]
fn a_token_is_saved_in_a_keychain_only_if_that_is_granted() {
    each_user(|f| {
        let keychain = "~/Library/Keychains/test.keychain-db";
        f.ok(&format!("mkdir -p ~/Library/Keychains; security create-keychain -p test {keychain}"));
        let save = format!("security add-generic-password -a test -s test -w token {keychain}");
        let find = format!("security find-generic-password -s test -w {keychain}");
        assert_eq!(
            f.ok(&format!(
                "ib --preset claude -- sh -c 'echo started; {save} || true'; {find} || true"
            )),
            "started"
        );
        assert_eq!(f.ok(&format!("ib --write ~/Library/Keychains --write-new $(getconf DARWIN_USER_CACHE_DIR)mds -- {save}; {find}")), "token");
        f.ok(&format!("security delete-keychain {keychain}"));
    });
}

#[test]
fn the_recipe_gives_mktemp_cc_and_git_private_directories() {
    each_user(|f| {
        f.git_init();
        f.write("$W/macos.sh", project_file("packaging/ci/macos.sh"));
        f.write("main.c", "#include <stdio.h>\nint main(void) { return puts(\"built\") < 0; }\n");
        let script = r#"
            echo $TMPDIR >made; dirname $(dirname $(command -v mktemp)) >>made
            for made in $(mktemp; mktemp -d; mktemp -t name); do test $(dirname $made) -ef $TMPDIR; done
            /usr/bin/cc -fmodules main.c -o main; ./main
            /usr/bin/git log --format=%s
            op create $TMPDIR/../inbounds-test-$$"#;
        let ran = f.sh(&format!("sh $W/macos.sh --root $R -- sh -ec '{script}'"));
        for directory in f.read("made").lines().map(std::path::Path::new) {
            assert!(directory.file_name().unwrap().to_str().unwrap().starts_with("inbounds."));
            let _ = std::fs::remove_dir_all(directory);
        }
        let ran = ran.exits(0, "");
        assert_eq!((ran.out.as_str(), ran.err.as_str()), ("built\nfirst\nEPERM", ""));
        f.sh("ib -- mktemp").exits(1, "Operation not permitted");
    });
}

#[test]
fn overlays_and_killing_leftovers_are_refused() {
    each_user(|f| {
        f.rejects("ib --overlay $O", "macOS has no private mounts");
        f.rejects("ib --preset throwaway", "macOS has no private mounts");
        f.rejects("ib --kill-leftovers", "--kill-leftovers");
        f.rejects("ib --watch", "--watch needs Linux");
        f.rejects("ib --timeout 1h", "--timeout needs Linux");
    });
}

#[test]
fn a_snapshot_keeps_the_checkout_out_of_the_commands_reach() {
    each_user(|f| {
        f.ok("ln -s main src/link; chmod 750 src/main");
        let launcher = "ib --snapshot $W/snapshots";
        f.ok(&format!("{launcher} --status-fd 5 -- rm -r src 5>$W/events"));
        let copy = f.events()[0]["snapshot"].as_str().unwrap().to_owned();
        assert!(!f.path("src").exists());
        assert_eq!(
            f.ok(&format!("inbounds export {copy} $W/copy; cd $W/copy/src; cat main; readlink link; stat -f %Lp main")),
            "code\nmain\n750"
        );
        let remove = format!("op unlink {copy}");
        assert!(is_refusal(&f.ok(&format!("{launcher} -- {remove}"))));
        assert_eq!(f.ok(&remove), "ok");
    });
}
