//! Rules whose paths the host replaces during a run.
//!
//! A rule is a mount on its path. When something outside removes that path, the kernel drops the
//! mount, and when it renames the path, the mount goes along. So inotify watches each directory on
//! the way to a restriction, and whatever turns up at the path is restricted again.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{self, StatxAttributes};
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde::{Deserialize, Serialize};

use super::lookup;
use super::view::CommandView;
use crate::boundary::{Rule, Spec};
use crate::error::{Result, Step, error};
use crate::extras::resident::{EndOfRun, Forked};
use crate::text::{lossless, quote};

/// How often every rule is looked at where inotify cannot be used.
const WITHOUT_INOTIFY: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

#[derive(Serialize, Deserialize)]
pub(super) struct Displaced {
    #[serde(with = "lossless")]
    pub(super) path: PathBuf,
    pub(super) fate: Fate,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Fate {
    PutBack,
    /// The path of a restriction has not come back.
    Removed,
    /// A restriction could not be put back. A warning says why.
    Lapsed,
    GrantLost,
}

/// Which file or directory each grant was on when the command started.
pub(super) struct GrantedFiles(Vec<(PathBuf, Option<FileIdentity>)>);

/// Device, inode and time of birth. A freed inode's number is often the next to be used.
type FileIdentity = ((u32, u32), u64, (i64, u32));

impl GrantedFiles {
    pub(super) fn note(spec: &Spec) -> Self {
        let grants = spec.rules.iter().filter(|rule| rule.access.is_grant());
        Self(grants.map(|rule| (rule.path.clone(), identity(&rule.path))).collect())
    }

    /// A grant stays with its file, so it is lost if another file has the path now.
    pub(super) fn displaced(&self) -> impl Iterator<Item = Displaced> {
        let lost = self.0.iter().filter(|(path, before)| identity(path) != *before);
        lost.map(|(path, _)| Displaced { path: path.clone(), fate: Fate::GrantLost })
    }
}

fn identity(path: &Path) -> Option<FileIdentity> {
    let status = lookup::on_host(path)?;
    let birth = (status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
    Some(((status.stx_dev_major, status.stx_dev_minor), status.stx_ino, birth))
}

/// Puts restrictions back until the run ends. Gives those that were displaced, and warnings.
pub(super) fn repair(
    spec: &Spec,
    view: &CommandView,
    end: &EndOfRun,
) -> (Vec<Displaced>, Vec<String>) {
    let mut mender = Mender { spec, view, fates: BTreeMap::new(), failures: BTreeMap::new() };
    let mut directories = WatchedDirectories::new();
    let mut changed = BTreeSet::from([PathBuf::from("/")]);
    loop {
        for top in &changed {
            // Watching comes first, so that nothing can change unseen after the look.
            directories.add_above(mender.restrictions_within(top));
            mender.mend(top);
        }
        if end.comes_within(Duration::ZERO) {
            break;
        }
        changed = directories.wait(end);
    }
    let displaced = mender.fates.iter().map(|(&path, &fate)| Displaced { path: path.into(), fate });
    let warnings = mender.failures.iter().take(3).map(|(path, why)| {
        format!(
            "{} was replaced from outside, and its rule did not hold after that: {why}",
            quote(path)
        )
    });
    (displaced.collect(), warnings.collect())
}

struct Mender<'a> {
    spec: &'a Spec,
    view: &'a CommandView,
    fates: BTreeMap<&'a Path, Fate>,
    /// Why each rule that has lapsed could not be put back.
    failures: BTreeMap<&'a Path, String>,
}

impl<'a> Mender<'a> {
    fn restrictions_within(&self, top: &Path) -> impl Iterator<Item = &'a Rule> + use<'a> {
        self.spec.rules_within(top).iter().filter(|rule| !rule.access.is_grant())
    }

