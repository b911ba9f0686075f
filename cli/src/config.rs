//! The config file, whose keys are the flags' names, and the defaults that apply when it too is silent.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use linn_executor::Resources;
use serde::Deserialize;

use crate::arguments::{Engine, Process};
use crate::failure::Failure;
use crate::output::Format;

/// One file can serve all commands: each reads the keys that it has flags for.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    threads: Option<NonZeroUsize>,
    memory: Option<Bytes>,
    warehouse: Option<PathBuf>,
    executors: Option<u8>,
    pub format: Option<Format>,
    pub url: Option<String>,
    pub listen: Option<String>,
    pub http: Option<String>,
    #[serde(alias = "allow_path", deserialize_with = "one_or_many")]
    pub allow_path: Vec<PathBuf>,
    #[serde(alias = "session_timeout")]
    pub session_timeout: Option<NonZeroU32>,
    pub insecure: Option<bool>,
    #[serde(deserialize_with = "one_or_many")]
    pub coordinator: Vec<String>,
    pub advertise: Option<String>,
}

/// The processes that a command runs, and what each may use.
pub struct Processes {
    pub own: Resources,
    pub children: usize,
    pub each_child: Resources,
}

impl Config {
    /// Reads the file that `--config` names, if any. Its relative paths start at its own folder.
    pub fn load(flags: &Process) -> Result<Self, Failure> {
        let Some(path) = &flags.config else { return Ok(Self::default()) };
        let wrong =
            |cause: String| Failure::Usage(format!("cannot read {}: {}", path.display(), cause.trim_end()));
        let text = std::fs::read_to_string(path).map_err(|error| wrong(error.to_string()))?;
        let mut config: Self = toml::from_str(&text).map_err(|error| wrong(error.to_string()))?;
        let folder = path.parent().unwrap_or(Path::new(""));
        for path in config.warehouse.iter_mut().chain(&mut config.allow_path) {
            *path = folder.join(&path);
        }
        Ok(config)
    }

    pub fn warehouse(&self, flags: &Engine) -> PathBuf {
        flags.warehouse.clone().or_else(|| self.warehouse.clone()).unwrap_or_else(|| "warehouse".into())
    }

    pub fn executors(&self, flags: &Engine) -> usize {
        flags.executors.or(self.executors).unwrap_or(0).into()
    }

    pub fn processes(&self, flags: &Process, children: usize) -> Processes {
        let threads = flags.threads.or(self.threads).map(NonZeroUsize::get);
        let memory = flags.memory.or(self.memory).map(|bytes| bytes.0);
        share(Resources::detect(), threads, memory, children)
    }
}

/// The children split the cores, since they compute at the same time. The parent keeps as many threads as there
/// are cores, since it computes only the queries that they do not. All split the memory.
fn share(machine: Resources, threads: Option<usize>, memory: Option<usize>, children: usize) -> Processes {
    let memory = memory.unwrap_or(machine.memory / (children + 1));
    let child_threads = threads.unwrap_or(machine.threads.div_ceil(children.max(1)));
    Processes {
        own: Resources { threads: threads.unwrap_or(machine.threads), memory },
        children,
        each_child: Resources { threads: child_threads, memory },
    }
}

fn one_or_many<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Either<T> {
        One(T),
        Many(Vec<T>),
    }
    Ok(match Either::deserialize(input)? {
        Either::One(value) => vec![value],
        Either::Many(values) => values,
    })
}

/// An amount of memory, written with a unit: `512MiB`, `1.5GB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Bytes(pub usize);

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const LEAST: f64 = (1 << 20) as f64;
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = match unit.trim().to_lowercase().as_str() {
            "" | "b" => Some(1_u64),
            "kb" => Some(1_000),
            "mb" => Some(1_000_000),
            "gb" => Some(1_000_000_000),
            "tb" => Some(1_000_000_000_000),
            "k" | "kib" => Some(1 << 10),
            "m" | "mib" => Some(1 << 20),
            "g" | "gib" => Some(1 << 30),
            "t" | "tib" => Some(1 << 40),
            _ => None,
        };
        match number.trim().parse::<f64>().ok().zip(unit).map(|(number, unit)| number * unit as f64) {
            Some(bytes) if bytes >= LEAST => Ok(Self(bytes as usize)),
            Some(_) => Err(format!("`{text}` is less than 1MiB; give a size such as 512MiB or 4GiB")),
            None => Err(format!("`{text}` is not a size such as 512MiB or 4GiB")),
        }
    }
}

impl TryFrom<String> for Bytes {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_binary_and_decimal_units() {
        assert_eq!("4GiB".parse(), Ok(Bytes(4 << 30)));
        assert_eq!("1.5 gb".parse(), Ok(Bytes(1_500_000_000)));
        assert_eq!("2097152".parse(), Ok(Bytes(2 << 20)));
        for wrong in ["", "GiB", "4", "-1GiB", "4 gigs", "nan"] {
            assert!(wrong.parse::<Bytes>().unwrap_err().contains("such as 512MiB"), "{wrong}");
        }
    }

    #[test]
    fn children_share_the_machine_unless_told_otherwise() {
        let machine = Resources { threads: 8, memory: 900 };
        let shared = share(machine, None, None, 2);
        assert_eq!((shared.each_child.threads, shared.each_child.memory, shared.own.memory), (4, 300, 300));
        let told = share(machine, Some(8), Some(800), 2);
        assert_eq!((told.each_child.threads, told.each_child.memory), (8, 800));
        assert_eq!(share(machine, None, None, 20).each_child.threads, 1);
    }
}
