//! The parts of a policy that apply to one root, added up. The environment is an argument.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::json::PolicyEntry;
use super::presets::{self, AvailablePresets, Preset};
use super::variables::Pieces;
use super::{
    Computed, IfMissing, Naming, Need, Origin, Policy, PolicyFile, Request, Section, variables,
};
use crate::boundary::{Access, Isolation};
use crate::error::{Error, Result, error};
use crate::text::{from_bytes, printable, quote};

pub(crate) const MOST_RULES: usize = 10_000;
const CHECKPOINT_EVERY: Duration = Duration::from_secs(5 * 60);

/// Gives the value of one of the caller's variables.
type Environment = fn(&str) -> Option<OsString>;

pub(crate) struct Selection<'a> {
    policy: &'a Policy,
    environment: Environment,
    available: AvailablePresets<'a>,
    /// Each file's top level, and its entries in `projects` for this root.
    sections: Vec<(&'a PolicyFile, &'a Section)>,
    pub(crate) presets: Vec<Preset<'a>>,
}

impl<'a> Selection<'a> {
    pub(crate) fn new(
        policy: &'a Policy,
        projects: &[(&'a PolicyFile, &'a Section)],
        environment: Environment,
    ) -> Result<Self> {
        let tops = policy.files.iter().map(|file| (file, &file.content));
        let sections: Vec<_> = tops.chain(projects.iter().copied()).collect();
        let used = sections.iter().flat_map(|(_, section)| &section.uses);
        let available = AvailablePresets::new(&policy.files)?.with_own(&policy.own_presets);
        let presets = available.closure(&used.collect::<Vec<&String>>(), &policy.presets)?;
        let selection = Self { policy, environment, available, sections, presets };

        let is_pattern = |request: &Request| matches!(request.naming, Naming::Pattern { .. });
        if !policy.exceptions.is_empty() && !policy.requests.iter().any(is_pattern) {
            return Err(error!(
                Usage,
                "--except-glob applies only to --hide-glob and --protect-glob; in a policy, put \
                 \"except\" beside \"glob\""
            ));
        }
        let users = selection.applying().filter(|(_, origin)| origin.is_users());
        let count =
            policy.requests.len() + users.map(|(part, _)| part.entries.len()).sum::<usize>();
        if count > MOST_RULES {
            return Err(error!(
                Policy,
                "{count} rules are over the limit of 10,000; name a directory in place of its files"
            ));
        }
        if !cfg!(feature = "complete") {
            selection.require_only_the_sandbox()?;
        }
        Ok(selection)
    }

    /// Refuses each setting that needs the feature `complete`, and names who asked for it.
    fn require_only_the_sandbox(&self) -> Result<()> {
        for (section, origin) in self.applying() {
            let has_flag = origin == Origin::Flag && self.policy.snapshot.is_some();
            let settings = [
                ("snapshot", section.snapshot.is_some() || has_flag),
                ("watch", section.watch),
                ("checkpoint_every", section.checkpoint_every.is_some()),
                ("kill_leftovers", section.kill_leftovers),
                ("timeout", section.timeout.is_some()),
            ];
            if let Some((key, _)) = settings.into_iter().find(|&(_, is_set)| is_set) {
                return Err(Error::not_in_this_build(match origin {
                    Origin::Flag => format!("--{}", key.replace('_', "-")),
                    _ => format!("\"{key}\" ({origin})"),
                }));
            }
        }
        Ok(())
    }

