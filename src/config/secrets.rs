//! Secrets that users type. Neither `Debug` nor a parse error shows them.

use std::fmt;
use std::str::FromStr;

use super::field::text_field;

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the operating system provides random bytes");
    bytes
}

/// A bootstrap token: a public id and a secret.
#[derive(Clone, PartialEq, Eq)]
pub struct Token(String);

impl Token {
    const ALPHABET: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";

    pub fn generate() -> Self {
        // Bytes from 252 up are dropped, so that every character is equally likely.
        let bytes = std::iter::repeat_with(random::<32>).flatten().filter(|byte| *byte < 252);
        let mut text: String = bytes.map(|byte| char::from(Self::ALPHABET[usize::from(byte) % 36])).take(22).collect();
        text.insert(6, '.');
        Self(text)
    }

    pub fn id(&self) -> &str {
        &self.0[..6]
    }

    pub fn secret(&self) -> &str {
        &self.0[7..]
    }

    pub fn is_id(text: &str) -> bool {
        Self::is_part(text, 6)
    }

    fn is_part(text: &str, length: usize) -> bool {
        text.len() == length && text.bytes().all(|byte| Self::ALPHABET.contains(&byte))
    }
}

impl FromStr for Token {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('.') {
            Some((id, secret)) if Self::is_id(id) && Self::is_part(secret, 16) => Ok(Self(text.to_owned())),
            _ => Err("a token is 6 lower-case letters or digits, a dot, and 16 more".to_owned()),
        }
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.<hidden>", self.id())
    }
}

/// The AES-256 key that protects the certificates uploaded for other control planes.
#[derive(Clone, PartialEq, Eq)]
pub struct CertificateKey(pub [u8; 32]);

impl CertificateKey {
    pub fn generate() -> Self {
        Self(random())
    }
}

impl FromStr for CertificateKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| "a certificate key is 64 hexadecimal digits".to_owned())
    }
}

impl fmt::Display for CertificateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for CertificateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

text_field!(Token, CertificateKey);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_secrets_are_valid_distinct_and_hidden_from_debug() {
        let (token, key) = (Token::generate(), CertificateKey::generate());
        assert_eq!(token.to_string().parse(), Ok(token.clone()));
        assert_eq!(key.to_string().parse(), Ok(key.clone()));
        assert_ne!((&token, &key), (&Token::generate(), &CertificateKey::generate()));
        assert_eq!(format!("{token:?} {key:?}"), format!("{}.<hidden> <hidden>", token.id()));
    }
}
