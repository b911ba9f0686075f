use std::time::Duration;

use futures::FutureExt;
use linn_common::{ErrorKind, Secret};
use serde_json::json;

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

fn user(password: &str, mut rights: serde_json::Value) -> User {
    rights["password-hash"] = hash_password(&password.into()).unwrap().into();
    serde_json::from_value(rights).unwrap()
}

fn server(users: &[(&str, &User)], secret: &str) -> Authenticator {
    let users = users.iter().map(|(name, user)| (name.to_string(), User::clone(user)));
    Authenticator::new(users.collect(), secret.into(), HOUR).unwrap()
}

#[test]
fn a_grant_covers_exactly_what_it_names() {
    let ann = Principal::new("ann", user("x", json!({ "read": ["sales", "prod.*"], "write": ["dev.a.b"] })));
    for (catalog, namespace, rights) in [
        ("lake", "sales", (true, false)),
        ("prod", "anything", (true, false)),
        ("dev", "a.b", (true, true)),
        ("lake", "Sales", (false, false)),
        ("lake", "sales2", (false, false)),
        ("lake", "sales.inner", (false, false)),
        ("lake", "prod", (false, false)),
        ("dev", "sales", (false, false)),
        ("dev", "a", (false, false)),
    ] {
        let found = (ann.may_read(catalog, namespace), ann.may_write(catalog, namespace));
        assert_eq!(found, rights, "{catalog}.{namespace}");
    }
    assert!(!ann.is_admin() && ann.check_read_paths().is_err() && ann.check_write_paths().is_err());
}

#[tokio::test]
async fn a_token_holds_wherever_the_secret_and_the_password_are_the_same() {
    let ann = user("x", json!({}));
    let here = server(&[("ann", &ann), ("bob", &ann)], "ours");
    let principal = here.password("ann", &"x".into()).await.unwrap();
    let token = here.issue(&principal);
    assert_eq!(server(&[("ann", &ann)], "ours").verify(&token).unwrap().name(), "ann");
    assert!(server(&[("ann", &ann)], "theirs").verify(&token).is_err());
    assert!(server(&[("ann", &user("y", json!({})))], "ours").verify(&token).is_err());
    assert!(server(&[("bob", &ann)], "ours").verify(&token).is_err());

    // `ann` and `bob` in base64.
    assert!(here.verify(&token.replace("~YW5u~", "~Ym9i~")).is_err());
    for place in 0..token.len() {
        let changed = if &token[place..=place] == "9" { "8" } else { "9" };
        for forged in
            [format!("{}{changed}{}", &token[..place], &token[place + 1..]), token[..place].to_owned()]
        {
            assert_eq!(here.verify(&forged).unwrap_err().kind, ErrorKind::Unauthenticated, "{forged}");
        }
    }
    let expired = here.issue_until(&principal, chrono::Utc::now().timestamp() - 1);
    assert!(here.verify(&expired).unwrap_err().message.contains("expired"));
}

#[tokio::test]
async fn an_unknown_name_does_not_get_in_with_somebodys_password() {
    let (here, password) = (server(&[("ann", &user("x", json!({})))], "ours"), Secret::from("x"));
    for _ in 0..2 {
        assert!(here.password("ann", &password).await.is_ok());
        assert!(here.password("ann", &"y".into()).await.is_err());
        assert!(here.password("nobody", &password).await.is_err());
    }
}

#[tokio::test]
async fn guesses_at_one_account_do_not_hold_up_another() {
    let account = user("x", json!({}));
    let (here, right, wrong) =
        (server(&[("ann", &account), ("bob", &account)], "ours"), "x".into(), "y".into());
    let guesses = (0..200).map(|n| here.password(["ann", "nobody"][n % 2], &wrong).boxed());
    let mut guesses: futures::stream::FuturesUnordered<_> = guesses.collect();
    let mut refused = 0;
    let flood = async {
        while futures::StreamExt::next(&mut guesses).await.is_some() {
            refused += 1;
        }
    };
    tokio::select! {
        biased;
        () = flood => {}
        bob = here.password("bob", &right) => assert!(bob.is_ok()),
    }
    assert!(refused < 100, "bob waited behind {refused} guesses");
}
