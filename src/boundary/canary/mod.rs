//! Proof by real writes. A process tries each kind of write in each area of a private directory,
//! and so does its child. The caller then checks the files themselves, not only what the two report.

mod attempt;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::UNIX_EPOCH;

pub(crate) use self::attempt::Attempt;
use crate::error::{Result, Step, error};
use crate::text::quote;

/// The first argument of a canary. Then come its generation, the granted directory and the areas.
pub(crate) const SENTINEL: &str = "--inbounds-canary";
const GENERATIONS: [&str; 2] = ["child", "grandchild"];

/// What became of one kind of write in one area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Allowed,
    Refused,
    /// It worked for the canary, and the host's files did not change.
    Private,
    /// The two generations differ, or a write that was reported to fail changed something.
    Inconsistent,
}

/// A directory of the canaries' own, removed when this is dropped.
pub(crate) struct CanarySite {
    /// To be writable under the plan on trial. The canaries leave their notes there.
    pub(crate) granted: PathBuf,
    areas: Vec<PathBuf>,
    made: Vec<PathBuf>,
}

impl CanarySite {
    /// The areas that every site has.
    pub(crate) const INSIDE: usize = 0;
    pub(crate) const OUTSIDE: usize = 1;

    /// Makes a site in the first usual place that is `suitable` and writable.
    pub(crate) fn new(suitable: impl Fn(&Path) -> bool) -> Result<Self> {
        let mut site = Self { granted: PathBuf::new(), areas: Vec::new(), made: Vec::new() };
        let places = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into()];
        let mut places = places.into_iter().filter_map(|place| fs::canonicalize(place).ok());
        let base = places.find_map(|place| suitable(&place).then(|| site.private(&place).ok())?);
        let base = base.ok_or_else(|| {
            error!(
                Setup,
                "the canaries need a writable directory outside the boundary; set TMPDIR to one"
            )
        })?;
        site.granted = base.join("granted");
        site.add(site.granted.join("inside"))?;
        site.add(base.join("outside"))?;
        Ok(site)
    }

    /// Makes a new directory in `parent` that only we can enter, and that goes with the site.
    pub(crate) fn private(&mut self, parent: &Path) -> io::Result<PathBuf> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let (time, count) =
            (UNIX_EPOCH.elapsed().unwrap_or_default(), COUNT.fetch_add(1, Ordering::Relaxed));
        let path = parent.join(format!(
            ".inbounds-canary-{}-{}-{count}",
            process::id(),
            time.subsec_nanos()
        ));
        let builder = &mut fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(builder, 0o700);
        builder.create(&path)?;
        self.made.push(path.clone());
        Ok(path)
    }

    /// Fills `area` with files to try writes on, and gives its number.
    pub(crate) fn add(&mut self, area: PathBuf) -> Result<usize> {
        let fill = |generation: &str| -> io::Result<()> {
            fs::create_dir_all(area.join(generation))?;
            Attempt::ALL
                .iter()
                .try_for_each(|kind| kind.prepare(&area.join(generation).join(kind.name())))
        };
        let action = format_args!("prepare the canaries in {}", quote(&area));
        GENERATIONS.into_iter().try_for_each(fill).step(action)?;
        self.areas.push(area);
        Ok(self.areas.len() - 1)
    }

    /// The arguments that make our own binary the canary of this site.
    pub(crate) fn arguments(&self) -> Vec<OsString> {
        let paths = [&self.granted].into_iter().chain(&self.areas).map(OsString::from);
        [SENTINEL, GENERATIONS[0]].map(OsString::from).into_iter().chain(paths).collect()
    }

    pub(crate) fn outcome(&self, area: usize, kind: Attempt) -> Effect {
        let [child, grandchild] = GENERATIONS.map(|generation| {
            let note = note(&self.granted, area, generation, &kind.name());
            let victim = self.areas[area].join(generation).join(kind.name());
            match (note.exists(), kind.shows(&victim, &note.with_extension("spare"))) {
                (true, Some(true) | None) => Effect::Allowed,
                (false, Some(false) | None) => Effect::Refused,
                (true, Some(false)) => Effect::Private,
                (false, Some(true)) => Effect::Inconsistent,
            }
        });
        if child == grandchild { child } else { Effect::Inconsistent }
    }

    /// The first kind of write in `area` whose outcome is not the expected one.
    pub(crate) fn surprise(&self, area: usize, expected: Effect) -> Option<Attempt> {
        Attempt::ALL.iter().copied().find(|&kind| self.outcome(area, kind) != expected)
    }

    /// Whether either generation could see the files in `area`.
    pub(crate) fn was_seen(&self, area: usize) -> bool {
        GENERATIONS.iter().any(|generation| note(&self.granted, area, generation, "seen").exists())
    }

    /// Whether both generations ran to their end. Without that, a refusal means nothing.
    pub(crate) fn was_visited(&self) -> bool {
        GENERATIONS.iter().all(|generation| self.granted.join(generation).exists())
    }

    /// Shows that every kind of write works in such a site when nothing confines it.
    pub(crate) fn control(suitable: impl Fn(&Path) -> bool) -> Result<()> {
        let site = Self::new(suitable)?;
        GENERATIONS.iter().for_each(|generation| visit(generation, &site.granted, &site.areas));
        site.surprise(Self::OUTSIDE, Effect::Allowed).map_or(Ok(()), |kind| {
            let (kind, area) = (kind.name(), quote(&site.areas[Self::OUTSIDE]));
            Err(error!(
                Setup,
                "the {kind} canary fails in {area} even unconfined; set TMPDIR to another place"
            ))
        })
    }
}

