//! A plan as a Seatbelt profile. The last matching rule wins, and a plan lists each rule before
//! those beneath it, so the plan's own order makes the deepest rule win.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::boundary::{Access, Isolation, Kind, Spec};
use crate::paths::within;

/// No path appears in the text. Each is a parameter, so none can be read as the profile's code.
#[derive(Debug, Default)]
pub(super) struct Profile {
    pub(super) text: String,
    /// The values of `P0`, `P1` and so on.
    pub(super) parameters: Vec<PathBuf>,
}

impl Profile {
    pub(super) fn new(spec: &Spec) -> Self {
        Self::with_outputs(spec, &[])
    }

    /// `outputs` are the files that standard output and standard error write to. Seatbelt is
    /// reported to check `/dev/stdout` under that file's path, so the file has to be writable.
    pub(super) fn with_outputs(spec: &Spec, outputs: &[PathBuf]) -> Self {
        let mut profile = Self::default();
        profile.line("(version 1)\n(allow default)\n(deny file-write*)");
        // A launchd job would run outside the sandbox.
        profile.line("(deny file-mount file-unmount job-creation)");
        // The preferences daemon would write its files for the command.
        profile.line("(deny user-preference-write)");
        // F_MAKECOMPRESSED and F_TRANSFEREXTENTS change a file through a read-only descriptor.
        profile.line("(deny system-fcntl (fcntl-command 80 110))");
        // A set-user-ID program cannot run in a sandbox. This one starts no other, and only reports.
        profile.line(r#"(allow process-exec (with no-sandbox) (literal "/bin/ps"))"#);
        if spec.isolate.contains(&Isolation::Network) {
            // There is one loopback, the host's, so it goes too. Name look-ups use a socket.
            profile.line("(deny network*)\n(allow network-bind (local unix-socket))");
            profile.line("(allow network-inbound (local unix-socket))");
            profile.line("(allow network-outbound (remote unix-socket))");
        }
        for device in &spec.devices {
            let place = profile.tree(&device.path, device.object.kind);
            profile.line(&format!("(allow file-write-data {place})"));
        }
        // These come before the rules, so a protected or hidden file stays as it is.
        for output in outputs {
            let place = profile.tree(output, Kind::File);
            profile.line(&format!("(allow file-write-data {place})"));
        }
        profile.line(r#"(allow file-write* (regex #"^/dev/ttys[0-9]+$"))"#);

        let (mut pinned, mut passable): (BTreeSet<&Path>, BTreeSet<&Path>) = Default::default();
        for rule in &spec.rules {
            let place = profile.tree(&rule.path, rule.target.kind());
            let outer = rule.path.parent().and_then(|parent| spec.rule_for(parent));
            let is_in_hidden = outer.is_some_and(|outer| outer.access == Access::Hide);
            let verb = |allowed: bool| if allowed { "allow" } else { "deny" };
            profile.line(&format!("({} file-write* {place})", verb(rule.access.is_grant())));
            if rule.access == Access::Hide || is_in_hidden {
                let (verb, sockets) = (verb(is_in_hidden), place.replace("literal", "subpath"));
                profile.line(&format!("({verb} file-read* {place})"));
                profile.line(&format!("({verb} network-outbound (remote unix-socket {sockets}))"));
            }
            let parents = rule.path.ancestors().skip(1);
            let parents =
                parents.take_while(|parent| outer.is_some_and(|outer| within(parent, &outer.path)));
            if is_in_hidden {
                passable.extend(parents)
            } else {
                pinned.extend(parents)
            }
            // Renaming a grant would let a symlink take its place.
            if rule.access.is_grant() {
                pinned.insert(&rule.path);
            }
        }
        for (paths, rule) in
            [(passable, "allow file-read-metadata"), (pinned, "deny file-write-unlink")]
        {
            for path in paths {
                let place = profile.tree(path, Kind::File);
                profile.line(&format!("({rule} {place})"));
            }
        }
        if spec.isolate.contains(&Isolation::Network) {
            profile.line(r#"(deny network-outbound (literal "/private/var/run/mDNSResponder"))"#);
        }
        profile
    }

    /// The arguments of `sandbox-exec`, up to the command.
    pub(super) fn arguments(&self) -> Vec<OsString> {
        let mut arguments: Vec<OsString> = vec!["-p".into(), self.text.clone().into()];
        for (index, path) in self.parameters.iter().enumerate() {
            let mut definition = OsString::from(format!("P{index}="));
            definition.push(path);
            arguments.extend(["-D".into(), definition]);
        }
        arguments.push("--".into());
        arguments
    }

    fn line(&mut self, text: &str) {
        self.text.push_str(text);
        self.text.push('\n');
    }

    /// A filter for a directory and all beneath it, or for anything else alone.
    fn tree(&mut self, path: &Path, kind: Kind) -> String {
        self.parameters.push(path.to_owned());
        let filter = if kind == Kind::Directory { "subpath" } else { "literal" };
        format!("({filter} (param \"P{}\"))", self.parameters.len() - 1)
    }
}
