//! On random trees and rules, the binary does what the manual's PRECEDENCE says.
//!
//! `Model` restates that section and shares no code with the planner. It predicts whether a launch
//! is refused and why, whether it warns, and what a command can then do with each path. The
//! library's `verdict` must agree too, and the order of the flags must not matter.
//!
//! `INBOUNDS_TEST_ROUNDS` sets the number of trees for each mode. Under root, the two users share them.
#![cfg(target_os = "linux")]

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};

use crate::common::*;
use inbounds::{Mode, Policy};
use serde_json::json;

/// From the least strict to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Write,
    Overlay,
    Scratch,
    Protect,
    Hide,
}
use Kind::*;

impl Kind {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Who asks. A policy's own entries rank as flags do, and the root's grant as a default.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Default,
    Preset,
    Flag,
}

#[derive(Clone, Debug)]
struct Rule {
    kind: Kind,
    rank: Rank,
    /// With symlinks resolved.
    path: PathBuf,
    /// The symlinks on the way.
    links: Vec<PathBuf>,
}

/// Where a path leads, and through which symlinks.
fn follow(path: &Path) -> (PathBuf, Vec<PathBuf>) {
    let (mut here, mut links) = (PathBuf::new(), Vec::new());
    for name in path {
        if name == ".." {
            here.pop();
        } else if let Ok(target) = fs::read_link(here.join(name)) {
            let (end, more) = follow(&here.join(target));
            links.push(here.join(name));
            links.extend(more);
            here = end;
        } else {
            here.push(name);
        }
    }
    (here, links)
}

/// The deepest rule wins, then the higher rank, then the stricter.
fn winner(rules: &[Rule], path: &Path) -> Option<Kind> {
    let above = rules.iter().filter(|rule| path.starts_with(&rule.path));
    above.max_by_key(|rule| (rule.path.iter().count(), rule.rank, rule.kind)).map(|rule| rule.kind)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Kept,
    Lost,
    Refused,
}

#[derive(Default)]
struct Model {
    rules: Vec<Rule>,
    /// Words that name each cause for a refusal. The message has to give one of them.
    refusals: Vec<&'static str>,
    warns: bool,
    /// Whether a link redirects an overlay or scratch space to where there is one anyway. The
    /// manual leaves open whether that draws the refusal or the warning.
    is_unspecified: bool,
}

const ABSENT: &str = "does not exist";
const NO_DIRECTORY: &str = "not a directory";
const HOME: &str = "home directory";
const SYMLINK: &str = "through the symlink";
const LANDLOCK: &str = "mode landlock cannot";

impl Model {
    fn new(f: &Fixture, requests: &[Request]) -> Self {
        let default = |kind, path| Rule { kind, rank: Rank::Default, path, links: Vec::new() };
        let (mut model, mut asked) = (Self::default(), vec![default(Write, f.root.clone())]);
        for request in requests {
            let (kind, (path, links)) = (request.kind, follow(&f.root.join(&request.path)));
            model.refuse_if(!path.exists(), ABSENT);
            model.refuse_if(matches!(kind, Scratch | Overlay) && path.is_file(), NO_DIRECTORY);
            model.refuse_if(kind == Write && f.home.starts_with(&path), HOME);
            asked.push(Rule { kind, rank: request.source.rank(), path, links });
        }
        asked.push(default(Protect, f.path(".git/hooks")));

        // An earlier run could have planted a link that lies in the root or in a grant.
        let is_granted = |link: &PathBuf| {
            asked.iter().any(|rule| rule.kind == Write && link.starts_with(&rule.path))
        };
        let is_steerable = |rule: &Rule| rule.links.iter().any(is_granted);
        let (steerable_grants, rest): (Vec<_>, Vec<_>) =
            asked.iter().cloned().partition(|rule| rule.kind == Write && is_steerable(rule));

        // Some protections depend on what the other rules make of their path.
        let (dependent, firm): (Vec<_>, Vec<_>) = rest.into_iter().partition(|rule| {
            rule.kind == Protect && (rule.rank != Rank::Flag || is_steerable(rule))
        });
        let would_uncover = |rule: &Rule| is_steerable(rule) && !rule.path.is_file();
        // What mode landlock cannot enforce makes nothing of a path.
        let mut holding = firm.clone();
        holding.retain(|rule| f.mode != "landlock" || matches!(rule.kind, Write | Protect));
        let applies = |rule: &Rule| match (rule.rank, winner(&holding, &rule.path)) {
            (_, Some(Hide | Scratch)) => false,
            (_, Some(Overlay)) if would_uncover(rule) => false,
            (_, Some(Write)) | (Rank::Preset, Some(Overlay)) | (Rank::Flag, _) => true,
            _ => false,
        };
        model.rules = dependent.into_iter().filter(applies).chain(firm.clone()).collect();

        let mut protections = asked.iter().filter(|rule| rule.kind == Protect);
        model.warns = protections.any(|rule| {
            let is_overruled = |other: &Rule| other.path == rule.path && other.rank > rule.rank;
            would_uncover(rule)
                && winner(&model.rules, &rule.path) == Some(Overlay)
                && !model.rules.iter().any(is_overruled)
        });
        for grant in &steerable_grants {
            model.refuse_if(winner(&model.rules, &grant.path) != Some(Write), SYMLINK);
        }
        let direct: Vec<_> =
            model.rules.iter().filter(|rule| !is_steerable(rule)).cloned().collect();
        for rule in asked.iter().filter(|rule| matches!(rule.kind, Overlay | Scratch)) {
            let is_redirected =
                is_steerable(rule) && winner(&model.rules, &rule.path) == Some(rule.kind);
            model.is_unspecified |= is_redirected && winner(&direct, &rule.path) == Some(rule.kind);
            model.refuse_if(rule.kind == Overlay && is_redirected, SYMLINK);
            model.warns |= rule.kind == Scratch && is_redirected;
        }

        // Mode landlock cannot protect the hooks, and starts anyway.
        if f.mode == "landlock" {
            model.rules.retain(|rule| (rule.kind, rule.rank) != (Protect, Rank::Default));
        }

        // All but a grant also protect each writable link on the way.
        for rule in asked.iter().filter(|rule| rule.kind != Write) {
            for link in &rule.links {
                if winner(&model.rules, link) == Some(Write) {
                    model.rules.push(default(Protect, link.clone()));
                }
            }
        }

        if f.mode == "landlock" {
            let is_in_a_grant = |path: &Path| {
                path.ancestors().any(|above| winner(&model.rules, above) == Some(Write))
            };
            let needs_mounts = |rule: &Rule| match winner(&model.rules, &rule.path) {
                Some(Write) => false,
                Some(Protect) => is_in_a_grant(&rule.path),
                _ => true,
            };
            model.refuse_if(model.rules.iter().any(needs_mounts), LANDLOCK);
        }
        model
    }

