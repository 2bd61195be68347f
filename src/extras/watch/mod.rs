//! Staying with a command: checkpoints, rules that the host displaces, and the report at the end.
