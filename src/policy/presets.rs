//! Named sets of rules: the built-in ones, and those that policy files define.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::json::{self, Level, Section};
use super::{Origin, PolicyFile};
use crate::error::{Result, error};
use crate::text::{nearest, quote};

macro_rules! built_in {
    ($($name:literal)+) => {
        [$(($name, include_str!(concat!("presets/", $name, ".json")))),+]
    };
}

/// Each is parsed only when it is asked for. The rules of `git`, `git-strict` and `gpu` depend on
/// the host, so the plan computes them and their files hold only a description.
const BUILT_IN: [(&str, &str); 14] = built_in!(
    "git" "git-strict" "cargo" "npm" "pip" "uv" "go" "gpu"
    "codex" "opencode" "claude" "gemini" "copilot" "aider"
);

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
        if let Some((&name, &(section, file))) = self.defined.get_key_value(wanted) {
            let origin = Origin::Preset(quote(name).to_string().into());
            return Ok(Preset { name, section: Cow::Borrowed(section), origin, file: Some(file) });
        }
        let Some(&(name, text)) = BUILT_IN.iter().find(|(name, _)| *name == wanted) else {
            let (near, wanted) = (nearest(wanted, self.names()).unwrap_or(""), quote(wanted));
            let near = quote(near);
            return Err(error!(
                Policy,
                "unknown preset {wanted}; the nearest is {near}, and --list-presets shows them all"
            ));
        };
        let section = json::parse_as(Level::Preset, text)
            .map_err(|cause| error!(Policy, "the built-in preset {name} is broken: {cause}"))?;
        Ok(Preset { name, section: Cow::Owned(section), origin: Origin::BuiltIn(name), file: None })
    }

    /// The named presets and those that they use, each once, in the order of their names.
    pub(crate) fn closure(&self, mut names: Vec<String>) -> Result<Vec<Preset<'a>>> {
        let mut found: BTreeMap<String, Preset<'a>> = BTreeMap::new();
        while let Some(name) = names.pop() {
            if let Entry::Vacant(slot) = found.entry(name) {
                let preset = self.get(slot.key())?;
                names.extend(slot.insert(preset).section.uses.iter().cloned());
            }
        }
        Ok(found.into_values().collect())
    }
}

pub(super) fn is_built_in(name: &str) -> bool {
    BUILT_IN.iter().any(|(known, _)| *known == name)
}
