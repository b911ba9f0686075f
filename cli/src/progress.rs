//! The line on stderr that tells how far a long statement has come. It is there only while linn waits, so it never
//! mixes with rows, and only on a terminal.

use std::time::{Duration, Instant};

use console::Term;
use indicatif::{HumanBytes, HumanCount};
use linn_coordinator::Progress;

use crate::connection::Control;

/// A shorter wait shows nothing.
const DELAY: Duration = Duration::from_millis(500);
const REFRESH: Duration = Duration::from_millis(100);
const BAR_WIDTH: usize = 20;

pub struct ProgressBar<'a> {
    control: &'a Control,
    started: Instant,
    terminal: Option<Term>,
}

/// Wipes the line, however the wait ends.
struct Drawn<'a>(&'a Term);

impl Drop for Drawn<'_> {
    fn drop(&mut self) {
        let _ = self.0.clear_line();
    }
}

impl<'a> ProgressBar<'a> {
    pub fn new(control: &'a Control, started: Instant) -> Self {
        let can_redraw =
            |terminal: &Term| terminal.is_term() && std::env::var("TERM").as_deref() != Ok("dumb");
        Self { control, started, terminal: Some(Term::stderr()).filter(can_redraw) }
    }

    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let Some(terminal) = &self.terminal else { return work.await };
        tokio::select! {
            biased;
            result = work => result,
            never = self.draw(terminal) => match never {},
        }
    }

    async fn draw(&self, terminal: &Term) -> std::convert::Infallible {
        tokio::time::sleep(DELAY).await;
        let _drawn = Drawn(terminal);
        loop {
            let text = line(&self.control.progress().await, self.started.elapsed());
            // Room is left for the ^C that the terminal echoes: a line that has wrapped cannot be wiped.
            let room = usize::from(terminal.size().1).saturating_sub(3);
            let _ = terminal.write_str(&format!("\r{}\x1b[K", console::truncate_str(&text, room, "")));
            tokio::time::sleep(REFRESH).await;
        }
    }
}

fn line(progress: &Progress, elapsed: Duration) -> String {
    let (filled, share) = match progress.fraction.map(|fraction| fraction.clamp(0.0, 1.0)) {
        Some(fraction) => {
            (0..(fraction * BAR_WIDTH as f64) as usize, format!("{:3.0}%", (fraction * 100.0).floor()))
        }
        // Without an estimate, a block travels along the bar.
        None => {
            let at = (elapsed.as_millis() / REFRESH.as_millis()) as usize % BAR_WIDTH;
            (at..at + 2, String::new())
        }
    };
    let bar: String = (0..BAR_WIDTH).map(|cell| if filled.contains(&cell) { '█' } else { '░' }).collect();
    let (rows, bytes) = (HumanCount(progress.scanned_rows), HumanBytes(progress.scanned_bytes));
    format!("{bar} {share:4}  {:.1} s  {rows} rows, {bytes} read", elapsed.as_secs_f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bar_is_full_only_at_the_end() {
        let progress = Progress {
            fraction: Some(0.999),
            scanned_rows: 1_234_567,
            scanned_bytes: 3 << 19,
            ..Progress::default()
        };
        let expected = format!("{}░  99%  2.5 s  1,234,567 rows, 1.50 MiB read", "█".repeat(19));
        assert_eq!(line(&progress, Duration::from_millis(2500)), expected);
    }
}
