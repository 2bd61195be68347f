//! The changed lines of text files, in the unified format.

use std::io;
use std::time::{Duration, Instant};

use similar::{Algorithm, ChangeTag};

use super::catalog::Catalog;
use super::cursor::{Cursor, normalize};
use super::{Diff, FileChange, History};
use crate::error::{Result, Step, describe};
use crate::text::{printable, quote};

const LARGEST_TEXT: u64 = 8 << 20;
const CONTEXT_LINES: usize = 3;
/// After this long, a file's patch is still right but may not be the shortest.
const PATIENCE: Duration = Duration::from_secs(2);

impl History {
    /// Gives `show` the patch for each changed file. Nothing in it can act on a terminal.
    pub(crate) fn patches(
        &self,
        diff: &Diff,
        show: &mut dyn FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let catalog = Catalog::read(self)?;
        for tree in catalog.baseline(catalog.choose(Some(&diff.since))?)?.trees {
            let action = format_args!("read {}", quote(&tree.live));
            let mut sides =
                [tree.cursor().step(action)?, Cursor::in_checkout(&tree.live, 0).step(action)?];
            for change in &diff.changes {
                if let Ok(path) = normalize(&self.root.join(&change.path)).strip_prefix(&tree.live)
                {
                    show(&patch(
                        change,
                        sides.each_mut().map(|it| it.read_up_to(path, LARGEST_TEXT)),
                    ))?;
                }
            }
        }
        Ok(())
    }
}

fn patch(change: &FileChange, [old, new]: [io::Result<Option<Vec<u8>>>; 2]) -> String {
    let name = quote(&change.path);
    let (old, new) = match (old, new) {
        (Ok(old), Ok(new)) if old == new => return String::new(),
        (Ok(old), Ok(new)) => (old, new),
        (Err(cause), _) | (_, Err(cause)) => {
            return format!("Not shown: {name}: {}\n", describe(&cause));
        }
    };
    let (Some(old_lines), Some(new_lines)) = (lines(&old), lines(&new)) else {
        return format!("Not shown: {name}: it is not text\n");
    };
    let label = |side: &str, content: &Option<Vec<u8>>| match content {
        Some(_) => quote(&std::path::Path::new(side).join(&change.path)).to_string(),
        None => "/dev/null".to_owned(),
    };
    let mut text = format!("--- {}\n+++ {}\n", label("a", &old), label("b", &new));
    let deadline = Some(Instant::now() + PATIENCE);
    let steps =
        similar::capture_diff_slices_deadline(Algorithm::Myers, &old_lines, &new_lines, deadline);
    for hunk in similar::group_diff_ops(steps, CONTEXT_LINES) {
        let range = |of: fn(&similar::DiffOp) -> std::ops::Range<usize>| {
            let length: usize = hunk.iter().map(|step| of(step).len()).sum();
            let start = hunk
                .iter()
                .map(of)
                .find(|it| length == 0 || !it.is_empty())
                .map_or(0, |it| it.start);
            format!("{},{length}", start + usize::from(length > 0))
        };
        text += &format!("@@ -{} +{} @@\n", range(|it| it.old_range()), range(|it| it.new_range()));
        for line in hunk.iter().flat_map(|step| step.iter_changes(&old_lines, &new_lines)) {
            text.push(match line.tag() {
                ChangeTag::Equal => ' ',
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
            });
            for character in line.value().chars() {
                match character {
                    '\t' | '\n' | ' '..='~' => text.push(character),
                    _ => text += &printable(character.encode_utf8(&mut [0; 4])),
                }
            }
            if !line.value().ends_with('\n') {
                text += "\n\\ No newline at end of file\n";
            }
        }
    }
    text
}

/// The lines with their ends, or `None` unless the content is text.
fn lines(content: &Option<Vec<u8>>) -> Option<Vec<&str>> {
    let text = str::from_utf8(content.as_deref().unwrap_or_default()).ok()?;
    if text.contains('\0') { None } else { Some(text.split_inclusive('\n').collect()) }
}
