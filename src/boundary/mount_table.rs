//! The kernel's table of mounts. It is here, and not in `host`, because the boundary reads it too.

use std::io::{self, Read};
use std::path::PathBuf;

use crate::text::from_bytes;

pub(crate) const OWN_TABLE: &str = "/proc/self/mountinfo";

/// One line of the table.
pub(crate) struct MountEntry<'a> {
    /// The device's numbers, as `MAJOR:MINOR`.
    pub(crate) device: &'a [u8],
    /// A space, a tab, a newline or a backslash is written as `\` and three octal digits.
    escaped_path: &'a [u8],
    pub(crate) file_system: &'a [u8],
    pub(crate) source: &'a [u8],
}

impl MountEntry<'_> {
    pub(crate) fn path(&self) -> PathBuf {
        let mut parts = self.escaped_path.split(|&byte| byte == b'\\');
        let mut bytes = parts.next().unwrap_or_default().to_vec();
        for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
            bytes.push(digits.iter().fold(0, |byte: u8, digit| byte << 3 | digit & 7));
            bytes.extend(rest);
        }
        from_bytes(&bytes).into()
    }
}

/// This process's table. It is empty where `/proc` is not mounted, and only mode landlock starts there.
pub(crate) fn read() -> io::Result<Vec<u8>> {
    let mut table = Vec::with_capacity(4096);
    match std::fs::File::open(OWN_TABLE) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
        file => drop(file?.take(u64::MAX).read_to_end(&mut table)?),
    }
    Ok(table)
}

pub(crate) fn parse(table: &[u8]) -> impl Iterator<Item = MountEntry<'_>> {
    table.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.split(|&byte| byte == b' ');
        let (device, escaped_path) = (fields.nth(2)?, fields.nth(1)?);
        fields.find(|field| *field == b"-")?;
        let (file_system, source) = (fields.next()?, fields.next()?);
        Some(MountEntry { device, escaped_path, file_system, source })
    })
}
