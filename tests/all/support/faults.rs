//! Faults at exact points of a run, made by strace, so that the program needs no hooks for them.

use std::collections::BTreeSet;

use super::Machine;

/// Whether the long versions of the seeded tests were asked for.
pub fn is_long() -> bool {
    std::env::var_os("LONG").is_some()
}

/// Runs a command until it gets through, killing it each time right after an effect that it had not yet been
/// killed after. Returns those effects. The program prints a line for each. The short version passes over
/// three in four.
pub fn kill_after_each_effect(machine: &impl Machine, words: &str) -> BTreeSet<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut stride = || if is_long() { 1 } else { random.usize(1..8) };
    let (mut seen, mut count) = (BTreeSet::new(), stride());
    loop {
        let tracer =
            format!("strace -qq -s 200 -o trace -P $PWD/lines -e trace=write -e inject=write:signal=KILL:when={count}");
        let run = machine
            .sh(&format!(
                ": >lines; {tracer} $COMMAND {words} >lines || {{ [ $? = 137 ]; grep ^write trace | tail -1; }}"
            ))
            .ok();
        let Some(line) = run.split('"').nth(1) else { return seen };
        // Some effects, such as a renewal, are made again by each run.
        let effect = line.split(['(', '\\']).next().unwrap().to_owned();
        count = if line.starts_with('[') && seen.insert(effect) { stride() } else { count + stride() };
    }
}

/// Fails the first call of a kind, then in the next run the second, and so on, until a run gets through. `after`
/// is called after each run that has failed. Returns their number.
pub fn fail_each_call(machine: &impl Machine, words: &str, (call, error): (&str, &str), after: impl Fn()) -> usize {
    let attempt = |count: &usize| {
        let run = machine.sh(&format!(
            "strace -qq -o trace -e trace={call} -e inject={call}:error={error}:when={count} $COMMAND {words}"
        ));
        let has_failed = run.code != Some(0);
        if has_failed {
            run.fails(1, &["error: ", "(os error "]);
            after();
        }
        has_failed
    };
    (1..).take_while(attempt).count()
}
