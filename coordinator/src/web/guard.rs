//! Keeps other sites away from the page's data, also on a server without users.
//!
//! Credentials travel in a header and never in a cookie, so no other site can borrow them. Without users there are
//! none to lack, and two more rules stand in. A browser must say that the request comes from this very page. And
//! the server must have been called by an address or as `localhost`, since the owner of any other name can point
//! it here (DNS rebinding) and so become this page. With TLS, the certificate already rules that out.

use std::net::IpAddr;

use axum::response::Response;
use http::header::{self, HeaderMap, HeaderValue};
use http::uri::Authority;
use linn_common::{Error, Result};

use crate::Principal;
use crate::coordinator::Engine;

/// The page runs and loads nothing but its own files, and cannot be framed.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub async fn restrict(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Who is calling, by password or token.
pub async fn caller(engine: &Engine, headers: &HeaderMap) -> Result<Principal> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let (authenticator, host) = (&engine.authenticator, text("host").unwrap_or_default());
    if !authenticator.has_users() {
        let origin = text("origin").map(|origin| origin.split_once("://").map(|(_, authority)| authority));
        let is_foreign = origin.is_some_and(|origin| origin != Some(host))
            || text("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none");
        if is_foreign {
            return Err(Error::denied("this request comes from another site"));
        }
        if !engine.tls.is_on() && !is_nobodys_name(host) {
            return Err(Error::denied(
                "a server without users or TLS shows its page only at an IP address or at localhost",
            ));
        }
    }
    match text("authorization").and_then(|value| value.split_once(' ')) {
        Some((scheme, encoded)) if scheme.eq_ignore_ascii_case("basic") => authenticator.basic(encoded).await,
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => authenticator.verify(token),
        _ => authenticator.anonymous(),
    }
}

fn is_nobodys_name(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_and_localhost_cannot_be_rebound() {
        for host in ["localhost", "LocalHost:32011", "127.0.0.1:1", "[::1]:1", "192.0.2.1"] {
            assert!(is_nobodys_name(host), "{host}");
        }
        for host in ["", "linn", "localhost.example:1", "127.0.0.1.example"] {
            assert!(!is_nobodys_name(host), "{host}");
        }
    }
}
