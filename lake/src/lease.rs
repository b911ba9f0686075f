//! What all the statements that use one table share within a process.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use uuid::Uuid;

use crate::storage;

/// Held by every reader and writer of a table. The table's files outlive it.
#[derive(Default)]
pub(crate) struct Lease {
    /// The table's commit queue: writers of this process take turns, in order of arrival, and so compete
    /// only with other processes.
    pub queue: tokio::sync::Mutex<()>,
    purged: OnceLock<PathBuf>,
}

impl Lease {
    /// Has the table's folder removed once its last user is done.
    pub fn purge(&self, folder: PathBuf) {
        self.purged.get_or_init(|| folder);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(folder) = self.purged.get() {
            storage::discard_folder(folder);
        }
    }
}

#[derive(Default)]
pub(crate) struct Leases(Mutex<HashMap<Uuid, Weak<Lease>>>);

impl Leases {
    pub fn take(&self, table: Uuid) -> Arc<Lease> {
        let mut leases = self.0.lock();
        leases.get(&table).and_then(Weak::upgrade).unwrap_or_else(|| {
            leases.retain(|_, lease| lease.strong_count() > 0);
            let lease = Arc::default();
            leases.insert(table, Arc::downgrade(&lease));
            lease
        })
    }
}
