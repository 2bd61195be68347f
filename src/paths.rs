//! Paths as text: making them absolute, and comparing them once they are resolved.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::path::{Component, Path, PathBuf};

/// A resolved path, as it is compared.
fn key(path: &Path) -> Cow<'_, [u8]> {
    if cfg!(windows) {
        return path.to_string_lossy().to_uppercase().replace('\\', "/").into_bytes().into();
    }
    path.as_os_str().as_encoded_bytes().into()
}

/// Orders resolved paths so that everything beneath a path comes right after it.
pub(crate) fn order(a: &Path, b: &Path) -> Ordering {
    let (a, b) = (key(a), key(b));
    let shared = 8 * a
        .as_chunks::<8>()
        .0
        .iter()
        .zip(b.as_chunks::<8>().0)
        .take_while(|(x, y)| x == y)
        .count();
    match a[shared..].iter().zip(&b[shared..]).find(|(x, y)| x != y) {
        Some((&x, &y)) => (x != b'/', x).cmp(&(y != b'/', y)),
        None => a.len().cmp(&b.len()),
    }
}

pub(crate) fn same(a: &Path, b: &Path) -> bool {
    key(a) == key(b)
}

/// Whether the resolved `path` is `tree` or lies beneath it.
pub(crate) fn within(path: &Path, tree: &Path) -> bool {
    let (path, tree) = (key(path), key(tree));
    let rest = path.strip_prefix(&*tree);
    rest.is_some_and(|rest| matches!(rest, [] | [b'/', ..]) || tree.ends_with(b"/"))
}

/// Makes a user's path absolute: `~` is the home directory, and the rest is relative to the root.
pub(crate) fn anchor(
    path: &Path,
    root: &Path,
    home: Option<&Path>,
) -> Result<PathBuf, &'static str> {
    match path.strip_prefix("~") {
        _ if path.as_os_str().is_empty() => Err("the path is empty; is a variable unset?"),
        Ok(rest) => Ok(home.ok_or("there is no home directory; set HOME")?.join(rest)),
        Err(_) if path.is_absolute() => Ok(path.to_owned()),
        Err(_)
            if path.has_root()
                || matches!(path.components().next(), Some(Component::Prefix(_))) =>
        {
            Err("it needs both a drive letter and a leading backslash, or neither")
        }
        Err(_) => Ok(root.join(path)),
    }
}

/// Whether a relative path climbs out of the directory that it starts from.
pub(crate) fn climbs_out(path: &Path) -> bool {
    let depth = path.components().try_fold(0_usize, |depth, component| match component {
        Component::ParentDir => depth.checked_sub(1),
        Component::Normal(_) => Some(depth + 1),
        _ => Some(depth),
    });
    path.is_relative() && depth.is_none()
}

/// Whether one of two resolved paths is the other, or lies beneath it.
pub(crate) fn overlap(a: &Path, b: &Path) -> bool {
    within(a, b) || within(b, a)
}
