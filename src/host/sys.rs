//! The C library's pattern matching, which is what shells and ssh use.
#![allow(unsafe_code)]

use std::ffi::{CString, OsStr};

/// A shell pattern for one file name.
pub(crate) struct Wildcard(CString);

impl Wildcard {
    /// `None` for a pattern with a NUL, and on a platform without fnmatch(3).
    pub(crate) fn new(pattern: &OsStr) -> Option<Self> {
        CString::new(pattern.as_encoded_bytes()).ok().filter(|_| cfg!(unix)).map(Self)
    }

    #[cfg(unix)]
    pub(crate) fn matches(&self, name: &OsStr, skips_dot_files: bool) -> bool {
        let flags = if skips_dot_files { libc::FNM_PERIOD } else { 0 };
        // SAFETY: both strings end in a NUL and outlive the call.
        let compare =
            |name: CString| unsafe { libc::fnmatch(self.0.as_ptr(), name.as_ptr(), flags) };
        CString::new(name.as_encoded_bytes()).map(compare) == Ok(0)
    }

    #[cfg(not(unix))]
    pub(crate) fn matches(&self, _: &OsStr, _: bool) -> bool {
        false
    }
}
