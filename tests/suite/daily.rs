//! What keeps the daily line short: `--here`, `-p`, exceptions to patterns, variables removed by
//! prefix, and projects that follow their worktrees. `own_presets.rs` has the rest.
#![cfg(target_os = "linux")]

use crate::common::*;

const WITH: &str = "ib --policy $W/p.json";

#[test]
fn here_makes_the_working_directory_the_root() {
    each_mode(MODES, |f| {
        let here = "cd src; inbounds --here --mode $MODE";
        assert_eq!(f.ok(&format!("{here} -- op create new")), "ok");
        assert!(f.path("src/new").exists());
        f.refuses(here, "conf", "op create $R/conf/new");
    });
}

#[test]
fn here_does_not_believe_a_stale_pwd() {
    each_user(|f| f.refuses("env PWD=$O inbounds --here", "$O", "op create $O/new"));
}

#[test]
fn here_refuses_what_root_refuses() {
    each_user(|f| {
        f.rejects("cd; inbounds --here", "it is the home directory");
        f.rejects("cd /; inbounds --here", "it is the whole file system");
    });
}

#[test]
fn here_refuses_a_deleted_directory() {
    each_user(|f| drop(f.rejects("mkdir gone; cd gone; rmdir ../gone; inbounds --here", "--here")));
}

#[test]
fn here_and_root_exclude_each_other() {
    each_user(|f| drop(f.rejects("ib --here", "either --root or --here")));
}

#[test]
fn a_relative_root_is_told_about_here() {
    each_user(|f| drop(f.rejects("inbounds --root .", "use --here")));
}

#[test]
fn p_is_preset() {
    each_user(|f| {
        let long = f.json("ib --preset npm --preset pip --dry-run --json");
        assert_eq!(f.json("ib -p npm -p pip --dry-run --json"), long);
        assert_ne!(f.json("ib --dry-run --json"), long);
        assert_eq!(f.ok("ib -p npm -- op create ~/.npm/new"), "ok");
    });
}

#[test]
fn p_is_data_as_a_value_and_in_the_command() {
    each_user(|f| assert_eq!(f.ok("touch ./-p; ib --protect -p -- echo -p npm"), "-p npm"));
}

const SECRETS: &str =
    "for name in .env .env.example src/.env src/.env.example; do echo $name >$name; done";
const SHOW: &str = "cat .env .env.example src/.env src/.env.example";

#[test]
fn an_exception_is_left_out_of_the_flags_patterns() {
    each_user(|f| {
        f.ok(SECRETS);
        let hide = "ib --hide-glob '**/.env*' --except-glob '**/*.example'";
        assert_eq!(f.ok(&format!("{hide} -- {SHOW}")), ".env.example\nsrc/.env.example");
        let protect = "ib --except-glob 'src/*' --protect-glob '**/.env'";
        assert_eq!(f.ok(&format!("{protect} -- op append src/.env")), "ok");
        f.refuses(protect, ".env", "op append .env");
    });
}

#[test]
fn an_exception_in_a_policy_applies_only_to_its_entry() {
    each_user(|f| {
        f.ok(SECRETS);
        f.policy(
            r#"{"hide": [{"glob": ".env*", "except": ["**/*.example"]}, {"glob": "src/.env*"}]}"#,
        );
        assert_eq!(f.ok(&format!("{WITH} -- {SHOW}")), ".env.example");
    });
}

