//! `linn sql`: runs statements in order, and stops at the first that fails.

use std::io::IsTerminal;
use std::pin::Pin;

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use crate::arguments::Sql;
use crate::config::Config;
use crate::connection::Connection;
use crate::failure::{Failure, stop_signal};
use crate::local::Local;
use crate::output::{Format, count_rows};
use crate::remote::Remote;
use crate::statement::{self, Summary};
use crate::{login, shell};

const READ_BYTES: usize = 1 << 20;

struct Script {
    /// What errors call it.
    name: String,
    text: Pin<Box<dyn AsyncRead>>,
}

pub async fn run(flags: Sql) -> Result<(), Failure> {
    let config = Config::load(&flags.process)?;
    let format = flags.format.or(config.format).unwrap_or(Format::Table);
    let script = open_script(&flags).await?;
    let connection = connect(&flags, &config).await?;
    let result = match script {
        Some(script) => {
            let stopped = stop_signal()?;
            tokio::select! {
                result = run_script(script, &connection, format) => result,
                signal = stopped => Err(signal),
            }
        }
        None => shell::run(&connection, format).await,
    };
    connection.close().await;
    result
}

/// `None` if a person is typing.
async fn open_script(flags: &Sql) -> Result<Option<Script>, Failure> {
    Ok(if let Some(text) = &flags.command {
        Some(Script { name: "the command".into(), text: Box::pin(std::io::Cursor::new(text.clone())) })
    } else if let Some(path) = &flags.file {
        let name = path.display().to_string();
        let file = tokio::fs::File::open(path).await;
        let file = file.map_err(|error| Failure::Usage(format!("cannot read {name}: {error}")))?;
        Some(Script { name, text: Box::pin(file) })
    } else if std::io::stdin().is_terminal() {
        None
    } else {
        Some(Script { name: "stdin".into(), text: Box::pin(tokio::io::stdin()) })
    })
}

async fn connect(flags: &Sql, config: &Config) -> Result<Connection, Failure> {
    Ok(match login::target(flags, config)? {
        Some(target) => Connection::Remote(Remote::connect(target).await?),
        None => Connection::local(Local::private(config, &flags.engine, &flags.process).await?),
    })
}

/// Runs each statement as soon as it has arrived, so that another program can converse through pipes.
async fn run_script(script: Script, connection: &Connection, format: Format) -> Result<(), Failure> {
    let mut reader = BufReader::with_capacity(READ_BYTES, script.text);
    let mut pending = String::new();
    let (mut line, mut stdout_closed) = (1, false);
    loop {
        let ended = read_more(&mut reader, &mut pending).await;
        let ended = ended.map_err(|error| Failure::Usage(format!("cannot read {}: {error}", script.name)))?;
        let text = pending.trim_start_matches('\u{feff}');
        let pieces = linn_coordinator::split(text);
        let mut done = 0;
        for statement in pieces.complete.into_iter().chain(pieces.rest.filter(|_| ended)) {
            if stdout_closed {
                return Err(Failure::ClosedPipe);
            }
            let statement = statement.trim_start();
            let start = statement.as_ptr() as usize - text.as_ptr() as usize;
            line += text[done..start].matches('\n').count();
            match run_statement(statement, connection, format).await {
                Err(Failure::Failed(message)) if line > 1 => {
                    let place = format!("The statement starts at line {line} of {}.", script.name);
                    return Err(Failure::Failed(format!("{message}\n{place}")));
                }
                // As with `| head`. It is a failure only if statements are left that now will not run.
                Err(Failure::ClosedPipe) => stdout_closed = true,
                result => result?,
            }
            line += statement.matches('\n').count();
            done = start + statement.len();
        }
        if ended {
            return Ok(());
        }
        pending = text[done..].to_owned();
    }
}

/// Appends whole lines: one, and then all that have already arrived. Returns whether the text has ended.
async fn read_more(
    reader: &mut BufReader<impl AsyncRead + Unpin>,
    text: &mut String,
) -> std::io::Result<bool> {
    loop {
        if reader.read_line(text).await? == 0 || !text.ends_with('\n') {
            return Ok(true);
        }
        if reader.buffer().is_empty() {
            return Ok(false);
        }
    }
}

async fn run_statement(sql: &str, connection: &Connection, format: Format) -> Result<(), Failure> {
    if let Summary::Written(rows @ 1..) =
        statement::run(connection, sql, format, std::future::pending()).await?
    {
        crate::say(format_args!("{} written", count_rows(rows)));
    }
    Ok(())
}
