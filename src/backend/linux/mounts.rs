//! The command's view of the file system: read-only, with one mount for each rule.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, Mode, OFlags, StatVfsMountFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::place::{self, Base, clone, put};
use super::procfs;
use super::stand_ins::{self, Store};
use super::sys::{Change, change_mount};
use crate::error::{Result, Step, error};
use crate::plan::paths::within;
use crate::plan::{Kind, Object, Plan, Rule};
use crate::policy::Access;
use crate::text::quote;

/// Copies of the granted trees, in the plan's order, made while they were still writable.
pub(super) struct Writable {
    trees: Vec<OwnedFd>,
    callers_limit: Option<Rlimit>,
}

/// A device takes writes on a read-only mount too, where its owner and mode cannot be changed.
fn needs_writable_mount(rule: &Rule) -> bool {
    rule.access == Access::Write && rule.object.kind != Kind::Device
}

/// Makes every mount read-only.
pub(super) fn freeze(plan: &Plan) -> Result<Writable> {
    // Otherwise a mount that the host makes later would arrive here, writable.
    change_mount(fs::CWD, c"/", Change::PrivateTree).step("make the mounts private")?;
    let grants = || plan.rules.iter().filter(|rule| needs_writable_mount(rule));
    let callers_limit = (grants().count() > 16).then(|| getrlimit(Resource::Nofile));
    if let Some(limit) = callers_limit {
        let raised = Rlimit { current: limit.maximum, ..limit };
        setrlimit(Resource::Nofile, raised).step("raise the descriptor limit")?;
    }
    let copy = |rule: &Rule| clone(place::open(&rule.path, rule.object)?, &rule.path);
    let trees = grants().map(copy).collect::<Result<_>>()?;
    change_mount(fs::CWD, c"/", Change::ReadOnlyTree).step("make the mounts read-only")?;
    Ok(Writable { trees, callers_limit })
}

/// Mounts every rule over the read-only tree.
pub(super) fn attach(plan: &Plan, writable: Writable) -> Result<()> {
    let proc = plan.devices.iter().find(|device| device.path == Path::new("/proc"));
    let proc = proc.map(|proc| place::open(&proc.path, proc.object)).transpose()?;
    if let Some(proc) = proc.as_ref().filter(|_| plan.cover_proc) {
        cover_settings(proc)?;
    }

    let mut builder = Builder { writable: writable.trees.into_iter(), store: Store::default() };
    for (outermost, beneath) in subtrees(&plan.rules) {
        // The original stays within reach through this descriptor once it is covered. Copying
        // from there is also quicker: a copy searches the source's mounts, and ours are not in it.
        let original = Base {
            path: &outermost.path,
            descriptor: place::open(&outermost.path, outermost.object)?,
        };
        let mut parents = BTreeSet::new();
        builder.mount(outermost, beneath, None, &original, &mut parents)?;
        pin(&parents, &original)?;
    }
    for copy in &plan.copies {
        let (path, own) = (&copy.place.path, builder.store.file(&copy.content)?);
        seal(&own, path)?;
        put(&own, place::open(path, copy.place.object)?, path)?;
    }
    builder.store.detach()?;

    // Thread names and inner sandboxes need it. What is mounted beneath it stays read-only.
    if let Some(proc) = proc {
        change_mount(proc, c"", Change::Writable).step("make the mount at /proc writable")?;
    }
    let restore =
        |limit: Rlimit| setrlimit(Resource::Nofile, limit).step("restore the descriptor limit");
    writable.callers_limit.map_or(Ok(()), restore)
}

/// Does not take the kernel's word for it: an emulated call can report success and do nothing.
pub(super) fn confirm() -> Result<()> {
    if fs::statvfs("/").step("examine the mounts")?.f_flag.contains(StatVfsMountFlags::RDONLY) {
        return Ok(());
    }
    Err(error!(Unavailable, "the mounts did not turn read-only on this host; use --mode landlock"))
}

