//! Environments that are hard-linked to a cache get copies of their own before the command starts.
#![cfg(target_os = "linux")]

use crate::common::*;

const NOTICE: &str = "replaced the hard links";

/// Each kind of environment, with an entry that marks it and the directory of its packages.
const KINDS: [(&str, &str, &str); 7] = [
    (".venv", "pyvenv.cfg", "lib/python3.13/site-packages"),
    ("apps/api/.venv", "pyvenv.cfg", "lib/python3.13/site-packages"),
    ("tools/python", "pyvenv.cfg", "lib/python3.13/site-packages"),
    ("apps/web/node_modules", ".modules.yaml", ".pnpm"),
    ("node_modules", ".package-lock.json", "@scope"),
    ("node_modules", ".package-lock.json", "outer/node_modules"),
    ("apps/api/.pixi/envs/default", "conda-meta", "lib/python3.13/site-packages"),
];

/// Makes an environment that is large and old enough for a stamp. It has no hard link yet.
fn create(f: &Fixture, (environment, marker, packages): (&str, &str, &str)) {
    f.ok(&format!(
        "mkdir -p {environment}/{packages}/old; cd {environment}; touch {marker}
         cd {packages}/old; seq 60 | xargs touch; find $R -type d -exec touch -d yesterday {{}} +"
    ));
}

/// Installs a package as a hard link to `$O/file`, and gives the path of that link.
fn install(f: &Fixture, (environment, _, packages): (&str, &str, &str)) -> String {
    let package = format!("{environment}/{packages}/new");
    f.ok(&format!("mkdir {package}; ln $O/file {package}/module"));
    package + "/module"
}

fn linked_venv(f: &Fixture) -> String {
    create(f, KINDS[0]);
    install(f, KINDS[0])
}

fn links(f: &Fixture, path: &str) -> String {
    f.ok(&format!("stat -c %h {path}"))
}

#[test]
fn an_edit_after_a_later_install_does_not_reach_the_cache() {
    for kind in KINDS {
        each_user(|f| {
            create(f, kind);
            assert_eq!(f.sh("ib -- true").exits(0, "").err, "");
            assert!(f.path(kind.0).join(".inbounds-stamp").exists(), "{kind:?}");
            let module = install(f, kind);
            let ran = f.sh(&format!("ib -- sh -c 'echo edited >>{module}'")).exits(0, NOTICE);
            assert_eq!(ran.err.lines().count(), 1);
            assert_eq!([f.read(&module), f.read("$O/file")], ["original\nedited", "original"]);
            assert_eq!(f.sh("ib -- true").exits(0, "").err, "");
        });
    }
}

#[test]
fn a_copy_keeps_the_mode_the_owner_and_the_times() {
    each_mode(MODES, |f| {
        let module = linked_venv(f);
        f.ok(&format!("chmod 2551 {module}; ln -s $O .venv/out; ln $O/file $O/dir/twin"));
        if f.is_root() {
            f.ok(&format!("chown 7:8 {module}"));
        }
        let state = format!("stat -c '%a %u:%g %y' {module} $(dirname {module}) .venv");
        let before = f.ok(&state);
        f.sh("ib -- true").exits(0, NOTICE);
        assert_eq!(f.ok(&state), before);
        assert_eq!([links(f, &module), links(f, "$O/file")], ["1", "2"]);
    });
}

#[test]
fn a_copy_has_the_attributes_of_its_original_and_no_others() {
    if !have_programs(&["setfacl"]) {
        return;
    }
    each_user(|f| {
        let module = linked_venv(f);
        let name = "user.origin";
        rustix::fs::setxattr(f.path(&module), name, b"x", rustix::fs::XattrFlags::empty()).unwrap();
        f.ok(&format!("setfacl -dm u:7:rwx $(dirname {module})"));
        let acl = format!("getfacl {module}");
        let before = f.ok(&acl);
        f.sh("ib -- true").exits(0, NOTICE);
        assert_eq!(rustix::fs::getxattr(f.path(&module), name, &mut [0; 8]), Ok(1));
        assert_eq!(f.ok(&acl), before);
    });
}

