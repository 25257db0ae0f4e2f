//! Checks of an interface's link, driver, queues and offloads.

use std::fs;

use anyhow::Result;
use tapline_capture::host::Interface;
use tapline_capture::host::ethtool::{COALESCING_FEATURES, Ethtool, PauseSettings, Rss};
use tapline_capture::live::{Config, Driver, XdpMode};
use tapline_ebpf::RSS_KEY_UNIT;

use super::finding::{Finding, quote_shell_word, report_failure, report_ok, report_warning};
use super::host::{find_pci_directory, read_kernel_release};

/// Large enough for any stack of tags and tunnels, and small enough for every XDP driver's single buffer.
const RECOMMENDED_MTU: u32 = 3000;

/// The largest MTU whose frames fit a page, after the headroom.
const MAX_SINGLE_BUFFER_MTU: u32 = 3802;

/// More than this in the NIC's ring only pushes packets out of the CPU's cache.
const RECOMMENDED_RING_SIZE: u32 = 4096;

struct Nic<'a> {
    interface: &'a Interface,
    config: &'a Config,
    ethtool: Ethtool,
    /// Quoted for a shell.
    name: String,
}

pub fn check_interface(interface: &Interface, config: &Config) -> Result<Vec<Finding>> {
    let nic =
        Nic { interface, config, ethtool: Ethtool::new(&interface.name), name: quote_shell_word(&interface.name) };
    let mut findings = vec![nic.check_link()];
    if config.driver == Driver::Xdp {
        findings.extend([nic.check_host_traffic()?, nic.check_xdp()]);
    }
    findings.extend([
        nic.check_queues(),
        nic.check_rss(),
        nic.check_mtu(),
        nic.check_rings(),
        nic.check_pause_frames(),
    ]);
    findings.extend(nic.check_offloads());
    Ok(findings)
}

