//! The presets of build tools: their caches are kept, their settings stay read-only, and no daemon is
//! shared with the outside.
#![cfg(target_os = "linux")]

use crate::common::*;

const CACHE_MODES: &[&str] = &["full", "landlock"];

/// The paths outside the root that a preset makes writable, given these variables.
fn grants(f: &Fixture, variables: &str, preset: &str) -> String {
    let plan = f.json(&format!("{variables} ib --preset {preset} --dry-run --json"));
    let rules = plan["rules"].as_array().unwrap().iter();
    let granted = rules.filter(|rule| rule["access"] == "write" && rule["origin"] != "root");
    let paths = granted.filter_map(|rule| rule["path"].as_str()?.strip_prefix(f.work.to_str()?));
    paths.collect::<Vec<_>>().join(" ")
}

#[test]
fn each_preset_follows_its_tools_variables() {
    let xdg = "XDG_CACHE_HOME=$O/cache XDG_DATA_HOME=$O/data XDG_STATE_HOME=$O/state";
    let cases = [
        (
            "pnpm",
            "",
            "/outside/cache/node/corepack /outside/cache/pnpm /outside/data/pnpm/store /outside/state/pnpm",
        ),
        (
            "pnpm",
            "PNPM_HOME=$O/p",
            "/outside/cache/node/corepack /outside/cache/pnpm /outside/p/store /outside/state/pnpm",
        ),
        (
            "pnpm",
            "npm_config_store_dir=$O/p",
            "/outside/cache/node/corepack /outside/cache/pnpm /outside/p /outside/state/pnpm",
        ),
        (
            "yarn",
            "",
            "/home/.yarn/berry /outside/cache/node/corepack /outside/cache/yarn /outside/data/yarn/berry",
        ),
        (
            "yarn",
            "YARN_CACHE_FOLDER=$O/a YARN_GLOBAL_FOLDER=$O/b XDG_DATA_HOME= COREPACK_HOME=$O/c",
            "/outside/a /outside/b /outside/c",
        ),
        ("bun", "", "/outside/cache/.bun/install/cache"),
        ("bun", "BUN_INSTALL=$O/a", "/outside/a/install/cache"),
        ("bun", "BUN_INSTALL=$O/a BUN_INSTALL_CACHE_DIR=$O/b", "/outside/b"),
        ("poetry", "", "/outside/cache/pypoetry"),
        ("poetry", "POETRY_CACHE_DIR=$O/a POETRY_VIRTUALENVS_PATH=$O/b", "/outside/a /outside/b"),
        ("pre-commit", "", "/outside/cache/pre-commit"),
        ("pre-commit", "PRE_COMMIT_HOME=$O/a", "/outside/a"),
        ("maven", "MAVEN_USER_HOME=$O/a", "/home/.m2/repository /outside/a/wrapper"),
        ("ccache", "", "/outside/cache/ccache"),
        ("ccache", "CCACHE_DIR=$O/a", "/outside/a"),
    ];
    each_user(|f| {
        for (preset, variables, expected) in cases {
            assert_eq!(grants(f, &format!("{xdg} {variables}"), preset), expected, "{variables}");
        }
        assert_eq!(
            grants(f, "GRADLE_USER_HOME=$O/a", "gradle"),
            grants(f, "", "gradle").replace("/home/.gradle", "/outside/a")
        );
    });
}

#[test]
fn settings_that_run_code_and_installed_programs_stay_read_only() {
    let closed = [
        ("pnpm", ".local/share/pnpm/pnpm .local/share/pnpm/global/x .config/pnpm/rc .npmrc"),
        ("yarn", ".yarn/bin/x .config/yarn/global/x .yarnrc .yarnrc.yml"),
        ("bun", ".bun/bin/x .bun/install/global/x .bunfig.toml"),
        ("poetry", ".config/pypoetry/config.toml .local/share/pypoetry/venv/x"),
        ("pre-commit", ".gitconfig"),
        ("maven", ".m2/settings.xml .m2/extensions.xml .m2/mvnd/x .mavenrc"),
        ("gradle", ".gradle/gradle.properties .gradle/init.gradle .gradle/init.d/x"),
        ("gradle", ".gradle/daemon/x"),
        ("ccache", ".config/ccache/ccache.conf"),
    ];
    each_mode(CACHE_MODES, |f| {
        for (preset, files) in closed {
            let launcher = format!("ib --preset {preset}");
            f.ok(&format!("{launcher} -- true"));
            for file in files.split(' ') {
                f.ok(&format!("mkdir -p $(dirname $HOME/{file})"));
                f.refuses(&launcher, "$HOME", &format!("op create $HOME/{file}"));
            }
        }
    });
}

