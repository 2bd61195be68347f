//! The serialized form of a plan, in which it reaches the helper.
//!
//! A program keeps working when the installed helper is upgraded, so a later release must read
//! this as it is: a new field needs a default. An earlier helper refuses a field that it does not
//! know, and so never enforces less than it was asked to. A new field is left out while it is
//! empty, so that a plan which does not use it still suits an earlier helper.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Extras, State, Unenforced};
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    host_mounts: Vec<Word>,
    #[serde(default, skip_serializing_if = "is_default")]
    extras: Extras,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct OptOut {
    #[serde(with = "lossless")]
    policy: PathBuf,
}

impl From<super::Plan> for SerializedPlan {
    fn from(plan: super::Plan) -> Self {
        let mode = plan.mode();
        let super::Plan { root, state, creations, unenforced, extras, .. } = plan;
        let (spec, opt_out) = match state {
            State::Contained(spec) => (Some(spec), None),
            State::OptedOut { policy, .. } => (None, Some(OptOut { policy })),
        };
        let mut wire = Self {
            root,
            platform: Platform::HOST,
            mode,
            opt_out,
            rules: Vec::new(),
            devices: Vec::new(),
            cover_proc: false,
            copies: Vec::new(),
            creations,
            unenforced,
            isolate: Vec::new(),
            seccomp: false,
            filters: Vec::new(),
            host_mounts: Vec::new(),
            extras,
        };
        if let Some(spec) = spec {
            let Spec {
                enforcer,
                rules,
                devices,
                cover_proc,
                copies,
                host_mounts,
                isolate,
                seccomp,
                filters,
                root: _,
            } = spec;
            let host_mounts = host_mounts.into_iter().map(|path| Word(path.into())).collect();
            let platform = enforcer.platform;
            wire = Self {
                platform,
                rules,
                devices,
                cover_proc,
                copies,
                host_mounts,
                isolate,
                seccomp,
                filters,
                ..wire
            };
        }
        wire
    }
}

impl TryFrom<SerializedPlan> for super::Plan {
    type Error = Error;

    fn try_from(wire: SerializedPlan) -> Result<Self, Error> {
        let SerializedPlan {
            root,
            platform,
            mode,
            opt_out,
            rules,
            devices,
            cover_proc,
            copies,
            creations,
            unenforced,
            isolate,
            seccomp,
            filters,
            host_mounts,
            extras,
        } = wire;
        if let Some(OptOut { policy }) = opt_out {
            return Ok(Self::new(root, State::OptedOut { policy, mode }));
        }
        let Some(layers) = Layers::of(mode).filter(|_| platform == Platform::HOST) else {
            return Err(error!(
                Usage,
                "the plan is not one that inbounds made here: its mode is auto, or it is for \
                 another platform"
            ));
        };
        let enforcer = Enforcer { platform, layers };
        let host_mounts = host_mounts.into_iter().map(|word| word.0.into()).collect();
        let spec = Spec {
            root: root.clone(),
            enforcer,
            rules,
            devices,
            cover_proc,
            copies,
            host_mounts,
            isolate,
            seccomp,
            filters,
        };
        spec.check()?;
        Ok(Self { creations, unenforced, extras, ..Self::new(root, State::Contained(spec)) })
    }
}
