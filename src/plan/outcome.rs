//! Where each outcome shows: as a rule, in a list, in a warning or as a refusal.

use std::path::PathBuf;

use super::candidate::{Candidate, Claim, Lookup, Outcome, Placeholder, refusal};
use super::{Skipped, Unenforced};
use crate::boundary::{Creation, Obstacle, Rule, Target};
use crate::error::{ErrorKind, Result};
use crate::policy::Origin;
use crate::text::quote;

#[derive(Default)]
pub(super) struct Sorted {
    pub(super) rules: Vec<Rule>,
    pub(super) creations: Vec<Creation>,
    pub(super) skipped: Vec<Skipped>,
    pub(super) unenforced: Vec<Unenforced>,
    pub(super) warnings: Vec<String>,
    /// The paths of the user's own rules.
    pub(super) named: Vec<PathBuf>,
}

pub(super) fn sort(outcomes: Vec<(Candidate, Outcome)>) -> Result<Sorted> {
    let mut sorted = Sorted::default();
    // Rules with the same origin and cause share one warning, which names the first of them and
    // counts the others.
    let mut lines: Vec<(Origin, Obstacle, String, usize)> = Vec::new();
    for (Candidate { path, claim, lookup, .. }, outcome) in outcomes {
        let Claim { access, origin, .. } = claim;
        let refuse = |why: &Obstacle, effect: &str, last_resort: &str| {
            refusal(
                access,
                &path,
                &origin,
                format_args!("{}{effect}; {}{last_resort}", why.cause, why.remedy),
            )
        };
        let mut warn = |why: &Obstacle| match lines
            .iter_mut()
            .find(|line| (&line.0, &line.1) == (&origin, why))
        {
            Some(line) => line.3 += 1,
            None => lines.push((
                origin.clone(),
                why.clone(),
                refuse(why, ", so the command runs without that rule", "").to_string(),
                0,
            )),
        };
        match &outcome {
            Outcome::Refused(why) => return Err(refuse(why, "", "")),
            Outcome::Unenforceable(why) => {
                return Err(
                    refuse(why, "", ", or drop the rule").with_kind(ErrorKind::Unenforceable)
                );
            }
            Outcome::SkippedWithWarning(why) | Outcome::UnenforcedWithWarning(why) => warn(why),
            Outcome::Redirected(_, Obstacle { cause, remedy }) => sorted
                .warnings
                .push(format!("{} is scratch space ({origin}): {cause}; {remedy}", quote(&path))),
            _ => {}
        }

        // A grant's path is made even where the root would have let the command make it.
        let is_made = access.is_grant()
            || matches!(
                outcome,
                Outcome::Enforced(Target::ToCreate(_))
                    | Outcome::Redirected(Target::ToCreate(_), _)
            );
        if is_made
            && let Lookup::ToCreate(creation) | Lookup::Placeholder(Placeholder::Possible(creation)) =
                lookup
        {
            sorted.creations.push(creation);
        }
        if origin.is_users() {
            sorted.named.push(path.clone());
        }

        match outcome {
            Outcome::Enforced(target) | Outcome::Redirected(target, _) => {
                sorted.rules.push(Rule { path, access, origin: origin.to_string(), target });
            }
            Outcome::Skipped | Outcome::SkippedWithWarning(_) => {
                sorted.skipped.push(Skipped { path, access, origin: origin.to_string() });
            }
            Outcome::Unenforced(why) | Outcome::UnenforcedWithWarning(why) => {
                // Only the strongest rule for a path is listed, and it comes last.
                sorted.unenforced.pop_if(|last| last.path == path);
                sorted.unenforced.push(Unenforced {
                    path,
                    access,
                    origin: origin.to_string(),
                    reason: why.cause,
                });
            }
            Outcome::Redundant | Outcome::Refused(_) | Outcome::Unenforceable(_) => {}
        }
    }
    sorted.warnings.extend(lines.into_iter().map(|(_, _, line, others)| match others {
        0 => line,
        _ => format!("{line} (and {others} more like it: see --dry-run)"),
    }));
    Ok(sorted)
}
