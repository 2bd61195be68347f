//! Starting git so that nothing that a command has planted can run.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{Result, Step, error};
use crate::history::confine::confined;
use crate::text::{printable, quote};

/// An empty monitor is none in every version of git.
const SETTINGS: [&str; 4] =
    ["core.hooksPath=/dev/null", "core.fsmonitor=", "gc.auto=0", "maintenance.auto=false"];

const VARIABLES: [(&str, &str); 5] = [
    ("GIT_NO_LAZY_FETCH", "1"),
    // Before git 2.44, only this keeps a partial clone from fetching.
    ("GIT_ALLOW_PROTOCOL", "none"),
    ("GIT_NO_REPLACE_OBJECTS", "1"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("LC_ALL", "C"),
];

pub(crate) struct Git {
    /// `None` if git is not installed outside the checkout.
    program: Option<PathBuf>,
    /// A temporary directory of ours.
    private: Result<PathBuf>,
    count: AtomicU64,
}

/// One call of git.
pub(crate) struct Call<'a> {
    git: &'a Git,
    pub(super) command: Command,
    input: Vec<u8>,
    /// Git can write in these, and in the private directory.
    pub(super) writable: Vec<PathBuf>,
}

impl Drop for Git {
    fn drop(&mut self) {
        let _ = self.private.as_ref().map(fs::remove_dir_all);
    }
}

impl Git {
    /// A git that lies in one of `trees` is passed over, since a command may have written it.
    pub(crate) fn new<'a>(trees: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let trees: Vec<&PathBuf> = trees.into_iter().collect();
        let is_outside =
            |path: &PathBuf| path.is_absolute() && !trees.iter().any(|it| path.starts_with(it));
        let is_program = |path: &PathBuf| {
            path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        let search = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        let directories = env::split_paths(&search)
            .filter(is_outside)
            .flat_map(fs::canonicalize)
            .filter(is_outside);
        let mut programs = directories.flat_map(|directory| directory.join("git").canonicalize());
        let program = programs.find(|path| is_outside(path) && is_program(path));
        let temporary = env::temp_dir();
        let private = temporary
            .canonicalize()
            .and_then(|it| Ok(nix::unistd::mkdtemp(&it.join("inbounds-git-XXXXXX"))?));
        let private = private
            .step(format_args!("make a directory for git in {}", quote(&temporary)))
            .map_err(|error| error.and("set TMPDIR to a directory that you can write"));
        Self { program, private, count: 0.into() }
    }

    pub(crate) fn is_installed(&self) -> bool {
        self.program.is_some()
    }

    /// The directory that a confined thread must be able to write in order to call git.
    pub(crate) fn private(&self) -> Option<&Path> {
        self.private.as_deref().ok()
    }

    /// A path in the private directory that has not been used yet.
    pub(super) fn new_path(&self) -> Result<PathBuf> {
        Ok(self.private.clone()?.join(self.count.fetch_add(1, Relaxed).to_string()))
    }

    /// A call in `directory`, with the user's own configuration and none of git's variables.
    pub(super) fn call_in(&self, directory: &Path) -> Call<'_> {
        let mut command = Command::new(self.program.as_deref().unwrap_or("/dev/null".as_ref()));
        let is_gits = |name: &OsString| {
            name.as_encoded_bytes().starts_with(b"GIT_")
                && !["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"]
                    .iter()
                    .any(|it| name == *it)
        };
        for name in env::vars_os().map(|(name, _)| name).filter(is_gits) {
            command.env_remove(name);
        }
        command.envs(VARIABLES).arg("--no-pager").arg("-C").arg(directory);
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        Call { git: self, command, input: Vec::new(), writable: Vec::new() }
    }
}

impl Call<'_> {
    pub(super) fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub(super) fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    /// What git printed. The inner error is what it said when it failed.
    pub(super) fn attempt(mut self) -> Result<std::result::Result<Vec<u8>, String>> {
        let mut input = Stdio::null();
        if !self.input.is_empty() {
            let path = self.git.new_path()?;
            let file = fs::write(&path, &self.input).and_then(|()| File::open(&path));
            input = file.step(format_args!("write {}", quote(&path)))?.into();
            let _ = fs::remove_file(path);
        }
        let writable = self.writable.iter().map(PathBuf::as_path).chain(self.git.private());
        let command = self.command.stdin(input);
        let output =
            confined(&writable.collect::<Vec<&Path>>(), || command.output()).step("run git")?;
        if output.status.success() {
            return Ok(Ok(output.stdout));
        }
        let said = String::from_utf8_lossy(&output.stderr);
        Ok(Err(printable(&said.lines().take(2).collect::<Vec<&str>>().join(" "))))
    }

    /// What git printed, or `None` if it failed.
    pub(super) fn answer(self) -> Result<Option<Vec<u8>>> {
        self.attempt().map(std::result::Result::ok)
    }

    /// What git printed. If it fails, that is a failure to do `action`.
    pub(super) fn output(self, action: impl std::fmt::Display) -> Result<Vec<u8>> {
        self.attempt()?.map_err(|said| error!(Setup, "cannot {action}: git says: {said}"))
    }
}

/// The parts of git's output between separators, without the empty ones.
pub(super) fn split(output: &[u8], separator: u8) -> impl DoubleEndedIterator<Item = &[u8]> {
    output.split(move |&byte| byte == separator).filter(|part| !part.is_empty())
}

/// What comes before and after the first separator.
pub(super) fn halves(text: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    let mut parts = text.splitn(2, move |&byte| byte == separator);
    (parts.next().unwrap_or_default(), parts.next())
}
