//! A coordinator in this process, with its child executors.

use std::net::Ipv4Addr;
use std::path::Path;

use linn_coordinator::{Coordinator, PathRules};
use tokio::net::TcpListener;

use crate::children::Children;
use crate::config::Processes;
use crate::failure::Failure;

pub struct Local {
    pub coordinator: Coordinator,
    pub children: Children,
}

impl Local {
    pub async fn open(warehouse: &Path, processes: &Processes, paths: PathRules) -> Result<Self, Failure> {
        let opened = Coordinator::open(warehouse, processes.own, paths).await;
        let coordinator = opened.map_err(|error| Failure::Failed(error.message))?;
        Ok(Self { coordinator, children: Children::default() })
    }

    /// For the user's own statements, with the user's rights. No client can connect, so nobody else gets them.
    pub async fn private(warehouse: &Path, processes: &Processes) -> Result<Self, Failure> {
        let mut local = Self::open(warehouse, processes, PathRules::unrestricted()).await?;
        if processes.children > 0 {
            let cannot_listen = |error| Failure::failed("cannot listen for executors", error);
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot_listen)?;
            let address = listener.local_addr().map_err(cannot_listen)?;
            tokio::spawn(local.coordinator.clone().serve_executors(listener));
            local
                .children
                .start(&local.coordinator, address, processes.children, processes.each_child)
                .await?;
        }
        Ok(local)
    }

    /// Cancels what is running, lets failed writes remove their files, and ends the children.
    pub async fn close(self) {
        self.coordinator.drain().await;
        self.children.stop().await;
    }
}
