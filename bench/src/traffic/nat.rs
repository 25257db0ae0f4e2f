//! Three carrier-grade NATs, which log each subscriber's port block in IPFIX, NetFlow v9 and syslog.

use std::net::{Ipv4Addr, SocketAddr};

use tapline_record::{Record, RecordType};

use super::recorder::{FlowCounters, Recorder, create_record};
use crate::Udp;
use crate::message::nat::{self, DataRecord, Exporter, Format};

const OUTSIDE_POOL: Ipv4Addr = Ipv4Addr::new(198, 19, 128, 1);
const COLLECTOR: Ipv4Addr = Ipv4Addr::new(172, 21, 0, 2);
const NETFLOW_PORT: u16 = 2055;
const BLOCK_SIZE: u16 = 1024;
/// The ports below 1,024 are not allocated.
const BLOCKS_PER_ADDRESS: usize = 63;
const NAT_COUNT: usize = 3;

/// Returns the outside address and first port of the subscriber at `index`.
fn locate_block(index: usize) -> (Ipv4Addr, u16) {
    let address = Ipv4Addr::from_bits(OUTSIDE_POOL.to_bits() + (index / BLOCKS_PER_ADDRESS) as u32);
    (address, (index % BLOCKS_PER_ADDRESS + 1) as u16 * BLOCK_SIZE)
}

/// Returns the outside address and port of a subscriber's connection.
pub(super) fn translate_connection(index: usize, connection_number: u32) -> (Ipv4Addr, u16) {
    let (address, first_port) = locate_block(index);
    (address, first_port + connection_number as u16 % BLOCK_SIZE)
}

pub(super) struct Nats {
    exporters: [Exporter; 2],
    message_count: u32,
}

impl Nats {
    pub fn new() -> Self {
        Self { exporters: [Exporter::new(Format::Ipfix, 1), Exporter::new(Format::NetflowV9, 2)], message_count: 0 }
    }

    /// Logs the allocation or release of the block of the subscriber at `index`.
    pub fn send_event(
        &mut self,
        index: usize,
        inside: Ipv4Addr,
        account: &str,
        is_release: bool,
        recorder: &mut Recorder,
    ) {
        // An event's time has no finer resolution.
        recorder.advance_to_millisecond();
        let (millis, (outside, first_port)) = (recorder.now().micros() / 1000, locate_block(index));
        let (last_port, nat_index) = (first_port + (BLOCK_SIZE - 1), index % NAT_COUNT);
        let (port, message) = match self.exporters.get_mut(nat_index) {
            Some(exporter) => {
                let nat_event = if is_release { nat::PORT_BLOCK_DEALLOCATION } else { nat::PORT_BLOCK_ALLOCATION };
                let records =
                    [DataRecord::new(nat_event, millis, inside.into(), outside).with_block(first_port, last_port)];
                let message = exporter.export((millis / 1000) as u32, Some(&records[0]), &records);
                ([nat::IPFIX_PORT, NETFLOW_PORT][nat_index], message)
            }
            None => (nat::SYSLOG_PORT, nat::format_block_syslog(is_release, inside, outside, [first_port, last_port])),
        };
        let event = Some(if is_release { "stop" } else { "start" });
        recorder.expect(&Record {
            event,
            subscriber: Some(account),
            ..Record::new(RecordType::Session, recorder.now())
        });

        self.message_count += 1;
        let source =
            SocketAddr::from(([172, 22, 0, 1 + nat_index as u8], 20_000 + (self.message_count % 40_000) as u16));
        let ends = [source, (COLLECTOR, port).into()];
        let flow = || Record { protocol: Some("udp"), ..create_record(RecordType::Flow, ends) };
        let mut counters = FlowCounters::default();
        recorder.capture(Udp::new(ends[0], ends[1]).client(&message), &[], &mut counters, flow);
        recorder.flush_flow(&mut counters, flow);
    }
}
