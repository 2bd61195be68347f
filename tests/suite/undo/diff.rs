//! What `diff` shows.

use super::*;
use serde_json::json;

fn later(f: &Fixture) -> Vec<String> {
    let answer = differences(f, "inbounds diff --json");
    column(&answer["changes"], "path", |it| it["runs_later"] == true)
}

#[test]
fn new_times_and_gits_housekeeping_are_no_difference() {
    each_mode(MODES, |f| {
        prepare(f);
        f.ok("run 'touch src/main; git status -s; git gc -q; mktemp >/dev/null'");
        assert!(f.ok("inbounds diff").ends_with(" ago)\n\nNothing has changed."));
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
        let before = snapshot(&f.work);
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

Not compared: node_modules, target"
        );
        assert_eq!(shown.split_once('\n').unwrap().1, expected);
        assert!(shown.starts_with(&format!("Since {} (sh, ", listed(f, "id")[0])), "{shown}");
        assert_eq!(snapshot(&f.work), before);
    });
}

#[test]
fn the_json_has_one_entry_for_each_file_and_ref() {
    one_checkout(|f| {
        f.ok("mkdir node_modules; run 'rm -r conf; mkdir d; touch d/a d/b; git tag v1'");
        let change = |path, change| json!({"path": path, "change": change, "runs_later": false, "detail": ""});
        let commit = f.ok("git rev-parse HEAD");
        let detail = format!("new, at {}", &commit[..7]);
        let expected = json!({
            "since": listed(f, "id")[0],
            "changes": [change("conf/app", "deleted"), change("d/a", "added"), change("d/b", "added")],
            "refs": [{"name": "refs/tags/v1", "before": null, "after": commit, "detail": detail}],
            "not_compared": ["node_modules"],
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
fn what_runs_later_is_found_at_any_depth_and_is_never_run() {
    each_checkout(|f| {
        f.write(
            "$W/work",
            r#"trap="touch $O/ran; false"; echo '*' >.gitignore
            mkdir -p web/.vscode .github/workflows .git/info; git init -q --template= new; mkdir new/.git/hooks
            touch web/.vscode/tasks.json web/.npmrc .github/workflows/ci.yml notes new/.git/hooks/pre-commit
            echo '* diff=x filter=x' >.git/info/attributes; echo edit >src/main
            for key in core.fsmonitor core.pager diff.x.textconv filter.x.smudge; do git config $key "$trap"; done"#,
        );
        f.ok("run '. $W/work'");
        let expected = [
            ".git/config",
            ".git/info/attributes",
            ".github/workflows/ci.yml",
            "new/.git/hooks/pre-commit",
            "web/.npmrc",
            "web/.vscode/tasks.json",
        ];
        assert_eq!(later(f), expected);
        let undo = f.sh("inbounds diff --patch || true; inbounds snapshots; inbounds undo");
        f.ok("git status; test ! -e $O/ran");
        // The control: what the run left does run.
        f.ok(&format!("{}; test ! -e $O/ran; git status; test -e $O/ran", way_back(&undo.err)));
    });
}

#[test]
fn everyday_commands_raise_no_alarm() {
    one_checkout(|f| {
        f.write("package.json", r#"{"version": "1.0.0", "scripts": {"prepare": "x"}}"#);
        f.ok("git clone -q . $O/library; git init -q --bare remote.git");
        f.ok("run 'git remote add origin $PWD/remote.git; git push -qu origin main; git clone -q . copy
            git submodule add -q $O/library library; git config user.name Ada; git stash -q
            sed -i s/1.0.0/1.0.1/ package.json'");
        assert_eq!(later(f), [""; 0]);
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
