//! ssh rejects an included file that belongs to neither root nor its user. In a user namespace
//! root's files appear to be nobody's, so the command is shown copies of its own.

use std::ffi::OsString;
use std::fs;
use std::io::BufRead;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, Mode, OFlags};

use super::paths::{Kind, Resolver, read_small};
use super::{OwnCopy, Plan, sys};
use crate::text::from_bytes;

const LARGEST: u64 = 1 << 20;
const MOST_FILES: usize = 256;

pub(super) fn copies(plan: &Plan, resolver: &mut Resolver) -> Vec<OwnCopy> {
    let mut copies: Vec<OwnCopy> = Vec::new();
    if rustix::process::geteuid().is_root() {
        return copies;
    }
    // Each file to read, with the directory that its relative includes start from. ssh checks the
    // owner of the user's own file too, and not that of the system's.
    let system = Path::new("/etc/ssh");
    let user = plan.home.as_ref().map(|home| home.join(".ssh"));
    let mut pending: Vec<(PathBuf, &Path)> = vec![(system.join("ssh_config"), system)];
    pending.extend(user.as_deref().map(|base| (base.join("config"), base)));

    let mut next = 0;
    while let Some((path, base)) = pending.get(next).cloned().filter(|_| next < MOST_FILES) {
        let is_checked = next > 0;
        next += 1;
        let Some(content) = read_small(&path, LARGEST) else { continue };
        for pattern in includes(&content) {
            let pattern = match (pattern.strip_prefix("~"), &plan.home) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => base.join(pattern),
            };
            let room = MOST_FILES.saturating_sub(pending.len());
            if room > 0 {
                pending.extend(matches(&pattern).into_iter().take(room).map(|path| (path, base)));
            }
        }
        // A copy must not make ssh accept what it would reject outside.
        if is_checked
            && fs::metadata(&path).is_ok_and(|data| data.uid() == 0 && data.mode() & 0o022 == 0)
            && let Some(place) = resolver.existing(&path, &[Kind::File])
            && plan.rule_for(&place.path).is_none_or(|rule| rule.access == crate::Access::Protect)
            && copies.iter().all(|copy| copy.place.path != place.path)
        {
            copies.push(OwnCopy { place, content });
        }
    }
    copies
}

/// The patterns on the `Include` lines of an ssh configuration file.
pub(crate) fn includes(config: &[u8]) -> Vec<PathBuf> {
    let mut patterns: Vec<PathBuf> = Vec::new();
    let mut rest = config;
    while let (before, Ok(length @ 1..)) = (rest, rest.skip_until(b'\n')) {
        let line = &before[..length];
        let Some((keyword, rest)) = line.trim_ascii().split_at_checked(7) else { continue };
        if !keyword.eq_ignore_ascii_case(b"include") || !matches!(rest, [b' ' | b'\t' | b'=', ..]) {
            continue;
        }
        let rest = rest.trim_ascii_start();
        let mut bytes = rest.strip_prefix(b"=").unwrap_or(rest).iter().chain(b" ").copied();
        let (mut word, mut quote): (Vec<u8>, Option<u8>) = (Vec::new(), None);
        while let Some(byte) = bytes.next() {
            match (byte, quote) {
                (b'\\', _) => word.extend(bytes.next()),
                (b'"' | b'\'', None) => quote = Some(byte),
                (_, Some(open)) if byte == open => quote = None,
                (b'#', None) if word.is_empty() => break,
                (b' ' | b'\t', None) if word.is_empty() => {}
                (b' ' | b'\t', None) => {
                    patterns.push(from_bytes(&std::mem::take(&mut word)).into())
                }
                _ => word.push(byte),
            }
        }
    }
    patterns
}

/// The paths that an absolute pattern can match. glob(3) would bring in the name service, which a
/// static binary cannot have.
fn matches(pattern: &Path) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::new()];
    for part in pattern {
        if !part.as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte)) {
            paths.iter_mut().for_each(|path| path.push(part));
            continue;
        }
        let matching = paths.iter().flat_map(|directory| {
            names(directory)
                .filter(|name| sys::matches(part, name))
                .map(|name| directory.join(name))
        });
        paths = matching.take(MOST_FILES).collect();
    }
    paths
}

/// Every launch lists a directory here, and `read_dir` would touch far more memory to do it.
fn names(directory: &Path) -> impl Iterator<Item = OsString> {
    let opened = rustix::fs::open(directory, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let entries = opened.and_then(Dir::new).into_iter().flatten().map_while(Result::ok);
    let names = entries.map(|entry| from_bytes(entry.file_name().to_bytes()));
    names.filter(|name| name != "." && name != "..")
}
