//! Password hashes, and checks of them that cannot starve the server.
//!
//! A check costs tens of milliseconds and 19 MiB on purpose. So checks run on a few blocking threads, and one at a
//! time for each account: a flood of guesses delays only the sign-ins of the account that it aims at. The password
//! that last matched is remembered as a keyed digest, so that a pool of connections pays once.

use std::sync::Arc;
use std::time::Duration;

use argon2::Argon2;
use argon2::password_hash::{PasswordHasher, PasswordVerifier, phc};
use linn_common::{Error, Result, Secret};
use serde::Deserialize;
use tokio::sync::{Mutex, Semaphore};

const CORES_PER_CHECK: usize = 4;
const LONGEST_WAIT: Duration = Duration::from_secs(20);
const PURPOSE: &str = "password";

/// An Argon2 hash in PHC form: `$argon2id$v=19$...`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct PasswordHash(pub(super) Secret);

impl TryFrom<String> for PasswordHash {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_whole = phc::PasswordHash::new(&text).is_ok_and(|parsed| parsed.hash.is_some());
        if is_whole && text.starts_with("$argon2") {
            Ok(Self(text.into()))
        } else {
            Err("this is not an Argon2 hash; `linn user add` writes one")
        }
    }
}

impl PasswordHash {
    fn matches(&self, password: &Secret) -> bool {
        phc::PasswordHash::new(self.0.expose())
            .is_ok_and(|hash| Argon2::default().verify_password(password.expose().as_bytes(), &hash).is_ok())
    }
}

/// Argon2id with a random salt, in PHC form.
pub fn hash_password(password: &Secret) -> Result<String> {
    let hash: Result<phc::PasswordHash, _> = Argon2::default().hash_password(password.expose().as_bytes());
    Ok(hash.map_err(|error| Error::internal(format!("cannot hash the password: {error}")))?.to_string())
}

/// The queue of one account's checks. It holds the digest of the password that last matched.
#[derive(Default)]
pub(super) struct Turnstile(Arc<Mutex<Option<Vec<u8>>>>);

pub(super) struct Checker {
    threads: Arc<Semaphore>,
    digest_key: Secret,
}

impl Checker {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            threads: Arc::new(Semaphore::new(cores.div_ceil(CORES_PER_CHECK))),
            digest_key: Secret::random(),
        }
    }

    pub async fn matches(&self, account: &Turnstile, hash: &PasswordHash, password: &Secret) -> Result<bool> {
        let given = password.expose().as_bytes();
        let check = async {
            let mut matched = Arc::clone(&account.0).lock_owned().await;
            if matched.as_ref().is_some_and(|digest| self.digest_key.has_signed(PURPOSE, given, digest)) {
                return Some(true);
            }
            let thread = Arc::clone(&self.threads).acquire_owned().await.ok()?;
            let (hash, password, digest) =
                (hash.clone(), password.clone(), self.digest_key.sign(PURPOSE, given));
            // The thread holds both places, so that a caller who hangs up frees neither early.
            let checked = tokio::task::spawn_blocking(move || {
                let is_right = hash.matches(&password);
                if is_right {
                    *matched = Some(digest);
                }
                drop(thread);
                is_right
            });
            checked.await.ok()
        };
        let answer = tokio::time::timeout(LONGEST_WAIT, check).await.ok().flatten();
        answer.ok_or_else(|| Error::resources("too many sign-ins are waiting; try again later"))
    }
}
