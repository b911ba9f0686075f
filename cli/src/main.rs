//! The `linn` command. It reads flags, starts processes and prints results; the engine is in the other crates.

mod arguments;
mod children;
mod config;
mod connection;
mod demo;
mod failure;
mod local;
mod output;
mod remote;
mod script;
mod serve;
mod shell;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use tracing_subscriber::EnvFilter;

use crate::arguments::Command;
use crate::failure::Failure;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// These threads only move messages. Queries are planned and computed on others.
const MAX_NETWORK_THREADS: usize = 4;
/// Plans and their expressions, which can be deep, pass through the network threads.
const NETWORK_STACK_BYTES: usize = 32 << 20;

fn main() -> ExitCode {
    let command = arguments::parse();
    tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::try_from_env("LINN_LOG").unwrap_or_else(|_| EnvFilter::new("error,linn=warn")),
        )
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .log_internal_errors(false)
        .init();
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            failure.report();
            failure.exit_code()
        }
    }
}

fn run(command: Command) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(linn_executor::Resources::detect().threads.clamp(2, MAX_NETWORK_THREADS))
        .thread_name("network")
        .thread_stack_size(NETWORK_STACK_BYTES)
        .enable_all()
        .build()
        .map_err(|error| Failure::failed("cannot start threads", error))?;
    let result = runtime.block_on(async {
        match command {
            Command::Demo(arguments) => demo::run(arguments).await,
            Command::Sql(arguments) => script::run(arguments).await,
            Command::Serve(arguments) => serve::coordinator(arguments).await,
            Command::Executor(arguments) => serve::executor(arguments).await,
        }
    });
    // A thread may be blocked for ever on stdin or stdout.
    runtime.shutdown_background();
    result
}

/// Writes a line to stderr. Unlike `eprintln!`, it does not panic when nobody is listening.
fn say(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{message}");
}
