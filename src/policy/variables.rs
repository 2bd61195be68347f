//! `${NAME}` and `${NAME:-default}`, at the start of a policy's path and anywhere in a value of `env`.

use std::ffi::OsString;
use std::path::PathBuf;

const DEEPEST: usize = 16;

/// The variable that tells a command that it is contained, and where.
pub(crate) const ROOT_VARIABLE: &str = "INBOUNDS_ROOT";

/// Takes apart what follows a `${` in `whole`: the name, the default, and the text after the brace.
fn reference<'a>(
    inner: &'a str,
    whole: &str,
    nesting: usize,
) -> Result<(&'a str, Option<&'a str>, &'a str), String> {
    let mut depth = 1_usize;
    let close = inner.find(|c: char| {
        depth = depth + usize::from(c == '{') - usize::from(c == '}');
        depth == 0
    });
    let close = close.ok_or_else(|| format!("a closing brace is missing in {whole:?}"))?;
    let (body, suffix) = (&inner[..close], &inner[close + 1..]);
    let (name, default) = body.split_once(":-").map_or((body, None), |(a, b)| (a, Some(b)));
    if name.is_empty() || !name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_') {
        return Err(format!("write a variable as ${{NAME}} or ${{NAME:-default}} in {whole:?}"));
    }
    if nesting == DEEPEST {
        return Err(format!("variables nest deeper than the limit of {DEEPEST} in {whole:?}"));
    }
    Ok((name, default, suffix))
}

fn unset(name: &str) -> String {
    format!("{name} is not set; set it, or write ${{{name}:-default}}")
}

/// Refuses a path that cannot be expanded, or that a shell would expand and we would not: taken
/// literally and skipped as missing, it would leave its rule out in silence.
pub(super) fn check(path: &str) -> Result<(), String> {
    // `start` is how the path begins if every variable is unset.
    let (mut start, mut nesting, mut has_later_variable) = (path, 0, false);
    while let Some(inner) = start.strip_prefix("${") {
        let (_, default, suffix) = reference(inner, path, nesting)?;
        has_later_variable |= suffix.contains("${");
        (start, nesting) = (default.unwrap_or("/"), nesting + 1);
    }
    let problem = match start.as_bytes() {
        _ if path.contains('\0') => "a path cannot hold a NUL character",
        _ if has_later_variable || start.contains("${") => "a variable can only start a path",
        [] => "a path cannot be empty",
        [b'$' | b'%', ..] => "write a variable as ${NAME}, or start a literal name with ./",
        [b'~', next, ..] if !b"/\\".contains(next) => {
            "only ~/ is expanded; start a literal name with ./"
        }
        _ => return Ok(()),
    };
    Err(format!("{problem}: {path:?}"))
}

/// Expands a checked path. An empty variable counts as unset, as it does for a shell's `:-`.
pub(crate) fn expand(
    path: &str,
    lookup: impl Fn(&str) -> Option<OsString>,
) -> Result<PathBuf, String> {
    let lookup = |name: &str| lookup(name).filter(|value| !value.is_empty());
    substitute(path, 0, &lookup, &|name| Err(unset(name))).map(PathBuf::from)
}

/// Refuses an entry of `env` that could not be put in an environment.
pub(super) fn check_setting(name: &str, value: Option<&str>) -> Result<(), String> {
    if name.is_empty() || name.contains(['=', '\0']) {
        return Err(format!("{name:?} is not the name of a variable"));
    }
    if name == ROOT_VARIABLE {
        return Err(format!("inbounds sets {name} itself; remove it from \"env\""));
    }
    match value {
        Some(value) if value.contains('\0') => Err(format!("the value of {name:?} holds a NUL")),
        // With every variable unset and allowed to be, each default is read too.
        Some(value) => substitute(value, 0, &|_| None, &|_| Ok(())).map(drop),
        None => Ok(()),
    }
}

/// A value, cut wherever it held `${TMPDIR}`. That means the command's, which is not yet chosen.
pub(crate) type Pieces = Vec<OsString>;

/// Expands a checked value of `env`. An empty variable counts as unset only beside a default.
pub(crate) fn expand_value(
    value: &str,
    lookup: impl Fn(&str) -> Option<OsString>,
) -> Result<Pieces, String> {
    // No value can hold a NUL, so one can mark the places.
    let lookup = |name: &str| if name == "TMPDIR" { Some("\0".into()) } else { lookup(name) };
    let text = substitute(value, 0, &lookup, &|name| Err(unset(name)))?;
    Ok(text.as_encoded_bytes().split(|&byte| byte == 0).map(crate::text::from_bytes).collect())
}

fn substitute(
    value: &str,
    nesting: usize,
    lookup: &dyn Fn(&str) -> Option<OsString>,
    when_unset: &dyn Fn(&str) -> Result<(), String>,
) -> Result<OsString, String> {
    let (mut text, mut rest) = (OsString::new(), value);
    while let Some((literal, inner)) = rest.split_once("${") {
        let (name, default, suffix) = reference(inner, value, nesting)?;
        text.push(literal);
        match (lookup(name), default) {
            (Some(found), _) if !found.is_empty() || default.is_none() => text.push(found),
            (_, Some(default)) => text.push(substitute(default, nesting + 1, lookup, when_unset)?),
            (_, None) => when_unset(name)?,
        }
        rest = suffix;
    }
    text.push(rest);
    Ok(text)
}
