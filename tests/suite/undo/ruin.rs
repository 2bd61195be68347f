//! After random damage, `undo` gives back the exact tree and all that git reports, changes
//! nothing outside, survives being killed half-way, and can be reversed. `INBOUNDS_TEST_SEEDS=N`
//! tries more seeds.

use std::cell::Cell;
use std::os::unix::process::ExitStatusExt;

use super::*;

const NAMES: &[&str] = &["a", "b", "src", "main", "'s p'", "\"$(printf 'n\\n\\377')\""];
const FILE_MODES: &[&str] = &["644", "600", "755", "444", "4755"];
const DIRECTORY_MODES: &[&str] = &["755", "700", "555", "2775"];
const CLOSED_MODES: &[&str] = &["0", "200", "300", "400"];

const GIT_COMMANDS: &[&str] = &[
    "git add -A",
    "git add -A; git commit -qm work --allow-empty",
    "git commit -qm amended --amend --allow-empty",
    "git reset -q --hard HEAD~",
    "git checkout -qb side",
    "git checkout -q --detach",
    "git branch -qD spike",
    "git tag -d v1",
    "git stash -qu",
    "git clean -qfdx",
    "git pack-refs --all",
    "git reflog expire --expire=all --all; git gc -q --prune=now",
    "git config core.pager less",
];

/// These would destroy other work trees' new work too, so only a lone work tree suffers them.
const RUINS: &[&str] = &["rm -rf .git", "rm -rf .git/objects", "chmod -R a-w .git", "rm -rf ./*"];

/// One change to a random path. What is to be saved before a run must stay readable.
pub(super) fn change(random: &mut Random, may_close: bool) -> String {
    let mut path = || {
        let depth = 1 + random.below(3);
        (0..depth).map(|_| *random.pick(NAMES)).collect::<Vec<&str>>().join("/")
    };
    let (path, other) = (format!("./{}", path()), format!("./{}", path()));
    let (text, clear) = (random.below(1000), format!("mkdir -p {path}; rm -rf {path}"));
    let (file, directory) = (random.pick(FILE_MODES), random.pick(DIRECTORY_MODES));
    match random.below(if may_close { 12 } else { 8 }) {
        0..=2 => format!("{clear}; echo {text} >{path} && chmod {file} {path}"),
        3 => format!("{clear}; mkdir {path}; echo {text} >{path}/a; chmod {directory} {path}"),
        4 => format!("{clear}; ln -s {} {path}", random.pick(&["a", "../b", "$O", "$O/file", "."])),
        5 => format!("{clear}; ln {other} {path}"),
        6 => format!("mv {other} {path}"),
        7 => format!("echo {text} >>{path}"),
        8 => format!("rm -rf {path}"),
        9 => format!(
            "find . -name .git -prune -o -type f -name {} -exec sed -i s/[0-9]/x/ {{}} +",
            random.pick(NAMES)
        ),
        _ => format!("chmod {} {path}", random.pick(CLOSED_MODES)),
    }
}

/// Writes a script whose lines may fail, and gives it to `launcher`.
pub(super) fn run_lines(f: &Fixture, tree: &str, lines: &[String], launcher: &str) {
    f.write("$W/lines", format!("set +e; exec >/dev/null 2>&1\n{}\ntrue", lines.join("\n")));
    f.ok(&format!("cd {tree}; {launcher} '. $W/lines'"));
}

/// Kills an undo at a random step: mostly at one in the directories of `watched`, and otherwise at
/// one anywhere, which is likely to be in the backup. Gives what it printed if it had its backup.
fn kill_an_undo(
    f: &Fixture,
    top: &Path,
    watched: [&TreeState; 2],
    random: &mut Random,
) -> Option<String> {
    let (call, count) = (random.pick(&["/^renameat", "unlinkat", "mkdirat"]), 2 + random.below(3));
    let mut strace = f.command("strace");
    strace.args([
        "-f",
        "-o",
        "/dev/null",
        "-e",
        &format!("inject={call}:signal=KILL:when={count}"),
    ]);
    if random.below(4) > 0 {
        for (path, _) in watched.into_iter().flatten().filter(|(_, it)| it.starts_with('4')) {
            strace.arg("-P").arg(top.iter().chain(path).collect::<PathBuf>());
        }
    }
    let output = strace.args(["inbounds", "undo", "--root"]).arg(top).output().unwrap();
    assert!(output.status.success() || output.status.signal() == Some(libc::SIGKILL), "{output:?}");
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    said.contains("to reverse").then_some(said)
}

