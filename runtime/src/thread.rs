//! Named, pinned worker threads.

use std::thread::{Builder, Scope, ScopedJoinHandle};

pub(crate) fn pin_current_thread(cpu: usize) {
    if !core_affinity::set_for_current(core_affinity::CoreId { id: cpu }) {
        tracing::warn!("cannot pin a worker to CPU {cpu}; check --cpus against the cpuset");
    }
}

/// Runs `work` on a thread named `worker-{index}`, pinned to `cpus[index]` if there is one.
pub(crate) fn spawn_worker<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    index: usize,
    cpus: &[usize],
    work: impl FnOnce() -> T + Send + 'scope,
) -> ScopedJoinHandle<'scope, T> {
    let cpu = cpus.get(index).copied();
    let pinned_work = move || {
        cpu.into_iter().for_each(pin_current_thread);
        work()
    };
    Builder::new()
        .name(format!("worker-{index}"))
        .spawn_scoped(scope, pinned_work)
        .expect("cannot spawn a worker thread")
}

pub(crate) fn join_worker<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
