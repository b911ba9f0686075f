//! Runs tasks and exchanges their rows.
//!
//! ```text
//!  coordinator ── orders ──▶ session ──▶ Executor ──▶ query ──▶ a task for each stage
//!              ◀─ reports ──                                      │ a few partitions at a time
//!                                                                 ▼
//!  another executor ── DoGet ──▶ input ──▶ operators ──▶ sender ──▶ outbox ── DoGet ──▶ another executor
//!                                  ▲                                  │
//!                                  └──── in this process, unencoded ──┘
//! ```
//!
//! A *task* is the part of one stage that one executor runs. Operators, hashing and encoding run on the
//! [`Executor`]'s own threads, and sockets and heartbeats on the caller's runtime, so that a busy executor does
//! not look dead. A process of its own calls [`serve`]; the coordinator drives an [`Executor`] directly.

mod exchange;
mod executor;
mod feed;
mod filters;
mod handshake;
mod host;
mod memory;
mod query;
mod resources;
mod scratch;
mod server;
mod session;
mod sight;
mod task;
mod tls;
mod topology;
mod turns;

pub use exchange::{encode_rows, group_key, key_in_range, transforms_of};
pub use executor::{ClientEnd, Executor, Reporter, ResultSender};
pub use feed::Feed;
pub use handshake::{Credentials, Doorkeeper, VERSION};
pub use memory::Charge;
pub use resources::{Resources, SpillSettings};
pub use server::{ServerHandle, ServerOptions, ServerStatus, serve};
pub use session::HEARTBEAT;
pub use sight::{Marker, file_view, witness};
pub use tls::{Tls, TlsFiles};
