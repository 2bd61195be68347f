//! Precedence, with no file system. A case is a list of requests, each with its expected outcome.

use super::decide;
use crate::boundary::Access::{Hide, Overlay, Protect, Scratch, Write};
use crate::boundary::{
    Access, Creation, Enforcer, Kind, Layers, Object, Obstacle, Platform, Target,
};
use crate::plan::candidate::{Candidate, Claim, Lookup, Outcome, Placeholder, Scope};
use crate::policy::{Need, Origin};

fn request(origin: Origin, access: Access, path: &str) -> Candidate {
    let need = if origin.is_users() { Need::Required } else { Need::Incidental };
    let found = Lookup::Found(Object { kind: Kind::Directory, id: (1, 1) });
    Candidate::new(
        path.into(),
        Claim { access, origin, need, scope: Scope::EVERYWHERE },
        found,
        &[],
    )
}

fn root() -> Candidate {
    request(Origin::Root, Write, "/r")
}

fn flag(access: Access, path: &str) -> Candidate {
    request(Origin::Flag, access, path)
}

fn preset(access: Access, path: &str) -> Candidate {
    request(Origin::BuiltIn("preset p".into()), access, path)
}

impl Candidate {
    fn only(mut self, scope: Scope) -> Self {
        self.claim.scope = scope;
        self
    }

    fn needing(mut self, need: Need) -> Self {
        self.claim.need = need;
        self
    }

    fn finding(self, lookup: Lookup) -> Self {
        Self { lookup, ..self }
    }

    fn through(self, link: &str) -> Self {
        Self { links: vec![link.into()], ..self }
    }

    fn placeholder(self) -> Self {
        let creation = Creation::like_parent(self.path.clone(), None, 0o700, true);
        self.finding(Lookup::Placeholder(Placeholder::Possible(creation)))
    }
}

fn name(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Enforced(Target::Existing(_)) => "rule",
        Outcome::Enforced(Target::ToCreate(_)) => "made",
        Outcome::Enforced(Target::InOverlay(_)) => "made in overlay",
        Outcome::Redirected(..) => "rule, warns",
        Outcome::Redundant => "redundant",
        Outcome::Skipped => "skipped",
        Outcome::SkippedWithWarning(_) => "skipped, warns",
        Outcome::Unenforced(_) => "unenforced",
        Outcome::UnenforcedWithWarning(_) => "unenforced, warns",
        Outcome::Refused(_) => "refused",
        Outcome::Unenforceable(_) => "unenforceable",
    }
}

/// Checks a case in both orders, as the order of the requests must never show.
#[track_caller]
fn check(layers: Layers, case: &[(Candidate, &str)]) {
    let describe = |Candidate { path, claim, .. }: &Candidate, outcome: &str| {
        format!("{path:?} {:?} by {}: {outcome}", claim.access, claim.origin)
    };
    let mut expected: Vec<String> = case.iter().map(|(c, outcome)| describe(c, outcome)).collect();
    expected.sort();
    let forwards: Vec<Candidate> = case.iter().map(|(candidate, _)| candidate.clone()).collect();
    for candidates in [forwards.iter().rev().cloned().collect(), forwards] {
        let outcomes = decide(candidates, Enforcer { platform: Platform::Linux, layers });
        let mut found: Vec<String> =
            outcomes.iter().map(|(c, outcome)| describe(c, name(outcome))).collect();
        found.sort();
        assert_eq!(found, expected);
    }
}

#[test]
fn between_equals_on_one_path_the_stricter_wins() {
    let lenient_first = [Write, Overlay, Scratch, Protect, Hide];
    for (index, &stricter) in lenient_first.iter().enumerate() {
        for &other in &lenient_first[..index] {
            check(
                Layers::Full,
                &[(flag(stricter, "/a"), "rule"), (flag(other, "/a"), "redundant")],
            );
        }
    }
}

#[test]
fn a_flag_beats_a_preset_which_beats_the_root() {
    check(Layers::Full, &[(flag(Write, "/a"), "rule"), (preset(Hide, "/a"), "redundant")]);
    check(Layers::Full, &[(root(), "redundant"), (preset(Protect, "/r"), "rule")]);
}

#[test]
fn the_deepest_rule_wins_and_one_that_changes_nothing_is_no_rule() {
    check(
        Layers::Full,
        &[
            (root(), "rule"),
            (flag(Write, "/r/a"), "redundant"),
            (flag(Protect, "/r/a/b"), "rule"),
            (flag(Protect, "/r/a/b/c"), "redundant"),
            (preset(Write, "/r/a/b/c/d"), "rule"),
            (flag(Protect, "/r-2"), "redundant"),
            (flag(Overlay, "/o"), "rule"),
            (flag(Overlay, "/o/a"), "redundant"),
        ],
    );
}

#[test]
fn a_scoped_rule_applies_only_where_its_scope_says() {
    for (scope, applies_beneath) in [
        (Scope::GRANTED, &[Write][..]),
        (Scope::OVERLAID, &[Overlay]),
        (Scope::DISCARDED, &[Overlay, Scratch]),
        (Scope::WRITABLE, &[Write, Overlay]),
    ] {
        for outer in [Write, Overlay, Scratch, Hide] {
            let outcome = if applies_beneath.contains(&outer) { "rule" } else { "redundant" };
            check(
                Layers::Full,
                &[
                    (flag(outer, "/a"), "rule"),
                    (request(Origin::Default, Protect, "/a/b").only(scope), outcome),
                ],
            );
        }
    }
    // The home's entries stay read-only beneath an overlay, but the root among them does not.
    let entry = preset(Protect, "/r").only(Scope::OVERLAID);
    check(Layers::Full, &[(root(), "rule"), (entry, "redundant")]);
}

