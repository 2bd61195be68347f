//! Putting a rule back when the host replaces its path during a run.
//!
//! A rule is a mount on its path. When something outside removes that path, the kernel drops the
//! mount, and when it renames the path, the mount goes along. So an unconfined process watches each
//! directory on the way to a restriction, and restricts whatever turns up at the path.
//!
//! | Module | Job |
//! |---|---|
//! | `background` | The process that puts hidings back in a run without `--watch` |
//! | `view` | The descriptors through which the command's mounts are seen from outside |
//! | `directories` | Noticing a change |
//! | `restrict` | Mounting a restriction in the command's namespace |
//! | `lookup` | Looking paths up without following a symlink |

pub(crate) mod background;
mod directories;
pub(crate) mod lookup;
mod restrict;
pub(crate) mod view;

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{FileType, Statx, StatxAttributes};
use rustix::io::Errno;

use self::directories::WatchedDirectories;
use self::lookup::FileIdentity;
use self::view::CommandView;
use super::sys::is_readable;
use crate::boundary::unix::child::in_child;
use crate::boundary::{Access, Spec};
use crate::error::{Error, error};
use crate::text::Word;

/// What became of a restriction that was displaced.
pub(crate) enum RepairResult {
    PutBack,
    /// Its path has not come back.
    Removed,
    Failed(Error),
}

/// The restrictions of one run that are put back.
pub(crate) struct Repairs<'a> {
    rules: BTreeMap<&'a Path, WatchedRule>,
    directories: WatchedDirectories,
    view: &'a CommandView,
    /// While a symlink in an overlay is open, the command does not see what the host puts in its place.
    _links: Vec<OwnedFd>,
}

impl<'a> Repairs<'a> {
    /// Starts to watch the rules whose access `is_kept` picks. Whatever replaces one of the symlinks
    /// `links_to_hidden` is hidden.
    pub(crate) fn start(
        spec: &'a Spec,
        is_kept: impl Fn(Access) -> bool,
        links_to_hidden: &'a [Word],
        view: &'a CommandView,
    ) -> Self {
        let mut rules = BTreeMap::new();
        for rule in spec.rules.iter().filter(|rule| is_kept(rule.access)) {
            rules.insert(rule.path(), WatchedRule::new(rule.access, ExpectedAtPath::AnyMount));
        }
        for link in links_to_hidden {
            rules.insert(link.as_path(), WatchedRule::new(Access::Hide, ExpectedAtPath::AnyLink));
        }
        let _links = links_to_hidden.iter().flat_map(|link| view.open(link.as_path())).collect();
        let mut repairs = Self { rules, directories: WatchedDirectories::new(), view, _links };
        repairs.repair_within("/".as_ref());
        repairs
    }

    /// Puts restrictions back until `end` turns readable.
    pub(crate) fn run_until(&mut self, end: BorrowedFd<'_>) {
        while !is_readable(end, Duration::ZERO) {
            self.directories.wait(end).iter().for_each(|changed| self.repair_within(changed));
        }
    }

    /// Looks at every rule once more, and gives those that were displaced.
    pub(crate) fn finish(mut self) -> impl Iterator<Item = (&'a Path, RepairResult)> {
        self.repair_within("/".as_ref());
        self.rules.into_iter().filter_map(|(path, rule)| Some((path, rule.result?)))
    }

    fn repair_within(&mut self, top: &Path) {
        // Each rule comes before those beneath it.
        let within = self.rules.range_mut::<Path, _>((Included(top), Unbounded));
        let within: Vec<_> = within.take_while(|(path, _)| path.starts_with(top)).collect();
        // Watching comes first, so that nothing can change unseen after the look.
        self.directories.add_above(within.iter().map(|(path, _)| **path));
        within.into_iter().for_each(|(path, rule)| rule.repair(path, self.view));
    }
}

struct WatchedRule {
    access: Access,
    expected: ExpectedAtPath,
    result: Option<RepairResult>,
}

/// What is at a rule's path while the rule holds. The first look narrows it to one mount or link,
/// because a rename outside can bring another rule's mount to the path.
#[derive(Clone, Copy, PartialEq)]
enum ExpectedAtPath {
    AnyMount,
    AnyLink,
    Mount(u64),
    Link(FileIdentity),
}

impl WatchedRule {
    fn new(access: Access, expected: ExpectedAtPath) -> Self {
        Self { access, expected, result: None }
    }

    fn holds(&mut self, status: &Statx) -> bool {
        let is_mount = status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT);
        let is_link = lookup::file_type(status) == FileType::Symlink;
        let (mount, link) = (
            ExpectedAtPath::Mount(status.stx_mnt_id),
            ExpectedAtPath::Link(lookup::identity(status)),
        );
        self.expected = match self.expected {
            ExpectedAtPath::AnyMount if is_mount => mount,
            ExpectedAtPath::AnyLink if is_link => link,
            known => return (is_mount && known == mount) || known == link,
        };
        true
    }

    fn repair(&mut self, path: &Path, view: &CommandView) {
        self.result = Some(match view.status(path) {
            // A path that was moved away and back again has kept its rule.
            Ok(status) if self.holds(&status) => {
                self.result.take_if(|result| !matches!(result, RepairResult::PutBack));
                return;
            }
            Ok(_) => self.put_back(path, view),
            Err(Errno::NOENT | Errno::NOTDIR) => RepairResult::Removed,
            Err(Errno::LOOP) => {
                RepairResult::Failed(error!(Path, "a directory above it is now a symlink"))
            }
            // The command may have closed a directory, which leaves the rule as it was.
            Err(_) => return,
        });
    }

    fn put_back(&mut self, path: &Path, view: &CommandView) -> RepairResult {
        // There is no way back from the command's namespaces, so a child goes there.
        if let Err(why) = in_child(|| view.namespaces.join()?.restrict(path, self.access)) {
            return RepairResult::Failed(why);
        }
        self.expected = ExpectedAtPath::AnyMount;
        let _ = view.status(path).map(|status| self.holds(&status));
        RepairResult::PutBack
    }
}
