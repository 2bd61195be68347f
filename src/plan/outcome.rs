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
            let Obstacle { cause, remedy } = why;
            refusal(access, &path, &origin, format_args!("{cause}{effect}; {remedy}{last_resort}"))
        };
        match &outcome {
            Outcome::Refused(why) => return Err(refuse(why, "", "")),
            Outcome::Unenforceable(why) => {
                let refusal = refuse(why, "", ", or drop the rule");
                return Err(refusal.with_kind(ErrorKind::Unenforceable));
            }
            Outcome::SkippedWithWarning(why) | Outcome::UnenforcedWithWarning(why) => {
                match lines.iter_mut().find(|(by, cause, ..)| (by, cause) == (&origin, why)) {
                    Some((.., others)) => *others += 1,
                    None => {
                        let line = refuse(why, ", so the command runs without that rule", "");
                        lines.push((origin.clone(), why.clone(), line.to_string(), 0));
                    }
                }
            }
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

        let origin = origin.to_string();
        match outcome {
            Outcome::Enforced(target) | Outcome::Redirected(target, _) => {
                sorted.rules.push(Rule { path, access, origin, target });
            }
            Outcome::Skipped | Outcome::SkippedWithWarning(_) => {
                sorted.skipped.push(Skipped { path, access, origin });
            }
            Outcome::Unenforced(why) | Outcome::UnenforcedWithWarning(why) => {
                // Of several for one path, the strongest comes last and is the one to show.
                sorted.unenforced.pop_if(|last| last.path == path);
                sorted.unenforced.push(Unenforced { path, access, origin, reason: why.cause });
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
