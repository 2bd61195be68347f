//! What the tests share: a checkout of their own, and the real binary run in it as each user.
//!
//! Scripts run under `sh` in the root. `$R` is the root, `$O` a directory outside it, `$HOME` an
//! empty home and `$W` their parent. `ib` is `inbounds --root "$R" --mode "$MODE"`, and `op` makes
//! one system call (see `op.c`).
//!
//! `INBOUNDS_TEST_TOOLS` names a directory that holds `inbounds` and `op`, for a machine that
//! cannot build them. `INBOUNDS_TEST_NO_LANDLOCK` says that the kernel is meant to lack it, so that
//! a mode which needs it must be refused. `INBOUNDS_TEST_NO_NAMESPACES` says the same of a
//! container's filter and the modes that mount. `INBOUNDS_TEST_HOST_LACKS` lists what a test may
//! skip for even in CI, with commas between: for example `root,Landlock ABI 9`.
//! `INBOUNDS_TEST_ONE_USER` makes root leave out the unprivileged cases, except in a test that has
//! asked `have("root", ..)`. It is for a CI that also runs the whole suite as an unprivileged user.
#![allow(dead_code)]

pub mod during;

use std::cell::Cell;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;
use std::{env, fs, io, thread};

use serde_json::Value;

/// A system account with a name, which ssh and git ask for.
pub const UNPRIVILEGED: u32 = 1;

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

thread_local! {
    /// Whether this test needs root, so that an unprivileged run of the suite skips it.
    static NEEDS_ROOT: Cell<bool> = const { Cell::new(false) };
}

/// Whether a test has what it needs. If not, this prints a line that the harness does not capture.
/// In CI it fails instead, so that CI cannot pass by skipping.
pub fn have(feature: &str, present: bool) -> bool {
    static SAID: Mutex<Vec<String>> = Mutex::new(Vec::new());
    if feature == "root" {
        NEEDS_ROOT.set(true);
    }
    if !present {
        let lacking = env::var("INBOUNDS_TEST_HOST_LACKS").unwrap_or_default();
        let is_expected = lacking.split(',').any(|name| name.trim() == feature);
        assert!(is_expected || env::var_os("CI").is_none(), "CI must have {feature}");
        let line = format!("SKIPPED in {}: no {feature}\n", thread::current().name().unwrap_or(""));
        let mut said = SAID.lock().unwrap();
        if !said.contains(&line) {
            io::stderr().write_all(line.as_bytes()).unwrap();
            said.push(line);
        }
    }
    present
}

pub fn have_programs(names: &[&str]) -> bool {
    let exists = |name: &str| {
        SYSTEM_PATH.split(':').any(|directory| Path::new(directory).join(name).exists())
    };
    names.iter().all(|name| have(name, exists(name)))
}

const SYSTEM_PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin:/usr/local/bin";

/// The binary under test, and `op`.
pub fn tools() -> &'static [PathBuf; 2] {
    static TOOLS: OnceLock<[PathBuf; 2]> = OnceLock::new();
    TOOLS.get_or_init(|| {
        if let Some(directory) = env::var_os("INBOUNDS_TEST_TOOLS") {
            return ["inbounds", "op"].map(|name| Path::new(&directory).join(name));
        }
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite/common/op.c");
        let op = Path::new(env!("CARGO_TARGET_TMPDIR")).join("op");
        let modified = |path: &Path| path.metadata().and_then(|data| data.modified()).ok();
        if modified(&op) < modified(&source) {
            let fresh = op.with_extension(std::process::id().to_string());
            assert!(
                Command::new("cc")
                    .arg(source)
                    .args(["-pthread", "-o"])
                    .arg(&fresh)
                    .status()
                    .unwrap()
                    .success()
            );
            fs::rename(fresh, &op).unwrap();
        }
        [env!("CARGO_BIN_EXE_inbounds").into(), op]
    })
}

/// The kernel's Landlock ABI, or 0, found without the binary under test.
pub fn abi() -> u32 {
    static ABI: OnceLock<u32> = OnceLock::new();
    *ABI.get_or_init(|| {
        let answer = Command::new(&tools()[1]).arg("abi").output().unwrap().stdout;
        String::from_utf8_lossy(&answer).trim().parse().unwrap_or(0)
    })
}

