//! Under `throwaway`, the repositories of jj and Mercurial that lie outside the root. In an overlay
//! a commit would succeed and vanish, so they stay read-only.

use std::path::{Path, PathBuf};

use super::collector::{Collector, Restriction};
use crate::host::file;
use crate::host::git::layout::line;
use crate::paths::within;
use crate::plan::Advice;
use crate::plan::candidate::Scope;
use crate::policy::{Need, Origin};
use crate::text::quote;

pub(super) fn add(out: &mut Collector<'_>, throwaway: &Origin) {
    let (site, rule) = (out.site, Restriction::protect(throwaway, Need::Wanted, Scope::DISCARDED));
    let is_top = |tree: &&Path| [".git", ".jj", ".hg"].iter().any(|name| tree.join(name).exists());
    let Some(top) = site.root.ancestors().find(is_top) else { return };
    let (jj, hg) = (top.join(".jj"), top.join(".hg"));
    let jj_repository = named_in(&jj.join("repo")).unwrap_or(jj.join("repo"));
    let jj_objects = named_in(&jj_repository.join("store/git_target"));

    // A run can write these pointers, so each directory must hold what its kind of repository does.
    for (program, directory, proof) in [
        ("jj", Some(jj), "working_copy"),
        ("jj", Some(jj_repository), "op_store"),
        ("jj", jj_objects, "HEAD"),
        ("hg", named_in(&hg.join("sharedpath")), "requires"),
        ("hg", Some(hg), "requires"),
    ] {
        let Some(directory) = directory.filter(|path| path.join(proof).exists()) else { continue };
        let Some(found) = out.find(&directory, &rule) else { continue };
        if within(&found.path, &site.root) {
            continue;
        }
        out.add_if_present(&directory, &rule);
        let warning = format!(
            "{program} cannot commit, because {0} is read-only; add --write {0}",
            quote(&found.path)
        );
        out.remarks.advice.push(Advice::IfProtected {
            path: found.path,
            by: throwaway.to_string(),
            warning,
        });
    }
    // The root is a subdirectory. The rest of its work tree stays read-only, as git's does.
    if top != site.root && !site.holds_home(top) && !top.join(".git").exists() {
        out.add_if_present(top, &rule);
    }
}

/// The path in a file of one line. A relative path starts at the file's directory.
fn named_in(pointer: &Path) -> Option<PathBuf> {
    let named = line(&file::read(pointer, 8192).ok()??)?;
    Some(pointer.parent()?.join(named))
}