/// One trial. It says whether an undo was killed after it had changed something.
fn trial(f: &Fixture, seed: u64, is_linked: bool) -> bool {
    let random = &mut Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1);
    let tree = if is_linked { "$W/linked" } else { "$R" };
    let top = f.path(tree);
    f.ok("git commit -qm second --allow-empty; git branch spike; git tag -am v1 v1");
    if is_linked {
        f.ok("git worktree add -q $W/linked");
    }
    let mut lines: Vec<String> = (0..25).map(|_| change(random, false)).collect();
    lines.insert(
        15,
        random.pick(&["git add -A; git commit -qm own; git gc -q", "git add -A"]).to_string(),
    );
    run_lines(f, tree, &lines, "inbounds --here -p git -- sh -c");

    // In a shared repository, a new stash or setting may be someone else's, and stays.
    let view = format!(
        "cd {tree}; git fsck >&2; git rev-parse HEAD spike v1; git ls-files -s
        git symbolic-ref HEAD; git config -l; git -C $R --no-optional-locks status -sb"
    );
    let (before, view_before) = (work_files(&top), f.ok(&view));
    let mut lines: Vec<String> = (0..15).map(|_| change(random, true)).collect();
    for _ in 0..4 {
        lines.insert(random.below(8), random.pick(GIT_COMMANDS).to_string());
    }
    if !is_linked && random.below(3) == 0 {
        lines.insert(random.below(lines.len()), random.pick(RUINS).to_string());
    }
    run_lines(f, tree, &lines, "run");
    let context = format!("seed {seed}:\n{}", lines.join("\n"));
    let theirs = if is_linked {
        f.ok("git commit -qm theirs --allow-empty; git rev-parse main")
    } else {
        String::new()
    };
    let outside =
        || [snapshot(&f.outside), if is_linked { snapshot(&f.path("src")) } else { Vec::new() }];
    let outside_before = outside();

    // An undo that is killed during its backup can leave a mode open, and nothing else.
    let mut damaged = work_files(&top);
    let killed = kill_an_undo(f, &top, [&before, &damaged], random);
    let between = work_files(&top);
    let was_half_way = killed.is_some() && between != damaged && between != before;
    if killed.is_none() {
        let contents = |state: &TreeState| -> Vec<String> {
            state
                .iter()
                .map(|(path, it)| format!("{path:?} {}", it.split_once(' ').unwrap().1))
                .collect()
        };
        let mut kept = between.clone();
        kept.retain(|path, _| !path.to_string_lossy().starts_with(".inbounds-undo-"));
        assert_eq!(contents(&kept), contents(&damaged), "{context}");
        damaged = between;
    }
    let undo = f.sh(&format!("cd {tree}; inbounds undo")).exits(0, "");
    assert_same(&work_files(&top), &before, &context);
    assert_eq!(f.ok(&view), view_before, "{context}");
    f.ok(&format!("cd {tree}; inbounds diff ."));

    f.ok(&format!("cd {tree}; {}", way_back(killed.as_ref().unwrap_or(&undo.err))));
    assert_same(&work_files(&top), &damaged, &format!("reversing, {context}"));
    assert_eq!(outside(), outside_before, "{context}");
    if is_linked {
        assert_eq!(f.ok("git fsck >&2; git rev-parse main"), theirs, "{context}");
    }
    was_half_way
}

pub(super) fn seeds(usual: u64) -> u64 {
    std::env::var("INBOUNDS_TEST_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

fn trials(first_seed: u64, is_linked: bool) {
    if !have_programs(&["git", "strace"]) {
        return;
    }
    let (ran, half_way) = (Cell::new(0), Cell::new(0));
    for seed in first_seed..first_seed + seeds(4) {
        each_checkout(|f| {
            ran.set(ran.get() + 1);
            half_way.set(half_way.get() + u32::from(trial(f, seed, is_linked)));
        });
    }
    println!("{} of {} undos were killed half-way", half_way.get(), ran.get());
    assert!(half_way.get() > 0 || ran.get() == 0, "no undo was killed half-way");
}

#[test]
fn in_a_lone_work_tree() {
    trials(1, false);
}

#[test]
fn in_a_linked_work_tree() {
    trials(1_000_001, true);
}
