//! Diffs that are safe to print.

use serde_json::Value;

use crate::cluster::apply::{LAST_APPLIED, essence};
use crate::config::yaml;
use crate::digest::sha256;

/// Hides the credentials of any URL, such as a proxy's.
fn without_credentials(text: &str) -> String {
    let mut parts = text.split("://");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |shown, part| {
        let authority = &part[..part.find(|c: char| c == '/' || c.is_whitespace()).unwrap_or(part.len())];
        match authority.rfind('@') {
            Some(at) => format!("{shown}://<hidden>{}", &part[at..]),
            None => shown + "://" + part,
        }
    })
}

/// Hides the values of environment variables in YAML. A few digits of a digest still show that one changed.
fn without_variables(yaml: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let (mut lines, mut shown, mut list_indent) = (yaml.lines().peekable(), String::new(), None);
    while let Some(line) = lines.next() {
        let text = line.trim_start();
        list_indent =
            list_indent.filter(|list| indent(line) > *list || (indent(line) == *list && text.starts_with("- ")));
        if list_indent.is_some() && text.starts_with("value:") {
            let more = std::iter::from_fn(|| lines.next_if(|next| next.is_empty() || indent(next) > indent(line)));
            let value: String = std::iter::once(text).chain(more).collect();

            shown += &format!("{}value: <hidden {}>\n", &line[..indent(line)], &sha256(value)[..4]);
            continue;
        }
        if matches!(text.trim_start_matches("- "), "env:" | "extraEnvs:") {
            list_indent = Some(line.len() - text.trim_start_matches("- ").len());
        }
        shown.extend([line, "\n"]);
    }
    shown
}

/// An object as it may be shown. Tools copy a Secret's values into its annotations, so those are hidden too.
fn shown(object: &Value, old: Option<&Value>) -> String {
    let (mut copy, is_secret) = (essence(object, true), object["kind"] == "Secret");
    for place in ["/data", "/metadata/annotations"] {
        let entries = copy.pointer_mut(place).and_then(Value::as_object_mut).into_iter().flatten();
        for (key, value) in entries.filter(|(key, _)| is_secret || *key == LAST_APPLIED) {
            let differs = old.and_then(|old| old.pointer(place)?.get(key)).is_some_and(|old| old != value);
            *value = if differs { "<hidden, changed>" } else { "<hidden>" }.into();
        }
    }
    yaml::write(&copy)
}

pub fn of_objects(old: Option<&Value>, new: &Value) -> String {
    unified(&old.map(|old| shown(old, None)).unwrap_or_default(), &shown(new, old))
}

/// YAML as it may be shown.
pub fn masked(yaml: &str) -> String {
    without_credentials(&without_variables(yaml))
}

pub fn unified(old: &str, new: &str) -> String {
    with_context(old, new, 2)
}

pub fn with_context(old: &str, new: &str, lines: usize) -> String {
    let (old, new) = (without_variables(old), without_variables(new));
    let diff = similar::TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(&old, &new);
    without_credentials(&diff.unified_diff().context_radius(lines).missing_newline_hint(false).to_string())
}

#[cfg(test)]
mod tests {
    #[test]
    fn variables_are_hidden_but_their_changes_show() {
        let pod = |value: &str| {
            crate::config::yaml::write(
                &serde_json::json!([{"env": [{"name": "KEY", "value": value}], "z": {"value": "plain"}}]),
            )
        };
        let diff = super::unified(&pod("secret"), &pod("two\n\nsecret lines\n"));
        assert!(!diff.contains("secret") && diff.contains("value: plain"), "{diff}");
        assert_eq!(diff.matches("value: <hidden ").count(), 2, "{diff}");
    }

    #[test]
    fn a_proxy_password_is_hidden() {
        let diff = super::unified("a: https://x/@y\n", "a: http://me:p@ss@proxy:3128/\n");
        assert_eq!(diff, "@@ -1 +1 @@\n-a: https://x/@y\n+a: http://<hidden>@proxy:3128/\n");
    }
}
