//! The home directories that the host's accounts have on record. `None` means no such account.

use std::io;
use std::path::PathBuf;

#[cfg(target_os = "linux")]
pub(crate) fn home_of_caller() -> io::Result<Option<PathBuf>> {
    const ID_FIELD: usize = 2;
    home_in_database(ID_FIELD, rustix::process::geteuid().as_raw().to_string().as_bytes())
}

#[cfg(target_os = "linux")]
pub(crate) fn home_of(name: &[u8]) -> io::Result<Option<PathBuf>> {
    const NAME_FIELD: usize = 0;
    // No account's name starts with a dash, and getent would take it for an option.
    if name.starts_with(b"-") {
        return Ok(None);
    }
    home_in_database(NAME_FIELD, name)
}

/// A static binary cannot load the name service's modules, so it reads the password file. For an
/// account that is not there it asks getent(1), which knows directory services.
#[cfg(target_os = "linux")]
fn home_in_database(field: usize, key: &[u8]) -> io::Result<Option<PathBuf>> {
    const HOME_FIELD: usize = 5;
    let find = |table: Vec<u8>| -> Option<PathBuf> {
        table.split(|&byte| byte == b'\n').find_map(|line| {
            let nth = |index: usize| line.split(|&byte| byte == b':').nth(index);
            (nth(field)? == key).then_some(())?;
            Some(crate::text::from_bytes(nth(HOME_FIELD)?).into())
        })
    };
    let local = super::file::read("/etc/passwd".as_ref(), 64 << 20);
    let failure = match local.map(|table| table.and_then(find)) {
        Ok(Some(home)) => return Ok(Some(home)),
        outcome => outcome.err(),
    };
    // PATH is not searched, as it could lead into the checkout. The last path is for NixOS.
    for program in ["/usr/bin/getent", "/bin/getent", "/run/current-system/sw/bin/getent"] {
        if let Some(answer) = super::unless_absent(ask_getent(program, key))? {
            return Ok(find(answer));
        }
    }
    failure.map_or(Ok(None), Err)
}

#[cfg(target_os = "linux")]
fn ask_getent(program: &str, key: &[u8]) -> io::Result<Vec<u8>> {
    use std::process::{Command, Stdio};
    const UNKNOWN_ACCOUNT: i32 = 2;
    let mut getent = Command::new(program);
    getent.arg("passwd").arg(crate::text::from_bytes(key));
    getent.env_clear().stdin(Stdio::null()).stderr(Stdio::null());
    let (mut child, mut answer) = (getent.stdout(Stdio::piped()).spawn()?, Vec::new());
    let read =
        child.stdout.take().map(|mut output| io::Read::read_to_end(&mut output, &mut answer));
    // Where SIGCHLD is ignored there is no status to get, so the output alone decides.
    let status = child.wait().ok();
    read.transpose()?;
    match status.filter(|status| !matches!(status.code(), Some(0 | UNKNOWN_ACCOUNT))) {
        Some(status) => Err(io::Error::other(format!("getent failed ({status})"))),
        None => Ok(answer),
    }
}

#[cfg(all(unix, not(target_os = "linux")))]
pub(crate) fn home_of_caller() -> io::Result<Option<PathBuf>> {
    Ok(nix::unistd::User::from_uid(nix::unistd::geteuid())?.map(|user| user.dir))
}

#[cfg(all(unix, not(target_os = "linux")))]
pub(crate) fn home_of(name: &[u8]) -> io::Result<Option<PathBuf>> {
    let name = str::from_utf8(name).map_err(io::Error::other)?;
    Ok(nix::unistd::User::from_name(name)?.map(|user| user.dir))
}

#[cfg(not(unix))]
pub(crate) fn home_of_caller() -> io::Result<Option<PathBuf>> {
    Ok(std::env::var_os("USERPROFILE").map(PathBuf::from))
}

/// Git for Windows finds no account by its name either.
#[cfg(not(unix))]
pub(crate) fn home_of(_: &[u8]) -> io::Result<Option<PathBuf>> {
    Ok(None)
}
