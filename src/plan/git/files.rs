//! The paths in git's own small files.

use std::path::PathBuf;

use crate::text::from_bytes;

/// The path in a file that holds one line.
pub(super) fn line(bytes: &[u8]) -> Option<PathBuf> {
    let end = bytes.iter().rposition(|byte| !b"\r\n".contains(byte))?;
    Some(from_bytes(&bytes[..=end]).into())
}

/// The path in a `.git` file.
pub(crate) fn gitdir_line(bytes: &[u8]) -> Option<PathBuf> {
    line(bytes.strip_prefix(b"gitdir: ")?)
}

/// The last `core.worktree` in a git configuration file, with its quotes and escapes undone.
pub(crate) fn core_worktree(config: &[u8]) -> Option<PathBuf> {
    let (mut in_core, mut found) = (false, None);
    for line in config.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
        if line.starts_with(b"[") {
            in_core = line.get(..6).is_some_and(|header| header.eq_ignore_ascii_case(b"[core]"));
        } else if let Some((key, rest)) = line.split_at_checked(8).filter(|_| in_core)
            && key.eq_ignore_ascii_case(b"worktree")
            && let Some(value) = rest.trim_ascii_start().strip_prefix(b"=")
        {
            found = Some(value.trim_ascii_start());
        }
    }
    let (mut bytes, mut quoted, mut kept) = (found?.iter(), false, 0);
    let mut value: Vec<u8> = Vec::new();
    while let Some(&byte) = bytes.next() {
        match byte {
            b'"' => quoted = !quoted,
            b'#' | b';' if !quoted => break,
            b'\\' => value.push(match *bytes.next()? {
                b'n' => b'\n',
                b't' => b'\t',
                other => other,
            }),
            _ => value.push(byte),
        }
        if quoted || !byte.is_ascii_whitespace() {
            kept = value.len();
        }
    }
    (kept > 0).then(|| from_bytes(&value[..kept]).into())
}
