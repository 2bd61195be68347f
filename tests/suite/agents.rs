//! The agents' presets. A confined agent cannot change the settings that a later run obeys, and
//! cannot reach an agent that runs outside the sandbox.
//!
//! No agent runs here. Files and sockets stand in for theirs, at the paths that they use.
#![cfg(target_os = "linux")]

use std::process::Stdio;

use crate::common::*;

/// An agent's directory, and the files in it that later runs obey. A name that ends in `/` is a
/// directory.
struct Agent {
    preset: &'static str,
    directory: &'static str,
    /// Protected even on a fresh home.
    steering: &'static str,
    /// Protected only if it exists at launch.
    steering_if_present: &'static str,
    /// A file that the agent has to keep.
    state: &'static str,
}

const AGENTS: &[Agent] = &[
    Agent {
        preset: "claude",
        directory: ".claude",
        steering: "settings.json settings.local.json daemon.json CLAUDE.md AGENTS.md loop.md agents/ agent-memory/ commands/
            skills/ rules/ output-styles/ workflows/ routines/ hooks/ plugins/ dev-mods/ local/ chrome/ remote/",
        steering_if_present: "remote-settings.json imported.md notify.sh statusline.py scripts/",
        state: "history.jsonl",
    },
    Agent {
        preset: "codex",
        directory: ".codex",
        steering: "config.toml hooks.json .env AGENTS.md AGENTS.override.md rules/ agents/ skills/ prompts/ plugins/
            packages/ .tmp/",
        steering_if_present: "environments.toml work.config.toml queue_1.sqlite",
        state: "state_5.sqlite",
    },
    Agent {
        preset: "gemini",
        directory: ".gemini",
        steering: "settings.json trustedFolders.json trusted_hooks.json mcp-server-enablement.json GEMINI.md agents/
            acknowledgments/ commands/ skills/ extensions/ policies/ hooks/ bin/ tmp/bin/",
        steering_if_present: ".env",
        state: "tmp/chat.json",
    },
    Agent {
        preset: "copilot",
        directory: ".copilot",
        steering: "settings.json permissions-config.json providers.json mcp-config.json lsp-config.json
            copilot-instructions.md instructions/ agents/ skills/ hooks/ extensions/ installed-plugins/ pkg/",
        steering_if_present: "",
        state: "config.json",
    },
    Agent {
        preset: "aider",
        directory: ".aider",
        steering: "oauth-keys.env",
        steering_if_present: "",
        state: "installs.json",
    },
];

/// For each preset, the directories that hold the sockets and jobs of an unconfined agent.
const SERVED: &[(&str, &str)] = &[
    ("claude", ".claude/daemon"),
    ("claude", ".claude/jobs"),
    ("claude", ".claude/sessions"),
    ("claude", ".claude/teams"),
    ("claude", ".claude/shell-snapshots"),
    ("claude", ".claude/session-env"),
    ("claude", ".claude/ide"),
    ("codex", ".codex/app-server-control"),
    ("codex", ".codex/app-server-daemon"),
    ("codex", ".codex/shell_snapshots"),
    ("codex", ".codex/tmp"),
    ("copilot", ".copilot/ide"),
    ("copilot", ".copilot/servers"),
];

/// Makes the file or directory, and returns an operation that changes it.
fn make(f: &Fixture, path: &str) -> String {
    if path.ends_with('/') {
        f.ok(&format!("mkdir -p {path}"));
        format!("op create {path}planted")
    } else {
        f.ok(&format!("mkdir -p $(dirname {path}); echo mine >{path}"));
        format!("op append {path}")
    }
}

