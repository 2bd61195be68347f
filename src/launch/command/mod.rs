//! Starting a confined command from a caller that may have many threads.

#[cfg(unix)]
mod sys;

use std::ffi::OsStr;
#[cfg(unix)]
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{self, Child, ExitStatus, Stdio};

use super::helper::HelperRequest;
use crate::error::{Error, Step, error};
use crate::launch;
use crate::plan::Plan;
use crate::policy::Policy;
use crate::text::{Word, quote};

impl Policy {
    /// Checks the policy against the file system and this host. Nothing is created until a spawn.
    ///
    /// `~`, a policy's variables, `MAKEFLAGS` and `SSH_AUTH_SOCK` are read from the caller's
    /// environment. With [`Mode::Auto`](crate::Mode::Auto) this runs the helper, to try the modes.
    pub fn resolve(&self) -> Result<Plan, Error> {
        launch::resolve(self, |plan| {
            let mut trial = plan.command("");
            trial.request.command.clear();
            // `spawn` has the helper's answer. `wait` only reaps, and fails if SIGCHLD is ignored.
            trial.spawn().map(|mut helper| drop(helper.wait()))
        })
    }
}

impl Plan {
    /// A command to run inside this plan. `program` is found as execvp(3) finds it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let request = HelperRequest {
            plan: self.clone(),
            command: vec![word(program)],
            clear_environment: false,
            environment: Vec::new(),
            reads_warnings: false,
        };
        Command {
            request,
            directory: None,
            streams: [None, None, None],
            group: ProcessGroup::Callers,
        }
    }

    /// The directory that holds the files of the root's snapshots, if the plan takes them.
    /// `History` lists and reads them.
    pub fn snapshots(&self) -> Option<PathBuf> {
        #[cfg(all(unix, feature = "complete"))]
        if let Some(snapshots) = &self.options.snapshot {
            return Some(crate::history::Series::named_for(&snapshots.store, &self.root).path);
        }
        None
    }
}

/// A command that will start confined, or not at all. It is built like
/// [`std::process::Command`], and by default it inherits what that does.
#[must_use]
pub struct Command {
    request: HelperRequest,
    directory: Option<PathBuf>,
    streams: [Option<Stdio>; 3],
    group: ProcessGroup,
}

/// The process group that a command starts in.
enum ProcessGroup {
    Callers,
    #[cfg(unix)]
    Own,
    /// The first of a new session, which has this controlling terminal.
    #[cfg(unix)]
    OnTerminal(OwnedFd),
}

/// A command that [`Command::start`] has started.
#[derive(Debug)]
#[non_exhaustive]
pub struct Started {
    /// What [`Command::spawn`] gives.
    pub child: Child,
    /// The warnings that this launch added to [`Plan::warnings`].
    pub warnings: Vec<String>,
    /// The file of the snapshot that was taken first, if the plan takes snapshots. Its name is the
    /// ID that `History::export` takes.
    pub snapshot: Option<PathBuf>,
    kills_leftovers: bool,
}

impl Started {
    /// Ends the command and all that it started, as if its [`Policy::timeout`] were up: each process
    /// gets `SIGTERM`, and `SIGKILL` two seconds later. It returns when none of them is left, and
    /// a watched command's last checkpoint has been taken.
    ///
    /// The exit status is 124, or the command's own if it had ended already. Without
    /// [`Policy::kill_leftovers`] this fails with [`ErrorKind::Usage`](crate::ErrorKind::Usage),
    /// and the command goes on.
    pub fn stop(&mut self) -> Result<ExitStatus, Error> {
        if !self.kills_leftovers {
            return Err(error!(
                Usage,
                "Started::stop needs a contained command whose policy has kill_leftovers"
            ));
        }
        let action = "stop the command";
        // Until the child is reaped, no other process can have its pid.
        #[cfg(all(target_os = "linux", feature = "complete"))]
        if self.child.try_wait().step(action)?.is_none() {
            crate::supervise::request_stop(self.child.id() as i32).step(action)?;
        }
        self.child.wait().step(action)
    }
}

fn word(text: impl AsRef<OsStr>) -> Word {
    Word(text.as_ref().to_owned())
}

