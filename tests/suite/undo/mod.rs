//! diff, undo, snapshots and prune.
