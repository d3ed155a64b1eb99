//! Diffs that are safe to print.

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

pub fn unified(old: &str, new: &str) -> String {
    let diff = similar::TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(old, new);
    without_credentials(&diff.unified_diff().context_radius(2).missing_newline_hint(false).to_string())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_proxy_password_is_hidden() {
        let diff = super::unified("a: https://x/@y\n", "a: http://me:p@ss@proxy:3128/\n");
        assert_eq!(diff, "@@ -1 +1 @@\n-a: https://x/@y\n+a: http://<hidden>@proxy:3128/\n");
    }
}
