//! PFCP (3GPP TS 29.244), as an SMF and a UPF exchange it. Each exchange gives the request and its response.

use std::net::Ipv4Addr;

use super::gtp::{Session, TunnelEnd, encode_tbcd};
use super::{encode_labels, prefix_length};

pub const PORT: u16 = 8805;

// Message types. Each response has the next number.
const HEARTBEAT_REQUEST: u8 = 1;
const SET_DELETION_REQUEST: u8 = 14;
const ESTABLISHMENT_REQUEST: u8 = 50;
const MODIFICATION_REQUEST: u8 = 52;
const DELETION_REQUEST: u8 = 54;

// Information element types.
const CREATE_PDR: u16 = 1;
const PDI: u16 = 2;
const CREATE_FAR: u16 = 3;
const FORWARDING_PARAMETERS: u16 = 4;
const CREATED_PDR: u16 = 8;
const UPDATE_FAR: u16 = 10;
const UPDATE_FORWARDING_PARAMETERS: u16 = 11;
const REMOVE_PDR: u16 = 15;
const CAUSE: u16 = 19;
const SOURCE_INTERFACE: u16 = 20;
const F_TEID: u16 = 21;
const NETWORK_INSTANCE: u16 = 22;
const PRECEDENCE: u16 = 29;
const DESTINATION_INTERFACE: u16 = 42;
const APPLY_ACTION: u16 = 44;
const PDR_ID: u16 = 56;
const F_SEID: u16 = 57;
const NODE_ID: u16 = 60;
const FQ_CSID: u16 = 65;
const OUTER_HEADER_CREATION: u16 = 84;
const UE_IP_ADDRESS: u16 = 93;
const RECOVERY_TIME_STAMP: u16 = 96;
const FAR_ID: u16 = 108;
const USER_ID: u16 = 141;

const ACCESS: u8 = 0;
const CORE: u8 = 1;
const FORWARD: u8 = 0x02;
const BUFFER: u8 = 0x04;
const UPLINK_RULE: u8 = 1;
const DOWNLINK_RULE: u8 = 2;

/// Which side chooses the UE's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocation {
    ControlPlane,
    UserPlane,
    /// The session has no address, as for Ethernet or at an intermediate UPF.
    Absent,
}

/// The N4 session of `subscriber`, whose `access` is the base station and whose `core` is the UPF.
#[derive(Clone, Debug)]
pub struct N4Session<'a> {
    pub subscriber: &'a Session,
    pub smf: Ipv4Addr,
    pub allocation: Allocation,
    pub has_user_id: bool,
    /// The uplink tunnel to the next UPF.
    pub next_hop: Option<TunnelEnd>,
    /// The CSID that the SMF gives it.
    pub connection_set: Option<u16>,
}

impl<'a> N4Session<'a> {
    pub fn new(subscriber: &'a Session, smf: Ipv4Addr) -> Self {
        Self {
            subscriber,
            smf,
            allocation: Allocation::ControlPlane,
            has_user_id: false,
            next_hop: None,
            connection_set: None,
        }
    }

    /// The UPF chooses the uplink F-TEID. Downlink packets are buffered until [`Self::modify`].
    pub fn establish(&self, sequence: u32) -> [Vec<u8>; 2] {
        let Session { address, prefix, core, apn, imsi, .. } = self.subscriber;
        let ue_address = encode_element(UE_IP_ADDRESS, &[&[0x07], &address.octets(), &prefix.octets()]);
        let (requested, created) = match self.allocation {
            Allocation::ControlPlane => (ue_address, Vec::new()),
            Allocation::UserPlane => (encode_element(UE_IP_ADDRESS, &[&[0x34]]), ue_address),
            Allocation::Absent => Default::default(),
        };
        let instance = encode_element(NETWORK_INSTANCE, &[&encode_labels(apn)]);
        let uplink = [
            encode_element(DESTINATION_INTERFACE, &[&[CORE]]),
            self.next_hop.map(encode_outer_header).unwrap_or_default(),
        ];
        let user_id = encode_element(USER_ID, &[&[0x01], &prefix_length(1, &encode_tbcd(imsi))]);
        let request = [
            self.encode_endpoint(self.smf, self.get_smf_seid()),
            encode_detection_rule(UPLINK_RULE, ACCESS, &encode_element(F_TEID, &[&[0x05]])),
            encode_detection_rule(DOWNLINK_RULE, CORE, &[instance, requested].concat()),
            encode_forwarding_rule(
                CREATE_FAR,
                UPLINK_RULE,
                FORWARD,
                &encode_element(FORWARDING_PARAMETERS, &[&uplink.concat()]),
            ),
            encode_forwarding_rule(CREATE_FAR, DOWNLINK_RULE, BUFFER, &[]),
            if self.has_user_id { user_id } else { Vec::new() },
            self.encode_connection_set(),
        ];
        let f_teid = encode_element(F_TEID, &[&[0x01], &core.teid.to_be_bytes(), &core.address.octets()]);
        let response = [
            self.encode_endpoint(core.address, core.teid.into()),
            encode_element(CREATED_PDR, &[&encode_element(PDR_ID, &[&[0, UPLINK_RULE]]), &f_teid]),
            encode_element(CREATED_PDR, &[&encode_element(PDR_ID, &[&[0, DOWNLINK_RULE]]), &created]),
        ];
        self.encode_exchange(ESTABLISHMENT_REQUEST, sequence, &request.concat(), &response.concat())
    }

