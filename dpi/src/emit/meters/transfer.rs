//! Passes the meters of exported flows to another process, so that a flow still has one record for each minute.

use std::collections::VecDeque;
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use tapline_record::{Record, Timestamp};

use super::{Meters, to_minute};
use crate::emit::flow_counters::FlowCounters;
use crate::emit::meter::{FlowDescription, Meter, MeterOutput, MeterTunnels};
use crate::flow::FlowId;

#[derive(Serialize, Deserialize)]
pub(crate) struct ExportedMeter {
    counters: FlowCounters,
    description: FlowDescription,
    access: MeterTunnels,
    /// The key of its QUIC connection id, and the lengths of the ids that have been seen.
    connection_id: Option<(NonZeroU64, u32)>,
}

/// A serial number relates a flow's export in one process to its import in the other.
#[derive(Default)]
pub(crate) struct MeterTransfer {
    /// The serial of the last flow that this engine exported.
    pub last_serial: u32,
    /// Present during an export. The meters of earlier serials, of an abandoned export, are emitted here.
    pub first_exported_serial: Option<u32>,
    /// When the export began. The other process knows every session that was open then.
    pub export_time: Timestamp,
    pub outgoing: Vec<(u32, ExportedMeter)>,
    incoming: VecDeque<(u32, ExportedMeter)>,
    /// The serial of the last import event that was applied.
    applied_serial: u32,
}

impl Meters {
    /// Moves the meter of a flow that is about to end to `outgoing`, unless the export was abandoned.
    #[cold]
    pub(super) fn export_meter(
        &mut self,
        flow: FlowId,
        serial: u32,
        output: &mut MeterOutput<'_, '_, impl FnMut(&Record<'_>)>,
    ) {
        if self.transfer.first_exported_serial.is_none_or(|first| serial < first) {
            return;
        }
        let export_time = self.transfer.export_time;
        let (meter, access) = self.get_with_tunnels(flow);
        if !meter.counters.is_empty() && meter.counters.first() < export_time {
            let look_up = |time| meter.description.look_up(&access.tunnels, output.view, time);
            // Only this process can attribute counters whose session has ended.
            if !look_up(meter.counters.first()).has_same_sessions(&look_up(export_time)) {
                meter.flush(access, output);
            }
        }
        let Meter { counters, mut description, .. } = std::mem::take(&mut self.meters[flow.index()]);
        let access = self.tunnels.get_mut(flow.index()).map(std::mem::take).unwrap_or_default();
        if let Some(earlier) = self.closed.remove(&flow) {
            description.emit_record(&earlier, &access, output);
        }
        description.name.discard_if_process_specific();
        let connection_id = self.connection_ids.take(flow);
        self.transfer.outgoing.push((serial, ExportedMeter { counters, description, access, connection_id }));
    }

    /// Keeps a meter for its import event. If memory was so short that the event has passed, it gets its own record.
    pub fn receive(
        &mut self,
        serial: u32,
        mut meter: ExportedMeter,
        output: &mut MeterOutput<'_, '_, impl FnMut(&Record<'_>)>,
    ) {
        if serial <= self.transfer.applied_serial {
            meter.description.emit_record(&meter.counters, &meter.access, output);
        } else {
            self.transfer.incoming.push_back((serial, meter));
        }
    }

    /// Replaces the empty meter of a flow that has just opened.
    #[cold]
    pub(super) fn import_meter(
        &mut self,
        flow: FlowId,
        serial: u32,
        output: &mut MeterOutput<'_, '_, impl FnMut(&Record<'_>)>,
    ) {
        self.transfer.applied_serial = serial;
        let Some((_, exported)) = self.transfer.incoming.pop_front_if(|(first, _)| *first == serial) else { return };
        let ExportedMeter { counters, description, connection_id, .. } = exported;
        self.meters[flow.index()] = Meter { counters, description, ..Meter::default() };
        connection_id.into_iter().for_each(|(key, lengths)| self.connection_ids.restore(flow, key, lengths));
        // The sweep of its minute may have passed it.
        if to_minute(counters.first()) < self.minute {
            self.close(flow, output);
        }
    }
}
