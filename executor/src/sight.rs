//! Finds out whether two processes mean the same files by the same local paths.
//!
//! One that did not would read another file of that name, or write where nobody looks. Two processes with the
//! same [`file_view`] surely do. Any other is asked about *witnesses*: files known by the time of their last
//! change of status, which a network file system shows to all its clients and which no copy preserves.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use linn_proto::cluster::Witness;
use tempfile::NamedTempFile;

/// Names this boot of this machine, and the process's mounts and root. `None` where the system does not say.
pub fn file_view() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let (mounts, root) = (fs::read_link("/proc/self/ns/mnt").ok()?, fs::metadata("/").ok()?);
    Some(format!("{} {} {} {}", boot.trim(), mounts.display(), root.dev(), root.ino()))
}

/// `None` if this process cannot see the file.
pub fn witness(file: &Path) -> Option<Witness> {
    let status = fs::metadata(file).ok()?;
    Some(Witness {
        path: file.to_str()?.to_owned(),
        size: status.len(),
        changed_seconds: status.ctime(),
        changed_nanos: status.ctime_nsec(),
    })
}

/// A hidden file to be the witness for a place that is about to be written. Dropping it removes it.
pub struct Marker(NamedTempFile);

impl Marker {
    /// It lies in the nearest folder that exists.
    pub fn near(place: &Path) -> Option<Self> {
        let folder = place.ancestors().find(|folder| folder.is_dir())?;
        tempfile::Builder::new().prefix(".linn-").rand_bytes(16).tempfile_in(folder).ok().map(Self)
    }

    pub fn witness(&self) -> Option<Witness> {
        witness(self.0.path())
    }
}

pub(crate) fn sees(witnesses: &[Witness]) -> bool {
    witnesses.iter().all(|theirs| witness(Path::new(&theirs.path)).as_ref() == Some(theirs))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_is_seen_while_it_lives_and_a_file_of_another_time_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let marker = Marker::near(&folder.path().join("table/data")).unwrap();
        let witnesses = [marker.witness().unwrap()];
        assert!(sees(&witnesses));
        assert!(!sees(&[Witness { changed_nanos: witnesses[0].changed_nanos + 1, ..witnesses[0].clone() }]));
        drop(marker);
        assert!(!sees(&witnesses));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
