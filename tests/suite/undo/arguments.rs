//! How the subcommands find a checkout, a store, a snapshot and paths.

use super::*;

#[test]
fn bad_arguments_name_their_cause_and_change_nothing() {
    one_checkout(|f| {
        f.ok("run 'touch a'; run 'touch b'");
        let before = (snapshot(&f.root), listed(f, "id"));
        for (arguments, words) in [
            ("undo --to 1999", "no snapshot has an ID that starts with 1999"),
            ("undo --to 2", "2 IDs start with 2"),
            ("undo --to ''", "the ID is empty"),
            ("undo --to", "--to"),
            ("undo --hard", "see inbounds undo --help"),
            ("undo --run 3", "there is no run 3; to see the runs, run: inbounds runs"),
            ("undo --run 0", "there is no run 0"),
            ("undo --run -1", "--run"),
            ("undo --run 1 --to 2", "only one of --run and --to"),
            ("diff --run 1 --since 2", "only one of --run and --since"),
            ("undo ''", "a path is empty"),
            ("undo --root ''", "a path is empty"),
            ("undo b typo", "typo is neither in the checkout nor in the snapshot"),
            ("undo 1", "to name a run, give --run 1"),
            ("undo $O/file", "is outside the root"),
            ("undo --store $O", "there is no snapshot of"),
            ("diff --root $O", "there is no snapshot of"),
            ("diff --patch --json", "only one of"),
            ("snapshots --all --root $R", "drop --root"),
            ("snapshots --all --store ''", "a path is empty"),
            ("prune", "give either --keep N"),
            ("prune --keep -1", "--keep"),
            ("prune --keep 1 --orphans", "give either --keep N"),
            ("prune --keep 1 --all --store ''", "a path is empty"),
        ] {
            assert_eq!(f.sh(&format!("inbounds {arguments}")).exits(125, words).out, "");
        }
        assert_eq!((snapshot(&f.root), listed(f, "id")), before);
    });
}

#[test]
fn the_search_for_the_root_climbs_but_not_out_of_a_checkout() {
    one_checkout(|f| {
        f.ok("git init -q inner; mkdir inner/deep; run 'rm conf/app'");
        f.sh("cd inner/deep; inbounds undo").exits(125, &f.expand("no snapshot of $R/inner in"));
        assert!(!f.path("conf/app").exists());
        f.ok("cd src; inbounds undo; test -e ../conf/app");
    });
}

#[test]
fn paths_are_relative_to_the_working_directory_even_through_a_symlink() {
    one_checkout(|f| {
        f.ok("run 'echo a >src/main; echo b >conf/app; touch ./-n'; ln -s $R $W/alias");
        let paths = |line| column(&differences(f, line)["changes"], "path", |_| true);
        assert_eq!(paths("cd src; inbounds diff --json ."), ["src/main"]);
        assert_eq!(paths("cd src; inbounds diff --json ../conf/"), ["conf/app"]);
        assert_eq!(paths("cd /; inbounds diff --json --root=$W/alias $W/alias/src"), ["src/main"]);
        assert_eq!(paths("inbounds diff --json -- -n"), ["-n"]);
    });
}

#[test]
fn the_default_store_is_that_of_the_preset_unattended() {
    one_checkout(|f| {
        f.ok("export XDG_STATE_HOME=$W/state; ib --snapshot $W/state/inbounds/snapshots -- rm src/main
            inbounds undo; test -e src/main");
        f.ok("mkdir -p ~/.config/inbounds/presets");
        f.write("$HOME/.config/inbounds/presets/unattended.json", r#"{"snapshot": "~/own"}"#);
        f.ok("ib -p unattended -- rm src/main; test -d ~/own; inbounds undo; test -e src/main");
    });
}

#[test]
fn a_command_may_have_a_subcommands_name() {
    one_checkout(|f| {
        assert!(f.sh("ib -- diff src/main conf/app").exits(1, "").out.contains("< code"));
    });
}

#[test]
fn the_listing_has_what_it_takes_to_pick_a_snapshot() {
    one_checkout(|f| {
        let first = f.ok("git rev-parse --short=7 HEAD");
        let second =
            f.ok("watched 'commit a a'; git rev-parse --short=7 HEAD; rm a; inbounds undo >&2");
        let table = f.ok("inbounds snapshots | awk '{ print $2, $3, $4, $5 }'");
        let rows = format!("launch sh 2 {first}\ncheckpoint sh 3 {second}\nbackup - 2 {second}");
        assert_eq!(table, format!("KIND PROGRAM FILES HEAD\n{rows}"));
        f.ok(&format!("inbounds export {} $O/first", listed(f, "path")[0]));
        assert_eq!(f.read("$O/first/src/main"), "code");
        assert_eq!(listed(f, "root")[0], f.expand("$R"));
        assert!(f.ok("cd /; inbounds snapshots --all").contains(&f.expand("  $R\n")));
    });
}
