//! The shell on a pseudo-terminal, with an engine of its own and with `--url`.

use std::ffi::CStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use linn_tests::{Process, Server, command, wait_until};
use parking_lot::Mutex;
use tempfile::tempdir;

use crate::LINN;

const COLUMNS: u16 = 80;
const ENDLESS: &str = "generate_series(1, 1000000000000000)";
const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const UP: &str = "\x1b[A";
const END: &str = "\x05";
/// The editor turns on bracketed paste as it starts to read keys.
const READING: &str = "\x1b[?2004h";

struct Shell {
    process: Process,
    keyboard: File,
    /// What it has printed and no [`Self::expect`] has passed yet, with its escape sequences.
    unread: Arc<Mutex<Vec<u8>>>,
}

/// The side that a terminal emulator holds, and the side that programs use. No child inherits either.
fn pseudo_terminal() -> (File, File) {
    /// `ptsname` has one buffer for all threads.
    static NAMING: Mutex<()> = Mutex::new(());
    let _naming = NAMING.lock();
    // SAFETY: the descriptor is checked and owned by `ours` alone, and the name is copied under the lock.
    let (ours, name) = unsafe {
        let descriptor = libc::posix_openpt(libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC);
        assert!(descriptor >= 0 && libc::grantpt(descriptor) == 0 && libc::unlockpt(descriptor) == 0);
        (
            File::from_raw_fd(descriptor),
            CStr::from_ptr(libc::ptsname(descriptor)).to_string_lossy().into_owned(),
        )
    };
    let theirs = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(name);
    let theirs = theirs.expect("the terminal can be opened");
    let size = libc::winsize { ws_row: 50, ws_col: COLUMNS, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request only reads the struct that it is given.
    assert_eq!(unsafe { libc::ioctl(theirs.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) }, 0);
    (ours, theirs)
}

impl Shell {
    fn start(home: &Path, flags: &[&str]) -> Self {
        Self::start_with(home, flags, None)
    }

    fn start_with(home: &Path, flags: &[&str], stdout: Option<Stdio>) -> Self {
        let (keyboard, terminal) = pseudo_terminal();
        let copy = |file: &File| file.try_clone().expect("a descriptor");
        let mut linn = command(LINN);
        linn.arg("sql")
            .args(flags)
            .current_dir(home)
            .env("HOME", home)
            .env("TERM", "xterm")
            .env_remove("NO_COLOR");
        linn.stdin(copy(&terminal)).stderr(copy(&terminal)).stdout(stdout.unwrap_or(terminal.into()));
        // Only a process's controlling terminal turns Ctrl-C into a signal for it.
        let take_control = || {
            // SAFETY: neither call takes a pointer.
            let failed = unsafe { libc::setsid() < 0 || libc::ioctl(0, libc::TIOCSCTTY as _, 0) < 0 };
            if failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
        };
        // SAFETY: the closure only makes system calls that are allowed between fork and exec.
        let process = Process::spawn(unsafe { linn.pre_exec(take_control) });
        let unread = Arc::<Mutex<Vec<u8>>>::default();
        let (mut screen, printed) = (copy(&keyboard), Arc::clone(&unread));
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = screen.read(&mut buffer) {
                printed.lock().extend(&buffer[..count]);
            }
        });
        let shell = Self { process, keyboard, unread };
        shell.expect(READING);
        shell
    }

    fn press(&self, keys: &str) -> &Self {
        (&self.keyboard).write_all(keys.as_bytes()).expect("the terminal takes keys");
        self
    }

    /// Waits for `wanted`, and returns what was printed before it, without escape sequences.
    #[track_caller]
    fn expect(&self, wanted: &str) -> String {
        let mut passed = Vec::new();
        wait_until(&format!("the shell prints {wanted:?}"), || {
            let mut unread = self.unread.lock();
            let found = unread.windows(wanted.len()).position(|window| window == wanted.as_bytes());
            passed.extend(unread.drain(..found.map_or(0, |at| at + wanted.len())));
            found.is_some()
        });
        let before = String::from_utf8_lossy(&passed[..passed.len() - wanted.len()]);
        console::strip_ansi_codes(&before).replace('\r', "")
    }

    /// Presses the keys and Enter, and returns all that is printed until the shell reads again.
    #[track_caller]
    fn run(&self, keys: &str) -> String {
        self.press(keys).press("\r").expect(READING)
    }

    #[track_caller]
    fn shows(&self, keys: &str, wanted: &str) {
        let printed = self.run(keys);
        assert!(printed.contains(wanted), "{keys:?} does not print {wanted:?}:\n{printed}");
    }

    fn leave(mut self) {
        self.press(CTRL_D);
        assert!(self.process.wait().success());
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let unread = self.unread.lock();
            let end = String::from_utf8_lossy(&unread[unread.len().saturating_sub(2000)..]);
            eprintln!("The end of what the shell printed: {end:?}");
        }
    }
}

fn in_both_modes(check: impl Fn(&Shell)) {
    let server = Server::start(LINN, 1);
    for flags in [["--executors", "1"], ["--url", server.url()]] {
        let home = tempdir().expect("a folder");
        let shell = Shell::start(home.path(), &flags);
        check(&shell);
        shell.leave();
    }
}

