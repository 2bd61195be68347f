//! Named sets of rules: the built-in ones, those that policy files define, and the user's own.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::json::{self, Section, SectionKind};
use super::{Origin, OwnPresets, PolicyFile};
use crate::error::{Error, Result, error};
use crate::text::{nearest, quote};

macro_rules! files {
    ($ending:literal: $($name:literal)*) => {
        &[$(($name, include_str!(concat!("presets/", $name, $ending)))),*]
    };
}

/// Each name with its text, which is parsed only when it is asked for.
const BUILT_IN: &[(&str, &str)] = files!(".json":
    "git" "git-strict" "cargo" "npm" "pip" "uv" "go" "gpu"
    "codex" "opencode" "claude" "gemini" "copilot" "aider"
    "throwaway" "unattended"
    "github-actions"
    "pnpm" "yarn" "bun" "poetry" "pre-commit" "maven" "gradle" "ccache"
);

/// The presets whose grants are caches of downloads and builds.
pub(crate) const TOOLCHAINS: [&str; 13] = [
    "cargo",
    "npm",
    "pip",
    "uv",
    "go",
    "pnpm",
    "yarn",
    "bun",
    "poetry",
    "pre-commit",
    "maven",
    "gradle",
    "ccache",
];

/// Entries and variables that a built-in preset has on macOS only. Such a variable replaces one
/// of its name.
const ON_MACOS: &[(&str, &str)] =
    files!(".macos.json": "pip" "uv" "go" "claude" "copilot" "pnpm" "yarn" "poetry" "ccache");

pub(crate) struct Preset<'a> {
    pub(crate) name: &'a str,
    pub(crate) section: Cow<'a, Section>,
    pub(crate) origin: Origin,
    /// Where it is defined, unless it is built in.
    pub(crate) file: Option<&'a PolicyFile>,
}

/// Who names a preset. A built-in preset can name only built-in presets. A policy can also name the
/// presets that policies define. The user can name any preset.
#[derive(Clone, Copy, PartialEq)]
enum NamedBy {
    BuiltIn,
    Policy,
    /// A flag, or one of the user's own presets.
    User,
}

/// Every preset that can be named.
pub(crate) struct AvailablePresets<'a> {
    defined: BTreeMap<&'a str, (&'a Section, &'a PolicyFile)>,
    own: Option<&'a OwnPresets>,
}

impl<'a> AvailablePresets<'a> {
    pub(crate) fn new(files: &'a [PolicyFile]) -> Result<Self> {
        let mut defined = BTreeMap::new();
        for file in files {
            for (name, section) in &file.content.presets {
                if let Some((_, first)) = defined.insert(name.as_str(), (section, file)) {
                    let (name, first, second) =
                        (quote(name), quote(&first.path), quote(&file.path));
                    return Err(error!(
                        Policy,
                        "the preset {name} is defined twice, in {first} and in {second}; keep one"
                    ));
                }
            }
        }
        Ok(Self { defined, own: None })
    }

    /// Adds the user's own presets, which only a flag and their own `use` can name.
    pub(crate) fn with_own(self, own: &'a OwnPresets) -> Self {
        Self { own: Some(own), ..self }
    }

