//! The log, on stderr. `LINN_LOG` filters it; every line about a statement or its tasks has the `query_id`.

use std::io::IsTerminal;
use std::sync::OnceLock;

use clap::ValueEnum;
use serde::Deserialize;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, Default, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    /// One object per line
    Json,
}

static CHOSEN: OnceLock<[(&str, String); 2]> = OnceLock::new();

/// For a command whose user is watching.
pub fn start_quiet() {
    start("error,linn=warn", LogFormat::Text);
}

/// For a server, which logs every statement.
pub fn start_full(format: Option<LogFormat>) {
    start("error,linn=info", format.unwrap_or_default());
}

/// The variables that make a child log as this process does.
pub fn inherited() -> impl Iterator<Item = (&'static str, String)> {
    CHOSEN.get().cloned().into_iter().flatten()
}

fn start(default_filter: &str, format: LogFormat) {
    let filter = EnvFilter::try_from_env("LINN_LOG").unwrap_or_else(|_| EnvFilter::new(default_filter));
    let name = format.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
    CHOSEN.get_or_init(|| [("LINN_LOG", filter.to_string()), ("LINN_LOG_FORMAT", name)]);
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
}
