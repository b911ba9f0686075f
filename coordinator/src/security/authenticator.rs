//! Checks passwords, and makes and checks bearer tokens.
//!
//! A token is `linn-EXPIRY~USER~SIGNATURE`, and no coordinator stores it: any that has the same secret and users
//! accepts it. The signature also covers the user's password hash, so a new password ends the old tokens.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::Utc;
use linn_common::{Error, Result, Secret};

use super::passwords::{Checker, PasswordHash, Turnstile, hash_password};
use super::{Principal, User};

const PURPOSE: &str = "token";
const PREFIX: &str = "linn-";

pub(crate) struct Authenticator {
    accounts: HashMap<String, (Principal, Turnstile)>,
    /// Unknown names queue here and are checked against a hash that nothing matches, so that refusing them takes
    /// as long. `None` if there are no users.
    strangers: Option<(PasswordHash, Turnstile)>,
    checker: Checker,
    secret: Secret,
    token_lifetime: Duration,
}

impl Authenticator {
    pub fn new(users: BTreeMap<String, User>, secret: Secret, token_lifetime: Duration) -> Result<Self> {
        if !users.is_empty() && secret.is_empty() {
            return Err(Error::invalid("a server with users needs a secret to sign their tokens"));
        }
        let account = |(name, user): (String, User)| {
            let principal = Principal::new(&name, user);
            (name, (principal, Turnstile::default()))
        };
        let decoy = (!users.is_empty()).then(|| hash_password(&Secret::random())).transpose()?;
        let strangers = decoy.map(|hash| (PasswordHash(hash.into()), Turnstile::default()));
        let accounts = users.into_iter().map(account).collect();
        Ok(Self { accounts, strangers, checker: Checker::new(), secret, token_lifetime })
    }

    pub fn has_users(&self) -> bool {
        !self.accounts.is_empty()
    }

    /// For a caller without credentials.
    pub fn anonymous(&self) -> Result<Principal> {
        match self.has_users() {
            true => Err(Error::unauthenticated("this server needs a user name and a password")),
            false => Ok(Principal::anonymous()),
        }
    }

    /// Without users, any name and password will do, since some tools insist on sending one.
    pub async fn password(&self, user: &str, password: &Secret) -> Result<Principal> {
        let Some((decoy, strangers)) = &self.strangers else { return self.anonymous() };
        let account = self.accounts.get(user);
        let hash = account.and_then(|(principal, _)| principal.password_hash()).unwrap_or(decoy);
        let turnstile = account.map_or(strangers, |(_, turnstile)| turnstile);
        let matches = self.checker.matches(turnstile, hash, password).await?;
        match account {
            Some((principal, _)) if matches => Ok(principal.clone()),
            _ => {
                // An unknown name may be a password that was typed into the wrong field.
                tracing::warn!(user = account.map_or("(unknown)", |_| user), "refused a sign-in");
                Err(Error::unauthenticated("wrong user name or password"))
            }
        }
    }

    /// Checks the text after `Basic ` in an `authorization` header.
    pub async fn basic(&self, encoded: &str) -> Result<Principal> {
        // The Go driver leaves the padding out.
        let decoded =
            base64::engine::general_purpose::STANDARD_NO_PAD.decode(encoded.trim().trim_end_matches('='));
        let text = decoded.ok().and_then(|bytes| String::from_utf8(bytes).ok());
        match text.as_ref().and_then(|text| text.split_once(':')) {
            Some((user, password)) => self.password(user, &password.into()).await,
            None => Err(Error::unauthenticated("the authorization header is not base64 of USER:PASSWORD")),
        }
    }

    /// The token starts with `linn-`, and holds only letters, digits, `-`, `_` and `~`.
    pub fn issue(&self, principal: &Principal) -> String {
        self.issue_until(
            principal,
            Utc::now().timestamp().saturating_add_unsigned(self.token_lifetime.as_secs()),
        )
    }

    pub(super) fn issue_until(&self, principal: &Principal, expiry: i64) -> String {
        let signature = self.secret.sign(PURPOSE, signed_part(principal, expiry).as_bytes());
        let [user, signature] =
            [principal.name().as_bytes(), &signature].map(|part| URL_SAFE_NO_PAD.encode(part));
        format!("{PREFIX}{expiry}~{user}~{signature}")
    }

    /// Without users a token grants nothing, so any will do.
    pub fn verify(&self, token: &str) -> Result<Principal> {
        if !self.has_users() {
            return self.anonymous();
        }
        let genuine = || {
            let mut parts = token.strip_prefix(PREFIX)?.splitn(3, '~');
            let expiry: i64 = parts.next()?.parse().ok()?;
            let user = String::from_utf8(URL_SAFE_NO_PAD.decode(parts.next()?).ok()?).ok()?;
            let signature = URL_SAFE_NO_PAD.decode(parts.next()?).ok()?;
            let (principal, _) = self.accounts.get(&user)?;
            let signed = signed_part(principal, expiry);
            self.secret.has_signed(PURPOSE, signed.as_bytes(), &signature).then_some((principal, expiry))
        };
        match genuine() {
            Some((principal, expiry)) if Utc::now().timestamp() <= expiry => Ok(principal.clone()),
            Some(_) => Err(Error::unauthenticated("the token has expired; sign in again")),
            None => Err(Error::unauthenticated("the token is not valid; sign in again")),
        }
    }
}

fn signed_part(principal: &Principal, expiry: i64) -> String {
    let hash = principal.password_hash().map_or("", |hash| hash.0.expose());
    format!("{expiry} {hash} {}", principal.name())
}
