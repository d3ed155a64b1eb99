//! Keys, certificates and the cryptography of joining. No I/O.

mod certificate;
mod issue;
pub mod jws;
mod key;

mod profile;
pub mod rotation;
pub mod sealed;
pub mod table;

pub use certificate::Certificate;
pub use issue::{Authority, ask_the_same, request, self_sign};
pub use key::Key;
pub use profile::{Profile, Purpose};

fn to_pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(&pem::Pem::new(label, der), pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

/// The contents of the blocks whose label ends as given. Text around them and other blocks are passed over.
fn pem_blocks(text: &[u8], label: &str) -> Result<Vec<Vec<u8>>, String> {
    let blocks = pem::parse_many(text).map_err(|error| format!("it is not valid PEM ({error})"))?;
    let found: Vec<_> =
        blocks.into_iter().filter(|block| block.tag().ends_with(label)).map(pem::Pem::into_contents).collect();
    match found.as_slice() {
        [] if text.is_empty() => Err("it is empty".to_owned()),
        [] => Err(format!("it holds no {}", label.to_lowercase())),
        _ => Ok(found),
    }
}

#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
