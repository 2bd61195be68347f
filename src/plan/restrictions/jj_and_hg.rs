//! Under `throwaway`, the repositories of jj and Mercurial that lie outside the root. In an overlay
//! a commit would succeed and vanish, so they stay read-only.

use std::path::{Path, PathBuf};

use super::collector::{Collector, Restriction};
use crate::host::git::layout::line;
use crate::host::{file, look, unless_absent};
use crate::paths::within;
use crate::plan::Advice;
use crate::plan::candidate::Scope;
use crate::policy::{Need, Origin};
use crate::text::quote;

/// What git, jj and Mercurial keep at the top of a work tree.
pub(super) const REPOSITORY_NAMES: [&str; 3] = [".git", ".jj", ".hg"];

pub(super) fn add(out: &mut Collector<'_>, throwaway: &Origin) {
    let (site, rule) = (out.site, Restriction::protect(throwaway, Need::Wanted, Scope::DISCARDED));
    let Some(top) = site
        .root
        .ancestors()
        .find(|tree| REPOSITORY_NAMES.iter().any(|name| exists(out, &tree.join(name), &rule)))
    else {
        return;
    };
    let (jj, hg) = (top.join(".jj"), top.join(".hg"));
    let jj_repository = named_in(out, &jj.join("repo"), &rule).unwrap_or(jj.join("repo"));
    let jj_objects = named_in(out, &jj_repository.join("store/git_target"), &rule);
    let hg_shared = named_in(out, &hg.join("sharedpath"), &rule);

    // A run can write these pointers, so a directory counts only if it has an entry that such a
    // repository always has.
    for (program, directory, usual_entry) in [
        ("jj", Some(jj), "working_copy"),
        ("jj", Some(jj_repository), "op_store"),
        ("jj", jj_objects, "HEAD"),
        ("hg", hg_shared, "requires"),
        ("hg", Some(hg), "requires"),
    ] {
        let Some(directory) = directory.filter(|path| exists(out, &path.join(usual_entry), &rule))
        else {
            continue;
        };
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
    if top != site.root && !site.holds_home(top) && !exists(out, &top.join(".git"), &rule) {
        out.add_if_present(top, &rule);
    }
}

/// The path in a file of one line. A relative path starts at the file's directory.
fn named_in(out: &mut Collector<'_>, pointer: &Path, rule: &Restriction) -> Option<PathBuf> {
    let content = out.or_fail(file::read(pointer, 8192), pointer, rule)??;
    Some(pointer.parent()?.join(line(&content)?))
}

fn exists(out: &mut Collector<'_>, path: &Path, rule: &Restriction) -> bool {
    out.or_fail(unless_absent(look(path)), path, rule).flatten().is_some()
}
