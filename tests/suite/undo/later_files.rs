//! `undo` keeps the work that was done on files after the run.

use super::*;

const KEPT: &str = "Kept, since later work changed it too: ";
const FORCE: &str = "and lose the later work in it: ";

#[test]
fn other_files_and_other_lines_stay() {
    each_checkout(|f| {
        f.ok("seq 9 >list; watched 'sed -i s/1/run/ list; rm conf/app; mkdir d; touch d/run' --checkpoint-every never");
        f.ok("sed -i s/9/mine/ list; chmod 600 list; echo mine | tee src/main d/mine");
        let shown = f.sh("inbounds diff").exits(1, "").out;
        assert_eq!(after(&shown, "Later work, which undo keeps: "), "d/mine, list, src/main");
        assert!(f.ok("inbounds undo").contains("  merged    list (later changes stay)\n"));
        let look = "cat list conf/app src/main d/* | xargs; stat -c %a list";
        assert_eq!(f.ok(look), "1 2 3 4 5 6 7 8 mine setting mine mine\n600");
        assert!(f.ok("inbounds diff >&2; inbounds undo").starts_with("Nothing to undo"));
    });
}

#[test]
fn a_path_that_both_changed_is_kept_until_it_is_forced() {
    each_checkout(|f| {
        f.ok("printf '\\0\\n1\\n2\\n3\\n' >binary; echo old | tee gone same");
        f.ok("watched 'sed -i 1s/^/run/ binary gone same; echo run >new; rm conf/app src/main'");
        f.ok("echo 4 >>binary; rm gone; echo mine | tee same new conf/app other; watched true");
        let dry = f.sh("inbounds undo --run 1 --dry-run").exits(1, "").out;
        let said = f.sh("test ! -e src/main; inbounds undo --run 1").exits(1, "to reverse").out;
        for said in [&dry, &said] {
            assert_eq!(after(said, KEPT), "binary, conf/app, gone, new, same");
        }
        assert_eq!(
            f.ok("test ! -e gone; cat src/main same new conf/app | xargs"),
            "code mine mine mine"
        );
        let left = f.sh(after(&said, "take them out by hand: ")).exits(1, "").out;
        assert!(left.contains("\n-old\n+runold\n") && !left.contains("src/main"), "{left}");
        let forced = f.sh(after(&said, FORCE)).exits(0, "");
        assert_eq!(
            f.ok("test ! -e new; cat gone same conf/app other | xargs"),
            "old old setting mine"
        );
        assert_eq!(f.ok(&format!("{} >&2; cat new", way_back(&forced.err))), "mine");
    });
}

#[test]
fn a_directory_that_only_makes_sense_whole_goes_back_whole_or_stays_whole() {
    for (directory, marker) in [
        ("node_modules", "x"),
        ("venv", "pyvenv.cfg"),
        ("environment", "conda-meta"),
        ("data", "PG_VERSION"),
        (".hg", "requires"),
    ] {
        one_checkout(|f| {
            let top = f.path(directory);
            f.ok(&format!("mkdir {directory}; cd {directory}; touch {marker} a b"));
            let before = state(&top);
            let change = format!("watched 'rm {directory}/a; touch {directory}/c new'");
            // A cache that a tool has rewritten is no later work.
            f.ok(&format!("{change}; mkdir {directory}/__pycache__; inbounds undo"));
            assert_state(&top, &before, directory);

            f.ok(&format!("{change}; echo mine >{directory}/b"));
            let kept = state(&top);
            let said = f.sh("inbounds undo").exits(1, "");
            assert_eq!(after(&said.out, KEPT), directory);
            let is_installed = !["data", ".hg"].contains(&directory);
            assert_eq!(said.err.contains("install it again"), is_installed, "{said:?}");
            assert_state(&top, &kept, directory);
            f.ok("test ! -e new; inbounds undo --force");
            assert_state(&top, &before, directory);
        });
    }
}

