//! Remembers how getting an image ended. A failure is remembered too, so that a hundred trials do
//! not each wait for it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use anyhow::Result;
use drydock_core::Cause;
use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, OnceCell};

use crate::engine::Image;

type Outcome = Result<Image>;

#[derive(Default)]
pub struct Memo<K>(Mutex<HashMap<K, Arc<OnceCell<Outcome>>>>);

impl<K: Eq + Hash> Memo<K> {
    /// Runs `work` unless `key` has an outcome already. The work is boxed, since these futures nest
    /// and would otherwise overflow a stack.
    pub async fn once(&self, key: K, work: BoxFuture<'_, Outcome>) -> Outcome {
        let cell = self.0.lock().await.entry(key).or_default().clone();
        match cell.get_or_init(|| work).await {
            Ok(image) => Ok(image.clone()),
            Err(error) => Err(Cause::of(error).because(error).into()),
        }
    }
}
