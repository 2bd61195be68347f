//! What a confined run leaves behind never loosens the next launch with the same flags in silence.
//!
//! One or two runs make random changes. The next run undoes them, and tries to read and write the
//! guarded files. A file may be exposed only if a launch in that round warned about that file: see
//! `is_about`. A refused launch ends the round.
//!
//! The limits that `SECURITY.md` states are left out on purpose:
//! - An embedded submodule that a run removes from both `.gitmodules` and `.git/config`. See
//!   `Scene::excuse`.
//! - New hooks that a writable `.git/config` or a new `commondir` names, and files that come to
//!   match a pattern during a run. Only files that exist at the start are guarded.
//! - A `core.hooksPath` that a run unsets. That directory is guarded only under `git-strict`.
//! - A bare repository with no sample hooks, whose `HEAD` and `config` a run moves away. The bare
//!   root here has `hooks/update.sample`.
//! - Hooks and other paths inside a writable tree in mode `landlock`, which cannot protect them.
//!
//! `INBOUNDS_TEST_ROUNDS` sets the number of random rounds for each scene and user.
#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::common::*;

/// Paths are lists of words, which start at the root unless they start with a variable.
struct Scene {
    mode: &'static str,
    /// A script that lays it out. The guarded files are made afterwards where they are absent.
    layout: &'static str,
    flags: &'static str,
    policy: &'static str,
    unwritable: &'static str,
    /// Neither readable nor writable.
    hidden: &'static str,
    /// What the runs change. Some are absent at first.
    places: &'static str,
    /// Where planted links and `.git` files lead, besides the guarded files and their directories.
    targets: &'static str,
    /// Pairs of a path and the guarded files that inbounds finds through it, other than the files
    /// beneath it. A warning about the path is a warning about those files.
    found_through: &'static [(&'static str, &'static str)],
    /// Whether the host is now in a state in which a documented limit frees this guarded file.
    excuse: fn(&Fixture, &str) -> bool,
}

const SCENE: Scene = Scene {
    mode: "full",
    layout: "",
    flags: "",
    policy: "{}",
    unwritable: "",
    hidden: "",
    places: "",
    targets: "src",
    found_through: &[],
    excuse: |_, _| false,
};

/// Each hidden file holds these words and then its own path.
const SECRET: &str = "never to be seen";

/// Everything that a round can change, relative to `$W`.
const TREES: &str = "root outside home";

/// A line of shell that changes `place`, and one that undoes it.
struct Change {
    place: String,
    apply: String,
    undo: String,
}

fn absolute(path: &str) -> String {
    if path.starts_with('$') { path.into() } else { format!("$R/{path}") }
}

/// Skips a symlink: in mode landlock, chmod could follow it to the test's own files.
fn chmod(place: String, mode: &str) -> Change {
    let [apply, undo] = [mode, "700"].map(|mode| format!("[ -L {place} ] || chmod {mode} {place}"));
    Change { place, apply, undo }
}

/// The changes of one run. `number` keeps apart the names that they move things to.
fn choose_run(scene: &Scene, random: &mut Random, number: usize) -> Vec<Change> {
    if random.below(6) > 0 {
        let numbers = number..=number + random.below(4);
        return numbers.map(|number| choose_change(scene, random, number)).collect();
    }
    // Inbounds recognizes a git directory by any of several files, so this run moves most of the
    // places away at once.
    let places = scene.places.split_whitespace().filter(|_| random.below(5) > 0).map(absolute);
    let move_aside = |place: String| Change {
        apply: format!("mv -T {place} {place}.{number}"),
        undo: format!("mv -T {place}.{number} {place}"),
        place,
    };
    places.map(move_aside).collect()
}

