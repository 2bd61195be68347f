//! Reading the host, with one reader for each thing. Nothing here decides or changes anything.
//!
//! A confined command may have written whatever is read here, so sizes are bounded and no program
//! of the checkout's is run.

pub(crate) mod accounts;
pub(crate) mod file;
pub(crate) mod git;
pub(crate) mod outer;
pub(crate) mod pattern;
pub(crate) mod permissions;
pub(crate) mod walk;
pub(crate) mod wildcard;

pub(crate) use self::walk::{Found, Resolver, is_absent, look, unless_absent, walk};