impl Command {
    /// Adds an argument.
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.request.command.extend(arguments.into_iter().map(word));
        self
    }

    /// Sets a variable, for the command and not for the helper.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.request.environment.push((word(name), Some(word(value))));
        self
    }

    /// Removes a variable.
    pub fn env_remove(mut self, name: impl AsRef<OsStr>) -> Self {
        self.request.environment.push((word(name), None));
        self
    }

    /// Removes every variable so far. Those that inbounds and the policy set are still set.
    pub fn env_clear(mut self) -> Self {
        self.request.clear_environment = true;
        self.request.environment.clear();
        self
    }

    /// Sets the working directory, which grants nothing.
    pub fn current_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.directory = Some(directory.into());
        self
    }

    /// Sets standard input.
    pub fn stdin(self, stream: impl Into<Stdio>) -> Self {
        self.stream(0, stream.into())
    }

    /// Sets standard output. A file given here can be written, wherever it lies.
    pub fn stdout(self, stream: impl Into<Stdio>) -> Self {
        self.stream(1, stream.into())
    }

    /// Sets standard error, likewise.
    pub fn stderr(self, stream: impl Into<Stdio>) -> Self {
        self.stream(2, stream.into())
    }

    fn stream(mut self, index: usize, stream: Stdio) -> Self {
        self.streams[index] = Some(stream);
        self
    }

    /// Starts the command in a new process group, whose id is [`Child::id`]. A signal to the
    /// caller's group, as from Ctrl-C, then does not reach it.
    #[cfg(unix)]
    pub fn new_process_group(mut self) -> Self {
        if matches!(self.group, ProcessGroup::Callers) {
            self.group = ProcessGroup::Own;
        }
        self
    }

    /// Starts the command in a new session and process group, with `terminal` as its controlling
    /// terminal. It can then open `/dev/tty`, and gets that terminal's Ctrl-C and its hang-up.
    ///
    /// `terminal` is the command's side of a pseudo-terminal that no other session has. The
    /// standard streams are set separately.
    #[cfg(unix)]
    pub fn controlling_terminal(mut self, terminal: impl Into<OwnedFd>) -> Self {
        self.group = ProcessGroup::OnTerminal(terminal.into());
        self
    }

    /// Starts the command. `Ok` means that every layer is on, or that the project opted out (see
    /// [`Plan::is_contained`]). The child is the command itself, unless it is watched, or
    /// its leftovers are to be killed.
    /// After `Err` nothing is running.
    ///
    /// It fails where a rule's path cannot be made, and where a snapshot lacks something that
    /// draws a warning. [`start`](Self::start) goes on and reports those.
    pub fn spawn(self) -> Result<Child, Error> {
        self.launch().map(|started| started.child)
    }

    /// As [`spawn`](Self::spawn), but what the `inbounds` binary would only warn of does not stop it.
    pub fn start(mut self) -> Result<Started, Error> {
        self.request.reads_warnings = true;
        self.launch()
    }

    fn launch(self) -> Result<Started, Error> {
        let Self { request, directory, streams, group } = self;
        let variables =
            request.environment.iter().flat_map(|(name, value)| value.iter().chain([name]));
        let mut words = request.command.iter().chain(variables);
        if words.any(|word| word.0.as_encoded_bytes().contains(&0)) {
            return Err(error!(Usage, "an argument or a variable holds a NUL"));
        }
        if let Some(path) = directory.as_ref().filter(|path| !path.is_dir()) {
            return Err(error!(Path, "cannot start in {}: it is not a directory", quote(path)));
        }
        start(&request, group, |command: &mut process::Command| {
            let [stdin, stdout, stderr] = streams.map(|stream| stream.unwrap_or(Stdio::inherit()));
            command.stdin(stdin).stdout(stdout).stderr(stderr);
            directory.map(|directory| command.current_dir(directory));
        })
    }
}

