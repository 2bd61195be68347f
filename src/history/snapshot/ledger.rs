//! Which files of the tree are known to equal their copies in the last snapshot.
//!
//! A size and a modification time prove nothing, since a program can put both back. The change time
//! cannot be set, but a copy cannot carry it either, so it is kept here. The ledger only saves
//! work: without it, files are compared by content and a new snapshot is made.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use super::directory::Facts;
use super::hash;

/// A file can change twice within one tick of its file system's clock, and the coarsest tick is
/// this long. A file that changed so recently is compared by content the next time.
const LONGEST_TICK_SECONDS: i64 = 2;

/// A digest of an original's path and facts, its change time, and a digest of its copy's facts.
/// For a directory, only the path and the copy count.
type Record = [u64; 3];

/// A hash of an entry's path within the tree.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct PathHash(pub(crate) u64);

impl PathHash {
    pub(crate) fn join(self, name: &[u8]) -> Self {
        Self(mix(self.0, hash(name)))
    }

    /// A hash of the path together with a mode.
    pub(crate) fn with_mode(self, mode: u32) -> u64 {
        mix(self.0, mode.into())
    }
}

/// A hash of an entry's facts. It omits the device's number, which can differ after a reboot, and
/// the change time, which each new link to a copy moves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Digest(u64);

impl Digest {
    pub(crate) fn of(facts: &Facts) -> Self {
        let (seconds, nanoseconds) = (facts.modified.tv_sec as u64, facts.modified.tv_nsec as u64);
        let owner = u64::from(facts.owner.0) << 32 | u64::from(facts.owner.1);
        let words = [facts.inode, facts.size, seconds, nanoseconds, facts.mode.into(), owner];
        Self(words.into_iter().fold(0, mix))
    }
}

/// What a whole pass saw. Equal summaries show that nothing was removed from the tree.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct TreeDigest {
    pub(crate) saved: u64,
    /// The sum of the hashes of the lines that list what was left out, and of the noted modes.
    pub(crate) left_out: u64,
}

pub(crate) struct Ledger {
    pub(crate) summary: TreeDigest,
    records: Vec<Record>,
    /// When the pass began, in seconds since 1970.
    began: i64,
}

impl Ledger {
    pub(crate) fn new() -> Self {
        let began = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        Self { summary: TreeDigest::default(), records: Vec::new(), began: began as i64 }
    }

    /// Notes that a file equals its copy. `original` must be from before its content was read.
    pub(crate) fn add_file(&mut self, path_hash: PathHash, original: &Facts, copy: Digest) {
        if original.changed.tv_sec < self.began - LONGEST_TICK_SECONDS {
            let [facts, changed] = key(path_hash, original);
            self.records.push([facts, changed, copy.0]);
        }
    }

    pub(crate) fn add_directory(&mut self, path_hash: PathHash, copy: &Facts) {
        self.records.push([path_hash.0, 0, Digest::of(copy).0]);
    }

    /// What the copy was like, if the original has not changed since they were equal.
    pub(crate) fn copy_of(&self, path_hash: PathHash, original: &Facts) -> Option<Digest> {
        self.find(key(path_hash, original))
    }

    /// Whether nothing has been added to, removed from or replaced in a directory of the snapshot.
    pub(crate) fn is_intact(&self, path_hash: PathHash, copy: &Facts) -> bool {
        self.find([path_hash.0, 0]) == Some(Digest::of(copy))
    }

    /// Only a ledger that was loaded is sorted, and so can be searched.
    fn find(&self, key: [u64; 2]) -> Option<Digest> {
        let found = self.records.binary_search_by_key(&key, |&[first, second, _]| [first, second]);
        found.ok().map(|index| Digest(self.records[index][2]))
    }

    /// Fails unless the file is in this format and describes the named snapshot.
    pub(crate) fn load(file: File, snapshot: &str) -> io::Result<Self> {
        let (mut input, wanted) = (BufReader::with_capacity(1 << 16, file), heading(snapshot));
        let mut found = vec![0; wanted.len()];
        input.read_exact(&mut found)?;
        if found != wanted.as_bytes() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut read_record = || -> io::Result<Record> {
            let mut words = [[0; 8]; 3];
            input.read_exact(words.as_flattened_mut()).map(|()| words.map(u64::from_le_bytes))
        };
        let [saved, left_out, count] = read_record()?;
        let records = (0..count).map(|_| read_record()).collect::<io::Result<Vec<Record>>>()?;
        Ok(Self { summary: TreeDigest { saved, left_out }, records, ..Self::new() })
    }

    pub(crate) fn save(mut self, file: File, snapshot: &str) -> io::Result<()> {
        self.records.sort_unstable();
        let mut output = BufWriter::with_capacity(1 << 16, file);
        output.write_all(heading(snapshot).as_bytes())?;
        let counts = [self.summary.saved, self.summary.left_out, self.records.len() as u64];
        for record in [counts].iter().chain(&self.records) {
            output.write_all(record.map(u64::to_le_bytes).as_flattened())?;
        }
        output.flush()
    }
}

fn heading(snapshot: &str) -> String {
    format!("inbounds ledger 1 {snapshot}\n")
}

fn key(path_hash: PathHash, original: &Facts) -> [u64; 2] {
    let changed = (original.changed.tv_sec as u64) << 30 | original.changed.tv_nsec as u64;
    [mix(path_hash.0, Digest::of(original).0), changed]
}

fn mix(digest: u64, word: u64) -> u64 {
    (digest.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Recent kernels give each change a time of its own, so no test of real files shows this.
    #[test]
    fn a_file_that_may_change_again_within_the_tick_is_not_vouched_for() {
        for (age, is_known) in [(-60, false), (0, false), (2, false), (3, true)] {
            let mut ledger = Ledger::new();
            let mut facts = Facts::at(rustix::fs::CWD, "/").unwrap();
            facts.changed.tv_sec = ledger.began - age;
            ledger.add_file(PathHash::default(), &facts, Digest::of(&facts));
            assert_eq!(ledger.copy_of(PathHash::default(), &facts).is_some(), is_known, "{age}");
        }
    }
}
