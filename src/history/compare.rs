//! The differences between two trees. Names come from their listings, and never from the disk.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::process;

use super::state::State;
use super::store::tree::{Content, Entry, Reason};
use crate::error::Result;

/// How an entry has changed, not counting what is beneath a directory. A new time is no change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Relation {
    Same,
    Changed,
    /// One side was left out, or only one side is a mount.
    Unknown,
}

pub(super) fn relation(old: Option<&Entry>, new: Option<&Entry>) -> Relation {
    let is_mount =
        |entry: Option<&Entry>| matches!(entry, Some(Entry { content: Content::Mount(_), .. }));
    if old.is_some_and(Entry::is_left_out) || is_mount(old) != is_mount(new) {
        return Relation::Unknown;
    }
    let is_same = match (old, new) {
        (None, None) => true,
        (Some(old), Some(new @ Entry { content: Content::LeftOut(reason), .. })) => {
            let is_closed = *reason == Reason::Unreadable && new.mode != old.mode;
            if new.mode == 0 || (new.kind() == old.kind() && !is_closed) {
                return Relation::Unknown;
            }
            false
        }
        (None, Some(new)) if new.is_left_out() => return Relation::Unknown,
        (Some(old), Some(new)) => has_same_content(old, new) && has_same_attributes(old, new),
        _ => false,
    };
    if is_same { Relation::Same } else { Relation::Changed }
}

/// Any two directories count as having the same content here.
pub(super) fn has_same_content(old: &Entry, new: &Entry) -> bool {
    (old.tree().is_some() && new.tree().is_some())
        || (old.content == new.content && old.size == new.size)
}

pub(super) fn has_same_attributes(old: &Entry, new: &Entry) -> bool {
    (old.mode == new.mode || (old.kind().is_symlink() && new.kind().is_symlink()))
        && has_same_owner(old, new)
        && old.attributes.as_ref().zip(new.attributes.as_ref()).is_none_or(|(old, new)| old == new)
}

/// Owners count where the caller can set them.
pub(super) fn has_same_owner(old: &Entry, new: &Entry) -> bool {
    static OWN_GROUPS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let groups = process::getgroups().unwrap_or_default().into_iter();
        groups.chain([process::getegid()]).map(|group| group.as_raw()).collect()
    });
    old.owner.zip(new.owner).is_none_or(|(old, new)| {
        old == new
            || !(process::geteuid().is_root() || (old.1 != new.1 && OWN_GROUPS.contains(&old.1)))
    })
}

/// Sorted listings side by side: for each name, its entry in each of them.
pub(super) fn by_name<const N: usize>(
    listings: &[Vec<Entry>; N],
) -> impl Iterator<Item = (&OsStr, [Option<&Entry>; N])> {
    let mut rests = listings.each_ref().map(|listing| listing.iter().peekable());
    std::iter::from_fn(move || {
        let name = rests.iter_mut().filter_map(|rest| Some(rest.peek()?.name.as_os_str())).min()?;
        Some((name, rests.each_mut().map(|rest| rest.next_if(|entry| entry.name == name))))
    })
}

/// Is shown an absolute path with its old and its new entry, and says whether to look beneath it.
pub(super) type Visit<'a> = dyn FnMut(&Path, Option<&Entry>, Option<&Entry>) -> Result<bool> + 'a;

/// Shows `visit` each path at or beneath `path` whose entries are not identical, parents first.
/// Equal subtrees are skipped, and so is all that is beneath what cannot be compared.
pub(super) fn walk(
    states: [&State<'_>; 2],
    path: &mut PathBuf,
    [old, new]: [Option<&Entry>; 2],
    visit: &mut Visit<'_>,
) -> Result<()> {
    let is_hidden = |it: &Entry| it.kind().is_dir() && it.tree().is_none();
    if old == new || relation(old, new) == Relation::Unknown || !visit(path, old, new)? {
        return Ok(());
    }
    if old.is_some_and(is_hidden) || new.is_some_and(is_hidden) {
        return Ok(());
    }
    for (name, entries) in by_name(&[states[0].entries(old)?, states[1].entries(new)?]) {
        path.push(name);
        walk(states, path, entries, visit)?;
        path.pop();
    }
    Ok(())
}

/// As `walk`, for each tree that both states have.
pub(super) fn walk_all(states: [&State<'_>; 2], visit: &mut Visit<'_>) -> Result<()> {
    for (top, old) in &states[0].picture.trees {
        if let Some(new) = states[1].picture.trees.get(top) {
            walk(states, &mut top.clone(), [old.as_ref(), new.as_ref()], visit)?;
        }
    }
    Ok(())
}

/// As `walk`, from an absolute path.
pub(super) fn walk_from(states: [&State<'_>; 2], path: &Path, visit: &mut Visit<'_>) -> Result<()> {
    let (old, new) = (states[0].entry(path)?, states[1].entry(path)?);
    walk(states, &mut path.to_owned(), [old.as_ref(), new.as_ref()], visit)
}
