//! The state of the search for git's hooks, and the rules that it hands out.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use crate::boundary::Creation;
use crate::host::file;
use crate::host::git::config::LARGEST;
use crate::plan::candidate::Scope;
use crate::plan::restrictions::collector::{Collector, Limit, Restriction, while_trying};
use crate::policy::{Computed, Need, Origin, Selection};

/// How many directories, submodules, files and configured paths are examined in one launch.
const MOST_STEPS: usize = 10_000;

pub(super) struct HooksGuard {
    /// The protection of hooks, and of the files and links that lead git to them.
    pub(super) rule: Restriction,
    pub(super) protects_configuration: bool,
    /// Who asked for hooks to be overlaid instead.
    pub(super) overlay: Option<Origin>,
    /// The hooks that the user's and the system's configuration name. Only `git-strict` reads those.
    pub(super) shared_hooks: Vec<HooksPath>,
    /// The git directories that have been protected.
    pub(super) done: BTreeSet<PathBuf>,
    /// The work trees whose submodules are still to be found, each with the names that are known.
    pub(super) trees: Vec<(PathBuf, Vec<PathBuf>)>,
    pub(super) registered: Vec<RegisteredTree>,
    steps: usize,
}

/// A value of `core.hooksPath`, expanded. It may still be relative.
pub(super) struct HooksPath {
    pub(super) path: PathBuf,
    /// It began with `:(optional)`, so git uses other hooks for as long as it is absent.
    pub(super) is_optional: bool,
}

/// A work tree that a git directory has a record of.
pub(in crate::plan) struct RegisteredTree {
    /// As the record spells it. Nothing has been looked up there.
    pub(in crate::plan) path: PathBuf,
    /// The git directory that its `.git` must be or name.
    pub(in crate::plan) git_directory: PathBuf,
}

impl HooksGuard {
    pub(super) fn new(selection: &Selection<'_>) -> Self {
        let strict = selection.preset_with(Computed::GitConfiguration);
        let origin = strict.or(selection.preset_with(Computed::GitDirectory)).cloned();
        Self {
            rule: Restriction {
                limit: Limit::Protect,
                origin: origin.unwrap_or(Origin::Default),
                need: if strict.is_some() { Need::Required } else { Need::Incidental },
                scope: Scope::GRANTED,
            },
            protects_configuration: strict.is_some(),
            overlay: match strict {
                Some(_) => None,
                None => selection.preset_with(Computed::HooksOverlay).cloned(),
            },
            shared_hooks: Vec::new(),
            done: BTreeSet::new(),
            trees: Vec::new(),
            registered: Vec::new(),
            steps: 0,
        }
    }

    /// `rule`, but where it cannot hold there is a warning, and the launch goes on.
    pub(super) fn rule_that_warns(&self) -> Restriction {
        self.rule.needing(Need::Wanted)
    }

    /// `rule`, but with a warning in place of a refusal.
    pub(super) fn rule_that_never_refuses(&self) -> Restriction {
        if self.protects_configuration { self.rule_that_warns() } else { self.rule.clone() }
    }

    /// Counts one step of the search. The first one over the limit is noted as a failure.
    pub(super) fn may_examine(&mut self, out: &mut Collector<'_>, path: &Path) -> bool {
        self.steps += 1;
        if self.steps == MOST_STEPS + 1 {
            let cause = io::Error::other("there are too many entries to search for git's hooks");
            out.fail(path, &self.rule, &cause);
        }
        self.steps <= MOST_STEPS
    }

    /// A file in git's configuration format, or nothing if it is absent or cannot be read.
    pub(super) fn read(&self, out: &mut Collector<'_>, file: &Path) -> Vec<u8> {
        let content = file::read(file, LARGEST)
            .map_err(|cause| while_trying("it cannot be read to find git's hooks", cause));
        out.or_fail(content, file, &self.rule_that_warns()).flatten().unwrap_or_default()
    }
}

pub(super) fn creation(path: &Path, content: Option<String>, need: Need) -> Creation {
    let mode = if content.is_some() { 0o644 } else { 0o755 };
    Creation::like_parent(path.to_owned(), content, mode, need < Need::Required)
}
