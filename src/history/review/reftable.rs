//! The format of git's reftables, as far as it takes to read refs and to change a few.
//!
//! `tables.list` names a stack of tables, oldest first, and a later table overrides an earlier one.
//! A table is a header, blocks of refs, other blocks that do not matter here, and a footer.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::cursor::Cursor;
use crate::text::from_bytes;

/// The directory in a git directory that holds the stack, and the stack's list in there.
pub(super) const REFTABLE: &str = "reftable";
pub(super) const TABLE_LIST: &str = "tables.list";

const HEADER_LENGTH: usize = 24;
/// Version 2 adds the name of the hash function to the header.
const SHA256_NAME: &[u8] = b"s256";

/// An object's name in hexadecimal, or the name of another ref.
pub(super) type RefValue = Vec<u8>;

/// New values for refs, by name. `None` deletes a ref.
pub(super) type RefUpdates = BTreeMap<PathBuf, Option<RefValue>>;

#[derive(Default)]
pub(super) struct Reftable {
    pub(super) refs: BTreeMap<PathBuf, RefValue>,
    /// The content of `tables.list`.
    pub(super) list: Vec<u8>,
    /// The object that each annotated tag leads to. Git takes a ref without that for a plain tag.
    peeled: BTreeMap<RefValue, Vec<u8>>,
    last_update: u64,
    is_sha256: bool,
}

impl Reftable {
    /// The stack in a git directory. `None` if there is none, or if it is damaged.
    pub(super) fn read(cursor: &mut Cursor, git_directory: &Path) -> io::Result<Option<Self>> {
        let (directory, mut tried) = (git_directory.join(REFTABLE), None);
        // Git may merge tables meanwhile. It replaces the list before it removes them.
        'lists: while let Some(list) = cursor.read(&directory.join(TABLE_LIST))? {
            if tried.replace(list.clone()).as_ref() == Some(&list) {
                break;
            }
            let mut stack = Self { list: list.clone(), ..Self::default() };
            for name in list.split(|&byte| byte == b'\n').filter(|name| !name.is_empty()) {
                let table = match name.contains(&b'/') {
                    true => None,
                    false => cursor.read(&directory.join(from_bytes(name)))?,
                };
                if table.and_then(|table| stack.add(&table)).is_none() {
                    continue 'lists;
                }
            }
            return Ok(Some(stack));
        }
        Ok(None)
    }

    /// Applies one table. `None` if it is damaged.
    fn add(&mut self, table: &[u8]) -> Option<()> {
        let hash_name = match table.strip_prefix(b"REFT")?.first()? {
            1 => &[],
            2 => table.get(HEADER_LENGTH..HEADER_LENGTH + 4)?,
            _ => return None,
        };
        self.is_sha256 = hash_name == SHA256_NAME;
        self.last_update = number(table.get(16..HEADER_LENGTH)?);
        // The first block's length counts the header too.
        let (mut start, mut position) = (0, HEADER_LENGTH + hash_name.len());
        while *table.get(position)? == b'r' {
            let end = start + number(table.get(position + 1..position + 4)?) as usize;
            let (rest, restarts) = table.get(position + 4..end)?.split_last_chunk::<2>()?;
            self.add_records(rest.get(..rest.len().checked_sub(3 * number(restarts) as usize)?)?)?;
            start = end + table[end..].iter().position(|&byte| byte != 0)?;
            position = start;
        }
        Some(())
    }

    fn add_records(&mut self, mut input: &[u8]) -> Option<()> {
        let (mut name, hash_length) = (Vec::new(), if self.is_sha256 { 32 } else { 20 });
        while !input.is_empty() {
            name.truncate(take_varint(&mut input)?);
            let length_and_type = take_varint(&mut input)?;
            name.extend(input.split_off(..length_and_type >> 3)?);
            let _update_index = take_varint(&mut input)?;
            let value = match length_and_type & 7 {
                0 => None,
                objects @ (1 | 2) => {
                    let (hash, peeled) =
                        input.split_off(..objects * hash_length)?.split_at(hash_length);
                    let hash: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
                    if objects == 2 {
                        self.peeled.insert(hash.clone().into(), peeled.into());
                    }
                    Some(hash.into())
                }
                3 => {
                    let length = take_varint(&mut input)?;
                    Some(input.split_off(..length)?.to_vec())
                }
                _ => return None,
            };
            match value {
                Some(value) => self.refs.insert(from_bytes(&name).into(), value),
                None => self.refs.remove(Path::new(&from_bytes(&name))),
            };
        }
        Some(())
    }

    /// The name and content of a table that makes these updates when it is put on the stack.
    /// The values come from `source`. `None` if they are too many for one block.
    pub(super) fn next_table(
        &self,
        updates: &RefUpdates,
        source: &Self,
    ) -> Option<(String, Vec<u8>)> {
        let index = self.last_update.checked_add(1)?;
        let (version, hash_name) = if self.is_sha256 { (2, SHA256_NAME) } else { (1, &b""[..]) };
        // A block size of 0 says that blocks are not padded.
        let indexes = [index.to_be_bytes(); 2];
        let header =
            [&b"REFT"[..], &[version, 0, 0, 0], indexes.as_flattened(), hash_name].concat();

        // Git orders names by their bytes, and paths are ordered by their parts.
        let by_bytes = updates.iter().map(|(name, value)| (name.as_os_str(), value.as_deref()));
        let mut records = Vec::new();
        for (name, value) in by_bytes.collect::<BTreeMap<_, _>>() {
            let (kind, value) = match value {
                None => (0, Vec::new()),
                Some(hash) if hash.iter().all(u8::is_ascii_hexdigit) => {
                    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
                    let bytes = hash.chunks(2).map(byte).collect::<Option<Vec<u8>>>()?;
                    match source.peeled.get(hash) {
                        Some(peeled) => (2, [&bytes[..], peeled].concat()),
                        None => (1, bytes),
                    }
                }
                Some(target) => (3, [&varint(target.len()), target].concat()),
            };
            // No record shares a prefix with the one before it, and all have the table's index.
            let name = name.as_encoded_bytes();
            records
                .extend([&[0], &varint(name.len() << 3 | kind)[..], name, &[0], &value].concat());
        }

        // The block has one restart point, which is its first record.
        let first_record = header.len() + 4;
        let restarts = [0, 0, first_record as u8, 0, 1];
        let length = u32::try_from(first_record + records.len() + restarts.len()).ok()?;
        let [0, length @ ..] = length.to_be_bytes() else { return None };
        // The footer repeats the header, and has the positions of five sections that are absent.
        let footer = [&header[..], &[0; 40]].concat();
        let checksum = crc32(&footer).to_be_bytes();
        let table = [&header[..], b"r", &length, &records, &restarts, &footer, &checksum].concat();
        Some((format!("0x{index:012x}-0x{index:012x}-{:08x}.ref", crc32(&table)), table))
    }
}

