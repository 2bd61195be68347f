//! The parts of a policy that apply to one root, added up.

use std::env;
use std::ffi::OsString;

use super::presets::{self, Catalogue, Preset};
use super::{
    Access, IfMissing, Isolation, Origin, Policy, PolicyFile, Request, Section, variables,
};
use crate::error::{Result, error};
use crate::text::{printable, quote};

const MOST_RULES: usize = 10_000;

pub(crate) struct Selection<'a> {
    policy: &'a Policy,
    catalogue: Catalogue<'a>,
    /// Each file's top level, and its entries in `projects` for this root.
    sections: Vec<(&'a PolicyFile, &'a Section)>,
    pub(crate) presets: Vec<Preset<'a>>,
}

impl<'a> Selection<'a> {
    pub(crate) fn new(
        policy: &'a Policy,
        projects: &[(&'a PolicyFile, &'a Section)],
    ) -> Result<Self> {
        let tops = policy.files.iter().map(|file| (file, &file.content));
        let sections: Vec<_> = tops.chain(projects.iter().copied()).collect();
        let used = sections.iter().flat_map(|(_, section)| &section.uses);
        let catalogue = Catalogue::new(&policy.files)?;
        let presets = catalogue.closure(used.chain(&policy.presets).cloned().collect())?;
        let selection = Self { policy, catalogue, sections, presets };

        let users = selection.parts().filter(|(_, origin)| origin.is_users());
        let count =
            policy.requests.len() + users.map(|(part, _)| part.entries.len()).sum::<usize>();
        if count > MOST_RULES {
            return Err(error!(
                Policy,
                "{count} rules are over the limit of 10,000; name a directory in place of its files"
            ));
        }
        Ok(selection)
    }

    fn parts(&self) -> impl Iterator<Item = (&Section, Origin)> {
        let origin = |file: &PolicyFile| Origin::File(quote(&file.path).to_string().into());
        let files = self.sections.iter().map(move |&(file, section)| (section, origin(file)));
        files.chain(self.presets.iter().map(|preset| (&*preset.section, preset.origin.clone())))
    }

    /// Every rule, with its variables expanded.
    pub(crate) fn requests(&self) -> impl Iterator<Item = Result<Request>> {
        let flags = self.policy.requests.iter().cloned().map(|mut request| {
            if self.policy.skip_missing && request.if_missing == IfMissing::Error {
                request.if_missing = IfMissing::Skip;
            }
            Ok(request)
        });
        let listed = self.parts().flat_map(|(section, origin)| {
            section.entries.iter().filter_map(move |entry| {
                let origin = origin.clone();
                let lookup = if origin.is_users() { variable } else { relocation };
                match variables::expand(&entry.path, lookup) {
                    Ok(path) => {
                        let (access, if_missing) = (entry.access, entry.if_missing.clone());
                        Some(Ok(Request { path, access, if_missing, origin }))
                    }
                    Err(_) if !origin.is_users() => None,
                    Err(cause) => {
                        let path = printable(&entry.path);
                        Some(Err(error!(Policy, "cannot expand {path} ({origin}): {cause}")))
                    }
                }
            })
        });
        flags.chain(listed)
    }

    pub(crate) fn isolate(&self) -> Vec<Isolation> {
        let asked = |what: &Isolation| {
            self.policy.isolate.contains(what)
                || self.parts().any(|(section, _)| section.isolate.contains(what))
        };
        Isolation::ALL.into_iter().filter(asked).collect()
    }

    pub(crate) fn seccomp(&self) -> bool {
        self.policy.seccomp || self.parts().any(|(section, _)| section.seccomp)
    }

    pub(crate) fn uses_built_in(&self, name: &'static str) -> bool {
        self.presets.iter().any(|preset| preset.origin == Origin::BuiltIn(name))
    }

    /// Whether `file` can make anything writable that would not be without it.
    pub(crate) fn is_loosened_by(&self, file: &PolicyFile) -> Result<bool> {
        let grants = |section: &Section| section.entries.iter().any(|e| e.access == Access::Write);
        let mut names: Vec<String> = Vec::new();
        for (_, section) in self.sections.iter().filter(|(from, _)| std::ptr::eq(*from, file)) {
            if grants(section) {
                return Ok(true);
            }
            names.extend(section.uses.iter().cloned());
        }
        for preset in &self.presets {
            if preset.file.is_some_and(|from| std::ptr::eq(from, file)) {
                if presets::is_built_in(preset.name) {
                    return Ok(true);
                }
                names.push(preset.name.to_owned());
            }
        }
        let reached = self.catalogue.closure(names)?;
        Ok(reached.iter().any(|preset| preset.file.is_none() || grants(&preset.section)))
    }
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name)
}

/// A variable as a built-in preset reads it. Only an absolute path moves a tool's state for
/// certain: `GOCACHE=off` names no directory, and the XDG rules ignore a relative one.
fn relocation(name: &str) -> Option<OsString> {
    let value = match name {
        "GOPATH" => env::split_paths(&variable(name)?).next()?,
        _ => variable(name)?.into(),
    };
    (value.is_absolute() || value.starts_with("~")).then(|| value.into())
}
