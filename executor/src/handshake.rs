//! How a coordinator and an executor prove to each other that they hold the cluster's secret, without sending it.
//!
//! ```text
//! executor ── Join: version ──────────────────────────────▶ coordinator
//!          ◀─ Unauthenticated: challenge ──────────────────
//!          ── Join: version, challenge, nonce, signature ─▶   signed over the challenge and the nonce
//!          ◀─ the stream of orders: signature ─────────────   over the same, for another purpose
//! ```
//!
//! All of it travels in headers. So no message of a stranger is ever read, and any two versions can name each
//! other. The coordinator signs nothing for a stranger, and keeps no state for one.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use bytes::Bytes;
use linn_common::{Error, Result, Secret};
use linn_proto::cluster::{Challenge, Proof};
use parking_lot::Mutex;
use prost::Message;
use ring::rand::{SystemRandom, generate};
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Code, Status};

use crate::Tls;

/// A coordinator accepts only executors of its own version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

const VERSION_HEADER: &str = "linn-version";
const CHALLENGE_HEADER: &str = "linn-challenge-bin";
const PROOF_HEADER: &str = "linn-proof-bin";
const SIGNATURE_HEADER: &str = "linn-signature-bin";
const BY_EXECUTOR: &str = "an executor joins";
const BY_COORDINATOR: &str = "a coordinator admits";
const CHALLENGE_LIFETIME: Duration = Duration::from_secs(30);

/// What a process needs to be let into a cluster, and to recognise the others.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub secret: Secret,
    pub tls: Tls,
}

/// The coordinator's side.
pub struct Doorkeeper {
    secret: Secret,
    coordinator: u64,
    started: Instant,
    /// The proofs that have been accepted and are not too old yet, by their challenge's time and their nonce.
    spent: Mutex<BTreeSet<(u64, Bytes)>>,
}

impl Doorkeeper {
    pub fn new(secret: Secret, coordinator: u64) -> Self {
        Self { secret, coordinator, started: Instant::now(), spent: Mutex::default() }
    }

    /// Checks the headers of a `Join`, and gives those of the answer.
    pub fn check(&self, headers: &MetadataMap) -> Result<MetadataMap, Status> {
        let version = headers.get(VERSION_HEADER).and_then(|version| version.to_str().ok());
        if version != Some(VERSION) {
            let version = version.unwrap_or("of an unknown version");
            let refusal = format!("the coordinator is linn {VERSION}, but the executor is linn {version}");
            return Err(Status::failed_precondition(refusal));
        }

        let now = self.started.elapsed().as_micros() as u64;
        let oldest = now.saturating_sub(CHALLENGE_LIFETIME.as_micros() as u64);
        let ask = || {
            let challenge = Challenge { coordinator: self.coordinator, micros: now }.encode_to_vec();
            Status::with_metadata(
                Code::Unauthenticated,
                "prove the secret",
                header(CHALLENGE_HEADER, &challenge),
            )
        };
        let proof = binary(headers, PROOF_HEADER).and_then(|proof| Proof::decode(proof).ok());
        let Some(Proof { challenge: Some(challenge), nonce, signature }) = proof else { return Err(ask()) };
        if challenge.coordinator != self.coordinator || !(oldest..=now).contains(&challenge.micros) {
            return Err(ask());
        }
        let text = signed_text(challenge, &nonce);
        if !self.secret.has_signed(BY_EXECUTOR, &text, &signature) {
            return Err(Status::permission_denied(
                "the executor and the coordinator have different secrets; give both the same `secret`",
            ));
        }
        let mut spent = self.spent.lock();
        *spent = spent.split_off(&(oldest, Bytes::new()));
        if !spent.insert((challenge.micros, nonce)) {
            return Err(ask());
        }
        Ok(signature_of(&self.secret, BY_COORDINATOR, &text))
    }
}

/// The executor's side, once it has been challenged.
pub(crate) struct Answer {
    pub headers: MetadataMap,
    text: Vec<u8>,
}

/// The headers of the first `Join`.
pub(crate) fn greeting() -> MetadataMap {
    let mut headers = MetadataMap::new();
    headers.insert(VERSION_HEADER, MetadataValue::from_static(VERSION));
    headers
}

