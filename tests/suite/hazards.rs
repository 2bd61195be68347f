//! Warnings about harm inside the boundary. Each test shows the harm, and that the remedy ends it.
#![cfg(target_os = "linux")]

use crate::common::*;

/// What a launch that succeeds prints.
#[track_caller]
fn warnings(f: &Fixture, launcher: &str) -> String {
    f.sh(&format!("{launcher} -- true")).exits(0, "").err
}

#[track_caller]
fn is_warned_of(f: &Fixture, hidden: &str) -> bool {
    warnings(f, &format!("ib --hide {hidden}")).contains("git commit -a would record the loss")
}

/// The command that ends a warning.
fn remedy(warning: &str) -> &str {
    assert_eq!(warning.lines().count(), 1, "{warning}");
    warning.split_once("first run: ").unwrap().1
}

#[test]
fn covering_a_tracked_file_is_warned_of_until_git_leaves_it_alone() {
    for rule in ["--hide conf/app", "--hide conf", "--scratch conf", "--hide \"./-it's *\""] {
        each_user(|f| {
            f.write("-it's *", "x");
            f.git_init();
            let commit = format!("ib {rule} -- git commit -qam loss");
            let warning = f.sh(&commit).exits(0, "git tracks").err;
            assert_ne!(f.ok("git show --format= --stat; git reset -q HEAD~"), "");

            f.ok(remedy(&warning));
            assert_eq!(warnings(f, &format!("ib {rule}")), "");
            assert!(f.sh(&commit).exits(1, "").out.contains("nothing to commit"));
        });
    }
}

#[test]
fn hiding_draws_no_warning_where_no_commit_would_record_it() {
    each_user(|f| {
        f.git_init();
        f.ok("touch .env conf/ap conf/app2; mkdir con");
        for flags in [
            "",
            "--hide .env --hide conf/ap --hide conf/app2 --hide con",
            "--protect conf/app",
            "--hide conf/app --protect .git",
            "--hide conf --write conf/app",
        ] {
            assert_eq!(warnings(f, &format!("ib {flags}")), "", "{flags}");
        }
        f.ok("git update-index --assume-unchanged conf/app");
        assert!(!is_warned_of(f, "conf/app"));
    });
}

#[test]
fn many_hidden_files_draw_few_lines() {
    unprivileged(|f| {
        f.ok("seq 9 | xargs touch");
        f.git_init();
        let lines = warnings(f, "ib $(seq -f '--hide %g' 9)");
        assert!(lines.lines().count() == 3 && lines.ends_with("6 more)"), "{lines}");
    });
}

#[test]
fn worktrees_submodules_and_enclosing_repositories_are_found() {
    each_user(|f| {
        f.git_init();
        f.ok("git worktree add -q $W/other; git submodule add -q $R sub; git commit -qm sub");
        assert!(is_warned_of(f, "sub/conf/app"));
        assert!(!is_warned_of(f, "sub"));
        for launcher in
            ["inbounds --root $W/other --hide conf", "inbounds --root $R/conf --hide app"]
        {
            assert_eq!(warnings(f, launcher), "");
            assert!(warnings(f, &format!("{launcher} --preset git")).contains("git tracks"));
        }
    });
}

