//! From candidates to rules: who wins on one path, what changes nothing, and what the mode can hold.

use std::path::Path;

use super::draft::{Candidate, refusal};
use super::paths::{Kind, order, same, within};
use super::{Plan, Platform, Rule};
use crate::error::{ErrorKind, Result};
use crate::policy::{Access, Mode};
use crate::text::quote;

/// Puts the winner first among the candidates for one path. The origin only breaks a tie, so that
/// the order of the flags never shows.
pub(super) fn sort(candidates: &mut [Candidate]) {
    candidates.sort_by(|a, b| {
        let strength = |c: &Candidate| (c.origin.rank(), c.access, c.required, !c.conditional);
        let rivalry = || strength(b).cmp(&strength(a)).then_with(|| b.origin.cmp(&a.origin));
        order(&a.path, &b.path).then_with(rivalry)
    });
}

/// Sets the plan's rules from sorted candidates.
pub(super) fn merge(plan: &mut Plan, candidates: &[Candidate]) -> Result<()> {
    // The rules above the current path, outermost first.
    let mut above: Vec<&Candidate> = Vec::new();
    for rivals in candidates.chunk_by(|a, b| same(&a.path, &b.path)) {
        while above.last().is_some_and(|outer| !within(&rivals[0].path, &outer.path)) {
            above.pop();
        }
        let around = above.last().map_or(Access::Protect, |outer| outer.access);
        let otherwise = rivals.iter().find(|c| !c.conditional).map_or(around, |c| c.access);
        let in_grant = above.iter().any(|outer| outer.access.is_writable());
        for candidate in rivals.iter().filter(|c| !c.conditional || otherwise == Access::Write) {
            // A protection that overrules a grant is kept, to show why the grant does not hold.
            let overrules = rivals.iter().any(|rival| rival.access != candidate.access);
            let is_idle = match candidate.access {
                Access::Scratch => false,
                Access::Protect => around == Access::Protect && (!overrules || !above.is_empty()),
                access => access == around,
            };
            match obstacle(plan, candidate, in_grant) {
                Some(why) if candidate.required => {
                    let Candidate { access, path, origin, .. } = candidate;
                    return Err(
                        refusal(*access, path, origin, why).with_kind(ErrorKind::Unenforceable)
                    );
                }
                Some(why) => {
                    let reason = why.split(';').next().unwrap_or(why);
                    if plan.unenforced.last().is_none_or(|last| last.path != candidate.path) {
                        plan.unenforced.push(candidate.unenforced(reason));
                    }
                    continue;
                }
                None if is_idle => {}
                None => {
                    above.push(candidate);
                    let (path, origin) = (candidate.path.clone(), candidate.origin.to_string());
                    let Candidate { access, object, .. } = *candidate;
                    plan.rules.push(Rule { path, access, origin, object });
                }
            }
            break;
        }
    }
    Ok(())
}

/// Why the plan's mode cannot enforce a rule, and what to do.
fn obstacle(plan: &Plan, rule: &Candidate, in_grant: bool) -> Option<&'static str> {
    let stream_stays_open = in_grant || !plan.mode.has_landlock();
    match (plan.platform, plan.mode, rule.access) {
        (Platform::MacOs, _, Access::Scratch) => {
            Some("macOS has no private mounts; grant the directory instead, or drop the rule")
        }
        (Platform::Linux, Mode::Landlock, Access::Protect) if in_grant => Some(
            "mode landlock cannot protect a path inside a writable tree; \
             use --mode full, or drop the rule",
        ),
        (Platform::Linux, Mode::Landlock, Access::Hide | Access::Scratch) => {
            Some("mode landlock cannot replace a path; use --mode full, or drop the rule")
        }
        (Platform::Linux, _, Access::Protect)
            if rule.object.kind.is_stream() && stream_stays_open && rule.origin.is_users() =>
        {
            Some("a read-only mount does not stop writes to a FIFO or device; use --hide")
        }
        _ => None,
    }
}

/// Refuses a grant that an earlier run could have redirected. A symlink in the root or in a
/// writable tree may lead only where the command could write anyway.
pub(super) fn check_links(plan: &Plan, candidates: &[Candidate]) -> Result<()> {
    let grants = || candidates.iter().filter(|candidate| candidate.access == Access::Write);
    if grants().all(|grant| grant.links.is_empty()) {
        return Ok(());
    }
    let mut trees: Vec<&Candidate> = grants().collect();
    trees.retain(|tree| tree.object.kind == Kind::Directory);
    let is_exposed = |link: &Path| {
        let is_tree = |path: &Path| trees.binary_search_by(|tree| order(&tree.path, path)).is_ok();
        link.ancestors().any(is_tree)
    };
    let (doubted, sound): (Vec<Candidate>, Vec<Candidate>) =
        candidates.iter().cloned().partition(|c| c.links.iter().any(|link| is_exposed(&link.path)));

    // What would hold without them, in the mode that enforces every rule.
    let mut without = Plan { platform: Platform::Other, ..plan.clone() };
    merge(&mut without, &sound)?;
    for grant in &doubted {
        let changes_nothing =
            without.rule_for(&grant.path).is_some_and(|rule| rule.access == Access::Write);
        let mut links = grant.links.iter().map(|link| link.path.as_path());
        if let Some(link) = links.find(|link| is_exposed(link) && !changes_nothing) {
            let why = format!(
                "it is reached through the symlink {}, which a confined command could have made, \
                 and lands outside what is writable there; if you mean that target, name it itself",
                quote(link)
            );
            return Err(refusal(Access::Write, &grant.path, &grant.origin, why));
        }
    }
    Ok(())
}
