//! The process `ib-rules`, which puts hidings back in a run without `--watch`.
//!
//! The command must not notice it. So it is not the command's child, has a session of its own, and
//! keeps none of the caller's descriptors. It ends when no process is left in the command's mount
//! namespace.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Stat};
use rustix::process::{self, PidfdFlags};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::Repairs;
use super::view::{CommandView, Handover};
use crate::boundary::linux::sys::{self, Child};
use crate::boundary::unix::sys::fork;
use crate::boundary::{Access, Spec};
use crate::error::{Result, Step};
use crate::text::Word;

/// Starts the process, and gives what the command must confine itself with. The caller must have
/// one thread, and must last as long as the command.
pub(crate) fn keep_hidden(spec: &Spec, links_to_hidden: &[Word]) -> Result<Handover> {
    let action = "start the process that keeps hidden files hidden";
    let (from_command, handover) = UnixStream::pair().step(action)?;
    let launcher = process::pidfd_open(process::getpid(), PidfdFlags::empty()).step(action)?;
    // A container's first process would adopt a grandchild. It gets a `Child` instead, which
    // wait(2) does not see.
    let adopts_orphans =
        process::getpid().is_init() || process::child_subreaper().step(action)?.is_some();
    let child = Child::spawn(|mut parent: File| {
        let _ = rustix::thread::set_name(c"ib-rules");
        let kept = [parent.as_raw_fd(), from_command.as_raw_fd(), launcher.as_raw_fd()];
        let detach = || -> io::Result<bool> {
            process::setsid().and(process::chdir("/"))?;
            sys::close_all_but(&kept)?;
            Ok(adopts_orphans || fork()?.is_none())
        };
        let stays = detach();
        if adopts_orphans || !matches!(stays, Ok(true)) {
            let errno = stays.as_ref().map_or_else(|cause| cause.raw_os_error(), |_| Some(0));
            let _ = parent.write_all(&errno.unwrap_or(libc::EIO).to_ne_bytes());
        }
        if matches!(stays, Ok(true)) {
            let _ = repair(spec, links_to_hidden, &from_command, &launcher);
        }
    });
    let (child, mut errno) = (child.step(action)?, [0; 4]);
    child.channel().read_exact(&mut errno).step(action)?;
    if let errno @ 1.. = i32::from_ne_bytes(errno) {
        return Err(io::Error::from_raw_os_error(errno)).step(action);
    }
    if adopts_orphans {
        std::mem::forget(child);
    }
    Ok(Handover(handover))
}

fn repair(
    spec: &Spec,
    links_to_hidden: &[Word],
    from_command: &UnixStream,
    launcher: &OwnedFd,
) -> io::Result<()> {
    let Some(view) = CommandView::receive(from_command)? else { return Ok(()) };
    let mut repairs = Repairs::start(spec, |access| access == Access::Hide, links_to_hidden, &view);
    repairs.run_until(launcher.as_fd());

    // What the command has left running must not see the files either.
    let namespace = fs::fstat(&view.namespaces.mount)?;
    let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
    let [it_interval, it_value] = [0, 1].map(|tv_sec| Timespec { tv_sec, tv_nsec: 0 });
    let in_a_second = Itimerspec { it_interval, it_value };
    while let Some(leftover) = process_in(&namespace)? {
        while is_in(&leftover, &namespace) == Ok(true) {
            time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &in_a_second)?;
            repairs.run_until(timer.as_fd());
        }
    }
    Ok(())
}

fn is_in(process: &Path, namespace: &Stat) -> rustix::io::Result<bool> {
    let own = fs::stat(process.join("ns/mnt"))?;
    Ok((own.st_dev, own.st_ino) == (namespace.st_dev, namespace.st_ino))
}

/// The directory in `/proc` of some process in a mount namespace.
fn process_in(namespace: &Stat) -> io::Result<Option<PathBuf>> {
    let mut seen = HashSet::new();
    // A process that ended after it was listed may have left a child that is not in the list.
    let mut one_has_ended = true;
    while std::mem::take(&mut one_has_ended) {
        for entry in std::fs::read_dir("/proc")? {
            let entry = entry?;
            let is_process = entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
            if is_process && seen.insert(entry.file_name()) {
                match is_in(&entry.path(), namespace) {
                    Ok(true) => return Ok(Some(entry.path())),
                    Ok(false) => {}
                    // The kernel also says "denied" of a process that is just ending.
                    Err(_) => one_has_ended = true,
                }
            }
        }
    }
    Ok(None)
}
