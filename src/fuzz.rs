//! Entry points for the fuzzer in `tests/fuzz`: each reader of untrusted bytes, with what must hold.

use std::ffi::OsString;

use crate::host::git;
use crate::text::{from_bytes, quote};

/// No message may carry a control character to a terminal.
fn assert_printable(message: &str) {
    assert!(!message.contains(char::is_control), "{message:?}");
}

/// A command line, with a NUL between arguments.
pub fn arguments(bytes: &[u8]) {
    let words: Vec<OsString> = bytes.split(|&byte| byte == 0).map(from_bytes).collect();
    words.iter().for_each(|word| assert_printable(&quote(word).to_string()));
    crate::cli::arguments::status_fd(&words);
    if let Err(error) = crate::cli::arguments::parse(&words) {
        assert_printable(&error.to_string());
    }
}

/// A policy file. A path that the parser accepts must expand when its variables are set.
pub fn policy(bytes: &[u8]) {
    match crate::policy::json::parse(crate::policy::json::SectionKind::Top, bytes) {
        Ok(section) => section.entries.iter().for_each(|entry| {
            assert!(crate::policy::variables::expand(&entry.path, |_| Some("/x".into())).is_ok());
            let _ = crate::policy::variables::expand(&entry.path, |_| None);
        }),
        Err(fault) => assert_printable(&fault),
    }
}

/// A `.git` file, or a git configuration.
pub fn git(bytes: &[u8]) {
    let mut paths = vec![git::layout::gitdir_line(bytes)];
    git::config::for_each_setting(bytes, |setting| paths.push(setting.path()));
    assert!(paths.iter().flatten().all(|path| !path.as_os_str().is_empty()));
}

/// An ssh configuration.
pub fn ssh(bytes: &[u8]) {
    assert!(
        crate::plan::restrictions::ssh::includes(bytes)
            .iter()
            .all(|path| !path.as_os_str().is_empty())
    );
}

/// Any file of the store.
#[cfg(feature = "complete")]
pub fn store(bytes: &[u8]) {
    crate::history::read_every_format(bytes);
}
