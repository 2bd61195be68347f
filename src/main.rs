//! The `inbounds` binary.
#![cfg_attr(all(unix, not(test)), no_main)]

/// Rust's own start-up ignores `SIGPIPE` and reopens closed standard descriptors, and the command
/// would inherit both. Taking over C's `main` skips it.
#[cfg(all(unix, not(test)))]
#[allow(unsafe_code)]
mod sys {
    use std::ffi::{CStr, OsStr, c_char, c_int};
    use std::os::unix::ffi::OsStrExt;

    #[unsafe(no_mangle)]
    extern "C" fn main(count: c_int, words: *const *const c_char) -> c_int {
        // SAFETY: C's `main` is given `count` valid strings, which last as long as the process.
        let word = |index: c_int| unsafe { CStr::from_ptr(*words.add(index as usize)) };
        inbounds::main((1..count).map(|i| OsStr::from_bytes(word(i).to_bytes()).into()).collect())
            .into()
    }
}

#[cfg(not(unix))]
fn main() -> std::process::ExitCode {
    inbounds::main(std::env::args_os().skip(1).collect()).into()
}
