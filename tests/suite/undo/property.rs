//! Random work, a random watched run, and random later work, all with real git commands. `undo`
//! takes back the run, keeps the later work, and leaves every repository whole.
//! `INBOUNDS_TEST_SEEDS=N` tries more seeds.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::ruin::{change, run_lines, seeds};
use super::*;

/// `B` stands for a branch, and `N` for a number.
const GIT_COMMANDS: &[&str] = &[
    "git add -A",
    "git add list",
    "git rm -q --cached list",
    "git commit -qam N",
    "git commit -qm N --allow-empty",
    "git add -A; git commit -qm N",
    "git add -A; git commit -qm N",
    "git commit -qm N --amend --allow-empty",
    "git reset -q --hard HEAD~",
    "git reset -q HEAD~",
    "git checkout -q B",
    "git checkout -qb B",
    "git checkout -q --detach",
    "git branch -f B HEAD",
    "git branch -qD B",
    "git branch -m B",
    "git tag -fam N v1",
    "git tag -d v1",
    "git merge --no-edit B",
    "git merge --abort",
    "git rebase B",
    "git add -A; GIT_EDITOR=true git rebase --continue",
    "git rebase --abort",
    "git cherry-pick B",
    "git stash -qm N",
    "git stash -qum N",
    "git stash pop",
    "git stash drop stash@{1}",
    "git stash clear",
    "git clean -qfd",
    "git pack-refs --all",
    "git gc -q",
    "git reflog expire --expire=all HEAD; git gc -q --prune=now",
    "git config core.pager N",
    "git config --add a.b N",
    "git config --unset-all a.b",
];

const BRANCHES: &[&str] = &["main", "side", "spike", "team", "team/a"];

/// Each edit of `list` leaves a word that starts with `author`.
fn work(random: &mut Random, author: &str, count: usize) -> Vec<String> {
    let mut line = || {
        let number = random.below(1_000_000);
        match random.below(5) {
            0 => change(random, false),
            1 => format!("sed -i '{}s/.*/{author}{number}/' list", 1 + random.below(12)),
            _ => (random.pick(GIT_COMMANDS).replace(" B", &format!(" {}", random.pick(BRANCHES))))
                .replace(" N", &format!(" {author}{number}")),
        }
    };
    (0..count).map(|_| line()).collect()
}

/// Prints a line for each thing that git knows: its kind and name, a tab, and its value.
const GIT_FACTS: &str = r#"git fsck --no-dangling >&2
git for-each-ref --format='ref %(refname)%09%(objectname)' | sed '/refs.stash/d'
printf 'ref HEAD\t'; git symbolic-ref -q HEAD || git rev-parse HEAD
git stash list --format='stash %H%x09%gs'
git ls-files -s | sed -E 's/(.*)\t(.*)/index \2\t\1/'
git config --local -l | sed -E 's/([^=]*)=/config \1\t/'"#;

/// The value of each file, ref, stash, entry of the index, and setting.
type Facts = BTreeMap<String, String>;

fn facts(f: &Fixture, tree: &str) -> Facts {
    let files = work_files(&f.path(tree)).into_iter();
    let mut facts: Facts = files.map(|(path, it)| (format!("file {path:?}"), it)).collect();
    for line in f.ok(&format!("cd {tree}; {GIT_FACTS}")).lines() {
        let (name, value) = line.split_once('\t').unwrap();
        facts.entry(name.to_owned()).or_default().push_str(value);
    }
    facts
}

/// Whether the undo has listed a ref, the stash or the configuration as left alone.
fn is_left_alone(name: &str, said: &str) -> bool {
    let refs = said.split_once("Refs left alone:").unwrap_or_default().1;
    match name.split_once(' ').unwrap() {
        ("ref", name) => {
            let short = name.trim_start_matches("refs/").trim_start_matches("heads/");
            refs.contains(&format!("\n  {short} "))
        }
        ("stash", _) => refs.contains("\n  stash "),
        ("config", _) => said.ends_with(".git/config"),
        _ => false,
    }
}

