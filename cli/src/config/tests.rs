use super::*;

fn complaint(text: &str) -> String {
    match Config::parse(Path::new("linn.toml"), text).and_then(|config| config.users()) {
        Err(Failure::Usage(message)) => message,
        other => panic!("{text} gave {other:?}"),
    }
}

#[test]
fn a_misspelt_key_is_named_with_its_line_and_the_near_one() {
    assert_eq!(
        complaint("threads = 2\nspil-dir = '/x'"),
        "linn.toml, line 2: unknown key `spil-dir`; did you mean `spill-dir`?"
    );
    assert_eq!(
        complaint("[admission]\n\nmax-runing = 2"),
        "linn.toml, line 3: unknown key `max-runing`; did you mean `max-running`?"
    );
}

#[test]
fn an_error_never_quotes_a_secret() {
    for text in [
        "secret = 'hunter2",
        "secret = hunter2",
        "secrett = 'hunter2'",
        "secret = ['hunter2']",
        "users = 'hunter2'",
        "users.ann = 'hunter2'",
        "[users.ann]\npassword = 'hunter2'",
        "[users.ann]\npassword-hash = 'hunter2'",
    ] {
        let message = complaint(text);
        assert!(message.starts_with("linn.toml, line") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn a_string_can_come_from_a_file_or_the_environment() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("key"), "from a file\n").unwrap();
    let text = "secret = { file = 'key' }\ncoordinator = [{ env = 'PATH' }]";
    let config = Config::parse(&folder.path().join("linn.toml"), text).unwrap();
    assert_eq!(config.secret.unwrap().expose(), "from a file");
    assert_eq!(config.coordinator, [std::env::var("PATH").unwrap()]);
    assert_eq!(config.files, [folder.path().join("key"), folder.path().join("linn.toml")]);
}

#[test]
fn a_missing_secret_fails_only_the_command_that_needs_it() {
    let text = "threads = 2\n[users.ann]\npassword-hash = { env = 'LINN_NEVER_SET' }";
    assert!(Config::parse(Path::new("linn.toml"), text).is_ok());
    assert_eq!(complaint(text), "linn.toml, line 3: the variable LINN_NEVER_SET is not set");
    assert!(complaint("listen = { file = 'missing' }").contains("cannot read missing"));
}

#[test]
fn the_guide_lists_every_key() {
    let message = toml::from_str::<Config>("no-such-key = 1").err().unwrap().message().to_owned();
    let keys: Vec<&str> = message.split('`').skip(3).step_by(2).filter(|key| !key.contains('_')).collect();
    assert!(keys.contains(&"threads"), "{message}");
    let guide =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/operating.md")).unwrap();
    for key in keys {
        assert!(guide.contains(&format!("| `{key}`")) || guide.contains(&format!("| `[{key}")), "{key}");
    }
}
