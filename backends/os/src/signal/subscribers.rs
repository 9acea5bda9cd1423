//! Those who want to hear of signals.

use std::collections::{BTreeMap, BTreeSet};

use super::SignalKind;

/// Hears of a signal, on the thread that forwards them.
pub(super) type Deliver = Box<dyn Fn(SignalKind) + Send>;

pub(super) struct Subscribers {
    by_id: BTreeMap<u64, (BTreeSet<SignalKind>, Deliver)>,
    last_id: u64,
}

impl Subscribers {
    pub(super) const fn new() -> Self {
        Self { by_id: BTreeMap::new(), last_id: 0 }
    }

    /// Returns the subscriber's id.
    pub(super) fn add(&mut self, kinds: BTreeSet<SignalKind>, deliver: Deliver) -> u64 {
        self.last_id += 1;
        self.by_id.insert(self.last_id, (kinds, deliver));
        self.last_id
    }

    /// Returns the kinds that the subscriber wanted.
    pub(super) fn remove(&mut self, id: u64) -> BTreeSet<SignalKind> {
        self.by_id.remove(&id).map(|(kinds, _)| kinds).unwrap_or_default()
    }

    /// Returns whether anyone wanted it.
    pub(super) fn deliver(&self, kind: SignalKind) -> bool {
        let wanting = self.by_id.values().filter(|(kinds, _)| kinds.contains(&kind));
        wanting.map(|(_, deliver)| deliver(kind)).count() > 0
    }
}
