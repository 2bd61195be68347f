//! The heading that gives a record its version and its checksum: `inbounds 2 HASH`, and a separator.

use std::io::{self, Write};
use std::path::Path;

use crate::error::{Error, Result, Step, error};
use crate::history::directory;
use crate::host::unless_absent;
use crate::text::quote;

const VERSION: u32 = 2;

#[derive(Debug, PartialEq)]
pub(crate) enum Unreadable {
    Damaged,
    NewerVersion,
}

impl Unreadable {
    pub(crate) fn at(self, path: &Path) -> Error {
        let path = quote(path);
        match self {
            Self::Damaged => error!(Setup, "{path} is damaged; to go on without it, remove it"),
            Self::NewerVersion => {
                error!(Setup, "{path} was written by a newer inbounds; upgrade this one")
            }
        }
    }
}

pub(crate) fn seal(body: &[u8], separator: char) -> Vec<u8> {
    [format!("inbounds {VERSION} {}{separator}", blake3::hash(body)).as_bytes(), body].concat()
}

pub(crate) fn unseal(bytes: &[u8]) -> std::result::Result<&[u8], Unreadable> {
    let mut parts = bytes.splitn(4, |byte| b" \n".contains(byte));
    let version = match (parts.next(), parts.next()) {
        (Some(b"inbounds"), Some(word)) => str::from_utf8(word).ok().and_then(|it| it.parse().ok()),
        _ => None,
    };
    match (version, parts.next(), parts.next()) {
        (Some(VERSION), Some(hash), Some(body))
            if hash == blake3::hash(body).to_hex().as_bytes() =>
        {
            Ok(body)
        }
        (Some(version), ..) if version > VERSION => Err(Unreadable::NewerVersion),
        _ => Err(Unreadable::Damaged),
    }
}

/// What `parse` makes of a sealed file, or `None` if there is no such file.
pub(crate) fn read<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Option<T>) -> Result<Option<T>> {
    let bytes = unless_absent(std::fs::read(path)).step(format_args!("read {}", quote(path)))?;
    let parse = |bytes: Vec<u8>| parse(unseal(&bytes)?).ok_or(Unreadable::Damaged);
    bytes.map(parse).transpose().map_err(|why| why.at(path))
}

/// Replaces a file in one step. With `is_durable`, its content is on disk before it has its name.
pub(crate) fn replace(path: &Path, bytes: &[u8], is_durable: bool) -> io::Result<()> {
    let partial = path.with_added_extension("new");
    let write = || {
        unless_absent(std::fs::remove_file(&partial))?;
        let mut file = directory::create_file(rustix::fs::CWD, &partial)?;
        file.write_all(bytes)?;
        if is_durable {
            directory::flush(file)?;
        }
        std::fs::rename(&partial, path)
    };
    write().inspect_err(|_| drop(std::fs::remove_file(&partial)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_changed_byte_is_noticed_and_a_newer_version_is_told_apart() {
        let sealed = seal(b"a b\nc", '\n');
        assert_eq!(unseal(&sealed), Ok(&b"a b\nc"[..]));
        for index in 0..sealed.len() {
            let mut damaged = sealed.clone();
            damaged[index] ^= 2;
            assert_eq!(unseal(&damaged), Err(Unreadable::Damaged), "{index}");
            assert_eq!(unseal(&sealed[..index]), Err(Unreadable::Damaged), "{index}");
        }
        assert_eq!(unseal(b"inbounds 3 anything"), Err(Unreadable::NewerVersion));
    }
}
