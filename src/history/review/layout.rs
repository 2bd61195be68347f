//! Where a saved root's repository is, and which repositories have work trees elsewhere.

use std::io;
use std::path::{Path, PathBuf};

use super::catalog::SavedTree;
use super::cursor::{Cursor, normalize};
use super::refs::Refs;
use crate::host::git::layout::gitdir_line;
use crate::text::from_bytes;

/// Where the root's repository is.
pub(super) struct Layout {
    /// The index of the saved tree that holds it. The paths are relative to that tree.
    pub(super) tree: usize,
    /// The git directory with the objects and the refs.
    pub(super) common: PathBuf,
    /// The git directory with this work tree's `HEAD`. None if the root is only part of a work tree.
    pub(super) own: Option<PathBuf>,
    /// The root is a linked work tree that has lost its `.git` file, and the snapshot has no copy.
    pub(super) lacks_git_file: bool,
}

/// The absolute path that a directory's `.git` file names. `path` is relative to `tree`.
pub(super) fn named_by(cursor: &mut Cursor, tree: &Path, path: &Path) -> Option<PathBuf> {
    let content = cursor.read_up_to(&path.join(".git"), 8192).ok()??;
    Some(normalize(&tree.join(path).join(gitdir_line(&content)?)))
}

/// The absolute path of the git directory that has the root's `HEAD`, as the snapshot knows it.
pub(super) fn own_git_directory(root: &SavedTree) -> Option<PathBuf> {
    let (mut saved, top, dot_git) = (root.cursor().ok()?, Path::new(""), Path::new(".git"));
    // A `.git` file that the command could not change is not in the snapshot.
    if root.omissions.0.contains_key(dot_git) {
        return named_by(&mut Cursor::in_checkout(&root.live, 0).ok()?, &root.live, top);
    }
    if saved.directory(dot_git).is_ok() {
        return Some(root.live.join(dot_git));
    }
    let is_bare =
        ["HEAD", "objects", "refs"].iter().all(|it| saved.has(it.as_ref()).unwrap_or(false));
    if is_bare { Some(root.live.clone()) } else { named_by(&mut saved, &root.live, top) }
}

/// The git directory with the objects and the refs, for one with a work tree's `HEAD`.
pub(super) fn common_directory(own: &Path) -> &Path {
    own.parent()
        .filter(|parent| parent.ends_with("worktrees"))
        .and_then(Path::parent)
        .unwrap_or(own)
}

/// The `.git` file of the work tree that a record in `worktrees` belongs to.
fn recorded_git_file(cursor: &mut Cursor, tree: &Path, record: &Path) -> Option<PathBuf> {
    let content = cursor.read_up_to(&record.join("gitdir"), 8192).ok()??;
    Some(normalize(&tree.join(record).join(from_bytes(content.trim_ascii_end()))))
}

impl Layout {
    /// The root's repository is in its own `.git`.
    pub(super) fn in_root() -> Self {
        Self::with_own(0, ".git".as_ref())
    }

    fn with_own(tree: usize, own: &Path) -> Self {
        let (common, own) = (common_directory(own).to_owned(), Some(own.to_owned()));
        Self { tree, common, own, lacks_git_file: false }
    }

    pub(super) fn find(trees: &[SavedTree]) -> Option<Self> {
        let (own, git_file) = (own_git_directory(&trees[0]), trees[0].live.join(".git"));
        let holder = trees.iter().enumerate().find_map(|(index, tree)| {
            let layout = match &own {
                Some(own) => Self::with_own(index, own.strip_prefix(&tree.live).ok()?),
                None => Self::of_removed_work_tree(index, tree, &git_file)?,
            };
            (index == 0 || layout.is_still_ours(tree, &git_file)).then_some(layout)
        });
        let without_own = || Self { own: None, ..Self::with_own(1, "".as_ref()) };
        holder.or_else(|| (trees.len() > 1).then(without_own))
    }

    /// After `git worktree remove`, only the saved records tell which work tree the root was.
    fn of_removed_work_tree(index: usize, tree: &SavedTree, git_file: &Path) -> Option<Self> {
        let mut saved = tree.cursor().ok()?;
        let mut records = saved.entries("worktrees".as_ref()).ok()?.into_iter();
        let own = records.find(|it| {
            recorded_git_file(&mut saved, &tree.live, it).is_some_and(|it| it == git_file)
        })?;
        let lacks_git_file = git_file.symlink_metadata().is_err();
        lacks_git_file.then(|| Self { lacks_git_file, ..Self::with_own(index, &own) })
    }

    /// False if the work tree's record is newer than the snapshot, or has gone to another work tree.
    fn is_still_ours(&self, tree: &SavedTree, git_file: &Path) -> bool {
        let Some(own) = &self.own else { return false };
        let is_saved = tree.cursor().and_then(|mut saved| saved.has(own)).unwrap_or(false);
        let live = Cursor::in_checkout(&tree.live, 0).ok();
        let owner = live.and_then(|mut live| recorded_git_file(&mut live, &tree.live, own));
        let owner = owner.and_then(|path| path.canonicalize().ok());
        is_saved && owner.is_none_or(|owner| owner == git_file)
    }

    /// The commit that was at `HEAD` when the trees were saved.
    pub(super) fn saved_commit(trees: &[SavedTree]) -> Option<String> {
        let layout = Self::find(trees)?;
        layout.refs(&mut trees[layout.tree].cursor().ok()?).ok()?.commit()
    }

    pub(super) fn refs(&self, cursor: &mut Cursor) -> io::Result<Refs> {
        Refs::read(cursor, &self.common, self.own.as_deref())
    }
}

/// The git directories that have a work tree outside the root now, among `candidates` and those of
/// their submodules. The paths are relative to `tree`.
pub(super) fn used_outside(
    root: &Path,
    tree: &Path,
    candidates: &[PathBuf],
    rights: u32,
) -> io::Result<Vec<PathBuf>> {
    let (mut live, mut pending) = (Cursor::in_checkout(tree, rights)?, candidates.to_vec());
    let mut found = Vec::new();
    while let Some(directory) = pending.pop() {
        if !live.has(&directory.join("HEAD"))? {
            // A submodule's name can have slashes.
            if !candidates.contains(&directory) {
                pending.extend(live.entries(&directory)?);
            }
            continue;
        }
        pending.extend(live.entries(&directory.join("modules"))?);
        let records = live.entries(&directory.join("worktrees"))?;
        let mut git_files = records.iter().filter_map(|it| recorded_git_file(&mut live, tree, it));
        if git_files.any(|path| !path.starts_with(root) && path.exists()) {
            found.push(directory);
        }
    }
    Ok(found)
}
