//! Everything that can only take away: the user's other rules, git's hooks, the parts of
//! `throwaway`, the snapshot store and the policy files themselves.

mod caches;
mod collector;
mod defaults;
mod git;
mod jj_and_hg;
mod mounts;
mod patterns;
mod policy_files;
mod requests;
mod shown;
#[cfg(unix)]
pub(crate) mod ssh;
mod store;
mod throwaway;
mod work_trees;

use std::path::PathBuf;

use self::collector::Collector;
pub(super) use self::collector::Remarks;
pub(super) use self::git::missing_hooks;
use super::candidate::Candidate;
use super::grants::Grants;
use super::projects::Project;
use super::site::Site;
use crate::boundary::{Creation, Enforcer, Isolation};
use crate::error::Result;
use crate::host::git::discovery::Repository;
use crate::policy::{Computed, Request, Selection};

/// What the restrictions depend on. The grants are complete by now.
pub(super) struct Inputs<'a> {
    pub(super) site: &'a Site,
    pub(super) grants: &'a Grants,
    pub(super) selection: &'a Selection<'a>,
    pub(super) projects: &'a [Project<'a>],
    pub(super) repository: &'a Repository,
    pub(super) enforcer: Enforcer,
}

pub(super) struct Restrictions {
    pub(super) candidates: Vec<Candidate>,
    /// The host's mount points beneath overlays.
    pub(super) host_mounts: Vec<PathBuf>,
    /// The directory for snapshots, and how to make it if it is absent.
    pub(super) store: Option<(PathBuf, Option<Creation>)>,
    pub(super) remarks: Remarks,
}

impl Inputs<'_> {
    pub(super) fn restrictions(
        &self,
        requests: Vec<Request>,
        isolate: &[Isolation],
        cover_proc: bool,
    ) -> Result<Restrictions> {
        let Self { site, grants, selection, repository, enforcer, .. } = *self;
        let throwaway = selection.preset_with(Computed::OwnFilesReadOnly);
        let mut out = Collector::new(site, grants);

        if requests.iter().any(|request| request.access.conceals() && request.origin.is_users()) {
            store::hide_default(&mut out);
        }
        requests::add(&mut out, requests)?;
        let mut candidates = out.end_round();

        let trees = git::add(&mut out, selection, repository);
        policy_files::guard(&mut out, self)?;
        defaults::add(&mut out, enforcer, isolate);
        if let Some(origin) = throwaway {
            throwaway::add(&mut out, &candidates, origin, repository);
            jj_and_hg::add(&mut out, origin);
        }
        let store = match selection.snapshot()? {
            Some((path, origin)) => Some(store::add(&mut out, &path, origin, enforcer)?),
            None => None,
        };
        candidates.extend(out.end_round());

        // The last round depends on what the earlier ones have overlaid or put out of sight.
        let host_mounts = mounts::add(&mut out, &candidates, enforcer, cover_proc)?;
        work_trees::add(&mut out, &candidates, &trees, throwaway, isolate);
        if let Some(origin) = selection.preset_with(Computed::GitDirectory) {
            work_trees::protect_in_git_directory(&mut out, &trees, origin);
        }
        shown::add_links(&mut out, &candidates);
        if let Some(origin) = throwaway {
            shown::add_named_by_environment(&mut out, &candidates, origin, isolate);
        }
        candidates.extend(out.end_round());
        Ok(Restrictions { candidates, host_mounts, store, remarks: out.remarks })
    }

    /// For a project that opted out: no rule applies, but the policy files must still be trustworthy.
    pub(super) fn check_policy_files(&self) -> Result<Vec<String>> {
        let mut out = Collector::new(self.site, self.grants);
        policy_files::guard(&mut out, self).map(|()| out.remarks.warnings)
    }
}
