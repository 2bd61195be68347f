//! The steps that git takes in the real repository, once the files are back.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::plan::RepositoryPlan;
use super::program::{Call, Git, halves, split};
use super::refs::{Refs, STASH, StashEntry, Value, text};
use super::repository::Repository;
use crate::error::{Result, Step, error};
use crate::history::apply::temporary_name;
use crate::history::confine::confined;
use crate::history::directory::{self, Directory};
use crate::text::{from_bytes, quote};

/// What the reflog says about each move.
pub(super) const MESSAGE: &str = "inbounds undo";

pub(super) struct Steps {
    pub(super) now: Refs,
    pub(super) target: Refs,
    /// The file `shallow` before the run and now. `None` if it goes back as a file.
    pub(super) shallow: Option<[Vec<u8>; 2]>,
    /// The run destroyed objects, so reflogs may name some that cannot come back.
    pub(super) is_damaged: bool,
}

impl Steps {
    /// For a repository that goes back whole, and only has to be checked.
    pub(super) fn checking(target: Refs, is_damaged: bool) -> Self {
        Self { now: target.clone(), target, shallow: None, is_damaged }
    }
}

/// The real repository.
struct Real<'a> {
    git: &'a Git,
    repository: &'a Repository,
    /// The settings that turn off the hooks which its configuration defines.
    settings: Vec<std::ffi::OsString>,
}

impl RepositoryPlan {
    /// Whether git has something to change.
    pub(crate) fn has_steps(&self) -> bool {
        self.steps.as_ref().is_some_and(|it| !it.target.differing(&it.now).is_empty())
    }

    /// The repository lies in a directory that stays as it is, so git changes nothing either.
    pub(crate) fn keep_whole(&mut self) {
        (self.steps, self.changes, self.is_damaged) = (None, Vec::new(), false);
    }

    /// Fails if git would refuse to work in the repository, since another user owns it.
    pub(crate) fn require_accepted(&self, git: &Git) -> Result<()> {
        let Repository { common, work_tree, .. } = &self.repository;
        let is_foreign =
            common.metadata().is_ok_and(|it| it.uid() != rustix::process::geteuid().as_raw());
        if is_foreign && self.has_steps() {
            let call =
                git.call_in(work_tree.as_ref().unwrap_or(common)).args(["rev-parse", "--git-dir"]);
            call.output(format_args!("restore the refs in {}", quote(common)))?;
        }
        Ok(())
    }

    pub(crate) fn finish(&self, git: &Git) -> Result<()> {
        let Some(steps) = &self.steps else { return Ok(()) };
        let mut real = Real { git, repository: &self.repository, settings: Vec::new() };
        let hooks =
            real.call(["config", "-z", "--name-only", "--get-regexp", r"^hook\..*\."]).answer()?;
        for key in split(&hooks.unwrap_or_default(), 0) {
            let hook = key.rsplitn(2, |&byte| byte == b'.').last().unwrap_or(key);
            real.settings.push(from_bytes(&[hook, b".enabled"].concat()));
        }
        if let Some(shallow) = &steps.shallow {
            real.mend_shallow(shallow)?;
        }
        real.move_refs(steps)?;
        real.rebuild_stash(steps)?;
        if steps.is_damaged {
            let never = ["--expire=never", "--expire-unreachable=never"];
            real.call(["reflog", "expire", "--stale-fix", "--all"]).args(never).answer()?;
        }
        real.require_whole(steps)
    }
}

