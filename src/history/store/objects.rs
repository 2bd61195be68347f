//! Pieces of content, each kept once under its hash and shared by all of one user's checkouts.
//!
//! New objects wait in a directory of their own until they are on disk. So an object that has its
//! name is whole, even after a power cut.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

pub(crate) use blake3::Hash;
use rayon::prelude::*;
use rustix::fs::{self, CWD};
use rustix::io::Errno;

use super::{cannot_write, open_lock};
use crate::error::{Error, ErrorKind, Result, Step, describe, error};
use crate::history::confine::locked;
use crate::history::directory::{self, FileStatus};
use crate::host::unless_absent;
use crate::text::quote;

/// With more new objects than this, the whole file system is flushed instead of each object.
const MOST_FLUSHED_SINGLY: usize = 200;

/// The directory in which damaged objects are set aside.
const DAMAGED: &str = "damaged";

/// One user's objects. While this exists, no other process frees any of them.
pub(crate) struct Objects {
    pub(crate) path: PathBuf,
    directory: OwnedFd,
    lock: File,
    /// A command that only looks leaves a damaged object where it is.
    pub(crate) sets_damage_aside: bool,
    /// The trees and merged files that have been computed, and are not to be stored.
    in_memory: Mutex<HashMap<Hash, Vec<u8>>>,
    incoming: Option<Incoming>,
}

/// The new objects of a snapshot that is being taken. Dropping this removes them.
struct Incoming {
    path: PathBuf,
    /// It is made when the first object comes, so an unchanged checkout needs no room.
    directory: OnceLock<io::Result<OwnedFd>>,
    hashes: Mutex<Vec<Hash>>,
    bytes: AtomicU64,
    /// A checkpoint stops before the disk is full, so that the command can go on writing.
    leaves_room: bool,
    can_clone: OnceLock<bool>,
}

impl Drop for Incoming {
    fn drop(&mut self) {
        if self.directory.get().is_some() {
            // If this fails, the next snapshot tries again and says why it cannot.
            let _ = std::fs::remove_dir_all(&self.path);
        }
    }
}

/// An object's path from the directory of objects, such as `ab/cdef…`.
fn name_of(hash: &Hash) -> String {
    let digits = hash.to_hex();
    [&digits[..2], "/", &digits[2..]].concat()
}

impl Objects {
    pub(crate) fn open(store: &Path) -> Result<Self> {
        let path = store.join(format!("objects-{}", rustix::process::geteuid().as_raw()));
        let directory = super::series::create_own(&path)?;
        let lock = open_lock(&path.join("lock")).and_then(|it| it.lock_shared().map(|()| it));
        let lock = lock.map_err(|cause| cannot_write(&path, cause))?;
        let in_memory = Mutex::default();
        Ok(Self { path, directory, lock, sets_damage_aside: false, in_memory, incoming: None })
    }

    /// As `open`, and new content is stored. It waits in `path`, which no other process is using.
    pub(crate) fn receiving(store: &Path, path: PathBuf, leaves_room: bool) -> Result<Self> {
        // A process that was killed may have left objects there, and they may not be whole.
        unless_absent(std::fs::remove_dir_all(&path)).map_err(|it| cannot_write(&path, it))?;
        let (directory, hashes, bytes, can_clone) = Default::default();
        let incoming = Some(Incoming { path, directory, hashes, bytes, leaves_room, can_clone });
        Ok(Self { sets_damage_aside: true, incoming, ..Self::open(store)? })
    }

    /// Keeps every other process from using the objects. Without `may_wait`, it gives false if one is.
    pub(super) fn lock_alone(&self, may_wait: bool) -> Result<bool> {
        let outcome = self.lock.unlock().and_then(|()| match may_wait {
            true => self.lock.lock().map(|()| true),
            false => Ok(self.lock.try_lock().is_ok()),
        });
        outcome.step(format_args!("lock {}", quote(&self.path)))
    }

    /// An object's content, checked against its hash.
    pub(crate) fn read(&self, hash: &Hash) -> Result<Vec<u8>> {
        if let Some(bytes) = locked(&self.in_memory).get(hash) {
            return Ok(bytes.clone());
        }
        let name = name_of(hash);
        let read = |directory: &OwnedFd| -> io::Result<Vec<u8>> {
            let (file, status) = directory::open_file(directory, name.as_ref())?;
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(status.size as usize)?;
            file.take(status.size).read_to_end(&mut bytes).map(|_| bytes)
        };
        let waiting = self.incoming.as_ref().and_then(|it| it.directory.get()?.as_ref().ok());
        match waiting.and_then(|it| read(it).ok()).map_or_else(|| read(&self.directory), Ok) {
            Ok(bytes) if blake3::hash(&bytes) == *hash => Ok(bytes),
            Ok(_) => Err(self.damaged(hash, "has other content than was saved")),
            Err(cause) => Err(match Errno::from_io_error(&cause) {
                Some(Errno::NOENT) => self.damaged(hash, "is missing"),
                Some(Errno::IO | Errno::LOOP) => {
                    self.damaged(hash, &format!("cannot be read ({})", describe(&cause)))
                }
                _ => Error::os(ErrorKind::Setup, &format_args!("read {}", self.shown(hash)), cause),
            }),
        }
    }

