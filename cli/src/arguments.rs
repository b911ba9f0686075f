//! The flags. Each that is left out is taken from `LINN_<FLAG>`, and then from [`crate::config`].

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use linn_common::{Bytes, Period};

use crate::logs::LogFormat;
use crate::output::Format;

/// A distributed SQL engine for Iceberg tables.
#[derive(Parser)]
#[command(name = "linn", version)]
pub enum Command {
    /// Start a small cluster and run one join under each strategy
    Demo(Process),
    /// Run SQL from the command line, a file, stdin or a shell
    Sql(Sql),
    /// Serve Flight SQL clients and coordinate executors
    Serve(Serve),
    /// Run tasks for a coordinator
    Executor(Executor),
    /// Manage the users in a config file
    #[command(subcommand)]
    User(User),
}

/// What every command takes.
#[derive(Args)]
pub struct Process {
    /// A TOML file with defaults for the flags
    #[arg(long, env = "LINN_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Compute threads in each process [default: the cores, shared among child executors]
    #[arg(long, env = "LINN_THREADS", value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Memory for queries in each process, such as 4GiB [default: 70% of the machine's, shared]
    #[arg(long, env = "LINN_MEMORY", value_name = "SIZE")]
    pub memory: Option<Bytes>,
    /// Where rows go that do not fit in memory [default: the temporary folder]
    #[arg(long, env = "LINN_SPILL_DIR", value_name = "DIR")]
    pub spill_dir: Option<PathBuf>,
    /// The most disk that each process spills to
    #[arg(long, env = "LINN_SPILL_LIMIT", value_name = "SIZE")]
    pub spill_limit: Option<Bytes>,
    /// Where data from object storage is cached [default: the temporary folder]
    #[arg(long, env = "LINN_CACHE_DIR", value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// The most disk that each process caches on; 0 turns the cache off [default: 4GiB]
    #[arg(long, env = "LINN_CACHE_LIMIT", value_name = "SIZE")]
    pub cache_limit: Option<Bytes>,
}

/// What the commands that hold a coordinator take.
#[derive(Args)]
pub struct Engine {
    /// The folder with the catalog and the tables [default: ./warehouse]
    #[arg(long, env = "LINN_WAREHOUSE", value_name = "DIR")]
    pub warehouse: Option<PathBuf>,
    /// Executor processes to start as children [default: 0]
    #[arg(long, env = "LINN_EXECUTORS", value_name = "N")]
    pub executors: Option<u8>,
}

#[derive(Args)]
pub struct Sql {
    /// Statements to run, separated by semicolons
    #[arg(short, long, value_name = "SQL", conflicts_with = "file", allow_hyphen_values = true)]
    pub command: Option<String>,
    /// A file of statements to run
    #[arg(short, long, value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// How to print rows [default: table]
    #[arg(long, env = "LINN_FORMAT")]
    pub format: Option<Format>,
    /// Run on this server instead of in this process; grpc+tls:// uses TLS
    #[arg(long, env = "LINN_URL", value_name = "grpc://HOST:PORT")]
    pub url: Option<String>,
    /// Who to sign in as; the password comes from LINN_PASSWORD, the config file or a prompt
    #[arg(long, env = "LINN_USER", value_name = "NAME")]
    pub user: Option<String>,
    #[command(flatten)]
    pub trust: Trust,
    #[command(flatten)]
    pub engine: Engine,
    #[command(flatten)]
    pub process: Process,
}

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    pub engine: Engine,
    /// Where clients and executors connect; port 0 picks a free one [default: 127.0.0.1:32010]
    #[arg(long, env = "LINN_LISTEN", value_name = "HOST:PORT")]
    pub listen: Option<String>,
    /// Where the web page, health and metrics are served [default: 127.0.0.1:32011]
    #[arg(long, env = "LINN_HTTP", value_name = "HOST:PORT")]
    pub http: Option<String>,
    /// A folder or s3:// prefix, besides the working folder, that SQL may reach by path; can be repeated
    #[arg(long, env = "LINN_ALLOW_PATH", value_name = "DIR")]
    pub allow_path: Vec<String>,
    /// How long an idle session lasts [default: 8h]
    #[arg(long, env = "LINN_SESSION_TIMEOUT", value_name = "TIME")]
    pub session_timeout: Option<Period>,
    /// How long a sign-in lasts [default: 24h]
    #[arg(long, env = "LINN_TOKEN_LIFETIME", value_name = "TIME")]
    pub token_lifetime: Option<Period>,
    #[command(flatten)]
    pub service: Service,
    #[command(flatten)]
    pub process: Process,
}

