//! What the presets add on macOS. On Linux the same additions are tried as policy files.
#![cfg(any(target_os = "linux", target_os = "macos"))]

use crate::common::*;

fn launcher(f: &Fixture, preset: &str) -> String {
    if cfg!(target_os = "macos") {
        return format!("ib --preset {preset}");
    }
    f.write("$W/p.json", project_file(&format!("src/policy/presets/{preset}.macos.json")));
    format!("ib --preset {preset} --policy $W/p.json")
}

#[test]
fn each_makes_its_directories_in_a_fresh_home_and_leaves_the_library_closed() {
    each_user(|f| {
        for (preset, directory) in [
            ("go", "$HOME/Library/Caches/go-build"),
            ("go", "$HOME/Library/Application Support/go/telemetry/local"),
            ("pip", "$HOME/Library/Caches/pip"),
            ("copilot", "$HOME/Library/Caches/copilot"),
            ("claude", "$CLAUDE_CODE_TMPDIR"),
        ] {
            let launcher = launcher(f, preset);
            let ran = f.sh(&format!(r#"{launcher} -- sh -uc 'op create "{directory}/new"'"#));
            assert_eq!((ran.out.as_str(), ran.err.as_str()), ("ok", ""), "{preset}");
            f.refuses(&launcher, "$HOME/Library", "op create ~/Library/Caches/new");
            f.ok("rm -r ~/Library");
        }
    });
}

/// A keychain is saved by renaming a new file over it, so a grant would let it be deleted too.
#[test]
fn claude_reaches_neither_the_login_keychain_nor_its_daemon() {
    each_user(|f| {
        let login = "$HOME/Library/Keychains/login.keychain-db";
        f.ok(&format!("mkdir -p ~/Library/Keychains ~/.claude/daemon; echo old | tee {login} >~/.claude/daemon/key"));
        let launcher = launcher(f, "claude");
        f.refuses(&launcher, "$HOME/Library/Keychains", &format!("op unlink {login}"));
        let read = "op read ~/.claude/daemon/key";
        assert_eq!(f.ok(&format!("{launcher} -- {read}; {read}")), "ENOENT\nok");
    });
}

/// macOS sets `TMPDIR` to the directory `T` beside the user's cache directory, `C`.
#[test]
fn agents_may_take_the_lock_that_reading_a_keychain_needs() {
    each_user(|f| {
        f.ok("mkdir -p $O/T $O/C/mds");
        for preset in ["claude", "copilot"] {
            let launcher = format!("TMPDIR=$O/T/ {}", launcher(f, preset));
            assert_eq!(f.ok(&format!("{launcher} -- op create $O/C/mds/mds.lock 2>&1")), "ok");
            f.refuses(&launcher, "$O", &format!("op create $O/C/{preset}"));
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn linux_gets_none_of_the_additions() {
    each_user(|f| {
        let launcher = "ib --preset go --preset pip --preset copilot --preset claude";
        f.ok(&format!("{launcher} -- true"));
        assert!(!f.path("$HOME/Library").exists());
        assert!(!f.ok(&format!("{launcher} -- env")).contains("/Library/"));
    });
}