    /// Forwards downlink packets to the base station.
    pub fn modify(&self, sequence: u32) -> [Vec<u8>; 2] {
        let destination = encode_element(DESTINATION_INTERFACE, &[&[ACCESS]]);
        let parameters =
            encode_element(UPDATE_FORWARDING_PARAMETERS, &[&destination, &encode_outer_header(self.subscriber.access)]);
        let rule = encode_forwarding_rule(UPDATE_FAR, DOWNLINK_RULE, FORWARD, &parameters);
        self.encode_exchange(MODIFICATION_REQUEST, sequence, &[rule, self.encode_connection_set()].concat(), &[])
    }

    /// Adds an uplink rule for a tunnel to the UPF. The rule of [`Self::establish`] has the id 1.
    pub fn add_uplink_rule(&self, sequence: u32, id: u8, teid: u32) -> [Vec<u8>; 2] {
        let f_teid = encode_element(F_TEID, &[&[0x01], &teid.to_be_bytes(), &self.subscriber.core.address.octets()]);
        self.encode_exchange(MODIFICATION_REQUEST, sequence, &encode_detection_rule(id, ACCESS, &f_teid), &[])
    }

    pub fn remove_rule(&self, sequence: u32, id: u8) -> [Vec<u8>; 2] {
        let rule = encode_element(REMOVE_PDR, &[&encode_element(PDR_ID, &[&[0, id]])]);
        self.encode_exchange(MODIFICATION_REQUEST, sequence, &rule, &[])
    }

    /// Deletes every session that has this one's `connection_set`.
    pub fn delete_set(&self, sequence: u32) -> [Vec<u8>; 2] {
        let encode_node = |address: Ipv4Addr| encode_element(NODE_ID, &[&[0], &address.octets()]);
        let request = [encode_node(self.smf), self.encode_connection_set()];
        let response = [encode_node(self.subscriber.core.address), encode_element(CAUSE, &[&[1]])];
        [
            encode_message(SET_DELETION_REQUEST, None, sequence, &request.concat()),
            encode_message(SET_DELETION_REQUEST + 1, None, sequence, &response.concat()),
        ]
    }

    fn encode_connection_set(&self) -> Vec<u8> {
        const ONE_ID_OF_IPV4_NODE: u8 = 0x01;
        const PGW_C: u8 = 2;
        let encode = |id: u16| {
            encode_element(FQ_CSID, &[&[ONE_ID_OF_IPV4_NODE], &self.smf.octets(), &id.to_be_bytes(), &[PGW_C]])
        };
        self.connection_set.map(encode).unwrap_or_default()
    }

    pub fn delete(&self, sequence: u32) -> [Vec<u8>; 2] {
        self.encode_exchange(DELETION_REQUEST, sequence, &[], &[])
    }

    fn get_smf_seid(&self) -> u64 {
        1 << 32 | u64::from(self.subscriber.core.teid)
    }

    /// A Node ID and an F-SEID.
    fn encode_endpoint(&self, address: Ipv4Addr, seid: u64) -> Vec<u8> {
        let node_id = encode_element(NODE_ID, &[&[0], &address.octets()]);
        [node_id, encode_element(F_SEID, &[&[0x02], &seid.to_be_bytes(), &address.octets()])].concat()
    }

    fn encode_exchange(&self, request_type: u8, sequence: u32, request: &[u8], response: &[u8]) -> [Vec<u8>; 2] {
        let upf_seid = if request_type == ESTABLISHMENT_REQUEST { 0 } else { self.subscriber.core.teid.into() };
        let response = [&encode_element(CAUSE, &[&[1]]), response].concat();
        [
            encode_message(request_type, Some(upf_seid), sequence, request),
            encode_message(request_type + 1, Some(self.get_smf_seid()), sequence, &response),
        ]
    }
}

/// `recovery_times` are the Recovery Time Stamps of the requester and the responder.
pub fn encode_heartbeats(sequence: u32, recovery_times: [u32; 2]) -> [Vec<u8>; 2] {
    [0, 1].map(|index| {
        let element = encode_element(RECOVERY_TIME_STAMP, &[&recovery_times[usize::from(index)].to_be_bytes()]);
        encode_message(HEARTBEAT_REQUEST + index, None, sequence, &element)
    })
}

fn encode_detection_rule(id: u8, interface: u8, fields: &[u8]) -> Vec<u8> {
    let pdi = encode_element(PDI, &[&encode_element(SOURCE_INTERFACE, &[&[interface]]), fields]);
    let [pdr_id, precedence, far_id] =
        [(PDR_ID, &[0, id][..]), (PRECEDENCE, &[0, 0, 0, 255]), (FAR_ID, &[0, 0, 0, id])]
            .map(|(element_type, value)| encode_element(element_type, &[value]));
    encode_element(CREATE_PDR, &[&pdr_id, &precedence, &pdi, &far_id])
}

fn encode_forwarding_rule(element_type: u16, id: u8, action: u8, parameters: &[u8]) -> Vec<u8> {
    let far_id = encode_element(FAR_ID, &[&[0, 0, 0, id]]);
    encode_element(element_type, &[&far_id, &encode_element(APPLY_ACTION, &[&[action, 0]]), parameters])
}

fn encode_outer_header(end: TunnelEnd) -> Vec<u8> {
    encode_element(OUTER_HEADER_CREATION, &[&[0x01, 0], &end.teid.to_be_bytes(), &end.address.octets()])
}

fn encode_message(message_type: u8, seid: Option<u64>, sequence: u32, elements: &[u8]) -> Vec<u8> {
    let seid_bytes = Vec::from_iter(seid.into_iter().flat_map(u64::to_be_bytes));
    let body = [&seid_bytes, &(sequence << 8).to_be_bytes()[..], elements].concat();
    [&[0x20 | u8::from(seid.is_some()), message_type][..], &prefix_length(2, &body)].concat()
}

fn encode_element(element_type: u16, parts: &[&[u8]]) -> Vec<u8> {
    [&element_type.to_be_bytes()[..], &prefix_length(2, &parts.concat())].concat()
}