    fn refuse_if(&mut self, condition: bool, words: &'static str) {
        self.refusals.extend(condition.then_some(words));
    }

    fn shows(&self, path: &Path) -> bool {
        !matches!(winner(&self.rules, path), Some(Hide | Scratch))
    }

    fn write_to(&self, path: &Path) -> Fate {
        match winner(&self.rules, path) {
            Some(Write) => Fate::Kept,
            Some(Overlay | Scratch) => Fate::Lost,
            Some(Protect | Hide) | None => Fate::Refused,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    Flag,
    Policy,
    Preset,
}

impl Source {
    fn rank(self) -> Rank {
        if self == Self::Preset { Rank::Preset } else { Rank::Flag }
    }
}

#[derive(Debug)]
struct Request {
    kind: Kind,
    source: Source,
    path: PathBuf,
}

struct Tree {
    directories: Vec<PathBuf>,
    files: Vec<PathBuf>,
    links: Vec<PathBuf>,
}

/// Grows a tree in the root, outside it and in the home directory.
fn grow(f: &Fixture, random: &mut Random) -> Tree {
    let mut directories =
        ["$R", "$R/.git", "$R/.git/hooks", "$O", "$O/dir", "$HOME"].map(|p| f.path(p)).to_vec();
    let (mut files, mut links) = (Vec::new(), Vec::new());
    for index in 0..16 {
        // "n1" and "n1-x" sort differently as bytes and as paths.
        let parent = random.pick(&directories).clone();
        let path = parent.join(format!("n{}{}", index / 2, ["", "-x"][index % 2]));
        match random.below(6) {
            0..=2 => {
                fs::create_dir(&path).unwrap();
                directories.push(path);
            }
            3 => files.push(path),
            _ => {
                let target = random.pick(&[&directories[..], &files, &links].concat()).clone();
                let up = "../".repeat(parent.strip_prefix(&f.work).unwrap().iter().count());
                let relative = Path::new(&up).join(target.strip_prefix(&f.work).unwrap());
                symlink(random.pick(&[target, relative]), &path).unwrap();
                links.push(path);
            }
        }
    }
    files.extend(directories.iter().map(|directory| directory.join("file")));
    files.iter().for_each(|file| fs::write(file, "original\n").unwrap());
    let owner = f.root.metadata().unwrap();
    for path in directories.iter().chain(&files).chain(&links) {
        lchown(path, Some(owner.uid()), Some(owner.gid())).unwrap();
    }
    Tree { directories, files, links }
}

/// Rules that mostly meet: on one path, above one another, or through a link.
fn choose_requests(f: &Fixture, tree: &Tree, random: &mut Random) -> Vec<Request> {
    let kinds = if f.mode == "landlock" && random.below(6) > 0 {
        &[Write, Write, Protect][..]
    } else {
        &[Write, Write, Protect, Protect, Hide, Scratch, Overlay]
    };
    let everything = [&tree.directories[..], &tree.files, &tree.links].concat();
    let focus = follow(random.pick(&everything).as_path()).0;
    let leads_near = |path: &&PathBuf| focus.starts_with(follow(path).0);
    let near: Vec<_> = everything.iter().filter(leads_near).cloned().collect();
    let request = |random: &mut Random| {
        let kind = *random.pick(kinds);
        let mut path = match random.below(60) {
            0 => random.pick(&tree.directories).join("absent"),
            // The test's own programs are in there, so it has to stay visible.
            1..=4 if !matches!(kind, Hide | Scratch) => f.work.clone(),
            5..=24 => random.pick(&everything).clone(),
            _ => random.pick(&near).clone(),
        };
        if matches!(kind, Scratch | Overlay) && path.is_file() && random.below(8) > 0 {
            path.pop();
        } else if matches!(kind, Write | Protect | Hide) && path.is_symlink() && path.is_dir() {
            path = random.pick(&[path.join("file"), path.clone(), path]).clone();
        }
        if let (Ok(relative), 0) = (path.strip_prefix(&f.root), random.below(2)) {
            path = Path::new(".").join(relative);
        }
        let sources = [Source::Flag, Source::Flag, Source::Policy, Source::Preset, Source::Preset];
        Request { kind, source: *random.pick(&sources), path }
    };
    (0..1 + random.below(6)).map(|_| request(random)).collect()
}

/// Writes the policy file, and gives the flags.
fn spell(f: &Fixture, requests: &[Request]) -> Vec<String> {
    let of = |source| requests.iter().filter(move |request| request.source == source);
    let entries = |source| {
        let mut lists = BTreeMap::<_, Vec<_>>::new();
        of(source).for_each(|one| lists.entry(one.kind.name()).or_default().push(&one.path));
        json!(lists)
    };
    let mut policy = entries(Source::Policy);
    policy["presets"] = json!({"mine": entries(Source::Preset)});
    f.policy(&policy.to_string());
    let flags = of(Source::Flag).map(|one| format!("--{} {}", one.kind.name(), one.path.display()));
    flags.chain(["--policy $W/p.json".into(), "--preset mine".into()]).collect()
}

fn library_plan(f: &Fixture, requests: &[Request]) -> inbounds::Plan {
    let mode = match f.mode {
        "full" => Mode::Full,
        "mounts" => Mode::Mounts,
        _ => Mode::Landlock,
    };
    let policy = Policy::new(&f.root).mode(mode).load(f.path("$W/p.json")).unwrap().preset("mine");
    let flags = requests.iter().filter(|request| request.source == Source::Flag);
    let policy = flags.fold(policy, |policy, Request { kind, path, .. }| match kind {
        Write => policy.write(path),
        Overlay => policy.overlay(path),
        Scratch => policy.scratch(path),
        Protect => policy.protect(path),
        Hide => policy.hide(path),
    });
    policy.resolve().unwrap()
}

/// Each function prints whether its operation worked.
const PROBES: &str = r#"exec 2>/dev/null
say() { [ $? = 0 ] && echo true || echo false; }
reads() { read -r line <$1; say; }
writes() { echo more >>$1; say; }
moves() { [ $(op rename $1 $1.moved) = ok ] && op rename $1.moved $1 >/dev/null; say; }
"#;

/// Launches with one set of rules, and names what was seen.
fn compare(f: &Fixture, tree: &Tree, random: &mut Random, context: &str) -> Vec<String> {
    let requests = choose_requests(f, tree, random);
    let model = Model::new(f, &requests);
    let mut flags = spell(f, &requests);
    let in_order = flags.join(" ");
    (1..flags.len()).for_each(|index| flags.swap(index, random.below(index + 1)));
    let launcher = format!("cd /; ib {}", flags.join(" "));
    let links: Vec<_> = tree.links.iter().map(|link| (link, link.read_link().unwrap())).collect();
    let context = format!("{context}\n{requests:?}\nlinks: {links:?}")
        .replace(f.work.to_str().unwrap(), "$W");

    let [shuffled, ordered] = [&launcher, &format!("ib {in_order}")]
        .map(|flags| f.sh(&format!("{flags} --dry-run")))
        .map(|ran| (ran.status, ran.out));
    assert_eq!(shuffled, ordered, "{context}\nas {launcher}");
    if model.is_unspecified {
        return Vec::new();
    }
    if !model.refusals.is_empty() {
        let ran = f.sh(&format!("{launcher} -- echo started"));
        let cause = model.refusals.iter().find(|words| ran.err.contains(**words));
        assert!(
            ran.status.code() == Some(125) && ran.out.is_empty() && cause.is_some(),
            "{context}\nwanted one of {:?}: {ran:?}",
            model.refusals
        );
        return vec![cause.unwrap().to_string()];
    }
    if requests.iter().any(|request| request.kind == Overlay) && !kernel_has_overlays() {
        return Vec::new();
    }

    // Every file is read and written, each directory gets a new one, and each link is renamed.
    let fresh = format!("new{}", random.below(1 << 30));
    let new_files = tree.directories.iter().map(|directory| directory.join(&fresh));
    let written: Vec<_> = tree.files.iter().cloned().chain(new_files).collect();
    let reads = tree.files.iter().map(|file| ("reads", file, model.shows(file)));
    let writes = written.iter().map(|file| ("writes", file, model.write_to(file) != Fate::Refused));
    // In an overlay nothing depends on whether a link can be renamed.
    let links = tree.links.iter().filter(|link| model.write_to(link) != Fate::Lost);
    let moves = links.map(|link| ("moves", link, model.write_to(link) == Fate::Kept));
    let probes: Vec<_> = reads.chain(writes).chain(moves).collect();

    // Scratch space starts empty, so its directories have to be made again.
    let mut script = format!("{PROBES}mkdir -p /");
    for directory in tree.directories.iter().filter(|path| !model.shows(path)) {
        script += &format!(" {}", directory.display());
    }
    for (probe, path, _) in &probes {
        script += &format!("\n{probe} {}", path.display());
    }
    f.write("$W/script", script);
    let before: Vec<_> = written.iter().map(|path| fs::read(path).ok()).collect();
    let ran = f.sh(&format!("{launcher} -- sh $W/script"));
    assert!(ran.status.success(), "{context}\n{}", ran.err);
    assert_eq!(!ran.err.is_empty(), model.warns, "{context}\nthe warning: {}", ran.err);
    assert_eq!(ran.out.lines().count(), probes.len(), "{context}");
    for ((probe, path, works), answer) in probes.iter().zip(ran.out.lines()) {
        assert_eq!(answer, works.to_string(), "{context}\n{probe} {path:?}");
    }

    let (plan, mut seen) = (library_plan(f, &requests), Vec::new());
    for (path, before) in written.iter().zip(before) {
        let fate = model.write_to(path);
        assert_eq!(fs::read(path).ok() != before, fate == Fate::Kept, "{context}\nkept {path:?}");
        let verdict = plan.verdict(path);
        assert_eq!(verdict.is_writable(), fate != Fate::Refused, "{context}\n{verdict}");
        seen.extend(winner(&model.rules, path).map(Kind::name));
    }
    for link in &tree.links {
        let name = if link.is_dir() { link.join("file") } else { link.clone() };
        let (file, way) = follow(&name);
        if way.iter().all(|link| model.shows(link)) && model.shows(&file) {
            let (verdict, fate) = (plan.verdict(&name), model.write_to(&file));
            assert_eq!(verdict.is_writable(), fate != Fate::Refused, "{context}\n{verdict}");
        }
    }
    seen
}

/// Compares many rule sets, which between them have to show everything in `wanted`.
fn agrees_with_the_model(mode: &'static str, first_seed: u64, wanted: &[&str]) {
    let rounds = std::env::var("INBOUNDS_TEST_ROUNDS").map_or(12, |count| count.parse().unwrap());
    let (next, seen) = (Cell::new(first_seed), RefCell::new(Vec::new()));
    // `each_mode` takes one seed for each user. The seeds must be the same however many there are.
    for _ in (0..rounds).step_by(users().len()) {
        each_mode(&[mode], |f| {
            let seed = next.replace(next.get() + 1);
            let random = &mut Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1);
            let tree = grow(f, random);
            for set in 0..16 {
                let context = format!("seed {seed}, set {set}");
                seen.borrow_mut().extend(compare(f, &tree, random, &context));
            }
        });
    }
    // The seed has not moved if the host lacks the mode.
    if next.get() != first_seed {
        for name in wanted.iter().filter(|name| **name != "overlay" || kernel_has_overlays()) {
            assert!(seen.borrow().iter().any(|one| one == name), "no case of: {name}");
        }
    }
}

const WITH_MOUNTS: &[&str] =
    &["write", "overlay", "scratch", "protect", "hide", ABSENT, NO_DIRECTORY, HOME, SYMLINK];

#[test]
fn mode_full_follows_the_manual() {
    agrees_with_the_model("full", 1_000_000, WITH_MOUNTS);
}

#[test]
fn mode_mounts_follows_the_manual() {
    agrees_with_the_model("mounts", 2_000_000, WITH_MOUNTS);
}

#[test]
fn mode_landlock_follows_the_manual() {
    agrees_with_the_model("landlock", 3_000_000, &["write", "protect", HOME, SYMLINK, LANDLOCK]);
}
