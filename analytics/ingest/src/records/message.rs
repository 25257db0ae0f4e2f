//! A probe's Kafka messages. Their ids reveal repeated and missing messages.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::{Result, ensure};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use tapline_analytics_store::time::{self, TimeRange, TimeRangeSet};
use tapline_analytics_store::{Conflict, Snapshot, Transaction};
use tapline_kafka::{HeaderError, MessageHeaders, MessageId, SequenceSet};
use tapline_record::{Format, detect_format, parse_frame_length};

use super::RecordDecoder;
use super::retired_streams::{SEQUENCE_PREFIX, TIMES_PREFIX, mark_active, remove_retired_streams};
use crate::dedup::{Origin, Segment};
use crate::kafka::MessageHandler;
use crate::{WriteBatch, loss};

type SequenceRanges = Vec<Range<u64>>;

fn format_sequence_key(stream: u64) -> String {
    format!("{SEQUENCE_PREFIX}{stream:016x}")
}

fn format_times_key(stream: u64) -> String {
    format!("{TIMES_PREFIX}{stream:016x}")
}

/// Returns `None` for a stream of a probe that sets neither flag.
fn get_origin(stream: u64) -> Option<Origin> {
    if stream & MessageId::LIVE_FLAG != 0 {
        return Some(Origin::LIVE_CAPTURE);
    }
    // The streams of one run differ only in their low byte.
    (stream & MessageId::REPLAY_FLAG != 0).then_some(Origin(stream | 0xff))
}

/// A stream that has messages in the next commit.
struct StreamState {
    stored_ranges: SequenceRanges,
    /// The record times of messages, by sequence number. Only those at the ends of a range are stored.
    message_times: BTreeMap<u64, TimeRange>,
}

impl StreamState {
    /// Returns the minutes that the messages missing before and between `ranges` may cover.
    fn estimate_loss(&self, ranges: &[Range<u64>]) -> TimeRangeSet {
        let (mut loss, mut before) = (TimeRangeSet::default(), None);
        for range in ranges {
            let mut times = self.message_times.range(range.clone()).map(|(_, &times)| times);
            let first = times.next();
            if range.start > 0 {
                loss.extend(loss::estimate_gap(before, first).iter());
            }
            before = times.next_back().or(first).or(before);
        }
        loss
    }

    /// Returns the times of the first and the last message of each of `ranges` that has valid records.
    fn list_boundary_times(&self, ranges: &[Range<u64>]) -> Vec<(u64, TimeRange)> {
        let boundaries = ranges.iter().flat_map(|range| {
            let mut messages = self.message_times.range(range.clone());
            [messages.next(), messages.next_back()]
        });
        boundaries.flatten().map(|(&sequence, &times)| (sequence, times)).collect()
    }
}

#[derive(Default)]
pub struct RecordMessageHandler {
    decoder: RecordDecoder,
    streams: HashMap<u64, StreamState>,
    received: SequenceSet,
}

impl RecordMessageHandler {
    /// Returns false if `id` was received before.
    fn insert_id(&mut self, snapshot: &Snapshot, id: MessageId) -> Result<bool> {
        if let Entry::Vacant(entry) = self.streams.entry(id.stream) {
            let stored_ranges: SequenceRanges =
                snapshot.get_marker(&format_sequence_key(id.stream))?.unwrap_or_default();
            let times: Vec<(u64, TimeRange)> = snapshot.get_marker(&format_times_key(id.stream))?.unwrap_or_default();
            self.received.extend(stored_ranges.iter().map(|range| (id.stream, range.clone())));
            entry.insert(StreamState { stored_ranges, message_times: times.into_iter().collect() });
        }
        Ok(self.received.insert(id))
    }

    fn decode_payload(&mut self, format: Format, mut payload: &[u8], source_id: u64, origin: Option<Origin>) {
        let initial_row_count = self.decoder.batch.row_count;
        while !payload.is_empty() {
            let frame_length = if format == Format::Protobuf { parse_frame_length(payload).ok() } else { None };
            let record;
            (record, payload) = payload.split_at(frame_length.unwrap_or(usize::MAX).min(payload.len()));
            self.decoder.add_record(format, record, "", 0);
        }
        let batch = &mut self.decoder.batch;
        let row_count = batch.row_count - initial_row_count;
        batch.segments.push(Segment { source_id, origin, is_imported: false, row_count });
    }
}

impl MessageHandler for RecordMessageHandler {
    fn is_idempotent(&self) -> bool {
        true
    }

    fn add_message(&mut self, snapshot: &Snapshot, _: &str, message: &BorrowedMessage<'_>) -> Result<()> {
        let payload = message.payload().unwrap_or_default();
        match MessageHeaders::from_message(message) {
            Ok(MessageHeaders { format, id }) => {
                if self.insert_id(snapshot, id)? {
                    self.decode_payload(format, payload, id.stream, get_origin(id.stream));
                    if let (Some(stream), Some(times)) =
                        (self.streams.get_mut(&id.stream), self.decoder.batch.time_range)
                    {
                        stream.message_times.insert(id.sequence, times);
                    }
                }
            }
            // Another producer's message has no id, so it is a source of its own.
            Err(HeaderError::Missing(_)) => {
                self.decode_payload(detect_format(payload), payload, fastrand::u64(..), None)
            }
            Err(error) => self.decoder.add_reject(error.to_string(), payload, "", 0),
        }
        Ok(())
    }

    fn get_batch(&mut self) -> &mut WriteBatch {
        &mut self.decoder.batch
    }

    fn take_batch(&mut self) -> WriteBatch {
        self.decoder.take_batch()
    }

    fn prepare_commit(&self, latest: &Snapshot, transaction: &mut Transaction) -> Result<()> {
        let mut ranges_by_stream = BTreeMap::<u64, SequenceRanges>::new();
        self.received.ranges().for_each(|(stream, range)| ranges_by_stream.entry(stream).or_default().push(range));
        for (stream, ranges) in ranges_by_stream {
            let (state, key) = (&self.streams[&stream], format_sequence_key(stream));
            ensure!(latest.get_marker::<SequenceRanges>(&key)?.unwrap_or_default() == state.stored_ranges, Conflict);
            // The loss is cleared when the probe's spool fills the gap.
            loss::replace_loss(latest, transaction, &format!("sequence/{stream:016x}"), &state.estimate_loss(&ranges))?;
            transaction.set_marker(format_times_key(stream), state.list_boundary_times(&ranges));
            transaction.set_marker(key, ranges);
            mark_active(latest, transaction, stream)?;
        }
        if self.streams.values().any(|state| state.stored_ranges.is_empty()) {
            remove_retired_streams(latest, transaction, time::now())?;
        }
        Ok(())
    }

    fn finish_commit(&mut self) -> Result<()> {
        (self.streams, self.received) = Default::default();
        Ok(())
    }

    fn reset(&mut self) {
        *self = Self::default();
    }
}
