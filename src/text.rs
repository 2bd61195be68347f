//! Users' paths and names as text: safe to print, safe to paste, and whole in JSON.

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Display, Write};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Displays as one shell word, in which no control character appears raw.
pub(crate) struct Quoted<'a>(&'a OsStr);

pub(crate) fn quote<T: AsRef<OsStr> + ?Sized>(word: &T) -> Quoted<'_> {
    Quoted(word.as_ref())
}

impl Display for Quoted<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bare = |c: char| {
            c.is_ascii_alphanumeric() || "/._-+,:@".contains(c) || (cfg!(windows) && c == '\\')
        };
        match self.0.to_str() {
            Some(text) if !text.is_empty() && text.chars().all(bare) => out.write_str(text),
            // fish reads a backslash inside single quotes as an escape, so it goes outside them.
            Some(text) if !text.contains(is_invisible) => {
                let text = if cfg!(windows) { text.into() } else { text.replace('\\', "\0") };
                write!(out, "'{}'", text.replace('\'', r"'\''").replace('\0', r"'\\'"))
            }
            // The quote is escaped by number, so a shell without $'…' still sees one inert word.
            _ => {
                out.write_str("$'")?;
                for &byte in self.0.as_encoded_bytes() {
                    if (b' '..=b'~').contains(&byte) && !b"'\\".contains(&byte) {
                        out.write_char(char::from(byte))?;
                    } else {
                        write!(out, "\\{byte:03o}")?;
                    }
                }
                out.write_char('\'')
            }
        }
    }
}

/// Characters that act on a terminal, or change how the text around them reads.
fn is_invisible(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// Prose that may hold a user's words, cut to a readable length and made safe for a terminal.
pub(crate) fn printable(text: &str) -> String {
    const LONGEST: usize = 400;
    let mut safe = String::new();
    for (index, c) in text.chars().enumerate() {
        match c {
            _ if index == LONGEST => return safe + "...",
            _ if is_invisible(c) => safe.extend(c.escape_default()),
            _ => safe.push(c),
        }
    }
    safe
}

/// The known name that `word` is most likely a misspelling of, if any is close to it.
pub(crate) fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const CLOSE: f64 = 0.78;
    // Names are short. The cut keeps a huge one from costing quadratic time.
    let head = |text: &str| -> String { text.trim_start_matches('-').chars().take(40).collect() };
    let word = head(word).to_ascii_lowercase();
    let likeness = |name: &str| match strsim::jaro(&word, name) {
        // Jaro's measure makes too much of one slip in a short name, as in `bto` for `bot`.
        jaro if strsim::osa_distance(&word, name) == 1 => jaro.max(CLOSE),
        jaro => jaro,
    };
    let close = known.into_iter().map(|name| (likeness(&head(name)), name));
    close.filter(|&(it, _)| it >= CLOSE).min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, name)| name)
}

/// Rows as aligned columns.
pub(crate) fn table(rows: &[Vec<String>]) -> String {
    let mut widths: Vec<usize> = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for (index, cell) in
        rows.iter().flat_map(|row| row[..row.len().saturating_sub(1)].iter().enumerate())
    {
        widths[index] = widths[index].max(cell.chars().count().min(60));
    }
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  "));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

/// Sets `key` to a path. One that is not UTF-8 is also given whole, as numbers, in `KEY_bytes`.
pub(crate) fn with_path(mut object: Value, key: &str, path: impl AsRef<OsStr>) -> Value {
    let path = path.as_ref();
    object[key] = path.to_string_lossy().into();
    if path.to_str().is_none() {
        object[format!("{key}_bytes")] = path.as_encoded_bytes().into();
    }
    object
}

pub(crate) fn from_bytes(bytes: &[u8]) -> OsString {
    #[cfg(unix)]
    return <OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).to_owned();
    #[cfg(not(unix))]
    return String::from_utf8_lossy(bytes).into_owned().into();
}

/// An argument, a variable or a path that is serialized whole, even if it is not UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Word(#[serde(with = "lossless")] pub(crate) OsString);

impl Word {
    pub(crate) fn as_path(&self) -> &std::path::Path {
        self.0.as_ref()
    }
}

/// For `#[serde(with)]`: a path as a string where it is UTF-8, and as bytes where it is not.
pub(crate) mod lossless {
    use std::ffi::{CString, OsStr, OsString};

    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn serialize<S: Serializer>(
        path: &impl AsRef<OsStr>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        match path.as_ref().to_str() {
            Some(text) => to.serialize_str(text),
            None => to.serialize_bytes(path.as_ref().as_encoded_bytes()),
        }
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>, T: From<OsString>>(
        from: D,
    ) -> Result<T, D::Error> {
        Ok(super::from_bytes(CString::deserialize(from)?.as_bytes()).into())
    }

    /// The same for several paths.
    pub(crate) mod list {
        use std::path::PathBuf;

        use serde::{Deserialize, Deserializer, Serializer};

        use crate::text::Word;

        pub(crate) fn serialize<S: Serializer>(all: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
            to.collect_seq(all.iter().map(|path| Word(path.into())))
        }

        pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
            from: D,
        ) -> Result<Vec<PathBuf>, D::Error> {
            Ok(Vec::<Word>::deserialize(from)?.into_iter().map(|word| word.0.into()).collect())
        }
    }

    /// The same for a path that may be missing.
    pub(crate) mod optional {
        use std::path::PathBuf;

        use serde::{Deserializer, Serializer};

        pub(crate) fn serialize<S: Serializer>(
            path: &Option<PathBuf>,
            to: S,
        ) -> Result<S::Ok, S::Error> {
            super::list::serialize(path.as_slice(), to)
        }

        pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
            from: D,
        ) -> Result<Option<PathBuf>, D::Error> {
            Ok(super::list::deserialize(from)?.pop())
        }
    }
}
