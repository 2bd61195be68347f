//! What the boundary is given: plain data, with every decision made.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize};

use super::{Access, Enforcer, Isolation, Kind, Layers, Place, Platform, Rule};
use crate::error::{Result, error};
use crate::paths::{order, within};
use crate::text::{lossless, quote};

/// The source that our own overlays and scratch space are mounted with.
pub(crate) const OUR_SOURCE: &str = "inbounds";

/// It is built once and never edited.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Spec {
    #[serde(with = "lossless")]
    pub(crate) root: PathBuf,
    pub(crate) enforcer: Enforcer,
    /// In the order of `paths::order`, which puts everything beneath a path right after it.
    pub(crate) rules: Vec<Rule>,
    /// Can be opened for writing, though nothing there can be created or removed.
    pub(crate) devices: Vec<Place>,
    /// The caller could write the kernel's settings, so only the processes' part of `/proc` is usable.
    pub(crate) cover_proc: bool,
    pub(crate) copies: Vec<OwnCopy>,
    pub(crate) added_scripts: Vec<AddedScript>,
    /// The host's mount points beneath overlays. The kernel makes no overlay across one.
    #[serde(with = "lossless::list")]
    pub(crate) host_mounts: Vec<PathBuf>,
    pub(crate) isolate: Vec<Isolation>,
    pub(crate) seccomp: bool,
    pub(crate) filters: Vec<Vec<u8>>,
}

impl Spec {
    pub(crate) fn layers(&self) -> Layers {
        self.enforcer.layers
    }

    /// The deepest rule at or above a resolved path.
    pub(crate) fn rule_for(&self, path: &Path) -> Option<&Rule> {
        self.rules_above(path).next()
    }

    /// The access of the deepest rule at or above a resolved path. With none, it is read-only.
    pub(crate) fn access_at(&self, path: &Path) -> Access {
        access_under(&self.rules, path)
    }

    /// The rules at or above a resolved path, deepest first.
    pub(crate) fn rules_above(&self, path: &Path) -> impl Iterator<Item = &Rule> {
        rules_above(&self.rules, path)
    }

    /// The rules at or beneath a resolved path.
    pub(crate) fn rules_within(&self, path: &Path) -> &[Rule] {
        let rest =
            &self.rules[self.rules.partition_point(|rule| order(&rule.path, path).is_lt())..];
        &rest[..rest.partition_point(|rule| within(&rule.path, path))]
    }

    /// The root or, in a read-only checkout, the first directory granted inside it.
    pub(crate) fn writable_in_root(&self) -> Option<&Path> {
        let is_tree =
            |rule: &&Rule| rule.access.is_grant() && rule.target.kind() == Kind::Directory;
        match self.rule_for(&self.root).filter(is_tree) {
            Some(_) => Some(&self.root),
            None => self.rules_within(&self.root).iter().find(is_tree).map(Rule::path),
        }
    }

    /// A new `Spec` without some rules.
    pub(crate) fn without(&self, is_dropped: impl Fn(&Rule) -> bool) -> Self {
        let rules = self.rules.iter().filter(|rule| !is_dropped(rule)).cloned().collect();
        Self { rules, ..self.clone() }
    }

    /// Refuses what no policy resolves to. A serialized plan can hold anything.
    pub(crate) fn deserialize_checked<'de, D: Deserializer<'de>>(
        from: D,
    ) -> std::result::Result<Self, D::Error> {
        let spec = Self::deserialize(from)?;
        spec.check().map_err(serde::de::Error::custom)?;
        Ok(spec)
    }

    fn check(&self) -> Result<()> {
        let refuse = |path: &Path, why: &str| {
            Err(error!(Usage, "the plan is not one that inbounds made: {} {why}", quote(path)))
        };
        if self.enforcer.platform != Platform::HOST {
            return refuse(&self.root, "is on another platform");
        }
        for (index, Rule { path, access, .. }) in self.rules.iter().enumerate() {
            let in_writable = path.parent().is_some_and(|parent| {
                self.rules_above(parent).any(|outer| outer.access.is_writable())
            });
            if !is_resolved(path) || (index > 0 && order(&self.rules[index - 1].path, path).is_ge())
            {
                return refuse(path, "is not resolved, or is out of order");
            } else if path.parent().is_none() && *access != Access::Protect {
                return refuse(path, "is too broad");
            } else if self.enforcer.obstacle(*access, in_writable).is_some() {
                return refuse(path, "has a rule that its mode cannot enforce");
            }
        }
        for Place { path, object } in &self.devices {
            let is_tree_of_devices =
                path == Path::new("/proc") || path.parent().is_some_and(|p| p.starts_with("/dev"));
            let is_device = object.kind.is_stream() || is_tree_of_devices;
            if !is_resolved(path) || !is_device {
                return refuse(path, "is not a device");
            }
        }
        Ok(())
    }
}

fn rules_above<'a>(rules: &'a [Rule], path: &Path) -> impl Iterator<Item = &'a Rule> {
    path.ancestors().filter_map(|ancestor| {
        let found = rules.binary_search_by(|rule| order(&rule.path, ancestor));
        found.ok().map(|index| &rules[index])
    })
}

/// As `Spec::access_at`, for sorted rules that are not in a `Spec` yet.
pub(crate) fn access_under(rules: &[Rule], path: &Path) -> Access {
    rules_above(rules, path).next().map_or(Access::Protect, |rule| rule.access)
}

/// Whether a path is absolute and spelt in the one way that a resolved path is.
fn is_resolved(path: &Path) -> bool {
    let plain: PathBuf = path.components().filter(|&part| part != Component::ParentDir).collect();
    path.is_absolute() && plain.as_os_str() == path.as_os_str()
}

/// A file that the command sees as a read-only copy of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OwnCopy {
    pub(crate) place: Place,
    pub(crate) content: Vec<u8>,
}

/// An executable file that the command sees in a read-only directory, and that the host does not
/// have. Only the modes with mounts show it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AddedScript {
    #[serde(with = "lossless")]
    pub(crate) path: PathBuf,
    pub(crate) text: String,
}
