//! How much of the machine a process may use.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

/// The pool counts the buffers that grow with the data; the rest is left for code, caches and the allocator.
const POOL_PERCENT: usize = 70;
/// The memory assumed on a system without `/proc`.
const ASSUMED_MEMORY: usize = 8 << 30;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resources {
    /// Threads that run operators.
    pub threads: usize,
    /// The size of the memory pool, in bytes.
    pub memory: usize,
    pub spill: SpillSettings,
}

/// Where rows go that do not fit in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SpillSettings {
    /// By default, the system's folder for temporary files.
    pub folder: Option<PathBuf>,
    /// The most bytes that the process keeps there at once. By default, most of what is free when it starts.
    pub limit: Option<u64>,
}

impl Resources {
    /// All the cores, and most of the memory, of the cgroup or else the machine.
    pub fn detect() -> Self {
        let machine = read_to_string("/proc/meminfo").ok().and_then(|text| total_memory(&text));
        let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
        let memory = machine.into_iter().chain(cgroup_limit(Path::new("/sys/fs/cgroup"), &groups)).min();
        Self {
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            memory: memory.unwrap_or(ASSUMED_MEMORY) / 100 * POOL_PERCENT,
            spill: SpillSettings::default(),
        }
    }
}

fn total_memory(meminfo: &str) -> Option<usize> {
    let line = meminfo.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    line.split_whitespace().next()?.parse::<usize>().ok()?.checked_mul(1024)
}

/// The tightest limit on the process's cgroup or on one above it, in either version of the hierarchy.
fn cgroup_limit(root: &Path, groups: &str) -> Option<usize> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (root.to_path_buf(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &Path| read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(read).min()
    };
    groups.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_cgroup_limits_its_children() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("pod/app")).unwrap();
        std::fs::write(root.path().join("pod/app/memory.max"), "max\n").unwrap();
        assert_eq!(cgroup_limit(root.path(), "0::/pod/app\n"), None);
        std::fs::write(root.path().join("pod/memory.max"), "4096\n").unwrap();
        assert_eq!(cgroup_limit(root.path(), "0::/pod/app\n"), Some(4096));
    }

    #[test]
    fn meminfo_counts_in_kibibytes() {
        assert_eq!(total_memory("MemTotal:       2000 kB\nMemFree: 1 kB\n"), Some(2_048_000));
    }
}
