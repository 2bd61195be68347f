//! `--timeout`.

use super::during;
use crate::common::*;

#[test]
fn the_command_gets_sigterm_and_inbounds_exits_124() {
    each_mode(MODES, |f| {
        f.sh("ib --timeout 50ms -- sleep 100").exits(124, "its time limit of 50ms was up");
    });
}

#[test]
fn nothing_is_left_when_inbounds_exits() {
    unprivileged(|f| {
        // The signal is ignored from before the launch, so no process can be too slow to ignore it.
        let inside = "setsid sleep 100 & echo $! $$ >pids; exec sleep 100";
        f.sh(&format!("op ignore 15 ib --timeout 50ms --watch -- sh -c '{inside}'")).exits(124, "");
        let pids = f.read("pids");
        assert_eq!(
            pids.split(' ').filter(|pid| !f.path(&format!("/proc/{pid}")).exists()).count(),
            2
        );
    });
}

#[test]
fn a_stopped_command_is_ended_too() {
    each_user(|f| {
        f.sh("ib --timeout 300ms -- sh -c 'kill -STOP $$; sleep 100'").exits(124, "time limit");
    });
}

#[test]
fn a_command_that_ends_in_time_keeps_its_status() {
    each_user(|f| {
        for flags in ["--timeout 1h", "--timeout 500000000000y --explain"] {
            assert_eq!(during(f, flags, "exit 7", "").exits(7, "").err, "");
        }
    });
}

#[test]
fn the_shortest_limit_still_lets_the_launch_be_reported() {
    each_user(|f| {
        f.sh("ib --timeout 1ns --status-fd 3 -- sleep 100 3>$W/events").exits(124, "");
        assert_eq!(f.events()[0]["event"], "contained");
    });
}
