//! A policy's bytes as people save them: its encoding, and what a syntax error most likely means.

use std::borrow::Cow;

use crate::text::printable;

/// `LINE:COLUMN: MESSAGE` for the character that follows `before`. Columns count characters, as
/// editors do.
fn fault_after(before: &str, message: &str) -> String {
    let line = before.matches('\n').count() + 1;
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
    format!("{line}:{column}: {}", printable(message))
}

const NOT_UTF_8: &str = "the file is not UTF-8; save it as UTF-8";

/// UTF-8, unless a byte-order mark says UTF-16, as in a file that Windows PowerShell wrote.
pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        return Err(fault_after(before, NOT_UTF_8));
    }
    Ok(text)
}

/// Places a parser's error in `text`, and names the habit behind it where there is a likely one.
pub(super) fn locate(text: &str, error: &serde_json::Error) -> String {
    let lines = text.split_inclusive('\n').take(error.line().saturating_sub(1));
    let offset = (lines.map(str::len).sum::<usize>() + error.column()).saturating_sub(1);
    let (before, here) = text.split_at(text.floor_char_boundary(offset));
    let full = error.to_string();
    let said = full.rsplit_once(" at line ").map_or(full.as_str(), |(said, _)| said);
    let message = match here.chars().next() {
        _ if error.is_data() => said,
        _ if text.trim().is_empty() => "the file is empty; the smallest policy is {}",
        _ if error.is_eof() => "the file ends early; a closing bracket or quote is missing",
        _ if said == "trailing comma" => {
            "JSON allows no trailing comma; remove the one before this"
        }
        _ if said.contains("escape") => r"invalid escape; write a backslash as \\, or use /",
        Some('`') => "a policy is bare JSON; remove the Markdown fence",
        Some('/' | '#') => "JSON allows no comments; remove this one",
        Some('\'' | '‘' | '’' | '“' | '”') => "JSON needs straight double quotes",
        // UTF-16 without a mark has a zero byte beside its first character.
        Some('\0') => NOT_UTF_8,
        Some('\u{a0}' | '\u{200b}' | '\u{feff}' | '\u{1a}') => {
            "there is an invisible character here (a no-break space, say); remove it, and save the \
             file as UTF-8"
        }
        _ => said,
    };
    fault_after(before, message)
}
