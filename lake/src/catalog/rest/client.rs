//! HTTP to a REST catalog: signing in, and trying again where that cannot do a thing twice.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use linn_common::{Error, Result, Secret};
use moka::sync::Cache;
use reqwest::header::{ETAG, HeaderMap, HeaderName, HeaderValue, IF_NONE_MATCH};
use reqwest::{Method, RequestBuilder, Url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tokio::sync::Mutex;

use crate::storage::{on_network, root_cause, use_ring};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const RETRIES: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_MESSAGE: usize = 500;

/// How to reach one catalog, and as whom.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Access {
    pub catalog: String,
    pub uri: String,
    pub token_uri: String,
    /// The id and secret for OAuth2's client credentials flow.
    pub client: Option<(String, Secret)>,
    pub scope: String,
    pub token: Option<Secret>,
    pub headers: BTreeMap<String, Secret>,
    pub wants_credentials: bool,
}

pub(super) struct Client {
    access: Access,
    http: reqwest::Client,
    /// With the time from which it is renewed.
    token: Mutex<Option<(Secret, Option<Instant>)>>,
}

#[derive(Clone)]
pub(super) struct Request {
    pub method: Method,
    pub url: String,
    pub query: Vec<(&'static str, String)>,
    pub body: Option<Json>,
    /// The tag of an earlier answer, for which 304 will do.
    pub tag: Option<String>,
    /// Doing it twice does no harm.
    pub is_repeatable: bool,
}

pub(super) struct Answer {
    pub status: u16,
    pub tag: Option<String>,
    pub body: Bytes,
    /// For a status of 400 and above, in words that name the catalog.
    pub refusal: Option<Error>,
}

/// No answer, or one that does not say what became of the request.
pub(super) struct Silence {
    pub error: Error,
    pub may_have_acted: bool,
}

impl From<Silence> for Error {
    fn from(silence: Silence) -> Self {
        silence.error
    }
}

impl From<Error> for Silence {
    fn from(error: Error) -> Self {
        Self { error, may_have_acted: false }
    }
}

impl Request {
    pub fn new(method: Method, url: String) -> Self {
        Self { is_repeatable: method == Method::GET, method, url, query: Vec::new(), body: None, tag: None }
    }

    pub fn post(url: String, body: Json) -> Self {
        Self { body: Some(body), ..Self::new(Method::POST, url) }
    }
}

impl Answer {
    pub fn accepted(self) -> Result<Self> {
        self.refusal.clone().map_or(Ok(self), Err)
    }

    /// The parser's own words could quote a credential.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        serde_json::from_slice(&self.body)
            .map_err(|_| Error::storage("the catalog's answer does not follow Iceberg's REST protocol"))
    }
}

impl Client {
    /// One for each `access` in a process, so that all its users share a token.
    pub fn shared(access: &Access) -> Result<Arc<Self>> {
        static CLIENTS: LazyLock<Cache<Access, Arc<Client>>> = LazyLock::new(|| Cache::new(256));
        CLIENTS.try_get_with_by_ref(access, || Self::new(access).map(Arc::new)).map_err(Arc::unwrap_or_clone)
    }