    /// The policies, and the files of the user's own presets that are in use.
    pub(crate) fn files(&self) -> impl Iterator<Item = &'a PolicyFile> {
        self.policy.files.iter().chain(&self.policy.own_presets.files)
    }

    /// Each section that applies: those of the files, the presets, and the flags' settings.
    fn applying(&self) -> impl Iterator<Item = (&Section, Origin)> {
        let files = self.sections.iter().map(|&(file, section)| (section, file.origin()));
        let presets = self.presets.iter().map(|preset| (&*preset.section, preset.origin.clone()));
        files.chain(presets).chain([(&self.policy.settings, Origin::Flag)])
    }

    /// Every rule, with its variables expanded.
    pub(crate) fn requests(&self) -> impl Iterator<Item = Result<Request>> {
        let flags = self.policy.requests.iter().cloned().map(|mut request| {
            match &mut request.naming {
                Naming::Literal(if_missing @ IfMissing::Error) if self.policy.skip_missing => {
                    *if_missing = IfMissing::Skip;
                }
                Naming::Literal(_) => {}
                Naming::Pattern { except } => except.clone_from(&self.policy.exceptions),
            }
            Ok(request)
        });
        let listed = self.applying().flat_map(move |(section, origin)| {
            let request =
                move |entry: &PolicyEntry| self.request(entry, section, &origin).transpose();
            section.entries.iter().filter_map(request)
        });
        flags.chain(listed)
    }

    fn request(
        &self,
        entry: &PolicyEntry,
        section: &Section,
        origin: &Origin,
    ) -> Result<Option<Request>> {
        let need = match entry.access {
            _ if origin.is_users() || entry.required_unless_empty => Need::Required,
            // Mode landlock is documented not to protect a tool's settings, so that draws no warning.
            Access::Protect => Need::Incidental,
            // Likewise for scratch space on macOS, where the presets hide what leads out instead.
            Access::Scratch if cfg!(target_os = "macos") => Need::Incidental,
            Access::Write | Access::Overlay | Access::Scratch | Access::Hide => Need::Wanted,
        };
        let mut naming = entry.naming.clone();
        if let Naming::Pattern { except } = &mut naming {
            for text in std::mem::take(except) {
                except.extend(self.expand(&text.to_string_lossy(), &entry.naming, origin)?);
            }
        }
        Ok(self.expand(&entry.path, &entry.naming, origin)?.map(|path| Request {
            path,
            naming,
            access: entry.access,
            origin: origin.clone(),
            need: section.need.unwrap_or(need),
            optional_while_empty: entry.required_unless_empty,
        }))
    }

    /// A built-in preset's path whose variable is unset names nothing, and gives `None`.
    fn expand(&self, path: &str, naming: &Naming, origin: &Origin) -> Result<Option<PathBuf>> {
        let lookup = |name: &str| {
            let value = (self.environment)(name)?;
            let value = if origin.is_users() { value } else { if_absolute(name, value)? };
            Some(match naming {
                Naming::Pattern { .. } => without_wildcards(&value),
                Naming::Literal(_) => value,
            })
        };
        match variables::expand(path, lookup) {
            Ok(path) => Ok(Some(path)),
            Err(_) if !origin.is_users() => Ok(None),
            Err(cause) => {
                Err(error!(Policy, "cannot expand {} ({origin}): {cause}", printable(path)))
            }
        }
    }

    /// Each isolation that was asked for, and by whom. The user counts before a built-in preset.
    pub(crate) fn isolate(&self) -> impl Iterator<Item = (Isolation, Origin)> {
        Isolation::ALL.into_iter().filter_map(|what| {
            let parts = self.applying().filter(|(section, _)| section.isolate.contains(&what));
            Some((what, parts.map(|(_, origin)| origin).max()?))
        })
    }

    pub(crate) fn seccomp(&self) -> bool {
        self.applying().any(|(section, _)| section.seccomp)
    }

    pub(crate) fn kill_leftovers(&self) -> bool {
        self.applying().any(|(section, _)| section.kill_leftovers)
    }

    pub(crate) fn watch(&self) -> bool {
        self.applying().any(|(section, _)| section.watch)
    }

    /// The time between checkpoints, or `None` for no checkpoints.
    pub(crate) fn checkpoint_every(&self) -> Result<Option<Duration>> {
        let chosen = self.setting(|section| section.checkpoint_every, "checkpoint_every")?;
        Ok(chosen.unwrap_or(Some(CHECKPOINT_EVERY)))
    }

    pub(crate) fn timeout(&self) -> Result<Option<Duration>> {
        self.setting(|section| section.timeout, "timeout")
    }

    /// A flag beats a policy, which beats a preset.
    fn setting<T: PartialEq>(
        &self,
        read: impl Fn(&Section) -> Option<T>,
        key: &str,
    ) -> Result<Option<T>> {
        if let Some(flag) = read(&self.policy.settings) {
            return Ok(Some(flag));
        }
        let all = self.applying().filter_map(|(section, origin)| Some((read(section)?, origin)));
        Ok(strongest(all.collect(), key)?.map(|(value, _)| value))
    }

    /// The directory for snapshots, and who named it.
    pub(crate) fn snapshot(&self) -> Result<Option<(PathBuf, Origin)>> {
        if let Some(directory) = &self.policy.snapshot {
            return Ok(Some((directory.clone(), Origin::Flag)));
        }
        let mut named: Vec<(PathBuf, Origin)> = Vec::new();
        for (section, origin) in self.applying() {
            let Some(path) = &section.snapshot else { continue };
            let path = self.expand(path, &Naming::Literal(IfMissing::Create), &origin)?;
            named.extend(path.map(|path| (path, origin)));
        }
        strongest(named, "the snapshot directory")
    }

    /// The variables to set for the command, or with `None` to remove.
    pub(crate) fn variables(&self) -> Result<Vec<(&str, Option<Pieces>)>> {
        let mut settings: BTreeMap<&str, Vec<(Option<Pieces>, Origin)>> = BTreeMap::new();
        for (section, origin) in self.applying() {
            for (name, value) in &section.env {
                let expand = |value: &String| variables::expand_value(value, self.environment);
                match value.as_ref().map(expand).transpose() {
                    Ok(value) => settings.entry(name).or_default().push((value, origin.clone())),
                    Err(_) if !origin.is_users() => {}
                    Err(cause) => {
                        let name = quote(name);
                        return Err(error!(Policy, "cannot set {name} ({origin}): {cause}"));
                    }
                }
            }
        }
        let mut chosen = Vec::new();
        for (name, values) in settings {
            let value = strongest(values, &format!("the variable {}", quote(name)))?;
            chosen.extend(value.map(|(value, _)| (name, value)));
        }
        Ok(chosen)
    }

    /// The built-in preset that asks for `part`, if one does. Of several, the last by name.
    pub(crate) fn preset_with(&self, part: Computed) -> Option<&Origin> {
        let asks = |preset: &&Preset<'_>| preset.section.computed.contains(&part);
        self.presets.iter().rfind(asks).map(|preset| &preset.origin)
    }

    /// Whether `file` can loosen a launch, compared with one that does not load it.
    pub(crate) fn is_loosened_by(&self, file: &PolicyFile) -> Result<bool> {
        let own = || self.sections.iter().filter(|(from, _)| std::ptr::eq(*from, file));
        let defined: Vec<String> = self.defined_by(file).map(str::to_owned).collect();
        if own().any(|(_, section)| section.grants())
            || defined.iter().any(|name| presets::is_built_in(name))
        {
            return Ok(true);
        }
        let names: Vec<&String> = own().flat_map(|(_, part)| &part.uses).collect();
        let reached = self.available.closure(&names, &defined)?;
        Ok(reached.iter().any(|preset| preset.file.is_none() || preset.section.grants()))
    }

    /// A built-in preset that is in use by name, and that `file` replaces with its own.
    pub(crate) fn built_in_replaced_by(&self, file: &PolicyFile) -> Option<&'a str> {
        self.defined_by(file).find(|name| presets::is_built_in(name))
    }

    /// The names of the presets in use that `file` defines.
    fn defined_by(&self, file: &PolicyFile) -> impl Iterator<Item = &'a str> {
        let is_its = move |from: &PolicyFile| std::ptr::eq(from, file);
        self.presets.iter().filter(move |p| p.file.is_some_and(is_its)).map(|preset| preset.name)
    }
}