impl Real<'_> {
    fn call(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Call<'_> {
        let Repository { common, own, .. } = self.repository;
        let own = own.as_ref().filter(|it| it.join("HEAD").exists()).unwrap_or(common);
        let mut call = self.git.call_in(common);
        // With a work tree named here, git does not look for the one that `core.worktree` names.
        call.command
            .env("GIT_DIR", own)
            .env("GIT_WORK_TREE", common)
            .env("GIT_CONFIG_COUNT", self.settings.len().to_string());
        for (index, key) in self.settings.iter().enumerate() {
            call.command
                .env(format!("GIT_CONFIG_KEY_{index}"), key)
                .env(format!("GIT_CONFIG_VALUE_{index}"), "false");
        }
        call.writable.push(common.clone());
        call.args(arguments)
    }

    fn action(&self) -> String {
        format!("restore the refs in {}", quote(&self.repository.common))
    }

    /// Each ref moves only if it still has the value that was seen.
    fn move_refs(&self, Steps { now, target, .. }: &Steps) -> Result<()> {
        let (mut removals, mut updates, mut symbolic) = (Vec::new(), Vec::new(), Vec::new());
        for name in target.differing(now).into_iter().filter(|name| *name != *STASH) {
            let length = target.object(&name).map_or(0, str::len);
            let old = if now.get(&name).is_none() {
                "0".repeat(length)
            } else {
                now.object(&name).unwrap_or_default().to_owned()
            };
            let bytes = name.as_os_str().as_bytes();
            match target.get(&name) {
                None => removals.extend([b"delete ", bytes, b"\0", old.as_bytes(), b"\0"].concat()),
                // Git refuses to change `HEAD` in one step with the branch that it is on.
                Some(Value::Object(new)) if name == *"HEAD" => symbolic.push(vec![
                    "update-ref".into(),
                    "--no-deref".into(),
                    "-m".into(),
                    MESSAGE.into(),
                    name,
                    new.into(),
                ]),
                Some(Value::Object(new)) => updates.extend(
                    [b"update ", bytes, b"\0", new.as_bytes(), b"\0", old.as_bytes(), b"\0"]
                        .concat(),
                ),
                Some(Value::Symbolic(branch)) => symbolic.push(vec![
                    "symbolic-ref".into(),
                    "-m".into(),
                    MESSAGE.into(),
                    name,
                    branch.clone(),
                ]),
            }
        }
        // Removing `a/b` must be over before `a` can be made.
        for input in [removals, updates].into_iter().filter(|input| !input.is_empty()) {
            self.call(["update-ref", "--no-deref", "-m", MESSAGE, "-z", "--stdin"])
                .input(input)
                .output(self.action())?;
        }
        symbolic
            .into_iter()
            .try_for_each(|it: Vec<PathBuf>| self.call(it).output(self.action()).map(drop))
    }

    /// Git can only add to the top of a stash. So the entries above a restored one are added again,
    /// and then their old copies are dropped. An interruption leaves copies, and loses nothing.
    fn rebuild_stash(&self, Steps { now, target, .. }: &Steps) -> Result<()> {
        if now.stash == target.stash {
            return Ok(());
        }
        let mut top = now.stash.last().map(|it| it.commit.clone()).unwrap_or_default();
        if target.stash.is_empty() {
            return self.call(["update-ref", "-d", STASH, &top]).output(self.action()).map(drop);
        }
        let mut old = now.stash.iter().enumerate();
        let staying: Vec<usize> = target
            .stash
            .iter()
            .map_while(|wanted| Some(old.find(|(_, it)| *it == wanted)?.0))
            .collect();
        let added = &target.stash[staying.len()..];
        if now.stash.is_empty() {
            // The ref may be there, with no entry that git can show.
            self.call(["update-ref", "-d", STASH]).output(self.action())?;
        }
        for StashEntry { commit, message } in added {
            let message =
                OsStr::from_bytes(if message.is_empty() { MESSAGE.as_bytes() } else { message });
            self.call(["update-ref", "--create-reflog", "-m"])
                .args([message])
                .args([STASH, commit, &top])
                .output(self.action())?;
            top.clone_from(commit);
        }
        // Entries are numbered from the top, so the lowest goes first.
        for index in (0..now.stash.len()).filter(|index| !staying.contains(index)) {
            let entry = format!("{STASH}@{{{}}}", now.stash.len() + added.len() - 1 - index);
            self.call(["reflog", "delete", "--updateref", "--rewrite", &entry])
                .output(self.action())?;
        }
        Ok(())
    }

    /// Makes `shallow` list exactly the commits whose parents are missing.
    fn mend_shallow(&self, [before, now]: &[Vec<u8>; 2]) -> Result<()> {
        if before == now {
            return Ok(());
        }
        let mut wanted = Vec::new();
        let is_name = |line: &&[u8]| line.iter().all(u8::is_ascii_hexdigit);
        for commit in split(before, b'\n')
            .chain(split(now, b'\n'))
            .filter(is_name)
            .collect::<BTreeSet<&[u8]>>()
        {
            let content =
                self.call(["cat-file", "commit", &text(commit)]).answer()?.unwrap_or_default();
            let heading = content.split(|&byte| byte == b'\n').take_while(|line| !line.is_empty());
            for parent in heading.filter_map(|line| line.strip_prefix(b"parent ")).filter(is_name) {
                if self.call(["cat-file", "-e", &text(parent)]).answer()?.is_none() {
                    wanted.extend([commit, b"\n"].concat());
                    break;
                }
            }
        }
        let path = self.repository.common.join("shallow");
        let write = || -> std::io::Result<()> {
            let (parent, name) = Directory::holding(&path)?;
            if wanted.is_empty() {
                let removed = rustix::fs::unlinkat(parent, name, rustix::fs::AtFlags::empty());
                return crate::host::unless_absent(removed.map_err(Into::into)).map(drop);
            }
            let mut file = directory::create_file(&parent, temporary_name())?;
            file.write_all(&wanted)?;
            rustix::fs::fchmod(&file, directory::permissions(0o644))?;
            directory::flush(file)?;
            Ok(rustix::fs::renameat(&parent, temporary_name(), &parent, name)?)
        };
        confined(&[&self.repository.common], write).step(format_args!("write {}", quote(&path)))
    }

    /// Asks git whether `HEAD` and the restored refs are whole. Their older commits are as the
    /// snapshot had them, so those are walked only if the run destroyed objects.
    fn require_whole(&self, Steps { now, target, is_damaged, .. }: &Steps) -> Result<()> {
        let restored = target.differing(now);
        let objects = restored.iter().filter_map(|name| target.object(name));
        let head = target.commit().map(|_| "HEAD");
        let input: String = objects.chain(head).map(|it| format!("{it}\n")).collect();
        let check =
            self.call(["rev-list", "--objects", "--quiet", "--missing=allow-promisor", "--stdin"]);
        let said = check.args((!is_damaged).then_some("--no-walk")).input(input).attempt()?.err();
        let path = quote(&self.repository.common);
        said.map_or(Ok(()), |said| {
            Err(error!(Setup, "{path} is not whole after the undo: git says: {said}"))
        })
    }
}

/// Those of these absolute paths in a work tree that git ignores.
pub(crate) fn ignored_among<'a>(
    git: &Git,
    (work_tree, own): (&Path, &Path),
    paths: impl Iterator<Item = &'a PathBuf>,
) -> Result<Vec<PathBuf>> {
    let relative = paths.filter_map(|path| path.strip_prefix(work_tree).ok());
    // The start keeps a colon in a name from being taken for one of git's pathspec signs.
    let input: Vec<u8> =
        relative.flat_map(|it| [b"./", it.as_os_str().as_bytes(), b"\0"].concat()).collect();
    let mut call = git.call_in(work_tree);
    call.command.env("GIT_DIR", own).env("GIT_WORK_TREE", work_tree);
    let ignored =
        call.args(["check-ignore", "-z", "--stdin"]).input(input).answer()?.unwrap_or_default();
    Ok(split(&ignored, 0)
        .filter_map(|it| halves(it, b'/').1)
        .map(|it| work_tree.join(from_bytes(it)))
        .collect())
}