#[test]
fn what_a_mode_cannot_enforce_ends_as_its_need_says() {
    for (need, outcome) in [
        (Need::Incidental, "unenforced"),
        (Need::Wanted, "unenforced, warns"),
        (Need::Required, "unenforceable"),
    ] {
        for access in [Overlay, Scratch, Protect, Hide] {
            check(
                Layers::Landlock,
                &[(root(), "rule"), (preset(access, "/r/a").needing(need), outcome)],
            );
        }
    }
    let overruled = preset(Hide, "/a").needing(Need::Required);
    check(Layers::Landlock, &[(overruled, "redundant"), (flag(Write, "/a"), "rule")]);
}

#[test]
fn a_rule_that_cannot_hold_does_not_excuse_another_on_its_path() {
    let own = flag(Protect, "/r/a").only(Scope::WRITABLE);
    check(
        Layers::Landlock,
        &[(root(), "rule"), (preset(Hide, "/r/a"), "unenforced"), (own, "unenforceable")],
    );
}

#[test]
fn no_other_rule_excuses_a_failed_look_up() {
    let refused = Lookup::Settled(Outcome::Refused(Obstacle::new("it failed", "try again")));
    let failed = flag(Protect, "/r/a").finding(refused);
    check(Layers::Full, &[(root(), "rule"), (failed, "refused"), (flag(Hide, "/r/a"), "rule")]);
}

#[test]
fn only_a_built_in_presets_grant_shows_anything_in_what_the_user_hid() {
    for (access, outcome) in [(Write, "rule"), (Overlay, "redundant"), (Protect, "redundant")] {
        check(Layers::Full, &[(flag(Hide, "/a"), "rule"), (preset(access, "/a/b"), outcome)]);
        check(Layers::Full, &[(preset(Hide, "/a"), "rule"), (preset(access, "/a/b"), "rule")]);
    }
}

#[test]
fn a_placeholder_is_made_only_where_the_command_could_make_the_path() {
    for (outer, outcome) in
        [(Write, "made"), (Overlay, "made in overlay"), (Scratch, "skipped"), (Hide, "skipped")]
    {
        check(
            Layers::Full,
            &[(flag(outer, "/a"), "rule"), (flag(Protect, "/a/b").placeholder(), outcome)],
        );
    }
    check(
        Layers::Landlock,
        &[
            (root(), "rule"),
            (flag(Hide, "/outside").placeholder(), "skipped"),
            (flag(Protect, "/r/a").placeholder(), "skipped, warns"),
            (preset(Hide, "/r/b").placeholder(), "skipped"),
        ],
    );
}

#[test]
fn a_link_in_a_writable_tree_cannot_redirect_a_rule_in_silence() {
    for (access, target, outcome) in [
        (Write, "/elsewhere", "refused"),
        (Write, "/secret/key", "refused"),
        (Write, "/r/src", "redundant"),
        (Overlay, "/r/src", "refused"),
        (Scratch, "/r/src", "rule, warns"),
        (Protect, "/secret/key", "redundant"),
        (Protect, "/r/src", "rule"),
    ] {
        let others =
            [(root(), "rule"), (flag(Write, "/cache"), "rule"), (flag(Hide, "/secret"), "rule")];
        let redirected = (flag(access, target).through("/cache/link"), outcome);
        check(Layers::Full, &[&others[..], &[redirected]].concat());
    }
    let own_link = flag(Protect, "/secret/key").through("/mine/link");
    check(Layers::Full, &[(flag(Hide, "/secret"), "rule"), (own_link, "rule")]);
}

#[test]
fn beneath_an_overlay_a_protection_through_a_writable_link_shows_only_a_regular_file() {
    for (kind, of_user, of_preset) in [
        (Kind::File, "rule", "rule"),
        (Kind::Directory, "unenforced, warns", "unenforced"),
        (Kind::Socket, "unenforced, warns", "unenforced"),
    ] {
        let found = || Lookup::Found(Object { kind, id: (1, 1) });
        let built_in = preset(Protect, "/o/a").only(Scope::WRITABLE);
        for (rule, outcome) in [(flag(Protect, "/o/a"), of_user), (built_in, of_preset)] {
            let linked = (rule.finding(found()).through("/r/link"), outcome);
            check(Layers::Full, &[(root(), "rule"), (flag(Overlay, "/o"), "rule"), linked]);
        }
    }
}

#[test]
fn a_pattern_that_hides_in_scratch_space_keeps_a_default_from_showing_anything_there() {
    let agent = |path: &str| request(Origin::Default, Protect, path).only(Scope::DISCARDED);
    check(
        Layers::Full,
        &[
            (flag(Scratch, "/t"), "rule"),
            (flag(Hide, "/t/a").only(Scope::VISIBLE), "redundant"),
            (agent("/t/a/agent"), "redundant"),
            (flag(Protect, "/t/a/named"), "rule"),
            (agent("/t/b/agent"), "rule"),
        ],
    );
}

#[test]
fn naming_a_links_target_too_ends_the_doubt_about_it() {
    for access in [Overlay, Scratch] {
        let linked = flag(access, "/r/src").through("/r/link");
        check(
            Layers::Full,
            &[(root(), "rule"), (flag(access, "/r/src"), "rule"), (linked, "redundant")],
        );
    }
}