    fn shown(&self, hash: &Hash) -> String {
        quote(&self.path.join(name_of(hash))).to_string()
    }

    /// Sets an object aside, so that the next scan stores its content again.
    pub(crate) fn damaged(&self, hash: &Hash, why: &str) -> Error {
        if self.sets_damage_aside {
            let aside = format!("{DAMAGED}/{hash}");
            let _ = directory::create(&self.directory, DAMAGED);
            let _ = fs::renameat(&self.directory, name_of(hash), &self.directory, aside);
            let _ = directory::open(&self.directory, DAMAGED)
                .and_then(|it| File::from(it).set_modified(std::time::SystemTime::now()));
        }
        let mut error = error!(Setup, "the store is damaged: {} {why}", self.shown(hash));
        error.errno = Some(libc::EBADMSG);
        error
    }

    /// This changes when damage is found, and when someone has removed all the objects. What was
    /// known about the objects before then no longer holds.
    pub(crate) fn generation(&self) -> String {
        let time = |name: &str| FileStatus::at(&self.directory, name).ok().map(|it| it.modified);
        format!("{:?}", ["lock", DAMAGED].map(time))
    }

    pub(crate) fn contains(&self, hash: &Hash) -> bool {
        locked(&self.in_memory).contains_key(hash)
            || FileStatus::at(&self.directory, name_of(hash)).is_ok()
    }

    /// Makes content readable under its hash for as long as `self` exists.
    pub(crate) fn remember(&self, bytes: Vec<u8>) -> Hash {
        let hash = blake3::hash(&bytes);
        if !self.has(&hash, bytes.len()) {
            locked(&self.in_memory).insert(hash, bytes);
        }
        hash
    }

    fn has(&self, hash: &Hash, size: usize) -> bool {
        FileStatus::at(&self.directory, name_of(hash)).is_ok_and(|it| it.size == size as u64)
    }

    /// Stores a tree. Where nothing is being stored, the tree is remembered instead.
    pub(crate) fn add_tree(&self, bytes: Vec<u8>) -> Result<Hash> {
        if self.incoming.is_some() { self.add(&bytes, None) } else { Ok(self.remember(bytes)) }
    }

    /// Gives the hash of some content, and stores the content if new content is being stored.
    /// `source` is the file and the offset that it was read from.
    pub(crate) fn add(&self, bytes: &[u8], source: Option<(&File, u64)>) -> Result<Hash> {
        let hash = blake3::hash(bytes);
        if let Some(incoming) = &self.incoming
            && !self.has(&hash, bytes.len())
        {
            incoming.add(&hash, bytes, source)?;
        }
        Ok(hash)
    }

    /// The size of the new objects so far.
    pub(crate) fn added_bytes(&self) -> u64 {
        self.incoming.as_ref().map_or(0, |incoming| incoming.bytes.load(Relaxed))
    }

    /// Flushes the new objects, gives them their names, and flushes the names.
    pub(crate) fn publish(&self) -> Result<()> {
        let Some(incoming) = &self.incoming else { return Ok(()) };
        let Some(Ok(waiting)) = incoming.directory.get() else { return Ok(()) };
        let mut hashes = std::mem::take(&mut *locked(&incoming.hashes));
        hashes.sort_unstable_by_key(|hash| hash.as_bytes()[0]);
        let groups: Vec<&[Hash]> =
            hashes.chunk_by(|a, b| a.as_bytes()[0] == b.as_bytes()[0]).collect();
        let group_name = |group: &[Hash]| name_of(&group[0])[..2].to_owned();
        let flush_all = |parent: &OwnedFd, names: &mut dyn Iterator<Item = String>| {
            if hashes.len() > MOST_FLUSHED_SINGLY {
                return directory::flush_file_system(parent);
            }
            let flags = fs::OFlags::CLOEXEC;
            let flush =
                |name| directory::flush(fs::openat(parent, name, flags, fs::Mode::empty())?);
            names.collect::<Vec<String>>().into_par_iter().try_for_each(flush)
        };
        let rename = |name: &str| fs::renameat(waiting, name, &self.directory, name);
        let steps = || -> io::Result<()> {
            flush_all(waiting, &mut hashes.iter().map(name_of))?;
            // A group that the store does not have yet moves in one step.
            groups.par_iter().try_for_each(|group| {
                rename(&group_name(group))
                    .or_else(|_| group.iter().try_for_each(|hash| rename(&name_of(hash))))
            })?;
            let names = groups.iter().map(|group| group_name(group));
            flush_all(&self.directory, &mut names.chain([".".to_owned()]))
        };
        steps().map_err(|cause| cannot_write(&self.path, cause))
    }

