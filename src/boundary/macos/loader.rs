//! Carrying the dynamic loader's variables past `sandbox-exec`. macOS removes them from the
//! environment of its own programs, so they travel to the second stage as arguments.

use std::ffi::{OsStr, OsString};

/// It follows the last name and value. No variable that is carried has this name.
const END: &str = "--";

pub(super) fn is_loader_variable(name: &OsStr) -> bool {
    let bytes = name.as_encoded_bytes();
    (bytes.starts_with(b"DYLD_") && !bytes.contains(&b'=')) || name == "LD_LIBRARY_PATH"
}

/// Each name and its value, and then the command.
pub(super) fn pack(variables: &[(OsString, OsString)], command: &[OsString]) -> Vec<OsString> {
    let pairs = variables.iter().flat_map(|(name, value)| [name.clone(), value.clone()]);
    pairs.chain([END.into()]).chain(command.iter().cloned()).collect()
}

/// The reverse of `pack`: calls `set` for each variable, and gives the command. It gives nothing
/// for words that `pack` did not make.
pub(super) fn unpack(
    mut words: &[OsString],
    mut set: impl FnMut(&OsStr, &OsStr),
) -> Option<&[OsString]> {
    loop {
        match words {
            [end, command @ ..] if end == END => return Some(command),
            [name, value, rest @ ..] if is_loader_variable(name) => {
                set(name, value);
                words = rest;
            }
            _ => return None,
        }
    }
}