#[test]
fn the_flags_exception_leaves_literal_rules_and_policies_alone() {
    each_user(|f| {
        f.ok(SECRETS);
        f.policy(r#"{"hide": [{"glob": "src/*.example"}]}"#);
        let flags = "--hide .env.example --hide-glob '**/.env' --except-glob '**/.env*'";
        assert_eq!(f.ok(&format!("{WITH} {flags} -- {SHOW}")), ".env\nsrc/.env");
    });
}

#[test]
fn an_exception_needs_a_pattern() {
    each_user(|f| {
        f.rejects("ib --hide conf --except-glob conf/app", "applies only to --hide-glob");
        f.policy(r#"{"hide": [{"path": "conf", "except": ["conf/app"]}]}"#);
        f.rejects(WITH, r#""except" needs a "glob""#);
    });
}

#[test]
fn an_exception_that_only_a_shell_would_expand_draws_a_warning() {
    each_user(|f| {
        f.ok(SECRETS);
        let ran = f.sh("ib --hide-glob '.env*' --except-glob '*.example{1..2}' -- cat .env*");
        assert_eq!(ran.exits(0, "{1..9} is not expanded").out, "");
    });
}

#[test]
fn an_exception_beneath_a_match_draws_a_warning() {
    each_user(|f| {
        for (pattern, exception) in [("src/**", "**/main"), ("s*c", "src/main")] {
            let flags = format!("--protect-glob '{pattern}' --except-glob '{exception}'");
            let ran = f.sh(&format!("ib {flags} -- op append src/main"));
            assert!(ran.err.contains("matches that whole directory"), "{}", ran.err);
            assert_eq!(ran.out, "EROFS");
        }
        let ran = f.sh("ib --protect-glob 'src/**' --except-glob src/main --except-glob src \
            -- op append src/main");
        assert_eq!((ran.out.as_str(), ran.err.as_str()), ("ok", ""));
    });
}

#[test]
fn a_name_that_looks_like_a_pattern_and_is_not_draws_a_warning() {
    each_user(|f| {
        for entry in [r#""*_KEY": null"#, r#""CLOUD_*_*": null"#, r#""CLOUD_*": """#] {
            f.policy(&format!(r#"{{"env": {{{entry}}}}}"#));
            let ran = f.sh(&format!("CLOUD_API_KEY=a {WITH} -- printenv CLOUD_API_KEY"));
            assert_eq!(ran.exits(0, "removes no variable").out, "a");
        }
        f.policy(r#"{"env": {"CLOUD_*": null}}"#);
        assert_eq!(f.sh(&format!("{WITH} -- true")).exits(0, "").err, "");
    });
}

#[test]
fn a_prefix_removes_every_inherited_variable_that_has_it() {
    each_mode(MODES, |f| {
        f.policy(r#"{"env": {"CLOUD_*": null}}"#);
        let set = "CLOUD_=a CLOUD_KEY=b CLOUDY=c MY_CLOUD_KEY=d";
        let left = f.ok(&format!("{set} {WITH} -- env | grep CLOUD | sort"));
        assert_eq!(left, "CLOUDY=c\nMY_CLOUD_KEY=d");
    });
}

#[test]
fn a_variable_that_is_set_by_name_outlasts_a_prefix() {
    each_user(|f| {
        f.policy(r#"{"env": {"CLAUDE_*": null, "CLAUDE_MINE": "${CLAUDE_OLD}"}}"#);
        let left = f.ok(&format!("CLAUDE_OLD=x {WITH} -p claude -- env | grep ^CLAUDE"));
        assert!(left.contains("CLAUDE_MINE=x") && left.contains("AGENT_VIEW=1"), "{left}");
        assert!(!left.contains("CLAUDE_OLD"), "{left}");
    });
}

#[test]
fn a_dry_run_names_what_a_prefix_removes_and_not_its_value() {
    each_user(|f| {
        f.policy(r#"{"env": {"CLOUD_*": null}}"#);
        let plan = f.json(&format!("CLOUD_KEY=secret {WITH} --dry-run --json"));
        assert_eq!(plan["env"].get("CLOUD_KEY"), Some(&serde_json::Value::Null));
        assert!(!plan.to_string().contains("secret"));
    });
}

const IN_LINKED: &str = "cd $W/linked; inbounds --here --policy $W/p.json";

/// Runs a test with a linked worktree at `$W/linked`, and these keys in the project of `$R`.
fn with_worktree(keys: &str, test: impl Fn(&Fixture)) {
    if have_programs(&["git"]) {
        each_user(|f| {
            f.git_init();
            f.ok("git worktree add -q $W/linked");
            f.policy(&format!(r#"{{"projects": {{"$R": {{{keys}}}}}}}"#));
            test(f);
        });
    }
}

#[test]
fn a_project_follows_its_worktrees_when_asked() {
    with_worktree(r#""worktrees": true, "protect": ["conf"], "write": ["$O"]"#, |f| {
        let ran = f.sh(&format!("{IN_LINKED} -- op create $O/new"));
        assert_eq!((ran.out.as_str(), ran.err.as_str()), ("ok", ""));
        f.refuses(IN_LINKED, "$W/linked/conf", "op create $W/linked/conf/new");
    });
}

#[test]
fn an_opt_out_does_not_follow() {
    with_worktree(r#""worktrees": true, "contain_writes": false"#, |f| {
        f.refuses(IN_LINKED, "$O", "op create $O/new");
        assert_eq!(f.ok(&format!("{WITH} -- op create $O/other")), "ok");
    });
}

#[test]
fn restrictions_that_miss_a_worktree_draw_a_warning() {
    with_worktree(r#""protect": ["conf"]"#, |f| {
        let ran = f.sh(&format!("{IN_LINKED} -- op create conf/new"));
        assert_eq!(ran.exits(0, r#"set "worktrees""#).out, "ok");
    });
}

#[test]
fn false_ends_that_warning() {
    with_worktree(r#""worktrees": false, "protect": ["conf"]"#, |f| {
        let ran = f.sh(&format!("{IN_LINKED} -- op create conf/new"));
        assert_eq!((ran.out.as_str(), ran.err.as_str()), ("ok", ""));
    });
}

#[test]
fn a_project_that_only_grants_is_silent_in_a_worktree() {
    with_worktree(r#""write": ["$O"]"#, |f| {
        assert_eq!(f.sh(&format!("{IN_LINKED} -- true")).exits(0, "").err, "");
        f.refuses(IN_LINKED, "$O", "op create $O/new");
    });
}

#[test]
fn a_copy_of_a_worktree_gets_none_of_the_projects_grants() {
    with_worktree(r#""worktrees": true, "write": ["$O"]"#, |f| {
        f.ok("cp -a $W/linked $W/copy");
        let in_copy = "cd $W/copy; inbounds --here --policy $W/p.json";
        f.sh(&format!("{in_copy} -- true")).exits(0, "git worktree repair");
        f.refuses(in_copy, "$O", "op create $O/new");
    });
}

#[test]
fn a_project_in_a_subdirectory_follows_to_that_subdirectory() {
    with_worktree("", |f| {
        f.policy(r#"{"projects": {"$R/src": {"worktrees": true, "write": ["$O"]}}}"#);
        let at = |directory: &str| IN_LINKED.replace("linked", &format!("linked/{directory}"));
        assert_eq!(f.ok(&format!("{} -- op create $O/new", at("src"))), "ok");
        f.refuses(&at("conf"), "$O", "op create $O/other");
        f.refuses(IN_LINKED, "$O", "op create $O/third");
    });
}

#[test]
fn a_subdirectorys_restrictions_that_miss_a_worktree_draw_a_warning() {
    with_worktree("", |f| {
        f.policy(r#"{"projects": {"$R/src": {"protect": ["main"]}}}"#);
        f.sh("cd $W/linked/src; inbounds --here --policy $W/p.json -- true")
            .exits(0, r#"set "worktrees""#);
    });
}

#[test]
fn the_project_of_a_linked_worktree_follows_to_the_others_only_when_asked() {
    with_worktree("", |f| {
        f.ok("git worktree add -q $W/first");
        f.policy(r#"{"projects": {"$W/first": {"protect": ["conf"]}}}"#);
        let ran = f.sh(&format!("{IN_LINKED} -- op create conf/new"));
        assert_eq!((ran.out.as_str(), ran.err.as_str()), ("ok", ""));
        f.policy(r#"{"projects": {"$W/first": {"worktrees": true, "protect": ["conf"]}}}"#);
        f.refuses(IN_LINKED, "$W/linked/conf", "op create $W/linked/conf/other");
    });
}
