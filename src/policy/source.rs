//! A policy's bytes as people save them: its encoding, and what a syntax error most likely means.

use std::borrow::Cow;
use std::fmt::{self, Display};

use crate::text::printable;

/// Something wrong at a place in a policy. Columns count characters, as editors do.
#[derive(Debug)]
pub(crate) struct Fault {
    line: usize,
    column: usize,
    message: String,
}

impl Fault {
    /// A fault in the character that follows `before`.
    fn after(before: &str, message: String) -> Self {
        let last_line = before.rsplit('\n').next().unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        Self { line, column: last_line.chars().count() + 1, message }
    }
}

impl Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}: {}", self.line, self.column, self.message)
    }
}

/// UTF-8, or UTF-16 as Windows PowerShell writes it, with or without a byte-order mark.
pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Fault> {
    match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Err(wrong_encoding("", "is UTF-32")),
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => match rest.utf8_chunks().next() {
            Some(chunk) if !chunk.invalid().is_empty() => {
                Err(wrong_encoding(chunk.valid(), "is not UTF-8"))
            }
            chunk => Ok(chunk.map_or("", |chunk| chunk.valid()).into()),
        },
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Cow<'_, str>, Fault> {
    let (pairs, odd) = bytes.as_chunks::<2>();
    let mut text = String::new();
    for c in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(c.map_err(|_| wrong_encoding(&text, "is broken UTF-16"))?);
    }
    if odd.is_empty() { Ok(text.into()) } else { Err(wrong_encoding(&text, "is broken UTF-16")) }
}

fn wrong_encoding(before: &str, what: &str) -> Fault {
    Fault::after(before, format!("the file {what}; save it as UTF-8"))
}

/// Places a parser's error in `text`, and names the habit behind it where there is a likely one.
pub(super) fn locate(text: &str, error: &serde_json::Error) -> Fault {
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
            "there is an invisible character here (a no-break space, say); remove it"
        }
        _ => said,
    };
    Fault::after(before, printable(message))
}