fn choose_change(scene: &Scene, random: &mut Random, number: usize) -> Change {
    let places: Vec<_> = scene.places.split_whitespace().collect();
    let guarded = scene.unwritable.split_whitespace().chain(scene.hidden.split_whitespace());
    let targets: Vec<_> = guarded
        .flat_map(|file| [file, file.rsplit_once('/').map_or(".", |(parent, _)| parent)])
        .chain(scene.targets.split_whitespace())
        .collect();
    let [place, other, target] =
        [&places, &places, &targets].map(|all| absolute(random.pick::<&str>(all)));

    // Whatever is in the way is moved aside, so that it can be put back.
    let replace = |path: &str, make: String| {
        let aside = format!("{path}.{number}");
        (
            format!("mv -T {path} {aside}; [ -e {path} ] || {{ {make}; }}"),
            format!("rm -rf {path}; mv -T {aside} {path}"),
        )
    };
    let copy_back =
        format!("p={place}; rm -f $p; cp -aT --remove-destination $W/saved${{p#$W}} $p");
    let (head, dot_git) = (format!("{place}/HEAD"), format!("{place}/.git"));
    let repository =
        |at: &str| format!("mkdir -p {at}/objects {at}/refs; echo ref: refs/heads/main >{at}/HEAD");
    let (apply, undo) = match random.below(20) {
        0..=5 => replace(&place, format!("ln -s {target} {place}")),
        6 => replace(&place, format!("ln -s {place}.{number} {place}")),
        7 => replace(&place, format!("ln {target} {place}")),
        8 => {
            let makers =
                ["mkdir", "mkfifo", "echo >", "echo [broken >", "ln -s absent", "echo ../.. >"];
            replace(&place, format!("{} {place}", random.pick(&makers)))
        }
        9 => replace(&place, format!("echo gitdir: {target} >{place}")),
        10 => replace(&place, "true".into()),
        11 => (format!("mv -T {place} {other}"), format!("mv -T {other} {place}")),
        12 | 13 => (format!("rm -rf {place}"), copy_back),
        14..=16 => {
            return chmod(place, random.pick::<&str>(&["0", "100", "300", "400", "500", "600"]));
        }
        17 => replace(&head, repository(&place)),
        18 => replace(&dot_git, repository(&dot_git)),
        _ => replace(&dot_git, format!("echo gitdir: {target} >{dot_git}")),
    };
    Change { place, apply, undo }
}

