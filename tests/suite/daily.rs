//! The short line for daily use.
