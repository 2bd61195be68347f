//! Reaching the entries of a tree by their relative paths, at any depth and through no symlink.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, FileType};
use rustix::io::Errno;

use crate::history::snapshot::content;
use crate::history::snapshot::directory::{
    self, Descent, Facts, Names, OpenedDirectory, WidenedMode, as_path, c_name,
};

/// It stays in the last directory that it reached, so paths in order cost few system calls.
pub(super) struct Cursor {
    /// None if the tree itself is missing, and so has no entries.
    descent: Option<Descent>,
    /// The names that lead from the top to the current directory.
    way: Vec<(Box<OsStr>, Option<WidenedMode>)>,
    /// The owner's rights that each of the caller's own directories has while the cursor is in it.
    /// Unless this is 0, the caller's own files are made readable for the moment too.
    rights: u32,
    _top: Option<WidenedMode>,
}

impl Cursor {
    pub(super) fn in_snapshot(top: OwnedFd) -> Self {
        Self { descent: Some(Descent::new(top)), way: Vec::new(), rights: 0, _top: None }
    }

    pub(super) fn in_checkout(tree: &Path, rights: u32) -> io::Result<Self> {
        let top = unless_missing(OpenedDirectory::top(tree, rights))?;
        let (descent, widened) = top.map(|top| (Descent::new(top.descriptor), top.widened)).unzip();
        Ok(Self { descent, way: Vec::new(), rights, _top: widened.flatten() })
    }

    pub(super) fn directory(&mut self, path: &Path) -> io::Result<BorrowedFd<'_>> {
        let descent = self.descent.as_mut().ok_or(Errno::NOENT)?;
        let shared = self.way.iter().zip(path).take_while(|((at, _), name)| **at == **name).count();
        while self.way.len() > shared {
            descent.leave()?;
            self.way.pop();
        }
        for part in path.components().skip(shared) {
            let Component::Normal(part) = part else { return Err(Errno::INVAL.into()) };
            let name = c_name(part)?;
            let seen = Facts::at(descent.here(), &*name)?;
            let opened = OpenedDirectory::at(descent.here(), &name, &seen, self.rights)?;
            descent.enter(opened.descriptor)?;
            self.way.push((part.into(), opened.widened));
        }
        Ok(descent.here())
    }

    /// The directory that holds `path`, and its name there. The empty path is the top itself.
    pub(super) fn entry(&mut self, path: &Path) -> io::Result<(BorrowedFd<'_>, CString)> {
        let name = c_name(path.file_name().unwrap_or(".".as_ref()))?;
        Ok((self.directory(path.parent().unwrap_or(path))?, name))
    }

    pub(super) fn facts(&mut self, path: &Path) -> io::Result<Option<Facts>> {
        unless_missing(self.entry(path).and_then(|(parent, name)| Facts::at(parent, &*name)))
    }

    pub(super) fn has(&mut self, path: &Path) -> io::Result<bool> {
        Ok(self.facts(path)?.is_some())
    }

    /// `None` unless there is a regular file at `path`.
    pub(super) fn open(&mut self, path: &Path) -> io::Result<Option<(File, Facts)>> {
        let (facts, widens) = (self.facts(path)?, self.rights != 0);
        let Some(facts) = facts.filter(|facts| facts.kind == FileType::RegularFile) else {
            return Ok(None);
        };
        let (parent, name) = self.entry(path)?;
        unless_missing(match widens {
            true => content::open_own(parent, &name, &facts),
            false => content::open(parent, &name),
        })
    }

    /// The content of a regular file. The limit is far above any real file of git's.
    pub(super) fn read(&mut self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        self.read_up_to(path, 256 << 20)
    }

    pub(super) fn read_up_to(&mut self, path: &Path, largest: u64) -> io::Result<Option<Vec<u8>>> {
        let Some((file, facts)) = self.open(path)? else { return Ok(None) };
        if facts.size > largest {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut bytes = Vec::new();
        file.take(facts.size).read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }

    pub(super) fn read_link(&mut self, path: &Path) -> io::Result<CString> {
        let (parent, name) = self.entry(path)?;
        Ok(fs::readlinkat(parent, name, Vec::new())?)
    }

    /// The paths of a directory's entries. There are none if it is missing.
    pub(super) fn entries(&mut self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let opened = self.directory(path).and_then(|here| directory::open(here, c"."));
        let names = unless_missing(opened.and_then(Names::read))?.unwrap_or_default();
        Ok(names.sorted().iter().map(|name| path.join(as_path(name.to_bytes()))).collect())
    }
}

/// `None` if nothing is there, or if a file or a symlink is in the place of a directory on the way.
pub(super) fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome.as_ref().err().and_then(Errno::from_io_error) {
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        _ => outcome.map(Some),
    }
}

/// An absolute path without `.` and `..`, worked out from its text alone.
pub(super) fn normalize(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            _ => plain.push(part),
        }
    }
    plain
}
