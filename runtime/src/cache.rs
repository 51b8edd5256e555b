//! A map whose entries are made once, by whichever thread asks first, without blocking the other entries.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

use crate::Error;

type Slot<V> = Arc<Mutex<Option<Arc<V>>>>;

pub(crate) struct Cache<K, V>(Mutex<HashMap<K, Slot<V>>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Cache(Mutex::default())
    }
}

impl<K: Hash + Eq, V> Cache<K, V> {
    /// A failure is not kept: the next caller tries again.
    pub fn get(&self, key: K, make: impl FnOnce() -> Result<V, Error>) -> Result<Arc<V>, Error> {
        let slot = self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        match &*slot {
            Some(value) => Ok(value.clone()),
            None => Ok(slot.insert(Arc::new(make()?)).clone()),
        }
    }
}
