//! Turns the data records of a flow export into NAT events (RFC 8158).

use std::time::Duration;

use arrayvec::ArrayVec;
use tapline_net::Endpoint;
use tapline_record::Timestamp;

use super::event::{Action, NatEvent, OutsidePorts, Scope, is_clock_synchronized};
use super::flow_export::ExportClock;
use super::template::{DataRecord, Element};
use crate::Outcome;

/// An export time is rounded down by less than this.
const EXPORT_TIME_RESOLUTION: Duration = Duration::from_secs(1);
/// Some exporters put it in the protocol field of a block for all protocols.
const RESERVED_PROTOCOL: u8 = 255;

impl ExportClock {
    /// Converts a time on the exporter's clock to the probe's. If the clocks differ, only the time's age is used.
    fn convert_time(self, time: Timestamp) -> Timestamp {
        if is_clock_synchronized(self.export_time.max(time), self.arrival) {
            time
        } else {
            self.arrival - (self.export_time + EXPORT_TIME_RESOLUTION).since(time)
        }
    }

    /// Returns the time in the first of these elements that the record has, on the probe's clock.
    fn read_time(self, record: &DataRecord, millis: Element, seconds: Element) -> Option<Timestamp> {
        let from_seconds = || record.get_integer::<u32>(seconds).map(|seconds| u64::from(seconds) * 1000);
        let millis = record.get_integer(millis).or_else(from_seconds).filter(|&millis| millis != 0)?;
        Some(self.convert_time(from_millis(millis)))
    }

    fn read_uptime(self, record: &DataRecord, element: Element) -> Option<Timestamp> {
        let uptime: u32 = record.get_integer(element)?;
        let export_uptime = self.uptime_millis.or_else(|| {
            let boot_time = from_millis(record.get_integer(Element::SystemInitTimeMilliseconds)?);
            Some(self.export_time.since(boot_time).as_millis() as u32)
        })?;
        // The counter wraps around after 49 days.
        let age_millis = export_uptime.wrapping_sub(uptime).cast_signed().max(0).cast_unsigned();
        Some(self.arrival - Duration::from_millis(age_millis.into()))
    }
}

fn from_millis(millis: u64) -> Timestamp {
    Timestamp::from_micros(millis.min(u64::from(u32::MAX) * 1000) * 1000)
}

/// Returns the action of a `natEvent` (RFC 8158 section 4.3), and whether it is about one connection.
fn classify_nat_event(event_type: u8) -> Option<(Action, bool)> {
    match event_type {
        // Translation (historic), NAT44 session, NAT64 session.
        1 | 4 | 6 => Some((Action::Create, true)),
        2 | 5 | 7 => Some((Action::Delete, true)),
        // NAT44 BIB, NAT64 BIB, port block. An address binding (14, 15) names an address that others share.
        8 | 10 | 16 => Some((Action::Create, false)),
        9 | 11 | 17 => Some((Action::Delete, false)),
        _ => None,
    }
}

fn classify_firewall_event(event_type: u8) -> Option<(Action, bool)> {
    match event_type {
        1 => Some((Action::Create, true)),
        2 => Some((Action::Delete, true)),
        5 => Some((Action::Refresh, true)),
        _ => None,
    }
}

fn read_port_block(record: &DataRecord, first: u16) -> Option<OutsidePorts> {
    let get_nonzero = |element| record.get_integer::<u16>(element).filter(|&value| value != 0);
    let step = get_nonzero(Element::PortRangeStepSize).unwrap_or(1);
    match get_nonzero(Element::PortRangeEnd) {
        Some(last) => OutsidePorts::from_range(first, last).map(|ports| OutsidePorts { step, ..ports }),
        None => OutsidePorts::from_count(first, get_nonzero(Element::PortRangeNumPorts)?, step),
    }
}

fn read_remote_end(record: &DataRecord) -> Option<Endpoint> {
    let get_port = |element| record.get_integer::<u16>(element).filter(|&port| port != 0);
    let address = record.get_ipv4(Element::PostNatDestinationIpv4Address);
    let port = get_port(Element::PostNaptDestinationTransportPort).or(get_port(Element::DestinationTransportPort));
    Some(Endpoint { ip: address.or(record.get_ipv4(Element::DestinationIpv4Address))?.into(), port: Some(port?) })
}

/// Returns the record's event or, for the record of a finished flow, the creation and deletion of its mapping.
pub(super) fn parse_events(record: &DataRecord, clock: ExportClock) -> Result<ArrayVec<NatEvent, 2>, Outcome> {
    let get_event_type = |element| record.get_integer::<u8>(element).filter(|&event_type| event_type != 0);
    let event_type = get_event_type(Element::NatEvent)
        .map(classify_nat_event)
        .or_else(|| get_event_type(Element::FirewallEvent).map(classify_firewall_event));
    let (action, is_connection) = event_type.unwrap_or(Some((Action::Create, true))).ok_or(Outcome::Irrelevant)?;
    let outside = record.get_ipv4(Element::PostNatSourceIpv4Address).ok_or(Outcome::Irrelevant)?;
    let inside = record.get_inside_address().ok_or(Outcome::Malformed)?;
    let get_port = |element| record.get_integer::<u16>(element).filter(|&port| port != 0);
    let (ports, scope) = match (get_port(Element::PortRangeStart), get_port(Element::PostNaptSourceTransportPort)) {
        _ if inside == outside => return Err(Outcome::Irrelevant),
        (Some(first), None) => (read_port_block(record, first), Scope::Exclusive),
        (Some(first), _) if !is_connection => (read_port_block(record, first), Scope::Exclusive),
        (_, Some(port)) if is_connection => {
            (OutsidePorts::from_range(port, port), Scope::Connection(read_remote_end(record)))
        }
        (_, Some(port)) => (OutsidePorts::from_range(port, port), Scope::Exclusive),
        // The NAT need not have preserved the inside port, and other subscribers share the address.
        (None, None) => return Err(Outcome::Irrelevant),
    };
    let protocol = record.get_integer(Element::ProtocolIdentifier).filter(|&it| it != RESERVED_PROTOCOL).unwrap_or(0);
    let create_event = |action, time: Timestamp| {
        Ok(NatEvent { action, time, inside, outside, ports: ports.ok_or(Outcome::Malformed)?, protocol, scope })
    };
    let read_start = || {
        let start = clock.read_time(record, Element::FlowStartMilliseconds, Element::FlowStartSeconds);
        start.or_else(|| clock.read_uptime(record, Element::FlowStartSysUpTime))
    };
    let read_end = || {
        let end = clock.read_time(record, Element::FlowEndMilliseconds, Element::FlowEndSeconds);
        end.or_else(|| clock.read_uptime(record, Element::FlowEndSysUpTime))
    };
    if event_type.is_none() {
        let (start, end) = read_start().zip(read_end()).ok_or(Outcome::Irrelevant)?;
        // A binding excludes its end, which is the time of the flow's last packet.
        let end = end.max(start) + EXPORT_TIME_RESOLUTION;
        return Ok([create_event(Action::Create, start)?, create_event(Action::Delete, end.min(clock.arrival))?].into());
    }
    let time = clock.read_time(record, Element::ObservationTimeMilliseconds, Element::ObservationTimeSeconds);
    let time = time.or_else(|| if action == Action::Create { read_start() } else { None });
    Ok(ArrayVec::from_iter([create_event(action, time.unwrap_or(clock.arrival))?]))
}
