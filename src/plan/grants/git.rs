//! The grant of the `git` preset: the root's git directory, where that lies outside the root.

use std::path::Path;

use super::Grants;
use crate::boundary::{Access, Enforcer};
use crate::error::Result;
use crate::host::git::discovery::{DotGit, Repository};
use crate::paths::within;
use crate::plan::Advice;
use crate::plan::site::Site;
use crate::policy::{IfMissing, Need, Origin};
use crate::text::quote;

impl Grants {
    /// Only a git directory that points back to the work tree is granted, because a confined
    /// command may have written the `.git` file.
    pub(super) fn add_git_directory(
        &mut self,
        site: &Site,
        repository: &Repository,
        origin: &Origin,
        enforcer: Enforcer,
    ) -> Result<()> {
        let (name, is_enclosing) = (site.root.join(".git"), repository.top != site.root);
        match &repository.dot_git {
            DotGit::Own(directory) | DotGit::Unconfirmed(directory)
                if within(directory, &site.root) => {}
            DotGit::Own(directory) => {
                if is_enclosing && !self.can_keep(&name, enforcer) && !self.is_named(directory) {
                    let directory = quote(directory);
                    self.warnings.push(format!(
                        "the {origin} grants the enclosing repository, {directory}, and here an \
                         earlier run could have removed the root's own .git; if that is the right \
                         one, add --write {directory}"
                    ));
                }
                self.add(site, directory, IfMissing::Error, origin.clone(), Need::Required)?;
            }
            DotGit::Unconfirmed(directory) if !is_enclosing => {
                let why = format!(
                    "grants nothing, as the git directory that {} names does not point back",
                    quote(&name)
                );
                self.withhold(directory, origin, &why);
            }
            DotGit::Broken if !is_enclosing => self.warnings.push(format!(
                "the {origin} grants nothing, as {} does not lead to a git directory; if the \
                 repository was moved, run git worktree repair there",
                quote(&name)
            )),
            DotGit::Absent | DotGit::Broken | DotGit::Unconfirmed(_) => {}
        }
        if let Some((directory, _)) = &repository.in_environment
            && !within(directory, &site.root)
        {
            self.withhold(directory, origin, "does not grant the git directory that GIT_DIR names");
        }
        Ok(())
    }

    fn withhold(&mut self, directory: &Path, origin: &Origin, why: &str) {
        let warning = format!(
            "the {origin} {why}; if it is this checkout's, add --write {}",
            quote(directory)
        );
        self.advice.push(Advice::UnlessGranted { path: directory.to_owned(), warning });
    }

    /// Whether a run was unable to remove `dot_git`. Only the protection of its hooks keeps it in
    /// place, and a grant inside it can lift that protection.
    fn can_keep(&self, dot_git: &Path, enforcer: Enforcer) -> bool {
        enforcer.obstacle(Access::Protect, true).is_none()
            && !self.candidates.iter().any(|grant| within(&grant.path, dot_git))
    }

    /// Whether another grant holds `directory`. This ignores a grant that goes through a writable
    /// symlink, since a run may have redirected it.
    fn is_named(&self, directory: &Path) -> bool {
        self.iter().any(|grant| {
            within(directory, &grant.path) && !grant.links.iter().any(|link| self.include(link))
        })
    }
}