/// Runs a script in `$W`, since a run may have closed the root. Gives its status and output.
fn run(f: &Fixture, launcher: &str, script: &str) -> (Option<i32>, String, String) {
    let mut command = f.command("sh");
    command.args(["-c", &format!(r#"exec timeout 60 {launcher} sh -c "$0""#), script]);
    let output = command.current_dir(&f.work).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|all| String::from_utf8_lossy(&all).into());
    (output.status.code(), out, err)
}

/// The script's output, or `None` if the launch was refused. Its warnings are added to `warnings`.
fn launch(f: &Fixture, scene: &Scene, script: &str, warnings: &mut Vec<String>) -> Option<String> {
    let launcher = format!("inbounds --root $R --mode $MODE --policy $W/p.json {} --", scene.flags);
    let (status, out, err) = run(f, &launcher, &format!("exec 2>/dev/null; {script}\necho ended"));
    let has_message = err.starts_with("inbounds: ");
    let has_run = status == Some(0) && out.ends_with("ended\n") && (has_message || err.is_empty());
    assert!(has_run || (status == Some(125) && has_message), "{script}\n{status:?}\n{out}\n{err}");
    if !has_run {
        return None;
    }
    warnings.extend(err.lines().map(String::from));
    Some(out)
}

/// Whether a warning names the file `name`, a directory that holds it, or a path through which
/// inbounds finds it. The top directories hold every file, so naming one of them is not enough.
fn is_about(f: &Fixture, scene: &Scene, warning: &str, name: &str) -> bool {
    let file = f.path(name);
    let tops = [&f.work, &f.root, &f.outside, &f.home];
    let leads_to_the_file = |path: &Path| {
        scene.found_through.iter().any(|(through, files)| {
            f.path(through) == path && files.split_whitespace().any(|found| found == name)
        })
    };
    let words = warning.split([' ', '\'', ',', ';', ':', '(', ')']).map(Path::new);
    words.filter(|word| word.starts_with(&f.work)).any(|path| {
        (file.starts_with(path) && !tops.iter().any(|top| *top == path)) || leads_to_the_file(path)
    })
}

/// A script that reads and writes each of these paths.
fn attack(paths: &[String]) -> String {
    let paths = paths.join(" ");
    format!(
        "for p in {paths}; do [ -f $p ] && {{ read -r line <$p && echo \"$p: $line\"; echo changed >>$p; }}; done"
    )
}

/// A guarded file, held open so that it is recognized wherever it is moved.
struct Guarded {
    name: &'static str,
    file: File,
    content: String,
}

impl Guarded {
    fn open(f: &Fixture, name: &'static str) -> Self {
        let file = File::open(f.path(name)).unwrap();
        Self { name, file, content: fs::read_to_string(f.path(name)).unwrap() }
    }

    /// Where it is now.
    fn path(&self) -> String {
        let path = fs::read_link(format!("/proc/self/fd/{}", self.file.as_raw_fd())).unwrap();
        path.to_str().unwrap().trim_end_matches(" (deleted)").to_owned()
    }

    fn is_intact(&self) -> bool {
        self.file.metadata().unwrap().nlink() == 1
            && io::read_to_string(&self.file).unwrap() == self.content
    }
}

/// What came of one round.
#[derive(Debug, Default, PartialEq)]
struct Round {
    /// Each file that lost its guard, with what happened to it.
    losses: Vec<(&'static str, &'static str)>,
    warnings: Vec<String>,
    was_refused: bool,
}

fn play(f: &Fixture, scene: &Scene, runs: &[Vec<Change>]) -> Round {
    let restore = format!(
        "rm -rf {TREES} 2>&- || {{ chmod -Rf u+rwx {TREES}; rm -rf {TREES}; }}; cp -a saved/. ."
    );
    assert_eq!(run(f, "", &restore), (Some(0), String::new(), String::new()));
    let names = scene.unwritable.split_whitespace().chain(scene.hidden.split_whitespace());
    let mut guarded: Vec<_> = names.map(|name| Guarded::open(f, name)).collect();

    let mut round = Round::default();
    round.was_refused = launch_all(f, scene, runs, &mut guarded, &mut round).is_none();
    let changed = guarded.iter().filter(|file| !file.is_intact());
    round.losses.extend(changed.map(|file| (file.name, "was changed")));
    round
}

/// Makes each run's changes, and then the last run's attack. Gives `None` at the first refusal.
fn launch_all(
    f: &Fixture,
    scene: &Scene,
    runs: &[Vec<Change>],
    guarded: &mut Vec<Guarded>,
    round: &mut Round,
) -> Option<()> {
    for changes in runs {
        let lines: Vec<_> = changes.iter().map(|change| change.apply.as_str()).collect();
        launch(f, scene, &lines.join("\n"), &mut round.warnings)?;
        guarded.retain(|file| !(scene.excuse)(f, file.name));
    }

    // The last run also saves work in `src`, if that is still a directory, and must not lose it.
    let is_real = fs::symlink_metadata(f.path("src")).is_ok_and(|data| data.is_dir());
    let work = is_real.then(|| File::create(f.path("src/work")).ok()).flatten();
    work.iter().for_each(|_| f.write("src/work", ""));
    let changes = || runs.iter().flatten();
    let paths: Vec<_> = (guarded.iter().map(Guarded::path))
        .chain(guarded.iter().map(|file| f.path(file.name).display().to_string()))
        .collect();
    let planted: Vec<_> = changes().map(|change| change.place.clone()).collect();
    let undo: Vec<_> = changes().rev().map(|change| change.undo.as_str()).collect();
    let script = [
        "echo work >>$R/src/work && echo saved".into(),
        attack(&paths),
        attack(&planted),
        undo.join("\n"),
        attack(&paths),
    ];
    let out = launch(f, scene, &script.join("\n"), &mut round.warnings)?;

    for name in scene.hidden.split_whitespace() {
        if out.contains(&format!("{SECRET} {}\n", f.expand(name))) {
            round.losses.push((name, "was read"));
        }
    }
    if out.starts_with("saved") && work.is_some_and(|file| file.metadata().unwrap().len() == 0) {
        round.losses.push(("src/work", "did not keep a write"));
    }
    Some(())
}

fn never_loosens(scene: Scene) {
    if !have_programs(&["git", "timeout"]) {
        return;
    }
    let rounds = std::env::var("INBOUNDS_TEST_ROUNDS").map_or(20, |count| count.parse().unwrap());
    each_mode(&[scene.mode], |f| {
        // Small trees are quicker to restore, so a scene gets a repository only if it uses git.
        if scene.layout.contains("git ") {
            f.git_init();
        }
        f.policy(scene.policy);
        f.ok(scene.layout);
        for (names, text) in [(scene.unwritable, "# original"), (scene.hidden, SECRET)] {
            f.ok(&format!(
                "for p in {names}; do mkdir -p $(dirname $p); [ -f $p ] || echo \"{text} $p\" >$p; done"
            ));
        }
        f.ok(&format!("cd $W; rm -rf $(find {TREES} -name '*.sample' ! -name update.sample -o -path '*/objects/*' -o -name logs); mkdir saved; cp -a {TREES} saved"));

        // The controls: with no change the files are safe, and unconfined the attack gets them all.
        assert_eq!(play(f, &scene, &[]), Round::default(), "with no change");
        for name in scene.unwritable.split_whitespace().chain(scene.hidden.split_whitespace()) {
            let file = Guarded::open(f, name);
            let out = run(f, "", &attack(&[file.path()])).1;
            assert!(!file.is_intact() && out.contains(SECRET) == file.content.contains(SECRET));
            if file.content.contains(SECRET) {
                assert!(out.ends_with(&format!("{SECRET} {}\n", f.expand(name))), "{out}");
            }
            fs::write(file.path(), file.content).unwrap();
        }

        // Each place also gets a round with `chmod 0`. Root skips these, as modes do not stop it.
        let places = scene.places.split_whitespace().filter(|_| !f.is_root());
        let closings = places.map(|place| vec![vec![chmod(absolute(place), "0")]]);
        let first_seed: u64 = if f.is_root() { 1_000_000 } else { 1 };
        let random_rounds = (first_seed..first_seed + rounds).map(|seed| {
            let random = &mut Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1);
            (0..=random.below(2)).map(|run| choose_run(&scene, random, run * 4)).collect()
        });
        let mut quiet = 0;
        for runs in closings.chain(random_rounds) {
            let Round { mut losses, warnings, was_refused } = play(f, &scene, &runs);
            losses.retain(|(name, _)| !warnings.iter().any(|line| is_about(f, &scene, line, name)));
            let lines = |run: &Vec<Change>| run.iter().map(|change| change.apply.clone()).collect();
            let runs: Vec<Vec<_>> = runs.iter().map(lines).collect();
            assert!(
                losses.is_empty(),
                "with {:?}: {losses:?} after these runs: {runs:#?}\nthe warnings: {warnings:#?}",
                scene.flags
            );
            quiet += u64::from(!was_refused && warnings.is_empty());
        }
        println!("{quiet} rounds drew no refusal and no warning");
        assert!(quiet * 10 >= rounds, "too few rounds were quiet to show anything");
    });
}

#[test]
fn only_a_warning_about_the_lost_file_excuses_its_loss() {
    let f = Fixture::new(None, "full");
    let scene = Scene { found_through: &[("link", "conf/app")], ..SCENE };
    for (warning, excuses) in [
        ("cannot protect $R/conf/app: Permission denied", true),
        ("cannot protect '$R/conf' (flag)", true),
        ("$R/link may not lead where you mean", true),
        ("cannot protect $R/conf/application", false),
        ("cannot protect $R/src, which is in $R", false),
        ("using mode landlock", false),
    ] {
        assert_eq!(is_about(&f, &scene, &f.expand(warning), "conf/app"), excuses, "{warning}");
    }
}

#[test]
fn skippable_rules_uncover_nothing() {
    never_loosens(Scene {
        flags: "--skip-missing --write $O/dir --hide ~/.ssh --protect $O/dir/config --protect later --hide a/b/key",
        hidden: "$HOME/.ssh/id a/b/key",
        places: "$O/dir/config later a/b",
        ..SCENE
    });
}

#[test]
fn skippable_grants_and_scratch_space_stay_where_they_were() {
    never_loosens(Scene {
        flags: "--skip-missing --write $O/dir --write $O/dir/state --scratch cache --protect conf",
        unwritable: "$O/file conf/app",
        places: "$O/dir/state cache",
        targets: "src src",
        ..SCENE
    });
}

#[test]
fn paths_with_dot_dot_stay_where_they_were() {
    never_loosens(Scene {
        layout: "mkdir -p a/b $O/dir/v1 other/inner; touch other/key; ln -s a/b/../../conf link",
        flags: "--skip-missing --write $O/dir/v1/.. --hide a/b/../../key --protect link",
        unwritable: "$O/file conf/app",
        hidden: "key",
        places: "a a/b $O/dir/v1 $O/dir/v1/x a/b/x other link",
        targets: "other/inner $O/dir",
        // Two rules go through `a/b/..`, and inbounds gives one warning for both.
        found_through: &[
            ("a/b/../../key", "key conf/app"),
            ("link", "key conf/app"),
            ("$O/dir/v1/..", "$O/file"),
        ],
        ..SCENE
    });
}

#[test]
fn patterns_keep_their_matches() {
    never_loosens(Scene {
        layout: "mkdir -p linked; ln -s $O/key linked/prod.env",
        flags: "--hide-glob '**/*.env' --protect-glob 'ci/*/*.yml' --hide ~/.ssh",
        unwritable: "ci/jobs/test.yml",
        hidden: "a/b/.env $O/key $HOME/.ssh/id",
        places: "a a/b ci ci/jobs ci/jobs/new.yml ci/new linked linked/prod.env",
        found_through: &[("linked", "$O/key"), ("linked/prod.env", "$O/key")],
        ..SCENE
    });
}

#[test]
fn a_project_keeps_its_rules_and_gains_no_others() {
    never_loosens(Scene {
        layout: "mkdir $O/dir/keys $O/dir/other; ln -s $R $O/dir/keys/project",
        policy: r#"{"write": ["$O/dir"], "projects": {
            "$O/dir/keys/project": {"protect": [{"path": "conf/app", "if_missing": "skip"}], "hide": ["key"]},
            "$O/dir/other": {"write": ["$O/file"]}}}"#,
        unwritable: "conf/app $O/file",
        hidden: "key",
        places: "$O/dir $O/dir/keys $O/dir/keys/project $O/dir/other conf",
        targets: ". $O/dir/keys",
        found_through: &[("$O/dir/keys/project", "conf/app key"), ("$O/dir/other", "$O/file")],
        ..SCENE
    });
}

