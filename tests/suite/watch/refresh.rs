//! A watched command sees what the host changes beneath an overlay.

use super::{FUNCTIONS, alongside, during, with_overlays};
use crate::common::*;

const SET_UP: &str =
    "cd $O; rm -f tool dir/tool; for f in token dir/token gone mine; do echo old >$f; done";

/// It looks first, so that the overlay remembers each name.
const INSIDE: &str = r#"cd $O; look() { for f in token dir/token tool dir/tool gone mine; do cat $f 2>/dev/null || echo none; done; }
    look >/dev/null; echo mine >mine; pause; look | xargs"#;

const RENEW: &str = "(cd $O; sed -i s/old/new/ token dir/token mine; rm gone; echo new | tee tool >dir/tool); sleep 2.5";

#[test]
fn replaced_new_and_removed_files_show_and_the_commands_own_writes_stay() {
    with_overlays(&["full"], |f| {
        f.ok(SET_UP);
        let ran = during(f, "--watch --overlay $O", INSIDE, RENEW).exits(0, "");
        assert_eq!((ran.out.as_str(), ran.err.as_str()), ("new new new new none mine", ""));
    });
}

#[test]
fn so_they_do_in_an_overlay_with_a_mount_beneath_it() {
    with_overlays(&["full"], |f| {
        f.ok(&format!("{SET_UP}; mkdir disk; echo secret >hidden"));
        f.write("$W/inside", format!("{FUNCTIONS}\n{INSIDE}; cat hidden"));
        let launch = "unshare -Urm sh -ec 'mount -t tmpfs none $O/disk
            exec ib --watch --overlay $O --hide $O/hidden -- sh $W/inside'";
        let ran = alongside(f, launch, &format!("sleep 0.3; sed -i s/s/S/ $O/hidden; {RENEW}"));
        assert_eq!(ran.exits(0, "").out, "new new new new none mine");
    });
}

#[test]
fn hidden_files_stay_hidden_and_written_directories_keep_their_numbers() {
    with_overlays(&["full"], |f| {
        f.ok("echo secret | tee $O/dir/key >$O/target; ln -s target $O/link");
        let inside = "cd $O; mkdir -p new/bin; before=$(stat -c %i new new/bin); cat file; pause
            cat file dir/key link; test \"$(stat -c %i new new/bin)\" = \"$before\"";
        let outside = "sleep 0.3; sed -i 's/$/2/' $O/file $O/dir/key $O/link; sleep 2.5";
        let ran =
            during(f, "--watch --overlay $O --hide $O/dir/key --hide $O/link", inside, outside);
        assert_eq!(ran.exits(0, "").out, "original\noriginal2");
    });
}

#[test]
fn a_host_that_forbids_the_refresh_draws_a_warning() {
    if kernel_has_overlays() {
        unprivileged(|f| {
            let host = without::calls(&[libc::SYS_fspick], libc::EPERM);
            let ran = f.sh(&format!("{host} ib --watch --overlay $O -- sleep 2.5"));
            ran.exits(0, "may not have seen later changes");
        });
    }
}
