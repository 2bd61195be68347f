//! What keeps ordinary programs working inside the boundary. Nothing here widens it.

mod modes;
mod temp;
mod variables;

pub(crate) use self::modes::private_modes;
pub(crate) use self::temp::Temp;
pub(crate) use self::variables::{after_policy, temp_for, variables};
