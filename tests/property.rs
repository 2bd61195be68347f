//! On random trees and rules, `verdict` agrees with the kernel, whatever the order of the flags.
#![cfg(target_os = "linux")]

mod common;

use common::*;
use inbounds::{Mode, Policy};

/// Grows a tree under the root and outside it, and gives its directories, files and links.
fn grow(f: &Fixture, random: &mut Random) -> [Vec<String>; 3] {
    let mut directories = ["$R", "$R/.git/hooks", "$O", "$O/dir"].map(String::from).to_vec();
    let (mut files, mut links, mut script) = (Vec::new(), Vec::new(), String::new());
    for index in 0..22 {
        // "n1" and "n1-x" sort differently as bytes and as paths.
        let path = format!("{}/n{}{}", random.pick(&directories), index / 2, ["", "-x"][index % 2]);
        match random.below(5) {
            0..=2 => {
                script += &format!("mkdir {path}\n");
                directories.push(path);
            }
            3 => {
                script += &format!("echo original >{path}\n");
                files.push(path);
            }
            _ => {
                let target = random.pick(&[&directories[..], &files, &links].concat()).clone();
                script += &format!("ln -s{} {target} {path}\n", random.pick(&["", "r"]));
                links.push(path);
            }
        }
    }
    f.ok(&script);
    [directories, files, links]
}

fn round(f: &Fixture, seed: u64) -> Option<[usize; 2]> {
    let random = &mut Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1);
    let paths = grow(f, random).concat();
    let mode = [("full", Mode::Full), ("landlock", Mode::Landlock), ("mounts", Mode::Mounts)];
    let mut policy =
        Policy::new(&f.root).mode(mode.iter().find(|(name, _)| *name == f.mode).unwrap().1);
    let mut flags = Vec::new();
    for _ in 0..random.below(8) {
        let path = f.expand(random.pick(&paths).as_str());
        let kinds = if f.mode == "landlock" {
            &["write", "write", "write", "protect"][..]
        } else {
            &["write", "write", "protect", "protect", "hide", "scratch"]
        };
        let kind = *random.pick(kinds);
        policy = match kind {
            "write" => policy.write(&path),
            "protect" => policy.protect(&path),
            "hide" => policy.hide(&path),
            _ => policy.scratch(&path),
        };
        flags.push(format!("--{kind} {path}"));
    }
    let in_order = flags.join(" ");
    (1..flags.len()).for_each(|index| flags.swap(index, random.below(index + 1)));
    let launcher = format!("cd /; ib {}", flags.join(" "));
    let context = format!("seed {seed}: {launcher}");
    let Ok(plan) = policy.resolve() else {
        f.rejects(&launcher, "");
        return None;
    };
    assert_eq!(
        f.ok(&format!("{launcher} --dry-run")),
        f.ok(&format!("ib {in_order} --dry-run")),
        "{context}"
    );

    // Each file, and a new name in each directory, by every name that leads there. Scratch space
    // starts empty, so the parents of the place that the verdict names are made first.
    let target =
        |path: &String| if f.path(path).is_dir() { f.path(path).join("new") } else { f.path(path) };
    let targets: Vec<_> = paths.iter().map(target).collect();
    let verdicts: Vec<_> = targets.iter().map(|target| plan.verdict(target)).collect();
    let real: Vec<_> = paths
        .iter()
        .map(|path| target(&f.path(path).canonicalize().unwrap().display().to_string()))
        .collect();
    let before: Vec<_> = real.iter().map(|path| std::fs::read(path).ok()).collect();
    let mut script = String::new();
    for (target, verdict) in targets.iter().zip(&verdicts) {
        if verdict.rule().is_some_and(|rule| rule.access() == inbounds::Access::Scratch) {
            let place = verdict.path();
            let parent = place.parent().unwrap().display();
            script += &format!(
                "rm -f {parent} 2>/dev/null; mkdir -p {parent}; rmdir {} 2>/dev/null\n",
                place.display()
            );
        }
        script += &format!("op create {}\n", target.display());
    }
    f.write("$W/script", script);
    let answers = f.ok(&format!("{launcher} -- sh $W/script"));
    assert_eq!(answers.lines().count(), targets.len(), "{context}");
    for ((target, verdict), answer) in targets.iter().zip(&verdicts).zip(answers.lines()) {
        assert_eq!(
            answer == "ok",
            verdict.is_writable(),
            "{context}\n{target:?}: {answer}, {verdict}"
        );
    }
    for (path, before) in real.iter().zip(before) {
        let is_granted =
            plan.verdict(path).rule().is_some_and(|rule| rule.access() == inbounds::Access::Write);
        assert_eq!(std::fs::read(path).ok() != before, is_granted, "{context}\n{path:?}");
    }
    let writable = verdicts.iter().filter(|verdict| verdict.is_writable()).count();
    Some([writable, verdicts.len() - writable])
}

#[test]
fn verdicts_agree_with_the_kernel() {
    let rounds: u64 =
        std::env::var("INBOUNDS_TEST_ROUNDS").map_or(40, |count| count.parse().unwrap());
    let outcomes = std::sync::Mutex::new(Vec::new());
    for seed in 1..=rounds {
        each_mode(MODES, |f| outcomes.lock().unwrap().push(round(f, seed)));
    }
    let outcomes = outcomes.into_inner().unwrap();
    let launched: Vec<_> = outcomes.iter().flatten().collect();
    let [allowed, refused] =
        [0, 1].map(|index| launched.iter().map(|counts| counts[index]).sum::<usize>());
    println!(
        "{} of {} launched; {allowed} writes allowed and {refused} refused",
        launched.len(),
        outcomes.len()
    );
    assert!(
        launched.len() * 2 >= outcomes.len()
            && allowed >= launched.len()
            && refused >= launched.len()
    );
}
