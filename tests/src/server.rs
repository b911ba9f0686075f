//! Starts `linn serve` and `linn executor` on free ports, in a folder of their own.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::TempDir;

use crate::{Client, wait_until};

/// A command for the binary that none of the developer's own `LINN_*` settings reach, except `LINN_LOG`.
pub fn command(binary: impl AsRef<Path>) -> Command {
    let mut command = Command::new(binary.as_ref());
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("LINN_") && name != "LINN_LOG" {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null());
    command
}

/// A child process that is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().expect("the linn binary starts"))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Ends it with SIGKILL.
    pub fn kill(&mut self) {
        // Both fail only if it has already ended.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the process ends", || !matches!(self.0.try_wait(), Ok(None)));
        self.0.wait().expect("an ended process has a status")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A running `linn serve`, with a fresh working folder that holds its warehouse.
pub struct Server {
    pub process: Process,
    binary: PathBuf,
    url: String,
    folder: TempDir,
}

impl Server {
    /// Returns once the server and all its child executors are ready.
    pub fn start(binary: impl AsRef<Path>, executors: usize) -> Self {
        Self::start_with(binary, executors, &[])
    }

    /// As [`Self::start`], with more flags. Each process has two threads unless these say otherwise.
    pub fn start_with(binary: impl AsRef<Path>, executors: usize, flags: &[&str]) -> Self {
        Self::start_in(tempfile::tempdir().expect("a temporary folder"), binary, executors, flags)
    }

    /// As [`Self::start_with`], in a folder that the test has prepared.
    pub fn start_in(folder: TempDir, binary: impl AsRef<Path>, executors: usize, flags: &[&str]) -> Self {
        let mut process = Process::spawn(
            command(&binary)
                .current_dir(folder.path())
                .env("LINN_THREADS", "2")
                .args(["serve", "--listen", "127.0.0.1:0", "--executors", &executors.to_string()])
                .env("LINN_HTTP", "127.0.0.1:0")
                .args(flags)
                .stdout(Stdio::piped()),
        );
        let mut line = String::new();
        let stdout = process.0.stdout.as_mut().expect("stdout is piped");
        BufReader::new(stdout).read_line(&mut line).expect("stdout can be read");
        let url = line.trim_end().strip_prefix("linn is ready at ");
        let url = url.unwrap_or_else(|| panic!("the server printed {line:?}, not that it is ready"));
        Self { process, binary: binary.as_ref().to_owned(), url: url.to_owned(), folder }
    }

    /// `grpc://HOST:PORT`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The server's working folder, where SQL can read files by path.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn warehouse(&self) -> PathBuf {
        self.folder().join("warehouse")
    }

    /// The files anywhere in the warehouse whose names end with `suffix`, sorted.
    pub fn warehouse_files(&self, suffix: &str) -> Vec<PathBuf> {
        let (mut files, mut folders) = (Vec::new(), vec![self.warehouse()]);
        while let Some(folder) = folders.pop() {
            for path in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
                if path.is_dir() {
                    folders.push(path);
                } else if path.to_string_lossy().ends_with(suffix) {
                    files.push(path);
                }
            }
        }
        files.sort();
        files
    }

    /// Opens a new session.
    pub fn connect(&self) -> Client {
        Client::connect(&self.url)
    }

    /// The process ids in `system.executors`, other than the server's own.
    pub fn executor_pids(&self) -> Vec<u32> {
        let pids = self.connect().rows("SELECT pid FROM system.executors ORDER BY pid");
        pids.iter().map(|pid| pid.parse().expect("a pid")).filter(|pid| *pid != self.process.pid()).collect()
    }

    /// Starts a `linn executor` of its own, and returns once it has joined.
    pub fn add_executor(&self, flags: &[&str]) -> Process {
        let executor = Process::spawn(
            command(&self.binary)
                .current_dir(self.folder())
                .env("LINN_THREADS", "2")
                .args(["executor", "--coordinator", &self.url])
                .args(flags),
        );
        wait_until("the executor joins", || self.executor_pids().contains(&executor.pid()));
        executor
    }

    /// Kills the server and gives up its folder, for [`Self::start_in`].
    pub fn stop(mut self) -> TempDir {
        self.process.kill();
        self.folder
    }
}
