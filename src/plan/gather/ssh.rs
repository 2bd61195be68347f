//! ssh rejects an included file that belongs to neither root nor its user. In a user namespace
//! root's files appear to be nobody's, so the command is shown copies of its own.

use std::ffi::OsString;
use std::fs;
use std::io::BufRead;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, Mode, OFlags};

use super::{Resolver, read_small};
use crate::boundary::{Kind, OwnCopy, Platform, Spec};
use crate::host::sys::{LeadingDot, Wildcard};
use crate::text::from_bytes;

const LARGEST: u64 = 1 << 20;
const MOST_FILES: usize = 256;

/// Where the system's configuration lies. ssh reads the first that exists, and openSUSE has the second.
const SYSTEM: [&str; 2] = ["/etc/ssh/ssh_config", "/usr/etc/ssh/ssh_config"];

/// A file that cannot be read gets no copy, and ssh says what is wrong with it.
pub(crate) fn copies(spec: &Spec, homes: &[&Path], resolver: &mut Resolver) -> Vec<OwnCopy> {
    let mut copies: Vec<OwnCopy> = Vec::new();
    let has_namespace = spec.enforcer.platform == Platform::Linux && spec.layers().has_mounts();
    if !has_namespace || rustix::process::geteuid().is_root() {
        return copies;
    }
    let read = |path: &Path| read_small(path, LARGEST).ok().flatten();
    // Each file whose owner ssh checks, with the directory that its relative includes start from.
    // ssh takes the home directory from the account, and some programs pass it HOME's instead.
    let bases: Vec<PathBuf> = homes.iter().map(|home| home.join(".ssh")).collect();
    let mut pending: Vec<(PathBuf, &Path)> =
        bases.iter().map(|base| (base.join("config"), base.as_path())).collect();
    let included = |content: &[u8], base: &Path| -> Vec<PathBuf> {
        let patterns =
            includes(content).into_iter().flat_map(|pattern| match pattern.strip_prefix("~") {
                Ok(rest) => homes.iter().map(|home| home.join(rest)).collect(),
                Err(_) => vec![base.join(pattern)],
            });
        patterns.take(MOST_FILES).flat_map(|pattern| matches(&pattern)).take(MOST_FILES).collect()
    };
    if let Some(content) = SYSTEM.iter().find_map(|path| read(path.as_ref())) {
        let base = Path::new("/etc/ssh");
        pending.extend(included(&content, base).into_iter().map(|path| (path, base)));
    }

    let mut next = 0;
    while let Some((path, base)) = pending.get(next).cloned().filter(|_| next < MOST_FILES) {
        next += 1;
        let Some(content) = read(&path) else { continue };
        if pending.len() < MOST_FILES {
            pending.extend(included(&content, base).into_iter().map(|path| (path, base)));
        }
        // A copy must not make ssh accept what it would reject outside.
        if fs::metadata(&path).is_ok_and(|data| data.uid() == 0 && data.mode() & 0o022 == 0)
            && let Some(place) = resolver.optional(&path, &[Kind::File])
            && let access = spec.access_at(&place.path)
            && !(access.is_grant() || access.conceals())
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
        let Some(wildcard) = Wildcard::new(part) else { return Vec::new() };
        let matching = paths.iter().flat_map(|directory| {
            names(directory)
                .filter(|name| wildcard.matches(name, LeadingDot::Skipped))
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
