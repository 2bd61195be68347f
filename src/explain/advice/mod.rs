//! The line of options that would allow the refused writes, and is safe to paste unread.
//!
//! Where granting a write and discarding it could both do harm, a message says why nothing is
//! suggested. Each option is resolved before it is suggested.

mod places;
mod remedy;
mod suggestion;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use self::places::Area;
use self::remedy::{Adviser, TOO_BROAD, WhyNone, resolve_with};
use self::suggestion::Suggestion;
use super::judge::Denial;
use crate::plan::Plan;
use crate::policy::Policy;
use crate::text::quote;

/// With more options than this, grants in one directory become a grant of it, where that is safe.
const MOST_FLAGS: usize = 8;

const WOULD_LOSE_WORK: WhyNone = WhyNone::Risk(
    "a grant could open keys, settings or other programs' files, and an overlay would also lose \
     a write to your own files",
);

/// The messages for the end of the report. The caller must have one thread.
pub(super) fn advise(policy: &Policy, plan: &Plan, denials: &[Denial]) -> Vec<String> {
    if denials.is_empty() {
        return Vec::new();
    }
    let mut adviser = Adviser::new(policy, plan);
    let remedies = Vec::from_iter(denials.iter().map(|denial| (denial, adviser.remedy(denial))));
    let work = remedies.iter().filter(|(_, remedy)| matches!(remedy, Err(WhyNone::Work(_))));
    let work: Vec<&Path> = work.map(|(denial, _)| denial.path.as_path()).collect();

    let mut flags: BTreeMap<Suggestion, Vec<&Denial>> = BTreeMap::new();
    let mut withheld: BTreeMap<WhyNone, Vec<&Denial>> = BTreeMap::new();
    for (denial, remedy) in remedies {
        match remedy {
            Ok(flag) => flags.entry(flag).or_default().push(denial),
            Err(reason) => withheld.entry(reason).or_default().push(denial),
        }
    }
    merge_grants(&mut adviser, &mut flags);

    // The line is resolved option by option, and leaves out those that an earlier one covers.
    let (mut so_far, mut line) = ((policy.clone(), plan.clone()), Vec::new());
    for (flag, denials) in flags {
        let opens = |plan: &Plan| flag.path().map(|path| plan.verdict(path).is_writable());
        if opens(&so_far.1) == Some(true) {
            continue;
        } else if flag.discards_writes() && work.iter().any(|it| adviser.would_take(&flag, it)) {
            withheld.entry(WOULD_LOSE_WORK).or_default().extend(denials);
        } else if let Some(longer) = resolve_with(&flag, &so_far.0, plan)
            && opens(&longer.1) != Some(false)
        {
            so_far = longer;
            line.push(flag);
        } else {
            withheld.entry(TOO_BROAD).or_default().extend(denials);
        }
    }

    let mut messages = Vec::from_iter(withheld.iter().map(|(why, all)| say(&adviser, *why, all)));
    let is_work =
        |flag: &Suggestion| flag.path().map(|it| adviser.places.of(it)) == Some(Area::Personal);
    if withheld.is_empty()
        && !line.iter().all(Suggestion::discards_writes)
        && !line.iter().any(is_work)
        && denials.iter().all(|denial| adviser.would_take(&Suggestion::Throwaway, &denial.path))
    {
        messages.push("to let them succeed and discard them, add: --preset throwaway".into());
    }
    if line.iter().any(Suggestion::discards_writes) {
        let text = "writes under --overlay, --scratch or --preset throwaway succeed, and are \
                    discarded when the command ends";
        messages.push(text.into());
    }
    if !line.is_empty() {
        let words = Vec::from_iter(line.iter().map(Suggestion::to_string));
        messages.push(format!("to allow them, add: {}", words.join(" ")));
    }
    messages
}

/// Shortens the line with grants of directories that hold several others, deepest first.
fn merge_grants(adviser: &mut Adviser<'_>, flags: &mut BTreeMap<Suggestion, Vec<&Denial>>) {
    let grants = flags.keys().filter(|flag| !flag.discards_writes()).filter_map(Suggestion::path);
    let holders = grants.flat_map(|path| path.ancestors().skip(1));
    // A directory at the top of the file system belongs to no one program.
    let holders = holders.filter(|path| path.iter().count() > 2).map(Path::to_owned);
    for holder in BTreeSet::from_iter(holders).into_iter().rev() {
        let beneath =
            flags.range(Suggestion::Grant(holder.clone())..Suggestion::Throwaway).map(|it| it.0);
        let held = beneath.take_while(|flag| flag.path().is_some_and(|it| it.starts_with(&holder)));
        let held: Vec<Suggestion> = held.cloned().collect();
        if flags.len() > MOST_FLAGS && held.len() > 1 && adviser.is_safe_to_grant(&holder) {
            let denials = held.iter().filter_map(|flag| flags.remove(flag)).flatten().collect();
            flags.insert(Suggestion::Grant(holder), denials);
        }
    }
}

/// Why nothing is suggested for these writes, and what the user can still do about the first.
fn say(adviser: &Adviser<'_>, reason: WhyNone, denials: &[&Denial]) -> String {
    let (path, target) = (quote(&denials[0].path), adviser.target(denials[0]));
    let more =
        if denials.len() > 1 { format!(" and {} more", denials.len() - 1) } else { "".into() };
    let start = format!("no option is suggested for {path}{more}");
    match reason {
        WhyNone::Closed(why) => format!("{start}: {why}"),
        WhyNone::Work(why) | WhyNone::Risk(why) => {
            if adviser.places.holds_home(target) || target.starts_with("/proc") {
                return format!("{start}: {why}; point the program, or HOME, into the root");
            }
            format!(
                "{start}: {why}; if the command should change it, add {}",
                Suggestion::Grant(target.into())
            )
        }
    }
}
