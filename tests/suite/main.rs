//! The integration tests, with a module for each subject. `cargo test --test suite rules::` runs one.
//!
//! Each module says at its top which platforms it is for. All tests share one process, so a test
//! must not change that process's environment, working directory, umask, limits or signals.
//!
//! A module that uses snapshots, the resident processes or `--explain` needs the feature `complete`.

#[cfg(unix)]
mod common;

#[cfg(feature = "complete")]
mod admission;
#[cfg(feature = "complete")]
mod advice;
#[cfg(feature = "complete")]
mod advice_for_hosts;
#[cfg(feature = "complete")]
mod agent_lines;
#[cfg(feature = "complete")]
mod agents;
mod boundary;
mod btrfs;
mod ci_recipes;
mod command_line;
#[cfg(feature = "complete")]
mod completions;
mod daily;
#[cfg(feature = "complete")]
mod docs;
#[cfg(feature = "complete")]
mod explain;
mod faults;
mod git_configuration;
mod git_layouts;
mod guarantees;
mod hard_links;
mod hazards;
mod hidings;
mod homes;
mod hosts;
#[cfg(feature = "complete")]
mod inspection;
mod layout;
#[cfg(feature = "complete")]
mod leftovers;
#[cfg(feature = "complete")]
mod library;
mod loosening;
#[cfg(feature = "complete")]
mod macos;
mod macos_presets;
mod nested_query;
mod no_harm;
mod outcomes;
mod overlay;
#[cfg(feature = "complete")]
mod own_presets;
#[cfg(feature = "complete")]
mod parity;
mod patterns;
#[cfg(feature = "complete")]
mod policy;
#[cfg(feature = "complete")]
mod presets;
mod property;
mod rules;
#[cfg(not(feature = "complete"))]
mod sandbox_alone;
mod seccomp;
#[cfg(feature = "complete")]
mod snapshot;
mod stress;
#[cfg(feature = "complete")]
mod surroundings;
#[cfg(feature = "complete")]
mod terminal;
#[cfg(feature = "complete")]
mod throwaway;
mod tool_presets;
#[cfg(feature = "complete")]
mod undo;
#[cfg(feature = "complete")]
mod variables;
#[cfg(feature = "complete")]
mod watch;
mod windows;
mod work;
