//! What keeps ordinary programs working inside the boundary. Nothing here widens it.

mod environment;
mod temp;

pub(crate) use self::environment::{keep_runtime_directory_private, temp_for, variables};
pub(crate) use self::temp::Temp;
