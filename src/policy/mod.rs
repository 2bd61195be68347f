//! What was asked for: rules, presets and policy files. Nothing here is resolved or checked
//! against the file system, and nothing here belongs to one platform.

pub(crate) mod duration;
mod file;
pub(crate) mod json;
mod own_presets;
pub(crate) mod presets;
mod rule;
mod selection;
mod source;
pub(crate) mod variables;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use file::PolicyFile;
pub(crate) use json::Section;
pub(crate) use own_presets::OwnPresets;
pub(crate) use rule::{Computed, IfMissing, Naming, Need, Origin, Request};
pub(crate) use selection::{MOST_RULES, Selection};

use crate::boundary::{Access, Isolation, Mode};
use crate::error::Error;

/// What a command may write, as asked for. [`Policy::resolve`] checks it and gives a
/// [`Plan`](crate::Plan).
///
/// Each method matches the flag of the same name in inbounds(1), and their order never matters.
/// A relative path is relative to the root, and `~/` is the home directory.
///
/// ```
/// use inbounds::{ErrorKind, Policy};
///
/// let refusal = Policy::new(".").protect("Cargo.toml").resolve().unwrap_err();
/// assert_eq!(refusal.kind(), ErrorKind::Path); // The root must be absolute.
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Policy {
    pub(crate) root: PathBuf,
    pub(crate) requests: Vec<Request>,
    pub(crate) exceptions: Vec<PathBuf>,
    pub(crate) skip_missing: bool,
    pub(crate) presets: Vec<String>,
    pub(crate) files: Vec<PolicyFile>,
    /// Empty, except for the command line.
    pub(crate) own_presets: OwnPresets,
    /// What the flags set of the keys that a policy file has too, other than rules and paths.
    pub(crate) settings: Section,
    pub(crate) filters: Vec<Vec<u8>>,
    pub(crate) snapshot: Option<PathBuf>,
    pub(crate) mode: Mode,
    pub(crate) helper: Option<PathBuf>,
}