impl Answer {
    /// `None` if the status holds no challenge.
    pub fn to(status: &Status, secret: &Secret) -> Option<Self> {
        let challenge = Challenge::decode(binary(status.metadata(), CHALLENGE_HEADER)?).ok()?;
        let nonce = generate::<[u8; 16]>(&SystemRandom::new()).ok()?.expose();
        let text = signed_text(challenge, &nonce);
        let proof = Proof {
            challenge: Some(challenge),
            nonce: nonce.to_vec().into(),
            signature: secret.sign(BY_EXECUTOR, &text).into(),
        };
        let mut headers = greeting();
        headers.insert_bin(PROOF_HEADER, MetadataValue::from_bytes(&proof.encode_to_vec()));
        Some(Self { headers, text })
    }

    /// Checks the headers with which the coordinator let this executor in.
    pub fn check(&self, headers: &MetadataMap, secret: &Secret) -> Result<()> {
        if !is_signed(headers, secret, BY_COORDINATOR, &self.text) {
            return Err(impostor());
        }
        Ok(())
    }
}

pub(crate) fn impostor() -> Error {
    Error::denied("what listens there cannot prove that it has the cluster's secret")
}

/// Headers that hold a signature of `text`.
pub(crate) fn signature_of(secret: &Secret, purpose: &str, text: &[u8]) -> MetadataMap {
    header(SIGNATURE_HEADER, &secret.sign(purpose, text))
}

pub(crate) fn is_signed(headers: &MetadataMap, secret: &Secret, purpose: &str, text: &[u8]) -> bool {
    binary(headers, SIGNATURE_HEADER).is_some_and(|signature| secret.has_signed(purpose, text, &signature))
}

fn signed_text(challenge: Challenge, nonce: &[u8]) -> Vec<u8> {
    [&challenge.coordinator.to_le_bytes(), &challenge.micros.to_le_bytes(), nonce].concat()
}

fn header(name: &'static str, value: &[u8]) -> MetadataMap {
    let mut headers = MetadataMap::new();
    headers.insert_bin(name, MetadataValue::from_bytes(value));
    headers
}

fn binary(headers: &MetadataMap, name: &'static str) -> Option<Bytes> {
    headers.get_bin(name)?.to_bytes().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(door: &Doorkeeper, secret: &Secret) -> Answer {
        Answer::to(&door.check(&greeting()).unwrap_err(), secret).unwrap()
    }

    #[test]
    fn each_side_recognises_only_its_own_secret() {
        let (ours, theirs) = (Secret::random(), Secret::random());
        let door = Doorkeeper::new(ours.clone(), 1);
        for wrong in [&theirs, &Secret::default()] {
            assert_eq!(door.check(&answer(&door, wrong).headers).unwrap_err().code(), Code::PermissionDenied);
        }
        let right = answer(&door, &ours);
        let welcome = door.check(&right.headers).unwrap();
        assert_eq!(right.check(&welcome, &ours), Ok(()));
        assert_eq!(right.check(&welcome, &theirs), Err(impostor()));
        assert_eq!(right.check(&MetadataMap::new(), &ours), Err(impostor()));
    }

    #[test]
    fn nothing_that_was_overheard_works_again() {
        let secret = Secret::random();
        let (door, other) = (Doorkeeper::new(secret.clone(), 1), Doorkeeper::new(secret.clone(), 2));
        let overheard = answer(&door, &secret);
        let welcome = door.check(&overheard.headers).unwrap();
        for door in [&door, &other] {
            assert_eq!(door.check(&overheard.headers).unwrap_err().code(), Code::Unauthenticated);
        }
        assert_eq!(answer(&door, &secret).check(&welcome, &secret), Err(impostor()));
    }

    #[test]
    fn another_version_is_refused_by_name() {
        let mut headers = greeting();
        headers.insert(VERSION_HEADER, MetadataValue::from_static("0.0.1"));
        let refusal = Doorkeeper::new(Secret::default(), 1).check(&headers).unwrap_err();
        assert_eq!(refusal.code(), Code::FailedPrecondition);
        assert!(refusal.message().contains("linn 0.0.1") && refusal.message().contains(VERSION));
    }
}
