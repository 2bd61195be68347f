//! The line that `--explain` ends with: it works on the next run, and is safe to paste unread.
#![cfg(target_os = "linux")]

use crate::common::*;

/// Runs a script under `--explain`, and gives the report and the flags that it suggests.
fn advice(f: &Fixture, flags: &str, script: &str) -> (String, String) {
    f.write("$W/script", format!("exec >/dev/null 2>&1\n{script}"));
    let report = f.sh(&format!("ib --explain {flags} -- sh $W/script")).err;
    assert!(report.contains(" refused:"), "{script}: {report}");
    let line = report.lines().find_map(|line| line.strip_prefix("inbounds: to allow them, add: "));
    let line = line.unwrap_or("").to_owned();
    (report, line)
}

/// The script gets these flags, and with them it succeeds and nothing is refused.
#[track_caller]
fn follow(f: &Fixture, script: &str, expected: &str) -> String {
    let (report, line) = advice(f, "", script);
    assert_eq!(line, f.expand(expected), "{script}\n{report}");
    assert_eq!(f.sh(&format!("ib --explain {line} -- sh -e $W/script")).exits(0, "").err, "");
    report
}

/// The script gets no flag, and a message that holds `why`.
#[track_caller]
fn withheld(f: &Fixture, flags: &str, script: &str, why: &str) {
    let (report, line) = advice(f, flags, script);
    let report = report + "\n";
    assert!(line.is_empty() && report.contains(&f.expand(why)), "{script}\n{report}");
}

/// Runs a test as each user. Before Linux 6.6 there are no overlays, so there it only checks that
/// the report suggests no overlay.
fn each_user_with_overlays(test: impl Fn(&Fixture)) {
    each_user(|f| {
        if !f.sh("ib --overlay $O -- true").err.contains("needs Linux 6.6") {
            return test(f);
        }
        f.ok("mkdir ~/.ssh");
        withheld(f, "", "touch ~/.ssh/socket", "cannot give that directory an overlay");
    });
}

/// Gives a prefix for a launch in `~/src/project`, which has `~/src/other` beside it.
fn checkouts_in_home(f: &Fixture) -> &'static str {
    f.ok("mkdir -p ~/src/project/.git ~/src/other/.git; echo notes >~/src/notes");
    "cd ~/src/project; R=$PWD"
}

#[test]
fn a_tools_own_directory_gets_a_preset_or_the_narrowest_grant() {
    each_mode(&["full", "landlock"], |f| {
        for (before, script, flags) in [
            ("", "echo >>$O/file", "--write $O/file"),
            ("", "touch $O/dir/a $O/dir/b", "--write $O/dir"),
            ("", "echo >>$O/file; touch $O/new", "--write $O"),
            ("", "mkdir -p $O/made", "--write-new $O/made"),
            ("", "mkdir -p ~/results", "--write-new $HOME/results"),
            ("", "mktemp -d -p $O/dir", "--write $O/dir"),
            ("", "mkdir ~/.cache/tool/logs || mkdir ~/.cache", "--write-new $HOME/.cache/tool"),
            ("", "test -d ~/.cache/uv || mkdir ~/.cache/uv || mkdir ~/.cache", "--preset uv"),
            ("", "mkdir -p ~/.cargo; mkdir -p ~/.npm", "--preset cargo --preset npm"),
            ("mkdir -p ~/.cache/tool", "mktemp -d -p ~/.cache/tool", "--write $HOME/.cache/tool"),
            ("mkdir ~/.tool", "touch ~/.tool/history", "--write $HOME/.tool"),
        ] {
            f.ok(&format!("rm -rf $HOME; mkdir $HOME; {before}"));
            follow(f, script, flags);
        }
    });
}

