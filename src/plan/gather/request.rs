//! Looking up one request: a flag, an entry of a policy, or a preset's rule.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use super::walk::has_no_way_back;
use super::{Found, Gatherer, belongs_to_another, can_write, devices, is_absent, patterns};
use crate::boundary::{Access, Creation, Kind, Object, Obstacle};
use crate::error::{Result, describe};
use crate::paths;
use crate::plan::SHARED_MEMORY;
use crate::plan::candidate::{Claim, Lookup, Scope, refusal};
use crate::policy::{IfMissing, Naming, Need, Origin, Request};
use crate::text::quote;

impl Gatherer {
    pub(in crate::plan) fn add(
        &mut self,
        Request { path, naming, access, origin, need }: Request,
    ) -> Result<()> {
        let scope = match access {
            // Only a flag or a policy that names a path may show it inside what is hidden.
            Access::Protect if origin.rank() < Origin::Flag.rank() => Scope::Writable,
            _ if naming == Naming::Pattern => Scope::Visible,
            // A built-in preset's own scratch space can hold the home directory that it overlays.
            Access::Overlay if !origin.is_users() => Scope::UnlessUserConceals,
            Access::Hide | Access::Scratch if !origin.is_users() => Scope::Visible,
            _ => Scope::Everywhere,
        };
        let claim = Claim { access, origin, need, scope };
        match naming {
            Naming::Literal(if_missing) => self.add_path(&path, claim, if_missing),
            Naming::Pattern => patterns::add(self, &path, &claim),
        }
    }

    /// A user's path made absolute, or why it cannot be.
    pub(super) fn anchor(&self, path: &Path) -> std::result::Result<PathBuf, &'static str> {
        if paths::climbs_out(path) && !path.starts_with("~") {
            return Err("it leads outside the root; give an absolute path");
        }
        paths::anchor(path, &self.root, self.home.as_deref())
    }

    fn add_path(&mut self, spelled: &Path, mut claim: Claim, if_missing: IfMissing) -> Result<()> {
        let (access, origin) = (claim.access, claim.origin.clone());
        let refuse = |why: &dyn Display| refusal(access, spelled, &origin, why);
        let absolute = self.anchor(spelled).map_err(|why| refuse(&why))?;
        let may_skip = match if_missing {
            IfMissing::Skip => true,
            IfMissing::Create | IfMissing::CreateFile(_) => !access.is_grant(),
            IfMissing::Error => false,
        };
        let Found { path, object, links, missing, retraced } = match self.resolver.find(&absolute) {
            Ok(found) => found,
            Err(cause) if !may_skip => {
                return Err(refuse(&format_args!("{}; check the path", describe(&cause))));
            }
            // A file stands where a parent directory would be.
            Err(cause) if is_absent(&cause) && if_missing == IfMissing::Skip => {
                Found { path: absolute, ..Found::default() }
            }
            Err(cause) if has_no_way_back(&cause) && access.is_grant() => {
                Found { path: absolute, ..Found::default() }
            }
            Err(cause) => {
                // Such a path can also be merely absent, which the user has allowed.
                if has_no_way_back(&cause) && if_missing == IfMissing::Skip {
                    claim.need = claim.need.min(Need::Wanted);
                }
                self.fail(absolute, claim, &cause);
                return Ok(());
            }
        };
        if access.is_grant() {
            self.suspect_retraced_links(retraced);
        }
        if claim.need == Need::RequiredUnlessEmpty {
            let is_empty = || fs::read_dir(&path).is_ok_and(|mut all| all.next().is_none());
            claim.need =
                if object.is_none() || is_empty() { Need::Incidental } else { Need::Required };
        }
        let to_create = |content: Option<String>| {
            let mode = if content.is_some() { 0o600 } else { 0o700 };
            match access.is_grant() {
                true => Lookup::ToCreate(Creation::private(path.clone(), content)),
                false => Lookup::CreateIfWritable(Creation::like_parent(
                    path.clone(),
                    content,
                    mode,
                    claim.need < Need::RequiredUnlessEmpty,
                )),
            }
        };
        // Where the rest is to be created, the directories that exist are meant as they are spelt.
        let doubtful: PathBuf = match (object, &if_missing) {
            (None, IfMissing::Skip) => spelled.to_owned(),
            (None, _) => path.iter().skip(path.iter().count() - missing).collect(),
            (Some(_), _) => PathBuf::new(),
        };
        let misspelt = misspelling(&doubtful, access)
            .and_then(|_| misspelling(spelled, access))
            .filter(|_| origin.is_users() && !access.is_grant());
        let lookup = match (object, if_missing) {
            (Some(object), IfMissing::Create)
                if access.is_grant() && object.kind != Kind::Directory =>
            {
                return Err(refuse(&"it exists and is not a directory; grant it as a file"));
            }
            (Some(object), _) => Lookup::Found(object),
            (None, IfMissing::Error) => return Err(refuse(&absent(spelled, &path, &claim))),
            // Such a placeholder would pass for the rule from then on. Brackets occur in real names.
            (None, _) if misspelt.is_some() && holds_any(&doubtful, b"*?{") => Lookup::Absent,
            (None, IfMissing::Create | IfMissing::CreateFile(_))
                if may_skip && path.ancestors().nth(missing).is_some_and(is_closed_for_good) =>
            {
                let can_move = |place: &&Path| !place.parent().is_some_and(is_closed_for_good);
                let movable = path.ancestors().skip(missing).find(can_move);
                movable.map_or(Lookup::Absent, |place| Lookup::AbsentUntilMoved(place.to_owned()))
            }
            (None, IfMissing::Create) => to_create(None),
            (None, IfMissing::CreateFile(text)) => to_create(Some(text)),
            (None, IfMissing::Skip) => Lookup::Absent,
        };
        if let Some(advice) = misspelt {
            let effect = match lookup {
                Lookup::CreateIfWritable(_) => "guards no existing path",
                _ => "is skipped",
            };
            let why = format_args!("nothing has that very name, so the rule {effect}; {advice}");
            self.warnings.push(refuse(&why).to_string());
        }
        let lookup = match self
            .unsuitability(&claim, &path, object)
            .filter(|_| !matches!(lookup, Lookup::Absent | Lookup::AbsentUntilMoved(_)))
        {
            Some(Obstacle { cause, remedy }) if access.is_grant() || origin.is_users() => {
                return Err(refuse(&format_args!("{cause}; {remedy}")));
            }
            Some(obstacle) => Lookup::Unsuitable(obstacle),
            None => lookup,
        };
        // People link a history file to /dev/null. The rule is for that link, not for the device.
        let is_systems = |link: &Path| link.starts_with("/dev") && !link.starts_with(SHARED_MEMORY);
        let leads_to_device = links.iter().any(|link| !is_systems(&link.path))
            && devices::is_usable_by_default(&path);
        if leads_to_device && !access.is_writable() {
            self.protect_links(&links, &claim);
        } else {
            self.push(path, claim, lookup, links);
        }
        Ok(())
    }

    /// Why no mode could give this rule to this path.
    fn unsuitability(
        &self,
        claim: &Claim,
        path: &Path,
        object: Option<Object>,
    ) -> Option<Obstacle> {
        let is_directory = object.is_none_or(|object| object.kind == Kind::Directory);
        let (cause, remedy) = match claim.access {
            Access::Write => {
                let what = self.homes.opened_by(path, object)?;
                let cause = format!("that is too broad, as it would open {what}");
                return Some(Obstacle::new(cause, "name the directory it needs"));
            }
            Access::Scratch | Access::Overlay if !is_directory => {
                ("it is not a directory", "name the directory that holds it")
            }
            Access::Scratch | Access::Hide if path.parent().is_none() => {
                ("that is too broad, as nothing could run", "name a directory")
            }
            Access::Overlay if path == Path::new("/dev") => {
                ("no device works through an overlay", "name a directory beneath it")
            }
            Access::Overlay if path.parent().is_none() && !claim.origin.is_users() => {
                ("that is too broad", "set HOME to a directory of your own")
            }
            Access::Overlay if path.parent().is_none() => ("that is too broad", "name a directory"),
            Access::Scratch | Access::Overlay
                if !claim.origin.is_users() && paths::same(path, &self.root) =>
            {
                (
                    "it is the root, whose work would be lost",
                    "use a directory beneath it as the root",
                )
            }
            Access::Scratch | Access::Overlay | Access::Protect | Access::Hide => return None,
        };
        Some(Obstacle::new(cause, remedy))
    }
}

