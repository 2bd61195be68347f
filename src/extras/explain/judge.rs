//! Whether the boundary will refuse a call. A listener never sees a result, so this works it out,
//! and keeps quiet about a call that would have failed or done nothing anyway.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, StatVfsMountFlags, access, statvfs};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::calls::{self, Call, Name};
use super::names::NameKind;
use super::task::Task;
use crate::boundary::{Kind, Object, Spec};
use crate::host::Found;
use crate::text::{lossless, quote};

pub(super) struct Denial {
    pub(super) path: PathBuf,
    pub(super) operation: &'static str,
    pub(super) program: String,
    pub(super) reason: String,
    pub(super) need: WriteTarget,
    pub(super) naming: NameKind,
}

/// What would have to be writable.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum WriteTarget {
    /// The path itself, which exists.
    Itself(Kind),
    /// As `Itself`, but the program only asked. It may have been after something beneath.
    Question(Kind),
    /// The directory that holds it.
    Parent,
    /// A directory yet to be made. The aim is the deepest that we saw the program try for.
    Directory {
        #[serde(with = "lossless")]
        aim: PathBuf,
    },
    /// Nothing would do, as for a hard link from one tree to another.
    Impossible,
}

pub(super) struct Judge<'a> {
    spec: &'a Spec,
    /// The files that the command inherited for writing, which Landlock has a rule for.
    handed_over: Vec<Object>,
    /// Many programs try their deepest directory first, and work upwards from there.
    aim: Option<PathBuf>,
}

