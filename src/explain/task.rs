//! A thread that is waiting in a call: its memory, and the file system as it sees it.

use std::fs;
use std::io::IoSliceMut;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use super::calls::Name;
use crate::host::{self, Found};
use crate::text::from_bytes;

const PAGE: usize = 4096;

#[derive(Clone, Copy)]
pub(super) struct Task(pub(super) u32);

impl Task {
    /// The name of the task's process, since a thread's own can be anything, and the ids of the
    /// process and its parent.
    pub(super) fn process(&self) -> (String, [u32; 2]) {
        let status = fs::read(format!("/proc/{}/status", self.0)).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let pids = ["Tgid:", "PPid:"].map(|key| {
            let value = status.lines().find_map(|line| line.strip_prefix(key));
            value.and_then(|value| value.trim().parse().ok()).unwrap_or(self.0)
        });
        let name = fs::read(format!("/proc/{}/comm", pids[0])).unwrap_or_default();
        (String::from_utf8_lossy(&name).trim_end().to_owned(), pids)
    }

    /// Up to `length` bytes, and fewer where the memory ends.
    pub(super) fn read(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let (base, mut bytes) = (usize::try_from(address).ok()?, vec![0; length]);
        // A partial read stops only between pieces, so the pieces end where a page does.
        let first = length.min(PAGE - base % PAGE);
        let pieces = [
            RemoteIoVec { base, len: first },
            RemoteIoVec { base: base.checked_add(first)?, len: length - first },
        ];
        let process = Pid::from_raw(self.0.try_into().ok()?);
        let count = process_vm_readv(process, &mut [IoSliceMut::new(&mut bytes)], &pieces).ok()?;
        bytes.truncate(count);
        Some(bytes)
    }

    fn text(&self, name: Name) -> Option<Vec<u8>> {
        if name.address == 0 {
            return name.may_be_empty.then(Vec::new);
        }
        // Most paths are short, and a short read is quicker.
        let text = [256, PAGE].into_iter().find_map(|length| {
            let mut bytes = self.read(name.address, length)?;
            bytes.truncate(bytes.iter().position(|&byte| byte == 0)?);
            Some(bytes)
        })?;
        (name.may_be_empty || !text.is_empty()).then_some(text)
    }

    fn absolute(&self, directory: i32, text: &[u8]) -> Option<PathBuf> {
        let path = PathBuf::from(from_bytes(text));
        if path.is_absolute() {
            return Some(path);
        }
        let link = match directory {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.0),
            _ => format!("/proc/{}/fd/{directory}", self.0),
        };
        let base = fs::read_link(link).ok().filter(|base| base.is_absolute())?;
        Some(if text.is_empty() { base } else { base.join(path) })
    }

    /// The path of a name that has no symlink and no `..` on its way. This takes three system calls
    /// at most, where `find` takes one more for each directory. `top` is the command's `/`.
    pub(super) fn find_plain(&self, name: Name, top: &OwnedFd) -> Option<PathBuf> {
        let text = self.text(name)?;
        if text.split(|&byte| byte == b'/').any(|step| step == b"..") {
            return None;
        }
        let path = self.absolute(name.directory, &text)?;
        // The path that the kernel gives for a directory or a descriptor has no symlinks.
        if text.is_empty() || (!name.follow && !text.contains(&b'/')) {
            return Some(path);
        }
        // Asking for a directory saves closing a descriptor, since most names are those of files.
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let opened = openat2(top, &path, flags, Mode::empty(), how);
        matches!(opened, Ok(_) | Err(Errno::NOENT | Errno::NOTDIR))
            .then(|| path.components().collect())
    }

    pub(super) fn find(&self, name: Name) -> Option<Found> {
        let text = self.text(name)?;
        if text.is_empty()
            && name.directory != libc::AT_FDCWD
            && self.is_handed_over(name.directory)
        {
            return None;
        }
        self.find_text(name.directory, &text, name.follow)
    }

    pub(super) fn find_text(&self, directory: i32, text: &[u8], follow: bool) -> Option<Found> {
        let path = self.absolute(directory, text)?;
        let mut look = |step: &Path| {
            let (object, target) = host::look(&self.view(step))?;
            let is_self = step == Path::new("/proc/self") || step == Path::new("/proc/thread-self");
            Ok((object, if is_self { Some(self.0.to_string().into()) } else { target }))
        };
        let found = host::walk(&path, follow && !text.is_empty(), &mut look).ok()?;
        // /dev/stdout and its like lead to what is open for writing already.
        let is_reopened = found.links.iter().any(|link| {
            let is_descriptor =
                link.path.parent().is_some_and(|p| p.starts_with("/proc") && p.ends_with("fd"));
            is_descriptor && is_open_for_writing(&link.path)
        });
        (!is_reopened).then_some(found)
    }

    /// The name by which we reach what the task finds at an absolute path.
    pub(super) fn view(&self, path: &Path) -> PathBuf {
        let mut view = from_bytes(format!("/proc/{}/root", self.0).as_bytes());
        view.push(path);
        view.into()
    }

    fn is_handed_over(&self, descriptor: i32) -> bool {
        is_open_for_writing(format!("/proc/{}/fd/{descriptor}", self.0).as_ref())
    }
}

/// A descriptor's link in `/proc` has the mode that the file was opened with.
pub(super) fn is_open_for_writing(link: &Path) -> bool {
    fs::symlink_metadata(link).is_ok_and(|link| link.mode() & 0o200 != 0)
}
