//! The serialized form of a plan, in which it reaches the helper.
//!
//! A program keeps working when the installed helper is upgraded, so a later release must read
//! this as it is: a new field needs a default. An earlier helper refuses a field that it does not
//! know, and so never enforces less than it was asked to. A new field is left out while it is
//! empty, so that a plan which does not use it still suits an earlier helper.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Extras, Plan, State, Unenforced};
use crate::boundary::{
    Creation, Enforcer, Isolation, Layers, Mode, OwnCopy, Place, Platform, Rule, Spec,
};
use crate::error::{Error, error};
use crate::text::{Word, lossless};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SerializedPlan {
    #[serde(with = "lossless")]
    root: PathBuf,
    platform: Platform,
    mode: Mode,
    opt_out: Option<OptOut>,
    rules: Vec<Rule>,
    devices: Vec<Place>,
    cover_proc: bool,
    copies: Vec<OwnCopy>,
    creations: Vec<Creation>,
    unenforced: Vec<Unenforced>,
    isolate: Vec<Isolation>,
    seccomp: bool,
    filters: Vec<Vec<u8>>,
    #[serde(default, skip_serializing_if = "is_default")]
    host_mounts: Vec<Word>,
    #[serde(default, skip_serializing_if = "is_default")]
    extras: Extras,
    /// Only a snapshot needs these, and only those that are not among the rules.
    #[serde(default, skip_serializing_if = "is_default")]
    named: Vec<Word>,
    /// Only a watched run needs this.
    #[serde(default, skip_serializing_if = "is_default")]
    home: Option<Word>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct OptOut {
    #[serde(with = "lossless")]
    policy: PathBuf,
}

fn words(paths: &[PathBuf]) -> Vec<Word> {
    paths.iter().map(|path| Word(path.into())).collect()
}

fn paths(words: Vec<Word>) -> Vec<PathBuf> {
    words.into_iter().map(|word| word.0.into()).collect()
}

impl From<Plan> for SerializedPlan {
    fn from(plan: Plan) -> Self {
        let spec = plan.spec();
        let mut named = Vec::new();
        if plan.extras.snapshot.is_some() {
            named = words(&plan.named);
            named.retain(|path| {
                plan.rule_for(path.as_path()).is_none_or(|rule| rule.path != path.0)
            });
        }
        Self {
            root: plan.root.clone(),
            platform: spec.map_or(Platform::HOST, |spec| spec.enforcer.platform),
            mode: plan.mode(),
            opt_out: match &plan.state {
                State::Contained(_) => None,
                State::OptedOut { policy, .. } => Some(OptOut { policy: policy.clone() }),
            },
            rules: plan.rules().to_vec(),
            devices: spec.map_or(Vec::new(), |spec| spec.devices.clone()),
            cover_proc: spec.is_some_and(|spec| spec.cover_proc),
            copies: spec.map_or(Vec::new(), |spec| spec.copies.clone()),
            isolate: spec.map_or(Vec::new(), |spec| spec.isolate.clone()),
            seccomp: spec.is_some_and(|spec| spec.seccomp),
            filters: spec.map_or(Vec::new(), |spec| spec.filters.clone()),
            host_mounts: spec.map_or(Vec::new(), |spec| words(&spec.host_mounts)),
            named,
            home: if plan.extras.watch { plan.home.map(|home| Word(home.into())) } else { None },
            creations: plan.creations,
            unenforced: plan.unenforced,
            extras: plan.extras,
        }
    }
}

impl TryFrom<SerializedPlan> for Plan {
    type Error = Error;

    fn try_from(wire: SerializedPlan) -> Result<Self, Error> {
        if let Some(OptOut { policy }) = wire.opt_out {
            let state = State::OptedOut { policy, mode: wire.mode };
            return Ok(Self { extras: wire.extras, ..Self::new(wire.root, state) });
        }
        let (Some(layers), Platform::HOST) = (Layers::of(wire.mode), wire.platform) else {
            return Err(error!(
                Usage,
                "the plan is not one that inbounds made here: its mode is auto, or it is for \
                 another platform"
            ));
        };
        let spec = Spec {
            root: wire.root.clone(),
            enforcer: Enforcer { platform: wire.platform, layers },
            rules: wire.rules,
            devices: wire.devices,
            cover_proc: wire.cover_proc,
            copies: wire.copies,
            host_mounts: paths(wire.host_mounts),
            isolate: wire.isolate,
            seccomp: wire.seccomp,
            filters: wire.filters,
        };
        spec.check()?;
        Ok(Self {
            creations: wire.creations,
            unenforced: wire.unenforced,
            extras: wire.extras,
            named: paths(wire.named),
            home: wire.home.map(|home| home.0.into()),
            ..Self::new(wire.root, State::Contained(spec))
        })
    }
}
