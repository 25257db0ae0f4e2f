//! A [`Report`] as the summary at exit, and as the JSON of `--report`.

use serde_json::{Map, Value, json};
use tapline_exporter::Totals;
use tapline_subscriber::Counts;

use super::report::{NamedCount, Report, list_by_name};

impl Report {
    pub fn format_summary(&self) -> String {
        let Totals { delivered, spooled, lost, drained, .. } = self.export;
        let mut lines = vec![
            format!(
                "packets: {} received = {} processed + {} shunted + {} dropped{}",
                self.packets_received(),
                self.packets_processed(),
                self.packets_shunted(),
                self.packets_dropped(),
                format_breakdown(self.packets_dropped_by_cause())
            ),
            format!(
                "records: {} made = {} filtered + {delivered} delivered + {spooled} spooled + {} lost{}",
                self.records_made(),
                self.records_filtered(),
                lost.total(),
                format_breakdown(list_by_name(lost))
            ),
        ];
        if self.records_made() > 0 {
            let by_type = format_breakdown(self.records_made_by_type());
            let unconfirmed = match self.records.unconfirmed {
                0 => String::new(),
                count => format!(", {count} with an unconfirmed one"),
            };
            lines
                .push(format!("         {} with a subscriber{unconfirmed}; by type{by_type}", self.records.attributed));
        }
        if let Some(Totals { accepted, delivered, lost, .. }) = self.ipfix {
            let causes = format_breakdown(list_by_name(lost));
            lines.push(format!(
                "ipfix: {accepted} flow records = {delivered} delivered + {} lost{causes}",
                lost.total()
            ));
        }
        let Counts { open, expired, unconfirmed, .. } = self.sessions;
        let messages = format_breakdown(self.sessions.messages.iter().map(|(outcome, count)| (outcome.name(), count)));
        if open > 0 || !messages.is_empty() {
            let messages = if messages.is_empty() { messages } else { format!("; signalling{messages}") };
            let unconfirmed = format_breakdown([("unconfirmed", unconfirmed)]);
            lines.push(format!("sessions: {open} open{unconfirmed}, {expired} expired{messages}"));
        }
        if drained > 0 {
            lines.push(format!("spool: {drained} records of an earlier run were delivered"));
        }
        if spooled > 0 {
            lines.push(format!("spool: {spooled} records will be sent at the next start"));
        }
        lines.join("\n")
    }

    pub fn to_json(self) -> Value {
        json!({
            "seconds": self.elapsed.as_secs_f64(),
            "packets": {
                "received": self.packets_received(),
                "processed": self.packets_processed(),
                "shunted": self.packets_shunted(),
                "dropped": self.packets_dropped(),
                "dropped_by_cause": build_object(self.packets_dropped_by_cause()),
                "lost": self.packets_lost(),
                "bytes": self.packets.received_bytes,
                "unread": Value::from_iter(self.packets.unread.iter().map(|(kind, count)| (kind.to_string(), count))),
            },
            "records": {
                "made": self.records_made(),
                "filtered": self.records_filtered(),
                "delivered": self.export.delivered,
                "spooled": self.export.spooled,
                "lost": self.export.lost.total(),
                "made_by_type": build_object(self.records_made_by_type()),
                "filtered_by_cause": build_object(self.records_filtered_by_cause()),
                "lost_by_cause": build_object(list_by_name(self.export.lost)),
                "with_subscriber": self.records.attributed,
                "with_unconfirmed_subscriber": self.records.unconfirmed,
            },
            "ipfix": self.ipfix.map(|totals| json!({
                "records": totals.accepted,
                "delivered": totals.delivered,
                "lost": totals.lost.total(),
                "lost_by_cause": build_object(list_by_name(totals.lost)),
            })),
            "flow_bytes": {
                "total": self.records.bytes,
                "with_subscriber": self.records.attributed_bytes,
                "with_unconfirmed_subscriber": self.records.unconfirmed_bytes,
            },
            "spool": {
                "drained": self.export.drained,
                "bytes": self.export.spool_bytes,
                "damaged_bytes": self.export.damaged_bytes,
            },
            "flows": {
                "opened": self.packets.flows_opened,
                "one_way": self.packets.flows_one_way,
                "gaps": self.packets.gaps,
                "tcp_directions": build_object(list_by_name(self.packets.tcp_directions)),
            },
            "limits": build_object(self.limit_hits()),
            "sessions": {
                "open": self.sessions.open,
                "unconfirmed": self.sessions.unconfirmed,
                "expired": self.sessions.expired,
                "gaps": self.sessions.gaps,
                "messages": build_object(self.sessions.messages.iter().map(|(outcome, count)| (outcome.name(), count))),
            },
        })
    }
}

/// Returns the nonzero counts as ` (name count, name count)`, or an empty string if there are none.
pub(super) fn format_breakdown(counts: impl IntoIterator<Item = NamedCount>) -> String {
    let parts: Vec<_> =
        counts.into_iter().filter(|&(_, count)| count > 0).map(|(name, count)| format!("{name} {count}")).collect();
    if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) }
}

fn build_object(counts: impl IntoIterator<Item = NamedCount>) -> Map<String, Value> {
    counts.into_iter().map(|(name, count)| (name.to_owned(), count.into())).collect()
}
