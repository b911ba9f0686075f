//! An executor as a process of its own: it listens for other executors and joins its coordinators.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use futures::future::select_all;
use linn_common::{Error, Result};
use linn_proto::cluster::Hello;
use tokio::net::{TcpListener, UdpSocket, lookup_host};
use tokio::runtime::Handle;
use tonic::transport::{Endpoint, Uri};

use crate::exchange::serve_channels;
use crate::session::{Coordinator, stay_joined};
use crate::{Executor, HEARTBEAT, Resources, VERSION};

#[derive(Clone, Debug)]
pub struct ServerOptions {
    /// Each is `grpc://HOST:PORT`.
    pub coordinators: Vec<String>,
    /// `HOST:PORT`. The default is a free port on the interface that leads to the first coordinator.
    pub listen: Option<String>,
    /// The `HOST:PORT` at which other processes reach this one, if not where it listens.
    pub advertise: Option<String>,
    pub resources: Resources,
}

/// Runs an executor, with its network on the caller's runtime, until it fails or the future is dropped.
pub async fn serve(options: ServerOptions) -> Result<()> {
    let coordinators =
        options.coordinators.iter().map(|url| coordinator_at(url)).collect::<Result<Vec<_>>>()?;
    let first = coordinators.first().ok_or_else(|| Error::invalid("an executor needs a --coordinator"))?;
    if let Some(address) = options.advertise.as_ref().filter(|address| uri_of(address).is_none()) {
        return Err(Error::invalid(format!("cannot advertise `{address}`: expected HOST:PORT")));
    }

    let listen = match options.listen {
        Some(listen) => listen,
        None => SocketAddr::new(interface_towards(first).await, 0).to_string(),
    };
    let cannot_listen = |error| Error::invalid(format!("cannot listen on {listen}: {error}"));
    let listener = TcpListener::bind(&listen).await.map_err(cannot_listen)?;
    let bound = listener.local_addr().map_err(cannot_listen)?;
    let address = match options.advertise {
        Some(address) => address,
        None if bound.ip().is_unspecified() => {
            SocketAddr::new(interface_towards(first).await, bound.port()).to_string()
        }
        None => bound.to_string(),
    };

    let executor = Arc::new(Executor::new(options.resources, Handle::current())?);
    let hello = Hello {
        version: VERSION.into(),
        address,
        pid: std::process::id(),
        threads: options.resources.threads as u32,
        memory_bytes: options.resources.memory as u64,
    };
    let sessions =
        coordinators.iter().map(|coordinator| Box::pin(stay_joined(&executor, coordinator, &hello)));
    tokio::select! {
        result = serve_channels(Arc::clone(&executor), listener) => result,
        (refusal, ..) = select_all(sessions) => Err(refusal),
    }
}

fn coordinator_at(url: &str) -> Result<Coordinator> {
    let uri = url.strip_prefix("grpc://").and_then(|address| uri_of(address.trim_end_matches('/')));
    let uri = uri.ok_or_else(|| {
        Error::invalid(format!("`{url}` is not a coordinator's URL: expected grpc://HOST:PORT"))
    })?;
    Ok(Coordinator { url: url.to_owned(), endpoint: Endpoint::from(uri).tcp_nodelay(true) })
}

/// `None` unless the address is `HOST:PORT`.
fn uri_of(address: &str) -> Option<Uri> {
    let uri: Uri = format!("http://{address}").parse().ok()?;
    let is_whole = uri.authority()?.as_str() == address && !uri.host()?.is_empty() && uri.port_u16()? != 0;
    is_whole.then_some(uri)
}

/// Waits while the coordinator's name does not resolve, as it may not until the coordinator is up.
async fn interface_towards(coordinator: &Coordinator) -> IpAddr {
    let authority = coordinator.endpoint.uri().authority().map_or("", |authority| authority.as_str());
    let find = async || {
        let target = lookup_host(authority).await?.min_by_key(SocketAddr::is_ipv6);
        let target = target.ok_or(std::io::ErrorKind::NotFound)?;
        let any: IpAddr =
            if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        // Connecting a UDP socket picks a route and sends nothing.
        let socket = UdpSocket::bind((any, 0)).await?;
        socket.connect(target).await?;
        socket.local_addr()
    };
    let mut has_warned = false;
    loop {
        match find().await {
            Ok(address) => return address.ip(),
            Err(error) if !has_warned => {
                tracing::warn!("cannot reach {}: {error}; still trying", coordinator.url)
            }
            Err(_) => {}
        }
        has_warned = true;
        tokio::time::sleep(HEARTBEAT).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_coordinator_url_needs_its_scheme_host_and_port() {
        for url in ["grpc://localhost:32010", "grpc://[::1]:1/"] {
            assert!(coordinator_at(url).is_ok(), "{url}");
        }
        for url in
            ["localhost:32010", "http://localhost:1", "grpc://localhost", "grpc://:1", "grpc://localhost:1/x"]
        {
            let error = coordinator_at(url).err().unwrap();
            assert!(error.message.contains(url) && error.message.contains("grpc://HOST:PORT"), "{error}");
        }
    }
}
