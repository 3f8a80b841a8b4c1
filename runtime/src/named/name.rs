//! Turns a lock's name into the forms that are stored. They may never change.

use std::fmt::Write;

use sha2::{Digest, Sha256};

use crate::types::error::Error;

/// The longest name of a lock, in bytes of UTF-8.
pub const MAX_NAME_BYTES: usize = 255;

pub(super) fn key(name: &str) -> Result<String, Error> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        return Err(Error::Invalid("the name of a lock must have from 1 to 255 bytes"));
    }
    Ok(encode(name))
}

/// Percent-encodes all but the characters that mean nothing to any store.
pub(super) fn encode(name: &str) -> String {
    let mut key = String::with_capacity(name.len());
    for byte in name.bytes() {
        if byte.is_ascii_alphanumeric() || b"-_:".contains(&byte) {
            key.push(byte.into());
        } else {
            let _ = write!(key, "%{byte:02X}");
        }
    }
    key
}

pub(super) fn decode(key: &str) -> String {
    let mut parts = key.split('%');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for (code, rest) in parts.filter_map(|part| part.split_at_checked(2)) {
        bytes.extend(u8::from_str_radix(code, 16).into_iter().chain(rest.bytes()));
    }
    String::from_utf8_lossy(&bytes).into()
}

/// For stores whose keys are too short for a name.
pub(super) fn digest(key: &str) -> [u8; 32] {
    Sha256::digest(key).into()
}

/// 32 hexadecimal digits from the system's generator: ours can be seeded, and would then repeat in each process.
pub(super) fn random_id() -> String {
    uuid::Uuid::new_v4().simple().encode_lower(&mut uuid::Uuid::encode_buffer()).to_owned()
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn the_encoding_is_the_documented_one() {
        assert_eq!(key("Import:a_b-7 {x}/é.%\0").unwrap(), "Import:a_b-7%20%7Bx%7D%2F%C3%A9%2E%25%00");
    }

    #[test]
    fn different_names_have_different_harmless_keys() {
        let (mut random, mut names) = (fastrand::Rng::with_seed(6), HashMap::new());
        let alphabet = ['a', 'A', '%', '2', '5', '0', 'F', ' ', '/', '{', '}', '.', '\0', 'é', '🔒'];
        for _ in 0..20_000 {
            let name: String = (0..random.usize(1..5)).filter_map(|_| random.choice(alphabet)).collect();
            let key = key(&name).unwrap();
            assert!(key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_:%".contains(&byte)));
            assert_eq!(decode(&key), name);
            assert_eq!(*names.entry(key).or_insert_with(|| name.clone()), name);
        }
    }

    #[test]
    fn the_limit_counts_bytes() {
        assert_eq!(key(&" ".repeat(MAX_NAME_BYTES)).unwrap().len(), 3 * MAX_NAME_BYTES);
        for name in [String::new(), "a".repeat(MAX_NAME_BYTES + 1), "é".repeat(128)] {
            assert!(matches!(key(&name), Err(Error::Invalid(_))));
        }
    }
}
