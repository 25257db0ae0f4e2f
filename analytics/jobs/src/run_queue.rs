//! Limiting how many jobs run at once, and admitting the most urgent first.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use tapline_analytics_store::threads::count_cores;
use tokio::sync::watch;

/// Orders runs, with the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// Whether all of the run's windows are older than the last one that closed.
    pub is_history: bool,
    pub priority: Reverse<i32>,
}

#[derive(Debug, Default)]
struct State {
    running_count: usize,
    /// Each rank, with a sequence number that keeps equal ones in order of arrival.
    waiting: BTreeSet<(Rank, u64)>,
    next_sequence: u64,
}

#[derive(Clone, Debug)]
pub struct RunQueue {
    state: watch::Sender<State>,
    capacity: usize,
}

impl Default for RunQueue {
    fn default() -> Self {
        Self { state: watch::Sender::default(), capacity: count_cores() + 1 }
    }
}

/// Leaves the queue when it is dropped, whether it was waiting or running.
pub struct Permit {
    state: watch::Sender<State>,
    key: (Rank, u64),
}

impl RunQueue {
    /// History never takes the last permit, so that a window which closes does not wait for it.
    pub(crate) async fn acquire_permit(&self, rank: Rank) -> Permit {
        let (mut changes, mut key) = (self.state.subscribe(), (rank, 0));
        self.state.send_modify(|state| {
            state.next_sequence += 1;
            key.1 = state.next_sequence;
            state.waiting.insert(key);
        });
        let (permit, capacity) =
            (Permit { state: self.state.clone(), key }, self.capacity - usize::from(rank.is_history));
        let try_start = |state: &mut State| {
            let is_admitted = state.running_count < capacity && state.waiting.first() == Some(&key);
            state.running_count += usize::from(is_admitted);
            is_admitted && state.waiting.remove(&key)
        };
        while !self.state.send_if_modified(try_start) {
            changes.changed().await.expect("the queue holds a sender");
        }
        permit
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.state.send_modify(|state| state.running_count -= usize::from(!state.waiting.remove(&self.key)));
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn recent_windows_precede_history_and_priority_orders_the_rest() {
        let queue = RunQueue { capacity: 2, ..RunQueue::default() };
        let acquire =
            |is_history, priority| queue.acquire_permit(Rank { is_history, priority: Reverse(priority) }).boxed();
        let [first, second] = [(); 2].map(|()| acquire(false, 0).now_or_never().unwrap());
        let mut waiting = [acquire(true, 9), acquire(false, 0), acquire(false, 1)];
        let mut poll = |index: usize| (&mut waiting[index]).now_or_never();
        assert!((0..3).all(|index| poll(index).is_none()));

        drop(first);
        assert!(poll(0).is_none() && poll(1).is_none());
        drop(poll(2).unwrap());
        drop(poll(1).unwrap());
        assert!(poll(0).is_none(), "history took the last permit");
        drop(second);
        assert!(poll(0).is_some());
    }
}
