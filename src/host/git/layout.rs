//! Where a work tree keeps its git directory.

use std::io;
use std::path::{Path, PathBuf};

use crate::host::file;
use crate::text::from_bytes;

/// The nearest directory at or above `path` that has a `.git`. Nothing is checked beyond that.
pub(crate) fn work_tree_around(path: &Path) -> Option<&Path> {
    path.ancestors().find(|tree| tree.join(".git").exists())
}

/// The git directory that the `.git` of a work tree is or names. It holds that work tree's `HEAD`
/// and index. The path is not resolved, and nothing confirms that it belongs to this work tree.
pub(crate) fn git_directory(work_tree: &Path) -> Option<PathBuf> {
    let dot_git = work_tree.join(".git");
    if dot_git.is_dir() { Some(dot_git) } else { named_by(&dot_git, work_tree).ok()? }
}

/// The path in the `.git` file of a work tree.
pub(crate) fn named_by(dot_git: &Path, work_tree: &Path) -> io::Result<Option<PathBuf>> {
    let content = file::read(dot_git, 8192)?;
    Ok(content.as_deref().and_then(gitdir_line).map(|path| work_tree.join(path)))
}

/// The path in the content of a `.git` file.
pub(crate) fn gitdir_line(bytes: &[u8]) -> Option<PathBuf> {
    line(bytes.strip_prefix(b"gitdir: ")?)
}

/// The path in a file that holds one line.
pub(crate) fn line(bytes: &[u8]) -> Option<PathBuf> {
    let end = bytes.iter().rposition(|byte| !b"\r\n".contains(byte))?;
    Some(from_bytes(&bytes[..=end]).into())
}