#[test]
fn a_statement_is_edited_as_a_whole_and_kept_for_the_next_shell() {
    let home = tempdir().unwrap();
    let shell = Shell::start(home.path(), &[]);
    shell.press("SELECT").expect("\x1b[34m\x1b[1mSELECT\x1b[0m");
    shell.press(" 'a;'").expect("\x1b[32m'a;'\x1b[0m");
    // The second line ends the statement, and then the first is changed.
    let printed = shell.run(&format!("\r AS s;{UP}{END} || 'b'"));
    let (rows, timing) = printed.split_once("(1 row, ").unwrap();
    assert!(rows.ends_with(" s\n─────\n a;b\n"), "{printed}");
    assert!(timing.split_once(" s)").unwrap().0.parse::<f64>().is_ok(), "{printed}");
    shell.shows(" SELECT 'kept' || ' out';", "kept out");
    shell.press("SELECT unfinished").press(CTRL_C).expect(READING);
    // Lines that arrive at once, as when they are typed ahead, all run.
    shell.press("SELECT 6 * 7;\rSELECT 8 * 9;\r").expect(" 42\r\n");
    shell.expect(" 72\r\n");
    shell.expect(READING);
    shell.shows("help", "Ctrl-R");
    shell.leave();

    assert_eq!(home.path().join(".linn_history").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let mut shell = Shell::start(home.path(), &[]);
    shell.shows(&UP.repeat(3), " a;b\n");
    shell.press("exit\r");
    assert!(shell.process.wait().success());
}

#[test]
fn tab_completes_keywords_tables_and_columns() {
    in_both_modes(|shell| {
        shell.run(
            "CREATE NAMESPACE market; CREATE TABLE market.quotes AS SELECT 42 AS closing, 7 AS \"day one\";",
        );
        shell.shows("sele\t * FROM mark\t.quo\t q WHERE q.clo\t = 42;", "42 │       7\n(1 row");
        shell.shows("SELECT count(*) AS n FROM market.quotes.snaps\t;", " 1\n(1 row");
        shell.run("USE mark\t;");
        shell.expect("linn:market> ");
        shell.shows("SELECT closi\t + \"da\t AS total FROM quo\t;", " 49\n");
        shell.shows("SHOW linn.join_s\t;", " auto\n");
        let offered = shell.press("SELECT * FROM quotes WHERE clo\t AND \t").expect("\"day one\"  ");
        assert!(offered.contains("WHERE closing AND"), "{offered}");
        shell.press(CTRL_C).expect(READING);
    });
}

#[test]
fn ctrl_c_cancels_the_statement_and_keeps_the_session() {
    in_both_modes(|shell| {
        shell.run("SET linn.query_timeout = '1h'; CREATE TEMPORARY TABLE kept AS SELECT 41 AS n;");
        let slow = format!("SELECT max(value % 7 + n) AS n FROM {ENDLESS}, kept");
        for (sql, sign_of_work) in [
            (slow.clone(), "B read"),
            (format!("INSERT INTO kept {slow}"), "B read"),
            (format!("SELECT 'row ' || value FROM {ENDLESS}"), "row 1500"),
        ] {
            shell.press(&format!("{sql}; DROP TABLE kept;\r")).expect(sign_of_work);
            shell.press(CTRL_C).expect("the statement was cancelled");
            shell.expect(READING);
        }
        shell.shows("SELECT nope;", "unknown column `nope`");
        shell.shows("SELECT sum(n) + 1 AS n FROM kept;", " 42\n");
        shell.shows("SHOW linn.query_timeout;", " 1h\n");
        let cancelled = "SELECT count(*) AS n FROM system.queries WHERE state = 'cancelled';";
        wait_until("all three have stopped", || shell.run(cancelled).contains(" 3\n"));
    });
}

#[test]
fn a_table_fits_the_terminal() {
    let home = tempdir().unwrap();
    let shell = Shell::start(home.path(), &[]);
    let many: Vec<_> = (10..40).map(|n| format!("{n}000 AS c{n}")).collect();
    shell.run(&format!("CREATE VIEW wide AS SELECT {};", many.join(", ")));
    for (sql, piece, count) in
        [("SELECT 1 AS n, repeat('ä', 500) AS s;", "ä", 500), ("FROM wide;", "000\n", 30)]
    {
        let printed = shell.run(sql);
        let (_, table) = printed.split_once('─').unwrap();
        assert!(table.lines().all(|line| line.chars().count() <= usize::from(COLUMNS)), "{printed}");
        assert_eq!(table.matches(piece).count(), count, "{printed}");
    }
}

#[test]
fn a_closed_pipe_ends_the_shell_quietly() {
    let home = tempdir().unwrap();
    let mut shell = Shell::start_with(home.path(), &["--format", "csv"], Some(Stdio::piped()));
    shell.press(&format!("FROM {ENDLESS};\r"));
    let mut start = [0; 10];
    shell.process.0.stdout.take().unwrap().read_exact(&mut start).unwrap();
    assert!(start.starts_with(b"value\n"), "only rows go to the pipe: {start:?}");
    assert!(shell.process.wait().success());
    assert!(!String::from_utf8_lossy(&shell.unread.lock()).contains("error"));
}

#[test]
fn the_shell_says_so_when_it_goes_on_in_a_new_session() {
    let (server, home) = (Server::start(LINN, 0), tempdir().unwrap());
    let shell = Shell::start(home.path(), &["--url", server.url()]);
    shell.run("CREATE NAMESPACE n; USE n;");
    let address = server.url().trim_start_matches("grpc://").to_owned();
    let folder = server.stop();
    shell.shows("SELECT 1;", "lost the connection to the server");
    let server = Server::start_in(folder, LINN, 0, &["--listen", &address]);
    shell.shows("CREATE TABLE t (a int);", "started a new session");
    shell.shows("SHOW CURRENT NAMESPACE;", " lake    │ default\n");
    assert!(server.connect().rows("SHOW TABLES").is_empty());
}
