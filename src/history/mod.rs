//! Snapshots, and the commands that compare a checkout with one and bring it back.

#[cfg(unix)]
pub(crate) mod review;
pub(crate) mod snapshot;