#[test]
fn ccaches_settings_are_protected_where_they_lie_in_its_cache() {
    each_user(|f| {
        f.ok("mkdir $HOME/.ccache; touch $HOME/.ccache/ccache.conf");
        assert_eq!(f.ok("ib --preset ccache -- op create $HOME/.ccache/entry"), "ok");
        f.refuses("ib --preset ccache", "$HOME", "op append $HOME/.ccache/ccache.conf");

        let moved = "CCACHE_DIR=$O/ccache ib --preset ccache";
        f.ok(&format!("{moved} -- true"));
        f.refuses(moved, "$O", "op append $O/ccache/ccache.conf");
    });
}

#[test]
fn the_presets_combine_with_each_other_and_with_throwaway() {
    let all = ["pnpm", "yarn", "bun", "poetry", "pre-commit", "maven", "gradle", "ccache"]
        .map(|name| format!("--preset {name}"))
        .join(" ");
    each_user(|f| {
        f.ok(&format!("ib {all} --preset throwaway -- touch $HOME/.gradle/caches/x $HOME/.lost"));
        assert!(f.path("$HOME/.gradle/caches/x").exists() && !f.path("$HOME/.lost").exists());
    });
}

/// Left to itself, pnpm moves its store into the checkout when it cannot write next to the store.
#[test]
fn pnpm_is_told_the_store_that_is_granted_and_a_place_for_its_locks() {
    let write =
        "sh -euc 'touch $npm_config_store_dir/a $pnpm_config_store_dir/b $XDG_RUNTIME_DIR/c'";
    each_mode(CACHE_MODES, |f| {
        for (variables, store) in [
            ("", "$HOME/.local/share/pnpm/store"),
            ("XDG_DATA_HOME=$O/data XDG_RUNTIME_DIR=$O/dir", "$O/data/pnpm/store"),
            ("PNPM_HOME=$O/pnpm", "$O/pnpm/store"),
            ("npm_config_store_dir=$O/old", "$O/old"),
            ("pnpm_config_store_dir=$O/new", "$O/new"),
        ] {
            let listed = f.ok(&format!("{variables} ib --preset pnpm -- {write}; ls {store}"));
            assert_eq!(listed, "a\nb", "{variables}");
            if f.mode == "full" {
                let told = "ib --preset throwaway -- printenv pnpm_config_store_dir";
                assert_eq!(f.ok(&format!("{variables} {told}")), f.expand(store));
            }
        }
    });
}

/// In mode landlock a link from a granted cache would succeed, and an edit would then reach the cache.
#[test]
fn uv_and_pnpm_are_told_to_copy_unless_the_user_says_otherwise() {
    each_mode(&["landlock"], |f| {
        let told = "ib -p uv -p pnpm -- printenv UV_LINK_MODE npm_config_package_import_method";
        assert_eq!(f.ok(told), "copy\nclone-or-copy");
        assert_eq!(f.ok(&format!("UV_LINK_MODE=symlink {told}")), "symlink\nclone-or-copy");
    });
}

#[test]
fn ccache_hits_what_an_earlier_run_compiled() {
    if !have_programs(&["ccache", "gcc"]) {
        return;
    }
    each_mode(CACHE_MODES, |f| {
        f.write("m.c", "int main(void) { return 0; }\n");
        let compile = "XDG_RUNTIME_DIR=$O/dir ib --preset ccache -- ccache gcc -c m.c";
        f.ok(&format!("mkdir $O/dir/ccache-tmp; {compile}; rm m.o; {compile}; test -s m.o"));
        assert_eq!(f.ok("ccache --print-stats | awk '/_cache_hit/ {n += $2} END {print n}'"), "1");
    });
}

