//! `--watch`: checkpoints, putting displaced rules back, and a report at the end.
//!
//! The work is done in the resident processes' companion, `ib-watcher`, which takes the checkpoints.
//! Its child `ib-rules` looks after the rules, so that no checkpoint can delay a repair. Neither is
//! confined, and both read what the command writes, so they follow no symlink and run no program.
//!
//! | Module | Job |
//! |---|---|
//! | `checkpoints` | When to take a checkpoint |
//! | `displaced` | Which rules' paths the host replaced, and what became of each rule |
//! | `refresh` | Showing the host's later changes in the overlays |
//! | `discarded` | What the command wrote in overlays |
//! | `report` | What a person is told at the end |

mod checkpoints;
mod discarded;
mod displaced;
mod refresh;
mod report;

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use self::checkpoints::Checkpoints;
use self::discarded::Discarded;
use self::displaced::{Displaced, GrantedFiles};
use self::view::{CommandView, Handover};
use crate::boundary::linux::repair::{Repairs, lookup, view};
use crate::boundary::unix::child::Forked;
use crate::boundary::{Access, Spec};
use crate::error::{Result, Step, describe};
use crate::history::snapshot::Run;
use crate::plan::Plan;
use crate::supervise::{Companion, EndOfRun};
use crate::text::Word;

/// Gives the watcher, and what the command's process must confine itself with. `None` means that
/// the plan is not watched. `on_terminal` shows a message, if standard error is a terminal.
pub(crate) fn prepare(
    plan: &Plan,
    run: Option<Run>,
    on_terminal: Option<fn(&str)>,
) -> Result<Option<(Companion, Handover)>> {
    let (true, Some(spec)) = (plan.options.watch, plan.spec()) else { return Ok(None) };
    let (from_command, to_watcher) = UnixStream::pair().step("start the process for --watch")?;
    // This comes before the command starts, and lasts until the watcher has done.
    let mark = run.as_ref().map(Run::mark_watched).transpose();
    let watch = Watch {
        checkpoints: Checkpoints::new(plan),
        grants: GrantedFiles::note(spec),
        spec: spec.clone(),
        links_to_hidden: plan.options.links_to_hidden.clone(),
        home: plan.home.clone(),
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
    home: Option<PathBuf>,
    /// `None` without a snapshot.
    run: Option<Run>,
    checkpoints: Option<Checkpoints>,
    grants: GrantedFiles,
    from_command: UnixStream,
    wants_report: bool,
}

/// What the watcher learnt during a run.
#[derive(Default, Serialize, Deserialize)]
struct WatchFindings {
    displaced: Vec<Displaced>,
    discarded: Discarded,
    /// These are shown even where there is no report.
    warnings: Vec<String>,
}

impl Watch {
    fn work(mut self, end: &EndOfRun) -> Vec<String> {
        let _ = rustix::thread::set_name(c"ib-watcher");
        let rules = Forked::start(|| self.follow_rules(end));
        let mut saving = self.checkpoints.take().zip(self.run.as_ref());
        if let Some((checkpoints, run)) = &mut saving {
            checkpoints.take_until(end, run);
        }

        let failed = |why: &str| WatchFindings {
            warnings: vec![format!("the rules were not watched to the end: {why}")],
            ..WatchFindings::default()
        };
        let mut findings = match &rules {
            Ok(rules) => rules.answer().unwrap_or_else(|| failed("the process ib-rules died")),
            Err(cause) => failed(&format!("cannot start a process: {}", describe(cause))),
        };
        // This goes first, as the user may not wait for the last checkpoint.
        let mut recorded = self.record(&findings);
        if let Some(warning) = saving.and_then(|(checkpoints, run)| checkpoints.take_last(run)) {
            findings.warnings.push(warning);
            recorded = self.record(&findings);
        }
        let mut messages = std::mem::take(&mut findings.warnings);
        if let Err(error) = recorded {
            messages.push(format!("diff will not show what the watcher found: {error}"));
        }
        if self.wants_report {
            let (root, home) = (&self.spec.root, self.home.as_deref());
            messages.extend(report::lines(root, home, self.run.as_ref(), &findings));
        }
        if let Ok(rules) = rules {
            rules.reap();
        }
        messages
    }

    fn record(&self, findings: &WatchFindings) -> Result<()> {
        let Some(run) = &self.run else { return Ok(()) };
        let displaced: Vec<PathBuf> =
            findings.displaced.iter().map(|rule| rule.path.clone()).collect();
        let discarded = findings.discarded.paths(self.home.as_deref());
        run.record_findings(&discarded, &displaced, &findings.warnings)
    }

    fn follow_rules(&self, end: &EndOfRun) -> WatchFindings {
        let _ = rustix::thread::set_name(c"ib-rules");
        let mut findings = WatchFindings::default();
        match CommandView::receive(&self.from_command) {
            Ok(Some(view)) => {
                let is_restriction = |access: Access| !access.is_grant();
                let mut repairs =
                    Repairs::start(&self.spec, is_restriction, &self.links_to_hidden, &view);
                let has_overlays =
                    self.spec.rules.iter().any(|rule| rule.access == Access::Overlay);
                let refresher =
                    has_overlays.then(|| Forked::start(|| refresh::until(end, &self.spec, &view)));
                repairs.run_until(end.as_fd());
                (findings.displaced, findings.warnings) = displaced::restrictions(repairs);
                if let Some(Err(why)) =
                    refresher.map(|child| child.step("start a process")?.finish())
                {
                    findings.warnings.push(format!(
                        "the command may not have seen later changes in its overlays: {why}"
                    ));
                }
                findings.discarded = discarded::find(&self.spec, self.home.as_deref(), &view);
            }
            Ok(None) => {}
            Err(cause) => findings.warnings.push(format!("the rules were not watched: {cause}")),
        }
        end.wait();
        findings.displaced.extend(self.grants.displaced());
        findings
    }
}