impl Nic<'_> {
    fn check_link(&self) -> Finding {
        match (self.interface.is_up(), self.interface.has_link()) {
            (false, _) => {
                report_failure("link", "administratively down").with_fix(format!("ip link set {} up", self.name))
            }
            (true, false) => report_warning("link", "no carrier; check the cable and the switch's port"),
            (true, true) => report_ok("link", "up"),
        }
    }

    fn check_host_traffic(&self) -> Result<Finding> {
        Ok(match (self.interface.find_host_use()?, self.config.force) {
            (None, _) => report_ok("host traffic", "none"),
            (Some(reason), true) => {
                report_warning("host traffic", format!("it {reason}, and the host will lose that traffic"))
            }
            (Some(reason), false) => report_failure("host traffic", format!("it {reason}, which XDP would cut off"))
                .with_fix(format!("tapline capture --driver packet -i {}", self.name)),
        })
    }

    fn check_xdp(&self) -> Finding {
        let driver = self.ethtool.read_driver().map_or("the driver".into(), |driver| driver.name);
        if !self.interface.is_ethernet() {
            return report_failure("XDP", "not an Ethernet interface")
                .with_fix(format!("tapline capture --driver packet -i {}", self.name));
        }
        if let Some(program) = self.interface.xdp_program {
            return report_failure(
                "XDP",
                format!("program {program} is attached already; stop the process that holds it, or"),
            )
            .with_fix(format!("ip link set {} xdp off", self.name));
        }
        let Some(features) = self.interface.read_xdp_features() else {
            return report_ok(
                "XDP",
                format!("this kernel does not report the XDP features of {driver}; capture logs its mode at the start"),
            );
        };
        let report_missing_mode = |needed_by: &[XdpMode], text: String| match self.config.xdp_mode {
            Some(mode) if needed_by.contains(&mode) => report_failure("XDP", text + "; leave --xdp-mode out"),
            _ => report_warning("XDP", text),
        };
        match (features.native, features.zero_copy) {
            (true, true) => report_ok("XDP", format!("{driver} has native mode and zero-copy")),
            (true, false) => {
                report_missing_mode(&[XdpMode::ZeroCopy], format!("{driver} has native mode, but no zero-copy"))
            }
            _ => report_missing_mode(
                &[XdpMode::ZeroCopy, XdpMode::Native],
                format!("{driver} has only the slow generic mode"),
            ),
        }
    }

    fn check_queues(&self) -> Finding {
        let (queues, workers) = (self.interface.read_queue_count(), self.config.worker_count as u32);
        let text = format!("{queues}, and workers {workers}");
        match self.ethtool.read_channels() {
            Ok(channels) if queues != workers && workers <= channels.max_count => {
                let kind = if channels.combined > 0 { "combined" } else { "rx" };
                report_warning("queues", text + "; one for each worker is fastest")
                    .with_fix(format!("ethtool -L {} {kind} {workers}", self.name))
            }
            _ => report_ok("queues", text),
        }
    }

    fn check_rss(&self) -> Finding {
        match self.ethtool.read_rss() {
            _ if self.config.worker_count == 1 => report_ok("RSS", "does not matter to one worker"),
            Ok(rss) if !rss.key.is_empty() => {
                let asymmetric_types = self.ethtool.find_asymmetric_flow_types().unwrap_or_default();
                evaluate_rss(
                    &self.name,
                    &rss,
                    &asymmetric_types,
                    self.config.worker_count.min(self.read_max_queue_count() as usize) as u32,
                )
            }
            _ => report_ok("RSS", "cannot be set; Tapline steers each packet to its worker itself"),
        }
    }

    fn read_max_queue_count(&self) -> u32 {
        self.ethtool.read_channels().map_or(0, |channels| channels.max_count).max(self.interface.read_queue_count())
    }

    fn check_mtu(&self) -> Finding {
        let (mtu, mtu_command) = (self.interface.mtu, format!("ip link set {} mtu {RECOMMENDED_MTU}", self.name));
        let is_single_buffer =
            self.interface.read_xdp_features().is_some_and(|features| features.native && !features.multi_buffer);
        if mtu <= 1500 {
            report_warning("MTU", format!("{mtu}, so full-size packets in tunnels or stacked VLANs are lost"))
                .with_fix(mtu_command)
        } else if mtu > MAX_SINGLE_BUFFER_MTU
            && self.config.driver == Driver::Xdp
            && read_kernel_release().1[..] < [6, 6][..]
        {
            report_failure("MTU", format!("{mtu}, which AF_XDP takes only from Linux 6.6; use --driver packet, or"))
                .with_fix(mtu_command)
        } else if mtu > RECOMMENDED_MTU && is_single_buffer && self.config.driver == Driver::Xdp {
            report_warning("MTU", format!("{mtu}, and this driver may take jumbo frames only in generic mode"))
                .with_fix(mtu_command)
        } else {
            report_ok("MTU", mtu.to_string())
        }
    }

    fn check_rings(&self) -> Finding {
        match self.ethtool.read_ring_sizes() {
            Ok(rings) if rings.size < rings.max_size.min(RECOMMENDED_RING_SIZE) => report_warning(
                "NIC rings",
                format!("{} of {} descriptors, so bursts may be missed", rings.size, rings.max_size),
            )
            .with_fix(format!("ethtool -G {} rx {}", self.name, rings.max_size.min(RECOMMENDED_RING_SIZE))),
            Ok(rings) => report_ok("NIC rings", format!("{} descriptors", rings.size)),
            Err(_) => report_ok("NIC rings", "cannot be set"),
        }
    }

    fn check_pause_frames(&self) -> Finding {
        evaluate_pause_settings(&self.name, self.ethtool.read_pause_settings().ok())
    }

    fn check_offloads(&self) -> [Finding; 3] {
        let features = self.ethtool.read_features().unwrap_or_default();
        let check_offload = |topic, names: &[&str], consequence: &str| {
            let enabled = names
                .iter()
                .filter_map(|&name| Some((name, *features.get(name).filter(|feature| feature.is_enabled)?)));
            let (changeable, fixed): (Vec<_>, Vec<_>) = enabled.partition(|(_, feature)| feature.is_changeable);
            let off: String = changeable.iter().map(|(name, _)| format!(" {name} off")).collect();
            match (changeable.is_empty(), fixed.is_empty()) {
                (true, true) => report_ok(topic, "off"),
                (true, false) => report_ok(topic, "on, and cannot be changed"),
                _ => report_warning(topic, format!("on, {consequence}"))
                    .with_fix(format!("ethtool -K {}{off}", self.name)),
            }
        };
        // XDP runs before the kernel's GRO.
        let coalescing = &COALESCING_FEATURES[usize::from(self.config.driver == Driver::Xdp)..];
        [
            check_offload("LRO and GRO", coalescing, "so several packets may be counted as one"),
            check_offload(
                "VLAN filter",
                &["rx-vlan-filter", "rx-vlan-stag-filter"],
                "so the NIC may discard tagged frames",
            ),
            check_offload(
                "VLAN stripping",
                &["rx-vlan-hw-parse", "rx-vlan-stag-hw-parse"],
                "so frames differ from the wire's",
            ),
        ]
    }
}

