//! Any tree comes back from a snapshot exactly, however it changed between the snapshots.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, XattrFlags};

use super::*;

const NAMES: [&[u8]; 14] = [
    b"a",
    b"A",
    b"b",
    b"a b",
    b"-",
    b"?",
    b"%41",
    b"x,y=z",
    b"line\nend\r",
    b"\xff\xfe",
    "é".as_bytes(),
    b"node_modules",
    b"HEAD",
    &[b'n'; 255],
];

/// Sizes around the end of a block, and around the size from which a file is stored in blocks.
const SIZES: [u64; 9] = [0, 1, 7, 4096, 65_536, 262_144, 262_145, 327_680, 400_001];

/// A hole is longer than all the data in a file.
const HOLE: u64 = 4 << 20;

/// A directory and all that is beneath it, in order.
fn paths(top: &Path) -> Vec<PathBuf> {
    let mut all = vec![top.to_owned()];
    if top.symlink_metadata().unwrap().is_dir() {
        all.extend(fs::read_dir(top).unwrap().flat_map(|entry| paths(&entry.unwrap().path())));
    }
    all.sort();
    all
}

fn describe(top: &Path) -> BTreeMap<PathBuf, String> {
    let mut first_names = HashMap::new();
    let entry = |path: PathBuf| {
        let (data, name) = (path.symlink_metadata().unwrap(), path.strip_prefix(top).unwrap());
        let mut text = format!("{:o} {}:{}", data.mode(), data.uid(), data.gid());
        let (mut names, mut value) = ([0; 4096], [0; 4096]);
        let length = rustix::fs::llistxattr(&path, &mut names).unwrap();
        let mut names: Vec<&[u8]> = names[..length].split(|&byte| byte == 0).collect();
        names.sort();
        for name in names.into_iter().filter(|name| !name.is_empty()) {
            let length = rustix::fs::lgetxattr(&path, name, &mut value).unwrap();
            text += &format!(" {}={}", name.escape_ascii(), value[..length].escape_ascii());
        }
        if !data.is_dir() {
            text += &format!(" {}.{} {:?}", data.mtime(), data.mtime_nsec(), path.read_link().ok());
        }
        if data.is_file() {
            let hash = blake3::hash(&fs::read(&path).unwrap());
            let first_name: &PathBuf = first_names.entry(data.ino()).or_insert_with(|| name.into());
            text += &format!(" {hash} {first_name:?}");
            assert!(data.blocks() * 512 < HOLE, "a hole in {path:?} was filled");
        }
        (name.to_owned(), text)
    };
    paths(top).into_iter().map(entry).collect()
}

/// An ACL that gives one more user some rights, as Linux keeps it in an attribute.
fn acl(user: u32, rights: u16) -> Vec<u8> {
    let entries: [(u16, u16, u32); 5] =
        [(1, 7, !0), (2, rights, user), (4, 0, !0), (16, 7, !0), (32, 0, !0)];
    let entry = |(tag, rights, id): (u16, u16, u32)| {
        [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
    };
    [2u32.to_le_bytes().to_vec(), entries.map(entry).concat()].concat()
}

fn change_something(f: &Fixture, random: &mut Random) -> io::Result<()> {
    let all = paths(&f.root);
    let directories: Vec<&PathBuf> =
        all.iter().filter(|it| !it.is_symlink() && it.is_dir()).collect();
    let new = random.pick(&directories).join(OsStr::from_bytes(random.pick::<&[u8]>(&NAMES)));
    let (old, top) = (random.pick(&all), f.root.metadata()?);
    let (data, is_top) = (old.symlink_metadata()?, *old == f.root);
    let write = |file: File, random: &mut Random| {
        let (size, pattern) =
            (*random.pick(&SIZES), [0, random.below(3) as u8, random.below(256) as u8]);
        let bytes = pattern[..1 + random.below(3)].repeat(size as usize);
        file.write_all_at(
            &bytes[..size as usize],
            *random.pick(&[0, 0, 0, 70_000, 70_000, HOLE + 1]),
        )
    };
    let set =
        |name: &str, value: &[u8]| rustix::fs::lsetxattr(old, name, value, XattrFlags::empty());
    match random.below(18) {
        0..3 => fs::create_dir(&new)?,
        3..7 => write(File::create_new(&new)?, random)?,
        7 => symlink(OsStr::from_bytes(random.pick::<&[u8]>(&NAMES)), &new)?,
        8 | 9 if data.is_file() => fs::hard_link(old, &new)?,
        10 if data.is_file() => write(File::options().write(true).open(old)?, random)?,
        11 if data.is_file() => {
            File::options().write(true).open(old)?.set_len(*random.pick(&[3, 300_000, HOLE]))?
        }
        11 if !is_top => fs::rename(old, &new)?,
        12 if !data.is_dir() => fs::remove_file(old)?,
        13 if !data.is_symlink() && !is_top => {
            let (own, special) = if data.is_dir() { (0o500, 0o4000) } else { (0o400, 0o2000) };
            fs::set_permissions(
                old,
                fs::Permissions::from_mode(random.below(special) as u32 | own),
            )?
        }
        14 => {
            let time = Timespec {
                tv_sec: random.below(1 << 31) as i64 - (1 << 29),
                tv_nsec: random.below(1_000_000_000) as _,
            };
            let times = Timestamps { last_access: time, last_modification: time };
            rustix::fs::utimensat(CWD, old, &times, AtFlags::SYMLINK_NOFOLLOW)?
        }
        15 => set(
            random.pick::<&str>(&["user.a", "user.b =,%"]),
            random.pick::<&[u8]>(&[b"", b"-", b"\0\n \xff", &[7; 600]]),
        )?,
        16 => set(
            random.pick::<&str>(&["system.posix_acl_access", "system.posix_acl_default"]),
            &acl(4242, random.below(8) as u16),
        )?,
        17 if f.is_root() && !is_top => {
            lchown(old, Some(random.below(9) as u32), Some(random.below(9) as u32))?
        }
        _ => {}
    }
    // The tests may run as root, while the launches do not.
    if f.is_root() { Ok(()) } else { lchown(&new, Some(top.uid()), Some(top.gid())) }
}

#[test]
fn any_tree_comes_back_exactly() {
    let mut all_seen = String::new();
    for (seed, user) in (1..=4).zip(users().into_iter().cycle()) {
        let (f, mut random) = (&Fixture::new(user, "auto"), Random(seed * 0x9e37_79b9));
        f.ok("rm -r .git");
        let mut saved = Vec::new();
        for changes in [200, 40, 3, 40] {
            // Many changes are impossible, such as a second file of one name.
            (0..changes).for_each(|_| drop(change_something(f, &mut random)));
            if random.below(3) > 0 {
                let_times_settle();
            }
            saved.push((save_with(f, "").0, describe(&f.root)));
        }
        for (snapshot, expected) in saved {
            let found = describe(export(f, &snapshot).as_ref());
            for name in expected.keys().chain(found.keys()) {
                assert_eq!(found.get(name), expected.get(name), "{name:?} with seed {seed}");
            }
            all_seen.extend(expected.into_values());
        }
    }
    for feature in ["user.b", "posix_acl_access", "posix_acl_default", "Some(", " -"] {
        assert!(all_seen.contains(feature), "no tree had {feature}");
    }
}
