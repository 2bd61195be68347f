//! What stays read-only beneath the overlay of the `throwaway` preset.
//!
//! An overlay must not turn a refusal into a loss: a commit or a moved file that lands in one looks
//! done and is gone. So the home directory takes writes only where tools keep their state, which
//! is in dot-entries, in new entries and in `~/go`.

use std::fs;
use std::path::Path;

use super::{Gatherer, git, look, unless_absent};
use crate::boundary::{Access, Kind};
use crate::paths::within;
use crate::plan::candidate::{Claim, Lookup, Scope};
use crate::policy::{Need, Origin};

pub(in crate::plan) fn gather(host: &mut Gatherer, origin: &Origin, repository: &git::Facts) {
    let claim = |need: Need, scope: Scope| Claim {
        access: Access::Protect,
        origin: origin.clone(),
        need,
        scope,
    };
    let required = claim(Need::Required, Scope::Overlaid);
    let home = host.home.clone().and_then(|home| host.find(&home, &required)).map(|home| home.path);
    // Protecting what holds the home directory would take the overlay itself away.
    let holds_home = |path: &Path| home.as_ref().is_some_and(|home| within(home, path));
    let work_tree = repository.work_tree.iter().filter(|tree| !holds_home(tree));
    for path in repository.directories.iter().chain(work_tree) {
        host.add_if_present(path, &claim(Need::Required, Scope::PrivateUnlessUserConceals));
    }
    let Some(home) = &home else { return };
    // Before modules, Go had people keep their checkouts here.
    host.add_if_present(&home.join("go/src"), &required);

    let entries = unless_absent(fs::read_dir(home).and_then(Iterator::collect));
    let entries: Vec<fs::DirEntry> =
        host.or_fail(entries, home, &required).flatten().unwrap_or_default();
    for (name, path) in entries.iter().map(|entry| (entry.file_name(), entry.path())) {
        if name.as_encoded_bytes().starts_with(b".") || name == "go" {
            continue;
        }
        // What cannot be looked up is typically a dead mount, which takes no writes either.
        let wanted = claim(Need::Wanted, Scope::Overlaid);
        let Some((object, _)) = host.or_fail(unless_absent(look(&path)), &path, &wanted).flatten()
        else {
            continue;
        };
        // ~/bin often leads to where tools install programs. Any other link leads to a person's files.
        // A further link that a run could have made must not show the host's sockets.
        if object.kind == Kind::Symlink
            && name != "bin"
            && let Some(target) = host.find(&path, &wanted)
            && !holds_home(&target.path)
            && !target.links.iter().any(|link| link.path != path && host.is_exposed(&link.path))
        {
            host.add_if_present(&path, &required);
        }
        host.push(path, required.clone(), Lookup::Found(object), Vec::new());
    }
}