/// Whether tmpfs has user attributes, which an overlay needs: from Linux 6.6.
pub fn kernel_has_overlays() -> bool {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let numbers: Vec<u32> = release.split(['.', '-']).take(2).map(|n| n.parse().unwrap()).collect();
    numbers >= vec![6, 6]
}

/// Whether this is meant to be a container whose filter forbids namespaces.
pub fn forbids_namespaces() -> bool {
    env::var_os("INBOUNDS_TEST_NO_NAMESPACES").is_some()
}

/// Whom `each_user` and `each_mode` run a test as. `None` is ourselves.
pub fn users() -> Vec<Option<u32>> {
    let is_wanted = NEEDS_ROOT.get() || env::var_os("INBOUNDS_TEST_ONE_USER").is_none();
    if is_root() && is_wanted { vec![None, Some(UNPRIVILEGED)] } else { vec![None] }
}

fn run(users: &[Option<u32>], modes: &[&'static str], test: impl Fn(&Fixture)) {
    for (&user, &mode) in users.iter().flat_map(|user| modes.iter().map(move |mode| (user, mode))) {
        let fixture = Fixture::new(user, mode);
        if fixture.can_use(mode) {
            println!("user {user:?}, mode {mode}");
            test(&fixture);
        }
    }
}

pub const MODES: &[&str] = &["full", "landlock", "mounts"];

/// Runs a test in mode `full`: as ourselves and, if that is root, as an unprivileged user too.
pub fn each_user(test: impl Fn(&Fixture)) {
    run(&users(), &["full"], test);
}

/// As `each_user`, in each of these modes.
pub fn each_mode(modes: &[&'static str], test: impl Fn(&Fixture)) {
    run(&users(), modes, test);
}

pub fn as_root(modes: &[&'static str], test: impl Fn(&Fixture)) {
    if have("root", is_root()) {
        run(&[None], modes, test);
    }
}

pub fn unprivileged(test: impl Fn(&Fixture)) {
    run(&users()[usize::from(is_root())..], &["full"], test);
}

/// The errnos of a write that the boundary refused. A read-only mount gives `EROFS`, Landlock gives
/// `EACCES`, and macOS's Seatbelt gives `EPERM`.
pub const REFUSALS: &[&str] =
    if cfg!(target_os = "macos") { &["EPERM"] } else { &["EROFS", "EACCES"] };

/// The errno of removing, renaming or replacing a path that a mount keeps in place.
pub const KEPT_IN_PLACE: &[&str] = &["EBUSY"];

/// Whether this answer from `op` is one of `REFUSALS`.
pub fn is_refusal(answer: &str) -> bool {
    REFUSALS.contains(&answer)
}

pub struct Fixture {
    pub work: PathBuf,
    pub root: PathBuf,
    pub outside: PathBuf,
    pub home: PathBuf,
    pub mode: &'static str,
    user: Option<u32>,
}

impl Fixture {
    pub fn new(user: Option<u32>, mode: &'static str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!(
            "inbounds-test-{}-{}",
            std::process::id(),
            COUNT.fetch_add(1, Ordering::Relaxed)
        );
        let work = Path::new("/var/tmp").canonicalize().unwrap().join(name);
        let [root, outside, home, bin] =
            ["root", "outside", "home", "bin"].map(|name| work.join(name));
        for directory in [&work, &root, &bin] {
            fs::create_dir(directory).unwrap();
            fs::set_permissions(directory, fs::Permissions::from_mode(0o755)).unwrap();
            chown(directory, user, user).unwrap();
        }
        for (tool, name) in tools().iter().zip(["inbounds", "op"]) {
            install(tool, &bin.join(name));
        }
        let fixture = Self { work, root, outside, home, mode, user };
        fixture.ok(r#"
            printf '#!/bin/sh\nexec inbounds --root "$R" --mode "$MODE" "$@"\n' >$W/bin/ib; chmod +x $W/bin/ib
            mkdir -p $O/dir $HOME .git/hooks src conf
            echo original >$O/file; echo code >src/main; echo setting >conf/app"#);
        fixture
    }

    fn can_use(&self, mode: &str) -> bool {
        if mode != "landlock" && forbids_namespaces() {
            self.rejects("ib", "a seccomp filter");
            return false;
        }
        if mode != "mounts" && env::var_os("INBOUNDS_TEST_NO_LANDLOCK").is_some() {
            self.rejects("ib", "cannot use Landlock");
            return false;
        }
        cfg!(target_os = "macos")
            || ((mode == "mounts" || have("landlock", abi() > 0))
                && (mode == "landlock" || have("namespaces", self.can_mount())))
    }

    /// Whether this user can mount in a user namespace. It is tried once for each user.
    fn can_mount(&self) -> bool {
        static ANSWERS: [OnceLock<bool>; 2] = [OnceLock::new(), OnceLock::new()];
        *ANSWERS[usize::from(self.user.is_some())].get_or_init(|| self.ok("op mount src") == "ok")
    }

    pub fn is_root(&self) -> bool {
        self.user.is_none() && is_root()
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", format!("{}/bin:{SYSTEM_PATH}", self.work.display()));
        command.envs([
            ("W", &self.work),
            ("R", &self.root),
            ("O", &self.outside),
            ("HOME", &self.home),
        ]);
        command
            .envs([("MODE", self.mode), ("LC_ALL", "C")])
            .current_dir(&self.root)
            .stdin(Stdio::null());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    pub fn sh(&self, script: &str) -> Ran {
        let output = self.command("sh").args(["-ec", script]).output().unwrap();
        let [out, err] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).trim_end().to_owned());
        Ran { script: script.to_owned(), status: output.status, out, err }
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        self.sh(script).exits(0, "").out
    }

    #[track_caller]
    pub fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.ok(script)).unwrap()
    }

    /// Expands `$R`, `$O`, `$W` and `$HOME`.
    pub fn expand(&self, text: &str) -> String {
        let names =
            [("$R", &self.root), ("$O", &self.outside), ("$W", &self.work), ("$HOME", &self.home)];
        names
            .iter()
            .fold(text.to_owned(), |text, (name, path)| text.replace(name, path.to_str().unwrap()))
    }

    pub fn path(&self, text: &str) -> PathBuf {
        self.root.join(self.expand(text))
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap().trim_end().to_owned()
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(path), content).unwrap();
        chown(self.path(path), self.user, self.user).unwrap();
    }

    /// Writes `$W/p.json`.
    pub fn policy(&self, text: &str) {
        self.write("$W/p.json", self.expand(text));
    }

    /// A prefix that runs a command as user 54321, whom only a directory service can know. That
    /// service is the script `answer`, mounted over getent. It needs root.
    pub fn with_directory_service(&self, answer: &str) -> &'static str {
        self.write("$W/getent", format!("#!/bin/sh\n{}\n", self.expand(answer)));
        self.ok("chmod 755 $W/getent");
        "unshare -m sh -c 'mount --bind $W/getent /usr/bin/getent && exec \"$@\"' - setpriv --reuid 54321 --regid 54321 --clear-groups"
    }

    /// The lines of `$W/events`.
    pub fn events(&self) -> Vec<Value> {
        self.read("$W/events").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// A repository with one commit in the root.
    pub fn git_init(&self) {
        self.write("$HOME/.gitconfig", "[user]\nname=Test\nemail=test@example.org\n[init]\ndefaultBranch=main\n[protocol \"file\"]\nallow=always\n");
        self.ok("git init -q && git add . && git commit -qm first");
    }

    /// Confined by `launcher`, `operation` starts, fails with one of `REFUSALS` and changes nothing
    /// in `watched`. Unconfined, it succeeds and changes something there.
    #[track_caller]
    pub fn refuses(&self, launcher: &str, watched: &str, operation: &str) {
        self.refuses_with(REFUSALS, launcher, watched, operation);
    }

    /// As `refuses`, for an operation that fails with one of these errnos.
    #[track_caller]
    pub fn refuses_with(&self, errnos: &[&str], launcher: &str, watched: &str, operation: &str) {
        let before = snapshot(&self.path(watched));
        let answer = self.ok(&format!("{launcher} -- {operation}"));
        assert!(
            errnos.contains(&answer.as_str()),
            "{launcher} -- {operation}: {answer}, and not one of {errnos:?}"
        );
        assert_eq!(snapshot(&self.path(watched)), before, "{launcher} -- {operation}");
        // Times are kept to a clock tick, and some operations change nothing else.
        thread::sleep(Duration::from_millis(11));
        assert_eq!(self.ok(operation), "ok", "the control: {operation}");
        assert_ne!(snapshot(&self.path(watched)), before, "the control: {operation}");
    }

    /// The launch is refused with a message that holds `words`, and the command never starts.
    #[track_caller]
    pub fn rejects(&self, launcher: &str, words: &str) -> String {
        let ran = self.sh(&format!("{launcher} -- echo started")).exits(125, &self.expand(words));
        assert!(ran.out.is_empty() && ran.err.starts_with("inbounds: "), "{ran:?}");
        ran.err
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        if fs::remove_dir_all(&self.work).is_err() {
            let _ = Command::new("chmod").args(["-R", "u+rwx"]).arg(&self.work).status();
            let _ = fs::remove_dir_all(&self.work);
        }
    }
}

