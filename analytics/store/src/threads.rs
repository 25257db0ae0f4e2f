//! Running CPU-bound work outside the async runtime.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{Context, Result};

/// Added to the process's niceness. Against one busy thread, it leaves a few percent of a core.
const BACKGROUND_NICENESS: i32 = 15;

pub fn count_cores() -> usize {
    static CORE_COUNT: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CORE_COUNT
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Priority {
    Normal,
    /// Uses the CPU time that archiving and jobs leave.
    Background,
}

pub(crate) async fn run_blocking<T: Send + 'static>(
    priority: Priority,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    if priority == Priority::Normal {
        return Ok(tokio::task::spawn_blocking(work).await?);
    }
    // Raising a priority needs a privilege, so a thread of the runtime's pool could not be restored.
    let (sender, receiver) = tokio::sync::oneshot::channel();
    thread::Builder::new().name("background".into()).spawn(move || {
        // SAFETY: the call touches no memory. On Linux it applies to the calling thread alone.
        unsafe { libc::nice(BACKGROUND_NICENESS) };
        _ = sender.send(work());
    })?;
    receiver.await.context("a background thread panicked")
}

/// Returns the result of `compute` for each index below `count`, computed by the caller and up to `thread_count - 1`
/// further threads.
pub(crate) fn map_in_parallel<T: Send>(
    count: usize,
    thread_count: usize,
    compute: impl Fn(usize) -> T + Sync,
) -> Vec<T> {
    let next_index = AtomicUsize::new(0);
    let compute_remaining = || {
        let indices = std::iter::repeat_with(|| next_index.fetch_add(1, Ordering::Relaxed));
        indices.take_while(|&index| index < count).map(|index| (index, compute(index))).collect::<Vec<_>>()
    };
    let mut results = thread::scope(|scope| {
        let spawn_thread = |_| thread::Builder::new().spawn_scoped(scope, compute_remaining).ok();
        let threads: Vec<_> = (1..thread_count).filter_map(spawn_thread).collect();
        let mut results = compute_remaining();
        for thread in threads {
            results.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
