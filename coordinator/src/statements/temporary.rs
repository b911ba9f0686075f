//! A session's temporary tables and views.
//!
//! They are ordinary tables and views in a catalog that only the session can name, so every statement works on them,
//! also on executors. They go when the last statement that can see them has ended.

use std::sync::{Arc, OnceLock};

use linn_lake::{Scratch, Table, Warehouse};

/// What SQL and listings call that catalog.
pub const TEMPORARY_CATALOG: &str = "temp";

/// Clones share their tables.
#[derive(Clone, Default)]
pub struct Temporary(Arc<OnceLock<Scratch>>);

impl Temporary {
    /// `None` for most sessions, whose names then cost no extra look-up.
    pub fn in_use(&self) -> Option<&Scratch> {
        self.0.get()
    }

    pub fn holds(&self, table: &Table) -> bool {
        self.in_use().is_some() && table.name().split('.').next() == Some(TEMPORARY_CATALOG)
    }

    pub fn scratch(&self, warehouse: &Warehouse) -> &Scratch {
        self.0.get_or_init(|| warehouse.scratch())
    }
}
