//! The command's view of the file system: read-only, with one mount for each rule.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, Mode, OFlags, StatVfsMountFlags};
use rustix::mount::mount_bind_recursive;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::place::{self, Base, Expected, clone, put};
use super::stand_ins::{self, StandIns};
use super::sys::{Change, change_mount};
use super::{overlay, procfs};
use crate::boundary::{Access, Kind, Object, OwnCopy, Rule, Spec, Target};
use crate::error::{Result, Step, error};
use crate::paths::{same, within};
use crate::text::quote;

/// Copies of the granted trees, made while they were still writable. The last rule's comes first.
pub(super) struct Writable<'a> {
    trees: Vec<(&'a Path, OwnedFd)>,
    callers_limit: Option<Rlimit>,
}

/// The top of each scratch space and overlay. They were mounted after planning, so only this says
/// which object Landlock must find at their paths.
pub(super) type PrivateMounts<'a> = Vec<(&'a Path, Object)>;

/// A device takes writes on a read-only mount too, where its owner and mode cannot be changed.
fn needs_writable_mount(rule: &Rule) -> bool {
    rule.access.is_grant() && rule.target.kind() != Kind::Device
}

/// Makes every mount read-only.
pub(super) fn freeze(spec: &Spec) -> Result<Writable<'_>> {
    // Otherwise a mount that the host makes later would arrive here, writable.
    change_mount(fs::CWD, c"/", Change::PrivateTree).step("make the mounts private")?;
    let grants = || spec.rules.iter().filter(|rule| needs_writable_mount(rule));
    let callers_limit = (grants().count() > 16).then(|| getrlimit(Resource::Nofile));
    if let Some(limit) = callers_limit {
        let raised = Rlimit { current: limit.maximum, ..limit };
        setrlimit(Resource::Nofile, raised).step("raise the descriptor limit")?;
    }
    let mut trees = Vec::new();
    for Rule { path, target, .. } in grants().rev() {
        trees.push((path.as_path(), clone(place::open(path, target.into())?, path)?));
    }
    change_mount(fs::CWD, c"/", Change::ReadOnlyTree).step("make the mounts read-only")?;
    Ok(Writable { trees, callers_limit })
}

/// Mounts every rule over the read-only tree. It also gives the tmpfs of `StandIns`.
pub(super) fn attach<'a>(
    spec: &'a Spec,
    writable: Writable<'a>,
) -> Result<(PrivateMounts<'a>, Option<OwnedFd>)> {
    let proc = spec.devices.iter().find(|device| device.path == Path::new("/proc"));
    let proc =
        proc.map(|proc| place::open(&proc.path, Expected::Object(proc.object))).transpose()?;
    if let Some(proc) = proc.as_ref().filter(|_| spec.cover_proc) {
        cover_settings(proc)?;
    }

    let mut builder =
        Builder { spec, writable: writable.trees, store: StandIns::default(), private: Vec::new() };
    // An overlay's layers are named through /proc, so a rule that replaces that goes last.
    let (in_proc, others): (Vec<_>, Vec<_>) =
        subtrees(&spec.rules).partition(|(rule, _)| within(&rule.path, "/proc".as_ref()));
    for (outermost, beneath) in others.into_iter().chain(in_proc) {
        // The original stays within reach through this descriptor once it is covered. Copying
        // from there is also quicker: a copy searches the source's mounts, and ours are not in it.
        let descriptor = place::open(&outermost.path, (&outermost.target).into())?;
        let mut tree =
            Tree { original: Base { path: &outermost.path, descriptor }, parents: BTreeSet::new() };
        builder.mount(outermost, beneath, None, &mut tree)?;
        pin(&tree.parents, &tree.original)?;
    }
    for OwnCopy { place, content } in &spec.copies {
        // An overlay changes device and inode numbers. The copy is read-only, so the kind will do.
        let is_overlaid = spec.access_at(&place.path) == Access::Overlay;
        let expected =
            if is_overlaid { Expected::Kind(Kind::File) } else { Expected::Object(place.object) };
        let own = builder.store.file(content)?;
        seal(&own, &place.path)?;
        put(&own, place::open(&place.path, expected)?, &place.path)?;
    }
    spec.added_scripts.iter().try_for_each(super::added_script::mount)?;
    let stand_ins = builder.store.detach()?;

    // Thread names and inner sandboxes need it. What is mounted beneath it stays read-only.
    if let Some(proc) = proc {
        change_mount(proc, c"", Change::Writable).step("make the mount at /proc writable")?;
    }
    if let Some(limit) = writable.callers_limit {
        setrlimit(Resource::Nofile, limit).step("restore the descriptor limit")?;
    }
    Ok((builder.private, stand_ins))
}