fn evaluate_pause_settings(name: &str, settings: Option<PauseSettings>) -> Finding {
    match settings {
        Some(PauseSettings { sends_pause_frames: true, is_negotiated }) => report_warning(
            "pause frames",
            "on, so a busy NIC makes the switch drop packets, which Tapline cannot count",
        )
        .with_fix(format!("ethtool -A {name}{} rx off tx off", if is_negotiated { " autoneg off" } else { "" })),
        Some(_) => report_ok("pause frames", "off"),
        None => report_ok("pause frames", "cannot be set"),
    }
}

/// Checks that the NIC would put every plain packet on the queue of its owner.
fn evaluate_rss(name: &str, rss: &Rss, asymmetric_types: &[&str], queues: u32) -> Finding {
    let key: Vec<u8> = RSS_KEY_UNIT.into_iter().cycle().take(rss.key.len()).collect();
    let mut commands = Vec::new();
    if rss.key != key || !rss.toeplitz || rss.table.iter().zip(0..).any(|(&queue, index)| queue != index % queues) {
        let key = key.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":");
        let function = if rss.toeplitz { "" } else { " hfunc toeplitz" };
        commands.push(format!("ethtool -X {name} equal {queues}{function} hkey {key}"));
    }
    commands.extend(asymmetric_types.iter().map(|kind| format!("ethtool -N {name} rx-flow-hash {kind} sd")));
    if commands.is_empty() {
        return report_ok("RSS", "symmetric, on addresses");
    }
    report_warning("RSS", "not symmetric on addresses; records are right, but packets change core").with_fixes(commands)
}

/// Checks only the binding: the kernel's tools cannot inspect a DPDK device.
pub fn check_dpdk_device(device: &str) -> Vec<Finding> {
    let Some(directory) = find_pci_directory(device) else {
        return vec![
            match Interface::find_by_name(device).map(|interface| Ethtool::new(&interface.name).read_driver()) {
                Ok(Ok(driver)) if !driver.bus.is_empty() => {
                    report_failure("device", format!("DPDK knows it as {}", driver.bus))
                }
                _ if tapline_capture::live::is_virtual_device(device) => report_ok("device", "virtual"),
                _ => report_failure("device", "neither a PCI address, such as 0000:01:00.0, nor a virtual device")
                    .with_fix("lspci -D"),
            },
        ];
    };
    let driver = fs::read_link(directory.join("driver")).ok();
    let driver = driver.as_ref().and_then(|path| path.file_name()?.to_str()).unwrap_or("no driver");
    // Mellanox's cards stay with their kernel driver.
    vec![if ["vfio-pci", "uio_pci_generic", "igb_uio", "mlx4_core", "mlx5_core"].contains(&driver) {
        report_ok("device", format!("bound to {driver}"))
    } else {
        let address = quote_shell_word(&directory.file_name().unwrap_or_default().to_string_lossy());
        report_failure("device", format!("bound to {driver}"))
            .with_fix(format!("modprobe vfio-pci && dpdk-devbind.py --bind vfio-pci {address}"))
    }]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pause_check_warns_only_if_the_nic_sends_pause_frames() {
        let list_commands = |sends_pause_frames, is_negotiated| {
            evaluate_pause_settings("eth1", Some(PauseSettings { sends_pause_frames, is_negotiated })).commands
        };
        assert!(list_commands(false, true).is_empty());
        assert_eq!(list_commands(true, false), ["ethtool -A eth1 rx off tx off"]);
        assert_eq!(list_commands(true, true), ["ethtool -A eth1 autoneg off rx off tx off"]);
    }

    #[test]
    fn rss_check_suggests_only_the_missing_commands() {
        let build_tuned =
            || Rss { key: vec![0x6d, 0x5a, 0x6d, 0x5a], table: vec![0, 1, 2, 0, 1, 2, 0, 1], toeplitz: true };
        assert!(evaluate_rss("eth1", &build_tuned(), &[], 3).commands.is_empty());
        assert_eq!(
            evaluate_rss("eth1", &build_tuned(), &["udp6"], 3).commands,
            ["ethtool -N eth1 rx-flow-hash udp6 sd"]
        );
        assert_eq!(evaluate_rss("eth1", &build_tuned(), &[], 2).commands, ["ethtool -X eth1 equal 2 hkey 6d:5a:6d:5a"]);
        let random = Rss { key: vec![1, 2], toeplitz: false, ..build_tuned() };
        assert_eq!(
            evaluate_rss("eth1", &random, &[], 3).commands,
            ["ethtool -X eth1 equal 3 hfunc toeplitz hkey 6d:5a"]
        );
    }
}
