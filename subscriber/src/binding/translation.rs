//! The state of a look-up that passes through a NAT's mappings.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::time::Duration;

use tapline_net::{Endpoint, Endpoints, Side};

use super::snapshot::SessionSnapshot;

/// The packet that makes a NAT create a mapping precedes its event, and the two have timestamps from different clocks.
/// So a free port is attributed from this long before its next mapping.
pub(super) const MAX_EVENT_LAG: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct TranslationState<'a, 't> {
    pub endpoints: Option<&'t Endpoints>,
    /// A mapping of the current endpoint that starts within [`MAX_EVENT_LAG`].
    pub imminent: Option<&'a SessionSnapshot>,
    /// By side, whether its subscriber was found through a mapping that is unconfirmed.
    pub is_unconfirmed: [bool; 2],
}

impl TranslationState<'_, '_> {
    pub fn get_remote_end(&self, side: Side) -> Option<Endpoint> {
        self.endpoints.map(|endpoints| if side == Side::Client { endpoints.server } else { endpoints.client })
    }
}

/// Returns the digest of a connection's remote end, which its mapping keeps in place of an access link. It is stored,
/// so it is unseeded.
pub(crate) fn digest_remote_end(remote: &Endpoint) -> NonZeroU32 {
    let address = match remote.ip {
        IpAddr::V4(address) => address.to_bits(),
        IpAddr::V6(address) => address.to_bits() as u32,
    };
    NonZeroU32::new(address.wrapping_mul(0x9e37_79b1) ^ u32::from(remote.port.unwrap_or(0))).unwrap_or(NonZeroU32::MIN)
}

/// Returns the result for several mappings of one port: one that was created for `remote`, if all such have one inside
/// address.
pub(super) fn choose_mapping<'a>(
    mappings: impl Iterator<Item = &'a SessionSnapshot> + Clone,
    remote: Option<Endpoint>,
) -> Option<&'a SessionSnapshot> {
    let digest = remote.as_ref().map(digest_remote_end).map(NonZeroU32::get);
    let is_for_remote = |mapping: &SessionSnapshot| Some(mapping.access_link()) == digest;
    let has_match = mappings.clone().any(is_for_remote);
    let mut candidates = mappings.filter(|mapping| !has_match || is_for_remote(mapping));
    let first = candidates.next()?;
    candidates.all(|other| other.inside_address() == first.inside_address()).then_some(first)
}
