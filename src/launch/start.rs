//! The last steps of a launch: the boundary, the command's variables, the event and the command.

use std::convert::Infallible;
use std::ffi::OsString;
use std::path::PathBuf;

use super::event;
use crate::boundary::{self, Access, Spec};
use crate::error::{Result, Step};
use crate::launch::environment;
use crate::plan::{Plan, Unenforced};
use crate::status::Status;
use crate::text::quote;

/// A plan whose paths exist and whose snapshot has been taken.
pub(crate) struct Prepared {
    pub(crate) plan: Plan,
    pub(super) snapshot: Option<PathBuf>,
    /// The launch in the store, for a watcher to take checkpoints with.
    pub(crate) run: Option<super::snapshot::Run>,
    /// Shows a warning to the person, if there is one to tell.
    pub(super) warn: fn(&str),
}

/// Confines this process, which must have one thread, and replaces it with the command. `confine`
/// puts the boundary up. `observe` is called after that, and before any filter could forbid what it does.
pub(super) fn start(
    Prepared { plan, snapshot, warn, .. }: Prepared,
    command: &[OsString],
    status: &Status,
    confine: impl FnOnce(&Spec) -> Result<()>,
    observe: impl FnOnce() -> Result<()>,
) -> Result<Infallible> {
    let Some(spec) = plan.spec() else {
        status.send(|| event::starting(&plan, None, None))?;
        return boundary::run_unconfined(command);
    };
    let set_private_modes = environment::private_modes(&plan, spec);
    confine(spec)?;

    // The temporary directory can lie in scratch space, so it is made from inside.
    let mut temp = environment::temp_for(&plan, spec);
    let gap = create_temp(&temp).err();
    if let Some((_, warning)) = &gap {
        warn(warning);
        temp = environment::Temp::default();
    }
    boundary::set_variables(environment::variables(&plan, spec, &temp))
        .step("set the command's variables")?;
    set_private_modes();
    observe()?;
    boundary::execute(spec, command, status, &|| {
        event::starting(&plan, gap.as_ref(), snapshot.as_deref())
    })
}

/// Makes the temporary directory and its files, or gives the rule that will not hold and a warning.
fn create_temp(temp: &environment::Temp) -> std::result::Result<(), (Unenforced, String)> {
    for creation in &temp.creations {
        let Some(failure) = boundary::create(creation).unwrap_or_else(Some) else { continue };
        // The directory comes first.
        let path = temp.creations[0].path.clone();
        let warning = format!(
            "there is no temporary directory: {failure}; remove {}, or set TMPDIR to a directory \
             that you grant",
            quote(&path)
        );
        let (access, origin) = (Access::Write, "default".to_owned());
        return Err((Unenforced { path, access, origin, reason: failure.to_string() }, warning));
    }
    Ok(())
}
