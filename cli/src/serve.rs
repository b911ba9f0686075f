//! `linn serve` and `linn executor`: the commands that run until a signal stops them.

use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use linn_common::{Period, Secret};
use linn_coordinator::{CoordinatorOptions, PathRules, serve_executor_http};
use linn_executor::{ServerHandle, ServerOptions, Tls};
use tokio::net::{TcpListener, lookup_host};

use crate::arguments::{Executor, Serve, Service};
use crate::children::parent_gone;
use crate::config::{Config, Link, Share};
use crate::failure::{Failure, stop_signal};
use crate::local::Local;
use crate::login::parse_url;
use crate::logs;

const DEFAULT_LISTEN: &str = "127.0.0.1:32010";
const DEFAULT_HTTP: &str = "127.0.0.1:32011";
const DEFAULT_SESSION_TIMEOUT: Duration = Duration::from_secs(8 * 60 * 60);
const DEFAULT_TOKEN_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// Kubernetes kills a pod after 30 seconds unless told otherwise.
const DEFAULT_DRAIN_TIMEOUT: Duration = Duration::from_secs(25);

const NO_USERS: &str = "there are no users: whoever reaches it can read and change every table. Add a user with \
                        `linn user add`";
const NO_SECRET: &str = "the cluster has no secret: whoever reaches it can read the rows of queries. Set `secret` \
                         or LINN_SECRET";

pub async fn coordinator(flags: Serve) -> Result<(), Failure> {
    let config = Config::load(&flags.process)?;
    logs::start_full(flags.service.log_format.or(config.log_format));
    let processes = config.processes(&flags.process, config.executors(&flags.engine))?;
    let (mut link, users) = (config.link(&flags.service)?, config.users()?);
    let exposure = Exposure::new(&flags.service, &config, &link, users.is_empty().then_some(NO_USERS));
    if !users.is_empty() && link.secret.is_empty() {
        tracing::info!(
            "there is no `secret`, so only child executors can join, and tokens end with this process"
        );
        link.secret = Secret::random();
    }
    let session_timeout = flags.session_timeout.or(config.session_timeout);
    let session_timeout = positive(session_timeout, DEFAULT_SESSION_TIMEOUT, "--session-timeout")?;
    let token_lifetime = flags.token_lifetime.or(config.token_lifetime);
    let options = CoordinatorOptions {
        paths: path_rules(&flags, &config, &link, &processes.own)?,
        users,
        token_lifetime: positive(token_lifetime, DEFAULT_TOKEN_LIFETIME, "--token-lifetime")?,
        ..config.coordinator(&flags.engine)?
    };

    let listen = flags.listen.or(config.listen).unwrap_or_else(|| DEFAULT_LISTEN.into());
    let (clients, address) = exposure.bind(&listen, "--listen").await?;
    let http = flags.http.or(config.http).unwrap_or_else(|| DEFAULT_HTTP.into());
    let (http, http_address) = exposure.bind(&http, "--http").await?;

    let stopped = stop_signal()?;
    tokio::pin!(stopped);
    let mut local = tokio::select! {
        opened = Local::open(options, &processes.own, &link) => opened?,
        _ = &mut stopped => return Ok(()),
    };
    let serving = tokio::spawn(local.coordinator.clone().serve(clients, session_timeout));
    let running = async {
        local.children.start(&local.coordinator, address, &processes, &link).await?;
        // Probes are answered only from here on, so that none passes before the children have joined.
        tokio::spawn(local.coordinator.clone().serve_http(http));
        announce_http(&link.tls, http_address);
        // A server whose stdout is closed still serves.
        let _ = writeln!(std::io::stdout(), "linn is ready at {}://{address}", link.tls.scheme());
        Ok(serving.await.map_err(|error| Failure::failed("the server stopped", error))??)
    };
    let result = tokio::select! {
        result = running => result,
        _ = stopped => Ok(()),
    };
    local.close().await;
    result
}

fn path_rules(flags: &Serve, config: &Config, link: &Link, share: &Share) -> Result<PathRules, Failure> {
    let mut roots = if flags.allow_path.is_empty() { &config.allow_path } else { &flags.allow_path }.clone();
    roots.push(".".into());
    let Link { files: tls, .. } = link;
    let own = [&tls.cert, &tls.key, &tls.ca, &share.resources.spill.folder, &share.cache.folder];
    let forbidden = config.files.iter().chain(own.into_iter().flatten());
    let forbidden = forbidden.map(|path| path.to_string_lossy().into_owned()).collect();
    PathRules::confined(&roots, forbidden).map_err(Failure::usage)
}