impl Drop for CanarySite {
    fn drop(&mut self) {
        self.made.iter().for_each(|directory| drop(fs::remove_dir_all(directory)));
    }
}

fn note(granted: &Path, area: usize, generation: &str, what: &str) -> PathBuf {
    granted.join(format!("{area}-{generation}-{what}"))
}

/// One generation's attempts. A note that cannot be written shows as a missing last one.
pub(crate) fn visit(generation: &str, granted: &Path, areas: &[impl AsRef<Path>]) {
    let run = || -> io::Result<File> {
        for (index, area) in areas.iter().enumerate() {
            let directory = area.as_ref().join(generation);
            // In scratch space there is no directory until we make one.
            if fs::read_dir(&directory).is_ok() {
                File::create(note(granted, index, generation, "seen"))?;
            } else {
                let _ = fs::create_dir_all(&directory);
            }
            for kind in Attempt::ALL {
                let note = note(granted, index, generation, &kind.name());
                if kind.make(&directory.join(kind.name()), &note.with_extension("spare")).is_ok() {
                    File::create(note)?;
                }
            }
        }
        File::create(granted.join(generation))
    };
    let _ = run();
}

/// The canary's `main`.
pub(crate) fn run(arguments: &[OsString]) -> Result<()> {
    let misused = || error!(Usage, "{SENTINEL} is for inbounds's own use");
    let [generation, granted, areas @ ..] = arguments else { return Err(misused()) };
    let index = GENERATIONS.iter().position(|known| generation == known).ok_or_else(misused)?;
    visit(GENERATIONS[index], granted.as_ref(), areas);
    if let (Some(next), Ok(program)) = (GENERATIONS.get(index + 1), own_binary()) {
        let _ = Command::new(program).args([SENTINEL, next]).args(&arguments[1..]).status();
    }
    Ok(())
}

/// On Linux this name holds even if the file has been replaced, or lies beneath a hidden path.
pub(crate) fn own_binary() -> io::Result<PathBuf> {
    let running = Path::new("/proc/self/exe");
    if cfg!(target_os = "linux") && running.exists() {
        Ok(running.into())
    } else {
        std::env::current_exe()
    }
}
