//! Holds an entry back while it is still changing.
//!
//! One growth writes the claim and then the PV. A look between the two finds the new size beside the old state, and any
//! other volume's change can prompt a look just then.

use std::collections::BTreeMap;

use crate::cli::kubectl::entry::Entry;

/// The namespace, the claim and the volume. Two claims can name one volume.
type Key = (Option<String>, Option<String>, String);

#[derive(Default)]
pub struct Settling {
    last_look: BTreeMap<Key, Entry>,
}

pub struct Look {
    /// The entries that are as they were at the look before.
    pub settled: Vec<Entry>,
    /// Some were held back, so another look is due even if nothing more happens.
    pub has_more: bool,
}

impl Settling {
    pub fn look(&mut self, entries: Vec<Entry>) -> Look {
        let before = std::mem::take(&mut self.last_look);
        let mut look = Look {
            settled: Vec::new(),
            has_more: false,
        };
        for entry in entries {
            let key = (
                entry.namespace.clone(),
                entry.claim.clone(),
                entry.volume.clone(),
            );
            if before.get(&key) == Some(&entry) {
                look.settled.push(entry.clone());
            } else {
                look.has_more = true;
            }
            self.last_look.insert(key, entry);
        }
        look
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(claim: &str, capacity: &str, state: &str) -> Entry {
        Entry {
            claim: Some(claim.to_owned()),
            volume: "pv".to_owned(),
            capacity: Some(capacity.to_owned()),
            state: state.to_owned(),
            ..Entry::default()
        }
    }

    #[test]
    fn a_look_between_the_two_writes_of_a_growth_holds_back_that_entry_alone() {
        let steady = entry("logs", "1Gi", "Ready");
        let mut settling = Settling::default();
        settling.look(vec![entry("data", "1Gi", "Growing"), steady.clone()]);
        for state in ["Growing", "Ready"] {
            let look = settling.look(vec![entry("data", "2Gi", state), steady.clone()]);
            assert!(look.has_more);
            assert!(look.settled == [steady.clone()]);
        }
        let grown = vec![entry("data", "2Gi", "Ready"), steady];
        let look = settling.look(grown.clone());
        assert!(!look.has_more);
        assert!(look.settled == grown);
    }
}
