//! The read state of one assigned partition, including recovery from a rewritten log.
//!
//! If the last stored message is no longer at its offset, the log was truncated or the topic was recreated. The
//! partition is then rescanned from its start: a message is new from the first one timestamped after all stored ones.

use std::time::{Duration, Instant};

use super::position::Position;

const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a partition counts as caught up after the consumer last reached its end.
const CAUGHT_UP_DURATION: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub struct MessageMetadata {
    pub offset: i64,
    /// In milliseconds.
    pub timestamp: Option<i64>,
    pub payload_bytes: usize,
}

#[derive(Debug, PartialEq)]
pub enum MessageAction {
    Read,
    /// Read the message, which follows missing offsets from `expected_offset` on.
    ReadAfterGap {
        expected_offset: i64,
    },
    /// The message is the last stored one.
    Skip,
    /// Seek to the start of the partition.
    Rewind,
    /// The rescan has found a message that, by its offset and timestamp, is already stored.
    Reread,
}

pub struct Partition {
    /// `TOPIC/PARTITION`.
    pub name: String,
    pub marker_key: String,
    pub stored: Position,
    pub current: Position,
    /// Whether the log start offset has been checked since the last message.
    pub is_log_start_checked: bool,
    has_received_message: bool,
    /// During a rescan, the number of stored messages found.
    reread_count: Option<u64>,
    /// When the consumer last reached the end, and whether no message has arrived since.
    last_end_time: Option<Instant>,
    is_at_end: bool,
}

impl Partition {
    pub fn new(name: String, marker_key: String, stored: Position) -> Self {
        Self {
            name,
            marker_key,
            stored,
            current: stored,
            is_log_start_checked: false,
            has_received_message: false,
            reread_count: None,
            last_end_time: None,
            is_at_end: false,
        }
    }

    pub fn mark_end(&mut self) {
        if !std::mem::replace(&mut self.is_at_end, true) {
            self.last_end_time = Some(Instant::now());
        }
    }

    /// Updates the flags that determine whether the partition holds the watermark back.
    pub fn update_activity(&mut self) {
        let since_end = self.last_end_time.map(|time| time.elapsed());
        self.current.is_idle = self.is_at_end && since_end >= Some(IDLE_TIMEOUT);
        self.current.is_caught_up = self.is_at_end || since_end.is_some_and(|elapsed| elapsed < CAUGHT_UP_DURATION);
    }

    /// Advances past `message`. Consumption starts at the last stored message, to verify that it is still there.
    pub fn advance(&mut self, message: MessageMetadata, now_millis: i64) -> MessageAction {
        let (position, is_first) = (&mut self.current, !std::mem::replace(&mut self.has_received_message, true));
        let (expected_offset, fingerprint) =
            (position.next_offset.unwrap_or(0), (message.timestamp, message.payload_bytes));
        if is_first && message.offset + 1 == expected_offset && fingerprint == position.last_message {
            return MessageAction::Skip;
        }
        (self.is_at_end, self.is_log_start_checked) = (false, false);
        if message.offset < expected_offset {
            let Some(reread_count) = &mut self.reread_count else {
                self.reread_count = Some(0);
                return MessageAction::Rewind;
            };
            let max_timestamp =
                position.max_message_timestamp.max(position.last_message.0.filter(|&last| last <= now_millis));
            if message.timestamp.is_some() && message.timestamp <= max_timestamp {
                *reread_count += 1;
                return MessageAction::Reread;
            }
            let cause = if *reread_count > 0 { "the log was truncated" } else { "the topic was recreated" };
            tracing::warn!(
                "{}: {cause}; reading from offset {} instead of {expected_offset}",
                self.name,
                message.offset
            );
            position.epoch += 1;
        }
        self.reread_count = None;
        (position.next_offset, position.last_message) = (Some(message.offset + 1), fingerprint);
        // A timestamp in the future would make a later rescan take new messages for stored ones.
        let timestamp = message.timestamp.map(|timestamp| timestamp.min(now_millis));
        position.max_message_timestamp = position.max_message_timestamp.max(timestamp);
        if message.offset > expected_offset {
            MessageAction::ReadAfterGap { expected_offset }
        } else {
            MessageAction::Read
        }
    }
}

#[cfg(test)]
mod tests {
    use super::MessageAction::{Read, ReadAfterGap, Reread, Rewind, Skip};
    use super::*;

    /// Stores the offsets 0 to 4 with the timestamps 10 to 14, restarts, and consumes `(offset, timestamp)` pairs.
    fn consume_after_restart(messages: &[(i64, i64)]) -> (Vec<MessageAction>, u32) {
        let consume = |partition: &mut Partition, (offset, timestamp)| {
            partition.advance(MessageMetadata { offset, timestamp: Some(timestamp), payload_bytes: 1 }, 1000)
        };
        let mut partition = Partition::new(String::new(), String::new(), Position::default());
        (0..5).for_each(|offset| assert_eq!(consume(&mut partition, (offset, offset + 10)), Read));
        let mut partition = Partition::new(String::new(), String::new(), partition.current);
        (messages.iter().map(|&message| consume(&mut partition, message)).collect(), partition.current.epoch)
    }

    #[test]
    fn intact_log_resumes_after_the_last_stored_message() {
        assert_eq!(consume_after_restart(&[(4, 14), (5, 15)]), (vec![Skip, Read], 0));
    }

    #[test]
    fn truncated_log_is_read_from_the_truncation_point() {
        let messages = [(4, 22), (0, 10), (1, 11), (2, 20), (3, 13), (4, 22)];
        assert_eq!(consume_after_restart(&messages), (vec![Rewind, Reread, Reread, Read, Read, Read], 1));
    }

    #[test]
    fn recreated_topic_is_read_from_its_start() {
        assert_eq!(consume_after_restart(&[(4, 24), (0, 20), (1, 21)]), (vec![Rewind, Read, Read], 1));
    }

    #[test]
    fn offset_gap_is_reported_at_any_time() {
        let expected = vec![Skip, Read, ReadAfterGap { expected_offset: 6 }];
        assert_eq!(consume_after_restart(&[(4, 14), (5, 15), (900, 16)]), (expected, 0));
    }
}
