//! An executor as a process of its own: it listens for other executors and joins its coordinators.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Weak};

use futures::future::try_join_all;
use linn_common::{Error, Result, Secret};
use linn_proto::cluster::Hello;
use parking_lot::Mutex;
use tokio::net::{TcpListener, UdpSocket, lookup_host};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tonic::transport::Uri;

use crate::exchange::serve_channels;
use crate::session::{Applicant, Coordinator};
use crate::{Credentials, Executor, HEARTBEAT, Resources, Tls, file_view};

#[derive(Clone)]
pub struct ServerOptions {
    /// Each is `grpc://HOST:PORT` or `grpc+tls://HOST:PORT`. It is `tls` that says how they are reached.
    pub coordinators: Vec<String>,
    /// `HOST:PORT`. The default is a free port on the interface that leads to the first coordinator.
    pub listen: Option<String>,
    /// The `HOST:PORT` at which other processes reach this one, if not where it listens.
    pub advertise: Option<String>,
    pub resources: Resources,
    pub secret: Secret,
    pub tls: Tls,
    pub handle: ServerHandle,
}

/// Watches and drains an executor from outside. Its clones are the same handle.
#[derive(Clone, Default)]
pub struct ServerHandle(Arc<Standing>);

#[derive(Default)]
struct Standing {
    draining: CancellationToken,
    /// The ids of the coordinators that it has joined.
    coordinators: Mutex<HashSet<u64>>,
    executor: Mutex<Weak<Executor>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServerStatus {
    /// How many it has joined.
    pub coordinators: usize,
    pub is_draining: bool,
    pub running_tasks: u64,
    pub reserved_bytes: u64,
    pub spill_bytes: u64,
}

/// While it lives, the executor counts as having joined one coordinator.
pub(crate) struct Membership(ServerHandle, u64);

impl ServerHandle {
    /// The executor gets no more queries, and [`serve`] returns when those that it has are over.
    pub fn drain(&self) {
        self.0.draining.cancel();
    }

    pub fn status(&self) -> ServerStatus {
        let load = self.0.executor.lock().upgrade().map(|executor| executor.load()).unwrap_or_default();
        ServerStatus {
            coordinators: self.0.coordinators.lock().len(),
            is_draining: self.0.draining.is_cancelled(),
            running_tasks: load.running_tasks,
            reserved_bytes: load.reserved_bytes,
            spill_bytes: load.spill_bytes,
        }
    }

    pub(crate) fn draining(&self) -> &CancellationToken {
        &self.0.draining
    }

