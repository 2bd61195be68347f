//! ssh rejects an included file that belongs to neither root nor its user. In a user namespace
//! root's files appear to be nobody's, so the command is shown copies of its own.

use std::fs;
use std::io::BufRead;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::boundary::{Enforcer, Kind, OwnCopy, Platform, Rule, access_under};
use crate::host::{Resolver, file, pattern};
use crate::text::from_bytes;

const LARGEST: u64 = 1 << 20;
const MOST_FILES: usize = 256;

/// Where the system's configuration lies. ssh reads the first that exists, and openSUSE has the second.
const SYSTEM: [&str; 2] = ["/etc/ssh/ssh_config", "/usr/etc/ssh/ssh_config"];

/// A file that cannot be read gets no copy, and ssh says what is wrong with it.
pub(in crate::plan) fn copies(rules: &[Rule], enforcer: Enforcer, homes: &[&Path]) -> Vec<OwnCopy> {
    let mut copies: Vec<OwnCopy> = Vec::new();
    let has_namespace = enforcer.platform == Platform::Linux && enforcer.layers.has_mounts();
    if !has_namespace || rustix::process::geteuid().is_root() {
        return copies;
    }
    let read = |path: &Path| file::read(path, LARGEST).ok().flatten();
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
        patterns
            .take(MOST_FILES)
            .flat_map(|text| pattern::glob(&text, MOST_FILES))
            .take(MOST_FILES)
            .collect()
    };
    if let Some(content) = SYSTEM.iter().find_map(|path| read(path.as_ref())) {
        let base = Path::new("/etc/ssh");
        pending.extend(included(&content, base).into_iter().map(|path| (path, base)));
    }

    let mut next = 0;
    while next < MOST_FILES
        && let Some((path, base)) = pending.get(next).cloned()
    {
        next += 1;
        let Some(content) = read(&path) else { continue };
        if pending.len() < MOST_FILES {
            pending.extend(included(&content, base).into_iter().map(|path| (path, base)));
        }
        // A copy must not make ssh accept what it would reject outside.
        if fs::metadata(&path).is_ok_and(|data| data.uid() == 0 && data.mode() & 0o022 == 0)
            && let Some(place) = Resolver::default().optional(&path, &[Kind::File])
            && let access = access_under(rules, &place.path)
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
