//! The differences in a root and in its git directories, for the paths that were named.

use std::io;
use std::path::{Path, PathBuf};

use super::History;
use super::catalog::{Baseline, SavedTree};
use super::compare::{Comparison, Difference, Scrutiny};
use super::cursor::{Cursor, normalize};
use super::layout::Layout;
use super::repository::RepositoryState;
use crate::error::{Error, ErrorKind, Result, Step, error};
use crate::history::snapshot::progress::Meter;
use crate::text::{printable, quote};

pub(super) struct Survey {
    pub(super) trees: Vec<SavedTree>,
    /// One for each tree.
    pub(super) comparisons: Vec<Comparison>,
    pub(super) repository: Option<RepositoryState>,
    pub(super) warnings: Vec<String>,
    pub(super) scrutiny: Scrutiny,
    /// The named paths, absolute. With none, the survey is of the whole checkout.
    pub(super) named: Vec<PathBuf>,
}

impl Survey {
    pub(super) fn new(
        history: &History,
        baseline: Baseline,
        paths: &[PathBuf],
        scrutiny: Scrutiny,
    ) -> Result<Self> {
        let Baseline { trees, mut warnings } = baseline;
        let named: Vec<PathBuf> =
            paths.iter().map(|path| normalize(&history.root.join(path))).collect();
        named.iter().try_for_each(|path| require_known(history, &trees, path))?;
        let meter = Meter::new("comparing", history.progress);
        let compare = |tree: &SavedTree| Comparison::of(tree, scrutiny, &meter);
        let comparisons = trees.iter().map(compare).collect::<Result<Vec<Comparison>>>()?;

        // A repository that the run made is not in the snapshot.
        let is_new = comparisons[0].git_directories.iter().any(|path| path == ".git");
        let layout = Layout::find(&trees).or_else(|| is_new.then(Layout::in_root));
        let read =
            |layout| RepositoryState::read(layout, &trees, &comparisons[0], scrutiny.rights());
        let action = format_args!("read the repository of {}", quote(&history.root));
        let repository = match layout.map(read).transpose() {
            Err(cause)
                if cause.kind() == io::ErrorKind::PermissionDenied
                    && scrutiny != Scrutiny::WidenModes =>
            {
                warnings.push(Error::os(ErrorKind::Setup, &action, cause).to_string());
                None
            }
            read => read.step(action)?,
        };
        let mut survey = Self { trees, comparisons, repository, warnings, scrutiny, named };
        survey.leave_out_other_work_trees();
        Ok(survey)
    }

    /// Another work tree inside the root is someone else's work. If it has lost its `.git`, then it
    /// was being deleted, and its missing files count. A path that is named inside it counts too.
    fn leave_out_other_work_trees(&mut self) {
        let (root, comparison) = (&self.trees[0].live, &mut self.comparisons[0]);
        for (work_tree, is_lost) in self.repository.iter().flat_map(|it| &it.inner_work_trees) {
            if self.named.iter().any(|path| path.starts_with(root.join(work_tree))) {
                continue;
            }
            retain(&mut comparison.differences, |difference| {
                !difference.path.starts_with(work_tree) || (*is_lost && difference.after.is_none())
            });
            if !is_lost {
                comparison.not_compared.retain(|path| !path.starts_with(work_tree));
                comparison.not_compared.push(work_tree.clone());
            }
        }
        comparison.not_compared.sort_unstable();
    }

    /// Whether a path of one of the trees is among the named ones. The root's repository is only if
    /// it is named itself, so that `.` means the files, as it does in git.
    pub(super) fn is_named(&self, tree: usize, path: &Path) -> bool {
        if self.named.is_empty() {
            return true;
        }
        let top = &self.trees[tree].live;
        let layout = self.repository.as_ref().map(|it| &it.layout);
        let layout = layout.filter(|it| it.tree == tree && path.starts_with(&it.common));
        let (limit, path) = (layout.map_or(top.clone(), |it| top.join(&it.common)), top.join(path));
        self.named.iter().any(|named| path.starts_with(named) && named.starts_with(&limit))
    }

    /// Keeps the differences that `is_kept` picks, given the index of their tree.
    pub(super) fn retain(&mut self, is_kept: impl Fn(&Self, usize, &Difference) -> bool) {
        for tree in 0..self.trees.len() {
            let mut differences = std::mem::take(&mut self.comparisons[tree].differences);
            retain(&mut differences, |difference| is_kept(self, tree, difference));
            self.comparisons[tree].differences = differences;
        }
    }

    /// What was not compared among the named paths or above them, each with the index of its tree.
    pub(super) fn not_compared(&self) -> impl Iterator<Item = (usize, &Path)> {
        let all = self.comparisons.iter().enumerate().flat_map(|(tree, comparison)| {
            comparison.not_compared.iter().map(move |path| (tree, path.as_path()))
        });
        all.filter(|&(tree, path)| self.is_named(tree, path) || self.leads_to_named(tree, path))
    }

    pub(super) fn leads_to_named(&self, tree: usize, path: &Path) -> bool {
        self.named.iter().any(|named| named.starts_with(self.trees[tree].live.join(path)))
    }
}

/// As `Vec::retain`. If a file stays where a directory was, what was in the directory is dropped too.
fn retain(differences: &mut Vec<Difference>, is_kept: impl Fn(&Difference) -> bool) {
    let mut blocked: Option<PathBuf> = None;
    differences.retain(|difference| {
        if blocked.as_ref().is_some_and(|above| difference.path.starts_with(above)) {
            return false;
        }
        let is_kept = is_kept(difference);
        if !is_kept && difference.was_directory() && !difference.is_directory() {
            blocked = Some(difference.path.clone());
        }
        is_kept
    });
}

/// A mistyped path must not pass for one in which nothing differs.
fn require_known(history: &History, trees: &[SavedTree], path: &Path) -> Result<()> {
    let name = printable(&quote(path).to_string());
    let found = trees.iter().find_map(|tree| Some((tree, path.strip_prefix(&tree.live).ok()?)));
    let Some((tree, path)) = found else {
        return Err(error!(Path, "{name} is outside the root, {}", quote(&trees[0].live)));
    };
    let lacks =
        |cursor: io::Result<Cursor>| cursor.and_then(|mut it| it.has(path)).is_ok_and(|has| !has);
    if lacks(tree.cursor()) && lacks(Cursor::in_checkout(&tree.live, 0)) {
        return Err(error!(
            Path,
            "{name} is neither in the checkout nor in the snapshot {}; if another snapshot has it, \
             choose that with --to or --since; to see them, run: {}",
            trees[0].snapshot.id,
            history.command("snapshots")
        ));
    }
    Ok(())
}
