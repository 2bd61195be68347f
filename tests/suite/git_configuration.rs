//! Git's configuration can spell the path of an included file or of the hooks in many ways. For each
//! spelling, the path is protected or there is a warning. The tests ask git what each one means.
#![cfg(target_os = "linux")]

use crate::common::*;

const STRICT: &str = "ib --preset git-strict";

fn in_repository(test: impl Fn(&Fixture)) {
    if have_programs(&["git"]) {
        each_user(|f| {
            f.git_init();
            test(f);
        });
    }
}

/// Shell words for each way to name a path in the root from anywhere.
fn spellings(path: &str) -> [String; 4] {
    ["$R", "'~'/../root", "'~'$(id -un)/../../../../../..$R", "'%(prefix)/'$R"]
        .map(|root| format!("{root}/{path}"))
}

/// Git reads the file, and a command that starts with no warning cannot change it.
#[track_caller]
fn is_read_and_kept(f: &Fixture, launcher: &str, file: &str) {
    f.ok(&format!("git config -f {file} probe.file {file}"));
    assert_eq!(f.ok("git config probe.file"), f.expand(file));
    assert_eq!(f.ok(&format!("{launcher} -- true 2>&1")), "");
    f.refuses(launcher, file, &format!("op utime {file}"));
    f.ok(&format!("git config -f {file} --unset probe.file"));
}

