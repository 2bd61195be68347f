//! The recipes in `packaging/ci`, run as their CI systems would run them.
#![cfg(target_os = "linux")]

use std::cell::Cell;
use std::path::Path;

use crate::common::*;

const CI_MODES: &[&str] = &["full", "landlock"];

/// A job as GitHub's runner lays it out: the workspace, the actions and a temporary directory side
/// by side in the home directory, and new files for each step's outputs, summary and variables.
struct Job<'a> {
    f: &'a Fixture,
    steps: Cell<u32>,
    /// A prefix for each step, which imitates a restricted host.
    host: String,
    /// The action's input `mode`.
    mode: String,
}

const WORKSPACE: &str = "$HOME/work/project/project";
const RUNNER_TEMP: &str = "$HOME/work/_temp";
const ACTION: &str = "$HOME/work/_actions/owner/inbounds/v1/packaging/ci";

impl<'a> Job<'a> {
    fn new(f: &'a Fixture) -> Self {
        f.ok(&format!(
            "mkdir -p {WORKSPACE}/sub {WORKSPACE}/.git/hooks {ACTION} {RUNNER_TEMP}/_runner_file_commands"
        ));
        f.write(&format!("{ACTION}/action.sh"), project_file("packaging/ci/action.sh"));
        f.ok(&format!("chmod +x {ACTION}/action.sh; : >$W/added-to-path"));
        Self { f, steps: Cell::new(0), host: String::new(), mode: f.mode.to_owned() }
    }

    /// The latest step's file of this kind.
    fn file(&self, kind: &str) -> String {
        format!("{RUNNER_TEMP}/_runner_file_commands/{kind}_{}", self.steps.get())
    }

    fn start_step(&self, command: &str) -> Ran {
        self.steps.set(self.steps.get() + 1);
        let files = [
            ("GITHUB_OUTPUT", "set_output"),
            ("GITHUB_STEP_SUMMARY", "step_summary"),
            ("GITHUB_ENV", "set_env"),
            ("GITHUB_PATH", "add_path"),
            ("GITHUB_STATE", "save_state"),
        ];
        let files =
            files.map(|(name, kind)| format!("export {name}={}; : >${name}", self.file(kind)));
        let ran = self.f.sh(&format!(
            "{}; export GITHUB_WORKSPACE={WORKSPACE} RUNNER_TEMP={RUNNER_TEMP}
             while read -r directory; do PATH=$directory:$PATH; done <$W/added-to-path
             cd {WORKSPACE}; {command}",
            files.join("; ")
        ));
        self.f.ok(&format!("cat {} >>$W/added-to-path", self.file("add_path")));
        ran
    }

    /// A step that uses the action. With an empty `run` it provides `inbounds-shell`.
    fn action(&self, options: &str, run: &str) -> Ran {
        self.f.write("$W/options", self.f.expand(options));
        self.f.write("$W/run", run);
        self.start_step(&format!(
            r#"INPUT_ROOT=$GITHUB_WORKSPACE INPUT_MODE={} INPUT_OPTIONS="$(cat $W/options)" \
               INPUT_RUN="$(cat $W/run)" {} {ACTION}/action.sh"#,
            self.mode, self.host
        ))
    }

    /// A `run:` step. The runner saves the script, puts its path for `{0}` and expands nothing else.
    fn run(&self, shell: &str, directory: &str, script: &str) -> Ran {
        let path = format!("{RUNNER_TEMP}/script-{}", self.steps.get());
        self.f.write(&path, script);
        assert!(shell.contains("{0}") && !shell.contains(['$', '"', '\'']), "{shell}");
        self.start_step(&format!("cd {directory}; {} {}", self.host, shell.replace("{0}", &path)))
    }
}

/// The values of `shell:` in the recipe: the job's default, then one step's own.
fn recipe_shells() -> [String; 2] {
    let recipe = project_file("packaging/ci/github.yml");
    let shells = recipe
        .lines()
        .filter_map(|line| line.trim_start_matches([' ', '-']).strip_prefix("shell: "));
    shells.map(str::to_owned).collect::<Vec<_>>().try_into().unwrap()
}

const UNCONFINED: &str = "bash -e {0}";

/// Reports what a step may, then tries each write that it may not and prints how that went.
const STEP: &str = r#"
    echo inside >"$GITHUB_WORKSPACE/made"
    echo answer=42 >>"$GITHUB_OUTPUT"
    echo done >"$GITHUB_STEP_SUMMARY"
    for file in "$GITHUB_ENV" "$GITHUB_PATH" "$GITHUB_STATE" "$RUNNER_TEMP/new" "$O/new"; do
        if echo /steered >>"$file"; then echo wrote; else echo refused; fi
    done | xargs"#;

