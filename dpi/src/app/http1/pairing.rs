//! Matches responses to requests when either stream has a hole.
//!
//! Responses are in request order, so without a hole the two lists match by position. With one, the evidence is the
//! lists' lengths and the acknowledgement numbers. If that is ambiguous, a request gets no response.

use std::cmp::Ordering;
use std::ops::Range;

use super::message::Message;
use crate::tcp::{MAX_SEQUENCE_DISTANCE, Offset};

/// Indices of a request and of its response.
pub(super) type Pair = (usize, usize);

/// Consecutive requests with the same acknowledgement number, and the responses before the next such group.
#[derive(Clone, Debug)]
pub(super) struct PipelineGroup {
    pub requests: Range<usize>,
    pub responses: Range<usize>,
}

impl PipelineGroup {
    pub fn select<'a>(&self, requests: &'a [Message], responses: &'a [Message]) -> (&'a [Message], &'a [Message]) {
        (&requests[self.requests.clone()], &responses[self.responses.clone()])
    }
}

pub(super) fn count_messages(messages: &[Message]) -> usize {
    messages.iter().filter(|message| message.implies_message()).count()
}

/// A response must acknowledge its request, and a request cannot acknowledge its response.
fn may_answer(request: &Message, response: &Message) -> bool {
    let is_unusable = |ack: Offset, start: Offset| ack.abs_diff(start) > MAX_SEQUENCE_DISTANCE;
    (response.ack > request.start || is_unusable(response.ack, request.start))
        && (response.start >= request.ack || is_unusable(request.ack, response.start))
}

/// Returns the pairs within a completed group.
pub(super) fn pair_group(group: &PipelineGroup, requests: &[Message], responses: &[Message]) -> Vec<Pair> {
    let (group_requests, group_responses) = group.select(requests, responses);
    pair_by_position(group_requests, group_responses)
        .into_iter()
        .map(|(request, response)| (group.requests.start + request, group.responses.start + response))
        .filter(|&(request, response)| may_answer(&requests[request], &responses[response]))
        .collect()
}

/// Returns the ranges of both lists that are paired independently.
pub(super) fn find_groups(requests: &[Message], responses: &[Message]) -> Vec<PipelineGroup> {
    let groups = split_groups(requests, responses);
    // More responses than requests: the client pipelined while receiving responses, so the groups are not independent.
    let do_groups_overlap = groups.iter().any(|group| {
        let (requests, responses) = group.select(requests, responses);
        let parsed_count = responses.iter().take_while(|response| response.is_parsed()).count();
        !requests.is_empty() && requests.iter().all(Message::is_parsed) && parsed_count > requests.len()
    });
    if do_groups_overlap {
        vec![PipelineGroup { requests: 0..requests.len(), responses: 0..responses.len() }]
    } else {
        groups
    }
}

/// Splits both lists wherever a request acknowledges more than the previous one.
fn split_groups(requests: &[Message], responses: &[Message]) -> Vec<PipelineGroup> {
    let mut groups = Vec::new();
    let (mut first_request, mut first_response, mut acknowledged) = (0, 0, 0);
    for (index, request) in requests.iter().enumerate().filter(|(_, request)| request.is_parsed()) {
        if request.ack <= acknowledged {
            continue;
        }
        acknowledged = request.ack;
        let before = responses[first_response..].iter().take_while(|response| response.start < acknowledged);
        let earlier = first_response..first_response + before.count();
        if earlier.is_empty() && !requests[first_request..index].iter().any(Message::is_parsed) {
            continue;
        }
        // A hole just before the request belongs to its group, unless a request in the hole has been answered.
        let is_answered = |hole: &Message| {
            responses[earlier.clone()].last().is_some_and(|response| response.is_hole() || response.ack > hole.start)
        };
        let split_index = index
            - usize::from(index > first_request && requests[index - 1].is_hole() && !is_answered(&requests[index - 1]));
        // A hole in the responses may extend into the next group.
        let is_hole_shared =
            responses[earlier.clone()].last().is_some_and(|last| last.is_hole() && last.end > acknowledged);
        first_response = earlier.end - usize::from(is_hole_shared);
        groups.push(PipelineGroup { requests: first_request..split_index, responses: earlier });
        first_request = split_index;
    }
    groups.push(PipelineGroup { requests: first_request..requests.len(), responses: first_response..responses.len() });
    groups
}

/// Pairs by position, from each end as far as the first hole whose size is not known.
fn pair_by_position(requests: &[Message], responses: &[Message]) -> Vec<Pair> {
    let select_indices = |messages: &[Message], keep: &dyn Fn(&Message) -> bool| -> Vec<usize> {
        (0..messages.len()).filter(|&index| keep(&messages[index])).collect()
    };
    let (mut group_requests, mut group_responses) =
        (select_indices(requests, &Message::implies_message), select_indices(responses, &Message::implies_message));
    let requests_have_holes = requests.iter().any(Message::is_hole);
    let responses_have_holes = responses.iter().any(|response| response.is_hole() && response.start < response.end);
    if group_responses.len() > group_requests.len() && !requests_have_holes {
        // Too many responses: the first ones found after a hole were text inside a body.
        let first_speculative =
            group_responses.iter().position(|&index| responses[index].is_speculative()).unwrap_or(0);
        group_responses.drain(
            first_speculative
                ..(first_speculative + group_responses.len() - group_requests.len()).min(group_responses.len()),
        );
        if !responses_have_holes {
            return Vec::new();
        }
    }

    let are_both_parsed =
        |&(request, response): &Pair| requests[request].is_parsed() && responses[response].is_parsed();
    let can_pair_from_end = match group_requests.len().cmp(&group_responses.len()) {
        // Holes on both sides may each hold more than one message.
        Ordering::Equal if requests_have_holes && responses_have_holes => true,
        Ordering::Equal => return group_requests.into_iter().zip(group_responses).filter(are_both_parsed).collect(),
        // The shorter list's holes explain the difference, or else the last requests are unanswered.
        Ordering::Greater => responses_have_holes,
        Ordering::Less => true,
    };
    group_responses = select_indices(responses, &|response| response.start < response.end);
    if count_messages(requests) <= count_messages(responses) {
        group_requests = (0..requests.len()).collect();
    }
    let mut pairs: Vec<Pair> =
        group_requests.iter().copied().zip(group_responses.iter().copied()).take_while(are_both_parsed).collect();
    if can_pair_from_end {
        let (group_requests, group_responses) = (&group_requests[pairs.len()..], &group_responses[pairs.len()..]);
        pairs.extend(
            group_requests.iter().rev().copied().zip(group_responses.iter().rev().copied()).take_while(are_both_parsed),
        );
    }
    pairs
}
