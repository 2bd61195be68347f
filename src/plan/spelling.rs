//! Advice for a path that names nothing, most likely because the user expected it to be expanded.

use std::path::Path;

use crate::boundary::Access;
use crate::policy::Origin;
use crate::text::quote;

pub(super) fn holds_any(path: &Path, characters: &[u8]) -> bool {
    path.as_os_str().as_encoded_bytes().iter().any(|byte| characters.contains(byte))
}

/// Whether a path holds `!(`, `@(` or another start of bash's extended patterns.
pub(super) fn is_extended_pattern(path: &Path) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    bytes.windows(2).any(|pair| b"!@+*?".contains(&pair[0]) && pair[1] == b'(')
}

/// Brackets do not count, because they occur in real names.
pub(super) fn is_surely_a_pattern(path: &Path) -> bool {
    holds_any(path, b"*?{") || is_extended_pattern(path)
}

/// What to write instead, if a path or pattern is spelt in a way that only a shell would expand.
pub(super) fn unexpanded(path: &Path) -> Option<&'static str> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let has_user = bytes.starts_with(b"~") && !path.starts_with("~");
    if bytes.contains(&b'$') || has_user {
        return Some("let the shell expand the variable, or write ~/ for the home directory");
    }
    if is_extended_pattern(path) {
        return Some(
            "!(...), @(...) and their kin are not supported, so give each pattern, and leave \
             matches out with --except-glob or \"except\"",
        );
    }
    let has_range = bytes.contains(&b'{') && bytes.windows(2).any(|pair| pair == b"..");
    has_range.then_some("{1..9} is not expanded, so write [1-9] or give each one")
}

/// What to write instead, if a literal path that names nothing was likely meant to be expanded.
pub(super) fn misspelling(path: &Path, access: Access) -> Option<&'static str> {
    if let Some(advice) = unexpanded(path) {
        return Some(advice);
    }
    let has_list = holds_any(path, b"{") && holds_any(path, b",");
    (has_list || holds_any(path, b"*?[")).then_some(match access {
        Access::Protect => "for a pattern, use --protect-glob or {\"glob\": PATTERN}",
        Access::Hide => "for a pattern, use --hide-glob or {\"glob\": PATTERN}",
        Access::Write | Access::Overlay | Access::Scratch => {
            "it takes no wildcard, so name each path"
        }
    })
}

/// Why a rule is refused whose path must exist and does not. `path` is `spelled`, resolved.
pub(super) fn absent(spelled: &Path, path: &Path, access: Access, origin: &Origin) -> String {
    let remedy = misspelling(spelled, access).unwrap_or(match (origin, access) {
        (Origin::Flag, Access::Write) => "use --write-new to create it, or add --skip-missing",
        (Origin::Flag, _) => "create it first, or add --skip-missing",
        _ => "create it first, or set \"if_missing\"",
    });
    format!("{} does not exist; {remedy}", quote(path))
}
