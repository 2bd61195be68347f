//! The choice on trees that are only in memory.

use super::*;
use crate::history::state::with_entries;
use crate::history::store::objects::Objects;
use crate::history::store::snapshot::Picture;

/// `a/b=1,2` is a file with two lines, and `a/b=1:600` one with another mode.
fn state<'a>(objects: &'a Objects, files: &str) -> State<'a> {
    let file = |spec: &'_ str| {
        let (text, mode) = spec.split_once(':').unwrap_or((spec, "644"));
        let bytes = text
            .split(',')
            .filter(|it| !it.is_empty())
            .map(|line| format!("{line}\n"))
            .collect::<String>()
            .into_bytes();
        let (size, mode) = (bytes.len() as u64, 0o100000 | u32::from_str_radix(mode, 8).unwrap());
        Entry { size, ..Entry::bare("f".as_ref(), Content::File(objects.remember(bytes)), mode) }
    };
    let mut files: Vec<(&Path, Entry)> = files
        .split(' ')
        .filter_map(|it| it.split_once('='))
        .map(|(path, it)| (Path::new(path), file(it)))
        .collect();
    files.sort_by_key(|(path, _)| *path);
    let top = with_entries(objects, None, &files, &|bytes| Ok(objects.remember(bytes))).unwrap();
    State::new(
        objects,
        Picture { trees: [("/r".into(), Some(top))].into(), ..Picture::default() },
        Some("id"),
    )
}

/// Checks the chosen state and the conflicts for each row of before, after, now, result and conflicts.
fn check(goal: Goal, named: &[&str], rows: &[[&str; 5]]) {
    let store = nix::unistd::mkdtemp(&std::env::temp_dir().join("inbounds-test-XXXXXX")).unwrap();
    let objects = Objects::open(&store).unwrap();
    std::fs::remove_dir_all(store).unwrap();
    let named: Vec<PathBuf> = named.iter().map(|it| Path::new("/r").join(it)).collect();
    for row @ [before, after, now, expected, conflicts] in rows {
        let states = [before, after, now].map(|files| state(&objects, files));
        let chooser = Chooser {
            states: states.each_ref(),
            goal,
            named: &named,
            treatments: &BTreeMap::new(),
        };
        let choice = chooser.choose().unwrap();
        assert!(choice.state.picture.trees == state(&objects, expected).picture.trees, "{row:?}");
        let found: Vec<&str> =
            choice.notes.conflicts.iter().map(|it| &it.to_str().unwrap()[3..]).collect();
        assert_eq!(found.join(" "), *conflicts, "{row:?}");
    }
}

const UNDO: Goal = Goal::Undo { force: false, resumes: false };

#[test]
fn only_what_the_run_changed_goes_back() {
    check(
        UNDO,
        &[],
        &[
            ["a=1", "a=1", "a=2 b=2", "a=2 b=2", ""],
            ["a=1", "a=2", "a=1", "a=1", ""],
            ["a=1 b=1", "a=2 c=2", "a=2 c=2 d=3", "a=1 b=1 d=3", ""],
            ["", "d/a=1", "d/a=1 d/b=2", "d/b=2", ""],
            ["d/a=1 d/b=1", "d/b=1", "", "d/a=1", ""],
            ["a=1", "a/b=1", "a/b=1", "a=1", ""],
            ["a/b=1", "a=1", "a=1", "a/b=1", ""],
        ],
    );
}

#[test]
fn later_work_in_the_same_file_is_merged_or_kept() {
    check(
        UNDO,
        &[],
        &[
            ["a=1,2,3,4", "a=x,2,3,4", "a=x,2,3,y", "a=1,2,3,y", ""],
            ["a=1", "a=2", "a=2:600", "a=1:600", ""],
            ["a=1", "a=2", "a=3", "a=3", "a"],
            ["a=1", "a=2", "", "", "a"],
            ["a=1", "", "a=3", "a=3", "a"],
            ["", "a=2", "a=3", "a=3", "a"],
            ["a=1", "a/b=1", "a/b=1 a/c=1", "a/c=1", "a"],
            ["d/a=1", "", "d=3", "d=3", "d"],
        ],
    );
}

#[test]
fn force_takes_back_conflicts_and_nothing_else() {
    check(
        Goal::Undo { force: true, resumes: false },
        &[],
        &[
            ["a=1 b=1", "a=2 b=1", "a=3 b=3", "a=1 b=3", ""],
            ["a=1,2,3,4", "a=x,2,3,4", "a=x,2,3,y", "a=1,2,3,y", ""],
            ["d/a=1", "", "d=3", "d/a=1", ""],
            [
                "node_modules/a=1",
                "node_modules/a=2",
                "node_modules/a=2 node_modules/b=3",
                "node_modules/a=1",
                "",
            ],
        ],
    );
}

#[test]
fn a_whole_goes_back_whole_or_not_at_all() {
    let venv = |files: &str| format!("v/pyvenv.cfg=1 {files}");
    check(
        UNDO,
        &[],
        &[
            [&venv("v/a=1"), &venv("v/a=2"), &venv("v/a=2 v/b=3"), &venv("v/a=2 v/b=3"), "v"],
            [&venv("v/a=1"), &venv("v/a=2"), &venv("v/a=2 v/__pycache__/b=3"), &venv("v/a=1"), ""],
            [
                &venv("v/a=1 v/b=1"),
                &venv("v/a=2 v/b=2"),
                &venv("v/a=1 v/b=2"),
                &venv("v/a=1 v/b=1"),
                "",
            ],
            ["db=1", "db=2", "db=2 db-wal=3", "db=2 db-wal=3", "db"],
            ["db=1", "db=2", "db=2 db-wal= db-shm=3", "db=1", ""],
            ["db=1", "db=1 db-wal=2", "db=3", "db=3", "db"],
            ["db=1 db-wal=1", "db=1 db-wal=1 a=2", "a=2", "", ""],
            ["db=1 db-wal=1", "db=2", "db=2", "db=1 db-wal=1", ""],
        ],
    );
}

#[test]
fn named_paths_limit_the_choice() {
    check(
        UNDO,
        &["d/a", "db"],
        &[["d/a=1 d/b=1 c=1 db=1", "c=2 db=1 db-wal=2", "c=2 db=1 db-wal=2", "d/a=1 c=2 db=1", ""]],
    );
}

#[test]
fn what_has_been_taken_back_no_longer_counts_as_the_runs() {
    check(
        Goal::Remaining,
        &[],
        &[
            ["a=1 b=1", "a=2 b=2", "a=1 b=3 c=3", "a=1 b=2", ""],
            ["a=1,2,3,4", "a=x,2,3,4", "a=1,2,3,y", "a=1,2,3,4", ""],
            ["", "d/a=1", "d/b=2", "", ""],
        ],
    );
}
