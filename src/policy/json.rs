//! The policy format. The visitors are written out because derived ones accept arrays for
//! objects, and maps keep the last of two equal keys.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::rule::{Computed, IfMissing, Naming, Need};
use super::{duration, source, variables};
use crate::boundary::{Access, Isolation};
use crate::text::nearest;

const VERSION: u64 = 1;
const RULE_KEYS: [&str; 14] = [
    "use",
    "write",
    "protect",
    "hide",
    "scratch",
    "overlay",
    "isolate",
    "seccomp",
    "env",
    "kill_leftovers",
    "snapshot",
    "watch",
    "checkpoint_every",
    "timeout",
];
const ENTRY_KEYS: [&str; 5] = ["path", "if_missing", "content", "glob", "except"];
const IF_MISSING: [&str; 4] = ["error", "skip", "create", "create_file"];

/// A whole policy, a preset or a project. `SectionKind` says which keys each may have.
#[derive(Clone, Debug, Default)]
pub(crate) struct Section {
    pub(crate) uses: Vec<String>,
    pub(crate) entries: Vec<PolicyEntry>,
    pub(crate) isolate: Vec<Isolation>,
    pub(crate) seccomp: bool,
    /// Each variable's name, and its value or `None` to remove it.
    pub(crate) env: Vec<(String, Option<String>)>,
    pub(crate) kill_leftovers: bool,
    pub(crate) snapshot: Option<String>,
    pub(crate) watch: bool,
    /// `Some(None)` asks for no checkpoints.
    pub(crate) checkpoint_every: Option<Option<Duration>>,
    pub(crate) timeout: Option<Duration>,
    /// A built-in preset's parts that depend on the host.
    pub(crate) computed: Vec<Computed>,
    /// What a built-in preset's rules need.
    pub(crate) need: Option<Need>,
    pub(crate) presets: Vec<(String, Section)>,
    pub(crate) projects: Vec<(String, Section)>,
    pub(crate) description: String,
    pub(crate) supports_containment: Option<bool>,
    pub(crate) contain_writes: Option<Value>,
    pub(crate) worktrees: Option<bool>,
}

impl Section {
    pub(crate) fn opts_out(&self) -> bool {
        self.contain_writes == Some(Value::Bool(false))
    }

    /// Whether it forbids something that a launch without it would allow.
    pub(crate) fn restricts(&self) -> bool {
        self.entries.iter().any(|entry| !entry.access.is_grant())
            || self.env.iter().any(|(_, value)| value.is_none())
            || !self.isolate.is_empty()
            || self.seccomp
            || self.kill_leftovers
            || self.timeout.is_some()
    }

    /// Whether it can grant a path, create a file on the host or change the command's variables.
    pub(crate) fn grants(&self) -> bool {
        let grants = |entry: &PolicyEntry| {
            entry.access.is_grant()
                || matches!(
                    entry.naming,
                    Naming::Literal(IfMissing::Create | IfMissing::CreateFile(_))
                )
        };
        self.entries.iter().any(grants) || self.snapshot.is_some() || !self.env.is_empty()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct PolicyEntry {
    pub(crate) access: Access,
    pub(crate) path: String,
    pub(crate) naming: Naming,
    /// Only a built-in preset can set it. See `Request::optional_while_empty`.
    pub(crate) required_unless_empty: bool,
}

/// An error starts with its line and column.
pub(crate) fn parse(kind: SectionKind, bytes: &[u8]) -> Result<Section, String> {
    let text = source::decode(bytes)?;
    parse_as(kind, &text).map_err(|error| {
        // A later format's version explains its unknown keys, wherever in the file it stands.
        #[derive(Deserialize)]
        struct Versioned {
            #[serde(rename = "version")]
            _version: Version,
        }
        let newer = serde_json::from_str::<Versioned>(&text).err();
        let newer = newer.filter(|other| other.to_string().starts_with(UNKNOWN_VERSION));
        source::locate(&text, &newer.unwrap_or(error))
    })
}

pub(super) fn parse_as(level: SectionKind, text: &str) -> serde_json::Result<Section> {
    let mut parser = serde_json::Deserializer::from_str(text);
    let section = Any(level).deserialize(&mut parser)?;
    parser.end().map(|()| section)
}

/// Lets a visitor serve as the seed of a value.
struct Any<V>(V);

impl<'de, V: Visitor<'de>> DeserializeSeed<'de> for Any<V> {
    type Value = V::Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<V::Value, D::Error> {
        from.deserialize_any(self.0)
    }
}

const UNKNOWN_VERSION: &str = "unknown version";

struct Version;

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            value if value.as_f64() == Some(VERSION as f64) => Ok(Self),
            value => Err(D::Error::custom(format_args!(
                "{UNKNOWN_VERSION} {value}; this release reads the number {VERSION}"
            ))),
        }
    }
}

