//! Sharing the memory budget among the operators of all running queries.

use std::fmt;

use datafusion::error::Result;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryPool, MemoryReservation};

/// A query has many operators, of which few are large. Equal shares would make those spill with most of the memory
/// unused, and first come, first served would starve the small ones. So each operator is guaranteed an equal share of
/// one part of the budget, and the rest is first come, first served.
#[derive(Debug)]
pub struct Pool {
    guaranteed: FairSpillPool,
    shared_bytes: usize,
    /// An operator that reads spilled rows fails unless it can hold a few batches, however many operators run.
    min_operator_bytes: usize,
}

impl Pool {
    pub fn new(bytes: usize) -> Self {
        Self {
            guaranteed: FairSpillPool::new(bytes / 2),
            shared_bytes: bytes / 3 * 2,
            min_operator_bytes: (bytes / 32).max(8 << 20),
        }
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "--memory"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.guaranteed.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.guaranteed.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.guaranteed.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.guaranteed.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        if self.reserved() + additional > self.shared_bytes && reservation.size() + additional > self.min_operator_bytes
        {
            return self.guaranteed.try_grow(reservation, additional);
        }
        self.grow(reservation, additional);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.guaranteed.reserved()
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn each_operator_gets_its_minimum_after_one_has_reserved_the_shared_part() {
        let pool: Arc<dyn MemoryPool> = Arc::new(Pool::new(300 << 20));
        let operators: Vec<_> =
            (0..100).map(|_| MemoryConsumer::new("").with_can_spill(true).register(&pool)).collect();
        operators[0].try_grow(200 << 20).unwrap();
        operators[1].try_grow(6 << 20).unwrap();
        assert!(operators[1].try_grow(6 << 20).is_err());
    }
}