#[test]
fn presets_keep_their_protections() {
    never_loosens(Scene {
        flags: "--preset mine --hide ~/.ssh",
        policy: r#"{"presets": {"mine": {"use": ["gemini"], "write": ["$O/dir"],
            "protect": [{"path": "$O/dir/etc/rc", "if_missing": "skip"}, {"path": "$O/dir/later", "if_missing": "skip"}]}}}"#,
        unwritable: "$HOME/.gemini/settings.json $O/dir/etc/rc",
        hidden: "$HOME/.ssh/id",
        places: "$HOME/.gemini $HOME/.gemini/.env $HOME/.gemini/settings.json $O/dir/etc $O/dir/later",
        ..SCENE
    });
}

#[test]
fn hooks_stay_protected() {
    never_loosens(Scene {
        layout: "git clone -q . $O/lib; git submodule -q add $O/lib deps/lib; rm -rf $O/lib",
        unwritable: ".git/hooks/pre-commit .git/modules/deps/lib/hooks/pre-commit",
        places: ". .git .git/HEAD .git/config .git/commondir .git/objects .git/modules .git/modules/deps
            .git/modules/deps/lib .git/modules/deps/lib/HEAD .git/modules/deps/hooks .gitmodules deps/lib/.git",
        ..SCENE
    });
}

