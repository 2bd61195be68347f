//! --watch and --timeout.
