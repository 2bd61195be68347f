//! Shell patterns as text: `{a,b}`, and the wildcards for one file name. fnmatch(3) would match bytes,
//! because a static binary has no locale.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::text::from_bytes;

/// How many patterns the braces in one pattern may stand for.
const MOST_ALTERNATIVES: usize = 1000;

/// The patterns that `text` stands for, as bash expands `{a,b}`. Other braces are plain characters.
pub(crate) fn alternatives(text: &Path) -> Result<Vec<PathBuf>, &'static str> {
    let (mut done, mut pending) = (Vec::new(), vec![text.as_os_str().as_encoded_bytes().to_vec()]);
    while let Some(text) = pending.pop() {
        let Some(marks) = first_list(&text) else {
            done.push(from_bytes(&text).into());
            continue;
        };
        let (before, after) = (&text[..marks[0]], &text[marks[marks.len() - 1] + 1..]);
        if done.len() + pending.len() + marks.len() - 1 > MOST_ALTERNATIVES {
            return Err("its braces stand for more than 1,000 patterns; use a wildcard");
        }
        pending
            .extend(marks.windows(2).map(|at| [before, &text[at[0] + 1..at[1]], after].concat()));
    }
    // Nested lists give some patterns twice.
    done.sort();
    done.dedup_by(|a: &mut PathBuf, b| a.as_os_str() == b.as_os_str());
    Ok(done)
}

/// The positions of the braces and commas of the list that ends first.
fn first_list(text: &[u8]) -> Option<Vec<usize>> {
    let (mut open, mut bytes): (Vec<Vec<usize>>, _) = (Vec::new(), text.iter().enumerate());
    while let Some((at, byte)) = bytes.next() {
        match (byte, open.last_mut()) {
            (b'\\', _) => drop(bytes.next()),
            (b'{', _) => open.push(vec![at]),
            (b',', Some(marks)) => marks.push(at),
            (b'}', Some(marks)) if marks.len() > 1 => return Some([&marks[..], &[at]].concat()),
            (b'}', _) => drop(open.pop()),
            _ => {}
        }
    }
    None
}

/// A pattern for one file name.
pub(crate) struct Wildcard(Vec<Token>);

enum Token {
    /// `*`
    AnyText,
    /// `?` or `[...]`. It matches one character, which is in one of the ranges or
    /// classes, or with `is_negated` in none.
    One {
        ranges: Vec<(u32, u32)>,
        classes: Vec<Class>,
        is_negated: bool,
    },
    Plain(u32),
}

type Class = fn(char) -> bool;

const CLASSES: [(&str, Class); 12] = [
    ("[:alnum:]", char::is_alphanumeric),
    ("[:alpha:]", char::is_alphabetic),
    ("[:blank:]", |c| c == ' ' || c == '\t'),
    ("[:cntrl:]", char::is_control),
    ("[:digit:]", |c| c.is_ascii_digit()),
    ("[:graph:]", |c| !c.is_control() && !c.is_whitespace()),
    ("[:lower:]", char::is_lowercase),
    ("[:print:]", |c| !c.is_control()),
    ("[:punct:]", |c| c.is_ascii_punctuation()),
    ("[:space:]", char::is_whitespace),
    ("[:upper:]", char::is_uppercase),
    ("[:xdigit:]", |c| c.is_ascii_hexdigit()),
];

/// The code points of a name. A byte that is not UTF-8 gets a number that no character has.
fn characters(text: &OsStr) -> Vec<u32> {
    let mut all = Vec::with_capacity(text.len());
    for chunk in text.as_encoded_bytes().utf8_chunks() {
        all.extend(chunk.valid().chars().map(u32::from));
        all.extend(chunk.invalid().iter().map(|&byte| 0xdc00 + u32::from(byte)));
    }
    all
}

/// What follows `prefix` in `text`.
fn after<'a>(text: &'a [u32], prefix: &str) -> Option<&'a [u32]> {
    let (head, rest) = text.split_at_checked(prefix.len())?;
    head.iter().copied().eq(prefix.bytes().map(u32::from)).then_some(rest)
}

/// The first character, without the backslash that may quote it, and the rest.
fn plain(text: &[u32]) -> Option<(u32, &[u32])> {
    let (&first, rest) = after(text, "\\").and_then(<[u32]>::split_first).or(text.split_first())?;
    Some((first, rest))
}

/// `[...]` at the start of `text`, and the rest. A `[` that is never closed is a plain character.
fn bracket(text: &[u32]) -> Option<(Token, &[u32])> {
    let negated = after(text, "[!").or(after(text, "[^"));
    let (mut rest, mut ranges, mut classes) = (negated.or(after(text, "["))?, vec![], vec![]);
    loop {
        if let Some((class, next)) = CLASSES.iter().find_map(|it| Some((it.1, after(rest, it.0)?)))
        {
            classes.push(class);
            rest = next;
        } else {
            let (low, next) = plain(rest)?;
            let high = after(next, "-").filter(|high| after(high, "]").is_none()).and_then(plain);
            ranges.push((low, high.map_or(low, |high| high.0)));
            rest = high.map_or(next, |high| high.1);
        }
        if let Some(rest) = after(rest, "]") {
            return Some((Token::One { ranges, classes, is_negated: negated.is_some() }, rest));
        }
    }
}

impl Wildcard {
    pub(crate) fn new(pattern: &OsStr) -> Self {
        let (text, mut tokens) = (characters(pattern), Vec::new());
        let mut rest = &text[..];
        while let Some((first, next)) = plain(rest) {
            let token;
            (token, rest) = match char::from_u32(rest[0]) {
                Some('*') => (Token::AnyText, next),
                Some('?') => {
                    (Token::One { ranges: vec![], classes: vec![], is_negated: true }, next)
                }
                _ => bracket(rest).unwrap_or((Token::Plain(first), next)),
            };
            tokens.push(token);
        }
        Self(tokens)
    }

    /// With `skips_dot_files`, no wildcard matches a dot at the start of the name.
    pub(crate) fn matches(&self, name: &OsStr, skips_dot_files: bool) -> bool {
        let name = characters(name);
        if skips_dot_files
            && after(&name, ".").is_some()
            && !matches!(self.0[..], [Token::Plain(_), ..])
        {
            return false;
        }
        let (mut tokens, mut rest) = (&self.0[..], &name[..]);
        // The tokens after the last `*`, and where in the name they were last tried.
        let mut last_star: Option<(&[Token], &[u32])> = None;
        loop {
            match tokens.split_first() {
                Some((Token::AnyText, others)) => {
                    (tokens, last_star) = (others, Some((others, rest)))
                }
                Some((token, others)) if token.take(&mut rest) => tokens = others,
                None if rest.is_empty() => return true,
                _ => {
                    let Some((others, [_, later @ ..])) = last_star else { return false };
                    (tokens, rest, last_star) = (others, later, Some((others, later)));
                }
            }
        }
    }
}

impl Token {
    /// Takes one character from the start of `name`, and says whether it matches.
    fn take(&self, name: &mut &[u32]) -> bool {
        let Some(&first) = name.split_off_first() else { return false };
        let Self::One { ranges, classes, is_negated } = self else {
            return matches!(self, Self::Plain(plain) if *plain == first);
        };
        // macOS stores é as e and a combining accent, and such names travel.
        while let [0x300..=0x36f, rest @ ..] = name {
            *name = rest;
        }
        let is_listed = ranges.iter().any(|&(low, high)| (low..=high).contains(&first))
            || classes.iter().any(|&class| char::from_u32(first).is_some_and(class));
        is_listed != *is_negated
    }
}
