//! Which checkout and which user a series belongs to.

use super::*;

/// `run COMMAND...` is a watched run in the working directory, and `on SUBCOMMAND...` asks about it.
const FUNCTIONS: &str = r#"run() { inbounds --here --snapshot $W/saved --watch -- "$@"; }
    on() { inbounds "$@" --store $W/saved; }"#;

fn with_birth_times(test: impl Fn(&Fixture)) {
    each_user(|f| {
        let is_known =
            f.ok("test $(stat -c %W .) = 0 || stat -f -c %T . | grep -v overlay || true");
        if have("birth times", !is_known.is_empty()) {
            test(f);
        }
    });
}

#[test]
fn snapshots_follow_a_renamed_checkout() {
    with_birth_times(|f| {
        f.ok(&format!("{FUNCTIONS}; cp -a $R $W/a; cd $W/a; run rm -r src; mv $W/a $W/b"));
        f.sh("inbounds prune --store $W/saved --orphans").exits(125, "renamed");
        let said = f.ok(&format!(
            "{FUNCTIONS}; cd $W/b; on undo >&2; cat src/main; cd /; on prune --orphans"
        ));
        assert_eq!(said, "code\nNothing to remove.");
    });
}

#[test]
fn parallel_launches_in_a_renamed_checkout_all_find_its_series() {
    with_birth_times(|f| {
        let said = f.ok(&format!(
            "{FUNCTIONS}; mkdir $W/0; cd $W/0; run true
            for n in 1 2 3; do
                mv $PWD $W/$n; cd $W/$n; seq 6 | xargs -P 6 -I N inbounds --here --snapshot $W/saved -- true
            done; ls $W/saved | wc -l; on runs | wc -l"
        ));
        assert_eq!(said, "2\n20");
    });
}

#[test]
fn a_kill_while_a_series_follows_its_checkout_makes_no_orphan() {
    if !have_programs(&["strace", "taskset"]) {
        return;
    }
    with_birth_times(|f| {
        f.ok(&format!(
            "{FUNCTIONS}; mkdir $W/a; cd $W/a; run touch f; mv $W/a $W/b; mv $W/saved $W/pristine"
        ));
        let prepare = "cd $W/b; rm -rf $W/saved; cp -a $W/pristine $W/saved";
        let check = format!("{FUNCTIONS}; cd $W/b; on runs | grep touch; on prune --orphans");
        assert!(kill_at_many_points(f, prepare, "inbounds runs --store $W/saved", &check) > 4);
    });
}

#[test]
fn another_directory_at_the_old_path_inherits_no_run() {
    with_birth_times(|f| {
        f.ok(&format!(
            "{FUNCTIONS}; cp -a $R $W/a; cd $W/a; run rm -r src; mv $W/a $W/b; mkdir $W/a"
        ));
        let id = f.ok("basename $W/saved/*/*Z");
        f.sh("cd $W/a; inbounds undo --store $W/saved")
            .exits(125, "another directory at that path");
        let said = f.ok(&format!(
            "{FUNCTIONS}; cd $W/a; run touch new; on runs | cut -c1 | xargs
            on undo --to {id} >&2; cat src/main
            cd $W/b; on undo >&2; cat src/main"
        ));
        assert_eq!(said, "R 1\ncode\ncode");
    });
}

#[test]
fn a_checkout_in_a_containers_image_is_the_same_after_the_first_write() {
    as_root(&["full"], |f| {
        let script = format!(
            "{FUNCTIONS}; mount -t tmpfs tmpfs $O; cd $O; mkdir image upper work merged; cp -a $R image
            sleep 0.02; mount -t overlay -o lowerdir=image,upperdir=upper,workdir=work overlay merged
            cd merged/root; run rm src/main; on undo >&2; cat src/main"
        );
        assert_eq!(with_own_mounts(f, &script).exits(0, "").out, "code");
    });
}

#[test]
fn root_with_home_kept_never_locks_the_owner_out() {
    let owner = "setpriv --reuid 1 --regid 1 --clear-groups";
    for users in [["", owner, ""], [owner, "", owner]] {
        as_root(&["full"], |f| {
            f.ok("chown -R 1:1 $R $HOME");
            for user in users {
                let said = f.ok(&format!(
                    "{user} ib -p unattended -- rm src/main 2>&1; {user} inbounds undo >&2; cat src/main
                    {user} inbounds prune --keep 1 --all --yes >&2"
                ));
                assert_eq!(said, "code", "{users:?}");
            }
            assert_eq!(f.ok("find ~/.local -maxdepth 3 ! -user 1"), "");
            assert_eq!(
                f.ok(&format!(
                    "inbounds prune --keep 0 --yes >&2; {owner} inbounds runs | grep -c ' rm '"
                )),
                "1"
            );
        });
    }
}

#[test]
fn nothing_goes_into_a_directory_that_someone_else_prepared() {
    as_root(&["full"], |f| {
        let series = save(f).rsplit_once('/').unwrap().0.to_owned();
        f.ok(&format!("rm -r {series}; mkdir {series} {series}-0; chown 1 {series} {series}-0"));
        f.rejects(SAVE, "belongs to another user");
        f.ok(&format!("rmdir {series} {series}-0; chown 1 $W/saved/objects-0"));
        f.rejects(SAVE, "belongs to another user");
        f.ok(&format!("chown 0 $W/saved/objects-0; ln -s $O/dir {series}; {SAVE} -- true"));
        assert_eq!(f.ok("ls -A $O/dir"), "");
    });
}

#[test]
fn a_directory_that_only_looks_like_a_series_is_left_alone() {
    unprivileged(|f| {
        let (series, id) = ("$O/dir/app-0123456789abcdef", "2027-01-02T11-21-57.817Z");
        f.ok(&format!("mkdir -p {series}/.partial {series}/{id}; echo mine >{series}/.ledger"));
        let before = snapshot(&f.path(series));
        f.sh(&format!("inbounds export {series}/{id} $W/copy")).exits(125, "Is a directory");
        f.ok("inbounds prune --store $O/dir --orphans --yes");
        assert_eq!(snapshot(&f.path(series)), before);
    });
}