/// The index of `word` in `known`, or an error that names the nearest.
fn pick<E: de::Error>(what: &str, word: &str, known: &[&str]) -> Result<usize, E> {
    known.iter().position(|name| *name == word).ok_or_else(|| {
        let hint = match word {
            "contain_writes" | "worktrees" => "it belongs to an entry of \"projects\"".to_owned(),
            "supports_containment" => "it belongs to an entry of \"presets\"".to_owned(),
            "$schema" | "version" | "presets" | "projects" => {
                "it belongs at the top of a policy, and not in a preset or a project".to_owned()
            }
            "write-new" | "write_new" => {
                r#"add {"path": DIR, "if_missing": "create"} to the list "write""#.to_owned()
            }
            "root" | "mode" => format!("give --{word} on the command line"),
            _ => match nearest(word, known.iter().copied()) {
                Some(near) => format!("the nearest is {near:?}"),
                None => format!("give one of {}", known.join(", ")),
            },
        };
        E::custom(format_args!("unknown {what} {word:?}; {hint}"))
    })
}

/// An object's next key, which must not have come before.
fn next_key<'de, A: MapAccess<'de>>(
    map: &mut A,
    seen: &mut BTreeSet<String>,
) -> Result<Option<String>, A::Error> {
    match map.next_key::<String>()? {
        Some(key) if !seen.insert(key.clone()) => {
            Err(A::Error::custom(format_args!("the key {key:?} is repeated; join the two")))
        }
        key => Ok(key),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SectionKind {
    Top,
    Preset,
    /// A preset with a few more keys, which are no part of the public format.
    BuiltIn,
    Project,
}

impl SectionKind {
    fn keys(self) -> Vec<&'static str> {
        let own: &[&str] = match self {
            Self::Top => &["$schema", "version", "presets", "projects"],
            Self::Preset => &["description", "supports_containment"],
            Self::BuiltIn => &["description", "computed", "need"],
            Self::Project => &["contain_writes", "worktrees"],
        };
        [own, &RULE_KEYS].concat()
    }
}

impl<'de> Visitor<'de> for SectionKind {
    type Value = Section;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object, in braces")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Section, A::Error> {
        let (mut section, mut seen, keys) = (Section::default(), BTreeSet::new(), self.keys());
        while let Some(key) = next_key(&mut map, &mut seen)? {
            pick("key", &key, &keys)?;
            let mut add = |map: &mut A, access: Access| {
                let entries = map.next_value_seed(Any(List(EntryOf(access, self))))?;
                section.entries.extend(entries);
                Ok(())
            };
            match key.as_str() {
                "write" => add(&mut map, Access::Write)?,
                "protect" => add(&mut map, Access::Protect)?,
                "hide" => add(&mut map, Access::Hide)?,
                "scratch" => add(&mut map, Access::Scratch)?,
                "overlay" => add(&mut map, Access::Overlay)?,
                "env" => section.env = map.next_value_seed(Any(Variables))?,
                "kill_leftovers" => section.kill_leftovers = map.next_value()?,
                "snapshot" => {
                    let path: String = map.next_value()?;
                    variables::check(&path).map_err(A::Error::custom)?;
                    section.snapshot = Some(path);
                }
                "watch" => section.watch = map.next_value()?,
                "checkpoint_every" => {
                    let interval = duration::parse_interval(&map.next_value::<String>()?);
                    section.checkpoint_every = Some(interval.map_err(A::Error::custom)?);
                }
                "timeout" => {
                    let limit = duration::parse(&map.next_value::<String>()?);
                    section.timeout = Some(limit.map_err(A::Error::custom)?);
                }
                "computed" => section.computed = map.next_value()?,
                "need" => section.need = Some(map.next_value()?),
                "use" => section.uses = map.next_value()?,
                "isolate" => section.isolate = map.next_value_seed(Any(List(IsolationName)))?,
                "seccomp" => section.seccomp = map.next_value()?,
                "version" => map.next_value::<Version>().map(|Version| ())?,
                "presets" => {
                    section.presets = map.next_value_seed(Any(SectionsByName(Self::Preset)))?
                }
                "projects" => {
                    section.projects = map.next_value_seed(Any(SectionsByName(Self::Project)))?
                }
                "description" => section.description = map.next_value()?,
                "supports_containment" => section.supports_containment = Some(map.next_value()?),
                "contain_writes" => section.contain_writes = Some(map.next_value()?),
                "worktrees" => section.worktrees = Some(map.next_value()?),
                _schema => drop(map.next_value::<String>()?),
            }
        }
        Ok(section)
    }
}

/// `presets` or `projects`: sections by name.
struct SectionsByName(SectionKind);

