//! The current rules, which a reload replaces while workers run.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tapline_rules::Rules;

use crate::sync::lock;

#[derive(Default)]
pub struct SharedRules {
    current: Mutex<Arc<Rules>>,
    generation: AtomicU64,
}

impl SharedRules {
    pub fn new(rules: Rules) -> Arc<Self> {
        Arc::new(Self { current: Mutex::new(Arc::new(rules)), generation: AtomicU64::new(0) })
    }

    /// Each worker adopts `rules` at its next epoch.
    pub fn replace(&self, rules: Rules) {
        let _dropped_outside_the_lock = std::mem::replace(&mut *lock(&self.current), Arc::new(rules));
        self.generation.fetch_add(1, Ordering::Release);
    }
}

/// One thread's subscription to [`SharedRules`].
pub(crate) struct RulesReceiver {
    shared: Arc<SharedRules>,
    generation: u64,
}

impl RulesReceiver {
    pub fn new(shared: &Arc<SharedRules>) -> Self {
        Self { shared: shared.clone(), generation: 0 }
    }

    pub fn load_current(&mut self) -> Arc<Rules> {
        self.generation = self.shared.generation.load(Ordering::Acquire);
        lock(&self.shared.current).clone()
    }

    /// Returns the rules if they were replaced since the last call. Otherwise it costs one atomic load.
    #[inline]
    pub fn poll_update(&mut self) -> Option<Arc<Rules>> {
        (self.shared.generation.load(Ordering::Relaxed) != self.generation).then(|| self.load_current())
    }
}
