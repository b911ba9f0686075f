//! Which files SQL may read by path.
//!
//! A path is judged by where it leads, with `..` and symbolic links resolved. A refusal does not depend on
//! whether the file exists, and names only what the statement wrote, so it tells nothing about other folders.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use linn_common::{Error, Result};
use linn_lake::PathCheck;

#[derive(Clone, Debug, Default)]
pub struct PathRules {
    /// Canonical. `None` allows every path.
    roots: Option<Vec<PathBuf>>,
    /// Canonical. These beat the roots.
    forbidden: Vec<PathBuf>,
}

impl PathRules {
    /// Whatever the process may read.
    pub fn unrestricted() -> Self {
        Self::default()
    }

    /// What lies under one of `roots`, other than the `forbidden` files and the warehouse.
    pub fn confined(roots: &[PathBuf], forbidden: &[PathBuf]) -> Result<Self> {
        let canonical = |path: &PathBuf| {
            path.canonicalize()
                .map_err(|error| Error::invalid(format!("cannot use {}: {error}", path.display())))
        };
        let roots = Some(roots.iter().map(canonical).collect::<Result<_>>()?);
        Ok(Self { roots, forbidden: forbidden.iter().map(|path| destination(path)).collect() })
    }

    pub(crate) fn except(mut self, folder: &Path) -> Self {
        self.forbidden.push(destination(folder));
        self
    }

    /// Judges a path or glob before anything is listed, and returns the check for each file that it leads to.
    pub(crate) fn admit(&self, pattern: &str) -> Result<PathCheck> {
        let Some(roots) = self.roots.clone() else { return Ok(Arc::new(|_| Ok(()))) };
        let (forbidden, written) = (self.forbidden.clone(), pattern.to_owned());
        let check: PathCheck = Arc::new(move |path| {
            let path = destination(path);
            let under_any = |folders: &[PathBuf]| folders.iter().any(|folder| path.starts_with(folder));
            let reason = if under_any(&forbidden) {
                "it leads into the server's warehouse or config; query tables by name"
            } else if !under_any(&roots) {
                "it leads outside the server's working folder and those given by --allow-path"
            } else {
                return Ok(());
            };
            Err(Error::denied(format!("cannot read '{written}': {reason}")))
        });

        let local = pattern.strip_prefix("file://").or(pattern.strip_prefix("file:")).unwrap_or(pattern);
        let is_literal = |part: &Component| !part.as_os_str().to_string_lossy().contains(['*', '?', '[']);
        let parts = Path::new(local).components();
        if parts.clone().skip_while(is_literal).any(|part| part == Component::ParentDir) {
            return Err(Error::denied(format!("cannot read '{pattern}': `..` cannot follow a wildcard")));
        }
        check(&parts.take_while(is_literal).collect::<PathBuf>())?;
        Ok(check)
    }
}

/// The canonical form of `path`, as far as it exists, and the rest as written.
fn destination(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| {
        let mut reached = Path::new(".").canonicalize().unwrap_or_default();
        for part in path.components() {
            if part == Component::ParentDir {
                reached.pop();
            } else {
                reached.push(part);
                reached = reached.canonicalize().unwrap_or(reached);
            }
        }
        reached
    })
}
