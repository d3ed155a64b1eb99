//! All YAML is read and written here, in the dialect that Kubernetes speaks: YAML 1.1.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_saphyr::{Options, UserMessageFormatter};

/// The largest input that is read. Real configurations are under 20 KiB.
pub const MAX_BYTES: usize = 4 << 20;

/// It looks like a space, and comes with text that is copied from a web page.
pub const NO_BREAK_SPACE: char = '\u{a0}';

/// Text that is not YAML, or not of the expected shape. It never quotes the input, which may hold keys.
#[derive(Debug)]
pub struct SyntaxError {
    pub line: Option<u64>,
    pub message: String,
}

impl std::fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<serde_saphyr::Error> for SyntaxError {
    fn from(error: serde_saphyr::Error) -> Self {
        let mut message = error.without_snippet().render_with_formatter(&UserMessageFormatter);
        if message.contains("unsupported") && message.contains("tag") {
            message = "a value that starts with ! needs quotes".to_owned();
        }
        Self { line: error.location().map(|location| location.line()), message }
    }
}

/// `12e4567` is text, as it is to Go, and `!word` would otherwise be read as nothing at all.
fn dialect(budget: Option<serde_saphyr::Budget>) -> Options {
    serde_saphyr::options! { legacy_octal_numbers: true, non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString, reject_unsupported_tags: true, with_snippet: false, budget: budget }
}

fn options() -> Options {
    // Aliases count as what they stand for, so a small file cannot grow into a large one.
    let budget = serde_saphyr::budget! { max_depth: 64, max_nodes: 200_000, max_aliases: 10_000, max_total_scalar_bytes: 2 * MAX_BYTES, enforce_alias_anchor_ratio: false };
    dialect(budget)
}

/// For one of any number of documents: what it may grow to follows its own size.
fn options_for_part(size: usize) -> Options {
    let (nodes, bytes) = (2_000 + 2 * size, (64 << 10) + 16 * size);
    let budget = serde_saphyr::budget! { max_depth: 128, max_nodes: nodes, max_events: 4 * nodes, max_total_scalar_bytes: bytes, enforce_alias_anchor_ratio: false };
    dialect(budget)
}

/// The text of a configuration file, without its byte-order mark.
pub fn text(bytes: &[u8]) -> Result<std::borrow::Cow<'_, str>, SyntaxError> {
    if bytes.len() > MAX_BYTES {
        return Err(SyntaxError { line: None, message: format!("larger than the limit of {} MiB", MAX_BYTES >> 20) });
    }
    decode(bytes)
}

pub fn decode(bytes: &[u8]) -> Result<std::borrow::Cow<'_, str>, SyntaxError> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        _ => Err(SyntaxError { line: None, message: "not UTF-8 or UTF-16 text; save it as UTF-8".to_owned() }),
    }
}

pub fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, SyntaxError> {
    Ok(serde_saphyr::from_str_with_options(&text(bytes)?, options())?)
}

/// Every document of a stream but the empty ones.
pub fn read_all<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, SyntaxError> {
    read_stream(text, options(), 0)
}

/// As [`read_all`], for a part of a file that has `before` lines in front of it.
pub fn read_part<T: DeserializeOwned>(text: &str, before: u64) -> Result<Vec<T>, SyntaxError> {
    read_stream(text, options_for_part(text.len()), before)
}

fn read_stream<T: DeserializeOwned>(text: &str, options: Options, before: u64) -> Result<Vec<T>, SyntaxError> {
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| {
        let mut error = SyntaxError::from(error);
        if let Some(line) = &mut error.line {
            error.message = error.message.replace(&format!("line {line},"), &format!("line {},", *line + before));
            *line += before;
        }
        if let Some((line, _)) = (before + 1..).zip(text.lines()).find(|(_, text)| text.contains(NO_BREAK_SPACE)) {
            error.message += &format!("; line {line} has a no-break space, which YAML does not take for a space");
        }
        error
    })
}

pub fn write(value: &impl Serialize) -> String {
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    serde_saphyr::to_string_with_options(value, options).expect("maps, lists and scalars can be written as YAML")
}

pub fn write_all<T: Serialize>(values: impl IntoIterator<Item = T>) -> String {
    values.into_iter().map(|value| write(&value)).collect::<Vec<_>>().join("---\n")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn scalars_are_read_as_kubernetes_reads_them() {
        let value: Value =
            read(b"\xef\xbb\xbfa: yes\r\nb: 0644\r\nc: 10_000\r\nd: &d {e: off}\r\nf: {<<: *d}\r\n").unwrap();
        assert_eq!(value, json!({"a": true, "b": 420, "c": 10000, "d": {"e": false}, "f": {"e": false}}));
    }

    #[test]
    fn words_that_yaml_1_1_takes_for_other_types_are_quoted() {
        for word in ["yes", "No", "on", "OFF", "y", "n", "0644", "1_000", "1e6", "12:30", "~", "2025-01-15", ""] {
            let written = write(&json!({"k": word}));
            assert!(written.contains(['"', '\'']), "{written}");
        }
    }

    #[test]
    fn any_text_survives_both_this_reader_and_an_independent_one() {
        let pieces = [
            " ", "  ", "\n", "\r", "\t", ":", ": ", "#", " #", "-", "- ", "---", "...", "'", "\"", "\\", "{", "[", "&",
            "*", "!", "|", ">", "%", "@", "`", "?", ",", "<<", "=", "a", "0", "yes", "null", "é", "\u{85}", "\u{2028}",
            "\u{feff}", "\u{1}",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text: String = (0..random.usize(0..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let value = json!({"list": [text, {"nested": text}], text.clone(): text});
            let written = write(&value);
            assert_eq!(read::<Value>(written.as_bytes()).ok().as_ref(), Some(&value), "{written}");
            assert_eq!(serde_yaml::from_str::<Value>(&written).ok().as_ref(), Some(&value), "{written}");
        }
    }

    #[test]
    fn long_lines_are_not_folded() {
        assert_eq!(write(&json!({"k": "word ".repeat(50) + "end"})).lines().count(), 1);
    }

    #[test]
    fn an_error_does_not_quote_its_surroundings() {
        let error = read::<Value>(b"token: abcdef.0123456789abcdef\nbad: ]\n").unwrap_err();
        assert_eq!(error.line, Some(2));
        assert!(!error.message.contains("0123456789"), "{error}");
    }
}
