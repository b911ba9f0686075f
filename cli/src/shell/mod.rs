//! The interactive shell. A failed or interrupted statement ends neither it nor its session.

mod complete;
mod editor;
mod lookup;
mod place;
mod words;

use std::time::Instant;

use linn_coordinator::{LexemeKind, lexemes, split};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::connection::Connection;
use crate::failure::Failure;
use crate::output::{Format, count_rows};
use crate::say;
use crate::statement::{self, Summary};
use editor::Editor;

const GREETING: &str = "End a statement with a semicolon. Type `help` for the keys.";
const HELP: &str = "\
Enter      runs what ends in a semicolon, and otherwise starts a new line
Tab        completes a keyword, table, column or setting
Up, Down   move between lines, and through the history; Ctrl-R searches it
Ctrl-C     cancels the statement, or clears the input
Ctrl-D     leaves, as does `exit`

To look around: SHOW NAMESPACES; USE name; SHOW TABLES; DESCRIBE name;
";

/// What the shell answers itself. These need no semicolon.
enum Command {
    Exit,
    Help,
}

impl Command {
    fn of(input: &str) -> Option<Self> {
        match input.trim().trim_end_matches(';').to_lowercase().as_str() {
            "exit" | "quit" | "\\q" => Some(Self::Exit),
            "help" | "\\?" => Some(Self::Help),
            _ => None,
        }
    }
}

pub async fn run(connection: &Connection, format: Format) -> Result<(), Failure> {
    // From here on, Ctrl-C between two statements does not end the process either.
    let _ = interrupts()?;
    let mut editor = Editor::new(connection)?;
    say(format_args!("linn {}. {GREETING}", env!("CARGO_PKG_VERSION")));
    let mut current = prompt(connection).await;
    while let Some(input) = editor.read(&current)? {
        let statements = match Command::of(&input) {
            Some(Command::Exit) => break,
            Some(Command::Help) => {
                say(HELP);
                continue;
            }
            None => split(&input).complete,
        };
        let mut may_have_moved = statements.iter().any(|sql| may_change_namespace(sql));
        match run_all(&statements, connection, format).await {
            Ok(()) => {}
            Err(Failure::ClosedPipe) => break,
            Err(failure) => {
                failure.report();
                if connection.renew().await {
                    say("The shell has started a new session, with the default namespace and settings.");
                    may_have_moved = true;
                }
                say("");
            }
        }
        if may_have_moved {
            current = prompt(connection).await;
        }
    }
    Ok(())
}

/// Stops at the first that fails or is interrupted.
async fn run_all(statements: &[&str], connection: &Connection, format: Format) -> Result<(), Failure> {
    let (mut cancel, mut give_up) = (interrupts()?, interrupts()?);
    for (position, sql) in statements.iter().enumerate() {
        let (start, mut was_interrupted) = (Instant::now(), false);
        let first_interrupt = async {
            cancel.recv().await;
            was_interrupted = true;
            // The terminal has echoed ^C, perhaps after the progress bar.
            let terminal = console::Term::stderr();
            let _ = terminal.is_term().then(|| terminal.clear_line());
        };
        let second_interrupt = async {
            give_up.recv().await;
            give_up.recv().await;
        };
        let summary = tokio::select! {
            biased;
            summary = statement::run(connection, sql, format, first_interrupt) => summary?,
            () = second_interrupt => {
                let cause = "stopped waiting for the statement to end; system.queries tells its outcome";
                return Err(Failure::Failed(cause.into()));
            }
        };
        let summary = match summary {
            Summary::Printed(rows) => count_rows(rows),
            Summary::Written(0) => "done".to_owned(),
            Summary::Written(rows) => format!("{} written", count_rows(rows)),
        };
        say(format_args!("({summary}, {:.3} s)\n", start.elapsed().as_secs_f64()));
        if was_interrupted && position + 1 < statements.len() {
            return Err(Failure::Failed("the statements after this one were cancelled".into()));
        }
    }
    Ok(())
}

/// Hears each Ctrl-C from now on.
fn interrupts() -> Result<Signal, Failure> {
    signal(SignalKind::interrupt()).map_err(|error| Failure::failed("cannot listen for Ctrl-C", error))
}

fn may_change_namespace(sql: &str) -> bool {
    let first = lexemes(sql).find(|lexeme| lexeme.kind == LexemeKind::Word);
    first.is_some_and(|word| words::is_among(word.text, &["USE", "SET"]))
}

/// It names the current catalog and namespace, as far as they are not the defaults.
async fn prompt(connection: &Connection) -> String {
    match lookup::rows(connection, "SHOW CURRENT NAMESPACE").await.concat().as_slice() {
        [catalog, namespace] if catalog != linn_lake::CATALOG => format!("linn:{catalog}.{namespace}> "),
        [_, namespace] if namespace != linn_lake::DEFAULT_NAMESPACE => format!("linn:{namespace}> "),
        _ => "linn> ".to_owned(),
    }
}
