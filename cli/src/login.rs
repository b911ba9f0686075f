//! Which server `linn sql --url` talks to, and as whom.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use linn_common::Secret;
use linn_executor::Tls;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Endpoint;

use crate::arguments::Sql;
use crate::config::Config;
use crate::failure::Failure;

pub struct Target {
    pub url: String,
    pub endpoint: Endpoint,
    /// For the first call, whose answer has the token for the others.
    pub authorization: Option<AsciiMetadataValue>,
}

/// `None` if the statements are to run in this process.
pub fn target(flags: &Sql, config: &Config) -> Result<Option<Target>, Failure> {
    let wants_own_engine = flags.engine.warehouse.is_some() || flags.engine.executors.is_some();
    let Some(url) = flags.url.as_ref().or(config.url.as_ref().filter(|_| !wants_own_engine)) else {
        return Ok(None);
    };
    let (address, is_tls) = parse_url(url)?;
    let trust = config.trust(&flags.trust);
    let tls = match (is_tls, &trust.ca) {
        (true, _) => Tls::for_client(&trust).map_err(Failure::usage)?,
        (false, None) => Tls::default(),
        (false, Some(_)) => {
            return Err(Failure::Usage(format!(
                "--tls-ca is set, but {url} has no TLS; use grpc+tls://{address}"
            )));
        }
    };
    let endpoint = tls.endpoint(address).map_err(Failure::usage)?;
    let user = flags.user.as_ref().or(config.user.as_ref());
    let authorization = user.map(|user| basic(user, config)).transpose()?;
    Ok(Some(Target { url: url.clone(), endpoint, authorization }))
}

fn basic(user: &str, config: &Config) -> Result<AsciiMetadataValue, Failure> {
    let password = config.password()?.map_or_else(|| prompt(&format!("Password for {user}: ")), Ok)?;
    let header = format!("Basic {}", STANDARD.encode(format!("{user}:{}", password.expose())));
    let mut header: AsciiMetadataValue =
        header.parse().map_err(|error| Failure::failed("cannot sign in", error))?;
    header.set_sensitive(true);
    Ok(header)
}

/// Asks on the terminal, wherever stdin comes from.
pub fn prompt(question: &str) -> Result<Secret, Failure> {
    let typed = rpassword::prompt_password(question).map(Secret::from);
    typed.map_err(|error| Failure::Usage(format!("cannot ask for the password ({error}); set LINN_PASSWORD")))
}

/// The `HOST:PORT` of a server's URL, and whether it asks for TLS.
pub fn parse_url(url: &str) -> Result<(&str, bool), Failure> {
    if url.contains('@') {
        return Err(Failure::Usage("a URL cannot hold credentials; use --user and LINN_PASSWORD".into()));
    }
    let (scheme, address) = url.trim_end_matches('/').split_once("://").unwrap_or_default();
    let has_port =
        address.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    match scheme {
        "grpc" | "grpc+tls" if has_port => Ok((address, scheme == "grpc+tls")),
        _ => Err(Failure::Usage(format!(
            "`{url}` is not of the form grpc://HOST:PORT or grpc+tls://HOST:PORT"
        ))),
    }
}
