//! Named sets of rules: the built-in ones, and those that policy files define.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::json::{self, Section, SectionKind};
use super::{Origin, PolicyFile};
use crate::error::{Result, error};
use crate::text::{nearest, quote};

macro_rules! files {
    ($ending:literal: $($name:literal)*) => {
        &[$(($name, include_str!(concat!("presets/", $name, $ending)))),*]
    };
}

/// Each name with its text, which is parsed only when it is asked for. A new one goes at the end,
/// since `is_reserved` counts from the start.
const BUILT_IN: &[(&str, &str)] = files!(".json":
    "git" "git-strict" "cargo" "npm" "pip" "uv" "go" "gpu"
    "codex" "opencode" "claude" "gemini" "copilot" "aider"
    "throwaway" "unattended"
    "github-actions"
    "pnpm" "yarn" "poetry" "pre-commit" "maven" "gradle" "ccache"
);

/// Entries and variables that a built-in preset has on macOS only. Such a variable replaces one
/// of its name.
const ON_MACOS: &[(&str, &str)] =
    files!(".macos.json": "pip" "go" "claude" "copilot" "pnpm" "yarn" "poetry" "ccache");

pub(crate) struct Preset<'a> {
    pub(crate) name: &'a str,
    pub(crate) section: Cow<'a, Section>,
    pub(crate) origin: Origin,
    /// Where it is defined, unless it is built in.
    pub(crate) file: Option<&'a PolicyFile>,
}

/// Every preset that a set of policy files can name.
pub(crate) struct Catalogue<'a> {
    defined: BTreeMap<&'a str, (&'a Section, &'a PolicyFile)>,
}

impl<'a> Catalogue<'a> {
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
        Ok(Self { defined })
    }

    /// The built-in names, then the users'.
    pub(crate) fn names(&self) -> impl Iterator<Item = &'a str> {
        let built_in = BUILT_IN.iter().map(|(name, _)| *name);
        let kept = built_in.filter(|name| !self.defined.contains_key(name));
        kept.chain(self.defined.keys().copied())
    }

    /// A user's preset replaces a built-in one of its name, so a new built-in breaks no policy.
    pub(crate) fn get(&self, wanted: &str) -> Result<Preset<'a>> {
        let Some((&name, &(section, file))) = self.defined.get_key_value(wanted) else {
            return self.built_in(wanted);
        };
        let origin = Origin::Preset(format!("preset {}", quote(name)).into());
        Ok(Preset { name, section: Cow::Borrowed(section), origin, file: Some(file) })
    }

    fn built_in(&self, wanted: &str) -> Result<Preset<'a>> {
        let Some(&(name, text)) = BUILT_IN.iter().find(|(name, _)| *name == wanted) else {
            let (near, wanted) = (nearest(wanted, self.names()).unwrap_or(""), quote(wanted));
            let near = quote(near);
            return Err(error!(
                Policy,
                "unknown preset {wanted}; the nearest is {near}, and --list-presets shows them all"
            ));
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
    pub(crate) fn closure(&self, names: &[&String]) -> Result<Vec<Preset<'a>>> {
        let mut pending = names.iter().map(|name| self.get(name)).collect::<Result<Vec<_>>>()?;
        let (mut found, mut seen): (Vec<Preset<'a>>, BTreeSet<Origin>) = Default::default();
        while let Some(preset) = pending.pop() {
            if !seen.insert(preset.origin.clone()) {
                continue;
            }
            for name in &preset.section.uses {
                pending.push(preset.file.map_or_else(|| self.built_in(name), |_| self.get(name))?);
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

/// Whether a policy that defines `name` could take a restriction away by doing so, and is refused
/// for that where it cannot be protected. These are the first release's names. Adding a later one
/// would get a policy refused that had chosen the name first.
pub(super) fn is_reserved(name: &str) -> bool {
    const FIRST_RELEASE: usize = 14;
    BUILT_IN[..FIRST_RELEASE].iter().any(|(known, _)| *known == name)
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
