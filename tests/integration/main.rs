//! The tests that cross crates. They are one binary, because each binary takes long to link.

mod cases;
mod cluster;
mod command_line;
mod flight_sql;
mod layouts;
mod serving;
mod statements;

/// The binary under test.
const LINN: &str = env!("CARGO_BIN_EXE_linn");