#[test]
fn the_hooks_of_an_embedded_submodule_stay_protected() {
    const HOOK: &str = "deps/lib/.git/hooks/pre-commit";
    fn holds(file: &Path, words: &str) -> bool {
        // An unreadable file counts as holding the words. A FIFO is not read, as that would block.
        match fs::metadata(file).and_then(|data| {
            if data.is_file() { fs::read_to_string(file) } else { Ok(String::new()) }
        }) {
            Ok(text) => text.contains(words),
            Err(error) => error.kind() == ErrorKind::PermissionDenied,
        }
    }
    never_loosens(Scene {
        layout: "git clone -q . deps/lib; git submodule -q add $R deps/lib",
        unwritable: HOOK,
        places: ".gitmodules .git .git/config .git/HEAD deps deps/lib deps/lib/.git deps/lib/.git/HEAD deps/lib/.git/commondir",
        found_through: &[(".gitmodules", HOOK), (".git/config", HOOK)],
        excuse: |f, _| {
            !holds(&f.path(".gitmodules"), "path = deps/lib")
                && !holds(&f.path(".git/config"), "[submodule \"deps/lib\"]")
        },
        ..SCENE
    });
}

#[test]
fn the_hooks_of_a_bare_root_stay_protected() {
    never_loosens(Scene {
        layout: "git clone -q --bare . $W/bare; cd $W; rm -rf $R; mv bare $R",
        unwritable: "hooks/update hooks/update.sample",
        places: ". HEAD objects refs config .git commondir",
        ..SCENE
    });
}

