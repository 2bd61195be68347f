//! Rules whose paths the host replaces during a run.
//!
//! A rule is a mount on its path. When something outside removes that path, the kernel drops the
//! mount, and when it renames the path, the mount goes along. So inotify watches each directory on
//! the way to a restriction, and whatever turns up at the path is restricted again.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::ops::Bound::{Included, Unbounded};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{self, FileType, Statx, StatxAttributes};
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde::{Deserialize, Serialize};

use super::lookup;
use super::view::CommandView;
use crate::boundary::unix::child::in_child;
use crate::boundary::{Access, Spec};
use crate::error::{Error, Result, Step, error};
use crate::supervise::EndOfRun;
use crate::text::{Word, lossless, quote};

/// How often every rule is looked at where inotify cannot be used.
const WITHOUT_INOTIFY: Duration = Duration::from_secs(1);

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
    lookup::on_host(path).as_ref().map(identity_of)
}

fn identity_of(status: &Statx) -> FileIdentity {
    let birth = (status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
    ((status.stx_dev_major, status.stx_dev_minor), status.stx_ino, birth)
}

/// Puts restrictions back until the run ends. Gives those that were displaced, and warnings.
pub(super) fn repair(
    spec: &Spec,
    links_to_hidden: &[Word],
    view: &CommandView,
    end: &EndOfRun,
) -> (Vec<Displaced>, Vec<String>) {
    let rules = spec.rules.iter().filter(|rule| !rule.access.is_grant());
    let rules = rules.map(|rule| (rule.path(), WatchedRule::new(rule.access, Sign::AnyMount)));
    let links = links_to_hidden.iter();
    let links = links.map(|link| (link.as_path(), WatchedRule::new(Access::Hide, Sign::AnyLink)));
    let mut rules: BTreeMap<&Path, WatchedRule> = rules.collect();
    rules.extend(links);

    let mut directories = WatchedDirectories::new();
    let mut changed = BTreeSet::from([PathBuf::from("/")]);
    let mut has_ended = false;
    loop {
        for top in &changed {
            // Each rule comes before those beneath it.
            let within = rules.range_mut::<Path, _>((Included(top.as_path()), Unbounded));
            let within: Vec<_> = within.take_while(|(path, _)| path.starts_with(top)).collect();
            // Watching comes first, so that nothing can change unseen after the look.
            directories.add_above(within.iter().map(|(path, _)| **path));
            within.into_iter().for_each(|(path, rule)| rule.mend(path, view));
        }
        if has_ended {
            break;
        }
        changed = directories.wait(end);
        has_ended = end.comes_within(Duration::ZERO);
        if has_ended {
            changed = BTreeSet::from([PathBuf::from("/")]);
        }
    }

    let displaced = rules.iter().filter_map(|(&path, rule)| Some((path, rule.fate?)));
    let displaced = displaced.map(|(path, fate)| Displaced { path: path.into(), fate });
    let mut failures = rules.iter().filter_map(|(path, rule)| Some((path, rule.failure.as_ref()?)));
    let warnings = failures.by_ref().take(3).map(|(path, why)| {
        format!(
            "{} was replaced from outside, and its rule did not hold after that: {why}",
            quote(path)
        )
    });
    let mut warnings: Vec<String> = warnings.collect();
    if let others @ 1.. = failures.count() {
        warnings.push(format!("the same happened to {others} more"));
    }
    (displaced.collect(), warnings)
}

struct WatchedRule {
    access: Access,
    sign: Sign,
    fate: Option<Fate>,
    /// Why it could not be put back.
    failure: Option<Error>,
}

/// What is at a rule's path while the rule holds. The first look narrows it to one mount or link,
/// because a rename outside can bring another rule's mount to the path.
#[derive(Clone, Copy, PartialEq)]
enum Sign {
    AnyMount,
    AnyLink,
    Mount(u64),
    Link(FileIdentity),
}

impl WatchedRule {
    fn new(access: Access, sign: Sign) -> Self {
        Self { access, sign, fate: None, failure: None }
    }

    fn holds(&mut self, status: &Statx) -> bool {
        let is_mount = status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT);
        let is_link = lookup::file_type(status) == FileType::Symlink;
        let (mount, link) = (Sign::Mount(status.stx_mnt_id), Sign::Link(identity_of(status)));
        self.sign = match self.sign {
            Sign::AnyMount if is_mount => mount,
            Sign::AnyLink if is_link => link,
            known => return (is_mount && known == mount) || known == link,
        };
        true
    }

    fn mend(&mut self, path: &Path, view: &CommandView) {
        let fate = match view.status(path) {
            // A path that was moved away and back again has kept its rule.
            Ok(status) if self.holds(&status) => {
                self.failure = None;
                self.fate.take_if(|fate| *fate != Fate::PutBack);
                return;
            }
            Ok(_) => self.put_back(path, view).map(|()| Fate::PutBack),
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(Fate::Removed),
            Err(Errno::LOOP) => Err(error!(Path, "a directory above it is now a symlink")),
            // The command may have closed a directory, which leaves the rule as it was.
            Err(_) => return,
        };
        self.fate = Some(*fate.as_ref().unwrap_or(&Fate::Lapsed));
        self.failure = fate.err();
        if self.fate == Some(Fate::PutBack) {
            self.sign = Sign::AnyMount;
            let _ = view.status(path).map(|status| self.holds(&status));
        }
    }

    /// There is no way back from the command's namespaces, so a child goes there.
    fn put_back(&self, path: &Path, view: &CommandView) -> Result<()> {
        in_child(|| {
            // Its descriptors lead to the host's files, so the command must not trace it.
            set_dumpable_behavior(DumpableBehavior::NotDumpable).step("forbid tracing")?;
            view.namespaces.join()?.restrict(path, self.access)
        })
    }
}

/// The host's directories in which a restriction's path, or a directory above one, is an entry.
struct WatchedDirectories {
    inotify: Option<OwnedFd>,
    /// The paths that have led to each watched directory.
    paths: BTreeMap<i32, BTreeSet<PathBuf>>,
    /// False once a directory could not be watched, as when the user has no watches left.
    is_complete: bool,
    /// When every rule was last looked at for that reason.
    last_full_look: Instant,
}

impl WatchedDirectories {
    fn new() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        let (is_complete, last_full_look) = (inotify.is_some(), Instant::now());
        Self { inotify, paths: BTreeMap::new(), is_complete, last_full_look }
    }

    fn add_above<'a>(&mut self, rules: impl Iterator<Item = &'a Path>) {
        let Some(inotify) = &self.inotify else { return };
        let events =
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ONLYDIR;
        // A directory comes before those in it, so it reports any that appear meanwhile.
        let above: BTreeSet<&Path> = rules.flat_map(|path| path.ancestors().skip(1)).collect();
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
        let time_left = WITHOUT_INOTIFY.saturating_sub(self.last_full_look.elapsed());
        let limit = Timespec::try_from(time_left).ok().filter(|_| !self.is_complete);
        let _ = poll(&mut sources, limit.as_ref());
        let mut changed = BTreeSet::new();
        if !self.is_complete && self.last_full_look.elapsed() >= WITHOUT_INOTIFY {
            self.last_full_look = Instant::now();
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
