//! `--watch`: checkpoints, putting displaced rules back, and a report at the end.
//!
//! The work is done in the resident processes' companion, `ib-watcher`, which takes the checkpoints.
//! Its child `ib-rules` looks after the rules, so that no checkpoint can delay a repair. Neither is
//! confined, and both read what the command writes, so they follow no symlink. They start no
//! program but git, for the report.
//!
//! | Module | Job |
//! |---|---|
//! | `checkpoints` | When to take a checkpoint |
//! | `displaced` | Which rules' paths the host replaced, and what became of each rule |
//! | `refresh` | Showing the host's later changes in the overlays |
//! | `discarded`, `places` | What the command wrote in overlays and in `/tmp`, and what kind of thing it is |
//! | `saver` | Saving that and the checkout |
//! | `report` | What a person is told at the end |

mod checkpoints;
mod discarded;
mod displaced;
mod places;
mod refresh;
mod report;
mod saver;

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use self::checkpoints::Checkpoints;
use self::discarded::Discarded;
use self::displaced::{Displaced, GrantedFiles};
use self::places::Places;
use self::report::Report;
use self::saver::Saver;
use self::view::{CommandView, Handover};
use crate::boundary::linux::repair::{Repairs, lookup, view};
use crate::boundary::unix::child::Forked;
use crate::boundary::{Access, Spec};
use crate::error::{Result, Step};
use crate::history::{ActiveRun, Findings};
use crate::plan::Plan;
use crate::supervise::{Companion, EndOfRun};
use crate::text::Word;

/// Gives the watcher, and what the command's process must confine itself with. `None` means that
/// the plan is not watched. `on_terminal` shows a message, if standard error is a terminal.
pub(crate) fn prepare(
    plan: &Plan,
    run: Option<ActiveRun>,
    on_terminal: Option<fn(&str)>,
) -> Result<Option<(Companion, Handover)>> {
    let (true, Some(spec)) = (plan.options.watch, plan.spec()) else { return Ok(None) };
    let (from_command, to_watcher) = UnixStream::pair().step("start the process for --watch")?;
    // This comes before the command starts, and lasts until the watcher has done.
    let mark = run.as_ref().map(ActiveRun::mark_watched).transpose();
    let watch = Watch {
        checkpoints: Checkpoints::new(plan),
        grants: GrantedFiles::note(spec),
        spec: spec.clone(),
        links_to_hidden: plan.options.links_to_hidden.clone(),
        places: Places::new(plan.home.clone()),
        run,
        from_command,
        wants_report: on_terminal.is_some(),
    };
    let work = move |end: &EndOfRun| {
        let mut messages = watch.work(end);
        messages.extend(mark.err().map(|error| format!("undo did not wait for this run: {error}")));
        messages
    };
    let if_slow = move || {
        if let Some(say) = on_terminal {
            say("the command has ended; saving and comparing its work, which Ctrl-C skips");
        }
    };
    let companion = Companion { work: Box::new(work), if_slow: Box::new(if_slow) };
    Ok(Some((companion, Handover(to_watcher))))
}

struct Watch {
    spec: Spec,
    links_to_hidden: Vec<Word>,
    places: Places,
    /// `None` without a snapshot.
    run: Option<ActiveRun>,
    checkpoints: Option<Checkpoints>,
    grants: GrantedFiles,
    from_command: UnixStream,
    wants_report: bool,
}

/// The rules whose paths were replaced, and the warnings about them.
type RuleFindings = (Vec<Displaced>, Vec<String>);

impl Watch {
    fn work(mut self, end: &EndOfRun) -> Vec<String> {
        let _ = rustix::thread::set_name(c"ib-watcher");
        let mut warnings = Vec::new();
        let view = CommandView::receive(&self.from_command).unwrap_or_else(|cause| {
            warnings.push(format!("the rules were not watched: {cause}"));
            None
        });
        let rules = view.as_ref().map(|view| Forked::start(|| Ok(self.follow_rules(end, view))));
        let mut checkpoints = self.checkpoints.take();
        let find_discarded =
            || view.as_ref().map(|it| discarded::find(&self.spec, &self.places, it));
        let saver = self.run.as_ref().map(Saver::new);
        if let Some((checkpoints, saver)) = checkpoints.as_mut().zip(saver.as_ref()) {
            let save_all = || {
                let has_saved = saver.checkpoint(false);
                // A failure matters only if it happens at the end too.
                let _ = find_discarded().map(|found| saver.discarded(found.entries));
                has_saved
            };
            checkpoints.take_until(end, &save_all, &|| saver.repository());
        }
        end.wait();

        // What was written elsewhere goes first. It is lost if the user does not wait.
        let mut discarded: Discarded = find_discarded().unwrap_or_default();
        let too_large =
            saver.as_ref().map(|it| it.discarded(std::mem::take(&mut discarded.entries)));
        let too_large = too_large.transpose().unwrap_or_else(|error| {
            warnings.push(format!("what was written outside the root could not be saved: {error}"));
            None
        });
        let has_saved_last = saver.as_ref().is_some_and(|it| it.checkpoint(true));
        let tally = saver.map(Saver::into_tally).unwrap_or_default();
        let mut displaced = Vec::new();
        match rules.map(|child| child.step("start a process")?.finish()) {
            Some(Ok::<RuleFindings, _>((found, more))) => {
                (displaced, warnings) = (found, [warnings, more].concat())
            }
            Some(Err(why)) => {
                warnings.push(format!("the rules were not watched to the end: {why}"))
            }
            None => {}
        }
        displaced.extend(self.grants.displaced());
        warnings.extend(tally.warning(has_saved_last));

        let words =
            |paths: &mut dyn Iterator<Item = &PathBuf>| paths.map(|it| Word(it.into())).collect();
        let findings = Findings {
            work: words(&mut discarded.work.iter()),
            tool_state: words(&mut self.places.tool_directories(&discarded.tool_state).iter()),
            too_large: words(&mut too_large.iter().flatten()),
            displaced: words(&mut displaced.iter().map(|rule| &rule.path)),
            warnings: warnings.clone(),
        };
        if let Some(Err(error)) = self.run.as_ref().map(|run| run.note_findings(findings)) {
            warnings.push(format!("diff will not show what the watcher found: {error}"));
        }
        let (root, places, run) = (&self.spec.root, &self.places, self.run.as_ref());
        let report = Report {
            root,
            places,
            run,
            discarded,
            too_large,
            displaced,
            added_bytes: tally.added_bytes,
        };
        warnings.extend(if self.wants_report {
            report.lines()
        } else {
            report.lines_for_a_script()
        });
        warnings
    }

    fn follow_rules(&self, end: &EndOfRun, view: &CommandView) -> RuleFindings {
        let _ = rustix::thread::set_name(c"ib-rules");
        let is_restriction = |access: Access| !access.is_grant();
        let mut repairs = Repairs::start(&self.spec, is_restriction, &self.links_to_hidden, view);
        let has_overlays = self.spec.rules.iter().any(|rule| rule.access == Access::Overlay);
        let refresher =
            has_overlays.then(|| Forked::start(|| refresh::until(end, &self.spec, view)));
        repairs.run_until(end.as_fd());
        let (displaced, mut warnings) = displaced::restrictions(repairs);
        if let Some(Err(why)) = refresher.map(|child| child.step("start a process")?.finish()) {
            warnings.push(format!(
                "the command may not have seen later changes in its overlays: {why}"
            ));
        }
        (displaced, warnings)
    }
}
