//! The one retry helper.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;
use tokio_retry::RetryIf;

use crate::error::{Error, Result};

/// How often, and for how long, to try something.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    pub interval: Duration,
    pub timeout: Duration,
}

impl Patience {
    /// Short enough that no wait is noticeably longer than what it waits for.
    const BRISK: Duration = Duration::from_millis(50);

    pub fn up_to(timeout: Duration) -> Self {
        Self { interval: Self::BRISK, timeout }
    }

    /// Makes a first attempt at once, and more while they fail with a transient error and there is time.
    /// The last error is returned as it is, so it is still transient exactly when time ran out.
    pub async fn retry<T, F: Future<Output = Result<T>>>(self, attempt: impl FnMut() -> F) -> Result<T> {
        let began = Instant::now();
        let asked = Cell::new(Duration::ZERO);
        let pauses = std::iter::from_fn(|| {
            let left = self.timeout.saturating_sub(began.elapsed());
            (!left.is_zero() && asked.get() <= left).then(|| self.interval.min(left).max(asked.get()))
        });
        let worth_it = |error: &Error| error.retry_after.inspect(|pause| asked.set(*pause)).is_some();
        RetryIf::start(pauses, attempt, worth_it).await
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::error::Code;

    /// The seconds at which attempts were made, and the last error's message.
    async fn attempts(timeout: u64, answer: impl Fn(usize) -> Error) -> (Vec<u64>, String) {
        let (began, times) = (Instant::now(), RefCell::new(Vec::new()));
        let patience = Patience { interval: Duration::from_secs(2), timeout: Duration::from_secs(timeout) };
        let attempt = || async {
            times.borrow_mut().push(began.elapsed().as_secs());
            Err::<(), _>(answer(times.borrow().len()))
        };
        let error = patience.retry(attempt).await.unwrap_err();
        (times.take(), error.message)
    }

    #[tokio::test(start_paused = true)]
    async fn the_first_attempt_is_made_even_with_no_time() {
        assert_eq!(attempts(0, Error::pending).await, (vec![0], "1".into()));
    }

    #[tokio::test(start_paused = true)]
    async fn the_last_attempt_is_at_the_deadline_and_its_error_is_kept() {
        assert_eq!(attempts(5, Error::pending).await, (vec![0, 2, 4, 5], "4".into()));
    }

    #[tokio::test(start_paused = true)]
    async fn what_cannot_succeed_is_not_retried() {
        assert_eq!(attempts(60, |n| Error::new(Code::ApiFailed, n)).await, (vec![0], "1".into()));
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_is_never_cut_short() {
        let busy = |n| Error { retry_after: Some(Duration::from_secs(7)), ..Error::pending(n) };
        assert_eq!(attempts(20, busy).await.0, [0, 7, 14]);
    }
}
