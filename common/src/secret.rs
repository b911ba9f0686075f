//! Text that must not reach a log, an error or a plan.
//!
//! It has no `Display`, and its `Debug` is redacted, so it leaves only through [`Secret::expose`] or serde.

use std::sync::Arc;

use ring::hmac;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The default is empty, which everybody knows: what it signs proves nothing.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Secret(Arc<str>);

impl Secret {
    /// 244 bits from the operating system.
    pub fn random() -> Self {
        format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple()).into()
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// HMAC-SHA256. A signature made for one `purpose` is worthless for any other.
    pub fn sign(&self, purpose: &str, message: &[u8]) -> Vec<u8> {
        hmac::sign(&self.key(purpose), message).as_ref().to_vec()
    }

    /// Takes the same time wherever the signature differs.
    pub fn has_signed(&self, purpose: &str, message: &[u8], signature: &[u8]) -> bool {
        hmac::verify(&self.key(purpose), message, signature).is_ok()
    }

    fn key(&self, purpose: &str) -> hmac::Key {
        let root = hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes());
        hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&root, purpose.as_bytes()).as_ref())
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("<secret>")
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<Secret> for String {
    fn from(secret: Secret) -> Self {
        secret.0.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_for_one_secret_purpose_and_message() {
        let secret = Secret::from("hunter2");
        let signature = secret.sign("token", b"alice");
        assert!(secret.has_signed("token", b"alice", &signature));
        assert!(!secret.has_signed("token", b"admin", &signature));
        assert!(!secret.has_signed("exchange", b"alice", &signature));
        assert!(!Secret::random().has_signed("token", b"alice", &signature));
        assert_eq!(format!("{:?}", Some(secret)), "Some(<secret>)");
    }
}
