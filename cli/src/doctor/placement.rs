//! Checks of the CPU affinity of the workers and of the NIC's interrupts.

use std::fs;

use tapline_capture::host::ethtool::Ethtool;
use tapline_capture::host::{CpuRanking, Interface, parse_cpu_list};

use super::finding::{Finding, report_ok, report_warning};
use super::host::find_pci_directory;

fn format_cpu_list(cpus: impl IntoIterator<Item = usize>) -> String {
    cpus.into_iter().map(|cpu| cpu.to_string()).collect::<Vec<_>>().join(",")
}

pub fn check_numa(name: &str, workers: &[usize]) -> Finding {
    let host = CpuRanking::for_interfaces(&[name.into()]);
    let used = format_cpu_list(workers.iter().copied());
    match host.node.zip(host.node_cpus) {
        None => report_ok("NUMA", format!("on no particular node; workers on CPUs {used}")),
        Some((node, local_cpus)) if workers.iter().all(|cpu| local_cpus.contains(cpu)) => {
            report_ok("NUMA", format!("on node {node}, as are the workers on CPUs {used}"))
        }
        Some((node, local_cpus)) => {
            let suggested = format_cpu_list(local_cpus.into_iter().take(workers.len()));
            report_warning(
                "NUMA",
                format!("on node {node}, but workers on CPUs {used} are not; give --cpus {suggested}"),
            )
        }
    }
}

pub fn check_interrupts(interface: &Interface, workers: &[usize], busy_poll: bool) -> Finding {
    let directory = Ethtool::new(&interface.name).read_driver().ok().and_then(|driver| find_pci_directory(&driver.bus));
    let entries =
        directory.and_then(|directory| fs::read_dir(directory.join("msi_irqs")).ok()).into_iter().flatten().flatten();
    let mut affinities: Vec<(u32, Vec<usize>)> = entries
        .filter_map(|entry| {
            let irq = entry.file_name().to_str()?.parse().ok()?;
            Some((irq, parse_cpu_list(&fs::read_to_string(format!("/proc/irq/{irq}/effective_affinity_list")).ok()?)?))
        })
        .collect();
    affinities.sort_unstable();
    let host = CpuRanking::for_interfaces(std::slice::from_ref(&interface.name));
    let finding = evaluate_affinity(
        &affinities,
        host.node_cpus.as_ref().unwrap_or(&host.ranked),
        if busy_poll { &[] } else { workers },
    );
    let is_irqbalance =
        |entry: fs::DirEntry| fs::read(entry.path().join("comm")).is_ok_and(|name| name == b"irqbalance\n");
    if !affinities.is_empty() && fs::read_dir("/proc").into_iter().flatten().flatten().any(is_irqbalance) {
        let warning = report_warning("interrupts", "irqbalance moves them, onto the workers' CPUs too");
        return warning.with_fix("systemctl disable --now irqbalance").with_fixes(finding.commands);
    }
    finding
}

/// Interrupts belong on the NIC's node, and off the workers' CPUs if that leaves each worker's queue a CPU of its own.
fn evaluate_affinity(affinities: &[(u32, Vec<usize>)], local_cpus: &[usize], workers: &[usize]) -> Finding {
    let free_cpus: Vec<_> = local_cpus.iter().copied().filter(|cpu| !workers.contains(cpu)).collect();
    let preferred_cpus = if free_cpus.len() >= workers.len() { &free_cpus } else { local_cpus };
    let misplaced = affinities
        .iter()
        .zip(preferred_cpus.iter().cycle())
        .filter(|((_, cpus), _)| cpus.iter().any(|cpu| !preferred_cpus.contains(cpu)));
    let commands: Vec<_> =
        misplaced.map(|((irq, _), cpu)| format!("echo {cpu} > /proc/irq/{irq}/smp_affinity_list")).collect();
    match (affinities.len(), commands.len()) {
        (0, _) => report_ok("interrupts", "none of its own"),
        (total, 0) => report_ok("interrupts", format!("{total}, with suitable affinity")),
        (total, misplaced) => {
            report_warning("interrupts", format!("{misplaced} of {total} are on a worker's CPU or a remote node"))
                .with_fixes(commands)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interrupts_move_to_the_local_node_and_off_the_workers_if_cpus_are_free() {
        let affinities = [(40, vec![0]), (41, vec![4]), (42, vec![7])];
        let list_commands = |workers: &[usize]| evaluate_affinity(&affinities, &[4, 5, 6, 7], workers).commands;
        assert_eq!(
            list_commands(&[4, 5]),
            ["echo 6 > /proc/irq/40/smp_affinity_list", "echo 7 > /proc/irq/41/smp_affinity_list"]
        );
        assert_eq!(list_commands(&[4, 5, 6]), ["echo 4 > /proc/irq/40/smp_affinity_list"]);
    }
}
