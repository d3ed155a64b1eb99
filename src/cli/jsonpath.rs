//! kubectl's JSONPath templates: text with `{.path}`, `{"literal"}` and `{range .path}...{end}`.

use std::str::FromStr;

use serde_json::Value;
use serde_json_path::JsonPath;

const DEEPEST: usize = 32;

struct Query {
    source: String,
    path: JsonPath,
}

enum Part {
    Text(String),
    Query(Query),
    Range(Query, Vec<Part>),
}

pub struct Template(Vec<Part>);

/// The place of the first `wanted` that is not inside quotes.
fn unquoted(text: &str, wanted: char) -> Option<usize> {
    let (mut quote, mut escaped) = (None, false);
    text.char_indices().find_map(|(at, c)| {
        match (quote, std::mem::replace(&mut escaped, false)) {
            (_, true) => {}
            (_, false) if c == '\\' => escaped = true,
            (None, _) if c == wanted => return Some(at),
            (None, _) if c == '"' || c == '\'' => quote = Some(c),
            (Some(open), _) if c == open => quote = None,
            _ => {}
        }
        None
    })
}

impl FromStr for Query {
    type Err = String;

    /// kubectl's paths are those of RFC 9535, but that the root is implied and a name may hold any character.
    fn from_str(source: &str) -> Result<Self, String> {
        let (mut rest, mut standard) = (source.trim_start_matches(['$', '@']), "$".to_owned());
        while !rest.is_empty() {
            let end = match rest.starts_with('[') {
                true => unquoted(rest, ']').map_or(rest.len(), |at| at + 1),
                false => rest.len() - rest.trim_start_matches('.').len(),
            };
            let (step, tail) = rest.split_at(end);
            let end = if step.starts_with('[') {
                0
            } else {
                [unquoted(tail, '.'), unquoted(tail, '[')].into_iter().flatten().min().unwrap_or(tail.len())
            };
            let (name, tail) = tail.split_at(end);
            standard += if step == "." { "" } else { step };
            match name {
                "" => {}
                "*" => standard += "[*]",
                _ => standard += &format!("[{}]", Value::from(name.replace("\\.", "."))),
            }
            rest = tail;
        }
        Ok(Self {
            source: source.to_owned(),
            path: standard.parse().map_err(|_| format!("{source:?} is not a JSONPath"))?,
        })
    }
}

impl FromStr for Template {
    type Err = String;

    fn from_str(mut rest: &str) -> Result<Self, String> {
        let (mut parts, mut open) = (Vec::new(), Vec::new());
        while let Some((text, tail)) = rest.split_once('{') {
            parts.push(Part::Text(text.to_owned()));
            let (action, tail) = tail.split_at(unquoted(tail, '}').ok_or("a `{` is not closed")?);
            match action.trim() {
                "end" => {
                    let (query, outer) = open.pop().ok_or("an {end} has no {range}")?;
                    let body = std::mem::replace(&mut parts, outer);
                    parts.push(Part::Range(query, body));
                }
                literal if literal.starts_with(['"', '\'']) => {
                    let quoted = literal
                        .strip_prefix('\'')
                        .and_then(|inner| inner.strip_suffix('\''))
                        .map_or(literal.to_owned(), |inner| format!("\"{inner}\""));
                    parts.push(Part::Text(
                        serde_json::from_str(&quoted).map_err(|_| format!("{literal} is not a quoted text"))?,
                    ));
                }
                action => match action.strip_prefix("range ") {
                    Some(_) if open.len() == DEEPEST => return Err(format!("more than {DEEPEST} ranges are nested")),
                    Some(query) => open.push((query.trim().parse()?, std::mem::take(&mut parts))),
                    None => parts.push(Part::Query(action.parse()?)),
                },
            }
            rest = &tail[1..];
        }
        parts.push(Part::Text(rest.to_owned()));
        if open.is_empty() { Ok(Self(parts)) } else { Err("a {range} has no {end}".to_owned()) }
    }
}

fn render(parts: &[Part], root: &Value, current: &Value, as_json: bool, strict: bool) -> Result<String, String> {
    let find = |query: &Query| {
        let found = query.path.query(if query.source.starts_with('$') { root } else { current }).all();
        let names_one = !query.source.contains(['*', '?', ':']);
        if found.is_empty() && strict && names_one { Err(format!("{} is not found", query.source)) } else { Ok(found) }
    };
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let one = |part: &Part| match part {
        Part::Text(text) => Ok(text.clone()),
        Part::Query(query) if as_json => Ok(format!("{:#}\n", serde_json::json!(find(query)?))),
        Part::Query(query) => Ok(find(query)?.into_iter().map(plain).collect::<Vec<_>>().join(" ")),
        Part::Range(query, body) => {
            find(query)?.into_iter().map(|item| render(body, root, item, as_json, strict)).collect()
        }
    };
    parts.iter().map(one).collect()
}

impl Template {
    pub fn render(&self, document: &Value, as_json: bool, strict: bool) -> Result<String, String> {
        render(&self.0, document, document, as_json, strict)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(template: &str, strict: bool) -> Result<String, String> {
        let document = serde_json::json!({"k": "v", "a.b-c": 1, "list": [{"n": "x", "m": [1, 2]}, {"n": "y}"}]});
        template.parse::<Template>()?.render(&document, false, strict)
    }

    #[test]
    fn paths_filters_literals_and_ranges_work() {
        let rows = [
            ("<{.k}>", "<v>"),
            (r"{.a\.b-c}", "1"),
            ("{.list[*].n} {..n}", "x y} x y}"),
            ("{.list[0].m} {.list[-1:].n}", "[1,2] y}"),
            (r#"{.list[?(@.n=="y}")].n}"#, "y}"),
            (r#"{range .list[*]}{.n}{$.k}{range .m[*]}{@}{end}{"\n"}{end}"#, "xv12\ny}v\n"),
            ("{.missing}", ""),
        ];
        for (template, text) in rows {
            assert_eq!(rendered(template, false).as_deref(), Ok(text), "{template}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (template, why) in [
            ("{.k", "not closed"),
            ("{end}", "no {range}"),
            ("{range .k}", "no {end}"),
            ("{.a[}", "not a JSONPath"),
            ("{.z}", "not found"),
        ] {
            assert!(rendered(template, true).unwrap_err().contains(why), "{template}");
        }
    }

    #[test]
    fn no_template_panics() {
        let (pieces, mut random) = (
            ["{", "}", ".", "[", "]", "\"", "'", "\\", "range ", "end", "é", "*", "$", "k"],
            fastrand::Rng::with_seed(4),
        );
        let template = |_| (0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
        assert!((0..20_000).map(template).filter(|template| rendered(template, false).is_ok()).count() > 1000);
    }
}
