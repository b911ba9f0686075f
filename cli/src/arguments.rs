//! The flags. Each that is left out is taken from `LINN_<FLAG>`, and then from [`crate::config`].

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser};

use crate::config::Bytes;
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
    /// Run on this server instead of in this process
    #[arg(long, env = "LINN_URL", value_name = "grpc://HOST:PORT")]
    pub url: Option<String>,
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
    /// Where /health is served [default: 127.0.0.1:32011]
    #[arg(long, env = "LINN_HTTP", value_name = "HOST:PORT")]
    pub http: Option<String>,
    /// A folder, besides the working folder, whose files SQL may read by path; can be repeated
    #[arg(long, env = "LINN_ALLOW_PATH", value_name = "DIR", value_delimiter = ':')]
    pub allow_path: Vec<PathBuf>,
    /// Seconds after which an idle session ends [default: 28800]
    #[arg(long, env = "LINN_SESSION_TIMEOUT", value_name = "SECONDS")]
    pub session_timeout: Option<std::num::NonZeroU32>,
    #[command(flatten)]
    pub exposure: Exposure,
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
    /// End when stdin closes, which is how a child learns that its parent has gone
    #[arg(long, hide = true)]
    pub child: bool,
    #[command(flatten)]
    pub exposure: Exposure,
    #[command(flatten)]
    pub process: Process,
}

#[derive(Args)]
pub struct Exposure {
    /// Listen beyond loopback, although linn has no authentication and no encryption
    #[arg(long, env = "LINN_INSECURE", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub insecure: Option<bool>,
}

/// Exits with status 2 if the arguments are wrong.
pub fn parse() -> Command {
    let matches = Command::command().get_matches();
    let mut command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if let (Command::Sql(sql), Some(matches)) = (&mut command, matches.subcommand_matches("sql")) {
        choose_server_or_warehouse(sql, matches).unwrap_or_else(|error| error.exit());
    }
    command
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