fn number(big_endian: &[u8]) -> u64 {
    big_endian.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Seven bits to a byte. A set top bit says that another byte follows, and adds one.
fn take_varint(input: &mut &[u8]) -> Option<usize> {
    let mut value: usize = 0;
    loop {
        let byte = *input.split_off_first()?;
        value = value.checked_mul(128)? | usize::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(value);
        }
        value = value.checked_add(1)?;
    }
}

fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = vec![value as u8 & 0x7f];
    while value >= 0x80 {
        value = (value >> 7) - 1;
        bytes.insert(0, value as u8 | 0x80);
    }
    bytes
}

fn crc32(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ if crc & 1 == 1 { 0xedb8_8320 } else { 0 };
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table() -> Vec<u8> {
        let long = format!("refs/heads/{}", "n".repeat(3000));
        let updates = [("HEAD", Some(long.clone())), (&long, Some("ab".repeat(20))), ("OLD", None)];
        let updates = updates.map(|(name, value)| (name.into(), value.map(String::into_bytes)));
        Reftable::default().next_table(&updates.into(), &Reftable::default()).unwrap().1
    }

    #[test]
    fn a_table_overrides_and_deletes_what_is_beneath_it() {
        let mut stack = Reftable::default();
        stack.refs.extend(["HEAD", "OLD"].map(|name| (name.into(), b"refs/x".to_vec())));
        stack.add(&table()).unwrap();
        let branch = from_bytes(&stack.refs[Path::new("HEAD")]);
        assert_eq!(stack.refs[Path::new(&branch)], "ab".repeat(20).as_bytes());
        assert_eq!((stack.refs.len(), stack.last_update), (2, 1));
    }

    #[test]
    fn a_damaged_table_never_panics_and_a_short_one_is_refused() {
        let table = table();
        for position in 0..table.len() - 68 {
            assert!(Reftable::default().add(&table[..position]).is_none(), "{position}");
        }
        for (position, byte) in (0..64).flat_map(|position| (0..=255).map(move |it| (position, it)))
        {
            let mut damaged = table.clone();
            damaged[position] = byte;
            let _ = Reftable::default().add(&damaged);
        }
    }
}
