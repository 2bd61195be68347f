//! Presets of one's own, in `~/.config/inbounds/presets`.
#![cfg(target_os = "linux")]

use crate::common::*;

const DIRECTORY: &str = "$HOME/.config/inbounds/presets";
const GRANT: &str = r#"{"write": ["$O"]}"#;

fn save(f: &Fixture, name: &str, text: &str) {
    f.ok(&format!("mkdir -p {DIRECTORY}"));
    f.write(&format!("{DIRECTORY}/{name}.json"), f.expand(text));
}

#[test]
fn a_flag_names_one() {
    each_user(|f| {
        save(f, "bot", r#"{"use": ["npm"], "write": ["$O"], "protect": ["conf"]}"#);
        let ran = f.sh("ib -p bot -- touch $O/new ~/.npm/new").exits(0, "");
        assert_eq!(ran.err, "");
        f.refuses("ib -p bot", "conf", "op create conf/new");
    });
}

#[test]
fn one_that_is_not_named_is_not_read() {
    each_user(|f| {
        save(f, "bot", GRANT);
        save(f, "other", "broken");
        assert_eq!(f.sh("ib -p npm -- true").exits(0, "").err, "");
        f.refuses("ib -p npm", "$O", "op create $O/new");
    });
}

#[test]
fn they_use_each_other_even_in_a_circle() {
    each_user(|f| {
        save(f, "a", r#"{"use": ["b", "a"], "protect": ["conf"]}"#);
        save(f, "b", r#"{"use": ["a"], "write": ["$O"]}"#);
        assert_eq!(f.ok("ib -p a -- op create $O/new"), "ok");
        f.refuses("ib -p b", "conf", "op create conf/new");
    });
}

#[test]
fn one_replaces_a_built_in_preset() {
    each_user(|f| {
        save(f, "npm", GRANT);
        assert_eq!(f.ok("mkdir ~/.npm; ib -p npm -- op create $O/new"), "ok");
        f.refuses("ib -p npm", "$HOME/.npm", "op create ~/.npm/new");
    });
}

#[test]
fn one_that_uses_its_own_name_adds_to_the_built_in_preset() {
    each_user(|f| {
        save(f, "claude", r#"{"use": ["claude"], "write": ["$O"]}"#);
        f.ok("ib -p claude -- touch $O/new ~/.claude/new");
        f.refuses("ib -p claude", "$HOME/.claude", "op append ~/.claude/settings.json");
    });
}

#[test]
fn a_built_in_preset_never_uses_one() {
    each_user(|f| {
        save(f, "git", GRANT);
        let plan = f.ok("ib -p unattended -p git --dry-run");
        assert!(plan.contains(&f.expand("$O")), "{plan}");
        f.refuses("ib -p unattended", "$O", "op create $O/new");
    });
}

#[test]
fn a_policys_definition_wins() {
    each_user(|f| {
        save(f, "bot", "broken");
        f.policy(r#"{"presets": {"bot": {"protect": ["conf"]}}}"#);
        f.refuses("ib --policy $W/p.json -p bot", "conf", "op create conf/new");
    });
}

#[test]
fn a_policy_cannot_use_one() {
    each_user(|f| {
        save(f, "bot", GRANT);
        for policy in [
            r#"{"use": ["bot"]}"#,
            r#"{"projects": {"$R": {"use": ["bot"]}}}"#,
            r#"{"use": ["a"], "presets": {"a": {"use": ["bot"]}}}"#,
        ] {
            f.policy(policy);
            f.rejects("ib --policy $W/p.json -p bot", "a policy cannot use bot");
        }
    });
}

#[test]
fn a_policy_gets_the_built_in_preset_that_one_replaces() {
    each_user(|f| {
        save(f, "npm", GRANT);
        f.policy(r#"{"use": ["npm"]}"#);
        assert_eq!(f.ok("ib --policy $W/p.json -- op create ~/.npm/new"), "ok");
        f.refuses("ib --policy $W/p.json", "$O", "op create $O/new");
    });
}

#[test]
fn the_library_does_not_look_there() {
    unprivileged(|f| {
        save(f, "bot", GRANT);
        install(&std::env::current_exe().unwrap(), &f.path("$W/bin/library"));
        let report = f.ok("library own_presets::the_library_in --ignored");
        assert!(report.contains("1 passed"), "{report}");
    });
}

#[test]
#[ignore = "run by the_library_does_not_look_there, which sets HOME"]
fn the_library_in_a_home_with_a_preset() {
    let root = std::env::current_dir().unwrap();
    assert!(root.join("../home/.config/inbounds/presets/bot.json").exists());
    let refusal = inbounds::Policy::new(root).preset("bot").resolve().unwrap_err().to_string();
    assert!(refusal.starts_with("unknown preset bot") && !refusal.contains(".config"), "{refusal}");
}

#[test]
fn only_an_absolute_xdg_config_home_moves_them() {
    each_user(|f| {
        save(f, "bot", GRANT);
        f.ok("XDG_CONFIG_HOME=conf ib -p bot -- touch $O/a; XDG_CONFIG_HOME= ib -p bot -- touch $O/b");
        f.rejects("XDG_CONFIG_HOME=$W/moved ib -p bot", "$W/moved/inbounds/presets/bot.json");
        f.ok("mv ~/.config $W/moved; XDG_CONFIG_HOME=$W/moved ib -p bot -- touch $O/c");
    });
}

#[test]
fn a_name_is_never_a_path() {
    each_user(|f| {
        save(f, "bot", GRANT);
        save(f, "", GRANT);
        f.policy(GRANT);
        for name in ["../presets/bot", "./bot", "$W/p", "''"] {
            f.rejects(&format!("ib -p {name}"), "unknown preset");
        }
    });
}

#[test]
fn a_misspelt_name_is_told_the_nearest() {
    each_user(|f| {
        save(f, "nightly", GRANT);
        f.rejects("ib -p nightyl", "the nearest is nightly");
        save(f, "bot", GRANT);
        f.rejects("ib -p bto", "the nearest is bot");
    });
}

#[test]
fn a_files_name_is_told_to_drop_its_ending() {
    each_user(|f| {
        save(f, "nightly", GRANT);
        f.rejects("ib -p nightly.json", "name a preset without .json");
    });
}

#[test]
fn a_whole_policy_is_told_that_it_is_not_a_preset() {
    each_user(|f| {
        save(f, "bot", r#"{"version": 1, "write": ["$O"]}"#);
        f.rejects("ib -p bot", "it belongs at the top of a policy");
    });
}

#[test]
fn no_built_in_preset_stands_in_for_a_file_that_cannot_be_used() {
    each_user(|f| {
        let file = format!("{DIRECTORY}/npm.json");
        for (make, why) in [
            ("echo '{\"projects\": {}}' >", "npm.json:1:11: unknown key"),
            ("touch", "the file is empty"),
            ("ln -s nowhere", "No such file"),
            ("mkfifo", "not a regular file"),
            ("mkdir", "not a regular file"),
        ] {
            f.ok(&format!("mkdir -p {DIRECTORY}; rm -rf {file}; {make} {file}"));
            assert!(f.rejects("ib -p npm", why).contains(&f.expand(&file)));
        }
    });
}

#[test]
fn a_closed_directory_of_ones_own_is_not_taken_for_an_empty_one() {
    unprivileged(|f| {
        save(f, "git", r#"{"protect": ["conf"]}"#);
        f.rejects("chmod 0 ~/.config; ib -p git", "git.json: Permission denied");
    });
}

#[test]
fn another_users_closed_directory_holds_none() {
    if have("root", is_root()) {
        unprivileged(|f| {
            let mut closed = std::fs::DirBuilder::new();
            std::os::unix::fs::DirBuilderExt::mode(&mut closed, 0o700)
                .create(f.path("$W/theirs"))
                .unwrap();
            let ran = f.sh("XDG_CONFIG_HOME=$W/theirs/.config ib -p npm -- true").exits(0, "");
            assert_eq!(ran.err, "");
        });
    }
}

#[test]
fn a_file_in_a_writable_tree_is_protected_and_so_is_one_that_it_uses() {
    each_mode(&["full", "mounts"], |f| {
        save(f, "bot", r#"{"use": ["base"]}"#);
        save(f, "base", r#"{"write": ["~/.config"]}"#);
        assert_eq!(f.ok("ib -p bot -- op rename ~/.config/inbounds ~/.config/old"), "EBUSY");
        assert_eq!(f.ok(&format!("ib -p bot -- op append {DIRECTORY}/base.json")), "EROFS");
        f.refuses("ib -p bot", DIRECTORY, &format!("op append {DIRECTORY}/bot.json"));
    });
}

#[test]
fn a_file_that_is_linked_from_the_checkout_is_protected() {
    each_user(|f| {
        f.ok(&format!(
            "mkdir -p {DIRECTORY}; echo {{}} >conf/bot; ln -s $R/conf/bot {DIRECTORY}/bot.json"
        ));
        f.refuses("ib -p bot", "conf", "op append conf/bot");
    });
}

#[test]
fn mode_landlock_refuses_a_file_that_grants_and_that_it_cannot_protect() {
    each_mode(&["landlock"], |f| {
        save(f, "bot", GRANT);
        f.ok("ib -p bot -- touch $O/new");
        let refusal =
            f.rejects("ib -p bot --write ~/.config", "bot.json lies inside a writable tree");
        assert!(refusal.contains("XDG_CONFIG_HOME") && !refusal.contains("--policy"), "{refusal}");
    });
}

#[test]
fn a_replacement_that_a_run_could_have_added_draws_a_warning() {
    each_user(|f| {
        save(f, "git", "{}");
        assert_eq!(f.sh("ib -p git -- true").exits(0, "").err, "");
        f.sh("ib -p git --write ~/.config -- true").exits(0, "replaces the built-in preset git");
    });
}

#[test]
fn one_can_say_that_its_program_cannot_be_contained() {
    each_user(|f| {
        save(f, "bot", r#"{"supports_containment": false}"#);
        f.rejects("ib -p bot", "does not support containment");
    });
}

#[test]
fn they_are_listed_with_their_files() {
    each_user(|f| {
        save(f, "bot", r#"{"description": "Mine"}"#);
        save(f, "npm", GRANT);
        let listed = f.json("inbounds --list-presets --json");
        let mut own = listed["presets"].as_array().unwrap().clone();
        own.retain(|preset| preset["name"] == "npm" || preset["built_in"] == false);
        let files: Vec<&str> = own.iter().map(|preset| preset["file"].as_str().unwrap()).collect();
        assert_eq!(files, ["bot", "npm"].map(|name| f.expand(&format!("{DIRECTORY}/{name}.json"))));
        f.ok("inbounds --list-presets -p bot | grep -A1 '^bot  *Mine' | grep 'file .*/bot.json'");
    });
}

#[test]
fn a_broken_one_is_named_and_the_others_are_listed() {
    each_user(|f| {
        save(f, "a", "broken");
        save(f, "bot", GRANT);
        let list = f.sh("inbounds --list-presets").exits(0, "a.json:1:1").out;
        assert!(list.contains("\nbot") && list.contains("\ncargo"), "{list}");
    });
}

#[test]
fn explain_does_not_advise_a_built_in_preset_that_one_replaces() {
    each_user(|f| {
        let advice = || f.sh("mkdir -p ~/.npm; ib --explain -- op create ~/.npm/new").err;
        assert!(advice().contains("add: --preset npm"), "{}", advice());
        save(f, "npm", GRANT);
        assert!(
            advice().contains("add: ") && !advice().contains("add: --preset npm"),
            "{}",
            advice()
        );
    });
}
