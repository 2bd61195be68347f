//! `${NAME}` and `${NAME:-default}` at the start of a policy's path.

use std::ffi::OsString;
use std::path::PathBuf;

/// A path taken apart: `${A:-${B:-~/b}/a}/x` has the variables (A, "/x") and (B, "/a"), and the
/// fallback "~/b".
struct Template<'a> {
    /// Outermost first, each with the text that follows its closing brace.
    variables: Vec<(&'a str, &'a str)>,
    fallback: Option<&'a str>,
}

const DEEPEST: usize = 16;

fn parse(path: &str) -> Result<Template<'_>, String> {
    let mut template = Template { variables: Vec::new(), fallback: Some(path) };
    while let Some(inner) = template.fallback.and_then(|text| text.strip_prefix("${")) {
        let mut depth = 1_usize;
        let close = inner.find(|c: char| {
            depth = depth + usize::from(c == '{') - usize::from(c == '}');
            depth == 0
        });
        let close = close.ok_or_else(|| format!("a closing brace is missing in {path:?}"))?;
        let (body, suffix) = (&inner[..close], &inner[close + 1..]);
        let (name, default) = body.split_once(":-").map_or((body, None), |(a, b)| (a, Some(b)));
        if name.is_empty() || !name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_') {
            return Err(format!("write a variable as ${{NAME}} or ${{NAME:-default}} in {path:?}"));
        }
        if template.variables.len() == DEEPEST {
            return Err(format!("variables nest deeper than the limit of {DEEPEST} in {path:?}"));
        }
        template.variables.push((name, suffix));
        template.fallback = default;
    }
    Ok(template)
}

/// Refuses a path that cannot be expanded, or that a shell would expand and we would not: taken
/// literally and skipped as missing, it would leave its rule out in silence.
pub(super) fn check(path: &str) -> Result<(), String> {
    let Template { variables, fallback } = parse(path)?;
    let mut literals = variables.iter().map(|(_, suffix)| *suffix).chain(fallback);
    let start = fallback.unwrap_or("/");
    let problem = match start.as_bytes() {
        _ if path.contains('\0') => "a path cannot hold a NUL character",
        _ if literals.any(|text| text.contains("${")) => "a variable can only start a path",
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
    let Template { variables, fallback } = parse(path)?;
    let mut values = variables.iter().enumerate().filter_map(|(index, (name, _))| {
        lookup(name).filter(|value| !value.is_empty()).map(|value| (value, index + 1))
    });
    let (mut text, used) = match (values.next(), fallback) {
        (Some(found), _) => found,
        (None, Some(fallback)) => (fallback.into(), variables.len()),
        (None, None) => {
            let name = variables.last().map_or("", |(name, _)| name);
            return Err(format!("{name} is not set; set it, or write ${{{name}:-default}}"));
        }
    };
    variables[..used].iter().rev().for_each(|(_, suffix)| text.push(suffix));
    Ok(text.into())
}
