//! The descriptors through which the command's mounts are seen from outside.
//!
//! The command's process sends them just after it has confined itself. Nothing goes the other way,
//! and it does not wait for the receiver.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Mode, OFlags, Statx};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::time::{ClockId, clock_gettime};

use super::lookup;
use super::restrict::CommandNamespaces;
use crate::boundary::Spec;
use crate::boundary::linux::confine_keeping_stand_ins;
use crate::error::{Result, Step};
use crate::text::from_bytes;

/// The command's end of a socket. `CommandView::receive` reads the other end.
pub(crate) struct Handover(pub(crate) UnixStream);

impl Handover {
    /// As `boundary::confine`, and sends the view.
    pub(crate) fn confine(self, spec: &Spec) -> Result<()> {
        // A rule may hide /proc.
        let process = fs::open("/proc/self", OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let stand_ins = confine_keeping_stand_ins(spec)?;
        if spec.layers().has_mounts() {
            let sent = process.and_then(|process| self.send_view(&process, stand_ins));
            sent.step("pass the command's namespaces to the process that puts rules back")?;
        }
        Ok(())
    }

    fn send_view(&self, process: &OwnedFd, stand_ins: Option<OwnedFd>) -> rustix::io::Result<()> {
        let open = |name, flags| fs::openat(process, name, flags | OFlags::CLOEXEC, Mode::empty());
        let root = open("root", OFlags::PATH)?;
        let (user, mount) = (open("ns/user", OFlags::RDONLY)?, open("ns/mnt", OFlags::RDONLY)?);
        let descriptors: Vec<BorrowedFd<'_>> =
            [&root, &user, &mount].into_iter().chain(&stand_ins).map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        let now = clock_gettime(ClockId::Realtime);
        let now = [now.tv_sec, now.tv_nsec].map(i64::to_ne_bytes);
        net::sendmsg(
            &self.0,
            &[IoSlice::new(now.as_flattened())],
            &mut control,
            SendFlags::NOSIGNAL,
        )
        .map(drop)
    }
}

pub(crate) struct CommandView {
    /// A path that is looked up from here passes through the command's mounts.
    root: OwnedFd,
    pub(crate) namespaces: CommandNamespaces,
    /// The tmpfs that takes the overlays' writes.
    pub(crate) stand_ins: Option<OwnedFd>,
    /// When the boundary was complete, in seconds and nanoseconds since 1970.
    pub(crate) confined_at: (i64, u32),
}

impl CommandView {
    /// Waits until the command is confined. `None` means that its mode has no mounts, or that its
    /// launch failed.
    pub(crate) fn receive(from: &UnixStream) -> io::Result<Option<Self>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
        let (mut control, mut time) = (RecvAncillaryBuffer::new(&mut space), [[0; 8]; 2]);
        let buffers = &mut [IoSliceMut::new(time.as_flattened_mut())];
        let received = net::recvmsg(from, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        if received.bytes == 0 {
            return Ok(None);
        }
        if !received.flags.contains(ReturnFlags::CTRUNC)
            && let Some(RecvAncillaryMessage::ScmRights(mut all)) = control.drain().next()
            && let (Some(root), Some(user), Some(mount)) = (all.next(), all.next(), all.next())
        {
            let namespaces = CommandNamespaces { user, mount };
            let [seconds, nanoseconds] = time.map(i64::from_ne_bytes);
            let confined_at = (seconds, nanoseconds as u32);
            return Ok(Some(Self { root, namespaces, stand_ins: all.next(), confined_at }));
        }
        Err(io::Error::other("the command's namespaces did not arrive"))
    }

    /// Each overlay's upper directory and its path, which the symlink `NAME.path` gives.
    pub(crate) fn overlays(&self) -> Vec<(OwnedFd, PathBuf)> {
        let Some(stand_ins) = &self.stand_ins else { return Vec::new() };
        let overlay = |name: &str| {
            let upper = lookup::open(stand_ins, name.strip_suffix(".path")?.as_ref()).ok()?;
            let path = fs::readlinkat(stand_ins, name, Vec::new()).ok()?;
            Some((upper, from_bytes(path.as_bytes()).into()))
        };
        let entries = lookup::entries(stand_ins, ".".as_ref());
        entries.iter().filter_map(|(name, _)| overlay(name.to_str()?)).collect()
    }

    /// A handle for what the command has at an absolute path.
    pub(crate) fn open(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        lookup::open(&self.root, &from_root(path))
    }

    pub(crate) fn status(&self, path: &Path) -> rustix::io::Result<Statx> {
        lookup::status(&self.root, &from_root(path))
    }
}

fn from_root(path: &Path) -> PathBuf {
    Path::new(".").join(path.strip_prefix("/").unwrap_or(path))
}
