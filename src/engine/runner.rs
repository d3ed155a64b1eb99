//! Runs each phase as soon as those that it follows are over.

use std::time::Instant;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::{Context, Event, Phase, Selection};
use crate::error::{Error, Result};

async fn run_one<S>(cx: &Context<S>, phase: &Phase<S>, selection: &Selection) -> Result<()> {
    let Some(work) = phase.work.as_ref().filter(|_| selection.includes(phase) && (phase.concerns)(cx.spec())) else {
        return Ok(());
    };
    let (cx_of_phase, began) = (cx.in_phase(&phase.name), Instant::now());
    if !applies(cx, phase) {
        cx_of_phase.skip("a sandbox has no node");
        return Ok(());
    }
    cx.emit(Event::Began { phase: phase.name.clone() });
    work(cx_of_phase).await?;
    cx.emit(Event::Ended { phase: phase.name.clone(), took: began.elapsed() });
    Ok(())
}

fn applies<S>(cx: &Context<S>, phase: &Phase<S>) -> bool {
    !phase.needs_node || cx.supervisor().runtime().is_some()
}

/// The first failure ends the run. The phases under way are dropped, which a re-run takes like any crash.
pub async fn run<S>(cx: &Context<S>, phases: &[Phase<S>], selection: &Selection) -> Result<()> {
    let chosen =
        phases.iter().filter(|phase| selection.includes(phase) && (phase.concerns)(cx.spec()) && applies(cx, phase));
    Error::all(
        chosen.flat_map(|phase| phase.checks.iter().filter_map(|check| check(&cx.in_phase(&phase.name)).err())),
    )?;

    let (mut waiting, mut unfinished): (Vec<_>, Vec<_>) = phases.iter().map(|phase| (phase, phase)).unzip();
    let mut running = FuturesUnordered::new();
    loop {
        let is_free =
            |phase: &mut &Phase<S>| !phase.follows.iter().any(|name| unfinished.iter().any(|other| other.is_in(name)));
        running.extend(
            waiting
                .extract_if(.., is_free)
                .map(|phase| async move { run_one(cx, phase, selection).await.map(|()| phase) }),
        );
        let Some(over) = running.next().await.transpose()? else { break };
        unfinished.retain(|phase| phase.name != over.name);
    }
    assert!(waiting.is_empty(), "the phases follow each other in a circle");
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;
    use std::time::Duration;

    use super::*;
    use crate::config::Layout;
    use crate::error::Code;
    use crate::host::{Processes, Supervisor};

    /// The name of each phase that ran, with the second at which it ended.
    type Log = RefCell<Vec<(String, u64)>>;

    fn taking(name: &'static str, seconds: u64) -> Phase<(tokio::time::Instant, Log)> {
        Phase::new(name, "help", async move |cx: &Context<(tokio::time::Instant, Log)>| {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            cx.spec().1.borrow_mut().push((name.to_owned(), cx.spec().0.elapsed().as_secs()));
            if name == "bad" { Err(Error::new(Code::Aborted, "bad")) } else { Ok(()) }
        })
    }

    async fn outcome(phases: &[Phase<(tokio::time::Instant, Log)>], selection: Selection) -> String {
        let supervisor = Supervisor::Sandbox(Processes::new("/nowhere".as_ref()));
        let cx = Context::new(
            (tokio::time::Instant::now(), Log::default()),
            Layout::standard(None),
            supervisor,
            false,
            Rc::new(drop),
        );
        let error = run(&cx, phases, &selection).await.err().map(|error| error.message);
        cx.spec()
            .1
            .take()
            .iter()
            .map(|(name, second)| format!("{name}@{second}"))
            .chain(error)
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn chain() -> Vec<Phase<(tokio::time::Instant, Log)>> {
        vec![
            Phase::group("a", "help"),
            taking("a/x", 1),
            taking("a/y", 2),
            taking("ab", 1).after(["a"]),
            taking("c", 1).after(["ab"]),
        ]
    }

    #[tokio::test(start_paused = true)]
    async fn phases_run_side_by_side_once_their_predecessors_are_over() {
        assert_eq!(outcome(&chain(), Selection::AllBut(vec![])).await, "a/x@1 a/y@2 ab@3 c@4");
    }

    #[tokio::test(start_paused = true)]
    async fn a_skipped_phase_keeps_its_ordering() {
        assert_eq!(outcome(&chain(), Selection::skipping(&["ab".into()], &chain()).unwrap()).await, "a/x@1 a/y@2 c@3");
    }

    #[tokio::test(start_paused = true)]
    async fn a_group_is_chosen_or_skipped_whole() {
        assert_eq!(outcome(&chain(), Selection::Only("a".into())).await, "a/x@1 a/y@2");
        assert_eq!(outcome(&chain(), Selection::skipping(&["a/all".into()], &chain()).unwrap()).await, "ab@1 c@2");
    }

    #[test]
    fn skipping_an_unknown_phase_is_a_usage_error() {
        let error = Selection::skipping(&["a/z".into()], &chain()).unwrap_err();
        assert_eq!((error.code, error.hint.as_deref()), (Code::Usage, Some("the phases are a, a/x, a/y, ab, c")));
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_ends_the_run_at_once() {
        let phases = [taking("bad", 1), taking("slow", 100), taking("next", 1).after(["bad"])];
        assert_eq!(outcome(&phases, Selection::AllBut(vec![])).await, "bad@1 bad");
    }

    #[tokio::test(start_paused = true)]
    async fn every_refusal_is_reported_before_anything_runs() {
        let refusing = |name: &'static str| taking(name, 1).unless(move |_| Err(Error::new(Code::Aborted, name)));
        let phases = [taking("first", 1), refusing("b").after(["first"]), refusing("c"), refusing("d")];
        assert_eq!(outcome(&phases, Selection::AllBut(vec!["d".into()])).await, "2 problems:\n- b\n- c");
    }
}
