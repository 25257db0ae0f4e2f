//! This process's capabilities and resource limits.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Bits of `linux/capability.h`.
pub const CAP_NET_ADMIN: u32 = 12;
pub const CAP_NET_RAW: u32 = 13;
pub const CAP_IPC_LOCK: u32 = 14;
pub const CAP_SYS_ADMIN: u32 = 21;
pub const CAP_PERFMON: u32 = 38;
pub const CAP_BPF: u32 = 39;

/// `CAP_PERFMON` and the later capabilities were split off from `CAP_SYS_ADMIN`, which still implies them.
pub fn has_capability(bit: u32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let digits = status.lines().find_map(|line| line.strip_prefix("CapEff:")).unwrap_or_default();
    let effective = u64::from_str_radix(digits.trim(), 16).unwrap_or(0);
    effective >> bit & 1 != 0 || bit >= CAP_PERFMON && effective >> CAP_SYS_ADMIN & 1 != 0
}

/// Raises the limits on open files and locked memory as far as this process may. Queues times workers easily exceeds
/// 1,024 descriptors, and before Linux 5.11 BPF maps count as locked memory even with `CAP_IPC_LOCK`.
pub fn raise_limits() {
    // If a limit stays too low, the call that exceeds it fails with a message that names it.
    let _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });
    for resource in [Resource::Nofile, Resource::Memlock] {
        let maximum = getrlimit(resource).maximum;
        let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    }
}

/// Returns the limit in bytes, or `None` if there is none.
pub fn read_locked_memory_limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}
