//! The integration tests, with a module for each subject. `cargo test --test suite rules::` runs one.
//!
//! Each module says at its top which platforms it is for. All tests share one process, so a test
//! must not change that process's environment, working directory, umask, limits or signals.

#[cfg(unix)]
mod common;

mod admission;
mod advice;
mod advice_for_hosts;
mod agent_lines;
mod agents;
mod boundary;
mod btrfs;
mod ci_recipes;
mod command_line;
mod completions;
mod daily;
mod docs;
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
mod inspection;
mod layout;
mod leftovers;
mod library;
mod loosening;
mod macos;
mod macos_presets;
mod nested_query;
mod no_harm;
mod outcomes;
mod overlay;
mod own_presets;
mod parity;
mod patterns;
mod policy;
mod presets;
mod property;
mod rules;
mod seccomp;
mod snapshot;
mod stress;
mod surroundings;
mod terminal;
mod throwaway;
mod tool_presets;
mod undo;
mod variables;
mod watch;
mod windows;
mod work;
