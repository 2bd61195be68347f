//! What a run plants is pointed out, and inbounds never runs it.

use super::*;

fn runs_later(f: &Fixture) -> Vec<String> {
    let answer = differences(f, "inbounds diff --json");
    column(&answer["changes"], "path", |it| it["runs_later"] == true)
}

#[test]
fn each_listed_file_is_found_at_any_depth() {
    let list = project_file("src/history/runs_later.txt");
    let lines = list.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let example = |line: &str| match line.ends_with('/') {
        true => format!("deep/{line}file"),
        false => format!("deep/{}", line.replace(".*", ".json")),
    };
    let mut paths: Vec<String> = lines.map(example).collect();
    paths.extend(
        [
            ".hg/hgrc",
            "binding.gyp",
            "pnpm-workspace.yaml",
            ".venv/lib/python3.12/site-packages/a.pth",
            ".venv/lib/python3.12/site-packages/sitecustomize.py",
            ".lintstagedrc.cjs",
            "lint-staged.config.mjs",
            ".lefthook.toml",
            "lefthook-local.yml",
            ".config/lefthook.yaml",
            "mise.local.toml",
            ".config/mise/config.toml",
            ".github/hooks/start.json",
            ".github/copilot/settings.json",
        ]
        .map(String::from),
    );
    paths.sort();
    one_checkout(|f| {
        f.write(
            "$W/paths",
            paths.join("\n") + "\n.venv/pyvenv.cfg\nmodel.pth\nmise.md\n.hg/store\n",
        );
        f.ok("run 'xargs dirname <$W/paths | xargs mkdir -p; xargs touch <$W/paths'");
        let mut found = runs_later(f);
        found.sort();
        assert_eq!(found, paths);
    });
}

#[test]
fn a_file_that_only_sometimes_runs_something_is_read() {
    for (path, harmless, planted) in [
        ("pixi.toml", "[dependencies]\nmake = '*'", "[activation]\nscripts = ['./x']"),
        ("pyproject.toml", "[project]\nname = 'a'", "[tool.pixi.activation.env]\nPATH = '.'"),
        ("package.json", r#"{"scripts": {"test": "x"}}"#, r#"{"lint-staged": {"*": "x"}}"#),
        ("included", "[user]\nname = Ada", "[core]\npager = ./x"),
        ("conf/included-too", "[user]\nname = Ada", "[core]\npager = ./x"),
        (".git/rebase-merge/git-rebase-todo", "pick 1234567 exec", "exec ./x"),
    ] {
        one_checkout(|f| {
            f.ok("git config include.path ../included; git config -f included include.path conf/included-too");
            for (text, expected) in [(harmless, &[][..]), (planted, &[path])] {
                f.write("$W/text", text);
                f.ok(&format!(
                    "run 'date +%N >src/main; mkdir -p $(dirname {path}); cp $W/text {path}'"
                ));
                assert_eq!(runs_later(f), expected, "{text}");
            }
        });
    }
}

#[test]
fn a_submodule_named_objects_and_a_stray_bare_repository_hide_nothing() {
    one_checkout(|f| {
        f.ok("git clone -q . $O/library; git submodule add -q $O/library lib/objects; git init -q --bare src");
        f.ok("run 'git -C lib/objects config core.pager ./x; touch src/.envrc'");
        assert_eq!(runs_later(f), [".git/modules/lib/objects/config", "src/.envrc"]);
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
        assert_eq!(runs_later(f), [""; 0]);
    });
}

/// Plants a program in each place where git looks for one. Each is a link to `$W/bin/trap`.
const PLANT: &str = r#"mkdir -p hooks .git/info; echo '* diff=x filter=x' >.git/info/attributes
for hook in reference-transaction post-index-change post-checkout; do ln -s $W/bin/trap hooks/$hook; done
for key in core.fsmonitor core.pager diff.external diff.x.textconv filter.x.clean filter.x.smudge; do
    ln -s $W/bin/trap hooks/$key; git config $key $R/hooks/$key
done
git config core.hooksPath $R/hooks; git config pager.log true
ln -s $W/bin/trap hooks/configured
git config hook.a.b.command $R/hooks/configured; git config hook.a.b.event reference-transaction"#;

/// Every subcommand, in ways that make git read and write each part of the repository.
const SUBCOMMANDS: &str = "inbounds runs; inbounds snapshots; inbounds diff --patch || test $? = 1
inbounds undo --dry-run; inbounds undo";

/// The git that inbounds starts is confined, so a program could run without leaving a file behind.
/// strace sees it all the same.
#[test]
fn nothing_that_was_planted_runs() {
    if !have_programs(&["strace", "script"]) {
        return;
    }
    let traced = |f: &Fixture, script: &str| {
        f.write("$W/script", script);
        f.ok("script -qec 'strace -f -o $W/calls -e trace=execve sh -e $W/script' /dev/null");
        f.read("$W/calls")
    };
    each_format(|f| {
        f.ok("install /bin/true $W/bin/trap; echo '*.o' >.gitignore; touch a.o; echo a >src/main; git stash -q");
        f.write("$W/plant", PLANT);
        // What an earlier run planted is still there while git works in the real repository.
        f.ok("watched '. $W/plant'");
        let expected = [".git/config", ".git/info/attributes"];
        assert_eq!(runs_later(f), expected);
        f.ok("watched 'git checkout -qb side; commit junk; git stash clear; rm a.o; git config a.b run'
            touch mine; git add mine; git config a.c mine");
        let calls = traced(f, SUBCOMMANDS);
        assert!(!calls.contains(&f.expand("execve(\"$R/hooks")), "{calls}");
        assert_eq!(
            f.ok("git branch --show-current; git stash list | wc -l; ls a.o"),
            "main\n1\na.o"
        );

        let calls = traced(
            f,
            "git status; git branch c; echo b >src/main; git -P diff; git -P diff --no-ext-diff
            git add src; rm src/main; git checkout src; git log -1 || true",
        );
        for name in f.ok("ls hooks | grep -v configured").lines() {
            assert!(
                calls.contains(&f.expand(&format!("execve(\"$R/hooks/{name}"))),
                "the control: {name}"
            );
        }
    });
}

#[test]
fn a_git_that_lies_in_the_root_is_never_started() {
    if !have_programs(&["strace"]) {
        return;
    }
    one_checkout(|f| {
        f.ok("mkdir bin $O/bin; watched 'install /bin/true bin/git'; watched 'commit junk'
            ln -s $R/bin/git $O/bin/git; ln -s $R/bin $O/link");
        f.write("$W/script", SUBCOMMANDS);
        let traced = |script: &str| {
            f.ok(&format!(
                "PATH=$R/bin:bin:$O/bin:$O/link:$PATH strace -f -o $W/calls -e trace=execve {script} >&2
                grep -c -e \"execve(.$R/\" -e \"execve(.$O/\" -e 'execve(.bin' $W/calls || true"
            ))
        };
        assert_eq!(traced("sh -e $W/script"), "0");
        assert_eq!(f.ok("subject"), "first");
        assert_eq!(traced("git status"), "1", "the control");
    });
}
