//! Lets an executor find out, before any query, whether it sees the coordinator's files.

use std::path::{Path, PathBuf};
use std::{fs, io};

use linn_common::{Error, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::storage;

const MARKER: &str = "warehouse.id";

/// Where a warehouse is, and the id in its marker file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WarehouseIdentity {
    pub folder: PathBuf,
    /// Empty if the tables are not in the folder, which then need not exist.
    pub id: String,
}

impl WarehouseIdentity {
    /// Reads the identity of the warehouse in `folder`, after making the folder and marker if need be.
    pub(crate) fn establish(folder: &Path) -> io::Result<Self> {
        storage::create_folder(&std::path::absolute(folder)?)?;
        let folder = folder.canonicalize()?;
        let marker = folder.join(MARKER);
        if !marker.exists() {
            // A link appears whole or not at all, so of two first starts both read the same winner.
            let id = Uuid::new_v4().to_string();
            let draft = folder.join(format!("{MARKER}.{id}"));
            storage::write_new(&draft, id.as_bytes())?;
            match fs::hard_link(&draft, &marker) {
                Err(_) if !marker.exists() => fs::rename(&draft, &marker)?,
                _ => fs::remove_file(&draft)?,
            }
            storage::sync_folder(&folder)?;
        }
        Ok(Self { id: fs::read_to_string(marker)?, folder })
    }

    /// Fails unless this process sees the same warehouse at the same path.
    pub fn check(&self) -> Result<()> {
        if self.id.is_empty() {
            return Ok(());
        }
        let cause = match fs::read_to_string(self.folder.join(MARKER)) {
            Ok(id) if id == self.id => return Ok(()),
            Ok(_) => "that folder holds another warehouse here".to_string(),
            Err(error) => error.to_string(),
        };
        Err(Error::storage(format!(
            "this executor cannot see the warehouse `{}`: {cause}; mount it at the same path as on the \
             coordinator",
            self.folder.display()
        )))
    }
}
