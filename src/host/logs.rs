//! Picks the lines of a log that say why a program ended.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

const WINDOW: u64 = 128 << 10;
const LINES: usize = 5;

pub fn tail(path: &Path) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(WINDOW)))?;
        file.read_to_end(&mut bytes)
    });
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A runtime puts the time, the stream and a continuation mark in front of each line.
fn without_cri_prefix(line: &str) -> &str {
    match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
        [_, "stdout" | "stderr", "F" | "P", text] => text,
        [_, "stdout" | "stderr", "F" | "P"] => "",
        _ => line,
    }
}

fn is_fatal(line: &str) -> bool {
    let klog_fatal =
        line.starts_with('F') && line.get(1..5).is_some_and(|date| date.bytes().all(|byte| byte.is_ascii_digit()));
    let starts = ["Error:", "error:", "panic:", "flag provided but not defined", "invalid value", "invalid boolean"];
    let marks = ["command failed", r#""level":"fatal""#, r#""level":"panic""#, "failed to verify flags", " C | "];
    klog_fatal || starts.iter().any(|start| line.starts_with(start)) || marks.iter().any(|mark| line.contains(mark))
}

pub fn has_fatal(log: &str) -> bool {
    log.lines().any(is_fatal)
}

pub fn lost_its_lease(cause: &str) -> bool {
    cause.to_lowercase().contains("leaderelection lost") || cause.contains("leader election lost")
}

/// The fatal lines if there are any, since usage text often follows them, and otherwise the last lines.
pub fn cause(log: &str) -> String {
    let lines: Vec<_> =
        log.lines().map(without_cri_prefix).map(str::trim_end).filter(|line| !line.is_empty()).collect();
    let fatal: Vec<_> = lines.iter().copied().filter(|line| is_fatal(line)).collect();
    let chosen = if fatal.is_empty() { lines } else { fatal };
    let last = &chosen[chosen.len().saturating_sub(LINES)..];
    last.iter().map(|line| format!("\n    {}", line.chars().take(400).collect::<String>())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fatal_line_is_found_above_the_usage_text() {
        let log =
            "2027-01-01T00:00:00Z stderr F flag provided but not defined: -x\n2027-01-01T00:00:00Z stderr F Usage:\n";
        assert_eq!(cause(log), "\n    flag provided but not defined: -x");
    }

    #[test]
    fn without_a_fatal_line_the_last_ones_are_shown() {
        assert_eq!(cause("1\n2\n3\n4\n\n5\n6\n"), "\n    2\n    3\n    4\n    5\n    6");
    }
}
