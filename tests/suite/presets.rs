//! The built-in presets grant little, work in an empty home directory, and grant nothing more
//! because of what a command wrote in the checkout.
#![cfg(target_os = "linux")]

use crate::common::*;

fn names(f: &Fixture) -> Vec<String> {
    let listed = f.json("inbounds --list-presets --json");
    listed["presets"]
        .as_array()
        .unwrap()
        .iter()
        .map(|preset| preset["name"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn the_built_in_presets_keep_their_names() {
    each_mode(&["full", "landlock"], |f| {
        assert_eq!(
            names(f).join(" "),
            "git git-strict cargo npm pip uv go gpu codex opencode claude gemini copilot aider throwaway unattended github-actions \
             pnpm yarn bun poetry pre-commit maven gradle ccache"
        );
    });
}

#[test]
fn each_preset_works_on_a_fresh_home_and_grants_no_shared_directory() {
    each_mode(&["full", "landlock"], |f| {
        // These two make the home directory writable on purpose, and keep none of it.
        let narrow =
            names(f).into_iter().filter(|name| name != "throwaway" && name != "unattended");
        for name in narrow.filter(|name| f.mode == "full" || name != "git-strict") {
            let launcher = format!("ib --preset {name}");
            f.ok(&format!("rm -rf $HOME; mkdir $HOME; {launcher} -- true"));
            let plan = f.json(&format!("{launcher} --dry-run --json"));
            for rule in
                plan["rules"].as_array().unwrap().iter().filter(|rule| rule["access"] == "write")
            {
                let path = rule["path"].as_str().unwrap();
                let write = if f.path(path).is_dir() {
                    format!("create {path}/x")
                } else {
                    format!("append {path}")
                };
                assert_eq!(f.ok(&format!("{launcher} -- op {write}")), "ok");
            }
            for shared in
                ["", "/.cargo", "/.cargo/bin", "/.cache", "/.config", "/.local/share", "/go/bin"]
            {
                f.ok(&format!("mkdir -p $HOME{shared}"));
                f.refuses(&launcher, "$HOME", &format!("op create $HOME{shared}/new"));
            }
        }
    });
}

#[test]
fn a_variable_moves_a_grant_only_if_its_value_is_an_absolute_path() {
    each_user(|f| {
        let moved = "CODEX_HOME=$O/codex CARGO_HOME=$O/cargo XDG_CACHE_HOME=$O/cache XDG_CONFIG_HOME=$O/config GOPATH=$O/go:/other npm_config_cache=$O/npm";
        f.ok(&format!("{moved} GOCACHE=off UV_CACHE_DIR=relative ib --preset codex --preset cargo --preset go --preset uv --preset npm -- true"));
        assert_eq!(
            f.ok(
                "ls -A $HOME; ls; cd $O; ls -d codex cargo/registry cache/* go/pkg/mod npm | xargs"
            ),
            "conf\nsrc\ncache/go-build cache/uv cargo/registry codex go/pkg/mod npm"
        );
    });
}

#[test]
fn existing_settings_are_protected_or_listed() {
    each_mode(&["full", "landlock"], |f| {
        for (name, file) in [
            ("codex", ".codex/config.toml"),
            ("claude", ".claude/settings.json"),
            ("gemini", ".gemini/settings.json"),
            ("copilot", ".copilot/mcp-config.json"),
        ] {
            f.ok(&format!("ib --preset {name} -- true; echo {{}} >$HOME/{file}"));
            if f.mode == "full" {
                f.refuses(
                    &format!("ib --preset {name}"),
                    "$HOME",
                    &format!("op append $HOME/{file}"),
                );
            } else {
                assert!(
                    f.json(&format!("ib --preset {name} --dry-run --json"))["unenforced"]
                        .to_string()
                        .contains(file)
                );
            }
        }
    });
}

#[test]
fn codex_cannot_reach_a_server_from_an_unconfined_run() {
    each_user(|f| {
        let server = "$HOME/.codex/app-server-control";
        let connect = format!("op connect {server}/socket");
        f.ok(&format!("mkdir -p {server}; op bind {server}/socket"));
        assert_eq!(
            f.ok(&format!("{connect}; ib --preset codex -- {connect}")),
            "ECONNREFUSED\nENOENT"
        );
        f.rejects("inbounds --root $R --mode landlock --preset codex", server);
    });
}

#[test]
fn git_works_in_a_worktree_a_submodule_and_a_subdirectory() {
    if !have_programs(&["git"]) {
        return;
    }
    each_user(|f| {
        f.git_init();
        f.ok("git worktree add -q $W/linked; git clone -q . $O/library; git submodule -q add $O/library 'my #lib'");
        for (index, (tree, git)) in [
            ("$W/linked", "$R/.git"),
            ("$R/my #lib", "$R/.git/modules/my #lib"),
            ("$R/src", "$R/.git"),
        ]
        .iter()
        .enumerate()
        {
            let launcher = |flags: &str| format!("cd \"{tree}\"; inbounds --root \"$PWD\" {flags}");
            let commit = "sh -ec 'git commit -q --allow-empty -m second; git gc -q' 2>&1";
            assert!(f.sh(&format!("{} -- {commit}", launcher(""))).out.contains("Read-only"));
            assert_eq!(
                f.ok(&format!("{} -- {commit}; git log -1 --format=%s", launcher("--preset git"))),
                "second"
            );
            f.refuses(
                &launcher("--preset git"),
                git,
                &format!("op create \"{git}/hooks/{index}\""),
            );
            f.refuses(&launcher("--preset git"), "conf", &format!("op create $R/conf/{index}"));
            f.refuses(&launcher("--preset git-strict"), git, &format!("op utime \"{git}/config\""));
        }
        f.refuses("ib --preset git-strict", ".git", "op chmod '.git/modules/my #lib/config'");
    });
}

#[test]
fn mode_landlock_refuses_git_strict() {
    if !have_programs(&["git"]) {
        return;
    }
    each_user(|f| {
        f.git_init();
        f.rejects("inbounds --root $R --mode landlock --preset git-strict", "preset git-strict");
    });
}

#[test]
fn a_forged_git_file_grants_nothing() {
    if !have_programs(&["git"]) {
        return;
    }
    each_user(|f| {
        f.git_init();
        f.ok("git worktree add -q $W/linked; git init -q $O/victim; mkdir $W/forger");
        let forger = "inbounds --root $W/forger --preset git";
        for (index, forgery) in [
            "echo gitdir: $R/.git >.git",
            "echo gitdir: $R/.git/worktrees/linked >.git",
            "mkdir -p worktrees/x; echo $PWD/.git >worktrees/x/gitdir; echo $R/.git >worktrees/x/commondir; echo gitdir: worktrees/x >.git",
            "rm .git; ln -s $R/.git .git",
            "rm .git; ln -s $W/linked/.git .git",
            "rm .git; mkfifo .git",
        ].iter().enumerate() {
            f.ok(&format!("cd $W/forger; {forgery}"));
            f.refuses(forger, ".git", &format!("op create $R/.git/{index}"));
        }
        f.sh(&format!("{forger} -- true")).exits(0, "the preset git grants nothing");
        f.ok("echo $O/victim/.git >.git/worktrees/linked/commondir");
        f.refuses("inbounds --root $W/linked --preset git", "$O", "op create $O/victim/.git/new");
    });
}

#[test]
fn gpu_opens_graphics_devices_and_no_others() {
    as_root(&["full"], |f| {
        // No driver answers to these nodes, so ENXIO means that the open was let through.
        let nodes = "mount -t tmpfs none /dev; mkdir /dev/dri; for n in dri/renderD128 nvidia0 other; do mknod /dev/$n c 60 200; done";
        let opens =
            "sh -c \"op open /dev/dri/renderD128; op open /dev/nvidia0; op open /dev/other\"";
        let answers = f.ok(&format!(
            "unshare -m sh -ec '{nodes}; ib -- {opens}; ib --preset gpu -- {opens}' | xargs"
        ));
        assert_eq!(answers, "EACCES EACCES EACCES ENXIO ENXIO EACCES");
    });
}

#[test]
fn strict_protects_the_submodules_and_configuration_of_other_worktrees() {
    if !have_programs(&["git"]) {
        return;
    }
    each_user(|f| {
        f.git_init();
        f.ok("git clone -q . $O/library; git submodule -q add $O/library sub; git commit -qm sub; git config extensions.worktreeConfig true
            git worktree add -q $W/w; cd $W/w; git submodule -q update --init; git config --worktree a.b c");
        for change in
            ["create modules/sub/hooks/x", "utime modules/sub/config", "utime config.worktree"]
        {
            f.refuses(
                "ib --preset git-strict",
                ".git",
                &format!("op at .git/worktrees/w {change}"),
            );
        }
        assert!(!f.path(".git/worktrees/w/hooks").exists());
    });
}

#[test]
fn strict_protects_a_separate_git_directory_that_the_user_grants() {
    if !have_programs(&["git"]) {
        return;
    }
    each_user(|f| {
        // This git directory does not name its work tree, so the preset cannot grant it.
        f.ok("git init -q --separate-git-dir $O/git $W/separate; mkdir $W/linked; ln -s $O/git $W/linked/.git; rm -r $O/git/hooks");
        f.ok("inbounds --root $W/separate --preset git-strict -- true; test ! -e $O/git/hooks");
        for root in ["separate", "linked"] {
            let launcher = format!("inbounds --root $W/{root} --preset git-strict --write $O/git");
            assert_eq!(f.ok(&format!("{launcher} -- op create $O/git/new")), "ok");
            f.refuses(&launcher, "$O", &format!("op create $O/git/hooks/{root}"));
            f.refuses(&launcher, "$O", "op utime $O/git/config");
        }
    });
}
