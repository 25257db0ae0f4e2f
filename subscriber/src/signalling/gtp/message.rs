//! A GTP-C message of any version.

use std::net::IpAddr;

use compact_str::CompactString;
use smallvec::SmallVec;

use crate::signalling::mobile;
use crate::update::TunnelEndpoint;
use crate::{AddressAssignment, Identity};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Procedure {
    Create,
    /// Any change of location or tunnels, a further bearer included.
    Modify,
    /// Of a complete session, or of some of its bearers.
    Delete,
}

/// The content of a message, in terms common to all versions.
#[derive(Clone, Debug, Default)]
pub(super) struct Content {
    pub is_accepted: bool,
    /// The cause says that the sender has no such session.
    pub is_context_missing: bool,
    pub identity: Identity,
    pub apn: Option<CompactString>,
    pub assignments: SmallVec<AddressAssignment, 2>,
    /// The sender's control TEID, and the address that goes with it.
    pub control: Option<(u32, Option<IpAddr>)>,
    /// The bearers that it is about. On creation the first is the default one.
    pub bearers: SmallVec<u8, 4>,
    /// The default bearer of the session that they belong to.
    pub linked_bearer: Option<u8>,
    /// Whether deleting a bearer deletes all of its session.
    pub is_teardown: bool,
    /// GTPv1 leaves `bearer` zero in a response, and `is_at_gateway` to the sender's role.
    pub tunnels: SmallVec<TunnelEndpoint, 2>,
}

impl Content {
    #[inline(always)]
    pub fn add_address(&mut self, address: IpAddr) {
        mobile::assign_address(address).into_iter().for_each(|assignment| self.assignments.push(assignment));
    }
}

#[derive(Clone, Debug)]
pub(super) struct Message {
    pub version: u8,
    /// The message type of the request, or of the one that this answers.
    pub request_type: u8,
    pub procedure: Procedure,
    pub is_response: bool,
    /// The receiver's control TEID; in GTPv0, the tunnel id that both ends use.
    pub teid: u64,
    pub sequence: u32,
    pub fingerprint: u32,
    pub content: Content,
    /// A GTPv2 message that came in the same datagram.
    pub piggybacked: Option<Box<Message>>,
}
