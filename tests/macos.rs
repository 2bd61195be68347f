//! What Seatbelt really does with our profile. These run only on a Mac.
#![cfg(target_os = "macos")]

mod common;

use common::*;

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
        assert_eq!(f.ok("git status --porcelain; ls -A .inbounds-tmp | grep -cx x"), "1");
        assert_eq!(f.ok("ib -- sh -c 'echo x >/dev/stdout' >$O/log; cat $O/log"), "x");
        assert!(
            f.ok("ib -- script -q /dev/null sh -c 'echo terminal >/dev/tty'").contains("terminal")
        );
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
