//! Real homes and repositories.