impl<'de> Visitor<'de> for SectionsByName {
    type Value = Vec<(String, Section)>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(out)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut sections, mut seen) = (Vec::new(), BTreeSet::new());
        while let Some(name) = next_key(&mut map, &mut seen)? {
            if self.0 == SectionKind::Project {
                variables::check(&name).map_err(A::Error::custom)?;
            }
            sections.push((name, map.next_value_seed(Any(self.0))?));
        }
        Ok(sections)
    }
}

/// `env`: a value or null for each name.
struct Variables;

impl<'de> Visitor<'de> for Variables {
    type Value = Vec<(String, Option<String>)>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object of names and values, in braces")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut settings, mut seen) = (Vec::new(), BTreeSet::new());
        while let Some(name) = next_key(&mut map, &mut seen)? {
            let value: Option<String> = map.next_value()?;
            variables::check_setting(&name, value.as_deref()).map_err(A::Error::custom)?;
            settings.push((name, value));
        }
        Ok(settings)
    }
}

struct List<V>(V);

impl<'de, V: Visitor<'de> + Copy> Visitor<'de> for List<V> {
    type Value = Vec<V::Value>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a list, in square brackets")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| list.next_element_seed(Any(self.0)).transpose()).collect()
    }
}

#[derive(Clone, Copy)]
struct IsolationName;

impl Visitor<'_> for IsolationName {
    type Value = Isolation;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("\"network\", \"sockets\" or \"signals\"")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Isolation, E> {
        Ok(Isolation::ALL[pick("isolation", name, &Isolation::ALL.map(Isolation::name))?])
    }
}

#[derive(Clone, Copy)]
struct EntryOf(Access, SectionKind);

impl<'de> Visitor<'de> for EntryOf {
    type Value = PolicyEntry;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a path, or an object with \"path\" or \"glob\"")
    }

    fn visit_str<E: de::Error>(self, path: &str) -> Result<PolicyEntry, E> {
        variables::check(path).map_err(E::custom)?;
        let naming = Naming::Literal(IfMissing::Error);
        let (access, path) = (self.0, path.to_owned());
        Ok(PolicyEntry { access, path, naming, required_unless_empty: false })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<PolicyEntry, A::Error> {
        let (mut values, mut seen) = (<[Option<String>; 4]>::default(), BTreeSet::new());
        let (mut except, mut required_unless_empty) = (None::<Vec<String>>, false);
        while let Some(key) = next_key(&mut map, &mut seen)? {
            match key.as_str() {
                "required_unless_empty" if self.1 == SectionKind::BuiltIn => {
                    required_unless_empty = map.next_value()?;
                }
                "except" => except = Some(map.next_value()?),
                _ => {
                    let index = pick("key", &key, &ENTRY_KEYS)?;
                    values[index] = Some(map.next_value()?);
                }
            }
        }
        let refuse = |message: &str| Err(A::Error::custom(message));
        let (path, naming) = match values {
            [_, _, _, Some(_)] if self.0.is_writable() => {
                return refuse("only \"protect\" and \"hide\" take a \"glob\"; name each path");
            }
            [None, None, None, Some(pattern)] => {
                let except = except.unwrap_or_default();
                for text in &except {
                    variables::check(text).map_err(A::Error::custom)?;
                }
                (pattern, Naming::Pattern { except: except.into_iter().map(Into::into).collect() })
            }
            [_, _, _, Some(_)] => {
                return refuse("\"glob\" takes no other key beside it than \"except\"");
            }
            _ if except.is_some() => return refuse("\"except\" needs a \"glob\" beside it"),
            [None, ..] => return refuse("the key \"path\" is missing"),
            [Some(path), action, content, None] => {
                (path, Naming::Literal(if_missing(self.0, action.as_deref(), content)?))
            }
        };
        Ok(PolicyEntry { naming, required_unless_empty, ..self.visit_str(&path)? })
    }
}

fn if_missing<E: de::Error>(
    access: Access,
    action: Option<&str>,
    content: Option<String>,
) -> Result<IfMissing, E> {
    let action = action.unwrap_or("error");
    pick("if_missing", action, &IF_MISSING)?;
    match (action, content, access) {
        ("create" | "create_file", _, Access::Overlay) => {
            Err(E::custom("an overlay needs a directory that exists; use \"error\" or \"skip\""))
        }
        ("create_file", _, Access::Scratch) => {
            Err(E::custom("scratch space is a directory; use \"create\""))
        }
        ("create_file", content, _) => Ok(IfMissing::CreateFile(content.unwrap_or_default())),
        (_, Some(_), _) => Err(E::custom("\"content\" needs \"if_missing\": \"create_file\"")),
        ("create", None, _) => Ok(IfMissing::Create),
        ("skip", None, _) => Ok(IfMissing::Skip),
        (_, None, _) => Ok(IfMissing::Error),
    }
}
