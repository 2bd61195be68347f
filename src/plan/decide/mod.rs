//! Precedence, as a pure function: each candidate gets exactly one outcome.

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use super::candidate::{Candidate, Claim, Lookup, Outcome, Placeholder, Scope};
use crate::boundary::{Access, Enforcer, Kind, Obstacle, Platform, Target};
use crate::paths::{order, same, within};
use crate::policy::Need;
use crate::text::quote;

const NAME_THE_TARGET: &str = "if you mean that target, name it itself";

/// Gives the candidates in the order of their paths, each with its outcome.
pub(super) fn decide(
    mut candidates: Vec<Candidate>,
    enforcer: Enforcer,
) -> Vec<(Candidate, Outcome)> {
    let writable_links = links_in_grants(&candidates);
    candidates.sort_by(|a, b| order(&a.path, &b.path).then_with(|| strength(a).cmp(&strength(b))));
    let mut outcomes = settle(&candidates, &writable_links, enforcer);
    if !writable_links.is_empty() {
        check_redirection(&candidates, &mut outcomes, &writable_links, enforcer);
    }
    candidates.into_iter().zip(outcomes).collect()
}

/// On one path, the higher rank wins, and then the stricter access. The rest only breaks ties, so
/// that the order of the flags never shows. Of two spellings, the one with no symlink wins.
fn strength(Candidate { claim, links, .. }: &Candidate) -> impl Ord {
    let ties = (claim.need, claim.scope.0.len(), links.is_empty(), &claim.origin, links);
    (claim.origin.rank(), claim.access, ties)
}

/// The first of these sorted symlinks that is on the way to a candidate.
fn first_of<'a>(links: &[PathBuf], candidate: &'a Candidate) -> Option<&'a PathBuf> {
    candidate.links.iter().find(|link| links.binary_search(link).is_ok())
}

/// Revises the outcome of each rule that takes writes and is reached through a symlink which an
/// earlier run could have made. A grant may lead only where the other rules grant anyway.
fn check_redirection(
    candidates: &[Candidate],
    outcomes: &mut [Outcome],
    writable_links: &[PathBuf],
    enforcer: Enforcer,
) {
    let is_redirected_grant = |c: &Candidate| c.is_grant() && first_of(writable_links, c).is_some();
    let others: Vec<Candidate> =
        candidates.iter().filter(|c| !is_redirected_grant(c)).cloned().collect();
    // With `Platform::Other` every rule can be enforced, so a restriction counts here even if the
    // real mode cannot enforce it.
    let as_asked =
        settle(&others, writable_links, Enforcer { platform: Platform::Other, ..enforcer });
    let is_granted_anyway = |path: &Path| {
        let deepest = others.iter().zip(&as_asked).rfind(|(rule, outcome)| {
            matches!(outcome, Outcome::Enforced(_)) && within(path, &rule.path)
        });
        deepest.is_some_and(|(rule, _)| rule.claim.access.is_grant())
    };
    for (candidate, outcome) in candidates.iter().zip(outcomes) {
        let Some(link) = first_of(writable_links, candidate) else { continue };
        let through = |rest: &str| {
            let cause = format!(
                "it is reached through the symlink {}, which a confined command could have \
                 made{rest}",
                quote(link)
            );
            Obstacle::new(cause, NAME_THE_TARGET)
        };
        *outcome = match (candidate.claim.access, outcome.clone()) {
            _ if candidate.is_grant() && !is_granted_anyway(&candidate.path) => {
                Outcome::Refused(through(", and lands outside what is writable there"))
            }
            (Access::Overlay, Outcome::Enforced(_)) => Outcome::Refused(through("")),
            // A link to scratch space can be the user's own, and such a launch must go on working.
            (Access::Scratch, Outcome::Enforced(target)) => {
                Outcome::Redirected(target, through(", and what is written there will be lost"))
            }
            (_, outcome) => outcome,
        };
    }
}

/// The candidates' symlinks that lie in a granted tree, sorted. A grant counts even where it loses
/// to a protection, as a run without that protection could have made the link.
fn links_in_grants(candidates: &[Candidate]) -> Vec<PathBuf> {
    let mut links: Vec<PathBuf> = candidates.iter().flat_map(|c| &c.links).cloned().collect();
    if !links.is_empty() {
        let mut grants: Vec<&Path> =
            candidates.iter().filter(|c| c.is_grant()).map(|c| c.path.as_path()).collect();
        grants.sort_by(|a, b| order(a, b));
        let is_grant = |path: &Path| grants.binary_search_by(|grant| order(grant, path)).is_ok();
        links.retain(|link| link.ancestors().any(is_grant));
        links.sort();
    }
    links
}

