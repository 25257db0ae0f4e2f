//! DPDK: the system's libraries drive the NIC, and one worker reads each of its queues.
//!
//! No program classifies packets before they are queued, so signalling has no ring of its own, and every drop is
//! reported as a possible loss of signalling.

mod device;
mod ring;

use std::ffi::{CString, c_int};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, io};

use super::config::{Config, is_virtual_device};
use super::drops::{DropCause, DropCounts};
use super::port::{LinkState, Port, PortControl, PortDrops};
use super::ring::Ring;
use crate::error::Error;
use device::{
    Device, PortSettings, tapline_find_port, tapline_has_link, tapline_init, tapline_read_drops, tapline_start_port,
};
use ring::DpdkRing;

const DEFAULT_RING_SIZE: u32 = 4096;

struct DpdkControl {
    device: Arc<Device>,
    initial_drops: DropCounts,
    /// The driver's counters at the last reading.
    drops: DropCounts,
}

/// Converts a negative `errno` to an error.
fn check_status(status: c_int, action: String, remedy: &'static str) -> Result<(), Error> {
    if status >= 0 { Ok(()) } else { Err(Error::Dpdk { action, cause: io::Error::from_raw_os_error(-status), remedy }) }
}

fn to_c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}

pub(super) fn open_ports(config: &Config) -> Result<Vec<Port>, Error> {
    let memory_info = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let has_huge_pages = memory_info.lines().any(|line| line.starts_with("HugePages_Free:") && !line.ends_with(" 0"));
    let arguments = build_eal_arguments(config, has_huge_pages);
    // DPDK pins the thread that initialises it, and may retain the arguments.
    let initialize = move || {
        let pointers = arguments.iter().map(|argument| to_c_string(argument).into_raw()).collect::<Vec<_>>().leak();
        // SAFETY: the strings and their array are never freed.
        unsafe { tapline_init(pointers.len() as c_int, pointers.as_mut_ptr()) }
    };
    let status = std::thread::spawn(initialize).join().unwrap_or(-libc::EINVAL);
    check_status(status, "start".into(), "its messages above give the cause; a PCI device needs root and huge pages")?;
    config.interfaces.iter().enumerate().map(|(index, device)| open_port(device, index, config)).collect()
}

/// Returns defaults for the options that the user did not set, followed by the user's arguments.
fn build_eal_arguments(config: &Config, has_huge_pages: bool) -> Vec<String> {
    let has_any_option = |options: &[&str]| {
        config.eal_arguments.iter().any(|argument| options.iter().any(|option| argument.starts_with(option)))
    };
    let are_all_virtual = config.interfaces.iter().all(|device| is_virtual_device(device));
    let mut arguments = vec!["tapline".to_string(), "--no-telemetry".into(), "--log-level=lib.eal:warning".into()];
    if !has_any_option(&["-l", "-c", "--lcores"]) {
        let cpu = core_affinity::get_core_ids().and_then(|cores| Some(cores.first()?.id)).unwrap_or(0);
        arguments.push(format!("--lcores=0@{cpu}"));
    }
    if are_all_virtual && !has_any_option(&["-a", "--allow"]) {
        arguments.push("--no-pci".into());
    }
    if !has_any_option(&["--no-huge", "--in-memory", "--file-prefix", "--huge-dir", "--proc-type", "--legacy-mem"]) {
        if are_all_virtual && !has_huge_pages {
            arguments.extend(["--no-huge", "--no-shconf", "-m", "2048"].map(String::from));
        } else {
            arguments.push("--in-memory".into());
        }
    }
    for device in &config.interfaces {
        arguments.push(format!("--{}={device}", if is_virtual_device(device) { "vdev" } else { "allow" }));
    }
    arguments.extend(config.eal_arguments.iter().cloned());
    arguments
}

