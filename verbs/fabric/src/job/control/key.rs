//! The job's shared secret.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::During;

#[derive(Clone)]
pub(crate) struct Key {
    bytes: [u8; 32],
    is_blank: bool,
}

/// Shows that whoever wrote some bytes holds the key.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Proof([u8; 32]);

impl Key {
    pub(crate) fn from_phrase(phrase: &str) -> Self {
        let bytes = blake3::derive_key("farside job key", phrase.as_bytes());
        Self { bytes, is_blank: phrase.is_empty() }
    }

    /// Whether anybody could prove that they hold it.
    pub(crate) fn is_blank(&self) -> bool {
        self.is_blank
    }

    pub(crate) fn random_phrase() -> Result<String> {
        Ok(format!("{:032x}", u128::from_le_bytes(random()?)))
    }

    pub(super) fn prove(&self, parts: &[&[u8]]) -> Proof {
        let mut mac = blake3::Hasher::new_keyed(&self.bytes);
        for part in parts {
            mac.update(&(part.len() as u64).to_le_bytes()).update(part);
        }
        Proof(mac.finalize().into())
    }

    pub(super) fn accepts(&self, proof: &Proof, parts: &[&[u8]]) -> bool {
        // `Hash` compares in constant time.
        blake3::Hash::from(self.prove(parts).0) == proof.0
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).during("get random bytes")?;
    Ok(bytes)
}