    /// The built-in names, then the users'.
    pub(crate) fn names(&self) -> impl Iterator<Item = &'a str> {
        let own = self.own_presets().map(|(name, ..)| name);
        let users: BTreeSet<&str> = self.defined.keys().copied().chain(own).collect();
        let mut names: Vec<&str> = BUILT_IN.iter().map(|(name, _)| *name).collect();
        names.retain(|name| !users.contains(name));
        names.into_iter().chain(users)
    }

    fn own_presets(&self) -> impl Iterator<Item = (&'a str, &'a Section, &'a PolicyFile)> {
        self.own.into_iter().flat_map(|own| &own.files).flat_map(|file| {
            file.content.presets.iter().map(move |(name, section)| (name.as_str(), section, file))
        })
    }

    /// The preset that a flag means by a name.
    pub(crate) fn get(&self, wanted: &str) -> Result<Preset<'a>> {
        self.find(wanted, NamedBy::User)
    }

    /// A user's preset replaces a built-in one of its name, so a new built-in breaks no policy.
    fn find(&self, wanted: &str, by: NamedBy) -> Result<Preset<'a>> {
        let defined =
            self.defined.get_key_value(wanted).map(|(&name, &(it, file))| (name, it, file));
        let found = match by {
            NamedBy::BuiltIn => None,
            NamedBy::Policy => defined,
            NamedBy::User => defined.or_else(|| self.own_presets().find(|it| it.0 == wanted)),
        };
        let Some((name, section, file)) = found else { return self.built_in(wanted, by) };
        let origin = Origin::Preset(format!("preset {}", quote(name)).into());
        Ok(Preset { name, section: Cow::Borrowed(section), origin, file: Some(file) })
    }

    #[cold]
    fn unknown(&self, wanted: &str, by: NamedBy) -> Error {
        let own = self.own.and_then(|own| own.names().ok()).unwrap_or_default();
        let name = quote(wanted);
        if own.contains(wanted) && by == NamedBy::Policy {
            return error!(
                Policy,
                "a policy cannot use {name}, which is a preset of your own; give --preset {name}, \
                 or define it in the policy"
            );
        }
        let mut known: Vec<&str> = self.names().collect();
        known.extend(own.iter().map(String::as_str));
        let near =
            nearest(wanted, known).map(|near| format!("the nearest is {}, and ", quote(near)));
        let near = near.unwrap_or_default();
        let refusal = error!(Policy, "unknown preset {name}; {near}--list-presets shows them all");
        match self.own.and_then(|own| own.path_of(wanted)) {
            _ if by != NamedBy::User => refusal,
            _ if wanted.ends_with(".json") => {
                refusal.and("name a preset without .json, or load a file with --policy")
            }
            Some(path) => {
                refusal.and(format_args!("a preset of your own would be {}", quote(&path)))
            }
            None => refusal,
        }
    }

    fn built_in(&self, wanted: &str, by: NamedBy) -> Result<Preset<'a>> {
        let Some(&(name, text)) = BUILT_IN.iter().find(|(name, _)| *name == wanted) else {
            return Err(self.unknown(wanted, by));
        };
        let mut section = parse(name, text)?;
        if cfg!(target_os = "macos")
            && let Some((_, text)) = ON_MACOS.iter().find(|(other, _)| *other == name)
        {
            let more = parse(name, text)?;
            section.entries.extend(more.entries);
            section.env.retain(|(name, _)| more.env.iter().all(|(other, _)| name != other));
            section.env.extend(more.env);
        }
        let origin = Origin::BuiltIn(format!("preset {name}").into());
        Ok(Preset { name, section: Cow::Owned(section), origin, file: None })
    }

    /// The named presets and those that they use, each once, in the order of their names. What a
    /// built-in preset uses is built in too, whatever a policy defines under that name.
    pub(crate) fn closure(
        &self,
        by_policies: &[&String],
        by_flags: &[String],
    ) -> Result<Vec<Preset<'a>>> {
        let by_policies = by_policies.iter().map(|name| self.find(name, NamedBy::Policy));
        let named = by_policies.chain(by_flags.iter().map(|name| self.get(name)));
        let mut pending = named.collect::<Result<Vec<_>>>()?;
        let (mut found, mut seen): (Vec<Preset<'a>>, BTreeSet<Origin>) = Default::default();
        while let Some(preset) = pending.pop() {
            if !seen.insert(preset.origin.clone()) {
                continue;
            }
            for name in &preset.section.uses {
                let by = match preset.file {
                    None => NamedBy::BuiltIn,
                    Some(file) if !file.is_own_preset => NamedBy::Policy,
                    // So that `claude.json` can add to the built-in `claude`.
                    Some(_) if name == preset.name && is_built_in(name) => NamedBy::BuiltIn,
                    Some(_) => NamedBy::User,
                };
                pending.push(self.find(name, by)?);
            }
            found.push(preset);
        }
        found.sort_by(|a, b| (a.name, &a.origin).cmp(&(b.name, &b.origin)));
        Ok(found)
    }
}

fn parse(name: &str, text: &str) -> Result<Section> {
    json::parse_as(SectionKind::BuiltIn, text)
        .map_err(|cause| error!(Policy, "the built-in preset {name} is broken: {cause}"))
}

pub(super) fn is_built_in(name: &str) -> bool {
    BUILT_IN.iter().any(|(known, _)| *known == name)
}

#[cfg(test)]
mod tests {
    use super::{BUILT_IN, ON_MACOS, is_built_in, parse};

    #[test]
    fn every_built_in_file_parses_and_uses_only_built_ins() {
        for (name, text) in BUILT_IN.iter().chain(ON_MACOS) {
            let section = parse(name, text).unwrap();
            assert!(is_built_in(name) && section.uses.iter().all(|used| is_built_in(used)));
        }
    }
}
