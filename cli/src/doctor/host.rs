//! Checks of the kernel, and of this process's privileges and limits.

use std::fs;
use std::path::PathBuf;

use tapline_capture::host::limits::{
    self, CAP_BPF, CAP_IPC_LOCK, CAP_NET_ADMIN, CAP_NET_RAW, CAP_PERFMON, CAP_SYS_ADMIN, has_capability,
};
use tapline_capture::live::{self, Config, Driver};

use super::finding::{Finding, quote_shell_word, report_failure, report_ok, report_warning};

const XDP_CAPABILITIES: [(&str, u32); 4] = [
    ("cap_net_raw", CAP_NET_RAW),
    ("cap_net_admin", CAP_NET_ADMIN),
    ("cap_bpf", CAP_BPF),
    ("cap_perfmon", CAP_PERFMON),
];

/// Enough for DPDK's buffers on a few queues.
const DPDK_BYTES: u64 = 512 << 20;

/// Returns the first word after `label` in a file of /proc.
fn read_proc_field(path: &str, label: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    Some(text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.into())
}

/// `buffer_bytes` is the memory that AF_XDP would lock.
pub fn check_host(config: &Config, buffer_bytes: u64) -> Vec<Finding> {
    let mut findings = vec![check_kernel(config.driver), check_privileges(config.driver)];
    match config.driver {
        Driver::Xdp => {
            findings.extend([check_locked_memory(config, buffer_bytes), check_huge_pages(buffer_bytes, report_warning)])
        }
        Driver::Packet => {}
        Driver::Dpdk => {
            findings.push(match cfg!(feature = "dpdk") {
                true => report_ok("build", "has DPDK"),
                false => report_failure("build", "has no DPDK")
                    .with_fix("apt-get install libdpdk-dev && cargo build --release --features dpdk"),
            });
            let is_pci = config.interfaces.iter().any(|name| find_pci_directory(name).is_some());
            findings.push(check_huge_pages(DPDK_BYTES, if is_pci { report_failure } else { report_warning }));
        }
    }
    findings
}

/// Returns the sysfs directory of `device`, a PCI address that may be followed by DPDK's arguments.
pub fn find_pci_directory(device: &str) -> Option<PathBuf> {
    Some(PathBuf::from("/sys/bus/pci/devices").join(device.split(',').next()?))
        .filter(|path| path.join("class").exists())
}

/// Returns the kernel's release, and its first two numbers.
pub fn read_kernel_release() -> (String, Vec<u32>) {
    let release = read_proc_field("/proc/sys/kernel/osrelease", "").unwrap_or_default();
    let version: Vec<u32> = release.split(['.', '-']).take(2).filter_map(|part| part.parse().ok()).collect();
    (release, version)
}

fn check_kernel(driver: Driver) -> Finding {
    let (release, version) = read_kernel_release();
    match driver {
        Driver::Xdp if read_proc_field("/proc/net/protocols", "XDP").is_none() => {
            report_failure("kernel", format!("Linux {release} has no AF_XDP; use --driver packet"))
        }
        Driver::Xdp if version[..] < [5, 10][..] => report_failure(
            "kernel",
            format!("Linux {release} is older than the 5.10 that XDP capture needs; use --driver packet"),
        ),
        Driver::Xdp if version[..] < [6, 6][..] => {
            report_ok("kernel", format!("Linux {release}; jumbo frames would need 6.6"))
        }
        _ => report_ok("kernel", format!("Linux {release}")),
    }
}

fn check_privileges(driver: Driver) -> Finding {
    let needed = match driver {
        Driver::Xdp => &XDP_CAPABILITIES[..],
        Driver::Packet => &XDP_CAPABILITIES[..1],
        Driver::Dpdk if has_capability(CAP_SYS_ADMIN) => &[],
        Driver::Dpdk => {
            return report_warning("privileges", "not root, so DPDK needs access to /dev/vfio and to huge pages");
        }
    };
    let missing: Vec<_> = needed.iter().filter(|(_, bit)| !has_capability(*bit)).map(|(name, _)| *name).collect();
    if missing.is_empty() {
        return report_ok("privileges", "sufficient");
    }
    let program = std::env::current_exe().map_or("tapline".into(), |path| quote_shell_word(&path.to_string_lossy()));
    let all = XDP_CAPABILITIES.map(|(name, _)| name).join(",");
    report_failure("privileges", format!("{} missing; run as root, or", missing.join(", ")))
        .with_fix(format!("setcap {all},cap_ipc_lock+ep {program}"))
}

fn check_locked_memory(config: &Config, buffer_bytes: u64) -> Finding {
    // As capture does. It affects only this process.
    limits::raise_limits();
    let buffer_mib = buffer_bytes.div_ceil(1 << 20);
    let shortage = match (limits::read_locked_memory_limit(), live::try_loading_programs(config)) {
        (_, Err(live::Error::ProgramMemoryLimit { limit_kib, .. })) => {
            format!("before Linux 5.11 the XDP program's maps count too, and exceed the limit of {limit_kib} KiB")
        }
        (Some(limit), _) if limit < buffer_bytes && !has_capability(CAP_IPC_LOCK) => {
            format!("the buffers take {buffer_mib} MiB, and the limit is {} MiB", limit >> 20)
        }
        _ => return report_ok("locked memory", format!("the buffers take {buffer_mib} MiB, which is allowed")),
    };
    report_failure("locked memory", shortage)
        .with_fix(format!("prlimit --memlock=unlimited --pid {}", std::os::unix::process::parent_id()))
}

fn check_huge_pages(bytes: u64, report_shortage: fn(&'static str, String) -> Finding) -> Finding {
    let read_number = |label| read_proc_field("/proc/meminfo", label).and_then(|text| text.parse::<u64>().ok());
    let Some(page_kib) = read_number("Hugepagesize:") else {
        return report_shortage("huge pages", "this kernel has none".into());
    };
    let (free, total) = (read_number("HugePages_Free:").unwrap_or(0), read_number("HugePages_Total:").unwrap_or(0));
    let needed = bytes.div_ceil(page_kib << 10);
    if free >= needed {
        return report_ok("huge pages", format!("{free} free, and the buffers take {needed}"));
    }
    report_shortage("huge pages", format!("{free} free, and the buffers would take {needed}"))
        .with_fix(format!("sysctl vm.nr_hugepages={}", total + needed - free))
}