/// The outcomes of sorted candidates. The deepest rule wins, so each path starts from the rules above.
fn settle(
    candidates: &[Candidate],
    writable_links: &[PathBuf],
    enforcer: Enforcer,
) -> Vec<Outcome> {
    let mut outcomes: Vec<Outcome> = Vec::with_capacity(candidates.len());
    // Outermost first.
    let mut above: Vec<&Candidate> = Vec::new();
    // `above`, plus the matches of the user's --hide-glob that are out of sight already. Such a
    // match needs no mount, but it must keep a default from showing something beneath it.
    let mut deciding: Vec<&Candidate> = Vec::new();
    for rivals in candidates.chunk_by(|a, b| same(&a.path, &b.path)) {
        for stack in [&mut above, &mut deciding] {
            while stack.pop_if(|outer| !within(&rivals[0].path, &outer.path)).is_some() {}
        }
        let around = above.last().map(|outer| outer.claim.access);
        let in_writable = above.iter().any(|outer| outer.claim.access.is_writable());

        // The rivals go from the weakest to the strongest. Each one that can be enforced replaces
        // the winner so far.
        let start = outcomes.len();
        let mut winner: Option<usize> = None;
        let mut overrules = false;
        for (index, rival) in rivals.iter().enumerate() {
            let so_far = winner.map(|index| &rivals[index]);
            let otherwise = so_far.or(deciding.last().copied());
            let is_behind_link = first_of(writable_links, rival).is_some();
            let outcome =
                Position { otherwise, in_writable, is_behind_link, enforcer }.outcome(rival);
            if matches!(outcome, Outcome::Enforced(_)) {
                for (loser, lost) in rivals.iter().zip(&mut outcomes[start..]) {
                    if loser.will_exist() || matches!(lost, Outcome::Enforced(_)) {
                        *lost = Outcome::Redundant;
                    }
                }
                overrules |= so_far.is_some_and(|beaten| beaten.claim.access != rival.claim.access);
                winner = Some(index);
            }
            outcomes.push(outcome);
        }
        // Git must find the `.git` of a work tree in a hidden directory, if only as an empty file.
        let must_exist = rivals.iter().any(|rival| rival.claim.scope == Scope::CONCEALED)
            && around == Some(Access::Hide);
        match winner {
            Some(index)
                if !must_exist
                    && changes_nothing(rivals[index].claim.access, around, overrules) =>
            {
                outcomes[start + index] = Outcome::Redundant;
            }
            Some(index) => {
                above.push(&rivals[index]);
                deciding.push(&rivals[index]);
            }
            None if around.is_some_and(Access::conceals) => {
                deciding.extend(rivals.iter().find(|Candidate { claim, lookup, .. }| {
                    claim.origin.is_users()
                        && matches!((claim.access, lookup), (Access::Hide, Lookup::Found(_)))
                }));
            }
            None => {}
        }
    }
    outcomes
}

/// What the other rules mean for one candidate.
struct Position<'a> {
    /// The candidate that would decide the path without this one.
    otherwise: Option<&'a Candidate>,
    /// A rule above the path takes writes.
    in_writable: bool,
    /// The path leads through a symlink that a confined command could have made.
    is_behind_link: bool,
    enforcer: Enforcer,
}

