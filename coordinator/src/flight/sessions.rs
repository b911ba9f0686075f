//! Finds the session that a call belongs to.
//!
//! A call that names none starts one, and its answer carries the token twice: ADBC sends back only a bearer
//! token, and JDBC without a user name only a cookie. A token that is not known is refused. Starting afresh
//! would silently run the statement in the wrong namespace.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use linn_common::Result;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use tonic::metadata::MetadataMap;
use tonic::{Response, Status};
use uuid::Uuid;

use super::{Answer, Answers, status};
use crate::{Coordinator, Session};

const COOKIE: &str = "linn_session=";
/// Tells our tokens from those that a client was configured to send.
const TOKEN_PREFIX: &str = "linn-";
/// Beyond this many, of either kind, the longest idle expires early.
const MAX_SESSIONS: u64 = 50_000;

type ByToken = Cache<Arc<str>, Session>;

pub struct Sessions {
    coordinator: Coordinator,
    /// Those whose token has come back.
    claimed: ByToken,
    /// A client that ignores tokens starts a session with every call. Kept apart, these cannot crowd out others.
    unclaimed: ByToken,
}

/// A call under way. The session's idle time counts from when this is dropped.
pub struct Call {
    token: Arc<str>,
    session: Session,
    is_first: bool,
    home: ByToken,
}

impl Sessions {
    pub fn new(coordinator: Coordinator, timeout: Duration) -> Self {
        let cache = || {
            Cache::builder()
                .max_capacity(MAX_SESSIONS)
                .time_to_idle(timeout)
                .eviction_policy(EvictionPolicy::lru())
                .build()
        };
        Self { coordinator, claimed: cache(), unclaimed: cache() }
    }

    pub fn enter(&self, headers: &MetadataMap) -> Result<Call, Status> {
        let (token, session, home) = match token_in(headers) {
            Some(token) => {
                let session = self.claimed.get(token).or_else(|| self.claim(token));
                (token.into(), session.ok_or_else(status::session_gone)?, &self.claimed)
            }
            None => {
                let token: Arc<str> = format!("{TOKEN_PREFIX}{}", Uuid::new_v4().simple()).into();
                let session = self.coordinator.session();
                self.unclaimed.insert(Arc::clone(&token), session.clone());
                (token, session, &self.unclaimed)
            }
        };
        Ok(Call { token, session, is_first: std::ptr::eq(home, &self.unclaimed), home: home.clone() })
    }

    fn claim(&self, token: &str) -> Option<Session> {
        // If it is not there, a concurrent call may just have claimed it.
        let session = self.unclaimed.get(token).or_else(|| self.claimed.get(token))?;
        self.claimed.insert(token.into(), session.clone());
        self.unclaimed.invalidate(token);
        Some(session)
    }
}

fn token_in(headers: &MetadataMap) -> Option<&str> {
    let values = |name| headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    let bearers = values("authorization").filter_map(|value| value.strip_prefix("Bearer "));
    let cookies = values("cookie")
        .flat_map(|value| value.split(';'))
        .filter_map(|pair| pair.trim().strip_prefix(COOKIE));
    bearers.chain(cookies).find(|token| token.starts_with(TOKEN_PREFIX))
}

impl Call {
    pub fn session(&self) -> &Session {
        &self.session
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    pub fn answer<T>(&self, result: Result<T>) -> Answer<T> {
        let mut answer = result.map(Response::new).map_err(status::of);
        if self.is_first {
            let headers = answer.as_mut().map_or_else(Status::metadata_mut, Response::metadata_mut);
            for (name, prefix) in [("authorization", "Bearer "), ("set-cookie", COOKIE)] {
                if let Ok(value) = format!("{prefix}{}", self.token).parse() {
                    headers.insert(name, value);
                }
            }
        }
        answer
    }

    /// As [`Self::answer`], but the call lasts as long as the stream.
    pub fn answer_stream<T: 'static>(self, result: Result<Answers<T>>) -> Answer<Answers<T>> {
        Ok(self.answer(result)?.map(|stream| stream.inspect(move |_| _ = self.token()).boxed()))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.session.closed.is_cancelled() {
            self.home.invalidate(&self.token);
        } else if self.home.get(&self.token).is_none() {
            // It expired while this call was running.
            self.home.insert(Arc::clone(&self.token), self.session.clone());
        }
    }
}