fn open_port(device: &str, port_index: usize, config: &Config) -> Result<Port, Error> {
    let name = device.split(',').next().unwrap_or(device);
    let mut settings = PortSettings {
        queue_count: config.queue_count.unwrap_or(config.worker_count as u32),
        ring_size: config.ring_size.unwrap_or(DEFAULT_RING_SIZE),
        mtu_error: 0,
        id: 0,
        rss_key_unit: tapline_ebpf::RSS_KEY_UNIT,
        is_queue_count_fixed: config.queue_count.is_some(),
        is_virtual: is_virtual_device(device),
        has_symmetric_rss: false,
    };
    // SAFETY: the environment is initialised, and the name outlives the call.
    let status = unsafe { tapline_find_port(to_c_string(name).as_ptr(), &mut settings.id) };
    let remedy = "give a full PCI address such as 0000:01:00.0, bound with `dpdk-devbind.py --bind vfio-pci`";
    check_status(status, format!("find the port {name}"), remedy)?;
    let device = Arc::new(Device { id: settings.id, is_detached: AtomicBool::new(false) });
    // SAFETY: the port exists, and no ring reads it yet.
    let status = unsafe { tapline_start_port(&mut settings) };
    let remedy = "try more huge pages, fewer --queues or a smaller --ring-size";
    check_status(status, format!("start the port {name}"), remedy)?;

    if ![0, -libc::ENOTSUP].contains(&settings.mtu_error) {
        let cause = io::Error::from_raw_os_error(-settings.mtu_error);
        tracing::warn!("cannot raise the MTU of {name}: {cause}; it may discard tunnelled and jumbo frames");
    }

    let PortSettings { queue_count, ring_size, has_symmetric_rss, .. } = settings;
    // Without RSS a queue's index is unrelated to its packets' owner, so the ports are distributed over the workers.
    let first_worker = if has_symmetric_rss { 0 } else { port_index * queue_count as usize };
    let bulk_rings = (0..queue_count as u16).map(|queue| {
        let ring: Box<dyn Ring> = Box::new(DpdkRing::new(Arc::clone(&device), queue, ring_size));
        ((first_worker + usize::from(queue)) % config.worker_count, ring)
    });
    let bulk_rings = bulk_rings.collect();
    let mut control =
        Box::new(DpdkControl { device, initial_drops: DropCounts::default(), drops: DropCounts::default() });
    control.initial_drops = control.read_drops().by_cause;
    let plural = if queue_count == 1 { "" } else { "s" };
    let description =
        format!("DPDK, {queue_count} queue{plural}{}", if has_symmetric_rss { ", symmetric RSS" } else { "" });
    Ok(Port { name: name.into(), description, control, bulk_rings, signalling_rings: Vec::new(), shunt_table: None })
}

impl PortControl for DpdkControl {
    /// Stopping the port would discard its queued packets, so each ring instead reads at most its size and then ends.
    fn detach(&mut self) {
        self.read_drops();
        self.device.is_detached.store(true, Relaxed);
    }

    fn read_drops(&mut self) -> PortDrops {
        let (mut missed_count, mut error_count) = (0, 0);
        // SAFETY: the port is open.
        let status = unsafe { tapline_read_drops(self.device.id, &mut missed_count, &mut error_count) };
        if status == 0 && !self.device.is_detached.load(Relaxed) {
            self.drops[DropCause::NicMissed] = missed_count;
            self.drops[DropCause::NicError] = error_count;
        }
        PortDrops::unclassified(self.drops - self.initial_drops)
    }

    fn read_link_state(&mut self) -> Result<LinkState, Error> {
        // SAFETY: the port is open.
        Ok(LinkState { is_up: unsafe { tapline_has_link(self.device.id) }, change_count: 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::live::config::Driver;

    fn build_command_line(device: &str, user_arguments: &str) -> String {
        let eal_arguments = user_arguments.split_whitespace().map(String::from).collect();
        let config = Config { eal_arguments, ..Config::new(vec![device.into()], Driver::Dpdk, 1) };
        build_eal_arguments(&config, false)[3..].join(" ")
    }

    #[test]
    fn only_named_devices_are_probed_and_user_arguments_override_defaults() {
        assert_eq!(build_command_line("0000:01:00.0", "-l 3"), "--in-memory --allow=0000:01:00.0 -l 3");
        let command_line = build_command_line("net_null0,size=64", "-l 0 --no-huge");
        assert_eq!(command_line, "--no-pci --vdev=net_null0,size=64 -l 0 --no-huge");
    }
}
