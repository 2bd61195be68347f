//! What a launch does besides containing. Nothing here enforces a rule, and neither the planner nor
//! the boundary imports any of it. Each extra is a module of its own.

pub(crate) mod check;
pub(crate) mod compat;
#[cfg(target_os = "linux")]
pub(crate) mod explain;
pub(crate) mod hazards;
#[cfg(target_os = "linux")]
pub(crate) mod resident;
#[cfg(unix)]
pub(crate) mod review;
pub(crate) mod snapshot;
#[cfg(target_os = "linux")]
pub(crate) mod watch;