/// Does not take the kernel's word for it: an emulated call can report success and do nothing.
pub(super) fn confirm() -> Result<()> {
    if fs::statvfs("/").step("examine the mounts")?.f_flag.contains(StatVfsMountFlags::RDONLY) {
        return Ok(());
    }
    Err(error!(Unavailable, "the mounts did not turn read-only on this host; use --mode landlock"))
}

/// Each rule that has none above it in `rules`, with those beneath it.
fn subtrees(mut rules: &[Rule]) -> impl Iterator<Item = (&Rule, &[Rule])> + Clone {
    std::iter::from_fn(move || {
        let (first, rest) = rules.split_first()?;
        let count = rest.iter().take_while(|rule| within(&rule.path, &first.path)).count();
        let (beneath, others) = rest.split_at(count);
        rules = others;
        Some((first, beneath))
    })
}

struct Builder<'a> {
    spec: &'a Spec,
    writable: Vec<(&'a Path, OwnedFd)>,
    store: StandIns,
    private: PrivateMounts<'a>,
}

/// What the rules beneath one outermost rule share.
struct Tree<'a> {
    /// The host's own directory, read-only.
    original: Base<'a>,
    /// The directories that need a pin.
    parents: BTreeSet<&'a Path>,
}

/// The rule above the one being mounted.
struct Outer<'a> {
    rule: &'a Rule,
    mounted: Base<'a>,
    /// It is an overlay, or lies beneath one.
    is_overlaid: bool,
}