#[test]
fn strict_protects_included_files() {
    in_repository(|f| {
        f.ok("printf '[include]\\npath = ../conf/app\\n' >.git/extra; echo '[a]' >conf/app
            git config include.path extra; git config 'includeIf.onbranch:x.path' absent; ib --preset git-strict -- true");
        for file in [".git/extra", "conf/app", ".git/absent"] {
            f.refuses(STRICT, file, &format!("op utime {file}"));
        }
        f.sh("rm conf/app; ib --preset git-strict -- true")
            .exits(0, "includes it, and it is absent");
    });
}

#[test]
fn every_spelling_of_an_included_file_is_followed() {
    in_repository(|f| {
        for spelled in spellings("conf/git") {
            f.ok(&format!("git config include.path {spelled}"));
            is_read_and_kept(f, STRICT, "conf/git");
            f.ok("git config -f conf/git core.hooksPath .git/mine; mkdir .git/mine");
            f.refuses("ib", ".git/mine", "op create .git/mine/new");
            f.ok("rm -r conf/git .git/mine");
        }
    });
}

#[test]
fn every_spelling_of_the_hooks_path_is_followed() {
    in_repository(|f| {
        let used = "realpath $(git rev-parse --git-path hooks)";
        for spelled in spellings(".git/mine") {
            f.ok(&format!("git config core.hooksPath {spelled}; mkdir .git/mine"));
            assert_eq!(f.ok(used), f.expand("$R/.git/mine"));
            // Older versions of git do not know this prefix.
            for prefix in ["", "':(optional)'"] {
                f.ok(&format!("git config core.hooksPath {prefix}{spelled}; rm -f .git/mine/new"));
                f.refuses("ib", ".git/mine", "op create .git/mine/new");
            }
            f.ok("rm -r .git/mine");
        }
    });
}

#[test]
fn hooks_that_cannot_be_protected_are_listed_and_under_strict_warned_of() {
    in_repository(|f| {
        for (value, place, cause) in [
            (":(optional).git/mine", ".git/mine", "would change which hooks git runs"),
            (".git/mine/../other", ".git/mine", "would change which hooks git runs"),
            (".git", ".git", "the whole git directory"),
        ] {
            f.ok(&format!("git config core.hooksPath '{value}'"));
            let listed = &f.json("ib --dry-run --json")["unenforced"][0]["path"];
            assert_eq!(listed.as_str(), f.path(place).to_str());
            f.sh(&format!("{STRICT} -- true")).exits(0, cause);
            assert!(!f.path(".git/mine").exists());
        }
    });
}

#[test]
fn strict_refuses_where_the_repositorys_own_hooks_path_cannot_be_looked_up() {
    in_repository(|f| {
        f.ok("ln -s loop .git/loop; git config core.hooksPath .git/loop");
        f.rejects(STRICT, "too many levels of symbolic links");
        f.sh("ib -- true").exits(0, "too many levels of symbolic links");
        f.ok("git config --unset core.hooksPath; git config --global core.hooksPath .git/loop");
        f.sh(&format!("{STRICT} -- true")).exits(0, "too many levels of symbolic links");
    });
}

#[test]
fn a_path_that_cannot_be_expanded_is_warned_of() {
    in_repository(|f| {
        for key in ["include.path", "core.hooksPath"] {
            f.ok(&format!("git config {key} '%(prefix)/absent'"));
            for launcher in ["ib", STRICT] {
                f.sh(&format!("{launcher} -- true")).exits(0, "depends on where git is installed");
            }
            f.ok(&format!("git config --unset {key}"));
        }
    });
}

#[test]
fn an_unknown_account_in_an_included_path_draws_no_warning() {
    in_repository(|f| {
        // A file that is shared between machines can name an account that only one of them has.
        for name in ["inbounds-no-such-account", "--help", "0"] {
            f.ok(&format!("git config includeIf.onbranch:x.path '~{name}/x'"));
            assert_eq!(f.ok(&format!("{STRICT} -- echo ran 2>&1")), "ran");
        }
    });
}

#[test]
fn an_account_in_an_included_path_is_looked_up_in_the_directory_service() {
    if !have_programs(&["git"]) {
        return;
    }
    as_root(&["full"], |f| {
        f.git_init();
        f.ok("git config include.path '~dev/app'; echo '[a]' >conf/app; chown -R 54321 $R");
        let host = f.with_directory_service(
            "test \"$*\" = 'passwd dev' || exit 2; echo dev:x:7:7::$R/conf:/bin/sh",
        );
        f.refuses(&format!("{host} {STRICT}"), "conf/app", "op utime conf/app");
        assert_eq!(f.ok(&format!("{host} ib -- op utime conf/app")), "ok");
        let host = f.with_directory_service("test \"$*\" = 'passwd dev' || exit 2; exit 1");
        f.sh(&format!("{host} {STRICT} -- true")).exits(0, "that account cannot be looked up");
    });
}

#[test]
fn the_users_own_home_is_looked_up_in_the_directory_service() {
    if !have_programs(&["git"]) {
        return;
    }
    as_root(&["full"], |f| {
        f.git_init();
        f.ok("echo '[a]' >conf/app; chown -R 54321 $R");
        // The git that runs later may have the account's home, whatever HOME is now.
        f.ok("git config -f .git/config include.path '~/app'; chown 54321 .git/config");
        let host = f.with_directory_service("echo dev:x:54321:54321::$O/dir:/bin/sh");
        f.ok("ln -s $R/conf/app $O/dir/app");
        f.refuses(&format!("{host} {STRICT}"), "conf/app", "op utime conf/app");
        let host = f.with_directory_service("exit 2");
        f.sh(&format!("{host} env -u HOME {STRICT} -- true"))
            .exits(0, "there is no home directory");
    });
}

#[test]
fn a_command_cannot_create_an_included_file_that_is_absent() {
    in_repository(|f| {
        let plant = "mkdir conf/app; printf '[probe]\\nkey = planted' >conf/app/git";
        f.ok("git config include.path ../conf/app/git");
        f.refuses_with(KEPT_IN_PLACE, STRICT, "conf", "op unlink conf/app");
        assert_eq!(f.ok(&format!("{plant}; git config probe.key")), "planted");

        f.ok("git config include.path ../build/../conf/app/git");
        f.sh(&format!("{STRICT} -- true")).exits(0, &f.expand("cannot protect $R/build"));
        f.ok("git config include.path absent/../../conf/app/git");
        f.sh(&format!("{STRICT} -- mkdir -p .git/absent")).exits(1, "File exists");
        f.sh("git config probe.key").exits(1, "");
    });
}

#[test]
fn strict_follows_the_users_own_configuration_into_the_checkout() {
    in_repository(|f| {
        f.ok("git config --global includeIf.gitdir:$R/.path $R/conf/included");
        is_read_and_kept(f, STRICT, "conf/included");
        f.ok(
            "mkdir -p ~/.config/git; touch conf/linked; ln -s $R/conf/linked ~/.config/git/config",
        );
        is_read_and_kept(f, STRICT, "conf/linked");
        f.ok("mv ~/.config $O/moved");
        f.refuses(&format!("XDG_CONFIG_HOME=$O/moved {STRICT}"), "conf", "op utime conf/linked");
        let named = "GIT_CONFIG_GLOBAL=$O/moved/git/config";
        f.refuses(&format!("{named} {STRICT}"), "conf", "op utime conf/linked");
    });
}

#[test]
fn strict_protects_the_hooks_that_the_users_own_configuration_names() {
    in_repository(|f| {
        f.ok("git config --global core.hooksPath .git/mine; mkdir .git/mine");
        f.refuses(STRICT, ".git/mine", "op create .git/mine/new");
    });
}

#[test]
fn strict_leaves_the_users_configuration_writable_where_it_is_granted() {
    in_repository(|f| {
        assert_eq!(f.ok(&format!("{STRICT} --write ~/.gitconfig -- op utime ~/.gitconfig")), "ok");
        // A home directory inside the root is granted too.
        f.ok(&format!("for n in 1 2; do HOME=$R/src {STRICT} -- git config --global a.b $n; done"));
        assert_eq!(f.ok("git config -f src/.gitconfig a.b"), "2");
    });
}

#[test]
fn strict_follows_a_worktrees_configuration_that_it_does_not_grant() {
    in_repository(|f| {
        f.ok("git clone -q . $O/main; cd $W; rm -rf $R; git -C $O/main worktree add -q $R; cd $R
            git config extensions.worktreeConfig true; git config --worktree include.path $R/conf/git
            echo $O/elsewhere/.git >$O/main/.git/worktrees/root/gitdir; touch conf/git");
        f.refuses(STRICT, "conf", "op utime conf/git");
    });
}