impl Policy {
    /// A policy under which only `root`, an absolute path to a directory, is writable.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            requests: Vec::new(),
            exceptions: Vec::new(),
            skip_missing: false,
            presets: Vec::new(),
            files: Vec::new(),
            own_presets: OwnPresets::default(),
            settings: Section::default(),
            filters: Vec::new(),
            snapshot: None,
            mode: Mode::Full,
            helper: None,
        }
    }

    /// Makes `path` writable too.
    pub fn write(self, path: impl Into<PathBuf>) -> Self {
        self.rule(path.into(), Access::Write, IfMissing::Error)
    }

    /// Makes `directory` writable too, and has a launch create it if it is absent.
    pub fn write_new(self, directory: impl Into<PathBuf>) -> Self {
        self.rule(directory.into(), Access::Write, IfMissing::Create)
    }

    /// Makes `path` read-only. It cannot be removed or renamed, nor can a parent be renamed.
    pub fn protect(self, path: impl Into<PathBuf>) -> Self {
        self.rule(path.into(), Access::Protect, IfMissing::Error)
    }

    /// Makes `path` appear as an empty, read-only file or directory.
    pub fn hide(self, path: impl Into<PathBuf>) -> Self {
        self.rule(path.into(), Access::Hide, IfMissing::Error)
    }

    /// Replaces `directory` by a private, empty, writable one that ends with the command.
    pub fn scratch(self, directory: impl Into<PathBuf>) -> Self {
        self.rule(directory.into(), Access::Scratch, IfMissing::Error)
    }

    /// Lets `directory` take writes, which live in memory and end with the command.
    pub fn overlay(self, directory: impl Into<PathBuf>) -> Self {
        self.rule(directory.into(), Access::Overlay, IfMissing::Error)
    }

    /// Protects each path that a shell pattern matches when the policy is resolved.
    pub fn protect_glob(self, pattern: impl Into<PathBuf>) -> Self {
        self.request(pattern.into(), Access::Protect, Naming::Pattern { except: Vec::new() })
    }

    /// Hides each path that a shell pattern matches when the policy is resolved.
    pub fn hide_glob(self, pattern: impl Into<PathBuf>) -> Self {
        self.request(pattern.into(), Access::Hide, Naming::Pattern { except: Vec::new() })
    }

    /// Leaves what `pattern` matches out of the matches of the two methods above.
    pub fn except_glob(mut self, pattern: impl Into<PathBuf>) -> Self {
        self.exceptions.push(pattern.into());
        self
    }

    /// Skips paths given to the methods above that do not exist, instead of refusing them.
    pub fn skip_missing(mut self, skip: bool) -> Self {
        self.skip_missing = skip;
        self
    }

    /// Adds a preset: a built-in one, or one that a policy file defines.
    pub fn preset(mut self, name: impl Into<String>) -> Self {
        self.presets.push(name.into());
        self
    }

    /// Reads a JSON policy, in the format of inbounds-policy(5), and adds it.
    pub fn load(mut self, file: impl AsRef<Path>) -> Result<Self, Error> {
        self.files.push(PolicyFile::load(file.as_ref())?);
        Ok(self)
    }

    /// Cuts the command off from something other than files.
    pub fn isolate(mut self, what: Isolation) -> Self {
        self.settings.isolate.push(what);
        self
    }

    /// Asks for the built-in system call filter. A policy file can ask for it too.
    pub fn seccomp(mut self, on: bool) -> Self {
        self.settings.seccomp = on;
        self
    }

    /// Adds a compiled BPF filter, in the format of `--seccomp-fd`.
    pub fn seccomp_filter(mut self, program: impl Into<Vec<u8>>) -> Self {
        self.filters.push(program.into());
        self
    }

    /// Ends everything that a command started, when the command ends. The spawned child is then
    /// a process in front of the command, which relays signals and has its status.
    pub fn kill_leftovers(mut self, on: bool) -> Self {
        self.settings.kill_leftovers = on;
        self
    }

    /// Copies the root into `directory` before each command starts.
    pub fn snapshot(mut self, directory: impl Into<PathBuf>) -> Self {
        self.snapshot = Some(directory.into());
        self
    }

    /// Stays with each command, to take checkpoints if there is a [`snapshot`](Self::snapshot)
    /// and to put back the rules that the host displaces. The spawned child is then a process in
    /// front of the command, as with [`kill_leftovers`](Self::kill_leftovers).
    pub fn watch(mut self, on: bool) -> Self {
        self.settings.watch = on;
        self
    }

    /// Sets the time between the checkpoints of a watched command. `None` turns them all off.
    pub fn checkpoint_every(mut self, interval: Option<Duration>) -> Self {
        self.settings.checkpoint_every = Some(interval);
        self
    }

    /// Ends each command, and all that it started, after `limit`. Its status is then 124.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.settings.timeout = Some(limit);
        self
    }

    /// Chooses the layers that enforce the policy. The default is [`Mode::Full`].
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// Names the `inbounds` binary that confines commands. Without this, it is the caller's own
    /// binary if that called [`init`](crate::init), and otherwise the `inbounds` on `PATH`.
    pub fn helper(mut self, program: impl Into<PathBuf>) -> Self {
        self.helper = Some(program.into());
        self
    }

    /// Reads the user's own files for the presets that have been named so far.
    pub(crate) fn load_own_presets(mut self) -> Result<Self, Error> {
        self.own_presets.load(&self.presets, &self.files)?;
        Ok(self)
    }

    fn rule(self, path: PathBuf, access: Access, if_missing: IfMissing) -> Self {
        self.request(path, access, Naming::Literal(if_missing))
    }

    fn request(mut self, path: PathBuf, access: Access, naming: Naming) -> Self {
        let (origin, need, optional_while_empty) = (Origin::Flag, Need::Required, false);
        self.requests.push(Request { path, naming, access, origin, need, optional_while_empty });
        self
    }
}
