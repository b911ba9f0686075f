//! Serves clients, plans their statements and schedules the work.
//!
//! ```text
//! flight ──▶ Session ──▶ statements ──▶ planning ──▶ cluster ──▶ Rows, or a commit
//!                            │
//!                            └──▶ history ──▶ system tables
//! ```
//!
//! A [`Session`] is the only way in, for a Flight SQL connection and for the `linn` command alike.

mod cluster;
mod coordinator;
mod flight;
mod history;
mod names;
mod paths;
mod planning;
mod rows;
mod session;
mod settings;
mod statements;
mod system;

pub use coordinator::Coordinator;
pub use flight::error_text;
pub use linn_planner::sql::split;
pub use paths::PathRules;
pub use rows::Rows;
pub use session::{Outcome, Session};
