//! The descriptor that takes JSON lines about a launch: `--status-fd`, or the channel to a library.

use std::fs::File;
use std::io::Write;

use serde_json::{Value, json};

use crate::error::{Error, Result, Step};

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
