//! `inbounds::init()`, which needs a `main` of its own and so has no test harness.

#[cfg(target_os = "linux")]
#[path = "suite/common/mod.rs"]
mod common;

#[cfg(target_os = "linux")]
fn main() {
    use common::*;

    // This stands for a runtime that starts its threads before the body of `main`.
    if std::env::var_os("THREAD_FIRST").is_some() {
        std::thread::spawn(std::thread::park);
    }
    inbounds::init();
    if let Some(root) = std::env::var_os("CALLER_IN") {
        let is_auto = std::env::var_os("AUTO").is_some();
        let mode = if is_auto { inbounds::Mode::Auto } else { inbounds::Mode::Full };
        let plan = match inbounds::Policy::new(root).mode(mode).resolve() {
            Ok(plan) => plan,
            Err(error) => return println!("{:?}: {error}", error.kind()),
        };
        let command = plan.command("sh").args(["-c", "op create new; op create $O/new"]);
        if let Err(error) = command.spawn().map(|mut child| child.wait()) {
            println!("{:?}: {error}", error.kind());
        }
        return;
    }
    if std::env::args().any(|argument| argument == "--list") {
        return println!("init: test");
    }

    each_user(|f| {
        install(&std::env::current_exe().unwrap(), &f.path("$W/bin/caller"));
        f.ok("rm $W/bin/inbounds");
        let refusal = f.ok("THREAD_FIRST=1 CALLER_IN=$R caller");
        assert!(
            refusal.starts_with("Usage: inbounds::init() was called with another thread"),
            "{refusal}"
        );
        // A helper that cannot be started just now is no reason for a weaker mode.
        if have_programs(&["strace"]) {
            let busy = "strace -o /dev/null -e inject=clone,clone3:error=EAGAIN:when=1";
            let refusal = f.ok(&format!("AUTO=1 CALLER_IN=$R {busy} caller"));
            assert!(refusal.starts_with("Setup: cannot start the helper"), "{refusal}");
        }
        assert!(!f.path("new").exists());
        assert_eq!(
            f.ok("CALLER_IN=$R caller; ls $O; op create $O/new"),
            "ok\nEROFS\ndir\nfile\nok"
        );
    });
}

#[cfg(not(target_os = "linux"))]
fn main() {}
