//! Turns NAT events into sessions. A session is one mapping: outside ports that follow an inside address.

use std::net::IpAddr;

use compact_str::{CompactString, format_compact};
use foldhash::HashMap;
use md5::{Digest, Md5};
use smallvec::SmallVec;
use tapline_net::Transport;
use tapline_record::Timestamp;

use super::event::{Action, NatEvent, OutsidePorts, Scope};
use crate::assignment::PortRange;
use crate::binding::digest_remote_end;
use crate::policy::Source;
use crate::signalling::protocol::Context;
use crate::update::{Event, NasName, SenderRole, SessionUpdate};
use crate::{AddressAssignment, AddressClass, Attribute, Identity, Outcome};

/// A block of scattered ports is bound port by port, in sessions of this many.
const SCATTERED_PORTS_PER_SESSION: usize = 64;
/// The counts of at least this many, and at most twice as many, of the latest shared mappings are kept.
const COUNTS_PER_GENERATION: usize = 1 << 21;

/// Identifies a mapping in every process, and so is unseeded.
type MappingId = u64;

/// For each mapping that has several connections, how many it has besides the first.
#[derive(Default)]
struct ConnectionCounts {
    current: HashMap<MappingId, u32>,
    previous: HashMap<MappingId, u32>,
}

impl ConnectionCounts {
    fn take_count(&mut self, id: MappingId) -> u32 {
        self.current.remove(&id).or_else(|| self.previous.remove(&id)).unwrap_or(0)
    }

    fn set_count(&mut self, id: MappingId, count: u32) {
        if self.current.len() >= COUNTS_PER_GENERATION {
            self.previous = std::mem::take(&mut self.current);
        }
        if count != 0 {
            self.current.insert(id, count);
        }
    }
}

fn compute_mapping_id(event: &NatEvent, first_port: u16) -> MappingId {
    let inside = match event.inside {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    let parts = [&inside.octets()[..], &event.outside.octets(), &first_port.to_be_bytes(), &[event.protocol]];
    let digest: [u8; 16] = parts.iter().fold(Md5::new(), Digest::chain_update).finalize().into();
    (u128::from_be_bytes(digest) >> 64) as u64
}

#[derive(Default)]
pub(super) struct Mappings {
    connection_counts: ConnectionCounts,
}

impl Mappings {
    pub fn apply_event(&mut self, event: &NatEvent, nat: IpAddr, arrival: Timestamp, context: &mut Context) -> Outcome {
        let (OutsidePorts { first, last, step }, protocol) = (event.ports, event.protocol);
        if protocol != 0 && Transport::from_protocol(protocol).is_none() {
            // Records have no ICMP identifier to look up.
            return Outcome::Irrelevant;
        }
        let mut apply = |ranges: &[PortRange]| self.apply_to_mapping(event, ranges, nat, arrival, context);
        if step == 1 {
            return apply(&[PortRange { first, last, protocol }]);
        }
        let ports = (first..=last).step_by(step.into());
        let ranges: Vec<_> = ports.map(|port| PortRange { first: port, last: port, protocol }).collect();
        ranges.chunks(SCATTERED_PORTS_PER_SESSION).map(apply).min().unwrap_or(Outcome::Malformed)
    }

    fn apply_to_mapping(
        &mut self,
        event: &NatEvent,
        ranges: &[PortRange],
        nat: IpAddr,
        arrival: Timestamp,
        context: &mut Context,
    ) -> Outcome {
        let inside = AddressAssignment::new(AddressClass::Address, event.inside.into());
        let blocks = ranges.iter().map(|&ports| AddressAssignment::from_port_block(event.outside, ports));
        let Some(assignments) = std::iter::once(inside).chain(blocks).collect::<Option<SmallVec<_, 3>>>() else {
            return Outcome::Malformed;
        };
        let (source, remote) = match event.scope {
            Scope::Exclusive => (super::SOURCE, None),
            Scope::Connection(remote) => (Source::NAT_CONNECTION, remote),
        };
        let id = compute_mapping_id(event, ranges[0].first);
        let session_id: CompactString = format_compact!("{id:016x}");
        let nas = NasName { source, address: Some(nat), identifier: None };
        let is_open = context.table.is_open(&nas, &session_id, event.time);
        if source == Source::NAT_CONNECTION {
            if !is_open && !context.table.has_spare_capacity() {
                return Outcome::TableFull;
            }
            let other_count = self.connection_counts.take_count(id);
            match event.action {
                _ if !is_open => {}
                Action::Create => self.connection_counts.set_count(id, other_count.saturating_add(1)),
                Action::Refresh => self.connection_counts.set_count(id, other_count),
                Action::Delete if other_count == 0 => {}
                Action::Delete => {
                    self.connection_counts.set_count(id, other_count - 1);
                    return Outcome::Applied;
                }
            }
        }
        let outcome = context.apply_update(&SessionUpdate {
            event: match event.action {
                Action::Delete => Event::Stop,
                _ if is_open => Event::Interim,
                _ => Event::Start,
            },
            time: event.time,
            arrival,
            fingerprint: (event.time.micros() / 1000) as u16 | 1,
            nas,
            role: SenderRole::Translator,
            identity: Identity::default().with(Attribute::SessionId, Some(session_id)),
            assignments,
            access_link: remote.as_ref().map(digest_remote_end),
            ..SessionUpdate::default()
        });
        match (outcome, event.scope) {
            // A further connection changes only the count.
            (Outcome::Repeated, Scope::Connection(_)) if is_open => Outcome::Applied,
            _ => outcome,
        }
    }
}