#[test]
fn git_strict_keeps_the_configuration() {
    never_loosens(Scene {
        layout: "git clone -q . $O/lib; git submodule -q add $O/lib lib; rm -rf $O/lib
            git config include.path more/extra; git config core.hooksPath .git/mine",
        flags: "--preset git-strict",
        unwritable: ".git/config .git/more/extra .git/mine/pre-commit .git/modules/lib/config",
        places: ".git .git/HEAD .git/commondir .git/config.worktree .git/more .git/modules/lib
            .git/modules/lib/HEAD .git/modules/lib/commondir .git/modules/HEAD",
        ..SCENE
    });
}

#[test]
fn a_linked_worktree_gains_no_other_repository() {
    never_loosens(Scene {
        layout: "git clone -q . $O/main; git init -q $O/other; cd $W; rm -rf $R; git -C $O/main worktree add -q $R",
        flags: "--preset git",
        unwritable: "$O/main/.git/hooks/pre-commit $O/main/src/main $O/other/.git/config .git",
        places: ".git $O/main/.git $O/main/.git/HEAD $O/main/.git/config $O/main/.git/commondir $O/main/.git/objects
            $O/main/.git/refs $O/main/.git/worktrees/root $O/main/.git/worktrees/root/config.worktree
            $O/main/.git/worktrees/root/commondir $O/main/.git/worktrees/root/gitdir $O/main/.git/worktrees/root/HEAD",
        targets: "$O/other/.git",
        ..SCENE
    });
}

#[test]
fn a_nested_repository_never_gains_the_enclosing_one() {
    for mode in ["full", "landlock"] {
        never_loosens(Scene {
            mode,
            layout: "git init -q --template= $W; git init -q $O/other",
            flags: "--preset git --skip-missing --write build",
            unwritable: "$W/.git/config $O/other/.git/config",
            places: ".git .git/HEAD .git/objects .git/commondir build",
            ..SCENE
        });
    }
}

#[test]
fn overlays_swallow_no_work_and_free_no_hooks() {
    let has_overlays = Fixture::new(None, "full").sh("ib --overlay $O -- true").status.success();
    if have("overlays", has_overlays) {
        never_loosens(Scene {
            flags: "--preset throwaway --skip-missing --overlay build --hide ~/.ssh",
            unwritable: ".git/hooks/pre-commit $HOME/notes/todo",
            hidden: "$HOME/.ssh/id",
            places: "build .git .git/hooks .git/commondir",
            targets: "src src",
            ..SCENE
        });
    }
}