/// The setting with the highest rank. Two settings of that rank must agree.
fn strongest<T: PartialEq>(mut all: Vec<(T, Origin)>, what: &str) -> Result<Option<(T, Origin)>> {
    all.sort_by(|a, b| a.1.cmp(&b.1));
    let Some((value, origin)) = all.pop() else { return Ok(None) };
    match all.iter().find(|(other, from)| from.rank() == origin.rank() && *other != value) {
        Some((_, rival)) => Err(error!(
            Policy,
            "{what} is set in two ways, by {rival} and by {origin}; keep one, or set it in a \
             policy, which beats a preset"
        )),
        None => Ok(Some((value, origin))),
    }
}

/// A variable as a built-in preset reads it. Only an absolute path moves a tool's state for
/// certain: `GOCACHE=off` names no directory, and the XDG rules ignore a relative one.
fn if_absolute(name: &str, value: OsString) -> Option<OsString> {
    let value = match name {
        "GOPATH" => std::env::split_paths(&value).next()?,
        _ => value.into(),
    };
    (value.is_absolute() || value.starts_with("~")).then(|| value.into())
}

/// A variable's value as part of a pattern, where it matches only itself.
fn without_wildcards(value: &OsString) -> OsString {
    let mut escaped: Vec<u8> = Vec::new();
    for &byte in value.as_encoded_bytes() {
        if cfg!(unix) && b"*?[{,}\\".contains(&byte) {
            escaped.push(b'\\');
        }
        escaped.push(byte);
    }
    from_bytes(&escaped)
}
