//! Asking before something drastic.

use crate::error::{Code, Error, Result};

/// Asks on the terminal, or takes the answer from a pipe. `refusal` says what a no leaves, and `flag` means yes.
pub async fn confirm(question: String, refusal: &str, flag: &str) -> Result<()> {
    let answer = tokio::task::spawn_blocking(move || {
        eprint!("{question} [y/N] ");
        std::io::stdin().lines().next().and_then(Result::ok)
    });
    match answer.await.ok().flatten().map(|line| line.trim().to_lowercase()).as_deref() {
        Some("y" | "yes") => Ok(()),
        _ => Err(Error::new(Code::Aborted, refusal).hint(format!("answer y, or pass {flag}"))),
    }
}
