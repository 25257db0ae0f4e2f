//! The `session` record of each start, update and stop.

use tapline_record::{List, Record, RecordType, Timestamp};

use super::store::Slot;
use super::{RecordSink, SessionTable};
use crate::Attribute;
use crate::assignment::Lease;
use crate::update::EndReason;

pub(super) enum SessionEvent<'a> {
    Start,
    Update,
    /// With the source's own cause.
    Stop(EndReason, Option<&'a str>),
}

impl SessionTable {
    pub(super) fn emit_record(&mut self, slot: Slot, event: SessionEvent, time: Timestamp, sink: RecordSink) {
        self.emit_with_leases(slot, &self.store[slot].leases.unpack(), event, time, sink);
    }

    /// The same, for a caller that has unpacked the session's leases.
    pub(super) fn emit_with_leases(
        &mut self,
        slot: Slot,
        leases: &[Lease],
        event: SessionEvent,
        time: Timestamp,
        sink: RecordSink,
    ) {
        let Some(sink) = sink else { return };
        let session = &self.store[slot];
        let addresses = || leases.iter().filter(|lease| !lease.assignment.is_tunnel());
        let are_all_displaced = addresses().all(|lease| lease.is_displaced);
        let (snapshot, mut first) = (&session.snapshot, None);
        self.address_text.clear();
        for Lease { assignment, .. } in addresses().filter(|lease| are_all_displaced || !lease.is_displaced) {
            match first {
                None => first = Some(assignment),
                Some(_) => self.address_text.push('\n'),
            }
            assignment.append_to(&mut self.address_text);
        }
        // A translator's session carries the identities of the session that has its inside address.
        let inside_address = snapshot.inside_address();
        let reader = inside_address.map(|_| self.bindings.create_reader());
        let view = reader.as_ref().map(|reader| reader.view());
        let mut record = Record::new(RecordType::Session, time);
        match view.as_ref().zip(inside_address) {
            Some((view, address)) => {
                view.find_session(address, time).into_iter().for_each(|inside| inside.fill_record(&mut record))
            }
            None => snapshot.fill_record(&mut record),
        }
        record.nas = Some(&*snapshot.nas().label).filter(|label| !label.is_empty());
        (record.event, record.end_reason, record.terminate_cause) = match event {
            SessionEvent::Start => (Some("start"), None, None),
            SessionEvent::Update => (Some("update"), None, None),
            SessionEvent::Stop(reason, cause) => (Some("stop"), Some(reason.name()), cause),
        };
        record.protocol = inside_address.and(first).and_then(|assignment| assignment.ports.get_protocol_name());
        record.session_id = Some(snapshot.session_id());
        record.source = Some(snapshot.nas().source.0.name);
        record.mac = snapshot.get_attribute(Attribute::Mac);
        record.circuit_id = snapshot.get_attribute(Attribute::CircuitId);
        record.remote_id = snapshot.get_attribute(Attribute::RemoteId);
        record.nas_port_id = snapshot.get_attribute(Attribute::NasPortId);
        record.apn = Some(&snapshot.pool().name).filter(|pool| pool.is_address_space).map(|pool| pool.name.as_str());
        record.client_ip =
            inside_address.filter(|address| !address.is_unspecified()).or(first.map(|assignment| assignment.address));
        record.addresses = first.map(|_| List::from_lines(&self.address_text));
        [record.octets_up, record.octets_down] = session.octets();
        sink(&record);
    }
}