/// Each rule that has none above it in `rules`, with those beneath it.
fn subtrees(mut rules: &[Rule]) -> impl Iterator<Item = (&Rule, &[Rule])> {
    std::iter::from_fn(move || {
        let (first, rest) = rules.split_first()?;
        let count = rest.iter().take_while(|rule| within(&rule.path, &first.path)).count();
        let (beneath, others) = rest.split_at(count);
        rules = others;
        Some((first, beneath))
    })
}

struct Builder {
    writable: std::vec::IntoIter<OwnedFd>,
    store: Store,
}

impl Builder {
    /// Mounts a rule and then those beneath it, and collects the directories that need a pin.
    /// `outer` is the rule above it, and where that is mounted.
    fn mount<'a>(
        &mut self,
        rule: &'a Rule,
        beneath: &'a [Rule],
        outer: Option<(Access, &Base<'_>)>,
        original: &Base<'_>,
        parents: &mut BTreeSet<&'a Path>,
    ) -> Result<()> {
        let Rule { path, object, .. } = rule;
        let mount = match rule.access {
            _ if needs_writable_mount(rule) => {
                self.writable.next().ok_or_else(|| place::changed(path))?
            }
            // Some devices work only in place: /dev/ptmx looks for pts beside itself.
            Access::Write if outer.is_none() => return Ok(()),
            Access::Protect if outer.is_none() => clone(&original.descriptor, path)?,
            Access::Write | Access::Protect => original.clone_of(path, *object)?,
            Access::Scratch => stand_ins::scratch(path)?,
            Access::Hide if object.kind == Kind::Directory => self.store.directory()?,
            Access::Hide => self.store.file(b"")?,
        };
        match outer {
            None => put(&mount, &original.descriptor, path)?,
            Some((access, base)) if access.covers() => {
                put(&mount, stand_ins::mount_point(base, rule)?, path)?
            }
            Some((_, base)) => put(&mount, base.open(path, *object)?, path)?,
        }
        if let Some((Access::Write, base)) = outer {
            parents.extend(
                path.ancestors().skip(1).take_while(|parent| !base.rest(parent).is_empty()),
            );
        }

        let base = Base { path, descriptor: mount };
        for (inner, beneath) in subtrees(beneath) {
            self.mount(inner, beneath, Some((rule.access, &base)), original, parents)?;
        }
        if rule.access == Access::Hide { seal(&base.descriptor, path) } else { Ok(()) }
    }
}

/// Keeps parents from being renamed, which would take a rule's path out from under it. The kernel
/// refuses to rename a directory that has a mount on it anywhere in the namespace. So the pins go
/// in the covered original, and the command meets no new mount and no `EXDEV`.
fn pin(parents: &BTreeSet<&Path>, original: &Base<'_>) -> Result<()> {
    let mut first: Option<OwnedFd> = None;
    // A pin covers what lies beneath it, so the deepest go first.
    for path in parents.iter().rev() {
        let target = original.open(path, Object { kind: Kind::Directory, id: None })?;
        // Any mount will do. Copies of the first take constant time, and those of `target` do not.
        let pin = clone(first.as_ref().unwrap_or(&target), path)?;
        put(&pin, target, path)?;
        first.get_or_insert(pin);
    }
    Ok(())
}

/// Root owns the kernel's settings even without a capability, and could change their modes for
/// the whole host. So all of `/proc` but the processes, which are listed last, stays read-only.
fn cover_settings(proc: &OwnedFd) -> Result<()> {
    let open =
        |name: &str, flags: OFlags| fs::openat(proc, name, flags | OFlags::CLOEXEC, Mode::empty());
    let is_process = |name: &str| name.bytes().all(|byte| byte.is_ascii_digit());
    let names = open(".", OFlags::DIRECTORY).and_then(|all| procfs::names(&all, false, is_process));
    for name in names.step("list /proc")? {
        let (path, entry) = (Path::new("/proc").join(&name), open(&name, OFlags::PATH));
        let entry = entry.step(format_args!("open {}", quote(&path)))?;
        put(&clone(&entry, &path)?, entry, &path)?;
    }
    Ok(())
}

fn seal(mount: &OwnedFd, path: &Path) -> Result<()> {
    change_mount(mount, c"", Change::ReadOnly)
        .step(format_args!("make the mount at {} read-only", quote(path)))
}
