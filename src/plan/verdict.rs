//! Whether the command could write at a path, and why. This informs; only the kernel contains.

use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};

use super::Plan;
use crate::boundary::{Access, Kind, Platform, Rule, Spec};
use crate::error::describe;
use crate::host::outer::{self, OuterAnswer};
use crate::host::{look, walk};
use crate::paths::{self, within};
use crate::policy::variables::ROOT_VARIABLE;

/// The answer of [`Plan::verdict`]. It displays as the reason, in words.
#[derive(Clone, Debug)]
pub struct Verdict<'a> {
    path: PathBuf,
    basis: Basis<'a>,
}

#[derive(Clone, Debug)]
enum Basis<'a> {
    Rule(&'a Rule),
    Outside,
    Device,
    /// A FIFO or device that only a read-only mount guards.
    Stream,
    OptedOut,
    Unresolved(String),
    /// The plan allows it, and a sandbox around the caller answers with this error.
    RefusedByOuter(String),
    /// The plan allows it, and the inbounds around the caller cannot be asked.
    UpToOuter,
}

impl<'a> Verdict<'a> {
    /// Whether the boundary lets a write through. The file's own permissions still apply.
    pub fn is_writable(&self) -> bool {
        match self.basis {
            Basis::Rule(rule) => rule.access.is_writable(),
            Basis::Device | Basis::Stream | Basis::OptedOut => true,
            Basis::Outside | Basis::Unresolved(_) => false,
            Basis::RefusedByOuter(_) | Basis::UpToOuter => false,
        }
    }

    /// False if [`Plan::query`] could not ask the inbounds around the caller. The path then does
    /// not count as writable, though it may be.
    pub fn is_known(&self) -> bool {
        !matches!(self.basis, Basis::UpToOuter)
    }

    /// Whether a grant decides, so that a write changes the host's own file.
    pub(crate) fn is_granted(&self) -> bool {
        self.rule().is_some_and(|rule| rule.access.is_grant())
    }

    /// The path that was judged, with its symlinks resolved.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The rule that decides, if one does.
    pub fn rule(&self) -> Option<&'a Rule> {
        match self.basis {
            Basis::Rule(rule) => Some(rule),
            _ => None,
        }
    }
}

impl Display for Verdict<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.basis {
            Basis::Rule(rule) => rule.fmt(out),
            Basis::Outside => out.write_str("outside the boundary"),
            Basis::Device => out.write_str("a usable device"),
            Basis::Stream => out.write_str("a FIFO or device, which a read-only mount leaves open"),
            Basis::OptedOut => out.write_str("the project has opted out of containment"),
            Basis::Unresolved(why) => write!(out, "it cannot be resolved: {why}"),
            Basis::RefusedByOuter(why) => write!(out, "an outer boundary refuses it: {why}"),
            Basis::UpToOuter => out.write_str(
                "this runs inside another inbounds, and cannot know whether that allows it",
            ),
        }
    }
}

impl Plan {
    /// Whether the command could write at `path`, which need not exist. Symlinks are followed as
    /// the command would follow them, and a relative path is relative to the root. This goes by the
    /// plan alone: see [`query`](Self::query) for a caller that is confined itself.
    ///
    /// ```
    /// # #[cfg(any(target_os = "linux", target_os = "macos"))] {
    /// let root = std::env::current_dir().unwrap();
    /// let plan = inbounds::Policy::new(root).protect("src").resolve().unwrap();
    /// assert!(plan.verdict("notes.txt").is_writable());
    /// assert!(!plan.verdict("src/lib.rs").is_writable());
    /// assert!(!plan.verdict("/etc/passwd").is_writable());
    /// # }
    /// ```
    pub fn verdict(&self, path: impl AsRef<Path>) -> Verdict<'_> {
        let path = path.as_ref();
        let mut as_the_command_sees = |step: &Path| {
            let is_missing = |spec: &Spec| {
                spec.enforcer.platform == Platform::Linux
                    && spec.access_at(step).conceals()
                    && spec.rules_within(step).is_empty()
            };
            if self.spec().is_some_and(is_missing) {
                return Err(io::ErrorKind::NotFound.into());
            }
            look(step)
        };
        let found = paths::anchor(path, &self.root, self.home.as_deref())
            .map_err(io::Error::other)
            .and_then(|path| walk(&path, true, &mut as_the_command_sees));
        match found {
            Ok(found) => self.judge(&found.path, found.object.map(|object| object.kind)),
            Err(cause) => {
                Verdict { path: path.to_owned(), basis: Basis::Unresolved(describe(&cause)) }
            }
        }
    }

    /// The answer of `--query`. It is that of [`verdict`](Self::verdict), unless the caller is
    /// itself inside a sandbox, such as another inbounds, that refuses the write.
    ///
    /// There, and only there, this opens an unnamed file or the file itself for writing, to ask
    /// the kernel. It writes nothing.
    pub fn query(&self, path: impl AsRef<Path>) -> Verdict<'_> {
        let mut verdict = self.verdict(path);
        // Scratch space and overlays take their writes themselves.
        let reaches_host =
            verdict.is_writable() && verdict.rule().is_none_or(|rule| rule.access.is_grant());
        let is_nested = std::env::var_os(ROOT_VARIABLE).is_some();
        if reaches_host && (is_nested || outer::may_be_sandboxed()) {
            match outer::ask(&verdict.path) {
                OuterAnswer::Refuses(cause) => {
                    verdict.basis = Basis::RefusedByOuter(describe(&cause))
                }
                OuterAnswer::Unknown if is_nested => verdict.basis = Basis::UpToOuter,
                OuterAnswer::Unknown | OuterAnswer::Allows => {}
            }
        }
        verdict
    }

    /// As `Spec::judge`, for a plan that may have opted out.
    pub(crate) fn judge(&self, path: &Path, kind: Option<Kind>) -> Verdict<'_> {
        match self.spec() {
            Some(spec) => spec.judge(path, kind),
            None => Verdict { path: path.to_owned(), basis: Basis::OptedOut },
        }
    }
}

impl Spec {
    /// The verdict on a resolved path. `kind` is that of an existing file that is being opened.
    pub(crate) fn judge(&self, path: &Path, kind: Option<Kind>) -> Verdict<'_> {
        let is_open_stream = || {
            let in_writable = self.rules_above(path).any(|rule| rule.access.is_writable());
            let in_overlay = self.rules_above(path).any(|rule| rule.access == Access::Overlay);
            // What is mounted beneath an overlay is mounted with its devices closed.
            kind.is_some_and(|kind| kind == Kind::Fifo || (kind == Kind::Device && !in_overlay))
                && !self.access_at(path).covers()
                && self.enforcer.leaves_streams_open(in_writable)
        };
        let basis = match self.rule_for(path) {
            Some(rule) if rule.access.is_writable() => Basis::Rule(rule),
            _ if kind.is_some() && self.is_usable_device(path) => Basis::Device,
            _ if is_open_stream() => Basis::Stream,
            Some(rule) => Basis::Rule(rule),
            None => Basis::Outside,
        };
        Verdict { path: path.to_owned(), basis }
    }

    fn is_usable_device(&self, path: &Path) -> bool {
        let is_setting = |rest: &Path| {
            !rest.as_os_str().as_encoded_bytes().first().is_some_and(u8::is_ascii_digit)
        };
        self.devices.iter().any(|device| within(path, &device.path))
            && !(self.cover_proc && path.strip_prefix("/proc").is_ok_and(is_setting))
    }
}