#[test]
fn keys_and_settings_get_an_overlay() {
    each_user_with_overlays(|f| {
        for (before, script, directory) in [
            ("mkdir ~/.ssh", "touch ~/.ssh/master-$$", ".ssh"),
            ("mkdir ~/.gnupg", "touch ~/.gnupg/lock", ".gnupg"),
            (
                "mkdir -p ~/.pki/nssdb; touch ~/.pki/nssdb/db",
                "echo >>~/.pki/nssdb/db",
                ".pki/nssdb",
            ),
            ("mkdir -p ~/.config/tool", "touch ~/.config/tool/state", ".config/tool"),
            ("mkdir -p ~/.local/bin", "touch ~/.local/bin/tool", ".local/bin"),
            ("mkdir -p ~/.local/share", "mkdir ~/.local/share/systemd", ".local/share"),
            ("mkdir -p ~/.a/b; touch ~/.a/b/config.toml", "touch ~/.a/log", ".a"),
            ("mkdir ~/.c; touch ~/.c/run; chmod +x ~/.c/run", "touch ~/.c/log", ".c"),
            ("mkdir ~/.cache", "mktemp -d -p ~/.cache", ".cache"),
        ] {
            f.ok(before);
            let unchanged = snapshot(&f.home);
            let report = follow(f, script, &format!("--overlay $HOME/{directory}"));
            assert!(report.contains("are discarded") && snapshot(&f.home) == unchanged, "{report}");
        }
    });
}

#[test]
fn the_hooks_directory_gets_an_overlay() {
    each_user_with_overlays(|f| {
        follow(f, "touch .git/hooks/pre-commit", "--overlay $R/.git/hooks");
        assert!(!f.path(".git/hooks/pre-commit").exists());
    });
}

#[test]
fn the_home_directory_itself_gets_the_throwaway_preset() {
    each_user_with_overlays(|f| {
        for script in ["touch ~/.toolrc", "mkdir -p ~/.config/tool", "mkdir ~/.ssh", "test -w ~"] {
            assert!(!follow(f, script, "--preset throwaway").contains("and discard them"));
        }
        let script = "mkdir -p ~/results; touch ~/.toolrc";
        follow(f, script, "--write-new $HOME/results --preset throwaway");
    });
}

#[test]
fn the_report_says_when_throwaway_alone_would_do() {
    each_user_with_overlays(|f| {
        let hint = "to let them succeed and discard them, add: --preset throwaway";
        assert!(follow(f, "mkdir -p ~/.tool", "--write-new $HOME/.tool").contains(hint));
        assert!(!follow(f, "mkdir /tmp/inbounds-test-$$", "--scratch /tmp").contains(hint));
        assert!(!follow(f, "touch $O/dir/a", "--write $O/dir").contains(hint));
        assert!(!follow(f, "mkdir -p ~/results", "--write-new $HOME/results").contains(hint));
    });
}

#[test]
fn a_program_that_tests_for_write_access_first_gets_a_flag() {
    each_user_with_overlays(|f| {
        f.ok("mkdir -p ~/.cache/tool");
        follow(f, "test -w ~/.cache/tool && touch ~/.cache/tool/f", "--write $HOME/.cache/tool");
        follow(f, "test -w ~/.cache && mkdir ~/.cache/other", "--overlay $HOME/.cache");
    });
}

#[test]
fn own_files_and_git_directories_get_no_flag_and_a_reason() {
    each_mode(&["full", "landlock"], |f| {
        f.ok(
            "mkdir -p ~/papers ~/.clone/.git $O/other/.git $O/other/src; echo thesis >~/papers/one",
        );
        for (script, why) in [
            ("rm -r ~/papers", "your own files"),
            ("echo >>~/papers/one", "add --write $HOME/papers/one\n"),
            ("sed -i s/t/T/ ~/papers/one", "your own files"),
            ("touch ~/notes", "your own files"),
            ("mkdir ~/bin", "your own files"),
            ("touch $O/other/src/new", "another checkout"),
            ("touch $O/new", "another checkout"),
            ("touch $O/dir/results.yaml", "add --write $O/dir\n"),
            ("touch ~/.clone/.git/index.lock", "in a git directory"),
            ("touch $W/new", "too broad"),
            ("ln $O/file linked", "copy the file instead"),
        ] {
            withheld(f, "", script, why);
        }
    });
}

#[test]
fn an_overlay_is_not_offered_where_it_would_swallow_a_refused_write() {
    each_user_with_overlays(|f| {
        withheld(f, "", "touch ~/.toolrc ~/notes", "would also lose a write to your own files");
    });
}

