//! Presets of the user's own, each in a file under `~/.config/inbounds/presets`. Only the command
//! line reaches them, so a policy or a library call means the same on every machine.

use std::collections::BTreeSet;
use std::io::ErrorKind::PermissionDenied;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::PolicyFile;
use crate::error::{Error, ErrorKind, Result};
use crate::host::permissions::belongs_to_another;
use crate::host::{accounts, unless_absent};
use crate::text::quote;

/// The default has no directory, and so no presets.
#[derive(Clone, Debug, Default)]
pub(crate) struct OwnPresets {
    directory: Option<PathBuf>,
    /// The files that have been read. Each defines one preset.
    pub(super) files: Vec<PolicyFile>,
}

impl OwnPresets {
    /// Finds the directory in the environment, and reads nothing yet.
    pub(crate) fn of_caller() -> Self {
        let absolute =
            |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        // A launch warns when the account's home cannot be looked up.
        let home = || {
            absolute(if cfg!(windows) { "USERPROFILE" } else { "HOME" })
                .or_else(|| accounts::home_of_caller().ok()?)
        };
        let base = absolute("XDG_CONFIG_HOME").or_else(|| Some(home()?.join(".config")));
        let directory = base.map(|base| base.join("inbounds").join("presets"));
        Self { directory, files: Vec::new() }
    }

    /// Reads the files of these presets and of those that they use. A name that one of `policies`
    /// defines is not looked for, and a name with no file may still be built in.
    pub(crate) fn load(&mut self, names: &[String], policies: &[PolicyFile]) -> Result<()> {
        let mut pending = names.to_vec();
        while let Some(name) = pending.pop() {
            if policies.iter().chain(&self.files).any(|file| file.defines(&name)) {
                continue;
            }
            // A dangling symlink counts as a file, so that no built-in preset stands in for it.
            if let Some(path) = self.path_of(&name)
                && look(&path, Path::symlink_metadata)?.is_some()
            {
                let file = PolicyFile::load_preset(&path, name)?;
                pending.extend(file.content.presets.iter().flat_map(|(_, it)| it.uses.clone()));
                self.files.push(file);
            }
        }
        Ok(())
    }

    /// The name of each preset in the directory, whether or not it has been read.
    pub(crate) fn names(&self) -> Result<BTreeSet<String>> {
        let Some(directory) = &self.directory else { return Ok(BTreeSet::new()) };
        let mut names = BTreeSet::new();
        let list = |path: &Path| fs::read_dir(path)?.collect::<std::io::Result<Vec<_>>>();
        for entry in look(directory, list)?.unwrap_or_default() {
            let file = entry.file_name();
            let name = file.to_str().and_then(|file| file.strip_suffix(".json"));
            names.extend(name.filter(|name| is_simple(name)).map(str::to_owned));
        }
        Ok(names)
    }

    /// Where the preset's file would be.
    pub(super) fn path_of(&self, name: &str) -> Option<PathBuf> {
        let directory = self.directory.as_ref()?;
        is_simple(name).then(|| directory.join(format!("{name}.json")))
    }
}

/// Whether a name can stand only for one visible file in the directory.
fn is_simple(name: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    !name.is_empty() && !name.starts_with(['.', '-']) && name.chars().all(is_plain)
}

/// `None` if nothing is at `path`. Another user's closed directory holds no presets of the
/// caller's either: `HOME` is often inherited from root.
fn look<T>(path: &Path, read: impl Fn(&Path) -> std::io::Result<T>) -> Result<Option<T>> {
    let is_anothers =
        || path.ancestors().find(|step| step.exists()).is_some_and(belongs_to_another);
    match unless_absent(read(path)) {
        Err(cause) if cause.kind() == PermissionDenied && is_anothers() => Ok(None),
        found => found.map_err(|cause| {
            let action = format_args!("look for a preset of your own at {}", quote(path));
            Error::os(ErrorKind::Policy, &action, cause)
                .and("repair that path, or set XDG_CONFIG_HOME to another directory")
        }),
    }
}