#[track_caller]
fn assert_step_was_confined(job: &Job, ran: Ran) {
    let f = job.f;
    assert_eq!(ran.exits(0, "").out, ["refused"; 5].join(" "));
    assert_eq!(f.read(&format!("{WORKSPACE}/made")), "inside");
    assert_eq!(f.read(&job.file("set_output")), "answer=42");
    assert_eq!(f.read(&job.file("step_summary")), "done");
    for kind in ["set_env", "add_path", "save_state"] {
        assert_eq!(f.read(&job.file(kind)), "", "{kind}");
    }
    assert!(!f.path(&format!("{RUNNER_TEMP}/new")).exists() && !f.path("$O/new").exists());
    f.ok(&format!("rm {WORKSPACE}/made"));
}

#[test]
fn the_actions_step_reports_and_cannot_steer_later_steps() {
    each_mode(CI_MODES, |f| {
        let job = Job::new(f);
        assert_step_was_confined(&job, job.action("", STEP));
        assert_eq!(job.run(UNCONFINED, ".", STEP).exits(0, "").out, ["wrote"; 5].join(" "));
    });
}

#[test]
fn the_default_shell_confines_each_step_in_any_working_directory() {
    each_mode(CI_MODES, |f| {
        let (job, [shell, _]) = (Job::new(f), recipe_shells());
        let early = job.run(&shell, ".", "echo started").exits(127, "inbounds-shell");
        assert_eq!(early.out, "");
        job.action("", "").exits(0, "");
        for directory in [".", "sub", "$O"] {
            assert_step_was_confined(&job, job.run(&shell, directory, STEP));
        }
        assert_eq!(job.run(UNCONFINED, ".", STEP).exits(0, "").out, ["wrote"; 5].join(" "));
    });
}

#[test]
fn a_step_fails_as_it_would_under_the_runners_bash() {
    each_user(|f| {
        let (job, [shell, _]) = (Job::new(f), recipe_shells());
        job.action("", "").exits(0, "");
        for (script, status) in [("exit 42", 42), ("false | true; echo went on", 1)] {
            assert_eq!(job.run(&shell, ".", script).exits(status, "").out, "");
            assert_eq!(job.action("", script).exits(status, "").out, "");
        }
    });
}

#[test]
fn the_actions_options_reach_every_step_as_data() {
    each_user(|f| {
        let (job, [shell, _]) = (Job::new(f), recipe_shells());
        let odd = "$O/it's $(touch ran) `a` \\ \"b\" *";
        std::fs::rename(f.path("$O/dir"), f.path(odd)).unwrap();
        job.action(&format!("--write {odd}\n--protect sub"), "").exits(0, "");
        let script = r#"op create sub/new; cd "$O"/it*; op create new"#;
        assert_eq!(job.run(&shell, ".", script).exits(0, "").out, "EROFS\nok");
        assert!(f.path(odd).join("new").exists());
        assert_eq!(
            f.ok(&format!("ls {WORKSPACE} {WORKSPACE}/sub | grep -cx -e ran -e new || true")),
            "0"
        );
    });
}

#[test]
fn a_step_cannot_change_what_git_runs_after_the_job() {
    each_user(|f| {
        let (job, [shell, _]) = (Job::new(f), recipe_shells());
        f.ok(&format!("cd {WORKSPACE}; git init -q; git init -q sub"));
        job.action("", "").exits(0, "");
        let script = "op append .git/config; op append sub/.git/config";
        assert_eq!(job.action("", script).exits(0, "").out, "EROFS\nEROFS");
        assert_eq!(job.run(&shell, ".", script).exits(0, "").out, "EROFS\nEROFS");
        assert_eq!(job.action("--write .git/config", script).exits(0, "").out, "ok\nEROFS");
    });
}

#[test]
fn a_step_can_add_options() {
    each_user(|f| {
        let (job, [shell, _]) = (Job::new(f), recipe_shells());
        job.action("", "").exits(0, "");
        let isolated = "inbounds-shell --isolate network {0}";
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let connect = format!("op loopback {}", server.local_addr().unwrap().port());
        assert_eq!(job.run(&shell, ".", &connect).exits(0, "").out, "ok");
        assert_eq!(job.run(isolated, ".", &connect).exits(0, "").out, "ECONNREFUSED");

        let ran = job.run("inbounds-shell --no-such-option {0}", ".", "echo started");
        assert_eq!(ran.exits(125, "--no-such-option").out, "");
    });
}

