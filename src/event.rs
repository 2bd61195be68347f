//! The JSON lines of `--status-fd`, which the library's helper also answers in.

use std::fs::File;
use std::io::Write;

use serde_json::{Value, json};

use crate::error::{Error, Result, Step};
use crate::plan::Plan;
use crate::text::with_path;

/// Where events go, if anywhere.
#[derive(Default)]
pub(crate) struct Status(pub(crate) Option<File>);

impl Status {
    /// Sends the event that `make` builds. Nothing is built when nobody listens.
    pub(crate) fn send(&self, make: impl FnOnce() -> Value) -> Result<()> {
        let Some(mut file) = self.0.as_ref() else {
            return Ok(());
        };
        file.write_all(format!("{}\n", make()).as_bytes()).step("write to the status descriptor")
    }

    /// Reports a refusal. The exit status reports it too, so a failed write changes nothing.
    pub(crate) fn refuse(&self, error: &Error) {
        if let Some(preset) = &error.preset {
            let _ = self.send(|| json!({"event": "admission_refused", "preset": preset}));
        }
        let message = error.to_string();
        let _ = self.send(|| json!({"event": "error", "kind": error.kind(), "message": message}));
    }
}

/// `contained`, or `uncontained` for a project that opted out.
pub(crate) fn starting(plan: &Plan) -> Value {
    let event = match &plan.opt_out {
        Some(opt_out) => with_path(json!({"event": "uncontained"}), "policy", &opt_out.policy),
        None => {
            json!({"event": "contained", "mode": plan.mode.name(), "unenforced": unenforced(plan)})
        }
    };
    with_path(event, "root", &plan.root)
}

pub(crate) fn unenforced(plan: &Plan) -> Value {
    let entries = plan.unenforced.iter().map(|gap| {
        let entry = json!({"access": gap.access, "origin": gap.origin, "reason": gap.reason});
        with_path(entry, "path", &gap.path)
    });
    entries.collect()
}
