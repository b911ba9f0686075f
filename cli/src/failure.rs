//! The ways a command ends early, and the exit status of each.

use std::fmt::Display;
use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};

#[derive(Debug)]
pub enum Failure {
    /// The flags, the environment or the config file are wrong.
    Usage(String),
    /// A statement failed, or a server could not start.
    Failed(String),
    /// Whoever read stdout has gone.
    ClosedPipe,
    Signal(SignalKind),
}

impl Failure {
    pub fn failed(doing: impl Display, cause: impl Display) -> Self {
        Self::Failed(format!("{doing}: {cause}"))
    }

    /// An error in what the command was given.
    pub fn usage(error: linn_common::Error) -> Self {
        Self::Usage(error.message)
    }

    /// An error outside any statement, where a SQLSTATE would mean nothing.
    pub fn plain(error: linn_common::Error) -> Self {
        Self::Failed(error.message)
    }

    pub fn report(&self) {
        if let Self::Usage(message) | Self::Failed(message) = self {
            crate::say(format_args!("error: {message}"));
        }
    }

    pub fn exit_code(&self) -> ExitCode {
        // What a shell reports for a process that a signal ended.
        let by_signal = |kind: SignalKind| ExitCode::from(128 + kind.as_raw_value() as u8);
        match self {
            Self::Failed(_) => ExitCode::from(1),
            Self::Usage(_) => ExitCode::from(2),
            Self::ClosedPipe => by_signal(SignalKind::pipe()),
            Self::Signal(kind) => by_signal(*kind),
        }
    }
}

impl From<linn_common::Error> for Failure {
    fn from(error: linn_common::Error) -> Self {
        Self::Failed(linn_coordinator::error_text(&error))
    }
}

impl From<arrow::error::ArrowError> for Failure {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::failed("cannot print the result", error)
    }
}

/// Resolves at SIGINT or SIGTERM. From this call on neither ends the process, so the caller can clean up.
pub fn stop_signal() -> Result<impl Future<Output = Failure> + use<>, Failure> {
    let listen = |kind| signal(kind).map_err(|error| Failure::failed("cannot listen for signals", error));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Failure::Signal(SignalKind::interrupt()),
            _ = terminate.recv() => Failure::Signal(SignalKind::terminate()),
        }
    })
}
