//! The session actions of the Flight protocol, whose messages Arrow's Rust library does not declare.
//!
//! The options are `catalog`, `schema` and every setting under its own name.

use std::collections::BTreeMap;

use linn_common::{Error, Result};
use linn_lake::{CATALOG, DEFAULT_NAMESPACE, Name};
use tonic::metadata::MetadataMap;

use crate::Session;
use crate::settings::{self, Setting};

/// Both `SetSessionOptionsRequest` and `GetSessionOptionsResult`.
#[derive(prost::Message)]
pub struct Options {
    #[prost(btree_map = "string, message", tag = "1")]
    by_name: BTreeMap<String, OptionValue>,
}

/// At most one field is set. With none, the option is to be reset.
#[derive(PartialEq, prost::Message)]
struct OptionValue {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
    #[prost(bool, optional, tag = "2")]
    boolean: Option<bool>,
    #[prost(sfixed64, optional, tag = "3")]
    integer: Option<i64>,
    #[prost(double, optional, tag = "4")]
    double: Option<f64>,
    /// A list of strings, which no option takes.
    #[prost(bytes = "vec", optional, tag = "5")]
    list: Option<Vec<u8>>,
}

/// `SetSessionOptionsResult`.
#[derive(prost::Message)]
pub struct Refusals {
    #[prost(btree_map = "string, message", tag = "1")]
    by_name: BTreeMap<String, Verdict>,
}

/// Both `SetSessionOptionsResult.Error` and `CloseSessionResult`.
#[derive(PartialEq, prost::Message)]
pub struct Verdict {
    #[prost(int32, tag = "1")]
    code: i32,
}

const INVALID_NAME: Verdict = Verdict { code: 1 };
const INVALID_VALUE: Verdict = Verdict { code: 2 };
pub const CLOSED: Verdict = Verdict { code: 1 };

pub fn get(session: &Session) -> Options {
    let scope = session.scope.lock().clone();
    let settings = settings::ALL.iter().map(|setting| (setting.name, (setting.get)(&scope.settings)));
    let all = settings.chain([("catalog", scope.catalog.clone()), ("schema", scope.namespace.clone())]);
    let option =
        |(name, text): (&str, _)| (name.to_owned(), OptionValue { text: Some(text), ..Default::default() });
    Options { by_name: all.map(option).collect() }
}

pub async fn set(session: &Session, options: Options) -> Refusals {
    let mut refusals = Refusals::default();
    for (name, value) in options.by_name {
        if let Err(verdict) = set_one(session, &name, value).await {
            refusals.by_name.insert(name, verdict);
        }
    }
    refusals
}

async fn set_one(session: &Session, name: &str, value: OptionValue) -> Result<(), Verdict> {
    let text = match value {
        OptionValue { list: Some(_), .. } => return Err(INVALID_VALUE),
        OptionValue { boolean: Some(boolean), .. } => Some(boolean.to_string()),
        OptionValue { integer: Some(integer), .. } => Some(integer.to_string()),
        OptionValue { double: Some(double), .. } => Some(double.to_string()),
        OptionValue { text, .. } => text,
    };
    let accepted = match (name, text) {
        ("catalog", text) => {
            session.use_catalog(&Name::unquoted(text.as_deref().unwrap_or(CATALOG))).await.is_ok()
        }
        ("schema", text) => {
            session.use_namespace(&Name::unquoted(text.as_deref().unwrap_or(DEFAULT_NAMESPACE))).await.is_ok()
        }
        (name, text) => {
            let (setting, settings) =
                (Setting::named(name).map_err(|_| INVALID_NAME)?, &mut session.scope.lock().settings);
            match text {
                Some(text) => setting.set(settings, &text).is_ok(),
                None => setting.reset(settings).is_ok(),
            }
        }
    };
    if accepted { Ok(()) } else { Err(INVALID_VALUE) }
}

/// Puts a new session in the catalog and namespace that the headers `database` and `schema` name. JDBC sends the
/// parameters of its URL as headers, except for `catalog`, with which it fails to close its connection.
pub async fn set_from_headers(session: &Session, headers: &MetadataMap) -> Result<()> {
    let named = |header: &str| {
        let text = headers.get(header).map(|value| value.to_str().map(Name::unquoted));
        text.transpose().map_err(|_| Error::invalid(format!("the header `{header}` is not ASCII text")))
    };
    if let Some(catalog) = named("database")? {
        session.use_catalog(&catalog).await?;
    }
    if let Some(namespace) = named("schema")? {
        session.use_namespace(&namespace).await?;
    }
    Ok(())
}