#[test]
fn reading_mercurials_log_is_no_later_work() {
    if !have_programs(&["hg"]) {
        return;
    }
    one_checkout(|f| {
        f.ok("mkdir $W/hg; cd $W/hg; hg init; touch a; hg commit -Aq -u Ada -m first
            watched 'touch b; hg commit -Aq -u Ada -m junk'; hg log; inbounds undo");
        assert_eq!(f.ok("cd $W/hg; hg verify -q; hg status; hg log -T '{desc}'; ls"), "firsta");
    });
}

/// `sql killed|whole STATEMENT...`. A process that is killed leaves its log, as a server would.
const SQL: &str = "import os, sqlite3, sys
db = sqlite3.connect('dev.db', isolation_level=None)
for line in sys.argv[2:]: rows = db.execute(line).fetchall()
print(rows, flush=True)
os._exit(0) if sys.argv[1] == 'killed' else db.close()";

/// The test is given a function that lists the rows, of which there is one at first.
fn with_database(test: impl Fn(&Fixture, &dyn Fn() -> String)) {
    if have_programs(&["python3"]) {
        one_checkout(|f| {
            f.write("$W/sql", SQL);
            f.ok("python3 $W/sql whole 'pragma journal_mode=wal' 'create table t(n)' 'insert into t values (1)'");
            test(f, &|| f.ok("python3 $W/sql whole 'select n from t'"));
        });
    }
}

#[test]
fn a_leftover_write_ahead_log_does_not_delete_the_rows_again() {
    with_database(|f, rows| {
        f.ok(
            r#"watched 'python3 $W/sql killed "delete from t"'; test -s dev.db-wal; inbounds undo"#,
        );
        assert_eq!(rows(), "[(1,)]");
    });
}

#[test]
fn a_database_with_later_rows_in_its_log_stays() {
    with_database(|f, rows| {
        f.ok(r#"watched 'python3 $W/sql whole "delete from t"'; python3 $W/sql killed 'insert into t values (2)'"#);
        assert_eq!(after(&f.sh("inbounds undo").exits(1, "").out, KEPT), "dev.db");
        assert_eq!(rows(), "[(2,)]");
    });
}

#[test]
fn a_log_that_has_since_moved_into_its_database_does_not_pass_for_taken_back() {
    with_database(|f, rows| {
        f.ok(r#"watched 'python3 $W/sql killed "delete from t"'"#);
        assert_eq!(rows(), "[]");
        f.ok(after(&f.sh("test ! -e dev.db-wal; inbounds undo").exits(1, "").out, FORCE));
        assert_eq!(rows(), "[(1,)]");
    });
}

#[test]
fn a_database_that_the_run_left_alone_stays_deleted() {
    with_database(|f, _| {
        f.ok(
            "python3 $W/sql killed 'delete from t'; watched 'touch new'; rm dev.db*; inbounds undo",
        );
        assert_eq!(f.ok("ls | xargs"), "conf src");
    });
}

#[test]
fn jj_only_gets_back_what_is_missing() {
    one_checkout(|f| {
        f.ok("mkdir .jj; echo old | tee .jj/gone .jj/changed");
        f.ok("watched 'rm .jj/gone; echo run | tee .jj/changed .jj/new; git update-ref refs/jj/keep/a HEAD'");
        let undo = f.sh("inbounds undo").exits(0, "for the rest, use jj undo");
        assert!(!undo.out.contains("Later work"), "{undo:?}");
        assert_eq!(f.ok("cat .jj/* | xargs; subject refs/jj/keep/a"), "run old run\nfirst");
    });
}

#[test]
fn a_clone_that_the_run_made_stays_whole_if_it_holds_later_work() {
    for work in ["git commit -qm mine --allow-empty", "touch notes", "mkdir .tmp; touch .tmp/notes"]
    {
        one_checkout(|f| {
            f.ok(&format!("watched 'git clone -q . idle; git clone -q . used'; git -C idle status; cd used; {work}"));
            let used = state(&f.path("used"));
            assert_eq!(after(&f.sh("inbounds undo").exits(1, "").out, KEPT), "used");
            assert_state(&f.path("used"), &used, work);
            assert!(!f.path("idle").exists());
        });
    }
}
