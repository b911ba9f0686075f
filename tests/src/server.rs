//! Starts `linn serve` and `linn executor` on free ports, in a folder of their own.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::{NamedTempFile, TempDir};

use crate::{Client, password_of, user_entry, wait_until, write_certificates};

/// A server whose folder has this file reads it, and so do the executors that are added to it.
const CONFIG: &str = "linn.toml";
const ADMIN: &str = "admin";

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

/// What a server and its executors wrote to stderr. A test that fails prints it.
struct Log(NamedTempFile);

impl Log {
    fn text(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.0.path()).unwrap_or_default()).into_owned()
    }

    fn writer(&self) -> Stdio {
        std::fs::File::options().append(true).open(self.0.path()).expect("the log can be opened").into()
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let text = self.text();
            let lines: Vec<&str> = text.lines().collect();
            eprintln!("The end of the server's log:\n{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}

/// A running `linn serve`, with a fresh working folder that holds its warehouse.
pub struct Server {
    pub process: Process,
    binary: PathBuf,
    url: String,
    folder: TempDir,
    log: Log,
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

    /// As [`Self::start`], with a config file. If it has users, [`Self::connect`] needs one called `admin`.
    pub fn start_with_config(binary: impl AsRef<Path>, executors: usize, config: &str) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        std::fs::write(folder.path().join(CONFIG), config).expect("the config can be written");
        Self::start_in(folder, binary, executors, &[])
    }

    /// As [`Self::start_with_config`], and with TLS, a secret in `secret.txt` and the user `admin`.
    pub fn start_secure(binary: impl AsRef<Path>, executors: usize, config: &str) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        write_certificates(folder.path(), &["localhost", "127.0.0.1"]);
        let keys = "tls-cert = 'cert.pem'\ntls-key = 'key.pem'\nsecret = { file = 'secret.txt' }";
        let config = format!("{keys}\n{config}\n{}", user_entry(&binary, ADMIN, &["--admin"]));
        for (name, text) in [(CONFIG, config.as_str()), ("secret.txt", "the secret of a test cluster\n")] {
            std::fs::write(folder.path().join(name), text).expect("the folder can be written");
        }
        Self::start_in(folder, binary, executors, &[])
    }

    /// As [`Self::start_with`], in a folder that the test has prepared.
    pub fn start_in(folder: TempDir, binary: impl AsRef<Path>, executors: usize, flags: &[&str]) -> Self {
        let log = Log(NamedTempFile::new().expect("a temporary file"));
        let mut process = Process::spawn(
            command_in(folder.path(), binary.as_ref(), &log)
                .args(["serve", "--executors", &executors.to_string()])
                .env("LINN_LISTEN", "127.0.0.1:0")
                .env("LINN_HTTP", "127.0.0.1:0")
                .args(flags)
                .stdout(Stdio::piped()),
        );
        let mut line = String::new();
        let stdout = process.0.stdout.as_mut().expect("stdout is piped");
        BufReader::new(stdout).read_line(&mut line).expect("stdout can be read");
        let url = line.trim_end().strip_prefix("linn is ready at ");
        let url = url.unwrap_or_else(|| panic!("the server printed {line:?}, not that it is ready"));
        Self { process, binary: binary.as_ref().to_owned(), url: url.to_owned(), folder, log }
    }

    /// `grpc://HOST:PORT` or `grpc+tls://HOST:PORT`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The `HOST:PORT` of the web page.
    pub fn http_address(&self) -> String {
        let log = self.log();
        let url = log.split_once("serving HTTP at ").and_then(|(_, rest)| rest.split(['\n', '"']).next());
        url.and_then(|url| url.split_once("://")).expect("the log names the HTTP port").1.to_owned()
    }

    /// What the server and its executors have logged.
    pub fn log(&self) -> String {
        self.log.text()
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

    /// Opens a new session with every right.
    pub fn connect(&self) -> Client {
        let config = std::fs::read_to_string(self.folder().join(CONFIG)).unwrap_or_default();
        if config.contains("[users.") { self.connect_as(ADMIN) } else { Client::connect(&self.url) }
    }

    /// Opens a new session for a user that [`user_entry`] made.
    pub fn connect_as(&self, user: &str) -> Client {
        self.sign_in(user, &password_of(user)).expect("the user can sign in")
    }

    pub fn sign_in(&self, user: &str, password: &str) -> Result<Client, tonic::Status> {
        let authority = std::fs::read(self.folder().join("ca.pem")).ok();
        Client::sign_in(&self.url, authority.as_deref(), user, password)
    }

    /// The process ids in `system.executors`, other than the server's own.
    pub fn executor_pids(&self) -> Vec<u32> {
        let pids = self.connect().rows("SELECT pid FROM system.executors ORDER BY pid");
        pids.iter().map(|pid| pid.parse().expect("a pid")).filter(|pid| *pid != self.process.pid()).collect()
    }

    /// Starts a `linn executor` of its own, and returns once it has joined.
    pub fn add_executor(&self, flags: &[&str]) -> Process {
        let executor = Process::spawn(
            command_in(self.folder(), &self.binary, &self.log)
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

fn command_in(folder: &Path, binary: &Path, log: &Log) -> Command {
    let mut command = command(binary);
    command.current_dir(folder).env("LINN_THREADS", "2").stderr(log.writer());
    command.envs(folder.join(CONFIG).exists().then_some(("LINN_CONFIG", CONFIG)));
    command
}
