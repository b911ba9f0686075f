//! A coordinator in this process, with its child executors.

use std::net::Ipv4Addr;

use linn_common::Secret;
use linn_coordinator::{Coordinator, CoordinatorOptions};
use tokio::net::TcpListener;

use crate::arguments::{Engine, Process};
use crate::children::Children;
use crate::config::{Config, Link, Processes, Share};
use crate::failure::Failure;

pub struct Local {
    pub coordinator: Coordinator,
    pub children: Children,
}

impl Local {
    pub async fn open(mut options: CoordinatorOptions, share: &Share, link: &Link) -> Result<Self, Failure> {
        share.cache.start()?;
        options.cluster.secret = link.secret.clone();
        options.cluster.tls = link.tls.clone();
        let coordinator =
            Coordinator::open(share.resources.clone(), options).await.map_err(Failure::plain)?;
        Ok(Self { coordinator, children: Children::default() })
    }

    /// For the user's own statements, with the user's rights. No client can connect, and only its own children
    /// can join, so nobody else gets those rights.
    pub async fn private(config: &Config, engine: &Engine, process: &Process) -> Result<Self, Failure> {
        let processes = config.processes(process, config.executors(engine))?;
        Self::private_with(config.coordinator(engine)?, &processes).await
    }

    pub async fn private_with(options: CoordinatorOptions, processes: &Processes) -> Result<Self, Failure> {
        let link = Link { secret: Secret::random(), ..Link::default() };
        let mut local = Self::open(options, &processes.own, &link).await?;
        if processes.children > 0 {
            let cannot_listen = |error| Failure::failed("cannot listen for executors", error);
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot_listen)?;
            let address = listener.local_addr().map_err(cannot_listen)?;
            tokio::spawn(local.coordinator.clone().serve_executors(listener));
            local.children.start(&local.coordinator, address, processes, &link).await?;
        }
        Ok(local)
    }

    /// Cancels what is running, lets failed writes remove their files, and ends the children.
    pub async fn close(self) {
        self.coordinator.drain().await;
        self.children.stop().await;
    }
}
