//! `--scratch ~`, for a home whose dotfiles and programs are symlinks.

use crate::common::*;

#[test]
fn a_chain_of_links_leads_to_a_shown_file() {
    each_user(|f| {
        f.ok("mkdir -p ~/store/v1; echo shown >~/store/v1/rc; touch ~/store/v1/other; ln -s store/v1 ~/dotfiles; ln -s dotfiles/rc ~/.rc");
        let launcher = "ib --scratch ~ --protect ~/.rc";
        assert_eq!(
            f.ok(&format!("{launcher} -- sh -c 'cat ~/.rc; ls ~/dotfiles/' 2>&1")),
            "shown\nrc"
        );
        f.refuses(launcher, "$HOME/store", "op append ~/.rc");
    });
}

#[test]
fn a_linked_agent_directory_keeps_its_state() {
    each_user(|f| {
        f.ok("mkdir -p ~/dotfiles/claude; ln -s dotfiles/claude ~/.claude
            ib --preset claude --preset throwaway --scratch ~ -- sh -ec 'mkdir -p ~/.claude; echo kept >~/.claude/session'");
        assert_eq!(f.read("$HOME/dotfiles/claude/session"), "kept");
    });
}

#[test]
fn a_link_to_what_is_hidden_is_not_shown() {
    each_user(|f| {
        assert_eq!(f.ok("ln -s $O/file ~/link; ib --scratch ~ --hide ~/link -- ls -A ~"), "");
    });
}

#[test]
fn the_home_keeps_its_mode() {
    each_user(|f| {
        assert_eq!(
            f.ok("chmod 750 ~; ln -s home $W/link; HOME=$W/link ib --scratch ~ -- stat -c %a ~"),
            "750"
        );
    });
}

#[test]
fn a_command_out_of_sight_is_named_with_a_remedy_that_works() {
    each_user(|f| {
        f.ok("mkdir -p ~/bin ~/versions; printf '#!/bin/sh\\necho mine\\n' >~/versions/1; chmod +x ~/versions/1; ln -s ../versions/1 ~/bin/id");
        let launcher = "PATH=~/bin:$PATH ib --scratch ~";
        let ran =
            f.sh(&format!("{launcher} -- id")).exits(0, &f.expand("add --protect $HOME/bin/id"));
        assert!(ran.out.starts_with("uid="));
        assert_eq!(f.ok(&format!("{launcher} --protect ~/bin/id -- id 2>&1")), "mine");
    });
}

#[test]
fn a_shown_link_to_what_is_out_of_sight_is_named_with_a_remedy_that_works() {
    each_user(|f| {
        f.ok("mkdir -p ~/.config ~/dotfiles; echo shown >~/dotfiles/rc; ln -s ../dotfiles/rc ~/.config/rc; ln -s absent ~/.config/dangling");
        let launcher = "ib --scratch ~ --protect ~/.config";
        f.sh(&format!("{launcher} -- cat ~/.config/rc"))
            .exits(1, &f.expand("add --protect $HOME/.config/rc"));
        assert_eq!(
            f.ok(&format!("{launcher} --protect ~/.config/rc -- cat ~/.config/rc 2>&1")),
            "shown"
        );
    });
}

#[test]
fn a_link_deeper_in_a_shown_directory_is_named_too() {
    each_user(|f| {
        f.ok("mkdir -p ~/.config/git ~/dotfiles; touch ~/dotfiles/ignore; ln -s ../../dotfiles/ignore ~/.config/git/ignore");
        f.sh("ib --scratch ~ --protect ~/.config -- true")
            .exits(0, &f.expand("add --protect $HOME/.config/git/ignore"));
    });
}

#[test]
fn a_link_out_of_sight_is_named_where_the_users_preset_empties_the_home() {
    each_user(|f| {
        f.ok("mkdir ~/.config; touch ~/rc; ln -s ../rc ~/.config/rc");
        f.policy(r#"{"version": 1, "presets": {"empty": {"scratch": ["~"]}}}"#);
        f.sh("ib --policy $W/p.json --preset empty --protect ~/.config -- true")
            .exits(0, &f.expand("add --protect $HOME/.config/rc"));
    });
}

#[test]
fn the_remedy_for_a_link_in_a_granted_directory_works() {
    for (target, remedy) in [("dotfiles/skill", "dotfiles/skill"), ("linked/skill", "linked")] {
        each_user(|f| {
            f.ok(&format!("mkdir -p ~/.claude/skills ~/dotfiles; echo shown >~/dotfiles/skill; ln -s dotfiles ~/linked
                ln -s ../../{target} ~/.claude/skills/mine"));
            let (launcher, read) = ("ib --scratch ~ --preset claude", "cat ~/.claude/skills/mine");
            f.sh(&format!("{launcher} -- {read}"))
                .exits(1, &f.expand(&format!("add --protect $HOME/{remedy}\n")));
            assert_eq!(f.ok(&format!("{launcher} --protect ~/{remedy} -- {read} 2>&1")), "shown");
        });
    }
}

#[test]
fn the_remedy_for_a_linked_command_in_the_root_works() {
    each_user(|f| {
        f.ok("printf '#!/bin/sh\\necho mine\\n' >~/program; chmod +x ~/program; ln -s ~/program python");
        f.sh("ib --scratch ~ -- ./python").exits(127, &f.expand("add --protect $HOME/program"));
        assert_eq!(f.ok("ib --scratch ~ --protect ~/program -- ./python 2>&1"), "mine");
    });
}