impl Position<'_> {
    /// The outcome of a candidate, unless a stronger one on the same path overrides it.
    fn outcome(&self, candidate: &Candidate) -> Outcome {
        let Candidate { claim, lookup, .. } = candidate;
        let target = match lookup {
            Lookup::Settled(outcome) => return outcome.clone(),
            Lookup::Placeholder(placeholder) => return self.of_placeholder(claim, placeholder),
            Lookup::Unsuitable(why) => Err(why),
            Lookup::Found(object) => Ok(Target::Existing(*object)),
            Lookup::ToCreate(creation) => Ok(Target::ToCreate(creation.kind())),
        };
        if let Some(outcome) = self.if_out_of_scope(candidate) {
            return outcome;
        }
        let in_mode = self.enforcer.obstacle(claim.access, self.in_writable);
        let (why, refusal): (Obstacle, fn(Obstacle) -> Outcome) =
            match (target, in_mode.or_else(|| self.open_stream(candidate))) {
                (Ok(target), None) => return Outcome::Enforced(target),
                (Ok(_), Some(why)) => (why, Outcome::Unenforceable),
                (Err(why), _) => (why.clone(), Outcome::Refused),
            };
        match claim.need {
            Need::Incidental => Outcome::Unenforced(why),
            Need::Wanted => Outcome::UnenforcedWithWarning(why),
            Need::Required => refusal(why),
        }
    }

    fn access_otherwise(&self) -> Access {
        self.otherwise.map_or(Access::Protect, |other| other.claim.access)
    }

    /// A placeholder is made only where the command could make the path itself.
    fn of_placeholder(&self, claim: &Claim, placeholder: &Placeholder) -> Outcome {
        let in_mode = self.enforcer.obstacle(claim.access, self.in_writable);
        // A built-in preset is documented to leave out what the mode cannot enforce.
        if in_mode.is_some() && !claim.origin.is_users() {
            return Outcome::Skipped;
        }
        match (placeholder, self.access_otherwise(), in_mode) {
            (Placeholder::Possible(creation), Access::Write, None) => {
                Outcome::Enforced(Target::ToCreate(creation.kind()))
            }
            (Placeholder::Possible(creation), Access::Overlay, None) => {
                Outcome::Enforced(Target::InOverlay(creation.content.clone()))
            }
            (Placeholder::Possible(_), Access::Write, Some(why)) => {
                Outcome::SkippedWithWarning(why)
            }
            // A grant's own directory cannot be moved.
            (Placeholder::ImpossibleBeneath(directory), Access::Write, _)
                if self.otherwise.is_some_and(|grant| !within(&grant.path, directory)) =>
            {
                Outcome::SkippedWithWarning(movable(directory))
            }
            _ => Outcome::Skipped,
        }
    }

    /// The outcome of a candidate that does not apply here, or `None` if it does apply.
    fn if_out_of_scope(&self, candidate: &Candidate) -> Option<Outcome> {
        let Candidate { claim, lookup, .. } = candidate;
        // An earlier run chose where the symlink leads, so a protection through it must uncover
        // nothing. Beneath an overlay, a protected directory would show the host's sockets.
        let must_not_uncover =
            self.is_behind_link && claim.access == Access::Protect && claim.scope.is_wide();
        let is_no_file = matches!(lookup, Lookup::Found(object) if object.kind != Kind::File);
        let is_held_back = must_not_uncover
            && match self.access_otherwise() {
                Access::Write => false,
                Access::Overlay => is_no_file,
                Access::Scratch | Access::Protect | Access::Hide => true,
            };
        if !is_held_back && claim.applies_over(self.otherwise.map(|other| &other.claim)) {
            return None;
        }
        Some(match self.access_otherwise() {
            Access::Protect => self
                .open_stream(candidate)
                .map_or(Outcome::Redundant, Outcome::UnenforcedWithWarning),
            Access::Overlay if is_held_back => behind_link_in_overlay(claim),
            _ => Outcome::Redundant,
        })
    }

    /// The obstacle to the user's protection of a FIFO or device, where the mode leaves that open.
    fn open_stream(&self, Candidate { claim, lookup, .. }: &Candidate) -> Option<Obstacle> {
        let stays_open = claim.access == Access::Protect
            && claim.origin.is_users()
            && matches!(lookup, Lookup::Found(object) if object.kind.is_stream())
            && self.enforcer.leaves_streams_open(self.in_writable);
        let cause = "a read-only mount does not stop writes to a FIFO or device";
        stays_open.then(|| Obstacle::new(cause, "use --hide"))
    }
}

/// The outcome of a protection that a symlink keeps from applying in an overlay. The host's files
/// are safe all the same, so only the user's own draws a warning.
fn behind_link_in_overlay(claim: &Claim) -> Outcome {
    let cause = "it lies in an overlay, and is reached through a symlink that a confined command \
                 could have made";
    let why = Obstacle::new(cause, NAME_THE_TARGET);
    if claim.origin.is_users() {
        Outcome::UnenforcedWithWarning(why)
    } else {
        Outcome::Unenforced(why)
    }
}

/// The obstacle to a placeholder in another user's directory, which the command could replace whole.
fn movable(directory: &Path) -> Obstacle {
    let cause = format!(
        "it cannot be created in another user's directory, and the command could move {} aside",
        quote(directory)
    );
    Obstacle::new(cause, "create it, or protect that directory")
}

/// Whether a rule says only what the rule `around` it does. Each needless mount would cause `EXDEV`.
/// `overrules` says that it beat another kind of rule on its own path.
fn changes_nothing(access: Access, around: Option<Access>, overrules: bool) -> bool {
    match access {
        Access::Write | Access::Hide => around == Some(access),
        // An overlay that beat the protection of a host's mount is needed, because the overlay above
        // does not reach into that mount.
        Access::Overlay => around == Some(access) && !overrules,
        Access::Scratch => false,
        // An outermost protection that beats a grant is kept, to show why the grant does not hold.
        Access::Protect => around.map_or(!overrules, |around| around == access),
    }
}
