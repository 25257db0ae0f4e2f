//! The PFCP message format (TS 29.244 sections 7 and 8).

use std::net::IpAddr;

use compact_str::CompactString;
use smallvec::SmallVec;
use tapline_net::Datagram;

use super::connection_sets::ConnectionSets;
use super::rules::Rules;
use crate::signalling::exchange::{ExchangeMessage, SequenceKey};
use crate::signalling::mobile;
use crate::signalling::wire::{compute_fingerprint, read_uint, take_addresses};
use crate::{Attribute, Identity, Outcome};

const VERSION: u8 = 1;
const SEID_FLAG: u8 = 0x01;
const FOLLOW_ON_FLAG: u8 = 0x04;

const CAUSE: u16 = 19;
const F_SEID: u16 = 57;
const FQ_CSID: u16 = 65;
const RECOVERY_TIME_STAMP: u16 = 96;
const USER_ID: u16 = 141;
const APN_DNN: u16 = 159;
const REPORT_REQUEST_FLAGS: u16 = 161;
const SESSION_RETENTION_INFORMATION: u16 = 183;

const CAUSE_SESSION_NOT_FOUND: u8 = 65;
/// PSDBU: the UP function has deleted the session.
const DELETED_BY_UP_FLAG: u8 = 0x01;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Procedure {
    Heartbeat,
    AssociationSetup,
    AssociationRelease,
    SetDeletion,
    Establishment,
    Modification,
    Deletion,
    Report,
}

#[derive(Clone, Debug)]
pub(super) struct Message {
    pub procedure: Procedure,
    pub is_response: bool,
    /// The receiver's session endpoint identifier.
    pub seid: u64,
    pub sequence: u32,
    pub fingerprint: u32,
    pub content: Content,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Content {
    pub is_accepted: bool,
    /// The sender no longer has the session.
    pub is_session_missing: bool,
    /// The sender asks its peer to keep their sessions.
    pub retains_sessions: bool,
    pub recovery_time: Option<u32>,
    /// The sender's session endpoint identifier, and its addresses.
    pub f_seid: Option<(u64, [Option<IpAddr>; 2])>,
    pub identity: Identity,
    pub dnn: Option<CompactString>,
    pub connection_sets: ConnectionSets,
    pub rules: Rules,
}

impl Message {
    pub fn compute_key(&self, datagram: &Datagram) -> SequenceKey {
        SequenceKey::new(datagram, self.is_response, self.procedure as u16, self.sequence)
    }
}

impl ExchangeMessage for Message {
    type Key = SequenceKey;

    fn is_response(&self) -> bool {
        self.is_response
    }

    fn fingerprint(&self) -> u32 {
        self.fingerprint
    }

    fn is_unconditional(&self) -> bool {
        self.procedure == Procedure::Deletion
    }

