//! `--hide-glob`, `--protect-glob`, and restrictions that create an absent path.
#![cfg(target_os = "linux")]

use crate::common::*;

#[test]
fn a_pattern_matches_what_bash_matches() {
    if !have_programs(&["bash"]) {
        return;
    }
    each_user(|f| {
        f.ok(r"rm -r .git; mkdir -p a/b/c .d/e '[x]'; touch .env a/.env a/b/prod.env a/b/c/k.pem .d/e/k.pem '[x]/y' 'a*' résumé.pdf '{a}' 'p,q' ./- ']' $(printf 'n\377')");
        for pattern in [
            "*.env",
            "**/*.env",
            "a/**/*.pem",
            "**/b/**/k.*",
            "*/*/k.pem",
            "?/.env",
            "[a-c]*",
            "[!a-c]?",
            r"\[x\]/*",
            r"a\*",
            "*/",
            "a/**",
            "**",
            "$R/a/b/*",
            "./src/m*",
            "conf/app",
            "**/none",
            "r?sum?.pdf",
            "r[éè]sum[![:upper:]].*",
            "*[[:alpha:]][à-ü].pdf",
            "n?",
            "[]-]",
            "[x*",
            "*s*m*f",
            "**/*.{pem,env}",
            "{a/{b,none},conf}/*",
            "{,a/}.env",
            "{a}",
            r"{p\,q,src}",
        ] {
            let pattern = f.expand(pattern);
            // A rule beneath another of its kind changes nothing, so only the outermost are compared.
            let outermost = |paths: Vec<String>| {
                let is_inner = |path: &String| {
                    paths.iter().any(|outer| path.starts_with(&format!("{outer}/")))
                };
                paths
                    .iter()
                    .filter(|path| !is_inner(path))
                    .cloned()
                    .collect::<std::collections::BTreeSet<_>>()
            };
            f.write(
                "$W/script",
                format!("for p in {pattern}; do test -e \"$p\" && realpath \"$p\"; done; true"),
            );
            let expected = f
                .ok("LC_ALL=C.UTF-8 bash -O globstar -O dotglob $W/script")
                .lines()
                .map(String::from)
                .collect();
            let plan = f.json(&format!("ib --hide-glob '{pattern}' --dry-run --json"));
            let hidden =
                plan["rules"].as_array().unwrap().iter().filter(|rule| rule["access"] == "hide");
            let hidden = hidden.map(|rule| rule["path"].as_str().unwrap().to_owned()).collect();
            assert_eq!(outermost(hidden), outermost(expected), "{pattern}");
        }
    });
}

#[test]
fn a_wildcard_takes_a_combining_accent_and_an_exception_has_braces() {
    each_user(|f| {
        f.ok("echo key | tee ce\u{301}.key cd.key");
        let flags = "--hide-glob 'c?.key' --except-glob '{cd,ef}.key'";
        let script = "for name in c*.key; do op read $name; done";
        assert_eq!(f.ok(&format!("ib {flags} -- sh -c '{script}'")), "ok\nENOENT");
    });
}

#[test]
fn each_match_is_an_ordinary_rule() {
    each_user(|f| {
        f.ok("mkdir -p a/b; echo key | tee a/b/.env a.lock >conf/b.lock");
        assert_eq!(
            f.ok("ib --hide-glob '**/.env' -- op read a/b/.env; op read a/b/.env"),
            "ENOENT\nok"
        );
        f.refuses_with(KEPT_IN_PLACE, "ib --hide-glob '**/.env'", "a", "op rename a/b a/c");
        f.refuses("ib --protect-glob '*.lock'", "a.lock", "op append a.lock");
        assert_eq!(
            f.ok("ib --hide conf --protect-glob '**/*.lock' -- op read conf/b.lock"),
            "ENOENT"
        );
    });
}

#[test]
fn a_match_that_the_mode_cannot_enforce_is_refused() {
    each_user(|f| {
        f.ok("touch a.lock");
        f.rejects(
            "inbounds --root $R --mode landlock --hide-glob '*.lock'",
            "mode landlock cannot",
        );
        f.rejects(
            "mkfifo $O/pipe; inbounds --root $R --mode mounts --protect-glob \"$O/p*\"",
            "use --hide",
        );
    });
}

#[test]
fn a_bad_pattern_is_refused() {
    each_user(|f| {
        f.rejects("ib --hide-glob '*/../x'", "cannot follow a wildcard");
        f.rejects("ib --hide-glob '../*'", "outside the root");
        f.rejects("ib --hide-glob ''", "empty");
        f.rejects(&format!("ib --hide-glob '{}'", "{a,b}".repeat(40)), "more than 1,000");
    });
}

#[test]
fn a_matching_symlink_is_protected_and_followed_only_to_a_regular_file() {
    each_user(|f| {
        f.ok("ln -s $O/file a.key; ln -s $O b.key; ln -s absent c.key; echo x >$O/dir/d.key");
        let script = "op read $O/file; op read $O/dir/d.key; op unlink a.key; op unlink b.key; op unlink c.key";
        assert_eq!(
            f.ok(&format!("ib --hide-glob '**/*.key' -- sh -c '{script}' | xargs")),
            "ENOENT ok EBUSY EBUSY EBUSY"
        );
    });
}

#[test]
fn a_variable_in_a_pattern_is_a_literal_path() {
    each_user(|f| {
        f.ok("mkdir 'a[1]{,}*' a1; echo x | tee 'a[1]{,}*/k' >a1/k");
        f.policy(r#"{"hide": [{"glob": "${D}/?"}]}"#);
        assert_eq!(
            f.ok("D=$R/'a[1]{,}*' ib --policy $W/p.json -- sh -c 'op read \"$D/k\"; op read a1/k'"),
            "ENOENT\nok"
        );
    });
}

#[test]
fn too_many_matches_are_refused() {
    unprivileged(|f| {
        f.rejects("cd src; seq 10000 | xargs touch; ib --protect-glob 'src/*'", "limit of 10,000");
    });
}

#[test]
fn a_restriction_can_create_its_path_where_the_command_could() {
    each_mode(&["full", "landlock"], |f| {
        f.policy(
            r#"{"protect": [{"path": ".vscode", "if_missing": "create"}, {"path": "~/.profile", "if_missing": "create_file"}],
            "hide": [{"path": "a/.env", "if_missing": "create_file", "content": "A=1"}], "scratch": [{"path": "cache", "if_missing": "create"}]}"#,
        );
        let made = "ls -A . $HOME | xargs";
        let before = f.ok(made);
        f.ok("ib --policy $W/p.json --dry-run");
        assert_eq!(f.ok(made), before);
        if f.mode == "landlock" {
            f.sh("TMPDIR=$R ib --policy $W/p.json -- true").exits(0, "cannot protect");
            return assert_eq!(f.ok(made), before);
        }
        let script = "op create .vscode/tasks.json; op read a/.env; op create cache/x";
        assert_eq!(
            f.ok(&format!("ib --policy $W/p.json -- sh -c '{script}' 2>&1")),
            "EROFS\nENOENT\nok"
        );
        assert_eq!(f.ok("cat a/.env; find .vscode cache $HOME -mindepth 1"), "A=1");
    });
}
