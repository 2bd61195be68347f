//! The format of git's configuration files and of `.gitmodules`.

use std::iter::Peekable;
use std::path::PathBuf;

use crate::text::from_bytes;

/// The limit on a configuration file's size.
pub(crate) const LARGEST: u64 = 16 << 20;

/// One line of a configuration file, such as `[submodule "lib"] path = x`.
pub(crate) struct ConfigLine<'a> {
    pub(crate) section: &'a [u8],
    pub(crate) subsection: &'a [u8],
    pub(crate) key: &'a [u8],
    /// With its quotes and escapes undone.
    pub(crate) value: &'a [u8],
}

impl ConfigLine<'_> {
    pub(crate) fn is(&self, section: &str, key: &str) -> bool {
        self.section.eq_ignore_ascii_case(section.as_bytes())
            && self.key.eq_ignore_ascii_case(key.as_bytes())
    }

    pub(crate) fn path(&self) -> Option<PathBuf> {
        (!self.value.is_empty()).then(|| from_bytes(self.value).into())
    }
}

/// Shows each setting of a file in git's configuration format to `visit`. Where git would stop at
/// a fault, this goes on with the next line.
pub(crate) fn for_each_setting(config: &[u8], mut visit: impl FnMut(&ConfigLine<'_>)) {
    let mut bytes =
        config.strip_prefix(b"\xef\xbb\xbf").unwrap_or(config).iter().copied().peekable();
    let [mut section, mut subsection, mut key, mut value]: [Vec<u8>; 4] = Default::default();
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"-.".contains(byte);
    while let Some(byte) = bytes.next() {
        if byte == b'[' {
            section.clear();
            section.extend(std::iter::from_fn(|| bytes.next_if(is_name)));
            read_text(&mut bytes, b']', &mut subsection);
            // The older spelling of a subsection, which git takes in lower case: [submodule.lib].
            if let Some(dot) = section.iter().position(|&byte| byte == b'.') {
                subsection
                    .splice(..0, section.drain(dot..).skip(1).map(|c| c.to_ascii_lowercase()));
            }
        } else if byte.is_ascii_alphabetic() {
            key.clear();
            key.extend([byte].into_iter().chain(std::iter::from_fn(|| bytes.next_if(is_name))));
            while bytes.next_if(|byte| b" \t".contains(byte)).is_some() {}
            bytes.next_if_eq(&b'=');
            read_text(&mut bytes, b'\n', &mut value);
            visit(&ConfigLine {
                section: &section,
                subsection: &subsection,
                key: &key,
                value: &value,
            });
        } else if !byte.is_ascii_whitespace() {
            bytes.find(|&byte| byte == b'\n');
        }
    }
}

/// Reads up to an unquoted `end`, or the end of the line, into `text`.
fn read_text(bytes: &mut Peekable<impl Iterator<Item = u8>>, end: u8, text: &mut Vec<u8>) {
    text.clear();
    // Unquoted white space counts only between other characters.
    let (mut is_quoted, mut kept) = (false, 0);
    while let Some(byte) = bytes.next().filter(|&byte| byte != b'\n') {
        match byte {
            _ if byte == end && !is_quoted => break,
            b'#' | b';' if !is_quoted => {
                bytes.find(|&byte| byte == b'\n');
                break;
            }
            b'"' => is_quoted = !is_quoted,
            b'\\' => {
                bytes.next_if_eq(&b'\r');
                text.extend(bytes.next().and_then(|escaped| match escaped {
                    b'\n' => None,
                    b'b' => Some(b'\x08'),
                    b'n' => Some(b'\n'),
                    b't' => Some(b'\t'),
                    other => Some(other),
                }));
            }
            _ if byte.is_ascii_whitespace() && !is_quoted => {
                text.extend((!text.is_empty()).then_some(byte));
                continue;
            }
            _ => text.push(byte),
        }
        kept = text.len();
    }
    text.truncate(kept);
}

#[cfg(test)]
mod tests {
    use super::for_each_setting;

    #[test]
    fn settings_are_read_as_git_reads_them() {
        let config = "\u{feff}# hooksPath = no\n[Core] HooksPath = a  b # why\r\n\tbare\n\
            [includeIf \"gitdir:x]\\\"y\"]\npath=\"c; \"d\\\n e \n;[core]\nx = \\\\\\t\n[submodule.Lib]y=\\b";
        let mut seen = Vec::new();
        for_each_setting(config.as_bytes(), |s| {
            seen.push(
                String::from_utf8([s.section, s.subsection, s.key, s.value].join(&b'|')).unwrap(),
            );
        });
        let expected = [
            "Core||HooksPath|a  b",
            "Core||bare|",
            "includeIf|gitdir:x]\"y|path|c; d e",
            "includeIf|gitdir:x]\"y|x|\\\t",
            "submodule|lib|y|\x08",
        ];
        assert_eq!(seen, expected);
    }
}
