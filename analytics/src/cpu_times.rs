//! Dividing the process's CPU time among tasks that run one after another.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

pub struct CpuTimes {
    /// The process's CPU time at the last charge.
    charged: Duration,
    by_task: BTreeMap<String, Duration>,
}

fn get_process_cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to `time`, and cannot fail with this clock.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl CpuTimes {
    pub fn start() -> Self {
        Self { charged: get_process_cpu_time(), by_task: BTreeMap::new() }
    }

    /// Adds the CPU time since the last charge to that of `task`.
    pub fn charge(&mut self, task: &str) {
        let previous = std::mem::replace(&mut self.charged, get_process_cpu_time());
        *self.by_task.entry(task.into()).or_default() += self.charged - previous;
    }
}

impl fmt::Display for CpuTimes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.by_task.iter().try_for_each(|(task, time)| write!(formatter, "{task}={:.3} ", time.as_secs_f64()))
    }
}
