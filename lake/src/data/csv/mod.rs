//! Reads CSV as people, Windows and spreadsheets save it.
//!
//! [`sniff`] reads a file once to find its delimiter, header, types and the places where it can be split.
//! Whatever would be a guess stays text, and whatever is malformed is an error that gives the line.

mod records;
mod sniff;
mod values;

pub use records::Records;
pub use sniff::sniff;
pub use values::{ColumnBuilder, Kind};
