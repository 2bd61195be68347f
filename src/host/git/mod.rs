//! Git's files, read without running git.

pub(crate) mod config;
pub(crate) mod discovery;
pub(crate) mod index;
pub(crate) mod layout;
