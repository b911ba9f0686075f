//! Accepts HTTP connections, with or without TLS.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use linn_common::{Error, Result};
use linn_executor::Tls;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn serve(routes: Router, tls: &Tls, sockets: TcpListener) -> Result<()> {
    let served = match tls.https() {
        Some(config) => {
            axum::serve(TlsListener { sockets, acceptor: config.into(), handshakes: JoinSet::new() }, routes)
                .await
        }
        None => axum::serve(sockets, routes).await,
    };
    served.map_err(|error| Error::unavailable(format!("the HTTP server stopped: {error}")))
}

struct TlsListener {
    sockets: TcpListener,
    acceptor: TlsAcceptor,
    /// They run side by side, so that a silent client holds up no other.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (socket, peer) = Listener::accept(&mut self.sockets) => {
                    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(socket));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = ended {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.sockets.local_addr()
    }
}