#[test]
fn links_stay_where_the_command_cannot_write_or_the_user_chose() {
    each_user(|f| {
        let module = linked_venv(f);
        f.ok("find . -type d -exec touch -d yesterday {} +");
        let mut spared =
            vec!["--protect .", "--protect .venv", "--write .venv", "--hide .venv/lib"];
        spared.extend(["--write .venv/lib", "--protect-glob '**/module'"]);
        spared.extend(kernel_has_overlays().then_some("--overlay ."));
        for flags in spared {
            let plan = f.json(&format!("ib {flags} --dry-run --json"));
            assert_eq!(plan["copies"].to_string(), "[]", "{flags}");
            assert_eq!(f.sh(&format!("ib {flags} -- true")).exits(0, "").err, "", "{flags}");
        }
        assert!(f.ok("ib --dry-run | grep ^copies").contains("/.venv"));
        assert_eq!(links(f, &module), "2");
        f.sh("ib --protect .venv/pyvenv.cfg -- true").exits(0, NOTICE);
        assert_eq!(links(f, &module), "1");
    });
}

#[test]
fn links_within_the_root_stay_unless_one_name_is_protected() {
    each_user(|f| {
        f.ok("mkdir -p node_modules/local; ln src/main node_modules/local/main");
        assert_eq!(f.sh("ib -- true").exits(0, "").err, "");
        assert_eq!(links(f, "src/main"), "2");
        f.sh("ib --protect src -- sh -c 'echo x >node_modules/local/main'").exits(0, NOTICE);
        assert_eq!(f.read("src/main"), "code");
    });
}

#[test]
fn a_stamp_does_not_outlast_a_linked_copy_and_git_ignores_it() {
    each_user(|f| {
        create(f, KINDS[0]);
        f.git_init();
        f.ok("ib -- true; test -d .venv/.inbounds-stamp; cp -al .venv $O/twin");
        assert_eq!(f.ok("git status --porcelain"), "");
        f.sh("ib -- sh -c 'echo x >.venv/pyvenv.cfg'").exits(0, NOTICE);
        assert_eq!(f.read("$O/twin/pyvenv.cfg"), "");
    });
}

#[test]
#[cfg(feature = "complete")]
fn a_launch_with_a_snapshot_finds_any_depth() {
    each_user(|f| {
        let kind = ("a/b/c/d/e/python", "pyvenv.cfg", "lib");
        create(f, kind);
        let module = install(f, kind);
        f.sh("ib --snapshot $W/saved -- true").exits(0, NOTICE);
        assert_eq!(links(f, &module), "1");
    });
}

#[test]
fn launches_side_by_side_copy_once_and_remove_what_a_killed_one_left() {
    each_user(|f| {
        create(f, KINDS[0]);
        f.ok("cp -al .venv $O/cache; touch .venv/lib/.inbounds-copy-1");
        let script = "for n in 1 2 3 4; do ib -- echo ran & done 2>&1 | cut -c-18 | sort; wait";
        assert_eq!(f.ok(script), "inbounds: replaced\nran\nran\nran\nran");
        assert_eq!(f.ok("find .venv -type f -links +1 -o -name '.inbounds-copy*'"), "");
    });
}

#[test]
fn without_room_the_launch_is_refused_and_the_disk_is_not_filled() {
    as_root(&["landlock"], |f| {
        f.write(
            "$W/script",
            "mount -t tmpfs -o size=1m none $O; cd $O; mkdir -p r/node_modules/m
             head -c 600000 /dev/zero >cached; ln cached r/node_modules/m/file
             inbounds --root $O/r --mode landlock -- echo started || ls -A r/node_modules/m",
        );
        let ran = f.sh("unshare -m sh -e $W/script").exits(0, "free some space, or add --protect");
        assert_eq!(ran.out, "file");
    });
}

#[test]
fn an_install_that_only_nests_a_package_is_noticed() {
    each_user(|f| {
        create(f, ("node_modules", "unmarked", "@scope"));
        f.ok("ib -- true; test -d node_modules/.inbounds-stamp
              mkdir node_modules/@scope/old/node_modules");
        let module = install(f, ("node_modules", "", "@scope/old/node_modules"));
        f.sh(&format!("ib -- sh -c 'echo edited >>{module}'")).exits(0, NOTICE);
        assert_eq!(f.read("$O/file"), "original");
    });
}

#[test]
fn a_stamp_that_spared_a_link_holds_only_under_the_same_rules() {
    for launch in ["ib --protect src", "inbounds --root $R/apps/web"] {
        each_user(|f| {
            f.ok("mkdir -p apps/web/node_modules; ln src/main apps/web/node_modules/main");
            create(f, KINDS[3]);
            f.ok("ib -- true; test -d apps/web/node_modules/.inbounds-stamp");
            f.sh(&format!("{launch} -- sh -c 'echo x >apps/web/node_modules/main'"))
                .exits(0, NOTICE);
            assert_eq!(f.read("src/main"), "code");
        });
    }
}