/// Another process copies, since a file that one of our forks holds open for writing cannot be run.
pub fn install(from: &Path, to: &Path) {
    if fs::hard_link(from, to).is_err() {
        assert!(Command::new("cp").arg(from).arg(to).status().unwrap().success());
    }
}

#[derive(Debug)]
pub struct Ran {
    script: String,
    pub status: ExitStatus,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32, words: &str) -> Self {
        let Self { script, status, out, err } = &self;
        assert!(
            status.code() == Some(code) && err.contains(words),
            "wanted {code} and {words:?}\n{script}\n{status}\n{out}\n{err}"
        );
        self
    }
}

/// Every name beneath `path`, with all that a write could change about it.
pub fn snapshot(path: &Path) -> Vec<String> {
    let Ok(data) = fs::symlink_metadata(path) else { return Vec::new() };
    let times = (data.mtime(), data.mtime_nsec(), data.ctime(), data.ctime_nsec());
    let mut lines =
        vec![format!("{path:?} {:o} {} {} {times:?}", data.mode(), data.nlink(), data.size())];
    if data.is_dir() {
        lines
            .extend(fs::read_dir(path).unwrap().flat_map(|entry| snapshot(&entry.unwrap().path())));
    }
    lines.sort();
    lines
}

/// Waits for something that another process is about to do.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let pause = || thread::sleep(Duration::from_millis(10));
    assert!(
        (0..6000).any(|_| holds() || {
            pause();
            false
        }),
        "it never happened"
    );
}

/// A file of the project's.
pub fn project_file(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

/// A seeded xorshift generator.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0.wrapping_mul(0x2545_f491_4f6c_dd1d) >> 33) as usize % limit
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}

/// Prefixes that run a command as a restricted host would.
#[cfg(target_os = "linux")]
pub mod without {
    use libc::*;

    pub fn calls(calls: &[c_long], errno: i32) -> String {
        format!(
            "op deny {}",
            calls.iter().map(|call| format!("{call}={errno}")).collect::<Vec<_>>().join(",")
        )
    }

    /// A container's default filter.
    pub fn namespaces() -> String {
        format!("{},{SYS_clone3}={ENOSYS},{SYS_unshare}={EPERM},{SYS_setns}={EPERM}", mounts())
    }

    /// `unshare` works and mounting does not.
    pub fn mounts() -> String {
        calls(&[SYS_mount, SYS_open_tree, SYS_move_mount, SYS_fsopen, SYS_mount_setattr], EPERM)
    }

    pub fn landlock() -> String {
        calls(
            &[SYS_landlock_create_ruleset, SYS_landlock_add_rule, SYS_landlock_restrict_self],
            ENOSYS,
        )
    }
}
