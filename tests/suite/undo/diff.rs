//! What `diff` shows.

use super::*;
use serde_json::json;

#[test]
fn new_times_and_gits_housekeeping_are_no_difference() {
    each_mode(MODES, |f| {
        prepare(f);
        f.ok("run 'touch src/main; git status -s; git gc -q; mktemp >/dev/null'");
        assert!(f.ok("inbounds diff").ends_with(" ago)\n\nNothing to take back."));
        let since = f.ok(&format!("inbounds diff --since {}", listed(f, "id")[0]));
        assert!(since.ends_with(" ago)\n\nNothing has changed."), "{since}");
    });
}

#[test]
fn it_groups_the_changes_and_changes_nothing() {
    each_checkout(|f| {
        f.ok("git branch spike; echo rows >dev.db; echo {} >package.json; ln -s src link
            mkdir node_modules; tag target; chmod 644 conf/app");
        let commit = f.ok("git rev-parse --short=7 HEAD");
        f.write(
            "$W/work",
            r#"for n in 1 2 3; do git commit -qm $n --allow-empty; done; git branch -qD spike
            git config core.fsmonitor ./watch.sh; touch .envrc; rm dev.db; ln -sfn conf link
            echo '{"scripts": {"postinstall": "x"}}' >package.json; chmod 755 conf/app
            mkdir -p dist/js empty; touch dist/a dist/js/b; rm src/main; mkdir src/main"#,
        );
        f.ok("run '. $W/work'");
        let before = [&f.root, &f.home].map(|it| snapshot(it));
        let shown = f.sh("inbounds diff").exits(1, "").out;
        let expected = format!(
            "
Can run later, outside the sandbox:
  A .envrc
  M .git/config    core.fsmonitor = ./watch.sh
  M package.json   scripts.postinstall

Git:
  main    3 new commits
  spike   deleted, was {commit}

Files:
  M conf/app   mode 644 -> 755
  D dev.db
  A dist/      2 files
  A empty/
  M link       a symlink to conf
  M src/main   was a file, now a directory

Not compared: target"
        );
        assert_eq!(shown.split_once('\n').unwrap().1, expected);
        assert!(shown.starts_with("Changes of run 1 (sh, "), "{shown}");
        assert_eq!([&f.root, &f.home].map(|it| snapshot(it)), before);
    });
}

#[test]
fn the_json_has_one_entry_for_each_file_and_ref() {
    one_checkout(|f| {
        f.ok("tag target; watched 'rm -r conf; mkdir d; touch d/a d/b; git tag v1'; touch mine; git branch b");
        let change = |path, change| json!({"path": path, "change": change, "runs_later": false, "detail": ""});
        let commit = f.ok("git rev-parse HEAD");
        let detail = format!("new, at {}", &commit[..7]);
        let expected = json!({
            "since": listed(f, "id")[0],
            "changes": [change("conf/app", "deleted"), change("d/a", "added"), change("d/b", "added")],
            "refs": [{"name": "refs/tags/v1", "before": null, "after": commit, "detail": detail}],
            "run": 1,
            "later": [change("mine", "added")],
            "later_refs": [{"name": "refs/heads/b", "before": null, "after": commit, "detail": detail}],
            "not_compared": ["target"],
            "discarded": [],
            "displaced": [],
        });
        assert_eq!(differences(f, "inbounds diff --json"), expected);
    });
}

#[test]
fn an_edit_with_its_size_and_time_put_back_is_seen() {
    each_checkout(|f| {
        // Only a file that is older than this is taken on trust.
        f.ok("sleep 3.1; run 'cp -p src/main old; echo edit >src/main; touch -r old src/main; rm old'");
        assert_eq!(changed_paths(f, ""), ["src/main"]);
    });
}

#[test]
fn files_that_look_like_a_repository_hide_no_change() {
    one_checkout(|f| {
        f.ok("run 'touch HEAD objects refs .envrc'");
        assert_eq!(changed_paths(f, ""), [".envrc", "HEAD", "objects", "refs"]);
    });
}

#[test]
fn damage_to_the_repository_is_a_difference() {
    one_checkout(|f| {
        f.ok("git gc -q; run 'rm -f .git/objects/pack/*'");
        f.sh("inbounds diff | grep 'M .git  *the repository has lost files'").exits(0, "");
    });
}

#[test]
fn the_patch_applies_in_reverse() {
    if !have_programs(&["patch"]) {
        return;
    }
    one_checkout(|f| {
        f.ok("seq 100 >long; printf 'no end' >short; printf 'a\\0' >binary");
        let before = state(&f.root);
        f.ok("run 'sed -i -e 1d -e s/^50/x/ -e 100aend long; echo >>short; rm conf/app; echo new >src/new
            printf b >>binary'");
        f.sh("inbounds diff --patch >$W/patch").exits(1, "");
        assert!(f.read("$W/patch").contains("Not shown: binary: it is not text"));
        f.ok("patch -R -p1 <$W/patch; printf 'a\\0' >binary");
        assert_state(&f.root, &before, "");
    });
}

#[test]
fn names_and_contents_can_neither_forge_a_line_nor_steer_the_terminal() {
    one_checkout(|f| {
        f.write(
            "$W/work",
            r#"bad=$(printf 'x\nforged\033[2J\302\233\342\200\256\r\377'); touch "$bad"; ln -s "$bad" link
            printf '\033[2J\302\233\r\n' >src/main; git config core.pager "$bad"; tag "cache$bad"
            git branch "$(printf 'b\302\233')""#,
        );
        f.ok("run '. $W/work'");
        for command in ["diff --patch", "diff --json", "undo --dry-run", "undo"] {
            let output = f.sh(&format!("inbounds {command} 2>&1")).out;
            let is_plain = |c: char| c.is_ascii_graphic() || " \t\n\u{fffd}".contains(c);
            assert!(output.contains("forged"), "{command}: {output}");
            assert!(output.chars().all(is_plain), "{command}: {output:?}");
            assert!(!output.contains("\nforged"), "{command}: {output}");
        }
    });
}

#[test]
fn it_follows_no_symlink() {
    each_checkout(|f| {
        f.ok(
            "echo secret >$O/app; run 'rm -r conf src/main; ln -s $O conf; ln -s $O/app src/main'",
        );
        let shown = f.sh("inbounds diff --patch").exits(1, "").out;
        assert!(shown.contains("\n-setting\n") && !shown.contains("secret"), "{shown}");
    });
}

#[test]
fn what_cannot_be_read_is_listed() {
    one_checkout(|f| {
        f.ok("run 'echo edit >src/main; chmod 0 src'");
        let answer = differences(f, "inbounds diff --json");
        assert_eq!(column(&answer["changes"], "detail", |_| true), ["mode 755 -> 000"]);
        assert_eq!(answer["not_compared"], json!(["src"]));
    });
}

#[test]
fn dependencies_and_another_version_control_system_take_one_line_each() {
    one_checkout(|f| {
        f.ok("mkdir -p node_modules/a .hg; touch node_modules/a/1 .hg/1");
        f.ok("run 'rm node_modules/a/1; touch node_modules/a/2 .hg/2; tag v; touch v/pyvenv.cfg'");
        let shown = f.sh("inbounds diff").exits(1, "").out;
        let lines = "Files:\n  M .hg            1 file\n  M node_modules   2 files\n  A v              2 files";
        assert!(shown.ends_with(lines), "{shown}");
    });
}

#[test]
fn it_says_so_when_the_runs_commits_change_a_protected_path() {
    one_checkout(|f| {
        f.ok("git checkout -qb next; commit newer conf/app; git checkout -q main");
        f.ok("watched 'commit harmless' --protect conf");
        assert_eq!(f.sh("inbounds diff").exits(1, "").err, "");
        f.ok("git reset -q --hard HEAD~
            watched 'git checkout -q next || true; echo work >src/main; git commit -qam work' --protect conf");
        f.sh("inbounds diff").exits(1, "commits on next change conf/app, which was protected");
    });
}