    fn new(access: &Access) -> Result<Self> {
        let mut needs_tls = false;
        for (key, text) in [("uri", &access.uri), ("token-uri", &access.token_uri)] {
            let is_plain =
                |url: &Url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@');
            let url = Url::parse(text).ok().filter(is_plain);
            let url =
                url.ok_or_else(|| Error::invalid(format!("`{key}` must be an HTTP URL without a user")))?;
            needs_tls |= url.scheme() == "https";
        }
        let mut headers = HeaderMap::new();
        if access.wants_credentials {
            headers.insert("x-iceberg-access-delegation", HeaderValue::from_static("vended-credentials"));
        }
        for (name, value) in &access.headers {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.expose()).ok());
            let (name, mut value) =
                header.ok_or_else(|| Error::invalid(format!("the header `{name}` is not valid")))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        use_ring();
        let http = reqwest::Client::builder()
            .user_agent(concat!("linn/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(ANSWER_TIMEOUT)
            // Shorter than servers wait, so that a commit is not sent on a connection that is just closing.
            .pool_idle_timeout(Duration::from_secs(4));
        let http = if needs_tls { http } else { http.tls_certs_only([]) }.build();
        let http =
            http.map_err(|error| Error::storage(format!("cannot set up TLS: {}", root_cause(&error))))?;
        Ok(Self { access: access.clone(), http, token: Mutex::default() })
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    pub async fn send(self: &Arc<Self>, request: Request) -> Result<Answer, Silence> {
        let client = self.clone();
        let sent = on_network(async move { Ok(client.send_signed(&request).await) }).await;
        sent.map_err(|error| Silence { error, may_have_acted: true })?
    }

    async fn send_signed(&self, request: &Request) -> Result<Answer, Silence> {
        let mut refused = None;
        loop {
            let token = self.token(refused.as_ref()).await?;
            let answer = self.exchange(request.is_repeatable, token.as_ref(), || {
                let mut http = self.http.request(request.method.clone(), &request.url).query(&request.query);
                if let Some(token) = &token {
                    http = http.bearer_auth(token.expose());
                }
                if let Some(tag) = &request.tag {
                    http = http.header(IF_NONE_MATCH, tag);
                }
                request.body.iter().fold(http, |http, body| http.json(body))
            });
            match answer.await? {
                Answer { status: 401 | 419, .. } if refused.is_none() && self.access.client.is_some() => {
                    refused = token
                }
                answer => return Ok(answer),
            }
        }
    }

    /// A new one once most of the old one's life is over, or if the old one is `refused`.
    async fn token(&self, refused: Option<&Secret>) -> Result<Option<Secret>> {
        #[derive(Deserialize)]
        struct Granted {
            access_token: Secret,
            expires_in: Option<u32>,
        }
        let Some((id, secret)) = &self.access.client else { return Ok(self.access.token.clone()) };
        let mut held = self.token.lock().await;
        if let Some((token, due)) = &*held
            && refused != Some(token)
            && due.is_none_or(|due| Instant::now() < due)
        {
            return Ok(Some(token.clone()));
        }
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", id.as_str()),
            ("client_secret", secret.expose()),
            ("scope", self.access.scope.as_str()),
        ];
        let asked = Instant::now();
        let answer = self.exchange(true, None, || self.http.post(&self.access.token_uri).form(&form)).await?;
        let granted: Granted = answer.json().map_err(|error| {
            let hint = "check its client-id, client-secret and scope";
            Error::storage(format!("cannot sign in: {error}; {hint}"))
        })?;
        let due = granted.expires_in.map(|seconds| asked + Duration::from_secs(seconds.into()).mul_f64(0.8));
        Ok(Some(held.insert((granted.access_token, due)).0.clone()))
    }

    async fn exchange(
        &self,
        is_repeatable: bool,
        token: Option<&Secret>,
        build: impl Fn() -> RequestBuilder,
    ) -> Result<Answer, Silence> {
        let (started, mut tries) = (Instant::now(), 0);
        loop {
            let silence = match self.receive(build(), token).await {
                Ok(Answer { status: status @ (408 | 429 | 500..), refusal: Some(error), .. }) => {
                    Silence { error, may_have_acted: status != 429 }
                }
                Ok(answer) => return Ok(answer),
                Err(error) => {
                    let Access { catalog, uri, .. } = &self.access;
                    let message =
                        format!("cannot reach the catalog `{catalog}` at {uri}: {}", root_cause(&error));
                    Silence {
                        error: Error::storage(message),
                        may_have_acted: !error.is_connect() && !error.is_builder(),
                    }
                }
            };
            if (silence.may_have_acted && !is_repeatable)
                || tries == RETRIES
                || started.elapsed() > 3 * CONNECT_TIMEOUT
            {
                return Err(silence);
            }
            tokio::time::sleep((FIRST_BACKOFF * (1 << tries)).mul_f64(0.5 + fastrand::f64())).await;
            tries += 1;
        }
    }

    async fn receive(&self, request: RequestBuilder, token: Option<&Secret>) -> reqwest::Result<Answer> {
        let response = request.send().await?;
        let status = response.status().as_u16();
        let tag = response.headers().get(ETAG).and_then(|tag| tag.to_str().ok()).map(String::from);
        let body = response.bytes().await?;
        let refusal = (status >= 300 && status != 304).then(|| self.refusal(status, &body, token));
        Ok(Answer { status, tag, body, refusal })
    }

    fn refusal(&self, status: u16, body: &[u8], token: Option<&Secret>) -> Error {
        let json: Json = serde_json::from_slice(body).unwrap_or_default();
        let mut said =
            json["error"]["message"].as_str().or(json["error"].as_str()).unwrap_or_default().to_string();
        let secrets = self.access.client.iter().map(|(_, secret)| secret).chain(token);
        for secret in secrets.filter(|secret| !secret.is_empty()) {
            said = said.replace(secret.expose(), "<secret>");
        }
        let said: String = said.chars().take(LONGEST_MESSAGE).collect();
        let colon = if said.is_empty() { "" } else { ": " };
        let message = format!("the catalog `{}` answered {status}{colon}{said}", self.access.catalog);
        match status {
            400 | 422 => Error::invalid(message),
            403 => Error::denied(message),
            405 | 406 => Error::unsupported(message),
            _ => Error::storage(message),
        }
    }
}
