//! Ranks CPUs by their suitability for workers that read a NIC.

use std::fs;

use super::ethtool::Ethtool;
use super::interface::Interface;

/// Rings and memory grow with the workers, so a higher count must be requested explicitly.
const MAX_DEFAULT_WORKERS: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub struct CpuRanking {
    /// Every CPU that the process may use, the best first: near the NIC, and alone on its core.
    pub ranked: Vec<usize>,
    /// One worker for each core near the NIC, less one for the rest of the host.
    pub default_worker_count: usize,
    /// The NUMA node of the first NIC that has one.
    pub node: Option<usize>,
    /// The CPUs of that node, whether or not the process may use them.
    pub node_cpus: Option<Vec<usize>>,
}

impl CpuRanking {
    /// `interfaces` are kernel names or PCI addresses.
    pub fn for_interfaces(interfaces: &[String]) -> Self {
        let node = interfaces.iter().find_map(|name| read_numa_node(name));
        let node_cpus = node.map(|node| read_cpu_list(&format!("/sys/devices/system/node/node{node}/cpulist")));
        let allowed = core_affinity::get_core_ids().unwrap_or_default().iter().map(|core| core.id).collect();
        let read_siblings =
            |cpu| read_cpu_list(&format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
        let (ranked, core_count) = rank_cpus(allowed, node_cpus.as_deref(), read_siblings);
        let quota = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            ranked,
            default_worker_count: (core_count.min(quota).saturating_sub(1)).clamp(1, MAX_DEFAULT_WORKERS),
            node,
            node_cpus,
        }
    }
}

/// Returns the CPUs in order of preference, and the number that share the best rank.
fn rank_cpus(
    allowed: Vec<usize>,
    node_cpus: Option<&[usize]>,
    siblings: impl Fn(usize) -> Vec<usize>,
) -> (Vec<usize>, usize) {
    let compute_cost = |cpu: usize| {
        let is_remote = node_cpus.is_some_and(|cpus| !cpus.contains(&cpu));
        (is_remote, siblings(cpu).iter().any(|other| *other < cpu && allowed.contains(other)))
    };
    let mut costs: Vec<_> = allowed.iter().map(|&cpu| (compute_cost(cpu), cpu)).collect();
    costs.sort_unstable();
    let best_count = costs.iter().take_while(|(cost, _)| *cost == costs[0].0).count();
    let mut ranked: Vec<_> = costs.into_iter().map(|(_, cpu)| cpu).collect();
    // The kernel runs most housekeeping on the first core, so that core is used last.
    ranked[..best_count].rotate_left(best_count.min(1));
    (ranked, best_count)
}

fn read_numa_node(name: &str) -> Option<usize> {
    let driver =
        Interface::find_by_name(name).ok().and_then(|interface| Ethtool::new(&interface.name).read_driver().ok());
    let bus = driver.as_ref().map_or(name.split(',').next()?, |driver| &driver.bus);
    fs::read_to_string(format!("/sys/bus/pci/devices/{bus}/numa_node")).ok()?.trim().parse().ok()
}

fn read_cpu_list(path: &str) -> Vec<usize> {
    fs::read_to_string(path).ok().and_then(|text| parse_cpu_list(&text)).unwrap_or_default()
}

/// Parses a CPU list in the kernel's format, such as `0-3,8`.
pub fn parse_cpu_list(text: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (first.trim().parse::<u16>().ok()?, last.trim().parse::<u16>().ok()?);
        (first <= last).then_some(())?;
        cpus.extend((first..=last).map(usize::from));
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two nodes of four cores, where CPU `n + 8` is the second thread of core `n`.
    fn rank_test_host(allowed: &str, node_cpus: &str) -> (Vec<usize>, usize) {
        rank_cpus(parse_cpu_list(allowed).unwrap(), parse_cpu_list(node_cpus).as_deref(), |cpu| {
            vec![cpu % 8, cpu % 8 + 8]
        })
    }

    #[test]
    fn physical_cores_on_nic_node_rank_first() {
        assert_eq!(
            rank_test_host("0-15", "4-7,12-15\n"),
            (vec![5, 6, 7, 4, 12, 13, 14, 15, 0, 1, 2, 3, 8, 9, 10, 11], 4)
        );
    }

    #[test]
    fn cpuset_on_remote_node_is_respected() {
        assert_eq!(rank_test_host("1,2,10,11", "4-7,12-15"), (vec![2, 11, 1, 10], 3));
    }

    #[test]
    fn invalid_cpu_list_is_rejected() {
        assert!(["", "3-1", "1,,2", "a", "0-99999999"].iter().all(|text| parse_cpu_list(text).is_none()));
    }
}
