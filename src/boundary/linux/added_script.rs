//! Showing the command a script of ours in a read-only directory of the host's.

use std::fs::File;
use std::io::Write;

use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::mount::fsconfig_set_string;

use super::place::{self, Expected, clone, put};
use super::stand_ins::{HANDLE, new_mount};
use super::sys::{Change, change_mount};
use crate::boundary::{AddedScript, Kind};
use crate::error::{Result, Step};
use crate::text::quote;

/// Covers the script's directory with a read-only one of ours, and mounts each entry in that again.
/// git's sample hooks are left out, since each mount takes time.
pub(super) fn mount(AddedScript { path, text }: &AddedScript) -> Result<()> {
    let (Some(directory), Some(own_name)) = (path.parent(), path.file_name()) else {
        return Ok(());
    };
    let action = format_args!("show {} to the command", quote(path));
    let host = place::open(directory, Expected::Kind(Kind::Directory))?;
    let cover = new_mount(c"tmpfs", |it| fsconfig_set_string(it, c"mode", c"755")).step(action)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
    let mut script = File::from(fs::openat(&cover, own_name, flags, Mode::empty()).step(action)?);
    fs::fchmod(&script, Mode::from_raw_mode(0o755)).step(action)?;
    script.write_all(text.as_bytes()).step(action)?;
    drop(script);

    let mut entries = Vec::new();
    for entry in std::fs::read_dir(directory).step(action)? {
        let name = entry.step(action)?.file_name();
        if name != own_name && !name.as_encoded_bytes().ends_with(b".sample") {
            let original = fs::openat(&host, &name, HANDLE, Mode::empty()).step(action)?;
            match place::identify(&original, path)?.kind {
                Kind::Directory => fs::mkdirat(&cover, &name, Mode::empty()),
                _ => fs::mknodat(&cover, &name, FileType::RegularFile, Mode::empty(), 0),
            }
            .step(action)?;
            entries.push((name, clone(original, path)?));
        }
    }
    change_mount(&cover, c"", Change::ReadOnly).step(action)?;
    put(&cover, &host, directory)?;
    for (name, entry) in entries {
        put(&entry, fs::openat(&cover, name, HANDLE, Mode::empty()).step(action)?, path)?;
    }
    Ok(())
}
