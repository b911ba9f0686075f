//! Executors that run as children of this process and never outlive it.
//!
//! A child's stdin is a pipe that its parent holds and never writes to. The kernel closes it however the parent
//! ends, SIGKILL included, and the child ends when it reads that.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::Stdio;
use std::time::Duration;

use linn_coordinator::Coordinator;
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::config::{Link, Processes, Share};
use crate::failure::Failure;

const JOIN_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a child has to remove its spill files before it is killed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// The parent's settings that would mean something else in a child.
const NOT_INHERITED: [&str; 8] = [
    "LINN_CONFIG",
    "LINN_LISTEN",
    "LINN_HTTP",
    "LINN_ADVERTISE",
    "LINN_COORDINATOR",
    "LINN_TLS_CERT",
    "LINN_TLS_KEY",
    "LINN_PASSWORD",
];

#[derive(Default)]
pub struct Children {
    /// Each task owns a child, and ends when the child does.
    keepers: JoinSet<()>,
    stopping: watch::Sender<bool>,
}

impl Children {
    /// Starts executors for the coordinator that listens at `address`, and waits until they have joined.
    pub async fn start(
        &mut self,
        coordinator: &Coordinator,
        address: SocketAddr,
        processes: &Processes,
        link: &Link,
    ) -> Result<(), Failure> {
        let count = processes.children;
        for _ in 0..count {
            let spawned = spawn(reachable(address), &processes.each_child, link);
            let mut child = spawned.map_err(|error| Failure::failed("cannot start an executor", error))?;
            let lifeline = child.stdin.take();
            self.keepers.spawn(keep(child, lifeline, self.stopping.subscribe()));
        }
        tokio::select! {
            joined = tokio::time::timeout(JOIN_TIMEOUT, coordinator.wait_for_executors(count)) => {
                joined.map_err(|_| Failure::Failed(format!("the executors did not join in {JOIN_TIMEOUT:?}")))
            }
            Some(_) = self.keepers.join_next() => Err(Failure::Failed("an executor ended as it started".into())),
        }
    }

    /// Returns once all have ended.
    pub async fn stop(self) {
        self.stopping.send_replace(true);
        self.keepers.join_all().await;
    }
}

fn spawn(coordinator: SocketAddr, share: &Share, link: &Link) -> std::io::Result<Child> {
    let Share { resources, cache } = share;
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(["executor", "--child", "--coordinator", &format!("{}://{coordinator}", link.tls.scheme())])
        .args(["--threads", &resources.threads.to_string(), "--memory", &resources.memory.to_string()])
        .args(["--cache-limit", &cache.limit.to_string()])
        .args(resources.spill.limit.map(|limit| format!("--spill-limit={limit}")))
        .args(link.files.name.as_ref().map(|name| format!("--tls-name={name}")))
        // Anybody on the machine can read a process's arguments, but not its environment.
        .env("LINN_SECRET", link.secret.expose())
        .envs(crate::logs::inherited())
        // The parent has already been allowed to listen there.
        .arg(format!("--insecure={}", !coordinator.ip().is_loopback()))
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        // Ctrl-C goes to the terminal's whole process group, and in the shell it must only cancel a query.
        .process_group(0)
        .kill_on_drop(true);
    for name in NOT_INHERITED {
        command.env_remove(name);
    }
    let paths = [
        ("--spill-dir", &resources.spill.folder),
        ("--cache-dir", &cache.folder),
        ("--tls-cert", &link.files.cert),
        ("--tls-key", &link.files.key),
        ("--tls-ca", &link.files.ca),
    ];
    for (flag, path) in paths {
        if let Some(path) = path {
            command.arg(flag).arg(path);
        }
    }
    command.spawn()
}

async fn keep(mut child: Child, lifeline: Option<ChildStdin>, mut stopping: watch::Receiver<bool>) {
    let pid = child.id().unwrap_or_default();
    tokio::select! {
        Ok(status) = child.wait() => return tracing::warn!("the executor with pid {pid} ended ({status})"),
        _ = stopping.changed() => drop(lifeline),
    }
    if tokio::time::timeout(EXIT_TIMEOUT, child.wait()).await.is_err() {
        // It fails only if the child has just ended.
        let _ = child.kill().await;
    }
}

/// One cannot connect to "all interfaces".
fn reachable(listening: SocketAddr) -> SocketAddr {
    match listening {
        SocketAddr::V4(all) if all.ip().is_unspecified() => (Ipv4Addr::LOCALHOST, all.port()).into(),
        SocketAddr::V6(all) if all.ip().is_unspecified() => (Ipv6Addr::LOCALHOST, all.port()).into(),
        other => other,
    }
}

/// In a child: resolves when the parent has gone, or wants this process to end.
pub async fn parent_gone() {
    // A pipe that fails is as good as closed.
    let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
}
