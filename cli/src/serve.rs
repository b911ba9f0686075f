//! `linn serve` and `linn executor`: the commands that run until a signal stops them.

use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use linn_coordinator::PathRules;
use linn_executor::ServerOptions;
use tokio::net::{TcpListener, lookup_host};

use crate::arguments::{Executor, Serve};
use crate::children::parent_gone;
use crate::config::Config;
use crate::failure::{Failure, stop_signal};
use crate::local::Local;
use crate::remote::host_and_port;

const DEFAULT_LISTEN: &str = "127.0.0.1:32010";
const DEFAULT_HTTP: &str = "127.0.0.1:32011";
const DEFAULT_SESSION_TIMEOUT: Duration = Duration::from_secs(8 * 60 * 60);

pub async fn coordinator(flags: Serve) -> Result<(), Failure> {
    let config = Config::load(&flags.process)?;
    let insecure = flags.exposure.insecure.or(config.insecure).unwrap_or(false);
    let processes = config.processes(&flags.process, config.executors(&flags.engine));
    let warehouse = config.warehouse(&flags.engine);
    let session_timeout = (flags.session_timeout.or(config.session_timeout))
        .map_or(DEFAULT_SESSION_TIMEOUT, |seconds| Duration::from_secs(seconds.get().into()));
    let mut roots = if flags.allow_path.is_empty() { config.allow_path } else { flags.allow_path };
    roots.push(".".into());
    let paths = PathRules::confined(&roots, flags.process.config.as_slice());
    let paths = paths.map_err(|error| Failure::Usage(error.message))?;

    let listen = flags.listen.or(config.listen).unwrap_or_else(|| DEFAULT_LISTEN.into());
    let (clients, address) = bind(&listen, "--listen", insecure).await?;
    let http = flags.http.or(config.http).unwrap_or_else(|| DEFAULT_HTTP.into());
    let (http, http_address) = bind(&http, "--http", insecure).await?;

    let stopped = stop_signal()?;
    let mut local = Local::open(&warehouse, &processes, paths).await?;
    let serving = tokio::spawn(local.coordinator.clone().serve(clients, session_timeout));
    let running = async {
        local.children.start(&local.coordinator, address, processes.children, processes.each_child).await?;
        // /health answers only from here on, so that it means "ready".
        tokio::spawn(local.coordinator.clone().serve_http(http));
        tracing::info!("serving HTTP at http://{http_address}");
        // A server whose stdout is closed still serves.
        let _ = writeln!(std::io::stdout(), "linn is ready at grpc://{address}");
        Ok(serving.await.map_err(|error| Failure::failed("the server stopped", error))??)
    };
    let result = tokio::select! {
        result = running => result,
        _ = stopped => Ok(()),
    };
    local.close().await;
    result
}

pub async fn executor(flags: Executor) -> Result<(), Failure> {
    let config = Config::load(&flags.process)?;
    let resources = config.processes(&flags.process, 0).own;
    let coordinators = if flags.coordinator.is_empty() { config.coordinator } else { flags.coordinator };
    let addresses = coordinators.iter().map(|url| host_and_port(url)).collect::<Result<Vec<_>, _>>()?;
    let Some(first) = addresses.first() else {
        return Err(Failure::Usage("an executor needs --coordinator grpc://HOST:PORT".into()));
    };
    let listen = flags.listen.or(config.listen);
    if !flags.exposure.insecure.or(config.insecure).unwrap_or(false) {
        // Left to itself, an executor listens on the interface that reaches its first coordinator.
        let (address, flag) =
            listen.as_deref().map_or((*first, "--coordinator"), |listen| (listen, "--listen"));
        require_loopback(&resolve(address, flag).await?, address, flag)?;
    }
    let options =
        ServerOptions { coordinators, listen, advertise: flags.advertise.or(config.advertise), resources };
    let stopped = stop_signal()?;
    tokio::select! {
        result = linn_executor::serve(options) => result.map_err(|error| Failure::Failed(error.message)),
        () = parent_gone(), if flags.child => Ok(()),
        _ = stopped => Ok(()),
    }
}

async fn bind(address: &str, flag: &str, insecure: bool) -> Result<(TcpListener, SocketAddr), Failure> {
    let candidates = resolve(address, flag).await?;
    if !insecure {
        require_loopback(&candidates, address, flag)?;
    }
    let cannot =
        |error| Failure::Failed(format!("cannot listen on {address}: {error}; choose another with {flag}"));
    let listener = TcpListener::bind(candidates.as_slice()).await.map_err(cannot)?;
    let bound = listener.local_addr().map_err(cannot)?;
    Ok((listener, bound))
}

async fn resolve(address: &str, flag: &str) -> Result<Vec<SocketAddr>, Failure> {
    let found = lookup_host(address).await;
    Ok(found
        .map_err(|error| Failure::Usage(format!("{flag} {address} is not a HOST:PORT: {error}")))?
        .collect())
}

fn require_loopback(candidates: &[SocketAddr], address: &str, flag: &str) -> Result<(), Failure> {
    if candidates.iter().all(|candidate| candidate.ip().is_loopback()) {
        return Ok(());
    }
    Err(Failure::Usage(format!(
        "{flag} {address} opens a port to other machines, and linn has no authentication: whoever reaches it can \
         read and change every table. Add --insecure if the network is trusted"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_needs_no_flag() {
        let check = |address: &str| require_loopback(&[address.parse().unwrap()], address, "--listen");
        assert!(check("127.0.0.1:1").is_ok() && check("[::1]:1").is_ok());
        for open in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            assert!(
                matches!(check(open), Err(Failure::Usage(text)) if text.contains("--insecure")),
                "{open}"
            );
        }
    }
}
