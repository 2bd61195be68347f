//! The C library's pattern matching, which is what ssh itself uses.
#![allow(unsafe_code)]

use std::ffi::{CString, OsStr};

/// Whether a file name matches a shell pattern. As in glob(3), a wildcard skips a leading dot.
pub(super) fn matches(pattern: &OsStr, name: &OsStr) -> bool {
    let [Ok(pattern), Ok(name)] = [pattern, name].map(|text| CString::new(text.as_encoded_bytes()))
    else {
        return false;
    };
    // SAFETY: both strings end in a NUL and outlive the call.
    unsafe { libc::fnmatch(pattern.as_ptr(), name.as_ptr(), libc::FNM_PERIOD) == 0 }
}
