//! The steps that every Unix takes around its own confinement.

pub(crate) mod child;
pub(crate) mod create;
pub(crate) mod exec;
pub(crate) mod sys;