#[test]
fn a_first_run_cannot_create_settings_and_keeps_its_state() {
    each_user(|f| {
        for Agent { preset, directory, steering, state, .. } in AGENTS {
            let files = steering.split_whitespace().map(|name| match name.ends_with('/') {
                true => format!("{name}file"),
                false => name.to_owned(),
            });
            f.write(
                "$W/plant",
                format!(
                    "cd ~/{directory}; echo kept >{state}
                    for file in {}; do
                        mv ${{file%%/*}} ${{file%%/*}}.moved; mkdir -p $(dirname $file); echo planted >$file
                    done; true",
                    files.collect::<Vec<_>>().join(" ")
                ),
            );
            let planted = format!("grep -rl planted ~/{directory} | wc -l");
            assert_eq!(f.ok(&format!("ib --preset {preset} -- sh $W/plant; {planted}")), "0");
            assert_eq!(f.read(&format!("$HOME/{directory}/{state}")), "kept");
            let control = f.ok(&format!("sh $W/plant; {planted}"));
            assert_eq!(control, steering.split_whitespace().count().to_string());
        }
    });
}

#[test]
fn what_the_user_has_set_up_is_readable_and_stays_as_it_is() {
    each_user(|f| {
        for Agent { preset, directory, steering, steering_if_present, .. } in AGENTS {
            let launcher = format!("ib --preset {preset}");
            for name in steering.split_whitespace().chain(steering_if_present.split_whitespace()) {
                let path = format!("$HOME/{directory}/{name}");
                let change = make(f, &path);
                if !name.ends_with('/') {
                    assert_eq!(f.ok(&format!("{launcher} -- cat {path}")), "mine");
                }
                f.refuses(&launcher, &path, &change);
            }
        }
    });
}

#[test]
fn settings_are_protected_in_a_directory_that_a_variable_names() {
    each_user(|f| {
        for (variable, preset, file) in [
            ("CLAUDE_CONFIG_DIR", "claude", "CLAUDE.md"),
            ("CODEX_HOME", "codex", "AGENTS.md"),
            ("GEMINI_CLI_HOME", "gemini", ".gemini/GEMINI.md"),
            ("COPILOT_HOME", "copilot", "copilot-instructions.md"),
        ] {
            let launcher = format!("{variable}=$O/{preset} ib --preset {preset}");
            f.ok(&format!("{launcher} -- true; test ! -e ~/.{preset}"));
            let path = format!("$O/{preset}/{file}");
            f.refuses(&launcher, &path, &format!("op append {path}"));
        }
    });
}

#[test]
fn a_wildcard_in_the_variable_is_part_of_the_directorys_name() {
    each_user(|f| {
        f.ok("mkdir \"$O/a[1]\"; touch \"$O/a[1]/notify.sh\"");
        let launcher = "CLAUDE_CONFIG_DIR=\"$O/a[1]\" ib --preset claude";
        f.refuses(launcher, "$O/a[1]/notify.sh", "op append \"$O/a[1]/notify.sh\"");
    });
}

#[test]
fn placeholders_change_nothing_for_the_agent() {
    each_user(|f| {
        f.ok("for name in claude codex gemini copilot; do ib --preset $name -- true; done");
        // Copilot rejects these two files without their one key.
        assert!(f.json("cat ~/.copilot/mcp-config.json")["mcpServers"].is_object());
        assert!(f.json("cat ~/.copilot/lsp-config.json")["lspServers"].is_object());
        for file in f.ok("find ~ -name '*.json'").lines() {
            assert!(f.json(&format!("cat {file}")).is_object(), "{file}");
        }
        assert_eq!(f.ok("find ~ -type f ! -name '*.json' ! -empty"), "");
        // Even when empty, these would override ~/.env and CODEX_EXEC_SERVER_URL, or stop codex.
        for file in [".gemini/.env", ".codex/environments.toml", ".codex/queue_1.sqlite"] {
            assert!(!f.home.join(file).exists(), "{file}");
        }
    });
}

#[test]
fn an_agent_that_starts_outside_after_the_launch_is_neither_seen_nor_disturbed() {
    each_user(|f| {
        for (preset, directory) in SERVED {
            let meddle = format!(
                "cd ~/{directory}; op connect socket; ls; rm -f job; touch planted; echo done"
            );
            f.ok("rm -rf ~ up; mkdir ~");
            let mut confined = f
                .command("ib")
                .args(["--preset", preset, "--", "sh", "-c", &format!("touch up; cat; {meddle}")])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap();
            eventually(|| f.path("up").exists() || confined.try_wait().unwrap().is_some());
            f.ok(&format!("mkdir -p ~/{directory}; cd ~/{directory}; touch job; op bind socket"));
            let seen = confined.wait_with_output().unwrap().stdout;
            assert_eq!(String::from_utf8_lossy(&seen), "ENOENT\ndone\n", "{directory}");
            assert_eq!(f.ok(&format!("ls ~/{directory}")), "job\nsocket");
            assert_eq!(f.ok(&meddle), "ECONNREFUSED\njob\nsocket\ndone");
        }
    });
}

#[test]
fn claude_can_write_its_own_shell_snapshot() {
    each_user(|f| {
        let script = "cd ~/.claude; mkdir session-env/1; echo mine >shell-snapshots/1; cat shell-snapshots/1";
        assert_eq!(f.ok(&format!("ib --preset claude -- sh -ec '{script}'")), "mine");
    });
}

#[test]
fn claude_finds_no_socket_or_pid_of_a_running_daemon() {
    as_root(&["full"], |f| {
        f.write(
            "$W/look",
            "for directory in /tmp/cc-daemon-0 /tmp/cc-socks-0 $O/cc-socks; do op connect $directory/s; done
            cat ~/.claude/daemon.lock 2>/dev/null; true",
        );
        let seen = f.ok("unshare -m sh -ec 'mount -t tmpfs none /tmp
            for directory in /tmp/cc-daemon-0 /tmp/cc-socks-0 $O/cc-socks; do mkdir $directory; op bind $directory/s >/dev/null; done
            mkdir ~/.claude; echo 77 >~/.claude/daemon.lock
            XDG_RUNTIME_DIR=$O ib --preset claude -- sh $W/look; sh $W/look' | xargs");
        assert_eq!(seen, "ENOENT ENOENT ENOENT ECONNREFUSED ECONNREFUSED ECONNREFUSED 77");
    });
}

#[test]
fn claude_is_told_not_to_hand_work_to_other_sessions_in_every_mode() {
    each_mode(MODES, |f| {
        let names = "CLAUDE_CODE_DISABLE_AGENT_VIEW CLAUDE_CODE_HARBOR_KITE";
        let contrary = "CLAUDE_CODE_DISABLE_AGENT_VIEW=0 CLAUDE_CODE_HARBOR_KITE=1";
        assert_eq!(f.ok(&format!("{contrary} ib --preset claude -- printenv {names}")), "1\n0");
    });
}

/// `claude --worktree --tmux` starts the conversation in whichever server `tmux` finds.
#[test]
fn claude_does_not_find_the_tmux_server_that_it_was_started_in() {
    if !have_programs(&["tmux"]) {
        return;
    }
    each_mode(MODES, |f| {
        let made = f.ok(r#"
            export SHELL=/bin/sh TMUX_TMPDIR=$W
            tmux new -d 'sleep 600'; trap 'tmux kill-server' EXIT
            export TMUX=$(tmux display -p '#{socket_path},#{pid},0')
            ib --preset claude -- sh -c 'tmux run-shell "touch $O/dir/preset"; touch ran'
            ib -- tmux run-shell "touch $O/dir/control"
            ls ran $O/dir/* | sed 's|.*/||'"#);
        assert_eq!(made, "control\nran");
    });
}

#[test]
fn mode_landlock_starts_on_a_fresh_home_and_after_a_run_in_mode_full() {
    each_user(|f| {
        for preset in ["claude", "codex", "gemini", "copilot", "opencode", "aider"] {
            let landlock =
                format!("inbounds --root $R --mode landlock --preset {preset} -- echo ran");
            let script = format!("{landlock}; ib --preset {preset} -- true; {landlock}");
            assert_eq!(f.ok(&script), "ran\nran");
        }
    });
}

#[test]
fn unattended_hides_the_sockets_of_services_that_would_write_for_it() {
    let sockets = "/run/docker.sock /run/docker/metrics.sock /run/containerd/containerd.sock /run/podman/podman.sock
        /run/buildkit/buildkitd.sock /run/crio/crio.sock /run/k3s/containerd/containerd.sock /run/incus/unix.socket
        /var/lib/incus/unix.socket /var/lib/lxd/unix.socket /run/systemd/private /run/systemd/io.systemd.Manager
        /run/dbus/system_bus_socket /run/screen/S-user/1.pts /run/uscreens/S-user/1.pts /run/user/0/bus
        /run/user/0/systemd/private /run/user/0/docker.sock /run/user/0/podman/podman.sock /tmp/tmux-0/default
        $HOME/.docker/desktop/docker.sock $HOME/.screen/1.pts";
    let sockets: Vec<_> = sockets.split_whitespace().collect();
    // Host names are resolved through this socket, so it must stay reachable.
    let resolver = "/run/systemd/resolve/io.systemd.Resolve";
    if !have_programs(&["python3"]) {
        return;
    }
    as_root(&["full"], |f| {
        // A connection stays in the socket's queue, so listening is all that a stand-in has to do.
        f.write(
            "$W/serve.py",
            "import os, socket, subprocess, sys
servers = [socket.socket(socket.AF_UNIX) for path in sys.argv[2:]]
for server, path in zip(servers, sys.argv[2:]):
    os.makedirs(os.path.dirname(path), exist_ok=True); server.bind(path); server.listen()
look = ['sh', '-c', 'for s; do if [ $(op connect $s) = ok ]; then echo $s; fi; done', 'sh', *sys.argv[2:]]
sys.exit(subprocess.call(sys.argv[1].split() + look))",
        );
        let reached = |launcher: &str| {
            f.ok(&format!(
                "rm -rf ~/.docker ~/.screen; unshare -m sh -ec 'for own in /run /tmp /var/lib; do mount -t tmpfs none $own; done
                XDG_RUNTIME_DIR=/run/user/0 python3 $W/serve.py \"{launcher}\" {} {resolver}'",
                sockets.join(" ")
            ))
        };
        assert_eq!(reached("ib --preset unattended --"), resolver);
        assert_eq!(reached("ib --").lines().count(), sockets.len() + 1);
    });
}

/// A session bus can have an abstract address, which no rule on a path covers.
#[test]
fn unattended_does_not_pass_on_the_address_of_the_session_bus() {
    each_user(|f| {
        let script = "export DBUS_SESSION_BUS_ADDRESS=unix:abstract=bus
            for preset in git unattended; do ib --preset $preset -- printenv DBUS_SESSION_BUS_ADDRESS; done";
        assert_eq!(f.ok(script), "unix:abstract=bus\ndisabled:");
    });
}

#[test]
fn a_scratch_home_shows_an_unattended_agent_only_what_is_named() {
    each_user(|f| {
        f.ok("mkdir -p ~/.ssh ~/papers ~/src/other ~/src/app; echo key >~/.ssh/id; echo mine >~/.gitconfig");
        let launcher = "cd ~/src/app; inbounds --root $PWD --preset claude --preset unattended";
        let look = "sh -c 'cd; ls -d .ssh/id papers src/* .gitconfig .claude/settings.json 2>/dev/null | xargs'";
        assert_eq!(
            f.ok(&format!("{launcher} --scratch ~ --protect ~/.gitconfig -- {look}")),
            ".claude/settings.json .gitconfig src/app"
        );
        assert_eq!(
            f.ok(&format!("{launcher} -- {look}")),
            ".claude/settings.json .gitconfig .ssh/id papers src/app src/other"
        );
    });
}
