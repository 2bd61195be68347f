//! Patches and merges of text files.

use std::collections::HashSet;
use std::path::Path;

use crate::text::{printable, quote};

/// A larger file is neither shown nor merged.
pub(super) const LARGEST: u64 = 8 << 20;

/// Comparing takes time with the square of the number of changed lines.
const MOST_CHANGED_LINES: usize = 20_000;

/// Whether two contents are text, and alike enough to be compared line by line in a moment.
fn can_compare(old: &[u8], new: &[u8]) -> bool {
    fn lines(text: &[u8]) -> Vec<&[u8]> {
        text.split(|&byte| byte == b'\n').collect()
    }
    if old.contains(&0) || new.contains(&0) {
        return false;
    }
    let (old, new) = (lines(old), lines(new));
    // Counting pairs of lines also notices lines that were only put in another order.
    let pairs = [&old, &new].map(|lines| lines.windows(2).collect::<HashSet<&[&[u8]]>>());
    old.len().min(new.len()) == 1
        || pairs[0].symmetric_difference(&pairs[1]).count() <= MOST_CHANGED_LINES
}

/// The present text without the run's changes, unless the two changed the same lines.
pub(super) fn take_back([before, after, now]: [&[u8]; 3]) -> Option<Vec<u8>> {
    if !can_compare(after, before) || !can_compare(after, now) {
        return None;
    }
    diffy::merge_bytes(after, now, before).ok()
}

/// The changed lines in the unified format. Nothing in it can act on a terminal.
pub(super) fn patch(path: &Path, old: Option<&[u8]>, new: Option<&[u8]>) -> String {
    fn text(content: Option<&[u8]>) -> Option<&str> {
        str::from_utf8(content.unwrap_or_default()).ok().filter(|it| !it.contains('\0'))
    }
    let (Some(old_text), Some(new_text)) = (text(old), text(new)) else {
        return format!("Not shown: {}: it is not text\n", quote(path));
    };
    if !can_compare(old_text.as_bytes(), new_text.as_bytes()) {
        return format!("Not shown: {}: too many lines have changed\n", quote(path));
    }
    let label = |side: &str, content: Option<&[u8]>| match content {
        Some(_) => quote(&Path::new(side).join(path)).to_string(),
        None => "/dev/null".to_owned(),
    };
    let mut shown = format!("--- {}\n+++ {}\n", label("a", old), label("b", new));
    let patch = diffy::create_patch(old_text, new_text).to_string();
    for character in patch.split_inclusive('\n').skip(2).flat_map(str::chars) {
        match character {
            '\t' | '\n' | ' '..='~' => shown.push(character),
            _ => shown += &printable(character.encode_utf8(&mut [0; 4])),
        }
    }
    shown
}
