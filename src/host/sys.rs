//! The C library's pattern matching, which is what shells and ssh use.
#![allow(unsafe_code)]

use std::ffi::{CString, OsStr};

/// A shell pattern for one file name.
pub(crate) struct Wildcard(CString);

/// Whether a wildcard matches the dot at the start of a name.
#[derive(Clone, Copy)]
pub(crate) enum LeadingDot {
    Matched,
    Skipped,
}

impl Wildcard {
    /// `None` for a pattern with a NUL, and on a platform without fnmatch(3).
    pub(crate) fn new(pattern: &OsStr) -> Option<Self> {
        CString::new(pattern.as_encoded_bytes()).ok().filter(|_| cfg!(unix)).map(Self)
    }

    #[cfg(unix)]
    pub(crate) fn matches(&self, name: &OsStr, dot: LeadingDot) -> bool {
        let flags = match dot {
            LeadingDot::Matched => 0,
            LeadingDot::Skipped => libc::FNM_PERIOD,
        };
        // SAFETY: both strings end in a NUL and outlive the call.
        let compare =
            |name: CString| unsafe { libc::fnmatch(self.0.as_ptr(), name.as_ptr(), flags) };
        CString::new(name.as_encoded_bytes()).map(compare) == Ok(0)
    }

    #[cfg(not(unix))]
    pub(crate) fn matches(&self, _: &OsStr, _: LeadingDot) -> bool {
        false
    }
}