#[test]
fn pre_commit_keeps_its_copy_of_a_hook() {
    if !have_programs(&["pre-commit", "git"]) {
        return;
    }
    each_mode(CACHE_MODES, |f| {
        f.git_init();
        f.ok(r#"git init -q $O/hooks; cd $O/hooks
            echo '[{id: t, name: t, entry: touch ran, language: system}]' >.pre-commit-hooks.yaml
            git add .; git commit -qm hook
            echo "repos: [{repo: $PWD, rev: '$(git rev-parse HEAD)', hooks: [{id: t}]}]" >$R/.pre-commit-config.yaml"#);
        let run = "ib --preset pre-commit -- pre-commit run --all-files; rm ran";
        f.ok(&format!("{run}; rm -rf $O/hooks; {run}"));
    });
}

#[test]
fn maven_keeps_a_download() {
    if !have_programs(&["mvn"]) {
        return;
    }
    let parent = "<groupId>g</groupId><artifactId>parent</artifactId><version>1</version>";
    let project =
        |body: &str| format!("<project><modelVersion>4.0.0</modelVersion>{body}</project>");
    each_mode(CACHE_MODES, |f| {
        f.ok("mkdir -p $O/g/parent/1");
        f.write(
            "$O/g/parent/1/parent-1.pom",
            project(&format!("{parent}<packaging>pom</packaging>")),
        );
        f.ok("cd $O/g/parent/1; sha1sum parent-1.pom >parent-1.pom.sha1");
        let child = format!(
            "<parent>{parent}</parent><artifactId>child</artifactId><repositories><repository>\
             <id>central</id><url>file://$O</url></repository></repositories>"
        );
        f.write("pom.xml", f.expand(&project(&child)));
        // Java takes the home directory from the account. The caller's options must survive.
        let mvn =
            "JAVA_TOOL_OPTIONS=-Duser.home=$HOME ib --preset maven -- mvn -B --strict-checksums";
        f.ok(&format!("{mvn} validate; rm -r $O/g; {mvn} --offline validate"));
        assert!(f.path("$HOME/.m2/repository/g/parent/1/parent-1.pom").exists());
    });
}

/// Runs a script in network and PID namespaces of its own, and gives its output. So the daemons that
/// it starts cannot reach the host's daemons, and they end with the script.
fn in_own_namespaces(f: &Fixture, script: &str) -> String {
    f.write("$W/script", script);
    f.ok("unshare --map-current-user --keep-caps --net --pid --fork --mount-proc sh -ec '
        ip link set lo up; exec setpriv --inh-caps=-all --ambient-caps=-all sh -e $W/script'")
}

#[test]
fn gradle_neither_uses_a_daemon_outside_nor_leaves_one_for_the_outside() {
    if !have_programs(&["gradle", "ip", "unshare", "setpriv"]) {
        return;
    }
    unprivileged(|f| {
        f.write("settings.gradle", "");
        f.write(
            "build.gradle",
            "task probe { doLast {
                File.createTempFile('probe', null)
                def target = new File(System.getenv('O'), 'made')
                def outcome = 'refused'
                try { target.text = ''; target.delete(); outcome = 'wrote' } catch (IOException e) {}
                println System.getProperty('word') + ':' + outcome
            } }",
        );
        // The first daemon is confined, and is still there when the unconfined build starts. The
        // plain grant is the control: it does lead to the daemon outside.
        let answers = in_own_namespaces(
            f,
            r#"export GRADLE_USER_HOME=$HOME/.gradle GRADLE_OPTS=-Dword=kept
            probe='gradle --daemon --offline --quiet probe'
            ib --preset gradle -- $probe
            $probe
            ib --write $GRADLE_USER_HOME -- $probe
            ib --preset gradle -- $probe
            inbounds --root $R --mode landlock --preset gradle -- $probe
            ib --preset throwaway -- $probe"#,
        );
        assert_eq!(
            answers.split_whitespace().collect::<Vec<_>>().join(" "),
            "kept:refused kept:wrote kept:wrote kept:refused kept:refused kept:refused"
        );
    });
}

#[test]
fn sccache_neither_uses_a_server_outside_nor_leaves_one_for_the_outside() {
    if !have_programs(&["sccache", "gcc", "ip", "unshare", "setpriv"]) {
        return;
    }
    unprivileged(|f| {
        f.write("m.c", "int main(void) { return 0; }\n");
        // A version that knows no UNIX socket cannot start its server, so only the effect counts.
        let answers = in_own_namespaces(
            f,
            r#"compile() { name=$1; shift; "$@" sh -c "echo started; sccache gcc -c m.c -o $O/dir/$name || true"; }
            compile first ib --preset throwaway --
            compile unconfined env
            compile control ib --
            compile second ib --preset throwaway --
            ls $O/dir"#,
        );
        assert_eq!(answers, format!("{}control\nunconfined", "started\n".repeat(4)));
    });
}

#[test]
fn throwaway_covers_the_addresses_of_build_daemons() {
    let addresses = "$HOME/.gradle/daemon/9.0/registry.bin $HOME/.m2/mvnd/registry/1.0/registry.bin \
        $HOME/.kotlin/daemon/a.run $HOME/.local/share/kotlin/daemon/a.run \
        $HOME/.cache/bazel/_bazel_user/0/server/command_port";
    let publish =
        format!("for file in {addresses}; do mkdir -p ${{file%/*}}; echo port >$file; done");
    let count = format!("cat {addresses} 2>/dev/null | wc -l");
    each_user(|f| {
        // The daemons start after the command has.
        f.write("$W/publish", &publish);
        let late = f.ok(&format!(
            "mkfifo ready go; ib --preset throwaway -- sh -c ': >ready; : <go; {count}' &
            timeout 60 cat ready; sh $W/publish; : >go; wait $!"
        ));
        assert_eq!(late, "0");
        assert_eq!(f.ok(&format!("ib --preset throwaway -- sh -c '{count}'")), "0");
        assert_eq!(f.ok(&format!("ib -- sh -c '{count}'")), "5");
    });
}
