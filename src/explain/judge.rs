//! Whether the boundary will refuse a call. A listener never sees a result, so this works it out,
//! and keeps quiet about a call that would have failed or done nothing anyway. The watcher is not
//! confined, so its own `can_write` says whether the user could write there outside.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, StatVfs, StatVfsMountFlags, access, statvfs};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::calls::{self, Name, WriteCall};
use super::names::NameKind;
use super::task::Task;
use crate::boundary::{Kind, Object, Spec};
use crate::host::Found;
use crate::host::permissions::can_write;
use crate::text::{lossless, quote};

/// A write that the boundary refuses.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Denial {
    #[serde(with = "lossless")]
    pub(super) path: PathBuf,
    #[serde(skip)]
    pub(super) operation: &'static str,
    pub(super) program: String,
    #[serde(skip)]
    pub(super) reason: String,
    pub(super) need: WriteTarget,
    pub(super) name_kind: NameKind,
}

/// What would have to be writable.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum WriteTarget {
    /// The path itself, which exists.
    Itself(Kind),
    /// As `Itself`, but the program only called `access`. It may have wanted a path beneath.
    Question(Kind),
    /// The directory that holds it.
    Parent,
    /// A directory yet to be made. `aim` is the deepest one beneath it that the program tried to make.
    Directory {
        #[serde(with = "lossless")]
        aim: PathBuf,
    },
    /// Nothing would do, as for a hard link from one tree to another.
    Impossible,
}

/// Judges one call.
struct Judge<'a> {
    spec: &'a Spec,
    handed_over: &'a [Object],
    aim: &'a mut Option<PathBuf>,
    task: Task,
    /// The call makes an entry that is for its owner alone.
    is_private: bool,
}

/// What is kept from call to call.
#[derive(Default)]
pub(super) struct KeptBetweenCalls {
    /// Many programs try their deepest directory first, and work upwards.
    aim: Option<PathBuf>,
    /// The command's `/`, with its mounts.
    top: Option<OwnedFd>,
}

/// `handed_over` are the files that the command inherited for writing, which Landlock has a rule for.
pub(super) fn denials(
    call: &libc::seccomp_notif,
    spec: &Spec,
    handed_over: &[Object],
    KeptBetweenCalls { aim, top }: &mut KeptBetweenCalls,
) -> Vec<Denial> {
    let Some(decoded) = calls::decode(call.data.nr.into(), call.data.args) else {
        return Vec::new();
    };
    let task = Task(call.pid);
    if top.is_none() {
        *top = fs::File::open(task.view("/".as_ref())).ok().map(OwnedFd::from);
    }
    // Nearly every call stays inside a writable tree, and that is quick to see.
    let is_allowed = |name: Name| {
        let path = top.as_ref().and_then(|top| task.find_plain(name, top));
        path.is_some_and(|it| {
            spec.access_at(&it).is_writable() && spec.rules_within(&it).is_empty()
        })
    };
    if let [Some(first), second] = decoded.names()
        && is_allowed(first)
        && second.is_none_or(is_allowed)
    {
        return Vec::new();
    }
    let is_private = match decoded {
        WriteCall::MakeDirectory(_, mode) => mode & 0o077 == 0,
        WriteCall::Open(_, flags, mode) => flags & libc::O_EXCL != 0 && mode & 0o077 == 0,
        _ => false,
    };
    let mut judge = Judge { spec, handed_over, aim, task, is_private };
    judge.call(decoded).into_iter().flatten().flatten().collect()
}

