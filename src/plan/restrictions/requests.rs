//! The restrictions that a flag, a policy or a preset asks for.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use super::collector::{Collector, Limit, Restriction};
use super::patterns;
use crate::boundary::{Creation, Kind, Object, Obstacle};
use crate::error::{Result, describe};
use crate::host::permissions::is_closed_for_good;
use crate::host::walk::{Reach, is_dot_dot_after_missing};
use crate::host::{Found, is_absent};
use crate::paths::same;
use crate::plan::SHARED_MEMORY;
use crate::plan::candidate::{Lookup, Outcome, Placeholder, Scope, refusal};
use crate::plan::grants::devices;
use crate::plan::spelling::{absent, is_surely_a_pattern, misspelling};
use crate::policy::{IfMissing, MOST_RULES, Naming, Need, Origin, Request};

pub(super) fn add(out: &mut Collector<'_>, requests: Vec<Request>) -> Result<()> {
    let mut room_for_matches = MOST_RULES;
    for Request { path, naming, access, origin, need, optional_while_empty } in requests {
        let Some(limit) = Limit::of(access) else { continue };
        let scope = match (limit, &naming) {
            // Only a flag or a policy that names a path may show it inside what is hidden.
            (Limit::Protect, _) if origin.rank() < Origin::Flag.rank() => Scope::WRITABLE,
            (_, Naming::Pattern { .. }) => Scope::VISIBLE,
            (Limit::Hide | Limit::Scratch, _) if !origin.is_users() => Scope::VISIBLE,
            _ => Scope::EVERYWHERE,
        };
        let rule = Restriction { limit, origin, need, scope };
        match naming {
            Naming::Literal(if_missing) => {
                add_path(out, &path, rule, if_missing, optional_while_empty)?
            }
            Naming::Pattern { except } => {
                room_for_matches -= patterns::add(out, &path, &except, &rule, room_for_matches)?;
            }
        }
    }
    Ok(())
}

fn add_path(
    out: &mut Collector<'_>,
    spelled: &Path,
    mut rule: Restriction,
    if_missing: IfMissing,
    optional_while_empty: bool,
) -> Result<()> {
    let (access, origin) = (rule.limit.access(), rule.origin.clone());
    let refuse = |why: &dyn Display| refusal(access, spelled, &origin, why);
    let absolute = out.site.anchor(spelled).map_err(|why| refuse(&why))?;
    let found = out.site.resolver.find(&absolute);
    let is_tools_directory =
        !origin.is_users() && rule.limit == Limit::Scratch && if_missing == IfMissing::Create;
    let is_directory_or_absent =
        found.as_ref().is_ok_and(|found| found.object.is_none_or(|it| it.kind == Kind::Directory));
    if is_tools_directory && !is_directory_or_absent && is_blocked_by_a_file(out, &absolute) {
        out.add(absolute, &rule, Lookup::Settled(Outcome::Skipped), &[]);
        return Ok(());
    }
    let found = match found {
        Ok(found) => found,
        Err(cause) if if_missing == IfMissing::Error => {
            return Err(refuse(&format_args!("{}; check the path", describe(&cause))));
        }
        // A file stands where a parent directory would be.
        Err(cause) if is_absent(&cause) && if_missing == IfMissing::Skip => {
            Found { path: absolute, ..Found::default() }
        }
        Err(cause) => {
            // `missing/../name` may be merely absent, which the user has allowed.
            if is_dot_dot_after_missing(&cause) && if_missing == IfMissing::Skip {
                rule.need = rule.need.min(Need::Wanted);
            }
            out.fail(&absolute, &rule, &cause);
            return Ok(());
        }
    };
    let Found { path, object, links, missing, .. } = found;
    let is_empty = || fs::read_dir(&path).is_ok_and(|mut all| all.next().is_none());
    if optional_while_empty && (object.is_none() || is_empty()) {
        rule.need = Need::Incidental;
    }

    // The part of the path that may be a mistaken pattern. For a placeholder, that is the part
    // that would be created.
    let doubtful: PathBuf = match (object, &if_missing) {
        (Some(_), _) => PathBuf::new(),
        (None, IfMissing::Skip) => spelled.to_owned(),
        (None, _) => path.iter().skip(path.iter().count() - missing).collect(),
    };
    let is_misspelt = origin.is_users() && misspelling(&doubtful, access).is_some();
    let advice = if is_misspelt { misspelling(spelled, access) } else { None };
    let mut lookup = match (object, if_missing) {
        (Some(object), _) => Lookup::Found(object),
        (None, IfMissing::Error) => return Err(refuse(&absent(spelled, &path, access, &origin))),
        (None, IfMissing::Skip) => Lookup::Settled(Outcome::Skipped),
        // Do not create a file named `*.env`: later launches would find it and stop warning.
        _ if advice.is_some() && is_surely_a_pattern(&doubtful) => {
            Lookup::Settled(Outcome::Skipped)
        }
        (None, IfMissing::Create) => placeholder(&path, missing, None, rule.need),
        (None, IfMissing::CreateFile(text)) => placeholder(&path, missing, Some(text), rule.need),
    };
    let is_created = matches!(lookup, Lookup::Placeholder(Placeholder::Possible(_)));
    if let Some(advice) = advice {
        let effect = if is_created { "guards no existing path" } else { "is skipped" };
        let why = format_args!("nothing has that very name, so the rule {effect}; {advice}");
        out.warn(refuse(&why).to_string());
    }
    if (object.is_some() || is_created)
        && let Some(why) = unsuitability(&rule, &path, object, &out.site.root)
    {
        if origin.is_users() {
            return Err(refuse(&format_args!("{}; {}", why.cause, why.remedy)));
        }
        lookup = Lookup::Unsuitable(why);
    }

    // People link a history file to /dev/null. The rule is for that link, not for the device.
    let is_systems = |link: &Path| link.starts_with("/dev") && !link.starts_with(SHARED_MEMORY);
    let leads_to_device =
        links.iter().any(|link| !is_systems(&link.path)) && devices::is_usable_by_default(&path);
    if leads_to_device && !access.is_writable() {
        out.protect_links(&links, &rule);
    } else {
        out.add(path, &rule, lookup, &links);
    }
    Ok(())
}

