//! Expanding `--hide-glob` and `--protect-glob`, as bash does with `globstar` and `dotglob`, but
//! without entering a symlinked directory.

use std::ffi::OsStr;
use std::fs::{self, FileType};
use std::io;
use std::path::{Component, Path, PathBuf};

use super::{Found, Gatherer, is_absent, look, request, unless_absent, while_trying};
use crate::boundary::{Kind, Place};
use crate::error::{Result, error};
use crate::host::sys::{LeadingDot, Wildcard};
use crate::plan::candidate::{Claim, Lookup, refusal};
use crate::policy::{MOST_RULES, Need};
use crate::text::{from_bytes, quote};

enum Part {
    /// `**`: any number of directories, or none.
    AnyDepth,
    Name(Wildcard),
}

struct Pattern {
    /// The leading components, which hold no wildcard and are a path like any other.
    base: PathBuf,
    parts: Vec<Part>,
    /// It ends in a slash.
    wants_directory: bool,
}

impl Pattern {
    fn parse(text: &Path) -> std::result::Result<Self, &'static str> {
        let wants_directory = text.as_os_str().as_encoded_bytes().ends_with(b"/");
        let mut pattern = Self { base: PathBuf::new(), parts: Vec::new(), wants_directory };
        for component in text.components() {
            let name = component.as_os_str();
            match as_literal(name) {
                Some(literal) if pattern.parts.is_empty() => pattern.base.push(literal),
                _ if component == Component::ParentDir => {
                    return Err("`..` cannot follow a wildcard");
                }
                _ if name == "**" => pattern.parts.push(Part::AnyDepth),
                _ => pattern.parts.push(Part::Name(
                    Wildcard::new(name)
                        .ok_or("it holds a NUL, or this platform has no patterns")?,
                )),
            }
        }
        Ok(pattern)
    }

    /// Adds the index of a part to the set of those that could match next, and the indices that
    /// follow it while `**` matches nothing. One past the last part means that all have matched.
    fn expect(&self, mut index: usize, next: &mut Vec<usize>) {
        while !next.contains(&index) {
            next.push(index);
            if !matches!(self.parts.get(index), Some(Part::AnyDepth)) {
                return;
            }
            index += 1;
        }
    }

    /// Sets `next` to what is expected beneath the entry `name`, given what was expected of it.
    fn advance(&self, expected: &[usize], name: &OsStr, is_directory: bool, next: &mut Vec<usize>) {
        next.clear();
        for &index in expected {
            let is_last = index + 1 == self.parts.len();
            match self.parts.get(index) {
                Some(_) if !is_directory && !is_last => {}
                Some(Part::AnyDepth) => self.expect(index, next),
                Some(Part::Name(wildcard)) if wildcard.matches(name, LeadingDot::Matched) => {
                    self.expect(index + 1, next);
                }
                Some(Part::Name(_)) | None => {}
            }
        }
    }
}

/// A component without its backslashes, unless it holds a wildcard.
fn as_literal(name: &OsStr) -> Option<PathBuf> {
    let (mut bytes, mut literal) = (name.as_encoded_bytes().iter(), Vec::new());
    while let Some(&byte) = bytes.next() {
        match byte {
            b'*' | b'?' | b'[' => return None,
            b'\\' if cfg!(unix) => literal.push(*bytes.next().unwrap_or(&byte)),
            _ => literal.push(byte),
        }
    }
    Some(from_bytes(&literal).into())
}

/// Adds a candidate for each match.
pub(super) fn add(host: &mut Gatherer, text: &Path, claim: &Claim) -> Result<()> {
    let refuse = |why: &str| refusal(claim.access, text, &claim.origin, why);
    let pattern = Pattern::parse(text).map_err(refuse)?;
    let starts_at_root = pattern.base.as_os_str().is_empty() && !pattern.parts.is_empty();
    let base =
        host.anchor(if starts_at_root { ".".as_ref() } else { &pattern.base }).map_err(refuse)?;
    // A directory that cannot be read is no reason to refuse what can be.
    let searching = Claim { need: Need::Wanted, ..claim.clone() };

    let mut matches: Vec<PathBuf> = Vec::new();
    let room = MOST_RULES - host.matched;
    let mut base_links: Vec<Place> = Vec::new();
    if pattern.parts.is_empty() {
        // The match itself may be a symlink, and is not followed here.
        let directory = base.file_name().and(base.parent()).unwrap_or(&base);
        if host.find(directory, &searching).is_some() {
            matches.push(base);
        }
    } else if let Some(Found { path, links, .. }) = host.find(&base, &searching) {
        host.protect_links(&links, claim);
        base_links = links;
        let mut expected = Vec::new();
        pattern.expect(0, &mut expected);
        if expected.contains(&pattern.parts.len()) && !starts_at_root {
            matches.push(path.clone());
        }
        let mut pending = vec![(path, expected)];
        while let Some((directory, expected)) = pending.pop().filter(|_| matches.len() <= room) {
            match search(&pattern, &directory, &expected, &mut matches, &mut pending) {
                Err(cause) if !is_absent(&cause) => {
                    let doing = format_args!("it cannot be searched for {}", quote(text));
                    host.fail(directory, searching.clone(), &while_trying(doing, cause));
                }
                _ => {}
            }
        }
    }
    if matches.len() > room {
        return Err(error!(
            Policy,
            "with {}, the patterns match more than the limit of 10,000 paths; name a directory in \
             place of its files",
            quote(text)
        ));
    }
    host.matched += matches.len();

    let first = host.candidates.len();
    let is_matched =
        matches.iter().filter(|path| add_match(host, path, claim, &searching)).count() > 0;
    for candidate in &mut host.candidates[first..] {
        candidate.links.extend(base_links.iter().map(|link| link.path.clone()));
    }
    if let Some(advice) = request::unexpanded(text).filter(|_| !is_matched) {
        host.warnings.push(refuse(&format!("it matches nothing; {advice}")).to_string());
    }
    Ok(())
}

/// Reads one directory, and notes its matches and the directories that could hold more.
fn search(
    pattern: &Pattern,
    directory: &Path,
    expected: &[usize],
    matches: &mut Vec<PathBuf>,
    pending: &mut Vec<(PathBuf, Vec<usize>)>,
) -> io::Result<()> {
    let (mut next, end) = (Vec::new(), pattern.parts.len());
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let is_directory = unless_absent(entry.file_type())?.as_ref().is_some_and(FileType::is_dir);
        pattern.advance(expected, &entry.file_name(), is_directory, &mut next);
        if next.contains(&end) && (is_directory || !pattern.wants_directory) {
            matches.push(entry.path());
        }
        if is_directory && next.iter().any(|&index| index < end) {
            pending.push((entry.path(), next.clone()));
        }
    }
    Ok(())
}

/// Adds one match, and says whether it still exists. The checkout decides where a symlink leads,
/// so the link is protected, and its target gets the rule only if that is a regular file.
fn add_match(host: &mut Gatherer, path: &Path, claim: &Claim, searching: &Claim) -> bool {
    let Some((object, _)) = host.or_fail(unless_absent(look(path)), path, searching).flatten()
    else {
        return false;
    };
    if object.kind != Kind::Symlink {
        host.add_if_present(path, claim);
        return true;
    }
    match host.find(path, searching) {
        Some(Found { path, object: Some(object), links, .. }) if object.kind == Kind::File => {
            host.push(path, claim.clone(), Lookup::Found(object), links);
        }
        Some(Found { links, .. }) => host.protect_links(&links, claim),
        None => host.protect_links(&[Place { path: path.to_owned(), object }], claim),
    }
    true
}
