//! A file as objects. A small file is one object. A large file is cut into blocks, so that a small
//! change costs only the blocks that it touches.
//!
//! The object that lists a file's blocks has a line for each: its number, a space and its hash. A
//! block of zeros has no line, and so takes no room.

use std::fmt::Write;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rayon::prelude::*;

use super::objects::{Hash, Objects};
use super::tree::Content;
use crate::error::Result;
use crate::history::progress::Meter;

const BLOCK: u64 = 64 << 10;
const LARGEST_WHOLE: u64 = 4 * BLOCK;

/// Saves the first `size` bytes of a file, so a file that keeps growing cannot hold up a launch.
/// The inner error is a failure to read the file.
pub(crate) fn save(
    objects: &Objects,
    (file, size): (&File, u64),
    meter: &Meter,
) -> Result<io::Result<Content>> {
    if size <= LARGEST_WHOLE {
        let mut bytes = vec![0; size as usize];
        meter.count_bytes(bytes.len());
        return match read_or_zeros(file, &mut bytes, 0) {
            Ok(()) => objects.add(&bytes, Some((file, 0))).map(|hash| Ok(Content::File(hash))),
            Err(cause) => Ok(Err(cause)),
        };
    }
    let save_block = |buffer: &mut Vec<u8>, number: u64| {
        let offset = number * BLOCK;
        let block = &mut buffer[..(size - offset).min(BLOCK) as usize];
        meter.count_bytes(block.len());
        match read_or_zeros(file, block, offset) {
            Ok(()) if block[0] == 0 && block[1..] == block[..block.len() - 1] => None,
            Ok(()) => Some(objects.add(block, Some((file, offset))).map(|it| Ok((number, it)))),
            Err(cause) => Some(Ok(Err(cause))),
        }
    };
    let numbers = blocks_with_data(file, size).into_par_iter().flatten();
    let saved = numbers.map_init(|| vec![0; BLOCK as usize], save_block).flatten();
    let blocks: Vec<(u64, Hash)> = match saved.collect::<Result<io::Result<_>>>()? {
        Ok(blocks) => blocks,
        Err(cause) => return Ok(Err(cause)),
    };
    let mut list = String::new();
    for (number, hash) in blocks {
        let _ = writeln!(list, "{number} {hash}");
    }
    objects.add(list.as_bytes(), None).map(|hash| Ok(Content::Blocks(hash)))
}

/// A file that has shrunk reads as zeros from its end on. The caller sees that it has changed.
fn read_or_zeros(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    match file.read_exact_at(buffer, offset) {
        Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
            buffer.fill(0);
            Ok(())
        }
        outcome => outcome,
    }
}

/// The numbers of the blocks that are not wholly in a hole.
fn blocks_with_data(file: &File, size: u64) -> Vec<Range<u64>> {
    use rustix::fs::{SeekFrom, seek};
    let (mut ranges, mut next, count) = (Vec::new(), 0, size.div_ceil(BLOCK));
    while next < count {
        // On macOS, a search for data from inside data skips to the next region of data.
        let found = cfg!(target_os = "linux").then(|| seek(file, SeekFrom::Data(next * BLOCK)));
        let (start, end) = match found {
            Some(Err(rustix::io::Errno::NXIO)) => break,
            Some(Ok(data)) => (data, seek(file, SeekFrom::Hole(data)).unwrap_or(size)),
            _ => (0, size),
        };
        let start = (start / BLOCK).max(next);
        next = end.div_ceil(BLOCK).max(start + 1);
        ranges.push(start..next.min(count));
    }
    ranges
}

/// The offset and the hash of each piece of a file.
pub(crate) fn pieces(objects: &Objects, content: &Content) -> Result<Vec<(u64, Hash)>> {
    match content {
        Content::File(hash) => Ok(vec![(0, *hash)]),
        Content::Blocks(hash) => parse_blocks(&objects.read(hash)?)
            .ok_or_else(|| objects.damaged(hash, "is not a list of blocks")),
        _ => Ok(Vec::new()),
    }
}

pub(crate) fn parse_blocks(list: &[u8]) -> Option<Vec<(u64, Hash)>> {
    let block = |line: &str| {
        let (number, hash) = line.split_once(' ')?;
        Some((number.parse::<u64>().ok()?.checked_mul(BLOCK)?, hash.parse().ok()?))
    };
    str::from_utf8(list).ok()?.lines().map(block).collect()
}

/// A whole file in memory. The caller has checked that `size` is reasonable.
pub(crate) fn read(objects: &Objects, content: &Content, size: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for (offset, hash) in pieces(objects, content)? {
        bytes.resize(offset.min(size) as usize, 0);
        bytes.extend(objects.read(&hash)?);
    }
    bytes.resize(size as usize, 0);
    Ok(bytes)
}