impl Judge<'_> {
    /// A rename can be refused at both of its ends.
    fn call(&mut self, call: WriteCall) -> Option<[Option<Denial>; 2]> {
        let task = self.task;
        let existing =
            |name: Name| task.find(name).and_then(|found| Some((found.path, found.object?)));
        let denial = match call {
            WriteCall::Open(name, flags, _) => self.open(name, flags),
            WriteCall::OpenHow(name, how) => {
                self.open(name, u64::from_ne_bytes(task.read(how, 8)?.try_into().ok()?) as i32)
            }
            WriteCall::MakeDirectory(name, _) => self.make("mkdir", task.find(name)?),
            WriteCall::Ask(name) => {
                let is_mounted = |kind: Kind| matches!(kind, Kind::File | Kind::Directory);
                let (path, object) =
                    existing(name).filter(|(_, object)| is_mounted(object.kind))?;
                let need = WriteTarget::Question(object.kind);
                Some(Denial { need, ..self.content("access", &path, object)? })
            }
            WriteCall::Make(operation, name) => self.make(operation, task.find(name)?),
            WriteCall::Bind(address, length) => {
                let bytes = task.read(address, length.min(size_of::<libc::sockaddr_un>()))?;
                let path = bytes.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes())?;
                let path = path.split(|&byte| byte == 0).next().filter(|path| !path.is_empty())?;
                self.make("bind", task.find_text(libc::AT_FDCWD, path, false)?)
            }
            WriteCall::Remove { name, directory } => {
                let (path, object) = existing(name)?;
                let denial = self.entry("remove", &path)?;
                let is_full =
                    || fs::read_dir(task.view(&path)).is_ok_and(|mut all| all.next().is_some());
                (directory == (object.kind == Kind::Directory) && !is_full()).then_some(denial)
            }
            WriteCall::Truncate(name) => existing(name)
                .filter(|(_, object)| object.kind == Kind::File)
                .and_then(|(path, object)| self.content("truncate", &path, object)),
            WriteCall::Metadata(operation, name) => {
                existing(name).and_then(|(path, object)| self.metadata(operation, &path, object))
            }
            WriteCall::Rename(from, to, flags) => {
                let ((from, object), to) = (existing(from)?, task.find(to)?);
                let clashes = match to.object {
                    None => to.missing > 1 || flags & libc::RENAME_EXCHANGE != 0,
                    Some(other) => other == object || flags & libc::RENAME_NOREPLACE != 0,
                };
                if clashes || !share_a_file_system(&from, &to.path) {
                    return None;
                }
                return Some([from, to.path].map(|path| self.entry("rename", &path)));
            }
            WriteCall::Link(from, to) => {
                let ((from, object), to) =
                    (existing(from)?, task.find(to).filter(|to| to.missing == 1)?);
                if object.kind == Kind::Directory || !share_a_file_system(&from, &to.path) {
                    return None;
                }
                let (source, need) = (self.spec.judge(&from, None), WriteTarget::Impossible);
                match self.entry("link", &to.path) {
                    // Each grant is a mount of its own, so none could hold both ends of this link.
                    Some(denial) if self.spec.layers().has_mounts() && source.is_writable() => {
                        Some(Denial { need, ..denial })
                    }
                    None if !source.is_writable() => Some(self.deny("link", &from, source, need)),
                    denial => denial,
                }
            }
        };
        Some([denial, None])
    }

    fn deny(
        &self,
        operation: &'static str,
        path: &Path,
        why: impl ToString,
        need: WriteTarget,
    ) -> Denial {
        let (program, pids) = self.task.process();
        let name_kind = NameKind::of(path.file_name().unwrap_or_default(), &pids, self.is_private);
        Denial {
            path: path.to_owned(),
            operation,
            program,
            reason: why.to_string(),
            need,
            name_kind,
        }
    }

    fn open(&mut self, name: Name, flags: i32) -> Option<Denial> {
        let has = |wanted: i32| flags & wanted == wanted;
        let writes = flags & (libc::O_WRONLY | libc::O_RDWR | libc::O_TRUNC) != 0;
        let is_exclusive = has(libc::O_CREAT | libc::O_EXCL);
        if has(libc::O_PATH) || !(writes || has(libc::O_CREAT)) {
            return None;
        }
        let follow = !is_exclusive && !has(libc::O_NOFOLLOW);
        let found = self.task.find(Name { follow, ..name })?;
        let Some(object) = found.object else {
            return if has(libc::O_CREAT) { self.make("create", found) } else { None };
        };
        let operation = match object.kind {
            _ if !writes || is_exclusive => return None,
            Kind::Directory if has(libc::O_TMPFILE) => "create",
            Kind::File | Kind::Fifo | Kind::Device if !has(libc::O_DIRECTORY) => "write",
            _ => return None,
        };
        self.content(operation, &found.path, object)
    }

    fn make(&mut self, operation: &'static str, found: Found) -> Option<Denial> {
        let Found { path, missing, .. } = found;
        let earlier_aim = self.aim.clone().filter(|aim| aim.starts_with(&path));
        if missing > 1 && earlier_aim.is_none() {
            let directory = if operation == "mkdir" { Some(&*path) } else { path.parent() };
            *self.aim = directory.map(Path::to_owned);
        }
        if missing != 1 {
            return None;
        }
        let mut denial = self.entry(operation, &path)?;
        if operation == "mkdir" {
            denial.need = WriteTarget::Directory { aim: earlier_aim.unwrap_or(path) };
        }
        Some(denial)
    }

    /// A change to the directory that holds `path`.
    fn entry(&self, operation: &'static str, path: &Path) -> Option<Denial> {
        let parent = path.parent()?;
        let holder = self.spec.judge(parent, None);
        let reason = match self.spec.rules_within(path).first() {
            // A rule's path, and each of its parents, stays where it is.
            Some(rule) if holder.is_writable() => format!(
                "held in place, as {} is {rule}",
                quote(rule.path.file_name().unwrap_or_default())
            ),
            _ if holder.is_writable() || !self.is_read_only(parent) => return None,
            _ => holder.to_string(),
        };
        (can_write(parent) && !parent.starts_with("/proc"))
            .then(|| self.deny(operation, path, reason, WriteTarget::Parent))
    }

    fn content(&self, operation: &'static str, path: &Path, object: Object) -> Option<Denial> {
        let verdict = self.spec.judge(path, Some(object.kind));
        let only_landlock_guards = object.kind.is_stream() || !self.spec.layers().has_mounts();
        let is_refused = match only_landlock_guards {
            _ if verdict.is_writable() => false,
            true => !self.handed_over.contains(&object),
            false => self.is_read_only(path),
        };
        (is_refused && can_write(path))
            .then(|| self.deny(operation, path, verdict, WriteTarget::Itself(object.kind)))
    }

    fn metadata(&self, operation: &'static str, path: &Path, object: Object) -> Option<Denial> {
        let verdict = self.spec.judge(path, None);
        let (mount, need) = match object.kind {
            Kind::Symlink => (path.parent()?, WriteTarget::Parent),
            Kind::Device => (path, WriteTarget::Impossible),
            kind => (path, WriteTarget::Itself(kind)),
        };
        if verdict.is_writable() || !self.is_read_only(mount) {
            return None;
        }
        let uid = rustix::process::geteuid();
        let is_owner = uid.is_root()
            || fs::symlink_metadata(self.task.view(path)).is_ok_and(|it| it.uid() == uid.as_raw());
        let would_work = match operation {
            _ if access(mount, Access::WRITE_OK) == Err(Errno::ROFS) => false,
            "utime" | "xattr" => is_owner || (object.kind == Kind::File && can_write(path)),
            _ => is_owner,
        };
        would_work.then(|| self.deny(operation, path, verdict, need))
    }

    /// Checks the plan against the task's own mounts, which differ inside a sandbox of its own.
    fn is_read_only(&self, path: &Path) -> bool {
        let is_flagged = |mount: StatVfs| mount.f_flag.contains(StatVfsMountFlags::RDONLY);
        !self.spec.layers().has_mounts() || statvfs(self.task.view(path)).is_ok_and(is_flagged)
    }
}

/// Across file systems the call fails anyway, and the copy that follows is judged instead.
fn share_a_file_system(from: &Path, to: &Path) -> bool {
    let device = |path: &Path| {
        let mut parents = path.ancestors().skip(1);
        parents.find_map(|parent| fs::metadata(parent).ok()).map(|data| data.dev())
    };
    device(from) == device(to)
}
