//! A local copy of what a watch has shown, in a form of the caller's choosing.

use std::{collections::HashMap, hash::Hash};

use kube::runtime::watcher::Event;

pub struct Mirror<K, V> {
    /// Boxed, since a table has up to twice as many places as entries, and exists twice while it grows.
    objects: HashMap<K, Box<V>>,
    /// A fresh list, which replaces `objects` only once it is complete.
    relisted: HashMap<K, Box<V>>,
    synced: bool,
}

impl<K, V> Default for Mirror<K, V> {
    fn default() -> Self {
        Self {
            objects: HashMap::new(),
            relisted: HashMap::new(),
            synced: false,
        }
    }
}

impl<K: Eq + Hash, V> Mirror<K, V> {
    pub fn apply<T>(&mut self, event: Event<T>, reduce: impl Fn(T) -> (K, V)) {
        let reduce = |object| {
            let (key, value) = reduce(object);
            (key, Box::new(value))
        };
        match event {
            Event::Init => self.relisted.clear(),
            Event::InitApply(object) => self.relisted.extend([reduce(object)]),
            Event::InitDone => {
                self.objects = std::mem::take(&mut self.relisted);
                self.synced = true;
            }
            Event::Apply(object) => self.objects.extend([reduce(object)]),
            Event::Delete(object) => drop(self.objects.remove(&reduce(object).0)),
        }
    }

    /// Whether a complete list has been seen.
    pub fn is_synced(&self) -> bool {
        self.synced
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.objects.get(key).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.objects.get_mut(key).map(Box::as_mut)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.objects.iter().map(|(key, value)| (key, &**value))
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.objects.values().map(Box::as_ref)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.objects.values_mut().map(Box::as_mut)
    }
}

/// Whether `version` comes before `known`. A watch can lag behind the answer to our own write.
pub fn is_older(version: &str, known: &str) -> bool {
    version
        .parse::<u128>()
        .ok()
        .zip(known.parse().ok())
        .is_some_and(|(version, known)| version < known)
}