    /// The sequence number restarts with its sender, but the response also goes to the SEID in the request.
    fn is_answered_by(&self, response: &Self) -> bool {
        let f_seid = self.content.f_seid.filter(|_| self.procedure == Procedure::Establishment);
        f_seid.is_none_or(|(seid, _)| [0, seid].contains(&response.seid))
    }
}

pub(super) type MessageList = SmallVec<Box<Message>, 1>;

/// Returns the relevant messages of a datagram, which may bundle several (section 6.5).
pub(super) fn parse_datagram(mut payload: &[u8]) -> Result<MessageList, Outcome> {
    let mut messages = SmallVec::new();
    loop {
        let header = payload.first_chunk::<4>().filter(|[flags, ..]| flags >> 5 == VERSION);
        let &[flags, type_code, high, low] = header.ok_or(Outcome::Irrelevant)?;
        let bytes = payload.split_off(..4 + usize::from(u16::from_be_bytes([high, low])));
        if let Some((procedure, is_response)) = find_procedure(type_code) {
            messages
                .push(bytes.and_then(|bytes| parse_message(bytes, procedure, is_response)).ok_or(Outcome::Malformed)?);
        }
        if flags & FOLLOW_ON_FLAG == 0 || bytes.is_none() || payload.is_empty() {
            return if messages.is_empty() { Err(Outcome::Irrelevant) } else { Ok(messages) };
        }
    }
}

/// Returns the procedure of a message type, and whether the message is its response (table 7.3-1).
fn find_procedure(type_code: u8) -> Option<(Procedure, bool)> {
    let (procedure, request_type) = match type_code {
        1 | 2 => (Procedure::Heartbeat, 1),
        5 | 6 => (Procedure::AssociationSetup, 5),
        9 | 10 => (Procedure::AssociationRelease, 9),
        14 | 15 => (Procedure::SetDeletion, 14),
        50 | 51 => (Procedure::Establishment, 50),
        52 | 53 => (Procedure::Modification, 52),
        54 | 55 => (Procedure::Deletion, 54),
        56 | 57 => (Procedure::Report, 56),
        _ => return None,
    };
    Some((procedure, type_code != request_type))
}

fn parse_message(bytes: &[u8], procedure: Procedure, is_response: bool) -> Option<Box<Message>> {
    let (seid, rest) = bytes[4..].split_at_checked(if bytes[0] & SEID_FLAG == 0 { 0 } else { 8 })?;
    let ([sequence @ .., _priority], elements) = rest.split_first_chunk::<4>()?;
    let (seid, sequence, fingerprint) = (read_uint(seid), read_uint(sequence) as u32, compute_fingerprint(&bytes[1..]));
    let mut message = Box::write(
        Box::new_uninit(),
        Message { procedure, is_response, seid, sequence, fingerprint, content: Content::default() },
    );
    visit_elements(elements, |type_code, value| message.content.add_element(type_code, value))?;
    Some(message)
}

/// Visits the type and value of each element that has a value. Returns `None` if one does not fit.
pub(super) fn visit_elements(mut elements: &[u8], mut visit: impl FnMut(u16, &[u8]) -> Option<()>) -> Option<()> {
    while !elements.is_empty() {
        let header = elements.split_off(..4)?;
        let value = elements.split_off(..read_uint(&header[2..]) as usize)?;
        if !value.is_empty() {
            visit(read_uint(&header[..2]) as u16, value)?;
        }
    }
    Some(())
}

impl Content {
    fn add_element(&mut self, type_code: u16, value: &[u8]) -> Option<()> {
        match type_code {
            CAUSE => {
                self.is_accepted = (1..64).contains(&value[0]);
                self.is_session_missing = value[0] == CAUSE_SESSION_NOT_FOUND;
            }
            F_SEID => {
                let (seid, mut rest) = value[1..].split_first_chunk()?;
                let addresses = take_addresses(&mut rest, value[0] & 2 != 0, value[0] & 1 != 0)?;
                self.f_seid = Some((u64::from_be_bytes(*seid), addresses));
            }
            FQ_CSID => _ = self.connection_sets.add_element(value),
            RECOVERY_TIME_STAMP => self.recovery_time = value.first_chunk().copied().map(u32::from_be_bytes),
            USER_ID => self.identity = parse_user_id(value),
            APN_DNN => self.dnn = Some(mobile::decode_apn(value)),
            REPORT_REQUEST_FLAGS => self.is_session_missing = value[0] & DELETED_BY_UP_FLAG != 0,
            SESSION_RETENTION_INFORMATION => self.retains_sessions = true,
            _ => self.rules.add_element(type_code, value)?,
        }
        Some(())
    }
}

/// Each flag announces a field with its length: IMSI, IMEI, MSISDN, NAI, SUPI, GPSI and PEI (section 8.2.101).
fn parse_user_id(value: &[u8]) -> Identity {
    let (mut identity, mut rest) = (Identity::default(), &value[1..]);
    for index in (0..7).filter(|index| value[0] >> index & 1 == 1) {
        let Some(field) = rest.split_off_first().and_then(|&length| rest.split_off(..length.into())) else { break };
        let text = str::from_utf8(field).unwrap_or_default();
        match index {
            0 => identity[Attribute::Imsi] = mobile::decode_tbcd(field),
            1 => identity[Attribute::Imei] = mobile::decode_tbcd(field),
            2 => identity[Attribute::Msisdn] = mobile::decode_tbcd(field),
            3 => identity[Attribute::UserName] = (!text.is_empty()).then(|| text.into()),
            _ => mobile::add_typed_identity(&mut identity, text),
        }
    }
    identity
}
