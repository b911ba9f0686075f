//! `linn user add`: writes a user into a config file, and keeps the rest of the file as it is.

use std::io::{ErrorKind, IsTerminal, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use linn_common::Secret;
use toml_edit::{Array, DocumentMut, Item, Table, value};

use crate::arguments::AddUser;
use crate::config::Config;
use crate::failure::Failure;
use crate::login::prompt;

pub fn add(flags: AddUser) -> Result<(), Failure> {
    let name = &flags.name;
    // Basic authentication ends the name at the first colon.
    if name.is_empty() || name.contains(|letter: char| letter == ':' || letter.is_control()) {
        return Err(Failure::Usage(
            "a user's name cannot be empty, or hold `:` or a control character".into(),
        ));
    }
    let path = flags.config.as_deref().unwrap_or(Path::new("the new user"));
    let text = match flags.config.as_ref().map(std::fs::read_to_string) {
        Some(Ok(text)) => text,
        Some(Err(error)) if error.kind() != ErrorKind::NotFound => {
            return Err(Failure::Usage(format!("cannot read {}: {error}", path.display())));
        }
        _ => String::new(),
    };
    Config::parse(path, &text)?;
    let unfit = || Failure::Usage(format!("{} cannot take a table [users.NAME]", path.display()));
    let mut document: DocumentMut = text.parse().map_err(|_| unfit())?;
    let mut no_users = Table::new();
    no_users.set_implicit(true);
    let users = document.entry("users").or_insert(Item::Table(no_users)).as_table_mut().ok_or_else(unfit)?;
    if users.contains_key(name) && !flags.replace {
        return Err(Failure::Usage(format!("{} has a user `{name}`; add --replace", path.display())));
    }
    users.insert(name, Item::Table(entry(&flags)?));
    let text = document.to_string();
    Config::parse(path, &text)?;
    if flags.config.is_none() {
        return std::io::stdout().write_all(text.as_bytes()).map_err(|_| Failure::ClosedPipe);
    }
    replace_file(path, &text)
        .map_err(|error| Failure::failed(format!("cannot write {}", path.display()), error))?;
    crate::say(format_args!(
        "Added `{name}` to {}. A running server sees it after a restart.",
        path.display()
    ));
    Ok(())
}

fn entry(flags: &AddUser) -> Result<Table, Failure> {
    let mut user = Table::new();
    user["password-hash"] = value(linn_coordinator::hash_password(&new_password(&flags.name)?)?);
    for (key, grants) in [("read", &flags.read), ("write", &flags.write)] {
        if !grants.is_empty() {
            user[key] = value(Array::from_iter(grants));
        }
    }
    for (key, is_given) in
        [("admin", flags.admin), ("read-paths", flags.read_paths), ("write-paths", flags.write_paths)]
    {
        if is_given {
            user[key] = value(true);
        }
    }
    Ok(user)
}

fn new_password(name: &str) -> Result<Secret, Failure> {
    let password = if let Some(given) = Config::default().password()? {
        given
    } else if std::io::stdin().is_terminal() {
        let typed = prompt(&format!("Password for {name}: "))?;
        if typed != prompt("Once more: ")? {
            return Err(Failure::Usage("the passwords differ".into()));
        }
        typed
    } else {
        let line = std::io::stdin().lines().next().transpose();
        line.map_err(|error| Failure::failed("cannot read the password", error))?.unwrap_or_default().into()
    };
    if password.is_empty() { Err(Failure::Usage("the password is empty".into())) } else { Ok(password) }
}

/// In one step, with the old file's owner and mode. Only its owner can read a new file.
fn replace_file(path: &Path, text: &str) -> std::io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    if let Ok(old) = path.metadata() {
        fchown(new.as_file(), Some(old.uid()), Some(old.gid()))?;
        new.as_file().set_permissions(old.permissions())?;
    }
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(&path).map(drop).map_err(|failed| failed.error)
}
