//! A policy's bytes as people save them: its encoding, and what a syntax error most likely means.

use crate::text::printable;

/// `LINE:COLUMN: MESSAGE` for the character that follows `before`. Columns count characters, as
/// editors do.
fn fault_after(before: &str, message: &str) -> String {
    let line = before.matches('\n').count() + 1;
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
    format!("{line}:{column}: {}", printable(message))
}

/// UTF-8, or UTF-16 as Windows PowerShell writes it, with or without a byte-order mark.
pub(super) fn decode(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| match bytes.as_chunks::<2>() {
        (pairs, []) => {
            char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
        }
        _ => None,
    };
    // JSON starts with an ASCII character, which has a zero byte in UTF-16.
    let text: Option<String> = match bytes {
        [0xff, 0xfe, ..] | [_, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).ok(),
    };
    let Some(text) = text else {
        let before = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        return Err(fault_after(before, "the file is not UTF-8; save it as UTF-8"));
    };
    Ok(text.strip_prefix('\u{feff}').unwrap_or(&text).to_owned())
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
        Some('\u{a0}' | '\u{200b}' | '\u{feff}' | '\0' | '\u{1a}') => {
            "there is an invisible character here (a no-break space, say); remove it, and save the \
             file as UTF-8"
        }
        _ => said,
    };
    fault_after(before, message)
}
