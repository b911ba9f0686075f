//! Writes data files, which are all kept or all removed. Everything here blocks, as a local write does.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use linn_common::Result;
use uuid::Uuid;

use super::local::{remove_all, sync_all};
use super::upload::{Upload, Uploads};
use super::{Storage, io_error, local_path};

/// The files of one writer. Unless they are kept, dropping it removes them.
pub struct NewFiles {
    root: PathBuf,
    paths: Vec<PathBuf>,
    /// Drafts among `paths`, and the names that they take when they are kept.
    renames: Vec<(PathBuf, PathBuf)>,
    /// The folders in which a name was added.
    changed: BTreeSet<PathBuf>,
    uploads: Uploads,
}

impl Storage {
    /// `root` is the folder under which this writer, and others beside it, make files and folders.
    pub fn new_files(&self, root: &str) -> NewFiles {
        NewFiles {
            root: local_path(root).map(Path::to_owned).unwrap_or_default(),
            paths: Vec::new(),
            renames: Vec::new(),
            changed: BTreeSet::new(),
            uploads: Uploads::new(self.clone()),
        }
    }
}

impl NewFiles {
    /// An empty file under a name that nothing has had.
    pub fn create(&mut self, location: &str) -> Result<OutputFile> {
        self.start(location, false)
    }

    /// An empty file that takes the place of whatever has the name, in one step, when it is kept.
    pub fn replace(&mut self, location: &str) -> Result<OutputFile> {
        self.start(location, true)
    }

    /// Makes the files durable, and leaves them to whoever commits them. All must have been closed.
    pub fn keep(mut self) -> Result<()> {
        if self.renames.is_empty() {
            sync_all(&self.paths.iter().chain(&self.changed).collect::<Vec<_>>())?;
        } else {
            sync_all(&self.paths.iter().collect::<Vec<_>>())?;
            for (draft, path) in &self.renames {
                let renamed = fs::rename(draft, path).map_err(io_error);
                renamed.map_err(|error| error.context(format!("cannot write {}", path.display())))?;
            }
            sync_all(&self.changed.iter().collect::<Vec<_>>())?;
        }
        self.uploads.keep()?;
        self.paths.clear();
        Ok(())
    }

    fn start(&mut self, location: &str, replaces: bool) -> Result<OutputFile> {
        let target = match local_path(location) {
            Some(path) => self.start_file(path, replaces).map_err(io_error),
            None => self.uploads.start(location, replaces).map(Target::Object),
        };
        target.map(OutputFile).map_err(|error| error.context(format!("cannot create {location}")))
    }

    fn start_file(&mut self, name: &Path, replaces: bool) -> io::Result<Target> {
        let path = match replaces {
            true => name.with_file_name(format!(".linn-{}", Uuid::new_v4().simple())),
            false => name.to_owned(),
        };
        // Another writer may have made a folder and not synced its name yet, so all up to the root's count.
        let depth = path.strip_prefix(&self.root).map_or(1, |below| below.components().count() + 1);
        let missing = path.ancestors().skip(1).take_while(|folder| !folder.exists()).count();
        let folders =
            path.ancestors().skip(1).take(if replaces { missing + 1 } else { depth.max(missing + 1) });
        self.changed.extend(folders.map(Path::to_owned));
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        File::create_new(&path)?;
        self.paths.push(path.clone());
        if replaces {
            self.renames.push((path.clone(), name.to_owned()));
        }
        Ok(Target::File { path, file: None })
    }
}

impl Drop for NewFiles {
    fn drop(&mut self) {
        if let Err(error) = remove_all(self.paths.iter().map(PathBuf::as_path)) {
            tracing::warn!(%error, "cannot remove a file of an unfinished write");
        }
    }
}

/// A new file. [`io_error`] gives back the error behind a failed write.
pub struct OutputFile(Target);

enum Target {
    File { path: PathBuf, file: Option<File> },
    Object(Upload),
}

impl OutputFile {
    /// Gives up a local file's descriptor until the next write, so that thousands can be open.
    pub fn park(&mut self) {
        if let Target::File { file, .. } = &mut self.0 {
            *file = None;
        }
    }

    /// The memory that it holds, which is small whatever the file's size.
    pub fn buffered_bytes(&self) -> usize {
        match &self.0 {
            Target::File { .. } => 0,
            Target::Object(upload) => upload.buffered_bytes(),
        }
    }

    /// Ends the file. It is durable only after [`NewFiles::keep`].
    pub fn close(&mut self) -> Result<()> {
        self.park();
        match &mut self.0 {
            Target::File { .. } => Ok(()),
            Target::Object(upload) => upload.close(),
        }
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.0 {
            Target::File { file: Some(file), .. } => file.write(bytes),
            Target::File { path, file } => {
                file.insert(OpenOptions::new().append(true).open(path)?).write(bytes)
            }
            Target::Object(upload) => upload.write(bytes).map_err(io::Error::other),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