    /// Removes the objects that `is_needed` does not pick, and those that were set aside.
    pub(super) fn retain(&self, is_needed: impl Fn(&Hash) -> bool + Sync) -> Result<()> {
        let sweep = |group: &std::ffi::OsString| -> io::Result<()> {
            let directory = directory::open(&self.directory, group)?;
            for name in directory::names(&directory)? {
                let digits = [group.as_encoded_bytes(), name.as_encoded_bytes()].concat();
                if group == DAMAGED || Hash::from_hex(digits).is_ok_and(|it| !is_needed(&it)) {
                    fs::unlinkat(&directory, name, fs::AtFlags::empty())?;
                }
            }
            Ok(())
        };
        let groups = directory::open(CWD, &self.path).and_then(directory::names);
        groups
            .and_then(|all| {
                all.par_iter().filter(|it| it.len() == 2 || *it == DAMAGED).try_for_each(sweep)
            })
            .step(format_args!("free the room in {}", quote(&self.path)))
    }

    /// The room that an object takes.
    pub(super) fn size_on_disk(&self, hash: &Hash) -> u64 {
        let status = fs::statat(&self.directory, name_of(hash), fs::AtFlags::SYMLINK_NOFOLLOW);
        status.map_or(0, |status| status.st_blocks as u64 * 512)
    }
}

impl Incoming {
    fn add(&self, hash: &Hash, bytes: &[u8], source: Option<(&File, u64)>) -> Result<()> {
        let failure = |cause: io::Error| cannot_write(&self.path, cause);
        let make =
            || directory::create(CWD, &self.path).and_then(|()| directory::open(CWD, &self.path));
        let directory =
            self.directory.get_or_init(make).as_ref().map_err(|cause| {
                failure(Errno::from_io_error(cause).unwrap_or(Errno::IO).into())
            })?;
        let name = name_of(hash);
        let created =
            directory::create_file(directory, &name).or_else(|cause| match cause.kind() {
                io::ErrorKind::NotFound => directory::create(directory, &name[..2])
                    .and_then(|()| directory::create_file(directory, &name)),
                _ => Err(cause),
            });
        let mut file = match created {
            // Another file has the same content.
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
            created => created.map_err(failure)?,
        };
        locked(&self.hashes).push(*hash);
        self.bytes.fetch_add(bytes.len() as u64, Relaxed);
        if self.leaves_room && is_nearly_full(directory) {
            let mut error = error!(
                Setup,
                "the disk that holds {} would be nearly full; remove old snapshots with inbounds \
                 prune, or make room",
                quote(self.path.parent().unwrap_or(&self.path))
            );
            error.errno = Some(libc::ENOSPC);
            return Err(error);
        }
        if source.is_some_and(|source| self.clone_into(&file, bytes, source)) {
            return Ok(());
        }
        file.write_all(bytes).map_err(failure)
    }

    /// Lets an empty file share the source's blocks on disk, and says whether it now holds `bytes`.
    #[cfg(target_os = "linux")]
    fn clone_into(&self, file: &File, bytes: &[u8], (source, mut offset): (&File, u64)) -> bool {
        use std::os::unix::fs::FileExt;
        // Cloning an empty file onto itself does nothing, but fails where there is no cloning.
        if !self.can_clone.get_or_init(|| fs::ioctl_ficlone(file, file).is_ok()) {
            return false;
        }
        // The source may have changed since it was read.
        let mut clone = vec![0; bytes.len()];
        fs::copy_file_range(source, Some(&mut offset), file, Some(&mut 0), bytes.len()).is_ok()
            && file.read_exact_at(&mut clone, 0).is_ok()
            && clone == bytes
    }

    #[cfg(not(target_os = "linux"))]
    fn clone_into(&self, _: &File, _: &[u8], _: (&File, u64)) -> bool {
        false
    }
}

/// Whether less than a twentieth of the disk is left, and less than 1 GiB.
fn is_nearly_full(directory: &OwnedFd) -> bool {
    // A file system that cannot tell says that it has no blocks at all.
    fs::fstatvfs(directory).is_ok_and(|disk| {
        let reserve = (disk.f_blocks.saturating_mul(disk.f_frsize) / 20).min(1 << 30);
        disk.f_bavail.saturating_mul(disk.f_frsize) < reserve
            || disk.f_favail < (disk.f_files / 20).min(100_000)
    })
}

pub(crate) fn is_damage(error: &Error) -> bool {
    error.errno == Some(libc::EBADMSG)
}
