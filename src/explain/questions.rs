//! Programs that are refused by `access(W_OK)`, and give up without trying to write.
//!
//! Most such questions are harmless: an editor, a prompt or `find -writable` only wants to know. So
//! they count as refusals only if the command fails, and only from a program that asked a few.

use std::collections::BTreeMap;

use super::judge::Denial;

/// A program that is refused for more paths than this is only surveying them, as `find` does.
const MOST_PATHS: usize = 4;
const MOST_PROGRAMS: usize = 64;

/// By program. `None` stands for a survey.
#[derive(Default)]
pub(super) struct Questions(BTreeMap<String, Option<Vec<Denial>>>);

impl Questions {
    pub(super) fn add(&mut self, question: Denial) {
        if self.0.len() == MOST_PROGRAMS && !self.0.contains_key(&question.program) {
            self.0.pop_first();
        }
        let entry = self.0.entry(question.program.clone()).or_insert(Some(Vec::new()));
        match entry {
            Some(asked) if asked.iter().any(|other| other.path == question.path) => {}
            Some(asked) if asked.len() < MOST_PATHS => asked.push(question),
            _ => *entry = None,
        }
    }

    /// A program that went on to write there did not give up, and its write says more.
    pub(super) fn forget_those_before(&mut self, write: &Denial) {
        if let Some(Some(asked)) = self.0.get_mut(&write.program) {
            let (path, parent) = (write.path.as_path(), write.path.parent());
            asked.retain(|question| question.path != path && Some(&*question.path) != parent);
        }
    }

    pub(super) fn into_denials(self) -> impl Iterator<Item = Denial> {
        self.0.into_values().flatten().flatten()
    }
}