/// Whether a file that the command cannot remove from the host keeps `path` from being a directory.
fn is_blocked_by_a_file(out: &Collector<'_>, path: &Path) -> bool {
    let Ok(Reach { found, .. }) = out.site.resolver.reach(path) else { return false };
    let mut steps = found.links.iter().map(|link| &link.path).chain([&found.path]);
    found.object.is_some_and(|object| object.kind != Kind::Directory)
        && !steps.any(|step| out.grants.include(step))
}

/// For a path whose last `missing` names are absent. `content` is a file's, or `None` for a directory.
fn placeholder(path: &Path, missing: usize, content: Option<String>, need: Need) -> Lookup {
    let mut existing = path.ancestors().skip(missing).peekable();
    if existing.peek().is_some_and(|parent| is_closed_for_good(parent)) {
        return match existing.find(|place| !place.parent().is_some_and(is_closed_for_good)) {
            Some(movable) => {
                Lookup::Placeholder(Placeholder::ImpossibleBeneath(movable.to_owned()))
            }
            None => Lookup::Settled(Outcome::Skipped),
        };
    }
    let mode = if content.is_some() { 0o600 } else { 0o700 };
    let creation = Creation::like_parent(path.to_owned(), content, mode, need < Need::Required);
    Lookup::Placeholder(Placeholder::Possible(creation))
}

/// Why no mode could give this rule to this path.
fn unsuitability(
    rule: &Restriction,
    path: &Path,
    object: Option<Object>,
    root: &Path,
) -> Option<Obstacle> {
    let is_directory = object.is_none_or(|object| object.kind == Kind::Directory);
    let (is_top, is_users) = (path.parent().is_none(), rule.origin.is_users());
    let (cause, remedy) = match rule.limit {
        Limit::Scratch | Limit::Overlay if !is_directory => {
            ("it is not a directory", "name the directory that holds it")
        }
        Limit::Scratch | Limit::Hide if is_top => {
            ("that is too broad, as nothing could run", "name a directory")
        }
        Limit::Overlay if path == Path::new("/dev") => {
            ("no device works through an overlay", "name a directory beneath it")
        }
        Limit::Overlay if is_top && is_users => ("that is too broad", "name a directory"),
        Limit::Overlay if is_top => ("that is too broad", "set HOME to a directory of your own"),
        Limit::Scratch | Limit::Overlay if !is_users && same(path, root) => {
            ("it is the root, whose work would be lost", "use a directory beneath it as the root")
        }
        _ => return None,
    };
    Some(Obstacle::new(cause, remedy))
}
