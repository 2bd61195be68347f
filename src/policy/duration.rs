//! Lengths of time, as flags and policies spell them.

use std::time::Duration;

/// Reads a number with a unit, such as `90s` or `1h30m`.
pub(crate) fn parse(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if !duration.is_zero() => Ok(duration),
        _ => Err(format!(
            "{text:?} is not a length of time; give a number above zero with a unit, such as 90s, \
             5m or 1h30m"
        )),
    }
}

/// Reads the time between checkpoints. `never` gives `None`.
pub(crate) fn parse_interval(text: &str) -> Result<Option<Duration>, String> {
    match text {
        "never" => Ok(None),
        _ => parse(text).map(Some).map_err(|cause| cause + ", or never"),
    }
}
