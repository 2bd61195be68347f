//! Which paths git tracks, read from its index without running git. The format is described in
//! gitformat-index(5). A confined command may have written every byte, so all sizes are bounded.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use crate::host::file::{self, LastLink};

/// The sizes of an object's name under SHA-1 and SHA-256. An index does not say which it uses.
const HASH_SIZES: [usize; 2] = [20, 32];
const LONGEST_PATH: u64 = 1 << 14;
/// The limit on a file's size, and on the size of all its paths once they are decompressed.
const MOST_BYTES: u64 = 1 << 30;
const MOST_EXTENSIONS: usize = 64;
const LARGEST_LINK_EXTENSION: u64 = 8 << 20;

/// One tracked path.
pub(crate) struct TrackedPath<'a> {
    /// Relative to the work tree.
    pub(crate) path: &'a [u8],
    /// A submodule, or a directory that a sparse index does not expand.
    pub(crate) is_directory: bool,
    /// Marked `--skip-worktree` or `--assume-unchanged`: git does not look for changes to it.
    pub(crate) is_skipped: bool,
}

/// Shows `visit` each entry of a git directory's index. Without an index, nothing is tracked.
pub(crate) fn each(git_directory: &Path, visit: &mut dyn FnMut(TrackedPath<'_>)) -> io::Result<()> {
    each_through(
        &|name| file::open(&git_directory.join(name), LastLink::Refuse)?.ok_or_else(malformed),
        visit,
    )
}

/// As `each`, where `open` opens a regular file of the git directory by its name.
pub(crate) fn each_through(
    open: &dyn Fn(&str) -> io::Result<File>,
    visit: &mut dyn FnMut(TrackedPath<'_>),
) -> io::Result<()> {
    let index = match open("index") {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    // With the wrong hash size, the lengths that the entries state do not match their paths.
    let attempt = |size: usize| Some((size, read(&index, size, &mut |_| ()).ok()?));
    let (hash_size, link) = HASH_SIZES.into_iter().find_map(attempt).ok_or_else(malformed)?;

    // In a split index, an entry with no path gives new flags to one in the shared file.
    let mut new_flags: Vec<(bool, bool)> = Vec::new();
    read(&index, hash_size, &mut |entry| match entry.path {
        [] => new_flags.push((entry.is_directory, entry.is_skipped)),
        _ => visit(entry),
    })?;
    let Some((hash, mut bitmaps)) = link.split_at_checked(hash_size) else { return Ok(()) };
    if hash.iter().all(|&byte| byte == 0) {
        return Ok(());
    }
    let hash: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
    let shared = open(&format!("sharedindex.{hash}"))?;
    let (mut deleted, mut replaced) = (Bitmap::parse(&mut bitmaps)?, Bitmap::parse(&mut bitmaps)?);
    let mut new_flags = new_flags.into_iter();
    read(&shared, hash_size, &mut |mut entry| {
        if replaced.next_bit() {
            (entry.is_directory, entry.is_skipped) = new_flags.next().unwrap_or_default();
        }
        if !deleted.next_bit() {
            visit(entry);
        }
    })?;
    Ok(())
}

/// Reads one index file, and returns its `link` extension, which is empty unless it is split.
fn read(
    mut file: &File,
    hash_size: usize,
    visit: &mut dyn FnMut(TrackedPath<'_>),
) -> io::Result<Vec<u8>> {
    let size = file.metadata()?.len();
    require(size <= MOST_BYTES)?;
    file.rewind()?;
    // The file ends with a checksum, which git itself may leave blank.
    let body = file.take(size.saturating_sub(hash_size as u64));
    let input = &mut BufReader::with_capacity(1 << 16, body);
    require(bytes(input)? == *b"DIRC")?;
    let (version, count) = (u32::from_be_bytes(bytes(input)?), u32::from_be_bytes(bytes(input)?));
    require((2..=4).contains(&version))?;

    let (mut path, mut all_paths): (Vec<u8>, u64) = (Vec::new(), 0);
    for _ in 0..count {
        visit(read_entry(input, version, hash_size, &mut path)?);
        all_paths += path.len() as u64;
        require(all_paths <= MOST_BYTES)?;
    }

    let mut link: Vec<u8> = Vec::new();
    for _ in 0..MOST_EXTENSIONS {
        if input.fill_buf()?.is_empty() {
            return Ok(link);
        }
        let (name, length) = (bytes(input)?, u64::from(u32::from_be_bytes(bytes(input)?)));
        let mut content = input.take(length);
        let found = match &name {
            b"link" if link.is_empty() && length <= LARGEST_LINK_EXTENSION => {
                content.read_to_end(&mut link)? as u64
            }
            // A reader may pass over an extension whose name starts with a capital.
            b"sdir" | [b'A'..=b'Z', ..] => io::copy(&mut content, &mut io::sink())?,
            _ => break,
        };
        require(found == length)?;
    }
    Err(malformed())
}

/// `path` holds the path of the entry before, from which version 4 takes the start of this one's.
fn read_entry<'a>(
    input: &mut impl BufRead,
    version: u32,
    hash_size: usize,
    path: &'a mut Vec<u8>,
) -> io::Result<TrackedPath<'a>> {
    const ASSUME_UNCHANGED: u16 = 0x8000;
    const HAS_MORE_FLAGS: u16 = 0x4000;
    const LENGTH: u16 = 0xfff;
    const SKIP_WORKTREE: u16 = 0x4000;
    const DIRECTORY_TYPES: [u8; 2] = [0o04, 0o16];

    let stat: [u8; 40] = bytes(input)?;
    input.read_exact(&mut [0; 32][..hash_size])?;
    let flags = u16::from_be_bytes(bytes(input)?);
    let has_more = flags & HAS_MORE_FLAGS != 0;
    let more_flags = if has_more { u16::from_be_bytes(bytes(input)?) } else { 0 };

    let dropped = if version == 4 { variable_number(input)? } else { path.len() };
    path.truncate(path.len().checked_sub(dropped).ok_or_else(malformed)?);
    let added = input.take(LONGEST_PATH - path.len() as u64).read_until(0, path)?;
    require(added > 0 && path.pop() == Some(0))?;
    require(path.len().min(LENGTH.into()) == usize::from(flags & LENGTH))?;
    if version < 4 {
        let used = stat.len() + hash_size + if has_more { 4 } else { 2 } + added;
        input.read_exact(&mut [0; 8][..used.next_multiple_of(8) - used])?;
    }
    Ok(TrackedPath {
        path,
        // The file's type is the top four bits of the mode's lower half.
        is_directory: DIRECTORY_TYPES.contains(&(stat[26] >> 4)),
        is_skipped: flags & ASSUME_UNCHANGED != 0 || more_flags & SKIP_WORKTREE != 0,
    })
}

/// Seven bits a byte, highest first. Three bytes are enough for any path that is accepted.
fn variable_number(input: &mut impl Read) -> io::Result<usize> {
    let mut number: usize = 0;
    for _ in 0..3 {
        let [byte] = bytes(input)?;
        number |= usize::from(byte & 0x7f);
        if byte < 0x80 {
            return Ok(number);
        }
        number = (number + 1) << 7;
    }
    Err(malformed())
}

/// A bitmap in git's EWAH compression: a marker word stands for a run of equal bits, and says how
/// many plain words follow it.
#[derive(Default)]
struct Bitmap<'a> {
    words: &'a [[u8; 8]],
    plain_words_left: u64,
    /// The bits that come next, lowest first, and how many of them there are.
    bits: u64,
    bits_left: u64,
}

impl<'a> Bitmap<'a> {
    /// Takes one bitmap from the front of `input`.
    fn parse(input: &mut &'a [u8]) -> io::Result<Self> {
        if input.is_empty() {
            return Ok(Self::default());
        }
        let _bit_count: [u8; 4] = bytes(input)?;
        let length = (u32::from_be_bytes(bytes(input)?) as usize).saturating_mul(8);
        let words = input.split_off(..length).ok_or_else(malformed)?.as_chunks().0;
        let _last_marker: [u8; 4] = bytes(input)?;
        Ok(Self { words, ..Self::default() })
    }

    /// Every bit past the end is clear.
    fn next_bit(&mut self) -> bool {
        while self.bits_left == 0 {
            let Some(&word) = self.words.split_off_first() else { return false };
            let word = u64::from_be_bytes(word);
            if self.plain_words_left > 0 {
                self.plain_words_left -= 1;
                (self.bits, self.bits_left) = (word, 64);
            } else {
                self.plain_words_left = word >> 33;
                self.bits = if word & 1 == 1 { u64::MAX } else { 0 };
                self.bits_left = (word >> 1 & 0xffff_ffff) * 64;
            }
        }
        let bit = self.bits & 1 == 1;
        (self.bits, self.bits_left) = (self.bits.rotate_right(1), self.bits_left - 1);
        bit
    }
}

fn bytes<const COUNT: usize>(input: &mut impl Read) -> io::Result<[u8; COUNT]> {
    let mut bytes = [0; COUNT];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn require(holds: bool) -> io::Result<()> {
    if holds { Ok(()) } else { Err(malformed()) }
}

fn malformed() -> io::Error {
    io::ErrorKind::InvalidData.into()
}
