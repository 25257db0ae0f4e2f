//! A view of a DHCP message (RFC 2131 section 2).

use std::borrow::Cow;
use std::net::Ipv4Addr;
use std::ops::Range;

use crate::Outcome;

const OPERATION: usize = 0;
const HARDWARE_ADDRESS_LENGTH: usize = 2;
const TRANSACTION_ID: Range<usize> = 4..8;
pub(super) const CLIENT_ADDRESS: usize = 12;
pub(super) const ASSIGNED_ADDRESS: usize = 16;
pub(super) const RELAY_ADDRESS: usize = 24;
const HARDWARE_ADDRESS: Range<usize> = 28..44;
const SERVER_NAME: Range<usize> = 44..108;
const FILE_NAME: Range<usize> = 108..236;
const COOKIE: Range<usize> = 236..240;

const MAGIC_COOKIE: [u8; 4] = [99, 130, 83, 99];
const BOOT_REPLY: u8 = 2;

/// RFC 2132, RFC 3046 and RFC 6607.
pub(super) mod option {
    pub const PAD: u8 = 0;
    pub const REQUESTED_ADDRESS: u8 = 50;
    pub const LEASE_TIME: u8 = 51;
    pub const OVERLOAD: u8 = 52;
    pub const MESSAGE_TYPE: u8 = 53;
    pub const SERVER_ID: u8 = 54;
    pub const CLIENT_ID: u8 = 61;
    pub const RELAY_AGENT_INFORMATION: u8 = 82;
    pub const VIRTUAL_SUBNET: u8 = 221;
    pub const END: u8 = 255;
}

#[derive(Clone, Copy)]
pub(super) struct Message<'a> {
    bytes: &'a [u8],
    /// The fields that hold options, in the order of RFC 3396 section 5.
    option_fields: [&'a [u8]; 3],
}

/// Yields each option's code and value, and `None` for one that is truncated.
fn iterate_options(mut bytes: &[u8]) -> impl Iterator<Item = Option<(u8, &[u8])>> {
    std::iter::from_fn(move || {
        let start = bytes.iter().position(|&code| code != option::PAD)?;
        let (&code, rest) = std::mem::take(&mut bytes)[start..].split_first().filter(|it| *it.0 != option::END)?;
        let parts = rest.split_first().and_then(|(&length, rest)| rest.split_at_checked(length.into()));
        Some(parts.map(|(value, rest)| {
            bytes = rest;
            (code, value)
        }))
    })
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Outcome> {
        if bytes.get(COOKIE) != Some(&MAGIC_COOKIE) {
            return Err(Outcome::Irrelevant);
        }
        let mut message = Self { bytes, option_fields: [&bytes[COOKIE.end..], &[], &[]] };
        let [overload] = message.find_fixed_option(option::OVERLOAD).unwrap_or([0]);
        for (bit, field) in [(1, FILE_NAME), (2, SERVER_NAME)] {
            if usize::from(overload) & bit != 0 {
                message.option_fields[bit] = &bytes[field];
            }
        }
        // A relay's option is the last, so a truncated message would name the wrong subscriber.
        if message.iterate_options().all(|option| option.is_some()) { Ok(message) } else { Err(Outcome::Malformed) }
    }

    fn iterate_options(self) -> impl Iterator<Item = Option<(u8, &'a [u8])>> {
        self.option_fields.into_iter().flat_map(iterate_options)
    }

    pub fn is_reply(self) -> bool {
        self.bytes[OPERATION] == BOOT_REPLY
    }

    pub fn transaction_id(self) -> &'a [u8] {
        &self.bytes[TRANSACTION_ID]
    }

    /// Returns the header's address at `offset`, unless it is zero.
    pub fn get_address(self, offset: usize) -> Option<Ipv4Addr> {
        Some(Ipv4Addr::from(*self.bytes[offset..].first_chunk()?)).filter(|address| !address.is_unspecified())
    }

    /// InfiniBand and FireWire clients have none (RFC 4390, RFC 2855).
    pub fn hardware_address(self) -> Option<&'a [u8]> {
        let address = self.bytes[HARDWARE_ADDRESS].get(..self.bytes[HARDWARE_ADDRESS_LENGTH].into())?;
        address.iter().any(|&byte| byte != 0).then_some(address)
    }

    /// Returns the concatenation of all instances of an option (RFC 3396).
    pub fn find_option(self, code: u8) -> Option<Cow<'a, [u8]>> {
        let parts = self.iterate_options().flatten().filter(|option| option.0 == code);
        parts.map(|(_, value)| Cow::Borrowed(value)).reduce(|mut whole, part| {
            whole.to_mut().extend_from_slice(&part);
            whole
        })
    }

    /// Returns the start of an option, which some servers repeat whole.
    pub fn find_fixed_option<const LENGTH: usize>(self, code: u8) -> Option<[u8; LENGTH]> {
        self.find_option(code)?.first_chunk().copied()
    }
}