    /// Puts back the restrictions at and beneath `top`, each one before those beneath it.
    fn mend(&mut self, top: &Path) {
        for rule in self.restrictions_within(top) {
            let fate = match self.view.status(&rule.path) {
                Ok(status) if status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) => {
                    continue;
                }
                Ok(_) => self.put_back(rule).map(|()| Fate::PutBack),
                Err(Errno::NOENT | Errno::NOTDIR) => Ok(Fate::Removed),
                Err(Errno::LOOP) => Err(error!(Path, "a directory above it is now a symlink")),
                // The command may have closed a directory, which leaves the rule as it was.
                Err(_) => continue,
            };
            match &fate {
                Ok(_) => self.failures.remove(rule.path()),
                Err(error) => self.failures.insert(&rule.path, error.to_string()),
            };
            self.fates.insert(&rule.path, fate.unwrap_or(Fate::Lapsed));
        }
    }

    /// There is no way back from the command's namespaces, so a child goes there.
    fn put_back(&self, rule: &Rule) -> Result<()> {
        let child = Forked::start(|| {
            // Its descriptors lead to the host's files, so the command must not trace it.
            set_dumpable_behavior(DumpableBehavior::NotDumpable).step("forbid tracing")?;
            self.view.namespaces.join()?.restrict(&rule.path, rule.access)
        });
        let child = child.step("start a process")?;
        let answer = child.answer();
        child.reap();
        answer.unwrap_or_else(|| Err(error!(Setup, "the process that was mounting it died")))
    }
}

/// The host's directories in which a restriction's path, or a directory above one, is an entry.
struct WatchedDirectories {
    inotify: Option<OwnedFd>,
    /// The paths that have led to each watched directory.
    paths: BTreeMap<i32, BTreeSet<PathBuf>>,
    /// False once a directory could not be watched, as when the user has no watches left.
    is_complete: bool,
}

impl WatchedDirectories {
    fn new() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        Self { is_complete: inotify.is_some(), inotify, paths: BTreeMap::new() }
    }

    fn add_above<'a>(&mut self, rules: impl Iterator<Item = &'a Rule>) {
        let Some(inotify) = &self.inotify else { return };
        let events =
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ONLYDIR;
        // A directory comes before those in it, so it reports any that appear meanwhile.
        let above: BTreeSet<&Path> = rules.flat_map(|rule| rule.path.ancestors().skip(1)).collect();
        for path in above {
            let watched = lookup::open(fs::CWD, path).and_then(|directory| {
                let checked = format!("/proc/self/fd/{}", directory.as_raw_fd());
                inotify::add_watch(inotify, checked, events)
            });
            match watched {
                Ok(watch) => drop(self.paths.entry(watch).or_default().insert(path.to_owned())),
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
                Err(_) => self.is_complete = false,
            }
        }
    }

    /// Waits for a change or for the end of the run. Gives the paths that may have changed.
    fn wait(&mut self, end: &EndOfRun) -> BTreeSet<PathBuf> {
        let sources = [Some(end.as_fd()), self.inotify.as_ref().map(AsFd::as_fd)];
        let mut sources: Vec<PollFd<'_>> =
            sources.iter().flatten().map(|source| PollFd::new(source, PollFlags::IN)).collect();
        let limit = if self.is_complete { None } else { Some(&WITHOUT_INOTIFY) };
        let mut changed = BTreeSet::new();
        if poll(&mut sources, limit) == Ok(0) {
            changed.insert(PathBuf::from("/"));
        }
        let Some(inotify) = &self.inotify else { return changed };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                changed.insert(PathBuf::from("/"));
            } else if event.events().contains(ReadFlags::IGNORED) {
                self.paths.remove(&event.wd());
            } else if let (Some(paths), Some(name)) =
                (self.paths.get(&event.wd()), event.file_name())
            {
                changed
                    .extend(paths.iter().map(|path| path.join(OsStr::from_bytes(name.to_bytes()))));
            }
            // One read a round, so that a stream of changes cannot hold up a repair.
            if events.is_buffer_empty() {
                break;
            }
        }
        changed
    }
}
