//! The unsafe calls that every Unix shares.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{SigHandler, Signal, signal};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::Pid;

/// Gives the child's pid, or `None` in the child. The process must have one thread.
pub(crate) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: every caller has one thread, so no lock is held in the child.
    Ok(match unsafe { nix::unistd::fork() }? {
        nix::unistd::ForkResult::Parent { child } => Pid::from_raw(child.as_raw()),
        nix::unistd::ForkResult::Child => None,
    })
}

/// Ends a forked process without the clean-up that is its parent's to do.
pub(crate) fn exit() -> ! {
    // SAFETY: it runs no code of ours.
    unsafe { libc::_exit(0) }
}

/// Takes over a descriptor that the caller named, so that the command does not inherit it.
/// Call it before opening anything that stays open, and once for each number.
pub(crate) fn adopt(number: RawFd) -> io::Result<File> {
    // SAFETY: `fcntl` accepts any number, and answers EBADF for one that is not open.
    if unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) } < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: it is open, and it was inherited, so nothing else in this process owns it.
    Ok(unsafe { File::from_raw_fd(number) })
}

/// Sets each variable, or with `None` removes it. Of two changes to one name, the later counts.
/// Only a process on its way to `execve` calls this, and such a process has one thread.
///
/// It builds one new table, because each call of setenv(3) would search the whole of the old one.
pub(crate) fn set_variables(changes: Vec<(OsString, Option<OsString>)>) -> io::Result<()> {
    #[cfg(not(target_os = "macos"))]
    let environ = {
        unsafe extern "C" {
            static mut environ: *mut *mut libc::c_char;
        }
        &raw mut environ
    };
    #[cfg(target_os = "macos")]
    // SAFETY: it only gives the address of a variable of the C library's.
    let environ = unsafe { libc::_NSGetEnviron() };

    let changes: BTreeMap<OsString, Option<OsString>> = changes.into_iter().collect();
    let mut table: Vec<*mut libc::c_char> = Vec::new();
    // SAFETY: the table is null, or an array of C strings that ends with null. No thread changes it.
    unsafe {
        let mut next = *environ;
        while !next.is_null() && !(*next).is_null() {
            let name = CStr::from_ptr(*next).to_bytes().split(|&byte| byte == b'=').next();
            if !changes.contains_key(OsStr::from_bytes(name.unwrap_or_default())) {
                table.push(*next);
            }
            next = next.add(1);
        }
    }
    for (name, value) in changes {
        if let Some(value) = value {
            table
                .push(CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?.into_raw());
        }
    }
    table.push(std::ptr::null_mut());
    // SAFETY: the new table has that form too, and neither it nor its strings are ever freed.
    unsafe { *environ = table.leak().as_mut_ptr() };
    Ok(())
}

/// Makes a write to a closed pipe an error instead of our death. The command still gets the
/// caller's disposition: `execve` resets a handler, and an ignored signal is left ignored.
pub(crate) fn survive_closed_pipes() {
    extern "C" fn nothing(_: libc::c_int) {}
    // SAFETY: the handler does nothing, so it is safe at any point.
    if let Ok(SigHandler::SigIgn) = unsafe { signal(Signal::SIGPIPE, SigHandler::Handler(nothing)) }
    {
        set_ignored(libc::SIGPIPE, true);
    }
}

/// Makes a signal ignored or default, and says whether it was ignored.
pub(crate) fn set_ignored(number: libc::c_int, ignored: bool) -> bool {
    let disposition = if ignored { libc::SIG_IGN } else { libc::SIG_DFL };
    // SAFETY: neither disposition runs any code.
    unsafe { libc::signal(number, disposition) == libc::SIG_IGN }
}

/// Lets this command's child, and no other thread's, inherit `descriptor` under its number.
pub(crate) fn pass_descriptor(command: &mut Command, descriptor: OwnedFd) {
    let keep_open = move || Ok(fcntl_setfd(&descriptor, FdFlags::empty())?);
    // SAFETY: the closure makes one system call and allocates nothing, so it may follow a fork.
    unsafe { command.pre_exec(keep_open) };
}

/// Whether this process has a thread besides the calling one.
pub(crate) fn has_other_threads() -> bool {
    // The directory has a link for each thread, and two of its own. Without /proc, the kernel
    // still refuses to unshare a thread group that has other members.
    #[cfg(target_os = "linux")]
    return match rustix::fs::stat("/proc/self/task") {
        Ok(threads) => threads.st_nlink > 3,
        Err(_) => {
            nix::sched::unshare(nix::sched::CloneFlags::CLONE_THREAD) == Err(nix::Error::EINVAL)
        }
    };
    #[cfg(target_os = "macos")]
    {
        // It takes no argument, and only reads a flag of the C library's.
        unsafe extern "C" {
            safe fn pthread_is_threaded_np() -> libc::c_int;
        }
        pthread_is_threaded_np() != 0
    }
    #[cfg(not(any(target_os = "linux", target_os = "macos")))]
    return false;
}
