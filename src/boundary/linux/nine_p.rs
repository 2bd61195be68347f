//! Keeping Landlock's grants alive on 9p.
//!
//! A rule belongs to an inode, and 9p makes a new one for a file that nothing holds open. So the
//! command inherits a descriptor of each grant there. In the modes with mounts, each
//! grant's mount holds its inode.

use std::cell::OnceCell;
use std::os::fd::OwnedFd;

use rustix::fs;

use super::descriptors::hand_over;
use crate::boundary::mount_table;

#[derive(Default)]
pub(super) struct NineP {
    /// The device numbers of the 9p mounts, as the mount table writes them.
    devices: OnceCell<Vec<String>>,
}

impl NineP {
    pub(super) fn keep_open(&self, granted: OwnedFd) -> rustix::io::Result<()> {
        let device = fs::fstat(&granted)?.st_dev;
        // Like any file system without a disk, 9p has the major number 0.
        let is_on_9p = fs::major(device) == 0
            && self.devices.get_or_init(list).contains(&format!("0:{}", fs::minor(device)));
        if is_on_9p { hand_over(granted) } else { Ok(()) }
    }
}

/// `statfs` gives the type of the server's own file system, so only the mount table can tell. If
/// the table cannot be read, a grant on 9p refuses writes.
fn list() -> Vec<String> {
    let table = mount_table::read().unwrap_or_default();
    let mounts = mount_table::parse(&table).filter(|mount| mount.file_system == b"9p");
    mounts.map(|mount| String::from_utf8_lossy(mount.device).into_owned()).collect()
}