#[test]
fn every_format_of_index_is_read_as_git_reads_it() {
    for (hash, version, split) in [
        ("sha1", 2, false),
        ("sha1", 4, false),
        ("sha1", 2, true),
        ("sha256", 2, false),
        ("sha256", 4, true),
    ] {
        unprivileged(|f| {
            f.ok(&format!(
                "rm -r .git; git init -q --object-format={hash}; git config splitIndex.maxPercentChange 100
                 git config index.version {version}; mkdir many; seq -f many/%03g 400 | xargs touch
                 long=$(printf 'n%.0s' $(seq 200)); touch a ab abc abcd abcde abcdef abcdefg src/$long z
                 git add .; empty=$(git hash-object a)
                 git update-index --add --cacheinfo 100644,$empty,$(printf \"$long/%.0s\" $(seq 25))f"
            ));
            if split {
                f.ok("git update-index --split-index");
            }
            // Marking a file to be skipped, or adding one with -N, turns version 2 into 3.
            for change in [
                ":",
                "git rm -q --cached ab 'many/[12]*' many/399; echo x >abc; git add abc",
                "touch new; git add -N new; git update-index --skip-worktree abcd many/300",
            ] {
                f.ok(change);
                assert_eq!(f.ok("git rev-parse --shared-index-path").is_empty(), !split);
                let tracked = f.ok("git ls-files -t");
                let names = "a ab abc abcd abcdefg new z many/099 many/100 many/200 many/299 \
                             many/300 many/301 many/399 many/400";
                for name in names.split(' ').filter(|name| f.path(name).exists()) {
                    let expected = tracked.lines().any(|line| line == format!("H {name}"));
                    assert_eq!(is_warned_of(f, name), expected, "{hash} {version} {change} {name}");
                }
            }
        });
    }
}

#[test]
fn a_sparse_index_is_read() {
    unprivileged(|f| {
        f.git_init();
        f.ok("git sparse-checkout set --sparse-index src; mkdir conf; grep -q sdir .git/index");
        assert!(is_warned_of(f, "src/main"));
        assert!(!is_warned_of(f, "conf"));
    });
}

#[test]
fn a_damaged_index_stops_no_launch() {
    unprivileged(|f| {
        f.git_init();
        let mut random = Random(7);
        for format in ["--index-version 2", "--index-version 4", "--split-index"] {
            f.ok(&format!("git update-index {format}; echo x >>conf/app; git add conf"));
            let sound = std::fs::read(f.path(".git/index")).unwrap();
            for round in 0..60 {
                let (mut bytes, at) = (sound.clone(), random.below(sound.len()));
                match round % 3 {
                    0 => bytes.truncate(at),
                    1 => bytes[at] = random.below(256) as u8,
                    _ => bytes[at..].iter_mut().take(4).for_each(|byte| *byte = 0xff),
                }
                f.write(".git/index", bytes);
                warnings(f, "ulimit -v 200000; ib --hide conf");
            }
            f.write(".git/index", sound);
            assert!(is_warned_of(f, "conf"));
        }
        for plant in [
            "mkfifo index",
            "ln -s index index",
            "mkdir index",
            r"printf 'DIRC\0\0\0\2\377\377\377\377' >index; truncate -s 1T index",
        ] {
            f.ok(&format!("cd .git; rm -r index; {plant}"));
            assert_eq!(warnings(f, "ulimit -v 200000; ib --hide conf"), "");
        }
    });
}

#[test]
fn a_working_directory_whose_writes_are_discarded_is_warned_of() {
    each_user(|f| {
        let warning = warnings(f, "cd $O/dir; ib --scratch $O/dir");
        assert!(warning.contains("working directory"), "{warning}");
        assert_eq!(warnings(f, &format!("cd $O; {}; ib --scratch $O", remedy(&warning))), "");
        assert_eq!(warnings(f, "cd $O; ib") + &warnings(f, "cd src; ib --scratch src"), "");
        if have("overlays", kernel_has_overlays()) {
            assert!(warnings(f, "cd; ib -p throwaway").contains("working directory"));
            if cfg!(feature = "complete") {
                assert_eq!(warnings(f, "cd; ib -p throwaway --watch --snapshot $W/saved"), "");
            }
        }
    });
}

#[test]
fn a_launch_that_hides_something_hides_the_default_store() {
    each_user(|f| {
        let copies = "$HOME/.local/state/inbounds/snapshots/copy $O/inbounds/snapshots/copy";
        f.ok(&format!("mkdir -p $(dirname {copies}); echo secret | tee {copies}"));
        let read = |flags: &str| {
            f.ok(&format!(
                "for c in {copies}; do XDG_STATE_HOME=$O ib {flags} -- op read $c; done | xargs"
            ))
        };
        for flags in ["--hide conf", "--hide-glob '**/.env'", "--scratch conf"] {
            assert_eq!(read(flags), "ENOENT ENOENT", "{flags}");
        }
        assert_eq!(read("--protect conf"), "ok ok");
    });
}

#[test]
fn a_checkout_shared_by_group_is_warned_of() {
    as_root(&["full", "mounts"], |f| {
        f.ok("chown -R 1:100 $W");
        let user = "setpriv --reuid 1 --regid 1 --groups 100";
        let edit = |launcher: &str| {
            let script = "sed -i s/a/b/ src/main; stat -c %g src/main; chgrp 100 src/main";
            let ran = f.sh(&format!("{launcher} -- {script}")).exits(0, "");
            (ran.out, ran.err)
        };
        let (group, warning) = edit(&format!("{user} ib"));
        assert!(group == "1" && remedy(&warning).starts_with("newgrp"), "{group} {warning}");

        // The second launcher has the identity that newgrp gives.
        for launcher in [
            &format!("{user} inbounds --root $R --mode landlock"),
            "setpriv --reuid 1 --regid 100 --groups 1,100 ib",
            "ib",
        ] {
            if abi() > 0 || !launcher.contains("landlock") {
                assert_eq!(edit(launcher), ("100".into(), "".into()), "{launcher}");
            }
        }
        // Someone who is not in the group cannot keep it outside the sandbox either.
        assert_eq!(warnings(f, "setpriv --reuid 1 --regid 1 --clear-groups ib"), "");
    });
}

#[test]
fn a_checkout_shared_by_acl_is_warned_of() {
    if !have_programs(&["setfacl"]) {
        return;
    }
    unprivileged(|f| {
        f.ok("setfacl -R -m u:$(id -u):rwX,g:$(id -g):rwX .");
        assert_eq!(warnings(f, "ib"), "");
        for entry in ["user:2", "group:2"] {
            let edit = |mode: &str| {
                f.sh(&format!(
                    "setfacl -R -b .; setfacl -R -m {entry}:rwX .
                     inbounds --root $R --mode {mode} -- sed -i s/a/b/ src/main; getfacl -n src/main"
                ))
            };
            assert!(!edit("full").exits(0, "has an ACL").out.contains(entry));
            let kept = edit("landlock").exits(0, "");
            assert!(kept.out.contains(entry) && kept.err.is_empty(), "{kept:?}");
        }
    });
}