type Refusal = (PathBuf, &'static str, String, WriteTarget);

impl<'a> Judge<'a> {
    pub(super) fn new(spec: &'a Spec, handed_over: Vec<Object>) -> Self {
        Self { spec, handed_over, aim: None }
    }

    pub(super) fn refusals(&mut self, call: &libc::seccomp_notif) -> Vec<Denial> {
        let task = Task(call.pid);
        let decoded = calls::decode(call.data.nr.into(), call.data.args);
        let is_private = match decoded {
            Some(Call::MakeDirectory(_, mode)) => mode & 0o077 == 0,
            Some(Call::Open(_, flags, mode)) => flags & libc::O_EXCL != 0 && mode & 0o077 == 0,
            _ => false,
        };
        let refusals = decoded.and_then(|call| self.judge(&task, call)).unwrap_or_default();
        let denial = |(path, operation, reason, need): Refusal| {
            let (program, pids) = task.process();
            let naming = NameKind::of(path.file_name().unwrap_or_default(), &pids, is_private);
            Denial { path, operation, program, reason, need, naming }
        };
        refusals.into_iter().flatten().map(denial).collect()
    }

    fn judge(&mut self, task: &Task, call: Call) -> Option<[Option<Refusal>; 2]> {
        let existing =
            |name: Name| task.find(name).and_then(|found| Some((found.path, found.object?)));
        let refusal = match call {
            Call::Open(name, flags, _) => self.open(task, name, flags),
            Call::OpenHow(name, how) => {
                let flags = u64::from_ne_bytes(task.read(how, 8)?.try_into().ok()?);
                self.open(task, name, flags as i32)
            }
            Call::MakeDirectory(name, _) => self.make(task, "mkdir", task.find(name)?),
            Call::Ask(name) => {
                let is_mounted = |kind: Kind| matches!(kind, Kind::File | Kind::Directory);
                let (path, object) =
                    existing(name).filter(|(_, object)| is_mounted(object.kind))?;
                let (path, operation, reason, _) = self.content(task, "access", path, object)?;
                Some((path, operation, reason, WriteTarget::Question(object.kind)))
            }
            Call::Make(operation, name) => self.make(task, operation, task.find(name)?),
            Call::Bind(address, length) => {
                let bytes = task.read(address, length.min(size_of::<libc::sockaddr_un>()))?;
                let path = bytes.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes())?;
                let path = path.split(|&byte| byte == 0).next().filter(|path| !path.is_empty())?;
                self.make(task, "bind", task.find_text(libc::AT_FDCWD, path, false)?)
            }
            Call::Remove { name, directory } => {
                let (path, object) = existing(name)?;
                let refusal = self.entry(task, "remove", path)?;
                let is_full = || {
                    fs::read_dir(task.view(&refusal.0)).is_ok_and(|mut all| all.next().is_some())
                };
                (directory == (object.kind == Kind::Directory) && !is_full()).then_some(refusal)
            }
            Call::Truncate(name) => existing(name)
                .filter(|(_, object)| object.kind == Kind::File)
                .and_then(|(path, object)| self.content(task, "truncate", path, object)),
            Call::Metadata(operation, name) => existing(name)
                .and_then(|(path, object)| self.metadata(task, operation, path, object)),
            Call::Rename(from, to, flags) => {
                let ((from, object), to) = (existing(from)?, task.find(to)?);
                let clashes = match to.object {
                    None => to.missing > 1 || flags & libc::RENAME_EXCHANGE != 0,
                    Some(other) => other == object || flags & libc::RENAME_NOREPLACE != 0,
                };
                if clashes || !share_a_file_system(&from, &to.path) {
                    return None;
                }
                return Some([from, to.path].map(|path| self.entry(task, "rename", path)));
            }
            Call::Link(from, to) => {
                let ((from, object), to) =
                    (existing(from)?, task.find(to).filter(|to| to.missing == 1)?);
                if object.kind == Kind::Directory || !share_a_file_system(&from, &to.path) {
                    return None;
                }
                let mut refusal = self.entry(task, "link", to.path);
                // Each grant is a mount of its own, so none could hold both ends of this link.
                if self.spec.layers().has_mounts()
                    && self.spec.judge(from.clone(), None).is_writable()
                {
                    refusal.iter_mut().for_each(|refusal| refusal.3 = WriteTarget::Impossible);
                }
                refusal.or_else(|| {
                    let verdict = self.spec.judge(from.clone(), None);
                    (!verdict.is_writable())
                        .then(|| (from, "link", verdict.to_string(), WriteTarget::Impossible))
                })
            }
        };
        Some([refusal, None])
    }

    fn open(&mut self, task: &Task, name: Name, flags: i32) -> Option<Refusal> {
        let has = |wanted: i32| flags & wanted == wanted;
        let writes = flags & (libc::O_WRONLY | libc::O_RDWR | libc::O_TRUNC) != 0;
        let is_exclusive = has(libc::O_CREAT | libc::O_EXCL);
        if has(libc::O_PATH) || !(writes || has(libc::O_CREAT)) {
            return None;
        }
        let found = task.find(Name { follow: !is_exclusive && !has(libc::O_NOFOLLOW), ..name })?;
        match found.object {
            None if has(libc::O_CREAT) => self.make(task, "create", found),
            Some(object) if writes && !is_exclusive => match object.kind {
                Kind::Directory if has(libc::O_TMPFILE) => {
                    self.content(task, "create", found.path, object)
                }
                Kind::File | Kind::Fifo | Kind::Device if !has(libc::O_DIRECTORY) => {
                    self.content(task, "write", found.path, object)
                }
                _ => None,
            },
            _ => None,
        }
    }

    fn make(&mut self, task: &Task, operation: &'static str, found: Found) -> Option<Refusal> {
        let is_on_the_way = self.aim.as_ref().is_some_and(|aim| aim.starts_with(&found.path));
        if found.missing != 1 {
            if found.missing > 1 && !is_on_the_way {
                self.aim = if operation == "mkdir" {
                    Some(found.path)
                } else {
                    found.path.parent().map(Path::to_owned)
                };
            }
            return None;
        }
        let mut refusal = self.entry(task, operation, found.path)?;
        if operation == "mkdir" {
            refusal.3 = WriteTarget::Directory {
                aim: self
                    .aim
                    .clone()
                    .filter(|_| is_on_the_way)
                    .unwrap_or_else(|| refusal.0.clone()),
            };
        }
        Some(refusal)
    }

    /// A change to the directory that holds `path`.
    fn entry(&self, task: &Task, operation: &'static str, path: PathBuf) -> Option<Refusal> {
        let parent = path.parent()?;
        let holder = self.spec.judge(parent.to_owned(), None);
        let reason = match self.spec.rules_within(&path).first() {
            // A rule's path, and each of its parents, stays where it is.
            Some(rule) if holder.is_writable() => format!(
                "held in place, as {} is {rule}",
                quote(rule.path.file_name().unwrap_or_default())
            ),
            _ if holder.is_writable() || !self.is_read_only(task, parent) => return None,
            _ => holder.to_string(),
        };
        (is_permitted(parent) && !parent.starts_with("/proc")).then_some((
            path,
            operation,
            reason,
            WriteTarget::Parent,
        ))
    }

    fn content(
        &self,
        task: &Task,
        operation: &'static str,
        path: PathBuf,
        object: Object,
    ) -> Option<Refusal> {
        let verdict = self.spec.judge(path.clone(), Some(object.kind));
        let only_landlock_guards = object.kind.is_stream() || !self.spec.layers().has_mounts();
        let is_refused = !verdict.is_writable()
            && if only_landlock_guards {
                !self.handed_over.contains(&object)
            } else {
                self.is_read_only(task, &path)
            };
        (is_refused && is_permitted(&path))
            .then(|| (path, operation, verdict.to_string(), WriteTarget::Itself(object.kind)))
    }

    fn metadata(
        &self,
        task: &Task,
        operation: &'static str,
        path: PathBuf,
        object: Object,
    ) -> Option<Refusal> {
        let verdict = self.spec.judge(path.clone(), None);
        let (mount, need) = match object.kind {
            Kind::Symlink => (path.parent()?, WriteTarget::Parent),
            Kind::Device => (path.as_path(), WriteTarget::Impossible),
            kind => (path.as_path(), WriteTarget::Itself(kind)),
        };
        if verdict.is_writable() || !self.is_read_only(task, mount) {
            return None;
        }
        let uid = rustix::process::geteuid();
        let is_owner = uid.is_root()
            || fs::symlink_metadata(task.view(&path)).is_ok_and(|data| data.uid() == uid.as_raw());
        let would_work = match operation {
            _ if access(mount, Access::WRITE_OK) == Err(Errno::ROFS) => false,
            "utime" | "xattr" => is_owner || (object.kind == Kind::File && is_permitted(&path)),
            _ => is_owner,
        };
        would_work.then(|| (path, operation, verdict.to_string(), need))
    }

    /// Checks the plan against the task's own mounts, which differ inside a sandbox of its own.
    fn is_read_only(&self, task: &Task, path: &Path) -> bool {
        let is_flagged = || {
            statvfs(task.view(path))
                .is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
        };
        !self.spec.layers().has_mounts() || is_flagged()
    }
}

/// Whether the same user could write there unconfined, as the watcher is.
fn is_permitted(path: &Path) -> bool {
    !matches!(access(path, Access::WRITE_OK), Err(Errno::ACCESS | Errno::ROFS | Errno::PERM))
}

/// Across file systems the call fails anyway, and the copy that follows is judged instead.
fn share_a_file_system(from: &Path, to: &Path) -> bool {
    let device = |path: &Path| {
        let mut parents = path.ancestors().skip(1);
        parents.find_map(|parent| fs::metadata(parent).ok()).map(|data| data.dev())
    };
    device(from) == device(to)
}
