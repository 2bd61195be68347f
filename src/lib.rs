//! Runs a command that can read what its user can read, and write only inside its checkout. The
//! kernel enforces that for the command and everything it starts.
//!
//! Build a [`Policy`], resolve it to a [`Plan`], and spawn [`Command`]s from that:
//!
//! ```
//! # #[cfg(any(target_os = "linux", target_os = "macos"))]
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     inbounds::init();
//!
//!     let work = std::env::temp_dir().join(format!("inbounds-example-{}", std::process::id()));
//!     let root = work.join("checkout");
//!     std::fs::create_dir_all(&root)?;
//!
//!     let plan = inbounds::Policy::new(&root).mode(inbounds::Mode::Auto).resolve()?;
//!     let touch = plan.command("touch").args(["inside", "../outside"]).current_dir(&root);
//!     assert!(!touch.spawn()?.wait()?.success());
//!     assert!(root.join("inside").exists());
//!     assert!(!work.join("outside").exists());
//!     Ok(std::fs::remove_dir_all(work)?)
//! }
//! # #[cfg(not(any(target_os = "linux", target_os = "macos")))]
//! # fn main() {}
//! ```
//!
//! A process with several threads cannot confine itself soundly, so each command starts in a
//! helper that confines itself and then becomes the command. The helper is your own binary if its
//! `main` starts with [`init`], and otherwise the installed `inbounds`, which must be of the same
//! version as the library.
//!
//! After a run with [`Policy::snapshot`], `History` shows what the run changed and takes it back.
//!
//! # The crate
//!
//! Data flows one way: from arguments to a `Policy`, to a `Plan` with its `Spec`, to the kernel.
//! The modules import each other without a cycle, and only `cli` prints. `history`, `supervise` and
//! `explain` are built only with the feature `complete`, which is on by default.
//!
//! | Module | Job |
//! |---|---|
//! | `policy` | What was asked: rules, the JSON format, variables and presets |
//! | `host` | Reading the host: paths, regular files, patterns and git |
//! | `plan` | What will be enforced: the grants, the restrictions, and which of them wins |
//! | `boundary` | A `Spec` and what enforces it: the Linux pipeline, macOS's Seatbelt, a refusal elsewhere |
//! | `launch` | The steps from a `Policy` to `execve`, the helper, and the library's `Command` |
//! | `history` | Snapshots, runs, `diff` and `undo` |
//! | `supervise` | The processes that stay with a command: leftovers, time limits, checkpoints and the report |
//! | `explain` | `--explain` |
//! | `cli` | Arguments and output |
//! | `error`, `paths`, `status`, `text` | Refusals, comparing paths, status lines and quoting |

// Parts of a plan serve only some builds. The complete Linux build is the one that finds dead code.
#![cfg_attr(not(all(target_os = "linux", feature = "complete")), allow(dead_code))]

mod boundary;
mod cli;
mod error;
#[cfg(all(target_os = "linux", feature = "complete"))]
mod explain;
#[cfg(fuzzing)]
pub mod fuzz;
#[cfg(all(unix, feature = "complete"))]
mod history;
mod host;
mod launch;
mod paths;
mod plan;
mod policy;
mod status;
#[cfg(all(target_os = "linux", feature = "complete"))]
mod supervise;
mod text;

pub use boundary::{Access, Isolation, Mode, Rule};
#[doc(hidden)]
pub use cli::main;
pub use error::{Error, ErrorKind};
#[cfg(all(unix, feature = "complete"))]
pub use history::{
    ChangeKind, Diff, FileChange, History, RefChange, Run, Snapshot, SnapshotKind, Undo,
};
pub use launch::command::{Command, Started};
pub use launch::helper::init;
pub use plan::{Plan, Unenforced, Verdict};
pub use policy::Policy;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
