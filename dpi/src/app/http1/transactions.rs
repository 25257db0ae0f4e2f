//! The requests and responses of one connection that have no record yet.

use std::mem::take;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tapline_net::Side;
use tapline_record::{Field, RecordType};

use super::message::{Message, MessageKind, Method, UNKNOWN_END};
use super::pairing::{self, Pair, PipelineGroup};
use crate::application::Application;
use crate::context::ParserContext;
use crate::counters::Limit;
use crate::limits::MAX_PENDING_REQUESTS;
use crate::tcp::{Offset, StreamExtent};

/// The index of each list, and of each direction in a `[StreamExtent; 2]` that is passed to this module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum List {
    Requests,
    Responses,
}

/// Which messages [`TransactionQueue::resolve`] must pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ResolveMode {
    /// All, but only if no message is known to be lost and the lists match.
    IfUnambiguous,
    /// All except a last pipeline group that may still be in progress.
    CompletedGroups,
    All,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct TransactionQueue {
    /// Up to the first hole, the n-th response answers the n-th request.
    lists: [SmallVec<Message, 1>; 2],
    has_holes: bool,
    /// The start offset and acknowledgement of the last response removed from its list.
    last_response: (Offset, Offset),
}

impl TransactionQueue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.lists[0].is_empty() && self.lists[1].is_empty()
    }

    pub fn are_all_answered(&self) -> bool {
        self.lists[1].len() >= self.lists[0].len()
    }

    pub fn has_holes(&self) -> bool {
        self.has_holes
    }

    #[inline]
    pub fn oldest_request(&self) -> Option<&Message> {
        self.lists[0].iter().find(|request| request.is_parsed())
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        let mut memory_bytes = 0;
        for list in &self.lists {
            memory_bytes += if list.spilled() { list.capacity() * size_of::<Message>() } else { 0 };
            for message in list {
                memory_bytes += message.fields.text.capacity();
            }
        }
        memory_bytes
    }

    /// Returns the method of the request that a response at `start` with `ack` answers, or `None` if it is unknown and
    /// may be HEAD.
    #[inline]
    pub fn find_next_method(&self, start: Offset, ack: Offset) -> Option<Method> {
        let [requests, responses] = &self.lists;
        if !self.has_holes {
            return requests.get(responses.len()).map(|request| request.method);
        }
        let group = self.find_group_at(start);
        let last = group.last().filter(|last| last.end >= ack.saturating_sub(1))?;
        match group {
            [only] if only.is_parsed() => Some(only.method),
            _ if last.method == Method::Connect => Some(Method::Connect),
            _ => group
                .iter()
                .all(|request| request.is_parsed() && request.method != Method::Head)
                .then_some(Method::Other),
        }
    }

    /// Returns the pipeline group that a response at `start` would answer, with the adjacent holes.
    pub fn find_group_at(&self, start: Offset) -> &[Message] {
        let sent = &self.lists[0][..self.lists[0].iter().take_while(|request| request.ack <= start).count()];
        let Some(acknowledged) = sent.iter().rfind(|request| request.is_parsed()).map(|last| last.ack) else {
            return sent;
        };
        let mut first = sent.iter().position(|request| request.is_parsed() && request.ack == acknowledged).unwrap_or(0);
        let is_answered = |hole: &Message| {
            self.last_response.1 >= hole.end
                || self.lists[1].iter().any(|other| other.start < acknowledged && other.ack >= hole.end)
        };
        first -= usize::from(first > 0 && sent[first - 1].is_hole() && !is_answered(&sent[first - 1]));
        &sent[first..]
    }

    /// Returns the response stream's offset at the first request sent after offset `start` was received.
    pub fn find_next_group_offset(&self, start: Offset) -> Option<Offset> {
        self.lists[0].iter().map(|request| request.ack).find(|&ack| ack > start)
    }

    #[inline]
    pub fn add_request(&mut self, request: Message) {
        if request.start < self.last_response.1 && self.last_response.0 >= request.ack && self.is_empty() {
            // The request was reordered so far that its response may already have been removed.
            self.add_hole(List::Responses, self.last_response.0, self.last_response.0 + 1, false);
        }
        self.lists[0].push(request);
    }

    /// `has_partial_request` is true if an incomplete request head is buffered, which this response may answer.
    #[inline]
    pub fn add_response(&mut self, response: Message, has_partial_request: bool) {
        let is_unsolicited = match self.lists[0].last() {
            Some(last) if self.has_holes => !last.is_hole() && response.ack > last.end && !has_partial_request,
            _ => self.lists[1].len() >= self.lists[0].len() + usize::from(has_partial_request),
        };
        if is_unsolicited {
            let after = self.lists[0].last().map_or(0, |last| last.end.min(response.ack));
            self.add_hole(List::Requests, after, after, false);
        }
        self.lists[1].push(response);
    }

    /// Records that `start..end` was not parsed. `is_lost` is true if a message began in that range.
    pub fn add_hole(&mut self, list: List, start: Offset, end: Offset, is_lost: bool) {
        let is_lost = is_lost
            && match list {
                List::Requests => self.last_response.1 <= start,
                // A hole of up to 128 bytes may be just "100 Continue".
                List::Responses => end - start > 128 || !self.lists[0].last().is_some_and(|last| last.expects_continue),
            };
        let kind = if is_lost { MessageKind::Lost } else { MessageKind::Unparsed };
        let list = &mut self.lists[list as usize];
        if list.last().is_some_and(|last| last.kind == MessageKind::Unparsed && last.start == last.end) {
            list.pop();
        }
        list.push(Message { kind, start, end, ..Message::default() });
        self.has_holes = true;
    }

    /// Sets the end of the list's last message, if it is still unknown.
    #[inline]
    pub fn end_message(&mut self, list: List, end: Offset) {
        if let Some(last) = self.lists[list as usize].last_mut().filter(|last| last.end == UNKNOWN_END) {
            last.end = end;
        }
    }

    /// Estimates where a message ended in the unparsed range `from..to`: at the acknowledgement of the peer's next
    /// message, else at `to`.
    pub fn estimate_end(&self, list: List, from: Offset, to: Offset) -> Offset {
        self.lists[1 - list as usize].iter().map(|other| other.ack).find(|ack| (from..to).contains(ack)).unwrap_or(to)
    }

    /// Emits the records of the completed transactions.
    #[inline]
    pub fn emit_completed(&mut self, client: Side, extents: [StreamExtent; 2], context: &mut ParserContext<'_>) {
        let is_first_complete = |list: &[Message], extent: StreamExtent| {
            list.first().is_some_and(|first| {
                !first.is_hole() && (first.end <= extent.offset || extent.is_closed && first.end != UNKNOWN_END)
            })
        };
        while is_first_complete(&self.lists[1], extents[1]) && is_first_complete(&self.lists[0], extents[0]) {
            self.emit_oldest(client, extents, context);
        }
        while self.lists[0].len().max(self.lists[1].len()) > MAX_PENDING_REQUESTS {
            context.counters.limits[Limit::PendingRequests] += 1;
            self.expire_oldest(client, extents, context);
        }
    }

    /// Emits the oldest request's record, complete or not.
    pub fn expire_oldest(&mut self, client: Side, extents: [StreamExtent; 2], context: &mut ParserContext<'_>) {
        let had_holes = self.has_holes;
        self.resolve(ResolveMode::All, context);
        let unanswered = !self.lists[1].first().is_some_and(Message::is_parsed);
        if self.lists[0].is_empty() {
            self.lists[1].clear();
        } else {
            self.emit_oldest(client, extents, context);
        }
        if unanswered || had_holes {
            // A late response to the expired request must not be matched to a later request.
            let kind = if unanswered { MessageKind::Lost } else { MessageKind::Unparsed };
            self.lists[0].insert(self.lists[1].len().min(self.lists[0].len()), Message { kind, ..Message::default() });
            self.has_holes = true;
        }
    }

    /// Emits every request's record, complete or not.
    pub fn emit_all(&mut self, client: Side, extents: [StreamExtent; 2], context: &mut ParserContext<'_>) {
        self.resolve(ResolveMode::All, context);
        while !self.lists[0].is_empty() {
            self.emit_oldest(client, extents, context);
        }
        self.lists[1].clear();
    }

    #[inline]
    fn emit_oldest(&mut self, client: Side, extents: [StreamExtent; 2], context: &mut ParserContext<'_>) {
        let (request, response) = (&self.lists[0][0], self.lists[1].first().filter(|response| response.is_parsed()));
        let measure_size =
            |message: &Message, extent: StreamExtent| message.end.min(extent.offset).saturating_sub(message.start);
        context.describe_flow(client, Application::Http, request.fields.get(Field::Host));
        if let Some(mut record) = context.begin_record(RecordType::Http, request.time, client) {
            record.add_text_fields(&request.fields);
            record.add_number(Field::RequestBytes, measure_size(request, extents[0]));
            if let Some(response) = response {
                record.add_text_fields(&response.fields);
                record.add_number(Field::Status, response.status.into());
                record.add_number(Field::ResponseBytes, measure_size(response, extents[1]));
                record.add_number(Field::LatencyUs, response.time.micros().saturating_sub(request.time.micros()));
            }
        }
        if let Some(response) = response {
            self.last_response = (response.start, response.ack);
        }
        for list in self.lists.iter_mut().filter(|list| !list.is_empty()) {
            context.buffers.release(list.remove(0).fields.text);
        }
    }

    /// Removes the holes from the lists, as far as `mode` requires, and aligns the remaining messages.
    pub fn resolve(&mut self, mode: ResolveMode, context: &mut ParserContext<'_>) {
        let [requests, responses] = &self.lists;
        let any_lost = || requests.iter().chain(responses).any(|message| message.kind == MessageKind::Lost);
        if !self.has_holes || mode == ResolveMode::IfUnambiguous && any_lost() {
            return;
        }
        // The pairs before the first hole are unaffected.
        let aligned_count = requests.iter().zip(responses).take_while(|(a, b)| !a.is_hole() && !b.is_hole()).count();
        let (requests, responses) = (&requests[aligned_count..], &responses[aligned_count..]);
        let mut groups = pairing::find_groups(requests, responses);
        let is_in_progress = |group: &mut PipelineGroup| {
            let (requests, responses) = group.select(requests, responses);
            mode != ResolveMode::All && pairing::count_messages(requests) > pairing::count_messages(responses)
        };
        let undecided = match groups.pop_if(is_in_progress) {
            Some(_) if mode == ResolveMode::IfUnambiguous => return,
            Some(group) => [group.requests.start, group.responses.start],
            None => [requests.len(), responses.len()],
        };

        let mut kept = Vec::new();
        for group in &groups {
            let pairs = pairing::pair_group(group, requests, responses);
            for index in group.requests.clone().filter(|&index| requests[index].is_parsed()) {
                let partner = pairs.iter().find(|(request, _)| *request == index).map(|&(_, response): &Pair| response);
                if partner.is_some() || !self.is_body_text(aligned_count, group, index) {
                    kept.push((index, partner));
                }
            }
        }
        if let Some(last) = responses[..undecided[1]].iter().rfind(|response| response.is_parsed()) {
            self.last_response = (last.start, last.ack);
        }

        let mut old = self.lists.each_mut().map(|list| list.drain(aligned_count..).collect::<Vec<_>>());
        for (request, response) in kept {
            self.lists[0].push(take(&mut old[0][request]));
            self.lists[1].push(response.map(|response| take(&mut old[1][response])).unwrap_or_default());
        }
        for ((list, mut old), undecided) in self.lists.iter_mut().zip(old).zip(undecided) {
            list.extend(old.drain(undecided..));
            old.into_iter().for_each(|message| context.buffers.release(message.fields.text));
        }
        self.has_holes = self.lists.iter().flatten().any(Message::is_hole);
    }

    /// Whether an unanswered request that was found after a gap is better explained as part of a body.
    fn is_body_text(&self, aligned_count: usize, group: &PipelineGroup, index: usize) -> bool {
        let (requests, responses) = (&self.lists[0][aligned_count..], &self.lists[1][aligned_count..]);
        let request = &requests[index];
        let parsed = self.lists[1].iter().filter(|response| response.is_parsed());
        let mut positions = parsed.map(|response| (response.start, response.ack)).chain([self.last_response]);
        // The server had responded to all earlier requests, and the client had received that response.
        let follows_response = positions.clone().any(|(start, ack)| start < request.ack && ack == request.start);
        let (group_requests, group_responses) = group.select(requests, responses);
        let is_superfluous = pairing::count_messages(group_responses)
            <= pairing::count_messages(group_requests)
                - group_requests.iter().filter(|other| other.is_speculative()).count();
        match request.kind {
            _ if follows_response || !is_superfluous => false,
            MessageKind::AtSegmentStart => positions.any(|(start, ack)| {
                start >= request.ack && ack > request.start && precedes_group_end(start, group, responses)
            }),
            kind => kind == MessageKind::MidSegment,
        }
    }
}

/// Whether the response at `start` precedes the end of `group`.
fn precedes_group_end(start: Offset, group: &PipelineGroup, responses: &[Message]) -> bool {
    responses.get(group.responses.end).is_none_or(|later| start < later.start)
}
