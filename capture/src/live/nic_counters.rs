//! Reads a NIC's drops from the kernel's standard counters or, where those omit some, from the driver's own.

use netlink_packet_route::link::Stats64;

use super::drops::{DropCause, DropCounts};
use crate::host::Interface;
use crate::host::ethtool::Ethtool;

/// Counters of `ethtool -S` that count separate packets. They replace the standard counters for their cause.
fn list_driver_counters(driver: &str) -> &'static [(&'static str, DropCause)] {
    use DropCause::{NicError, NicMissed};
    match driver {
        // The port's buffer overflowed; a queue had no descriptor. Older kernels report only the second.
        "mlx5_core" => &[("rx_discards_phy", NicMissed), ("rx_out_of_buffer", NicMissed)],
        // The port and the VSI drop at different stages. Oversize frames appear only in `rx_errors`, which also counts
        // delivered packets with a wrong checksum, and the hardware's count of length errors is invalid.
        "ice" => &[
            ("rx_dropped.nic", NicMissed),
            ("rx_dropped", NicMissed),
            ("rx_crc_errors.nic", NicError),
            ("rx_oversize.nic", NicError),
            ("rx_undersize.nic", NicError),
            ("rx_jabber.nic", NicError),
            ("rx_fragments.nic", NicError),
        ],
        _ => &[],
    }
}

pub(super) struct NicCounters {
    includes_rx_dropped: bool,
    standard: Stats64,
    driver: DriverCounters,
}

#[derive(Default)]
struct DriverCounters {
    selection: &'static [(&'static str, DropCause)],
    /// The number of the driver's counters, which changes with its queues, and the index of each selected one.
    statistic_count: usize,
    indexes: Vec<Option<usize>>,
    previous_values: Vec<Option<u64>>,
}

impl NicCounters {
    /// `includes_rx_dropped` says that `rx_dropped` counts only the NIC's drops, as it does when no packet reaches the
    /// kernel's stack.
    pub fn new(interface: &Interface, includes_rx_dropped: bool) -> Self {
        let driver = Ethtool::new(&interface.name).read_driver();
        let selection = driver.map_or(&[][..], |driver| list_driver_counters(&driver.name));
        let driver = DriverCounters { selection, ..DriverCounters::default() };
        let mut counters = Self { includes_rx_dropped, standard: interface.statistics, driver };
        counters.read_increase(interface);
        counters
    }

    /// Returns the drops since the previous call. `interface` is a current snapshot.
    pub fn read_increase(&mut self, interface: &Interface) -> DropCounts {
        let mut drops = self.update_standard(interface.statistics);
        if !self.driver.selection.is_empty() {
            let ethtool = Ethtool::new(&interface.name);
            let values = ethtool.read_statistics().unwrap_or_default();
            self.driver.update(&values, || ethtool.read_statistic_names().unwrap_or_default(), &mut drops);
        }
        drops
    }

    fn update_standard(&mut self, current: Stats64) -> DropCounts {
        let previous = std::mem::replace(&mut self.standard, current);
        // Some drivers reset their counters when the link returns.
        let compute_increase =
            |get_count: fn(&Stats64) -> u64| get_count(&current).saturating_sub(get_count(&previous));
        // Drivers report one overflow in several of these counters.
        let missed_count = compute_increase(|all| all.rx_missed_errors.max(all.rx_fifo_errors).max(all.rx_over_errors));
        let dropped_count = if self.includes_rx_dropped { compute_increase(|all| all.rx_dropped) } else { 0 };
        let mut drops = DropCounts::default();
        drops[DropCause::NicMissed] = missed_count.max(dropped_count);
        drops[DropCause::NicError] =
            compute_increase(|all| all.rx_length_errors + all.rx_crc_errors + all.rx_frame_errors);
        drops
    }
}

impl DriverCounters {
    /// Replaces the counts in `drops` of each cause for which the driver has a selected counter.
    fn update(&mut self, values: &[u64], read_names: impl FnOnce() -> Vec<String>, drops: &mut DropCounts) {
        if !values.is_empty() && values.len() != self.statistic_count {
            let names = read_names();
            self.statistic_count = names.len();
            self.indexes =
                self.selection.iter().map(|(name, _)| names.iter().position(|other| other == name)).collect();
            self.previous_values.resize(self.selection.len(), None);
        }
        let present = || self.selection.iter().zip(&self.indexes).map(|(&(_, cause), index)| Some((cause, (*index)?)));
        present().flatten().for_each(|(cause, _)| drops[cause] = 0);
        // After a failed reading, the next one includes its increase.
        if values.len() == self.statistic_count {
            for (counter, previous) in present().zip(&mut self.previous_values) {
                let Some((cause, index)) = counter else { continue };
                drops[cause] += previous.replace(values[index]).map_or(0, |old| values[index].saturating_sub(old));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns `nic_missed` and `nic_error` for each reading, if the standard counters give 1,000 of each.
    fn count_drops(driver: &str, readings: &[&[(&str, u64)]]) -> Vec<[u64; 2]> {
        let mut counters = DriverCounters { selection: list_driver_counters(driver), ..DriverCounters::default() };
        let update = |reading: &&[(&str, u64)]| {
            let (names, values): (Vec<_>, Vec<_>) =
                reading.iter().map(|&(name, value)| (name.to_owned(), value)).unzip();
            let mut drops = DropCounts::from_fn(|_| 1000);
            counters.update(&values, || names, &mut drops);
            [drops[DropCause::NicMissed], drops[DropCause::NicError]]
        };
        readings.iter().map(update).collect()
    }

    #[test]
    fn mlx5_port_discards_are_added_across_a_failed_reading_and_a_change_of_queues() {
        let readings: [&[_]; _] = [
            &[("rx_out_of_buffer", 5), ("rx_discards_phy", 70)],
            &[("rx_out_of_buffer", 6), ("rx_discards_phy", 90)],
            &[],
            &[("rx0_packets", 9), ("rx_out_of_buffer", 8), ("rx_discards_phy", 93)],
        ];
        assert_eq!(count_drops("mlx5_core", &readings), [[0, 1000], [21, 1000], [0, 1000], [5, 1000]]);
    }

    #[test]
    fn ice_port_and_vsi_drops_add_up_and_oversize_frames_are_errors() {
        let names = ["rx_dropped", "rx_oversize.nic", "rx_csum_bad.nic", "rx_dropped.nic"];
        let [first, second] = [[0; 4], [3, 20, 500, 4]].map(|values| Vec::from_iter(names.into_iter().zip(values)));
        assert_eq!(count_drops("ice", &[&first, &second])[1], [7, 20]);
    }
}
