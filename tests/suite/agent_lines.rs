//! The shell functions and agents' lines in inbounds-presets(7), run as the page has them.
//!
//! A script stands in for each agent. It shows its arguments, and writes on both sides of the
//! boundary.
#![cfg(target_os = "linux")]

use crate::common::*;

const AGENT: &str = r#"#!/bin/sh
printf '[%s]' "$@"
echo " $(op create new) $(op create $O/new) $(op create ~/.${0##*/}/state)"
exit 7
"#;
const CONFINED: &str = " ok EROFS ok";

/// The page's one example that holds `words`.
fn example(words: &str) -> String {
    let page = project_file("man/inbounds-presets.7").replace("\\e", "\\").replace("\\&", "");
    let blocks = page.split("\n.Bd -literal").skip(1);
    let mut found: Vec<&str> = blocks.map(|rest| rest.split_once("\n.Ed").unwrap().0).collect();
    found.retain(|block| block.contains(words));
    assert_eq!(found.len(), 1, "examples with {words}");
    found[0].split_once('\n').unwrap().1.to_owned()
}

fn with_agents(test: impl Fn(&Fixture)) {
    if have("overlays", kernel_has_overlays()) {
        each_user(|f| {
            f.write("$W/agent", AGENT);
            f.ok("install $W/agent $W/bin/claude; install $W/agent $W/bin/codex");
            test(f);
        });
    }
}

/// Gives `test` a command that starts a shell, defines the function and runs `line`.
fn in_each_shell(line: &str, test: impl Fn(&Fixture, &str)) {
    with_agents(|f| {
        for (shell, words) in [("bash", "claude {"), ("zsh", "claude {"), ("fish", "claude $argv")]
        {
            if have_programs(&[shell]) {
                println!("{shell}");
                f.write("$W/script", format!("{}\n{line}\n", example(words)));
                f.ok("rm -f new ~/.claude/state");
                test(f, &format!("{shell} $W/script"));
            }
        }
    });
}

#[test]
fn the_function_confines_the_resume_line_and_keeps_its_arguments_and_status() {
    in_each_shell("claude --resume 'a b' '' '*'", |f, shell| {
        assert_eq!(f.sh(shell).exits(7, "").out, format!("[--resume][a b][][*]{CONFINED}"));
        assert!(f.path("$HOME/.claude/state").exists() && !f.path("$O/new").exists());
    });
}

#[test]
fn the_function_works_inside_inbounds() {
    in_each_shell("claude --resume", |f, shell| {
        let ran = f.sh(&format!("ib -p claude -p unattended -- {shell}")).exits(7, "");
        assert_eq!(ran.out, format!("[--resume]{CONFINED}"));
    });
}

#[test]
fn a_copied_variable_does_not_turn_the_function_off() {
    if have("new privileges", !rustix::thread::no_new_privs().unwrap()) {
        in_each_shell("claude x", |f, shell| {
            let ran = f.sh(&format!("INBOUNDS_ROOT=$R {shell}")).exits(7, "");
            assert_eq!(ran.out, format!("[x]{CONFINED}"));
        });
    }
}

#[test]
fn the_function_runs_nothing_where_inbounds_refuses() {
    in_each_shell("cd; claude", |f, shell| {
        assert_eq!(f.sh(shell).exits(125, "it is the home directory").out, "");
    });
}

#[test]
fn command_claude_is_unconfined() {
    in_each_shell("command claude update", |f, shell| {
        assert_eq!(
            f.sh(&format!("rm -f $O/new; mkdir -p ~/.claude; {shell}")).out,
            "[update] ok ok ok"
        );
    });
}

/// A shell expands an alias before it looks for a function.
#[test]
fn an_older_alias_does_not_bypass_the_function() {
    with_agents(|f| {
        let function = example("claude {");
        f.write("$W/script", format!("alias claude=$W/bin/claude\n{function}\nclaude x\n"));
        for shell in ["bash -O expand_aliases", "zsh"] {
            if have_programs(&[shell.split(' ').next().unwrap()]) {
                let ran = f.sh(&format!("rm -f new ~/.claude/state; {shell} $W/script"));
                assert_eq!(ran.exits(7, "").out, format!("[x]{CONFINED}"));
            }
        }
    });
}

/// Codex looks the folder up by its real path.
#[test]
fn the_codex_line_trusts_the_real_path_of_the_checkout() {
    with_agents(|f| {
        let ran = f.sh(&format!("ln -s $R $W/link; cd $W/link; {}", example("codex --no-daemon")));
        let trust = f.expand(r#"[-c][projects={"$R"={trust_level='trusted'}}]"#);
        assert_eq!(
            ran.exits(7, "").out,
            format!("[--no-daemon][-s][danger-full-access]{trust}{CONFINED}")
        );
    });
}

#[test]
fn the_line_for_codex_exec_is_confined() {
    with_agents(|f| {
        let said = f.sh(&example("codex exec")).exits(7, "").out;
        assert!(said.starts_with("[exec]") && said.ends_with(CONFINED), "{said}");
    });
}

#[test]
fn the_example_of_a_preset_of_ones_own_works() {
    with_agents(|f| {
        f.write(
            "$W/bin/claude",
            "#!/bin/sh\ncat .env .env.example; echo $AWS_KEY; op create $O/new",
        );
        let prepare = "echo secret >.env; echo template >.env.example; export AWS_KEY=secret";
        assert_eq!(f.ok(&format!("{prepare}\n{}", example("-p bot"))), "template\n\nEROFS");
    });
}

#[test]
fn claudes_state_file_can_be_replaced_once_it_has_been_moved() {
    each_user(|f| {
        let save = "ib -p claude -- sh -c 'cd ${CLAUDE_CONFIG_DIR:-~}; touch ~/.claude/new; op rename ~/.claude/new .claude.json'";
        assert_ne!(f.ok(save), "ok");
        assert_eq!(f.ok(&format!("{}\n{save}", example("mv ~/.claude.json"))), "ok");
    });
}
