//! The caller's home directory: the one in the environment, and the account's.

use std::env;
use std::path::PathBuf;

pub(super) fn from_environment() -> Option<PathBuf> {
    let home = env::var_os(if cfg!(windows) { "USERPROFILE" } else { "HOME" });
    home.map(PathBuf::from).filter(|path| path.is_absolute())
}

/// A static binary cannot load the name service's modules, so it reads the password file. Where
/// the answer decides a refusal, `thorough` also asks getent(1), which knows directory services.
#[cfg(target_os = "linux")]
pub(super) fn of_account(thorough: bool) -> Option<PathBuf> {
    let uid = rustix::process::geteuid().as_raw().to_string();
    let find = |table: Vec<u8>| -> Option<PathBuf> {
        table.split(|&byte| byte == b'\n').find_map(|line| {
            let mut fields = line.split(|&byte| byte == b':');
            (fields.nth(2)? == uid.as_bytes()).then_some(())?;
            Some(crate::text::from_bytes(fields.nth(2)?).into())
        })
    };
    let local = super::paths::read_small("/etc/passwd".as_ref(), 64 << 20).and_then(find);
    let home = local.or_else(|| {
        let mut getent = thorough.then(|| std::process::Command::new("/usr/bin/getent"))?;
        find(getent.args(["passwd", &uid]).env_clear().output().ok()?.stdout)
    });
    home.filter(|path| path.is_absolute())
}

#[cfg(all(unix, not(target_os = "linux")))]
pub(super) fn of_account(_thorough: bool) -> Option<PathBuf> {
    let user = nix::unistd::User::from_uid(nix::unistd::geteuid()).ok()??;
    Some(user.dir).filter(|path| path.is_absolute())
}

#[cfg(not(unix))]
pub(super) fn of_account(_thorough: bool) -> Option<PathBuf> {
    from_environment()
}
