//! What keeps ordinary programs working inside the boundary. Nothing here widens it.

mod environment;
mod modes;
mod temp;

pub(crate) use self::environment::{after_policy, temp_for, variables};
pub(crate) use self::modes::private_modes;
pub(crate) use self::temp::Temp;
