//! Where temporary files go. The host's `/tmp` is never granted in silence.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::defaults::SHARED_MEMORY;
use super::paths::{Kind, within};
use super::{Creation, Plan, Rule};
use crate::policy::Access;

/// What a launch does so that the command's temporary files have somewhere to go.
#[derive(Default)]
pub(crate) struct Temp {
    /// Made inside the boundary, and only then are the variables set.
    pub(crate) creations: Vec<Creation>,
    pub(crate) variables: Vec<(&'static str, PathBuf)>,
}

impl Plan {
    /// Decided at each launch, because it depends on that command's environment.
    pub(crate) fn temp(&self, variable: impl Fn(&str) -> Option<OsString>) -> Temp {
        let mut temp = Temp::default();
        let named = |name: &str, default: &str| -> Option<PathBuf> {
            let value = variable(name).filter(|value| !value.is_empty());
            std::path::absolute(value.unwrap_or_else(|| default.into())).ok()
        };
        let mut is_usable = |directory: &Path| {
            let verdict = self.verdict(directory);
            let access = verdict.rule().map(|rule| rule.access);
            if access == Some(Access::Scratch) && self.rule_within(verdict.path()).is_none() {
                temp.creations.push(new_directory(verdict.path().to_owned(), 0o1777));
            }
            access.is_some_and(Access::is_writable)
        };
        let given = named("TMPDIR", "/tmp");
        let directory = given.clone().filter(|path| is_usable(path));
        // zsh keeps here-documents under a prefix of its own.
        let prefix_holds = match named("TMPPREFIX", "/tmp/zsh").as_deref().and_then(Path::parent) {
            parent if parent == given.as_deref() => directory.is_some(),
            parent => parent.is_some_and(is_usable),
        };

        let Some(directory) = directory.or_else(|| self.own_temp(&mut temp)) else {
            return temp;
        };
        if !prefix_holds {
            temp.variables.push(("TMPPREFIX", directory.join("zsh")));
        }
        temp
    }

    fn own_temp(&self, temp: &mut Temp) -> Option<PathBuf> {
        let shm = self.verdict(SHARED_MEMORY);
        let directory = if shm.rule().is_some_and(|rule| rule.access == Access::Scratch) {
            // It is short because the path of a socket has room for only 107 bytes.
            let names = (0..).map(|taken| shm.path().join(format!("tmp{}", "_".repeat(taken))));
            let directory = names.into_iter().find(|path| self.rule_within(path).is_none())?;
            temp.creations.push(new_directory(directory.clone(), 0o1777));
            directory
        } else {
            let directory = self.writable_in_root()?.join(".inbounds-tmp");
            let ignore = new_directory(directory.join(".gitignore"), 0o644);
            temp.creations.push(new_directory(directory.clone(), 0o700));
            temp.creations.push(Creation { content: Some("*\n".to_owned()), ..ignore });
            directory
        };
        temp.variables.push(("TMPDIR", directory.clone()));
        Some(directory)
    }

    /// The root or, in a read-only checkout, the first directory granted inside it.
    pub(crate) fn writable_in_root(&self) -> Option<&Path> {
        let is_tree =
            |rule: &Rule| rule.access == Access::Write && rule.object.kind == Kind::Directory;
        if self.rule_for(&self.root).is_some_and(is_tree) {
            return Some(&self.root);
        }
        let mut inside = self.rules.iter().filter(|rule| within(&rule.path, &self.root));
        inside.find(|rule| is_tree(rule)).map(|rule| rule.path.as_path())
    }
}

fn new_directory(path: PathBuf, mode: u16) -> Creation {
    Creation { path, content: None, mode, incidental: true }
}