#[test]
fn a_step_can_choose_its_mode() {
    each_user(|f| {
        let job = Job::new(f);
        job.action("", "").exits(0, "");
        // Only Landlock guards a FIFO, and only mounts guard a file's mode.
        f.ok("mkfifo $O/pipe");
        for (options, answers) in [
            ("", "EACCES\nEROFS"),
            ("--mode mounts", "ok\nEROFS"),
            ("--seccomp --mode=landlock", "EACCES\nok"),
        ] {
            let shell = format!("inbounds-shell {options} {{0}}");
            let ran = job.run(&shell, ".", "op open $O/pipe; op chmod $O/file");
            assert_eq!(ran.exits(0, "").out, answers, "{options}");
        }
        for shell in ["inbounds-shell --mode {0}", "inbounds-shell --mode none {0}"] {
            assert_eq!(job.run(shell, ".", "echo started").exits(125, "--mode").out, "");
        }
    });
}

#[test]
fn the_actions_script_changes_no_variable_of_the_step() {
    each_user(|f| {
        let names = ["inbounds", "root", "mode", "options", "temporary"];
        let host = format!("env {}=mine", names.join("=mine "));
        let (job, [shell, _]) = (Job { host, ..Job::new(f) }, recipe_shells());
        let script = format!("printenv {} | uniq", names.join(" "));
        assert_eq!(job.action("", &script).exits(0, "").out, "mine");
        job.action("", "").exits(0, "");
        assert_eq!(job.run(&shell, ".", &script).exits(0, "").out, "mine");
    });
}

/// It needs a writable `/dev/shm` for its semaphores.
const PYTHON_POOL: &str =
    "python3 -c 'import multiprocessing as m; print(sum(m.Pool(1).map(abs, [-1, -2])))'";

/// A prefix that gives the rest of the line an empty `/dev/shm`, as a container has.
const OWN_SHARED_MEMORY: &str =
    r#"unshare -Urm sh -c 'mount -t tmpfs none /dev/shm && exec "$@"' -"#;

fn in_a_container() -> String {
    format!("{OWN_SHARED_MEMORY} {}", without::namespaces())
}

#[test]
fn the_sample_workflow_works_as_written_without_namespaces() {
    if !have_programs(&["python3"]) {
        return;
    }
    each_user(|f| {
        let recipe = project_file("packaging/ci/github.yml");
        let input = |name| recipe.lines().find_map(|line| line.trim().strip_prefix(name)).unwrap();
        let job = Job { host: in_a_container(), mode: input("mode: ").to_owned(), ..Job::new(f) };
        job.action(input("options: "), "").exits(0, "");
        for shell in recipe_shells() {
            assert_step_was_confined(&job, job.run(&shell, ".", STEP));
            assert_eq!(job.run(&shell, ".", PYTHON_POOL).exits(0, "using mode landlock").out, "3");
        }
        assert_eq!(job.action("", PYTHON_POOL).exits(0, "using mode landlock").out, "3");
    });
}

#[test]
fn the_hosts_shared_memory_is_granted_only_where_auto_chooses_landlock() {
    each_user(|f| {
        f.write("wrapper.sh", project_file("packaging/ci/wrapper.sh"));
        let count = r#"sh -c '"$@" >/dev/null; ls /dev/shm | wc -l' -"#;
        let write = "op create /dev/shm/new";
        for (host, mode, files) in [
            (OWN_SHARED_MEMORY.to_owned(), "auto", "0"),
            (in_a_container(), "landlock", "0"),
            (in_a_container(), "auto", "1"),
        ] {
            let job = Job { host: format!("{host} {count}"), mode: mode.to_owned(), ..Job::new(f) };
            let ran = job.action("", &format!("{write}; echo started >&2"));
            assert_eq!(ran.exits(0, "started").out, files, "{mode}");
            if mode == "auto" {
                let wrapped = format!("TMPDIR=$O/dir {} sh wrapper.sh {write}", job.host);
                assert_eq!(f.ok(&wrapped), files);
            }
        }
    });
}

