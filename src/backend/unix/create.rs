//! Making what a plan lists. Its paths are resolved, so a symlink on the way was put there since,
//! perhaps by another confined command, and none is followed.

use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use super::sys;
use crate::error::{Error, ErrorKind, Result, describe};
use crate::plan::{Creation, Plan, Unenforced};
use crate::policy::Access;
use crate::text::quote;

/// Makes the paths that rules need. A default whose path cannot be made becomes unenforced.
pub(crate) fn rule_paths(plan: &mut Plan) -> Result<()> {
    for creation in std::mem::take(&mut plan.creations) {
        let Err(cause) = create(&creation) else { continue };
        if !creation.incidental {
            let action = format_args!("create {}", quote(&creation.path));
            return Err(
                Error::os(ErrorKind::Path, &action, cause).and("check its parent directory")
            );
        }
        for rule in plan.rules.extract_if(.., |rule| rule.path == creation.path) {
            let (path, access, origin) = (rule.path, rule.access, rule.origin);
            plan.unenforced.push(Unenforced { path, access, origin, reason: reason(&cause) });
        }
    }
    Ok(())
}

/// Makes the temporary directory, and points this process's environment to it.
pub(crate) fn temp(plan: &mut Plan) {
    let temp = plan.temp(|name| env::var_os(name));
    for creation in &temp.creations {
        if let Err(cause) = create(creation) {
            let (path, origin) = (creation.path.clone(), "default".to_owned());
            let access = Access::Write;
            return plan.unenforced.push(Unenforced {
                path,
                access,
                origin,
                reason: reason(&cause),
            });
        }
    }
    for (name, value) in &temp.variables {
        sys::set_variable(name.as_ref(), Some(value.as_os_str()));
    }
}

fn reason(cause: &io::Error) -> String {
    format!("it cannot be created: {}", describe(cause))
}

fn create(creation: &Creation) -> io::Result<()> {
    let Creation { path, content, mode, incidental } = creation;
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    let (parent, mode) = (directory(parent)?, Mode::from_bits_truncate(fs::RawMode::from(*mode)));
    let flags = OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let made = match content {
        Some(_) => {
            fs::openat(&parent, name, flags | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode)
        }
        None => fs::mkdirat(&parent, name, mode)
            .and_then(|()| fs::openat(&parent, name, flags | OFlags::DIRECTORY, Mode::empty())),
    };
    let made = match made {
        Err(Errno::EXIST) if content.is_some() => return Ok(()),
        Err(Errno::EXIST) => return Ok(fs::openat(&parent, name, SEARCH, Mode::empty()).map(drop)?),
        made => made?,
    };
    // Some file systems have no owners or modes, and the umask can only have narrowed the mode.
    let _ = fs::fchmod(&made, mode);
    if *incidental && rustix::process::geteuid().is_root() {
        let owner = fs::fstat(&parent)?;
        let _ =
            fs::fchown(&made, Some(Uid::from_raw(owner.st_uid)), Some(Gid::from_raw(owner.st_gid)));
    }
    content.as_ref().map_or(Ok(()), |text| File::from(made).write_all(text.as_bytes()))
}

/// Opens a directory in order to look inside, on Linux without needing to read it.
const SEARCH: OFlags = {
    let flags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
    #[cfg(target_os = "linux")]
    let flags = flags.union(OFlags::PATH);
    flags
};

/// Opens a directory, making it and its parents as needed.
fn directory(path: &Path) -> io::Result<OwnedFd> {
    #[cfg(target_os = "linux")]
    if let Ok(existing) =
        fs::openat2(fs::CWD, path, SEARCH, Mode::empty(), fs::ResolveFlags::NO_SYMLINKS)
    {
        return Ok(existing);
    }
    let mut current = fs::open("/", SEARCH, Mode::empty())?;
    for name in path.iter().skip(1) {
        current = match fs::openat(&current, name, SEARCH, Mode::empty()) {
            Err(Errno::NOENT) => match fs::mkdirat(&current, name, Mode::RWXU) {
                Ok(()) | Err(Errno::EXIST) => fs::openat(&current, name, SEARCH, Mode::empty())?,
                Err(cause) => return Err(cause.into()),
            },
            opened => opened?,
        };
    }
    Ok(current)
}
