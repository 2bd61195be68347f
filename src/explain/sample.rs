//! The refused writes that advice is worked out from. Their number is kept small.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::judge::{Denial, WriteTarget};
use super::names::NameKind;
use crate::boundary::Kind;

/// The limit for one directory. It drops to `MOST_LATER` once `PLENTY` are kept in all.
const MOST_AT_FIRST: usize = 64;
const MOST_LATER: usize = 4;
const PLENTY: usize = 1000;

#[derive(Default)]
pub(super) struct Sample {
    by_directory: BTreeMap<PathBuf, Vec<Denial>>,
    count: usize,
}

impl Sample {
    /// Past the limit, one entry for the whole directory stands for the further writes in it.
    pub(super) fn add(&mut self, denial: &Denial) {
        let directory = denial.path.parent().unwrap_or(&denial.path);
        let kept = self.by_directory.entry(directory.to_owned()).or_default();
        let most = if self.count < PLENTY { MOST_AT_FIRST } else { MOST_LATER };
        let has = |path: &std::path::Path, need: &WriteTarget| {
            kept.iter().any(|other| other.need == *need && other.path.as_os_str() == path)
        };
        let whole = WriteTarget::Itself(Kind::Directory);
        let entry = match denial.need {
            _ if has(&denial.path, &denial.need) => return,
            _ if kept.len() < most => denial.clone(),
            WriteTarget::Impossible => return,
            _ if has(directory, &whole) => return,
            _ => Denial {
                path: directory.into(),
                need: whole,
                name_kind: NameKind::Fixed,
                ..denial.clone()
            },
        };
        kept.push(entry);
        self.count += 1;
    }

    pub(super) fn into_list(self) -> Vec<Denial> {
        self.by_directory.into_values().flatten().collect()
    }
}
