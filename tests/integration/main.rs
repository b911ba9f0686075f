//! The tests that cross crates. They are one binary, because each binary takes long to link.

mod admission;
mod cases;
mod changes;
mod cluster;
mod command_line;
mod files;
mod flight_sessions;
mod flight_sql;
mod flight_uploads;
mod layouts;
mod memory;
mod retry;
mod rights;
mod security;
mod serving;
mod shell;
mod statements;
mod web;

/// The binary under test.
const LINN: &str = env!("CARGO_BIN_EXE_linn");
