//! Single requests to an object store: with retries, fresh credentials, and errors in our words.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use linn_common::{Error, Result};
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt};

use super::connect::{Settings, Store};
use super::counters::{READ_BYTES, REQUESTS, WRITTEN_BYTES};
use super::faults::Fault;
use super::location::Address;
use super::{Grants, Storage, damaged, on_network};

/// The most that S3 removes in one request.
const DELETE_BATCH: usize = 1000;
const MOST_INTERRUPTIONS: u32 = 2;

impl Storage {
    pub(super) fn settings(&self, location: &str, grants: Option<&Grants>) -> Result<(Settings, Key)> {
        let Address { bucket, key } = Address::parse(location)?;
        let mut settings = Settings::of(&bucket, &self.0.clouds);
        if let Some(grants) = grants {
            grants.apply(location, &mut settings);
        }
        Ok((settings, key))
    }

    /// `send` is called again if the answer breaks off, or if the store refuses credentials that can be renewed.
    pub(super) async fn request<T, F>(
        &self,
        location: &str,
        send: impl Fn(Arc<dyn Store>, Key) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let (storage, location) = (self.clone(), location.to_string());
        on_network(async move {
            let mut refused: Option<Arc<Grants>> = None;
            let mut interruptions = 0;
            loop {
                let grants = match &storage.0.vended {
                    Some(vended) => Some(vended.current(refused.as_deref()).await?),
                    None => None,
                };
                let (settings, key) = storage.settings(&location, grants.as_deref())?;
                let sent = send(settings.client()?, key);
                REQUESTS.add(1);
                match sent.await.map_err(|error| Fault::of(&error)) {
                    Ok(answer) => return Ok(answer),
                    Err(Fault::Refused(_)) if refused.is_none() && grants.is_some() => refused = grants,
                    Err(Fault::Interrupted(_)) if interruptions < MOST_INTERRUPTIONS => interruptions += 1,
                    Err(fault) => return Err(fault.explain(&settings)),
                }
            }
        })
        .await
    }

    /// With a `tag`, it fails if the object no longer has it.
    pub(super) async fn get(
        &self,
        location: &str,
        range: Option<Range<u64>>,
        tag: Option<String>,
    ) -> Result<Bytes> {
        let wanted = range.as_ref().map(|range| range.end - range.start);
        let options = GetOptions { range: range.map(Into::into), if_match: tag, ..GetOptions::default() };
        let bytes = self.request(location, move |store, key| {
            let options = options.clone();
            async move { store.get_opts(&key, options).await?.bytes().await }
        });
        let bytes = bytes.await?;
        READ_BYTES.add(bytes.len() as u64);
        match wanted.is_none_or(|wanted| wanted == bytes.len() as u64) {
            true => Ok(bytes),
            false => Err(damaged("it is shorter than its table says")),
        }
    }

    pub(super) async fn put(&self, location: &str, bytes: Bytes) -> Result<()> {
        WRITTEN_BYTES.add(bytes.len() as u64);
        self.request(location, move |store, key| {
            let payload = bytes.clone().into();
            async move { store.put(&key, payload).await.map(drop) }
        })
        .await
    }

    pub(super) async fn head(&self, location: &str) -> Result<Option<ObjectMeta>> {
        self.request(location, |store, key| async move {
            match store.head(&key).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                answer => answer.map(Some),
            }
        })
        .await
    }

    /// Each object with its name below the folder.
    pub(super) async fn list_objects(&self, folder: &str) -> Result<Vec<(String, ObjectMeta)>> {
        self.request(folder, |store, key| async move {
            let objects: Vec<ObjectMeta> = store.list(Some(&key)).try_collect().await?;
            let below = |object: ObjectMeta| {
                let name = object.location.as_ref().strip_prefix(key.as_ref())?.trim_start_matches('/');
                Some((name.to_string(), object.clone())).filter(|_| !name.is_empty())
            };
            Ok(objects.into_iter().filter_map(below).collect())
        })
        .await
    }

    pub(super) async fn delete_objects(&self, locations: Vec<String>) -> Result<()> {
        let naming = |location: &str, error: Error| error.context(format!("cannot remove `{location}`"));
        // Credentials can differ by prefix, so a batch is of objects that have the same.
        let grants = self.0.vended.as_ref().map(|vended| &vended.grants);
        let mut batches: HashMap<Settings, Vec<(String, Key)>> = HashMap::new();
        let mut outcome = Ok(());
        for location in locations {
            match self.settings(&location, grants) {
                Ok((settings, key)) => batches.entry(settings).or_default().push((location, key)),
                Err(error) => outcome = Err(naming(&location, error)),
            }
        }
        let batches: Vec<_> = batches.values().flat_map(|all| all.chunks(DELETE_BATCH)).collect();
        for batch in batches {
            let keys: Vec<Key> = batch.iter().map(|(_, key)| key.clone()).collect();
            let removed = self.request(&batch[0].0, move |store, _| {
                let answers = store.delete_stream(stream::iter(keys.clone()).map(Ok).boxed());
                async move {
                    let mut errors = answers.collect::<Vec<_>>().await.into_iter().filter_map(Result::err);
                    errors.find(|error| !matches!(Fault::of(error), Fault::NoObject)).map_or(Ok(()), Err)
                }
            });
            outcome = outcome.and(removed.await.map_err(|error| naming(&batch[0].0, error)));
        }
        outcome
    }
}
