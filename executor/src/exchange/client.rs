//! Connections to other executors, kept open from query to query.
//!
//! Streams that nobody reads must never use up their connection's HTTP/2 window, or they would block those that
//! somebody waits for. So a connection carries only as many streams as fit into half its window.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_client::FlightServiceClient;
use linn_common::{Error, Result};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tonic::transport::{Channel, Endpoint};

const STREAM_WINDOW: u32 = 1 << 20;
/// The largest that HTTP/2 allows.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
const STREAMS_PER_CONNECTION: usize = (CONNECTION_WINDOW / 2 / STREAM_WINDOW) as usize;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For a link between two executors that fails while the coordinator still hears both.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct Connections {
    network: Handle,
    by_address: Mutex<HashMap<String, Vec<Arc<Channel>>>>,
}

/// The right to one stream of a connection.
pub(super) struct Lease(Arc<Channel>);

impl Lease {
    pub fn client(&self) -> FlightServiceClient<Channel> {
        FlightServiceClient::new(Channel::clone(&self.0)).max_decoding_message_size(usize::MAX)
    }
}

impl Connections {
    pub fn new(network: Handle) -> Self {
        Self { network, by_address: Mutex::default() }
    }

    pub(super) fn network(&self) -> &Handle {
        &self.network
    }

    pub(super) fn lease(&self, address: &str) -> Result<Lease> {
        let mut by_address = self.by_address.lock();
        let channels = by_address.entry(address.to_owned()).or_default();
        if let Some(channel) =
            channels.iter().find(|channel| Arc::strong_count(channel) <= STREAMS_PER_CONNECTION)
        {
            return Ok(Lease(Arc::clone(channel)));
        }
        let endpoint = Endpoint::from_shared(format!("http://{address}"))
            .map_err(|_| {
                Error::invalid(format!("an executor advertises `{address}`, which is not HOST:PORT"))
            })?
            .tcp_nodelay(true)
            .connect_timeout(CONNECT_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(STREAM_WINDOW / 4)
            // Every LIMIT and cancellation resets streams, which must not count as abuse.
            .http2_max_local_error_reset_streams(None)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        // A channel's tasks run on the runtime that makes it.
        let _network = self.network.enter();
        let channel = Arc::new(endpoint.connect_lazy());
        channels.push(Arc::clone(&channel));
        Ok(Lease(channel))
    }

    /// Streams that are under way keep their connections.
    pub(super) fn forget(&self, address: &str) {
        self.by_address.lock().remove(address);
    }
}
