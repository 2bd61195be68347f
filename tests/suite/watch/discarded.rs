//! What becomes of writes in overlays and in `/tmp`.

use super::{during, on_a_terminal, with_overlays};
use crate::common::*;

const THROWAWAY: &str = "--watch --preset throwaway";
const DISCARDED: &str = "inbounds: written outside the root, and discarded: ";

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
        during(f, "--preset unattended", inside, "").exits(0, "");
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

const UNATTENDED: &str = "--preset unattended";

/// Each file that the latest run's export has, with its content.
fn fetched(f: &Fixture) -> String {
    let files = f.ok("rm -rf $W/fetched; inbounds export --discarded $W/fetched; cd $W/fetched; grep -r . | sort");
    files.replace(&f.expand("$HOME")[1..], "~")
}

#[test]
fn work_keys_and_work_trees_can_be_fetched_and_caches_are_not_kept() {
    with_overlays(&["full"], |f| {
        f.git_init();
        f.ok("echo old >~/.notes; echo same >~/.untouched");
        let inside = "git worktree add -q /tmp/spike; echo draft >/tmp/spike/src/main; rm /tmp/spike/conf/app
            echo report >/tmp/report.md; cd; echo new >>.notes; : >>.untouched; echo plan >plan
            mkdir -p .ssh .tool .npm/_cacache .cargo/registry .cache/pip /tmp/spike/target
            echo key >.ssh/id_ed25519; chmod 600 .ssh/id_ed25519; echo state >.tool/state
            echo Signature: 8a477f597d28d172789f06886806bc55 >/tmp/spike/target/CACHEDIR.TAG
            echo download | tee .npm/_cacache/a .cargo/registry/a .cache/pip/a /tmp/spike/target/a >/dev/null";
        let report = on_a_terminal(f, UNATTENDED, inside, "");
        let named = f.json("inbounds diff --json || test $? = 1")["discarded"].to_string();
        for path in ["/tmp/report.md", "/tmp/spike", "$HOME/.ssh/id_ed25519", "$HOME/plan"] {
            assert!(named.contains(&format!("{:?}", f.expand(path))), "{named}");
        }
        assert!(
            report.contains("/tmp/report.md, /tmp/spike, ~/.ssh/id_ed25519, ~/plan; to fetch it"),
            "{report}"
        );
        let expected = "tmp/report.md:report\ntmp/spike/.git:gitdir: $R/.git/worktrees/spike\n\
            tmp/spike/src/main:draft\n~/.notes:new\n~/.notes:old\n~/.ssh/id_ed25519:key\n~/.tool/state:state\n~/plan:plan";
        assert_eq!(fetched(f), f.expand(expected));
        assert_eq!(f.ok("stat -c %a $W/fetched$HOME/.ssh/id_ed25519; cat ~/.notes"), "600\nold");
        assert_eq!(f.ok("grep -rx download ~/.local/state | wc -l"), "0");
    });
}

#[test]
fn they_are_saved_during_the_run_too() {
    with_overlays(&["full"], |f| {
        let outside = "await inbounds export --discarded $W/early 2>/dev/null; kill -KILL $(named ib-watcher)";
        let flags = format!("{UNATTENDED} --checkpoint-every 100ms");
        during(f, &flags, "echo plan >/tmp/.plan; mv /tmp/.plan /tmp/plan; pause", outside)
            .exits(0, "died");
        assert!(fetched(f).ends_with("plan:plan"));
    });
}

#[test]
fn what_is_too_large_is_named_and_the_rest_is_kept() {
    with_overlays(&["full"], |f| {
        let report =
            on_a_terminal(f, UNATTENDED, "truncate -s 257M ~/video; echo plan >~/plan", "");
        assert!(report.contains("inbounds: too large to keep: ~/video"), "{report}");
        assert!(f.ok("inbounds diff 2>&1").to_lowercase().contains("too large"));
        assert_eq!(fetched(f), "~/plan:plan");
    });
}

#[test]
fn without_a_terminal_only_work_in_the_home_gets_a_line_whose_command_works() {
    with_overlays(&["full"], |f| {
        let quiet = "echo report >/tmp/report.md; mkdir ~/.tool; echo state >~/.tool/state";
        assert_eq!(during(f, UNATTENDED, quiet, "").exits(0, "").err, "");
        let said = during(f, UNATTENDED, "echo result >~/result", "").exits(0, "").err;
        let (line, command) = said.split_once("; to fetch it: ").unwrap();
        assert_eq!(line, format!("{DISCARDED}~/result"));
        f.ok("ib -p unattended -- true");
        assert_eq!(f.ok(&format!("cd src; {command}; cat DIR$HOME/result")), "result");
        f.sh("inbounds export --discarded $W/none").exits(125, "nothing that run 3 wrote");
    });
}

#[test]
fn prune_asks_before_it_removes_them() {
    with_overlays(&["full"], |f| {
        during(f, UNATTENDED, "echo result >~/result; touch new", "").exits(0, "");
        f.ok("ib -p unattended -- true");
        f.sh("inbounds prune --keep 1").exits(125, &f.expand("the last copy of $HOME/result;"));
        let copies = "grep -rx result ~/.local/state | wc -l";
        assert_eq!(f.ok(&format!("{copies}; inbounds prune --keep 1 --yes >&2; {copies}")), "1\n0");
    });
}
