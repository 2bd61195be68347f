//! Which rules' paths the host replaced during a run, and what became of each rule.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::boundary::Spec;
use crate::boundary::linux::repair::lookup::{self, FileIdentity};
use crate::boundary::linux::repair::{RepairResult, Repairs};
use crate::text::{lossless, quote};

#[derive(Serialize, Deserialize)]
pub(super) struct Displaced {
    #[serde(with = "lossless")]
    pub(super) path: PathBuf,
    pub(super) fate: Fate,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Fate {
    PutBack,
    /// The path of a restriction has not come back.
    Removed,
    /// A restriction could not be put back. A warning says why.
    Lapsed,
    GrantLost,
}

/// Which file or directory each grant was on when the command started.
pub(super) struct GrantedFiles(Vec<(PathBuf, Option<FileIdentity>)>);

impl GrantedFiles {
    pub(super) fn note(spec: &Spec) -> Self {
        let grants = spec.rules.iter().filter(|rule| rule.access.is_grant());
        Self(grants.map(|rule| (rule.path.clone(), identity(&rule.path))).collect())
    }

    /// A grant stays with its file, so it is lost if another file has the path now.
    pub(super) fn displaced(&self) -> impl Iterator<Item = Displaced> {
        let lost = self.0.iter().filter(|(path, before)| identity(path) != *before);
        lost.map(|(path, _)| Displaced { path: path.clone(), fate: Fate::GrantLost })
    }
}

fn identity(path: &Path) -> Option<FileIdentity> {
    lookup::on_host(path).as_ref().map(lookup::identity)
}

/// The restrictions that were displaced, and warnings about those that could not be put back.
pub(super) fn restrictions(repairs: Repairs<'_>) -> (Vec<Displaced>, Vec<String>) {
    const MOST_WARNINGS: usize = 3;
    let (mut displaced, mut warnings) = (Vec::new(), Vec::new());
    for (path, result) in repairs.finish() {
        let fate = match result {
            RepairResult::PutBack => Fate::PutBack,
            RepairResult::Removed => Fate::Removed,
            RepairResult::Failed(why) => {
                warnings.push(format!(
                    "{} was replaced from outside, and its rule did not hold after that: {why}",
                    quote(path)
                ));
                Fate::Lapsed
            }
        };
        displaced.push(Displaced { path: path.into(), fate });
    }
    if let others @ 1.. = warnings.len().saturating_sub(MOST_WARNINGS) {
        warnings.truncate(MOST_WARNINGS);
        warnings.push(format!("the same happened to {others} more"));
    }
    (displaced, warnings)
}