#[derive(Args)]
pub struct Executor {
    /// The coordinator to work for; can be repeated
    #[arg(long, env = "LINN_COORDINATOR", value_name = "grpc://HOST:PORT", value_delimiter = ',')]
    pub coordinator: Vec<String>,
    /// Where other executors connect [default: a free port on the interface that reaches the coordinator]
    #[arg(long, env = "LINN_LISTEN", value_name = "HOST:PORT")]
    pub listen: Option<String>,
    /// The address by which others reach this executor, if it is not the one that it listens on
    #[arg(long, env = "LINN_ADVERTISE", value_name = "HOST:PORT")]
    pub advertise: Option<String>,
    /// Where health and metrics are served [default: nowhere]
    #[arg(long, env = "LINN_HTTP", value_name = "HOST:PORT")]
    pub http: Option<String>,
    /// How long running queries may go on after SIGTERM [default: 25s]
    #[arg(long, env = "LINN_DRAIN_TIMEOUT", value_name = "TIME")]
    pub drain_timeout: Option<Period>,
    /// End when stdin closes, which is how a child learns that its parent has gone
    #[arg(long, hide = true)]
    pub child: bool,
    #[command(flatten)]
    pub service: Service,
    #[command(flatten)]
    pub process: Process,
}

/// What the commands that listen take.
#[derive(Args)]
pub struct Service {
    /// Listen beyond loopback without authentication
    #[arg(long, env = "LINN_INSECURE", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub insecure: Option<bool>,
    /// The certificate chain (PEM) that turns on TLS on every port
    #[arg(long, env = "LINN_TLS_CERT", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key (PEM)
    #[arg(long, env = "LINN_TLS_KEY", value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    #[command(flatten)]
    pub trust: Trust,
    /// How to write the log [default: text]
    #[arg(long, env = "LINN_LOG_FORMAT", value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
}

/// What the commands that connect over TLS take.
#[derive(Args)]
pub struct Trust {
    /// The authorities or certificates (PEM) to trust in other linn processes
    #[arg(long, env = "LINN_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// The name to expect in their certificates [default: the host that is dialled]
    #[arg(long, env = "LINN_TLS_NAME", value_name = "NAME")]
    pub tls_name: Option<String>,
}

#[derive(Subcommand)]
pub enum User {
    /// Add a user, whose password comes from LINN_PASSWORD, a prompt or stdin
    Add(AddUser),
}

#[derive(Args)]
pub struct AddUser {
    pub name: String,
    /// The file to add the user to; it is made if it is not there [default: print the TOML]
    #[arg(long, env = "LINN_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Give every right, and the sight of everybody's queries
    #[arg(long)]
    pub admin: bool,
    /// Let the user read NAMESPACE, CATALOG.NAMESPACE, CATALOG.* or *; can be repeated
    #[arg(long, value_name = "NAMESPACE")]
    pub read: Vec<String>,
    /// Let the user read and write there; can be repeated
    #[arg(long, value_name = "NAMESPACE")]
    pub write: Vec<String>,
    /// Let the user read files by path, under the allowed folders
    #[arg(long)]
    pub read_paths: bool,
    /// Let the user write files by path, under the allowed folders
    #[arg(long)]
    pub write_paths: bool,
    /// Replace the password and the rights of a user who is there already
    #[arg(long)]
    pub replace: bool,
}

/// Exits with status 2 if the arguments are wrong.
pub fn parse() -> Command {
    let matches = Command::command().get_matches();
    let mut command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if let (Command::Sql(sql), Some(matches)) = (&mut command, matches.subcommand_matches("sql")) {
        choose_server_or_warehouse(sql, matches).unwrap_or_else(|error| error.exit());
    }
    if let Command::Serve(serve) = &mut command {
        serve.allow_path = serve.allow_path.iter().flat_map(|list| split_paths(list)).collect();
    }
    command
}

/// Splits at each `:` but that of a URL's scheme.
fn split_paths(list: &str) -> Vec<String> {
    let mut paths: Vec<String> = Vec::new();
    for part in list.split(':').filter(|part| !part.is_empty()) {
        match paths.last_mut() {
            Some(scheme) if part.starts_with("//") => *scheme = format!("{scheme}:{part}"),
            _ => paths.push(part.to_owned()),
        }
    }
    paths
}

/// A URL and a warehouse exclude each other, and here too a flag beats the environment.
fn choose_server_or_warehouse(sql: &mut Sql, matches: &ArgMatches) -> Result<(), clap::Error> {
    let is_flag = |name| matches.value_source(name) == Some(ValueSource::CommandLine);
    if is_flag("warehouse") || is_flag("executors") {
        if is_flag("url") {
            let message = "--url cannot be used with --warehouse or --executors: the server has its own\n";
            return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
        }
        sql.url = None;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_paths_can_hold_urls() {
        assert_eq!(split_paths("/a:s3://bucket/b:c:"), ["/a", "s3://bucket/b", "c"]);
    }
}
