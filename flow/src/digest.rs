//! Short digests, which name records and tell whether something has changed.

use serde::Serialize;
use sha2::{Digest, Sha256};

/// The first 128 bits of what has been hashed, in hexadecimal.
pub(crate) fn finish(hasher: Sha256) -> String {
    let bits =
        hasher.finalize().iter().take(16).fold(0, |bits, &byte| bits << 8 | u128::from(byte));
    format!("{bits:032x}")
}

/// The digest of a value's JSON.
pub(crate) fn of(value: &impl Serialize) -> String {
    finish(Sha256::new_with_prefix(serde_json::to_vec(value).unwrap_or_default()))
}