#[cfg(unix)]
fn start(
    request: &HelperRequest,
    group: ProcessGroup,
    surround: impl FnOnce(&mut process::Command),
) -> Result<Started, Error> {
    use std::io::{Read, Write};
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;
    use std::os::unix::process::CommandExt;

    use crate::error::ErrorKind;

    /// The part of a `contained` event that the plan does not tell.
    #[derive(Default, serde::Deserialize)]
    #[serde(default)]
    struct StartReport {
        warnings: Vec<String>,
        snapshot: Option<Word>,
        snapshot_bytes: Option<Word>,
    }

    let helper = find_helper(&request.plan)?;
    let action = format_args!("start the helper {}", quote(&helper));
    let (mut channel, theirs) = UnixStream::pair().step(action)?;
    // The copy has a number above 2, so the command's own streams cannot displace it.
    let theirs: OwnedFd = { theirs }.try_clone().step(action)?.into();
    let mut command = process::Command::new(&helper);
    command.arg(super::helper::SENTINEL).arg(theirs.as_raw_fd().to_string());
    command.arg(env!("CARGO_PKG_VERSION"));
    crate::boundary::unix::sys::pass_descriptor(&mut command, theirs);
    surround(&mut command);
    let takes_terminal = matches!(group, ProcessGroup::OnTerminal(_));
    match group {
        ProcessGroup::Callers => {}
        ProcessGroup::Own => {
            command.process_group(0);
        }
        ProcessGroup::OnTerminal(terminal) => {
            // This copy has a number above 2 too.
            sys::take_terminal(&mut command, terminal.try_clone().step(action)?);
        }
    }
    // `auto` enforces less where something is unavailable, which a passing shortage is not.
    let mut child = { command }.spawn().step(action).map_err(|error| match error.errno {
        Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE | libc::ETXTBSY) => error,
        Some(libc::ENOTTY | libc::EPERM) if takes_terminal => error
            .with_kind(ErrorKind::Usage)
            .and("give controlling_terminal a terminal that no other session has"),
        _ => error.with_kind(ErrorKind::Unavailable),
    })?;

    // The channel closes when the helper becomes the command, or exits.
    let mut events = String::new();
    let talked = serde_json::to_vec(request).map_err(std::io::Error::from).and_then(|request| {
        channel.write_all(&request)?;
        channel.shutdown(std::net::Shutdown::Write)?;
        channel.read_to_string(&mut events)
    });
    let is = |line: &str, names: &[&str]| {
        let event: serde_json::Value = serde_json::from_str(line).unwrap_or_default();
        names.iter().any(|name| event["event"] == *name)
    };
    let refusal = events.lines().find(|line| is(line, &["error"]));
    let started = events.lines().find(|line| is(line, &["contained", "uncontained"]));
    if let Some(line) = started.filter(|_| talked.is_ok() && refusal.is_none()) {
        let StartReport { warnings, snapshot, snapshot_bytes } =
            serde_json::from_str(line).unwrap_or_default();
        let snapshot = snapshot_bytes.or(snapshot).map(|path| path.0.into());
        let kills_leftovers = request.plan.options.kill_leftovers;
        return Ok(Started { child, warnings, snapshot, kills_leftovers });
    }
    let _ = child.kill().and_then(|()| child.wait());
    Err(refusal.and_then(|line| serde_json::from_str(line).ok()).unwrap_or_else(|| {
        error!(
            Setup,
            "the helper {} ended without an answer; check that it is inbounds",
            quote(&helper)
        )
    }))
}

#[cfg(unix)]
fn find_helper(plan: &Plan) -> Result<PathBuf, Error> {
    if let Some(helper) = &plan.helper {
        return std::path::absolute(helper).step("find the helper");
    }
    if super::helper::can_serve() {
        return crate::boundary::canary::own_binary().step("find our own binary");
    }
    // The helper runs unconfined, so one that a command could have planted is passed over.
    let is_beyond_reach = |path: &std::path::Path| !plan.verdict(path).is_granted();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories =
        std::env::split_paths(&path).filter(|d| d.is_absolute() && is_beyond_reach(d));
    let mut programs = directories.map(|directory| directory.join("inbounds"));
    programs.find(|program| program.is_file() && is_beyond_reach(program)).ok_or_else(|| {
        error!(
            Unavailable,
            "there is no inbounds on PATH outside the writable trees; install it, name it with \
             Policy::helper, or call inbounds::init() first in main"
        )
    })
}

/// Without a helper, only a project that opted out can run.
#[cfg(not(unix))]
fn start(
    request: &HelperRequest,
    _: ProcessGroup,
    surround: impl FnOnce(&mut process::Command),
) -> Result<Started, Error> {
    let (None, [program, arguments @ ..]) = (request.plan.spec(), &request.command[..]) else {
        return Err(crate::boundary::refusal());
    };
    let mut command = process::Command::new(&program.0);
    command.args(arguments.iter().map(|word| &word.0));
    if request.clear_environment {
        command.env_clear();
    }
    for (name, value) in &request.environment {
        match value {
            Some(value) => command.env(&name.0, &value.0),
            None => command.env_remove(&name.0),
        };
    }
    surround(&mut command);
    let child = command.spawn().map_err(|cause| Error::cannot_run(&program.0, cause))?;
    Ok(Started { child, warnings: Vec::new(), snapshot: None, kills_leftovers: false })
}
