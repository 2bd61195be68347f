//! `--watch` and `--timeout`.
#![cfg(target_os = "linux")]

mod checkpoints;
mod discarded;
mod displaced;
mod refresh;
mod report;
mod timeout;

use crate::common::during::{FUNCTIONS, alongside, during};
use crate::common::*;

/// A shell function: `saved FILE LINE` says whether some checkpoint has that line in that file.
const SAVED: &str = r#"saved() {
    for checkpoint in $(ls -r $W/saved/*/*.checkpoint 2>/dev/null); do
        rm -rf $W/copy; inbounds export $checkpoint $W/copy $1 2>/dev/null || continue
        grep -qsx "$2" $W/copy/$1 && return
    done; return 1
}"#;

/// As `during`, with the standard streams on a terminal. It gives what the terminal showed.
fn on_a_terminal(f: &Fixture, flags: &str, inside: &str, outside: &str) -> String {
    f.write("$W/inside", format!("{FUNCTIONS}\n{inside}"));
    let launch = format!("SHELL=/bin/sh script -qec 'exec ib {flags} -- sh $W/inside' /dev/null");
    alongside(f, &launch, outside).exits(0, "").out.replace('\r', "")
}

/// Runs a test in the modes that can overlay, where the kernel has overlays and there is a terminal.
fn with_overlays(modes: &[&'static str], test: impl Fn(&Fixture)) {
    if !kernel_has_overlays() {
        return each_user(|f| drop(f.rejects("ib --watch --overlay $O", "needs Linux 6.6")));
    }
    if have_programs(&["script"]) {
        each_mode(modes, test);
    }
}

#[test]
fn the_command_inherits_nothing_from_the_watcher() {
    each_mode(MODES, |f| {
        let list = "sh -c 'ls /proc/$$/fd; grep -E \"^Sig(Blk|Ign)\" /proc/self/status'";
        let plain = f.ok(&format!("ib -- {list}"));
        assert_eq!(f.ok(&format!("ib --watch --snapshot $W/saved -- {list}")), plain);
        assert_eq!(f.ok(&format!("ib --watch --explain -- {list}")), plain);
    });
}

#[test]
fn the_command_goes_on_when_the_watcher_is_killed() {
    each_user(|f| {
        for (name, words) in [("ib-watcher", "died"), ("ib-rules", "not watched to the end")] {
            let kill = format!("kill -KILL $(await named {name})");
            let ran = during(f, "--watch", "pause; echo on; exit 7", &kill).exits(7, words);
            assert_eq!(ran.out, "on");
        }
    });
}

#[test]
fn a_stuck_watcher_delays_no_signal_and_can_be_interrupted() {
    each_user(|f| {
        let outside = "watcher=$(await named ib-watcher); kill -STOP $watcher
            kill -USR1 $launched; await test -e signalled
            gone() { kill -TERM $launched; ! test -e /proc/$watcher; }
            await test ! -e /proc/$(cat up); await gone 2>/dev/null";
        let inside = "trap 'touch signalled; exit 7' USR1; pause";
        during(f, "--watch", inside, outside).exits(7, "interrupted");
    });
}

#[test]
fn the_watcher_ends_when_inbounds_is_killed() {
    each_user(|f| {
        let outside = "all=\"$(await named ib-watcher) $(await named ib-rules) $(cat up)\"
            kill -KILL $launched
            gone() { ! grep -qs '^State:.[^Z]' /proc/$1/status; }
            for pid in $all; do await gone $pid; done";
        during(f, "--watch", "pause", outside).exits(137, "");
    });
}

#[test]
fn watching_leaves_leftovers_alone() {
    each_user(|f| {
        let daemon = "sh -c 'sleep 100 >/dev/null 2>&1 & echo $!'";
        let pid = f.ok(&format!("ib --watch -- {daemon}"));
        f.ok(&format!("grep -q '^State:.[^Z]' /proc/{pid}/status; kill {pid}"));
    });
}
