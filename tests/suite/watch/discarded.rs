//! What the report says of writes in overlays.

use super::{on_a_terminal, with_overlays};
use crate::common::*;

const THROWAWAY: &str = "--watch --preset throwaway";
const DISCARDED: &str = "inbounds: written in an overlay, and now discarded: ";

#[test]
fn hooks_work_trees_and_the_homes_entries_are_named() {
    with_overlays(&["full", "mounts"], |f| {
        f.git_init();
        let inside =
            "echo plan >~/PLAN.md; mkdir -p ~/notes/a; touch ~/notes/a/b .git/hooks/pre-push
            git worktree add -q ~/.tool/trees/project/spike";
        let expected = "~/.tool/trees/project/spike, ~/PLAN.md, ~/notes, .git/hooks/pre-push";
        assert_eq!(on_a_terminal(f, THROWAWAY, inside, ""), format!("{DISCARDED}{expected}"));
        assert!(!f.path("$HOME/PLAN.md").exists());
    });
}

#[test]
fn tools_state_gets_one_line_with_the_presets_that_would_keep_it() {
    with_overlays(&["full"], |f| {
        let inside = "cd; mkdir -p .cache/pypoetry/virtualenvs/a .npm/_cacache .cargo/bin
            touch .cache/pypoetry/virtualenvs/a/python .npm/_cacache/index .cargo/bin/tool";
        let expected = "inbounds: tools' state, discarded: ~/.cache/pypoetry, ~/.cargo, ~/.npm; \
            -p npm -p poetry would keep such state";
        assert_eq!(on_a_terminal(f, THROWAWAY, inside, ""), expected);
    });
}

#[test]
fn diff_lists_the_work_and_one_path_for_each_tool() {
    with_overlays(&["full"], |f| {
        let inside = "cd; mkdir -p .npm/_logs; touch PLAN.md .npm/_logs/1 .npm/_logs/2";
        super::during(f, "--preset unattended", inside, "").exits(0, "");
        let expected = ["$HOME/.npm", "$HOME/PLAN.md"].map(|path| f.path(path));
        assert_eq!(f.json("inbounds diff --json")["discarded"], serde_json::json!(expected));
    });
}

#[test]
fn what_was_only_opened_or_removed_is_not_named() {
    with_overlays(&["full"], |f| {
        f.ok("touch $O/dir/gone");
        let inside = "op open $O/file; rm $O/dir/gone; touch $O/brief /tmp/scratch; rm $O/brief";
        assert_eq!(on_a_terminal(f, &format!("{THROWAWAY} --overlay $O"), inside, ""), "ok");
        let shown = on_a_terminal(f, "--watch --overlay $O", "echo more >>$O/file", "");
        assert_eq!(shown, f.expand(&format!("{DISCARDED}$O/file")));
    });
}

#[test]
fn a_directory_that_the_host_has_too_is_not_named() {
    with_overlays(&["full"], |f| {
        f.ok("mkdir -p $O/way/down/granted");
        let flags = "--watch --overlay $O --write $O/way/down/granted";
        let inside = "touch $O/way/down/granted/new $O/way/down $O/dir && echo ran";
        assert_eq!(on_a_terminal(f, flags, inside, ""), "ran");
    });
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    with_overlays(&["full"], |f| {
        let shown = on_a_terminal(f, THROWAWAY, r#"touch ~/"$(printf 'a\033[2J\nb\377')""#, "");
        assert_eq!(shown, format!(r"{DISCARDED}~/$'a\033[2J\012b\377'"));
    });
}

#[test]
fn writes_are_found_in_an_overlay_with_a_mount_beneath_it() {
    if !kernel_has_overlays() || !have_programs(&["script", "unshare"]) {
        return;
    }
    as_root(&["full"], |f| {
        f.ok("mkdir $O/mount; echo old >$O/history; ln -s file $O/link; touch -d yesterday $O/history");
        let inside = "touch $O/new $O/dir/new; echo more >>$O/file; pause";
        f.write("$W/inside", format!("{}\n{inside}", super::FUNCTIONS));
        f.write(
            "$W/launch",
            "mount -t tmpfs none $O/mount; exec ib --watch --overlay $O -- sh $W/inside",
        );
        let launch = "SHELL=/bin/sh script -qec 'unshare -m sh $W/launch' /dev/null";
        let shown = super::alongside(f, launch, "echo newer >$O/history").exits(0, "").out;
        assert_eq!(shown, f.expand(&format!("{DISCARDED}$O/dir/new, $O/file, $O/new")));
    });
}
