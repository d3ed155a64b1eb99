//! Times whole commands beside kubeadm and kubectl on fresh lab hosts, taking turns. `scripts/bench` runs it.

mod jobs;
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../all/support/mod.rs"]
mod support;

use support::{Host, Machine};

/// Who does the job.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Theirs,
    Ours,
}

impl Side {
    fn program(self) -> &'static str {
        if self == Self::Ours { "bootstrap" } else { "kubeadm" }
    }
}

struct Figure {
    name: String,
    seconds: f64,
    /// Nothing for a span of several commands.
    peak_mib: Option<f64>,
}

/// Runs one command, and returns its figure with what it printed.
fn timed(host: Host, name: impl ToString, command: &str) -> (Figure, String) {
    let script = format!(
        "began=$(date +%s%N); /usr/bin/time -f %M -o peak {command}; echo; echo $(($(date +%s%N) - began)) $(cat peak)"
    );
    let printed = host.sh(&script).ok();
    let numbers: Vec<f64> = printed.lines().last().unwrap().split(' ').map(|word| word.parse().unwrap()).collect();
    (Figure { name: name.to_string(), seconds: numbers[0] / 1e9, peak_mib: Some(numbers[1] / 1024.0) }, printed)
}

/// The mean, and a table cell with the range and the highest peak.
fn summary(figures: &[&Figure]) -> (f64, String) {
    let times = || figures.iter().map(|figure| figure.seconds);
    let (mean, least, most) =
        (times().sum::<f64>() / figures.len() as f64, times().fold(f64::MAX, f64::min), times().fold(0.0, f64::max));
    let digits = if mean < 0.1 {
        3
    } else if mean < 10.0 {
        2
    } else {
        1
    };
    let peak =
        figures.iter().filter_map(|figure| figure.peak_mib).reduce(f64::max).map(|peak| format!(", {peak:.0} MiB"));
    (mean, format!("{mean:.digits$} s ({least:.digits$} to {most:.digits$}){}", peak.unwrap_or_default()))
}

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let names = jobs::ALL.map(|(name, _)| name);
    assert!(wanted.iter().all(|name| names.contains(&name.as_str())), "the jobs are {names:?}");
    let pairs = std::env::var("PAIRS").map_or(3, |count| count.parse().expect("PAIRS is a number"));
    println!("| Job | kubeadm or kubectl | bootstrap | Faster by |\n|---|---|---|---|");
    for (_, job) in
        jobs::ALL.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|other| other == name))
    {
        let runs: Vec<_> = (0..pairs).map(|_| [Side::Theirs, Side::Ours].map(job)).collect();
        for (row, first) in runs[0][0].iter().enumerate() {
            let [theirs, ours] =
                [0, 1].map(|side| summary(&runs.iter().map(|pair| &pair[side][row]).collect::<Vec<_>>()));
            println!("| {} | {} | {} | {:.1}x |", first.name, theirs.1, ours.1, theirs.0 / ours.0);
        }
    }
}
