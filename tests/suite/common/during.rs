//! Acting on the host while a command is running.

use super::{Fixture, Ran};

/// Shell functions for the scripts on both sides of the boundary.
///
/// `await COMMAND` repeats a command until it succeeds, and gives up in the end. Inside, `pause`
/// writes the shell's pid to `$R/up` and waits for `$R/go`. Outside, `mounted PATH` says whether
/// that shell has a mount there, and `named NAME` gives the pid of one of the watcher's processes.
pub const FUNCTIONS: &str = r#"
await() { for _ in $(seq 6000); do "$@" && return; sleep 0.01; done; echo "never: $*" >&2; exit 1; }
pause() { echo $$ >$R/up; await test -e $R/go; }
mounted() { cut -d' ' -f5 /proc/$(cat $R/up)/mountinfo | grep -qxF "$1"; }
parent() { sed 's/.*) . //; s/ .*//' /proc/$1/stat; }
family() { for pid in $(cat /proc/$1/task/*/children); do echo $pid; family $pid; done; }
front() { parent $(parent $(cat $R/up)); }
named() {
    for pid in $(family $(front) 2>/dev/null); do grep -qsx $1 /proc/$pid/comm && echo $pid && return; done
    return 1
}
"#;

/// Runs `inside` with these flags. When it calls `pause`, `outside` runs on the host.
pub fn during(f: &Fixture, flags: &str, inside: &str, outside: &str) -> Ran {
    f.write("$W/inside", format!("{FUNCTIONS}\n{inside}"));
    alongside(f, &format!("ib {flags} -- sh $W/inside"), outside)
}

/// With an empty `outside`, the command is not expected to pause.
pub fn alongside(f: &Fixture, launch: &str, outside: &str) -> Ran {
    if outside.is_empty() {
        return f.sh(launch);
    }
    f.sh(&format!(
        "{FUNCTIONS}
        rm -f $R/up $R/go; trap 'touch $R/go' EXIT
        {launch} &
        launched=$!; await test -s $R/up
        {outside}
        touch $R/go; trap - EXIT; wait $launched"
    ))
}
