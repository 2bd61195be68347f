//! The decision to launch: only after canaries have shown that the profile holds.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use super::profile::Profile;
use crate::boundary::canary::{CanarySite, Effect};
use crate::boundary::{Access, Kind, Rule, Spec, Target};
use crate::error::{Result, Step, error};
use crate::paths::order;
use crate::text::printable;

/// Runs the canaries under the plan's profile, with one part of their site granted besides.
/// `launcher` runs our binary with the given arguments under a profile, and gives its stderr.
pub(super) fn prove(
    spec: &Spec,
    launcher: impl FnOnce(&Profile, &[OsString]) -> io::Result<String>,
) -> Result<()> {
    // The site must lie outside every rule, so that the profile's default is what refuses there.
    let is_outside = |place: &Path| spec.rule_for(place).is_none();
    CanarySite::control(is_outside)?;
    let mut site = CanarySite::new(is_outside)?;
    let protected = site.granted.join("protected");
    let mut expected = vec![
        (CanarySite::OUTSIDE, Effect::Refused, "outside the root"),
        (site.add(protected.clone())?, Effect::Refused, "in a protected directory"),
        (CanarySite::INSIDE, Effect::Allowed, "in a granted directory"),
    ];
    // A root that we cannot write even now has no write to show.
    if let Some(area) = spec.writable_in_root().and_then(|root| site.private(root).ok()) {
        expected.push((site.add(area)?, Effect::Allowed, "in the root"));
    }

    let mut trial = spec.clone();
    trial
        .rules
        .extend([rule(site.granted.clone(), Access::Write), rule(protected, Access::Protect)]);
    trial.rules.sort_by(|a, b| order(&a.path, &b.path));
    let said = launcher(&Profile::new(&trial), &site.arguments()).step("run sandbox-exec")?;
    if !site.was_visited() {
        return Err(error!(
            Unavailable,
            "the canaries did not run under sandbox-exec ({}); Seatbelt does not nest, so start \
             from outside any sandbox, and do not hide inbounds itself",
            printable(said.trim())
        ));
    }
    for (area, outcome, place) in expected {
        if let Some(kind) = site.surprise(area, outcome) {
            let (kind, fault) =
                (kind.name(), if outcome == Effect::Refused { "got through" } else { "failed" });
            return Err(error!(
                Unavailable,
                "the Seatbelt profile does not hold here: the {kind} canary {fault} {place}; \
                 use Linux, and report this with the version of macOS"
            ));
        }
    }
    Ok(())
}

fn rule(path: PathBuf, access: Access) -> Rule {
    Rule { path, access, origin: "default".to_owned(), target: Target::ToCreate(Kind::Directory) }
}
