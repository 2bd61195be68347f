//! Where temporary files go. The host's `/tmp` is never granted in silence.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::boundary::{Access, Creation, Rule, Spec};
use crate::host::git::layout;
use crate::host::permissions::can_write;
use crate::plan::{Plan, SHARED_MEMORY, TEMP_IN_GIT};

const TEMP_IN_ROOT: &str = ".inbounds-tmp";

/// What a launch does so that the command's temporary files have somewhere to go.
#[derive(Default)]
pub(crate) struct Temp {
    /// Made inside the boundary, and only then are the variables set.
    pub(crate) creations: Vec<Creation>,
    pub(super) variables: Vec<(&'static str, OsString)>,
}

/// The git directory of the work tree that the root lies in, if the command can write it. Whatever
/// a confined run has put in `.git`, the answer is a place that is granted anyway.
fn writable_git_directory(plan: &Plan, spec: &Spec) -> Option<PathBuf> {
    let work_tree = layout::work_tree_around(&spec.root)?;
    let verdict = plan.verdict(layout::git_directory(work_tree)?);
    let is_usable =
        verdict.is_granted() && verdict.path().join("HEAD").is_file() && can_write(verdict.path());
    is_usable.then(|| verdict.path().to_owned())
}

impl Temp {
    pub(super) fn new(
        plan: &Plan,
        spec: &Spec,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Self {
        let mut temp = Self::default();
        let named = |name: &str, default: &str| -> Option<PathBuf> {
            let value = variable(name).filter(|value| !value.is_empty());
            std::path::absolute(value.unwrap_or_else(|| default.into())).ok()
        };
        let mut is_usable = |directory: &Path| {
            let verdict = plan.verdict(directory);
            let access = verdict.rule().map(|rule| rule.access);
            if access == Some(Access::Scratch) && spec.rules_within(verdict.path()).is_empty() {
                temp.creations.push(creation(verdict.path().to_owned(), None, 0o1777));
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

        let directory = directory.or_else(|| {
            let own =
                temp.in_memory(plan, spec).or_else(|| temp.in_checkout(plan, spec, &variable))?;
            temp.variables.push(("TMPDIR", own.clone().into()));
            Some(own)
        });
        if let Some(directory) = directory.filter(|_| !prefix_holds) {
            temp.variables.push(("TMPPREFIX", directory.join("zsh").into()));
        }
        temp
    }

    fn in_memory(&mut self, plan: &Plan, spec: &Spec) -> Option<PathBuf> {
        // On some hosts it is a symlink, and only then does it need looking up.
        let is_scratch = |rule: &&Rule| rule.access == Access::Scratch;
        let own = spec
            .rule_for(SHARED_MEMORY.as_ref())
            .filter(|rule| rule.path == Path::new(SHARED_MEMORY));
        let shm = own.or_else(|| plan.verdict(SHARED_MEMORY).rule()).filter(is_scratch)?;
        // Making a directory takes a twentieth of a launch, so there is one only where
        // `rm -r "$TMPDIR"/*` would otherwise reach a rule's path, such as the root.
        if spec.rules_within(shm.path()).len() == 1 {
            return Some(shm.path().to_owned());
        }
        // It is short because the path of a socket has room for only 107 bytes.
        let mut names = (0..).map(|taken| shm.path().join(format!("tmp{}", "_".repeat(taken))));
        let directory = names.find(|path| spec.rules_within(path).is_empty())?;
        self.creations.push(creation(directory.clone(), None, 0o1777));
        Some(directory)
    }

    fn in_checkout(
        &mut self,
        plan: &Plan,
        spec: &Spec,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Option<PathBuf> {
        let directory = match writable_git_directory(plan, spec) {
            Some(git_directory) => for_this_user(&git_directory, TEMP_IN_GIT),
            None => for_this_user(spec.writable_in_root()?, TEMP_IN_ROOT),
        };
        // git must not find the checkout's repository from here, or `git reset --hard` in a
        // temporary directory would discard real work. The ceiling ends its search quietly, and
        // where a program clears the environment, the `.git` that names nothing ends it with an error.
        const CEILING: &str = "GIT_CEILING_DIRECTORIES";
        let mut ceilings = OsString::from(&directory);
        if let Some(callers) = variable(CEILING).filter(|value| !value.is_empty()) {
            ceilings.extend([":".into(), callers]);
        }
        self.variables.push((CEILING, ceilings));
        self.creations.extend([
            creation(directory.clone(), None, 0o700),
            creation(directory.join(".gitignore"), Some("*\n"), 0o644),
            creation(
                directory.join(".git"),
                Some("This is a temporary directory, in no repository.\n"),
                0o644,
            ),
        ]);
        Some(directory)
    }
}

/// The directory is private, so each user of a shared checkout but its owner gets a numbered one.
fn for_this_user(parent: &Path, name: &str) -> PathBuf {
    let plain = parent.join(name);
    #[cfg(unix)]
    {
        let uid = rustix::process::geteuid().as_raw();
        let owner = rustix::fs::lstat(&plain).or_else(|_| rustix::fs::stat(parent));
        if uid != 0 && owner.is_ok_and(|stat| stat.st_uid != uid) {
            return parent.join(format!("{name}-{uid}"));
        }
    }
    plain
}

fn creation(path: PathBuf, content: Option<&str>, mode: u16) -> Creation {
    let content = content.map(str::to_owned);
    Creation::like_parent(path, content, mode, true)
}
