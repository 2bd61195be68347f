//! The restrictions of `--hide-glob` and `--protect-glob`: one for each match.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::collector::{Collector, Restriction, while_trying};
use crate::boundary::{Kind, Place};
use crate::error::{Result, error};
use crate::host::pattern::{Dialect, Pattern};
use crate::host::wildcard::alternatives;
use crate::host::{Found, look, unless_absent};
use crate::plan::candidate::{Lookup, refusal};
use crate::plan::site::Site;
use crate::plan::spelling::{is_extended_pattern, unexpanded};
use crate::policy::Need;
use crate::text::quote;

/// Adds the matches of `text` that no pattern in `except` matches. It gives their number, which
/// may not be more than `room`.
pub(super) fn add(
    out: &mut Collector<'_>,
    text: &Path,
    except: &[PathBuf],
    rule: &Restriction,
    room: usize,
) -> Result<usize> {
    let expand = |text: &Path| {
        alternatives(text).map_err(|why| refusal(rule.limit.access(), text, &rule.origin, why))
    };
    let except = except.iter().map(|text| expand(text)).collect::<Result<Vec<_>>>()?.concat();
    let mut count = 0;
    for text in expand(text)? {
        count += add_alternative(out, &text, &except, rule, room - count)?;
    }
    Ok(count)
}

/// As `add`, once the braces have been expanded.
fn add_alternative(
    out: &mut Collector<'_>,
    text: &Path,
    except: &[PathBuf],
    rule: &Restriction,
    room: usize,
) -> Result<usize> {
    let (site, access) = (out.site, rule.limit.access());
    let refuse = |why: &str| refusal(access, text, &rule.origin, why);
    let (pattern, base) = parse(site, text).map_err(refuse)?;
    // A directory that cannot be read is no reason to refuse what can be.
    let searching = rule.needing(Need::Wanted);

    let mut matches: Vec<PathBuf> = Vec::new();
    let mut base_links: Vec<Place> = Vec::new();
    if !pattern.has_wildcard() {
        // The match itself may be a symlink, and is not followed here.
        let directory = base.file_name().and(base.parent()).unwrap_or(&base);
        let is_wrong_kind =
            pattern.wants_directory && base.metadata().is_ok_and(|data| !data.is_dir());
        if out.find(directory, &searching).is_some() && !is_wrong_kind {
            matches.push(base);
        }
    } else if let Some(Found { path, object, links, .. }) = out.find(&base, &searching) {
        out.protect_links(&links, rule);
        base_links = links;
        // `name/**` matches `name` too, but a plain `**` does not match the root.
        let is_directory = object.is_some_and(|object| object.kind == Kind::Directory);
        if !pattern.base.as_os_str().is_empty() && pattern.matches("".as_ref(), is_directory) {
            matches.push(path.clone());
        }
        let found = pattern.search(&path, room);
        matches.extend(found.paths);
        for (directory, cause) in found.failures {
            let doing = format_args!("it cannot be searched for {}", quote(text));
            out.fail(&directory, &searching, &while_trying(doing, cause));
        }
    }
    if matches.len() > room {
        return Err(error!(
            Policy,
            "with {}, the patterns match more than the limit of 10,000 paths; name a directory in \
             place of its files",
            quote(text)
        ));
    }
    if let Some(advice) = unexpanded(text)
        && !matches.iter().any(|path| look(path).is_ok())
    {
        out.warn(refuse(&format!("it matches nothing; {advice}")).to_string());
    }
    // Each exception, with the directory that it starts from and the matches that it left out.
    let mut excepted: Vec<(&Path, Vec<PathBuf>)> = Vec::new();
    for exception in except {
        let refuse = |why: &str| refuse(&format!("in the exception {}, {why}", quote(exception)));
        let (pattern, base) = parse(site, exception).map_err(refuse)?;
        let mut paths = leave_out(site, &pattern, &base, &mut matches);
        let advice = match is_extended_pattern(exception) {
            true => Some("!(...), @(...) and their kin are not supported; give each exception"),
            false => unexpanded(exception),
        };
        if let Some(advice) = advice
            && paths.is_empty()
            && !matches.is_empty()
        {
            out.warn(refuse(advice).to_string());
        }
        paths.push(base);
        excepted.push((exception, paths));
    }
    let kept: BTreeSet<&Path> = matches.iter().map(PathBuf::as_path).collect();
    for (exception, paths) in excepted {
        if let Some(holder) =
            paths.iter().flat_map(|path| path.ancestors()).find(|path| kept.contains(path))
        {
            out.warn(format!(
                "the exception {} has no effect in {}, since {} matches that whole directory; \
                 leave the directory out too, or use a narrower pattern",
                quote(exception),
                quote(holder),
                quote(text)
            ));
        }
    }
    for path in &matches {
        add_match(out, path, &base_links, rule, &searching);
    }
    Ok(matches.len())
}

/// A pattern, and its base as an absolute path.
fn parse(site: &Site, text: &Path) -> std::result::Result<(Pattern, PathBuf), &'static str> {
    let pattern = Pattern::parse(text, Dialect::Bash)?;
    let starts_at_root = pattern.base.as_os_str().is_empty() && pattern.has_wildcard();
    let base = site.anchor(if starts_at_root { ".".as_ref() } else { &pattern.base })?;
    Ok((pattern, base))
}

/// Takes out the paths that an exception matches. Where a look-up fails, the path keeps its rule.
fn leave_out(
    site: &Site,
    exception: &Pattern,
    base: &Path,
    paths: &mut Vec<PathBuf>,
) -> Vec<PathBuf> {
    // As in a match, the last name may be a symlink and is not followed.
    let resolve_parent = |path: &Path| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => Some(site.resolver.find(parent).ok()?.path.join(name)),
        _ => Some(site.resolver.find(path).ok()?.path),
    };
    let base = match exception.has_wildcard() {
        true => site.resolver.find(base).ok().map(|found| found.path),
        false => resolve_parent(base),
    };
    let is_excepted = |path: &Path| {
        let path = resolve_parent(path)?;
        let is_directory = look(&path).ok()?.0.kind == Kind::Directory;
        Some(exception.matches(path.strip_prefix(base.as_ref()?).ok()?, is_directory))
    };
    paths.extract_if(.., |path| is_excepted(path) == Some(true)).collect()
}

/// The checkout decides where a symlink leads. So a match that is a symlink is protected, and its
/// target gets the rule only if that is a regular file.
fn add_match(
    out: &mut Collector<'_>,
    path: &Path,
    base_links: &[Place],
    rule: &Restriction,
    searching: &Restriction,
) {
    let Some((object, _)) = out.or_fail(unless_absent(look(path)), path, searching).flatten()
    else {
        return;
    };
    let is_link = object.kind == Kind::Symlink;
    match out.find(path, if is_link { searching } else { rule }) {
        Some(Found { path, object: Some(target), mut links, .. })
            if !is_link || target.kind == Kind::File =>
        {
            links.extend_from_slice(base_links);
            out.add(path, rule, Lookup::Found(target), &links);
        }
        Some(Found { links, .. }) => out.protect_links(&links, rule),
        None if is_link => out.protect_links(&[Place { path: path.to_owned(), object }], rule),
        None => {}
    }
}
