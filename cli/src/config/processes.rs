//! How a command's processes share the machine.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use linn_executor::{Resources, SpillSettings};

use super::Config;
use crate::arguments::Process;
use crate::failure::Failure;

const DEFAULT_CACHE_LIMIT: u64 = 4 << 30;

/// The processes that a command runs, and what each may use.
pub struct Processes {
    pub own: Share,
    pub children: usize,
    pub each_child: Share,
}

pub struct Share {
    pub resources: Resources,
    pub cache: Cache,
}

#[derive(Clone)]
pub struct Cache {
    /// `None` is the temporary folder.
    pub folder: Option<PathBuf>,
    pub limit: u64,
}

impl Cache {
    /// Once in each process that computes.
    pub fn start(&self) -> Result<(), Failure> {
        let folder = self.folder.clone().unwrap_or_else(std::env::temp_dir);
        linn_lake::start_cache(&folder, self.limit).map_err(Failure::plain)
    }
}

impl Config {
    pub fn processes(&self, flags: &Process, children: usize) -> Result<Processes, Failure> {
        let threads = flags.threads.or(self.threads).map(NonZeroUsize::get);
        let memory = flags.memory.or(self.memory).map(|bytes| bytes.0);
        if memory == Some(0) {
            return Err(Failure::Usage("--memory cannot be 0; give a size such as 512MiB or 4GiB".into()));
        }
        let spill = SpillSettings {
            folder: flags.spill_dir.clone().or_else(|| self.spill_dir.clone()),
            limit: flags.spill_limit.or(self.spill_limit).map(|bytes| bytes.0 as u64),
        };
        let cache = Cache {
            folder: flags.cache_dir.clone().or_else(|| self.cache_dir.clone()),
            limit: flags.cache_limit.or(self.cache_limit).map_or(DEFAULT_CACHE_LIMIT, |bytes| bytes.0 as u64),
        };
        let machine = Resources { spill, ..Resources::detect() };
        let [own, each_child] = share(&machine, threads, memory, children)
            .map(|resources| Share { resources, cache: cache.clone() });
        Ok(Processes { own, children, each_child })
    }
}

/// The children split the cores, since they compute at the same time. The parent keeps as many threads as there
/// are cores, since it computes only the queries that they do not. All split the memory.
fn share(
    machine: &Resources,
    threads: Option<usize>,
    memory: Option<usize>,
    children: usize,
) -> [Resources; 2] {
    let memory = memory.unwrap_or(machine.memory / (children + 1));
    [machine.threads, machine.threads.div_ceil(children.max(1))].map(|default| Resources {
        threads: threads.unwrap_or(default),
        memory,
        ..machine.clone()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn children_share_the_machine_unless_told_otherwise() {
        let machine = Resources { threads: 8, memory: 900, ..Resources::detect() };
        let figures = |shares: [Resources; 2]| shares.map(|share| (share.threads, share.memory));
        assert_eq!(figures(share(&machine, None, None, 2)), [(8, 300), (4, 300)]);
        assert_eq!(figures(share(&machine, Some(6), Some(800), 2)), [(6, 800), (6, 800)]);
        assert_eq!(share(&machine, None, None, 20)[1].threads, 1);
    }
}