/// Whether the command can neither write in a directory nor change its mode.
fn is_closed_for_good(directory: &Path) -> bool {
    !can_write(directory) && belongs_to_another(directory)
}

pub(super) fn holds_any(path: &Path, characters: &[u8]) -> bool {
    path.as_os_str().as_encoded_bytes().iter().any(|byte| characters.contains(byte))
}

/// What to write instead, if a path or pattern is spelt in a way that only a shell would expand.
pub(super) fn unexpanded(path: &Path) -> Option<&'static str> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let has_user = bytes.starts_with(b"~") && !path.starts_with("~");
    if bytes.contains(&b'$') || has_user {
        return Some("let the shell expand the variable, or write ~/ for the home directory");
    }
    let has_list = bytes.contains(&b'{') && bytes.contains(&b',');
    has_list.then_some("{a,b} is not expanded, so give each one")
}

/// What to write instead, if a literal path that names nothing was likely meant to be expanded.
fn misspelling(path: &Path, access: Access) -> Option<&'static str> {
    if let Some(advice) = unexpanded(path) {
        return Some(advice);
    }
    holds_any(path, b"*?[").then_some(match access {
        Access::Protect => "for a pattern, use --protect-glob or {\"glob\": PATTERN}",
        Access::Hide => "for a pattern, use --hide-glob or {\"glob\": PATTERN}",
        Access::Write | Access::Overlay | Access::Scratch => {
            "it takes no wildcard, so name each path"
        }
    })
}

fn absent(spelled: &Path, path: &Path, claim: &Claim) -> String {
    let remedy =
        misspelling(spelled, claim.access).unwrap_or(match (&claim.origin, claim.access) {
            (Origin::Flag, Access::Write) => "use --write-new to create it, or add --skip-missing",
            (Origin::Flag, _) => "create it first, or add --skip-missing",
            _ => "create it first, or set \"if_missing\"",
        });
    format!("{} does not exist; {remedy}", quote(path))
}
