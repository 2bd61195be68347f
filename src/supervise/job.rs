//! The process group that the caller started inbounds in.
//!
//! A group is orphaned when no member has a parent elsewhere in its session, where a shell would be.
//! Nobody would continue such a job, so the kernel hangs up on it if it is stopped, and lets no
//! terminal stop it afterwards. The keeper is such a parent and keeps the kernel from doing either,
//! so it must notice for itself that the shell has gone.

use std::fs;
use std::path::Path;

use nix::unistd::{self, Pid, getpgid, getsid};

use super::leftovers::parent_of;

#[derive(Clone, Copy)]
pub(super) struct Job(Pid);

impl Job {
    /// Takes this process out of its group. Gives that group if we now keep it from being orphaned.
    pub(super) fn leave() -> nix::Result<Option<Self>> {
        let group = getpgid(None)?;
        // The session leader's group has no shell, so Ctrl-Z must go on doing nothing to it.
        if getsid(None)? == group {
            return unistd::setsid().map(|_| None);
        }
        lead_a_group()?;
        // To kill(2), the groups 0 and 1 mean something else.
        Ok((group.as_raw() > 1).then_some(Self(group)))
    }

    pub(super) fn group(self) -> i32 {
        self.0.as_raw()
    }

    /// Whether the group would be orphaned but for us. Asking `front` first mostly spares the search.
    pub(super) fn has_lost_its_shell(self, front: i32) -> bool {
        let Ok(processes) = fs::read_dir("/proc") else { return false };
        let all = processes.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let mut members = [front]
            .into_iter()
            .chain(all)
            .filter(|&pid| getpgid(Some(Pid::from_raw(pid))) == Ok(self.0));
        // A parent that we cannot see may be a shell.
        !members.any(|pid| {
            parent_of(Path::new(&format!("/proc/{pid}")))
                .is_none_or(|parent| self.may_be_shell(Pid::from_raw(parent.as_raw_pid())))
        })
    }

    fn may_be_shell(self, parent: Pid) -> bool {
        parent != unistd::getpid()
            && getpgid(Some(parent)) != Ok(self.0)
            && getsid(Some(parent)) == getsid(None)
    }

    /// Leaves the session, so that the kernel too takes the group for orphaned.
    pub(super) fn orphan(self) {
        // A group's leader cannot start a session, so we rejoin the job for that one call.
        if unistd::setpgid(Pid::from_raw(0), self.0).and_then(|()| unistd::setsid()).is_err() {
            let _ = lead_a_group();
        }
    }
}

fn lead_a_group() -> nix::Result<()> {
    unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0))
}