    /// `None` if the executor is that coordinator's already.
    pub(crate) fn enrol(&self, coordinator: u64) -> Option<Membership> {
        let is_new = self.0.coordinators.lock().insert(coordinator);
        is_new.then(|| Membership(self.clone(), coordinator))
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.0.0.coordinators.lock().remove(&self.1);
    }
}

/// Runs an executor, with its network on the caller's runtime, until it fails, has drained or is dropped.
pub async fn serve(options: ServerOptions) -> Result<()> {
    let coordinators = options.coordinators.iter().map(|url| coordinator_at(url, &options.tls));
    let coordinators = coordinators.collect::<Result<Vec<_>>>()?;
    if coordinators.is_empty() {
        return Err(Error::invalid("an executor needs a --coordinator"));
    }
    if let Some(address) = options.advertise.as_ref().filter(|address| uri_of(address).is_none()) {
        return Err(Error::invalid(format!("cannot advertise `{address}`: expected HOST:PORT")));
    }

    let handle = &options.handle;
    let interface = || handle.draining().run_until_cancelled(interface_towards(&coordinators));
    let listen = match options.listen {
        Some(listen) => listen,
        None => {
            let Some(interface) = interface().await else { return Ok(()) };
            SocketAddr::new(interface, 0).to_string()
        }
    };
    let cannot_listen =
        |error| Error::invalid(format!("cannot listen on {listen}: {error}; choose another with --listen"));
    let listener = TcpListener::bind(&listen).await.map_err(cannot_listen)?;
    let bound = listener.local_addr().map_err(cannot_listen)?;
    let address = match options.advertise {
        Some(address) => address,
        None if bound.ip().is_unspecified() => {
            let Some(interface) = interface().await else { return Ok(()) };
            SocketAddr::new(interface, bound.port()).to_string()
        }
        None => bound.to_string(),
    };

    let credentials = Credentials { secret: options.secret, tls: options.tls };
    let executor = Arc::new(Executor::new(&options.resources, Handle::current(), credentials)?);
    *handle.0.executor.lock() = Arc::downgrade(&executor);
    let hello = Hello {
        process: fastrand::u64(..),
        address,
        pid: std::process::id(),
        threads: options.resources.threads as u32,
        memory_bytes: options.resources.memory as u64,
        file_view: file_view(),
    };
    let refusals = Mutex::new(vec![false; coordinators.len()]);
    let applicant = Applicant { executor: &executor, hello, handle, refusals };
    let sessions: Vec<_> =
        coordinators.iter().enumerate().map(|(position, one)| applicant.stay_joined(position, one)).collect();
    tokio::select! {
        result = serve_channels(Arc::clone(&executor), listener) => result,
        left = try_join_all(sessions) => left.map(drop),
    }
}

fn coordinator_at(url: &str, tls: &Tls) -> Result<Coordinator> {
    let address = url.strip_prefix("grpc://").or_else(|| url.strip_prefix("grpc+tls://"));
    let address = address.map(|address| address.trim_end_matches('/'));
    let address = address.filter(|address| uri_of(address).is_some()).ok_or_else(|| {
        Error::invalid(format!("`{url}` is not a coordinator's URL: expected grpc://HOST:PORT"))
    })?;
    Ok(Coordinator { url: url.to_owned(), endpoint: tls.endpoint(address)?.tcp_nodelay(true) })
}

/// `None` unless the address is `HOST:PORT`.
fn uri_of(address: &str) -> Option<Uri> {
    let uri: Uri = format!("http://{address}").parse().ok()?;
    let is_whole = uri.authority()?.as_str() == address && !uri.host()?.is_empty() && uri.port_u16()? != 0;
    is_whole.then_some(uri)
}

/// Waits while no coordinator's name resolves, as it may not until the coordinator is up.
async fn interface_towards(coordinators: &[Coordinator]) -> IpAddr {
    let mut has_warned = false;
    loop {
        for coordinator in coordinators {
            match route_to(coordinator).await {
                Ok(address) => return address.ip(),
                Err(error) if !has_warned => {
                    tracing::warn!("cannot reach {}: {error}; still trying", coordinator.url)
                }
                Err(_) => {}
            }
        }
        has_warned = true;
        tokio::time::sleep(HEARTBEAT).await;
    }
}

/// The address from which this machine would call.
async fn route_to(coordinator: &Coordinator) -> std::io::Result<SocketAddr> {
    let authority = coordinator.endpoint.uri().authority().map_or("", |authority| authority.as_str());
    let target = lookup_host(authority).await?.min_by_key(SocketAddr::is_ipv6);
    let target = target.ok_or(std::io::ErrorKind::NotFound)?;
    let any: IpAddr =
        if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    // Connecting a UDP socket picks a route and sends nothing.
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(target).await?;
    socket.local_addr()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_coordinator_url_needs_its_scheme_host_and_port() {
        for url in ["grpc://localhost:32010", "grpc+tls://[::1]:1/"] {
            assert!(coordinator_at(url, &Tls::default()).is_ok(), "{url}");
        }
        for url in
            ["localhost:32010", "http://localhost:1", "grpc://localhost", "grpc://:1", "grpc://localhost:1/x"]
        {
            let error = coordinator_at(url, &Tls::default()).err().unwrap();
            assert!(error.message.contains(url) && error.message.contains("grpc://HOST:PORT"), "{error}");
        }
    }
}
