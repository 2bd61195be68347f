//! The library and the command line give the same result.