impl<'a> Builder<'a> {
    /// Mounts a rule, and then those beneath it.
    fn mount(
        &mut self,
        rule: &'a Rule,
        beneath: &'a [Rule],
        outer: Option<&Outer<'_>>,
        tree: &mut Tree<'a>,
    ) -> Result<()> {
        let Rule { path, access, .. } = rule;
        let Some(mut mount) = self.attach(rule, outer, &tree.original)? else { return Ok(()) };
        if access.is_writable() && !access.is_grant() {
            self.private.push((path, place::identify(&mount, path)?));
        }
        // The directories between this rule's path and those of the rules right beneath it.
        let between = subtrees(beneath).flat_map(|(inner, _)| {
            inner.path.ancestors().skip(1).take_while(|parent| !same(parent, path))
        });
        let mut to_pin: Option<(BTreeSet<&Path>, Base<'_>)> = None;
        match access {
            Access::Write => tree.parents.extend(between),
            // Renaming a directory in an overlay gives EXDEV, upon which mv copies it and deletes
            // the original, with any grant inside. An overlay has directories of its own, so their
            // pins go in a first mount of it, which a second covers.
            Access::Overlay if between.clone().next().is_some() => {
                let cover = clone(&mount, path)?;
                put(&cover, &mount, path)?;
                let descriptor = std::mem::replace(&mut mount, cover);
                to_pin = Some((between.collect(), Base { path, descriptor }));
            }
            Access::Overlay | Access::Scratch | Access::Protect | Access::Hide => {}
        }

        let is_overlaid =
            *access == Access::Overlay || outer.is_some_and(|outer| outer.is_overlaid);
        let this = Outer { rule, mounted: Base { path, descriptor: mount }, is_overlaid };
        for (inner, beneath) in subtrees(beneath) {
            self.mount(inner, beneath, Some(&this), tree)?;
        }
        if let Some((parents, covered)) = to_pin {
            pin(&parents, &covered)?;
        }
        // Only now, as the rules beneath it needed mount points made in it.
        if is_stand_in(rule) && !access.is_writable() {
            seal(&this.mounted.descriptor, path)?;
        }
        Ok(())
    }

    /// Makes one rule's mount and puts it in place. `None` means that it needs none.
    fn attach(
        &mut self,
        rule: &Rule,
        outer: Option<&Outer<'_>>,
        original: &Base<'_>,
    ) -> Result<Option<OwnedFd>> {
        let Rule { path, access, target, .. } = rule;
        let expected = Expected::from(target);
        let borders = match access {
            Access::Overlay => overlay::borders(self.spec, &original.open(path, expected)?, path)?,
            _ => Vec::new(),
        };
        let is_rebuilt = !borders.is_empty();
        let mount = match (access, target) {
            _ if needs_writable_mount(rule) => {
                let index = self.writable.iter().rposition(|(tree, _)| same(tree, path));
                self.writable.remove(index.ok_or_else(|| place::changed(path))?).1
            }
            // Some devices work only in place: /dev/ptmx looks for pts beside itself.
            (Access::Write, _) if outer.is_none() => return Ok(None),
            (Access::Protect, Target::InOverlay(Some(text))) => self.store.file(text.as_bytes())?,
            (Access::Protect, Target::InOverlay(None)) => self.store.directory()?,
            (Access::Write | Access::Protect, _) => original.clone_of(path, expected)?,
            (Access::Overlay, _) if !is_rebuilt => {
                overlay::mount(self.spec, &mut self.store, &original.open(path, expected)?, path)?
            }
            (Access::Overlay | Access::Scratch, _) => stand_ins::scratch(path)?,
            (Access::Hide, _) if target.kind() == Kind::Directory => self.store.directory()?,
            (Access::Hide, _) => self.store.file(b"")?,
        };
        if *access == Access::Protect && outer.is_some_and(|outer| outer.is_overlaid) {
            overlay::close_devices(&mount, path)?;
        }
        match outer {
            None => put(&mount, &original.descriptor, path)?,
            Some(Outer { rule: above, mounted, .. }) if is_stand_in(above) => {
                put(
                    &mount,
                    stand_ins::mount_point(mounted, rule).map_err(place::blame_path)?,
                    path,
                )?;
                // Device and inode numbers differ through an overlay, so the host's own path is
                // checked instead. For the other rules, taking their mount from there has done that.
                let is_on_host = !matches!(target, Target::InOverlay(_));
                if above.access == Access::Overlay && access.conceals() && is_on_host {
                    original.open(path, expected)?;
                }
            }
            Some(Outer { mounted, .. }) => put(&mount, mounted.open(path, expected)?, path)?,
        }
        if is_rebuilt {
            let lower = original.open(path, expected)?;
            overlay::rebuild(self.spec, &borders, &mut self.store, &mount, &lower, path)
                .map_err(place::blame_path)?;
        }
        Ok(Some(mount))
    }
}

/// Whether what is mounted for a rule is ours, and not a part of the host's tree.
fn is_stand_in(rule: &Rule) -> bool {
    rule.access.covers() || matches!(rule.target, Target::InOverlay(_))
}

/// Keeps parents from being renamed, which would take a rule's path out from under it. The kernel
/// refuses to rename a directory that has a mount on it anywhere in the namespace. So the pins go
/// in the covered original, and the command meets no new mount and no `EXDEV`.
fn pin(parents: &BTreeSet<&Path>, original: &Base<'_>) -> Result<()> {
    let mut first: Option<OwnedFd> = None;
    // A pin covers what lies beneath it, so the deepest go first.
    for path in parents.iter().rev() {
        let target = original.open(path, Expected::Kind(Kind::Directory))?;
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
    let listing = fs::openat(proc, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let is_process = |name: &str| name.bytes().all(|byte| byte.is_ascii_digit());
    for name in listing.and_then(|all| procfs::names(&all, false, is_process)).step("list /proc")? {
        // Only the kernel names these, so a path is as safe as a descriptor, and takes one call.
        let path = format!("/proc/{name}");
        mount_bind_recursive(&path, &path).step(format_args!("mount over {}", quote(&path)))?;
    }
    Ok(())
}

fn seal(mount: &OwnedFd, path: &Path) -> Result<()> {
    change_mount(mount, c"", Change::ReadOnly)
        .step(format_args!("make the mount at {} read-only", quote(path)))
}