/// One trial. It says whether the undo changed something while there was later work.
fn trial(f: &Fixture, seed: u64, is_shared: bool) -> bool {
    let random = &mut Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1);
    f.ok("seq 12 >list; git add list; git commit -qm list; git branch spike; git tag -am v1 v1");
    let (mut tree, mut other) = ("$R", "$W/linked");
    if is_shared {
        f.ok("git worktree add -q $W/linked");
        if random.below(2) == 0 {
            (tree, other) = (other, tree);
        }
    }
    let has_later_work = !seed.is_multiple_of(3);
    let (earlier, run) = (work(random, "old", 14), work(random, "run", 8));
    let [later, others] = [has_later_work, has_later_work && is_shared]
        .map(|is_done| work(random, "mine", if is_done { 5 } else { 0 }));
    let script = [&earlier, &run, &later, &others].map(|lines| lines.join("\n")).join("\n--\n");
    println!("seed {seed}, in {tree}:\n{script}");

    // The first line for a detached HEAD comes from the reflog.
    let status = |tree: &str| f.ok(&format!("git -C {tree} --no-optional-locks status | sed 1d"));
    run_lines(f, tree, &earlier, "sh -c");
    let (before, status_before) = (facts(f, tree), status(tree));
    run_lines(f, tree, &run, "watched");
    let after = facts(f, tree);
    run_lines(f, tree, &later, "sh -c");
    if is_shared {
        run_lines(f, other, &others, "sh -c");
    }
    let now = facts(f, tree);
    let theirs = || is_shared.then(|| (work_files(&f.path(other)), status(other)));
    let my_lines = || f.ok(&format!("grep -s mine {tree}/list || true"));
    let (theirs_before, my_lines_before) = (theirs(), my_lines());

    let undo = f.sh(&format!("cd {tree}; inbounds undo"));
    println!("{}\n{}", undo.err, undo.out);
    let has_conflicts = has_later_work && undo.out.contains("\nKept, since");
    let undo = undo.exits(has_conflicts.into(), "");
    let undone = facts(f, tree);
    assert_eq!((theirs(), my_lines()), (theirs_before, my_lines_before));

    let all = [&before, &after, &now, &undone];
    for name in all.iter().flat_map(|it| it.keys()).collect::<BTreeSet<&String>>() {
        let values @ [before, after, now, undone] = all.map(|it| it.get(name));
        let is_file = name.starts_with("file ");
        let is_directory =
            |it: Option<&String>| is_file && it.is_some_and(|it| it.starts_with('4'));
        let is_right = if before == after || after != now {
            // A file may be merged, and what comes back may need a directory that was removed since.
            let is_merged = is_file
                && before != after
                && (undone != before || name == r#"file "list""#)
                && values.iter().all(Option::is_some);
            undone == now || is_merged || (now.is_none() && is_directory(undone))
        } else {
            // Later work may keep a directory that the run made.
            let may_stay = (has_conflicts && (!is_file || undo.out.contains("by hand")))
                || (has_later_work && is_directory(now))
                || (is_shared && is_left_alone(name, &undo.out));
            undone == before || (may_stay && undone == now)
        };
        assert!(is_right, "{name} before, after, now and undone: {values:#?}");
    }
    if !has_later_work {
        assert_eq!(status(tree), status_before);
    }
    if undone != now {
        f.ok(&format!("cd {tree}; {}", way_back(&undo.err)));
        let mut reversed = facts(f, tree);
        // What has come back to a shared repository may be in use elsewhere by now.
        reversed.retain(|name, _| {
            !is_shared
                || now.contains_key(name)
                || name.starts_with("file ")
                || name.starts_with("index ")
        });
        assert_same(&reversed, &now, "reversed");
    }
    has_later_work && undone != now
}

/// A seed that fails does not stop the later ones.
fn trials(first_seed: u64, has_reftables: bool, is_shared: bool) {
    let (outcomes, mut failed) = (RefCell::new(Vec::new()), Vec::new());
    for seed in first_seed..first_seed + seeds(6) {
        let attempt = || {
            one_checkout(|f| {
                if !has_reftables || use_reftables(f, "sha1") {
                    let has_kept_work = trial(f, seed, is_shared);
                    outcomes.borrow_mut().push(has_kept_work);
                }
            });
        };
        if catch_unwind(AssertUnwindSafe(attempt)).is_err() {
            failed.push(seed);
        }
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    let outcomes = outcomes.into_inner();
    assert!(outcomes.contains(&true) || outcomes.is_empty(), "no undo had later work to keep");
}

#[test]
fn with_refs_in_files() {
    trials(1, false, false);
}

#[test]
fn with_refs_in_files_and_another_work_tree() {
    trials(1_000_001, false, true);
}

#[test]
fn with_reftables() {
    trials(2_000_001, true, false);
}

#[test]
fn with_reftables_and_another_work_tree() {
    trials(3_000_001, true, true);
}
