//! The seccomp listener: a filter that holds each write-class call until the watcher has seen it.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use seccompiler::SeccompAction;

use super::calls::{self, QUESTIONS, WriteCall};
use super::sys;
use crate::boundary::linux::descriptors::send_descriptor;
use crate::boundary::linux::seccomp::{self, OPENS};
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Listener(OwnedFd);

impl Listener {
    /// Puts the filter on this process. Without read-only mounts, changes of metadata are allowed
    /// and `access` says yes, so it lets both by.
    pub(super) fn install(has_mounts: bool) -> Result<Self> {
        let is_watched = |&number: &libc::c_long| match calls::decode(number, [0; 6]) {
            Some(WriteCall::Metadata(..) | WriteCall::Ask(_)) => has_mounts,
            call => call.is_some(),
        };
        // The filter lets an `open` or an `access` that is only for reading go by.
        let writing = [libc::O_WRONLY, libc::O_RDWR, libc::O_CREAT, libc::O_TRUNC];
        let tests = |number: libc::c_long| {
            let any_of = |calls: &[(libc::c_long, u8)], flags: &[i32]| {
                let (_, index) = *calls.iter().find(|(call, _)| *call == number)?;
                Some(flags.iter().map(|&flag| (index, flag as u32, flag as u32)).collect())
            };
            any_of(OPENS, &writing).or(any_of(QUESTIONS, &[libc::W_OK])).unwrap_or_default()
        };
        let watched = (0..512).filter(is_watched).map(|number| (number, tests(number)));

        // seccompiler has no action for a listener, and kills a call of another architecture.
        let mut program = seccomp::compile(watched, SeccompAction::Log)?;
        for step in
            program.iter_mut().filter(|step| u32::from(step.code) == libc::BPF_RET | libc::BPF_K)
        {
            let is_match = step.k == libc::SECCOMP_RET_LOG;
            step.k = if is_match { libc::SECCOMP_RET_USER_NOTIF } else { libc::SECCOMP_RET_ALLOW };
        }
        sys::listen(&program).map(Self).map_err(|cause| {
            let why = match cause.raw_os_error() {
                Some(libc::EBUSY) => {
                    "an outer --explain, a container or WSL already holds the only one"
                }
                _ => "this kernel or an outer filter does not offer one",
            };
            Error::os(ErrorKind::Unavailable, &"get a seccomp listener for --explain", cause)
                .and(format_args!("{why}, so drop the option, and ask about a path with --query"))
        })
    }

    /// Hands the listener to the watcher. The command must not keep it.
    pub(super) fn send(self, watcher: &UnixStream) -> io::Result<()> {
        send_descriptor(watcher, self.0.as_fd())
    }

    /// Nothing comes from a child whose set-up failed.
    pub(super) fn receive(child: &UnixStream) -> io::Result<Option<Self>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(child, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = control.drain().next() else {
            return Ok(None);
        };
        Ok(descriptors.next().inspect(sys::wake_on_same_cpu).map(Self))
    }

    /// Waits for a call. Gives `None` when the last filtered process has gone, although an older
    /// kernel waits for ever instead.
    pub(super) fn next_call(&self) -> Option<libc::seccomp_notif> {
        loop {
            match sys::next_call(&self.0) {
                Ok(call) => return Some(call),
                // The caller was interrupted or killed before we got to it.
                Err(_) if self.has_callers() => {}
                Err(_) => return None,
            }
        }
    }

    /// Says whether the caller was still waiting. If not, its pid may have been reused.
    pub(super) fn let_continue(&self, call: &libc::seccomp_notif) -> bool {
        sys::let_continue(&self.0, call.id).is_ok()
    }

    fn has_callers(&self) -> bool {
        let mut waiting = [PollFd::new(&self.0, PollFlags::IN)];
        let _ = poll(&mut waiting, Some(&Timespec::default()));
        !waiting[0].revents().contains(PollFlags::HUP)
    }
}