#[test]
fn a_probe_beside_the_checkout_leaves_the_other_checkouts_read_only() {
    each_user_with_overlays(|f| {
        let there = checkouts_in_home(f);
        let report = f.sh(&format!("{there} ib --explain -- sh -c 'touch ../probe-$$'")).err;
        let flags = "--overlay $HOME/src --protect $HOME/src/notes --protect $HOME/src/other";
        assert!(report.ends_with(&f.expand(&format!("add: {flags}"))), "{report}");
        let script =
            "op create ../probe-$$; op create kept; op create ../other/new; op append ../notes";
        assert_eq!(
            f.ok(&format!("{there} ib {flags} -- sh -c '{script}'")),
            "ok\nok\nEROFS\nEROFS"
        );
        assert_eq!(f.ok("ls ~/src ~/src/project | grep -v :"), "notes\nother\nproject\n\nkept");
    });
}

#[test]
fn a_copy_beside_the_checkout_gets_no_flag() {
    each_user_with_overlays(|f| {
        let there = checkouts_in_home(f);
        let report = f.sh(&format!("{there} ib --explain -- cp ../notes ../notes.bak")).err;
        assert!(report.contains("your own files") && !report.contains("add: "), "{report}");
    });
}

#[test]
fn a_worktree_gets_the_git_preset() {
    if !have_programs(&["git"]) {
        return;
    }
    each_user(|f| {
        f.git_init();
        let commit = "git worktree add -q $W/tree; cd $W/tree; R=$PWD ib --explain -- git commit --allow-empty -m more";
        let report = f.sh(commit).err;
        assert!(report.ends_with("add: --preset git") && !report.contains("throwaway"), "{report}");
    });
}

#[test]
fn replacing_a_granted_file_is_not_blamed_on_a_restriction() {
    each_user_with_overlays(|f| {
        f.ok("touch $O/state");
        let script = "touch $O/new; mv $O/new $O/state";
        withheld(f, "--overlay $O --write $O/state", script, "a granted path can be rewritten");
    });
}

#[test]
fn no_flag_is_offered_that_would_undo_a_rule() {
    each_user(|f| {
        f.ok("mkdir conf/sub ~/.npm");
        for (flags, script) in [
            ("--protect conf", "touch conf/sub/new"),
            ("--hide ~/.npm", "touch ~/.npm/new"),
            ("", "mv .git moved"),
        ] {
            withheld(f, flags, script, "a rule closes it on purpose");
        }
    });
}

#[test]
fn a_long_line_loses_no_flag() {
    each_mode(&["full", "landlock"], |f| {
        let names = "abcdefghijkl".chars().map(|letter| format!("$HOME/.cache/{letter}"));
        let names: Vec<String> = names.collect();
        f.ok("mkdir ~/.cache");
        let flags = format!("--write-new {}", names.join(" --write-new "));
        follow(f, &format!("mkdir -p {}", names.join(" ")), &flags);
    });
}

#[test]
fn many_refusals_in_one_tree_get_one_flag() {
    each_mode(&["full", "landlock"], |f| {
        f.ok("mkdir -p ~/.cache/a");
        f.ok("cd $O/dir; seq 100 | xargs mkdir");
        let script = "for n in $(seq 100); do touch $O/dir/$n/f; done; touch ~/.cache/a/f";
        follow(f, script, "--write $HOME/.cache/a --write $O/dir");
    });
}

#[test]
fn without_overlays_an_unsafe_grant_is_not_suggested() {
    each_mode(&["landlock"], |f| {
        f.ok("mkdir ~/.ssh");
        withheld(f, "", "touch ~/.ssh/socket", "add --write $HOME/.ssh\n");
        withheld(f, "", "touch ~/.toolrc", "point the program, or HOME, into the root");
        withheld(f, "", "touch /tmp/inbounds-test-$$", "cannot give that directory an overlay");
    });
}

#[test]
fn without_overlays_an_absent_cache_directory_is_left_to_the_user() {
    each_mode(&["landlock"], |f| {
        withheld(f, "", "mkdir -p ~/.cache/tool", "add --write-new $HOME/.cache\n");
    });
}