#[test]
fn a_confined_step_cannot_change_the_shell_of_later_steps() {
    each_mode(CI_MODES, |f| {
        let (job, [shell, _]) = (Job::new(f), recipe_shells());
        job.action("", "").exits(0, "");
        let before = f.ok("cat $(cat $W/added-to-path)/inbounds-shell");
        let script = r#"op append "$(command -v inbounds-shell)""#;
        assert!(is_refusal(&job.run(&shell, ".", script).exits(0, "").out));
        assert_eq!(f.ok("cat $(cat $W/added-to-path)/inbounds-shell"), before);
        assert_eq!(job.run(UNCONFINED, ".", script).exits(0, "").out, "ok");
    });
}

#[test]
fn the_steps_of_a_job_share_a_temporary_directory_outside_the_workspace() {
    each_mode(CI_MODES, |f| {
        let (job, [shell, _]) = (Job::new(f), recipe_shells());
        let script = r#"echo kept >"$TMPDIR/file"; dirname "$TMPDIR""#;
        assert_eq!(job.action("", script).exits(0, "").out, f.expand(RUNNER_TEMP));
        job.action("", "").exits(0, "");
        assert_eq!(job.run(&shell, ".", script).exits(0, "").out, f.expand(RUNNER_TEMP));
        assert_eq!(job.run(&shell, ".", r#"cat "$TMPDIR/file""#).exits(0, "").out, "kept");
        assert_eq!(
            f.ok(&format!("cd {WORKSPACE}; find . | sort | xargs")),
            ". ./.git ./.git/hooks ./sub"
        );
    });
}

#[test]
fn the_preset_grants_nothing_away_from_a_runner() {
    each_mode(MODES, |f| {
        let rules =
            |launcher: &str| f.json(&format!("{launcher} --dry-run --json"))["rules"].clone();
        for variables in ["", "GITHUB_OUTPUT= GITHUB_STEP_SUMMARY=$O/absent"] {
            let launcher = format!("{variables} ib --preset github-actions");
            assert_eq!(rules(&launcher), rules("ib"));
            assert_eq!(f.sh(&format!("{launcher} -- true")).exits(0, "").err, "");
        }
    });
}

/// Writes in the working directory and in `TMPDIR`, tries to write outside, and prints `TMPDIR`.
const WORK: &str = r#"#!/bin/sh
op create made; op create "$TMPDIR/made"; op create "$O/new"; op create "$O/dir/beside"; echo "$TMPDIR""#;

/// Checks what `WORK` did, and gives its `TMPDIR`, which `mktemp` made in `$O/dir`.
#[track_caller]
fn assert_work_was_confined(f: &Fixture, output: &str) -> String {
    let ["ok", "ok", outside, beside, temporary] = output.lines().collect::<Vec<_>>()[..] else {
        panic!("{output}");
    };
    assert!(is_refusal(outside) && is_refusal(beside), "{output}");
    assert!(f.path("made").exists() && !f.path("$O/new").exists());
    assert_eq!(Path::new(temporary).parent().unwrap(), f.path("$O/dir"));
    assert_eq!(f.ok("op create $O/new; op create $O/dir/beside"), "ok\nok");
    temporary.to_owned()
}

/// Runs the GitLab job's script on `host`, with this script in place of `make`.
fn gitlab_job(f: &Fixture, host: &str, make: &str) -> Ran {
    let recipe = project_file("packaging/ci/gitlab.yml");
    let lines = recipe.split_once("\n  script:\n").unwrap().1.lines();
    let script: Vec<_> = lines.filter_map(|line| line.strip_prefix("    - ")).collect();
    f.write("$W/bin/make", make);
    f.write("$W/job", script.join("\n"));
    f.sh(&format!("chmod +x $W/bin/make; TMPDIR=$O/dir CI_PROJECT_DIR=$R {host} sh -e $W/job"))
}

#[test]
fn the_gitlab_job_is_confined_in_whichever_mode_its_host_allows() {
    for (host, warning) in [
        (in_a_container(), "using mode landlock"),
        (format!("{OWN_SHARED_MEMORY} {}", without::landlock()), "using mode mounts"),
        (OWN_SHARED_MEMORY.to_owned(), ""),
    ] {
        each_user(|f| {
            let ran = gitlab_job(f, &host, WORK).exits(0, warning);
            assert_eq!(ran.err.is_empty(), warning.is_empty(), "{ran:?}");
            assert_work_was_confined(f, &ran.out);
        });
    }
}

#[test]
fn pythons_multiprocessing_works_in_the_gitlab_job_and_the_wrapper_without_namespaces() {
    if !have_programs(&["python3"]) {
        return;
    }
    each_user(|f| {
        let host = in_a_container();
        assert_eq!(
            gitlab_job(f, &host, &format!("#!/bin/sh\n{PYTHON_POOL}")).exits(0, "").out,
            "3"
        );
        f.write("wrapper.sh", project_file("packaging/ci/wrapper.sh"));
        assert_eq!(f.ok(&format!("TMPDIR=$O/dir {host} sh wrapper.sh {PYTHON_POOL}")), "3");
        let control = format!("{host} inbounds --root $R --mode auto -- {PYTHON_POOL}");
        f.sh(&control).exits(1, "PermissionError");
    });
}

#[test]
fn the_wrapper_confines_inside_another_inbounds_and_without_namespaces() {
    // The outer inbounds allows all that the script tries, so the refusals are the wrapper's.
    for host in ["ib --write $O --".to_owned(), in_a_container()] {
        each_user(|f| {
            f.write("wrapper.sh", project_file("packaging/ci/wrapper.sh"));
            f.write("work", WORK);
            let ran = f.sh(&format!("TMPDIR=$O/dir {host} sh wrapper.sh sh work"));
            assert_work_was_confined(f, &ran.exits(0, "using mode landlock").out);
        });
    }
}

#[test]
fn the_wrapper_keeps_the_process_and_removes_its_temporary_directory() {
    each_user(|f| {
        f.write("wrapper.sh", project_file("packaging/ci/wrapper.sh"));
        f.write("work", WORK);
        let output = f.ok("TMPDIR=$O/dir sh wrapper.sh sh work");
        let temporary = assert_work_was_confined(f, &output);
        eventually(|| !Path::new(&temporary).exists());

        // The directory outlasts the interval at which the wrapper looks for the script's end.
        let script = r#"echo $$; sleep 1.5; op create "$TMPDIR/late"; kill $$"#;
        let output = f.ok(&format!(
            "TMPDIR=$O/dir sh wrapper.sh sh -c '{script}' >log & echo $!; wait $! || echo $?"
        ));
        let (process, status) = output.split_once('\n').unwrap();
        assert_eq!((f.read("log"), status), (format!("{process}\nok"), "143"));
        eventually(|| f.ok("ls $O/dir") == "beside");
    });
}

/// The script's own steps, with a stand-in for macOS's `getconf`. `macos.rs` has the rest.
#[test]
fn the_macos_recipe_grants_two_private_directories_and_steers_mktemp() {
    each_user(|f| {
        f.write("$W/macos.sh", project_file("packaging/ci/macos.sh"));
        f.write("$W/bin/getconf", "#!/bin/sh\necho $O/$1/\n");
        f.ok("chmod +x $W/bin/getconf; mkdir $O/DARWIN_USER_TEMP_DIR $O/DARWIN_USER_CACHE_DIR");
        let script = r#"
            for shared in $O/DARWIN_*; do op create $shared/$DIRHELPER_USER_DIR_SUFFIX/new; op create $shared/new; done
            op create $xcrun_db; op mkdir $CLANG_MODULE_CACHE_PATH; op create $O/DARWIN_USER_CACHE_DIR/mds/mds.lock
            for made in $(mktemp; mktemp -d; mktemp -t a.XXX; mktemp -dt b.XXX); do test ${made%/*} = $TMPDIR; done
            dirname $(mktemp c.XXX) $(mktemp -d $R/src/d.XXX)"#;
        assert_eq!(
            f.ok(&format!("sh $W/macos.sh --root $R -- sh -ec '{script}'")),
            f.expand("ok\nEROFS\nok\nEROFS\nok\nok\nok\n.\n$R/src")
        );
        assert_eq!(f.ok("for shared in $O/DARWIN_*; do op create $shared/new; done"), "ok\nok");
    });
}

#[test]
fn the_refusal_of_a_committed_policy_names_a_way_on_that_works() {
    if !have_programs(&["bash"]) {
        return;
    }
    each_mode(&["landlock"], |f| {
        f.write("ci's.json", f.expand(r#"{"write": ["$O/dir"]}"#));
        let refusal = f.rejects(r#"ib --policy "ci's.json""#, "pass it through a pipe: ");
        let flag = refusal.split_once("a pipe: ").unwrap().1;
        f.write(
            "$W/script",
            format!("ib {flag} -- sh -c 'op create $O/dir/new; op create $O/new'"),
        );
        assert_eq!(f.ok("bash $W/script"), "ok\nEACCES");
    });
}
