//! The interactive shell. A failed or interrupted statement ends neither it nor its session.

use std::path::PathBuf;
use std::time::Instant;

use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use crate::connection::{Answer, Connection};
use crate::failure::Failure;
use crate::output::{self, Format, count_rows};
use crate::say;

const HELP: &str = "End a statement with a semicolon. Ctrl-C cancels it, and Ctrl-D or `exit` leaves.";

pub async fn run(connection: &mut Connection, format: Format) -> Result<(), Failure> {
    let broken = |error| Failure::failed("cannot use the terminal", error);
    let mut editor = DefaultEditor::new().map_err(broken)?;
    // The shell works without a history file.
    let history = std::env::home_dir().map(|home: PathBuf| home.join(".linn_history"));
    let _ = history.as_ref().map(|file| editor.load_history(file));
    say(format_args!("linn {}. {HELP}", env!("CARGO_PKG_VERSION")));

    let mut text = String::new();
    loop {
        // Blocking is harmless here: this is the main thread, and the runtime's workers are others.
        match editor.readline(if text.is_empty() { "linn> " } else { "   -> " }) {
            Ok(line) if text.is_empty() => match line.trim().trim_end_matches(';').to_lowercase().as_str() {
                "exit" | "quit" | "\\q" => return Ok(()),
                "help" | "\\?" => say(HELP),
                _ => text = line,
            },
            Ok(line) => text = format!("{text}\n{line}"),
            Err(ReadlineError::Interrupted) => text.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(broken(error)),
        }
        let script = linn_coordinator::split(&text);
        if script.rest.is_some() {
            continue;
        }
        if !script.complete.is_empty() {
            let _ = editor.add_history_entry(text.as_str());
            let _ = history.as_ref().map(|file| editor.append_history(file));
        }
        tokio::select! {
            result = run_all(&script.complete, connection, format) => match result {
                Err(Failure::ClosedPipe) => return Ok(()),
                Err(failure) => failure.report(),
                Ok(()) => {}
            },
            _ = tokio::signal::ctrl_c() => say("\nCancelled. A write that was already committing still completes."),
        }
        text.clear();
    }
}

async fn run_all(statements: &[&str], connection: &mut Connection, format: Format) -> Result<(), Failure> {
    for statement in statements {
        let start = Instant::now();
        let summary = match connection.execute(statement).await? {
            Answer::Rows(schema, batches) => count_rows(output::print(format, schema, batches).await?),
            Answer::Done(0) => "done".to_owned(),
            Answer::Done(rows) => format!("{} written", count_rows(rows)),
        };
        say(format_args!("({summary}, {:.3} s)\n", start.elapsed().as_secs_f64()));
    }
    Ok(())
}