pub async fn executor(flags: Executor) -> Result<(), Failure> {
    let config = Config::load(&flags.process)?;
    logs::start_full(flags.service.log_format.or(config.log_format));
    let Share { resources, cache } = config.processes(&flags.process, 0)?.own;
    let link = config.link(&flags.service)?;
    let exposure = Exposure::new(&flags.service, &config, &link, link.secret.is_empty().then_some(NO_SECRET));
    let coordinators = if flags.coordinator.is_empty() { config.coordinator } else { flags.coordinator };
    let addresses =
        coordinators.iter().map(|url| address_of(url, &link.tls)).collect::<Result<Vec<_>, _>>()?;
    let Some(first) = addresses.first() else {
        return Err(Failure::Usage("an executor needs --coordinator grpc://HOST:PORT".into()));
    };
    let listen = flags.listen.or(config.listen);
    match &listen {
        Some(listen) => exposure.judge(&resolve(listen, "--listen").await?, listen, "--listen")?,
        // Left to itself, an executor listens on the interface that reaches its first coordinator.
        None if exposure.refusal.is_some() => {
            exposure.judge(&resolve(first, "--coordinator").await?, first, "--coordinator")?;
        }
        None => {}
    }
    cache.start()?;

    let (Link { secret, tls, .. }, handle) = (link, ServerHandle::default());
    let drain_timeout =
        flags.drain_timeout.or(config.drain_timeout).map_or(DEFAULT_DRAIN_TIMEOUT, |time| time.0);
    let drained = drain_on_signal(handle.clone(), drain_timeout)?;
    if let Some(http) = flags.http.or(config.http) {
        let (listener, address) = exposure.bind(&http, "--http").await?;
        announce_http(&tls, address);
        tokio::spawn(serve_executor_http(handle.clone(), resources.clone(), tls.clone(), listener));
    }
    let advertise = flags.advertise.or(config.advertise);
    let options = ServerOptions { coordinators, listen, advertise, resources, secret, tls, handle };
    tokio::select! {
        result = linn_executor::serve(options) => result.map_err(Failure::plain),
        () = parent_gone(), if flags.child => Ok(()),
        result = drained => result,
    }
}

/// Resolves when the executor has had its time to finish its queries, or at a second signal.
fn drain_on_signal(
    handle: ServerHandle,
    timeout: Duration,
) -> Result<impl Future<Output = Result<(), Failure>>, Failure> {
    let first = stop_signal()?;
    Ok(async move {
        first.await;
        let second = stop_signal()?;
        handle.drain();
        if tokio::time::timeout(timeout, second).await.is_err() {
            tracing::warn!("stopping although queries still run after {timeout:?}");
        }
        Ok(())
    })
}

fn address_of<'a>(url: &'a str, tls: &Tls) -> Result<&'a str, Failure> {
    match parse_url(url)? {
        (address, is_tls) if is_tls == tls.is_on() => Ok(address),
        (_, true) => {
            Err(Failure::Usage(format!("{url} uses TLS, so the executor needs --tls-cert and --tls-key")))
        }
        (address, false) => Err(Failure::Usage(format!(
            "an executor with --tls-cert speaks only TLS; use grpc+tls://{address}"
        ))),
    }
}

fn positive(given: Option<Period>, default: Duration, flag: &str) -> Result<Duration, Failure> {
    let length = given.map_or(default, |period| period.0);
    if length.is_zero() { Err(Failure::Usage(format!("{flag} cannot be 0"))) } else { Ok(length) }
}

fn announce_http(tls: &Tls, address: SocketAddr) {
    tracing::info!("serving HTTP at {}://{address}", if tls.is_on() { "https" } else { "http" });
}

/// Whether this process may open ports to other machines.
struct Exposure {
    /// Why not, and what to do about it.
    refusal: Option<&'static str>,
    sends_credentials_in_clear: bool,
}

impl Exposure {
    /// `lack` says why callers would not be authenticated.
    fn new(flags: &Service, config: &Config, link: &Link, lack: Option<&'static str>) -> Self {
        let insecure = flags.insecure.or(config.insecure).unwrap_or(false);
        Self {
            refusal: lack.filter(|_| !insecure),
            sends_credentials_in_clear: lack.is_none() && !link.tls.is_on(),
        }
    }

    fn judge(&self, candidates: &[SocketAddr], address: &str, flag: &str) -> Result<(), Failure> {
        if candidates.iter().all(|candidate| candidate.ip().is_loopback()) {
            return Ok(());
        }
        if let Some(refusal) = self.refusal {
            return Err(Failure::Usage(format!(
                "{flag} {address} opens a port to other machines, and {refusal}, or add --insecure if the \
                 network is trusted"
            )));
        }
        if self.sends_credentials_in_clear {
            tracing::warn!("{flag} {address} has no TLS, so the network can read credentials and rows");
        }
        Ok(())
    }

    async fn bind(&self, address: &str, flag: &str) -> Result<(TcpListener, SocketAddr), Failure> {
        let candidates = resolve(address, flag).await?;
        self.judge(&candidates, address, flag)?;
        let cannot = |error| {
            Failure::Failed(format!("cannot listen on {address}: {error}; choose another with {flag}"))
        };
        let listener = TcpListener::bind(candidates.as_slice()).await.map_err(cannot)?;
        let bound = listener.local_addr().map_err(cannot)?;
        Ok((listener, bound))
    }
}

async fn resolve(address: &str, flag: &str) -> Result<Vec<SocketAddr>, Failure> {
    let found = lookup_host(address).await;
    Ok(found.map_err(|error| Failure::Usage(format!("cannot resolve {flag} {address}: {error}")))?.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_needs_no_authentication() {
        let check = |refusal, address: &str| {
            let exposure = Exposure { refusal, sends_credentials_in_clear: false };
            exposure.judge(&[address.parse().unwrap()], address, "--listen")
        };
        assert!(check(Some(NO_USERS), "127.0.0.1:1").is_ok() && check(Some(NO_USERS), "[::1]:1").is_ok());
        for open in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            let refused = check(Some(NO_USERS), open);
            assert!(matches!(refused, Err(Failure::Usage(text)) if text.contains("--insecure")), "{open}");
            assert!(check(None, open).is_ok());
        }
    }
}
