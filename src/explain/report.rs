//! The refused writes, grouped by directory. Its size is fixed however many there are.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::judge::Denial;
use crate::text::quote;

const MOST_GROUPS: usize = 8;
const MOST_EXAMPLES: usize = 3;

#[derive(Default)]
pub(super) struct Report {
    groups: Vec<Group>,
    total: u64,
}

struct Group {
    directory: PathBuf,
    reason: String,
    examples: Vec<Example>,
    /// Refusals for names that there was no room for.
    others: u64,
}

struct Example {
    name: OsString,
    program: String,
    operations: BTreeSet<&'static str>,
    count: u64,
}

impl Report {
    pub(super) fn add(&mut self, denial: Denial) {
        let Denial { path, operation, program, reason, .. } = denial;
        let (directory, name) =
            (path.parent().unwrap_or(&path), path.file_name().unwrap_or(".".as_ref()));
        self.total += 1;
        let is_group = |group: &Group| group.directory == directory && group.reason == reason;
        let new = || Group {
            directory: directory.into(),
            reason: reason.clone(),
            examples: Vec::new(),
            others: 0,
        };
        let Some(group) = find_or_add(&mut self.groups, MOST_GROUPS, is_group, new) else { return };
        let new = || Example { name: name.into(), program, operations: BTreeSet::new(), count: 0 };
        match find_or_add(&mut group.examples, MOST_EXAMPLES, |example| example.name == name, new) {
            Some(example) => {
                example.operations.insert(operation);
                example.count += 1;
            }
            None => group.others += 1,
        }
    }

    pub(super) fn into_message(self) -> Option<String> {
        let mut text = match self.total {
            0 => return None,
            1 => "1 write was refused:".to_owned(),
            total => format!("{total} writes were refused:"),
        };
        let mut left = self.total;
        for Group { directory, reason, examples, others } in &self.groups {
            let _ = write!(text, "\n  in {}, {reason}:", quote(directory));
            for Example { name, program, operations, count } in examples {
                let operations = Vec::from_iter(operations.iter().copied()).join(", ");
                let times = if *count > 1 { format!(", {count} times") } else { String::new() };
                let (name, program) = (quote(Path::new(name)), quote(program));
                let _ = write!(text, "\n    {name} ({operations} by {program}{times})");
                left -= count;
            }
            if *others > 0 {
                let _ = write!(text, "\n    and {others} more");
                left -= others;
            }
        }
        if left > 0 {
            let _ = write!(text, "\n  and {left} more elsewhere; --status-fd gives every one");
        }
        Some(text)
    }
}

fn find_or_add<T>(
    items: &mut Vec<T>,
    most: usize,
    is_it: impl Fn(&T) -> bool,
    new: impl FnOnce() -> T,
) -> Option<&mut T> {
    let index = items.iter().position(is_it).unwrap_or(items.len());
    if index == items.len() && index < most {
        items.push(new());
    }
    items.get_mut(index)
}
